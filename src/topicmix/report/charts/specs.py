"""Vega-Lite specifications of the list charts (bars and dots) and the line charts.

Each item of a list chart has a `label`, a bar or dot, and a formatted value. Labels wrap instead of
being truncated, and the item's height grows with them.
"""

from topicmix.report.charts.style import (
    BACKGROUND_COLOR,
    BLUE,
    GRAY,
    GRID_COLOR,
    LINE_HEIGHT,
    MUTED_COLOR,
    ORANGE,
    TOOLTIP_CHANNELS,
    Spec,
    calculate_fields,
    encode_color,
    encode_number,
    encode_pixels,
    format_percent,
    lookup_label,
    make_layer,
    make_spec,
    wrap_text,
)

_ITEM_PADDING, _BAR_THICKNESS, _VALUE_WIDTH = 9, 12, 52  # pixels
_COLOR_BY_SIGN = {"condition": {"test": "datum.is_negative", "value": ORANGE}, "value": BLUE}
_MIDDLE_CHANNEL = encode_pixels("middle")
# An expression for `share`, with its interval from `low` to `high`, and `documents`.
_SHARE_TOOLTIP = (
    f"{format_percent('datum.share')} + (isValid(datum.low) ? ' (' + "
    f"{format_percent('datum.low')} + ' to ' + {format_percent('datum.high')} + ')' : "
    "' (no interval)') + ', of ' + format(datum.documents, ',') + "
    "(datum.documents == 1 ? ' document' : ' documents')"
)

_LINE_CHART_SIZE = {"height": 230, "autosize": {"type": "fit-x", "contains": "content"}}
_TOUCH_TARGET_MARK = {"type": "circle", "size": 500, "color": "transparent", "aria": True}
_MIN_DOCUMENTS_FOR_SCALE = 5  # A smaller period does not affect the y scale.
_MAX_INTERVAL_TO_SHARE_RATIO = 1.5  # The y scale ignores the part of an interval above this.
_MIN_BAND_FRACTION = 0.7  # If fewer points have intervals, they are drawn as lines, not as a band.


def build_words_spec() -> Spec:
    """Specify word bars. Rows have `label` and the token shares `in_topic` and `in_corpus`."""
    number_format = "datum.in_topic < datum.in_corpus / 100 ? '.1~p' : '.0%'"
    corpus_bars = _make_bar_layer("in_corpus", {"value": GRAY})
    return _build_list_spec(
        ["label", "in_topic", "in_corpus"],
        [corpus_bars, _make_bar_layer("in_topic", {"value": BLUE})],
        value=f"format(datum.in_topic / datum.in_corpus, {number_format})",
        tooltip="datum.label + ': ' + datum.value + ' of its uses are in this topic'",
        label_width="min(0.34 * width, 150)",
    )


def build_shares_spec() -> Spec:
    """Specify share bars. Rows have `topic`, `label`, `share` and the theme's `color`."""
    bars = _make_bar_layer("share", encode_color(legend=False))
    return _build_list_spec(["topic", "label", "share"], [bars], format_percent("datum.share"))


def build_correlations_spec() -> Spec:
    """Specify bars of topic pairs. Rows have `topic`, `other`, `label`, `correlation`, `lift`."""
    return _build_list_spec(
        ["topic", "other", "label", "correlation", "lift"],
        [_make_bar_layer("correlation", _COLOR_BY_SIGN)],
        value="format(datum.correlation, '.2f')",
        tooltip="datum.label + ': they overlap ' + format(datum.lift, '.1f') + ' times as much as "
        "unrelated topics'",
        label_width="0.6 * width",
        is_negative="datum.correlation < 0",
    )


def build_groups_spec(multi_series: bool) -> Spec:
    """Specify shares with intervals. Rows have `label`, `documents`, `share`, `low` and `high`, and
    with `multi_series` also `series` and its zero-based `color`.
    """
    color = encode_color(legend=True) if multi_series else {"value": BLUE}
    series = "', ' + datum.series + " if multi_series else ""
    return _build_list_spec(
        ["label", *(["series"] if multi_series else []), "documents", "share", "low", "high"],
        _make_dot_layers("share", color, "~p"),
        value=format_percent("datum.share"),
        tooltip=f"datum.label + {series}': ' + {_SHARE_TOOLTIP}",
    )


