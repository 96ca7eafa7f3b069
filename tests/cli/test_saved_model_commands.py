"""The arguments and messages of the commands that reuse a saved model."""

import shlex
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts, read_directory

from topicmix import load
from topicmix.cli.evaluate import _print_baseline_notice
from topicmix.cli.select import _is_within_standard_error
from topicmix.cli.topic_ids import parse_topic_id, parse_topic_ids
from topicmix.errors import InputError
from topicmix.results.directory import ResultsDirectory


@pytest.fixture
def weekly_results(cli):
    for week in (1, 2):
        rows = {"text": make_themed_texts(60, seed=week)}
        rows |= {"treated": [0, 1] * 30, "note": [f"n{i}" for i in range(1, 61)]}
        pl.DataFrame(rows).with_columns(date=pl.date(2024, 1, 7 * week)).write_csv(f"w{week}.csv")
    options = "-k 3 --model lda --date date --period week --group treated --keep note --keep text"
    cli("fit", "w1.csv", *options.split(), "-o", "out")


def read_commands(directory):
    return Path(directory, "methods.md").read_text("utf-8").partition("sh\n")[2].splitlines()[:-1]


def test_report_directory_has_the_tables_of_every_batch(weekly_results, cli):
    assert "all the earlier documents" in cli("update", "out", "w2.csv", "-o", "later")[0]
    before = read_directory("later")
    cli("report", "later", "w?.csv", "-o", "all")
    trends, groups = pl.read_csv("all/trends.csv"), pl.read_csv("all/groups.csv")
    assert set(trends["period", "documents"].rows()) == {("2024-01-01", 60), ("2024-01-08", 60)}
    assert set(groups["documents"]) == {60}
    assert (load("all").topic_words_ == load("later").topic_words_).all()
    assert "would be lost" in cli("report", "later", "w?.csv", "-o", "later", status=1)[1]
    assert read_directory("later") == before
    for line in read_commands("all"):
        cli(*shlex.split(line)[1:])
    assert pl.read_csv("results-3/trends.csv").equals(trends)


def test_documents_accepts_a_topic_name_and_shows_kept_columns(weekly_results, cli):
    cli("documents", "out", "--topic", load("out").names_[1], "-o", "table.csv")
    table = pl.read_csv("table.csv")
    assert table.columns == ["topic", "name", "id", "share", "note", "excerpt"]
    assert table["topic"].to_list() == [1] * 3
    assert table["note"].to_list() == [f"n{id}" for id in table["id"]]


def test_topic_arguments_accept_ids_and_names_with_commas():
    names = ["jobs", "right, send, unfair", "0", "right"]
    assert [parse_topic_id(argument, names) for argument in ("jobs", " 3", "0")] == [0, 3, 0]
    assert parse_topic_ids("right, send, unfair,jobs, right,2", names) == [1, 0, 3, 2]
    with pytest.raises(InputError, match=r"no topic 'send'.*'jobs'"):
        parse_topic_ids("jobs,send", names)


def test_effects_state_units_and_are_recorded_in_methods_if_saved(weekly_results, cli):
    pytest.importorskip("formulaic")
    assert "change in a year" in cli("effects", "out", "w?.csv", "-f", "~ date")[1]
    stdout, _ = cli("effects", "out", "-f", "~ treated", "--at", "treated")
    assert [line.split()[-4] for line in stdout.splitlines()[2:4]] == ["0", "1"]
    assert len(read_commands("out")) == 1

    command = "effects", "out", "-f", "~ treated", "-o", "effects.csv"
    with ResultsDirectory(Path("out")).lock_for_writing():
        assert "is not listed" in cli(*command)[1]
    cli(*command)
    cli(*command)
    cli("edit", "out", "--rename", "0=First")
    assert read_commands("out")[1:] == [
        "topicmix effects results -f '~ treated'",
        "topicmix edit results --rename 0=First",
    ]
    assert "HC2" in Path("out/methods.md").read_text("utf-8")
    Path("out/methods.md").write_text("user content")
    assert "is not listed" in cli(*command)[1]
    assert Path("out/methods.md").read_text() == "user content"


def test_npmi_below_the_baseline_prints_a_notice(capsys):
    for npmi, is_explained in (0.07, True), (0.3, False):
        _print_baseline_notice(npmi, 0.1)
        assert ("no evidence" in capsys.readouterr().err) == is_explained


def test_perplexities_are_compared_with_the_standard_error_of_the_best():
    for max_perplexity, expected in (217, True), (240, False):
        table = pl.DataFrame({"perplexity": [max_perplexity, 210], "perplexity_error": [50, 22]})
        assert _is_within_standard_error(table) == expected
