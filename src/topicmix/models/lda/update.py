"""The LDA update: CVB0 sweeps, in which each fold is updated against the other folds' counts.

A document that is scored against counts that include its own tokens keeps its initial topics. CVB0
subtracts each entry's stored responsibilities. Leaving out a whole fold has the same effect with
one table per fold, for any corpus size. `CVB0State._update_fold` is the update itself.

In `partial_fit`, only the counts of earlier documents remain. At full weight, their early
assignments cost about 9% in perplexity over ten equal batches. So they are decayed during the
sweeps, and reallocated afterwards.
"""

from typing import Any, NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.interface import Kernels
from topicmix.models.blocks import N_FOLDS
from topicmix.models.checkpoint import Snapshot
from topicmix.models.corpus import Corpus, PerBlock, SmallCorpus
from topicmix.models.lda.priors import choose_self_weight, choose_smoothing, smooth_alpha
from topicmix.models.seeds import blend_seeds

_MAX_DECAY = 0.5  # so that no old topic is lost, however large the batch
_DECAY_EXPONENT = 3  # Old counts lose weight faster than they are smoothed, down to 1/8.
_ALPHA_DECAY_RATE = 10  # A batch with a tenth of all tokens is enough to estimate alpha.
_RATIO_SMOOTHING = 0.01  # pseudocount that bounds the growth ratio of a count near zero

INITIAL_ALPHA = 0.03  # small, so that the first sweep gives each document few topics
# Diffuse initial topics inflate alpha, which slows convergence. So in the first sweeps its sum is
# capped at this fraction of the mean document length, or at 1 if that is larger.
_MAX_EARLY_ALPHA_PER_TOKEN, _EARLY_SWEEPS = 0.1, 6
# Default smoothing drives small topics' counts to zero, as does leaving out the fold that has their
# rare words. These bounds apply once split-merge has found small topics.
_MAX_SMOOTHING_AFTER_SPLIT_MERGE, _MIN_SELF_WEIGHT_AFTER_SPLIT_MERGE = 0.01, 0.3
_WARM_START_MOMENTUM = 0.5  # of each document's stored topic counts
_STRENGTH_MOMENTUM = 0.7  # of log(prior_strength), which converges slowly
_MIN_RELATIVE_TOPIC_SIZE = 0.03  # A topic below this fraction of the mean size does not recover.
_SPLIT_RANGE = 0.1, 0.9  # a word's fraction in each half of a split topic: unequal, but never 0

_SNAPSHOT_SCALARS = "score", "gain", "n_sweeps", "preserves_small_topics"


class History(NamedTuple):
    """The decayed (n_words, n_topics) counts and the alpha of earlier documents, in `partial_fit`.

    `alpha_weight`, from 0 to 1, is the weight of that alpha in the new one.
    """

    counts: Array
    alpha: Array
    alpha_weight: float


