"""The commands `fit`, `transform` and `demo`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import ThemeEncoder, make_themed_texts, make_tickets

IDS = ["007", "=HYPERLINK(1)", "-5", "@x", *map(str, range(87))]


@pytest.fixture(autouse=True)
def _write_corpus(_use_temporary_directory):
    pl.DataFrame({"id": IDS, "topic": "+kept", "text": ["", *make_themed_texts()]}).write_csv(
        "in.csv"
    )


def test_fit_transform_and_topics_agree(cli):
    stdout, stderr = cli("fit", "in.csv", "-k", 3, "-o", "out", "--keep", "topic")
    assert "rocket" in stdout
    assert all(part in stderr for part in ("91 rows", "1 of them empty", "Language: en"))
    documents = pl.read_csv("out/documents.csv", infer_schema=False)
    assert documents.columns == [
        "id",
        "topic",
        "name",
        "typicality",
        "tokens",
        "topic_0",
        "topic_1",
        "topic_2",
        "input_topic",
    ]
    assert documents["id"][:4].to_list() == ["007", "'=HYPERLINK(1)", "-5", "'@x"]
    assert documents.row(0)[1:5] == (None, None, "0.0", "0")
    assert documents["input_topic"][0] == "'+kept"
    cli("transform", "out/model.topicmix", "in.csv", "-o", "new.csv", "--keep", "topic")
    assert Path("new.csv").read_bytes() == Path("out/documents.csv").read_bytes()
    assert cli("topics", "out", "-o", "topics.csv")[0] == stdout
    assert Path("topics.csv").read_bytes() == Path("out/topics.csv").read_bytes()


@pytest.mark.parametrize(
    ("suffix", "read"), [("jsonl", pl.read_ndjson), ("parquet", pl.read_parquet)]
)
def test_jsonl_and_parquet_preserve_ids(cli, suffix, read):
    cli("fit", "in.csv", "-k", 3, "-o", "out", "--out-format", suffix)
    assert read(f"out/documents.{suffix}")["id"].to_list() == IDS


def test_spherical_models_show_negative_words(cli):
    np.save("v.npy", ThemeEncoder().encode(["the", *make_themed_texts()]))
    for options in (["--model", "sam", "--weighting", "tf"], ["--embeddings", "v.npy"]):
        assert "against" in cli("fit", "in.csv", "-k", 3, "-o", "out", *options)[0]
        assert "against" in pl.read_csv("out/topics.csv").columns


def test_transform_does_not_overwrite_its_input(cli):
    cli("fit", "in.csv", "-k", 3, "-o", "out")
    assert "is an input" in cli("transform", "out", "in.csv", "-o", "in.csv", status=1)[1]
    assert "text" in pl.read_csv("in.csv", infer_schema=False).columns


def test_wordless_count_includes_empty_and_nonempty_documents(cli):
    starts, ends = ["who", "where", "how", "why"], ["you", "they", "we", "these", "those"]
    wordless = [f"{start} are {end}" for start in starts for end in ends]
    pl.DataFrame({"text": [*make_tickets(), *wordless, "-"]}).write_csv("in.csv")
    stdout, stderr = cli("fit", "in.csv", "-k", 4, "--model", "embedding", "-o", "out")
    assert "21 of them without a known word" in stderr
    assert "still uses 20 " in stderr
    against = pl.read_csv("out/topics.csv")["against"][0].split(", ")
    assert stdout.splitlines()[2].endswith("  " + ", ".join(against[:3]))


@pytest.mark.parametrize(
    ("table", "command"),
    [
        ("themes.csv", ["fit", "in.csv", "-k", 21]),
        ("themes.csv", ["fit", "in.csv"]),
        ("changes.csv", ["update", "first", "in.csv"]),
    ],
)
def test_unreplaceable_table_is_rejected_before_the_fit(cli, table, command):
    cli("fit", "in.csv", "-k", 3, "-o", "first")
    Path("out").mkdir()
    Path("out", table).write_text("user content")
    _, stderr = cli(*command, "-o", "out", status=1)
    assert table in stderr
    assert "Counting words" not in stderr
    cli("fit", "in.csv", "-k", 3, "-o", "out")  # This fit writes neither table.
    assert Path("out", table).read_text() == "user content"


def test_demo_fits_the_state_of_the_union(cli):
    stdout, stderr = cli("demo", "-o", "out")
    assert "American Presidency Project" in stderr
    assert all(word in stdout for word in ("treaty", "tariff", "navy"))
    assert len(pl.read_csv("out/documents.csv")) > 10_000
    assert "1790-01-01" in Path("out/report.html").read_text("utf-8")
