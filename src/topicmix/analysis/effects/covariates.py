"""Parsing of a regression's columns: numbers, dates, factors, clusters and weights."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from topicmix.analysis.effects.formula import Formula
from topicmix.analysis.groups import (
    Column,
    get_column_name,
    open_column,
    split_columns,
    warn_missing_values,
)
from topicmix.analysis.search import sample_nonempty_rows
from topicmix.analysis.statistics import FactorizedColumn, factorize_column, set_null_unless
from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.io.columns import find_column, format_names
from topicmix.io.dataset import PartitionedDataset
from topicmix.io.dates import parse_dates
from topicmix.io.values import count_values, parse_groups, to_strings

# Columns with a row for each document. pandas, Arrow and Dask tables are accepted too.
CovariateTable = pl.DataFrame | Mapping[str, Column]

_ROW_COLUMN = "`row`"  # a column of row numbers, which no formula can name

_MISSING_VALUES = ["", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-"]
_NUMBER_PATTERN = r"^[-+−$€£]?[\d.,' ]*\d\s*%?$"
_DATE_PATTERN = r"\d{4}|\d+[-/.]\d+[-/.]\d+"
_MIN_DATE_FRACTION = 0.9  # of a column's values, for it to be dates

_SAMPLE_SIZE = 50_000  # rows; enough for the quantiles that are the knots of splines
_MAX_SAMPLED_LEVELS = 2000  # per discrete column, added to the sample

_log = logging.getLogger(__name__)


class Covariates(NamedTuple):
    """The parsed inputs of a regression.

    In `table`, factors are Enums and other columns are numeric. An excluded document has weight 0.
    `unit_name` names the independent units: the `clusters`, or else the documents. `sample` has all
    included rows or, if there are many, a sample with every level.
    """

    table: Partitioned[pl.DataFrame]
    weights: Partitioned[Array]
    clusters: FactorizedColumn | None
    unit_name: str
    sample: pl.DataFrame
    sample_weights: Array


def read_covariates(
    formula: Formula,
    table: CovariateTable | None,
    cluster: Column | None,
    weights: Column | None,
    data: PartitionedDataset,
    is_nonempty: Partitioned[Array],
) -> Covariates:
    """Read the covariates, clusters and weights, partitioned like `is_nonempty`.

    Names are looked up in `table` and the kept columns. Missing values cause a warning.
    """
    sources: dict[str, Column] = {name: name for name in data.kept_columns}
    if table is not None:
        sources |= split_columns(table, data)

    def resolve_column(values: Column) -> Column:
        if not isinstance(values, str):
            return values
        if not sources:
            raise InputError(f"There is no column {values!r:.80}. Pass a table of covariates.")
        return sources[find_column(list(sources), values, "The table of covariates")]

    def open_aligned(values: Column, description: str) -> Partitioned[pl.Series]:
        return open_column(resolve_column(values), data, description).align_with(is_nonempty)

    columns = {}
    level_orders = {name: _get_declared_levels(resolve_column(name)) for name in formula.columns}
    for name in formula.columns:
        values = open_aligned(name, "rows of covariates")
        if level_orders[name]:
            columns[name] = parse_groups(values)
        else:
            columns[name] = _parse_covariate(values, name, is_factor=name in formula.factors)
    required, unit_name, clusters = list(columns.items()), "documents", None
    if cluster is not None:
        unit_name = get_column_name(cluster) or "clusters"
        cluster_values = parse_groups(open_aligned(cluster, "clusters"))
        required.append((unit_name, cluster_values))
    weight_values = is_nonempty.map(_make_unit_weights)
    if weights is not None:
        name = get_column_name(weights) or "weight"
        weight_values = _parse_weights(open_aligned(weights, "weights"), name)
        required.append((name, weight_values))

    is_complete = _find_complete_rows(required, is_nonempty)
    is_included = is_complete.map(_exclude_zero_weight_rows, weight_values).persist()
    if (n_rows := is_included.map(np.count_nonzero).reduce(sum)) < 2:
        raise InputError(f"A regression needs 2 documents without missing values, got {n_rows}.")
    discrete_columns = set(formula.discretized_columns)
    for name, values in columns.items():
        columns[name] = is_included.map(set_null_unless, values)
        if columns[name].take_empty().dtype == pl.String:
            columns[name] = _to_factor(columns[name], level_orders[name])
            discrete_columns.add(name)
    names = list(columns)
    frames = is_included.get_row_ranges().map(_build_frame, names, *columns.values()).persist()
    row_weights = is_included.map(_mask_weights, weight_values).persist()
    if cluster is not None:
        clusters = factorize_column(is_included.map(set_null_unless, cluster_values))
    rows = _sample_rows(frames, is_included, names, discrete_columns)
    sample = pl.concat(frames.map(_filter_rows, rows).collect())
    return Covariates(frames, row_weights, clusters, unit_name, sample, row_weights.take(rows))


def _get_declared_levels(values: Any) -> list[str]:
    """Return the levels of a Polars Enum or a pandas Categorical. The first is the reference."""
    levels: Any = getattr(getattr(values, "dtype", None), "categories", None)
    return to_strings(levels.to_list()).to_list() if hasattr(levels, "to_list") else []


def _parse_covariate(
    values: Partitioned[pl.Series], name: str, is_factor: bool
) -> Partitioned[pl.Series]:
    """Parse a column as numbers, as dates in fractional years, or else as factor levels."""
    numbers = values.map(_parse_numbers).persist()
    non_numeric = count_values(values.map(_get_non_numeric_values, numbers))
    if not len(non_numeric):
        is_integer = is_factor and not numbers.map(_count_non_integers).reduce(sum)
        return numbers.map(pl.Series.cast, pl.Int64) if is_integer else numbers
    if is_factor:
        return parse_groups(values)

    def count_matches(pattern: str) -> int:
        return int(non_numeric.filter(pl.col("value").str.contains(pattern))["count"].sum())

    n_numbers = numbers.map(pl.Series.count).reduce(sum)
    n_values = n_numbers + non_numeric["count"].sum()
    if count_matches(_DATE_PATTERN) >= _MIN_DATE_FRACTION * n_values:
        years = parse_dates(values).map(_to_fractional_years).persist()
        if years.map(pl.Series.count).reduce(sum) >= _MIN_DATE_FRACTION * n_values:
            _log.warning(
                "The dates in %r count in years: a slope is the change in a year, and 2020.5 is "
                "the middle of 2020.",
                name,
            )
            return years
    if 2 * (n_numbers + count_matches(_NUMBER_PATTERN)) > n_values:
        raise InputError(
            f"{name!r} is mostly numeric, but {n_values - n_numbers:,} of its values are not plain "
            f"numbers, such as {format_names(non_numeric['value'].sort(), 3)}. Correct or blank "
            f"them, or write C({name}) to make each value a level."
        )
    return parse_groups(values)


def _parse_numbers(values: pl.Series) -> pl.Series:
    numbers = to_strings(values).str.strip_chars().cast(pl.Float64, strict=False)
    return set_null_unless(numbers.is_finite().fill_null(False).to_numpy(), numbers)


def _get_non_numeric_values(values: pl.Series, numbers: pl.Series) -> pl.Series:
    texts = to_strings(values).filter(numbers.is_null()).str.strip_chars()
    return texts.filter(~texts.str.to_lowercase().is_in(_MISSING_VALUES))


def _count_non_integers(numbers: pl.Series) -> int:
    return int(((numbers % 1 != 0) | (numbers.abs() > 2**53)).sum())


def _to_fractional_years(dates: pl.Series) -> pl.Series:
    days = 365 + dates.dt.is_leap_year().cast(pl.Int32)
    return dates.dt.year() + (dates.dt.ordinal_day() - 1) / days


def _parse_weights(values: Partitioned[pl.Series], name: str) -> Partitioned[pl.Series]:
    numbers = _parse_covariate(values, name, is_factor=False)
    if numbers.take_empty().dtype == pl.String or numbers.map(_count_negative).reduce(sum):
        raise InputError(f"The weights in {name!r} must be nonnegative numbers.")
    return numbers


def _count_negative(numbers: pl.Series) -> int:
    return int((numbers < 0).sum())


def _find_complete_rows(
    required_columns: list[tuple[str, Partitioned[pl.Series]]], is_nonempty: Partitioned[Array]
) -> Partitioned[Array]:
    is_complete, n_nonempty = is_nonempty, is_nonempty.map(np.count_nonzero).reduce(sum)
    for name, values in dict(required_columns).items():
        n_present = is_nonempty.map(_exclude_null_rows, values).map(np.count_nonzero).reduce(sum)
        warn_missing_values(n_nonempty - n_present, [name], "the effects")
    for _, values in required_columns:
        is_complete = is_complete.map(_exclude_null_rows, values)
    return is_complete


def _exclude_null_rows(mask: Array, values: pl.Series) -> Array:
    return mask & values.is_not_null().to_numpy()


def _exclude_zero_weight_rows(mask: Array, weights: pl.Series) -> Array:
    return mask & (weights.to_numpy() > 0)


def _make_unit_weights(is_nonempty: Array) -> pl.Series:
    return pl.Series(np.ones(len(is_nonempty)))


def _mask_weights(is_included: Array, weights: pl.Series) -> Array:
    return np.where(is_included, weights.to_numpy(), 0.0)


def _to_factor(values: Partitioned[pl.Series], level_order: list[str]) -> Partitioned[pl.Series]:
    """Cast to an Enum of the levels that occur: those in `level_order`, then the rest sorted."""
    ranks = {level: rank for rank, level in enumerate(level_order)}
    levels = count_values(values)["value"].drop_nulls().to_list()
    levels.sort(key=lambda level: (ranks.get(level, len(ranks)), level.casefold(), level))
    return values.map(pl.Series.cast, pl.Enum(levels))


def _build_frame(rows: range, names: list[str], *columns: pl.Series) -> pl.DataFrame:
    row_indices = pl.int_range(rows.start, rows.stop, eager=True)
    return pl.DataFrame({_ROW_COLUMN: row_indices, **dict(zip(names, columns, strict=True))})


def _sample_rows(
    frames: Partitioned[pl.DataFrame],
    is_included: Partitioned[Array],
    names: list[str],
    discrete_columns: set[str],
) -> Array:
    """Sample rows, adding each column's extremes for splines and every level for factors."""
    rows = [sample_nonempty_rows(is_included, _SAMPLE_SIZE, np.random.default_rng(0))]
    if len(rows[0]) == _SAMPLE_SIZE:
        for name in names:
            is_discrete = name in discrete_columns
            first_rows = pl.concat(frames.map(_select_first_per_value, name, is_discrete).collect())
            first_rows = _select_first_per_value(first_rows, name, is_discrete)
            indices = np.linspace(0, len(first_rows) - 1, _MAX_SAMPLED_LEVELS).astype(int)
            rows.append(first_rows[_ROW_COLUMN].to_numpy()[indices])
    return np.unique(np.concatenate(rows))


def _select_first_per_value(frame: pl.DataFrame, name: str, is_discrete: bool) -> pl.DataFrame:
    first_rows = frame.drop_nulls(name).unique(name, keep="first").sort(name)
    return first_rows if is_discrete else pl.concat([first_rows.head(1), first_rows.tail(1)])


def _filter_rows(frame: pl.DataFrame, rows: Array) -> pl.DataFrame:
    return frame.filter(np.isin(frame[_ROW_COLUMN].to_numpy(), rows))
