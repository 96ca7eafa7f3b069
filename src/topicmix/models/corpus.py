"""`Corpus`, a solver's view of its documents: fixed blocks in memory, on disk or on a cluster."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.execution.executor import Deferred, Executor, Value
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned, find_balanced_boundaries, sum_fields
from topicmix.kernels.interface import Kernels, get_kernels
from topicmix.kernels.layout import Block, DeviceArray, Statistics
from topicmix.kernels.matrices import count_row_entries, to_dense, to_sparse
from topicmix.models.blocks import (
    N_FOLDS,
    assign_folds,
    make_fold_blocks,
    make_sorted_block,
    split_rows_evenly,
)

Result = TypeVar("Result")

_DENSE_BLOCK_FACTOR = 4  # Dense entries are cheaper than sparse ones, so a dense block has more.

# Lower bounds on the sample size, so that it includes small topics and rare words.
MIN_SAMPLE_DOCS, SAMPLE_DOCS_PER_TOPIC, MIN_SAMPLE_ENTRIES = 30_000, 300, 1_000_000
# The larger of these bounds the sample's memory. Long documents are each more informative.
MAX_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES_PER_TOPIC = 10_000_000, 100_000
_LARGE_CORPUS_RATIO = 2  # Sampling more than half of a corpus would save too little time.

# Documents visited in all passes, in sample sizes. A larger corpus therefore gets fewer passes.
_PASS_BUDGET_IN_SAMPLES = 64
_MIN_PASSES, MAX_PASSES = 2, 16

_ROW_COST = 8  # the memory and time of a row's state, in entries
# Multiples of these sum exactly in float64, and the error of rounding to them is negligible.
_TABLE_GRID, _SUMS_GRID = 2.0**-20, 2.0**-30


class CorpusTotals(NamedTuple):
    """The row count, nonzero count and absolute column sums of a matrix.

    `n_fractional` is positive if some partition's `word_totals` may not be integers.
    """

    n_docs: int
    n_entries: int
    word_totals: Array
    n_fractional: int


def compute_corpus_totals(rows: Partitioned[Matrix]) -> CorpusTotals:
    """Sum a partitioned matrix, with identical results locally and on a cluster."""
    by_partition = rows.map(_compute_partition_totals)
    totals: CorpusTotals = by_partition.reduce(sum_fields)
    if totals.n_fractional and rows.executor.is_remote:
        # A cluster sums in arbitrary order, which is exact only for integers. Sum again in order.
        return sum_fields(by_partition)
    return totals


def _compute_partition_totals(matrix: Matrix) -> CorpusTotals:
    if not sp.issparse(matrix):
        word_totals = np.abs(matrix).sum(0, dtype=float)
        return CorpusTotals(len(matrix), int(np.count_nonzero(matrix)), word_totals, n_fractional=1)
    word_totals = np.bincount(matrix.indices, np.abs(matrix.data), matrix.shape[1])
    n_fractional = int(np.count_nonzero(word_totals % 1))
    return CorpusTotals(matrix.shape[0], matrix.nnz, word_totals, n_fractional)


class _CorpusSize(NamedTuple):
    """The row, column and nonzero counts of a corpus, and the sum of its counts (0 for vectors)."""

    n_docs: int
    n_words: int
    n_entries: int
    n_tokens: float

    @property
    def is_dense(self) -> bool:
        """Whether over half of the cells are nonzero, so that a dense array is smaller than CSR."""
        return bool(self.n_entries > self.n_docs * self.n_words / 2)


class PerBlock(list[DeviceArray]):
    """A task argument with one item for each block of a `SmallCorpus`."""


class Corpus(ABC):
    """Documents in blocks, and methods that run a task on every block.

    A task is a pure function `task(block, *arguments)`. Each block belongs to one of `N_FOLDS`
    folds, and `fold=None` selects all. Blocks depend only on the data and the device, and sums over
    them do not depend on threads or workers.
    """

    def __init__(
        self,
        size: _CorpusSize,
        blocks: Partitioned[Block],
        folds: list[int],
        kernels: Kernels,
        local_executor: LocalExecutor,
    ) -> None:
        self.n_docs, self.n_words, self.n_entries, self.n_tokens = size
        self.kernels, self.local_executor = kernels, local_executor
        self._blocks, self._folds = blocks, folds
        self._cpu_executor = self._device_executor = blocks.executor
        if not blocks.executor.is_remote:
            self._device_executor = local_executor.limit_threads(kernels.MAX_CONCURRENT_TASKS)

    @property
    @abstractmethod
    def sample(self) -> "SmallCorpus":
        """An in-memory subset of the documents that is large enough to find the topics."""

    def accumulate(
        self,
        task: Callable[..., Statistics],
        *arguments: object,
        out: DeviceArray,
        weight: float = 1.0,
        fold: int | None = None,
    ) -> Array:
        """Run a kernel on each block, and add `weight` times its table to `out`, in place.

        `out` has shape (n_words, padded topics). Return the unweighted total of `Statistics.sums`.
        """
        return self._reduce(self._map_on_device(task, arguments, fold), out, weight)

    def derive(self, task: Callable[..., Block], *arguments: object, lazy: bool = False) -> Self:
        """Return a corpus of the blocks from `task`. If `lazy`, a `LargeCorpus` stores none."""
        derived = copy.copy(self)
        derived._blocks = self._persist_blocks(self._map_on_device(task, arguments, None), lazy)
        return derived

    def map(
        self, task: Callable[..., Result], *arguments: object, fold: int | None = None
    ) -> Iterator[Result]:
        """Run a task on each block on the CPU, and yield the results in order, a few at a time."""
        return iter(self._select_blocks(fold, self._cpu_executor).map(task, *arguments))

    def map_on_host(self, task: Callable[..., Result], *arguments: object) -> Iterator[Result]:
        """Run `map` over all blocks, after copying each from the device to the host."""
        blocks = self._select_blocks(None, self._cpu_executor).map(self.kernels.download_block)
        return iter(blocks.map(task, *arguments))

    def map_word_ranges(
        self, task: Callable[..., Result], table: DeviceArray, *arguments: object
    ) -> list[Result]:
        """Call `task(first, last, table, *arguments)` on row ranges of `table`, in local threads.

        The ranges depend only on the table's shape. Return their results in order.
        """
        n_cells = self.n_words * table.shape[1]
        n_ranges = 2 ** int(np.log2(max(n_cells / self.kernels.CELLS_PER_TASK, 1)))
        ranges = list(pairwise(self.n_words * i // n_ranges for i in range(n_ranges + 1)))

        def run_ranges(batch: list[tuple[int, int]]) -> list[Result]:
            return [task(first, last, table, *arguments) for first, last in batch]

        batch_size = math.ceil(n_ranges / self.local_executor.n_threads)
        batches = [ranges[i : i + batch_size] for i in range(0, n_ranges, batch_size)]
        return list(chain.from_iterable(self.local_executor.thread_pool.map(run_ranges, batches)))

    @abstractmethod
    def _reduce(self, results: Partitioned[Statistics], out: DeviceArray, weight: float) -> Array:
        """Add `weight` times each result's table to `out`, and return the total of their sums."""

    def _persist_blocks(self, blocks: Partitioned[Block], lazy: bool) -> Partitioned[Block]:
        return blocks.map(self.kernels.upload_block).persist()

    def _map_on_device(
        self, task: Callable[..., Result], arguments: Sequence[object], fold: int | None
    ) -> Partitioned[Result]:
        """Return a kernel's lazy result for each block."""
        executor = self._device_executor
        task_arguments = [
            self._filter_by_fold(map(Value, argument), fold, executor)
            if isinstance(argument, PerBlock)
            else argument
            for argument in arguments
        ]
        return self._select_blocks(fold, executor).map(task, *task_arguments)

    def _select_blocks(self, fold: int | None, executor: Executor) -> Partitioned[Block]:
        return self._filter_by_fold(self._blocks.items, fold, executor)

    def _filter_by_fold(
        self, items: Iterable[Deferred], fold: int | None, executor: Executor
    ) -> Partitioned[Block]:
        pairs = zip(items, self._folds, strict=True)
        selected = [item for item, item_fold in pairs if fold is None or item_fold == fold]
        return Partitioned(executor, selected, [1] * len(selected))


