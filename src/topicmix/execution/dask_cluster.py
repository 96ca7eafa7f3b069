"""The executor for a Dask cluster.

Every value on a worker is the result of a task, even one that the caller sent, so the scheduler can
recompute whatever is lost when a worker dies.
"""

import math
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle
from threading import Event, Thread
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from topicmix.errors import InputError, get_environment_integer, make_missing_extra_error
from topicmix.execution.executor import Call, Combine, DaskCollection, Deferred, Executor, Value

try:
    import distributed
    from distributed.comm.core import CommClosedError
except ImportError:
    raise make_missing_extra_error("A cluster", "dask") from None

_Future: TypeAlias = "distributed.Future[Any]"

_WORKER_TIMEOUT_SECONDS = 60  # maximum time without a worker; TOPICMIX_WAIT overrides it
_HEALTH_CHECK_SECONDS = 5  # maximum interval between health checks
_MIN_CHECKS_PER_TIMEOUT = 6  # minimum health checks per worker timeout
_ITEMS_PER_TASK = 32  # trades scheduler overhead against the work that is lost with a worker
_REDUCTION_FAN_IN = 8  # results that one task combines, and so holds in memory at once
_PREFETCH_PER_THREAD = 2  # pending tasks in `map`, so that no thread waits for the caller
_CLUSTER_LOST_MESSAGE = "The cluster has lost its scheduler or all its workers. Restart them."


@dataclass(eq=False)
class _RemoteValue(Deferred):
    future: _Future


@dataclass(eq=False)
class _Placeholder(Deferred):
    """Stands for the value of the future at `index` in a call that is sent to a worker."""

    index: int


