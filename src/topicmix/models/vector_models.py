"""The base estimator and evaluator of the spherical models: rows and topics are directions."""

from abc import abstractmethod

import numpy as np

from topicmix.arrays import Array, Matrix
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.cpu.csr import normalize_csr_rows
from topicmix.kernels.cpu.merge_losses import compute_vector_merge_losses
from topicmix.kernels.cpu.tables import compute_column_norms, multiply_block
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import Block, DeviceArray, to_table
from topicmix.kernels.matrices import get_nonempty_mask, to_sparse
from topicmix.models.base import TopicEstimator
from topicmix.models.blocks import make_full_block
from topicmix.models.candidate_models import (
    CandidateEvaluator,
    CandidateModel,
    CompletionSplit,
    HeldOutScores,
    propose_merge_pairs,
    replace_values,
)
from topicmix.models.validation import to_unit_vectors

# The relative gain in held-out cosine that each topic must give. In a small corpus a few similar
# documents can form a spurious topic, so it is at least `_MIN_PENALTY_DOCS / n_documents`.
_TOPIC_PENALTY, _MIN_PENALTY_DOCS = 0.0008, 4.0
_MAX_TOPIC_PENALTY = 0.05  # so that even a tiny corpus gets its clearly distinct topics
_MIN_COSINE = 0.05  # A lower estimate is from too few documents to use as a divisor.
_MIN_DUPLICATE_COSINE = 0.6  # Duplicates have about 0.7 or more, and distinct topics at most 0.5.
_MAX_SPARSE_DENSITY = 0.9
_EPSILON = 1e-12  # lower bound on divisors


class VectorEstimator(TopicEstimator):
    """An estimator whose rows and topics are directions.

    A subclass adds its parameters, `saved_fields`, `_run_solver` and `_predict_block`.
    """

    _clean_partition = staticmethod(to_unit_vectors)

    def _predict_proportions(self, partition: Matrix) -> Array:
        vectors = to_unit_vectors(partition)
        kernels, word_ids, (topics,) = self._get_prediction_tables(vectors)
        block = self._predict_block(kernels, make_full_block(vectors, word_ids), topics)
        proportions = kernels.copy_to_host(block.weights)[:, : len(self.components_)].astype(float)
        proportions[~get_nonempty_mask(vectors)] = self.topic_shares_  # These have no direction.
        proportions /= proportions.sum(1, keepdims=True)
        return proportions

    def _predict_block(self, kernels: Kernels, block: Block, topics: DeviceArray) -> Block:
        """Return `block` with each document's unnormalized proportions as its `weights`."""
        raise NotImplementedError

    def _build_prediction_tables(self, kernels: Kernels) -> tuple[DeviceArray, ...]:
        return (kernels.to_table(self.components_.T),)

    def _score_partition(self, partition: Matrix) -> tuple[float, float]:
        """Return the sum of the cosines with the reconstructions, and the nonzero vector count."""
        proportions, vectors = self.predict_partition(partition), to_unit_vectors(partition)
        with limit_blas_threads():
            products = (proportions * (vectors @ self.components_.T)).sum(1)
            gram = self.components_ @ self.components_.T
            squared_norms = (proportions @ gram * proportions).sum(1)
        cosines = products / np.sqrt(np.maximum(squared_norms, 1e-24))
        return cosines.sum(), get_nonempty_mask(vectors).sum()

    def _set_topics(self, directions: Array, sizes: Array, is_update: bool) -> None:
        """Set `components_` and `topic_shares_` from unnormalized (n_topics, n_features) rows."""
        topics = directions[self._rank_topics(sizes, is_update)].astype(float)
        self.components_ = topics / np.linalg.norm(topics, axis=1, keepdims=True)


