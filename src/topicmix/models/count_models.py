"""The base estimator and evaluator of the models of word counts, scored by document completion."""

import numpy as np
import scipy.sparse as sp

from topicmix.array_schema import ArraySpec
from topicmix.arrays import Array, Matrix
from topicmix.kernels import cpu
from topicmix.kernels.cpu.merge_losses import compute_count_merge_losses
from topicmix.kernels.layout import Block, to_table
from topicmix.kernels.matrices import find_used_columns
from topicmix.kernels.quadrature import compute_quadrature_rules
from topicmix.models.base import TopicEstimator
from topicmix.models.blocks import make_full_block
from topicmix.models.candidate_models import (
    CandidateEvaluator,
    CandidateModel,
    CompletionSplit,
    HeldOutScores,
    propose_merge_pairs,
    replace_values,
)
from topicmix.models.corpus import CorpusTotals, SmallCorpus
from topicmix.models.initialization import CountInitializer
from topicmix.models.validation import MatrixInput, clean_counts, has_clean_counts, is_small_csr

_SMOOTHING = 0.01  # pseudocount. A larger one would outweigh a small topic's counts.
_CVB0_STEPS = 3  # per document. More steps do not change which candidate scores best.
# Nats per token that each topic must gain, because scores on real text improve up to hundreds of
# topics. It is the gain from a distinct topic with 0.05% of the tokens.
_TOPIC_PENALTY = 0.0005
_MIN_TOTAL_PENALTY_NATS = 8.0  # With few target tokens, a smaller total gain can be noise.
_MAX_TOPIC_PENALTY = 0.06  # so that even a tiny corpus gets its clearly distinct topics
_SCORE_BATCH_CELLS = 10**6  # entries x topics scored at a time, to bound memory


class CountEstimator(TopicEstimator):
    """An estimator whose rows are word counts and whose topics are word distributions.

    A subclass adds its parameters, `saved_fields`, `_run_solver`, `_build_prediction_tables`,
    `_predict_from_counts` and `_get_word_probabilities`.
    """

    word_counts_: Array

    saved_fields = TopicEstimator.saved_fields | {
        "components_": ArraySpec("TD", 0),
        "word_counts_": ArraySpec("D", 0, np.inf),
    }
    models_counts = True
    _clean_partition = staticmethod(clean_counts)

    def transform(self, X: MatrixInput) -> Array:
        model = self._take_snapshot()
        totals = vars(model).get("word_counts_")
        if totals is not None and is_small_csr(X, len(totals)) and has_clean_counts(X, totals):
            return model.predict_partition(X)
        return super().transform(X)

    transform.__doc__ = TopicEstimator.transform.__doc__  # scikit-learn's wrapper inherits none.

    def _predict_proportions(self, partition: Matrix) -> Array:
        if not has_clean_counts(partition, self.word_counts_):
            partition = self._drop_unknown_words(partition)
        return self._predict_from_counts(partition)

    def check_state(self) -> None:
        super().check_state()
        if len(words := np.flatnonzero((self.word_counts_ > 0) != self.components_.any(0))):
            raise ValueError(f"word {words[0]} is in only one of components_ and word_counts_")

    def _predict_from_counts(self, counts: sp.csr_matrix) -> Array:
        """Return each document's topic proportions, from clean counts of known words."""
        raise NotImplementedError

    def _get_word_probabilities(self, words: Array | slice) -> Array:
        """Return (words, topics) probabilities for prediction, positive for every known word."""
        raise NotImplementedError

    def _select_columns(self, totals: CorpusTotals, is_update: bool) -> Array:
        """Select the words that occur in this or any earlier training data."""
        return np.flatnonzero(totals.word_totals + (self.word_counts_ if is_update else 0))

    def _record_totals(self, totals: CorpusTotals, is_update: bool) -> None:
        super()._record_totals(totals, is_update)
        self.word_counts_ = totals.word_totals + (self.word_counts_ if is_update else 0)

    def _count_topic_tokens(self) -> Array:
        return self.topic_shares_ * self.word_counts_.sum()

    def _set_topics(self, weights: Array, columns: Array) -> None:
        """Set `components_` from (columns, topics) weights of any scale."""
        self.components_ = np.zeros((weights.shape[1], self.n_features_in_))
        index = slice(None) if len(columns) == self.n_features_in_ else columns  # for speed
        self.components_[:, index] = weights.T
        self.components_ /= self.components_.sum(1, keepdims=True)

    def _drop_unknown_words(self, partition: Matrix) -> sp.csr_matrix:
        """Return clean counts without the words that are absent from the training data."""
        counts = clean_counts(partition)
        counts.data[self.word_counts_[counts.indices] == 0] = 0
        counts.eliminate_zeros()
        return counts

    def _score_partition(self, partition: Matrix) -> tuple[float, float]:
        scores, token_counts = self.score_completions(partition)
        return scores.sum(), token_counts.sum()

    def score_completions(self, partition: Matrix) -> tuple[Array, Array]:
        """Return each document's log P(even tokens | odd tokens), and its even token count."""
        observed, target = split_alternate_tokens(self._drop_unknown_words(partition))
        words, word_of_entry = find_used_columns(target.indices, target.shape[1])
        doc_of_entry = np.repeat(np.arange(target.shape[0]), np.diff(target.indptr))

        proportions = self._predict_from_counts(observed)
        topics = self._get_word_probabilities(words)
        n_batches = 1 + target.nnz * proportions.shape[1] // _SCORE_BATCH_CELLS
        log_probabilities = np.zeros(target.nnz)
        for batch in np.array_split(np.arange(target.nnz), n_batches):
            factors = proportions[doc_of_entry[batch]], topics[word_of_entry[batch]]
            log_probabilities[batch] = np.log(np.einsum("it,it->i", *factors))
        scores = np.bincount(doc_of_entry, target.data * log_probabilities, target.shape[0])
        return scores, np.bincount(doc_of_entry, target.data, target.shape[0])


