"""Fits on a Dask cluster of worker processes, over loopback."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import dask.bag
import dask.dataframe
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from processes import start_fork_server
from samples import (
    ESTIMATORS,
    MODELS,
    THEMES,
    has_same_results,
    make_document_table,
    make_planted_counts,
    make_themed_texts,
    make_topic_model,
)
from sklearn.base import clone

from topicmix import LDA, Analysis, InputError, TopicModel, Vectorizer, scan
from topicmix.execution.dask_cluster import DaskExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.formats import read_tables

COUNTS, TABLE = make_planted_counts(4000, n_words=150, length=20)[0], make_document_table()


@contextmanager
def start_cluster(n_workers):
    start_fork_server()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.worker.profile.enabled": False,
        # The default polling costs CPU time in the scheduler, each nanny and each worker.
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "10s",
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimators_match_a_local_fit(estimator, client, large):
    expected = estimator(5).fit(COUNTS)
    rows = da.from_array(COUNTS.toarray(), chunks=(1500, 100))
    model = clone(estimator(5, client=client)).fit(rows)
    assert (model.components_ == expected.components_).all()
    assert (client.compute(model.transform(rows)).result() == expected.transform(COUNTS)).all()
    assert model.score(COUNTS) == pytest.approx(expected.score(COUNTS))
    assert pickle.loads(pickle.dumps(model)).client is None


@pytest.mark.parametrize("model_name", ["lda", MODELS[-1]])
def test_topic_model_matches_a_local_fit(model_name, client, large):
    texts, expected = TABLE["text"].to_list(), make_topic_model(model_name)
    model = make_topic_model(model_name, client=client)
    proportions = model.fit_transform(dask.bag.from_sequence(texts, npartitions=3))
    assert client.compute(proportions).result() == pytest.approx(
        expected.fit_transform(texts), abs=0
    )
    assert model.topic_words_ == pytest.approx(expected.topic_words_, abs=1e-12)
    for fitted in (model, expected):
        fitted.partial_fit(["rocket nebula orbit"] * 5)
    assert model.topics().equals(expected.topics())


@pytest.mark.parametrize("model_name", ["lda", MODELS[-1]])
def test_edits_and_new_topics_match_a_local_fit(model_name, client, large):
    old, new = make_themed_texts(600, themes=THEMES[:2]), make_themed_texts(600, seed=1)
    local, remote = (
        make_topic_model(model_name, 1, client=c).fit(old).split(0, old).drop(1).partial_fit(new)
        for c in (None, client)
    )
    assert remote.new_topics_ == [1]
    assert remote.changes_.equals(local.changes_)
    assert remote.assign(new).equals(local.assign(new))


def test_command_output_matches_a_local_fit(client, large, cli, monkeypatch):
    TABLE[:1200].write_parquet("a.parquet", row_group_size=300)
    TABLE[1200:2900].drop("id").write_ndjson("b.jsonl")
    TABLE[2900:].write_csv("c.csv")
    fit = "fit a.parquet b.jsonl c.csv -k 3 --group group --date date -o".split()
    local = cli(*fit, "expected")
    monkeypatch.setattr("topicmix.io.dataset.read_tables", make_restricted_reader("c.csv"))
    remote = cli(*fit, "out", "--scheduler", client.scheduler.address)
    assert has_same_results("out", "expected")
    assert local[1].splitlines()[:3] == remote[1].splitlines()[:3]
    cli(*fit, "out", "--scheduler", client.scheduler.address, "--partitioned")
    parts = sorted(Path("out/documents.csv").iterdir())
    actual = pl.concat(pl.read_csv(path, infer_schema=False) for path in parts)
    assert actual.equals(pl.read_csv("expected/documents.csv", infer_schema=False))


def make_restricted_reader(filename):
    """Make a `read_tables` that fails the test if this process reads any file but `filename`."""
    return lambda source, *arguments: (
        read_tables(source, *arguments) if source.name == filename else pytest.fail(source.name)
    )


@pytest.mark.parametrize("model_name", ["lda", "combinatorial"])
def test_killing_a_worker_does_not_change_the_fit(model_name, client, large, monkeypatch):
    TABLE.write_parquet("in.parquet", row_group_size=500)
    client.wait_for_workers(2)
    worker_pid, reduce, sweeps = max(client.run(os.getpid).values()), DaskExecutor.reduce, []

    def kill_worker_and_reduce(self, items, combine):
        sweeps.extend([1] * ("_sum_exactly" in repr(combine)))
        if len(sweeps) == 2:
            sweeps.append(os.kill(worker_pid, signal.SIGKILL))
        return reduce(self, items, combine)

    monkeypatch.setattr(DaskExecutor, "reduce", kill_worker_and_reduce)
    model = TopicModel(3, model=model_name, client=client, options={"tol": 0})
    actual = model.fit_transform(scan("in.parquet"))
    assert worker_pid not in client.run(os.getpid).values()
    assert (actual == clone(model).set_params(client=None).fit_transform(TABLE["text"])).all()


def test_a_worker_error_is_raised_without_waiting_for_other_tasks(client):
    client.wait_for_workers(2)
    release_file = Path("released").absolute()

    def raise_error(rows):
        while rows[0] == 0 and not release_file.exists():
            time.sleep(0.02)
        raise ZeroDivisionError(f"row {rows[0]}")

    indices = Partitioned.from_partitions(DaskExecutor(client), np.arange(2)[:, None])
    rows = indices.persist().map(raise_error)
    for evaluate in (rows.persist, rows.to_memory, lambda: rows.reduce(sum)):
        release_file.unlink(missing_ok=True)
        try:
            with pytest.raises(ZeroDivisionError, match="row 1"):
                evaluate()
        finally:
            release_file.touch()
        client.gather(
            [client.submit(os.getpid, workers=[w], pure=False) for w in client.nthreads()]
        )


def test_input_errors_propagate_to_the_caller(client, large, cli):
    Path("a.jsonl").write_text('{"text": "red fox"}\n' * 9000 + "{oops\n")
    stderr = cli("fit", "a.jsonl", "-o", "out", "--scheduler", client.scheduler.address, status=1)[
        1
    ]
    assert "of a.jsonl after byte 150,000 is not valid JSON" in stderr
    with pytest.raises(InputError, match="Negative"):
        LDA(client=client).fit(da.from_array(-np.eye(9), chunks=3))
    with pytest.raises(TypeError, match="int"):
        TopicModel(2, vectorizer=Vectorizer(tokenizer=len), client=client).fit(["a", "b"])
    with pytest.raises(InputError, match=r"must be a distributed\.Client"):
        LDA(client="localhost").fit(COUNTS)
    with pytest.raises(InputError, match=r"needs a distributed\.Client, got client=None"):
        LDA().fit(da.ones((9, 9)))


def test_workers_can_use_the_gpu(client, large_corpus_on_gpu, monkeypatch):
    def send(self, value, worker, send=DaskExecutor._send_value):
        assert not hasattr(value, "is_cuda"), "Dask cannot move device arrays"
        return send(self, value, worker)

    monkeypatch.setattr(DaskExecutor, "_send_value", send)
    counts = make_planted_counts(400, 3, 40, length=9)[0]
    actual, expected = (
        LDA(3, max_iter=2, device="cuda", client=c).fit(counts) for c in (client, None)
    )
    assert (actual.components_ == expected.components_).all()


def test_effects_match_a_local_analysis(client, large):
    TABLE.select("text").write_csv("in.csv")
    TABLE.select("group", "date", author=pl.int_range(pl.len()) % 11).write_csv("meta.csv")
    files = scan("in.csv", metadata="meta.csv", keep=["group", "date", "author"])
    model = make_topic_model("sam").fit(TABLE["text"])

    def compute_tables(analysis):
        return [
            analysis.effects("~ group + bs(date, df=4)", cluster="author"),
            analysis.over_time("date", groups="group", cluster="author", counts=True),
            analysis.wording(0, "group", "food", cluster="author"),
        ]

    expected = compute_tables(Analysis(model, files))
    actual = compute_tables(Analysis(model.set_params(client=client), files))
    assert all(remote.equals(local) for remote, local in zip(actual, expected, strict=True))


def test_dask_columns_and_empty_partitions_match_a_local_fit(client):
    frame = dask.dataframe.from_pandas(TABLE.to_pandas(), npartitions=4)
    frame, table = frame[frame["id"].str.len() > 4], TABLE[1000:]
    model = TopicModel(3, client=client).fit(frame["text"])
    expected = TopicModel(3).fit(table["text"])
    actual = Analysis(model, frame["text"], ids=frame["id"]).by_group(frame["group"])
    assert actual.equals(Analysis(expected, table["text"]).by_group(table["group"]))
    tokens = [None] * 90 + [text.split() for text in table["text"][:90]]
    model.fit(dask.bag.from_sequence(tokens, npartitions=4))
    assert model.topics().equals(expected.fit(tokens).topics())


@pytest.mark.parametrize("lost", ["workers", "scheduler"])
def test_losing_the_cluster_raises_input_error(lost, monkeypatch):
    monkeypatch.setattr("topicmix.execution.dask_cluster._WORKER_TIMEOUT_SECONDS", 0.6)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        start_cluster(1) as cluster,
        Client(cluster.scheduler_address, timeout=1) as client,
    ):
        model = TopicModel(3, client=client).fit(TABLE["text"][:90])
        release_file = Path("released").absolute()

        def wait_for_release(_):
            while not release_file.exists():
                time.sleep(0.02)

        blocked_rows = Partitioned.from_partitions(DaskExecutor(client), [[1]]).map(
            wait_for_release
        )
        stop = (
            partial(cluster.scale, 0)
            if lost == "workers"
            else partial(cluster.sync, cluster.scheduler.close)
        )
        threading.Timer(0.3, stop).start()
        with pytest.raises(InputError, match="has lost its scheduler or all its workers"):
            blocked_rows.persist()
        release_file.touch()  # otherwise, closing the worker blocks until its timeout
    assert model.transform(["rocket"]).max() > 0.5


def test_the_timeout_is_configurable_and_an_adaptive_cluster_scales_up(monkeypatch):
    with start_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        monkeypatch.setenv("TOPICMIX_WAIT", "1")
        with pytest.raises(InputError, match="for 1 seconds"):
            LDA(3, client=client).fit(COUNTS[:200])
        monkeypatch.delenv("TOPICMIX_WAIT")
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        actual = LDA(3, client=client).fit(COUNTS[:200])
    assert (actual.components_ == LDA(3).fit(COUNTS[:200]).components_).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_predicts_without_its_parents_client(client, monkeypatch):
    monkeypatch.setattr("topicmix.execution.dispatch._PROBE_TIMEOUT_SECONDS", 0.1)
    model = TopicModel(3, client=client).fit(TABLE["text"][:90])
    expected = model.transform(["rocket"])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int((model.transform(["rocket"]) != expected).any()))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
