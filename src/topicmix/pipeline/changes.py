"""Change detection after an update: new topics, changed shares, and drift from a topic's name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import check_choice, check_integer, check_number
from topicmix.io.frames import Frame
from topicmix.topics.ranking import find_top_words
from topicmix.topics.topics import Topics

NEW, GREW, SHRANK = "new", "grew", "shrank"

_FAMILYWISE_ERROR_RATE = 0.05  # probability of any reported change in an in-distribution batch
_MIN_SHARE_RATIO = 1.25  # In a huge batch, smaller changes are significant but unimportant.

# A topic has drifted if the top words recorded for its name (the reference words) have less than
# this fraction of the total score of its top words in the batch.
_MIN_REFERENCE_SCORE_FRACTION = 0.2
_N_REFERENCE_WORDS, _N_CURRENT_WORDS = 30, 5
_MIN_DRIFT_DOCUMENTS = 20  # The top words of fewer documents are noise.
_MIN_DRIFT_TOTAL_SCORE = 1.0  # Below this, a topic is vague and its top words vary by batch.


class TopicChange(NamedTuple):
    """One topic's row of `TopicModel.changes_`."""

    topic: int
    change: str | None  # `NEW`, `GREW`, `SHRANK`, or None if not significant
    share_before: float
    share_now: float
    drifted: bool
    words_now: str


class BatchSummary(NamedTuple):
    """An update's nonempty documents under the updated model."""

    n_documents: int
    shares: Array  # (n_topics,)
    proportions: Array  # (n_sampled, n_topics), sampled from those with positive base typicality
    counts: sp.csr_matrix  # (n_sampled, n_words)


def record_name_words(topics: Topics, recorded: dict[str, list[int]]) -> dict[str, list[int]]:
    """Map each topic name to its top word indices. Keep those `recorded`, to detect slow drift."""
    top_indices = find_top_words(topics.score_words("relevance"), _N_REFERENCE_WORDS)
    return {
        name: recorded.get(name, indices.tolist())
        for name, indices in zip(topics.names, top_indices, strict=True)
    }


def find_changes(
    old: Topics, n_old: int, new: Topics, batch: BatchSummary, name_words: dict[str, list[int]]
) -> list[TopicChange]:
    """Compare a batch with the `n_old` earlier documents, and the `new` topics with the `old`."""
    share_changes = detect_share_changes(old.shares, n_old, batch) + [NEW] * (len(new) - len(old))
    old_shares, vocabulary = np.pad(old.shares, (0, len(new) - len(old))), new.vocabulary.to_list()
    sizes, scores = _score_distinctive_words(batch)
    changes = []
    for topic, word_indices in enumerate(find_top_words(scores, _N_CURRENT_WORDS)):
        drifted = False
        if topic < len(old) and sizes[topic] >= _MIN_DRIFT_DOCUMENTS:
            top_scores = scores[topic, word_indices]
            total_score = top_scores.sum()
            reference_score = top_scores[np.isin(word_indices, name_words[old.names[topic]])].sum()
            is_replaced = reference_score < _MIN_REFERENCE_SCORE_FRACTION * total_score
            drifted = bool(is_replaced and total_score > _MIN_DRIFT_TOTAL_SCORE)
        shares = float(old_shares[topic]), float(batch.shares[topic])
        current_words = ", ".join(vocabulary[word] for word in word_indices)
        changes.append(TopicChange(topic, share_changes[topic], *shares, drifted, current_words))
    return changes


def detect_share_changes(old_shares: Array, n_old: int, batch: BatchSummary) -> list[str | None]:
    """Classify the change in each old topic's share, by a Bonferroni-corrected binomial test.

    New topics are excluded, or their arrival would make every other topic shrink.
    """
    batch_sizes = batch.n_documents * batch.shares[: len(old_shares)]
    n_batch, old_sizes = batch_sizes.sum(), n_old * old_shares
    if not (n_batch > 0 and len(batch.proportions)):
        return [None] * len(old_shares)
    # Proportions have less variance than binary counts, by about their mean sum of squares.
    dispersion = np.square(batch.proportions).sum(1).mean()
    # Under the null hypothesis, every document is in the batch with this probability.
    batch_fraction = n_batch / (n_batch + n_old)
    new_count, old_count = batch_sizes / dispersion + 1e-9, old_sizes / dispersion + 1e-9
    p_upper = scipy.special.betainc(new_count, old_count + 1, batch_fraction)
    p_lower = scipy.special.betainc(old_count, new_count + 1, 1 - batch_fraction)
    significance_level = _FAMILYWISE_ERROR_RATE / (2 * len(old_shares))
    batch_shares = batch_sizes / n_batch
    grew = (p_upper < significance_level) & (batch_shares > old_shares * _MIN_SHARE_RATIO)
    shrank = (p_lower < significance_level) & (batch_shares < old_shares / _MIN_SHARE_RATIO)
    return [GREW if grew[i] else SHRANK if shrank[i] else None for i in range(len(old_shares))]


def make_change_table(changes: list[TopicChange], names: list[str]) -> Frame:
    """Build the table of `TopicModel.changes_`."""
    schema = {
        "topic": pl.Int64,
        "name": pl.String,
        "change": pl.String,
        "share_before": pl.Float64,
        "share_now": pl.Float64,
        "drifted": pl.Boolean,
        "words_now": pl.String,
    }
    rows = [(row.topic, names[row.topic], *row[1:]) for row in changes]
    return Frame(rows, schema=schema, orient="row")


def parse_change(saved: Sequence[Any], n_topics: int) -> TopicChange:
    """Parse a change from a model file. Raise `ValueError` if a field is invalid."""
    topic, change, share_before, share_now, drifted, words = saved
    return TopicChange(
        check_integer("changes.topic", topic, 0, n_topics - 1),
        None if change is None else check_choice("changes.change", change, [NEW, GREW, SHRANK]),
        check_number("changes.share_before", share_before, 0, 1.001),
        check_number("changes.share_now", share_now, 0, 1.001),
        bool(drifted),
        str(words),
    )


def _score_distinctive_words(batch: BatchSummary) -> tuple[Array, Array]:
    """Return each topic's document count, and scores of shape (n_topics, n_words).

    A word that is no more frequent in a topic than in the whole batch scores -inf.
    """
    n_documents, n_topics = batch.proportions.shape
    coordinates = batch.proportions.argmax(1), np.arange(n_documents)
    membership = sp.csr_matrix((np.ones(n_documents), coordinates), (n_topics, n_documents))
    sizes, frequencies = membership.getnnz(1), (membership @ batch.counts.sign()).tocoo()
    topics, words = frequencies.row, frequencies.col
    # Among thousands of words, some counts are high at random, so subtract one standard error.
    rates = (frequencies.data - np.sqrt(frequencies.data)) / sizes[topics]
    overall_rates = batch.counts.getnnz(0)[words] / n_documents
    is_distinctive = rates > overall_rates
    rates, overall_rates = rates[is_distinctive], overall_rates[is_distinctive]
    scores = np.full(frequencies.shape, -np.inf, np.float32)
    scores[topics[is_distinctive], words[is_distinctive]] = rates * np.log(rates / overall_rates)
    return sizes, scores
