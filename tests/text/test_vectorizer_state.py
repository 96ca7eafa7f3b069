"""A fitted vectorizer after a fork, among threads, and after saving or a change of settings."""

import copy
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import make_themed_texts

from topicmix import Vectorizer
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.vectorizer import get_vocabulary, restore_vectorizer
from topicmix.text.vocabulary import count_vocabulary_words

FORK_SCRIPT = """
import faulthandler, multiprocessing, threading
import numpy as np, pandas as pd, polars as pl, pyarrow as pa
from topicmix import Counts, Vectorizer
from topicmix.execution.local import LocalExecutor
from topicmix.text import partitions
from topicmix.text.documents import require_texts, to_documents
from topicmix.text.markup import strip_markup_from_series
from topicmix.text.passages import split_passages
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.vectorizer import count_partition_words, get_vocabulary, restore_vectorizer

texts = ["<b>New York</b> foxes &amp; hens", None, "東京の映画 www.a.org United States", "red fox"]
lists = [text and text.split() for text in texts]
corpus = [f"w{i} x{i % 7} {text or ''}" for i, text in enumerate(texts * 10)]
entered, release = threading.Event(), threading.Event()

def split(text):
    if text == "wait":
        entered.set()
        release.wait()
    return text.split()

vectorizers = [
    Vectorizer(**{"language": "en", "n_jobs": 2, **settings}).fit(corpus)
    for settings in [
        {},
        {"stem": True, "phrases": True, "extra_stop_words": ["united states", "hen"]},
        {"language": "en,tr", "extra_phrases": ["red fox"]},
        {"tokenizer": r"\\w+"},
        {"tokenizer": r"\\w+ \\w+"},
        {"tokenizer": split},
    ]
]

def compute_results():
    results = []
    forms = [texts, pd.Series(texts), pd.Series(texts, dtype="category"), pl.Series(texts)]
    forms += [pl.Series(texts, dtype=pl.Categorical), pa.chunked_array([texts[:1], texts[1:]])]
    forms += [lists, pl.Series(lists), pa.array(lists), Counts([[1, 2], [0, 3]], ["fox", "red"])]
    for form in forms:
        documents = to_documents(form)
        partitioned = partitions.partition_documents(form, LocalExecutor(2))
        results += [partitions.estimate_document_sizes(documents).tolist()]
        results += [partitions.compute_checksum(partitioned)]
        results += [partitions.compute_fingerprint(documents)]
        for vectorizer in vectorizers:
            counts = count_partition_words(documents, vectorizer)
            results += [counts.matrix.toarray().tolist(), counts.unknown_counts.tolist()]
            results += [vectorizer.transform(form).toarray().tolist()]
    column = require_texts(to_documents(texts), "Passages")
    results += [split_passages(column, 2)[0].to_list(), strip_markup_from_series(column).to_list()]
    results += [vectorizers[1].transform(texts * 6000).sum()]  # several partitions, on threads
    state = serialize_vocabulary(get_vocabulary(vectorizers[3]))
    restored = restore_vectorizer(Vectorizer(), *state)
    return [*results, restored.transform(texts).toarray().tolist()]

def run_in_child():
    faulthandler.dump_traceback_later(30, exit=True)
    return compute_results()

expected = compute_results()
threading.Thread(target=vectorizers[-1].transform, args=(["wait"],), daemon=True).start()
entered.wait()  # The fork occurs while another thread is inside the tokenizer function.
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(run_in_child).get(timeout=40) == expected
release.set()
print("same")
"""

TEXTS = [
    f"{text} new york years the united states id{i}" for i, text in enumerate(make_themed_texts(60))
]
TEXTS = [text if i % 3 else text.partition(" new")[0] for i, text in enumerate(TEXTS)]
BATCH = ["Rockets of the United States in a year, id1 quasar", "united quasars in New York"]


def make_fitted_vectorizer():
    stop_words = ["united states", "years"]
    return Vectorizer(stem=True, phrases=True, extra_stop_words=stop_words).fit(TEXTS)


