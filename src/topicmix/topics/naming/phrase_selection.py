"""Scoring of candidate phrases for each topic, and selection of distinct names from them."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.kernels.matrices import normalize
from topicmix.text.tokenizer import factorize_strings
from topicmix.text.vectorizer import Vectorizer
from topicmix.topics.naming.names import TopicPhrases
from topicmix.topics.naming.phrase_extraction import CandidatePhrases, extract_phrases
from topicmix.topics.naming.sample import (
    MIN_PHRASE_DOCUMENTS,
    TextSample,
    TokenizedSample,
    TokenRole,
    stem_words,
    tokenize_sample,
)

# These constants were tuned by reading the names of support tickets, questions, news and articles.
_N_TOP_WORDS = 40  # per topic; only these can be keywords
_WORD_EXCLUSIVITY_EXPONENT = 0.5
_STRENGTH_EXPONENT = 0.6  # Without this damping, the top word alone would always score best.
_LENGTH_EXPONENT = 0.35  # A second word raises the score if it has a quarter of the strength.
_FREQUENCY_EXPONENT = 0.16  # of the fraction of the topic's documents that contain the phrase
_PHRASE_EXCLUSIVITY_EXPONENT = 0.2  # of the topic's fraction of the phrase's frequencies
_CONNECTOR_PENALTY = 0.93  # prefers the shorter of two phrases with the same keywords
_UNIGRAM_PENALTY = 0.72  # A phrase is easier to recognize than a word.

_MIN_TOPIC_DOCUMENTS = 3  # sampled documents of the topic that must contain the phrase
# Fractions of the topic's documents that must contain each keyword, and the average keyword.
_MIN_WORD_COVERAGE, _MIN_MEAN_COVERAGE = 0.12, 0.18
_MIN_RELATIVE_COVERAGE = 0.15  # A much rarer keyword narrows the phrase, as in "Spring MVC".
# A topic is broad if the texts are long or it has no strong word. Words then co-occur by accident,
# so the phrase itself must be frequent in the topic and exclusive to it.
_LONG_TEXT_TOKENS, _STRONG_WORD_THRESHOLD = 50, 0.4
_MIN_BROAD_FREQUENCY, _MIN_BROAD_EXCLUSIVITY = 0.1, 0.25
_MIN_PHRASE_SCORE, _MIN_UNIGRAM_SCORE = 0.18, 0.15  # Below these, three top words are better.
_MIN_UNIGRAM_STRENGTH_RATIO = 1.1  # to the second strongest word, unless most texts contain it
_MIN_UNIGRAM_EXCLUSIVITY = 0.33

_N_STORED_PHRASES = 5  # per topic, and as many unigrams, for naming groups of topics
_MIN_RELATIVE_SCORE = 0.65  # A name has at least this fraction of its topic's best score.
_SCORE_DECIMALS = 3  # Rounding also prevents floating-point noise from deciding a name.


class _StemStrengths(NamedTuple):
    """The (n_topics, n_stems) `values`, with unit rows, and each stem's column in them."""

    stem_ids: dict[str, int]
    values: Array


class _PhraseScores(NamedTuple):
    """A row for each pair of a phrase and a topic whose documents contain it.

    `values` are at most about 1. `is_eligible` means a better name than the top three words.
    `signatures` has the phrase's sorted stem ids, followed by its negation flag.
    """

    phrases: Array
    topics: Array
    values: Array
    is_eligible: Array
    signatures: Array


def select_topic_phrases(
    sample: TextSample,
    topic_words: Array,
    vectorizer: Vectorizer,
    topics: Iterable[int] | None = None,
    reserved_names: Iterable[str] = (),
) -> list[TopicPhrases]:
    """Return a distinct name and the best phrases for each of `topics`, by default all.

    `sample` and the (n_topics, n_words) `topic_words` must cover all topics, for exclusivity.
    """
    topic_ids = list(range(len(topic_words)) if topics is None else topics)
    if len(sample.texts) < MIN_PHRASE_DOCUMENTS:
        return [TopicPhrases()] * len(topic_ids)
    strengths = compute_stem_strengths(topic_words, vectorizer)
    text = tokenize_sample(sample.texts, vectorizer, strengths.stem_ids)
    phrases = extract_phrases(text, len(sample.texts))
    scores = _score_phrases(text, phrases, sample.topics, strengths.values)

    rounded_scores = scores.values.round(_SCORE_DECIMALS)
    order = np.lexsort((scores.phrases, scores.topics, -rounded_scores))
    order = order[np.isin(scores.topics[order], topic_ids)]
    scores = _PhraseScores(*(column[order] for column in scores._replace(values=rounded_scores)))

    names = _assign_distinct_names(text, phrases, scores, reserved_names)
    is_unigram, topic_phrases = phrases.lengths[scores.phrases] == 1, []
    for topic in topic_ids:
        rows = np.flatnonzero(scores.topics == topic)
        unigrams, ngrams = rows[is_unigram[rows]], rows[~is_unigram[rows]]
        rows = np.union1d(unigrams[:_N_STORED_PHRASES], ngrams[:_N_STORED_PHRASES])
        phrase_texts = [_get_phrase_text(text, phrases, i) for i in scores.phrases[rows].tolist()]
        scored_phrases = tuple(zip(phrase_texts, scores.values[rows].tolist(), strict=True))
        topic_phrases.append(TopicPhrases(names.get(topic), scored_phrases))
    return topic_phrases


