"""Multi-token keys: learned bigrams, custom phrases, and labeled numbers such as "error 503".

`key_ids`, of shape (n_tokens,), has each token's index in a list of keys, or a sentinel id.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.text.tokenizer import Tokens, is_word

Phrase = tuple[str, ...]

DROPPED = -1  # the key id of a token that is not counted
CONTINUATION = -2  # the key id of each token of a phrase after the first

_SENTINEL_IDS = np.array([CONTINUATION, DROPPED], np.int32)
_MIN_NPMI = 0.5  # halfway between independent words and words that only occur together
# A longer number is an id, and one with a leading zero is part of a fraction.
_LABELED_NUMBER_PATTERN = re.compile("[1-9][0-9]{0,4}")


class PhraseMatches(NamedTuple):
    """A phrase, and the index of the first token of each occurrence."""

    phrase: Phrase
    starts: Array


class PhraseMatcher:
    """A matcher for fixed sequences of lower-case tokens or keys."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._phrases = frozenset(phrases)
        self._first_words = {phrase[0] for phrase in self._phrases}
        self._prefixes = {phrase[:n] for phrase in self._phrases for n in range(1, len(phrase))}

    def find_matches(self, tokens: Tokens, forms: list[str]) -> Iterator[PhraseMatches]:
        """Yield the phrases' occurrences, even overlapping ones, per distinct sequence of terms.

        `forms` has each term in the phrases' spelling.
        """
        if self._first_words.isdisjoint(forms):
            return
        can_start = np.fromiter(map(self._first_words.__contains__, forms), bool, len(forms))
        starts = np.flatnonzero(can_start[tokens.ids])
        document_ends = tokens.indptr[np.searchsorted(tokens.indptr, starts, "right")]
        # Each iteration extends all candidates by a token. Python loops only over distinct ones.
        sequences: list[Phrase] = [()]
        sequence_ids, length = np.zeros(len(starts), np.int64), 0
        while len(starts):
            codes = sequence_ids * len(forms) + tokens.ids[starts + length]
            codes, sequence_ids = np.unique(codes, return_inverse=True)
            steps = (divmod(code, len(forms)) for code in codes.tolist())
            sequences = [(*sequences[prefix_id], forms[term]) for prefix_id, term in steps]
            length += 1
            yield from self._iter_complete_matches(sequences, sequence_ids, starts)
            is_prefix = np.array([sequence in self._prefixes for sequence in sequences])
            is_active = is_prefix[sequence_ids] & (starts + length < document_ends)
            starts, document_ends = starts[is_active], document_ends[is_active]
            sequence_ids = sequence_ids[is_active]

    def _iter_complete_matches(
        self, sequences: list[Phrase], ids: Array, starts: Array
    ) -> Iterator[PhraseMatches]:
        """Yield the candidates that are complete phrases. Candidate `i` is `sequences[ids[i]]`."""
        is_complete = np.array([sequence in self._phrases for sequence in sequences])
        complete = np.flatnonzero(is_complete[ids])
        complete = complete[ids[complete].argsort(kind="stable")]
        for group in np.split(complete, np.flatnonzero(np.diff(ids[complete])) + 1):
            if len(group):
                yield PhraseMatches(sequences[ids[group[0]]], starts[group])


def remap_key_ids(key_ids: Array, id_map: Array) -> Array:
    """Return `id_map[key_ids]`, with `DROPPED` and `CONTINUATION` unchanged."""
    return np.concatenate([id_map, _SENTINEL_IDS]).take(key_ids)


def learn_bigrams(indptr: Array, key_ids: Array, min_count: int) -> Array:
    """Return the (n_bigrams, 2) key ids of pairs with `min_count` occurrences and a high NPMI."""
    codes, counts = np.unique(_encode_bigrams(indptr, key_ids), return_counts=True)
    is_frequent = (codes >= 0) & (counts >= min_count)
    pairs = np.column_stack(np.divmod(codes[is_frequent], 2**32))
    joint_probability = counts[is_frequent] / len(key_ids)
    marginal_probabilities = np.bincount(key_ids[key_ids >= 0])[pairs] / len(key_ids)
    independent_probability = marginal_probabilities.prod(axis=1)
    npmi = np.log(joint_probability / independent_probability) / -np.log(joint_probability)
    return pairs[npmi >= _MIN_NPMI]


