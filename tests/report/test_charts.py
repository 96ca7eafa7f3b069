import json
from datetime import date, timedelta
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pypdfium2
import pytest
from samples import THEMES, make_themed_texts

from topicmix import Analysis, Charts, InputError, TopicModel
from topicmix.report.charts.structure import compute_map_layout
from topicmix.report.charts.timeline import Timeline

MARKUP = "<script>alert(1)</script>'\"\\]) + datum.x \x01"
THEME_LISTS = [[word + end for word in theme] for end in ("", "x") for theme in THEMES]
TEXTS = make_themed_texts(120, themes=THEME_LISTS)
GROUPS = [MARKUP, "constructor", "=1+1", "a@example.org"] * 30
DAYS = [date(2022, 1, 1) + timedelta(6 * i) for i in range(120)]
SELECTION_TABLE = pl.DataFrame(
    {"topics": [2, 6], "perplexity": [30.0, 11.0], "recommended": [False, True]}
)


@pytest.fixture(scope="module")
def analysis():
    return Analysis(TopicModel(6, model="lda").fit(TEXTS).rename({0: MARKUP}), TEXTS)


@pytest.fixture(scope="module")
def charts_by_kind(analysis):
    charts, groups = Charts(analysis), pl.Series(MARKUP, GROUPS)
    return {
        "words": charts.words(0),
        "shares": charts.shares(),
        "tree": charts.tree(),
        "map": charts.map(),
        "trend": charts.trends(DAYS, 0),
        "trends": charts.trends(DAYS),
        "group": charts.groups(groups, 0),
        "groups": charts.groups(groups),
        "effects": charts.effects(analysis.effects("~ odd", {"odd": [0, 1] * 60})),
        "correlations": charts.correlations(),
        "selection": charts.selection(SELECTION_TABLE),
    }


def test_every_chart_renders_and_user_text_is_only_in_its_data(charts_by_kind):
    for name, chart in charts_by_kind.items():
        chart.save("c.svg")
        svg = ElementTree.parse("c.svg").getroot()
        assert not [node for node in svg.iter() if node.tag.endswith("script")]
        svg_text = "".join(svg.itertext())
        assert ("<script>" in svg_text) == (name != "selection"), name
        assert not any(
            value in svg_text for value in ("undefined", "NaN", "null", "example.org")
        ), name
        code = {
            key: value for key, value in chart.spec.items() if key not in ("datasets", "params")
        }
        assert "alert" not in json.dumps([code, chart.spec["params"][1:]]), name


def test_specifications_are_valid_vega_lite(charts_by_kind):
    pytest.importorskip("altair")
    for name in ("groups", "trends", "map", "tree"):
        assert (
            charts_by_kind[name].to_altair().to_dict()["datasets"]
            == charts_by_kind[name].spec["datasets"]
        )


def test_chart_tables_match_the_analysis(analysis, charts_by_kind):
    assert (
        charts_by_kind["shares"].table["share"].to_list()
        == sorted(analysis.topics()["share"])[::-1]
    )
    values = ["documents", "share", "low", "high"]
    assert (
        charts_by_kind["trend"]
        .table[values]
        .equals(analysis.over_time(DAYS).filter(topic=0)[values])
    )
    by_group = analysis.by_group(GROUPS).sort("topic", maintain_order=True)
    assert charts_by_kind["groups"].table[values].equals(by_group[values])
    differences = analysis.inference.mixtures[1::2].mean(0) - analysis.inference.mixtures[::2].mean(
        0
    )
    assert charts_by_kind["effects"].table["estimate"].to_numpy() == pytest.approx(
        -np.sort(-differences), abs=0.02
    )
    words = charts_by_kind["words"].table.head(5)
    assert (words["in_topic"] / words["in_corpus"]).min() > 0.95
    tree = charts_by_kind["tree"].table
    for node, left, right, _ in analysis.model.tree().rows():
        assert tree["parent"].gather([left, right]).to_list() == [node, node]


def test_export_formats_and_notebook_display(charts_by_kind):
    chart = charts_by_kind["group"]
    for name in ("c.png", "c.pdf", "c.csv"):
        chart.save(name, width=400)
    assert int.from_bytes(Path("c.png").read_bytes()[16:20]) == pytest.approx(850, abs=30)
    assert "constructor" in pypdfium2.PdfDocument("c.pdf")[0].get_textpage().get_text_range()
    assert {"'=1+1", "[e-mail]"} < set(pl.read_csv("c.csv")["label"])
    bundle = json.loads(json.dumps(chart._repr_mimebundle_(), allow_nan=False))
    assert bundle["application/vnd.vegalite.v5+json"] == chart.spec
    # nbformat's schema requires a string under every other MIME type.
    assert all(key.endswith("+json") or isinstance(value, str) for key, value in bundle.items())
    assert bundle["image/svg+xml"].startswith("<svg")


