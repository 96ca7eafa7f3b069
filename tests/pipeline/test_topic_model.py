import io
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import (
    MODELS,
    THEMES,
    ThemeEncoder,
    has_theme_topics,
    make_themed_texts,
    make_topic_model,
)
from sklearn.base import clone

from topicmix import InputError, TopicModel, Vectorizer, load

TEXTS = make_themed_texts()
DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("model_name", MODELS)
def test_save_and_load_round_trip(model_name):
    model = make_topic_model(
        model_name, vectorizer=Vectorizer(stem=True, phrases=True, extra_stop_words={"oven"})
    )
    proportions = model.fit_transform(TEXTS)
    assert has_theme_topics(model)
    assert model.topics().columns == ["topic", "name", "share", "words"] + ["against"] * (
        model_name in ("sam", "embedding")
    )
    assert model.transform(TEXTS) == pytest.approx(proportions, abs=1e-6)
    assert model.transform([]).shape == (0, 3)
    model.save("m.topicmix")
    loaded = load("m.topicmix", encoder=model.encoder)
    new = ["Rockets and comets", "ovens", ""]
    assert (loaded.transform(new) == model.transform(new)).all()
    assert loaded.topics().equals(model.topics())
    loaded.save("again.topicmix")
    assert Path("again.topicmix").read_bytes() == Path("m.topicmix").read_bytes()
    assert TEXTS[0].encode() not in Path("m.topicmix").read_bytes()
    assert clone(loaded).fit(TEXTS).topics().equals(model.topics())


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_files_of_every_format_reproduce_their_predictions(version, model_name):
    model = load(
        DATA / f"format{version}-{model_name}.topicmix",
        encoder=ThemeEncoder() if model_name == "embedding" else None,
    )
    expected = json.loads((DATA / f"format{version}.json").read_text())
    if (version, model_name) == (2, "lda"):  # Release 0.2 gave 0.197 and 0.803. These are exact.
        expected[model_name][2] = [0.18442, 0.00004, 0.81554]
    assert model.transform(expected["texts"]) == pytest.approx(
        np.array(expected[model_name]), abs=5e-3
    )


@pytest.mark.parametrize("model_name", MODELS[:4])
def test_empty_documents_keep_their_rows_and_do_not_affect_topics(model_name):
    inference = (model := make_topic_model(model_name)).fit_infer(
        ["", "  ", "the of", "zzz", None, *TEXTS]
    )
    table = inference.table()
    assert table["topic"].is_null().to_list() == [True] * 5 + [False] * 90
    assert table["tokens"].to_list() == [0] * 5 + [12] * 90
    assert inference.mixtures.sum(1) == pytest.approx(1)
    assert model.topics().equals(make_topic_model(model_name).fit(TEXTS).topics())


def test_passages_give_one_row_per_text():
    texts = [
        " ".join(make_themed_texts(4, 30, themes=THEMES[i % 2 : i % 2 + 2], seed=i))
        for i in range(30)
    ]
    model = TopicModel(3, passage_words=30).fit(texts)
    assert has_theme_topics(model)
    model.save("m")
    proportions = load("m").transform([texts[0], ""])
    assert np.sort(proportions[0]) == pytest.approx([0, 0.5, 0.5], abs=0.03)
    assert proportions.sum(1) == pytest.approx(1)


def test_load_requires_the_tokenizer_function():
    TopicModel(3, vectorizer=Vectorizer(tokenizer=str.split)).fit(TEXTS).save("m")
    with pytest.raises(InputError, match="tokenizer function 'split'"):
        load("m")
    assert load("m", tokenizer=str.split).infer(["rocket Rocket"]).ignored == 1


def test_failed_fit_leaves_the_model_unchanged():
    model = make_topic_model("lda").fit(TEXTS)
    with pytest.raises(InputError, match="at most 2, the number of documents"):
        model.fit(["red fox", "blue hen"])
    assert has_theme_topics(model)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "lda.topicmix"
    make_topic_model("lda").fit(TEXTS).save(path)
    return path