def compute_stem_strengths(topic_words: Array, vectorizer: Vectorizer) -> _StemStrengths:
    """Weight the top words' stems by frequency and exclusivity. Negative weights count as zero."""
    n_top = min(_N_TOP_WORDS, topic_words.shape[1])
    columns = np.unique([np.argpartition(-row, n_top - 1)[:n_top] for row in topic_words])
    totals = np.array([np.maximum(row, 0).sum() for row in topic_words])
    probabilities = np.maximum(topic_words[:, columns], 0) / np.maximum(totals, 1e-30)[:, None]

    # Both words of a learned pair, such as "new york", get the pair's weight.
    entries = [entry.split() for entry in vectorizer.words_.gather(columns).to_list()]
    probabilities = probabilities.repeat([len(entry) for entry in entries], axis=1)
    # A word that is too common for the vocabulary has zero strength, but can be part of a phrase.
    words = [*chain.from_iterable(entries), *vectorizer.common_keys_]
    stems, stem_ids = factorize_strings(stem_words(words, vectorizer.language_))
    by_stem = np.zeros((len(stems), len(probabilities)))
    np.add.at(by_stem, stem_ids[: probabilities.shape[1]], probabilities.T)
    exclusivity = normalize(by_stem, "l1")
    values = normalize((by_stem * exclusivity**_WORD_EXCLUSIVITY_EXPONENT).T ** _STRENGTH_EXPONENT)
    return _StemStrengths({stem: index for index, stem in enumerate(stems)}, values)


def _score_phrases(
    text: TokenizedSample, phrases: CandidatePhrases, topics: Array, strengths: Array
) -> _PhraseScores:
    """Score each phrase for the topics in which several texts contain it. `topics` is per text.

    Paraphrases make any exact phrase rare, so its words' (n_topics, n_stems) `strengths` weigh more
    than its frequency.
    """
    n_texts, (n_topics, n_stems) = len(topics), strengths.shape
    sizes = np.maximum(np.bincount(topics, minlength=n_topics), 1)
    indptr = np.arange(n_texts + 1)
    indicator = sp.csr_matrix((np.ones(n_texts), topics, indptr), (n_texts, n_topics))
    document_counts = (phrases.documents @ indicator).tocoo()
    frequency = document_counts.data / sizes[document_counts.col]
    exclusivity = frequency / np.bincount(document_counts.row, frequency)[document_counts.row]
    is_frequent = document_counts.data >= _MIN_TOPIC_DOCUMENTS
    rows, row_topics = document_counts.row[is_frequent], document_counts.col[is_frequent]
    frequency, exclusivity = frequency[is_frequent], exclusivity[is_frequent]

    # `phrases.terms` is padded with -1, which indexes the appended value.
    roles = np.append(text.roles, TokenRole.NONE)[phrases.terms[rows]]
    stems = np.sort(np.append(text.stems, -1)[phrases.terms[rows]], axis=1)
    is_keyword, is_negated = stems >= 0, (roles >= TokenRole.NEGATION).any(1)
    n_keywords, is_unigram = is_keyword.sum(1), phrases.lengths[rows] == 1

    strength = (strengths[row_topics[:, None], stems] * is_keyword).sum(1)
    negation_strengths = _compute_excess_negation_rate(text, topics, sizes) * strengths.max(1)
    strength += is_negated * negation_strengths[row_topics]
    scores = strength / np.maximum(n_keywords + is_negated, 1) ** _LENGTH_EXPONENT
    scores *= frequency**_FREQUENCY_EXPONENT * exclusivity**_PHRASE_EXCLUSIVITY_EXPONENT
    n_connectors = (roles == TokenRole.CONNECTOR).sum(1)
    scores *= _CONNECTOR_PENALTY**n_connectors * np.where(is_unigram, _UNIGRAM_PENALTY, 1)

    coverage = (_build_stem_text_matrix(text, n_stems, n_texts) @ indicator).toarray() / sizes
    coverage = coverage[stems, row_topics[:, None]]
    second_strongest = np.sort(strengths, axis=1)[:, -2:].min(1)
    is_strongest = strength >= _MIN_UNIGRAM_STRENGTH_RATIO * second_strongest[row_topics]
    can_stand_alone = (exclusivity >= _MIN_UNIGRAM_EXCLUSIVITY) & (is_strongest | (frequency > 0.5))
    has_long_texts = len(text.terms) > _LONG_TEXT_TOKENS * n_texts
    is_broad = (strengths.max(1) < _STRONG_WORD_THRESHOLD) | has_long_texts
    is_distinctive = (frequency >= _MIN_BROAD_FREQUENCY) & (exclusivity >= _MIN_BROAD_EXCLUSIVITY)
    is_eligible = (
        (scores >= np.where(is_unigram, _MIN_UNIGRAM_SCORE, _MIN_PHRASE_SCORE))
        & (is_distinctive | ~is_broad[row_topics])
        & _has_enough_coverage(coverage * is_keyword, is_keyword)
        & (~is_unigram | can_stand_alone)
    )
    has_repeated_stem = ((stems[:, 1:] == stems[:, :-1]) & is_keyword[:, 1:]).any(1)
    is_valid = (n_keywords > 0) & (scores > 0) & ~has_repeated_stem
    signatures = np.column_stack([stems, is_negated])
    columns = rows, row_topics, scores, is_eligible, signatures
    return _PhraseScores(*(column[is_valid] for column in columns))


