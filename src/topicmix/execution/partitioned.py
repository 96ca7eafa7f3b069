"""`Partitioned`: rows in consecutive partitions, with lazy per-partition operations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.executor import Call, Combine, Deferred, Executor, Value
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partition_operations import (
    concatenate_partitions,
    count_rows,
    slice_rows,
    take_rows,
)

Partition = TypeVar("Partition", covariant=True)
Result = TypeVar("Result")


class Partitioned(Generic[Partition]):
    """A sequence of rows, split into partitions that an executor holds.

    A partition is an array, a sparse matrix, a series or a table, and there is always at least one.
    `len` counts the rows, and iteration fetches each partition. `map` and `repartition` are lazy:
    they are evaluated on each use, unless `persist` has stored the result.
    """

    def __init__(self, executor: Executor, items: Sequence[Deferred], sizes: Iterable[int]) -> None:
        self.executor, self.items, self.sizes = executor, items, list(sizes)
        self.boundaries = [0, *accumulate(self.sizes)]

    @staticmethod
    def from_value(value: Result, executor: Executor) -> "Partitioned[Result]":
        """Wrap in-memory rows as one partition."""
        local_executor = LocalExecutor(1) if executor.is_remote else executor
        return Partitioned(local_executor, [Value(value)], [count_rows(value)])

    @staticmethod
    def from_partitions(executor: Executor, partitions: Iterable[Result]) -> "Partitioned[Result]":
        """Store partitions as the caller produces them."""
        sizes: list[int] = []

        def record_size(partition: Result) -> Result:
            sizes.append(count_rows(partition))
            return partition

        return Partitioned(executor, executor.store(map(record_size, partitions)), sizes)

    def __len__(self) -> int:
        return self.boundaries[-1]

    def __iter__(self) -> Iterator[Partition]:
        return self.executor.map(self.items)

    def map(self, task: Callable[..., Result], *arguments: object) -> "Partitioned[Result]":
        """Lazily call `task(partition, *arguments)`. `Partitioned` arguments are aligned by row."""
        columns = [
            argument.align_with(self).items
            if isinstance(argument, Partitioned)
            else [Value(argument)] * len(self.items)
            for argument in (self, *arguments)
        ]
        calls = [Call(task, row) for row in zip(*columns, strict=True)]
        return Partitioned(self.executor, calls, self.sizes)

    def persist(self) -> "Partitioned[Partition]":
        """Evaluate the partitions now, and store them in the executor."""
        return Partitioned(self.executor, self.executor.persist(self.items), self.sizes)

    def persist_resized(self) -> "Partitioned[Partition]":
        """Persist, and recount the rows, after a task that changes their number."""
        persisted = self.persist()
        return Partitioned(self.executor, persisted.items, persisted.map(count_rows).collect())

    def collect(self) -> list[Partition]:
        """Fetch all the partitions."""
        return self.executor.collect(self.items)

    def reduce(self, combine: Combine) -> Any:
        """Combine the partitions into one result."""
        return self.executor.reduce(self.items, combine)

    def assign_to_partitions(self, values: Iterable[Result]) -> "Partitioned[Result]":
        """Make an argument for `map` that passes one of `values` to each call."""
        return Partitioned(self.executor, list(map(Value, values)), self.sizes)

    def get_row_ranges(self) -> "Partitioned[range]":
        """Make an argument for `map` that passes each call its range of row indices."""
        return self.assign_to_partitions(range(*span) for span in pairwise(self.boundaries))

    def repartition(self, boundaries: Sequence[int]) -> "Partitioned[Partition]":
        """Lazily split the rows at `boundaries`, which run from 0 to `len(self)`."""
        if list(boundaries) == self.boundaries:
            return self
        # The indices of the first and last source partitions of each new partition.
        firsts = np.searchsorted(self.boundaries[1:-1], boundaries[:-1], "right").tolist()
        lasts = np.searchsorted(self.boundaries[1:-1], boundaries[1:]).tolist()
        items: list[Deferred] = []
        for (start, stop), first, last in zip(pairwise(boundaries), firsts, lasts, strict=True):
            slices = []
            for source in range(first, max(first, last) + 1):  # at least one, even if empty
                offset = self.boundaries[source]
                span = range(max(start - offset, 0), stop - offset)
                slices.append(Call(slice_rows, (self.items[source], Value(span))))
            items.append(Call(concatenate_partitions, slices))
        return Partitioned(self.executor, items, np.diff(boundaries).tolist())

    def repartition_by_cost(
        self, compute_costs: "Callable[[Partition], Array]", count_partitions: Callable[[int], int]
    ) -> "Partitioned[Partition]":
        """Split the rows into partitions of about equal cost, by `find_balanced_boundaries`."""
        return self.repartition(find_balanced_boundaries(self.map(compute_costs), count_partitions))

    def move_to(self, executor: Executor) -> "Partitioned[Partition]":
        """Transfer the rows to another executor. To or from a cluster, the copy is eager."""
        if executor is self.executor:
            return self
        if executor.is_remote or self.executor.is_remote:
            return Partitioned(executor, executor.store(self), self.sizes)
        return Partitioned(executor, self.items, self.sizes)

    def align_with(self, other: "Partitioned[Any]") -> "Partitioned[Partition]":
        """Give the rows the boundaries and the executor of `other`."""
        return self.repartition(other.boundaries).move_to(other.executor)

    def take(self, rows: Array) -> Partition:
        """Fetch the rows at the indices `rows`, in that order."""
        order = np.argsort(rows, kind="stable")
        by_partition = np.split(rows[order], np.searchsorted(rows[order], self.boundaries[1:-1]))
        # If `rows` is empty, partition 0 provides the result's type.
        needed = [i for i, partition_rows in enumerate(by_partition) if len(partition_rows)] or [0]
        calls = [
            Call(take_rows, (self.items[i], Value(by_partition[i] - self.boundaries[i])))
            for i in needed
        ]
        selected = concatenate_partitions(*self.executor.collect(calls))
        was_sorted = (np.diff(rows) >= 0).all()
        return selected if was_sorted else selected[order.argsort()]

    def take_empty(self) -> Partition:
        """Fetch zero rows, to learn the partitions' type and width."""
        return self.take(np.zeros(0, int))

    def to_memory(self) -> Partition:
        """Fetch all the rows as one partition."""
        return concatenate_partitions(*self.collect())


