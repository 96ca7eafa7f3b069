"""Labels and axis positions of the periods in a trend chart."""

from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.groups import Column, open_column, resolve_period
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dates import parse_times

_MONTH_ABBREVIATIONS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
_MAX_ISOLATED_PERIODS = 2  # So few periods beyond a compressed gap get no axis label.
_MIN_COMPRESSED_GAP = 3  # width in periods


class Timeline(NamedTuple):
    """The table `shares` from `Analysis.over_time`, with each document's date or number in `times`.

    `unit` is the period: "month" etc., or a bin width.
    """

    times: Partitioned[pl.Series]
    unit: str | float
    shares: pl.DataFrame

    @classmethod
    def from_analysis(
        cls,
        analysis: Analysis,
        dates: Column,
        period: str | float,
        cluster: Column | None,
        max_periods: int | None = None,
    ) -> Self:
        """Compute the shares, with a longer period if there would be more than `max_periods`."""
        column = open_column(dates, analysis.data, "dates")
        times = parse_times(column)
        unit = resolve_period(times, period, max_periods)
        if max_periods is not None and unit != resolve_period(times, period):
            period = unit
        # `Analysis` caches tables by their arguments, so pass the caller's where possible.
        dates_argument = dates if isinstance(dates, str) else column
        return cls(times, unit, analysis.over_time(dates_argument, period, cluster=cluster))

    def build_axis(self, starts: pl.Series) -> pl.DataFrame:
        """Lay out the periods with the sorted `starts`.

        Returns `period` (label), `position`, `run` (index of the gapless run), `cut` and `tick`.
        So that one outlying date does not squeeze the others, a gap longer than all runs together
        is compressed, and `cut` marks the next period. `tick` equals `position`, except that
        isolated periods at either end take the nearest labeled position.
        """
        ordinals = np.array([self._to_ordinal(start) for start in starts], int)
        steps = np.diff(ordinals, prepend=ordinals[:1])
        compressed_gap = max(len(steps) // 8, _MIN_COMPRESSED_GAP)
        is_compressed = steps > max(len(steps), 2 * compressed_gap)
        positions = np.where(is_compressed, compressed_gap, steps).cumsum()
        segments = is_compressed.cumsum()
        segment_lengths = np.bincount(segments)[segments]
        is_labeled = segment_lengths > _MAX_ISOLATED_PERIODS
        ticks = positions.clip(*positions[is_labeled][[0, -1]]) if is_labeled.any() else positions
        columns = {
            "period": pl.Series([self.format_period(start) for start in starts], dtype=pl.String),
            "position": positions,
            "tick": ticks,
            "run": (steps > 1).cumsum(),
            "cut": is_compressed,
        }
        return pl.DataFrame(columns)

    def format_period(self, start: Any) -> str:
        """Return a label that shows the period's length, such as "1990s" or "Q3 2024"."""
        if not isinstance(self.unit, str):
            if self.unit == 1 and self.times.take_empty().dtype.is_integer():
                return str(start)
            is_integer = isinstance(start, int) and self.times.take_empty().dtype.is_integer()
            return f"{start:.12g}–{start + self.unit - is_integer:.12g}"
        month = f"{_MONTH_ABBREVIATIONS[start.month - 1]} {start.year}"
        return {
            "day": f"{start.day} {month}",
            "week": f"Week of {start.day} {month}",
            "month": month,
            "quarter": f"Q{(start.month + 2) // 3} {start.year}",
            "year": str(start.year),
            "decade": f"{start.year}s",
        }[self.unit]

    def _to_ordinal(self, start: date | float) -> int:
        """Map consecutive periods to consecutive integers."""
        if not isinstance(start, date):
            return round(start / float(self.unit))
        if self.unit in _MONTHS_PER_UNIT:
            return (12 * start.year + start.month - 1) // _MONTHS_PER_UNIT[str(self.unit)]
        return start.toordinal() // (7 if self.unit == "week" else 1)