class CVB0State:
    """LDA's expected word-topic counts for each fold, alpha, and the sweeps that update them.

    The initial `counts`, shape (n_words, n_topics), are divided equally among the folds. `alpha`
    and `beta` are fixed unless None. `score` is the last sweep's, in nats per token, and `gain` is
    its increase.
    """

    def __init__(
        self,
        kernels: Kernels,
        counts: Array,
        alpha: Array | None,
        beta: float | None,
        seeds: Array | None = None,
        history: History | None = None,
    ) -> None:
        n_words, n_topics = counts.shape
        self._kernels, self._n_topics = kernels, n_topics
        self._seeds = None if seeds is None else kernels.copy_to_device(seeds)
        self._learns_alpha, self._beta = alpha is None, beta
        if alpha is None:
            alpha = history.alpha if history else np.full(n_topics, INITIAL_ALPHA)
        self.alpha, self.score, self.n_sweeps = alpha, -np.inf, 0
        self.gain, self.preserves_small_topics = np.inf, False
        # Each block's document-topic counts. `is_warm` is True once a sweep has filled them.
        self._warm_counts: PerBlock | None = None
        self.is_warm = False

        # Each fold's counts, and their sums by topic.
        self._fold_counts = [kernels.to_table(counts) for _ in range(N_FOLDS)]
        for fold_counts in self._fold_counts:
            fold_counts /= N_FOLDS
        self._fold_sizes = np.tile(np.einsum("wt->t", counts).astype(float) / N_FOLDS, (N_FOLDS, 1))

        # Workspace for one fold's topics, and for each word's `1 / (topics @ alpha)`.
        self._topics = kernels.allocate_table(n_words, n_topics)
        self._marginals = kernels.copy_to_device(np.empty(n_words, np.float32))

        self._history = history
        self._history_per_fold = kernels.to_table(history.counts / N_FOLDS) if history else None
        self._history_tokens = float(history.counts.sum(dtype=float)) if history else 0.0

    def sweep(
        self, corpus: Corpus, n_steps: int, momentum: float, smoothing_scale: float = 1
    ) -> None:
        """Update each fold in turn from the others' latest counts, with `n_steps` per document.

        Counts overshoot by `momentum` times their change, which about halves the number of sweeps.
        `smoothing_scale` has no effect if beta is fixed.
        """
        smoothing = self._get_smoothing(corpus, smoothing_scale)
        folds = range(N_FOLDS)
        score = sum(self._update_fold(corpus, fold, n_steps, momentum, smoothing) for fold in folds)
        self.is_warm = self._warm_counts is not None
        self.gain, self.score = score - self.score, score
        self.n_sweeps += 1

    def enable_warm_start(self, corpus: SmallCorpus) -> None:
        """Reset the stored topic counts, from which each document starts in later sweeps."""
        tables = (self._kernels.allocate_table(size, self._n_topics) for size in corpus.block_sizes)
        self._warm_counts, self.is_warm = PerBlock(tables), False

    def disable_warm_start(self) -> None:
        """Start each document from the prior in later sweeps, which is the default."""
        self._warm_counts, self.is_warm = None, False

    @property
    def prior_strength(self) -> float:
        """`1 + alpha.sum()`, so that the ratio of two very weak priors is near 1."""
        return 1 + float(self.alpha.sum())

    def sweep_all_folds(self, corpus: Corpus, n_steps: int) -> None:
        """Update all folds in one round, leaving nothing out. This must be the last sweep.

        In a large corpus, a document's own counts are negligible.
        """
        self._update_fold(corpus, None, n_steps, 0, self._get_smoothing(corpus, 1))
        for fold_counts in self._fold_counts[1:]:
            fold_counts[:] = 0
        self.n_sweeps += 1

    def disable_seeds(self) -> None:
        """Stop blending in the seeds, so that later counts come only from the documents."""
        self._seeds = None

    def reinitialize_small_topics(self, rng: np.random.Generator) -> bool:
        """Replace nearly empty, unseeded topics by halves of large ones. Return True if any."""
        sizes = self._fold_sizes.sum(0)
        n_seeds = 0 if self._seeds is None else self._seeds.shape[1]
        ascending = np.argsort(sizes, kind="stable")
        ascending = ascending[ascending >= n_seeds]
        small_topics = ascending[sizes[ascending] < _MIN_RELATIVE_TOPIC_SIZE * sizes.mean()]
        donors = ascending[len(small_topics) :][::-1]
        for topic, donor in zip(small_topics, donors, strict=False):
            self._split_topic(donor, topic, rng)
        return len(small_topics) > 0

    def sum_counts(self) -> Array:
        """Sum the folds' expected counts into a host array of shape (n_words, n_topics)."""
        first, *others = (counts[:, : self._n_topics] for counts in self._fold_counts)
        return self._kernels.copy_to_host(sum(others, first))

    def take_snapshot(self) -> Snapshot:
        """Return the mutable state by name. The tables are "fold_0", "warm_counts_0" and so on."""
        tables = {f"fold_{i}": table for i, table in enumerate(self._fold_counts)}
        if self._warm_counts and self.is_warm:
            tables |= {f"warm_counts_{i}": table for i, table in enumerate(self._warm_counts)}
        arrays = {name: self._kernels.copy_to_host(table) for name, table in tables.items()}
        scalars = {name: getattr(self, name) for name in _SNAPSHOT_SCALARS}
        return arrays | scalars | {"sizes": self._fold_sizes, "alpha": self.alpha}

    def restore(self, snapshot: Snapshot) -> None:
        """Set the state from the result of `take_snapshot`."""
        to_table = self._kernels.to_table
        self._fold_counts = [to_table(snapshot[f"fold_{i}"]) for i in range(N_FOLDS)]
        n_blocks = sum(name.startswith("warm_counts_") for name in snapshot)
        warm_counts = PerBlock(to_table(snapshot[f"warm_counts_{i}"]) for i in range(n_blocks))
        self._warm_counts, self.is_warm = warm_counts or None, bool(warm_counts)
        self._fold_sizes, self.alpha = snapshot["sizes"], snapshot["alpha"]
        for name in _SNAPSHOT_SCALARS:
            setattr(self, name, snapshot[name])

    def _update_fold(
        self, corpus: Corpus, fold: int | None, n_steps: int, momentum: float, smoothing: float
    ) -> float:
        """Recompute one fold's expected counts and alpha, and return its term of `score`.

        If `fold` is None, all folds are counted into the first table.
        """
        kernels, n_topics = self._kernels, self._n_topics
        fold_index = 0 if fold is None else fold
        fold_counts = self._fold_counts[fold_index]
        other_counts = (self._fold_counts[fold_index - 1], self._fold_counts[fold_index - 2])
        self_weight = 1.0 if fold is None else self._get_self_weight(corpus)

        # With momentum m, the counts become (1 + m) * new - m * old. To save a pass over the
        # table, `compute_fold_topics` multiplies the old counts by -m after reading them.
        sizes = self._fold_sizes.sum(0) - (1 - self_weight) * self._fold_sizes[fold_index]
        scale = kernels.to_table(1 / (sizes + corpus.n_words * smoothing))
        prior = kernels.to_table(self.alpha)
        tables = (self._topics, self._marginals)
        weights = (smoothing, self_weight, -float(momentum))
        corpus.map_word_ranges(
            kernels.compute_fold_topics, fold_counts, other_counts, weights, scale, prior, *tables
        )
        task: tuple[Any, ...] = kernels.sweep_lda, *tables, prior, n_steps
        if self._warm_counts is not None:
            warm_momentum = _WARM_START_MOMENTUM if self.is_warm else 0.0
            task = kernels.sweep_lda_warm, *tables, prior, n_steps, self._warm_counts, warm_momentum
        sums = corpus.accumulate(*task, out=fold_counts, weight=1.0 + momentum, fold=fold)
        if self._history_per_fold is not None:
            n_folds = N_FOLDS if fold is None else 1
            fold_counts += (1 + momentum) * n_folds * self._history_per_fold
        blend_seeds(fold_counts, self._seeds)
        sizes_by_range = corpus.map_word_ranges(kernels.clip_counts, fold_counts)
        self._fold_sizes[fold_index] = np.sum(sizes_by_range, 0)[:n_topics]

        score, alpha_denominator, alpha_numerators = sums[0], sums[1], sums[2 : 2 + n_topics]
        if self._learns_alpha and alpha_denominator > 0:
            self._update_alpha(corpus, alpha_numerators / alpha_denominator)
        return float(score / corpus.n_tokens)

    def _compute_history_scale(self, corpus: Corpus) -> float:
        """Return the ratio of all tokens, including those of earlier documents, to the corpus's."""
        return 1 + self._history_tokens / corpus.n_tokens

    def _get_smoothing(self, corpus: Corpus, smoothing_scale: float) -> float:
        if self._beta is not None:
            return self._beta
        n_tokens = self._compute_history_scale(corpus) * corpus.n_tokens
        smoothing = smoothing_scale * choose_smoothing(n_tokens, corpus.n_words, self._n_topics)
        if self.preserves_small_topics:
            return min(smoothing, _MAX_SMOOTHING_AFTER_SPLIT_MERGE)
        return smoothing

    def _get_self_weight(self, corpus: Corpus) -> float:
        n_docs = self._compute_history_scale(corpus) * corpus.n_docs
        min_weight = _MIN_SELF_WEIGHT_AFTER_SPLIT_MERGE if self.preserves_small_topics else 0
        return max(choose_self_weight(n_docs, self._n_topics), min_weight)

    def _update_alpha(self, corpus: Corpus, estimate: Array) -> None:
        max_alpha_sum = np.inf
        is_early = self.n_sweeps < _EARLY_SWEEPS and self._warm_counts is None
        if self._history is None and not self.preserves_small_topics and is_early:
            mean_length = corpus.n_tokens / corpus.n_docs
            max_alpha_sum = max(1, _MAX_EARLY_ALPHA_PER_TOKEN * mean_length)
        previous_strength, self.alpha = self.prior_strength, smooth_alpha(estimate, max_alpha_sum)
        if self.is_warm:
            self.alpha *= (self.prior_strength / previous_strength) ** _STRENGTH_MOMENTUM
        if self._history is not None:
            self.alpha += self._history.alpha_weight * (self._history.alpha - self.alpha)

    def _split_topic(self, donor: int, receiver: int, rng: np.random.Generator) -> None:
        """Replace the counts of `receiver` by a random fraction of each count of `donor`."""
        fractions = rng.uniform(*_SPLIT_RANGE, len(self._topics)).astype(np.float32)
        fractions = self._kernels.copy_to_device(fractions)
        for counts in self._fold_counts:
            counts[:, receiver] = counts[:, donor] * fractions
            counts[:, donor] *= 1 - fractions
        self._fold_sizes[:, [receiver, donor]] = self._fold_sizes[:, [donor]] / 2
        if self._learns_alpha:
            self.alpha[[receiver, donor]] = self.alpha[donor] / 2


