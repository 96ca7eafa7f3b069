"""The report's panels of topic shares by group and by period, and their significant differences."""

from datetime import date
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.groups import (
    Column,
    assign_periods,
    get_column_name,
    open_column,
    split_columns,
)
from topicmix.analysis.statistics import compute_critical_values, compute_p_and_q_values
from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.io.values import parse_groups
from topicmix.report.budget import ByteBudget, JsonObject
from topicmix.report.charts.labels import (
    MIN_ANONYMOUS_GROUP_SIZE,
    make_group_labels,
    sanitize_label,
)
from topicmix.report.charts.timeline import Timeline
from topicmix.report.examples import Facet
from topicmix.topics.ranking import find_top_k

_BUDGET_FRACTION = 0.45  # of the remaining bytes, for all panels together
_CELL_BYTES = 26  # JSON size of a share with its interval
_MAX_GROUPS, _MAX_PERIODS = 100, 200
_MAX_FINDINGS = 24  # per list. The page shows fewer, but the user may drop topics.
_MAX_FINDINGS_PER_GROUP = 3
_FALSE_DISCOVERY_RATE = 0.05
_EARLY, _LATE, _OTHER = "early", "late", "other"


class ShareOptions(NamedTuple):
    """The arguments of `write_report` that select the panels."""

    groups: Column | pl.DataFrame | None
    dates: Column | None
    period: str | float
    cluster: Column | None


class _Shares(NamedTuple):
    """A table from `Analysis.by_group` or `Analysis.over_time`, as arrays.

    `keys` (n_keys,) holds the groups or period starts, and `sizes` their document counts. `values`
    (n_topics, n_keys, 3) holds share, low and high; the bounds are NaN without an interval.
    """

    keys: pl.Series
    sizes: Array
    values: Array

    @classmethod
    def from_table(cls, table: pl.DataFrame, n_topics: int) -> Self:
        """Convert a table with one key column and `n_topics` consecutive rows per key."""
        values = table["share", "low", "high"].to_numpy().reshape(-1, n_topics, 3).swapaxes(0, 1)
        sizes = table["documents"][::n_topics].to_numpy()
        return cls(table.to_series(0)[::n_topics], sizes, values)

    def select_largest(self, max_keys: int, min_size: int = 1) -> "_Shares":
        """Keep the `max_keys` largest keys of at least `min_size` documents, in key order."""
        n_keys = min(max_keys, int((self.sizes >= min_size).sum()))
        indices = np.sort(find_top_k(self.sizes, n_keys))
        return _Shares(self.keys.gather(indices), self.sizes[indices], self.values[:, indices])


def build_share_panels(
    analysis: Analysis, options: ShareOptions, excerpts: bool, budget: ByteBudget
) -> tuple[JsonObject, list[Facet], Partitioned[pl.Series] | None]:
    """Return the panels, which split their budget evenly, a facet for each, and the dates."""
    groups, dates, period, cluster = options
    n_topics = len(analysis.model.shares_)
    n_nonempty = analysis.partitioned_inference.coverage.n_nonempty
    columns = {} if groups is None else split_columns(groups, analysis.data)
    fraction = _BUDGET_FRACTION / max(len(columns) + (dates is not None), 1)
    max_keys = int(fraction * budget.remaining_bytes / (_CELL_BYTES * n_topics))
    max_groups = min(max(max_keys, 1), _MAX_GROUPS)
    max_periods = min(max(max_keys, 2), _MAX_PERIODS)
    min_size = 1 if excerpts else MIN_ANONYMOUS_GROUP_SIZE

    panels: JsonObject = {"groups": [], "trend": None, "changes": None}
    facets = []
    for name, column in columns.items():
        values = open_column(column, analysis.data, "groups")
        # `Analysis` caches the table of a column that is passed by name.
        table = analysis.by_group(name if column is name else values, cluster=cluster)
        shares = _Shares.from_table(table, n_topics)
        build_panel = partial(_build_group_panel, shares, name, n_nonempty, min_size)
        panel = budget.build_to_fit(build_panel, max_groups, fraction)
        panels["groups"].append(panel)
        shown_groups = shares.select_largest(len(panel["sizes"]), min_size).keys
        facets.append(Facet(parse_groups(values), shown_groups))
    if dates is None:
        return panels, facets, None

    timeline = Timeline.from_analysis(analysis, dates, period, cluster, max_periods)
    shares = _Shares.from_table(timeline.shares, n_topics)
    panels["changes"] = budget.reserve(_find_share_changes(analysis, timeline, shares, cluster))
    build_panel = partial(_build_trend_panel, shares, get_column_name(dates), n_nonempty, timeline)
    panels["trend"] = budget.build_to_fit(build_panel, max_periods, _BUDGET_FRACTION)
    shown_periods = shares.select_largest(len(panels["trend"]["sizes"])).keys
    facets.append(Facet(assign_periods(timeline.times, timeline.unit), shown_periods))
    return panels, facets, timeline.times


