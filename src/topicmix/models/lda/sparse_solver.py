"""LDA's solver for hundreds of topics, on sparse tables.

Its sweeps leave out one fold at a time, as in `update.py`. Their cost barely depends on the topic
count, while that of anchor words is cubic in it. So it initializes three times as many topics, each
from one document, and the early sweeps merge duplicates and drop the smallest.
"""

import math

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.kernels import cpu
from topicmix.kernels.cpu.lda import MAIN_TOPIC_MAX_TOKENS
from topicmix.kernels.cpu.lda_sparse import SparseTopics, build_sparse_topics, sweep_lda_sparse
from topicmix.kernels.cpu.sparse_tables import (
    SparseTable,
    scale_sparse_table,
    sum_sparse_columns,
    sum_sparse_tables,
)
from topicmix.kernels.layout import pad_topic_count
from topicmix.models.blocks import N_FOLDS
from topicmix.models.checkpoint import Snapshot
from topicmix.models.corpus import Corpus
from topicmix.models.driver import FitContext, Solver, Stage
from topicmix.models.lda.priors import (
    choose_self_weight,
    choose_smoothing,
    estimate_beta,
    smooth_alpha,
)
from topicmix.models.lda.solver import LDAResult
from topicmix.models.split_merge import select_merge_pairs

_MIN_TOPICS = 301  # Fewer topics need split-merge, which only the dense solver runs.
_MIN_MEAN_LENGTH = 2 * MAIN_TOPIC_MAX_TOKENS  # Shorter documents need the dense sweep's main topic.

# The initial topic count is this multiple of `n_topics`, if there are enough documents per topic.
_INITIAL_TOPIC_FACTOR, _DOCS_PER_INITIAL_TOPIC = 3, 12
_BURN_IN_SWEEPS, _PRUNING_SWEEPS = 2, 4
_MIN_WORD_SHARE = 0.03  # Topics are compared on the words of which they have this share.
_MIN_MERGE_COSINE = 0.2  # Merging less similar topics lowers coherence, so one is dropped instead.

_SEARCH_STEPS, _FINAL_STEPS = 2, 3
_MOMENTUM, _PASS_MOMENTUM = 0.85, 0.7
_TOLERANCE = 3  # as a multiple of `tol`
_INITIAL_ALPHA_SUM = 8
# A document's topic count grows with about the square root of its entry count.
_ACTIVE_TOPICS_PER_SQRT_ENTRY, _MAX_ACTIVE_TOPICS = 2, 128

_MIN_COUNT = 0.02  # tokens. Smaller cells are dropped.
_BLOCK_MIN_COUNT_FRACTION = 0.25  # A block's threshold is lower, because other blocks add to it.
# Without the small cells, a word could rarely enter a new topic. So every topic gets this fraction
# of the word's corpus frequency, and a fold's own counts have at least this weight.
_BACKGROUND_WEIGHT, _MIN_SELF_WEIGHT = 0.15, 0.07


def should_use_sparse_solver(corpus: Corpus, context: FitContext) -> bool:
    """Return True for a new, unseeded CPU fit of many topics, unless documents are very short."""
    is_supported = not context.is_update and context.seeds is None and corpus.kernels is cpu
    has_long_documents = corpus.n_tokens >= _MIN_MEAN_LENGTH * corpus.n_docs
    has_many_topics = _MIN_TOPICS <= context.n_topics <= corpus.sample.n_docs
    return is_supported and has_long_documents and has_many_topics


