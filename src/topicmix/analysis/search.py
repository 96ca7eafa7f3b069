"""Top-k search for representative and similar documents, one partition at a time."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import check_integer
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.matrices import compute_tfidf, count_row_entries, sum_csr_rows
from topicmix.models.sampling import sample_row_indices
from topicmix.topics.ranking import find_top_k

# A document with few distinct words can be all one topic by accident, so its proportions are
# discounted: by half if it has the median number of distinct words divided by this.
_SHRINKAGE_DIVISOR = 3
_MAX_DISTINCT_WORDS = 60  # caps that median, since this many words determine the proportions
_OVERSAMPLING_FACTOR = 3  # candidates per requested document, since some are duplicates


def find_representative_documents(
    proportions: Partitioned[Array],
    counts: Partitioned[sp.csr_matrix],
    is_nonempty: Partitioned[Array],
    n: int,
) -> tuple[Array, Array, Array]:
    """Find up to `n` documents per topic, no two of them with equal proportions.

    Return the topics in ascending order, the rows (best first in each), and their proportions.
    """
    n_candidates = _OVERSAMPLING_FACTOR * check_integer("n", n, 1)
    lengths, row_ranges = counts.map(count_row_entries), proportions.get_row_ranges()
    histogram = lengths.map(_build_length_histogram, is_nonempty).reduce(sum)
    shrinkage = _compute_histogram_median(histogram) / _SHRINKAGE_DIVISOR
    candidates = proportions.map(
        _find_topic_candidates, lengths, is_nonempty, row_ranges, shrinkage, n_candidates
    )
    table = candidates.reduce(partial(_merge_top_k_tables, n_candidates))
    topics, rows = table["topic"].to_numpy(), table["row"].to_numpy()
    unique_rows, inverse = np.unique(rows, return_inverse=True)  # Topics can share a candidate.
    vectors = proportions.take(unique_rows)

    # Of a topic's candidates with equal proportions, only the first is kept.
    id_by_bytes: dict[bytes, int] = {}
    vector_ids = [id_by_bytes.setdefault(vector.tobytes(), len(id_by_bytes)) for vector in vectors]
    keys = np.column_stack([topics, np.array(vector_ids, int)[inverse]])
    distinct = np.sort(np.unique(keys, axis=0, return_index=True)[1])
    rank_in_topic = np.arange(len(distinct)) - np.searchsorted(topics[distinct], topics[distinct])
    selected = distinct[rank_in_topic < n]
    return topics[selected], rows[selected], vectors[inverse[selected]]


def compute_tfidf_cosines(
    counts: Partitioned[sp.csr_matrix], query: sp.csr_matrix, idf: Array
) -> Partitioned[Array] | None:
    """Return each document's tf-idf cosine with the (1, n_words) `query`, or None if it is zero."""
    if not query.nnz:
        return None
    weights = compute_tfidf(query, idf).toarray()[0]
    return counts.map(_compute_partition_cosines, weights / np.sqrt(np.square(weights).sum()), idf)


def find_similar_documents(
    proportions: Partitioned[Array],
    is_nonempty: Partitioned[Array],
    query: Array,
    n: int,
    cosines: Partitioned[Array] | None = None,
) -> tuple[Array, Array]:
    """Return the rows and similarities of the `n` documents nearest to the proportions `query`.

    The similarity is the Bhattacharyya coefficient, averaged with the tf-idf `cosines` if given:
    topics match paraphrases, and words distinguish subjects within a topic.
    """
    rows, sqrt_query = proportions.get_row_ranges(), np.sqrt(query)
    candidates = proportions.map(_find_query_candidates, is_nonempty, rows, sqrt_query, n, cosines)
    table = candidates.reduce(partial(_merge_top_k_tables, n))
    return table["row"].to_numpy(), table["score"].to_numpy()


def sample_nonempty_rows(
    is_nonempty: Partitioned[Array], max_rows: int, rng: np.random.Generator
) -> Array:
    """Sample the indices of up to `max_rows` rows where `is_nonempty` is true."""
    row_indices = is_nonempty.map(_get_true_indices, is_nonempty.get_row_ranges())
    sizes = map(int, is_nonempty.map(np.count_nonzero).collect())
    rows = Partitioned[Array](is_nonempty.executor, row_indices.items, sizes)
    return rows.take(sample_row_indices(len(rows), max_rows, rng))


def _get_true_indices(mask: Array, rows: range) -> Array:
    return rows.start + np.flatnonzero(mask)


def _build_length_histogram(lengths: Array, is_nonempty: Array) -> Array:
    capped_lengths = np.minimum(lengths[is_nonempty], _MAX_DISTINCT_WORDS)
    return np.bincount(capped_lengths, minlength=_MAX_DISTINCT_WORDS + 1)


def _compute_histogram_median(histogram: Array) -> float:
    cumulative = np.cumsum(histogram)
    total = cumulative[-1]
    return np.searchsorted(cumulative, [total / 2, (total + 1) / 2]).mean()


def _find_topic_candidates(
    proportions: Array, lengths: Array, is_nonempty: Array, rows: range, shrinkage: float, n: int
) -> pl.DataFrame:
    """Find a partition's `n` documents with the largest discounted proportion of each topic."""
    discount = is_nonempty * (lengths + 1) / (lengths + 1 + shrinkage)
    scores = np.multiply(proportions.T, discount, order="C")
    return _build_top_k_table(scores, rows, n).filter(pl.col("score") > 0)


def _compute_partition_cosines(counts: sp.csr_matrix, query: Array, idf: Array) -> Array:
    weights = compute_tfidf(counts, idf)
    norms = np.sqrt(sum_csr_rows(np.square(weights.data), weights.indptr))
    return weights @ query / np.maximum(norms, 1e-12)


def _find_query_candidates(
    proportions: Array,
    is_nonempty: Array,
    rows: range,
    sqrt_query: Array,
    n: int,
    cosines: Array | None,
) -> pl.DataFrame:
    similarity = np.einsum("dt,t->d", np.sqrt(proportions), sqrt_query, dtype=float)
    if cosines is not None:
        similarity = (similarity + cosines) / 2
    scores = np.where(is_nonempty, similarity, -1)
    return _build_top_k_table(scores[None], rows, n).filter(pl.col("score") >= 0)


def _build_top_k_table(scores: Array, rows: range, n: int) -> pl.DataFrame:
    """Tabulate each topic's `n` best rows. `scores` has shape (n_topics, n_documents)."""
    top_indices = np.array([find_top_k(topic_scores, n) for topic_scores in scores])
    topics = np.arange(len(top_indices)).repeat(top_indices.shape[1])
    indices = top_indices.ravel()
    columns = {"topic": topics, "row": rows.start + indices, "score": scores[topics, indices]}
    return pl.DataFrame(columns)


def _merge_top_k_tables(n: int, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Keep each topic's `n` best rows of several tables. Ties go to the earlier row."""
    best = pl.DataFrame()
    for table in tables:
        combined = pl.concat([best, table]) if best.width else table
        ranked = combined.sort("topic", -pl.col("score"), "row")
        best = ranked.filter(pl.int_range(pl.len()).over("topic") < n)
    return best