def write_modified_copy(path, name, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("bad", "w") as new:
        for member in old.namelist():
            data = old.read(member)
            if member == name == "model.json":
                data = json.dumps(json.loads(data) | change)
            elif member == name:
                np.save(buffer := io.BytesIO(), change(np.load(io.BytesIO(data))))
                data = buffer.getvalue()
            new.writestr(member, data)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", {"version": 99}, "Upgrade"),
        ("model.json", {"words": ["one"]}, "damaged"),
        ("model.json", {"settings": {"model": "evil"}}, "damaged"),
        ("model.json", {"words": ["rocket"] * 30, "keys": None}, "damaged"),
        ("model.json", {"selection": {"topics": []}}, "damaged"),
        ("estimator/word_counts_.npy", lambda a: a * 0, "damaged"),
        ("estimator/word_counts_.npy", lambda a: np.r_[0, a[1:]], "damaged"),
        ("estimator/components_.npy", lambda a: a / 9, "damaged"),
        ("shares.npy", lambda a: a * 0, "damaged"),
        ("estimator/components_.npy", lambda a: a[:, 1:], "must be numeric with shape"),
        ("estimator/components_.npy", lambda a: a * np.nan, "must be finite and in"),
        ("estimator/doc_topic_prior_.npy", lambda a: -a, "must be finite and in"),
        ("estimator/components_.npy", lambda a: a.astype(object), "damaged"),
    ],
)
def test_modified_files_are_rejected(name, change, message, model_path):
    write_modified_copy(model_path, name, change)
    with pytest.raises(InputError, match=message):
        load("bad")


def test_truncated_and_unrelated_files_are_rejected(model_path):
    data = model_path.read_bytes()
    for content in (b"", b"id,text", data[: len(data) // 2], data[:300] + b"x" + data[301:]):
        Path("bad").write_bytes(content)
        with pytest.raises(InputError, match="damaged, or is not a topicmix model"):
            load("bad")


def test_refit_with_different_n_topics_reuses_embeddings():
    model = make_topic_model("embedding").fit(TEXTS)
    clone(model).set_params(n_topics=5).fit(TEXTS)
    assert model.encoder.seen == TEXTS


def test_long_documents_are_embedded_without_truncation():
    model = make_topic_model("embedding").fit(TEXTS)
    model.encoder.seen.clear()
    long_text = " ".join(make_themed_texts(1, 300) + make_themed_texts(1, 900, THEMES[1:]))
    assert model.transform([long_text]).argmax() == model.transform([TEXTS[1]]).argmax()
    assert " ".join(model.encoder.seen[:-1]) == long_text


def test_precomputed_embeddings_are_used_and_validated():
    vectors = ThemeEncoder().encode(TEXTS)
    vectors[0] = 0
    model = TopicModel(3, model="embedding")
    assert model.fit_infer(TEXTS, embeddings=vectors).placed.tolist() == [False] + [True] * 89
    assert has_theme_topics(model)
    for invalid, message in [
        (None, "no encoder"),
        (vectors[:5], r"shape \(90, width\), got \(5, 24\)"),
        (vectors[:, :5], "5 dimensions"),
        (vectors * np.nan, "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            model.transform(TEXTS, embeddings=invalid)


def test_column_of_vectors_is_accepted_as_embeddings():
    vectors = ThemeEncoder().encode(TEXTS)
    model = TopicModel(3, model="embedding").fit(TEXTS, embeddings=vectors)
    expected = model.transform(TEXTS, embeddings=vectors)
    column = pl.Series(vectors.tolist())
    for embeddings in (column, column.to_pandas()):
        assert model.transform(TEXTS, embeddings=embeddings) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="a row per text"):
        model.transform(TEXTS[:2], embeddings=pl.Series([[1.0], [1.0, 2.0]]))


@pytest.mark.parametrize("vectors", [np.ones((20, 8)), np.eye(20)[:, :1] - 0.5])
def test_identical_vectors_are_rejected(vectors):
    with pytest.raises(InputError, match="at least 5 distinct texts"):
        TopicModel(2, model="embedding").fit(TEXTS[:20], embeddings=vectors)


@pytest.mark.parametrize("vectors", [np.eye(20), np.tile(np.eye(5), (4, 1))])
def test_few_vectors_limit_n_topics(vectors):
    proportions = TopicModel(2, model="embedding").fit_transform(TEXTS[:20], embeddings=vectors)
    assert proportions.sum(1) == pytest.approx(1)
    with pytest.raises(InputError, match="at most 1, the number of groups of 5"):
        TopicModel(3, model="embedding").fit(TEXTS[:5], embeddings=vectors[:5])