class DaskExecutor(Executor):
    """Evaluates items on a cluster's workers, and stores their values there."""

    is_remote = True

    def __init__(self, client: "distributed.Client | None") -> None:
        try:
            self.client = distributed.default_client() if client is None else client
        except ValueError:
            raise InputError("Dask input needs a distributed.Client, got client=None.") from None
        if not isinstance(self.client, distributed.Client):
            raise InputError(f"client must be a distributed.Client, got {client!r:.80}.")
        timeout = get_environment_integer("TOPICMIX_WAIT", "seconds")
        self._timeout_seconds = _WORKER_TIMEOUT_SECONDS if timeout is None else max(timeout, 1)
        # The futures of local values, so that each value is sent only once.
        self._sent_futures: WeakKeyDictionary[Deferred, _Future] = WeakKeyDictionary()

    @property
    def n_threads(self) -> int:
        return sum(self._wait_for_workers().values())

    def map(self, items: Sequence[Deferred]) -> Iterator[Any]:
        pending: deque[_Future] = deque()
        finished, done_keys = distributed.as_completed(loop=self.client.loop), set()

        def pop_result() -> Any:
            """Wait for the oldest task's result, but raise any later task's error at once."""
            while pending[0].key not in done_keys:
                done_keys.add(_raise_if_failed(next(finished)).key)
            done_keys.remove(pending[0].key)
            return pending.popleft().result()

        max_pending = _PREFETCH_PER_THREAD * self.n_threads
        with self._cancel_on_failure(pending):
            for item, worker in zip(items, self._assign_workers(items), strict=True):
                pending.append(self._submit_items(next, [item], worker))
                finished.add(pending[-1])
                if len(pending) > max_pending:
                    yield pop_result()
            while pending:
                yield pop_result()

    def persist(self, items: Sequence[Deferred]) -> list[Deferred]:
        assignments = zip(items, self._assign_workers(items), strict=True)
        futures = [self._submit_items(next, [item], worker) for item, worker in assignments]
        with self._cancel_on_failure(futures):
            for future in distributed.as_completed(futures, loop=self.client.loop):
                _raise_if_failed(future)
        return list(map(_RemoteValue, futures))

    def store(self, values: Iterable[object]) -> list[Deferred]:
        assignments = zip(values, cycle(self._wait_for_workers()))
        return [_RemoteValue(self._send_value(value, worker)) for value, worker in assignments]

    def collect(self, items: Sequence[Deferred]) -> list[Any]:
        futures, order = [], []
        for worker, groups in self._group_items(items).items():
            for group in groups:
                futures.append(self._submit_items(list, [items[i] for i in group], worker))
                order += group
        with self._cancel_on_failure(futures):
            values = chain.from_iterable(self.client.gather(futures))
        values_by_index = dict(zip(order, values, strict=True))
        return [values_by_index[i] for i in range(len(items))]

    def reduce(self, items: Sequence[Deferred], combine: Combine) -> Any:
        # Each worker combines its results first, so that it transfers only one.
        by_worker = []
        for worker, groups in self._group_items(items).items():
            leaves = [self._submit_items(combine, [items[i] for i in g], worker) for g in groups]
            by_worker.append(self._reduce_tree(leaves, combine, worker))
        root = self._reduce_tree(by_worker, combine, None)
        with self._cancel_on_failure([root]):
            return root.result()

    def run_on_workers(self, task: Callable[[], None]) -> None:
        self.client.run(task, on_error="ignore")

    def compute_collection(self, collection: DaskCollection) -> list[Deferred]:
        """Start to compute a Dask collection on the workers."""
        source: Any = collection  # arrays, bags and series have no common base class
        if hasattr(source, "chunks"):
            row_chunks = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
            delayed = list(row_chunks.to_delayed().ravel())
        else:
            delayed = source.to_delayed()
        return list(map(_RemoteValue, self.client.compute(delayed)))

    def to_dask_array(
        self, items: Sequence[Deferred], sizes: Sequence[int], width: int
    ) -> DaskCollection:
        """Wrap stored matrices as one Dask array, without transferring them."""
        import dask.array as da

        chunks = []
        for item, size in zip(items, sizes, strict=True):
            assert isinstance(item, _RemoteValue)
            chunks.append(da.from_delayed(item.future, (size, width), float))
        return da.concatenate(chunks)

    def _reduce_tree(self, level: list[_Future], combine: Combine, worker: str | None) -> _Future:
        while len(level) > 1:
            items = list(map(_RemoteValue, level))
            starts = range(0, len(items), _REDUCTION_FAN_IN)
            groups = (items[start : start + _REDUCTION_FAN_IN] for start in starts)
            level = [self._submit_items(combine, group, worker) for group in groups]
        return level[0]

    def _wait_for_workers(self) -> dict[str, int]:
        """Wait until there is a worker. Return each worker's thread count, by address."""
        try:
            while self.client.status == "running":
                if workers := self.client.nthreads():
                    return dict(sorted(workers.items()))
                # An adaptive cluster starts workers only while a task is waiting for one.
                request = self.client.submit(int, pure=False)
                self.client.wait_for_workers(1, self._timeout_seconds)
                del request
        except TimeoutError:
            raise InputError(
                f"The cluster has had no worker for {self._timeout_seconds:g} seconds. Start one "
                "with `dask worker`, or set TOPICMIX_WAIT to wait longer."
            ) from None
        except OSError as error:
            raise InputError(_CLUSTER_LOST_MESSAGE) from error
        raise InputError(_CLUSTER_LOST_MESSAGE)

    def _assign_workers(self, items: Sequence[Deferred]) -> list[str]:
        """Choose the least loaded worker for each item, preferring those that hold its first input
        and have less than their share of the items.
        """
        threads, load, workers = self._wait_for_workers(), Counter[str](), []
        first_inputs = [next(_iter_futures(item), None) for item in items]
        holders = self.client.who_has([future for future in first_inputs if future is not None])
        items_per_thread = len(items) / sum(threads.values())
        for future in first_inputs:
            local = holders.get(future.key, ()) if future is not None else ()
            preferred = [w for w in local if load[w] < items_per_thread * threads.get(w, 0)]
            chosen = min(preferred or threads, key=lambda worker: load[worker] / threads[worker])
            workers.append(chosen)
            load[chosen] += 1
        return workers

    def _group_items(self, items: Sequence[Deferred]) -> dict[str, list[list[int]]]:
        """Group item indices by worker, then into a task per thread, up to `_ITEMS_PER_TASK`."""
        threads, by_worker = self._wait_for_workers(), defaultdict[str, list[int]](list)
        for i, worker in enumerate(self._assign_workers(items)):
            by_worker[worker].append(i)
        groups = {}
        for worker, indices in by_worker.items():
            n_busy_threads = min(threads.get(worker, 1), len(indices))
            n_tasks = max(n_busy_threads, math.ceil(len(indices) / _ITEMS_PER_TASK))
            groups[worker] = [indices[i::n_tasks] for i in range(n_tasks)]
        return groups

    def _submit_items(
        self, combine: Callable[..., object], items: Sequence[Deferred], worker: str | None
    ) -> _Future:
        """Submit one task that evaluates `items` and passes their values to `combine`."""
        futures: list[_Future] = []
        packed = [self._pack_item(item, futures, worker) for item in items]
        return self._submit_task(partial(_run_task, combine, packed), futures, worker)

    def _pack_item(self, item: Deferred, futures: list[_Future], worker: str | None) -> Deferred:
        """Copy `item` with a placeholder for each large value, and append its future to `futures`.

        Dask then sees the task's dependencies, and transfers them to its worker.
        """
        if isinstance(item, Call):
            arguments = [self._pack_item(argument, futures, worker) for argument in item.arguments]
            return Call(item.task, arguments)
        if isinstance(item, Value) and isinstance(item.value, int | float | str | range | None):
            return item
        if not isinstance(item, _RemoteValue) and item not in self._sent_futures:
            self._sent_futures[item] = self._send_value(item.get(), worker)
        futures.append(item.future if isinstance(item, _RemoteValue) else self._sent_futures[item])
        return _Placeholder(len(futures) - 1)

    def _send_value(self, value: object, worker: str | None) -> _Future:
        """Send a value as a task, because the result of Dask's `scatter` cannot be recomputed."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._submit_task(Value(value).get, [], worker)

    def _submit_task(
        self, task: Callable[..., object], futures: list[_Future], worker: str | None
    ) -> _Future:
        """Submit `task(*futures)`. The worker is only a preference, since it may die."""
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self.client.submit(task, *futures, pure=False, **placement)

    @contextmanager
    def _cancel_on_failure(self, futures: Iterable[_Future]) -> Iterator[None]:
        """Cancel `futures` on any error, or when the cluster has had no worker for the timeout.

        Dask would wait indefinitely for a worker, so a background thread checks the cluster.
        """
        finished = Event()
        interval = min(_HEALTH_CHECK_SECONDS, self._timeout_seconds / _MIN_CHECKS_PER_TIMEOUT)

        def check_cluster() -> None:
            # These errors reach the waiting caller too, which reports them.
            with suppress(OSError, CancelledError, RuntimeError):
                while not finished.wait(interval):
                    try:
                        self._wait_for_workers()
                    except InputError:
                        self.client.cancel(list(futures))

        Thread(target=check_cluster, daemon=True).start()
        try:
            yield
        except BaseException as error:
            if self.client.status == "running":
                self.client.cancel(list(futures))
            if isinstance(error, distributed.KilledWorker):
                advice = "Check the workers' memory_limit and logs."
                raise InputError(f"Task {error.task} raised KilledWorker. {advice}") from error
            if isinstance(error, CancelledError | CommClosedError):
                raise InputError(_CLUSTER_LOST_MESSAGE) from error
            raise
        finally:
            finished.set()


def _raise_if_failed(future: _Future) -> _Future:
    if future.status in ("error", "cancelled"):
        future.result()
    return future


def _iter_futures(item: Deferred) -> Iterator[_Future]:
    """Yield the futures that an item depends on, in the order of its arguments."""
    if isinstance(item, _RemoteValue):
        yield item.future
    elif isinstance(item, Call):
        for argument in item.arguments:
            yield from _iter_futures(argument)


def _run_task(combine: Callable[..., object], items: list[Deferred], *values: object) -> object:
    """Run one task on a worker. `values` replace the placeholders in `items`."""
    return combine(_evaluate_packed(item, values) for item in items)


def _evaluate_packed(item: Deferred, values: tuple[object, ...]) -> object:
    if isinstance(item, Call):
        return item.task(*(_evaluate_packed(argument, values) for argument in item.arguments))
    return values[item.index] if isinstance(item, _Placeholder) else item.get()
