"""Column values: conversion to strings, value counts, and normalization of group labels."""

from collections.abc import Iterable
from functools import reduce

import polars as pl

from topicmix.execution.partitioned import Partitioned
from topicmix.text.documents import is_missing, to_string_series

_R_MISSING = "NA"
_REGION_CODES = "AMER ANZ APAC APJ EMEA EUW LAC LATAM MENA OCE".split()


def to_strings(values: Iterable[object]) -> pl.Series:
    """Convert a list, array, or pandas, Polars or Arrow column to strings, with "" if missing."""
    if isinstance(values, pl.Series):
        values = values.fill_nan(None) if values.dtype.is_float() else values
        return values.cast(pl.String).fill_null("")
    values = values.to_pylist() if hasattr(values, "to_pylist") else values
    return to_string_series(["" if is_missing(value) else str(value) for value in values])


def make_row_numbers(start: int, n_rows: int) -> pl.Series:
    """Make `n_rows` consecutive numbers from `start`, as strings."""
    return pl.int_range(start, start + n_rows, eager=True).cast(pl.String)


def count_values(values: Partitioned[pl.Series]) -> pl.DataFrame:
    """Return a frame of each distinct `value` and its `count`, unordered."""
    return values.map(_count_partition_values).reduce(_merge_value_counts)


def _count_partition_values(values: pl.Series) -> pl.DataFrame:
    return values.alias("value").value_counts().cast({"count": pl.Int64})


def _merge_value_counts(value_counts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return reduce(lambda a, b: pl.concat([a, b]).group_by("value").sum(), value_counts)


def parse_groups(values: Partitioned[pl.Series]) -> Partitioned[pl.Series]:
    """Normalize a column of group labels, with nulls for missing values.

    Labels that differ only in case, spacing or a final period get their most common spelling. R's
    `NA` is missing, unless the other labels are country or region codes.
    """
    labels = values.map(_normalize_labels).persist()
    label_counts = count_values(labels).sort("count", "value", descending=[True, False])
    value = pl.col("value")
    best = value.first().over(value.str.to_lowercase().str.strip_suffix("."))
    if not _has_region_codes(label_counts["value"]):
        best = pl.when(value == _R_MISSING).then(pl.lit("")).otherwise(best)
    return labels.map(_replace_spellings, label_counts.select("value", best=best)).persist()


def _has_region_codes(distinct: pl.Series) -> bool:
    """Return whether the other values are region codes, so NA may be Namibia or North America."""
    others = distinct.filter(~distinct.is_in(["", _R_MISSING]))
    n_codes = others.str.contains(r"^[A-Z]{2}$").sum()
    return bool(2 * n_codes > len(others) or others.is_in(_REGION_CODES).any())


def _normalize_labels(values: pl.Series) -> pl.Series:
    strings = to_strings(values)
    distinct = strings.unique()
    normalized = distinct.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
    return strings if normalized.equals(distinct) else strings.replace(distinct, normalized)


def _replace_spellings(labels: pl.Series, spellings: pl.DataFrame) -> pl.Series:
    return labels.replace(spellings["value"], spellings["best"]).replace("", None).alias("group")