class SmallCorpus(Corpus):
    """A corpus in this process's memory, which is its own sample. No row of `matrix` may be empty.

    Only vectors are stored densely. `block_sizes` has each block's document count.
    """

    def __init__(
        self, matrix: Matrix, executor: LocalExecutor, kernels: Kernels, has_vectors: bool = False
    ) -> None:
        n_docs, n_words = matrix.shape
        n_entries = matrix.nnz if sp.issparse(matrix) else int(np.count_nonzero(matrix))
        size = _CorpusSize(n_docs, n_words, n_entries, n_tokens=0.0)
        matrix = to_dense(matrix) if has_vectors and size.is_dense else to_sparse(matrix)
        if not has_vectors:
            size = size._replace(n_tokens=float(matrix.data.sum(dtype=float)))
        self.matrix: Matrix = matrix
        self._has_vectors = has_vectors

        lengths, fold_by_row = count_row_entries(matrix), assign_folds(np.arange(n_docs))
        size_factor = 1 if sp.issparse(matrix) else _DENSE_BLOCK_FACTOR
        min_entries = kernels.choose_block_size(n_words) * size_factor
        groups, folds = [], []
        for fold in range(N_FOLDS):
            rows = np.flatnonzero(fold_by_row == fold)
            for group in split_rows_evenly(lengths, rows, min_entries):
                groups.append(group)
                folds.append(fold)
        self.block_sizes = [len(group) for group in groups]
        blocks = Partitioned.from_partitions(executor, groups).map(
            lambda group: kernels.upload_block(make_sorted_block(matrix, group))
        )
        super().__init__(size, blocks.persist(), folds, kernels, executor)

    @property
    def sample(self) -> Self:
        return self

    def make_like(self, matrix: Matrix) -> "SmallCorpus":
        """Make a corpus of other rows of the same kind, with the same executor and device."""
        return SmallCorpus(matrix, self.local_executor, self.kernels, self._has_vectors)

    def make_vector_corpus(self, vectors: Matrix) -> "SmallCorpus":
        """Make a corpus of vectors, with the same executor and device."""
        return SmallCorpus(vectors, self.local_executor, self.kernels, has_vectors=True)

    def _reduce(self, results: Partitioned[Statistics], out: DeviceArray, weight: float) -> Array:
        # Tables are added in block order, in small batches to bound memory.
        pending, sums = iter(results), np.zeros(1)
        while batch := list(islice(pending, 2 * self._device_executor.n_threads)):
            self.map_word_ranges(self._add_tables, out, batch, weight)
            for statistics in batch:
                sums = sums + statistics.sums
        return sums

    def _add_tables(
        self, first: int, last: int, out: DeviceArray, batch: list[Statistics], weight: float
    ) -> None:
        for words, table, _ in batch:
            self.kernels.add_rows(first, last, out, words, table, weight)


