"""The solver of the spherical admixture model of Reisinger, Waters, Silverthorn and Mooney."""

from functools import partial
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels import cpu
from topicmix.kernels.cpu.tables import multiply_dense
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import Block, DeviceArray, to_table
from topicmix.models.candidate_models import CandidateModel
from topicmix.models.checkpoint import Snapshot
from topicmix.models.clustering import Mixture, initialize_clusters, run_kmeans
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.driver import FitContext, Solver, Stage
from topicmix.models.sam.em import (
    AdmixtureEM,
    PriorEstimator,
    TopicDirections,
    make_e_step_parameters,
)
from topicmix.models.seeds import SEED_WEIGHT
from topicmix.models.vector_models import VectorEvaluator, make_vector_candidate

# At the default kappa, a document's nearest topic beats an average one by this many nats. A much
# smaller margin flattens the proportions, and a much larger one makes topics hard to interpret.
_MARGIN_NATS = 60
_MIN_COSINE_MARGIN = 1e-3  # With a margin of 0, as with one topic, kappa would be infinite.
# Momentum is lower in the first round, whose change is mostly that from clusters to topics.
_INITIAL_MOMENTUM, _MOMENTUM = 0.4, 0.8
# Newton steps per document. Search rounds are warm-started, so they need few. The initial weights
# suit the default kappa, so a custom kappa needs more steps. So do candidates, whose merges are
# scored, and passes, which have no warm start.
_COLD_STEPS, _WARM_STEPS, _PRECISE_STEPS, _PASS_STEPS = 3, 2, 8, 12
_MAX_CANDIDATE_ROUNDS = 2  # per call of `train`, because k-means has nearly converged
_SEED_TERM_WEIGHT = SEED_WEIGHT / 2  # relative to the documents of an average topic
_MIN_MEAN_COSINE = 0.1  # so that earlier documents keep some weight, however different a batch is
_PRIOR_ROUNDS = 4  # More rounds change alpha and kappa further, but barely change the proportions.
# A learned kappa is from 1 to this many times the default. Below the default, a second topic's
# likelihood gain is less than its prior cost. Far above it, small proportions of other topics
# absorb the variance within a topic.
_MAX_CONCENTRATION_FACTOR = 2.5


class AdmixtureResult(NamedTuple):
    """The (n_topics, n_features) unit topics, their summed proportions, kappa and alpha.

    `bounds` has the variational bound of each round over all documents.
    """

    topics: Array
    sizes: Array
    kappa: float
    alpha: float
    bounds: Array


class PriorSettings(NamedTuple):
    """Kappa and alpha, and whether a new model learns each. An update keeps the learned values.

    A `kappa` of None is scaled to the initial clusters, or kept from the previous model.
    """

    kappa: float | None
    alpha: float
    learns_kappa: bool = False
    learns_alpha: bool = False


class AdmixtureEvaluator(VectorEvaluator):
    """SAM's candidates. A `kappa` of None is scaled to the first initialization."""

    def __init__(
        self, rng: np.random.Generator, seeds: Array | None, kappa: float | None, alpha: float
    ) -> None:
        super().__init__(rng, seeds)
        self._kappa, self._alpha = kappa or 0.0, alpha

    def initialize(self, corpus: SmallCorpus, n_topics: int) -> CandidateModel:
        clusters = initialize_clusters(corpus, n_topics, self._derive_rng(), self.seeds, n_init=1)
        self._kappa = self._kappa or _choose_default_concentration(clusters)
        return make_vector_candidate(clusters.sums, clusters.sizes)

    def train(self, corpus: SmallCorpus, candidate: CandidateModel, n_steps: int) -> CandidateModel:
        kernels, n_topics = corpus.kernels, candidate.n_topics
        seed_term = _compute_seed_term(corpus, self.seeds, n_topics, self._kappa)
        em = AdmixtureEM(corpus, n_topics, self._kappa, self._alpha, seed_term)
        topics = _upload_topics(candidate.table, kernels)
        e_step = em.run_e_step(topics, _PRECISE_STEPS)
        for _ in range(min(n_steps, _MAX_CANDIDATE_ROUNDS) - 1):
            topics = TopicDirections.from_table(em.run_m_step(topics, e_step), n_topics, kernels)
            e_step = em.run_e_step(topics, _WARM_STEPS, e_step.corpus)
        directions = kernels.copy_to_host(em.run_m_step(topics, e_step))[:, :n_topics]
        return make_vector_candidate(directions, e_step.sizes)

    def infer_weights(self, block: Block, directions: Array) -> Block:
        parameters = make_e_step_parameters(directions.T @ directions, self._kappa, self._alpha)
        return cpu.update_sam_dirichlets(block, to_table(directions), parameters, _PRECISE_STEPS)


