"""Metadata, clusters and periods, the commands that use them, and `methods.md`."""

import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import THEMES, make_themed_texts, read_directory, read_report_data

import topicmix

TEXTS = make_themed_texts(240, themes=[*THEMES, "nurse ward clinic doctor patient surgery".split()])
METADATA = pl.DataFrame(
    {
        "party": ["=red", "blue", "=red", "=red"] * 30 + ["=red", "blue", "blue", "blue"] * 30,
        "author": np.arange(240) % 7,
        "day": np.arange(240) // 2,
        "unbalanced": ["one"] + ["many"] * 239,
    }
)
FIT = "fit in.csv --metadata meta.csv -k 4 --model lda --group party --date day --period 30"


@pytest.fixture
def analysis(cli):
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    METADATA.write_csv("meta.csv")
    cli(*FIT.split(), "--cluster", "author", "-o", "out")
    return topicmix.Analysis(topicmix.load("out"), TEXTS)


def read_commands(directory):
    return Path(directory, "methods.md").read_text().partition("sh\n")[2].splitlines()[:-1]


def test_tables_and_report_use_the_cluster_column(analysis):
    options = {"cluster": METADATA["author"], "counts": True}
    for name, expected in {
        "groups": analysis.by_group(METADATA["party"], **options),
        "trends": analysis.over_time(METADATA["day"], 30, **options),
        "group_trends": analysis.over_time(
            METADATA["day"], 30, groups=METADATA["party"], **options
        ),
    }.items():
        table, columns = pl.read_csv(f"out/{name}.csv"), ["share", "low", "high", "assigned"]
        assert table[columns].to_numpy() == pytest.approx(expected[columns].to_numpy())
        assert set(table["independent"]) == {"author"}
    assert set(table["group"]) == {"'=red", "blue"}
    page = read_report_data("out/report.html")
    assert (page["cluster"], page["trend"]["labels"]) == ("author", ["0", "30", "60", "90"])


def test_singleton_group_has_no_interval_in_the_report(analysis, cli):
    cli("report", "out", "--group", "unbalanced", "--cluster", "")
    page = read_report_data("out/report.html")
    large_group, singleton = page["groups"][0]["values"][0]
    assert (page["cluster"], singleton[1:]) == (None, [None, None])
    assert large_group[1] < large_group[0] < large_group[2]


def test_command_tables_match_the_python_api(analysis, cli):
    formula = "~ party + day"
    regression = analysis.regression(formula, METADATA, cluster="author")
    topic = int(analysis.inference.mixtures[2].argmax())
    for arguments, expected in [
        (["effects", "-f", formula], regression.effects()),
        (["effects", "-f", formula, "--cluster", ""], analysis.effects(formula, METADATA)),
        (
            ["effects", "-f", formula, "--at", "day=5,50"],
            regression.predicted_shares({"day": [5, 50]}),
        ),
        (["effects", "-f", formula, "--contrast", "party"], regression.contrasts("party")),
        (
            ["effects", "-f", formula, "--seeds", 1],
            analysis.robustness(formula, METADATA, cluster="author", n_seeds=1),
        ),
        (
            ["wording", "--topic", topic, "--group", "party"],
            analysis.wording(topic, METADATA["party"], cluster=METADATA["author"]),
        ),
        (["cooccurrence"], analysis.cooccurrence()),
    ]:
        stdout, _ = cli(arguments[0], "out", *arguments[1:], "-o", "table.parquet")
        assert pl.read_parquet("table.parquet").equals(expected)
        assert len(stdout.splitlines()) > 5
    stderr = cli("effects", "out", "-f", formula)[1]
    assert "The values of 'author' are treated as independent" in stderr
    assert "input" in cli("effects", "out", "-f", formula, "-o", "meta.csv", status=1)[1]