def build_effects_spec() -> Spec:
    """Specify differences in percentage points. Rows have `label`, `estimate`, `low` and `high`."""
    value, low, high = (f"format(100 * datum.{key}, '+.2r')" for key in ("estimate", "low", "high"))
    interval = f"(isValid(datum.low) ? ' (' + {low} + ' to ' + {high} + ')' : '')"
    position = {"x": encode_number("zero"), "y": encode_pixels("top"), "y2": {"field": "bottom"}}
    zero_line = make_layer({"type": "rule", "color": MUTED_COLOR}, **position)
    return _build_list_spec(
        ["label", "estimate", "low", "high"],
        [zero_line, *_make_dot_layers("estimate", _COLOR_BY_SIGN, "+~p")],
        value=value,
        tooltip=f"datum.label + ': ' + datum.value + ' points' + {interval}",
        is_negative="datum.estimate < 0",
    )


def build_trends_spec(multi_series: bool) -> Spec:
    """Specify shares over time. The line and the band break at missing periods.

    Rows have the columns of `Timeline.build_axis`, `documents`, `share`, `low` and `high`, and with
    `multi_series` also `series` and its zero-based `color`.
    """
    series = "datum.series + ', ' + " if multi_series else ""
    neighbors = [{"op": op, "field": "low", "as": op} for op in ("lag", "lead")]
    aggregates = [
        {"op": "max", "field": "scale_extent", "as": "peak"},
        {"op": "valid", "field": "low", "as": "n_intervals"},
        {"op": "count", "as": "n_points"},
    ]
    capped_high = f"min(datum.high, {_MAX_INTERVAL_TO_SHARE_RATIO} * datum.share)"
    transform = [
        # A tiny period or a wide interval must not stretch the y scale.
        *calculate_fields(
            capped_high=f"isValid(datum.high) ? {capped_high} : datum.share",
            scale_extent=f"datum.documents < {_MIN_DOCUMENTS_FOR_SCALE} ? 0 : datum.capped_high",
        ),
        {"joinaggregate": aggregates},
        {"window": neighbors, "groupby": ["color", "run"]},
        *calculate_fields(
            shown="min(datum.share, datum.peak || 1)",
            shown_high="isValid(datum.high) ? min(datum.high, datum.peak || 1) : null",
            has_band=f"datum.n_intervals >= {_MIN_BAND_FRACTION} * datum.n_points",
            cut_position="datum.position - 1.5",
            tip=f"{series}datum.period + ': ' + {_SHARE_TOOLTIP}",
        ),
    ]
    period_axis = {
        "title": None,
        "grid": False,
        "ticks": False,
        "labelPadding": 8,
        "values": {"expr": "pluck(data('rows'), 'tick')"},
        "labelExpr": lookup_label("period", "position"),
        "labelOverlap": "greedy",
        "labelSeparation": 16,
        "labelFlush": False,
        "labelBound": 2,
    }
    share_axis = {"title": None, "format": "~p", "tickCount": 4, "ticks": False, "labelPadding": 6}
    scale = {"zero": False, "nice": False, "padding": 26}
    x = encode_number("position", axis=period_axis, scale=scale)
    y = encode_number("shown", axis=share_axis)
    line = {"x": x, "y": y, "color": encode_color(multi_series)}
    band = line | {"y": encode_number("low", axis=share_axis), "y2": {"field": "shown_high"}}
    dot = {"type": "point", "size": 24, "opacity": 1}
    hollow = dot | {"fill": BACKGROUND_COLOR, "strokeWidth": 1.2}
    is_in_band = "datum.has_band && (isValid(datum.lag) || isValid(datum.lead))"
    is_off_scale, run = "datum.shown < datum.share", {"field": "run", "type": "nominal"}
    is_unlabeled = "datum.tick != datum.position && datum.color == 0"
    gap_line = {"type": "rule", "color": GRAY, "strokeDash": [3, 3]}
    band_mark = {"type": "area", "opacity": 0.08 if multi_series else 0.16}
    interval_mark = {"type": "rule", "strokeWidth": 2, "opacity": 0.15 if multi_series else 0.3}
    arrow = {"type": "point", "shape": "triangle-up", "filled": True, "size": 36, "opacity": 0.3}
    arrow_y = encode_number("shown_high", axis=share_axis)
    label = {"type": "text", "color": MUTED_COLOR, "angle": 270, "align": "right"}
    layers = [
        make_layer(gap_line, "datum.cut", x=x | {"field": "cut_position"}),
        make_layer(band_mark, "datum.has_band", **band, detail=run),
        make_layer(interval_mark, f"isValid(datum.low) && !({is_in_band})", **band),
        make_layer(arrow, "datum.shown_high < datum.high", **line | {"y": arrow_y}),
        make_layer({"type": "line", "strokeWidth": 2, "strokeJoin": "round"}, **line, detail=run),
        make_layer(dot | {"filled": True}, "isValid(datum.low)", **line),
        make_layer(hollow, f"!isValid(datum.low) && !({is_off_scale})", **line),
        make_layer(hollow | {"shape": "triangle-up", "size": 70}, is_off_scale, **line),
        make_layer(label | {"y": 10, "dy": -4}, is_unlabeled, x=x, text={"field": "period"}),
        make_layer(_TOUCH_TARGET_MARK, x=x, y=y, **TOOLTIP_CHANNELS),
    ]
    columns = [*(["series"] if multi_series else []), "period", "documents", "share", "low", "high"]
    return make_spec(columns, layers, transform=transform, **_LINE_CHART_SIZE)


