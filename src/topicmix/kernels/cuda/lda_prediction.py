"""LDA's prediction, with belief propagation for short documents, as in `cpu/lda_prediction.py`.

The quadrature nodes lie along the tile axis. Every document uses the largest rule, which equals the
CPU's smaller rules wherever those are exact.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from topicmix.kernels import quadrature
from topicmix.kernels.cuda.device import (
    DEVICE,
    DeviceMatrix,
    allocate_table,
    allocate_zeros,
    choose_launch_config,
    get_memory_semaphore,
    launch_kernel,
    load_documents,
    load_entries,
    load_rows,
    to_device_block,
)
from topicmix.kernels.cuda.lda import BELIEF_PROPAGATION_MAX_TOKENS, launch_lda_kernels
from topicmix.kernels.layout import Block

CVB0_MIN_TOKENS = tl.constexpr(quadrature.CVB0_MIN_TOKENS)
N_ROUNDS = tl.constexpr(quadrature.N_ROUNDS)
MAX_NODES = tl.constexpr(quadrature.MAX_NODES)
MIN_REASSIGNMENT_COUNT = tl.constexpr(quadrature.MIN_REASSIGNMENT_COUNT)
MIN_FACTOR = tl.constexpr(quadrature.MIN_FACTOR)
MIN_WEIGHT = tl.constexpr(quadrature.MIN_WEIGHT)
MAX_ODDS = tl.constexpr(quadrature.MAX_ODDS)

_MAX_PROGRAMS = 4096  # enough to occupy a GPU
_MAX_BUFFER_ELEMENTS = 2**26  # in each of the three buffers


def predict_topic_counts(
    block: Block,
    topics: Tensor,
    inverse_marginals: Tensor,
    prior: Tensor,
    rules: Tensor,
    n_steps: int,
) -> Tensor:
    """Predict each document's expected topic counts, as in `cpu.predict_topic_counts`."""
    matrix = to_device_block(block).matrix
    counts = allocate_table(len(matrix), topics.shape[1])
    launch_lda_kernels(matrix, topics, inverse_marginals, prior, n_steps, counts, by_word=False)
    _blend_posterior_counts(matrix, topics, prior, rules, counts)
    return counts


def _blend_posterior_counts(
    matrix: DeviceMatrix, topics: Tensor, prior: Tensor, rules: Tensor, topic_counts: Tensor
) -> None:
    """Replace the short documents' rows of `topic_counts`, and blend the intermediate ones.

    On entry it holds CVB0's counts for documents over `BELIEF_PROPAGATION_MAX_TOKENS` tokens.
    """
    tokens, width = _expand_short_documents(matrix), topics.shape[1]
    if len(tokens.values) == 0:
        return
    config = choose_launch_config(width, len(tokens))
    program_elements = config["DOCS"] * tokens.max_entries * width
    max_programs = min(_MAX_PROGRAMS, triton.cdiv(_MAX_BUFFER_ELEMENTS, program_elements))
    n_programs = min(triton.cdiv(len(tokens), config["DOCS"]), max_programs)
    inputs = *tokens.kernel_arguments, matrix.entry_counts, topics, prior, *rules[-1], width
    with get_memory_semaphore():
        buffers = topics.new_empty((3, n_programs * program_elements))
        arguments = *inputs, topic_counts, tokens.max_entries, *buffers
        launch_kernel(_predict_short_documents, (n_programs,), *arguments, **config)


def _expand_short_documents(matrix: DeviceMatrix) -> DeviceMatrix:
    """Expand the documents to one entry per token. Those that are certainly long get no entries."""
    token_counts = matrix.values.clamp(max=quadrature.TOKEN_BUFFER_SIZE).ceil().long()
    token_offsets = torch.cat([allocate_zeros(1, dtype=torch.int64), token_counts.cumsum(0)])
    tokens_per_doc = token_offsets[matrix.indptr].diff()
    is_short = tokens_per_doc < quadrature.TOKEN_BUFFER_SIZE
    is_short &= matrix.entry_counts < quadrature.CVB0_MIN_TOKENS
    token_counts = torch.where(is_short[matrix.compute_entry_docs()], token_counts, 0)
    token_offsets[1:] = token_counts.cumsum(0)
    entry = torch.repeat_interleave(token_counts)
    repeat = torch.arange(len(entry), device=DEVICE) - token_offsets[entry]
    weights = (matrix.values[entry] - repeat).clamp(max=1)
    return DeviceMatrix(matrix.words, token_offsets[matrix.indptr], matrix.indices[entry], weights)


