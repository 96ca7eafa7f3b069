"""Initial topics for the count models: anchor words (Arora et al., 2013), k-means or random."""

from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock
from typing import TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.cpu.csr import normalize_csr_rows
from topicmix.kernels.layout import allocate_table, pad_topic_count, to_table
from topicmix.kernels.matrices import compute_idf, compute_tfidf
from topicmix.models.clustering import Mixture, run_kmeans, sample_documents
from topicmix.models.corpus import SmallCorpus
from topicmix.models.seeds import insert_seeds

PreparedT = TypeVar("PreparedT")

_KMEANS_ROUNDS = 4  # After these, the model's iterations improve the topics more.
_MAX_PARALLEL_CELLS = 5_000_000  # With larger tables, initializations run serially to save memory.

# Co-occurrence is counted among the most frequent words only, because the others add mostly noise.
# Their number per topic is clipped to the range, but the per-topic minimum takes precedence.
_CONTEXT_WORDS_PER_TOPIC, _MIN_CONTEXT_WORDS_PER_TOPIC = 60, 6
_CONTEXT_WORDS_RANGE = 1200, 3000
_ANCHOR_CANDIDATES_PER_TOPIC = 20  # Rarer words are simplex vertices only because of noise.
_N_OVERSAMPLES, _POWER_ITERATIONS = 8, 2  # for the randomized eigendecomposition


class CountInitializer:
    """Computes initial counts by "anchor", "anchor+kmeans", "kmeans" or "random". Thread-safe."""

    def __init__(self, sample: SmallCorpus, n_topics: int, seeds: Array | None) -> None:
        self._sample, self._n_topics, self._seeds = sample, n_topics, seeds
        self._word_totals = (sample.matrix.T @ np.ones(sample.n_docs)).astype(np.float32)
        # The first run that needs the tf-idf vectors computes them, while the others continue.
        self._shared_tfidf, self._lock = cache(lambda: _compute_unit_tfidf(sample)), Lock()

    def run_methods(
        self,
        methods: Sequence[str],
        rng: np.random.Generator,
        prepare: Callable[[Array, np.random.Generator], PreparedT],
    ) -> list[PreparedT]:
        """Return `prepare(counts, child_rng)` for each method, computed in parallel threads."""

        def run_job(job: tuple[str, np.random.Generator]) -> PreparedT:
            method, child_rng = job
            return prepare(self.compute_counts(method, child_rng), child_rng)

        jobs = list(zip(methods, rng.spawn(len(methods)), strict=True))
        if self._sample.n_words * self._n_topics > _MAX_PARALLEL_CELLS:
            return [run_job(job) for job in jobs]
        return list(self._sample.local_executor.thread_pool.map(run_job, jobs))

    def compute_counts(self, method: str, rng: np.random.Generator) -> Array:
        """Return the (n_words, padded topics) counts from one method, with seeded topics first."""
        weights = self._compute_affinities(method, rng)
        if self._seeds is not None:
            weights = insert_seeds(weights, self._seeds)
        return self._allocate_tokens(weights)

    def _compute_affinities(self, method: str, rng: np.random.Generator) -> Array:
        """Return (n_words, n_topics) word-topic weights. Only the ratios within a row matter."""
        n_topics = self._n_topics
        if method == "anchor":
            return _compute_anchor_topics(self._sample, n_topics, rng)
        if method == "anchor+kmeans":
            return self._refine_by_kmeans(_compute_anchor_topics(self._sample, n_topics, rng), rng)
        if method == "kmeans":
            vectors, _ = self._get_tfidf()
            centers = Mixture.from_centers(sample_documents(vectors, n_topics, rng))
            return run_kmeans(vectors, centers, rng, _KMEANS_ROUNDS).sums
        token_counts = np.ceil(self._word_totals).astype(int)
        return rng.multinomial(token_counts, np.full(n_topics, 1 / n_topics))

    def _allocate_tokens(self, weights: Array) -> Array:
        """Return a table that divides each word's tokens by `weights`, or evenly if all are 0."""
        table = to_table(weights)
        table[:, : self._n_topics] += 1e-20
        table *= (self._word_totals / np.einsum("wt->w", table))[:, None]
        return table

    def _refine_by_kmeans(self, anchor_weights: Array, rng: np.random.Generator) -> Array:
        centers, (vectors, idf) = self._allocate_tokens(anchor_weights), self._get_tfidf()
        np.sqrt(centers, out=centers)  # This damps large counts, as tf-idf does in the documents.
        centers *= idf[:, None]
        initial = Mixture.from_centers(centers[:, : self._n_topics])
        return run_kmeans(vectors, initial, rng, _KMEANS_ROUNDS).sums

    def _get_tfidf(self) -> tuple[SmallCorpus, Array]:
        with self._lock:
            return self._shared_tfidf()


