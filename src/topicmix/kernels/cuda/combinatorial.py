"""The combinatorial model's assignment steps, as in `cpu/combinatorial.py`.

The opening times of all closed topics are solved simultaneously.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import KernelInterface

from topicmix.arrays import Array
from topicmix.kernels import cpu
from topicmix.kernels.cpu.combinatorial_refine import Moves
from topicmix.kernels.cuda.device import (
    DeviceBlock,
    allocate_zeros,
    choose_launch_config,
    copy_to_device,
    download_block,
    launch_kernel,
    load_documents,
    load_entries,
    load_rows,
    to_device_block,
)
from topicmix.kernels.layout import Block, Statistics, pad_topic_count

_INFINITY = tl.constexpr(float("inf"))
_EXTRA_PRECISION = 2**20  # `count_assignments` sums in int64, so it can use larger scales.


def assign_topics_greedy(block: Block, costs: Tensor, penalties: Array) -> DeviceBlock:
    """Assign each entry a topic by Algorithm 1, as in `cpu.assign_topics_greedy`."""
    device_block = to_device_block(block)
    best_costs = torch.full_like(device_block.matrix.values, np.inf)
    return _launch_assignment(_assign_greedy, device_block, costs, penalties, best_costs)


def assign_topics_basic(block: Block, costs: Tensor, penalties: Array) -> DeviceBlock:
    """Assign each entry in turn its minimum-cost topic, as in `cpu.assign_topics_basic`."""
    return _launch_assignment(_assign_basic, to_device_block(block), costs, penalties)


def count_assignments(block: Block, n_topics: int) -> Statistics:
    """Compute word-topic counts as in `cpu.count_assignments`, in deterministic fixed point."""
    matrix, topics, _ = to_device_block(block)
    width, scales = pad_topic_count(n_topics), matrix.fixed_point_scales.double() * _EXTRA_PRECISION
    counts = allocate_zeros(len(matrix.words), width, dtype=torch.int64)
    quantized_values = (matrix.values * scales[matrix.indices]).round().long()
    counts.view(-1).index_add_(0, matrix.indices.long() * width + topics, quantized_values)
    n_used_topics = len((matrix.compute_entry_docs().long() * width + topics).unique())
    table = (counts / scales[:, None]).float()
    return Statistics(matrix.words, table, np.array([n_used_topics], float))


def propose_moves(
    block: Block, counts: Array, topic_totals: Array, n_topics: int, penalty: float
) -> Moves:
    """Download the block and call `cpu.propose_moves`: Refine is sequential, so it uses the CPU."""
    return cpu.propose_moves(download_block(block), counts, topic_totals, n_topics, penalty)


def _launch_assignment(
    kernel: KernelInterface, block: DeviceBlock, costs: Tensor, penalties: Array, *buffers: Tensor
) -> DeviceBlock:
    """Launch `_assign_greedy` or `_assign_basic`, and return the block with its new topics."""
    matrix, config = block.matrix, choose_launch_config(costs.shape[1], len(block.matrix))
    assigned = allocate_zeros(len(matrix.indices), dtype=torch.int32)
    inputs = *matrix.kernel_arguments, costs, copy_to_device(penalties), costs.shape[1]
    grid = (triton.cdiv(len(matrix), config["DOCS"]),)
    launch_kernel(kernel, grid, *inputs, assigned, *buffers, **config)
    return block._replace(topics=assigned)


@triton.jit(do_not_specialize=["n_docs"])
def _assign_greedy(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    costs: tl.tensor,
    penalties: tl.tensor,
    width: tl.tensor,
    assigned: tl.tensor,
    best_costs: tl.tensor,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fill `assigned` by Algorithm 1. Entries with `best_costs` up to `current_time` are final."""
    k, lane = tl.arange(0, TOPICS), tl.arange(0, TILE)[None, :]
    position = tl.program_id(0) * DOCS
    _doc, first_entry, n_entries, _is_valid = load_documents(order, n_docs, indptr, position, DOCS)
    opening_time = tl.full((DOCS, TOPICS), _INFINITY, tl.float32)
    penalty = tl.minimum(opening_time, tl.load(penalties + k, k < width, _INFINITY)[None, :])
    current_time = tl.full((DOCS,), -_INFINITY, tl.float32)
    while tl.max(n_entries) > 0:
        previous_time, min_best_cost = tl.full((DOCS, TOPICS), _INFINITY, tl.float32), current_time
        iteration = 0
        while iteration >= 0:  # Newton's method. `iteration` becomes -1 once no time decreases.
            cost_sum = penalty
            count_sum = tl.zeros_like(penalty)
            saving_sum = tl.zeros_like(penalty)
            min_best_cost = tl.full((DOCS,), _INFINITY, tl.float32)
            for offset in range(0, tl.max(n_entries), TILE):
                entry = first_entry[:, None] + offset + lane
                in_document = offset + lane < n_entries[:, None]
                best_cost = tl.load(best_costs + entry, in_document, -_INFINITY)
                mask = best_cost > current_time[:, None]
                _block_word, word, count = load_entries(entry, mask, indices, values, words)
                cost = load_rows(costs, word, mask, width, k)
                active_count = tl.where(cost <= opening_time[:, None, :], count[:, :, None], 0.0)
                cost_sum = cost_sum + tl.sum(active_count * cost, 1)
                count_sum = count_sum + tl.sum(active_count, 1)
                saving = tl.maximum(best_cost[:, :, None] - cost, 0.0)
                saving_sum += tl.sum(saving * count[:, :, None], 1)
                tile_min = tl.min(tl.where(mask, best_cost, _INFINITY), 1)
                min_best_cost = tl.minimum(min_best_cost, tile_min)
            penalty = tl.where(saving_sum < penalty, _INFINITY, penalty)  # these can never open
            can_open = (count_sum > 0) & (penalty < _INFINITY)
            estimate = tl.minimum(cost_sum / count_sum, previous_time)
            opening_time = tl.where(can_open, estimate, previous_time)
            has_decreased = tl.max(tl.where(opening_time < previous_time, 1, 0))
            iteration = tl.where((iteration == 0) | (has_decreased > 0), iteration + 1, -1)
            previous_time = opening_time

        next_time, topic = tl.min(opening_time, 1), tl.argmin(opening_time, 1)
        is_opening = next_time < min_best_cost
        for start in range(0, tl.max(tl.where(is_opening, n_entries, 0)), TILE):
            entry = first_entry[:, None] + start + lane
            is_candidate = is_opening[:, None] & (start + lane < n_entries[:, None])
            best_cost = tl.load(best_costs + entry, is_candidate, -_INFINITY)
            mask = best_cost > current_time[:, None]
            _block_word, word, _count = load_entries(entry, mask, indices, values, words)
            cost_pointers = costs + word.to(tl.int64) * width + topic[:, None]
            topic_cost = tl.load(cost_pointers, mask, _INFINITY)
            tl.store(assigned + entry, topic[:, None] + 0 * lane, topic_cost < best_cost)
            tl.debug_barrier()  # All threads must read a best cost before it is overwritten.
            tl.store(best_costs + entry, topic_cost, topic_cost < best_cost)
        tl.debug_barrier()
        penalty = tl.where(is_opening[:, None] & (k[None, :] == topic[:, None]), _INFINITY, penalty)
        current_time = tl.maximum(current_time, next_time)
        n_entries = tl.where(next_time < _INFINITY, n_entries, 0)


@triton.jit(do_not_specialize=["n_docs"])
def _assign_basic(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    costs: tl.tensor,
    penalties: tl.tensor,
    width: tl.tensor,
    assigned: tl.tensor,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fill `assigned` by Basic. A topic's penalty is zero once the document uses it."""
    k = tl.arange(0, TOPICS)[None, :]
    position = tl.program_id(0) * DOCS
    _doc, first_entry, n_entries, _is_valid = load_documents(order, n_docs, indptr, position, DOCS)
    penalty = tl.zeros((DOCS, TOPICS), tl.float32) + tl.load(penalties + k, k < width, _INFINITY)
    for i in range(tl.max(n_entries)):
        entry = first_entry + i
        _block_word, word, _count = load_entries(entry, i < n_entries, indices, values, words)
        cost = tl.load(costs + word.to(tl.int64)[:, None] * width + k, k < width, 0.0)
        topic = tl.argmin(cost + penalty, 1)
        tl.store(assigned + first_entry + i, topic, i < n_entries)
        penalty = tl.where(k == topic[:, None], 0.0, penalty)
