"""The loop that fits every model: a search on a sample, then passes over the full corpus.

A solver defines its initialization and stages. The driver selects the stages for the corpus, counts
steps, reports progress, and saves and restores checkpoints.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.progress import Progress
from topicmix.models.candidate_models import CandidateEvaluator, CandidateModel
from topicmix.models.checkpoint import Checkpoint, Snapshot
from topicmix.models.corpus import Corpus, LargeCorpus
from topicmix.models.split_merge import run_split_merge

ResultT = TypeVar("ResultT")

_INITIALIZATION_PROGRESS = 0.2  # fraction of the progress bar. The stages divide the rest equally.
_STEP_PROGRESS = 0.2  # fraction of a stage's remaining progress, because its step count is unknown
_MIN_ITER_FOR_SPLIT_MERGE = 20  # A lower `max_iter` is a quick fit, whose topics do not converge.


class FitContext(NamedTuple):
    """The model-independent settings of one call of `fit` or `partial_fit`.

    The unit of `tol` depends on the model. `seeds` has shape (n_features, n_seeds), and applies to
    the first topics. `rng` is the fit's only source of randomness.
    """

    n_topics: int
    max_iter: int
    tol: float
    rng: np.random.Generator
    seeds: Array | None
    is_update: bool
    progress: Progress
    checkpoint: Checkpoint


class Stage(NamedTuple):
    """A step that is repeated until `step(index)` returns True (converged), or `max_steps` times.

    `resumable` is False if steps keep per-document state, which snapshots omit.
    """

    step: Callable[[int], bool]
    max_steps: int
    resumable: bool = True


class Solver(ABC, Generic[ResultT]):
    """A model's algorithm and its state during one fit. `solve` runs it.

    After `initialize` or `restore`, the stages are:

        Small corpus            search, split-merge, final
        Large corpus            search, split-merge, passes
        Update, small corpus    search, final
        Update, large corpus    passes
    """

    progress_label: ClassVar[str] = "Fitting topics"

    def __init__(self, corpus: Corpus, context: FitContext) -> None:
        self.corpus, self.context = corpus, context
        self.sample, self.kernels, self.n_topics = corpus.sample, corpus.kernels, context.n_topics

    @abstractmethod
    def initialize(self) -> None:
        """Set the initial topics from the sample or, in an update, from the previous model."""

    @abstractmethod
    def build_search_stages(self) -> list[Stage]:
        """Return the stages that find the topics in the corpus's sample."""

    def make_evaluator(self) -> CandidateEvaluator | None:
        """Return the model's evaluator for split-merge, or None to skip split-merge."""
        return None

    def to_candidate(self) -> CandidateModel:
        """Return the current topics for split-merge. Required if there is an evaluator."""
        raise NotImplementedError

    def load_candidate(self, candidate: CandidateModel) -> list[Stage]:
        """Continue from the result of split-merge. Required if there is an evaluator.

        Return the stages to run before the final ones. A large corpus skips them.
        """
        raise NotImplementedError

    def build_final_stages(self) -> list[Stage]:
        """Return the stages that end a fit whose search covered every document."""
        return []

    @abstractmethod
    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        """Return the stages over the full corpus, with at most `n_passes` steps in total."""

    @abstractmethod
    def take_snapshot(self) -> Snapshot:
        """Return the state for a checkpoint, as NumPy arrays and scalars by name."""

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None:
        """Set the state from a checkpoint, instead of `initialize`."""

    @abstractmethod
    def get_result(self) -> ResultT:
        """Return the values from which the estimator sets its fitted attributes."""


def solve(solver: Solver[ResultT]) -> ResultT:
    """Run a new solver to completion, resuming from its checkpoint if there is one."""
    checkpoint, progress = solver.context.checkpoint, solver.context.progress

    def take_snapshot(stage_index: int, step_index: int) -> Snapshot:
        return solver.take_snapshot() | {"next_stage": stage_index, "next_step": step_index}

    saved = checkpoint.restore()
    if saved is None:
        progress("Finding starts", 0)
        solver.initialize()
        first_stage, first_step = 0, 0
    else:
        first_stage, first_step = saved.pop("next_stage"), saved.pop("next_step")
        solver.restore(saved)

    stages = _build_stages(solver)
    for stage_index in range(first_stage, len(stages)):
        stage = stages[stage_index]
        for step_index in range(first_step, stage.max_steps):
            if stage.resumable:
                checkpoint.save_if_due(partial(take_snapshot, stage_index, step_index))
            progress(solver.progress_label, _estimate_progress(stages, stage_index, step_index))
            if stage.step(step_index):
                break
        first_step = 0

    # The process can still be killed during the caller's remaining work, such as writing results.
    checkpoint.save_if_due(partial(take_snapshot, len(stages), 0), is_final=True)
    return solver.get_result()


def _build_stages(solver: Solver[ResultT]) -> list[Stage]:
    corpus, context = solver.corpus, solver.context
    evaluator, split_merge_stages = solver.make_evaluator(), []
    # In an update, split-merge would change the meaning of existing topic ids.
    if evaluator and not context.is_update and context.max_iter >= _MIN_ITER_FOR_SPLIT_MERGE:
        split_merge_stages = [Stage(partial(_run_split_merge_stage, solver), 1)]
    if not isinstance(corpus, LargeCorpus):
        return solver.build_search_stages() + split_merge_stages + solver.build_final_stages()
    pass_stages = solver.build_pass_stages(min(corpus.n_passes, context.max_iter))
    if context.is_update:
        return pass_stages  # The previous topics initialize as well as a search would.
    return solver.build_search_stages() + split_merge_stages + pass_stages


def _run_split_merge_stage(solver: Solver[ResultT], _index: int) -> bool:
    """Run split-merge as a single step, with no checkpoint inside it."""
    evaluator = solver.make_evaluator()  # with the parameters that the search has set
    improved = evaluator and run_split_merge(solver.corpus, evaluator, solver.to_candidate())
    if not improved:
        return True
    stages = solver.load_candidate(improved)
    if isinstance(solver.corpus, LargeCorpus):  # The passes refine the new topics instead.
        return True
    for stage in stages:
        for step_index in range(stage.max_steps):
            if stage.step(step_index):
                break
    return True


def _estimate_progress(stages: list[Stage], stage_index: int, step_index: int) -> float:
    """Return the progress fraction before a step, from 0 to 1."""
    by_limit = step_index / stages[stage_index].max_steps
    by_decay = 1 - (1 - _STEP_PROGRESS) ** step_index
    stages_done = stage_index + max(by_limit, by_decay)
    return _INITIALIZATION_PROGRESS + (1 - _INITIALIZATION_PROGRESS) * stages_done / len(stages)
