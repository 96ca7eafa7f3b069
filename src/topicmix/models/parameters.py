"""Access to the constructor parameters of estimators, without importing scikit-learn."""

import copy
import inspect
from typing import Any, ClassVar, Self, TypeVar

EstimatorT = TypeVar("EstimatorT")


class SharedHandlesMixin:
    """An object with parameters that refer to external resources, such as a Dask client.

    Copies share the parameters named in `handles`. Pickles omit `client`, a live connection.
    """

    handles: ClassVar[tuple[str, ...]] = ("client",)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__ = dict(vars(self))
        return clone


def get_parameters(estimator: object) -> dict[str, Any]:
    """Return the current value of each constructor parameter, sorted by name."""
    names = inspect.signature(type(estimator)).parameters
    return {name: getattr(estimator, name) for name in sorted(names)}


def make_unfitted_copy(estimator: EstimatorT, **overrides: object) -> EstimatorT:
    """Make an unfitted estimator or vectorizer with deep-copied parameters and the same handles."""
    handles = getattr(estimator, "handles", ())
    parameters = {
        name: value if name in handles else copy.deepcopy(value)
        for name, value in get_parameters(estimator).items()
    }
    return type(estimator)(**parameters | overrides)
