"""LDA's dense solver: initialization, and the schedule of the CVB0 sweeps in `update.py`."""

from functools import partial
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.models.candidate_models import CandidateModel
from topicmix.models.checkpoint import Snapshot
from topicmix.models.combinatorial.solver import choose_default_penalty, run_assignment_iteration
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.count_models import CountEvaluator
from topicmix.models.driver import FitContext, Solver, Stage
from topicmix.models.initialization import CountInitializer
from topicmix.models.lda.priors import estimate_beta
from topicmix.models.lda.update import INITIAL_ALPHA, CVB0State, combine_counts, decay_counts

FINAL_STEPS = 8
"""CVB0 steps per document in a final sweep without warm start, and in predicting long documents."""

# In a tiny corpus, anchor words are noisy and several initializations are cheap. They help most
# with few topics, where one bad initialization affects a large part of the model.
_MAX_MULTISTART_ENTRIES, _MAX_TOPICS_FOR_EXTRA_RESTARTS, _MAX_MULTISTART_TOPICS = 30_000, 32, 128
_MAX_WARM_START_CELLS = 25_000_000  # documents x topics (100 MB)
# With more topics a sweep costs more, and one wrong topic matters less. So above this count the
# coarse stage's tolerance grows in proportion to `n_topics`, up to this factor.
_BASE_TOLERANCE_TOPICS, _MAX_TOLERANCE_SCALE = 8, 10
# k-means improves on anchor words in this range of mean entries per document. Shorter documents
# cluster unreliably, and longer ones have too many topics. With very few clusters, each would mix
# several topics, which sweeps could not separate.
_MIN_KMEANS_DOC_ENTRIES, _MAX_KMEANS_DOC_ENTRIES, _MAX_ANCHOR_ONLY_TOPICS = 20, 150, 12
# Warm sweeps are so exact that topics would become similar without extra smoothing. The final sweep
# has less, so that little of it remains in the result.
_WARM_SMOOTHING_SCALE, _FINAL_SMOOTHING_SCALE = 1.5, 0.5
_MAX_PRIOR_DRIFT = 0.035  # A stage continues while a warm sweep changes log(prior_strength) more.
# The fraction of initial counts that is spread uniformly, so that any word can change topic. It is
# lower for a candidate, to preserve its small topics.
_INITIAL_UNIFORM_WEIGHT, _CANDIDATE_UNIFORM_WEIGHT = 0.3, 0.1
_SELECTION_SWEEPS = 3  # enough to rank the initializations
_SWEEPS_AFTER_SPLIT_MERGE = 2  # The topics have converged, and more sweeps shrink the small ones.


class _Schedule(NamedTuple):
    """The sweep settings of one stage."""

    n_steps: int  # CVB0 steps per document. Fewer move topics faster, and more are more exact.
    tolerance: float  # a multiple of `tol`, larger for more expensive sweeps
    momentum: float  # lower in late stages, whose overshoot would remain in the result
    budget: float  # the fraction of `max_iter` that may be used by the end of the stage
    reinitializes: bool  # whether the stage first reinitializes nearly empty topics


_COARSE_SCHEDULE = _Schedule(n_steps=1, tolerance=2, momentum=0.9, budget=0.55, reinitializes=False)
_MEDIUM_SCHEDULE = _Schedule(n_steps=3, tolerance=3, momentum=0.8, budget=0.8, reinitializes=True)
_FINE_SCHEDULE = _Schedule(n_steps=5, tolerance=6, momentum=0.7, budget=1, reinitializes=True)


class LDAResult(NamedTuple):
    """The expected (n_words, n_topics) counts, the (n_topics,) alpha, beta and the sweep count."""

    counts: Array
    alpha: Array
    beta: float
    n_iter: int


def choose_init_methods(n_topics: int, sample: SmallCorpus) -> list[str]:
    """Return the methods for `CountInitializer`. Only a very small sample gets several."""
    if sample.n_entries <= _MAX_MULTISTART_ENTRIES and n_topics <= _MAX_MULTISTART_TOPICS:
        n_restarts = 3 if n_topics <= _MAX_TOPICS_FOR_EXTRA_RESTARTS else 1
        return ["anchor+kmeans"] + ["kmeans"] * n_restarts
    mean_entries = sample.n_entries / sample.n_docs
    use_kmeans = _MIN_KMEANS_DOC_ENTRIES <= mean_entries <= _MAX_KMEANS_DOC_ENTRIES
    return ["anchor+kmeans" if use_kmeans and n_topics > _MAX_ANCHOR_ONLY_TOPICS else "anchor"]