def _compute_unit_tfidf(sample: SmallCorpus) -> tuple[SmallCorpus, Array]:
    """Return the documents as float32 unit tf-idf vectors, and the idf."""
    document_frequencies = np.bincount(sample.matrix.indices, minlength=sample.n_words)
    idf = compute_idf(sample.n_docs, document_frequencies.astype(np.float32))
    vectors = compute_tfidf(sample.matrix, idf)
    vectors.data = normalize_csr_rows(vectors.indptr.astype(np.int64), vectors.data)
    return sample.make_vector_corpus(vectors), idf


def _compute_anchor_topics(sample: SmallCorpus, n_topics: int, rng: np.random.Generator) -> Array:
    """Return positive (n_words, n_topics) weights: each word's co-occurrence with each anchor word.

    The anchors are the vertices of the words' co-occurrence simplex.
    """
    counts, topic_ids = sample.matrix, np.arange(n_topics)
    n_context = int(np.clip(_CONTEXT_WORDS_PER_TOPIC * n_topics, *_CONTEXT_WORDS_RANGE))
    n_context = max(n_context, _MIN_CONTEXT_WORDS_PER_TOPIC * n_topics)
    context_words = np.argsort(-counts.getnnz(0), kind="stable")[:n_context]
    profiles = _embed_cooccurrence(sample, counts[:, context_words], n_topics, rng)
    n_candidates = _ANCHOR_CANDIDATES_PER_TOPIC * n_topics
    anchors = context_words[_find_vertices(profiles[:n_candidates], n_topics)]

    anchor_shares = _scale_rows(counts[:, anchors], 1 / np.maximum(_sum_rows(counts), 1))
    pairs = anchor_shares.T.tocsr() @ counts
    cooccurrence = allocate_table(sample.n_words, n_topics)[:, :n_topics]
    cooccurrence[pairs.indices, topic_ids.repeat(np.diff(pairs.indptr))] = pairs.data
    self_pairs = np.bincount(anchor_shares.indices, anchor_shares.data, n_topics)
    cooccurrence[anchors, topic_ids] -= self_pairs  # A token does not co-occur with itself.
    np.maximum(cooccurrence, 1e-9, out=cooccurrence)
    cooccurrence /= np.einsum("wt->t", cooccurrence)
    return np.square(cooccurrence, out=cooccurrence)  # Contexts have higher entropy than topics.


def _sum_rows(counts: sp.csr_matrix) -> Array:
    return counts @ np.ones(counts.shape[1], np.float32)


def _scale_rows(counts: sp.csr_matrix, factors: Array) -> sp.csr_matrix:
    values = counts.data * factors.repeat(np.diff(counts.indptr))
    return sp.csr_matrix((values, counts.indices, counts.indptr), counts.shape)


def _embed_cooccurrence(
    sample: SmallCorpus, counts: sp.csr_matrix, rank: int, rng: np.random.Generator
) -> Array:
    """Project each word's normalized co-occurrence row onto the `rank` leading eigenvectors.

    The matrix is never formed. Excluding each token's pairing with itself makes it low-rank.
    """
    kernels, n_words, lengths = sample.kernels, counts.shape[1], _sum_rows(counts)
    pair_weights = 1 / np.maximum(lengths - 1, 1)  # so that each token's pairs sum to 1
    self_pairs = (counts.T @ pair_weights)[:, None]
    row_sums = counts.T @ (pair_weights * (lengths - 1))
    scale = 1 / np.sqrt(np.maximum(row_sums, 1e-3))[:, None]
    weighted = sample.make_vector_corpus(_scale_rows(counts, np.sqrt(pair_weights)))

    def multiply_cooccurrence(vectors: Array) -> Array:
        scaled, product = vectors * scale, kernels.allocate_table(*vectors.shape)
        weighted.accumulate(kernels.multiply_gram, kernels.to_table(scaled), out=product)
        return scale * (kernels.copy_to_host(product)[:, : scaled.shape[1]] - self_pairs * scaled)

    n_vectors = min(pad_topic_count(rank + _N_OVERSAMPLES), n_words)
    basis = rng.standard_normal((n_words, n_vectors), np.float32)
    with limit_blas_threads():
        for _ in range(_POWER_ITERATIONS):
            basis = _compute_orthonormal_basis(multiply_cooccurrence(basis))
        image = multiply_cooccurrence(basis)
        leading = np.linalg.eigh(basis.T @ image).eigenvectors[:, -rank:]
        return image @ leading * scale


def _compute_orthonormal_basis(vectors: Array) -> Array:
    """Orthonormalize by whitening, which needs only matrix products and is faster than QR."""
    vectors64 = vectors.astype(float)
    variances, axes = np.linalg.eigh(vectors64.T @ vectors64)
    floor = 1e-10 * variances[-1] + 1e-60  # The vectors may span fewer dimensions, or none.
    return vectors @ (axes / np.sqrt(np.maximum(variances, floor))).astype(np.float32)


def _find_vertices(points: Array, count: int) -> Array:
    """Repeatedly select the point farthest from the span of those selected, by pivoted QR."""
    with limit_blas_threads():
        order = scipy.linalg.qr(points.T, mode="r", pivoting=True)[1]
    return np.resize(order, count)  # Points repeat if there are fewer than `count`.
