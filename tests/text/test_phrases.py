"""Custom phrases, and the offsets of words and phrases in a text."""

import random
from collections import Counter

import numpy as np
import pytest

from topicmix import Counts, InputError, Vectorizer
from topicmix.cli.model_options import ModelOptions
from topicmix.results.options import RunOptions
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.vectorizer import get_vocabulary, restore_vectorizer
from topicmix.topics.word_topics import assign_word_topics


def count_words(documents, extra_phrases, **settings):
    """Return each word's count, and check that the fit and a restored copy agree."""
    vectorizer = Vectorizer(language="en", extra_phrases=extra_phrases, **settings)
    counts = vectorizer.fit_transform(documents)
    restored = restore_vectorizer(Vectorizer(), *serialize_vocabulary(get_vocabulary(vectorizer)))
    assert (restored.transform(documents) != counts).nnz == 0
    return dict(zip(vectorizer.words_, counts.sum(0).A1.tolist(), strict=True))


def test_phrase_may_contain_stop_words():
    text = "The Bank of  England, a bank in England, the bank. Of England"
    assert count_words([text], ["Bank of England"]) == {
        "bank of england": 1,
        "bank": 2,
        "england": 2,
    }
    assert count_words(["The Who sang"], ["the who"]) == {"the who": 1, "sang": 1}
    assert count_words(["tax cuts, tax cut"], ["tax cut"], stem=True) == {"tax cut": 2}


def test_phrases_equal_a_naive_search():
    rng, words = random.Random(0), ["aa", "bb", "cc", "dd"]
    lists = [rng.choices(words, k=rng.randint(0, 12)) for _ in range(300)]
    phrases = ["aa bb dd dd", "bb aa cc", "aa bb", "cc cc"]  # longest first
    expected = Counter()
    for tokens in lists:
        while tokens:
            matches = (p for p in phrases if tokens[: len(p.split())] == p.split())
            word = next(matches, tokens[0])
            expected[word] += 1
            tokens = tokens[len(word.split()) :]
    texts = [" ".join(tokens) for tokens in lists]
    assert (
        count_words(lists, phrases, max_df=1.0)
        == count_words(texts, phrases, max_df=1.0)
        == expected
    )


def test_custom_phrase_is_exempt_from_frequency_limits():
    texts = [f"red fox w{i % 5}" for i in range(40)] + ["blue hen"]
    assert count_words(texts, ["red fox", "blue hen"], max_words=2) == {
        "red fox": 40,
        "blue hen": 1,
    }


def test_stop_phrases_apply_first_and_bigrams_last():
    assert count_words(["red fox den"], ["fox den"], extra_stop_words=["red fox"]) == {"den": 1}
    texts = [f"w{i} x{i} {'old new york' if i % 2 else 'http error 503'}" for i in range(40)]
    expected = {"old": 20, "new york": 20, "http error": 20, "error 503": 20}
    assert count_words(texts, ["new york"], phrases=True) == expected


def test_absent_phrase_is_logged_and_an_update_can_add_it(caplog):
    vectorizer = Vectorizer(extra_phrases=["red fox", "blue hen"]).fit(["a red fox"])
    assert "Phrases that occur in no document: 'blue hen'." in caplog.text
    assert vectorizer.partial_fit(["a blue hen"]).words_.to_list() == ["red fox", "blue hen"]


@pytest.mark.parametrize(
    ("settings", "documents", "message"),
    [
        (
            {"extra_phrases": "red fox"},
            ["red fox"],
            "extra_phrases must be a list of strings, got 'red fox'",
        ),
        ({"phrases": ["red fox"]}, ["red fox"], "extra_phrases"),
        ({"extra_phrases": [("red", "fox")]}, ["red fox"], "must be strings"),
        ({"extra_phrases": ["red fox"]}, Counts([[1]], ["fox"]), "in order"),
        ({"stem": True, "lemmatize": True}, ["red fox"], "not both"),
    ],
)
def test_invalid_phrase_settings_raise(settings, documents, message):
    with pytest.raises(InputError, match=message):
        Vectorizer(**settings).fit(documents)


def test_the_command_line_reads_a_file_of_phrases(tmp_path):
    path = tmp_path / "phrases.txt"
    path.write_bytes("# Names\r\nbank of england\r\n".encode("utf-16"))
    options = ModelOptions(extra_phrases=path, language="en,de", lemmas=True)
    vectorizer = options.build_model(2, RunOptions()).vectorizer
    assert (vectorizer.extra_phrases, vectorizer.lemmatize) == (["bank of england"], True)
    assert options.files == [path]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Bank of England doesn't use C++ on COVID-19", "Bank of England|C++|COVID-19"),
        ("<b>Straße</b> ﬁsh cafe\u0301s 😀 ＷＩＤＥ", "Straße|ﬁsh|cafe\u0301s|ＷＩＤＥ"),
        ("東京の映画 학교에서 שָׁלוֹם", "東京|映画|학교|שָׁלוֹם"),
    ],
)
def test_word_offsets_refer_to_the_original_text(text, expected):
    vectorizer = Vectorizer(language="en", extra_phrases=["bank of england"]).fit([text])
    probabilities = np.ones((1, len(vectorizer.words_)))
    _, words = assign_word_topics(["", text], np.ones((2, 1)), probabilities, vectorizer)
    assert "|".join(text[word.start : word.end] for word in words) == expected
    assert sorted(word.word for word in words) == vectorizer.words_.to_list()