class LDAEvaluator(CountEvaluator):
    """LDA's candidates: anchor word initialization, and sweeps that preserve small topics."""

    def initialize(self, corpus: SmallCorpus, n_topics: int) -> CandidateModel:
        counts = self._initialize_from_anchors(corpus, n_topics)
        # Word+Refine preserves an anchor's small topic, to which k-means would add unrelated text.
        penalty = choose_default_penalty(corpus, n_topics)
        counts = run_assignment_iteration(corpus, counts, n_topics, penalty, "word+refine").counts
        counts = _blend_uniform(counts[:, :n_topics], _CANDIDATE_UNIFORM_WEIGHT)
        return CandidateModel(counts, np.full(n_topics, INITIAL_ALPHA))

    def train(self, corpus: SmallCorpus, candidate: CandidateModel, n_steps: int) -> CandidateModel:
        state = CVB0State(corpus.kernels, candidate.table, None, None, self.seeds)
        state.alpha, state.preserves_small_topics = candidate.weights, True
        for index in range(n_steps):
            state.sweep(corpus, _MEDIUM_SCHEDULE.n_steps, _MEDIUM_SCHEDULE.momentum if index else 0)
        return CandidateModel(state.sum_counts(), state.alpha)


def _blend_uniform(counts: Array, weight: float) -> Array:
    """Spread the fraction `weight` of each word's counts uniformly over the topics, in place."""
    uniform_counts = weight / counts.shape[1] * np.einsum("wt->w", counts)[:, None]
    counts *= 1 - weight
    counts += uniform_counts
    return counts