def build_corpus(
    rows: Partitioned[Matrix],
    totals: CorpusTotals,
    n_topics: int,
    rng: np.random.Generator,
    local_executor: LocalExecutor,
    device: str,
    has_vectors: bool,
) -> Corpus:
    """Build a `LargeCorpus` if `rows` has over twice the sample size, or else a `SmallCorpus`.

    No row may be empty. `rng` draws the sample.
    """
    kernels, n_sampled = get_kernels(device), choose_sample_size(totals, n_topics)
    if totals.n_docs <= _LARGE_CORPUS_RATIO * n_sampled:
        return SmallCorpus(rows.to_memory(), local_executor, kernels, has_vectors)
    sample_rows = rows.take(np.sort(rng.choice(totals.n_docs, n_sampled, replace=False)))
    sample = SmallCorpus(sample_rows, local_executor, kernels, has_vectors)
    return LargeCorpus(rows, totals, sample, device, has_vectors)


def choose_sample_size(totals: CorpusTotals, n_topics: int) -> int:
    """Return how many documents suffice to find `n_topics` topics. It may exceed `n_docs`."""
    mean_entries = totals.n_entries / totals.n_docs
    size = max(MIN_SAMPLE_DOCS, SAMPLE_DOCS_PER_TOPIC * n_topics, MIN_SAMPLE_ENTRIES / mean_entries)
    max_size = max(MAX_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES_PER_TOPIC * n_topics) / mean_entries
    return int(min(size, max(max_size, n_topics)))


