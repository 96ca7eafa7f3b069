"""The time of `topicmix fit` outside its solver, in this checkout and in another.

THREADS=2 python benchmarks/around.py OTHER_CHECKOUT DIRECTORY SURVEY NEWSGROUPS [DOCUMENTS]

DOCUMENTS are generated in DIRECTORY, as by scale.py. They are ten million by default, and 0 skips
that job. The solver's time is that of the estimator's fit and of the search for the number of
topics. Both checkouts first compile their kernels, and then alternate. Each figure is a median.
"""

import compileall
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from common import THREADS, measure_process, print_row  # isort: skip

import numpy as np
from generated import write_parquet

REPEATS, WARM_UP_DOCUMENTS = 5, 100_000

# The command line, with a timer around the solver. Its first argument is a file for that time.
# It also runs in the other checkout, so it falls back to the names of releases 0.2 and 0.3.
TIMED_COMMAND = """
import atexit, gc, pathlib, pkgutil, sys, time

timing_file, seconds, starts = pathlib.Path(sys.argv.pop(1)), [], []
atexit.register(lambda: timing_file.write_text(str(sum(seconds))))

def find_function(*paths):
    for path in paths:
        owner_name, _, name = f"topicmix.{path}".rpartition(".")
        try:
            owner = pkgutil.resolve_name(owner_name)
        except (ImportError, AttributeError):
            continue
        if hasattr(owner, name):
            return owner, name

def add_timer(owner, name):
    def call_timed(*arguments, function=getattr(owner, name), **options):
        starts.append(time.perf_counter())
        try:
            return function(*arguments, **options)
        finally:
            start = starts.pop()
            if not starts:
                seconds.append(time.perf_counter() - start)
    setattr(owner, name, call_timed)

# The command configures the garbage collector and malloc before its imports, so do that first.
gc.set_threshold(1_000_000)
if configure := find_function("cli.memory.configure_malloc", "cli.memory.share_freed_memory"):
    getattr(*configure)()
add_timer(*find_function("models.base.TopicEstimator.fit", "estimators.base.TopicEstimator.fit"))
if search := find_function(
    "pipeline.selection.search_topic_count", "topic_model.selection.search_number"
):
    add_timer(*search)
pkgutil.resolve_name("topicmix.cli.main:main")()
"""


def measure_fit(source, directory, arguments):
    """Return the seconds in total, inside the solver and outside it, and the peak megabytes."""
    output_directory, timing_file = directory / "out", directory / "solver-seconds"
    shutil.rmtree(output_directory, ignore_errors=True)
    with patch.dict(os.environ, PYTHONPATH=str(source)):
        total, megabytes = measure_process(
            "-c",
            TIMED_COMMAND,
            timing_file,
            "fit",
            *arguments,
            "-o",
            output_directory,
            "--jobs",
            THREADS,
        )
    shutil.rmtree(output_directory)
    solver = float(timing_file.read_text())
    return total, solver, total - solver, megabytes


def make_generated_job(directory, n_docs):
    if not (path := directory / f"{n_docs}.parquet").exists():
        write_parquet(path, n_docs)
    return path, "-k", 100, "--date", "date", "--group", "group"


def compare_checkouts(name, sources, directory, arguments, warm_up_arguments, repeats):
    for source in sources.values():
        measure_fit(source, directory, warm_up_arguments)
    runs = [
        [measure_fit(source, directory, arguments) for source in sources.values()]
        for _ in range(repeats)
    ]
    medians = np.median(runs, axis=0)
    for checkout, (total, solver, outside, megabytes) in zip(sources, medians, strict=True):
        times = (f"{seconds:.2f}" for seconds in (total, solver, outside))
        print_row(name, checkout, *times, f"{outside / medians[0, 2]:.2f}", f"{megabytes:.0f}")


def main(other_checkout, directory, survey, newsgroups, n_docs=10**7):
    sources = {
        "other": Path(other_checkout, "src").resolve(),
        "this": Path(__file__).resolve().parents[1] / "src",
    }
    for source in sources.values():
        compileall.compile_dir(source, quiet=1)  # as pip does on installation
    (directory := Path(directory)).mkdir(parents=True, exist_ok=True)
    print_row(
        "Job", "Checkout", "Seconds", "In the solver", "Outside it", "Of the other's", "Peak MB"
    )
    for name, arguments in [
        ("Survey", [survey]),
        ("Survey, LDA", [survey, "--model", "lda"]),
        ("Newsgroups", [newsgroups, "-k", 50]),
    ]:
        compare_checkouts(name, sources, directory, arguments, arguments, REPEATS)
    if n_docs := int(n_docs):
        jobs = (make_generated_job(directory, size) for size in (n_docs, WARM_UP_DOCUMENTS))
        compare_checkouts(f"{n_docs:,} documents", sources, directory, *jobs, repeats=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