class SparseLDASolver(Solver[LDAResult]):
    """Fits LDA with many topics: initialize extra topics, prune them, and sweep until convergence.

    `alpha` and `beta` are as in `LDASolver`.
    """

    _fold_counts: list[SparseTable]
    _alpha: Array  # one value per current topic, including those not yet pruned

    def __init__(
        self, corpus: Corpus, context: FitContext, alpha: Array | None, beta: float | None
    ) -> None:
        super().__init__(corpus, context)
        self._fixed_alpha, self._beta = alpha, beta
        self._score, self._n_sweeps = -np.inf, 0

        sample = corpus.sample
        self._word_totals = np.bincount(sample.matrix.indices, sample.matrix.data, sample.n_words)
        background = _BACKGROUND_WEIGHT / sample.n_tokens * self._word_totals
        self._background = background.astype(np.float32)
        n_active = _ACTIVE_TOPICS_PER_SQRT_ENTRY * math.sqrt(corpus.n_entries / corpus.n_docs)
        self._n_active = min(pad_topic_count(int(n_active)), _MAX_ACTIVE_TOPICS)
        self._min_count = _MIN_COUNT * min(1, corpus.n_tokens / corpus.n_entries)

    def initialize(self) -> None:
        documents, n_docs, n_topics = self.sample.matrix, self.sample.n_docs, self.n_topics
        if self.context.max_iter > _BURN_IN_SWEEPS + _PRUNING_SWEEPS:
            max_topics = _INITIAL_TOPIC_FACTOR * n_topics
            n_topics = int(np.clip(n_docs // _DOCS_PER_INITIAL_TOPIC, n_topics, max_topics))
        weights = np.sqrt(documents.getnnz(1))  # A longer document defines its topic better.
        sampled_rows = self.context.rng.choice(n_docs, n_topics, False, weights / weights.sum())
        counts = documents[sampled_rows].T.tocsr()
        indptr, topics = counts.indptr.astype(np.int64), counts.indices.astype(np.uint16)
        table = SparseTable(indptr, topics, counts.data)
        # Each word's tokens are divided among the sampled documents that have it, and the folds.
        scales = self._word_totals / np.maximum(counts @ np.ones(n_topics), 1e-30) / N_FOLDS
        topic_scales = np.ones(n_topics, np.float32)
        initial = scale_sparse_table(table, scales.astype(np.float32), topic_scales)
        self._fold_counts = [initial] * N_FOLDS
        self._set_alpha(np.full(n_topics, _INITIAL_ALPHA_SUM / n_topics))

    def build_search_stages(self) -> list[Stage]:
        return [Stage(self._run_search_sweep, self.context.max_iter - 1)]

    def build_final_stages(self) -> list[Stage]:
        return [Stage(self._run_final_sweep, 1)]

    def build_pass_stages(self, n_passes: int) -> list[Stage]:
        return [Stage(self._run_pass, n_passes - 1), *self.build_final_stages()]

    def take_snapshot(self) -> Snapshot:
        tables = {
            f"{name}_{fold}": array
            for fold, counts in enumerate(self._fold_counts)
            for name, array in counts._asdict().items()
        }
        return tables | {"alpha": self._alpha, "score": self._score, "n_sweeps": self._n_sweeps}

    def restore(self, snapshot: Snapshot) -> None:
        self._fold_counts = [
            SparseTable(*(snapshot[f"{name}_{fold}"] for name in SparseTable._fields))
            for fold in range(N_FOLDS)
        ]
        self._alpha = snapshot["alpha"]
        self._score = snapshot["score"]
        self._n_sweeps = snapshot["n_sweeps"]

    def get_result(self) -> LDAResult:
        counts = self._sum_counts().toarray(order="F")  # The estimator keeps a row for each topic.
        beta = estimate_beta(counts) if self._beta is None else self._beta
        return LDAResult(counts, self._alpha, beta, self._n_sweeps)

    def _run_search_sweep(self, index: int) -> bool:
        gain = self._sweep(self.sample, _SEARCH_STEPS, _MOMENTUM if index else 0)
        n_topics, target_topics = len(self._alpha), self.n_topics
        prunings_left = _BURN_IN_SWEEPS + _PRUNING_SWEEPS - index
        if n_topics > target_topics and index >= _BURN_IN_SWEEPS:
            self._prune_topics(round(n_topics * (target_topics / n_topics) ** (1 / prunings_left)))
        # The first gain after pruning is relative to a score with more topics, so it is ignored.
        return prunings_left < 0 and gain <= _TOLERANCE * self.context.tol

    def _run_pass(self, index: int) -> bool:
        if self._n_sweeps >= self.context.max_iter - 1:  # One is reserved for the final sweep.
            return True
        # The first pass scales the counts up from the sample's, so it has no momentum.
        gain = self._sweep(self.corpus, _FINAL_STEPS, _PASS_MOMENTUM if index else 0)
        return index > 0 and gain <= _TOLERANCE * self.context.tol

    def _run_final_sweep(self, _index: int) -> bool:
        self._sweep(self.corpus, _FINAL_STEPS, momentum=0)
        return True

    def _sweep(self, corpus: Corpus, n_steps: int, momentum: float) -> float:
        """Update each fold in turn, and return the gain in score."""
        score = sum(self._update_fold(corpus, fold, n_steps, momentum) for fold in range(N_FOLDS))
        gain, self._score = score - self._score, score
        self._n_sweeps += 1
        return gain

    def _update_fold(self, corpus: Corpus, fold: int, n_steps: int, momentum: float) -> float:
        """Recompute one fold's expected counts and alpha, and return its term of the score."""
        n_topics, topics = len(self._alpha), self._build_fold_topics(corpus, fold)
        tables: list[SparseTable] = []
        residual_counts, sums = np.zeros(corpus.n_words, np.float32), np.zeros(2 + n_topics)
        min_count = _BLOCK_MIN_COUNT_FRACTION * self._min_count
        task = sweep_lda_sparse, topics, self._n_active, n_steps, min_count
        for statistics in corpus.map(*task, fold=fold):
            tables.append(statistics.counts)
            residual_counts = residual_counts + statistics.prior_weights
            sums = sums + statistics.sums
            if len(tables) == 4:  # `sum_sparse_tables` takes at most four terms.
                tables = [self._sum_tables(tables)]
        if len(tables) > 2:  # The residual and the old counts are the other two terms.
            tables = [self._sum_tables(tables)]

        residual = scale_sparse_table(topics.counts, residual_counts, topics.scale * topics.alpha)
        # With momentum m, the counts become (1 + m) * new - m * old.
        terms = [(1 + momentum, table) for table in (*tables, residual)]
        terms += [(-momentum, self._fold_counts[fold])] if momentum else []
        self._fold_counts[fold] = sum_sparse_tables(terms, n_topics, self._min_count)
        score, alpha_denominator, alpha_numerators = sums[0], sums[1], sums[2:]
        self._set_alpha(smooth_alpha(alpha_numerators / alpha_denominator, np.inf))
        return float(score / corpus.n_tokens)

    def _build_fold_topics(self, corpus: Corpus, fold: int) -> SparseTopics:
        """Build the topics for one fold's update, with that fold's counts downweighted."""
        n_topics, counts = len(self._alpha), self._fold_counts
        self_weight = max(choose_self_weight(corpus.n_docs, self.n_topics), _MIN_SELF_WEIGHT)
        terms = [(1, counts[fold - 1]), (1, counts[fold - 2]), (self_weight, counts[fold])]
        table = sum_sparse_tables(terms, n_topics, self._min_count)
        smoothing = self._beta or choose_smoothing(corpus.n_tokens, corpus.n_words, n_topics)
        scale = 1 / (sum_sparse_columns(table, n_topics) + corpus.n_words * smoothing)
        return build_sparse_topics(table, smoothing, scale, self._alpha, self._background)

    def _set_alpha(self, estimate: Array) -> None:
        fixed = self._fixed_alpha
        self._alpha = estimate if fixed is None else np.resize(fixed, len(estimate))

    def _sum_tables(self, tables: list[SparseTable]) -> SparseTable:
        return sum_sparse_tables([(1, table) for table in tables], len(self._alpha), threshold=0)

    def _sum_counts(self) -> sp.csr_matrix:
        indptr, topics, values = self._sum_tables(self._fold_counts)
        return sp.csr_matrix((values, topics, indptr), (self.corpus.n_words, len(self._alpha)))

    def _prune_topics(self, n_topics: int) -> None:
        """Reduce to `n_topics`: merge duplicates, and then drop the smallest topics."""
        counts, n_before = self._sum_counts(), len(self._alpha)
        sizes = np.ones(self.corpus.n_words, np.float32) @ counts
        pairs = _find_duplicate_pairs(counts, n_before - n_topics)
        merge_targets = np.arange(n_before)
        merge_targets[pairs[:, 1]] = pairs[:, 0]
        sizes = np.bincount(merge_targets, sizes + 1, n_before)  # 0 only for merged-away topics
        kept_ids = np.sort(np.argsort(-sizes, kind="stable")[:n_topics])

        # A dropped topic's counts become zeros in topic 0, which the next sum removes.
        is_kept = np.isin(merge_targets, kept_ids).astype(np.float32)
        new_ids = (np.searchsorted(kept_ids, merge_targets) * is_kept).astype(np.uint16)
        word_scales = np.ones(self.corpus.n_words, np.float32)
        self._fold_counts = [
            scale_sparse_table(table, word_scales, is_kept)._replace(topics=new_ids[table.topics])
            for table in self._fold_counts
        ]
        self._set_alpha(np.bincount(new_ids, self._alpha * is_kept))


def _find_duplicate_pairs(counts: sp.csr_matrix, max_pairs: int) -> Array:
    """Pair the topics whose characteristic words are most similar. This overwrites `counts`."""
    word_totals = np.repeat(counts @ np.ones(counts.shape[1], np.float32), np.diff(counts.indptr))
    is_typical = counts.data > _MIN_WORD_SHARE * word_totals
    counts.data = is_typical * counts.data / np.sqrt(word_totals)  # downweights common words
    counts.eliminate_zeros()
    products = counts.T.tocsr() @ counts
    lengths, pairs = np.sqrt(products.diagonal()), sp.triu(products, 1)
    cosines = pairs.data / (lengths[pairs.row] * lengths[pairs.col])
    return select_merge_pairs(np.c_[pairs.row, pairs.col], -cosines, max_pairs, -_MIN_MERGE_COSINE)
