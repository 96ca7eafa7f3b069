"""Optional names saved by an earlier fit, and the list of files that were read."""

import dataclasses
import zipfile
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from topicmix import InputError, read, scan
from topicmix.execution.local import LocalExecutor

SAVED_OPTIONS = {"text": ["title", "body"], "id": "key", "keep": ["region"], "sheet": "Wave 1"}


def open_scan(*inputs, executor=None, required=()):
    optional = frozenset({"title", "body", "key", "region", "Wave 1"} - set(required))
    files = dataclasses.replace(scan(*inputs, **SAVED_OPTIONS), optional=optional)
    actual = files.open(executor or LocalExecutor(1))
    columns = actual.columns.to_memory().to_dict(as_series=False)
    return actual.documents.to_memory().to_list(), actual.ids.to_memory().to_list(), columns


def test_optional_names_are_used_where_a_file_has_them():
    Path("all.csv").write_text("key,title,body,Region\nk,one,two,N\n")
    Path("few.csv").write_text("id,title,text\n7,one,three\n")
    assert open_scan("few.csv") == (["three"], ["7"], {})
    assert open_scan("all.csv", "few.csv") == (
        ["one\n\ntwo", "three"],
        ["k", "7"],
        {"region": ["N", ""]},
    )
    with pytest.raises(InputError, match="no column 'region'"):
        open_scan("few.csv", required=["region"])


def test_optional_names_are_ignored_by_other_formats():
    Path("a.txt").write_text("red, green\nbody\n")
    assert open_scan("a.txt") == (["red, green", "body"], ["1", "2"], {})
    book = openpyxl.Workbook()
    book.active.append(["text"])
    book.active.append(["red"])
    book.save("a.xlsx")
    assert open_scan("a.xlsx") == (["red"], ["1"], {})
    Path("a.ldac").write_text("1 0:2\n")
    counts = dataclasses.replace(scan("a.ldac", keep="region"), optional=frozenset({"region"}))
    assert len(counts.open(LocalExecutor(1)).ids) == 1


def test_optional_names_on_the_shards_of_a_cluster(monkeypatch):
    distributed = pytest.importorskip("distributed")
    from topicmix.execution.dask_cluster import DaskExecutor

    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 400)
    pl.DataFrame({"text": ["a b"] * 60}).write_parquet("a.parquet", row_group_size=10)
    Path("b.jsonl").write_text('{"text": "c"}\n' * 59 + '{"text": "d", "region": "N"}\n')
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        for inputs in (["a.parquet"], ["a.parquet", "b.jsonl"]):
            actual = open_scan(*inputs, executor=DaskExecutor(client))
            assert actual == open_scan(*inputs)
    assert actual[2] == {"region": [""] * 119 + ["N"]}


def test_files_include_vocabularies_and_archives():
    Path("a.ldac").write_text("1 0:2\n")
    Path("vocab.txt").write_text("ant\n")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", "text\nred\n")
    assert read("a.ldac").files == [Path("a.ldac").absolute(), Path("vocab.txt").absolute()]
    assert read("a.zip").files == [Path("a.zip").absolute()]
