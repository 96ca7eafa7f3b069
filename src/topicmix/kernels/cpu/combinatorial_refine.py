"""The combinatorial model's Refine step: move all of a document's tokens in one topic to another.

With f(x) = x log x, the objective is the sum of f over the topic totals, minus its sum over the
word-topic counts, plus a penalty for each topic that a document uses. A "group" is a document's
entries in one topic, and an "increment" is the increase of f when tokens are added to a count.

Blocks propose moves in parallel, in float32, against the same counts. The moves are then rechecked
in float64 and applied in order, so the objective never increases.
"""

import math
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import (
    argmin,
    broadcast_scalar,
    load,
    log,
    maximum,
    reduce_min,
    reduce_sum,
    select_less,
    store,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.layout import SIMD_WIDTH, Block, allocate_table, to_table

_ONE = np.float32(1)
# These replace zero as a divisor or as the argument of a logarithm.
_MIN_DIVISOR, _MIN_COUNT, _MIN_TOPIC_TOTAL = 1e-20, 1e-12, 1e-300
_MIN_GAIN = 1e-9  # A smaller gain may be rounding error.

# The rows of `_Workspace.by_topic`: the objective's change if the current group joined each topic,
# and its initial value, which is zero, or infinite in the padding.
_CHANGE, _INITIAL_CHANGE = range(2)
# The rows of `_Workspace.by_entry`: the word's count in the group's topic, and the entry's count.
_WORD_TOPIC_COUNT, _ENTRY_COUNT = range(2)


class Moves(NamedTuple):
    """All the groups of the documents with at least one proposed move.

    docs              (n_groups,), ascending
    sources, targets  (n_groups,): the current and proposed topics; equal if there is no move
    indptr            (n_groups + 1,): a group without a move has no entries
    words, counts     (n_entries,): each entry's corpus word and count
    """

    docs: Array
    sources: Array
    targets: Array
    indptr: Array
    words: Array
    counts: Array


class _Workspace(NamedTuple):
    """Preallocated buffers for `_find_best_moves`."""

    unit_increments: Array  # (n_block_words, width): the increment for one token
    by_topic: Array
    by_entry: Array


def propose_moves(
    block: Block, counts: Array, topic_totals: Array, n_topics: int, penalty: float
) -> Moves:
    """Find each group's best move for `apply_moves`, assuming that no other group moves.

    `counts` holds the corpus's word-topic counts, of shape (n_words, width), and `topic_totals` its
    column sums, of shape (1, width).
    """
    max_entries = int(np.diff(block.indptr).max(initial=0))
    workspace = _Workspace(
        unit_increments=allocate_table(len(block.words), n_topics),
        by_topic=to_table(np.zeros((2, n_topics)), np.inf),
        by_entry=allocate_table(2, max_entries + SIMD_WIDTH),
    )
    _compute_unit_increments(block.words, counts, workspace.unit_increments)

    capacity = len(block.indices) + 1  # At worst, each entry is a group that moves.
    docs, indptr = (np.empty(capacity, np.int64) for _ in range(2))
    sources, targets, words = (np.empty(capacity, np.int32) for _ in range(3))
    moves = Moves(docs, sources, targets, indptr, words, np.empty(capacity, np.float32))
    n_groups = _find_best_moves(block, counts, topic_totals, float(penalty), workspace, moves)
    n_entries = indptr[n_groups]
    lengths = n_groups, n_groups, n_groups, n_groups + 1, n_entries, n_entries
    # Copies, unlike views, release the unused capacity.
    return Moves(*(array[:length].copy() for array, length in zip(moves, lengths, strict=True)))


@kernel
def _find_best_moves(
    block: Block, counts: Array, totals: Array, penalty: float, workspace: _Workspace, moves: Moves
) -> int:
    """Fill `moves`, and return its number of groups."""
    unit_increments, by_topic, by_entry = workspace
    docs, sources, targets, indptr, words, values = moves
    width = counts.shape[1]
    # A group is a linked list: `heads` has each topic's latest entry, and `links` the one before.
    heads, links = np.full(width, -1), np.empty(by_entry.shape[1], np.int64)
    n_groups = indptr[0] = 0
    for doc in range(len(block.indptr) - 1):
        # List the document's groups, at the indices `first_group` to `end_group - 1`.
        first_group = end_group = n_groups
        entry_slice = slice(block.indptr[doc], block.indptr[doc + 1])
        topics = block.topics[entry_slice]
        indices = block.indices[entry_slice]
        entry_counts = block.values[entry_slice]
        for entry in range(len(topics)):
            topic = topics[entry]
            if heads[topic] < 0:
                docs[end_group], sources[end_group] = doc, topic
                end_group += 1
            links[entry], heads[topic] = heads[topic], entry

        for group in range(first_group, end_group):
            # Copy the group's entries, and subtract their words' increments in each topic.
            source, start, n_entries = sources[group], indptr[group], 0
            entry, group_total = heads[source], np.float32(0)
            for k in range(0, width, SIMD_WIDTH):
                store(by_topic, _CHANGE, k, load(by_topic, _INITIAL_CHANGE, k))
            while entry >= 0:
                block_word, count = indices[entry], entry_counts[entry]
                word = words[start + n_entries] = block.words[block_word]
                values[start + n_entries] = by_entry[_ENTRY_COUNT, n_entries] = count
                by_entry[_WORD_TOPIC_COUNT, n_entries] = counts[word, source]
                for k in range(0, width, SIMD_WIDTH):
                    if count == 1:
                        increment = load(unit_increments, block_word, k)
                    else:
                        increment = _compute_lane_increments(load(counts, word, k), count)
                    store(by_topic, _CHANGE, k, load(by_topic, _CHANGE, k) - increment)
                group_total += count
                n_entries += 1
                entry = links[entry]

            # The cost of not moving is that of leaving `source` and rejoining it.
            remaining_total = broadcast_scalar(max(totals[0, source] - group_total, 0))
            source_cost = reduce_min(_compute_lane_increments(remaining_total, group_total))
            source_cost -= _sum_removal_increments(by_entry, n_entries)
            for k in range(0, width, SIMD_WIDTH):
                increment = _compute_lane_increments(load(totals, 0, k), group_total)
                store(by_topic, _CHANGE, k, load(by_topic, _CHANGE, k) + increment)
            for other_group in range(first_group, end_group):  # Merging two groups saves a penalty.
                by_topic[_CHANGE, sources[other_group]] -= penalty
            by_topic[_CHANGE, source] = np.inf
            target = argmin(by_topic, _CHANGE)
            targets[group] = target if by_topic[_CHANGE, target] < source_cost else source
            indptr[group + 1] = start if targets[group] == source else start + n_entries

        for group in range(first_group, end_group):
            heads[sources[group]] = -1
        if indptr[end_group] > indptr[first_group]:  # Otherwise the next document overwrites them.
            n_groups = end_group
    return n_groups


@kernel
def _compute_unit_increments(words: Array, counts: Array, out: Array) -> None:
    """Precompute each word's increment for a count of 1, which most entries have."""
    for block_word in range(len(words)):
        for k in range(0, counts.shape[1], SIMD_WIDTH):
            increments = _compute_lane_increments(load(counts, words[block_word], k), _ONE)
            store(out, block_word, k, increments)


@helper
def _sum_removal_increments(by_entry: Array, n_entries: int) -> float:
    """Sum the increments that removing the current group from its topic would reverse."""
    store(by_entry, _ENTRY_COUNT, n_entries, broadcast_scalar(0))  # pads the last vector of entries
    change = broadcast_scalar(0)
    for i in range(0, n_entries, SIMD_WIDTH):
        count = load(by_entry, _ENTRY_COUNT, i)
        remaining = maximum(load(by_entry, _WORD_TOPIC_COUNT, i) - count, 0)
        increments = _compute_lane_increments(remaining, maximum(count, _MIN_COUNT))
        change += select_less(0, count, increments, 0)
    return reduce_sum(change)


@helper
def _compute_lane_increments(n: Lanes, count: float) -> Lanes:
    """Compute `_compute_increment` in each lane."""
    ratio = count / maximum(n, _MIN_DIVISOR)
    # The second term of `log1p` compensates for the rounding error of `ratio + 1`.
    rounded = ratio + _ONE
    log1p = log(rounded) + (ratio - (rounded - _ONE)) / rounded
    return log(n + count) * count + n * log1p


@kernel
def apply_moves(
    moves: Moves, counts: Array, topic_totals: Array, penalty: float
) -> tuple[float, int]:
    """Apply, in order, the proposed moves that still lower the objective.

    The float64 `counts` (n_words, width) and `topic_totals` (width,) are updated in place, and a
    rejected move's target is reset to its source. Returns the change in the objective, and the
    number of groups merged into another group of their document.
    """
    last_doc_using = np.full(len(topic_totals), -1)  # the last document known to use each topic
    last_doc_joining = np.full(len(topic_totals), -1)  # the last one that moved a group into it
    total_change, n_merged = 0.0, 0
    for group in range(len(moves.docs)):
        doc, source, target = moves.docs[group], moves.sources[group], moves.targets[group]
        if group == 0 or doc != moves.docs[group - 1]:  # Record a new document's topics.
            other_group = group
            while other_group < len(moves.docs) and moves.docs[other_group] == doc:
                last_doc_using[moves.sources[other_group]] = doc
                other_group += 1
        moves.targets[group] = source
        # The proposal is stale if another group has joined `source`.
        if target == source or last_doc_joining[source] == doc:
            continue
        group_total = 0.0
        change = -penalty if last_doc_using[target] == doc else 0.0
        for i in range(moves.indptr[group], moves.indptr[group + 1]):
            word, count = moves.words[i], np.float64(moves.counts[i])
            change += _compute_increment(counts[word, source] - count, count)
            change -= _compute_increment(counts[word, target], count)
            group_total += count
        added = _compute_increment(topic_totals[target], group_total)
        change += added - _compute_increment(topic_totals[source] - group_total, group_total)
        if change > -_MIN_GAIN:
            continue
        for i in range(moves.indptr[group], moves.indptr[group + 1]):
            counts[moves.words[i], source] -= moves.counts[i]
            counts[moves.words[i], target] += moves.counts[i]
        topic_totals[source] -= group_total
        topic_totals[target] += group_total
        total_change += change
        n_merged += last_doc_using[target] == doc
        last_doc_using[source], last_doc_using[target], last_doc_joining[target] = -1, doc, doc
        moves.targets[group] = target
    return total_change, n_merged


@helper
def _compute_increment(n: float, count: float) -> float:
    """Compute f(n + count) - f(n) without cancellation for large `n`."""
    if n <= 0:
        return count * math.log(count)
    return count * math.log(n + count) + n * math.log1p(count / n)


@kernel
def round_counts(exact_counts: Array, counts: Array) -> None:
    """Copy float64 `exact_counts` to float32 `counts`, clipping negative rounding errors to 0."""
    for word in range(len(exact_counts)):
        for k in range(exact_counts.shape[1]):
            counts[word, k] = max(exact_counts[word, k], 0)


@kernel
def compute_entropy(counts: Array) -> float:
    """Compute the objective without penalties, `-sum(counts * log(counts / totals))`, in nats."""
    topic_totals, objective = np.zeros(counts.shape[1]), 0.0
    for word in range(len(counts)):
        for k in range(counts.shape[1]):
            count = np.float64(counts[word, k])
            if count > 0:
                topic_totals[k] += count
                objective -= count * math.log(count)
    for k in range(len(topic_totals)):
        objective += topic_totals[k] * math.log(max(topic_totals[k], _MIN_TOPIC_TOTAL))
    return objective