def decay_counts(counts: Array, alpha: Array, n_new_tokens: float) -> History:
    """Downweight and smooth (n_words, n_topics) earlier counts, more for a larger batch."""
    sizes = counts.sum(0, dtype=float)
    decay = min(n_new_tokens / (n_new_tokens + sizes.sum()), _MAX_DECAY)
    redistributed = counts.sum(1, keepdims=True) * (decay * sizes / sizes.sum())
    smoothed = (1 - decay) * counts + redistributed
    decayed = ((1 - decay) ** _DECAY_EXPONENT * smoothed).astype(np.float32)
    return History(decayed, alpha, alpha_weight=max(1 - _ALPHA_DECAY_RATE * decay, 0))


def combine_counts(old_counts: Array, new_counts: Array) -> Array:
    """Add (n_words, n_topics) counts, moving old tokens toward the topics where their word grew.

    `old_counts` is not decayed. Each word's total is preserved.
    """
    total_counts = old_counts + new_counts
    topic_growth = (total_counts.sum(0) + 1e-9) / (old_counts.sum(0) + 1e-9)
    weights = old_counts * (total_counts + _RATIO_SMOOTHING) / (old_counts + _RATIO_SMOOTHING)
    weights = weights / topic_growth
    return new_counts + weights * (old_counts.sum(1) / np.maximum(weights.sum(1), 1e-30))[:, None]
