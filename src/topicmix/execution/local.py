"""`LocalExecutor`: a thread pool with a memory budget, which spills to disk."""

import copy
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import scipy.sparse as sp

from topicmix.errors import get_environment_integer
from topicmix.execution.executor import Combine, Deferred, Executor, Value
from topicmix.execution.spill import SpillFile
from topicmix.execution.threads import ThreadPool

_STREAMING_BUDGET_MB = 128  # More gains little, because the page cache holds the spill files.


class LocalExecutor(Executor):
    """Evaluates items on threads. Stored values stay in memory up to a budget, then spill to disk.

    `TOPICMIX_MEMORY` sets the budget in megabytes. By default there is one only with `streaming`.
    """

    is_remote = False

    def __init__(self, n_jobs: int | None, streaming: bool = False) -> None:
        self.thread_pool = ThreadPool(n_jobs)
        megabytes = get_environment_integer("TOPICMIX_MEMORY", "megabytes")
        default_megabytes = _STREAMING_BUDGET_MB if streaming else math.inf
        self._budget_bytes = 2**20 * (default_megabytes if megabytes is None else megabytes)
        self._item_bytes: dict[int, int] = {}  # the size of each in-memory item, by id

    @property
    def n_threads(self) -> int:
        return self.thread_pool.n_threads

    def limit_threads(self, max_threads: int) -> "LocalExecutor":
        """Return an executor with at most `max_threads` threads, which shares the memory budget."""
        if self.n_threads <= max_threads:
            return self
        limited = copy.copy(self)
        limited.thread_pool = ThreadPool(max_threads)
        return limited

    def map(self, items: Sequence[Deferred]) -> Iterator[Any]:
        return self.thread_pool.map(methodcaller("get"), items)

    def collect(self, items: Sequence[Deferred]) -> list[Any]:
        return list(self.map(items))

    def persist(self, items: Sequence[Deferred]) -> list[Deferred]:
        file = SpillFile()
        return list(self.thread_pool.map(lambda item: self._store_value(item.get(), file), items))

    def store(self, values: Iterable[object]) -> list[Deferred]:
        file = SpillFile()
        return [self._store_value(value, file) for value in values]

    def reduce(self, items: Sequence[Deferred], combine: Combine) -> Any:
        return combine(self.map(items))

    def run_on_workers(self, task: Callable[[], None]) -> None:
        task()

    def _store_value(self, value: object, file: SpillFile) -> Deferred:
        """Keep `value` in memory if it fits the budget, and otherwise write it to `file`."""
        item = Value(value)
        size = _count_bytes(value) if self._budget_bytes < math.inf else 0
        if size:
            used_bytes = sum(self._item_bytes.copy().values())  # other threads may modify the dict
            if used_bytes + size > self._budget_bytes:
                return file.write(value)
            self._item_bytes[id(item)] = size
            weakref.finalize(item, self._item_bytes.pop, id(item), None)
        return item


def _count_bytes(value: Any) -> int:
    """Count a value's bytes of host memory. Unknown types, such as GPU tensors, count as zero."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, tuple | list):
        return sum(map(_count_bytes, value))
    if sp.issparse(value):
        return _count_bytes((value.data, value.indices, value.indptr))
    return int(value.estimated_size()) if hasattr(value, "estimated_size") else 0
