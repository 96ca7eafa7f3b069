import pickle

import numpy as np
import pytest

from topicmix.features.encoders import StopWordFilter


@pytest.mark.parametrize(
    ("entries", "text", "remainder"),
    [
        (["united"], "@United, the reunited team", "the reunited team"),
        (["@united"], "thanks @united!", "thanks"),
        (["acme"], "Acme’s card/acme/fee", "card/ /fee"),
        (["new york"], "New  York is new. York is old", "is new. York is old"),
        (["St. Louis"], "St Louis or st. louis", "or"),
        (["don't"], "Don’t go, Don", "go, Don"),
        (["c++"], "C++ and C", "and C"),
        (["café"], "CAFE\u0301 noir", "noir"),
        (["東京"], "東京のロケット", "のロケット"),
        (["", " "], "as it  was", "as it was"),
    ],
)
def test_filter_text_removes_entries(entries, text, remainder):
    assert StopWordFilter(entries).filter_text(text) == remainder


def test_stemming_removes_every_form():
    stop_words = pickle.loads(pickle.dumps(StopWordFilter(["flight"], "en")))
    assert stop_words.filter_text("Flights were late") == "were late"


def test_random_phrases_are_removed_wherever_they_occur():
    rng, words = np.random.default_rng(0), ["aa", "bb", "cc", "dd"]
    for _ in range(200):
        phrases = [rng.choice(words, rng.integers(1, 4)).tolist() for _ in range(2)]
        text = rng.choice(words, 12).tolist()
        expected = list(text)
        for phrase in phrases:
            for start in range(len(text)):
                if text[start : start + len(phrase)] == phrase:
                    expected[start : start + len(phrase)] = [""] * len(phrase)
        remainder = StopWordFilter(map(" ".join, phrases)).filter_text(" ".join(text))
        assert remainder.split() == " ".join(expected).split()
