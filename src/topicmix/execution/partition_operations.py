"""Row operations on any partition: an array, a sparse matrix, or a Polars series or frame.

Other partition types need `len`, row indexing and a method `concatenate`. These types share no base
class, so they are annotated as `Any`.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array


def count_rows(partition: Any) -> int:
    """Count a partition's rows."""
    return int(partition.shape[0]) if hasattr(partition, "shape") else len(partition)


def slice_rows(partition: Any, span: range) -> Any:
    """Take consecutive rows of a partition."""
    if span.start == 0 and span.stop >= count_rows(partition):
        return partition
    if isinstance(partition, sp.csr_matrix):  # SciPy's slicing would test each entry's column.
        indptr = partition.indptr[span.start : span.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        arrays = partition.data[entries], partition.indices[entries], indptr - indptr[0]
        return sp.csr_matrix(arrays, (len(indptr) - 1, partition.shape[1]))
    return partition[span.start : span.stop]


def take_rows(partition: Any, rows: Array) -> Any:
    """Copy the rows of a partition at the indices `rows`."""
    selected = partition[rows]
    if _is_polars(selected):  # Its strings are views, which would keep `partition` in memory.
        return type(selected)(selected.name, selected.to_list(), selected.dtype)
    return selected


def concatenate_partitions(first: Any, *others: Any) -> Any:
    """Concatenate partitions by rows."""
    partitions = [first, *others]
    if not others:
        return first
    if hasattr(first, "concatenate"):
        return first.concatenate(*others)
    if _is_polars(first):
        import polars as pl

        # An empty partition may have the wrong dtype, having had no values to infer it from.
        return pl.concat([partition for partition in partitions if len(partition)] or [first])
    if any(map(sp.issparse, partitions)):
        return sp.vstack(list(map(sp.csr_matrix, partitions)), "csr")
    return np.concatenate(partitions)


def _is_polars(partition: object) -> bool:
    """Recognize a Polars object without importing Polars, which the estimators must not load."""
    return type(partition).__module__.startswith("polars")
