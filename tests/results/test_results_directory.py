"""Which files a results directory replaces, its lock, and the modes and encoding of its files."""

import codecs
import os
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import ThemeEncoder, make_themed_texts, read_directory

from topicmix import TopicModel, load, read
from topicmix.io.locations import resolve_relative_path
from topicmix.io.transaction import read_consistently
from topicmix.results import writer
from topicmix.results.directory import ResultsDirectory

TEXTS = make_themed_texts(30)
TABLE = pl.DataFrame({"body": TEXTS, "region": ["north", "south"] * 15, "wave": [1, 2, 3] * 10})
FIT = "fit", "in.csv", "-k", 3, "-o", "out"


@pytest.fixture(autouse=True)
def _write_corpus(_use_temporary_directory):
    TABLE.write_csv("in.csv")


def write_pages(directory, suffix=".txt"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for i, text in enumerate(TEXTS):
        Path(directory, f"{i:02}{suffix}").write_text(text)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(
    "name", ["topics.csv", "documents.csv", "report.html", "model.topicmix", "inputs.json"]
)
def test_user_file_is_not_replaced(name, cli):
    Path("out").mkdir()
    Path("out", name).write_text("user content")
    assert f"{Path('out', name)} is not a result" in cli(*FIT, status=1)[1]
    assert read_directory("out") == {name: b"user content"}


def test_inputs_in_the_output_directory_are_not_replaced(cli):
    write_pages("pages", ".html")
    Path("pages/report.html").write_text(TEXTS[0])
    before = read_directory("pages")
    assert "is an input" in cli("fit", "pages", "-k", 3, "-o", "pages", status=1)[1]
    assert read_directory("pages") == before
    cli(*FIT)
    assert "is an input" in cli(*FIT, "--stop-words", "out/topics.csv", status=1)[1]
    Path("stop.csv").write_text("oven")
    cli(*FIT, "--stop-words", "stop.csv")
    assert "is an input" in cli("transform", "out", "in.csv", "-o", "stop.csv", status=1)[1]


def test_modified_result_is_neither_replaced_nor_removed(cli):
    cli(*FIT, "--group", "region")
    for name in ("groups.csv", "topics.csv"):
        with Path("out", name).open("a") as file:
            file.write("my notes")
    assert "topics.csv has changed since" in cli("edit", "out", "--rename", "0=a", status=1)[1]
    Path("out/topics.csv").unlink()
    cli(*FIT)
    assert Path("out/groups.csv").read_text().endswith("my notes")


def test_report_and_select_replace_only_topicmix_files(cli):
    TopicModel(3).fit(TEXTS).save("my.topicmix")
    for command, name in [
        ("report my.topicmix in.csv", "report.html"),
        ("select in.csv -o .", "selection.csv"),
    ]:
        cli(*command.split())
        cli(*command.split())
        Path(name).write_text("user content")
        assert "is not a result" in cli(*command.split(), status=1)[1]
        assert Path(name).read_text() == "user content"
    assert not Path("inputs.json").exists()


def test_select_and_fit_can_share_a_directory(cli):
    for _ in range(2):
        cli("select", "in.csv", "-o", "out")
        cli("fit", "in.csv", "-o", "out")
    assert "report.html" in os.listdir("out")


def test_model_saved_from_python_can_be_edited_in_place(cli):
    TopicModel(3).fit(TEXTS).save("out/model.topicmix")
    cli("edit", "out", "in.csv", "--rename", "0=a")
    load("out").rename({1: "b"}).save("out/model.topicmix")
    cli("edit", "out", "--rename", "2=c")
    assert pl.read_csv("out/topics.csv")["name"].to_list() == ["a", "b", "c"]


@pytest.mark.parametrize("out", ["docs", "docs/out"])
@pytest.mark.parametrize("input_path", ["docs", "docs/**/*.html"])
def test_results_are_not_read_as_documents(input_path, out, cli):
    write_pages("docs", ".html")
    for _ in range(2):
        stderr = cli("fit", input_path, "-k", 3, "-o", out, "--partitioned")[1]
        assert "30 documents" in stderr
    assert "results of topicmix not read" in stderr
    cli("edit", out, "--rename", "0=a")
    shutil.make_archive("docs", "zip", "docs")
    assert len(read("docs").ids) == len(read("docs.zip").ids) == 30


def test_result_tables_are_not_read_as_input_tables(cli):
    Path("data").mkdir()
    TABLE.write_csv("data/a.csv")
    for _ in range(2):
        assert "30 documents" in cli("fit", "data", "-k", 3, "-o", "data/out")[1]


@pytest.mark.parametrize(
    "second_command", [FIT, ("edit", "out", "--rename", "1=b"), ("report", "out")]
)
def test_lock_rejects_a_second_writer_but_not_a_reader(second_command, cli, monkeypatch):
    cli(*FIT)
    write_html_report = writer.write_html_report

    def run_second_command_and_write(*arguments):
        assert "Another topicmix command is writing to out" in cli(*second_command, status=1)[1]
        assert load("out").names_[0] != "a"
        write_html_report(*arguments)

    monkeypatch.setattr(writer, "write_html_report", run_second_command_and_write)
    cli("edit", "out", "--rename", "0=a")
    assert load("out").names_[0] == "a"


def test_concurrent_reader_gets_a_matching_model_and_manifest(cli):
    cli(*FIT, "--title", "3")
    directory, pairs, done = ResultsDirectory(Path("out").absolute()), [], threading.Event()

    def read_until_done():
        while not done.is_set():
            pairs.append(
                read_consistently(
                    directory.path, lambda: (directory.read_manifest(), load(directory.path))
                )
            )

    reader = threading.Thread(target=read_until_done)
    reader.start()
    try:
        for n_topics in (2, 3, 2):
            cli("fit", "in.csv", "-k", n_topics, "-o", "out", "--title", n_topics)
    finally:
        done.set()
        reader.join()
    actual = {(manifest.output_options["title"], len(model.shares_)) for manifest, model in pairs}
    assert actual <= {("2", 2), ("3", 3)}
    assert pairs


@pytest.mark.parametrize("is_opened_during_swap", [False, True])
def test_locked_table_leaves_the_results_unchanged(is_opened_during_swap, cli, monkeypatch):
    cli(*FIT)
    before, locked_path, replace = (
        read_directory("out"),
        Path("out/topics.csv").absolute(),
        os.replace,
    )

    def replace_like_windows(source, target):
        paths = {Path(source).absolute(), Path(target).absolute()}
        if locked_path in paths and (len(paths) == 2 or not is_opened_during_swap):
            raise PermissionError(13, "The file is in use", str(source), None, str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_like_windows)
    error = cli("edit", "out", "--rename", "0=a", status=1)[1].splitlines()[-1]
    assert str(Path("out/topics.csv")) in error
    assert ".topicmix" not in error
    assert read_directory("out") == before


@pytest.mark.parametrize("absolute", [False, True])
def test_project_can_be_moved_and_copied(absolute, cli, monkeypatch):
    write_pages("project/data [1]")
    np.save("project/v.npy", ThemeEncoder().encode(TEXTS))
    base_path = Path("project").absolute() if absolute else Path("project")
    monkeypatch.chdir("project/data [1]")
    base_path = base_path if absolute else Path("..")
    cli("fit", "*.txt", "--embeddings", base_path / "v.npy", "-k", 3, "-o", base_path / "out")
    monkeypatch.chdir("../..")
    assert os.getcwd() not in Path("project/out/inputs.json").read_text()
    expected = pl.read_csv("project/out/documents.csv").drop("name")
    shutil.move("project", "moved")
    cli("edit", "moved/out", "--rename", "0=a")
    assert pl.read_csv("moved/out/documents.csv").drop("name").equals(expected)
    shutil.copytree("moved", "copy")
    shutil.rmtree("copy/data [1]")
    assert "Name the documents" in cli("report", "copy/out", status=1)[1]


def test_directory_behind_a_symlink_finds_its_documents(cli):
    Path("far/away").mkdir(parents=True)
    Path("link").symlink_to("far/away")
    cli("fit", "in.csv", "-k", 3, "-o", "link/out")
    assert "30 rows" in cli("report", "far/away/out")[1]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_files_have_the_default_mode_until_the_user_changes_it(cli):
    cli(*FIT)
    assert {get_mode(path) for path in Path("out").iterdir()} == {get_mode("in.csv")}
    for name in ("report.html", "documents.csv"):
        Path("out", name).chmod(0o600)
    Path("out").chmod(0o750)
    cli(
        "edit",
        "out",
        "--rename",
        "0=a",
        "--out-format",
        "parquet",
        "--partitioned",
        "--group",
        "wave",
    )
    cli("update", "out", "in.csv", "-o", "next")
    for directory in ("out", "next"):
        private = ["report.html", "groups.parquet", "documents.parquet/part-000000.parquet"]
        assert [get_mode(Path(directory, name)) for name in private] == [0o600] * 3
        assert get_mode(Path(directory, "topics.parquet")) == get_mode("in.csv")
        assert get_mode(directory) == 0o750
    Path("new.csv").touch(0o600)
    cli("transform", "out", "in.csv", "-o", "new.csv")
    assert get_mode("new.csv") == 0o600


def test_staging_directories_have_the_default_mode(cli, monkeypatch):
    """On Windows, files in a 0o700 directory, as from `mkdtemp`, stay private after a move."""
    mkdir, modes = os.mkdir, set()

    def record_mkdir(path, mode=0o777):
        modes.add(mode)
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", record_mkdir)
    cli(*FIT)
    assert modes == {0o777}


@pytest.mark.parametrize("row", [0, 2999])
def test_non_ascii_csv_has_a_bom(row, large):
    ids = [f"n{i}" for i in range(3000)]
    ids[row] = "Zoë"
    pl.DataFrame({"id": ids, "text": make_themed_texts(3000)}).write_parquet("in.parquet")
    TopicModel(3).fit(TEXTS).export(Path("in.parquet"), "out.csv")
    assert Path("out.csv").read_bytes().count(codecs.BOM_UTF8) == 1
    assert Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"id,")
    assert pd.read_csv("out.csv")["id"].tolist() == pl.read_csv("out.csv")["id"].to_list() == ids
    assert sorted(os.listdir()) == ["in.csv", "in.parquet", "out.csv"]


def test_ascii_csv_has_no_bom(cli):
    cli(*FIT)
    assert Path("out/topics.csv").read_bytes().startswith(b"topic,")
    cli("edit", "out", "--rename", "0=Café")
    assert Path("out/topics.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"topic,")


def test_saved_path_is_normalized_unless_it_crosses_a_symlink():
    Path("deep/out").mkdir(parents=True)
    Path("link").symlink_to("deep/out")
    assert resolve_relative_path("../about.csv", Path("deep/out")) == Path("deep/about.csv")
    assert (
        resolve_relative_path("../about.csv", Path("link")).resolve()
        == Path("deep/about.csv").resolve()
    )
