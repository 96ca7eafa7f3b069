"""Detection of new topics, share changes and drift in an update."""

import copy
import zipfile
from functools import cache

import numpy as np
import polars as pl
import pytest
from samples import MODELS, THEMES, make_themed_texts, make_tickets, make_topic_model

from topicmix import TopicModel, load
from topicmix.pipeline.changes import BatchSummary, detect_share_changes

OLD = make_themed_texts(300, themes=THEMES[:2])
KNOWN = make_themed_texts(200, themes=THEMES[:2], seed=1)
NOVEL = make_themed_texts(60, themes=THEMES[2:], seed=2)


@cache
def _fit_cached(model_name):
    return make_topic_model(model_name, 2, n_jobs=1).fit(OLD)


def get_model(model_name):
    return copy.copy(_fit_cached(model_name))


@pytest.mark.parametrize("model_name", MODELS)
def test_novel_cluster_is_appended_as_a_topic(model_name):
    model = get_model(model_name)
    names, topics = model.names_, model.transform(KNOWN).argmax(1)
    assert (model.new_topics_, model.changes_) == ([], None)
    model.partial_fit(KNOWN + NOVEL).save("m")
    model = load("m", encoder=model.encoder)
    assert model.new_topics_ == [2]
    assert model.names_[:2] == names
    assert set(model.topics(5)["words"][2].split(", ")) <= set(THEMES[2])
    assert model.changes_["change"].to_list() == [None, None, "new"]
    assert (model.transform(KNOWN).argmax(1) == topics).all()
    later = make_themed_texts(60, themes=THEMES[2:], seed=3)
    assert (model.assign(later)["topic"].fill_null(-1) == 2).mean() > 0.9
    assert model.shares_[2] == pytest.approx(60 / 560, abs=0.03)
    assert copy.copy(model).drop(0).new_topics_ == [1]
    assert model.partial_fit(later).new_topics_ == []


@pytest.mark.parametrize("model_name", MODELS)
def test_duplicates_or_growth_of_a_known_topic_add_no_topic(model_name):
    assert get_model(model_name).partial_fit(KNOWN + KNOWN[:1] * 30).new_topics_ == []
    model = get_model(model_name)
    topic = int(model.transform(OLD[:1]).argmax())
    changes = model.partial_fit(KNOWN[::2]).changes_
    assert changes["change"].to_list() == ["grew", "shrank"][:: -1 if topic else 1]
    assert not changes["drifted"].any()


@pytest.mark.parametrize("model_name", ["lda", "embedding"])
def test_new_topics_precede_dropped_ones_for_any_n_jobs(model_name, large):
    serial, threaded = (
        get_model(model_name).set_params(n_jobs=n_jobs).drop(0).partial_fit(NOVEL + KNOWN)
        for n_jobs in (1, 3)
    )
    assert serial.new_topics_ == [1]
    assert serial.assign(KNOWN)["topic"].null_count() >= 100
    assert (serial.transform(NOVEL) == threaded.transform(NOVEL)).all()
    assert serial.changes_.equals(threaded.changes_)


def test_model_fitted_on_a_sample_detects_a_small_new_topic(monkeypatch):
    monkeypatch.setattr("topicmix.features.embeddings._MIN_TRAINING_ROWS", 100)
    monkeypatch.setattr("topicmix.features.novelty_detection._MAX_CANDIDATES", 200)
    texts = make_tickets(8000)
    old = [text for i, text in enumerate(texts) if i % 4 < 3]
    model = TopicModel(3, n_jobs=1).fit(old)
    assert model.fitted_.featurizer.training_fraction < 0.03
    assert model.partial_fit(old[:600] + texts[3:240:4]).new_topics_ == [3]
    assert (model.transform(texts[243:400:4]).argmax(1) == 3).mean() > 0.9


def test_new_landmarks_disclose_no_single_document():
    """Each document has a separate axis, so a mean shows exactly which documents it includes."""
    labels = np.r_[np.arange(100) % 2, np.full(40, 2)]
    vectors = np.c_[np.eye(140), 2 * np.eye(3)[labels]]
    model = TopicModel(2).fit(OLD[:100], embeddings=vectors[:100])
    model.partial_fit(NOVEL[:40], embeddings=vectors[100:]).save("m")
    assert model.new_topics_ == [2]
    with zipfile.ZipFile("m") as archive:
        means = np.load(archive.open("landmarks/means.npy"))
    assert (means[:, :140] > 0).sum(1).min() >= 5
    assert (means[:, :140] > 0).sum(0).tolist() == [1] * 140


def test_slow_drift_from_a_name_is_reported(monkeypatch):
    monkeypatch.setattr("topicmix.pipeline.changes._N_REFERENCE_WORDS", 10)
    monkeypatch.setattr("topicmix.features.novelty_detection._MIN_CLUSTER_SIZE", 1000)
    model, words = get_model("lda"), THEMES[0] + THEMES[2]
    topic = int(model.transform(OLD[:1]).argmax())
    model.rename({topic: "Space"})
    drifted = []
    for week in range(0, 11, 2):
        model.partial_fit(
            make_themed_texts(100, themes=[words[week : week + 10], THEMES[1]], seed=week)
        )
        drifted.append(model.changes_.filter("drifted")["name"].to_list())
    assert (drifted[0], drifted[-1]) == ([], ["Space"])
    model.rename({"Space": "Football"}).partial_fit(NOVEL + KNOWN[1::2])
    assert model.fitted_.name_words.keys() == set(model.names_)


@pytest.mark.parametrize("alpha", [0.01, 0.3])
def test_share_test_has_few_false_positives_and_detects_a_planted_change(alpha):
    rng, means = np.random.default_rng(0), np.arange(1, 11) / 55

    def detect_changes(batch_means):
        before = rng.dirichlet(10 * alpha * means, 1000).mean(0)
        proportions = rng.dirichlet(10 * alpha * batch_means, 300)
        return detect_share_changes(
            before, 1000, BatchSummary(300, proportions.mean(0), proportions, None)
        )

    assert np.mean([any(detect_changes(means)) for _ in range(200)]) < 0.07
    assert detect_changes(means[[9, *range(1, 9), 0]]) == ["grew", *[None] * 8, "shrank"]


def test_update_command_reports_new_topics(cli):
    for name, texts in {"old": OLD, "calm": KNOWN, "new": KNOWN + NOVEL}.items():
        pl.DataFrame({"text": texts}).write_csv(f"{name}.csv")
    cli("fit", "old.csv", "-k", 2, "--model", "lda", "-o", "out")
    assert "No subject is new" in cli("update", "out", "calm.csv", "-o", "calm")[0]
    assert " new " in cli("update", "calm", "new.csv", "-o", "next")[0].splitlines()[-1]
    cli("edit", "next", "--rename", "2=Football")
    assert pl.read_csv("next/changes.csv")["name", "change"].row(2) == ("Football", "new")
    assert pl.read_csv("next/documents.csv")["name"][200:].to_list() == ["Football"] * 60
