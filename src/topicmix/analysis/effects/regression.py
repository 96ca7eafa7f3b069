"""`Regression`: topic or theme shares as a linear function of covariates, and its result tables."""

import copy
import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.analysis.effects.covariates import Covariates
from topicmix.analysis.effects.formula import Design, Formula
from topicmix.analysis.effects.least_squares import (
    Estimates,
    LeastSquares,
    compute_r_factor,
    find_collinear_columns,
)
from topicmix.analysis.statistics import (
    compute_critical_values,
    compute_p_and_q_values,
    compute_share_intervals,
    project_onto_simplex,
    repartition_for_sums,
)
from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.io.columns import find_column, format_names
from topicmix.io.frames import Frame
from topicmix.pipeline.model import TopicModel
from topicmix.pipeline.predict import merge_proportions

# Names of covariates, or a mapping from each to one value, several, or None for the defaults.
CovariateValues = str | Sequence[str] | Mapping[str, object]

_DEFAULT_GRID_POINTS = 20  # for a numeric covariate with more distinct values than this
_MAX_GRID_POINTS = 1000
_RESERVED_COLUMNS = (
    "topic theme name share low high against estimate std_error p q df independent".split()
)

_log = logging.getLogger(__name__)


class Outcomes(NamedTuple):
    """Unbiased (n_documents, n_outcomes) `proportions`, and each outcome's id and name."""

    proportions: Partitioned[Array]
    labels: pl.DataFrame