def test_methods_describe_the_fit_and_their_commands_reproduce_it(analysis, cli):
    cli("edit", Path("out").absolute(), "--merge", "0,1=Both of them", "--jobs", 1)
    page = Path("out/methods.md").read_text()
    for fact in (
        f"240 documents with topicmix {topicmix.__version__}",
        "had 36 words",
        "(Blei, Ng and Jordan, 2003) to the word counts, with the seed 0",
        "4 topics, and 3 after our edits",
        "the values of `author` as independent",
        "- Bell, R. M.",
    ):
        assert fact in page
    cli("update", "out/model.topicmix", "in.csv", "--out=later")
    assert read_commands("later") == [
        f"topicmix {FIT} --cluster author -o results",
        "topicmix edit results --merge '0,1=Both of them'",
        "topicmix update results in.csv -o results-2",
    ]
    for line in read_commands("later"):
        cli(*shlex.split(line)[1:])
    assert read_directory("results") == read_directory("out")
    assert read_directory("results-2") == read_directory("later")


def test_methods_state_the_original_topic_count_after_a_split(analysis, cli):
    cli("edit", "out", "--split", 0, "--drop", 1, "--jobs", 1)
    assert "were 4 topics, and 4 after our edits." in Path("out/methods.md").read_text()
    cli("update", "out", "in.csv", "-o", "later", "--jobs", 1)
    assert "were 4 topics, and 4 after our updates" in Path("later/methods.md").read_text()


def test_methods_contain_no_escape_sequences(analysis, cli):
    cli("fit", "in.csv", "-k", 3, "-o", "seeded", "--seed-words", "a\x1b[2Jb=rocket", "--jobs", 1)
    assert "the topics `a [2Jb`" in Path("seeded/methods.md").read_text()


def test_methods_omit_absolute_paths_and_escape_user_markup(cli, tmp_path, monkeypatch):
    name = "`<script>``` *x*"
    pl.DataFrame({"text": TEXTS, name: METADATA["party"]}).write_csv("in.csv")
    Path("stop.txt").write_text("rocket")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    paths = [
        tmp_path / "in.csv",
        f"--stop-words={tmp_path}/stop.txt",
        f"-o{tmp_path}/elsewhere/out",
    ]
    cli("fit", *paths, "--model", "lda", "--group", name, "--title", "/r/news")
    page = Path("out/methods.md").read_text()
    assert str(tmp_path) not in page
    assert f"```` {name} ````" in page
    assert "````sh\ntopicmix fit in.csv --stop-words stop.txt --model " in page
    assert "--title /r/news" in page
    assert "chosen by a search on held-out documents" in page


def test_manifest_values_are_never_evaluated(analysis, cli):
    manifest = json.loads(Path("out/inputs.json").read_text())
    code = "{open('ran', 'w').write('x')}"
    manifest["layout"] |= {"cluster": code, "formula": f"~ {code}"}
    Path("out/inputs.json").write_text(json.dumps(manifest))
    assert "column" in cli("effects", "out", "-f", "~ day", status=1)[1]
    assert not Path("ran").exists()


def test_new_documents_do_not_inherit_the_metadata_file(analysis, cli):
    pl.DataFrame({"text": TEXTS[::-1]}).write_csv("new.csv")
    assert "lack the fit's column 'party'" in cli("update", "out", "new.csv", "-o", "next")[1]
    assert "party" not in pl.read_csv("next/documents.csv").columns
    cli("report", "next")
    Path("meta.csv").rename("moved.csv")
    assert "--metadata" in cli("report", "out", status=1)[1]
    cli("report", "out", "--metadata", "moved.csv")


def test_invalid_period_is_rejected_before_the_fit(cli):
    METADATA.with_columns(text=pl.Series(TEXTS)).write_csv("in.csv")
    stderr = cli("fit", "in.csv", "-o", "out", "--date", "day", "--period", "week", status=1)[1]
    assert "a width such as 7" in stderr
    assert "needs a --date" in cli("fit", "in.csv", "-o", "out", "--period", "week", status=1)[1]
    assert not Path("out").exists()
