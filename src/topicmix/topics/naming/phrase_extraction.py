"""Extraction of candidate phrases: the complete n-grams that several sampled documents share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.topics.naming.sample import (
    MIN_PHRASE_DOCUMENTS,
    TokenizedSample,
    TokenRole,
    find_argmax_by_group,
)

_MAX_PHRASE_WORDS = 5
_MAX_CONNECTORS = 2  # stop words per phrase
_FRAGMENT_THRESHOLD = 0.7  # An n-gram with one extension this often is a fragment, like "United".
_CONTINUATION_THRESHOLD = 0.9  # One that any word follows this often is unfinished: "order a new".
_MIN_PROSE_STOP_WORD_FRACTION = 0.15  # Below this, texts are keyword lists, which always continue.
_PHRASAL_VERB_THRESHOLD = 0.4  # A word that a particle follows this often forms a verb with it.
_NEGATION_SCOPE_WORDS = 3  # as in "hasn't yet been delivered"
_HASH_MULTIPLIER = 1_000_003  # a prime, for hashing a phrase's spelling ids


class CandidatePhrases(NamedTuple):
    """Phrases that could be names.

    `starts` and `lengths` locate each one's most frequent spelling in the `TokenizedSample`.
    `terms` has shape (n_phrases, _MAX_PHRASE_WORDS), padded with -1. `documents` is the (n_phrases,
    n_texts) incidence matrix.
    """

    starts: Array
    lengths: Array
    terms: Array
    documents: sp.csr_matrix


class _NGrams(NamedTuple):
    """The start offset and id of each occurrence of the frequent n-grams of one length."""

    length: int
    starts: Array
    ids: Array
    counts: Array  # occurrences by id


def extract_phrases(text: TokenizedSample, n_texts: int) -> CandidatePhrases:
    """Return the complete phrases that occur in at least `MIN_PHRASE_DOCUMENTS` texts.

    None begins or ends with a dangling stop word, or omits a preceding negation.
    """
    roles = text.roles[text.terms]
    levels = list(_iter_frequent_ngrams(text, roles))
    is_negated = _find_negated_tokens(text, roles)
    is_bound_particle = _find_verb_particles(roles, *levels[:2])
    is_keyword, is_connector = roles == TokenRole.KEYWORD, roles == TokenRole.CONNECTOR
    can_begin = (is_keyword & ~is_negated) | (roles == TokenRole.NEGATION)
    can_begin[1:] &= roles[:-1] != TokenRole.QUESTION
    next_roles = np.where(text.is_joined_to_next, np.roll(roles, -1), TokenRole.NONE)
    can_end = is_keyword | (roles == TokenRole.TRAILING_NEGATION) | is_bound_particle
    can_end &= ~np.roll(is_bound_particle, -1) & (next_roles != TokenRole.TRAILING_NEGATION)
    is_prose = np.count_nonzero(is_connector) >= _MIN_PROSE_STOP_WORD_FRACTION * len(roles)
    word_follows = is_prose & ((next_roles == TokenRole.KEYWORD) | (next_roles == TokenRole.OTHER))
    connectors_before = np.r_[0, np.cumsum(is_connector)]

    phrases_by_length = []
    for ngrams, longer in zip(levels, [*levels[1:], None], strict=True):
        starts, ends, ids = ngrams.starts, ngrams.starts + ngrams.length, ngrams.ids
        is_complete = can_begin[starts] & can_end[ends - 1]
        is_complete &= connectors_before[ends] - connectors_before[starts] <= _MAX_CONNECTORS
        continuation_counts = np.bincount(ids, word_follows[ends - 1], len(ngrams.counts))
        is_complete &= (continuation_counts < _CONTINUATION_THRESHOLD * ngrams.counts)[ids]
        if longer is not None:
            is_complete &= ~_find_fragments(ngrams, longer, roles)[ids]
        starts, ids = starts[is_complete], ids[is_complete]
        phrases_by_length.append(_collect_phrases(text, starts, ids, ngrams.length, n_texts))
    *arrays, documents = zip(*phrases_by_length, strict=True)
    starts, lengths, terms = map(np.concatenate, arrays)
    return CandidatePhrases(starts, lengths, terms, sp.vstack(documents, "csr"))


def _iter_frequent_ngrams(text: TokenizedSample, roles: Array) -> Iterator[_NGrams]:
    """Yield each length in turn. An n-gram is frequent only if its prefix is, as in Apriori."""
    starts = np.flatnonzero((roles == TokenRole.KEYWORD) | (roles == TokenRole.NEGATION))
    keys = text.terms[starts].astype(np.int64)
    can_extend = text.is_joined_to_next & (np.roll(roles, -1) >= TokenRole.KEYWORD)
    for length in range(1, _MAX_PHRASE_WORDS + 1):
        _, ids, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_frequent = counts[ids] >= MIN_PHRASE_DOCUMENTS
        starts, ids = starts[is_frequent], ids[is_frequent]
        yield _NGrams(length, starts, ids, counts)
        is_extended = can_extend[starts + length - 1]
        starts = starts[is_extended]
        keys = ids[is_extended] * len(text.roles) + text.terms[starts + length]


def _find_negated_tokens(text: TokenizedSample, roles: Array) -> Array:
    """Return the mask of tokens that follow a negation with only stop words in between."""
    is_negated = np.zeros(len(roles), bool)
    positions = np.flatnonzero(roles >= TokenRole.NEGATION)
    for _ in range(_NEGATION_SCOPE_WORDS):
        positions = positions[text.is_joined_to_next[positions]] + 1
        is_negated[positions] = True
        positions = positions[roles[positions] == TokenRole.CONNECTOR]
    return is_negated


def _compute_extension_fractions(
    ngrams: _NGrams, longer: _NGrams, offset: int, n_tokens: int
) -> tuple[Array, Array]:
    """For each occurrence in `longer`, return its n-gram at `offset`, and P(longer | n-gram)."""
    ngram_at = np.zeros(n_tokens, int)
    ngram_at[ngrams.starts] = ngrams.ids
    shorter_ids = ngram_at[longer.starts + offset]
    return shorter_ids, longer.counts[longer.ids] / ngrams.counts[shorter_ids]


def _find_verb_particles(roles: Array, unigrams: _NGrams, bigrams: _NGrams) -> Array:
    _, fractions = _compute_extension_fractions(unigrams, bigrams, 0, len(roles))
    is_bound = np.zeros(len(roles), bool)
    follows_keyword = roles[bigrams.starts] == TokenRole.KEYWORD
    is_bound[bigrams.starts + 1] = (fractions >= _PHRASAL_VERB_THRESHOLD) & follows_keyword
    return is_bound & (roles == TokenRole.PARTICLE)


def _find_fragments(ngrams: _NGrams, longer: _NGrams, roles: Array) -> Array:
    """Return the mask of n-grams that are usually preceded or followed by the same keyword."""
    is_fragment = np.zeros(len(ngrams.counts), bool)
    last_roles = roles[longer.starts + ngrams.length]
    can_extend_right = (last_roles == TokenRole.KEYWORD) | (last_roles == TokenRole.PARTICLE)
    can_extend_left = roles[longer.starts + 1] == TokenRole.KEYWORD
    for offset, can_extend in enumerate([can_extend_right, can_extend_left]):
        shorter_ids, fractions = _compute_extension_fractions(ngrams, longer, offset, len(roles))
        is_fragment[shorter_ids[(fractions >= _FRAGMENT_THRESHOLD) & can_extend]] = True
    return is_fragment


def _collect_phrases(
    text: TokenizedSample, starts: Array, ids: Array, length: int, n_texts: int
) -> CandidatePhrases:
    """Aggregate the occurrences of one length by id, and keep those in enough texts."""
    shape = ids.max(initial=0) + 1, n_texts
    documents = sp.csr_matrix((np.ones(len(ids), bool), (ids, text.documents[starts])), shape)
    is_shared = np.diff(documents.indptr) >= MIN_PHRASE_DOCUMENTS
    starts, ids = starts[is_shared[ids]], (np.cumsum(is_shared) - 1)[ids[is_shared[ids]]]

    spelling_hashes = np.zeros(len(starts), np.int64)
    for offset in range(length):
        spelling_hashes = spelling_hashes * _HASH_MULTIPLIER + text.spelling_ids[starts + offset]
    _, first_indices, counts = np.unique(spelling_hashes, return_index=True, return_counts=True)
    starts = starts[first_indices[find_argmax_by_group(ids[first_indices], counts)]]

    terms = np.full((len(starts), _MAX_PHRASE_WORDS), -1)
    terms[:, :length] = text.terms[starts[:, None] + np.arange(length)]
    return CandidatePhrases(starts, np.full(len(starts), length), terms, documents[is_shared])