class Regression:
    """A linear regression of each topic's share on covariates. `Analysis.regression` makes one.

    Every table has the column `independent`, which says what its intervals treat as independent:
    the documents, or the column of clusters.

    Parameters
    ----------
    formula : Formula
        The terms.
    covariates : Covariates
        Their values.
    outcomes : Outcomes
        The topics or themes.

    Examples
    --------
    >>> from topicmix import Analysis, TopicModel
    >>> texts = ["rocket orbit launch"] * 20 + ["flour butter oven"] * 20
    >>> papers = {"paper": ["Herald"] * 15 + ["Post"] * 20 + ["Herald"] * 5}
    >>> fit = Analysis(TopicModel(2).fit(texts), texts).regression("~ paper", papers)
    >>> sorted(fit.predicted_shares("paper").filter(topic=0)["share"].round(2))
    [0.25, 0.75]
    """

    def __init__(self, formula: Formula, covariates: Covariates, outcomes: Outcomes) -> None:
        self._columns, self._covariates, self._outcomes = formula.columns, covariates, outcomes
        if covariates.clusters is not None and len(covariates.clusters.keys) < 2:
            raise InputError(f"The cluster column {covariates.unit_name!r} has only one value.")
        self._design = Design(formula, covariates.sample)
        width = len(self._design.column_names) + len(outcomes.labels)
        table = repartition_for_sums(covariates.table, width)
        matrix = table.map(_build_weighted_matrix, covariates.weights, self._design).persist()
        r_factor = compute_r_factor(matrix)
        if (is_collinear := find_collinear_columns(r_factor)).any():
            names = np.array(self._design.column_names)[is_collinear].tolist()
            raise InputError(
                f"These terms cannot be estimated: {self._design.format_terms(is_collinear)}. "
                "One is constant or collinear with the others, or a combination of levels has no "
                f"documents. The affected coefficients are {format_names(names, 6)}."
            )
        self._solver = LeastSquares(matrix, r_factor, covariates.weights, covariates.clusters)

    def replace_outcomes(self, proportions: Partitioned[Array]) -> Self:
        """Return a copy that regresses other `proportions` of the same shape."""
        other = copy.copy(self)
        other._outcomes = self._outcomes._replace(proportions=proportions)
        return other

    def effects(self, confidence: float = 0.95) -> Frame:
        """List the coefficients.

        Parameters
        ----------
        confidence : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            As from `Analysis.effects`.
        """
        names = self._design.column_names
        return self._test_combinations(
            pl.DataFrame({"term": names}), np.eye(len(names)), confidence
        )

    def predicted_shares(self, at: CovariateValues, confidence: float = 0.95) -> Frame:
        """Predict the shares if every document had certain values of some covariates.

        The other covariates keep each document's own values, and the predictions are averaged.

        Parameters
        ----------
        at : str, list of str or mapping
            The covariates to set, such as ``"party"`` or ``{"party": None, "year": [1900, 2000]}``.
            Without values, each takes its distinct values, or 20 points if it is continuous.
        confidence : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            `topic`, `name`, the covariates, the `share`, and its interval `low` to `high`.
        """
        points = _build_grid(self._resolve_values(at))
        estimates = self._estimate(np.array([self._compute_mean_row(point) for point in points]))
        shares = project_onto_simplex(estimates.values)
        low, high = compute_share_intervals(shares, estimates.std_errors, estimates.dof, confidence)
        columns = {"share": shares, "low": low, "high": high}
        return self._build_table(_build_grid_frame(points), columns)

    def contrasts(
        self, between: CovariateValues, at: CovariateValues | None = None, confidence: float = 0.95
    ) -> Frame:
        """Compare the predicted shares at a covariate's values with those at the first of them.

        Parameters
        ----------
        between : str or mapping
            One covariate, such as ``"party"`` or ``{"year": [1900, 2000]}``. Without values, a
            factor takes all its levels, and a number its minimum and its maximum.
        at : str, list of str or mapping, optional
            Other covariates to set, as in `predicted_shares`.
        confidence : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            As from `effects`. In place of the `term` are the covariates, and the value that the
            first is compared `against`.
        """
        compared, fixed = self._resolve_values(between, n_points=2), self._resolve_values(at or {})
        if len(compared) != 1 or compared.keys() & fixed.keys():
            raise InputError(f"between must name one covariate not in `at`, got {list(compared)}.")
        [(name, values)] = compared.items()
        if len(set(values)) < max(len(values), 2):
            raise InputError(f"{name!r} needs two or more distinct values, got {values!r:.80}.")
        points = _build_grid({name: values[1:], **fixed})
        rows = [
            self._compute_mean_row(point) - self._compute_mean_row(point | {name: values[0]})
            for point in points
        ]
        against = pl.Series("against", values[:1] * len(points))
        labels = _build_grid_frame(points).insert_column(1, against)
        return self._test_combinations(labels, np.array(rows), confidence)

    def _resolve_values(
        self, requested: CovariateValues, n_points: int = _DEFAULT_GRID_POINTS
    ) -> dict[str, list[object]]:
        if not isinstance(requested, Mapping):
            requested = dict.fromkeys([requested] if isinstance(requested, str) else requested)
        values = {}
        for requested_name, requested_values in requested.items():
            name = find_column(self._columns, requested_name, "The formula")
            column = self._covariates.sample[name]
            if requested_values is None:
                values[name] = _get_default_values(column, n_points)
            elif isinstance(requested_values, Iterable) and not isinstance(requested_values, str):
                values[name] = [_validate_value(column, value) for value in requested_values]
            else:
                values[name] = [_validate_value(column, requested_values)]
        return values

    def _compute_mean_row(self, point: dict[str, object]) -> Array:
        """Return the weighted mean design row, with every document's covariates set to `point`."""
        sample, weights = self._covariates.sample, self._covariates.sample_weights
        if len(point) == len(self._columns):  # All the rows would be the same.
            sample, weights = sample[:1], weights[:1]
        overrides = [pl.lit(value, sample[name].dtype).alias(name) for name, value in point.items()]
        return np.average(self._design.build_matrix(sample.with_columns(overrides)), 0, weights)

    def _estimate(self, combinations: Array) -> Estimates:
        estimates = self._solver.estimate(self._outcomes.proportions, combinations)
        if n_without_interval := int(np.isnan(estimates.dof).sum()):
            _log.warning(
                "%s of each topic's %s estimates rest on a single %s, so they have no interval.",
                f"{n_without_interval:,}",
                f"{len(combinations):,}",
                "document" if self._covariates.clusters is None else "cluster",
            )
        return estimates

    def _test_combinations(
        self, labels: pl.DataFrame, combinations: Array, confidence: float
    ) -> Frame:
        values, std_errors, dof = self._estimate(combinations)
        margins = compute_critical_values(confidence, dof) * std_errors
        p, q = compute_p_and_q_values(values, std_errors, dof)
        columns = {
            "estimate": values,
            "std_error": std_errors,
            "low": values - margins,
            "high": values + margins,
            "p": p,
            "q": q,
            "df": np.broadcast_to(dof, values.shape),
        }
        return self._build_table(labels, columns)

    def _build_table(self, labels: pl.DataFrame, columns: dict[str, Array]) -> Frame:
        """Build a row for each outcome and label, from arrays of shape (n_labels, n_outcomes)."""
        table = self._outcomes.labels.join(labels, how="cross", maintain_order="left_right")
        flat_columns = {name: values.T.ravel() for name, values in columns.items()}
        table = table.hstack(pl.DataFrame(flat_columns, nan_to_null=True))
        return Frame(table.with_columns(independent=pl.lit(self._covariates.unit_name)))


