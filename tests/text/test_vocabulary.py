"""Document frequencies of rare words, accumulated across the batches of `partial_fit`."""

import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest

from topicmix import Vectorizer
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.vectorizer import get_vocabulary
from topicmix.text.vocabulary import hash_keys


def make_zipf_texts(n_docs):
    rng = np.random.default_rng(0)
    return [" ".join(f"w{n}" for n in rng.zipf(1.3, 12) % 3000 + 1) for _ in range(n_docs)]


def fit_in_batches(texts, batch_size, **settings):
    vectorizer = Vectorizer(language="en", max_df=1.0, **settings)
    for start in range(0, len(texts), batch_size):
        vectorizer.partial_fit(texts[start : start + batch_size])
    return vectorizer


def test_updates_equal_a_naive_count():
    texts, totals, expected = make_zipf_texts(600), Counter(), []
    for start in range(0, 600, 30):
        totals.update(word for text in texts[start : start + 30] for word in set(text.split()))
        expected += sorted(w for w, n in totals.items() if n >= 4 and w not in expected)
    assert fit_in_batches(texts, 30, min_df=4).words_.to_list() == expected
    assert sorted(expected) == fit_in_batches(texts, 600, min_df=4).words_.to_list()


def test_small_batches_give_the_vocabulary_of_one_fit():
    texts = make_zipf_texts(200)
    vectorizer = fit_in_batches(texts[:50], 50)
    for start in range(50, 200, 5):
        vectorizer.partial_fit(texts[start : start + 5])
    assert set(vectorizer.words_) == set(fit_in_batches(texts, 200).words_)


@pytest.mark.parametrize("min_df", ["auto", 0.01])
def test_new_word_needs_two_documents_of_a_batch(min_df):
    vectorizer = fit_in_batches(make_zipf_texts(2000), 2000, min_df=min_df)
    vectorizer.partial_fit(["quasar jones", "quasar"])
    assert vectorizer.words_[-1] == "quasar"
    assert "jones" not in vectorizer.words_.to_list()


def test_accumulated_words_do_not_exceed_max_words():
    vectorizer = fit_in_batches(make_zipf_texts(100), 100, max_words=10)
    for text in make_zipf_texts(10):
        vectorizer.partial_fit([text])
    assert len(vectorizer.words_) == 10


def test_rare_words_are_not_stored_as_text():
    vectorizer = fit_in_batches([*make_zipf_texts(50), "annabel"], 51).partial_fit(["zebedee"])
    saved = pickle.dumps([serialize_vocabulary(get_vocabulary(vectorizer)), vectorizer])
    assert b"annabel" not in saved
    assert b"zebedee" not in saved
    vectorizer.partial_fit(["zebedee annabel"])
    assert vectorizer.words_[-2:].to_list() == ["annabel", "zebedee"]


def test_full_table_keeps_the_most_frequent_and_most_recent(monkeypatch):
    monkeypatch.setattr("topicmix.text.vocabulary.MAX_RARE_WORDS", 20)
    texts = ["fox"] * 3 + ["twice"] * 2 + [f"once{i}" for i in range(100)]
    vectorizer = fit_in_batches(texts, len(texts), min_df=3)
    assert len(serialize_vocabulary(get_vocabulary(vectorizer))[1]["rare_hashes"]) == 20
    for text in ["twice late", "late", "late"]:
        vectorizer.partial_fit([text])
    assert vectorizer.words_.to_list() == ["fox", "twice", "late"]


def test_rare_words_are_independent_of_partitions_and_threads(monkeypatch):
    monkeypatch.setattr("topicmix.text.vocabulary.MAX_RARE_WORDS", 100)
    texts = make_zipf_texts(600)
    expected = serialize_vocabulary(get_vocabulary(fit_in_batches(texts, 200, n_jobs=1)))
    monkeypatch.setattr("topicmix.text.partitions._MIN_PARTITION_BYTES", 1000)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 3000)
    actual = serialize_vocabulary(get_vocabulary(fit_in_batches(texts, 200, n_jobs=3)))
    assert actual[0] == expected[0]
    np.testing.assert_equal(actual[1], expected[1])


def test_key_hash_is_stable():
    """Model files contain these hashes."""

    def compute_reference_hash(key):
        multiplier, state = 0x9E3779B97F4A7C15, len(key.encode())
        for byte in key.encode():
            state = (state ^ byte) * multiplier % 2**64
            state ^= state >> 29
        return state * multiplier % 2**64 >> 32

    keys = ["fox", "", "new york", "東京", "a" * 40]
    assert hash_keys(pl.Series(keys)).tolist() == [compute_reference_hash(key) for key in keys]
