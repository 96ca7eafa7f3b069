"""Declarations of the arrays in a model file, and their validation on loading."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from topicmix.arrays import Array

SavedState = tuple[dict[str, Any], dict[str, Array]]
"""The JSON values and the arrays that a part of a model saves, by their keys in the file."""


class ArraySpec(NamedTuple):
    """The shape and value range of a saved array. Kernels check neither, so loading must.

    `axes` has a letter per axis, and is empty for a scalar. A letter has one size in all of a
    model's arrays: T is the components, D the features and W the words. The default range fits a
    rounded cosine.
    """

    axes: str
    min_value: float = -1.001
    max_value: float = 1.001


class ArrayReader:
    """Reads a model file's arrays. `sizes` holds the size of each axis seen so far."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self.sizes: dict[str, int] = {}

    def read(self, specs: Mapping[str, ArraySpec], prefix: str = "") -> dict[str, Any]:
        """Read the arrays `prefix + name`, with scalars as Python numbers, or raise ValueError."""
        return {name: self._read_array(prefix + name, spec) for name, spec in specs.items()}

    def _read_array(self, name: str, spec: ArraySpec) -> Array | float:
        array = self._arrays[name]
        for axis, size in zip(spec.axes, array.shape, strict=False):
            self.sizes.setdefault(axis, size)
        shape = tuple(self.sizes.get(axis) for axis in spec.axes)
        if array.shape != shape or array.dtype.kind not in "fi":
            actual = f"{array.dtype} of shape {array.shape}"
            raise ValueError(f"{name} must be numeric with shape {shape}, got {actual}")
        low, high = array.min(), array.max()
        if not np.isfinite(array).all() or low < spec.min_value or high > spec.max_value:
            bounds = f"[{spec.min_value:g}, {spec.max_value:g}]"
            raise ValueError(f"{name} must be finite and in {bounds}, got [{low:g}, {high:g}]")
        return array if spec.axes else array.item()
