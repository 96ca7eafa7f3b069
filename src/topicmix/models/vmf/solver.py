"""The solver of the von Mises-Fisher mixture: `MixtureEM`, initialized by k-means."""

from functools import partial
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels import cpu
from topicmix.kernels.layout import Block, to_table
from topicmix.models.candidate_models import CandidateModel
from topicmix.models.checkpoint import Snapshot
from topicmix.models.clustering import Mixture, MixtureEM, initialize_clusters, run_kmeans
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.driver import FitContext, Solver, Stage
from topicmix.models.vector_models import (
    VectorEvaluator,
    get_unit_directions,
    make_vector_candidate,
)

# A sparse vector's rare words would keep it in its current cluster. So it is left out of that
# cluster below this density, unless the mean cluster is too small to survive the subtraction.
_MAX_LEAVE_OUT_DENSITY, _MIN_LEAVE_OUT_DOCS_PER_TOPIC = 0.2, 20


class MixtureResult(NamedTuple):
    """The clusters, on the host, and the number of EM rounds over all documents."""

    mixture: Mixture
    n_iter: int


class MixtureEvaluator(VectorEvaluator):
    """The vMF mixture's candidates, with hard assignments."""

    def initialize(self, corpus: SmallCorpus, n_topics: int) -> CandidateModel:
        clusters = initialize_clusters(corpus, n_topics, self._derive_rng(), self.seeds, n_init=1)
        return make_vector_candidate(clusters.sums, clusters.sizes)

    def train(self, corpus: SmallCorpus, candidate: CandidateModel, n_steps: int) -> CandidateModel:
        initial = Mixture.from_centers(get_unit_directions(candidate))
        clusters = run_kmeans(corpus, initial, self.rng, n_steps, self.seeds)
        return make_vector_candidate(clusters.sums, clusters.sizes)

    def infer_weights(self, block: Block, directions: Array) -> Block:
        norms = np.ones(directions.shape[1])
        return cpu.update_vmf_responsibilities(
            block, to_table(directions), norms, soft_parameters=None, leave_one_out=False
        )


class MixtureSolver(Solver[MixtureResult]):
    """Runs EM until the documents' mean cosine with their clusters converges.

    In an update, `previous` is the initialization, and its documents stay in their clusters.
    """

    _mixture: Mixture

    def __init__(
        self, corpus: Corpus, context: FitContext, soft: bool, previous: Mixture | None = None
    ) -> None:
        super().__init__(corpus, context)
        self._soft, self._previous, self._n_iter = soft, previous, 0

    def initialize(self) -> None:
        if self._previous is not None:
            self._mixture = self._previous
        else:
            rng, seeds = self.context.rng, self.context.seeds
            clusters = initialize_clusters(self.sample, self.n_topics, rng, seeds)
            self._mixture = Mixture.from_centers(clusters.sums)

    def build_search_stages(self) -> list[Stage]:
        sample, context = self.sample, self.context
        is_sparse = sample.n_entries < _MAX_LEAVE_OUT_DENSITY * sample.n_docs * sample.n_words
        has_enough_docs = sample.n_docs >= _MIN_LEAVE_OUT_DOCS_PER_TOPIC * context.n_topics
        em = self._make_em(sample, leave_out=is_sparse and has_enough_docs)
        return [Stage(partial(self._run_round, em), context.max_iter, resumable=False)]

    def make_evaluator(self) -> MixtureEvaluator:
        return MixtureEvaluator(self.context.rng, self.context.seeds)

    def to_candidate(self) -> CandidateModel:
        mixture = self.get_result().mixture
        return make_vector_candidate(mixture.sums, mixture.sizes)

    def load_candidate(self, candidate: CandidateModel) -> list[Stage]:
        self._mixture = Mixture.from_centers(get_unit_directions(candidate))
        return self.build_search_stages()

    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        return [Stage(self._run_pass, n_passes)]

    def take_snapshot(self) -> Snapshot:
        return self.get_result().mixture._asdict() | {"n_iter": self._n_iter}

    def restore(self, snapshot: Snapshot) -> None:
        self._mixture = Mixture(snapshot["sums"], snapshot["sizes"], snapshot["resultant"])
        self._n_iter = snapshot["n_iter"]

    def get_result(self) -> MixtureResult:
        return MixtureResult(self._mixture.to_host(self.kernels), self._n_iter)

    def _run_round(self, em: MixtureEM, index: int) -> bool:
        converged = em.run_round(self.context.tol)
        self._mixture, self._n_iter = em.mixture, index + 1
        return converged

    def _run_pass(self, index: int) -> bool:
        """Run a round without per-document state, and therefore without `leave_out`."""
        self._run_round(self._make_em(self.corpus, leave_out=False), index)
        return False  # There are few passes, so all of them run.

    def _make_em(self, corpus: Corpus, leave_out: bool) -> MixtureEM:
        return MixtureEM(
            corpus,
            self._mixture,
            self.context.rng,
            soft=self._soft,
            leave_out=leave_out,
            seeds=self.context.seeds,
            previous=self._previous,
        )
