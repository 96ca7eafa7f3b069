import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts, read_report_data

from topicmix import load
from topicmix.cli.main import run

MARKUP = "</script><img src=x onerror=alert(1)>"
TEXTS = [
    f"<svg onload> <b>bold</b> {text} {'common ' * (i % 2) * 3}"
    for i, text in enumerate(make_themed_texts())
]


@pytest.fixture(scope="module")
def fitted_directory(tmp_path_factory):
    """A directory with the documents and their results."""
    table = {
        "id": [f"{MARKUP}{i}" for i in range(90)],
        MARKUP: [MARKUP, "b", ""] * 30,
        "text": TEXTS,
    }
    days = [f"20{10 + i // 10}-05-17" for i in range(90)]
    options = ["--group", MARKUP, "--date", "day", "--title", MARKUP, "--no-clean"]
    with chdir(directory := tmp_path_factory.mktemp("fitted")):
        pl.DataFrame(table | {"day": days}).write_csv("in.csv")
        assert run(["fit", "in.csv", "-k", "3", "-o", "out", *options]) == 0
    return directory


@pytest.fixture
def copied_results(fitted_directory, tmp_path):
    shutil.copytree(fitted_directory, tmp_path, dirs_exist_ok=True)


@pytest.mark.usefixtures("copied_results")
def test_no_excerpts_option_omits_examples_and_ids(cli):
    assert "Sharing it shares them" in Path("out/report.html").read_text("utf-8")
    cli("report", "out", "--no-excerpts", "-o", "bare.html")
    assert not any(topic["examples"] for topic in read_report_data("bare.html")["topics"])
    assert "onerror=alert(1)\\u003e1" not in Path("bare.html").read_text("utf-8")


@pytest.mark.usefixtures("copied_results")
def test_edit_updates_every_output(cli, monkeypatch):
    old_documents = pl.read_csv("out/documents.csv")
    monkeypatch.chdir("out")
    output, _ = cli("edit", ".", "--rename", "0=alone", "--merge", "1,2=both")
    names = ["both", "alone"]
    assert load(".").names_ == pl.read_csv("topics.csv")["name"].to_list() == names
    assert [topic["name"] for topic in read_report_data("report.html")["topics"]] == names
    assert pl.read_csv("trends.csv")["name"][:2].to_list() == names
    assert re.search(r"0 +both.*\n +1 +alone", output)
    assert pl.read_csv("documents.csv")["topic_1"].to_list() == pytest.approx(
        old_documents["topic_0"].to_list()
    )
    assert "alone" in cli("topics", ".", "--tree")[0]


@pytest.mark.usefixtures("copied_results")
def test_refit_removes_stale_tables(cli):
    cli("fit", "in.csv", "-o", "out", "--out-format", "jsonl")
    assert not list(Path("out").glob("*.csv"))
    cli("chart", "out", "selection", "-o", "selection.svg")
    assert "topics</text>" in Path("selection.svg").read_text("utf-8")


@pytest.mark.usefixtures("copied_results")
def test_inspection_and_evaluation_commands(cli):
    output, _ = cli("evaluate", "out", "--label", MARKUP, "-o", "scores.csv")
    assert re.search(r"held-out perplexity .*\n +nmi +1.000", output)
    assert pl.read_csv("scores.csv").columns[2:] == [
        "npmi",
        "umass",
        "c_v",
        "diversity",
        "exclusivity",
        "stability",
        *(f"{name}_shuffled" for name in ("npmi", "umass", "c_v", "diversity", "exclusivity")),
    ]
    assert re.search(r"Recommended: -k [34]", cli("select", "in.csv", "-o", "search")[0])
    assert "rocket" in cli("documents", "out", "--like", f"{MARKUP}0", "-n", 8)[0]
    assert "oven" in cli("explain", "out", "a hot oven")[0]
    cli("report", "out", "-o", "vis.json")
    assert len(json.loads(Path("vis.json").read_bytes())["doc_lengths"]) == 90
    cli("sheets", "out", "-o", "raters")
    pl.read_csv("raters/key.csv").select("question", answer="correct").write_csv(
        "filled.csv", separator=";"
    )
    assert "word intrusion: 100% of 3" in cli("score", "raters/key.csv", "filled.csv")[0]


@pytest.mark.usefixtures("copied_results")
def test_later_commands_keep_the_fit_options_and_files(cli):
    cli("report", "out", "--no-excerpts", "--group", "id")
    assert read_report_data("out/report.html")["groups"][0]["labels"] == []
    assert "is an input" in cli("topics", "out", "-o", "in.csv", status=1)[1]
    assert "result of the fit" in cli("evaluate", "out", "-o", "out/topics.csv", status=1)[1]
    Path("in.csv").rename("moved.csv")
    assert "Name the documents" in cli("edit", "out", "--rename", "0=a", status=1)[1]
    cli("edit", "out", "moved.csv", "--rename", "0=a")
    assert not read_report_data("out/report.html")["excerpts"]
    assert Path("out/trends.csv").exists()
    pl.read_csv("moved.csv").reverse().write_csv("moved.csv")
    assert "changed since the fit" in cli("edit", "out", "--merge", "a,1", status=1)[1]
