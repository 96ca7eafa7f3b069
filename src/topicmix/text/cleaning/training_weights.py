"""Training weights that stop a huge or heavily duplicated document from dominating a topic."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned

_MIN_DOCUMENTS = 20  # Fewer documents do not define a typical length.
# Below these shares of the corpus, one document or its copies cannot dominate a topic.
_MIN_HUGE_SHARE, _MIN_COPY_SHARE = 0.01, 0.005
# A document is huge above this multiple of the length at this quantile.
_HUGE_LENGTH_FACTOR, _LONG_QUANTILE = 10, 0.9

_N_RETAINED_COPIES, _MIN_COPIES = 3, 10
_MIN_WORDS = 5  # Shorter texts, such as survey answers, are often identical without being copies.
# The words that a copy shares with its original, as a fraction of each one's distinct words.
_MIN_OVERLAP_OF_ORIGINAL, _MIN_OVERLAP_OF_COPY = 0.85, 0.7
_MIN_ORDINARY_SHARE = 0.1  # With a lower share of non-copies, the duplication is intentional.
# Candidate originals are groups of sampled rows with equal MinHash signatures.
_SAMPLE_ROWS, _N_HASHES, _MIN_COPIES_IN_SAMPLE = 4000, 3, 5
# The share of a group that must have the same count of a word. Documents on one narrow subject may
# have the same words, but not the same counts.
_MIN_AGREEMENT = 0.9
_MAX_ORIGINALS = 200  # 1 / _MIN_COPY_SHARE


class TrainingWeights(NamedTuple):
    """Row weights, and the numbers of rows whose weight is not 1."""

    weights: Partitioned[Array] | None  # None if all are 1
    n_copies: int = 0  # excess copies, of weight 0
    n_huge: int = 0  # huge documents, of fractional weight

    def format_lines(self) -> list[str]:
        """Return up to two summary sentences."""
        lines = []
        if self.n_copies:
            lines.append(
                f"Learned the topics without {self.n_copies:,} copies of much-repeated documents. "
                "They still count in the results."
            )
        if self.n_huge:
            noun = "document" if self.n_huge == 1 else "documents"
            lines.append(f"Gave {self.n_huge:,} huge {noun} the weight of an ordinary long one.")
        return lines


def compute_training_weights(counts: Partitioned[sp.csr_matrix]) -> TrainingWeights:
    """Down-weight huge documents and excess copies, independently of the partitioning."""
    lengths: Counter[float] = counts.map(_count_lengths).reduce(_sum_counters)
    n_nonempty = lengths.total()
    if n_nonempty < _MIN_DOCUMENTS:
        return TrainingWeights(None)
    long_length, max_length = _compute_length_limits(lengths)
    n_huge = sum(count for length, count in lengths.items() if length > max_length)
    weights = counts.map(_compute_length_weights, long_length, max_length)
    is_excess, n_copies = _find_excess_copies(counts, n_nonempty)
    if is_excess is not None:
        weights = weights.map(_mask_weights, is_excess)
    return TrainingWeights(weights.persist() if n_huge or n_copies else None, n_copies, n_huge)


def apply_row_weights(counts: sp.csr_matrix, weights: Array) -> sp.csr_matrix:
    """Return a copy of `counts` with rows scaled by `weights`. Rows of weight 0 become empty."""
    scaled = counts.astype(np.result_type(counts.dtype, np.float32))
    scaled.data *= weights.repeat(np.diff(counts.indptr))
    scaled.eliminate_zeros()
    return scaled


def _compute_lengths(counts: sp.csr_matrix) -> Array:
    return np.asarray(counts.sum(1), float).ravel()


def _count_lengths(counts: sp.csr_matrix) -> Counter[float]:
    lengths = np.ceil(_compute_lengths(counts))
    values, n_rows = np.unique(lengths[lengths > 0], return_counts=True)
    return Counter(dict(zip(values.tolist(), n_rows.tolist(), strict=True)))


def _sum_counters(counters: Iterable[Counter[float]]) -> Counter[float]:
    return sum(counters, Counter())


def _compute_length_limits(lengths: Counter[float]) -> tuple[float, float]:
    """Return the length at `_LONG_QUANTILE`, and the length above which a document is huge."""
    values, n_rows = np.array(sorted(lengths.items())).T
    long_length = values[np.searchsorted(n_rows.cumsum(), _LONG_QUANTILE * n_rows.sum())]
    huge_length = _HUGE_LENGTH_FACTOR * long_length
    n_tokens = (np.minimum(values, huge_length) * n_rows).sum()
    return float(long_length), float(np.ceil(max(huge_length, _MIN_HUGE_SHARE * n_tokens)))


def _compute_length_weights(counts: sp.csr_matrix, long_length: float, max_length: float) -> Array:
    lengths = _compute_lengths(counts)
    return np.where(lengths > max_length, long_length / np.maximum(lengths, max_length), 1.0)


def _mask_weights(weights: Array, is_excess: Array) -> Array:
    return np.where(is_excess, 0.0, weights)


def _find_excess_copies(
    counts: Partitioned[sp.csr_matrix], n_nonempty: int
) -> tuple[Partitioned[Array] | None, int]:
    """Return a mask of each original's copies after `_N_RETAINED_COPIES`, and their number."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(counts), min(len(counts), _SAMPLE_ROWS), replace=False)
    originals = _find_originals(counts.take(np.sort(rows)))
    if originals is None:
        return None, 0
    labels = counts.map(_match_originals, originals).persist()
    copy_counts = np.array(labels.map(_count_copies, originals.shape[0]).collect())
    totals = copy_counts.sum(0)
    is_duplicated = totals >= max(_MIN_COPIES, _MIN_COPY_SHARE * n_nonempty)
    n_ordinary = n_nonempty - totals[is_duplicated].sum()
    min_ordinary = max(_MIN_DOCUMENTS, _MIN_ORDINARY_SHARE * n_nonempty)
    if not is_duplicated.any() or n_ordinary < min_ordinary:
        return None, 0
    preceding_counts = copy_counts.cumsum(0) - copy_counts
    allowed = np.where(is_duplicated, _N_RETAINED_COPIES, n_nonempty) - preceding_counts
    is_excess = labels.map(_mark_excess_copies, labels.assign_to_partitions(allowed))
    return is_excess, int((totals[is_duplicated] - _N_RETAINED_COPIES).sum())


