"""`Vectorizer` on each form of input: tokens, stop words, filters, passages and errors."""

import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import make_themed_texts

from topicmix import Counts, InputError, Vectorizer
from topicmix.kernels.cpu.tokenizer import expand_chunks, split_chunks
from topicmix.text.passages import split_passages


def find_words(text, **settings):
    vectorizer = Vectorizer(**{"language": "en", "stop_words": None, **settings})
    counts = vectorizer.fit_transform([text])
    return set(vectorizer.words_.gather(counts.indices))


@pytest.mark.parametrize("seed", range(5))
def test_chunk_kernels_equal_python(seed):
    rng = np.random.default_rng(seed)
    texts = [
        "".join(rng.choice(list("abé  \n"), n, p=[0.4, 0.3, 0.1, 0.1, 0.05, 0.05])).encode()
        for n in rng.integers(0, 400, 40)
    ]
    data = np.frombuffer(b"".join(texts), np.uint8)
    indptr, ids, distinct = split_chunks(data, np.cumsum(list(map(len, texts))))
    chunks = distinct.tobytes().split()
    assert len(set(chunks)) == len(chunks)
    assert [[chunks[i] for i in row] for row in np.split(ids, indptr[1:-1])] == [
        t.split() for t in texts
    ]
    spans = np.cumsum([0, *map(len, chunks)])
    term_ids = np.array([*b"".join(chunks), 0, 0], np.uint32)
    indptr, ids = expand_chunks(indptr, ids, spans, term_ids)
    assert [bytes(row.tolist()) for row in np.split(ids, indptr[1:-1])] == [
        b"".join(t.split()) for t in texts
    ]


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_counts_equal_python_for_any_threads(n_jobs):
    texts = [text if i % 7 else "" for i, text in enumerate(make_themed_texts(6000, 40))]
    vectorizer = Vectorizer(n_jobs=n_jobs)
    counts = vectorizer.fit_transform(texts)
    vocabulary = vectorizer.words_.to_list()
    assert vocabulary == sorted(set(" ".join(texts).split()))
    assert counts.toarray().tolist() == [
        [c[w] for w in vocabulary] for c in (Counter(t.split()) for t in texts)
    ]
    assert (vectorizer.transform(texts) != counts).nnz == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("L'été, à NOËL: cœur-brisé", "été noël cœur brisé"),
        (
            unicodedata.normalize("NFD", "déjà Straße") + " ＷＩＤＥ hy\xadphen no\xa0break",
            "déjà straße wide hyphen no break",
        ),
        ("भारत की राजधानी दिल्ली", "भारत की राजधानी दिल्ली"),
        ("我喜欢猫和音乐", "我 喜欢 猫 和 音乐"),
        ("東京で新しい映画を", "東京 新しい 映画"),
        ("น้ำและอาหาร", "น้ำ และ อาหาร"),
        ("İstanbul п’ять", "istanbul п'ять"),
        ("C++ and C# on x11 in 1999, 3rd; doesn’t", "c++ and c# on x11 in"),
        (
            "see https://a.org/b?c=d www.site.de/page first.last@example.co.uk example.com/path ok",
            "see ok",
        ),
        (
            '<p class="big">caf&eacute;<br/>tea &amp; <script>var x</script><!-- no --></p>',
            "café tea",
        ),
        (
            "List<String> if aa <bb and cc> dd \x1b[31mred\x1b[0m",
            "list string if aa bb and cc dd red",
        ),
    ],
)
def test_built_in_tokenizer_finds_the_expected_words(text, expected):
    assert find_words(text) == set(expected.split())


@pytest.mark.parametrize(
    ("text", "language", "stop_word", "content_word"),
    [
        ("The computer and the research are in a new system", "en", "the", "computer"),
        (
            "Die Regierung hat sich mit den Ländern auf einen Haushalt geeinigt",
            "de",
            "sich",
            "haushalt",
        ),
        (
            "Les enfants sont dans le jardin avec leurs cousins pendant les vacances",
            "fr",
            "dans",
            "jardin",
        ),
        ("我们在北京的大学学习经济和历史，他们也在这里", "zh", "的", "北京"),
        ("これは東京で公開された新しい映画について書いた記事です", "ja", "について", "映画"),
        ("pizza pasta espresso data casa", "it", None, "pizza"),
        ("hibernate query linq oracle", "en", None, "query"),
    ],
)
def test_detected_language_selects_the_stop_words(text, language, stop_word, content_word):
    vectorizer = Vectorizer().fit([text])
    assert stop_word is None or vectorizer.language_ == language
    assert stop_word not in vectorizer.words_.to_list()
    assert content_word in vectorizer.words_


