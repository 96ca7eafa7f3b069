"""Colors, configuration, Vega-Lite building blocks and Vega expressions shared by all charts.

A specification contains no user text, which enters only through the dataset `rows` and the
parameter `heading`. Vega stores group keys in plain JavaScript objects, where a key such as
"constructor" breaks it, so rows are always grouped and colored by integers.
"""

from typing import Any

Spec = dict[str, Any]

TEXT_COLOR = "#1b2030"
MUTED_COLOR = "#5f6675"
GRID_COLOR = "#e9e8e3"
GRAY = "#cfd2da"
BACKGROUND_COLOR = "#ffffff"
# The colors of series and themes. Each is visible on a white and on a dark background.
PALETTE = [
    "#4a63e0",
    "#d9690f",
    "#12937c",
    "#c94489",
    "#8a5fd3",
    "#a88a0b",
    "#2493c9",
    "#d6463d",
    "#5f9a2a",
    "#96684a",
    "#71809e",
    "#c26fd1",
]
BLUE, ORANGE = PALETTE[:2]
FONT_SIZE, LINE_HEIGHT = 12, 14
DEFAULT_WIDTH = 640
N_TOP_WORDS = 14  # in the report's word charts
# The channels that use the field `tip` as the tooltip and as the text for screen readers.
TOOLTIP_CHANNELS = {"tooltip": {"field": "tip"}, "description": {"field": "tip"}}

_TITLE_FONT_SIZE = 15
_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "background": BACKGROUND_COLOR,
    "view": {"stroke": None},
    "mark": {"aria": False},
    "text": {"color": TEXT_COLOR, "fontSize": FONT_SIZE, "lineHeight": LINE_HEIGHT},
    "title": {
        "color": TEXT_COLOR,
        "fontSize": _TITLE_FONT_SIZE,
        "subtitleColor": MUTED_COLOR,
        "offset": 14,
    },
    "axis": {
        "domain": False,
        "gridColor": GRID_COLOR,
        "tickColor": GRAY,
        "labelColor": MUTED_COLOR,
        "labelFontSize": FONT_SIZE,
        "titleColor": MUTED_COLOR,
        "titleFontSize": FONT_SIZE,
        "titleFontWeight": "normal",
    },
    "legend": {"labelColor": TEXT_COLOR, "labelFontSize": FONT_SIZE, "labelLimit": 0},
}


def make_spec(columns: list[str], layers: list[Spec], **properties: Any) -> Spec:
    """Build a specification without rows or title. `columns` are the fields of `Chart.table`."""
    title = {
        "text": {"expr": wrap_text("heading", "width", _TITLE_FONT_SIZE * 1.1)},
        "subtitleFontSize": FONT_SIZE,
        "anchor": "start",
    }
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "usermeta": {"columns": columns},
        "title": title,
        "data": {"name": "rows"},
        "width": DEFAULT_WIDTH,
        "padding": 4,
        "layer": layers,
        "config": _CONFIG,
        **properties,
        "params": [{"name": "heading", "value": ""}, *properties.get("params", [])],
    }


def make_layer(mark: Spec, predicate: str | None = None, /, **encoding: Any) -> Spec:
    """Build a layer that draws `mark` for the rows where the expression `predicate` is true."""
    transform = [] if predicate is None else [{"filter": predicate}]
    return {"mark": mark, "transform": transform, "encoding": encoding}


def encode_number(field: str, **properties: Any) -> Spec:
    """Return a quantitative encoding channel for `field`."""
    return {"field": field, "type": "quantitative", **properties}


def encode_pixels(field: str) -> Spec:
    """Return a position channel for a `field` that is already in pixels."""
    return encode_number(field, scale=None, axis=None)


def calculate_fields(**expressions: str) -> list[Spec]:
    """Return a calculate transform per keyword. An expression may use the fields before it."""
    return [{"calculate": expression, "as": name} for name, expression in expressions.items()]


def format_percent(share: str) -> str:
    """Return an expression for the expression `share` as a percentage of two significant digits."""
    percentage = f"format({share}, {share} ? '.2p' : '.0%')"
    return f"({share} > 0 && {share} < 0.0001 ? '<0.01%' : {percentage})"


def wrap_text(text: str, width: str, font_size: float = FONT_SIZE) -> str:
    """Return an expression that splits `text` at spaces if possible, or else after one of `_/.-`.

    `text` and `width` (pixels) are expressions.
    """
    is_wide = rf"test(regexp('[\\u1100-\\u11ff\\u2e80-\\uffff]'), {text})"
    is_uppercase = f"test(regexp('[A-ZА-Я]{{5}}'), {text})"
    character_width = f"{font_size:g} * ({is_wide} ? 1 : {is_uppercase} ? 0.72 : 0.53)"
    max_characters = f"max(4, floor(({width}) / ({character_width})))"
    space_pattern = rf".{{1,' + {max_characters} + '}}(?=\\s|$)"
    hyphen_pattern = f".{{3,' + ({max_characters} - 1) + '}}[_/.-]"
    line_pattern = rf"'({space_pattern}|{hyphen_pattern}|.{{' + {max_characters} + '}})\\s*'"
    return rf"split(trim(replace({text}, regexp({line_pattern}, 'gu'), '$1\n')), '\n')"


def lookup_label(label_field: str, key_field: str) -> str:
    """Return an expression for `label_field` in the row whose `key_field` is `datum.value`."""
    row = f"indexof(pluck(data('rows'), '{key_field}'), datum.value)"
    return f"pluck(data('rows'), '{label_field}')[{row}]"


def encode_color(legend: bool) -> Spec:
    """Color by the field `color`, an index into `PALETTE`. The legend shows the field `series`."""
    legend_spec = {
        "title": None,
        "orient": "top",
        "direction": "vertical",
        "values": {"expr": "sequence(extent(pluck(data('rows'), 'color'))[1] + 1)"},
        "labelExpr": wrap_text(f"('' + {lookup_label('series', 'color')})", "width - 30"),
        "symbolType": "circle",
        "symbolOpacity": 1,
        "offset": 10,
    }
    scale = {"domain": list(range(len(PALETTE))), "range": PALETTE}
    channel = {"field": "color", "type": "nominal", "scale": scale}
    return channel | {"legend": legend_spec if legend else None}
