"""Split-merge: duplicate topics are merged, and replaced by topics that the search missed.

A search allocates topics by volume of text, so it duplicates large topics before it finds small
ones. The split searches for more topics with the large topics' documents downsampled. Merges then
remove the splits that do not improve the held-out score.

Most corpora have no duplicates, so a cheap test runs first. It does not advance the fit's
generator, so a fit without duplicates is unaffected.
"""

import copy
import math
from typing import Self

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.layout import Block
from topicmix.kernels.matrices import to_sparse
from topicmix.models.blocks import convert_block_to_csr
from topicmix.models.candidate_models import (
    CandidateEvaluator,
    CandidateModel,
    CompletionSplit,
    HeldOutScores,
)
from topicmix.models.corpus import Corpus, SmallCorpus

DOCS_PER_HELD_OUT = 5
"""One document in this many is held out of training, to score candidates."""

_MAX_HELD_OUT_ENTRIES = 400_000  # More entries do not change which candidate scores best.
_SEARCH_STEPS, _REFIT_STEPS = 8, 2
# Evenly spaced documents kept per worst-scoring one in downsampling. A large corpus keeps more,
# because its large topics are also trained on the result.
_REGULAR_RATIO, _LARGE_CORPUS_REGULAR_RATIO = 0.1, 1.0
# With fewer documents per topic, held-out scores cannot detect a small topic. With more topics, the
# search finds the small ones without split-merge.
_MIN_DOCS_PER_TOPIC, _MAX_TOPICS = 30, 300
_DUPLICATE_TEST_FRACTIONS = 0.03, 0.15  # of the sample: a cheap test, then a confirmation
_SPLIT_FACTOR = 2  # multiplies the topic count. A factor of 3 found no more topics.
_MIN_MERGES_PER_ROUND = 3  # A round merges half of the excess topics, but at least this many.
_MIN_GAIN_Z_SCORE = 2  # of the new topics' held-out gain over the old ones


def run_split_merge(
    corpus: Corpus, evaluator: CandidateEvaluator, candidate: CandidateModel
) -> CandidateModel | None:
    """Return as many topics as `candidate` with a significantly better held-out score, or None."""
    sample, n_topics = corpus.sample, candidate.n_topics
    max_topics = min(sample.n_docs / _MIN_DOCS_PER_TOPIC, _MAX_TOPICS)
    if not evaluator.n_seeds + 2 <= n_topics <= max_topics:
        return None
    deduplicated = _merge_duplicates(sample, evaluator, candidate)
    if deduplicated.n_topics == n_topics:
        return None

    if corpus is not sample:
        docs_per_topic = 2 * sample.n_docs / n_topics
        sample = sample_corpus_by_topic(corpus, evaluator, deduplicated, docs_per_topic)
    validation = ValidationSplit(sample, evaluator)
    downsampled = validation.sample_by_topic(deduplicated, _SPLIT_FACTOR * n_topics)
    proposal = downsampled.search_topics(_SPLIT_FACTOR * n_topics)
    if evaluator.uses_topic_sizes:
        proposal = _merge_to_count(validation, validation.train_candidate(proposal), n_topics)
    else:
        proposal = validation.train_candidate(_merge_to_count(downsampled, proposal, n_topics))

    baseline = validation.score_candidate(validation.train_candidate(candidate))
    gains = validation.score_candidate(proposal).scores - baseline.scores
    is_better = gains.mean() > _MIN_GAIN_Z_SCORE * gains.std() / math.sqrt(len(gains))
    return proposal if is_better else None


class ValidationSplit:
    """A random split of at least `DOCS_PER_HELD_OUT` documents into `training` and `held_out`."""

    def __init__(self, documents: SmallCorpus, evaluator: CandidateEvaluator) -> None:
        held_out_fraction = min(1 / DOCS_PER_HELD_OUT, _MAX_HELD_OUT_ENTRIES / documents.n_entries)
        rows = evaluator.rng.permutation(documents.n_docs)
        n_held_out = max(round(held_out_fraction * documents.n_docs), 1)
        self.evaluator = evaluator
        self.training = documents.make_like(documents.matrix[np.sort(rows[n_held_out:])])
        self._held_out_rows = documents.matrix[rows[:n_held_out]]
        self.held_out = evaluator.split_documents(self._held_out_rows)

    def score_candidate(self, candidate: CandidateModel) -> HeldOutScores:
        """Score a candidate and its possible merges on the held-out documents."""
        return self.evaluator.score_held_out(candidate, self.held_out)

    def merge_and_train(self, candidate: CandidateModel, pairs: Array) -> CandidateModel:
        """Merge `pairs` of topics, and train the result for one step."""
        return self.evaluator.train(self.training, candidate.merge_pairs(pairs), 1)

    def sample_by_topic(self, candidate: CandidateModel, n_topics: int) -> Self:
        """Return a copy with each topic's documents limited to about `2 / n_topics` of the total.

        `candidate` must have no duplicate topics. Both parts of the split are downsampled.
        """
        downsampled, evaluator, quota = copy.copy(self), self.evaluator, 2 / n_topics
        training = _downsample_rows(self.training.matrix, evaluator, candidate, quota)
        held_out = _downsample_rows(self._held_out_rows, evaluator, candidate, quota)
        downsampled.training = self.training.make_like(training)
        downsampled.held_out = evaluator.split_documents(held_out)
        return downsampled

    def search_topics(self, n_topics: int) -> CandidateModel:
        """Initialize and train a candidate on the training documents."""
        initial = self.evaluator.initialize(self.training, n_topics)
        return self.evaluator.train(self.training, initial, _SEARCH_STEPS)

    def train_candidate(self, candidate: CandidateModel) -> CandidateModel:
        """Refit topics that were found in other documents to the training documents."""
        return self.evaluator.train(self.training, candidate, _REFIT_STEPS)