def _build_stem_text_matrix(text: TokenizedSample, n_stems: int, n_texts: int) -> sp.csr_matrix:
    stems = text.stems[text.terms]
    indices = stems[stems >= 0], text.documents[stems >= 0]
    return sp.csr_matrix((np.ones(len(indices[0]), bool), indices), (n_stems, n_texts))


def _has_enough_coverage(coverage: Array, is_keyword: Array) -> Array:
    """Return whether each phrase's keywords all occur in enough of its topic's texts."""
    max_coverage = coverage.max(1, keepdims=True)
    min_coverage = np.maximum(_MIN_WORD_COVERAGE, _MIN_RELATIVE_COVERAGE * max_coverage)
    is_each_covered = ((coverage >= min_coverage) | ~is_keyword).all(1)
    return is_each_covered & (coverage.sum(1) >= _MIN_MEAN_COVERAGE * is_keyword.sum(1))


def _compute_excess_negation_rate(text: TokenizedSample, topics: Array, sizes: Array) -> Array:
    """Return how far each topic's fraction of texts with a negation exceeds the overall one."""
    has_negation = np.zeros(len(topics))
    has_negation[text.documents[text.roles[text.terms] >= TokenRole.NEGATION]] = 1
    rates = np.bincount(topics, has_negation, len(sizes)) / sizes
    return np.maximum(rates - has_negation.mean(), 0)


def _assign_distinct_names(
    text: TokenizedSample,
    phrases: CandidatePhrases,
    scores: _PhraseScores,
    reserved_names: Iterable[str],
) -> dict[int, str]:
    """Assign phrases greedily by descending score. Equal signatures count as the same name."""
    names: dict[int, str] = {}
    best_scores = np.zeros(scores.topics.max(initial=0) + 1)
    np.maximum.at(best_scores, scores.topics, scores.values)
    used_names, used_signatures = {name.casefold() for name in reserved_names}, set()
    is_close = scores.values >= _MIN_RELATIVE_SCORE * best_scores[scores.topics]
    for row in np.flatnonzero(scores.is_eligible & is_close).tolist():
        topic = int(scores.topics[row])
        if topic in names:
            continue
        name = _get_phrase_text(text, phrases, scores.phrases[row])
        signature = scores.signatures[row].tobytes()
        if name.casefold() not in used_names and signature not in used_signatures:
            names[topic] = name
            used_names.add(name.casefold())
        used_signatures.add(signature)
    return names


def _get_phrase_text(text: TokenizedSample, phrases: CandidatePhrases, phrase: int) -> str:
    return text.format_phrase(phrases.starts[phrase], phrases.lengths[phrase])
