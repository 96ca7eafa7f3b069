"""Metadata columns of documents, and the groups, periods and clusters that they define."""

import logging
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from topicmix.analysis.statistics import set_null_unless
from topicmix.errors import InputError
from topicmix.execution.dispatch import from_dask_collection, is_dask_collection
from topicmix.execution.executor import DaskCollection
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dataset import PartitionedDataset
from topicmix.io.dates import parse_times
from topicmix.io.values import count_values, parse_groups, to_strings
from topicmix.pipeline.inference import PartitionedInference

# A value for each document, or the name of a column that `scan` kept.
Column = str | Iterable[object] | Partitioned[pl.Series] | DaskCollection

_PERIOD_DAYS = {"day": 1, "week": 7, "month": 30, "quarter": 91, "year": 365, "decade": 3652}
_POLARS_UNITS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}

# Bounds on the number of automatic periods, and the mean size at which a trend is stable.
_MIN_PERIODS, _MAX_PERIODS, _DOCUMENTS_PER_PERIOD = 4, 60, 10
# To choose a period, `_TRIM_FRACTION` of the times is trimmed from each end, or
# `_MAX_OUTLIER_FRACTION` if that shortens their span by more than `_OUTLIER_SPAN_RATIO`.
_TRIM_FRACTION, _MAX_OUTLIER_FRACTION, _OUTLIER_SPAN_RATIO = 0.01, 0.1, 10

_GROUP_SEPARATOR = "\n"  # joins the values of several columns; `parse_groups` removes it from each

_log = logging.getLogger(__name__)


class Grouping(NamedTuple):
    """The grouping arguments of `Analysis.over_time`, which documents the fields."""

    groups: Column | pl.DataFrame | None = None
    cluster: Column | None = None
    dates: Column | None = None
    period: str | float = "auto"
    format: str | None = None

    @property
    def is_cacheable(self) -> bool:
        """Whether every column is a name or a `Partitioned`, which the caller cannot mutate."""
        columns = self.groups, self.cluster, self.dates
        return all(isinstance(column, str | Partitioned | None) for column in columns)


class GroupKeys(NamedTuple):
    """The parsed columns of a `Grouping`.

    `columns` has the `period`, the `group` or both, and a null in either excludes a document.
    `clusters` are the independent units, or None for documents; no included document lacks one.
    `group_names` are the input columns that make up the group.
    """

    columns: list[Partitioned[pl.Series]]
    clusters: Partitioned[pl.Series] | None
    group_names: list[str]


def read_group_keys(
    grouping: Grouping, data: PartitionedDataset, inference: PartitionedInference, table_name: str
) -> GroupKeys:
    """Parse the columns of `grouping`. Empty documents get nulls. `table_name` is for warnings."""

    def mask_keys(keys: Partitioned[pl.Series], *names: str) -> Partitioned[pl.Series]:
        return mask_empty_documents(keys, names, inference, table_name)

    columns, group_columns, clusters = [], {}, None
    if grouping.dates is not None:
        times = parse_times(open_column(grouping.dates, data, "dates"), grouping.format)
        periods = assign_periods(times, grouping.period)
        columns.append(mask_keys(periods, get_column_name(grouping.dates)))
    if grouping.groups is not None or grouping.dates is None:
        group_columns = split_columns(grouping.groups, data)
        opened = (open_column(column, data, "groups") for column in group_columns.values())
        groups = list(map(parse_groups, opened))
        columns.append(mask_keys(groups[0].map(_combine_groups, *groups[1:]), *group_columns))
    if grouping.cluster is not None:
        clusters = parse_groups(open_column(grouping.cluster, data, "clusters"))
        clusters = mask_keys(clusters, get_column_name(grouping.cluster) or "cluster")
        columns = [column.map(_mask_missing_clusters, clusters) for column in columns]
    return GroupKeys(columns, clusters, list(group_columns))


def mask_empty_documents(
    keys: Partitioned[pl.Series],
    column_names: Iterable[str],
    inference: PartitionedInference,
    table_name: str,
) -> Partitioned[pl.Series]:
    """Set the keys of empty documents to null, and warn about nonempty documents without a key."""
    keys = inference.is_nonempty.map(set_null_unless, keys).persist()  # read several times
    n_missing = keys.map(pl.Series.null_count).reduce(sum) - inference.coverage.n_empty
    warn_missing_values(n_missing, column_names, table_name)
    return keys


