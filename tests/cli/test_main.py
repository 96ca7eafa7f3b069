"""The entry point: help, error messages, signals, locales and imports."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts, read_directory

PROGRAM = [sys.executable, "-m", "topicmix"]
IDS = ["007", "=HYPERLINK(1)", "-5", "@x", *map(str, range(87))]


@pytest.fixture(autouse=True)
def _write_corpus(_use_temporary_directory):
    pl.DataFrame({"id": IDS, "topic": "+kept", "text": ["", *make_themed_texts()]}).write_csv(
        "in.csv"
    )


def test_help_lists_commands_and_options(cli):
    assert "transform" in cli("--help")[0]
    assert "--max-words" in cli("fit", "--help")[0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -o out", "no file or directory absent.csv"),
        (
            "fit in.csv -o out --text body",
            "no column 'body'. Its columns are 'id', 'topic', 'text'",
        ),
        ("fit in.csv -o out -k 0", "n_topics (-k)"),
        ("fit in.csv -o out -k 40", "must be at most 30"),
        ("fit in.csv -o out --min-df 80", "No word is left"),
        ("fit in.csv -o out --model gibbs", "'lda'"),
        ("fit in.csv -o out --embeddings in.csv", ".npy"),
        ("fit in.csv -o in.csv/out", "in.csv"),
        ("topics in.csv", "not a topicmix model"),
        ("transform in.csv in.csv -o new.doc", "must end in"),
    ],
)
def test_input_errors_print_one_line(cli, command, message):
    stdout, stderr = cli(*command.split(), status=1)
    assert stderr.splitlines()[-1].startswith("Error: ")
    assert message in stderr.splitlines()[-1]
    assert not stdout
    assert os.listdir() == ["in.csv"]


def test_usage_errors_print_one_line(cli):
    assert len(cli("fit", "in.csv", "--nonsense", status=2)[1].splitlines()) == 1


def test_full_disk_leaves_old_results_unchanged(cli, monkeypatch):
    cli("fit", "in.csv", "-k", 3, "-o", "out")
    before = read_directory("out")

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pl.DataFrame, "write_csv", raise_disk_full)
    assert "No space left" in cli("fit", "in.csv", "-k", 2, "-o", "out", status=1)[1]
    assert read_directory("out") == before


@pytest.mark.skipif(os.name == "nt", reason="no SIGINT for a child process")
def test_sigint_during_compilation_leaves_old_results_unchanged(cli):
    cli("fit", "in.csv", "-k", 3, "-o", "out")
    before, env = read_directory("out"), {**os.environ, "NUMBA_CACHE_DIR": "empty-cache"}
    with subprocess.Popen(
        [*PROGRAM, "fit", "in.csv", "-k", "2", "-o", "out"],
        stderr=subprocess.PIPE,
        text=True,
        env=env,
    ) as child:
        assert any("Compiling" in line for line in child.stderr)
        child.send_signal(signal.SIGINT)
        assert "Traceback" not in child.stderr.read()
    assert child.returncode == 130
    assert read_directory("out") == before


def test_interrupt_converted_to_another_exception_exits_with_130():
    script = """
import signal
from topicmix.cli import main
def run(_):
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        raise SystemError
main.run = run
main.main()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (child.returncode, child.stderr) == (130, "Stopped.\n")


def test_french_output_is_independent_of_encoding_and_locale():
    themes = ["vallée forêt rivière château île".split(), "crème pâté gâteau bœuf café".split()]
    text = "\n".join(
        f"Nous avons déjà vu {line} à côté." for line in make_themed_texts(40, 5, themes)
    )
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    encodings = "utf-8", "utf-8-sig", "cp1252"
    for encoding in encodings:
        Path(f"{encoding}.txt").write_text(text, encoding)
    script = r"""
import sys
from topicmix.cli.main import main
for encoding in sys.argv[1:]:
    sys.argv[1:] = "fit", f"{encoding}.txt", "-k", "2", "-o", "out"
    try:
        main()
    except SystemExit as error:
        assert error.code == 0
    print(end="\0")
"""
    stdout = subprocess.check_output([sys.executable, "-c", script, *encodings], env=env).decode()
    output = stdout.partition("\0")[0]
    assert stdout == f"{output}\0" * len(encodings)
    assert all(word in output for theme in themes for word in theme)


def test_non_ascii_names_work_in_the_c_locale(cli):
    rows = [f"{text},{index % 2}" for index, text in enumerate(make_themed_texts(40))]
    Path("enquête.csv").write_text("\n".join(["réponse,année", *rows]), "utf-8")
    Path("notes").mkdir()
    for name in ("café.txt", "thé.txt"):
        Path("notes", name).write_text("A note")
    cli("fit", "enquête.csv", "--text", "réponse", "-k", 2, "--model", "lda", "-o", "out")
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = r"""
import topicmix
from topicmix.cli.main import main
assert topicmix.read("notes").ids.to_list() == ["caf\xe9.txt", "th\xe9.txt"]
assert len(topicmix.read("enqu\xeate.csv").ids) == 40
main()
"""
    for name, options in {"ascii": [], "other": ["--keep", "année"]}.items():
        command = [sys.executable, "-c", script, "report", "out", "-o", name, *options]
        subprocess.run(command, env=env, check=True)
        cli("topics", name)
    assert "année" in pl.read_csv("other/documents.csv").columns


def test_formulaic_is_imported_only_for_a_formula():
    code = "import sys, topicmix.cli.main, topicmix.report.page; print('formulaic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
