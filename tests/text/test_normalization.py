"""Script rules, and names with punctuation or numbers, tested through `Vectorizer`."""

import time

import pytest

from topicmix import Vectorizer


def count_words(text, language, **settings):
    """Return each word's count, and check that the fit and `transform` agree."""
    vectorizer = Vectorizer(language=language, **settings)
    counts = vectorizer.fit_transform([text])
    assert (vectorizer.transform([text]) != counts).nnz == 0
    return dict(zip(vectorizer.words_, counts.toarray()[0].tolist(), strict=True))


@pytest.mark.parametrize(
    ("language", "text", "word"),
    [
        ("tr", "Işık IŞIK ışık Işık'ın ışık’a", "ışık"),
        ("tr", "İzmir İZMİR'DE izmir I\u0307zmir", "izmir"),
        ("tr", "Instagram instagram'da", "instagram"),
        ("el", "οδός ΟΔΟΣ Οδός οδόσ", "οδός"),
        ("de", "Straße STRASSE Straße STRAẞE", "straße"),
        ("fr", "cœur l'coeur d’cœur lʼcœur jusqu'cœur lorsqu'cœur", "cœur"),
        ("it", "l'acqua dell'acqua nell’acqua senz'acqua quest'acqua", "acqua"),
        ("ro", "țară ţară Țară", "țară"),
        ("ca", "col·legi coŀlegi COL•LEGI", "col·legi"),
        ("ru", "ёлка елка Ёлка", "ёлка"),
        ("ru", "за\u0301мок замо\u0301к замок", "замок"),
        ("uk", "м'ясо м’ясо мʼясо м`ясо", "м'ясо"),
        ("ar", "مدرسة مَدْرَسَة مدرســة مدرسه", "مدرسة"),
        ("ar", "أحمد احمد أحمد", "أحمد"),
        ("fa", "کیف كيف کيف کیف", "کیف"),
        ("fa", "کتاب\u200cها کتابها کتاب\u200cها", "کتاب\u200cها"),
        ("he", "שלום שָׁלוֹם \u200fשלום", "שלום"),
        ("he", 'דו"ח דו״ח דו"ח', 'דו"ח'),
        ("he", "צ'יפס צ׳יפס צ’יפס צ'יפס", "צ'יפס"),
        ("ko", "학교 학교가 학교는 학교를 학교에서 학교의 학교로 학교에서는", "학교"),
        ("ko", "책 책이 책을 책은 책으로", "책"),
        ("ko", "국가 국가가 국가는", "국가"),
        ("ko", "바둑이가 바둑이 바둑이를", "바둑이"),
        ("ko", "공부 공부했다 공부합니다", "공부"),
        ("ko", "AI가 AI를 ＡＩ", "ai"),
        ("en", "COVID-19 Covid‑19 (covid-19),", "covid-19"),
        ("ja", "COVID-19の COVID-19", "covid-19"),
        ("ja", "C++と C++", "c++"),
    ],
)
def test_variants_are_counted_under_the_most_frequent_spelling(language, text, word):
    assert count_words(text, language) == {word: len(text.split())}


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("tr", "sınır sinir", "sınır|sinir"),
        ("en", "IRIS O'Brien", "iris|brien"),
        ("he", 'ב"הארץ" בית־ספר', "הארץ|בית|ספר"),
        ("ar", "على علي أمام إمام", "علي|إمام"),
        ("el", "Είναι ΕΙΝΑΙ εδώ νερό", "νερό"),
        ("ko", "마을 휴가 회의 전문가 2020년에", "마을|휴가|회의|전문가"),
        ("en", "C++, C#, .NET, ASP.NET, node.js, 5G, R&D", "c++|c#|.net|asp.net|node.js|5g|r&d"),
        ("en", "Error 503, error: 404, HTTP #500", "error|error 503|error 404|http|http 500"),
        ("en", "page 12 in 1999, pre-2020, 10-12, error 0.5, error. 7", "page|pre|error"),
    ],
)
def test_distinct_words_and_names_are_preserved(language, text, words):
    assert set(count_words(text, language)) == set(words.split("|"))


def test_number_label_does_not_cross_documents():
    assert Vectorizer().fit(["an error", "503 users"]).words_.to_list() == ["error", "users"]


def test_custom_stop_words_use_the_script_rules():
    assert count_words("Straße Strasse Haus", "de", extra_stop_words=["STRASSE"]) == {"haus": 1}
    assert count_words("ışık Işık sokak", "tr", extra_stop_words=["IŞIK"]) == {"sokak": 1}
    actual = count_words("error 503 error 404", "en", extra_stop_words=["error 503"])
    assert actual == {"error": 1, "error 404": 1}


def test_display_form_is_independent_of_partitions(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions._MIN_PARTITION_BYTES", 100)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 100)
    texts = ["Wasser"] * 15 + ["Straße"] * 10 + ["Waßer", "Strasse"]
    assert Vectorizer(language="de").fit(texts).words_.to_list() == ["straße", "wasser"]


def test_token_lists_keep_their_spelling():
    vectorizer = Vectorizer(language="de").fit([["straße", "strasse"]])
    assert vectorizer.words_.to_list() == ["strasse", "straße"]


@pytest.mark.parametrize("unit", ["a", "I", "a'", "A'A", "error : "])
def test_time_is_linear_in_turkish(unit):
    vectorizer = Vectorizer(language="tr").fit(["ışık"])
    start = time.thread_time()
    assert vectorizer.transform([unit * (100_000 // len(unit)) + "a Işık"]).sum() == 1
    assert time.thread_time() - start < 2