def _build_group_panel(
    shares: _Shares, column: str, n_nonempty: int, min_size: int, max_groups: int
) -> JsonObject:
    """Build the panel of one group column.

    "findings" holds (group, topic) pairs whose share is significantly above the overall share.
    Every group's largest difference precedes any group's second largest.
    """
    shown = shares.select_largest(max_groups, min_size)
    overall = np.einsum("g,tg->t", shares.sizes, shares.values[..., 0]) / max(shares.sizes.sum(), 1)
    means, low, _ = shown.values.transpose(2, 0, 1)
    excess = _mask_insignificant(means - overall[:, None], means - low)
    findings = []
    for topics in np.argsort(-excess, axis=0, kind="stable")[:_MAX_FINDINGS_PER_GROUP]:
        groups = _rank_positive(excess[topics, np.arange(len(topics))])
        findings += [(group, int(topics[group])) for group in groups]
    return _build_panel(shares, shown, column, n_nonempty) | {
        "labels": make_group_labels(shown.keys),
        "overall": overall.round(5).tolist() if len(shown.keys) else [],
        "findings": findings[:_MAX_FINDINGS],
    }


def _build_trend_panel(
    shares: _Shares, column: str, n_nonempty: int, timeline: Timeline, max_periods: int
) -> JsonObject:
    shown = shares.select_largest(max_periods)
    return _build_panel(shares, shown, column, n_nonempty) | {
        "labels": [str(start) for start in shown.keys],
        "periods": timeline.build_axis(shown.keys).to_dicts(),
    }


def _build_panel(shares: _Shares, shown: _Shares, column: str, n_nonempty: int) -> JsonObject:
    values = np.where(np.isnan(shown.values), np.array(None), shown.values.round(5))
    return {
        "column": sanitize_label(column),
        "sizes": shown.sizes.tolist(),
        "leftOut": int(n_nonempty - shares.sizes.sum()),
        "notShown": len(shares.keys) - len(shown.keys),
        "values": values.tolist() if values.size else [],
    }


def _find_share_changes(
    analysis: Analysis, timeline: Timeline, shares: _Shares, cluster: Column | None
) -> JsonObject | None:
    """Find the significant differences between the first and the last third of the documents.

    "rising" and "falling" hold (topic, early share, late share). Returns None for a single period.
    """
    if len(shares.keys) < 2:
        return None
    midpoints = (shares.sizes.cumsum() - shares.sizes / 2) / shares.sizes.sum()
    n_early = int(np.clip((midpoints < 1 / 3).sum(), 1, len(midpoints) - 1))
    n_late = int(np.clip((midpoints > 2 / 3).sum(), 1, len(midpoints) - n_early))
    early_starts, late_starts = shares.keys.head(n_early), shares.keys.tail(n_late)
    periods = assign_periods(timeline.times, timeline.unit)
    labels = periods.map(_label_thirds, early_starts[-1], late_starts[0])
    thirds = _Shares.from_table(analysis.by_group(labels, cluster=cluster), len(shares.values))
    early, early_low, early_high = thirds.values[:, thirds.keys.index_of(_EARLY)].T
    late, late_low, late_high = thirds.values[:, thirds.keys.index_of(_LATE)].T
    # The intervals are asymmetric, so use the side of each that faces the other share.
    rise_margin = np.hypot(early_high - early, late - late_low)
    fall_margin = np.hypot(late_high - late, early - early_low)
    changes = _mask_insignificant(late - early, np.where(late > early, rise_margin, fall_margin))

    def list_top_changes(differences: Array) -> list[tuple[int, float, float]]:
        topics = _rank_positive(differences)[:_MAX_FINDINGS]
        return [(topic, round(early[topic], 5), round(late[topic], 5)) for topic in topics]

    def format_range(starts: pl.Series) -> str:
        return " to ".join(dict.fromkeys(map(timeline.format_period, [starts[0], starts[-1]])))

    return {
        "early": format_range(early_starts),
        "late": format_range(late_starts),
        "rising": list_top_changes(changes),
        "falling": list_top_changes(-changes),
    }


def _label_thirds(
    starts: pl.Series, early_end: date | float, late_start: date | float
) -> pl.Series:
    late_or_other = pl.when(starts >= late_start).then(pl.lit(_LATE)).otherwise(pl.lit(_OTHER))
    label = pl.when(starts <= early_end).then(pl.lit(_EARLY)).otherwise(late_or_other)
    return pl.select(third=label)["third"]


def _mask_insignificant(differences: Array, margins: Array) -> Array:
    """Zero the `differences` that their 95% `margins` make insignificant, with FDR control."""
    errors = margins / compute_critical_values(0.95, np.inf)
    _, q_values = compute_p_and_q_values(differences.reshape(1, -1), errors.reshape(1, -1), np.inf)
    return np.where(q_values.reshape(differences.shape) < _FALSE_DISCOVERY_RATE, differences, 0)


def _rank_positive(values: Array) -> list[int]:
    """Return the indices of the positive `values`, largest first."""
    return find_top_k(values, int((values > 0).sum())).tolist()
