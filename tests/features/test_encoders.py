"""Transformer encoders: runtime selection, prompts, token limits and serialization."""

import json
import shutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from samples import ThemeEncoder, clear_encoder_caches, has_theme_topics, make_themed_texts

from topicmix import InputError, TopicModel, load
from topicmix.features import embedding_cache
from topicmix.features.encoders import (
    EncoderConfig,
    configure_encoder,
    deserialize_encoder,
    embed_texts,
    loader,
    serialize_encoder,
)
from topicmix.features.encoders.encode import split_to_token_limit
from topicmix.features.encoders.onnx import OnnxEncoder

TEXTS = make_themed_texts()
OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


def write_transformer(directory, weights="weights"):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text('{"model_type": "t5"}')
    (directory / "model.safetensors").write_text(weights)
    return directory


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A fake Hugging Face Hub, on which every repository exists at the commit `hub.latest`."""
    state = SimpleNamespace(latest=OLD_COMMIT)

    def snapshot_download(name, revision, **_):
        commit = revision or state.latest
        directory = tmp_path / "hub" / name / commit
        return directory if directory.exists() else write_transformer(directory, commit)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda *_, **__: None)
    clear_encoder_caches()
    yield state
    clear_encoder_caches()


@pytest.fixture
def load_calls(monkeypatch, hub):
    """The calls to a fake `SentenceTransformer`, each with the encoder that it returned."""
    calls = []

    def load_encoder(name, **options):
        calls.append(SimpleNamespace(name=name, model=ThemeEncoder(), **options))
        return calls[-1].model

    module = SimpleNamespace(SentenceTransformer=load_encoder, __spec__=ModuleSpec("fake", None))
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    return calls


def test_encoder_runs_on_the_model_device(load_calls):
    TopicModel(3, model="embedding", encoder="some/name").fit(TEXTS)
    embed_texts(TEXTS, EncoderConfig("some/name", device="cuda"))
    assert [call.device for call in load_calls] == ["cpu", "cuda"]


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("intfloat/e5-small-v2", "query: "),
        ("intfloat/multilingual-e5-base", "query: "),
        ("a/b", ""),
    ],
)
def test_encoder_gets_its_recommended_prompt(name, prefix, load_calls):
    TopicModel(3, model="embedding", encoder=name).fit(TEXTS).save("m")
    load("m").transform(["new rocket"])
    assert load_calls[0].model.seen == [prefix + text for text in [*TEXTS, "new rocket"]]


def test_default_prompt_causes_no_truncation():
    class LengthLimitedEncoder(ThemeEncoder):
        max_seq_length, default_prompt_name = 12, "task"
        prompts = {"task": "find the topic of "}  # noqa: RUF012

        def tokenizer(self, texts, truncation, max_length):
            return {"input_ids": [text.split()[:max_length] for text in texts]}

    model = LengthLimitedEncoder()
    assert np.isfinite(embed_texts(pl.Series(TEXTS[:1]), EncoderConfig(model))).all()
    assert " ".join(model.seen) == TEXTS[0]
    assert max(len(chunk.split()) for chunk in model.seen) <= 8


def test_encoder_directory_can_move_with_its_project(load_calls, cli, tmp_path):
    write_transformer(tmp_path / "project/encoder")
    pl.DataFrame({"text": TEXTS}).write_csv("project/in.csv")
    cli("fit", "project/in.csv", "-k", 3, "-o", "project/out", "--encoder", "project/encoder")
    (tmp_path / "project").rename("moved")
    cli("report", "moved/out")
    assert load_calls[-1].name == str(tmp_path / "moved/encoder")


def test_named_encoders_are_cached_on_disk(load_calls):
    for n_topics in (3, 4):
        embedding_cache._memory_cache.clear()
        TopicModel(n_topics, model="embedding", encoder="some/name").fit(TEXTS)
    assert [call.model.seen for call in load_calls] == [TEXTS]


def test_sentence_transformers_uses_the_cache_if_the_hub_times_out(load_calls, monkeypatch):
    def raise_timeout(*_, **__):
        raise TimeoutError

    monkeypatch.setattr("huggingface_hub.HfApi.model_info", raise_timeout)
    embed_texts(TEXTS, configure_encoder("some/name"))
    assert load_calls[0].local_files_only


def test_bare_name_resolves_under_sentence_transformers(load_calls):
    embed_texts(TEXTS, configure_encoder("all-mpnet-base-v2"))
    assert load_calls[0].name == "sentence-transformers/all-mpnet-base-v2"


def test_loaded_model_downloads_the_commit_of_its_fit(load_calls, hub):
    TopicModel(3, model="embedding", encoder="some/name").fit(TEXTS).save("m")
    hub.latest = NEW_COMMIT
    clear_encoder_caches()
    model = load("m")
    assert len(load_calls) == 1  # `load` does not load the encoder.
    model.transform(["new rocket"])
    assert (load_calls[1].revision, load_calls[1].trust_remote_code) == (OLD_COMMIT, False)


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("source", ["some/name", "local"])
def test_changed_encoder_files_are_rejected(source, file, load_calls):
    directory = write_transformer(
        Path("local" if source == "local" else f"hub/{source}/{OLD_COMMIT}")
    )
    TopicModel(3, model="embedding", encoder=source).fit(TEXTS).save("m")
    (directory / file).write_text("{}")
    clear_encoder_caches()
    with pytest.raises(InputError, match="differ from the saved digest"):
        load("m").transform(["new rocket"])


def test_onnx_graph_added_after_the_fit_is_ignored(load_calls):
    directory = write_transformer(Path("local"))
    (directory / "config.json").write_text('{"model_type": "bert"}')
    (directory / "tokenizer.json").write_text("{}")
    encoder = configure_encoder(directory)
    (directory / "model.onnx").write_text("other weights")
    embed_texts(TEXTS, encoder)
    assert load_calls[0].model.seen == TEXTS


def test_encoder_without_digests_works(load_calls):
    encoder = deserialize_encoder("some/name", serialize_encoder(EncoderConfig("some/name")))
    assert embed_texts(TEXTS, encoder).shape == (len(TEXTS), 24)


@pytest.mark.parametrize(
    "override",
    [{"encoder_revision": "../x"}, {"encoder_digests": {"shared": [], "weights": 1, "onnx": 1}}],
)
def test_invalid_saved_values_are_rejected(override):
    with pytest.raises(ValueError, match=r"encoder_(revision|digests) must be"):
        deserialize_encoder("static", serialize_encoder(configure_encoder("static")) | override)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("modules.json", [{"path": "", "type": "custom.Transformer"}]),
        ("dense/config.json", {"out_features": 2, "activation_function": "custom.function"}),
    ],
)
def test_custom_encoder_code_is_never_run(file, settings, load_calls):
    write_transformer(Path("local"))
    Path("local/dense").mkdir()
    Path("local", file).write_text(json.dumps(settings))
    values = serialize_encoder(EncoderConfig("local"))
    with pytest.raises(InputError, match="is custom code"):
        embed_texts(TEXTS, deserialize_encoder("local", values))
    assert load_calls == []


def test_missing_extra_error_has_the_install_command(monkeypatch, hub):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"pip install .*\[embeddings\]"):
        TopicModel(3, model="embedding", encoder="some/name").fit(TEXTS)


def test_default_transformer_runs_without_pytorch(english_files, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    model = TopicModel(3, model="embedding").fit(TEXTS)
    assert has_theme_topics(model)
    new = model.transform(["Astronauts flew to Mars", "Bake the cake slowly"]).argmax(1)
    assert new.tolist() == model.transform(TEXTS[:2]).argmax(1).tolist()
    encoder, dense = loader.load_encoder(configure_encoder("english")), "q.w," * 400
    chunks, _ = split_to_token_limit([dense], np.zeros(1, int), encoder, "")
    assert "".join(chunks) == dense
    assert max(map(len, encoder.tokenizer(chunks)["input_ids"])) <= encoder.max_seq_length == 256


def test_onnx_vectors_are_independent_of_the_batch(english_files):
    texts, encoder = ["Lost card", *TEXTS[:4], "Where is my refund?"], configure_encoder("english")
    expected = np.vstack([embed_texts([text], encoder) for text in texts])
    assert (embed_texts(texts, encoder._replace(n_jobs=3)) == expected).all()


def test_onnx_matches_sentence_transformers(english_files):
    library = pytest.importorskip("sentence_transformers")
    texts = ["Lost CARD, café 東京", "q.w," * 100, " ".join(TEXTS[:6])]
    try:
        english_files.find_weight_files()
    except OSError:
        pytest.skip("the PyTorch weights cannot be downloaded")
    reference = library.SentenceTransformer(str(english_files.directory), device="cpu")
    expected = embed_texts(texts, EncoderConfig(reference))
    np.testing.assert_allclose(
        embed_texts(texts, configure_encoder("english")), expected, atol=1e-5
    )

    # The same graph with other modules, in the files that the installed version writes.
    pooling, normalize = type(reference[1]), type(reference[2])
    modules = [reference[0], pooling(384, "cls"), normalize(), library.models.Dense(384, 16)]
    other = library.SentenceTransformer(
        modules=modules, prompts={"task": "Topic: "}, default_prompt_name="task", device="cpu"
    )
    other.max_seq_length = 64
    other.save("other", create_model_card=False)
    shutil.copy(english_files.find_graph_files()[0], "other/model.onnx")
    encoder = configure_encoder("other")
    assert isinstance(loader.load_encoder(encoder), OnnxEncoder)
    np.testing.assert_allclose(
        embed_texts(texts, encoder), embed_texts(texts, EncoderConfig(other)), atol=1e-5
    )

    other.prompts["Clustering"] = "Group by subject: "
    other.save("other", create_model_card=False)
    encoder = configure_encoder("other")
    expected = other.encode(texts[:1], prompt_name="Clustering", normalize_embeddings=True)
    for source in (encoder.source, other):
        actual = embed_texts(texts[:1], encoder._replace(source=source))
        np.testing.assert_allclose(actual, expected, atol=1e-5)