def find_balanced_boundaries(
    costs: Partitioned[Array], count_partitions: Callable[[int], int]
) -> list[int]:
    """Find the boundaries of `count_partitions(total_cost)` partitions of about equal cost.

    They depend only on the rows, and not on the current partitioning, so floating-point sums within
    these partitions are the same on every executor.
    """
    cumulative = costs.map(np.cumsum).persist()  # within each partition
    *cost_offsets, total = 0, *accumulate(cumulative.map(_get_total).collect())
    n_partitions = count_partitions(total)
    if n_partitions <= 1:
        return [0, len(costs)]
    step = (total + n_partitions - 1) // n_partitions
    offsets = cumulative.assign_to_partitions(cost_offsets)
    inner = cumulative.map(_find_boundaries, cumulative.get_row_ranges(), offsets, step)
    return np.unique(np.r_[0, inner.to_memory(), len(costs)]).tolist()


def _get_total(cumulative: Array) -> int:
    return int(cumulative[-1]) if len(cumulative) else 0


def _find_boundaries(cumulative: Array, rows: range, cost_offset: int, step: int) -> Array:
    """Find the row after each one at which the cumulative cost reaches a multiple of `step`."""
    cost_stop = cost_offset + _get_total(cumulative)
    multiples = np.arange(cost_offset // step + 1, cost_stop // step + 1) * step
    return rows.start + 1 + np.searchsorted(cumulative, multiples - cost_offset)


def sum_fields(results: Iterable[Any]) -> Any:
    """Sum named tuples field by field. This is a `combine` for `reduce`."""
    results = iter(results)
    total = next(results)
    for result in results:
        total = type(total)(*(a + b for a, b in zip(total, result, strict=True)))
    return total
