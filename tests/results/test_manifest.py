"""Invalid manifests, and the results directories of earlier releases."""

import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts, read_report_data

from topicmix import load
from topicmix.io.manifest import parse_manifest
from topicmix.io.migrations import is_mismatch_from_older_readers

FIT = "fit", "in.csv", "-k", 3, "-o", "out"
MANIFEST = Path("out/inputs.json")


def copy_results(release):
    """Copy a release's `in.csv` and `out` here. Its `report.html` is a stub."""
    shutil.copytree(Path(__file__).parents[1] / f"data/results-{release}", ".", dirs_exist_ok=True)
    MANIFEST.write_text(MANIFEST.read_text().replace("HOME", Path.cwd().as_posix()))


def is_mismatch_allowed(manifest):
    files = [Path("in.csv")]
    return is_mismatch_from_older_readers(manifest.version_1_mtime, manifest.inputs, files)


@pytest.mark.parametrize(
    "change",
    [
        {"source": None},
        {"layout": {"group": 5}},
        {"layout": {"keep": [None]}},
        {"files": {"../in.csv": None}},
        {"fingerprint": None},
        {"tables": "abc"},
        "{ truncat",
    ],
)
def test_invalid_manifest_is_reported_as_damaged(change, cli):
    pl.DataFrame({"body": make_themed_texts(30)}).write_csv("in.csv")
    cli(*FIT)
    is_text = isinstance(change, str)
    MANIFEST.write_text(
        change if is_text else json.dumps(json.loads(MANIFEST.read_text()) | change)
    )
    for command in (FIT, ("report", "out"), ("edit", "out", "--rename", "0=a")):
        assert "inputs.json is damaged" in cli(*command, status=1)[1]
    assert len(load("out").shares_) == 3


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_results_of_an_earlier_release_open_and_can_be_edited(release, cli):
    copy_results(release)
    before = pl.read_csv("out/documents.csv")
    cli("report", "out")
    cli("edit", "out", "--rename", "0=a")
    after = pl.read_csv("out/documents.csv")
    assert after.select("id", "topic", "region").equals(before.select("id", "topic", "region"))
    assert load("out").names_[0] == pl.read_csv("out/topics.csv")["name"][0] == "a"
    assert read_report_data("out/report.html")["excerpts"] is False
    assert set(pl.read_csv("out/groups.csv")["group"]) == {"north", "south"}
    cli(*FIT)
    assert "groups.csv" not in os.listdir("out")


def test_version_1_manifest_distinguishes_reader_changes_from_modified_documents(cli, monkeypatch):
    copy_results("0.2")
    cli("report", "out")  # This rewrites the manifest, with its old checksum.
    with monkeypatch.context() as patch:
        patch.setattr("topicmix.results.saved_options.has_checksum", lambda *_: False)
        assert "reads these files differently" in cli("report", "out")[1]
    manifest = parse_manifest(MANIFEST.read_bytes(), MANIFEST.parent)
    assert is_mismatch_allowed(manifest)
    cli("edit", "out", "--rename", "0=a")
    assert not is_mismatch_allowed(parse_manifest(MANIFEST.read_bytes(), MANIFEST.parent))
    os.utime("in.csv", (0, MANIFEST.stat().st_mtime + 1))
    assert not is_mismatch_allowed(manifest)


def test_version_1_glob_pattern_is_migrated(cli):
    copy_results("0.2")
    MANIFEST.write_text(MANIFEST.read_text().replace('"in.csv"', '"i*.csv"'))
    [location] = parse_manifest(MANIFEST.read_bytes(), MANIFEST.parent).inputs
    assert (location.path, location.pattern, str(location)) == (Path.cwd(), "i*.csv", "i*.csv")
    assert "30 rows" in cli("report", "out")[1]


def test_manifest_of_a_later_release_is_rejected(cli):
    copy_results("0.3")
    MANIFEST.write_text(json.dumps(json.loads(MANIFEST.read_text()) | {"version": 99}))
    assert "version 99 from a later release" in cli("report", "out", status=1)[1]