class LDASolver(Solver[LDAResult]):
    """Fits LDA in stages of increasingly exact sweeps: coarse, medium, fine, and one final sweep.

    `alpha`, shape (n_topics,), and `beta` are fixed unless None. In an update, `previous` is the
    initialization, and its tokens stay in the result.
    """

    _state: CVB0State

    def __init__(
        self,
        corpus: Corpus,
        context: FitContext,
        alpha: Array | None,
        beta: float | None,
        previous: LDAResult | None = None,
    ) -> None:
        super().__init__(corpus, context)
        self._alpha, self._beta, self._previous = alpha, beta, previous
        self._history = previous and decay_counts(previous.counts, previous.alpha, corpus.n_tokens)

    def initialize(self) -> None:
        if self._history is not None:
            self._state = self._make_state(self._history.counts)
            return
        methods = choose_init_methods(self.n_topics, self.sample)
        initializer = CountInitializer(self.sample, self.n_topics, self.context.seeds)
        states = initializer.run_methods(methods, self.context.rng, self._make_initial_state)
        self.context.progress("Comparing starts", 0.1)
        self._state = self._select_best_state(states)

    def build_search_stages(self) -> list[Stage]:
        scale = np.clip(self.n_topics / _BASE_TOLERANCE_TOPICS, 1, _MAX_TOLERANCE_SCALE)
        coarse = _COARSE_SCHEDULE._replace(tolerance=_COARSE_SCHEDULE.tolerance * scale)
        # In an update, the coarse stage would change the meaning of existing topic ids.
        schedules = [_MEDIUM_SCHEDULE] if self.context.is_update else [coarse, _MEDIUM_SCHEDULE]
        steps = [partial(self._run_sweep, self.sample, schedule) for schedule in schedules]
        return [Stage(step, self.context.max_iter) for step in steps]

    def make_evaluator(self) -> LDAEvaluator:
        return LDAEvaluator(self.context.rng, self.context.seeds)

    def to_candidate(self) -> CandidateModel:
        return CandidateModel(self._state.sum_counts(), self._state.alpha)

    def load_candidate(self, candidate: CandidateModel) -> list[Stage]:
        n_sweeps, self._state = self._state.n_sweeps, self._make_state(candidate.table)
        self._state.n_sweeps, self._state.preserves_small_topics = n_sweeps, True
        if self._alpha is None:
            self._state.alpha = candidate.weights
        return []

    def build_final_stages(self) -> list[Stage]:
        return [Stage(self._run_fine_sweep, self.context.max_iter), Stage(self._run_final_sweep, 1)]

    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        return [Stage(self._run_pass, n_passes - 1), Stage(self._run_final_pass, 1)]

    def take_snapshot(self) -> Snapshot:
        return self._state.take_snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._state = self._make_state(snapshot["fold_0"][:, : self.n_topics])
        self._state.restore(snapshot)

    def get_result(self) -> LDAResult:
        counts = self._state.sum_counts()
        if self._previous is not None and self._history is not None:
            batch_counts = np.maximum(counts - self._history.counts, 0)
            counts = combine_counts(self._previous.counts, batch_counts)
        beta = estimate_beta(counts) if self._beta is None else self._beta
        return LDAResult(counts, self._state.alpha, beta, self._state.n_sweeps)

    def _run_sweep(self, corpus: Corpus, schedule: _Schedule, index: int) -> bool:
        """Run a stage's next sweep, and return whether the stage is finished."""
        state, context = self._state, self.context
        # One sweep of `max_iter` is reserved for the final stage.
        if state.n_sweeps >= int(schedule.budget * (context.max_iter - 1)):
            return True
        reinitialized = False
        if index == 0 and schedule.reinitializes and self._is_regular_fit:
            reinitialized = state.reinitialize_small_topics(context.rng)
        if schedule is _FINE_SCHEDULE and index == 0 and state.is_warm and not reinitialized:
            return True  # The warm sweeps were already as exact as fine ones.
        is_warm = self._can_warm_start(corpus, schedule)
        if is_warm and (reinitialized or not state.is_warm):
            state.enable_warm_start(self.sample)
        # Momentum extrapolates from the previous sweep's counts, so those must be unmodified.
        momentum = 0 if reinitialized or state.n_sweeps == 0 else schedule.momentum
        n_steps, previous_gain = 1 if state.is_warm else schedule.n_steps, state.gain
        previous_strength = state.prior_strength
        state.sweep(corpus, n_steps, momentum, _WARM_SMOOTHING_SCALE if is_warm else 1)
        if is_warm and abs(np.log(state.prior_strength / previous_strength)) > _MAX_PRIOR_DRIFT:
            return False
        # A stage's first gain is relative to another stage's score, so it is ignored. Momentum
        # makes gains alternate between high and low, so the last two are averaged.
        gain = (previous_gain + state.gain) / 2 if index > 1 else state.gain
        return index > 0 and gain <= context.tol * schedule.tolerance

    @property
    def _is_regular_fit(self) -> bool:
        return not (self.context.is_update or self._state.preserves_small_topics)

    def _can_warm_start(self, corpus: Corpus, schedule: _Schedule) -> bool:
        is_small = corpus is self.sample and corpus.n_docs * self.n_topics <= _MAX_WARM_START_CELLS
        return schedule.n_steps > 1 and is_small and self._is_regular_fit

    def _run_fine_sweep(self, index: int) -> bool:
        if not self._state.preserves_small_topics:
            return self._run_sweep(self.corpus, _FINE_SCHEDULE, index)
        is_finished = self._run_sweep(self.corpus, _FINE_SCHEDULE._replace(momentum=0), index)
        return is_finished or index + 1 == _SWEEPS_AFTER_SPLIT_MERGE

    def _run_pass(self, index: int) -> bool:
        self._state.disable_warm_start()  # The stored counts cover only the sample.
        # The first pass scales the counts up from the sample's, so it has no momentum.
        schedule = _FINE_SCHEDULE._replace(momentum=0) if index == 0 else _FINE_SCHEDULE
        return self._run_sweep(self.corpus, schedule, index)

    def _run_final_sweep(self, _index: int) -> bool:
        self._state.disable_seeds()
        if self._state.is_warm:
            self._state.sweep(self.corpus, 1, momentum=0, smoothing_scale=_FINAL_SMOOTHING_SCALE)
        else:
            self._state.sweep(self.corpus, FINAL_STEPS, momentum=0)
        return True

    def _run_final_pass(self, _index: int) -> bool:
        self._state.disable_seeds()
        self._state.disable_warm_start()
        self._state.sweep_all_folds(self.corpus, FINAL_STEPS)
        return True

    def _make_state(self, counts: Array) -> CVB0State:
        seeds = self.context.seeds
        return CVB0State(self.kernels, counts, self._alpha, self._beta, seeds, self._history)

    def _make_initial_state(self, counts: Array, _rng: np.random.Generator) -> CVB0State:
        return self._make_state(_blend_uniform(counts[:, : self.n_topics], _INITIAL_UNIFORM_WEIGHT))

    def _select_best_state(self, states: list[CVB0State]) -> CVB0State:
        """Select by successive halving: sweep every state a few times, and drop the worse half."""
        n_sweeps = min(_SELECTION_SWEEPS, (self.context.max_iter - 1) // 2)  # Two rounds must fit.
        while len(states) > 1:
            for state in states:
                for _ in range(n_sweeps):
                    momentum = _COARSE_SCHEDULE.momentum if state.n_sweeps else 0
                    state.sweep(self.sample, _COARSE_SCHEDULE.n_steps, momentum)
            states.sort(key=lambda state: -state.score)
            del states[len(states) // 2 :]
        return states[0]
