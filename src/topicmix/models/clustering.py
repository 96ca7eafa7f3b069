"""EM for the von Mises-Fisher mixture, and spherical k-means, which is its hard-assignment case.

Besides fitting the vMF mixture model, these initialize the other models.
"""

import math
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array, Matrix
from topicmix.kernels.cpu.tables import multiply_dense
from topicmix.kernels.cpu.vmf import (
    NO_CLUSTER,
    accumulate_cluster_sums,
    merge_clusters,
    run_hartigan_pass,
)
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import DeviceArray, allocate_table
from topicmix.kernels.matrices import to_dense
from topicmix.models.blocks import make_full_block
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.seeds import blend_seeds, insert_seeds
from topicmix.models.vmf.distribution import MAX_RESULTANT, estimate_concentration

_MIN_SHARE = 1e-12  # so that an empty cluster's logarithm is finite
_MIN_CLUSTER_NORM = 1e-3  # A cluster whose sum has a smaller norm has no direction.
_MAX_CYCLE_ROUNDS = 4  # With `leave_out`, documents can oscillate between clusters.

# Initializations of few documents vary more, so they are repeated up to this total of entries.
_INITIALIZATION_ENTRY_BUDGET, _MAX_INITIALIZATIONS = 100_000, 8
_SEEDED_ROUNDS = 2  # for the unseeded clusters to adjust to the seeds

# Extra clusters per requested one: initially, and after the first merges. Random errors average out
# over many clusters, so only a limited number get extras.
_INITIAL_EXTRA_RATIO, _INTERMEDIATE_EXTRA_RATIO, _MAX_CLUSTERS_WITH_EXTRAS = 4, 0.6, 40
# The initial clusters are fitted to a sample, in one pass. A sample with few entries takes two,
# because short texts are assigned poorly until the clusters contain their words.
_SAMPLED_DOCS_PER_CLUSTER, _MIN_SAMPLED_DOCS, _MIN_SINGLE_PASS_ENTRIES = 40, 4000, 100_000
_INTERMEDIATE_PASSES, _MAX_FINAL_PASSES = 3, 12
_HARTIGAN_TOLERANCE = 3e-3  # on the relative gain in the sum of the cluster norms


class Mixture(NamedTuple):
    """Clusters of unit vectors.

    sums       (n_features, n_clusters) each cluster's weighted sum of vectors
    sizes      (n_clusters,) each cluster's total weight
    resultant  the vectors' mean cosine with their clusters, or -inf before the first round
    """

    sums: DeviceArray
    sizes: Array
    resultant: float

    @staticmethod
    def from_centers(centers: Array) -> "Mixture":
        """Make equal-sized clusters from (n_features, n_clusters) centers of any norm.

        The concentration is undefined, so the first assignments are hard.
        """
        return Mixture(centers, np.ones(centers.shape[1]), -np.inf)

    @property
    def concentration(self) -> float:
        """The maximum-likelihood kappa."""
        return estimate_concentration(max(len(self.sums), 2), min(self.resultant, MAX_RESULTANT))

    def to_host(self, kernels: Kernels) -> "Mixture":
        """Return the mixture with `sums` copied from the device to the host."""
        return self._replace(sums=kernels.copy_to_host(self.sums))