class VectorEvaluator(CandidateEvaluator):
    """An evaluator of candidates whose `table` has directions, scaled by their document counts.

    Half of a vector's entries predict the other half. Scoring whole vectors would always favor more
    topics, because the nearest of more random directions is nearer.
    """

    max_duplicate_loss = 0.0005
    min_duplicate_usage = 10
    uses_topic_sizes = False

    @abstractmethod
    def infer_weights(self, block: Block, directions: Array) -> Block:
        """Return `block` with unnormalized proportions as its `weights`, computed on the CPU.

        `block` has unit rows, and `directions` has shape (n_features, n_topics).
        """

    def get_topic_penalty(self, n_documents: int, evaluation: HeldOutScores) -> float:
        penalty = min(max(_TOPIC_PENALTY, _MIN_PENALTY_DOCS / n_documents), _MAX_TOPIC_PENALTY)
        return abs(evaluation.mean_score) * penalty

    def split_documents(self, documents: Matrix) -> CompletionSplit:
        vectors = to_sparse(documents)
        rows = np.repeat(np.arange(vectors.shape[0]), np.diff(vectors.indptr))
        # The parity alternates by row, so that dense vectors do not all hold out the same features.
        is_observed = (np.arange(vectors.nnz) - vectors.indptr[rows] + rows) % 2 == 0
        observed = replace_values(vectors, vectors.data * is_observed)
        target = replace_values(vectors, 2 * vectors.data * ~is_observed)  # scaled to a full vector
        return CompletionSplit(observed, target)

    def score_held_out(
        self, candidate: CandidateModel, split: CompletionSplit, with_merges: bool = True
    ) -> HeldOutScores:
        directions = get_unit_directions(candidate)
        is_scored = get_nonempty_mask(split.observed) & get_nonempty_mask(split.target)
        target_sizes = is_scored.astype(float)
        proportions = self._infer_proportions(split.observed, directions) * target_sizes[:, None]
        pairs = np.zeros((0, 2), int)
        if with_merges:
            pairs = propose_merge_pairs(directions, proportions, self.n_seeds)
        table, cosines = to_table(directions), directions.T @ directions
        scores, losses = compute_vector_merge_losses(
            _get_excluded_features(split),
            table,
            to_table(proportions),
            multiply_block(make_full_block(split.target), table),
            to_table(proportions.astype(np.float32) @ cosines),
            np.ascontiguousarray(pairs, np.uint32),
            _compute_merge_coefficients(pairs, candidate.weights, cosines),
        )
        return HeldOutScores(scores, target_sizes, proportions, pairs, losses)

    def get_similarity_mask(self, candidate: CandidateModel, pairs: Array) -> Array:
        products, (a, b) = candidate.table.T @ candidate.table, pairs.T
        lengths = np.maximum(np.sqrt(products.diagonal()), _EPSILON)
        return products[a, b] / lengths[a] / lengths[b] >= _MIN_DUPLICATE_COSINE

    def subtract_documents(self, candidate: CandidateModel, documents: Matrix) -> CandidateModel:
        directions = get_unit_directions(candidate)
        proportions = self._infer_proportions(documents, directions)
        contribution = documents.T @ proportions.astype(np.float32, copy=False)
        # A document adds only its cosine to a topic's norm, but `table` counts it as 1.
        cosines = (contribution * directions).sum(0) / np.maximum(proportions.sum(0), _EPSILON)
        table = candidate.table - contribution / np.maximum(cosines, _MIN_COSINE)
        return candidate._replace(table=table)

    def _infer_proportions(self, documents: Matrix, directions: Array) -> Array:
        block = make_full_block(documents)
        block = block._replace(values=normalize_csr_rows(block.indptr, block.values))
        weights: Array = self.infer_weights(block, directions).weights[:, : directions.shape[1]]
        return weights / np.maximum(weights.sum(1, keepdims=True), _EPSILON)


def get_unit_directions(candidate: CandidateModel) -> Array:
    """Return a candidate's topics as float32 unit columns, shape (n_features, n_topics)."""
    return _scale_columns(candidate.table, 1.0)


def make_vector_candidate(directions: Array, sizes: Array) -> CandidateModel:
    """Scale each column of `directions` to its topic's size. An empty topic keeps its direction."""
    lengths = np.maximum(sizes, 1e-3)
    return CandidateModel(_scale_columns(directions, lengths), lengths)


def _scale_columns(table: Array, lengths: Array | float) -> Array:
    factors = lengths / np.maximum(compute_column_norms(table), _EPSILON)
    return np.multiply(table, factors, dtype=np.float32)


def _get_excluded_features(split: CompletionSplit) -> tuple[Array, Array]:
    """Return the CSR (indptr, indices) of the features to exclude from each prediction's norm.

    A sparse target cannot contain the observed features, so including them would penalize a topic
    with one dominant word.
    """
    observed, target = split
    n_cells = observed.shape[0] * observed.shape[1]
    is_sparse = observed.nnz + target.nnz < n_cells * _MAX_SPARSE_DENSITY
    if is_sparse and observed is not target:
        return observed.indptr.astype(np.int64), observed.indices.astype(np.uint32)
    return np.zeros(len(observed.indptr), np.int64), np.zeros(0, np.uint32)


def _compute_merge_coefficients(pairs: Array, sizes: Array, cosines: Array) -> Array:
    """Return both topics' coefficients in each pair's merged direction, and their cosine."""
    size_a, size_b = sizes[pairs.T]
    cosine = cosines[pairs[:, 0], pairs[:, 1]].astype(float)
    length = np.sqrt(size_a**2 + size_b**2 + 2 * size_a * size_b * cosine + _EPSILON)
    return np.column_stack([size_a / length, size_b / length, cosine])