def build_outcomes(
    model: TopicModel, proportions: Partitioned[Array], themes: int | bool | None
) -> Outcomes:
    """Label the topics' `proportions`, or sum them by theme. `themes` is as in `effects`."""
    if themes is None or themes is False:
        names = model.names_
        return Outcomes(proportions, pl.DataFrame({"topic": range(len(names)), "name": names}))
    level = model.fitted_.topics.get_themes(None if themes is True else themes)
    labels = pl.DataFrame({"theme": range(len(level)), "name": level.names})
    indicator = sp.eye(len(level), format="csr")[level.topic_themes]
    return Outcomes(proportions.map(merge_proportions, indicator), labels)


def _build_weighted_matrix(table: pl.DataFrame, weights: Array, design: Design) -> Array:
    matrix, is_included = np.zeros((len(weights), len(design.column_names))), weights > 0
    if is_included.any():
        rows = design.build_matrix(table.filter(is_included))
        matrix[is_included] = rows * np.sqrt(weights[is_included])[:, None]
    return matrix


def _get_default_values(column: pl.Series, n_points: int) -> list[object]:
    """Return the distinct values, or an even grid if they are more than `n_points` floats."""
    distinct = column.unique().sort()
    if not column.dtype.is_float() or len(distinct) <= n_points:
        return distinct.to_list()
    return np.linspace(distinct[0], distinct[-1], n_points).tolist()


def _validate_value(column: pl.Series, value: object) -> object:
    distinct = column.unique().sort().to_list()
    if column.dtype == pl.Enum:
        return find_column(distinct, str(value), repr(column.name), "value")
    try:
        number = float(value if isinstance(value, Real) else str(value))
    except ValueError:
        raise InputError(f"{column.name!r} must be a number, got {value!r:.80}.") from None
    if not distinct[0] <= number <= distinct[-1]:
        raise InputError(
            f"{column.name!r} must be within its observed range, {distinct[0]:.10g} to "
            f"{distinct[-1]:.10g}, got {number:.10g}."
        )
    if column.dtype.is_integer() and number not in distinct:
        raise InputError(f"No document has the level {number:g} of {column.name!r}.")
    return int(number) if column.dtype.is_integer() else number


def _build_grid(values: dict[str, list[object]]) -> list[dict[str, object]]:
    n_points = math.prod(map(len, values.values())) if values else 0
    if not 0 < n_points <= _MAX_GRID_POINTS:
        raise InputError(f"Request 1 to {_MAX_GRID_POINTS:,} value combinations, got {n_points:,}.")
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def _build_grid_frame(points: list[dict[str, object]]) -> pl.DataFrame:
    grid = pl.DataFrame(points)
    return grid.rename(lambda name: f"input_{name}" if name in _RESERVED_COLUMNS else name)
