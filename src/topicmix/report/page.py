"""`write_report`: the self-contained HTML report."""

import os
from functools import partial
from pathlib import Path

import polars as pl
from markupsafe import Markup

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.groups import Column
from topicmix.io.atomic import check_no_overwrite, write_text
from topicmix.report import assets
from topicmix.report.budget import ByteBudget, measure_bytes, to_json_object
from topicmix.report.charts import style
from topicmix.report.page_data import build_page_data
from topicmix.report.share_panels import ShareOptions

_MAX_PAGE_BYTES = 7_900_000  # Under 8 MB, the page fits most e-mail limits even after encoding.
_MAX_HEADING_LENGTH = 5000  # characters of `title`, and of `note`


def write_report(
    analysis: Analysis,
    path: str | os.PathLike[str],
    *,
    title: str = "Topics",
    note: str = "",
    groups: Column | pl.DataFrame | None = None,
    dates: Column | None = None,
    period: str | float = "auto",
    cluster: Column | None = None,
    excerpts: bool = True,
    effects: pl.DataFrame | None = None,
) -> None:
    """Write one HTML file, of under 8 MB, in which to explore the topics offline.

    E-mail addresses, telephone numbers and long account numbers are masked in it.

    Parameters
    ----------
    analysis : Analysis
        The model and the documents.
    path : str or path
        The file.
    title, note : str
        The heading, and a line below it.
    groups : list, column, str, data frame or list of str, optional
        Each document's group. Each of several columns gets charts of its own.
    dates : list, column or str, optional
        Each document's date, for the trends.
    period, cluster
        As in `Analysis.over_time`.
    excerpts : bool
        Whether to quote documents and show their ids.
    effects : DataFrame, optional
        The result of `Analysis.effects`, for a chart of each term.

    Examples
    --------
    >>> from topicmix import Analysis, TopicModel, write_report
    >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
    >>> write_report(Analysis(TopicModel(2).fit(texts), texts), "report.html", title="Two topics")
    """
    check_no_overwrite(Path(path), analysis.data.files)
    scripts = [assets.load_vega_script(), assets.load_report_script()]
    render_page = partial(
        assets.render_template,
        "report.html",
        title=title[:_MAX_HEADING_LENGTH],
        note=note[:_MAX_HEADING_LENGTH],
        model=analysis.model.model_,
        excerpts=excerpts,
        style=style,
        scripts=list(map(Markup, scripts)),
        hashes=list(map(assets.compute_script_hash, scripts)),
    )
    budget = ByteBudget(_MAX_PAGE_BYTES - measure_bytes(render_page(data="", fallback="")))
    options = ShareOptions(groups, dates, period, cluster)
    data, fallback = build_page_data(analysis, options, bool(excerpts), effects, budget)
    write_text(render_page(data=to_json_object(data), fallback=fallback), Path(path))
