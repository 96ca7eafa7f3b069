"""`InputError`, and the parameter checks that raise it."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """Data or a setting that topicmix cannot use. The message names the cause."""


class MissingInputError(InputError):
    """An input file or directory does not exist."""


def check_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int. Raise `InputError` unless it is an integer within the bounds."""
    if type(value) is not bool and isinstance(value, Integral) and minimum <= int(value) <= maximum:
        return int(value)
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
    raise InputError(f"{name} must be an integer {bounds}, got {value!r:.80}.")


def check_number(name: str, value: object, minimum: float, maximum: float) -> float:
    """Return `value` as a float. Raise `InputError` unless it is a number within the bounds."""
    if type(value) is not bool and isinstance(value, Real) and minimum <= float(value) <= maximum:
        return float(value)
    raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}, got {value!r:.80}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`. Raise `InputError` unless it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r:.80}.")


def get_environment_integer(name: str, unit: str) -> int | None:
    """Parse an environment variable as a nonnegative integer. Return None if it is not set."""
    value = os.environ.get(name)
    if value and not value.isdecimal():
        raise InputError(f"{name} must be an integer number of {unit}, got {value!r:.80}.")
    return int(value) if value else None


def make_missing_extra_error(feature: str, extra: str) -> InputError:
    """Make the error for an optional dependency that is not installed."""
    command = f'pip install ".[{extra}]"'
    return InputError(f"{feature} needs an extra. In the topicmix directory, run: {command}")


def make_not_fitted_error(message: str) -> Exception:
    """Make scikit-learn's `NotFittedError`."""
    from sklearn.exceptions import NotFittedError  # slow to import

    return NotFittedError(message)


def check_fitted(model: object, attribute: str) -> None:
    """Raise scikit-learn's `NotFittedError` unless a model is fitted."""
    if not hasattr(model, attribute):
        class_name = type(model).__name__
        raise make_not_fitted_error(f"This {class_name} is not fitted yet. Call `fit` first.")
