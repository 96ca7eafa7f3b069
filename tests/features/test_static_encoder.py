"""Static encoders: the built-in one, and those in local directories."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file, save_file
from samples import has_theme_topics, make_themed_texts
from tokenizers import Tokenizer, models, pre_tokenizers

from topicmix import InputError, TopicModel, load
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import ignore_progress
from topicmix.features import embedding_cache
from topicmix.features.encoders import (
    StopWordFilter,
    configure_encoder,
    deserialize_encoder,
    embed_texts,
    serialize_encoder,
    static,
)
from topicmix.features.encoders.files import find_built_in_files

TEXTS = make_themed_texts()
WORDS = ["[UNK]", *sorted({word for text in TEXTS for word in text.split()})]


def make_random_texts(count):
    rng = np.random.default_rng(0)
    parts = [*"abcdeXYZ019.,'-(é東京ж🙂ก", "the", "Card", "ing", "http://", " ", " ", " ", "\n"]
    return ["a" + "".join(rng.choice(parts, rng.integers(60))) for _ in range(count)]


def to_unit(vector):
    return vector / np.linalg.norm(vector)


def test_vector_is_the_mean_of_the_token_vectors():
    tokenizer_file, table_file = find_built_in_files()
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    table = load_file(table_file)["embedding.weight"].astype(float)
    texts = [*make_random_texts(300), " ".join(TEXTS * 5), "x" * 5000]
    for text, vector in zip(texts, embed_texts(texts, configure_encoder("static")), strict=True):
        tokens = tokenizer.encode(" ".join(text.lower().split()), add_special_tokens=False).ids
        np.testing.assert_allclose(vector, to_unit(table[tokens].mean(axis=0)), atol=1e-6)


def test_markup_case_and_whitespace_do_not_affect_the_vector():
    texts = ["lost card & fee", "<p>Lost\xa0 CARD &amp;\r\nfee</p>", "\ufeffＬost card & fee "]
    clean, *others = embed_texts(texts, configure_encoder("static"))
    assert (others == clean).all()


def test_blank_texts_get_zeros_and_unknown_scripts_a_vector():
    encoder = configure_encoder("static")
    vectors = embed_texts(["", " \n", "<br>", "ᚠᚢᚦ ལྷ་ས \0 \U0010ffff"], encoder)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([0, 0, 0, 1])
    assert embed_texts([], encoder).shape == (0, 256)


def test_vectors_are_independent_of_batches_and_threads(monkeypatch):
    monkeypatch.setattr(static, "_MAX_CACHED_WORDS", 20)  # Threads then clear the cache often.
    texts, encoder = [text + "q" for text in make_random_texts(400)], configure_encoder("static")
    with ThreadPoolExecutor(4) as pool:
        expected = np.vstack(list(pool.map(lambda text: embed_texts([text], encoder), texts)))
    assert (embed_texts(texts, pickle.loads(pickle.dumps(encoder))) == expected).all()
    documents = Partitioned.from_value(pl.Series(texts), LocalExecutor(3)).repartition(
        range(0, 401, 20)
    )
    vectors = embedding_cache.embed_corpus(documents, encoder, ignore_progress, should_cache=True)
    assert len(vectors.items) > 10
    assert (vectors.to_memory() == expected).all()
    assert not Path(os.environ["TOPICMIX_CACHE"]).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_encoder_is_silent_imports_no_heavy_library_and_works_after_a_fork():
    script = """if True:
        import os, sys
        from topicmix.features.encoders import configure_encoder, embed_texts
        encoder = configure_encoder("static")
        first = embed_texts(["a lost card"] * 5000, encoder)[0]
        if not os.fork():
            os._exit(int((embed_texts(["a lost card", "new words"], encoder)[0] != first).any()))
        assert os.wait()[1] == 0
        assert not {"wordllama", "torch", "huggingface_hub"} & set(sys.modules)
    """
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (child.returncode, child.stdout, child.stderr) == (0, "", "")


def test_model_file_records_the_encoder_digest():
    Path("static").mkdir()  # Many projects have a directory of this name.
    model = TopicModel(3, model="embedding", encoder="static").fit(TEXTS)
    assert has_theme_topics(model)
    model.save("m")
    assert (load("m").transform(TEXTS) == model.transform(TEXTS)).all()
    with zipfile.ZipFile("m") as old, zipfile.ZipFile("other", "w") as new:
        values = json.loads(old.read("model.json"))
        values["encoder_digests"]["weights"] = "0" * 64
        for name in old.namelist():
            new.writestr(name, json.dumps(values) if name == "model.json" else old.read(name))
    with pytest.raises(InputError, match="differ from the saved digest"):
        load("other").transform(TEXTS)


def test_stop_words_are_removed_and_serialized():
    encoder = configure_encoder("static", StopWordFilter(["acme", "kind regards"]))
    restored = deserialize_encoder("static", json.loads(json.dumps(serialize_encoder(encoder))))
    expected = embed_texts(["a kind of card", ""], configure_encoder("static"))
    for config in (encoder, restored):
        assert (
            embed_texts(["@Acme a kind of card <b>Kind</b> regards", "ACME!"], config) == expected
        ).all()


def write_static_encoder(tensors, layout="model2vec"):
    directory = Path("table")
    module_directory = directory if layout == "model2vec" else directory / "0_StaticEmbedding"
    module_directory.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=50, pad_id=1)
    tokenizer.save(str(module_directory / "tokenizer.json"))
    save_file(tensors, module_directory / "model.safetensors")
    if layout == "model2vec":
        (directory / "config.json").write_text('{"model_type": "model2vec", "normalize": true}')
    else:
        module = {
            "path": module_directory.name,
            "type": "sentence_transformers.models.StaticEmbedding",
        }
        (directory / "modules.json").write_text(json.dumps([module]))
    return directory


def make_random_table(seed=0):
    return np.random.default_rng(seed).normal(size=(len(WORDS), 8)).astype(np.float32)


@pytest.mark.parametrize("layout", ["model2vec", "sentence-transformers"])
def test_static_directory_embeds_texts_without_truncation(layout):
    table = make_random_table()
    directory = write_static_encoder(
        {"embeddings" if layout == "model2vec" else "embedding.weight": table}, layout
    )
    text = " ".join(TEXTS)
    rows = [WORDS.index(word) for word in text.split()]
    rows += [] if layout == "model2vec" else [0]  # Only model2vec skips unknown words.
    encoder = configure_encoder(directory)
    assert encoder.is_static
    expected = [to_unit(table[rows].mean(axis=0)), np.zeros(8)]
    np.testing.assert_allclose(embed_texts([text + " unheard", " "], encoder), expected, atol=1e-5)


def test_model2vec_mapping_and_weights_are_applied():
    rng = np.random.default_rng(0)
    table = rng.integers(-127, 128, (5, 8), np.int8)
    mapping, weights = rng.integers(5, size=len(WORDS)), rng.random(len(WORDS))
    directory = write_static_encoder({"embeddings": table, "mapping": mapping, "weights": weights})
    expected = sum(table[mapping[i]] * weights[i] for i in (3, 4, 4))
    actual = embed_texts([f"{WORDS[3]} {WORDS[4]} {WORDS[4]}"], configure_encoder(directory))
    np.testing.assert_allclose(actual[0], to_unit(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("table", "cause"),
    [(make_random_table()[:-1], "a row for each"), (make_random_table() * np.nan, "NaN")],
)
def test_invalid_table_is_rejected(table, cause):
    with pytest.raises(InputError, match=f"could not be loaded.*{cause}"):
        embed_texts(TEXTS, configure_encoder(write_static_encoder({"embeddings": table})))


def test_encoder_directory_can_move_but_not_change():
    model = TopicModel(
        3, model="embedding", encoder=write_static_encoder({"embeddings": make_random_table()})
    )
    expected = model.fit(TEXTS).transform(TEXTS)
    model.save("m")
    Path("table").rename("moved")
    assert (load("m", encoder="moved").transform(TEXTS) == expected).all()
    write_static_encoder({"embeddings": make_random_table(seed=1)}).rename("trained")
    for other in ("trained", "static"):
        with pytest.raises(InputError, match="differ from the saved digest"):
            load("m", encoder=other).transform(TEXTS)


def test_new_configuration_reads_the_changed_weights():
    vectors = [
        embed_texts(
            [WORDS[1]],
            configure_encoder(write_static_encoder({"embeddings": make_random_table(seed)})),
        )[0]
        for seed in (0, 1)
    ]
    np.testing.assert_allclose(
        vectors, [to_unit(make_random_table(s)[1]) for s in (0, 1)], atol=1e-6
    )