def select_merge_pairs(
    pairs: Array, losses: Array, max_pairs: int, max_loss: float = np.inf
) -> Array:
    """Greedily select up to `max_pairs` disjoint pairs, by ascending loss up to `max_loss`."""
    selected: list[int] = []
    used_topics: set[int] = set()
    for index in np.argsort(losses, kind="stable"):
        if len(selected) == max_pairs or losses[index] > max_loss:
            break
        pair = pairs[index].tolist()
        if used_topics.isdisjoint(pair):
            selected.append(index)
            used_topics.update(pair)
    return pairs[selected]


def _merge_to_count(
    validation: ValidationSplit, candidate: CandidateModel, n_topics: int
) -> CandidateModel:
    while (excess := candidate.n_topics - n_topics) > 0:
        evaluation = validation.score_candidate(candidate)
        n_merges = min(max(math.ceil(excess / 2), _MIN_MERGES_PER_ROUND), excess)
        # Duplicates of a topic merge only in pairs. `max_loss` protects small topics meanwhile.
        max_loss = max(np.sort(evaluation.merge_losses)[:n_merges][-1], 0)
        pairs = select_merge_pairs(evaluation.pairs, evaluation.merge_losses, n_merges, max_loss)
        candidate = validation.merge_and_train(candidate, pairs)
    return candidate


def _merge_duplicates(
    sample: SmallCorpus, evaluator: CandidateEvaluator, candidate: CandidateModel
) -> CandidateModel:
    """Merge the duplicate topics, as tested on evenly spaced documents of the sample."""
    all_pairs = np.transpose(np.triu_indices(candidate.n_topics, 1))
    if not evaluator.get_similarity_mask(candidate, all_pairs).any():
        return candidate
    for fraction in _DUPLICATE_TEST_FRACTIONS:
        rows = np.linspace(0, sample.n_docs - 1, math.ceil(fraction * sample.n_docs)).astype(int)
        documents = sample.matrix[rows]
        remainder = evaluator.subtract_documents(candidate, documents)
        split = evaluator.split_documents(documents)
        pairs = _find_duplicate_pairs(evaluator, remainder, split)
        if not len(pairs):
            return candidate
    while len(pairs):
        candidate, remainder = candidate.merge_pairs(pairs), remainder.merge_pairs(pairs)
        pairs = _find_duplicate_pairs(evaluator, remainder, split)
    return candidate


def _find_duplicate_pairs(
    evaluator: CandidateEvaluator, candidate: CandidateModel, split: CompletionSplit
) -> Array:
    """Return the pairs with a negligible merge loss in which both topics have enough usage."""
    evaluation = evaluator.score_held_out(candidate, split)
    usage = (evaluation.target_sizes @ evaluation.proportions)[evaluation.pairs]
    is_similar = evaluator.get_similarity_mask(candidate, evaluation.pairs)
    is_eligible = (usage.min(1) >= evaluator.min_duplicate_usage) & is_similar
    pairs = evaluation.pairs[is_eligible]
    losses = evaluation.merge_losses[is_eligible] / usage[is_eligible].sum(1)
    return select_merge_pairs(pairs, losses, len(pairs), evaluator.max_duplicate_loss)


def sample_corpus_by_topic(
    corpus: Corpus, evaluator: CandidateEvaluator, candidate: CandidateModel, docs_per_topic: float
) -> SmallCorpus:
    """Sample each topic's `docs_per_topic` worst-scoring documents and as many others, in a pass.

    The result has many documents of topics that are too rare to appear in a uniform sample.
    """
    quota = docs_per_topic / corpus.n_docs
    blocks = corpus.map_on_host(_downsample_block, corpus.n_words, evaluator, candidate, quota)
    return corpus.sample.make_like(sp.vstack(list(blocks), format="csr"))


def _downsample_block(
    block: Block, width: int, evaluator: CandidateEvaluator, candidate: CandidateModel, quota: float
) -> sp.csr_matrix:
    documents = convert_block_to_csr(block, width)
    with limit_blas_threads():
        return _downsample_rows(documents, evaluator, candidate, quota, _LARGE_CORPUS_REGULAR_RATIO)


def _downsample_rows(
    documents: Matrix,
    evaluator: CandidateEvaluator,
    candidate: CandidateModel,
    quota: float,
    regular_ratio: float = _REGULAR_RATIO,
) -> Matrix:
    """Keep each topic's worst-scoring rows, up to the fraction `quota` of all rows.

    Also keep `regular_ratio` times as many of its rows at regular intervals.
    """
    if not documents.shape[0]:
        return documents
    rows = to_sparse(documents)
    evaluation = evaluator.score_held_out(candidate, CompletionSplit(rows, rows), with_merges=False)
    main_topics = evaluation.proportions.argmax(1)
    order = np.lexsort([evaluation.scores / np.maximum(evaluation.target_sizes, 1e-9), main_topics])
    sorted_topics = main_topics[order]
    rank_in_topic = np.arange(len(order)) - np.searchsorted(sorted_topics, sorted_topics)
    max_per_topic = quota * len(order)
    strides = np.ceil(np.bincount(main_topics)[sorted_topics] / (regular_ratio * max_per_topic))
    is_kept = (rank_in_topic < max_per_topic) | (rank_in_topic % strides == 0)
    return documents[np.sort(order[is_kept])]