def merge_bigrams(indptr: Array, key_ids: Array, bigrams: Array, first_key_id: int) -> Array:
    """Return new `key_ids` in which bigram `i` has the id `first_key_id + i`.

    `bigrams` has shape (n_bigrams, 2). Of overlapping occurrences, the first is used.
    """
    bigram_codes = bigrams[:, 0].astype(np.int64) << 32 | bigrams[:, 1]
    order = np.argsort(bigram_codes)
    codes = _encode_bigrams(indptr, key_ids)
    starts = np.flatnonzero(np.isin(codes, bigram_codes))
    # In a run of adjacent starts, every other one is kept.
    run_starts = np.maximum.accumulate(np.where(np.diff(starts, prepend=-2) > 1, starts, 0))
    starts = starts[(starts - run_starts) % 2 == 0]
    bigram_ids = order[np.searchsorted(bigram_codes, codes[starts], sorter=order)]
    merged = key_ids.copy()
    merged[starts] = first_key_id + bigram_ids
    merged[starts + 1] = CONTINUATION
    return merged


def merge_custom_phrases(
    matches: Sequence[PhraseMatches], is_blocked: Array, key_ids: Array, first_key_id: int
) -> None:
    """Give the occurrences of `matches[i]` the id `first_key_id + i`, in place in `key_ids`.

    Occurrences with an `is_blocked` token are skipped. In an overlap, the first and longest wins.
    """
    candidates = []
    for key_id, (phrase, starts) in enumerate(matches, first_key_id):
        is_free = ~is_blocked[starts[:, None] + np.arange(len(phrase))].any(axis=1)
        candidates += [(start, len(phrase), key_id) for start in starts[is_free].tolist()]
    end = 0
    for start, length, key_id in sorted(candidates, key=lambda item: (item[0], -item[1])):
        if start >= end:
            end = start + length
            key_ids[start], key_ids[start + 1 : end] = key_id, CONTINUATION


def assign_number_keys(
    tokens: Tokens, terms: list[str], labels: frozenset[str], key_ids: Array, first_key_id: int
) -> list[str]:
    """Give each number that follows a label a key such as "error 503", in place in `key_ids`.

    Return the new keys, whose ids start at `first_key_id`. The label is still counted as a word.
    """
    is_label = np.fromiter(map(labels.__contains__, terms), bool, len(terms))
    # The last token has no successor, and a counted successor is not a number.
    starts = is_label.take(tokens.ids[:-1]).nonzero()[0]
    starts = starts[(key_ids[starts] >= 0) & (key_ids[starts + 1] == DROPPED)]
    ends = tokens.indptr[tokens.indptr.searchsorted(starts, "right")]
    id_by_key: dict[str, int] = {}
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        for position in range(start + 1, end):
            term = terms[tokens.ids[position]]
            if is_word(term):
                break
            if term[1:] == ":":  # as in "error: 503"
                continue
            if _LABELED_NUMBER_PATTERN.fullmatch(term, 1) and key_ids[position] == DROPPED:
                key = f"{terms[tokens.ids[start]]} {term[1:]}"
                key_ids[position] = id_by_key.setdefault(key, first_key_id + len(id_by_key))
            break
    return list(id_by_key)


def _encode_bigrams(indptr: Array, key_ids: Array) -> Array:
    """Pack each token's key id and the next into an int64, or -1 if they cannot form a bigram."""
    current = key_ids.astype(np.int64)
    following = np.append(current[1:], DROPPED)[: len(current)]
    following[indptr[indptr > 0] - 1] = DROPPED  # A document's last token has no successor.
    is_pair = (current >= 0) & (following >= 0) & (current != following)
    return np.where(is_pair, current << 32 | following, -1)