def warn_missing_values(n_missing: int, column_names: Iterable[str], table_name: str) -> None:
    """Warn that `n_missing` documents are excluded from a table, unless that is zero."""
    if n_missing:
        names = " or ".join(repr(name) if name else "value" for name in column_names)
        message = "%s documents have a blank or unreadable %s. They are modelled, but not in %s."
        _log.warning(message, f"{n_missing:,}", names, table_name)


def expand_group_columns(table: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Sort a table of `estimate_group_shares` by period and group, with numbers in numeric order.

    If the group combines several columns, each of `names` is added after `group`.
    """
    parts = [pl.col("group").str.split(_GROUP_SEPARATOR).list.get(i) for i in range(len(names))]
    sort_keys = [key for part in parts for key in (part.cast(pl.Float64, strict=False), part)]
    period = ["period"] if "period" in table.columns else []
    table = table.sort([*period, *sort_keys], nulls_last=True, maintain_order=True)
    if len(names) == 1:
        return table
    input_columns = [
        part.alias(f"input_{name}" if name in [*table.columns, "name"] else name)
        for name, part in zip(names, parts, strict=True)
    ]
    return table.select(
        *period, format_group_labels(table["group"]), *input_columns, pl.exclude("group", *period)
    )


def format_group_labels(keys: pl.Series) -> pl.Series:
    """Format keys that may combine several columns, as in "north / 2024"."""
    return keys.str.replace_all(_GROUP_SEPARATOR, " / ")


def open_column(values: Column, data: PartitionedDataset, name: str) -> Partitioned[pl.Series]:
    """Partition a metadata column and check its length. `name` names it in errors.

    Polars series keep their dtype, and other values become strings.
    """
    executor = data.documents.executor
    if isinstance(values, str):
        return data.get_column(values)
    if isinstance(values, Partitioned):
        column = values
    elif is_dask_collection(values) and executor.is_remote:
        column = from_dask_collection(values, executor, _to_series)
    else:
        column = Partitioned.from_value(_to_series(values), executor)
    if len(column) != len(data.documents):
        raise InputError(f"Got {len(column):,} {name} for {len(data.documents):,} documents.")
    return column


def get_column_name(values: Column) -> str:
    """Return the column's name, or "" if it has none."""
    if isinstance(values, str):
        return values
    column = values.take_empty() if isinstance(values, Partitioned) else values
    return str(getattr(column, "name", None) or "")


def split_columns(values: Any, data: PartitionedDataset) -> dict[str, Column]:
    """Return columns by name, from a column, a data frame, a mapping or kept columns' names."""
    if isinstance(values, Mapping):
        columns = {str(name): column for name, column in values.items()}
    elif hasattr(values, "column_names"):  # Arrow
        columns = {name: values[name] for name in values.column_names}
    elif hasattr(type(values), "columns") and getattr(values, "ndim", 2) == 2:
        columns = {str(name): values[name] for name in values.columns}
    elif _is_column_name_list(values, data):
        columns = {name: name for name in values}
    else:
        columns = {get_column_name(values): values}
    if not columns:
        raise InputError(f"The {type(values).__name__} of groups or covariates has no columns.")
    return columns


def assign_periods(times: Partitioned[pl.Series], period: str | float) -> Partitioned[pl.Series]:
    """Return the start of each time's period, as a column named `period`.

    `period` is "auto", a key of `_PERIOD_DAYS` for dates, or a bin width for numbers.
    """
    return _truncate_times(times, resolve_period(times, period))


def resolve_period(
    times: Partitioned[pl.Series], period: str | float, max_periods: int | None = None
) -> str | float:
    """Validate `period`, or choose one if it is "auto": a name for dates, a width for numbers.

    It is lengthened, up to decades, until at most `max_periods` periods have documents.
    """
    dtype = times.take_empty().dtype
    if dtype == pl.Date:
        if period == "auto":
            period = _round_up_to_period(_compute_min_period(times))
        if period not in _PERIOD_DAYS:
            names = ", ".join(_PERIOD_DAYS)
            raise InputError(f"period must be auto or one of {names}, got {period!r:.80}.")
    else:
        if period == "auto":
            period = _round_up_width(_compute_min_period(times), dtype.is_integer())
        if not isinstance(period, Real) or not 0 < float(period) < math.inf:
            raise InputError(
                f"For numeric times, period must be auto or a width such as 7, got {period!r:.80}."
            )
        period = float(period)
    if max_periods is None:
        return period
    while period != "decade" and _count_periods(times, period) > max(max_periods, 2):
        if isinstance(period, str):
            period = _round_up_to_period(_PERIOD_DAYS[period] + 1)
        else:
            period = float(_round_up_width(1.5 * period, dtype.is_integer()))
    return period


def _combine_groups(*groups: pl.Series) -> pl.Series:
    """Concatenate several group columns into one key, which is null if any of them is."""
    return pl.select(group=pl.concat_str(groups, separator=_GROUP_SEPARATOR))["group"]


def _mask_missing_clusters(keys: pl.Series, clusters: pl.Series) -> pl.Series:
    return set_null_unless(clusters.is_not_null().to_numpy(), keys)


def _is_column_name_list(values: object, data: PartitionedDataset) -> bool:
    if not isinstance(values, list | tuple):
        return False
    kept_columns = data.kept_columns
    return 0 < len(values) <= len(kept_columns) and all(value in kept_columns for value in values)


def _to_series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    return to_strings(values).alias(get_column_name(values))


def _truncate_times(times: Partitioned[pl.Series], period: str | float) -> Partitioned[pl.Series]:
    return times.map(_truncate_dates if isinstance(period, str) else _floor_to_width, period)


def _count_periods(times: Partitioned[pl.Series], period: str | float) -> int:
    return len(count_values(_truncate_times(times, period).map(pl.Series.drop_nulls)))


def _round_up_to_period(min_days: float) -> str:
    return next((name for name, days in _PERIOD_DAYS.items() if days >= min_days), "decade")


def _compute_min_period(times: Partitioned[pl.Series]) -> float:
    """Return the minimum period length, in days for dates. Outlying times are trimmed first."""
    distinct, counts = count_values(times.map(pl.Series.drop_nulls)).sort("value")
    if not len(distinct):
        return 0
    cumulative_counts = np.cumsum(counts.to_numpy(), dtype=np.int64)
    values, n_times = distinct.to_physical().to_numpy(), cumulative_counts[-1]

    def compute_trimmed_span(fraction: float) -> float:
        ranks = np.array([fraction, 1 - fraction]) * n_times
        early, late = values[np.searchsorted(cumulative_counts, ranks)]
        return float(late - early)

    span = compute_trimmed_span(_TRIM_FRACTION)
    core_span = compute_trimmed_span(_MAX_OUTLIER_FRACTION)
    if 0 < _OUTLIER_SPAN_RATIO * core_span < span:
        span = core_span
    max_periods = np.clip(n_times // _DOCUMENTS_PER_PERIOD, _MIN_PERIODS, _MAX_PERIODS)
    return float(span / max_periods)


def _round_up_width(min_width: float, is_integer: bool) -> float:
    """Round `min_width` up to 1, 2 or 5 times a power of ten."""
    if min_width == 0 or (is_integer and min_width < 1):
        return 1
    power = 10.0 ** math.floor(math.log10(min_width))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= min_width)


def _truncate_dates(dates: pl.Series, period: str) -> pl.Series:
    if period == "decade":
        return pl.select(period=pl.date(pl.lit(dates).dt.year() // 10 * 10, 1, 1))["period"]
    return dates.dt.truncate(_POLARS_UNITS[period]).alias("period")


def _floor_to_width(numbers: pl.Series, width: float) -> pl.Series:
    # Without rounding, 0.3 / 0.1 would floor to 2.
    bounds = ((numbers / width).round(9).floor() * width).round(9).alias("period")
    return bounds.cast(pl.Int64) if width.is_integer() else bounds
