"""Choosing the executor for an input, and converting to and from Dask collections."""

import logging
import os
from collections.abc import Callable
from functools import lru_cache
from threading import Event
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar, cast

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.executor import DaskClient, DaskCollection, Executor
from topicmix.execution.fork_safety import is_forked
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned

if TYPE_CHECKING:  # the import requires the dask extra
    from topicmix.execution.dask_cluster import DaskExecutor

Result = TypeVar("Result")

_PROBE_TIMEOUT_SECONDS = 2  # a running event loop responds within milliseconds


def is_dask_collection(data: object) -> TypeGuard[DaskCollection]:
    """Recognize a Dask collection without importing Dask."""
    return hasattr(data, "__dask_graph__")


def choose_executor(
    data: object, n_jobs: int | None, client: DaskClient | None, streaming: bool = False
) -> Executor:
    """Use the executor that holds `data`, else a Dask cluster if there is one, else threads."""
    if isinstance(data, Partitioned):
        return data.executor
    if _is_unusable(client):
        logging.getLogger(__name__).warning(
            "The model's Dask client is closed or belongs to another process, so it is not used."
        )
        client = None
    if client is None and not is_dask_collection(data):
        return LocalExecutor(n_jobs, streaming or isinstance(data, np.memmap))
    from topicmix.execution.dask_cluster import DaskExecutor

    return DaskExecutor(client)


def _is_unusable(client: DaskClient | None) -> bool:
    status = getattr(client, "status", None)
    if status == "running" and is_forked():
        return not _has_event_loop(client, os.getpid())
    return status == "closed"


@lru_cache(8)
def _has_event_loop(client: DaskClient, pid: int) -> bool:
    """Probe the client's event loop thread, which a fork does not copy. `pid` keys the cache."""
    callback_ran = Event()
    client.loop.add_callback(callback_ran.set)
    return callback_ran.wait(_PROBE_TIMEOUT_SECONDS)


def from_dask_collection(
    collection: DaskCollection, executor: Executor, convert: Callable[[Any], Result]
) -> Partitioned[Result]:
    """Compute a Dask collection, and keep its partitions on the workers."""
    items = cast("DaskExecutor", executor).compute_collection(collection)
    unknown_sizes = [0] * len(items)
    return Partitioned(executor, items, unknown_sizes).map(convert).persist_resized()


def gather_result(rows: Partitioned[Array], source: object, width: int) -> Any:
    """Return `rows` as a Dask array if `source` is a Dask collection, else as one NumPy array."""
    if is_dask_collection(source):
        cluster = cast("DaskExecutor", rows.executor)
        return cluster.to_dask_array(rows.persist().items, rows.sizes, width)
    if len(rows.items) == 1:
        return rows.to_memory()
    result = np.empty((len(rows), width))
    for offset, partition in zip(rows.boundaries, rows, strict=False):
        result[offset : offset + len(partition)] = partition
    return result