class CountEvaluator(CandidateEvaluator):
    """An evaluator of candidates whose `table` has word counts and whose `weights` are alpha."""

    max_duplicate_loss = 0.005  # nats. The closest topics of real text lose at least twice this.
    min_duplicate_usage = 50
    uses_topic_sizes = True

    def get_topic_penalty(self, n_documents: int, evaluation: HeldOutScores) -> float:
        noise_floor = _MIN_TOTAL_PENALTY_NATS / max(float(evaluation.target_sizes.sum()), 1)
        return min(max(_TOPIC_PENALTY, noise_floor), _MAX_TOPIC_PENALTY)

    def split_documents(self, documents: Matrix) -> CompletionSplit:
        # Alternating tokens would put a repeated word in both halves, which favors any topic split.
        rng = np.random.default_rng(0)
        integer_parts, fractions = np.divmod(documents.data, 1)
        observed = rng.binomial(integer_parts.astype(int), 0.5)
        observed = observed + fractions * rng.integers(2, size=len(fractions))
        return _split_counts(documents, observed)

    def score_held_out(
        self, candidate: CandidateModel, split: CompletionSplit, with_merges: bool = True
    ) -> HeldOutScores:
        return score_completion(candidate, split, self.n_seeds if with_merges else None)

    def subtract_documents(self, candidate: CandidateModel, documents: Matrix) -> CandidateModel:
        words, indices = find_used_columns(documents.indices, documents.shape[1])
        sizes, prior = _compute_smoothed_sizes(candidate), to_table(candidate.weights)
        topics, marginals = _build_probability_tables(candidate, words, sizes)
        block = _make_local_block(documents, indices, len(words))
        contribution = cpu.sweep_lda(block, topics, marginals, prior, _CVB0_STEPS).table
        table = candidate.table.copy()
        table[words] = np.maximum(table[words] - contribution[:, : candidate.n_topics], 0)
        return candidate._replace(table=table)

    def _initialize_from_anchors(self, corpus: SmallCorpus, n_topics: int) -> Array:
        (rng,) = self._derive_rng().spawn(1)
        return CountInitializer(corpus, n_topics, self.seeds).compute_counts("anchor", rng)