class LargeCorpus(Corpus):
    """A corpus whose blocks stay with its rows: in memory, on disk or on a cluster.

    Block statistics are rounded to a grid and summed exactly, so their order does not matter.
    `n_passes` is the number of full passes that a fit should make.
    """

    def __init__(
        self,
        rows: Partitioned[Matrix],
        totals: CorpusTotals,
        sample: SmallCorpus,
        device: str,
        has_vectors: bool,
    ) -> None:
        n_tokens = 0.0 if has_vectors else float(totals.word_totals.sum())
        size = _CorpusSize(totals.n_docs, sample.n_words, totals.n_entries, n_tokens)
        dense_width = size.n_words if has_vectors and size.is_dense else None
        blocks, folds = _split_into_blocks(rows, dense_width, sample.kernels)
        super().__init__(size, blocks, folds, sample.kernels, sample.local_executor)

        self._sample, self._device = sample, device
        n_passes = _PASS_BUDGET_IN_SAMPLES * sample.n_docs // self.n_docs
        self.n_passes = int(np.clip(n_passes, _MIN_PASSES, MAX_PASSES))
        # The grid scales with the mean entry, rounded to a power of two.
        unit = 1 if has_vectors else 2.0 ** round(math.log2(self.n_tokens / self.n_entries))
        self._sum_statistics = partial(_sum_exactly, device, self.n_words, unit * _TABLE_GRID)

    @property
    def sample(self) -> SmallCorpus:
        return self._sample

    def _reduce(self, results: Partitioned[Statistics], out: DeviceArray, weight: float) -> Array:
        total = results.reduce(self._sum_statistics)
        self.kernels.add_exact_table(out, total.table, weight)
        return total.integer_parts + total.fractional_parts

    def _persist_blocks(self, blocks: Partitioned[Block], lazy: bool) -> Partitioned[Block]:
        return blocks if lazy else super()._persist_blocks(blocks, lazy)

    def _map_on_device(
        self, task: Callable[..., Result], arguments: Sequence[object], fold: int | None
    ) -> Partitioned[Result]:
        # Dask cannot transfer GPU tensors, so they are sent as NumPy arrays and uploaded by tasks.
        positions = [i for i, argument in enumerate(arguments) if hasattr(argument, "is_cuda")]
        if positions and self._device_executor.is_remote:
            arguments = _convert_arguments(arguments, positions, self.kernels.copy_to_host)
            task = partial(_run_on_device, task, self._device, positions)
        return super()._map_on_device(task, arguments, fold)


def _split_into_blocks(
    rows: Partitioned[Matrix], dense_width: int | None, kernels: Kernels
) -> tuple[Partitioned[Block], list[int]]:
    """Return the blocks and each one's fold. Both are independent of the input's partitioning."""
    pair_cost = 2 * N_FOLDS * kernels.LARGE_BLOCK_ENTRIES

    def count_partitions(total_cost: int) -> int:
        return 2 * math.ceil(total_cost / pair_cost)  # An even count balances better over workers.

    costs, is_dense = rows.map(_compute_row_costs, dense_width), dense_width is not None
    partitions = rows.repartition(find_balanced_boundaries(costs, count_partitions))
    row_ranges = partitions.get_row_ranges()
    by_fold = partitions.map(make_fold_blocks, row_ranges, is_dense, kernels.upload_block).persist()
    items = [item for fold in range(N_FOLDS) for item in by_fold.map(itemgetter(fold)).items]
    folds = [fold for fold in range(N_FOLDS) for _ in by_fold.items]
    return Partitioned(rows.executor, items, [1] * len(items)), folds


def _compute_row_costs(matrix: Matrix, dense_width: int | None) -> Array:
    """Return each row's cost in a block, in entries, independently of the storage of `matrix`."""
    if dense_width is not None:
        return np.full(matrix.shape[0], _ROW_COST + dense_width)
    if sp.issparse(matrix):
        return _ROW_COST + count_row_entries(matrix)
    return _ROW_COST + np.count_nonzero(matrix, axis=1)


def _convert_arguments(
    arguments: Sequence[object], positions: list[int], convert: Callable[[DeviceArray], object]
) -> list[object]:
    return [convert(value) if i in positions else value for i, value in enumerate(arguments)]


def _run_on_device(
    task: Callable[..., Result], device: str, positions: list[int], block: Block, *arguments: object
) -> Result:
    copy_to_device = get_kernels(device).copy_to_device
    return task(block, *_convert_arguments(arguments, positions, copy_to_device))


class _ExactSum(NamedTuple):
    table: DeviceArray  # (words, padded topics) float64 multiples of the grid
    # `Statistics.sums` can be too large for a fine grid, so integer parts are summed separately.
    integer_parts: Array
    fractional_parts: Array


def _sum_exactly(
    device: str, n_words: int, grid: float, results: Iterable[Statistics | _ExactSum]
) -> _ExactSum:
    """Sum the statistics of blocks, or the partial sums of workers."""
    kernels = get_kernels(device)
    table: DeviceArray = None
    integer_parts, fractional_parts = np.zeros(1), np.zeros(1)
    for result in results:
        if isinstance(result, _ExactSum):
            table = result.table if table is None else table + result.table
            integer_parts = integer_parts + result.integer_parts
            fractional_parts = fractional_parts + result.fractional_parts
        else:
            if table is None:
                table = kernels.allocate_exact_table(n_words, result.table.shape[1])
            kernels.add_rows_exactly(table, result.words, result.table, grid)
            fractional_part, integer_part = np.modf(result.sums.astype(float))
            integer_parts = integer_parts + integer_part
            fractional_parts = fractional_parts + np.rint(fractional_part / _SUMS_GRID) * _SUMS_GRID
    return _ExactSum(table, integer_parts, fractional_parts)
