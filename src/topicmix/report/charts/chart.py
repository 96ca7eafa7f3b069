"""`Chart`: a Vega-Lite specification with its data, to display in a notebook or to export."""

import copy
import os
import textwrap
from pathlib import Path
from typing import Any

import polars as pl

from topicmix.errors import InputError, check_integer, make_missing_extra_error
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.io.atomic import stage_files
from topicmix.io.frames import Frame
from topicmix.io.writers import TABLE_FORMATS, write_table
from topicmix.report.charts.labels import MAX_LABEL_LENGTH, truncate_line
from topicmix.report.charts.style import Spec

_IMAGE_FORMATS = ("svg", "png", "pdf")
_PIXELS_PER_POINT = 2  # PNG resolution, sufficient for print
_MARGIN = 12  # pixels
_CAPTION_LINE_LENGTH, _MIN_WIDTH = 66, 360  # in characters, and their width in points


class Chart:
    """A chart. `Charts` makes them, and a notebook shows one that ends a cell.

    Parameters
    ----------
    spec : dict
        A Vega-Lite specification without data or title.
    rows : DataFrame
        The data.
    title, caption : str
        The heading, and a line below it. `caption` must not contain user text.

    Attributes
    ----------
    spec : dict
        The whole Vega-Lite specification, which you may change.
    table : DataFrame
        The numbers that it shows.
    """

    def __init__(self, spec: Spec, rows: pl.DataFrame, title: str, caption: str = "") -> None:
        self.spec: Spec = copy.deepcopy(spec) | {"padding": _MARGIN}
        self.spec["datasets"] = {"rows": rows.fill_nan(None).to_dicts()}
        self.spec["params"][0]["value"] = truncate_line(title, 2 * MAX_LABEL_LENGTH)
        self.spec["title"]["subtitle"] = textwrap.wrap(caption, _CAPTION_LINE_LENGTH)
        self.table = Frame(rows.select(spec["usermeta"]["columns"]))

    def save(self, path: str | os.PathLike[str], width: int | None = None) -> None:
        """Write the chart or its table to a file, atomically.

        Parameters
        ----------
        path : str or path
            It ends in .svg, .png or .pdf for an image, or in .csv, .tsv, .jsonl or .parquet.
        width : int, optional
            The image's width in points, at least 360. The font size does not change.
        """
        path = Path(path)
        file_format = get_chart_format(path)
        if file_format in TABLE_FORMATS:
            write_table(self.table, path)
            return
        size = {} if width is None else {"width": check_integer("width", width, _MIN_WIDTH, 5000)}
        image = _render_image(self.spec | size, file_format)
        with stage_files(path.parent) as staging_directory:
            (staging_directory / path.name).write_bytes(image)

    def to_altair(self) -> Any:
        """Convert the chart to Altair, to restyle it or to combine it with others.

        Returns
        -------
        altair.LayerChart
            The same chart. It needs the `altair` extra.
        """
        try:
            import altair
        except ImportError:
            raise make_missing_extra_error("An Altair chart", "altair") from None
        return altair.LayerChart.from_dict(self.spec)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        """Offer Vega-Lite, which has tooltips, and SVG for notebooks that cannot render it."""
        # nbformat accepts an object only under a MIME type that ends in "+json".
        bundle = {f"application/vnd.vegalite.v{version}+json": self.spec for version in (5, 6)}
        return bundle | {"image/svg+xml": _render_image(self.spec, "svg").decode()}


def get_chart_format(path: Path) -> str:
    """Return the lowercase suffix of `path` without the dot, if it is a supported format."""
    file_format, supported_formats = path.suffix.lower()[1:], (*_IMAGE_FORMATS, *TABLE_FORMATS)
    if file_format not in supported_formats:
        raise InputError(f"path must end in one of .{' .'.join(supported_formats)}, got {path}.")
    return file_format


def _render_image(spec: Spec, file_format: str) -> bytes:
    import vl_convert

    check_polars_usable()  # Like Polars, vl-convert has a thread that does not survive a fork.
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    if file_format == "png":
        return vl_convert.svg_to_png(svg, scale=_PIXELS_PER_POINT)
    return vl_convert.svg_to_pdf(svg) if file_format == "pdf" else svg.encode()
