"""Support for forked processes, such as the workers of a web server.

A fork copies memory but no threads. A lock that another thread held is never released, and a
library that had started a thread pool deadlocks.
"""

import os
import sys
from functools import cache
from threading import RLock, Thread
from weakref import WeakKeyDictionary

from topicmix.errors import InputError

_PROBE_TIMEOUT_SECONDS = 2  # a successful probe takes a few milliseconds

_IMPORT_PID = os.getpid()
_locks: dict[int, "WeakKeyDictionary[object, RLock]"] = {}  # by process id


def is_forked() -> bool:
    """Return whether this process was forked from the one that imported topicmix."""
    return os.getpid() != _IMPORT_PID


def get_lock(owner: object) -> RLock:
    """Get the lock of `owner`. A forked process starts with all locks released.

    The lock is stored outside `owner`, which can therefore still be copied and pickled.
    """
    return _locks.setdefault(os.getpid(), WeakKeyDictionary()).setdefault(owner, RLock())


def check_polars_usable() -> None:
    """Raise `InputError` if Polars would hang, because it lost its threads in a fork.

    Prediction needs none of those threads. All other work that uses Polars calls this first.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = is_forked() or (multiprocessing and multiprocessing.parent_process())
    if is_child and not _is_polars_responsive(os.getpid()):
        raise InputError(
            "This process was forked after Polars had started its threads, so it can load a model "
            "and predict, but not fit, read files or build document tables. Start it with "
            'multiprocessing.get_context("spawn").'
        )


@cache
def _is_polars_responsive(pid: int) -> bool:
    """Run a tiny query with a timeout, because Polars does not report the state of its threads."""
    import polars as pl

    query = pl.LazyFrame({"word": ["a", "b", "a"]}).group_by("word").len().sort("len")
    probe = Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return not probe.is_alive()