def score_completion(
    candidate: CandidateModel, split: CompletionSplit, n_seeds: int | None = None
) -> HeldOutScores:
    """Infer proportions from the observed tokens as LDA does, and score the target tokens in nats.

    Merge losses are computed for the topics after the first `n_seeds`, or not at all if it is None.
    """
    # The tables cover only the words of these documents, which saves time if they are few.
    observed, target = split
    words, indices = find_used_columns(np.r_[observed.indices, target.indices], observed.shape[1])
    sizes = _compute_smoothed_sizes(candidate)
    topics, marginals = _build_probability_tables(candidate, words, sizes)

    block = _make_local_block(observed, indices[: observed.nnz], len(words))
    alpha, rules = candidate.weights, compute_quadrature_rules(candidate.weights)
    prior = to_table(alpha)
    topic_counts = cpu.predict_topic_counts(block, topics, marginals, prior, rules, _CVB0_STEPS)
    topic_counts = topic_counts[:, : candidate.n_topics] + alpha.astype(np.float32)
    proportions = topic_counts / topic_counts.sum(1, keepdims=True)

    pairs = np.zeros((0, 2), int)
    if n_seeds is not None:
        pairs = propose_merge_pairs(np.sqrt(topics[:, : candidate.n_topics]), proportions, n_seeds)
    first_weights = sizes[pairs[:, 0]] / sizes[pairs].sum(1)
    block = _make_local_block(target, indices[observed.nnz :], len(words))
    scores, losses = compute_count_merge_losses(
        block, to_table(proportions), topics, pairs, first_weights
    )
    target_sizes = target @ np.ones(target.shape[1])
    return HeldOutScores(scores, target_sizes, proportions, pairs, losses)


def split_alternate_tokens(counts: sp.csr_matrix) -> CompletionSplit:
    """Observe each document's odd tokens, in word order. Fractional counts split proportionally."""
    doc_of_entry = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    ends = np.cumsum(counts.data, dtype=float)
    ends -= np.r_[0, ends][counts.indptr[doc_of_entry]]
    observed = _count_odd_tokens(ends) - _count_odd_tokens(ends - counts.data)
    return _split_counts(counts, observed)


def _split_counts(counts: sp.csr_matrix, observed: Array) -> CompletionSplit:
    target = counts.data - observed
    return CompletionSplit(replace_values(counts, observed), replace_values(counts, target))


def _count_odd_tokens(length: Array) -> Array:
    """Count the odd positions among the first `length` tokens."""
    return length // 2 + np.minimum(length % 2, 1)


def _compute_smoothed_sizes(candidate: CandidateModel) -> Array:
    return np.einsum("wt->t", candidate.table).astype(float) + _SMOOTHING * len(candidate.table)


def _build_probability_tables(
    candidate: CandidateModel, words: Array, sizes: Array
) -> tuple[Array, Array]:
    """Return the table of probabilities of `words`, and their `1 / (topics @ alpha)`."""
    topics = (candidate.table[words] + np.float32(_SMOOTHING)) / sizes.astype(np.float32)
    return to_table(topics), 1 / (topics @ candidate.weights.astype(np.float32))


def _make_local_block(counts: sp.csr_matrix, indices: Array, n_words: int) -> Block:
    """Make a block over a vocabulary of `n_words`, with `indices` as the column indices."""
    shape = counts.shape[0], n_words
    return make_full_block(sp.csr_matrix((counts.data, indices, counts.indptr), shape))