def test_custom_stop_words_and_tokenizers_are_applied():
    assert find_words("The Rocket flew", stop_words="auto", extra_stop_words=["ROCKET"]) == {"flew"}
    assert find_words("The Rocket flew", stop_words=["flew"]) == {"the", "rocket"}
    assert find_words("#Tag a-b", tokenizer=r"#\w+|\w-\w") == {"#tag", "a-b"}
    assert find_words("New York;X", tokenizer=lambda text: text.split(";")) == {"New York", "X"}


def test_stems_display_their_most_frequent_form():
    vectorizer = Vectorizer(stem=True, language="en").fit(["running running runs", "the cats"])
    assert vectorizer.words_.to_list() == ["cats", "running"]
    assert vectorizer.transform(["run cat cat"]).toarray().tolist() == [[2, 1]]


def test_phrases_need_adjacent_words():
    texts = [
        f"{text} new york" if i % 4 == 0 else text for i, text in enumerate(make_themed_texts(200))
    ]
    vectorizer = Vectorizer(phrases=True).fit(texts)
    assert [word for word in vectorizer.words_ if " " in word] == ["new york"]
    new_texts = ["New  York, new york", "new. York", "new and york", "new", "york"]
    column = vectorizer.words_.index_of("new york")
    assert vectorizer.transform(new_texts)[:, column].toarray().ravel().tolist() == [2, 0, 0, 0, 0]


def test_frequency_filters_limit_the_vocabulary():
    texts = [f"{text} common only{i}" for i, text in enumerate(make_themed_texts())]
    assert len(Vectorizer().fit(texts).words_) == 30
    assert len(Vectorizer(min_df=1, max_df=1.0).fit(texts).words_) == 121
    assert len(Vectorizer(max_words=7).fit(texts).words_) == 7


def test_every_form_of_column_gives_the_same_counts():
    texts = ["red fox", None, "", "fox fox hen"]
    lists = [text.split() if text is not None else None for text in texts]
    forms = [
        texts,
        iter(texts),
        np.array(texts, object),
        pd.Series(texts, index=[9, 3, 1, 0]),
        pd.Series(texts, dtype="string"),
        pd.Series(texts, dtype="category"),
        pl.Series(texts),
        pa.chunked_array([texts[:2], texts[2:]]),
        lists,
        pl.Series(lists),
        Counts([[1, 1, 0], [0, 0, 0], [0, 0, 0], [0, 2, 1]], ["red", "fox", "hen"]),
        Counts.from_gensim(
            [[(7, 1), (2, 1)], [], [], [(2, 2), (0, 1)]], {7: "red", 2: "fox", 0: "hen"}
        ),
    ]
    for form in forms:
        counts = Vectorizer(language="en").fit_transform(form)
        assert counts.toarray().tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0], [2, 1, 0]]


def test_unknown_tokens_are_counted():
    result = Vectorizer().fit(make_themed_texts()).count(["the rocket zebra zebra", ""])
    assert (result.matrix.sum(), result.ignored) == (1, 2)


def test_passages_preserve_the_whole_text():
    texts = ["", "Short one.", "Seven words stand in this short sentence. " * 40, "猫" * 500]
    passages, rows = split_passages(pl.Series(texts), 50)
    assert np.bincount(rows).tolist() == [1, 1, 6, 5]
    assert "".join("".join(passages).split()) == "".join("".join(texts).split())
    assert passages.filter(rows == 2).str.ends_with(".").all()


@pytest.mark.parametrize(
    ("settings", "documents", "message"),
    [
        ({}, [], "no documents"),
        ({}, ["", "the and", "12"], "No document has a word"),
        ({}, ["echo"] * 50, "No word is left"),
        ({}, "one text", "list of documents"),
        ({}, [b"bytes"], "got bytes"),
        ({}, pd.DataFrame({"text": ["a"]}), "one column"),
        ({}, [[(0, 1)]], "from_gensim"),
        ({"language": "klingon"}, ["a"], "klingon"),
        ({"stop_words": "english"}, ["a"], "stop_words must be a list of strings, got 'english'"),
        ({"tokenizer": "("}, ["a"], "regular expression"),
        ({"max_df": 7.5}, ["a"], "max_df"),
        ({"stem": True, "language": "ja"}, ["映画"], "no stemmer"),
    ],
)
def test_invalid_input_error_names_the_cause(settings, documents, message):
    with pytest.raises(InputError, match=message):
        Vectorizer(**settings).fit(documents)