def get_state(vectorizer):
    values, arrays = serialize_vocabulary(get_vocabulary(vectorizer))
    return json.dumps(values), {name: array.tolist() for name, array in arrays.items()}


def transform_batch(vectorizer):
    return vectorizer.transform(BATCH).toarray().tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform has no os.fork.")
def test_counting_works_in_a_forked_child():
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}
    command = [sys.executable, "-X", "utf8", "-c", FORK_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert process.stdout == "same\n", process.stderr


def test_transform_during_an_update_uses_the_old_or_the_new_vocabulary():
    batches = [[f"novel{i} {text}" for text in TEXTS[:3]] for i in range(25)]
    texts = [" ".join(f"novel{i}" for i in range(25)), *BATCH]
    vectorizer = make_fitted_vectorizer()
    sequential = copy.copy(vectorizer)
    expected = [sequential.transform(texts).toarray().tolist()]
    for batch in batches:
        expected.append(sequential.partial_fit(batch).transform(texts).toarray().tolist())
    with ThreadPoolExecutor(1) as pool:
        updates = pool.submit(lambda: [vectorizer.partial_fit(batch) for batch in batches])
        while not updates.done():
            assert vectorizer.transform(texts).toarray().tolist() in expected
    assert updates.result()[-1].transform(texts).toarray().tolist() == expected[-1]


def test_update_during_a_transform_does_not_affect_later_partitions(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions._MIN_PARTITION_BYTES", 100)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 100)
    vectorizer = Vectorizer(n_jobs=1).fit(TEXTS)
    expected = vectorizer.transform(TEXTS)

    def count_and_update(documents, vocabulary):
        vectorizer.partial_fit(BATCH * 2)
        return count_vocabulary_words(documents, vocabulary)

    monkeypatch.setattr("topicmix.text.vectorizer.count_vocabulary_words", count_and_update)
    assert (vectorizer.transform(TEXTS[:4]) != expected[:4]).nnz == 0
    assert len(vectorizer.words_) > expected.shape[1]


def test_updating_a_copy_does_not_change_the_original():
    original = make_fitted_vectorizer()
    before, words = get_state(original), original.words_.to_list()
    assert "quasar" in copy.copy(original).partial_fit(BATCH).words_.to_list()
    assert get_state(original) == before
    assert original.words_.to_list() == words


def test_new_settings_apply_at_the_next_fit():
    changed, unchanged = make_fitted_vectorizer(), make_fitted_vectorizer()
    changed.set_params(stem=False, phrases=False, tokenizer=r"\w", min_df=1, extra_stop_words=[])
    assert transform_batch(changed) == transform_batch(unchanged)
    saved = serialize_vocabulary(get_vocabulary(changed))
    restored = restore_vectorizer(Vectorizer(**changed.get_params()), *saved)
    unchanged.partial_fit(BATCH)
    for vectorizer in changed, restored:
        assert get_state(vectorizer.partial_fit(BATCH)) == get_state(unchanged)
    assert set(changed.set_params(max_df=1.0).fit(TEXTS).words_.str.len_chars()) == {1}


def test_saving_and_pickling_preserve_the_state():
    original = make_fitted_vectorizer()
    values, arrays = serialize_vocabulary(get_vocabulary(original))
    copies = [
        restore_vectorizer(Vectorizer(), json.loads(json.dumps(values)), arrays),
        pickle.loads(pickle.dumps(original)),
    ]
    before, after = transform_batch(original), get_state(original.partial_fit(BATCH))
    for vectorizer in copies:
        assert transform_batch(vectorizer) == before
        assert get_state(vectorizer.partial_fit(BATCH)) == after
        assert "id1" in vectorizer.words_.to_list()


def test_restoring_requires_the_tokenizer_function():
    saved = serialize_vocabulary(get_vocabulary(Vectorizer(tokenizer=str.split).fit(["Red fox"])))
    restored = restore_vectorizer(Vectorizer(tokenizer=str.split), *saved)
    assert restored.transform(["Red red"]).sum() == 1
    with pytest.raises(ValueError, match="tokenizer function"):
        restore_vectorizer(Vectorizer(), *saved)
