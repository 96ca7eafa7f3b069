"""LDA's update (E step) over a block: the expected word-topic counts and the prior's statistics.

A cold sweep starts every document from the prior. A warm sweep starts it from its topic counts in
the previous warm sweep, so that one step replaces several. Very short documents use
`_average_over_main_topic`, and the others use CVB0 (`lda_cvb0.py`).

The sweep also collects the statistics for learning alpha. In the Chinese restaurant process, a
token either copies an earlier token's topic or draws one from the prior. A topic's next alpha is
its expected draws divided by the exposure: the expected draws per unit of alpha for documents of
these lengths.
"""

import math

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.lda_cvb0 import (
    BLOCK_WORD,
    CORPUS_WORD,
    COUNT,
    DRAWS,
    HALF,
    INITIAL_MASS,
    MASS,
    ONE,
    PRIOR,
    SCALE,
    Workspace,
    compute_cvb0_normalizer,
    load_document,
    run_cvb0,
    sum_prior,
    sum_topic_counts,
)
from topicmix.kernels.cpu.simd import (
    TILE_WIDTH,
    broadcast_scalar,
    broadcast_tile,
    exp,
    load,
    load_tile,
    log,
    maximum,
    minimum,
    reduce_sum,
    store,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.layout import SIMD_WIDTH, Block, Statistics, allocate_table

MAIN_TOPIC_MAX_TOKENS = 8  # Up to this length, a fit assumes that a document has one main topic.
# These keep a product of `MAIN_TOPIC_MAX_TOKENS` lifts within float32: from 1e-24 to about 1e32.
MIN_REDRAW_PROBABILITY, MAX_LIFT = 1e-3, 1e4

# Estimating a longer document's prior draws takes logarithms, so a block uses a sample of about
# this many documents per topic, which is enough to learn one alpha.
_SAMPLED_DOCS_PER_TOPIC = 40
# Short documents' likelihoods are multiplied, so that they share one logarithm. It is taken when
# the product leaves this range, well before float64 would overflow.
_MIN_PRODUCT, _MAX_PRODUCT = 1e-100, 1e100


def sweep_lda(
    block: Block, topics: Array, inverse_marginals: Array, prior: Array, n_steps: int
) -> Statistics:
    """Compute a block's expected word-topic counts, with `n_steps` CVB0 passes per document.

    `topics` is p(word | topic), of shape (n_words, width). `prior` is alpha, of shape (1, width),
    and `inverse_marginals` is `1 / (topics @ alpha)`. The sums of the result are (log-likelihood,
    exposure, each topic's prior draws).
    """
    return sweep_lda_warm(block, topics, inverse_marginals, prior, n_steps, prior[:0], 0.0)


def sweep_lda_warm(
    block: Block,
    topics: Array,
    inverse_marginals: Array,
    prior: Array,
    n_steps: int,
    cached_counts: Array,
    momentum: float,
) -> Statistics:
    """Like `sweep_lda`, but start each document from its row of `cached_counts`.

    `cached_counts`, of shape (n_docs, width), is updated in place to the new topic counts plus
    `momentum` times their change, clipped at zero. Zeros mean a start from the prior. The rows of
    very short documents are unused, and a table without rows disables the cache.
    """
    counts = allocate_table(len(block.words) + 1, topics.shape[1])  # with a row for padding entries
    workspace = Workspace.allocate(block, prior, n_steps)
    sums = np.zeros(2 + topics.shape[1])
    sums[:2] = _sweep_documents(
        block, topics, inverse_marginals, n_steps, cached_counts, float(momentum), counts, workspace
    )
    sums[2:][: workspace.by_topic.shape[1]] = workspace.by_topic[DRAWS]
    return Statistics(block.words, counts[:-1], sums)


@kernel
def _sweep_documents(
    block: Block,
    topics: Array,
    inverse_marginals: Array,
    n_steps: int,
    cached_counts: Array,
    momentum: float,
    word_counts: Array,
    workspace: Workspace,
) -> tuple[float, float]:
    """Accumulate `word_counts` and the draws. Return the log-likelihood and the exposure."""
    by_topic, alpha_sum, n_docs = workspace.by_topic, sum_prior(workspace), len(block.indptr) - 1
    is_warm = len(cached_counts) > 0
    stride = 1 + n_docs // (_SAMPLED_DOCS_PER_TOPIC * topics.shape[1])
    score, exposure, product = 0.0, 0.0, 1.0
    for doc in range(n_docs):
        n_entries, length = load_document(workspace, block, doc, inverse_marginals)
        if n_entries <= MAIN_TOPIC_MAX_TOKENS and length <= MAIN_TOPIC_MAX_TOKENS:
            inverse_likelihood, document_exposure = _average_over_main_topic(
                workspace, n_entries, length, topics, alpha_sum, word_counts
            )
            product *= inverse_likelihood
            exposure += document_exposure
            if not _MIN_PRODUCT < product < _MAX_PRODUCT:
                score -= math.log(product)
                product = 1.0
        else:
            if is_warm:
                _load_cached_counts(by_topic, cached_counts, doc)
            score += run_cvb0(workspace, n_entries, topics, n_steps, word_counts, is_warm)
            if is_warm:
                _store_cached_counts(by_topic, cached_counts, doc, momentum)
            score -= compute_cvb0_normalizer(length, alpha_sum)
            if doc % stride == 0:
                exposure += stride * estimate_exposure(length, alpha_sum)
                for k in range(0, by_topic.shape[1], TILE_WIDTH):
                    topic_counts = sum_topic_counts(workspace, n_entries, k)
                    alpha = load_tile(by_topic, PRIOR, k)
                    draws = estimate_prior_draws(topic_counts, alpha) * stride
                    store(by_topic, DRAWS, k, load_tile(by_topic, DRAWS, k) + draws)
    return score - math.log(product), exposure


@helper
def _average_over_main_topic(
    workspace: Workspace, n_entries: int, length: float, topics: Array, alpha_sum: float, out: Array
) -> tuple[float, float]:
    """Add a very short document's expected word-topic counts to `out`, and its draws to `DRAWS`.

    CVB0 converges prematurely to one mode on such a document. Here it has one main topic, which is
    marginalized out. Each token either takes the main topic or redraws a topic from the prior, so
    that two tokens share a draw with the Dirichlet's probability, `1 / (1 + alpha_sum)`.

    `n_entries` and `length` are at most `MAIN_TOPIC_MAX_TOKENS`. Returns (1/likelihood, exposure).
    """
    redraw_posteriors, _, by_topic, by_entry, word_indices = workspace
    width = by_topic.shape[1]
    main_probability = ONE / np.float32(math.sqrt(ONE + alpha_sum))
    redraw_probability = max(ONE - main_probability, np.float32(MIN_REDRAW_PROBABILITY))

    # `MASS` gets each topic's weight as the main topic: alpha times every token's lift, which is
    # p(word | main topic) divided by p(word) under the prior alone. `redraw_posteriors` gets each
    # entry's probability of a redraw, given the main topic.
    evidence = broadcast_tile(0)
    for k in range(0, width, TILE_WIDTH):
        main_weight = load_tile(by_topic, PRIOR, k)
        for i in range(n_entries):
            probability = load_tile(topics, word_indices[CORPUS_WORD, i], k)
            lift = probability * (by_entry[SCALE, i] * alpha_sum * main_probability)
            lift = minimum(lift, MAX_LIFT) + redraw_probability
            store(redraw_posteriors, i, k, redraw_probability / lift)
            count = by_entry[COUNT, i]
            main_weight *= lift if count == ONE else exp(log(lift) * count)
        store(by_topic, MASS, k, main_weight)
        evidence += main_weight
    scale = ONE / reduce_sum(evidence)

    # Split each entry's count between the main topic and the topics redrawn from the prior.
    inverse_likelihood = np.float64(scale) * alpha_sum
    for i in range(n_entries):
        count = by_entry[COUNT, i]
        block_word = word_indices[BLOCK_WORD, i]
        redraw_mass = broadcast_tile(0)
        for k in range(0, width, TILE_WIDTH):
            redraw_mass += load_tile(by_topic, MASS, k) * load_tile(redraw_posteriors, i, k)
        weight = reduce_sum(redraw_mass) * scale * by_entry[SCALE, i]
        for k in range(0, width, TILE_WIDTH):
            main_posterior = load_tile(by_topic, MASS, k) * scale
            from_main = main_posterior * (ONE - load_tile(redraw_posteriors, i, k))
            probability = load_tile(topics, word_indices[CORPUS_WORD, i], k)
            from_prior = probability * load_tile(by_topic, PRIOR, k) * weight
            expected = (from_main + from_prior) * count
            store(out, block_word, k, load_tile(out, block_word, k) + expected)
            store(by_topic, DRAWS, k, load_tile(by_topic, DRAWS, k) + from_prior * count)
        inverse_probability = np.float64(by_entry[SCALE, i] * alpha_sum)  # of the word, a priori
        inverse_likelihood *= inverse_probability if count == ONE else inverse_probability**count

    # The main topic is itself one draw from the prior.
    for k in range(0, width, TILE_WIDTH):
        draws = load_tile(by_topic, DRAWS, k) + load_tile(by_topic, MASS, k) * scale
        store(by_topic, DRAWS, k, draws)
    return inverse_likelihood, float((1 + length * redraw_probability) / alpha_sum)


@helper
def _load_cached_counts(by_topic: Array, cached_counts: Array, doc: int) -> None:
    """Set `INITIAL_MASS` to the prior plus the document's cached topic counts."""
    for k in range(0, by_topic.shape[1], TILE_WIDTH):
        initial_mass = load_tile(by_topic, PRIOR, k) + load_tile(cached_counts, doc, k)
        store(by_topic, INITIAL_MASS, k, initial_mass)


@helper
def _store_cached_counts(by_topic: Array, cached_counts: Array, doc: int, momentum: float) -> None:
    """Cache the document's new topic counts, extrapolated by `momentum` times their change."""
    for k in range(0, by_topic.shape[1], TILE_WIDTH):
        topic_counts = load_tile(by_topic, MASS, k) - load_tile(by_topic, PRIOR, k)
        change = topic_counts - load_tile(cached_counts, doc, k)
        store(cached_counts, doc, k, maximum(topic_counts + change * momentum, 0))


@helper
def estimate_prior_draws(count: Lanes, alpha: Lanes) -> Lanes:
    """Estimate how many of a topic's `count` tokens in a document were drawn from the prior.

    The first always is, and a logarithm approximates the sum of the later tokens' probabilities.
    A count below 1 is squared, because expected counts cover more topics than true counts.
    """
    presence = minimum(count, 1)
    repeats = log((maximum(count, 1) + alpha - HALF) / (alpha + HALF))
    return presence * presence * (alpha * repeats + ONE)


@helper
def estimate_exposure(length: float, alpha_sum: float) -> float:
    """Estimate the prior draws per unit of alpha for a document of `length` tokens."""
    draws = estimate_prior_draws(broadcast_tile(length), broadcast_tile(alpha_sum))
    return reduce_sum(draws) / (TILE_WIDTH * alpha_sum)  # All lanes are equal.


@kernel
def compute_fold_topics(
    start: int,
    stop: int,
    fold_counts: Array,
    other_counts: tuple[Array, Array],
    weights: tuple[float, float, float],
    scale: Array,
    prior: Array,
    topics: Array,
    inverse_marginals: Array,
) -> None:
    """Compute a word range of one fold's topics from the other two folds' counts.

    `weights` is (smoothing, fold_weight, decay). `scale` (1 / each topic's total) and `prior`
    (alpha) have shape (1, width). One pass computes, in place:

        topics = (sum(other_counts) + fold_weight * fold_counts + smoothing) * scale
        inverse_marginals = 1 / (topics @ alpha)
        fold_counts *= decay
    """
    smoothing = np.float32(weights[0])
    fold_weight = np.float32(weights[1])
    decay = np.float32(weights[2])
    for word in range(start, stop):
        marginal = broadcast_scalar(0)
        for k in range(0, fold_counts.shape[1], SIMD_WIDTH):
            fold_count = load(fold_counts, word, k)
            other_count = load(other_counts[0], word, k) + load(other_counts[1], word, k)
            count = other_count + fold_count * fold_weight + smoothing
            store(fold_counts, word, k, fold_count * decay)
            probability = count * load(scale, 0, k)
            store(topics, word, k, probability)
            marginal += probability * load(prior, 0, k)
        inverse_marginals[word] = ONE / reduce_sum(marginal)
