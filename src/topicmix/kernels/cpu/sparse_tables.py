"""Sparse word-topic tables, for LDA with hundreds of topics.

Most words then belong to few topics. SciPy's sparse addition keeps rows sorted and takes two
operands at a time, which is several times too slow for a sweep.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel


class SparseTable(NamedTuple):
    """A CSR table with a row for each word. The topics within a row are unsorted."""

    indptr: Array  # (n_words + 1,) int64
    topics: Array  # (n_cells,) uint16
    values: Array  # (n_cells,) float32

    @staticmethod
    def allocate(n_words: int, n_cells: int) -> "SparseTable":
        """Allocate a table of up to `n_cells` cells, for a kernel to fill row by row.

        It has one spare cell, because kernels write a cell before deciding whether to keep it.
        """
        topics, values = np.empty(n_cells + 1, np.uint16), np.empty(n_cells + 1, np.float32)
        return SparseTable(np.zeros(n_words + 1, np.int64), topics, values)

    def trim(self) -> "SparseTable":
        """Return a view without the unused capacity."""
        n_cells = self.indptr[-1]
        return SparseTable(self.indptr, self.topics[:n_cells], self.values[:n_cells])


class SparseAccumulator(NamedTuple):
    """One word's row during summation: dense values, and a list of the topics that occur.

    The list's length is passed between calls, so that it stays in a register.
    """

    values: Array  # (n_topics,) float32
    is_listed: Array  # (n_topics,) uint8
    topics: Array  # (n_topics + 1,) uint16

    @staticmethod
    def allocate(n_topics: int) -> "SparseAccumulator":
        """Allocate an accumulator of zeros, with an empty list."""
        values, is_listed = np.zeros(n_topics, np.float32), np.zeros(n_topics, np.uint8)
        return SparseAccumulator(values, is_listed, np.zeros(n_topics + 1, np.uint16))


@helper
def get_row_range(indptr: Array, row: int) -> range:
    """Return the range of a CSR row's cells. It is unsigned, to avoid negative-index checks."""
    return range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))


@helper
def add_cell(accumulator: SparseAccumulator, n_listed: int, topic: int, value: float) -> int:
    """Add `value` to the accumulator's `topic`, and return the new length of its list."""
    # The topic is appended unconditionally, because a branch would often be mispredicted.
    accumulator.topics[np.uint64(n_listed)] = topic
    was_listed = accumulator.is_listed[topic]
    accumulator.is_listed[topic] = 1
    accumulator.values[topic] += value
    return n_listed + (was_listed == 0)


@helper
def flush_row(
    accumulator: SparseAccumulator, n_listed: int, threshold: float, table: SparseTable, word: int
) -> None:
    """Write the values above `threshold` to row `word` of `table`, and reset the accumulator.

    The earlier rows must be filled already.
    """
    end = np.uint64(table.indptr[word])
    for i in range(n_listed):
        topic = accumulator.topics[i]
        value = accumulator.values[topic]
        table.topics[end], table.values[end] = topic, value
        end += np.uint64(value > np.float32(threshold))
        accumulator.values[topic], accumulator.is_listed[topic] = 0, 0
    table.indptr[word + 1] = end


def sum_sparse_tables(
    terms: Sequence[tuple[float, SparseTable]], n_topics: int, threshold: float
) -> SparseTable:
    """Sum up to four (weight, table) terms, keeping only the cells above `threshold`.

    A topic may occur more than once in a row of a term.
    """
    weights, tables = zip(*terms, strict=True)
    n_words = len(tables[0].indptr) - 1
    out = SparseTable.allocate(n_words, sum(len(table.values) for table in tables))
    # Padding avoids a separate compilation for each tuple length.
    padded_tables = tables + (SparseTable.allocate(n_words, 0),) * (4 - len(tables))
    padded_weights = np.resize(np.array(weights, np.float32), 4)
    accumulator = SparseAccumulator.allocate(n_topics)
    _sum_four_tables(padded_tables, padded_weights, float(threshold), accumulator, out)
    return out.trim()


@kernel
def _sum_four_tables(
    tables: tuple[SparseTable, ...],
    weights: Array,
    threshold: float,
    accumulator: SparseAccumulator,
    out: SparseTable,
) -> None:
    for word in range(len(out.indptr) - 1):
        n_listed = _add_row(accumulator, 0, tables[0], word, weights[0])
        n_listed = _add_row(accumulator, n_listed, tables[1], word, weights[1])
        n_listed = _add_row(accumulator, n_listed, tables[2], word, weights[2])
        n_listed = _add_row(accumulator, n_listed, tables[3], word, weights[3])
        flush_row(accumulator, n_listed, threshold, out, word)


@helper
def _add_row(
    accumulator: SparseAccumulator, n_listed: int, table: SparseTable, word: int, weight: float
) -> int:
    for cell in get_row_range(table.indptr, word):
        n_listed = add_cell(accumulator, n_listed, table.topics[cell], weight * table.values[cell])
    return n_listed


def scale_sparse_table(
    table: SparseTable, word_factors: Array, topic_factors: Array
) -> SparseTable:
    """Return `table` with its rows and columns scaled by float32 factors, in a new values array."""
    values = np.empty_like(table.values)
    _scale_cells(table, word_factors, topic_factors, values)
    return table._replace(values=values)


@kernel
def _scale_cells(table: SparseTable, word_factors: Array, topic_factors: Array, out: Array) -> None:
    for word in range(len(word_factors)):
        for cell in get_row_range(table.indptr, word):
            out[cell] = table.values[cell] * word_factors[word] * topic_factors[table.topics[cell]]


def sum_sparse_columns(table: SparseTable, n_topics: int) -> Array:
    """Sum each topic's column, as float64 of shape (n_topics,)."""
    sums = np.zeros(n_topics)
    _accumulate_columns(table, sums)
    return sums


@kernel
def _accumulate_columns(table: SparseTable, sums: Array) -> None:
    for i in range(len(table.values)):
        sums[table.topics[i]] += table.values[i]