def test_invalid_arguments_raise_input_errors(analysis, charts_by_kind):
    charts = Charts(analysis)
    for call, message in [
        (lambda: charts_by_kind["words"].save("c.gif"), "must end in"),
        (lambda: Charts(analysis.model).trends(DAYS), r"trends\(\) needs documents"),
        (lambda: Charts(TEXTS), "source must be a TopicModel or an Analysis, got list"),
        (charts.selection, "no selection table"),
        (lambda: charts.groups(range(120)), "12 groups, got 120. Specify a topic"),
        (lambda: charts.trends([""] * 120), "dates has no valid date"),
        (lambda: charts.effects(SELECTION_TABLE), "table from Analysis.effects"),
        (
            lambda: charts.effects(analysis.effects("~ g", {"g": list("abc") * 40})),
            "term must be one of",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize(
    ("times", "period", "first_label"),
    [
        (DAYS, "day", "1 Jan 2022"),
        (DAYS, "week", "Week of 27 Dec 2021"),
        (DAYS, "month", "Jan 2022"),
        (DAYS, "quarter", "Q1 2022"),
        (DAYS, "year", "2022"),
        (DAYS, "decade", "2020s"),
        (range(120), 1, "0"),
        (range(120), 30, "0–29"),
        (np.arange(120) / 100, 0.1, "0–0.1"),
    ],
)
def test_periods_are_labeled_and_consecutive(analysis, times, period, first_label):
    rows = Charts(analysis).trends(times, 0, period).spec["datasets"]["rows"]
    assert rows[0]["period"] == first_label
    assert rows[-1]["run"] == (119 if period == "day" else 0)


def test_outlying_dates_change_neither_the_period_nor_the_scale(analysis):
    timeline = Timeline.from_analysis(analysis, [date(1970, 1, 1)] * 4 + DAYS[4:], "auto", None)
    assert timeline.unit == Timeline.from_analysis(analysis, DAYS, "auto", None).unit == "quarter"
    axis = timeline.build_axis(timeline.shares["period"].unique().sort())
    assert axis["position"].to_list() == [0, *range(3, 11)]
    assert axis["tick"].to_list() == [3, *range(3, 11)]
    assert axis["cut"].to_list() == [False, True, *[False] * 7]


def test_map_labels_do_not_overlap_at_any_zoom():
    points = np.random.default_rng(0).normal(size=(80, 3))
    layout = compute_map_layout(
        np.linalg.norm(points[:, None] - points, axis=2), np.full(80, 1 / 80)
    )
    for pixels in (200, 500, 1000, layout["min_height"].max()):
        visible = layout.filter(pl.col("min_height") <= pixels)["x", "y"].to_numpy() * pixels
        assert all((abs(a - b) >= [100, 28]).any() for a, b in combinations(visible, 2))
    assert len(visible) == 80


def test_chart_command_options_and_errors(cli):
    pl.DataFrame({"text": TEXTS, "g": ["rare", *["a", "b"] * 59, "b"], "day": DAYS}).write_csv(
        "in.csv"
    )
    cli("fit", "in.csv", "-k", 6, "-o", "out", "--model", "lda", "--group", "g", "--no-excerpts")
    for arguments, n_rows in [
        ("words --topic 1 -n 5", 5),
        ("shares -n 2", 2),
        ("tree", 11),
        ("map", 6),
        ("correlations -n 3", 3),
        ("trends --date day --period year --topic 0 --topic 2", 4),
        ("groups --topic 0", 2),  # --no-excerpts omits the rare group.
        ("groups", 12),
        ("effects -f ~g --term g[T.b]", 6),
    ]:
        cli("chart", "out", *arguments.split(), "-o", "c.csv")
        assert len(pl.read_csv("c.csv")) == n_rows, arguments
    for arguments, message in [
        ("words -o c.svg", "needs a --topic"),
        ("trends -o c.svg", "needs a --date"),
        ("tree --topic 1 -o c.svg", "takes no --topic"),
        ("shares -o out/topics.csv", "result of the fit"),
        ("shares -o in.csv", "is an input"),
    ]:
        assert message in cli("chart", "out", *arguments.split(), status=1)[1]