def build_selection_spec() -> Spec:
    """Specify perplexity by topic count. Rows have `topics`, `perplexity` and `recommended`."""
    x_axis = {
        "title": "Number of topics",
        "grid": False,
        "values": {"expr": "pluck(data('rows'), 'topics')"},
        "format": "d",
        "labelOverlap": "greedy",
        "labelSeparation": 8,
    }
    y_axis = {"title": "Held-out perplexity", "tickCount": 5, "ticks": False, "labelPadding": 6}
    x = encode_number("topics", scale={"type": "log", "nice": False, "padding": 30}, axis=x_axis)
    y = encode_number("perplexity", scale={"zero": False, "padding": 24}, axis=y_axis)
    transform = calculate_fields(
        label="datum.topics + (datum.topics == 1 ? ' topic' : ' topics')",
        tip="datum.label + ': a perplexity of ' + format(datum.perplexity, ',.1f')",
    )
    is_recommended, dot = "datum.recommended", {"type": "circle", "opacity": 1}
    label_mark = {"type": "text", "dy": -16, "fontWeight": "bold", "color": ORANGE}
    layers = [
        make_layer({"type": "line", "color": BLUE}, x=x, y=y),
        make_layer(dot | {"color": BLUE, "size": 36}, x=x, y=y),
        make_layer(dot | {"color": ORANGE, "size": 160}, is_recommended, x=x, y=y),
        make_layer(label_mark, is_recommended, x=x, y=y, text={"field": "label"}),
        make_layer(_TOUCH_TARGET_MARK, x=x, y=y, **TOOLTIP_CHANNELS),
    ]
    columns = ["topics", "perplexity", "recommended"]
    return make_spec(columns, layers, transform=transform, **_LINE_CHART_SIZE)


