"""`model="auto"`: which model it selects, and that embeddings support what LDA supports."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from processes import run_script
from samples import ThemeEncoder, make_themed_texts, make_tickets
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from topicmix import Analysis, Counts, InputError, SphericalAdmixture, TopicModel, Vectorizer, load
from topicmix.pipeline.registry import MODELS

TICKETS = make_tickets()
GERMAN = [
    f"Der {thing} ist leider nicht {state} und wir sind damit nicht zufrieden"
    for thing in "Zug Drucker Arzt Vertrag Ausweis".split()
    for state in "pünktlich gültig erreichbar lieferbar".split()
] * 20
CODES = make_themed_texts(400, 6, [[f"xq{a}{b}zk" for b in "bcdfghjk"] for a in "vwxz"])


@pytest.fixture(scope="module")
def model():
    return TopicModel(4).fit(TICKETS)


@pytest.mark.parametrize("model_name", ["sam", "embedding"])
def test_too_many_topics_are_refused_before_any_work(model_name):
    stages = []
    with pytest.raises(InputError, match=r"n_topics \(-k\) must be at most 1,000 .* got 2,000"):
        TopicModel(2000, model=model_name).fit(TICKETS, progress=lambda *step: stages.append(step))
    assert not stages
    with pytest.raises(InputError, match="numbers must be at most 1,000"):
        TopicModel(model=model_name).select(TICKETS, [5, 2000])
    with pytest.raises(InputError, match="n_components must be at most 1,000"):
        SphericalAdmixture(2000).fit(np.eye(3))


def test_topic_limit_selects_lda_and_spares_saved_models(model, monkeypatch):
    model.save("m")
    monkeypatch.setattr(MODELS["embedding"].estimator, "max_fit_topics", 3)
    assert TopicModel(4).fit(TICKETS).model_ == "lda"
    assert load("m").partial_fit(TICKETS).model_ == "embedding"


def test_short_english_texts_select_static_embeddings(model):
    assert (model.model, model.model_) == ("auto", "embedding")
    assert "short" in model.model_reason_
    assert adjusted_rand_score(np.arange(400) % 4, model.transform(TICKETS).argmax(1)) == 1


@pytest.mark.parametrize(
    ("documents", "settings", "reason"),
    [
        (make_themed_texts(400, 60), {}, "long"),
        (GERMAN, {}, "English"),
        (TICKETS + GERMAN[:200], {}, "English"),
        (TICKETS[:80], {}, "too few"),
        (TICKETS[:4] * 50, {}, "copies"),
        (CODES, {}, "codes"),
        ([text.split() for text in TICKETS], {}, "lists of tokens"),
        (Counts(np.eye(4).repeat(100, 0), ["ant", "bee", "cat", "dog"]), {}, "counts"),
        (TICKETS, {"passage_words": 50}, "passages"),
        (TICKETS, {"options": {"topic_word_prior": 0.1}}, "options"),
        (TICKETS, {"vectorizer": Vectorizer(tokenizer=r"\w+")}, "tokenizer"),
    ],
)
def test_other_corpora_select_lda(documents, settings, reason):
    model = TopicModel(4, **settings).fit(documents)
    assert model.model_ == "lda"
    assert reason in model.model_reason_
    expected = TopicModel(4, model="lda", **settings).fit(documents)
    assert (model.topic_words_ == expected.topic_words_).all()


def test_encoder_or_precomputed_vectors_select_embeddings():
    texts, encoder = make_themed_texts(), ThemeEncoder()
    assert TopicModel(3, encoder=encoder).fit(texts).model_ == "embedding"
    model = TopicModel(3, options={"concentration": 50})
    assert model.fit(texts, embeddings=encoder.encode(texts)).model_ == "embedding"


def test_loaded_model_keeps_its_selection_in_updates_and_reselects_in_a_fit(model):
    model.save("m")
    loaded = load("m")
    assert loaded.get_params(deep=False) | {"vectorizer": None} == model.get_params()
    assert loaded.model_reason_ == model.model_reason_
    assert (loaded.transform(TICKETS) == model.transform(TICKETS)).all()
    assert loaded.partial_fit(make_themed_texts(40, 60)).model_ == "embedding"
    assert clone(loaded).fit(make_themed_texts(400, 60)).model_ == "lda"


def test_static_encoder_accepts_tokens_and_counts(model):
    expected = model.transform(["flight delayed delayed"])
    assert (model.transform([["flight", "delayed", "delayed"]]) == expected).all()
    assert (model.transform(Counts([[1, 2]], ["flight", "delayed"])) == expected).all()


def test_rows_without_content_are_empty_and_form_no_topic():
    texts = TICKETS + ["", "  ", "-", "the and of"] * 30
    model = TopicModel(4)
    inference = model.fit_infer(texts)
    assert model.model_ == "embedding"
    assert inference.placed.tolist() == [True] * 400 + [False] * 120
    assert model.shares_ == pytest.approx(0.25, abs=0.02)
    assert Analysis(model, texts).examples()["row"].max() < 400


def test_custom_stop_words_are_removed_before_encoding():
    brands = ["Lufthansa Lufthansa Lufthansa ", "Microsoft Microsoft Microsoft "]
    texts = [brands[i // 4 % 2] + text for i, text in enumerate(TICKETS)]
    vectorizer = Vectorizer(extra_stop_words=["lufthansa", "microsoft"])
    model = TopicModel(4, vectorizer=vectorizer).fit(texts)
    assert (model.transform(texts) == model.transform(TICKETS)).all()


def test_result_is_independent_of_threads_batches_and_partitions(model, monkeypatch):
    expected = model.transform(TICKETS)
    assert (np.vstack([model.transform([text]) for text in TICKETS[:20]]) == expected[:20]).all()
    assert (model.transform(TICKETS[:50][::-1])[::-1] == expected[:50]).all()
    monkeypatch.setattr("topicmix.text.partitions._MIN_PARTITION_BYTES", 2000)
    for n_jobs in (1, 3):
        assert (TopicModel(4, n_jobs=n_jobs).fit_transform(TICKETS) == expected).all()


def test_fit_command_reports_its_selection_without_importing_pytorch():
    pl.DataFrame({"text": TICKETS}).write_csv("in.csv")
    script = """if True:
        import sys
        from topicmix.cli.main import run
        with open("stderr.txt", "w", encoding="utf-8") as sys.stderr:
            assert run("fit in.csv -k 4 -o out".split()) == 0
        sys.stderr = sys.__stderr__
        assert not {"torch", "wordllama", "huggingface_hub"} & set(sys.modules)
    """
    assert run_script(script) == 0
    stderr = Path("stderr.txt").read_text("utf-8")
    assert "Chose the model embedding, because the texts are short" in stderr
