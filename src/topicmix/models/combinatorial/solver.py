"""The solver of Jiang, Sra and Kulis's combinatorial topic model: Basic, Word and Word+Refine."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.combinatorial import compute_word_costs
from topicmix.kernels.cpu.combinatorial_refine import apply_moves, compute_entropy, round_counts
from topicmix.kernels.layout import allocate_table, to_table
from topicmix.models.blocks import N_FOLDS
from topicmix.models.candidate_models import CandidateModel
from topicmix.models.checkpoint import Snapshot
from topicmix.models.clustering import sample_documents
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.count_models import CountEvaluator
from topicmix.models.driver import FitContext, Solver, Stage
from topicmix.models.initialization import CountInitializer
from topicmix.models.seeds import blend_seeds

_SMOOTHING = 0.05  # pseudocount. Without it, a topic could never gain a word.
# Encoding a document's extra topic and its token count takes log(topics x length) nats, and the
# default penalty is about twice that. A long document gains more from noise alone, by giving each
# word its best topic, so the penalty is at least a fraction of the length.
_PENALTY_PER_NAT, _PENALTY_PER_TOKEN = 2.2, 0.1
_SELECTION_ITERATIONS = 2  # per initialization, before their objectives are compared
_MAX_ITER_WITHOUT_GAIN = 2  # A Word iteration can worsen the objective, and the next recover.
_MIN_TOPIC_TOKENS = 1e-3  # Rounding can leave this much in an empty topic.
_MAX_CANDIDATE_STEPS = 3  # per call of `train`. Hard assignments converge faster than soft ones.


class Solution(NamedTuple):
    """The (n_words, padded topics) counts after an iteration, and their assignments' objective."""

    counts: Array
    objective: float


class CombinatorialResult(NamedTuple):
    """The best iteration's (n_words, n_topics) counts and objective, and the iteration count.

    In an update, `objective` excludes the penalties of earlier documents.
    """

    counts: Array
    objective: float
    n_iter: int


def choose_default_penalty(corpus: Corpus, n_topics: int) -> float:
    """Return the default penalty, in nats, for each topic that a document uses."""
    mean_length = corpus.n_tokens / corpus.n_docs
    encoding_nats = math.log(max(n_topics * mean_length, 2))
    return max(_PENALTY_PER_NAT * encoding_nats, _PENALTY_PER_TOKEN * mean_length)


def make_penalty_table(n_topics: int, penalty: float) -> Array:
    """Make the (1, padded topics) penalties. Padding is infinite, so no word is assigned to it."""
    return to_table(np.full(n_topics, penalty), fill=np.inf)


def compute_smoothed_probabilities(counts: Array, sizes: Array, n_words: int) -> Array:
    """Convert (n_rows, n_topics) counts of some words to positive probabilities.

    `sizes` has each topic's token count over all `n_words` words.
    """
    topics: Array = counts + _SMOOTHING
    topics /= (sizes + _SMOOTHING * n_words).astype(topics.dtype)
    return topics


def run_assignment_iteration(
    corpus: Corpus,
    counts: Array,
    n_topics: int,
    penalty: float,
    algorithm: str,
    previous_counts: Array | None = None,
) -> Solution:
    """Assign every entry to a topic, recount, and run Refine if `algorithm` is "word+refine".

    `counts` has shape (n_words, padded topics). The (n_words, n_topics) `previous_counts` of
    earlier documents are added to the result.
    """
    kernels, n_words, refines = corpus.kernels, len(counts), algorithm == "word+refine"
    costs = allocate_table(*counts.shape)
    smoothed_sizes = np.einsum("wt->t", counts) + _SMOOTHING * n_words
    compute_word_costs(counts, _SMOOTHING, to_table(smoothed_sizes), costs)
    assign = kernels.assign_topics_basic if algorithm == "basic" else kernels.assign_topics_greedy
    penalties = make_penalty_table(n_topics, penalty)
    assigned = corpus.derive(assign, kernels.copy_to_device(costs), penalties, lazy=not refines)

    if previous_counts is None:
        new_counts = kernels.allocate_table(n_words, n_topics)
    else:
        new_counts = kernels.to_table(previous_counts)
    n_topics_used = assigned.accumulate(kernels.count_assignments, n_topics, out=new_counts)[0]
    counts = kernels.copy_to_host(new_counts)
    counts64 = counts.astype(float)
    if refines:
        # Each fold proposes moves against the float32 counts. They are then verified and applied
        # one at a time to the float64 counts, so that the objective cannot increase.
        sizes = np.einsum("wt->t", counts64)
        for fold in range(N_FOLDS):
            arguments = counts, to_table(sizes), n_topics, penalty
            for moves in assigned.map(kernels.propose_moves, *arguments, fold=fold):
                _, n_topics_dropped = apply_moves(moves, counts64, sizes, penalty)
                n_topics_used -= n_topics_dropped
            round_counts(counts64, counts)
    return Solution(counts, compute_entropy(counts64) + penalty * n_topics_used)


