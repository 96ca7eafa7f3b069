"""Prediction after a fork, from many threads, and during an update."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from samples import (
    ESTIMATORS,
    MODELS,
    THEMES,
    make_planted_counts,
    make_themed_texts,
    make_topic_model,
)

from topicmix import Analysis, InputError, TopicModel, Vectorizer, coherence, load, read

TEXTS = make_themed_texts()
NEW = ["<p>The rocket &amp; its orbit</p>", None, "Bütter, oven. " * 40, "東京のロケット"]
inherited = {}  # A forked worker reads this from its copy of the parent's memory.

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def run_in_forked_worker(function):
    inherited["function"] = function
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(_call_inherited).get(timeout=60)


def _call_inherited():
    return inherited["function"]()


@needs_fork
@pytest.mark.parametrize("model_name", [*MODELS, "passages"])
def test_prediction_works_after_a_fork(model_name):
    model = (
        TopicModel(3, passage_words=20)
        if model_name == "passages"
        else make_topic_model(model_name)
    )
    model.set_params(vectorizer=Vectorizer(stem=True, phrases=True)).fit(TEXTS).merge([1, 2])
    model.save("m")

    def compute_results():
        loaded = load("m", encoder=model.encoder)
        return [
            model.transform(NEW).tolist(),
            loaded.transform(pl.Series(NEW)).tolist(),
            loaded.infer(TEXTS * 200).mixtures.sum(),
            loaded.rename({0: "a"}).topics().rows(),
            loaded.top_words(2).rows(),
            loaded.word_topics("The rocket and the oven").rows(),
        ]

    expected = compute_results()
    assert run_in_forked_worker(compute_results) == expected


@needs_fork
def test_unsupported_operations_fail_immediately_after_a_fork(monkeypatch):
    monkeypatch.setattr("topicmix.execution.fork_safety._PROBE_TIMEOUT_SECONDS", 0.2)
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    model = TopicModel(3).fit(TEXTS)
    analysis = Analysis(model, TEXTS)
    tasks = [
        lambda: TopicModel(3).fit(TEXTS),
        lambda: model.partial_fit(TEXTS),
        lambda: model.select(TEXTS),
        lambda: model.export(TEXTS, "out.csv"),
        lambda: Vectorizer().fit(TEXTS),
        lambda: read("in.csv"),
        lambda: Analysis(model, TEXTS),
        analysis.examples,
        lambda: coherence([["rocket", "orbit"]], TEXTS),
    ]

    def run_tasks():
        for task in tasks:
            with pytest.raises(InputError, match='get_context\\("spawn"\\)'):
                task()
        return os.getpid()

    assert run_in_forked_worker(run_tasks) != os.getpid()


@needs_fork
def test_fork_during_an_update_leaves_no_lock_held():
    model, results = TopicModel(3).fit(TEXTS), []

    def rename_in_fork(stage, done):
        if not results:
            with ThreadPoolExecutor(1) as pool:
                task = pool.submit(run_in_forked_worker, lambda: model.rename({0: "a"}).names_[0])
                results.append(task.result())

    model.partial_fit(TEXTS, progress=rename_in_fork)
    assert results == ["a"]


def collect_results_during(change, predict):
    """Return the distinct results of `predict` on three threads while `change` runs."""
    results, done, interval = [], threading.Event(), sys.getswitchinterval()

    def predict_until_done():
        while not done.is_set():
            results.append(predict().tobytes())

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(predict_until_done) for _ in range(3)]
        try:
            change()
        finally:
            done.set()
            sys.setswitchinterval(interval)
        for future in futures:
            future.result()
    return set(results)


@pytest.mark.parametrize("model_name", ["lda", "sam", "embedding"])
def test_model_predictions_are_consistent_during_an_update(model_name):
    model = make_topic_model(model_name).fit(TEXTS)
    valid = {model.transform(NEW).tobytes()}

    def update():
        for word in ("nebula", "saffron", "offside"):
            model.partial_fit(make_themed_texts(21, themes=[[*theme, word] for theme in THEMES]))
            valid.add(model.transform(NEW).tobytes())
        valid.add(model.merge([0, 1]).transform(NEW).tobytes())

    assert collect_results_during(update, lambda: model.transform(NEW)) <= valid


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimator_predictions_are_consistent_during_an_update(estimator):
    counts = make_planted_counts(300)[0]
    model = estimator(5).fit(counts[:100])
    valid = {model.transform(counts[:150]).tobytes()}

    def update():
        for rows in (counts[100:200], counts[200:]):
            valid.add(model.partial_fit(rows).transform(counts[:150]).tobytes())

    assert collect_results_during(update, lambda: model.transform(counts[:150])) <= valid


def test_concurrent_updates_and_edits_are_all_applied():
    model = TopicModel(3).fit(TEXTS)
    with ThreadPoolExecutor(3) as pool:
        tasks = [pool.submit(model.partial_fit, TEXTS) for _ in range(2)]
        tasks.append(pool.submit(model.rename, {0: "kept"}))
    assert [task.result() for task in tasks] == [model] * 3
    assert (model.estimator_.n_samples_seen_, model.names_[0]) == (270, "kept")
    assert np.isclose(model.shares_.sum(), 1)
