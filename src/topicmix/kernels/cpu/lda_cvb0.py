"""LDA's update of one document by CVB0 (zero-order collapsed variational Bayes).

An entry's responsibilities are the probabilities that its tokens belong to each topic. CVB0 sets
them, entry by entry, in proportion to `p(word | topic) * (alpha + the document's other tokens in
the topic)`. The second factor is the "mass". Its initial value is the prior, plus the previous
sweep's topic counts in a warm start.

Speed is limited by traffic between the L1 and L2 caches, so stores are minimized. Responsibilities
are stored unnormalized, with one scale per entry. The initial ones are recomputed instead of
stored. With one step, only the current batch of entries is stored.

Entries are processed in groups of four, padded with zero counts. A group shares the loads of the
document's counts and the sums over topics, which would otherwise cost as much as the arithmetic.
Topics are processed one tile at a time, and tiles that hold only padding are skipped.
"""

import math
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper
from topicmix.kernels.cpu.simd import (
    TILE_WIDTH,
    broadcast_four_tiles,
    broadcast_scalar,
    broadcast_tile,
    load_four,
    load_tile,
    log,
    maximum,
    minimum,
    prefetch,
    reduce_sum,
    store,
    store_four,
    sum_columns,
    sum_rows,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.layout import SIMD_WIDTH, Block, allocate_table

# Python literals would promote float32 arithmetic to float64.
ONE = np.float32(1)
HALF = np.float32(0.5)

# The rows of `Workspace.by_topic`.
PRIOR = 0  # alpha
MASS = 1  # alpha, plus the document's tokens in each topic
INITIAL_MASS = 2  # the mass that determines the initial responsibilities
DRAWS = 3  # the block's expected draws from the prior, from which alpha is learned
_N_TOPIC_ROWS = 4

# The rows of `Workspace.by_entry`: an entry's count, and 1 / the sum of its responsibilities.
COUNT, SCALE = range(2)
# The rows of `Workspace.word_indices`: an entry's word index in the corpus, and in the block.
CORPUS_WORD, BLOCK_WORD = range(2)

# A batch of entries is updated against the same mass, for instruction-level parallelism. It has a
# group of four per `ENTRIES_PER_GROUP` entries of the document, which is at most about a third of
# the document, because larger fractions converge more slowly.
ENTRIES_PER_GROUP, MAX_GROUPS_PER_BATCH = 12, 4

_PREFETCH_DISTANCE = 8  # in entries, for the rows of the topics


class Workspace(NamedTuple):
    """Preallocated buffers for one document at a time.

    To save cache space, `width` covers only the tiles that contain topics.

        responsibilities  (n_entries, width), unnormalized
        by_group          (n_groups, width): each group's contribution to `MASS`
        by_topic          (4, width): the rows `PRIOR`, `MASS`, `INITIAL_MASS` and `DRAWS`
        by_entry          (2, n_entries) float32: the rows `COUNT` and `SCALE`
        word_indices      (2, n_entries) uint32: the rows `CORPUS_WORD` and `BLOCK_WORD`
    """

    responsibilities: Array
    by_group: Array
    by_topic: Array
    by_entry: Array
    word_indices: Array

    @staticmethod
    def allocate(block: Block, prior: Array, n_steps: int) -> "Workspace":
        """Allocate buffers for the block's longest document, and copy in the prior.

        `prior` is alpha, of shape (1, width), and must be zero in the padding.
        """
        max_entries = len(block.values) if len(block.indptr) <= 2 else np.diff(block.indptr).max()
        capacity = int(max_entries) + 2 * SIMD_WIDTH  # Padding and prefetches overrun the entries.
        width = (int(np.flatnonzero(prior)[-1]) // TILE_WIDTH + 1) * TILE_WIDTH
        groups_end = _N_TOPIC_ROWS + capacity // 4
        n_cells = (groups_end + (capacity if n_steps > 1 else 4 * MAX_GROUPS_PER_BATCH)) * width
        table = allocate_table(1, n_cells)[0, :n_cells].reshape(-1, width)
        table[PRIOR] = table[INITIAL_MASS] = prior[0, :width]
        by_topic, by_group = table[:_N_TOPIC_ROWS], table[_N_TOPIC_ROWS:groups_end]
        by_entry = np.zeros((2, capacity), np.float32)
        word_indices = np.zeros((2, capacity), np.uint32)
        return Workspace(table[groups_end:], by_group, by_topic, by_entry, word_indices)


@helper
def sum_prior(workspace: Workspace) -> np.float32:
    """Sum alpha over the topics."""
    alpha_sum = np.float32(0)
    for k in range(0, workspace.by_topic.shape[1], TILE_WIDTH):
        alpha_sum += reduce_sum(load_tile(workspace.by_topic, PRIOR, k))
    return alpha_sum


@helper
def load_document(
    workspace: Workspace, block: Block, doc: int, inverse_marginals: Array
) -> tuple[int, np.float32]:
    """Copy a document's entries into the workspace, and return its entry count and token count.

    `inverse_marginals` is `1 / (topics @ alpha)`, which normalizes the prior's responsibilities.
    """
    by_entry, word_indices = workspace.by_entry, workspace.word_indices
    start = np.uint64(block.indptr[doc])
    n_entries, length = block.indptr[doc + 1] - block.indptr[doc], np.float32(0)
    for i in range(n_entries):
        block_word, count = block.indices[start + np.uint64(i)], block.values[start + np.uint64(i)]
        word = block.words[block_word]
        word_indices[CORPUS_WORD, i], word_indices[BLOCK_WORD, i] = word, block_word
        by_entry[COUNT, i], by_entry[SCALE, i] = count, inverse_marginals[word]
        length += count
    # Padding entries have count 0, and refer to an extra last row of the block's word counts.
    store(by_entry, COUNT, n_entries, broadcast_scalar(0))
    store(by_entry, SCALE, n_entries, broadcast_scalar(1))
    for i in range(n_entries, n_entries + 3):
        word_indices[CORPUS_WORD, i] = word_indices[CORPUS_WORD, 0]
        word_indices[BLOCK_WORD, i] = len(block.words)
    return n_entries, length


@helper
def run_cvb0(
    workspace: Workspace, n_entries: int, topics: Array, n_steps: int, out: Array, is_warm: bool
) -> float:
    """Run `n_steps` CVB0 passes over the loaded document. `sum_topic_counts` reads the result.

    `topics` is p(word | topic), of shape (n_words, width). The last pass's word counts are added to
    `out`, of shape (n_block_words + 1, width), unless it has no rows. `is_warm` means that
    `INITIAL_MASS` differs from the prior. Returns the summed log-likelihood of each token given the
    others, plus `compute_cvb0_normalizer`.
    """
    _initialize_mass(workspace, n_entries, topics, is_warm)
    batch_size = 4 * max(1, min(MAX_GROUPS_PER_BATCH, n_entries // ENTRIES_PER_GROUP))
    for step in range(n_steps):
        count_by_word = step == n_steps - 1 and len(out) > 0
        for start in range(0, n_entries, batch_size):
            stop = min(n_entries, start + batch_size)
            row_offset = start if n_steps == 1 else 0  # With one step, batches reuse the same rows.
            for i in range(start, stop, 4):
                if count_by_word:
                    block_words = _get_four_indices(workspace.word_indices, BLOCK_WORD, i)
                    _prefetch_rows(out, block_words)
                # A literal `is_first_step` specializes the inlined loop, which removes its branch.
                if step == 0:
                    _update_responsibilities(workspace, i, i - row_offset, topics, True)
                else:
                    _update_responsibilities(workspace, i, i - row_offset, topics, False)
            for i in range(start, stop, 4):
                _accumulate_counts(workspace, i, i - row_offset, out, count_by_word)

    score = broadcast_tile(0)
    for i in range(0, n_entries, TILE_WIDTH):
        log_scales = log(load_tile(workspace.by_entry, SCALE, i))
        score -= log_scales * load_tile(workspace.by_entry, COUNT, i)
    return reduce_sum(score)


@helper
def sum_topic_counts(workspace: Workspace, n_entries: int, k: int) -> Lanes:
    """Sum the expected counts that `run_cvb0` assigned to the tile of topics starting at `k`.

    Unlike `MASS`, the result has no accumulated rounding error.
    """
    topic_counts = broadcast_tile(0)
    for i in range(0, n_entries, 4):
        topic_counts += load_tile(workspace.by_group, i >> 2, k)
    return topic_counts


@helper
def compute_cvb0_normalizer(length: float, alpha_sum: float) -> float:
    """Compute the term to subtract from the result of `run_cvb0` to get a log-likelihood.

    It is `length` times the logarithm of the total mass of the prior and the other tokens.
    """
    return length * math.log(max(length - ONE, ONE) + alpha_sum)


@helper
def _initialize_mass(workspace: Workspace, n_entries: int, topics: Array, is_warm: bool) -> None:
    """Set `MASS` and `by_group` from the responsibilities `p(word | topic) * INITIAL_MASS`."""
    _, by_group, by_topic, by_entry, word_indices = workspace
    for k in range(0, by_topic.shape[1], TILE_WIDTH):
        store(by_topic, MASS, k, load_tile(by_topic, PRIOR, k))
    # The scales are computed a few groups ahead, to hide the latency of their division.
    for i in range(-_PREFETCH_DISTANCE, n_entries, 4):
        upcoming_words = _get_four_indices(word_indices, CORPUS_WORD, i + 2 * _PREFETCH_DISTANCE)
        _prefetch_rows(topics, upcoming_words)
        if is_warm and i + _PREFETCH_DISTANCE < n_entries:
            _compute_initial_scales(workspace, i + _PREFETCH_DISTANCE, topics)
        if i < 0:
            continue
        words = _get_four_indices(word_indices, CORPUS_WORD, i)
        weight = load_four(by_entry, COUNT, i) * load_four(by_entry, SCALE, i)
        for k in range(0, by_topic.shape[1], TILE_WIDTH):
            weighted_probability = sum_columns(load_tile(topics, words, k) * weight)
            topic_counts = weighted_probability * load_tile(by_topic, INITIAL_MASS, k)
            store(by_group, i >> 2, k, topic_counts)
            store(by_topic, MASS, k, load_tile(by_topic, MASS, k) + topic_counts)


@helper
def _compute_initial_scales(workspace: Workspace, i: int, topics: Array) -> None:
    """Compute the scales of four entries' initial responsibilities, for a warm start."""
    words, sums = _get_four_indices(workspace.word_indices, CORPUS_WORD, i), broadcast_four_tiles(0)
    for k in range(0, workspace.by_topic.shape[1], TILE_WIDTH):
        sums += load_tile(topics, words, k) * load_tile(workspace.by_topic, INITIAL_MASS, k)
    store_four(workspace.by_entry, SCALE, i, ONE / sum_rows(sums))


@helper
def _update_responsibilities(
    workspace: Workspace, i: int, row: int, topics: Array, is_first_step: bool
) -> None:
    """Update the responsibilities of entries `i` to `i + 3`, which are stored from `row`."""
    responsibilities, _, by_topic, by_entry, word_indices = workspace
    words = _get_four_indices(word_indices, CORPUS_WORD, i)
    buffer_rows = (row, row + 1, row + 2, row + 3)
    counts = load_four(by_entry, COUNT, i)
    # An entry's first token and half of its repeats are excluded from the mass. Otherwise a
    # repeated word would reinforce its current topic, whichever that is.
    self_weight = minimum(counts, (counts + ONE) * HALF) * load_four(by_entry, SCALE, i)
    sums = broadcast_four_tiles(0)
    for k in range(0, by_topic.shape[1], TILE_WIDTH):
        probability = load_tile(topics, words, k)
        if is_first_step:
            previous = probability * load_tile(by_topic, INITIAL_MASS, k)
        else:
            previous = load_tile(responsibilities, buffer_rows, k)
        other_mass = load_tile(by_topic, MASS, k) - previous * self_weight
        responsibility = probability * maximum(other_mass, load_tile(by_topic, PRIOR, k))
        store(responsibilities, buffer_rows, k, responsibility)
        sums += responsibility
    store_four(by_entry, SCALE, i, ONE / sum_rows(sums))


@helper
def _accumulate_counts(
    workspace: Workspace, i: int, row: int, word_counts: Array, count_by_word: bool
) -> None:
    """Update four entries' contribution to `MASS`, and optionally add it to `word_counts`."""
    responsibilities, by_group, by_topic, by_entry, word_indices = workspace
    block_words = _get_four_indices(word_indices, BLOCK_WORD, i)
    buffer_rows = (row, row + 1, row + 2, row + 3)
    weight = load_four(by_entry, COUNT, i) * load_four(by_entry, SCALE, i)
    for k in range(0, by_topic.shape[1], TILE_WIDTH):
        entry_counts = load_tile(responsibilities, buffer_rows, k) * weight
        topic_counts = sum_columns(entry_counts)
        change = topic_counts - load_tile(by_group, i >> 2, k)
        store(by_group, i >> 2, k, topic_counts)
        store(by_topic, MASS, k, load_tile(by_topic, MASS, k) + change)
        if count_by_word:
            new_counts = load_tile(word_counts, block_words, k) + entry_counts
            store(word_counts, block_words, k, new_counts)


@helper
def _get_four_indices(table: Array, row: int, i: int) -> tuple[int, int, int, int]:
    """Read `table[row, i : i + 4]` as a tuple, which `load_tile` takes as four rows."""
    # The offsets are unsigned, to avoid negative-index checks.
    j, one, two, three = np.uint64(i), np.uint64(1), np.uint64(2), np.uint64(3)
    return table[row, j], table[row, j + one], table[row, j + two], table[row, j + three]


@helper
def _prefetch_rows(table: Array, rows: tuple[int, int, int, int]) -> None:
    for k in range(0, table.shape[1], SIMD_WIDTH):
        prefetch(table, rows, k)