def _find_originals(sample: sp.csr_matrix) -> sp.csr_matrix | None:
    """Return a word-indicator row for each text that `sample` repeats, most frequent first."""
    sample = sample.astype(float)
    sample.eliminate_zeros()
    sample = sample[np.diff(sample.indptr) >= _MIN_WORDS]
    if not sample.shape[0]:
        return None
    hashes = np.random.default_rng(0).integers(2**32, size=(_N_HASHES, sample.shape[1]))
    _, repeats = np.unique(sample @ hashes[0], return_counts=True)
    if np.median(repeats) >= _MIN_COPIES_IN_SAMPLE:  # Duplication is the norm in this corpus.
        return None
    min_hashes = [np.minimum.reduceat(row[sample.indices], sample.indptr[:-1]) for row in hashes]
    _, groups, sizes = np.unique(np.sum(min_hashes, 0), return_inverse=True, return_counts=True)
    largest_groups = np.argsort(-sizes, kind="stable")[:_MAX_ORIGINALS]
    candidates = largest_groups[sizes[largest_groups] >= _MIN_COPIES_IN_SAMPLE]
    consensus_rows = (_find_consensus_words(sample[groups == group]) for group in candidates)
    originals = [words for words in consensus_rows if words.nnz >= _MIN_WORDS]
    return sp.vstack(originals, "csr") if originals else None


def _find_consensus_words(rows: sp.csr_matrix) -> sp.csr_matrix:
    """Return an indicator row of the words that have the same count in nearly all `rows`."""
    n_rows = Counter(zip(rows.indices.tolist(), rows.data.tolist(), strict=True))
    words = sorted(word for (word, _), n in n_rows.items() if n >= _MIN_AGREEMENT * rows.shape[0])
    ones = np.ones(len(words), np.float32)
    return sp.csr_matrix((ones, words, [0, len(words)]), (1, rows.shape[1]))


def _match_originals(counts: sp.csr_matrix, originals: sp.csr_matrix) -> Array:
    """Label each row with the first original that it copies, or else the number of originals."""
    indicators = sp.csr_matrix(counts > 0, dtype=np.float32)
    overlaps = (indicators @ originals.T).tocoo()
    is_copy = overlaps.data >= _MIN_OVERLAP_OF_ORIGINAL * np.diff(originals.indptr)[overlaps.col]
    is_copy &= overlaps.data >= _MIN_OVERLAP_OF_COPY * np.diff(indicators.indptr)[overlaps.row]
    labels = np.full(counts.shape[0], originals.shape[0])
    np.minimum.at(labels, overlaps.row[is_copy], overlaps.col[is_copy])
    return labels


def _count_copies(labels: Array, n_originals: int) -> Array:
    return np.bincount(labels, minlength=n_originals + 1)[:n_originals]


def _mark_excess_copies(labels: Array, allowed: Array) -> Array:
    """Mark the copies of each original after the first `allowed[original]`."""
    is_excess = np.zeros(len(labels), bool)
    for original, n_allowed in enumerate(allowed):
        is_excess[np.flatnonzero(labels == original)[max(n_allowed, 0) :]] = True
    return is_excess
