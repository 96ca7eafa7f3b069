"""Streamed input gives the same results as input in memory."""

import gzip
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from processes import run_script
from samples import (
    MODELS,
    has_same_results,
    has_theme_topics,
    make_document_table,
    make_topic_model,
)

from topicmix import Analysis, InputError, TopicModel, Vectorizer, scan

TABLE = make_document_table()


@pytest.mark.parametrize("model_name", MODELS)
def test_a_spilled_fit_matches_a_fit_in_memory(model_name, large, monkeypatch):
    TABLE.write_parquet("in.parquet", row_group_size=700)
    expected = make_topic_model(model_name, n_jobs=1, seeds={"space": ["rocket"]})
    proportions = expected.fit_transform(TABLE["text"])
    monkeypatch.setenv("TOPICMIX_MEMORY", "0")
    model = make_topic_model(model_name, n_jobs=2, seeds={"space": ["rocket"]})
    assert (model.fit_transform(Path("in.parquet")) == proportions).all()
    assert (model.topic_words_ == expected.topic_words_).all()
    assert has_theme_topics(model)


@pytest.mark.parametrize("options", [[], ["--passages", 5, "--stem", "--phrases", "--top", 2]])
def test_output_does_not_depend_on_the_input_format(options, large, cli, monkeypatch):
    TABLE.write_parquet("in.parquet")
    TABLE.write_csv("in.csv")
    Path("in.jsonl.gz").write_bytes(gzip.compress(TABLE.write_ndjson().encode()))
    options = ["-k", 3, "--group", "group", "--date", "date", *options]
    with monkeypatch.context() as patch:
        patch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 10**8)
        cli("fit", "in.csv", "-o", "expected", *options)
    monkeypatch.setenv("TOPICMIX_MEMORY", "0")
    for name in ("in.parquet", "in.csv", "in.jsonl.gz"):
        cli("fit", name, "-o", "out", *options)
        assert has_same_results("out", "expected")


def test_analysis_does_not_depend_on_partitioning(large, monkeypatch):
    TABLE.write_csv("in.csv")
    model = TopicModel(3).fit(TABLE["text"])

    def compute_tables(analysis, groups, dates):
        return [
            analysis.examples(4),
            analysis.similar(7),
            analysis.by_group(groups),
            analysis.over_time(dates),
            analysis.quality(),
            analysis.agreement(groups),
            analysis.relevance_sheet().questions,
        ]

    streamed = Analysis(model, scan("in.csv", keep=["group", "date"]))
    assert len(streamed.partitioned_inference.proportions.items) > 2
    streamed_tables = compute_tables(streamed, "group", "date")
    monkeypatch.setattr("topicmix.models.validation._MIN_PARTITION_ENTRIES", 10**9)
    in_memory = Analysis(model, TABLE["text"], ids=TABLE["id"])
    for actual, expected in zip(
        streamed_tables, compute_tables(in_memory, TABLE["group"], TABLE["date"]), strict=True
    ):
        assert_frame_equal(pl.DataFrame(actual), pl.DataFrame(expected))
    assert streamed.row_of("d2999") == 2999
    with pytest.raises(InputError, match="Name it in `keep`"):
        streamed.by_group("region")


@pytest.fixture(scope="module")
def model():
    return TopicModel(3).fit(TABLE["text"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("partitioned", [False, True])
def test_export_with_top_writes_the_largest_proportions(suffix, partitioned, model, large):
    path = f"out.{suffix}"
    for _ in range(2):
        model.export(TABLE["text"], path, top=2, partitioned=partitioned)
    reader = getattr(pl, "read_" + suffix.replace("jsonl", "ndjson"))
    actual = pl.concat(map(reader, sorted(Path(path).iterdir()) if partitioned else [path]))
    proportions, is_nonempty = model.transform(TABLE["text"]), (TABLE["text"] != "").to_numpy()
    assert actual.columns == "id topic name typicality tokens top_1 share_1 top_2 share_2".split()
    assert actual["id"].to_list() == list(range(len(TABLE)))
    assert actual["top_2"].is_not_null().to_list() == is_nonempty.tolist()
    shares = actual.select("share_1", "share_2").to_numpy()[is_nonempty]
    assert shares == pytest.approx(-np.sort(-proportions)[is_nonempty, :2], abs=1e-6)
    assert os.listdir() == [path]


def test_phrases_of_a_large_corpus_come_from_a_sample(large, monkeypatch):
    monkeypatch.setattr("topicmix.text.vocabulary_builder._BIGRAM_SAMPLE_TOKENS", 8000)
    texts = [f"{text} new york" if i % 7 == 0 else text for i, text in enumerate(TABLE["text"])]
    assert Vectorizer(phrases=True).fit(texts).phrase_keys_ == [("new", "york")]


KILLED_COMMAND_SCRIPT = """
import os, signal
from topicmix.cli import main
from topicmix.models import checkpoint, corpus
from topicmix.results import writer
corpus.MIN_SAMPLE_DOCS = corpus.MIN_SAMPLE_ENTRIES = 100
checkpoint.MIN_INTERVAL_SECONDS = 0
writer.write_html_report = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main.main()
"""


def test_a_killed_command_resumes_and_removes_its_temporary_files(cli, monkeypatch):
    TABLE.write_csv("in.csv")
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_DOCS", 100)
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_ENTRIES", 100)
    cli("fit", "in.csv", "-k", 3, "-o", "expected")
    assert run_script(KILLED_COMMAND_SCRIPT, *"fit in.csv -k 3 -o out".split()) == -signal.SIGKILL
    assert {"model.topicmix", "checkpoint.npz"} < set(os.listdir("out"))
    assert "Resuming" in cli("fit", "in.csv", "-k", 3, "-o", "out")[1]
    assert has_same_results("out", "expected")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_failed_export_keeps_the_previous_results(format, large, cli):
    TABLE.write_csv("in.csv")
    cli("fit", "in.csv", "-k", 2, "-o", "out")
    shutil.copytree("out", "expected")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        stderr = cli("fit", "in.csv", "-k", 3, "-o", "out", "--out-format", format, status=1)[1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stderr.splitlines()[-1] == f"Error: {Path('out').absolute()}: File too large."
    assert has_same_results("out", "expected")


def test_export_does_not_replace_a_directory_of_another_program(model):
    Path("out.parquet").mkdir()
    TABLE.write_parquet("out.parquet/part-0.parquet")
    with pytest.raises(InputError, match="is a directory"):
        model.export(["rocket"], "out.parquet", partitioned=True)
    assert os.listdir("out.parquet") == ["part-0.parquet"]
