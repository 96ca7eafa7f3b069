"""A command may be killed before any file operation, and its results stay consistent.

SIGKILL runs no cleanup, so it leaves the disk exactly as it is. One run therefore simulates every
kill: the directory is copied before each operation, and each snapshot is then checked.
"""

import errno
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from processes import run_script
from samples import make_themed_texts, read_directory

from topicmix import load
from topicmix.io.transaction import lock_directory

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.utime"}
callbacks = []
KILL_DURING_SWAP_SCRIPT = """
import os, signal, sys
from topicmix.cli.main import main
def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]) == "out/report.html" != str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
main()
"""


def handle_audit_event(event, _):
    if callbacks and event in FILE_EVENTS:
        callback = callbacks.pop()  # Ignore the file operations of the callback itself.
        try:
            callback()
        finally:
            callbacks.append(callback)


sys.addaudithook(handle_audit_event)


@contextmanager
def record_snapshots(directory, prefix):
    """Yield a list that gains a copy of each distinct state of `directory` before an operation."""
    snapshots, states = [], []

    def take_snapshot():
        state = [(path, path.stat().st_size) for path in sorted(Path(directory).rglob("*"))]
        if Path(directory).exists() and state not in states[-1:]:
            states.append(state)
            snapshots.append(shutil.copytree(directory, f"{prefix}{len(snapshots)}"))

    callbacks.append(take_snapshot)
    try:
        yield snapshots
    finally:
        callbacks.clear()


def read_results(directory):
    """Read the visible files. The manifest's relative paths are the same in every snapshot."""
    return {
        name: data for name, data in read_directory(directory).items() if not name.startswith(".")
    }


def is_subset(subset, superset):
    return subset.items() <= superset.items()


def has_model(directory):
    try:
        return bool(load(directory))
    except ValueError:
        return False


@pytest.fixture(autouse=True)
def _write_corpus(_use_temporary_directory):
    pl.DataFrame({"text": make_themed_texts(30), "side": ["a", "b"] * 15}).write_csv("in.csv")


@pytest.mark.parametrize(
    "command",
    [
        "fit in.csv -k 2 -o out --out-format jsonl",
        "edit out --merge 0,1=both --no-partitioned",
        "update first in.csv -o out --partitioned",
        "report out --title New",
    ],
)
def test_next_command_sees_all_old_or_all_new_results(command, cli):
    cli(*"fit in.csv -k 2 -o first --jobs 1".split())
    cli(*"fit in.csv -k 3 -o out --group side --partitioned --jobs 1".split())
    Path("out/notes.txt").write_text("user content")
    old = read_results("out")
    with record_snapshots("out", "killed") as snapshots:
        cli(*command.split(), "--jobs", 1)
    new, outcomes = read_results("out"), []
    assert new != old
    for snapshot in snapshots:
        assert is_subset(read_results(snapshot), old) or is_subset(read_results(snapshot), new)
        load(snapshot)
        outcomes.append([old, new].index(read_results(snapshot)))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_rollback_can_be_interrupted(cli):
    cli(*"fit in.csv -k 3 -o out --group side --jobs 1".split())
    old = read_results("out")
    with record_snapshots("out", "killed") as snapshots:
        cli(*"fit in.csv -k 2 -o out --jobs 1".split())
    partial_swap = [
        snapshot for snapshot in snapshots if Path(snapshot, ".topicmix.plan").exists()
    ][-2]
    with record_snapshots(partial_swap, "again") as snapshots:
        load(partial_swap)
    assert len(snapshots) > 8
    for snapshot in snapshots:
        load(snapshot)
        assert read_results(snapshot) == old


def test_killed_first_fit_leaves_nothing_the_model_or_all_results(cli):
    fit = "fit in.csv -k 3 --jobs 1 -o".split()
    with record_snapshots("out", "killed") as snapshots:
        cli(*fit, "out")
    new, outcomes = read_directory("out"), set()
    for snapshot in snapshots:
        cli("topics", snapshot, status=int(not has_model(snapshot)))
        outcomes.add(tuple(sorted(read_results(snapshot))))
    assert outcomes == {(), ("inputs.json", "model.topicmix"), tuple(sorted(new))}
    for snapshot in snapshots[::6]:
        cli(*fit, snapshot)
        assert read_results(snapshot) == new


@pytest.mark.skipif(os.name == "nt", reason="no SIGKILL")
def test_sigkill_releases_the_lock_and_the_next_command_rolls_back(cli):
    cli(*"fit in.csv -k 3 -o out".split())
    old = read_directory("out")
    edit = "edit out --rename 0=lost".split()
    assert run_script(KILL_DURING_SWAP_SCRIPT, *edit) == -signal.SIGKILL
    assert "lost" not in cli("topics", "out")[0]
    assert read_directory("out") == old


@pytest.mark.skipif(os.name == "nt", reason="no flock")
@pytest.mark.parametrize("error_name", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_lock_works_on_a_file_system_without_flock(error_name, cli, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(getattr(errno, error_name), error_name)

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    cli(*"fit in.csv -k 3 -o out".split())
    old, edit = read_directory("out"), "edit out --rename 0=new".split()
    with lock_directory(Path("out")):
        assert "Another topicmix command is writing" in cli(*edit, status=1)[1]
    script = f"""
import errno, fcntl
def raise_unsupported(*_):
    raise OSError(errno.{error_name}, "")
fcntl.flock = raise_unsupported
{KILL_DURING_SWAP_SCRIPT}"""
    assert run_script(script, *edit) == -signal.SIGKILL
    assert "new" not in load("out").names_
    assert read_directory("out") == old
    cli(*edit)
    assert load("out").names_[0] == "new"
    assert list(Path("out").glob(".*")) == []