def _build_list_spec(
    columns: list[str],
    marks: list[Spec],
    value: str,
    tooltip: str = "datum.label + ': ' + datum.value",
    label_width: str = "min(0.46 * width, 300)",
    **fields: str,
) -> Spec:
    """Stack the items, whose total height sets the chart's. The strings are Vega expressions."""
    n_lines = "max(length(datum.lines), datum.last_slot + 1)"
    transform = [
        *calculate_fields(slot="datum.series == null ? 0 : datum.color"),
        {"joinaggregate": [{"op": "max", "field": "slot", "as": "last_slot"}]},
        *calculate_fields(
            lines=wrap_text("datum.label", "label_width - 8"),
            item_height=f"{LINE_HEIGHT} * {n_lines} + {_ITEM_PADDING}",
            step="datum.slot == 0 ? datum.item_height : 0",
        ),
        {"window": [{"op": "sum", "field": "step", "as": "bottom"}]},
        *calculate_fields(
            top="datum.bottom - datum.item_height",
            center="datum.bottom - datum.item_height / 2",
            middle=f"datum.center + {LINE_HEIGHT} * (datum.slot - datum.last_slot / 2)",
            first_line=f"datum.center - {LINE_HEIGHT / 2} * (length(datum.lines) - 1)",
            band=f"datum.last_slot ? {LINE_HEIGHT / 2} : datum.item_height / 2",
            band_top="datum.middle - datum.band",
            band_bottom="datum.middle + datum.band",
            zero="0",
            value=value,
            tip=tooltip,
            **fields,
        ),
    ]
    full_width = {"x": 0, "x2": {"expr": "width"}}
    separator = {"type": "rule", "color": GRID_COLOR, **full_width}
    label_mark = {"type": "text", "align": "left", "x": 0}
    value_mark = {"type": "text", "align": "right", "x": {"expr": "width"}, "color": MUTED_COLOR}
    # The tooltip covers the whole row, because a dot is too small a touch target.
    touch_target = {"type": "rect", "color": "transparent", "aria": True, **full_width}
    band = {"y": encode_pixels("band_top"), "y2": {"field": "band_bottom"}}
    is_first = "datum.slot == 0"
    layers = [
        make_layer(separator, is_first, y=encode_pixels("bottom")),
        *marks,
        make_layer(label_mark, is_first, y=encode_pixels("first_line"), text={"field": "lines"}),
        make_layer(value_mark, y=_MIDDLE_CHANNEL, text={"field": "value"}),
        make_layer(touch_target, **band, **TOOLTIP_CHANNELS),
    ]
    params = [{"name": "label_width", "expr": label_width}]
    return make_spec(columns, layers, height=1, transform=transform, params=params)


def _encode_x(field: str, axis: Spec | None) -> Spec:
    x_range = [{"expr": "label_width + 4"}, {"expr": f"width - {_VALUE_WIDTH}"}]
    return encode_number(field, scale={"range": x_range, "zero": True, "nice": False}, axis=axis)


def _make_bar_layer(field: str, color: Spec) -> Spec:
    position = {"x": _encode_x(field, None), "x2": {"field": "zero"}, "y": _MIDDLE_CHANNEL}
    return make_layer({"type": "rule", "strokeWidth": _BAR_THICKNESS}, **position, color=color)


def _make_dot_layers(field: str, color: Spec, axis_format: str) -> list[Spec]:
    """Return the interval and dot layers. A dot without an interval is hollow."""
    axis = {
        "orient": "top",
        "title": None,
        "format": axis_format,
        "grid": False,
        "tickCount": {"expr": "max(2, (width - label_width) / 90)"},
        "labelOverlap": "greedy",
        "labelSeparation": 6,
        "labelFlush": False,
    }
    encoding = {"x": _encode_x(field, axis), "y": _MIDDLE_CHANNEL, "color": color}
    interval = encoding | {"x": _encode_x("low", axis), "x2": {"field": "high"}}
    dot, has_interval = {"type": "point", "size": 64, "opacity": 1}, "isValid(datum.low)"
    hollow = dot | {"fill": BACKGROUND_COLOR, "strokeWidth": 1.5}
    return [
        make_layer({"type": "rule", "strokeWidth": 3, "opacity": 0.45}, has_interval, **interval),
        make_layer(dot | {"filled": True}, has_interval, **encoding),
        make_layer(hollow, f"!{has_interval}", **encoding),
    ]
