"""The combinatorial model's assignment steps: greedy (Word, Algorithm 1 of the paper) and Basic.

Each entry of a document gets one topic. A token costs `-log p(word | topic)`, and a document incurs
a penalty for each topic that it uses ("opens", as in facility location). Algorithm 1 repeatedly
chooses the topic and the set of unassigned tokens with the minimum cost per token, including the
penalty.

That minimum never decreases, so it is treated as a time, and no sorting is needed. An entry is
final when the time reaches its cost in the best open topic. A closed topic opens at the time `t` at
which `sum(count * max(0, t - cost))` over the pending entries equals the penalty. Only the earliest
opening time matters. So Newton's method runs on one time for all topics, and one pass rejects
`SIMD_WIDTH` topics that cannot improve on it.
"""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import (
    argmin,
    broadcast_scalar,
    find_first_le,
    load,
    log,
    maximum,
    minimum,
    reduce_min,
    select_less,
    store,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.layout import SIMD_WIDTH, Block, Statistics, allocate_table

_INFINITY = np.float32(np.inf)

# The rows of the workspace. The penalty is the current document's cost of opening each topic.
_OPENING_TIME, _PENALTY = 0, 1


def assign_topics_greedy(block: Block, costs: Array, penalties: Array) -> Block:
    """Return `block` with each entry's topic set by Algorithm 1.

    `costs` is finite, of shape (n_words, width). `penalties` is (1, width), padded with infinity.
    """
    max_entries = int(np.diff(block.indptr).max(initial=0))
    workspace = allocate_table(2, costs.shape[1])
    return block._replace(topics=_assign_greedy(block, costs, penalties, workspace, max_entries))


@kernel
def _assign_greedy(
    block: Block, costs: Array, penalties: Array, workspace: Array, max_entries: int
) -> Array:
    """Return each entry's topic by Algorithm 1. No document has more than `max_entries` entries."""
    width = costs.shape[1]
    assignments = np.empty(len(block.indices), np.int32)
    # For each pending entry: its index in the block, word, count, and cost in its best open topic.
    entries, words = np.empty(max_entries, np.int64), np.empty(max_entries, np.uint32)
    counts, best_costs = np.empty(max_entries, np.float32), np.empty(max_entries, np.float32)
    lower_bounds = np.empty(width // SIMD_WIDTH, np.float32)
    for doc in range(len(block.indptr) - 1):
        n_pending = block.indptr[doc + 1] - block.indptr[doc]
        for i in range(n_pending):
            entry = block.indptr[doc] + i
            entries[i], words[i] = entry, block.words[block.indices[entry]]
            counts[i], best_costs[i] = block.values[entry], _INFINITY
        for k in range(0, width, SIMD_WIDTH):
            store(workspace, _PENALTY, k, load(penalties, 0, k))
            lower_bounds[k // SIMD_WIDTH] = -_INFINITY
        # A literal 0 would make Numba compile a second specialization of `_find_next_opening`.
        min_best_cost, topic = _INFINITY, np.intp(0)
        while n_pending:
            time, topic = _find_next_opening(
                costs, words[:n_pending], counts, best_costs, workspace, lower_bounds, topic
            )
            if time == _INFINITY:  # No other topic opens, so every assignment is final.
                break
            # If an entry becomes final before `time`, the opening time is stale. The topic then
            # stays closed, and the next iteration recomputes the time without that entry.
            if time < min_best_cost:
                workspace[_PENALTY, topic] = _INFINITY
                for i in range(n_pending):
                    cost, entry = costs[words[i], topic], entries[i]
                    assignments[entry] = topic if cost < best_costs[i] else assignments[entry]
                    best_costs[i] = min(cost, best_costs[i])
            # Remove the final entries. The copy is unconditional, to avoid branch mispredictions.
            n_remaining, min_best_cost = 0, _INFINITY
            for i in range(n_pending):
                best_cost = best_costs[i]
                entries[n_remaining], words[n_remaining] = entries[i], words[i]
                counts[n_remaining], best_costs[n_remaining] = counts[i], best_cost
                n_remaining += best_cost > time
                min_best_cost = min(min_best_cost, best_cost if best_cost > time else _INFINITY)
            n_pending = n_remaining
    return assignments


@helper
def _find_next_opening(
    costs: Array,
    words: Array,
    counts: Array,
    best_costs: Array,
    workspace: Array,
    lower_bounds: Array,
    previous_topic: int,
) -> tuple[np.float32, int]:
    """Find the earliest opening time of any closed topic, and that topic.

    `lower_bounds` bounds the opening times of each vector of `SIMD_WIDTH` topics. Opening times
    only increase as entries become final, so the bounds stay valid between calls. The search starts
    at the vector of `previous_topic`.
    """
    min_time, topic, n_vectors = _INFINITY, previous_topic, len(lower_bounds)
    for offset in range(n_vectors):
        vector = offset + previous_topic // SIMD_WIDTH
        if vector >= n_vectors:  # faster than a modulo
            vector -= n_vectors
        if not lower_bounds[vector] < min_time:
            continue
        k = vector * SIMD_WIDTH
        penalty, time = load(workspace, _PENALTY, k), min_time
        if best_costs[0] < _INFINITY:  # some topic is open already
            penalty = _mask_unprofitable_topics(costs, k, words, counts, best_costs, penalty)
            store(workspace, _PENALTY, k, penalty)
            if not reduce_min(penalty) < _INFINITY:
                lower_bounds[vector] = _INFINITY
                continue
            time = min_time if min_time < _INFINITY else lower_bounds[vector]
        while True:  # Newton's method, until no estimate improves on `min_time`
            estimates = _estimate_opening_times(costs, k, words, counts, penalty, time)
            if reduce_min(estimates) < min_time:
                min_time, topic = reduce_min(estimates), k
                store(workspace, _OPENING_TIME, 0, estimates)
            if time == min_time:
                break
            time = min_time
        lower_bounds[vector] = min_time
    return min_time, topic + find_first_le(load(workspace, _OPENING_TIME, 0), min_time)


@helper
def _estimate_opening_times(
    costs: Array, k: int, words: Array, counts: Array, penalty: Lanes, time: float
) -> Lanes:
    """Estimate the opening times of `SIMD_WIDTH` topics from `k`, by a Newton step from `time`.

    The defining sum is convex in time, so each estimate is an upper bound.
    """
    # Two alternating sets of accumulators hide the latency of the additions.
    cost_sum = penalty
    count_sum = other_cost_sum = other_count_sum = broadcast_scalar(0)
    for i in range(len(words)):
        cost = load(costs, words[i], k)
        count = select_less(time, cost, 0, counts[i])
        cost_sum, other_cost_sum = other_cost_sum, cost_sum + count * cost
        count_sum, other_count_sum = other_count_sum, count_sum + count
    # Where no token contributes and the penalty is zero, `minimum` turns 0 / 0 into infinity.
    return minimum((cost_sum + other_cost_sum) / (count_sum + other_count_sum), _INFINITY)


@helper
def _mask_unprofitable_topics(
    costs: Array, k: int, words: Array, counts: Array, best_costs: Array, penalty: Lanes
) -> Lanes:
    """Return the penalties, set to infinity for topics that would save less than their penalty."""
    saving_sum, other_saving_sum = broadcast_scalar(0), broadcast_scalar(0)
    for i in range(len(words)):
        saving = maximum(best_costs[i] - load(costs, words[i], k), 0)
        saving_sum, other_saving_sum = other_saving_sum, saving_sum + saving * counts[i]
    return select_less(saving_sum + other_saving_sum, penalty, _INFINITY, penalty)


def assign_topics_basic(block: Block, costs: Array, penalties: Array) -> Block:
    """Like `assign_topics_greedy`, but give each entry in turn one token's minimum-cost topic."""
    workspace = allocate_table(2, costs.shape[1])
    return block._replace(topics=_assign_basic(block, costs, penalties, workspace))


@kernel
def _assign_basic(block: Block, costs: Array, penalties: Array, workspace: Array) -> Array:
    """Return each entry's topic by Basic. A topic's penalty is zero once the document uses it."""
    assignments = np.empty(len(block.indices), np.int32)
    for doc in range(len(block.indptr) - 1):
        for k in range(0, costs.shape[1], SIMD_WIDTH):
            store(workspace, _PENALTY, k, load(penalties, 0, k))
        for entry in range(block.indptr[doc], block.indptr[doc + 1]):
            word = block.words[block.indices[entry]]
            for k in range(0, costs.shape[1], SIMD_WIDTH):
                cost = load(costs, word, k) + load(workspace, _PENALTY, k)
                store(workspace, _OPENING_TIME, k, cost)
            assignments[entry] = argmin(workspace, _OPENING_TIME)
            workspace[_PENALTY, assignments[entry]] = 0
    return assignments


def count_assignments(block: Block, n_topics: int) -> Statistics:
    """Compute a block's word-topic counts. The one sum counts the used (document, topic) pairs."""
    counts = allocate_table(len(block.words), n_topics)
    n_used_topics = _accumulate_assignments(block, counts)
    return Statistics(block.words, counts, np.array([n_used_topics], float))


@kernel
def _accumulate_assignments(block: Block, counts: Array) -> int:
    """Add each entry to `counts`, and return the number of (document, topic) pairs in use."""
    last_doc_by_topic = np.full(counts.shape[1], -1)
    n_used_topics = 0
    for doc in range(len(block.indptr) - 1):
        for entry in range(block.indptr[doc], block.indptr[doc + 1]):
            topic = block.topics[entry]
            counts[block.indices[entry], topic] += block.values[entry]
            n_used_topics += last_doc_by_topic[topic] != doc
            last_doc_by_topic[topic] = doc
    return n_used_topics


@kernel
def compute_word_costs(counts: Array, smoothing: float, topic_totals: Array, costs: Array) -> None:
    """Set `costs` to `-log((counts + smoothing) / topic_totals)`.

    `counts` and `costs` have shape (n_words, width). `topic_totals` has shape (1, width), and
    includes the smoothing.
    """
    for word in range(len(counts)):
        for k in range(0, counts.shape[1], SIMD_WIDTH):
            cost = log(load(topic_totals, 0, k) / (load(counts, word, k) + smoothing))
            store(costs, word, k, cost)
