import os
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import (
    ESTIMATORS,
    MODELS,
    THEMES,
    ThemeEncoder,
    compute_matched_distance,
    has_same_results,
    make_planted_counts,
    make_themed_texts,
    make_topic_model,
)

from topicmix import LDA, Analysis, InputError, TopicModel, Vectorizer, load

COUNTS, TOPICS = make_planted_counts(4000)
NEWER = [
    [*theme[:6], word] for theme, word in zip(THEMES, ["nebula", "saffron", "offside"], strict=True)
]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_batch_updates_approximate_a_single_fit(estimator):
    full_fit, model = estimator(5).fit(COUNTS), estimator(5)
    first = model.partial_fit(COUNTS[:400]).components_
    for start in range(400, 4000, 400):
        model.partial_fit(COUNTS[start : start + 400])
    error, full_fit_error, before = (
        compute_matched_distance(TOPICS, topics, "cosine")
        for topics in (model.components_, full_fit.components_, first)
    )
    assert error < min(before, 2 * full_fit_error)
    assert (first @ model.components_.T).argmax(1).tolist() == list(range(5))
    assert model.n_samples_seen_ == 4000


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_batch_is_weighted_by_its_document_count(estimator, large):
    model = estimator(5).fit(COUNTS)
    before, shares = model.components_, model.topic_shares_
    assert model.partial_fit(COUNTS[:1] * 0).components_ is before
    assert (
        compute_matched_distance(before, model.partial_fit(COUNTS[:1]).components_, "cosine") < 1e-4
    )
    assert model.topic_shares_ == pytest.approx(shares, abs=1e-3)
    small = estimator(5).fit(COUNTS[:100]).partial_fit(COUNTS[100:])
    assert compute_matched_distance(before, small.components_, "cosine") < 2e-3


