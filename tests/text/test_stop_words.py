"""Custom stop words and stop phrases, and the parsing of their files."""

import random
from collections import Counter

import pytest

from topicmix import Counts, InputError, Vectorizer
from topicmix.text.stop_words import parse_stop_words


def count_words(documents, stop_words, **settings):
    """Return each remaining word's count, and check that the fit and `transform` agree."""
    vectorizer = Vectorizer(language="en", extra_stop_words=stop_words, max_df=1.0, **settings)
    counts = vectorizer.fit_transform(documents)
    assert (vectorizer.transform(documents) != counts).nnz == 0
    return dict(zip(vectorizer.words_, counts.sum(0).A1.tolist(), strict=True))


@pytest.mark.parametrize(
    ("entry", "text", "expected"),
    [
        (
            "united states",
            "The United  States; united teams, red states",
            "united teams red states",
        ),
        ("united states", "united states, united. States", "united states"),
        ("Bank of America", "bank of america, bank in America", "bank america"),
        ("of course", "of course golf course", "golf course"),
        ("mr.", "Mr. Smith, mr Jones", "smith jones"),
        ("St. Louis", "St. Louis, St Louis, king Louis", "king louis"),
        ("U.S. Army", "U.S. Army, red army", "red army"),
        ("vitamin c", "vitamin C pills, vitamin D, vitamin.", "pills vitamin vitamin"),
        ("covid-19", "COVID-19, long covid", "long covid"),
        ("ＣＡＦÉ", "café tea", "tea"),
        ("東京大学", "東京大学と京都の大学", "京都 大学"),
        ("bla bla", "bla bla bla, bla west", "bla west"),
        ("years", "year years", "year"),
    ],
)
def test_entry_removes_only_its_token_sequence(entry, text, expected, caplog):
    assert count_words([text], [entry]) == Counter(expected.split())
    assert not caplog.text


def test_stop_phrases_equal_a_naive_search():
    rng, words = random.Random(0), ["aa", "bb", "cc", "dd"]
    lists = [rng.choices(words, k=rng.randint(0, 12)) for _ in range(300)]
    phrases = [["aa", "bb"], ["bb", "aa", "cc"], ["cc", "cc"], ["aa", "bb", "dd", "dd"]]
    expected = Counter()
    for tokens in lists:
        removed = set()
        for phrase in phrases:
            for start in range(len(tokens)):
                if tokens[start : start + len(phrase)] == phrase:
                    removed.update(range(start, start + len(phrase)))
        expected.update(token for index, token in enumerate(tokens) if index not in removed)
    entries, texts = list(map(" ".join, phrases)), list(map(" ".join, lists))
    assert count_words(lists, entries) == count_words(texts, entries) == expected
    for tokenizer in r"\w+", str.split:
        assert count_words(texts, entries, tokenizer=tokenizer) == expected


def test_a_phrase_may_be_one_token(caplog):
    tokens = ["United States", "united", "apple", "@apple", "mr", "states"]
    for documents in [tokens], Counts([[1] * 6], tokens):
        actual = count_words(documents, ["united states", "@apple", "Mr."])
        assert actual == {"united": 1, "states": 1, "apple": 1}
    assert not caplog.text


def test_entries_use_the_custom_tokenizer():
    assert count_words(["#tag tag"], ["#tag"], tokenizer=r"#?\w+") == {"tag": 1}
    actual = count_words(["vitamin pills"], ["vitamin c"], tokenizer=r"\w\w+")
    assert actual == {"vitamin": 1, "pills": 1}

    def lemmatize(text):
        return [word.removesuffix("s") for word in text.split()]

    assert count_words(["Cat cats hens"], ["cats"], tokenizer=lemmatize) == {"hen": 1}


def test_stemming_removes_every_form_of_a_custom_stop_word():
    assert count_words(["year years fox"], ["years"], stem=True) == {"fox": 1}
    assert count_words([["YEAR", "fox"]], ["years"], stem=True) == {"fox": 1}
    assert count_words(["tax cuts, tax cut, taxes"], ["tax cut"], stem=True) == {"taxes": 1}
    assert count_words(["being beings"], [], stem=True) == {
        "beings": 1
    }  # built-in lists are not stemmed


def test_a_stop_phrase_is_not_learned_as_a_phrase():
    texts = [f"w{i} x{i} {'new york' if i % 2 else 'las vegas'}" for i in range(40)]
    assert count_words(texts, ["new york"], phrases=True) == {"las vegas": 20}


def test_a_phrase_that_never_occurs_is_reported(caplog):
    count_words(["red fox, blue hen"], ["red fox", "fox hen", "zebra", "you're"])
    assert "occur in no document: 'fox hen'. " in caplog.text
    assert "line of its own" in caplog.text


def test_stop_words_must_be_strings():
    with pytest.raises(InputError, match="must be strings"):
        count_words(["red fox"], ["red", 7])


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("", ""),
        ("united states", "united states"),
        ("\ufeffmr.\r\n\r\n# names\r\nunited  states \r\nc#\r\n", "mr.|united states|c#"),
        ("red, new york;blue\tfox,,", "red|new york|blue|fox"),
        ('"washington, d.c.", "#tag"\n“new york”', "washington, d.c.|#tag|new york"),
        ("'red', 'new york', it's, 'tis, dogs'", "red|new york|it's|'tis|dogs'"),
        ('"red" "new york"', "red|new york"),
        ('"united states of america"', "united states of america"),
        ("united states of america\nmr.", "united states of america|mr."),
        ("red fox hen", "red|fox|hen"),
        ("a b c d e f\ng h", "a|b|c|d|e|f|g|h"),
        (
            "mr\nmrs\nthis message was sent from my phone",
            "mr|mrs|this message was sent from my phone",
        ),
        ("的，我们、他们", "的|我们|他们"),
    ],
)
def test_parse_stop_words_splits_entries(text, entries):
    assert "|".join(parse_stop_words(text)) == entries


def test_short_single_line_logs_a_warning(caplog):
    parse_stop_words("red fox hen owl cat dog")
    assert not caplog.text
    assert parse_stop_words("new york times") == ["new", "york", "times"]
    assert "in quotes" in caplog.text
