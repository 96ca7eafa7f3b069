"""The search for the number of topics: split until the merges reverse most of a split."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Matrix
from topicmix.errors import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.interface import get_kernels
from topicmix.models.base import TopicEstimator, make_generator
from topicmix.models.candidate_models import CandidateModel, HeldOutScores
from topicmix.models.corpus import SmallCorpus, choose_sample_size, compute_corpus_totals
from topicmix.models.sampling import sample_row_indices, select_nonempty_rows
from topicmix.models.split_merge import DOCS_PER_HELD_OUT, ValidationSplit, select_merge_pairs
from topicmix.models.validation import clean_counts, to_unit_vectors

_INITIAL_TOPICS, _SPLIT_FACTOR = 16, 3
_MAX_MERGE_FRACTION = 1 / 3  # of the topics per round. Losses are more accurate after retraining.
_TENTATIVE_MERGE_FRACTION = 0.05  # of the topics, once too few losses are below the penalty
_SATURATION_FRACTION = 0.6  # The search continues if more of the split topics survive the merges.
# It also continues while the topic count grows by this factor and the largest topic has this
# multiple of the mean usage, because a dominant topic can hide small ones.
_MIN_GROWTH_FACTOR, _DOMINANT_USAGE_RATIO = 1.3, 3
# A small corpus is searched several times, up to this total number of documents.
_DOCUMENT_BUDGET, _MAX_SEARCHES = 4000, 9


class ScoredCandidate(NamedTuple):
    """A candidate model and its held-out score per target token or vector."""

    model: CandidateModel
    score: float


class TopicCountResult(NamedTuple):
    """The selected number of topics, and the best candidate at each number that was evaluated."""

    n_topics: int
    candidates: dict[int, ScoredCandidate]


def search_topic_count(
    estimator: TopicEstimator,
    rows: Partitioned[Matrix],
    min_topics: int,
    max_topics: int,
    progress: Progress,
) -> TopicCountResult:
    """Find the topic count at which neither merges nor splits improve the penalized score.

    A small sample of `rows` is searched with several validation splits, and the median is returned.
    """
    rng = make_generator(estimator.random_state)
    sample = _draw_sample(estimator, select_nonempty_rows(rows), max_topics, rng)
    evaluator = estimator.make_evaluator(rng)
    n_searches = int(np.clip(_DOCUMENT_BUDGET // sample.n_docs, 1, _MAX_SEARCHES))
    results = []
    with limit_blas_threads():
        for index in range(n_searches):
            search = _TopicCountSearch(ValidationSplit(sample, evaluator), min_topics, max_topics)
            n_splits = 0
            while not search.is_done:
                progress("Choosing the number of topics", (index + 1 - 0.7**n_splits) / n_searches)
                search.split_and_merge()
                n_splits += 1
            results.append(search.get_result())
    return sorted(results, key=lambda result: result.n_topics)[n_searches // 2]


def check_can_hold_out(n_documents: int) -> None:
    """Raise `InputError` if `n_documents` nonempty documents are too few for a validation split."""
    if n_documents < DOCS_PER_HELD_OUT:
        raise InputError(
            f"A held-out score needs at least {DOCS_PER_HELD_OUT} nonempty documents, "
            f"got {n_documents}."
        )


def _draw_sample(
    estimator: TopicEstimator, rows: Partitioned[Matrix], max_topics: int, rng: np.random.Generator
) -> SmallCorpus:
    check_can_hold_out(len(rows))
    sample_size = choose_sample_size(compute_corpus_totals(rows), max_topics)
    indices = np.sort(sample_row_indices(len(rows), sample_size, rng))
    clean = clean_counts if estimator.models_counts else to_unit_vectors
    executor, kernels = LocalExecutor(estimator.n_jobs), get_kernels(estimator.device)
    return SmallCorpus(clean(rows.take(indices)), executor, kernels, not estimator.models_counts)


class _TopicCountSearch:
    def __init__(self, validation: ValidationSplit, min_topics: int, max_topics: int) -> None:
        self._validation, self._min_topics, self._max_topics = validation, min_topics, max_topics
        self._candidates: dict[int, ScoredCandidate] = {}
        self._latest: CandidateModel | None = None
        self._n_split = max(_INITIAL_TOPICS, 2 * min_topics)
        self._penalty = 0.0
        self.is_done = False

    def split_and_merge(self) -> None:
        """Split the latest topics, merge the result, and update `is_done`."""
        n_before = 0 if self._latest is None else self._latest.n_topics
        n_split = max(_SPLIT_FACTOR * n_before, self._n_split)
        if n_split * _MIN_GROWTH_FACTOR > self._max_topics:  # too close for another round
            n_split = self._max_topics
        self._n_split, validation = n_split, self._validation
        if self._latest is not None:
            validation = validation.sample_by_topic(self._latest, n_split)
        candidate = self._validation.train_candidate(validation.search_topics(n_split))
        self._latest, evaluation = self._merge_topics(candidate)

        n_topics, usage = self._latest.n_topics, evaluation.target_sizes @ evaluation.proportions
        is_saturated = n_topics > _SATURATION_FRACTION * n_split
        is_growing = n_topics > _MIN_GROWTH_FACTOR * n_before
        may_miss_topics = is_growing and usage.max() > _DOMINANT_USAGE_RATIO * usage.mean()
        self.is_done = n_split == self._max_topics or not (is_saturated or may_miss_topics)

    def get_result(self) -> TopicCountResult:
        """Select the topic count with the best penalized score."""
        candidates = dict(sorted(self._candidates.items()))
        penalized = {k: scored.score - self._penalty * k for k, scored in candidates.items()}
        return TopicCountResult(max(penalized, key=penalized.__getitem__), candidates)

    def _merge_topics(self, candidate: CandidateModel) -> tuple[CandidateModel, HeldOutScores]:
        """Merge topics while the score decreases by less than their penalty."""
        validation, evaluation = self._validation, self._score_and_record(candidate)
        n_documents = validation.training.n_docs
        self._penalty = validation.evaluator.get_topic_penalty(n_documents, evaluation)
        while (excess := candidate.n_topics - self._min_topics) > 0:
            select_pairs = partial(select_merge_pairs, evaluation.pairs, evaluation.merge_losses)
            max_merges = min(math.ceil(_MAX_MERGE_FRACTION * candidate.n_topics), excess)
            pairs = select_pairs(max_merges, max_loss=self._penalty * evaluation.target_sizes.sum())
            # Losses assume that the other topics are fixed, but retraining may recover some.
            min_merges = min(max(int(_TENTATIVE_MERGE_FRACTION * candidate.n_topics), 1), excess)
            is_tentative = len(pairs) < min_merges
            if is_tentative:
                pairs = select_pairs(min_merges)
            merged = validation.merge_and_train(candidate, pairs)
            merged_evaluation = self._score_and_record(merged)
            loss = evaluation.mean_score - merged_evaluation.mean_score
            if is_tentative and loss > self._penalty * len(pairs):
                break
            candidate, evaluation = merged, merged_evaluation
        return candidate, evaluation

    def _score_and_record(self, candidate: CandidateModel) -> HeldOutScores:
        evaluation = self._validation.score_candidate(candidate)
        previous_best = self._candidates.get(candidate.n_topics)
        if previous_best is None or evaluation.mean_score > previous_best.score:
            self._candidates[candidate.n_topics] = ScoredCandidate(candidate, evaluation.mean_score)
        return evaluation
