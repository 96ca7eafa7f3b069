"""Large corpora: memory and time, streaming, updates and a cluster.

THREADS=2 python benchmarks/scale.py size DIRECTORY [DOCUMENTS...]    10 million need 35 GB there
THREADS=2 python benchmarks/scale.py cluster DIRECTORY
python benchmarks/scale.py threads
python benchmarks/scale.py streaming FILE TOPICS
"""

import filecmp
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from common import THREAD_VARIABLES, THREADS, measure_process, print_row, time_call  # isort: skip

import numpy as np
from generated import generate_counts, write_parquet
from scoring import compute_perplexity, load_split

import topicmix


def generate_input(directory, n_docs):
    if not (path := Path(directory, f"{n_docs}.parquet")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_parquet(path, n_docs)
    return path


def measure_fit(directory, n_docs, output, *options):
    columns = "--date", "date", "--group", "group"
    shutil.rmtree(output := Path(directory, output), ignore_errors=True)
    path = generate_input(directory, n_docs)
    return measure_process(
        "-m",
        "topicmix",
        "fit",
        path,
        "-k",
        100,
        "-o",
        output,
        "--jobs",
        THREADS,
        *columns,
        *options,
    )


def measure_size(directory, *sizes):
    measure_fit(directory, 100_000, "out")  # compiles
    print_row("Documents", "Seconds", "Peak MB")
    for n_docs in map(int, sizes or [10**6, 10**7]):
        print_row(
            f"{n_docs:,}", *(f"{value:.0f}" for value in measure_fit(directory, n_docs, "out"))
        )
    shutil.rmtree(Path(directory, "out"))


def measure_threads():
    rows = generate_counts(10**6, 50)
    topicmix.LDA(100).fit(rows[:100_000])  # compiles
    serial, parallel = (
        time_call(topicmix.LDA(100, n_jobs=n_jobs).fit, rows)[1] for n_jobs in (1, 2)
    )
    print_row(
        "LDA on a million documents",
        f"{serial:.1f} s",
        f"two threads: {parallel:.1f} s, {serial / parallel:.2f}x",
    )


def measure_cluster(directory):
    from distributed import Client, LocalCluster

    path, options = generate_input(directory, 10**6), ("--partitioned", "--top", 3)
    measure_fit(directory, 10**6, "local", *options)
    print_row("Workers", "fit", "export", "Whole command", "The local result")
    for n_workers in (1, 2):
        settings = {
            "threads_per_worker": 1,
            "dashboard_address": None,
            "env": dict.fromkeys(THREAD_VARIABLES, "1"),
        }
        with LocalCluster(n_workers=n_workers, **settings) as cluster, Client(cluster) as client:
            remote = "--scheduler", cluster.scheduler_address
            measure_fit(directory, 100_000, "out", *remote, *options)  # the workers load their code
            model = topicmix.TopicModel(100, model="lda", n_jobs=THREADS, client=client)
            fit_seconds = time_call(model.fit, path)[1]
            export = partial(model.export, top=3, partitioned=True)
            export_seconds = time_call(export, path, Path(directory, "top.parquet"))[1]
            command_seconds = measure_fit(directory, 10**6, "out", *remote, *options)[0]
        names = (
            "model.topicmix",
            "groups.csv",
            "trends.csv",
            "report.html",
            "documents.csv/part-000007.csv",
        )
        matching = filecmp.cmpfiles(Path(directory, "local"), Path(directory, "out"), names, False)[
            0
        ]
        print_row(
            n_workers,
            *(f"{s:.1f} s" for s in (fit_seconds, export_seconds, command_seconds)),
            len(matching) == len(names),
        )


def measure_streaming(path, n_topics):
    model, results = topicmix.TopicModel(int(n_topics), model="lda", n_jobs=THREADS), {}
    model.fit(Path(path))  # compiles
    for memory in ("1000000", "0") * 3:
        with patch.dict(os.environ, TOPICMIX_MEMORY=memory):
            results.setdefault(memory, []).append(time_call(model.fit_transform, Path(path)))
    in_memory, streamed = (np.median([seconds for _, seconds in runs]) for runs in results.values())
    is_identical = (results["0"][0][0] == results["1000000"][0][0]).all()
    print_row(
        "All on disk",
        f"{streamed / in_memory:.2f}x the time in memory",
        f"identical: {is_identical}",
    )

    (train, test), model = load_split(path), topicmix.LDA(int(n_topics))
    for rows in np.array_split(np.arange(train.shape[0]), 10):
        model.partial_fit(train[rows])
    updated, single_fit = (
        compute_perplexity(m.components_, train, test)
        for m in (model, topicmix.LDA(int(n_topics)).fit(train))
    )
    print_row("Ten updates", f"perplexity {updated / single_fit - 1:+.1%} against one fit")


BENCHMARKS = {
    "size": measure_size,
    "threads": measure_threads,
    "cluster": measure_cluster,
    "streaming": measure_streaming,
}

if __name__ == "__main__":
    BENCHMARKS[sys.argv[1]](*sys.argv[2:])