class AdmixtureSolver(Solver[AdmixtureResult]):
    """Runs variational EM with momentum, initialized by k-means.

    In an update, `previous` is the initialization, and its documents remain as a prior term.
    """

    _topics: TopicDirections
    _sizes: Array
    _kappa: float
    _alpha: float

    def __init__(
        self,
        corpus: Corpus,
        context: FitContext,
        settings: PriorSettings,
        previous: AdmixtureResult | None = None,
    ) -> None:
        super().__init__(corpus, context)
        self._settings, self._previous = settings, previous
        self._bounds: list[float] = []
        # State between search rounds: the last M step's topics, the same with momentum, and the
        # corpus with each document's Dirichlet.
        self._m_step_table: DeviceArray = None
        self._momentum_table: DeviceArray = None
        self._documents: Corpus | None = None

    def initialize(self) -> None:
        settings, previous = self._settings, self._previous
        if previous is not None:
            directions = previous.topics.T
            self._sizes = previous.sizes
            kappa = previous.kappa
        else:
            rng, seeds = self.context.rng, self.context.seeds
            clusters = initialize_clusters(self.sample, self.n_topics, rng, seeds)
            directions, self._sizes = clusters.sums, clusters.sizes
            kappa = _choose_default_concentration(clusters)
        self._topics = _upload_topics(directions, self.kernels)
        self._kappa = settings.kappa or kappa
        self._alpha = previous.alpha if previous and settings.learns_alpha else settings.alpha
        if previous is None and (settings.learns_alpha or settings.learns_kappa):
            self._estimate_priors()

    def build_search_stages(self) -> list[Stage]:
        step = partial(self._run_round, self._make_em(self.sample))
        return [Stage(step, self.context.max_iter, resumable=False)]

    def make_evaluator(self) -> AdmixtureEvaluator:
        return AdmixtureEvaluator(self.context.rng, self.context.seeds, self._kappa, self._alpha)

    def to_candidate(self) -> CandidateModel:
        return make_vector_candidate(self._topics.to_host(self.kernels), self._sizes)

    def load_candidate(self, candidate: CandidateModel) -> list[Stage]:
        self._topics, self._bounds = _upload_topics(candidate.table, self.kernels), []
        return self.build_search_stages()

    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        return [Stage(partial(self._run_pass, self._make_em(self.corpus)), n_passes)]

    def take_snapshot(self) -> Snapshot:
        return self._get_current_result()._asdict() | {"cosines": self._topics.cosines}

    def restore(self, snapshot: Snapshot) -> None:
        table = self.kernels.to_table(snapshot["topics"].T)
        self._topics = TopicDirections(table, snapshot["cosines"])
        self._sizes = snapshot["sizes"]
        self._kappa, self._alpha = snapshot["kappa"], snapshot["alpha"]
        self._bounds = snapshot["bounds"].tolist()

    def get_result(self) -> AdmixtureResult:
        result = self._get_current_result()
        if self._previous is None:
            return result
        return result._replace(sizes=result.sizes + self._previous.sizes)

    def _estimate_priors(self) -> None:
        """Run EM rounds that also update alpha and kappa. The search then holds them fixed."""
        sample, documents, min_kappa = self.sample, None, self._kappa
        estimator = PriorEstimator(sample, self.context.rng)
        for _ in range(_PRIOR_ROUNDS):
            kappa, alpha = estimator.estimate(self._topics, self._kappa, self._alpha)
            if self._settings.learns_kappa:
                self._kappa = min(max(kappa, min_kappa), _MAX_CONCENTRATION_FACTOR * min_kappa)
            if self._settings.learns_alpha:
                self._alpha = alpha
            em = self._make_em(sample)
            max_steps = _PRECISE_STEPS if documents is None else _WARM_STEPS
            e_step = em.run_e_step(self._topics, max_steps, documents)
            self._topics = self._normalize_table(em.run_m_step(self._topics, e_step))
            documents = e_step.corpus

    def _run_round(self, em: AdmixtureEM, index: int) -> bool:
        """Run a search round. If the bound decreases, keep the last topics and stop."""
        if index == 0:
            topics, self._m_step_table = self._topics, self._topics.table
            max_steps = _PRECISE_STEPS if self._settings.kappa else _COLD_STEPS
            e_step = em.run_e_step(topics, max_steps)
        else:
            # Neither the momentum step nor the plain M step is guaranteed to increase the bound.
            for table in (self._momentum_table, self._m_step_table):
                topics = self._normalize_table(table)
                e_step = em.run_e_step(topics, _WARM_STEPS, self._documents)
                if e_step.bound >= self._bounds[-1]:
                    break
            else:
                return True
        self._topics, self._sizes, self._documents = topics, e_step.sizes, e_step.corpus
        self._bounds.append(e_step.bound)
        updated = em.run_m_step(topics, e_step)
        gain = self._bounds[-1] - self._bounds[-2] if index else np.inf
        if gain <= self.context.tol * e_step.bound_gap or index + 1 == self.context.max_iter:
            self._topics = self._normalize_table(updated)
            return True
        # This is proportional to `updated + momentum * (updated - self._m_step_table)`.
        momentum = _MOMENTUM if index else _INITIAL_MOMENTUM
        self._momentum_table = self._m_step_table * (-momentum / (1 + momentum))
        self._momentum_table += updated
        self._m_step_table = updated
        return False

    def _run_pass(self, em: AdmixtureEM, index: int) -> bool:
        """Run an EM round without momentum or per-document state."""
        if index == 0:  # Discard the search's state. Its bounds cover only the sample.
            self._m_step_table = self._momentum_table = self._documents = None
            self._bounds = []
        e_step = em.run_e_step(self._topics, _PASS_STEPS)
        self._topics = self._normalize_table(em.run_m_step(self._topics, e_step))
        self._sizes = e_step.sizes
        self._bounds.append(e_step.bound)
        return False  # There are few passes, so all of them run.

    def _normalize_table(self, table: DeviceArray) -> TopicDirections:
        return TopicDirections.from_table(table, self.n_topics, self.kernels)

    def _make_em(self, corpus: Corpus) -> AdmixtureEM:
        kappa, previous = self._kappa, self._previous
        if previous is not None:
            mean_cosine = _compute_mean_cosine(self.sample, previous.topics)
            prior_term = previous.topics.T * (kappa * mean_cosine * previous.sizes)
        else:
            prior_term = _compute_seed_term(corpus, self.context.seeds, self.n_topics, kappa)
        return AdmixtureEM(corpus, self.n_topics, kappa, self._alpha, prior_term)

    def _get_current_result(self) -> AdmixtureResult:
        topics, bounds = self._topics.to_host(self.kernels).T, np.array(self._bounds)
        return AdmixtureResult(topics, self._sizes, self._kappa, self._alpha, bounds)