class MixtureEM:
    """EM on a corpus of unit vectors. `mixture` is the latest result, with its sums on the device.

    `leave_out` subtracts a document from its cluster before comparing them. `previous` has the
    clusters of earlier documents, whose assignments are fixed. `rng` reinitializes empty clusters.
    """

    def __init__(
        self,
        corpus: Corpus,
        initial: Mixture,
        rng: np.random.Generator,
        *,
        soft: bool = False,
        leave_out: bool = False,
        seeds: Array | None = None,
        previous: Mixture | None = None,
    ) -> None:
        kernels = corpus.kernels
        self._corpus, self._rng, self._previous = corpus, rng, previous
        self._soft, self._leave_out = soft, leave_out
        self._seeds = None if seeds is None else kernels.copy_to_device(seeds)
        self.mixture, self._resultants = initial, [initial.resultant]
        self._table = kernels.to_table(initial.sums)
        self._norms = kernels.compute_column_norms(self._table)[: len(initial.sizes)]

    def run_round(self, tol: float = 0.0) -> bool:
        """Run an E step and an M step. Return whether the mean cosine converged within `tol`."""
        assigned = self._run_e_step()
        had_empty_cluster = self._run_m_step(assigned)
        resultant = self.mixture.resultant
        change = min(abs(resultant - earlier) for earlier in self._resultants[-_MAX_CYCLE_ROUNDS:])
        self._resultants.append(resultant)
        return change <= tol and not had_empty_cluster

    def _run_e_step(self) -> Corpus:
        """Return the corpus with each document's responsibilities."""
        corpus, mixture, prior = self._corpus, self.mixture, None
        if self._soft and mixture.resultant > -np.inf:
            prior = mixture.concentration, compute_log_shares(mixture.sizes / mixture.sizes.sum())
        task = corpus.kernels.update_vmf_responsibilities
        assigned = corpus.derive(task, self._table, self._norms, prior, self._leave_out, lazy=True)
        if self._leave_out:
            self._corpus = assigned  # The next round subtracts these responsibilities.
        return assigned

    def _run_m_step(self, assigned: Corpus) -> bool:
        """Update the clusters. Return whether an empty one was reset to a random document."""
        kernels, previous, n_clusters = assigned.kernels, self._previous, len(self._norms)
        if previous is None:
            table = kernels.allocate_table(assigned.n_words, n_clusters)
        else:
            table = kernels.to_table(previous.sums)
        sizes = assigned.accumulate(kernels.compute_vmf_statistics, out=table)[:n_clusters]
        if previous is not None:
            sizes += previous.sizes
        norms = kernels.compute_column_norms(table)[:n_clusters]
        resultant = float(norms.sum(dtype=float) / sizes.sum())

        if self._seeds is not None:
            blend_seeds(table, self._seeds, norm=2)
            norms = kernels.compute_column_norms(table)[:n_clusters]
        empty_clusters = np.flatnonzero(norms < _MIN_CLUSTER_NORM).tolist()
        if empty_clusters:
            documents = sample_documents(assigned, len(empty_clusters), self._rng)
            table[:, empty_clusters] = kernels.copy_to_device(documents)
            norms[empty_clusters] = 1
        self._table, self._norms = table, norms
        self.mixture = Mixture(table[:, :n_clusters], sizes, resultant)
        return bool(empty_clusters)


def compute_log_shares(shares: Array) -> Array:
    """Return the logarithms of `shares`, which are finite even for a share of zero."""
    return np.log(np.maximum(shares, _MIN_SHARE))


def run_kmeans(
    corpus: Corpus,
    initial: Mixture,
    rng: np.random.Generator,
    max_rounds: int,
    seeds: Array | None = None,
) -> Mixture:
    """Run spherical k-means until convergence or `max_rounds`. The result is on the host."""
    em = MixtureEM(corpus, initial, rng, seeds=seeds)
    for _ in range(max_rounds):
        if em.run_round():
            break
    return em.mixture.to_host(corpus.kernels)


