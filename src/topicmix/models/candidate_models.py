"""Candidate models, and the interface by which split-merge trains them and scores them held out."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.models.corpus import SmallCorpus

# Merge candidates per topic: its nearest neighbors by features, and by shared documents.
_N_FEATURE_NEIGHBORS, _N_DOCUMENT_NEIGHBORS = 3, 2


class CandidateModel(NamedTuple):
    """Approximate topics in an additive form: merging two topics adds their columns.

    `table` has shape (n_features, n_topics): word counts, or directions scaled by size. `weights`
    has shape (n_topics,): each topic's usage, in a model-specific unit.
    """

    table: Array
    weights: Array

    @property
    def n_topics(self) -> int:
        """The number of topics."""
        return len(self.weights)

    def merge_pairs(self, pairs: Array) -> "CandidateModel":
        """Return a copy with the second topic of each disjoint pair merged into the first."""
        table, weights = self.table.copy(), self.weights.copy()
        first, second = pairs.T
        table[:, first] += table[:, second]
        weights[first] += weights[second]
        return CandidateModel(np.delete(table, second, axis=1), np.delete(weights, second))


class CompletionSplit(NamedTuple):
    """Held-out documents in two halves of equal shape. `target` is predicted from `observed`."""

    observed: sp.csr_matrix
    target: sp.csr_matrix


class HeldOutScores(NamedTuple):
    """A candidate's document completion scores, and the losses of possible merges.

    scores        (n_documents,) each target's log probability, or cosine with its prediction
    target_sizes  (n_documents,) each target's token count, or 1 for a vector
    proportions   (n_documents, n_topics) inferred from the observed halves
    pairs         (n_pairs, 2) the topics that might be merged
    merge_losses  (n_pairs,) the decrease in `scores.sum()` from each merge alone
    """

    scores: Array
    target_sizes: Array
    proportions: Array
    pairs: Array
    merge_losses: Array

    @property
    def mean_score(self) -> float:
        """The score per target token or vector."""
        return float(self.scores.sum() / max(self.target_sizes.sum(), 1))


class CandidateEvaluator(ABC):
    """The model-specific operations of split-merge and of the topic count search.

    `seeds` has shape (n_features, n_seeds). The first `n_seeds` topics are never merged.
    """

    # Two topics are duplicates if merging them loses less than this per target token or vector,
    max_duplicate_loss: float
    # and each has at least this many, so that the low loss is not noise.
    min_duplicate_usage: float
    # Whether scores include the topics' sizes as a prior. If not, a large topic's outliers count
    # against small topics, so merges are scored with the large topics' documents downsampled.
    uses_topic_sizes: bool

    def __init__(self, rng: np.random.Generator, seeds: Array | None = None) -> None:
        self.rng, self.seeds = rng, seeds
        self.n_seeds = 0 if seeds is None else seeds.shape[1]

    def _derive_rng(self) -> np.random.Generator:
        """Seed a generator by a draw, because a checkpoint does not record `rng.spawn` calls."""
        return np.random.default_rng(self.rng.integers(2**63))

    @abstractmethod
    def initialize(self, corpus: SmallCorpus, n_topics: int) -> CandidateModel:
        """Return initial topics for `corpus`, with the seeded topics first."""

    @abstractmethod
    def train(self, corpus: SmallCorpus, candidate: CandidateModel, n_steps: int) -> CandidateModel:
        """Return a new candidate after `n_steps` of the model's iterations on `corpus`."""

    @abstractmethod
    def get_topic_penalty(self, n_documents: int, evaluation: HeldOutScores) -> float:
        """Return the `mean_score` gain that justifies a topic, with `n_documents` in training."""

    @abstractmethod
    def split_documents(self, documents: Matrix) -> CompletionSplit:
        """Split each document into an observed half and a target half."""

    @abstractmethod
    def score_held_out(
        self, candidate: CandidateModel, split: CompletionSplit, with_merges: bool = True
    ) -> HeldOutScores:
        """Score a candidate on the CPU. If `with_merges` is False, the result has no pairs."""

    def get_similarity_mask(self, candidate: CandidateModel, pairs: Array) -> Array:
        """Return which of the (n_pairs, 2) `pairs` are similar enough to be duplicates.

        The default is all, because duplicates may have divided their words between them.
        """
        return np.ones(len(pairs), bool)

    @abstractmethod
    def subtract_documents(self, candidate: CandidateModel, documents: Matrix) -> CandidateModel:
        """Subtract the approximate contribution of some training documents, to hold them out."""


def replace_values(matrix: sp.csr_matrix, values: Array) -> sp.csr_matrix:
    """Return a float32 copy of `matrix` with `values` as its entries, and zeros eliminated."""
    arrays = values.astype(np.float32), matrix.indices, matrix.indptr
    replaced = sp.csr_matrix(arrays, matrix.shape, copy=True)
    replaced.eliminate_zeros()
    return replaced


def propose_merge_pairs(profiles: Array, proportions: Array, n_seeds: int) -> Array:
    """Return the (n_pairs, 2) unseeded topics to try merging: each pair once, lower index first.

    They are neighbors in the columns of `profiles` (n_features, n_topics) or of `proportions`.
    """
    by_features = _find_nearest_columns(profiles[:, n_seeds:], _N_FEATURE_NEIGHBORS)
    by_documents = _find_nearest_columns(proportions[:, n_seeds:], _N_DOCUMENT_NEIGHBORS)
    pairs = np.sort(np.vstack([by_features, by_documents]), axis=1)
    return n_seeds + np.unique(pairs, axis=0)


def _find_nearest_columns(columns: Array, n_neighbors: int) -> Array:
    """Pair each column with its `n_neighbors` nearest columns by cosine."""
    products = columns.T @ columns
    cosines = products / np.sqrt(np.maximum(np.diag(products), 1e-30))  # up to a factor by row
    np.fill_diagonal(cosines, -np.inf)
    n_neighbors = min(n_neighbors, max(len(cosines) - 1, 0))
    neighbors = np.argsort(-cosines, axis=1, kind="stable")[:, :n_neighbors]
    return np.column_stack([np.arange(len(cosines)).repeat(n_neighbors), neighbors.ravel()])
