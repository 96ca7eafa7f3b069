"""Running tasks on threads, with results that do not depend on the thread count."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from topicmix.errors import check_integer
from topicmix.execution.fork_safety import get_lock

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_JOBS = 1024  # a larger `n_jobs` is assumed to be an error
_PREFETCH_PER_THREAD = 2  # one running task and one queued. More only holds more results in memory.

_thread_state = threading.local()
_blas_limit = ExitStack()  # holds the BLAS thread limit while it is active
_n_open_contexts = 0  # of `limit_blas_threads`


@cache  # `joblib.cpu_count` reads cgroup files.
def _count_cores() -> int:
    """Count the usable cores. Unlike `os.cpu_count`, this respects a container's limit."""
    import joblib

    return int(joblib.cpu_count())


def count_threads(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count. Raise `InputError` if it is invalid."""
    jobs = -1 if n_jobs is None else check_integer("n_jobs", n_jobs, -_MAX_JOBS, _MAX_JOBS)
    if jobs < 0:
        return max(1, _count_cores() + 1 + jobs)
    return check_integer("n_jobs", jobs, 1, _MAX_JOBS)


class ThreadPool:
    """A thread pool that starts lazily. It is picklable, thread-safe and usable after a fork."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_threads = count_threads(n_jobs)
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by pid: a fork copies no threads

    def __reduce__(self) -> tuple[type["ThreadPool"], tuple[int]]:
        return ThreadPool, (self.n_threads,)

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each item in order, with only a few results in memory at once."""
        if self.n_threads == 1 or len(items) == 1:
            yield from map(task, items)
            return
        pool = self._get_pool()
        pending: deque[tuple[Item, Future[Result]]] = deque()

        def pop_result() -> Result:
            item, future = pending.popleft()
            # A pool thread runs a queued task itself, because nested waits could deadlock the pool.
            if getattr(_thread_state, "is_in_pool", False) and future.cancel():
                return task(item)
            return future.result()

        try:
            for item in items:
                if len(pending) == _PREFETCH_PER_THREAD * self.n_threads:
                    yield pop_result()
                pending.append((item, pool.submit(task, item)))
            while pending:
                yield pop_result()
        finally:  # after an error, or if the caller stops early
            for _, future in pending:
                future.cancel()

    def _get_pool(self) -> ThreadPoolExecutor:
        pid = os.getpid()
        if pid not in self._pools:
            self._pools[pid] = ThreadPoolExecutor(self.n_threads, "topicmix", _mark_pool_thread)
        return self._pools[pid]


def _mark_pool_thread() -> None:
    _thread_state.is_in_pool = True


@cache  # The constructor scans all loaded libraries.
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # The scan must find SciPy's separate BLAS.

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in this context, because its rounding depends on the thread count.

    The limit is process-wide, so the first context to enter sets it and the last removes it.
    """
    global _n_open_contexts
    with get_lock(_blas_limit):
        if not _n_open_contexts:
            _blas_limit.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        _n_open_contexts += 1
    try:
        yield
    finally:
        with get_lock(_blas_limit):
            _n_open_contexts -= 1
            if not _n_open_contexts:
                _blas_limit.close()