def initialize_clusters(
    sample: SmallCorpus,
    n_clusters: int,
    rng: np.random.Generator,
    seeds: Array | None = None,
    n_init: int | None = None,
) -> Mixture:
    """Return the best of `n_init` runs of `run_hartigan_kmeans`, with the seeded clusters first.

    By default `n_init` is larger for a smaller sample.
    """

    def run_once() -> Mixture:
        sums, sizes, lengths = run_hartigan_kmeans(sample.matrix, n_clusters, rng)
        # Norms are updated incrementally, so an emptied cluster's norm can be a rounding error.
        empty_clusters = np.flatnonzero((sizes == 0) | (lengths < _MIN_CLUSTER_NORM))
        if len(empty_clusters):
            sums[:, empty_clusters] = sample_documents(sample, len(empty_clusters), rng)
        return Mixture(sums, sizes, float(lengths.sum() / sample.n_docs))

    if n_init is None:
        n_init = min(max(_INITIALIZATION_ENTRY_BUDGET // sample.n_entries, 1), _MAX_INITIALIZATIONS)
    best = max((run_once() for _ in range(n_init)), key=lambda mixture: mixture.resultant)
    if seeds is None:
        return best
    initial = Mixture.from_centers(insert_seeds(best.sums, seeds))
    return run_kmeans(sample, initial, rng, _SEEDED_ROUNDS, seeds)


def sample_documents(corpus: Corpus, count: int, rng: np.random.Generator) -> Array:
    """Draw sample documents as (n_features, count) columns. They repeat only if too few exist."""
    sample = corpus.sample
    rows = rng.choice(sample.n_docs, count, replace=count > sample.n_docs)
    return to_dense(sample.matrix[rows].T)


def run_hartigan_kmeans(
    vectors: Matrix, n_clusters: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Run Hartigan's spherical k-means on the CPU with extra clusters, and merge the most similar.

    Runs of k-means differ mostly in which groups they split or join. With extra clusters every
    group gets one, and merges reverse the splits, so one run replaces many restarts.

    Return the (n_features, n_clusters) sums of the unit `vectors`, the cluster sizes and the norms
    of the sums. Clusters are empty if there are too few distinct vectors.
    """
    n_docs, n_with_extras = vectors.shape[0], min(n_clusters, _MAX_CLUSTERS_WITH_EXTRAS)
    n_initial = n_clusters + _INITIAL_EXTRA_RATIO * n_with_extras
    state = _HartiganState(vectors[rng.permutation(n_docs)], n_initial)
    n_sampled = min(max(_SAMPLED_DOCS_PER_CLUSTER * n_initial, _MIN_SAMPLED_DOCS), n_docs)
    has_few_entries = state.documents.indptr[n_sampled] < _MIN_SINGLE_PASS_ENTRIES
    state.run_passes(2 if has_few_entries else 1, n_sampled)
    state.merge_until(n_clusters + math.ceil(_INTERMEDIATE_EXTRA_RATIO * n_with_extras))
    state.run_passes(_INTERMEDIATE_PASSES)
    state.merge_until(n_clusters)
    state.run_passes(_MAX_FINAL_PASSES)
    return state.sums[:, :n_clusters], state.count_members(), state.norms


class _HartiganState:
    """Cluster assignments, sums and their norms, for the Hartigan kernels. All start empty."""

    def __init__(self, vectors: Matrix, n_clusters: int) -> None:
        self.documents = make_full_block(vectors)
        self.clusters = np.full(vectors.shape[0], NO_CLUSTER)
        self.sums, self.norms = allocate_table(vectors.shape[1], n_clusters), np.zeros(n_clusters)

    def count_members(self) -> Array:
        assigned = self.clusters[self.clusters != NO_CLUSTER]
        return np.bincount(assigned, minlength=len(self.norms)).astype(float)

    def run_passes(self, max_passes: int, n_docs: int | None = None) -> None:
        """Reassign the first `n_docs` documents (default: all) until convergence."""
        for _ in range(max_passes):
            previous_total = self.norms.sum()
            run_hartigan_pass(self.documents, self.clusters[:n_docs], self.sums, self.norms)
            if self.norms.sum() < (1 + _HARTIGAN_TOLERANCE) * previous_total:
                break

    def merge_until(self, n_remaining: int) -> None:
        n_clusters = len(self.norms)
        products = multiply_dense(self.sums.T, self.sums)[:n_clusters, :n_clusters].astype(float)
        targets = np.arange(n_clusters)
        merge_clusters(products, self.count_members(), n_remaining, targets)
        self.clusters = np.where(self.clusters == NO_CLUSTER, NO_CLUSTER, targets[self.clusters])
        self.norms = np.sqrt(np.maximum(products.diagonal()[:n_remaining], 0))
        self.sums = allocate_table(len(self.sums), n_remaining)
        accumulate_cluster_sums(self.documents, self.clusters, self.sums)