class CombinatorialEvaluator(CountEvaluator):
    """The combinatorial model's candidates. If `penalty` is None, it depends on the topic count."""

    def __init__(
        self, rng: np.random.Generator, seeds: Array | None, penalty: float | None, algorithm: str
    ) -> None:
        super().__init__(rng, seeds)
        self._penalty, self._algorithm = penalty, algorithm

    def initialize(self, corpus: SmallCorpus, n_topics: int) -> CandidateModel:
        return _make_candidate(self._initialize_from_anchors(corpus, n_topics), n_topics)

    def train(self, corpus: SmallCorpus, candidate: CandidateModel, n_steps: int) -> CandidateModel:
        counts, n_topics, penalty = to_table(candidate.table), candidate.n_topics, self._penalty
        if penalty is None:
            penalty = choose_default_penalty(corpus, n_topics)
        for _step in range(min(n_steps, _MAX_CANDIDATE_STEPS)):
            blend_seeds(counts, self.seeds)
            counts, _ = run_assignment_iteration(corpus, counts, n_topics, penalty, self._algorithm)
        return _make_candidate(counts, n_topics)


def _make_candidate(counts: Array, n_topics: int) -> CandidateModel:
    """Use the topics' shares as the weights, because this model has no prior."""
    sizes = np.einsum("wt->t", counts)[:n_topics].astype(float) + 1
    return CandidateModel(counts[:, :n_topics], sizes / sizes.sum())


class CombinatorialSolver(Solver[CombinatorialResult]):
    """Repeats `run_assignment_iteration` until convergence, and keeps the best iteration.

    In an update, `previous_counts` (n_words, n_topics) initialize the topics and stay in them.
    """

    progress_label = "Assigning words"

    _latest_counts: Array
    _best: Solution

    def __init__(
        self,
        corpus: Corpus,
        context: FitContext,
        penalty: float,
        algorithm: str,
        init: str,
        previous_counts: Array | None = None,
        use_split_merge: bool = True,
    ) -> None:
        super().__init__(corpus, context)
        self._penalty, self._algorithm, self._init = penalty, algorithm, init
        self._previous_counts, self._use_split_merge = previous_counts, use_split_merge
        self._n_iter = self._n_without_gain = 0

    def initialize(self) -> None:
        if self._previous_counts is not None:
            self._best = Solution(to_table(self._previous_counts), math.inf)
        else:
            methods = ["anchor", "kmeans"] if self._init == "auto" else [self._init]
            initializer = CountInitializer(self.sample, self.n_topics, self.context.seeds)
            solutions = initializer.run_methods(methods, self.context.rng, self._score_counts)
            self._best = min(solutions, key=lambda solution: solution.objective)
        self._latest_counts = self._best.counts

    def build_search_stages(self) -> list[Stage]:
        return [Stage(partial(self._run_step, self.sample), self.context.max_iter)]

    def make_evaluator(self) -> CombinatorialEvaluator | None:
        if not self._use_split_merge:
            return None
        context = self.context
        return CombinatorialEvaluator(context.rng, context.seeds, self._penalty, self._algorithm)

    def to_candidate(self) -> CandidateModel:
        return _make_candidate(self._best.counts, self.n_topics)

    def load_candidate(self, candidate: CandidateModel) -> list[Stage]:
        self._best = Solution(to_table(candidate.table), math.inf)
        return self.build_search_stages()

    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        return [Stage(partial(self._run_step, self.corpus), n_passes)]

    def take_snapshot(self) -> Snapshot:
        scalars = {"n_iter": self._n_iter, "n_without_gain": self._n_without_gain}
        return self._best._asdict() | scalars | {"latest": self._latest_counts}

    def restore(self, snapshot: Snapshot) -> None:
        self._best = Solution(snapshot["counts"], snapshot["objective"])
        self._latest_counts = snapshot["latest"]
        self._n_iter, self._n_without_gain = snapshot["n_iter"], snapshot["n_without_gain"]

    def get_result(self) -> CombinatorialResult:
        counts = self._best.counts[:, : self.n_topics]
        return CombinatorialResult(counts, self._best.objective, self._n_iter)

    def _run_step(self, corpus: Corpus, index: int) -> bool:
        if index == 0:
            # Continue from the best topics, whose objective may be that of another corpus.
            self._latest_counts = self._best.counts
            self._best = self._best._replace(objective=math.inf)
        solution = self._run_iteration(corpus, self._latest_counts, self.context.rng)
        gain = self._best.objective - solution.objective
        self._latest_counts, self._n_iter = solution.counts, index + 1
        if gain > 0:
            self._best = solution
        if gain > self.context.tol * corpus.n_tokens:
            self._n_without_gain = 0
        else:
            self._n_without_gain += 1
        return self._n_without_gain >= _MAX_ITER_WITHOUT_GAIN

    def _score_counts(self, counts: Array, rng: np.random.Generator) -> Solution:
        solution = Solution(counts, math.inf)
        if self._init == "auto":  # Otherwise there is one initialization, and no comparison.
            for _ in range(_SELECTION_ITERATIONS):
                solution = self._run_iteration(self.sample, solution.counts, rng)
        return solution

    def _run_iteration(self, corpus: Corpus, counts: Array, rng: np.random.Generator) -> Solution:
        """Reinitialize empty topics, blend in the seeds, and run one iteration."""
        n_topics = self.n_topics
        counts = to_table(counts)  # a copy
        empty_topics = np.flatnonzero(np.einsum("wt->t", counts)[:n_topics] < _MIN_TOPIC_TOKENS)
        if len(empty_topics):
            # Each gets a random document's counts, scaled up to outweigh the smoothing.
            word_counts = sample_documents(corpus, len(empty_topics), rng)
            scales = np.maximum(_SMOOTHING * corpus.n_words / word_counts.sum(0), 1)
            counts[:, empty_topics] = word_counts * scales
        blend_seeds(counts, self.context.seeds)
        return run_assignment_iteration(
            corpus, counts, n_topics, self._penalty, self._algorithm, self._previous_counts
        )