def _upload_topics(directions: Array, kernels: Kernels) -> TopicDirections:
    return TopicDirections.from_table(kernels.to_table(directions), directions.shape[1], kernels)


def _compute_seed_term(corpus: Corpus, seeds: Array | None, n_topics: int, kappa: float) -> Array:
    if seeds is None:
        return np.zeros((corpus.n_words, 0))
    return seeds * (_SEED_TERM_WEIGHT * kappa * corpus.n_docs / n_topics)


def _choose_default_concentration(clusters: Mixture) -> float:
    """Return the kappa at which a document's cluster beats an average one by `_MARGIN_NATS`."""
    products = multiply_dense(clusters.sums.T, clusters.sums)
    mean_cosine = (products.sum(0) / np.sqrt(products.diagonal())).mean() / clusters.sizes.sum()
    return float(_MARGIN_NATS / max(clusters.resultant - mean_cosine, _MIN_COSINE_MARGIN))


def _compute_mean_cosine(sample: SmallCorpus, topics: Array) -> float:
    """Return the documents' mean cosine with their nearest topics: their weight in R per kappa."""
    directions, rng = topics.T, np.random.default_rng(0)
    clusters = run_kmeans(sample, Mixture.from_centers(directions), rng, max_rounds=1)
    cosine_sum = float((clusters.sums * directions)[:, clusters.sizes > 0].sum())
    return max(cosine_sum / sample.n_docs, _MIN_MEAN_COSINE)
