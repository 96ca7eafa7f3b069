"""Type aliases for arrays and matrices."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Matrix: TypeAlias = Any
"""A row for each document: a CSR matrix, or an array of dense vectors. SciPy ships no types."""
