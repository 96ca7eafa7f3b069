"""Deferred values, and the `Executor` interface that evaluates them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Combine = Callable[[Iterable[Any]], Any]
"""An associative and commutative reduction, such as `sum`. Its results may be its inputs."""

DaskClient = Any  # a `distributed.Client`, which is imported only where a cluster is used


class DaskCollection(Protocol):
    """A Dask array, bag or column."""

    def __dask_graph__(self) -> object: ...


class Deferred:
    """A value, or a computation that produces one."""

    def get(self) -> Any:
        """Evaluate in this process."""
        raise NotImplementedError


@dataclass(eq=False)
class Value(Deferred):
    """A value that is already in memory."""

    value: object

    def get(self) -> Any:
        return self.value


@dataclass(eq=False)
class Call(Deferred):
    """A call of `task` on other deferred values. It is evaluated again on each use."""

    task: Callable[..., object]
    arguments: Sequence[Deferred]

    def get(self) -> Any:
        return self.task(*(argument.get() for argument in self.arguments))


class Executor(Protocol):
    """Evaluates deferred items and stores their values, on this machine or on a cluster."""

    is_remote: bool

    @property
    def n_threads(self) -> int:
        """The number of items that can be evaluated concurrently."""

    def map(self, items: Sequence[Deferred]) -> Iterator[Any]:
        """Yield the items' values in order, with only a few in memory at once."""

    def collect(self, items: Sequence[Deferred]) -> list[Any]:
        """Evaluate items whose values fit in memory together."""

    def persist(self, items: Sequence[Deferred]) -> list[Deferred]:
        """Evaluate items, and store their values in the executor."""

    def store(self, values: Iterable[Any]) -> list[Deferred]:
        """Store values that the caller produces."""

    def reduce(self, items: Sequence[Deferred], combine: Combine) -> Any:
        """Evaluate items, and combine their values in any order."""

    def run_on_workers(self, task: Callable[[], None]) -> None:
        """Run `task` once in each worker process."""
