"""Specifications and layouts of the topic map and the topic tree."""

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.report.charts.style import (
    FONT_SIZE,
    GRAY,
    LINE_HEIGHT,
    TOOLTIP_CHANNELS,
    Spec,
    calculate_fields,
    encode_color,
    encode_number,
    encode_pixels,
    format_percent,
    make_layer,
    make_spec,
    wrap_text,
)
from topicmix.topics.geometry import compute_topic_map
from topicmix.topics.hierarchy import TopicTree

MAX_MAP_TOPICS = 500  # The layout takes quadratic time, so the map has only the largest topics.
MAP_ASPECT_RATIO = 2  # width / height. Labels are wide, so more of them fit on a wide map.
_MIN_WIDE_ASPECT_RATIO = 1.5  # From this ratio, the label thresholds of a wide map apply.
_LABEL_WIDTH, _MAX_LABEL_LINES = 104, 2  # the size of a map label, in pixels and lines
_LABEL_HEIGHT = _MAX_LABEL_LINES * LINE_HEIGHT + 4
_LEAF_HEIGHT = 20  # pixels


def build_map_spec(interactive: bool = False) -> Spec:
    """Specify topics as circles, with labels that appear at the zoom level where they fit.

    Rows have `label`, `share`, `color` and the columns of `compute_map_layout`. The Vega parameter
    `zoom` scales the unit square around (`center_x`, `center_y`). `interactive` binds the mouse
    wheel and dragging, for notebooks.
    """

    def encode_axis(field: str, center: str, size: str, margin: float) -> Spec:
        domain = [{"expr": f"{center} {sign} 0.5 / zoom"} for sign in "-+"]
        pixel_range = [margin, {"expr": f"{size} - {margin}"}]
        return encode_number(field, scale={"domain": domain, "range": pixel_range}, axis=None)

    position = {
        "x": encode_axis("x", "center_x", "width", _LABEL_WIDTH / 3),
        "y": encode_axis("y", "center_y", "height", _LABEL_HEIGHT / 2),
    }
    x_pixels, y_pixels = (f"abs(scale('{axis}', 1) - scale('{axis}', 0))" for axis in "xy")
    pixels = f"min({x_pixels}, {y_pixels})"
    is_label_visible = (
        f"({x_pixels} < {_MIN_WIDE_ASPECT_RATIO} * {y_pixels} ? {pixels} >= datum.min_height : "
        f"min({x_pixels} / {MAP_ASPECT_RATIO}, {y_pixels}) >= datum.min_wide_height)"
    )
    transform = calculate_fields(
        all_lines=wrap_text("datum.label", str(_LABEL_WIDTH - 6)),
        lines=f"length(datum.all_lines) <= {_MAX_LABEL_LINES} ? datum.all_lines : "
        "[datum.all_lines[0], datum.all_lines[1] + '…']",
        tip=f"datum.label + ': ' + {format_percent('datum.share')}",
    )
    circle = {"type": "circle", "clip": True, "opacity": 0.4, "aria": True}
    circle["size"] = {"expr": f"pow(2 * datum.radius * {pixels}, 2)"}
    label = {
        "type": "text",
        "clip": True,
        "text": {"expr": f"{is_label_visible} ? datum.lines : ''"},
        "dy": {"expr": f"{LINE_HEIGHT / 2} * (1 - length(datum.lines))"},
    }
    layers = [
        make_layer(circle, **position, color=encode_color(legend=False), **TOOLTIP_CHANNELS),
        make_layer(label, **position, tooltip=TOOLTIP_CHANNELS["tooltip"]),
    ]
    if interactive:
        layers[0]["params"] = [{"name": "mouse", "select": "interval", "bind": "scales"}]
    view = {"zoom": 1, "center_x": 0.5, "center_y": 0.5}
    params = [{"name": name, "value": value} for name, value in view.items()]
    columns = ["topic", "label", "share", "x", "y"]
    size = {"width": 900, "height": 900 // MAP_ASPECT_RATIO}
    return make_spec(columns, layers, **size, transform=transform, params=params)


def compute_map_layout(distances: Array, shares: Array) -> pl.DataFrame:
    """Lay out the largest topics from `distances` (n_topics, n_topics) and `shares` (n_topics,).

    Returns `topic`, and `x`, `y` and `radius` in the unit square. `min_height` is the map height
    in pixels from which the label appears; `min_wide_height` is the same for a wide map.
    """
    topics = np.argsort(-shares, kind="stable")[:MAX_MAP_TOPICS]
    areas = shares[topics] + 1e-12
    circles = compute_topic_map(distances[np.ix_(topics, topics)], areas / areas.sum())
    x, y, radius = circles.round(4).T
    return pl.DataFrame({"topic": topics, "x": x, "y": y, "radius": radius}).with_columns(
        min_height=_compute_min_map_heights(x, y),
        min_wide_height=_compute_min_map_heights(MAP_ASPECT_RATIO * x, y),
    )


def _compute_min_map_heights(x: Array, y: Array) -> Array:
    """Return the map height from which each label overlaps no visible label that precedes it."""
    min_heights = np.zeros(len(x))
    for i in range(1, len(x)):
        dx, dy = np.abs(x[:i] - x[i]) + 1e-6, np.abs(y[:i] - y[i]) + 1e-6
        heights = np.minimum(_LABEL_WIDTH / dx, _LABEL_HEIGHT / dy)  # at which each pair separates
        min_heights[i] = np.ceil(heights[heights > min_heights[:i]].max(initial=0))
    return min_heights


def build_tree_spec() -> Spec:
    """Specify a dendrogram of `compute_tree_layout` rows. Leaves also have `label` and `color`."""
    x_range = [{"expr": "label_width"}, {"expr": "width - 2"}]
    x_scale = {"type": "sqrt", "range": x_range, "nice": False}
    x, y = encode_number("distance", scale=x_scale, axis=None), encode_pixels("middle")
    transform = calculate_fields(
        middle=f"{_LEAF_HEIGHT} * (datum.position + 0.5)",
        parent_middle=f"{_LEAF_HEIGHT} * (datum.parent_position + 0.5)",
        tip="datum.label",
    )
    branch, is_leaf = {"type": "rule", "color": GRAY, "strokeWidth": 1.5}, "isValid(datum.topic)"
    label_mark = {
        "type": "text",
        "align": "right",
        "dx": -10,
        "fontSize": FONT_SIZE,
        "limit": {"expr": "label_width - 10"},
        "aria": True,
    }
    leaf_mark = {"type": "circle", "size": 80, "opacity": 1}
    layers = [
        make_layer(branch, x=x, x2={"field": "parent_distance"}, y=y),
        make_layer(branch, x=x | {"field": "parent_distance"}, y=y, y2={"field": "parent_middle"}),
        make_layer(leaf_mark, is_leaf, x=x, y=y, color=encode_color(legend=False)),
        make_layer(label_mark, is_leaf, x=x, y=y, text={"field": "label"}, **TOOLTIP_CHANNELS),
    ]
    params = [{"name": "label_width", "expr": "min(0.68 * width, 320)"}]
    columns = ["node", "label", "parent", "distance"]
    return make_spec(columns, layers, height=1, transform=transform, params=params)


def compute_tree_layout(tree: TopicTree) -> pl.DataFrame:
    """Return a row per node. `topic` is null except in leaves, and the root is its own parent."""
    n_topics, merges = len(tree.leaves), tree.to_linkage_table()
    nodes = np.arange(2 * n_topics - 1)
    positions, parents = np.zeros(len(nodes)), nodes.copy()
    positions[tree.leaves] = np.arange(n_topics)
    for node, left, right, _ in merges.iter_rows():
        positions[node], parents[[left, right]] = (positions[left] + positions[right]) / 2, node
    positions = positions.round(2)
    distances = np.r_[np.zeros(n_topics), merges["distance"]].round(4)
    layout = {
        "node": nodes,
        "topic": [*range(n_topics), *[None] * (n_topics - 1)],
        "position": positions,
        "distance": distances,
        "parent": parents,
        "parent_position": positions[parents],
        "parent_distance": distances[parents],
    }
    return pl.DataFrame(layout)
