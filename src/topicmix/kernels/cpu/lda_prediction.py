"""LDA's prediction: belief propagation for short documents, CVB0 for long ones, a blend between.

CVB0 keeps only each topic's mean count, but in a short text that count is bimodal: zero or large.
Belief propagation keeps the full distribution. Dirichlet proportions are independent Gamma(alpha)
variables divided by their sum. Each token multiplies the density of each topic's variable `t` by
the factor `1 - responsibility + slope * t`. The product is a polynomial, so its expectations need
only its values at the nodes of a Gauss quadrature rule.

Belief propagation still favors one mode when two topics could each explain the same group of
tokens. So a final step weighs reassigning each large topic's whole group to each competitor.
"""

from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.lda_cvb0 import (
    ONE,
    Workspace,
    load_document,
    run_cvb0,
    sum_prior,
    sum_topic_counts,
)
from topicmix.kernels.cpu.simd import (
    TILE_WIDTH,
    broadcast_tile,
    load_tile,
    maximum,
    minimum,
    reduce_sum,
    select_less,
    store,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.layout import Block, allocate_table
from topicmix.kernels.quadrature import (
    BELIEF_PROPAGATION_MAX_TOKENS,
    CVB0_MIN_TOKENS,
    MAX_NODES,
    MAX_ODDS,
    MIN_FACTOR,
    MIN_REASSIGNMENT_COUNT,
    MIN_WEIGHT,
    N_ROUNDS,
    NODES,
    TOKEN_BUFFER_SIZE,
    WEIGHTS,
)

_MIN_ODDS = 1e-9  # Smaller odds are flushed to zero, because subnormal arithmetic is slow.

# The buffer has a column for each topic. Its first rows hold the weights of the quadrature nodes.
# Node 0 is at t = 0, so its weight is the probability that a topic has no token.
_ABSENT = 0
# Then: 1 / the sum of the weights, the mean of t, the expected token count, and the topic's odds.
_NORMALIZER, _MEAN, _COUNT, _ODDS = range(1 + MAX_NODES, 5 + MAX_NODES)
# Then three sections with a row for each token: its responsibilities, the slopes of its factors,
# and its responsibilities after reassignment.
_RESPONSIBILITY, _SLOPE, _REVISED = (_ODDS + 1 + i * TOKEN_BUFFER_SIZE for i in range(3))
_N_BUFFER_ROWS = _REVISED + TOKEN_BUFFER_SIZE


class _TokenBuffer(NamedTuple):
    """The current document's tokens, as two arrays of shape (TOKEN_BUFFER_SIZE,).

    `words` is uint32 and `weights` is float32. A count of 2.5 has the weights 1, 1 and 0.5.
    """

    words: Array
    weights: Array


def predict_topic_counts(
    block: Block, topics: Array, inverse_marginals: Array, prior: Array, rules: Array, n_steps: int
) -> Array:
    """Predict each document's expected topic counts, as shape (n_docs, width).

    `rules` is `compute_quadrature_rules(alpha)`, and the other arguments are as in `sweep_lda`.
    Each row depends only on its document.
    """
    counts = allocate_table(len(block.indptr) - 1, topics.shape[1])
    workspace = Workspace.allocate(block, prior, n_steps)
    _predict_documents(block, topics, inverse_marginals, prior, rules, n_steps, counts, workspace)
    return counts


@kernel
def _predict_documents(
    block: Block,
    topics: Array,
    inverse_marginals: Array,
    prior: Array,
    rules: Array,
    n_steps: int,
    topic_counts: Array,
    workspace: Workspace,
) -> None:
    """Fill `topic_counts`, choosing the method or blend by each document's length."""
    width, alpha_sum = workspace.by_topic.shape[1], sum_prior(workspace)
    buffer = np.empty((_N_BUFFER_ROWS, width), np.float32)
    token_words = np.empty(TOKEN_BUFFER_SIZE, np.uint32)
    tokens = _TokenBuffer(token_words, np.empty(TOKEN_BUFFER_SIZE, np.float32))
    no_word_counts = topic_counts[:0]  # `run_cvb0` skips a table without rows.
    for doc in range(len(topic_counts)):
        n_entries, length = load_document(workspace, block, doc, inverse_marginals)
        excess_length = max(length, n_entries) - BELIEF_PROPAGATION_MAX_TOKENS
        cvb0_weight = excess_length / (CVB0_MIN_TOKENS - BELIEF_PROPAGATION_MAX_TOKENS)
        cvb0_weight = min(max(cvb0_weight, 0.0), 1.0)
        if cvb0_weight > 0:
            run_cvb0(workspace, n_entries, topics, n_steps, no_word_counts, False)
            for k in range(0, width, TILE_WIDTH):
                store(topic_counts, doc, k, sum_topic_counts(workspace, n_entries, k) * cvb0_weight)
        if cvb0_weight < 1:
            mean_scale = 1 + length / alpha_sum
            n_tokens = _load_tokens(tokens, block, doc)
            _propagate_beliefs(buffer, tokens, n_tokens, topics, prior, mean_scale, rules)
            _add_posterior_counts(
                buffer, tokens, n_tokens, topics, prior, 1 - cvb0_weight, topic_counts, doc
            )


@helper
def _load_tokens(tokens: _TokenBuffer, block: Block, doc: int) -> int:
    """Expand a document of under `CVB0_MIN_TOKENS` tokens and entries. Return its token count."""
    n_tokens = 0
    for entry in range(block.indptr[doc], block.indptr[doc + 1]):
        remaining_count = block.values[entry]
        while remaining_count > 0:
            tokens.words[n_tokens] = block.words[block.indices[entry]]
            tokens.weights[n_tokens] = min(remaining_count, ONE)
            remaining_count -= ONE
            n_tokens += 1
    return n_tokens


@helper
def _propagate_beliefs(
    buffer: Array,
    tokens: _TokenBuffer,
    n_tokens: int,
    topics: Array,
    prior: Array,
    mean_scale: float,
    rules: Array,
) -> None:
    """Compute each token's responsibilities. `mean_scale` scales alpha to the initial means."""
    n_nodes = min(n_tokens // 2 + 1, MAX_NODES)
    nodes, weights = rules[n_nodes - 1, NODES], rules[n_nodes - 1, WEIGHTS]
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        store(buffer, _ABSENT, k, load_tile(weights, _ABSENT, k))
        mass = broadcast_tile(0)
        for node in range(1, n_nodes + 1):
            store(buffer, node, k, load_tile(weights, node, k))
            mass += load_tile(weights, node, k)
        store(buffer, _NORMALIZER, k, ONE / mass)
        store(buffer, _MEAN, k, load_tile(prior, 0, k) * mean_scale)
    for round_index in range(1 + N_ROUNDS):
        for token in range(n_tokens):
            _update_token_factor(buffer, tokens, token, topics)
            # Round 0 computes all factors from the prior, so that the first token does not bias the
            # others. Afterwards, the next token's factor is divided out before it is recomputed.
            is_last = token == n_tokens - 1
            if (round_index == 0 and not is_last) or (round_index == N_ROUNDS and is_last):
                _multiply_factor(buffer, token, nodes, n_nodes)
            else:
                _swap_factors(buffer, token, 0 if is_last else token + 1, nodes, n_nodes)


@helper
def _update_token_factor(buffer: Array, tokens: _TokenBuffer, token: int, topics: Array) -> None:
    """Set a token's responsibilities and slopes from the means of the topics' Gamma variables."""
    word, marginal = tokens.words[token], broadcast_tile(0)
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        marginal += load_tile(topics, word, k) * load_tile(buffer, _MEAN, k)
    scale = tokens.weights[token] / max(reduce_sum(marginal), np.float32(MIN_WEIGHT))
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        slope = load_tile(topics, word, k) * scale
        store(buffer, _RESPONSIBILITY + token, k, slope * load_tile(buffer, _MEAN, k))
        store(buffer, _SLOPE + token, k, slope)


@helper
def _load_factor(buffer: Array, token: int, k: int) -> tuple[Lanes, Lanes]:
    """Load the intercept and slope of a token's factor, for one tile of topics."""
    intercept = maximum(ONE - load_tile(buffer, _RESPONSIBILITY + token, k), MIN_FACTOR)
    return intercept, load_tile(buffer, _SLOPE + token, k)


@helper
def _multiply_factor(buffer: Array, token: int, nodes: Array, n_nodes: int) -> None:
    """Multiply the node weights by a token's factor."""
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        intercept, slope = _load_factor(buffer, token, k)
        normalizer, mass = load_tile(buffer, _NORMALIZER, k), broadcast_tile(0)
        intercept, slope = intercept * normalizer, slope * normalizer
        store(buffer, _ABSENT, k, maximum(load_tile(buffer, _ABSENT, k) * intercept, MIN_WEIGHT))
        for node in range(1, n_nodes + 1):
            weight = load_tile(buffer, node, k) * (intercept + slope * load_tile(nodes, node, k))
            weight = maximum(weight, MIN_WEIGHT)
            store(buffer, node, k, weight)
            mass += weight
        store(buffer, _NORMALIZER, k, ONE / mass)


@helper
def _swap_factors(buffer: Array, token: int, next_token: int, nodes: Array, n_nodes: int) -> None:
    """Multiply in a token's factor, divide out that of `next_token`, and update the means.

    One pass does both, because loading and storing the weights dominates the cost.
    """
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        intercept, slope = _load_factor(buffer, token, k)
        next_intercept, next_slope = _load_factor(buffer, next_token, k)
        normalizer = load_tile(buffer, _NORMALIZER, k)
        intercept, slope = intercept * normalizer, slope * normalizer
        absent_weight = maximum(load_tile(buffer, _ABSENT, k) * intercept, MIN_WEIGHT)
        store(buffer, _ABSENT, k, absent_weight / next_intercept)
        mass, moment = broadcast_tile(0), broadcast_tile(0)
        for node in range(1, n_nodes + 1):
            node_value = load_tile(nodes, node, k)
            weight = load_tile(buffer, node, k) * (intercept + slope * node_value)
            weight = maximum(weight, MIN_WEIGHT) / (next_intercept + next_slope * node_value)
            store(buffer, node, k, weight)
            mass += weight
            moment += weight * node_value
        normalizer = ONE / mass
        store(buffer, _NORMALIZER, k, normalizer)
        store(buffer, _MEAN, k, moment * normalizer)


@helper
def _add_posterior_counts(
    buffer: Array,
    tokens: _TokenBuffer,
    n_tokens: int,
    topics: Array,
    prior: Array,
    weight: float,
    topic_counts: Array,
    doc: int,
) -> None:
    """Revise the result of `_propagate_beliefs`, and add `weight` times its sum to a row."""
    width = buffer.shape[1]
    for k in range(0, width, TILE_WIDTH):
        count = broadcast_tile(0)
        for token in range(n_tokens):
            responsibility = load_tile(buffer, _RESPONSIBILITY + token, k)
            store(buffer, _REVISED + token, k, responsibility)
            count += responsibility
        store(buffer, _COUNT, k, count)
    for topic in range(width):
        if buffer[_COUNT, topic] > MIN_REASSIGNMENT_COUNT:
            _reassign_topic_group(buffer, tokens, n_tokens, topics, prior, topic)
    for token in range(n_tokens):
        sums = broadcast_tile(0)
        for k in range(0, width, TILE_WIDTH):
            sums += load_tile(buffer, _REVISED + token, k)
        scale = weight * tokens.weights[token] / max(reduce_sum(sums), np.float32(MIN_WEIGHT))
        for k in range(0, width, TILE_WIDTH):
            count = load_tile(topic_counts, doc, k) + load_tile(buffer, _REVISED + token, k) * scale
            store(topic_counts, doc, k, count)


@helper
def _reassign_topic_group(
    buffer: Array, tokens: _TokenBuffer, n_tokens: int, topics: Array, prior: Array, topic: int
) -> None:
    """Raise the revised responsibilities to those from reassigning `topic`'s group of tokens."""
    presence = ONE - buffer[_ABSENT, topic]
    for token in range(n_tokens):
        presence = max(presence, buffer[_RESPONSIBILITY + token, topic])
    weight = min(buffer[_COUNT, topic] / np.float32(MIN_REASSIGNMENT_COUNT) - ONE, ONE)

    # Compute the odds that the group belongs to each competing topic instead of `topic`.
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        store(buffer, _ODDS, k, load_tile(prior, 0, k) * (ONE / prior[0, topic]))
    for token in range(n_tokens):
        word = tokens.words[token]
        outside, scale = _compute_group_membership(buffer, word, token, topics, topic, presence)
        for k in range(0, buffer.shape[1], TILE_WIDTH):
            odds = load_tile(buffer, _ODDS, k) * (outside + load_tile(topics, word, k) * scale)
            store(buffer, _ODDS, k, minimum(maximum(odds, MIN_WEIGHT), MAX_ODDS))
    for k in range(0, buffer.shape[1], TILE_WIDTH):
        odds = load_tile(buffer, _ODDS, k)
        store(buffer, _ODDS, k, select_less(odds, _MIN_ODDS, 0, odds) * (presence * weight))

    # A maximum, unlike a sum, does not double-count what belief propagation has already assigned.
    for token in range(n_tokens):
        word = tokens.words[token]
        outside, scale = _compute_group_membership(buffer, word, token, topics, topic, presence)
        for k in range(0, buffer.shape[1], TILE_WIDTH):
            inside = load_tile(topics, word, k) * scale
            responsibility = load_tile(buffer, _ODDS, k) * (inside / (outside + inside))
            revised = load_tile(buffer, _REVISED + token, k) + 0  # as in `tables._clip_and_sum`
            store(buffer, _REVISED + token, k, maximum(revised, responsibility))


@helper
def _compute_group_membership(
    buffer: Array, word: int, token: int, topics: Array, topic: int, presence: np.float32
) -> tuple[np.float32, np.float32]:
    """Return P(token is outside `topic`'s group), and P(it is inside) / p(word | topic).

    The second times p(word | competing topic) is the token's weight if that topic had the group.
    """
    inside = buffer[_RESPONSIBILITY + token, topic] / presence
    outside = max(ONE - inside, np.float32(MIN_FACTOR))
    return outside, inside / max(topics[word, topic], np.float32(MIN_WEIGHT))
