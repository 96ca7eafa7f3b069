import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import make_themed_texts, read_report_data

from topicmix import Analysis, InputError, TopicModel, scan

TEXTS = make_themed_texts(360)
COLUMNS = {"theme": ["space", "food", "sport"] * 120, "wave": [10, 9] * 180}


@pytest.fixture(scope="module")
def analysis():
    return Analysis(TopicModel(3).fit(TEXTS), TEXTS)


@pytest.mark.parametrize("make_table", [pl.DataFrame, pd.DataFrame, pa.table, dict])
def test_several_columns_are_combined(make_table, analysis):
    actual = analysis.by_group(make_table(COLUMNS))
    assert actual.columns[:4] == ["group", "theme", "wave", "topic"]
    assert actual["group"][::3].to_list()[:3] == ["food / 9", "food / 10", "space / 9"]
    proportions = analysis.inference.mixtures[1::6]
    shares = actual.filter(theme="food", wave="9")["share"].to_numpy()
    assert ((proportions.min(0) <= shares) & (shares <= proportions.max(0))).all()
    assert shares[proportions[0].argmax()] > 0.99
    assert analysis.by_group(make_table({"a": COLUMNS["wave"]})).equals(
        analysis.by_group(COLUMNS["wave"])
    )


def test_each_group_option_appears_in_the_csv_and_the_report(cli):
    pl.DataFrame({"text": TEXTS, **COLUMNS}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "-o", "out", "--group", "theme", "--group", "wave")
    table = pl.read_csv("out/groups.csv", infer_schema=False)
    assert table["column"][::3].to_list() == ["theme"] * 3 + ["wave"] * 2
    panels = read_report_data("out/report.html")["groups"]
    assert [panel["labels"] for panel in panels] == [["food", "space", "sport"], ["9", "10"]]
    scanned_analysis = Analysis(TopicModel(3).fit(TEXTS), scan("in.csv", keep=list(COLUMNS)))
    assert scanned_analysis.by_group(["theme", "wave"])["group"].n_unique() == 6


def test_blank_groups_warning_names_the_affected_table(cli):
    pl.DataFrame({"text": TEXTS, "why": ["late"] * 10 + [""] * 350}).write_csv("in.csv")
    stderr = cli("fit", "in.csv", "-k", 3, "-o", "out", "--group", "why")[1]
    assert (
        "350 documents have a blank or unreadable 'why'. They are modelled, but not in the shares"
        in stderr
    )


@pytest.mark.parametrize(
    "make_column", [list, np.array, pl.Series, lambda days: [f"{d}.0" for d in days]]
)
def test_integer_times_are_binned_by_width(make_column, analysis):
    days = make_column(range(1, 361))
    trend = analysis.over_time(days).filter(topic=0)
    assert trend["period"].to_list() == list(range(0, 361, 10))
    assert trend["documents"].sum() == 360
    weekly = analysis.over_time(days, 7).filter(period=7)
    true_shares = np.bincount(analysis.inference.mixtures[6:13].argmax(1)) / 7
    assert weekly["share"].to_list() == pytest.approx(true_shares, abs=1e-3)
    with pytest.raises(InputError, match="a width such as 7"):
        analysis.over_time(days, "week")


@pytest.mark.parametrize(
    ("values", "first_period"),
    [
        ([1, 2, 3], 1),
        ([0.1, 0.2, 0.3], 0.1),
        ([2019, 2020, -99], datetime.date(2019, 1, 1)),
        (list(range(5, 3001, 25)), 0),
    ],
)
def test_numbers_are_dates_only_if_nearly_all_are_valid_dates(values, first_period, analysis):
    assert analysis.over_time(values * (360 // len(values)))["period"][0] == first_period


def test_over_time_with_groups_counts_assigned_documents(analysis):
    days = np.arange(360) // 4
    table = analysis.over_time(days, 30, groups=COLUMNS, counts=True)
    assert table.columns[:5] == ["period", "group", "theme", "wave", "topic"]
    assert table["period"].to_list() == [0] * 18 + [30] * 18 + [60] * 18
    assert set(table["documents"]) == {20}
    assignments = analysis.model.assign(TEXTS).with_columns(
        period=days // 30 * 30,
        **{name: pl.Series(values).cast(str) for name, values in COLUMNS.items()},
    )
    for row in table.rows(named=True):
        keys = {name: row[name] for name in ("period", "theme", "wave", "topic")}
        assert row["assigned"] == len(assignments.filter(**keys))
        assert row["share"] == pytest.approx(row["assigned"] / 20, abs=0.1)


def test_group_with_two_clusters_has_no_interval(analysis, caplog):
    authors = [None, *(row % 5 for row in range(1, 360))]
    groups = ["few" if author in (0, 1) else "more" for author in authors]
    table = analysis.by_group(groups, cluster=authors)
    assert table["high"].is_null().to_list() == [True] * 3 + [False] * 3
    assert table["documents"].sum() == 3 * 359
    assert "1 documents have a blank or unreadable 'cluster'" in caplog.text
