"""`ThreadPool`, and the limit on BLAS threads."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from topicmix import InputError
from topicmix.execution.threads import ThreadPool, count_threads, limit_blas_threads

TIMEOUT_SECONDS = 30


def test_negative_n_jobs_is_relative_to_the_core_count():
    cores = joblib.cpu_count()
    actual = [count_threads(n_jobs) for n_jobs in (None, -1, -2, -1024, 3)]
    assert actual == [cores, cores, max(1, cores - 1), 1, 3]


@pytest.mark.parametrize("n_jobs", [0, 1.5, True, "2", 1025])
def test_invalid_n_jobs_is_rejected(n_jobs):
    with pytest.raises(InputError, match="n_jobs must be an integer"):
        count_threads(n_jobs)


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_results_are_ordered_and_prefetch_is_bounded(n_threads):
    started = []
    for index, result in enumerate(
        ThreadPool(n_threads).map(lambda i: started.append(i) or i, range(50))
    ):
        assert result == index
        assert len(started) <= index + 2 * n_threads
    assert sorted(started) == list(range(50))


def test_exactly_n_threads_run_concurrently():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def wait_at_barrier(_):
        barrier.wait()
        return threading.get_ident()

    assert len(set(ThreadPool(3).map(wait_at_barrier, range(12)))) == 3


def test_nested_and_concurrent_maps_do_not_deadlock():
    pool = ThreadPool(2)

    def count_leaves(depth):
        return sum(pool.map(count_leaves, [depth - 1] * 5)) if depth else 1

    callers = ThreadPoolExecutor(4)
    assert list(callers.map(count_leaves, [3] * 8, timeout=TIMEOUT_SECONDS)) == [125] * 8


def test_an_error_propagates_and_cancels_pending_tasks():
    started = []
    with pytest.raises(ZeroDivisionError):
        list(ThreadPool(2).map(lambda i: started.append(i) or 1 / i, range(100)))
    assert len(started) <= 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_used_pool_works_after_pickling_and_after_a_fork():
    def check_pool(pool):
        assert list(pool.map(abs, [-1, -2, -3])) == [1, 2, 3]

    check_pool(pool := ThreadPool(2))
    check_pool(pickle.loads(pickle.dumps(pool)))
    child = multiprocessing.get_context("fork").Process(target=check_pool, args=[pool])
    child.start()
    child.join(TIMEOUT_SECONDS)
    child.kill()
    assert child.exitcode == 0


def test_blas_has_one_thread_until_the_last_context_closes():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)  # out of order, as with two threads
        during = get_blas_thread_counts()
        second.__exit__(None, None, None)
        assert (1 in during, get_blas_thread_counts()) == (True, before)