@triton.jit(do_not_specialize=["n_docs", "max_entries"])
def _predict_short_documents(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    n_entries: tl.tensor,
    topics: tl.tensor,
    prior: tl.tensor,
    nodes: tl.tensor,
    weights: tl.tensor,
    width: tl.tensor,
    topic_counts: tl.tensor,
    max_entries: tl.tensor,
    responsibilities: tl.tensor,
    slopes: tl.tensor,
    revised: tl.tensor,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Blend each document's posterior counts into its row of `topic_counts`, which holds CVB0's.

    `responsibilities`, `slopes` and `revised` are buffers in which each active document has
    `max_entries` rows from its `slot`.
    """
    k, lane = tl.arange(0, TOPICS), tl.arange(0, TILE)[None, :]
    in_width = (k < width)[None, None, :]
    alpha = tl.load(prior + k, k < width, 0.0)
    slot = (tl.program_id(0) * DOCS + tl.arange(0, DOCS)) * max_entries
    for start in range(tl.program_id(0) * DOCS, n_docs, tl.num_programs(0) * DOCS):
        doc, first_entry, n_tokens, is_valid = load_documents(order, n_docs, indptr, start, DOCS)
        length = tl.zeros((DOCS,), tl.float32)
        for offset in range(0, tl.max(n_tokens), TILE):
            mask = offset + lane < n_tokens[:, None]
            length += tl.sum(tl.load(values + first_entry[:, None] + offset + lane, mask, 0.0), 1)
        initial_mean = alpha[None, :] * (1 + length / tl.sum(alpha))[:, None]
        absent = _propagate_beliefs(
            first_entry, n_tokens, indices, values, words, topics, initial_mean, nodes, weights,
            responsibilities, slopes, slot, width, k, DOCS, TILE,
        )  # fmt: skip

        pending_counts, presence = tl.zeros((DOCS, TOPICS), tl.float32), 1 - absent
        for offset in range(0, tl.max(n_tokens), TILE):
            mask, row = offset + lane < n_tokens[:, None], slot[:, None] + offset + lane
            responsibility = load_rows(responsibilities, row, mask, width, k)
            offsets = row[:, :, None] * width + k[None, None, :]
            tl.store(revised + offsets, responsibility, mask[:, :, None] & in_width)
            pending_counts += tl.sum(responsibility, 1)
            presence = tl.maximum(presence, tl.max(responsibility, 1))
        tl.debug_barrier()

        # Consider reassigning each topic above `MIN_REASSIGNMENT_COUNT`, in descending order.
        while tl.max(pending_counts) > MIN_REASSIGNMENT_COUNT:
            topic = tl.argmax(pending_counts, 1)
            is_topic = k[None, :] == topic[:, None]
            weight = tl.minimum(tl.max(pending_counts, 1) / MIN_REASSIGNMENT_COUNT - 1, 1.0)
            n_active_tokens = tl.where(weight > 0, n_tokens, 0)
            topic_presence = tl.maximum(tl.sum(tl.where(is_topic, presence, 0.0), 1), MIN_WEIGHT)
            odds = alpha[None, :] / tl.sum(tl.where(is_topic, alpha[None, :], 0.0), 1)[:, None]
            log_odds = tl.log(tl.maximum(odds, MIN_WEIGHT))
            for offset in range(0, tl.max(n_active_tokens), TILE):
                mask, row = offset + lane < n_active_tokens[:, None], slot[:, None] + offset + lane
                word = tl.load(words + first_entry[:, None] + offset + lane, mask, 0)
                outside, inside = _compute_group_membership(
                    word, row, mask, topic, topic_presence, topics, responsibilities, width, k
                )
                log_odds += tl.sum(tl.log(outside + inside), 1)
            odds = tl.minimum(tl.exp(log_odds), MAX_ODDS) * (topic_presence * weight)[:, None]
            for offset in range(0, tl.max(n_active_tokens), TILE):
                mask, row = offset + lane < n_active_tokens[:, None], slot[:, None] + offset + lane
                word = tl.load(words + first_entry[:, None] + offset + lane, mask, 0)
                outside, inside = _compute_group_membership(
                    word, row, mask, topic, topic_presence, topics, responsibilities, width, k
                )
                responsibility = odds[:, None, :] * (inside / (outside + inside))
                responsibility = tl.maximum(responsibility, load_rows(revised, row, mask, width, k))
                offsets = row[:, :, None] * width + k[None, None, :]
                tl.store(revised + offsets, responsibility, mask[:, :, None] & in_width)
            tl.debug_barrier()
            pending_counts = tl.where(is_topic, 0.0, pending_counts)

        posterior_counts = tl.zeros((DOCS, TOPICS), tl.float32)
        for offset in range(0, tl.max(n_tokens), TILE):
            mask, row = offset + lane < n_tokens[:, None], slot[:, None] + offset + lane
            responsibility = load_rows(revised, row, mask, width, k)
            token_weight = tl.load(values + first_entry[:, None] + offset + lane, mask, 0.0)
            scale = token_weight / tl.maximum(tl.sum(responsibility, 2), MIN_WEIGHT)
            posterior_counts += tl.sum(responsibility * scale[:, :, None], 1)

        effective_length = tl.maximum(length, tl.load(n_entries + doc, is_valid, 0).to(tl.float32))
        excess_length = effective_length - BELIEF_PROPAGATION_MAX_TOKENS
        cvb0_weight = excess_length / (CVB0_MIN_TOKENS - BELIEF_PROPAGATION_MAX_TOKENS)
        cvb0_weight = tl.minimum(tl.maximum(cvb0_weight, 0.0), 1.0)[:, None]
        row_pointers = topic_counts + doc[:, None] * width + k[None, :]
        store_mask = (n_tokens > 0)[:, None] & (k < width)[None, :]
        cvb0_counts = tl.load(row_pointers, store_mask, 0.0)
        blend = cvb0_counts * cvb0_weight + posterior_counts * (1 - cvb0_weight)
        tl.debug_barrier()  # All threads must finish reading the row and the buffers.
        tl.store(row_pointers, blend, store_mask)


@triton.jit
def _propagate_beliefs(
    first_entry: tl.tensor,
    n_tokens: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    topics: tl.tensor,
    initial_mean: tl.tensor,
    nodes: tl.tensor,
    weights: tl.tensor,
    responsibilities: tl.tensor,
    slopes: tl.tensor,
    slot: tl.tensor,
    width: tl.tensor,
    k: tl.tensor,
    DOCS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Store each token's responsibilities. Return P(topic is absent), of shape (DOCS, TOPICS)."""
    node = tl.arange(0, TILE)[None, :, None]
    in_rule = (node <= MAX_NODES) & (k < width)[None, None, :]
    is_quadrature_node = (node >= 1) & (node <= MAX_NODES)
    node_value = tl.load(nodes + node * width + k[None, None, :], in_rule, 1.0)
    weight = tl.load(weights + node * width + k[None, None, :], in_rule, 1.0)
    weight += tl.zeros((DOCS, 1, 1), tl.float32)
    for round_index in range(N_ROUNDS + 1):  # in round 0 the factors come from the prior alone
        for token in range(tl.max(n_tokens)):
            is_valid = token < n_tokens
            mask = is_valid[:, None] & (k < width)[None, :]
            offsets = (slot + token)[:, None] * width + k[None, :]
            entry = first_entry + token
            _block_word, word, token_weight = load_entries(entry, is_valid, indices, values, words)
            row_pointers = topics + word.to(tl.int64)[:, None] * width
            probability = tl.load(row_pointers + k[None, :], mask, 0.0)
            responsibility = tl.load(responsibilities + offsets, mask & (round_index > 0), 0.0)
            slope = tl.load(slopes + offsets, mask & (round_index > 0), 0.0)
            intercept = tl.maximum(1 - responsibility, MIN_FACTOR)
            cavity_weight = weight / (intercept[:, None, :] + slope[:, None, :] * node_value)
            cavity_weight /= tl.sum(tl.where(is_quadrature_node, cavity_weight, 0.0), 1)[:, None, :]
            mean = tl.sum(tl.where(is_quadrature_node, cavity_weight * node_value, 0.0), 1)
            mean = tl.where(round_index > 0, mean, initial_mean)

            scale = token_weight / tl.maximum(tl.sum(probability * mean, 1), MIN_WEIGHT)
            slope = probability * scale[:, None]
            responsibility = slope * mean
            intercept = tl.maximum(1 - responsibility, MIN_FACTOR)
            updated = cavity_weight * (intercept[:, None, :] + slope[:, None, :] * node_value)
            weight = tl.where(is_valid[:, None, None], tl.maximum(updated, MIN_WEIGHT), weight)
            tl.debug_barrier()  # All threads must read a factor before it is overwritten.
            tl.store(responsibilities + offsets, responsibility, mask)
            tl.store(slopes + offsets, slope, mask)
        tl.debug_barrier()
    return tl.sum(tl.where(node == 0, weight, 0.0), 1)


@triton.jit
def _compute_group_membership(
    word: tl.tensor,
    row: tl.tensor,
    mask: tl.tensor,
    topic: tl.tensor,
    presence: tl.tensor,
    topics: tl.tensor,
    responsibilities: tl.tensor,
    width: tl.tensor,
    k: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Compute a tile of tokens' weights outside `topic`'s group, and inside it under each topic."""
    inside = tl.load(responsibilities + row * width + topic[:, None], mask, 0.0) / presence[:, None]
    probability = tl.load(topics + word.to(tl.int64) * width + topic[:, None], mask, 1.0)
    inside_scale = inside / tl.maximum(probability, MIN_WEIGHT)
    inside_weight = load_rows(topics, word, mask, width, k) * inside_scale[:, :, None]
    return tl.maximum(1 - inside, MIN_FACTOR)[:, :, None], inside_weight
