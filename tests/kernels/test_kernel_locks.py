"""A child that is forked while other threads hold the kernels' locks can acquire them."""

import multiprocessing
import os
from contextlib import ExitStack
from threading import Event, Thread

import pytest
from numba.core.compiler_lock import global_compiler_lock

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def can_run_after_fork(target, *locks, hold_seconds=20):
    """Check that `target` exits with 0 in a child forked while another thread holds `locks`."""
    held, forked = Event(), Event()

    def hold_locks():
        with ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            held.set()
            forked.wait(hold_seconds)

    holder, child = (
        Thread(target=hold_locks),
        multiprocessing.get_context("fork").Process(target=target),
    )
    holder.start()
    held.wait()
    child.start()
    forked.set()
    holder.join()
    child.join(20)
    child.kill()
    return child.exitcode == 0


def test_forked_child_can_acquire_the_compiler_lock():
    assert can_run_after_fork(global_compiler_lock.acquire, global_compiler_lock, hold_seconds=0.2)


def test_forked_child_can_acquire_the_device_locks(cuda):
    from topicmix.kernels.cuda import device

    def acquire_locks():
        assert device.get_memory_semaphore().acquire(blocking=False)
        assert device._launch_lock.acquire(blocking=False)

    assert can_run_after_fork(
        acquire_locks,
        device._launch_lock,
        *[device.get_memory_semaphore()] * device.MAX_CONCURRENT_TASKS,
    )