def test_failed_update_leaves_the_estimator_unchanged():
    model = LDA(5).fit(COUNTS[:300])
    saved = pickle.dumps(model)
    for invalid, message in [(-COUNTS, "Negative"), (np.ones((2, 301)), "301 features")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(invalid)
    assert pickle.dumps(model) == saved
    assert model.widen(301).partial_fit(np.ones((2, 301))).components_[:, 300].min() > 0
    with pytest.raises(InputError, match="number of topics"):
        model.set_params(n_components=6).partial_fit(COUNTS)


@pytest.mark.parametrize("model_name", MODELS)
def test_update_extends_the_vocabulary_and_keeps_topics(model_name):
    texts = [f"acme {text}" for text in make_themed_texts()]
    make_topic_model(model_name, vectorizer=Vectorizer(stem=True)).fit(texts).rename(
        {1: "Mine"}
    ).save("m")
    model = load("m", encoder=ThemeEncoder() if model_name == "embedding" else None)
    names, words = model.names_, model.vectorizer_.words_.to_list()
    topics, analysis = model.transform(texts[:3]).argmax(1), Analysis(model, texts)
    model.partial_fit(
        [f"acme {text}" for text in make_themed_texts(300, themes=[*NEWER, NEWER[2]])]
    ).save("m")
    model = load("m", encoder=model.encoder)
    assert model.names_ == names
    assert model.vectorizer_.words_.to_list() == [*words, "nebula", "offside", "saffron"]
    assert model.transform(texts[:3]).argmax(1).tolist() == topics.tolist()
    assert model.topic_words_[:, -3:].argmax(0).tolist() == topics[[0, 2, 1]].tolist()
    assert model.shares_.argmax() == topics[2]
    assert analysis.inference.counts.shape[1] == len(words) + 3


def test_idf_after_an_update_covers_all_documents():
    texts = make_themed_texts(200)
    model = TopicModel(3, model="sam").partial_fit(texts[:80]).partial_fit(texts[80:])
    assert model.fitted_.frequencies.idf == pytest.approx(
        TopicModel(3).fit(texts).fitted_.frequencies.idf
    )


@pytest.mark.parametrize("model_name", MODELS)
def test_format_1_model_can_be_updated(model_name):
    path = Path(__file__).parents[1] / "data" / f"format1-{model_name}.topicmix"
    model = load(path, encoder=ThemeEncoder() if model_name == "embedding" else None)
    assert model.fitted_.frequencies.n_documents == model.estimator_.n_samples_seen_ == 90
    names = model.names_
    assert model.partial_fit(make_themed_texts(30, themes=NEWER)).names_ == names
    assert "saffron" in model.vectorizer_.words_


def test_update_command_keeps_names_and_options(cli):
    pl.DataFrame({"text": make_themed_texts()}).write_csv("old.csv")
    pl.DataFrame({"text": make_themed_texts(30, themes=NEWER)}).write_csv("new.csv")
    for directory in ("out", "kept"):
        cli("fit", "old.csv", "-k", 3, "-o", directory, "--no-excerpts")
        cli("edit", directory, "--merge", "1,2=Rest")
    assert "3 of them new" in cli("update", "out", "new.csv", "-o", "next")[1]
    assert pl.read_csv("next/topics.csv")["name"].equals(pl.read_csv("out/topics.csv")["name"])
    assert len(pl.read_csv("next/documents.csv")) == 30
    assert '"excerpts":false' in Path("next/report.html").read_text("utf-8")
    assert "would be lost" in cli("update", "out", "new.csv", "-o", "out", status=1)[1]
    assert has_same_results("out", "kept")


class Interrupted(Exception):
    pass


def make_interrupting_progress(n_calls, calls):
    def progress(stage, done):
        calls.append(stage)
        if len(calls) > n_calls:
            raise Interrupted

    return progress


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_interrupted_fit_resumes_to_the_same_result(estimator, update, large, monkeypatch):
    monkeypatch.setattr("topicmix.models.checkpoint.MIN_INTERVAL_SECONDS", 0)

    def fit(n_calls, calls, **options):
        model = estimator(6).fit(COUNTS[:200]) if update else estimator(6)
        return model.partial_fit(
            COUNTS, progress=make_interrupting_progress(n_calls, calls), **options
        )

    all_calls = []
    expected = fit(1000, all_calls).components_
    for n_calls in sorted({len(all_calls) // 2, len(all_calls) - 2, len(all_calls) - 1}):
        with pytest.raises(Interrupted):
            fit(n_calls, [], checkpoint="state")
        assert (fit(1000, resumed_calls := [], checkpoint="state").components_ == expected).all()
        assert not os.listdir()
    assert len(resumed_calls) == 1  # The last interruption left only the final step.


def test_checkpoint_of_a_different_fit_is_ignored(monkeypatch):
    monkeypatch.setattr("topicmix.models.checkpoint.MIN_INTERVAL_SECONDS", 0)
    for other, counts in [(LDA(5, random_state=1), COUNTS[:500]), (LDA(5), COUNTS[:500][::-1])]:
        with pytest.raises(Interrupted):
            LDA(5).fit(COUNTS[:500], progress=make_interrupting_progress(4, []), checkpoint="state")
        actual = other.fit(counts, checkpoint="state").components_
        assert (actual == other.fit(counts).components_).all()
    Path("notes").write_text("mine")
    with pytest.raises(InputError, match="not a checkpoint"):
        LDA(5).fit(COUNTS[:500], checkpoint="notes")
    assert Path("notes").read_text() == "mine"


def test_update_in_another_language_excludes_its_stop_words(caplog):
    model = TopicModel(3).fit(
        [f"the {text} war" * (i % 2) + text for i, text in enumerate(make_themed_texts())]
    )
    model.partial_fit(["Die Rakete war nicht mit dem Mond und der Sonne zufrieden"] * 80)
    assert "seem to be in 'de'" in caplog.text
    words = set(model.vectorizer_.words_)
    assert "rakete" in words
    assert not words & {"und", "der", "nicht"}


def test_documents_of_a_dropped_topic_do_not_change_the_threshold():
    texts = make_themed_texts(150)
    model = TopicModel(3, model="lda", n_jobs=1).fit(texts)
    model.drop(model.assign(texts[0])["topic"].item())
    threshold = model.typicality_cut_
    assert model.partial_fit(make_themed_texts(600, seed=1)[::3]).typicality_cut_ == pytest.approx(
        threshold
    )
