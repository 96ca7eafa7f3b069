"""Language detection, and the rules that each document's language selects."""

import copy
import json
import random
import re
import sys

import polars as pl
import pytest

from topicmix import Counts, InputError, Vectorizer
from topicmix.text.languages import Language, LanguageIdentifier
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.stop_words import get_stop_words
from topicmix.text.tokenizer import tokenize
from topicmix.text.vectorizer import get_vocabulary, restore_vectorizer

# For each language, a sentence with three placeholders, and the nouns that fill them.
SENTENCES = {
    "en": (
        "The {} and the {} were not in the {} when we came.",
        "war hat man gift car son pain train doctor houses information",
    ),
    "de": (
        "Man hat die {} und das {} nicht mit dem {} gesehen, es war also fast zu spät.",
        "rechnung paket drucker bahnhof arzt häuser haus schule information",
    ),
    "fr": (
        "Or son {} est dans la {} avec les {}, car nous ne sommes pas là.",
        "facture colis gare médecin école maison voiture",
    ),
    "es": (
        "El {} de la {} que los clientes tienen no es para el {}.",
        "tren billete estación médico tarjeta factura",
    ),
    "pt": (
        "O {} da {} não foi feito com um {} mas você também pode.",
        "trem bilhete estação cartão fatura conta",
    ),
    "ru": ("Это {} и {}, но они не были в {} уже давно.", "война вода москва работа деньги поезд"),
    "tr": ("Bu {} ve {} için bir {} daha yok ama çok var.", "Işık ışık sokak Ankara'nın fatura"),
    "ja": ("これは{}と{}について書いた{}です。", "映画 東京 音楽 記事 学校"),
}


def make_corpus(**sizes):
    rng, texts = random.Random(0), []
    for code, size in sizes.items():
        sentence, nouns = SENTENCES[code]
        texts += [sentence.format(*rng.sample(nouns.split(), 3)) for _ in range(size)]
    rng.shuffle(texts)
    return texts


def find_words(vectorizer, text):
    return set(vectorizer.words_.gather(vectorizer.transform([text]).indices))


def serialize_vectorizer(vectorizer):
    return serialize_vocabulary(get_vocabulary(vectorizer))


@pytest.fixture(scope="module")
def multilingual():
    return Vectorizer().fit(make_corpus(en=120, de=50, fr=30))


@pytest.mark.parametrize(
    "sizes",
    [
        *({code: 40} for code in SENTENCES),
        {"en": 970, "de": 30},
        {"es": 70, "pt": 30},
        {"de": 60, "ja": 25, "ru": 15},
    ],
)
def test_language_shares_match_the_corpus(sizes):
    total = sum(sizes.values())
    for settings in {}, {"stop_words": None}, {"language": sorted(sizes)}:
        vectorizer = Vectorizer(max_df=1.0, **settings).fit(make_corpus(**sizes))
        shares = [(code, size / total) for code, size in sizes.items()]
        assert list(vectorizer.languages_.items()) == shares
        assert vectorizer.language_ == shares[0][0]


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (["card lost", "top up failed", "car insurance", "war games", "los angeles hotels"], "en"),
        (["no puedo entrar", "mi tarjeta no funciona", "error al pagar", "olvidé la clave"], "es"),
        (["Drucker geht nicht", "Passwort vergessen", "kein Zugriff auf das Laufwerk"], "de"),
    ],
)
def test_language_of_very_short_texts_is_detected(texts, language):
    assert Vectorizer().fit(texts * 10).languages_ == {language: 1.0}


def test_alternating_languages_are_both_detected():
    texts = [
        text for pair in zip(make_corpus(en=600), make_corpus(de=600), strict=True) for text in pair
    ]
    assert Vectorizer().fit(texts).languages_ == {"en": 0.5, "de": 0.5}


def test_english_prose_does_not_load_the_detector(monkeypatch):
    monkeypatch.setitem(sys.modules, "py3langid", None)
    assert Vectorizer().fit(make_corpus(en=50)).language_ == "en"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The man and his son had a hat in the war", "man son hat war"),
        ("Man hat die Rechnung, und es war nicht das Paket", "rechnung paket"),
        ("Car son colis est dans la gare", "colis gare"),
        ("war", "war"),
        ("car pain", "car pain"),
        ("hat Drucker", "drucker"),
        (
            "The car and the train were not in the houses. Es war nicht das Paket und der Arzt.",
            "car train houses paket arzt",
        ),
    ],
)
def test_stop_list_does_not_remove_nouns_of_another_language(multilingual, text, words):
    assert find_words(multilingual, text) == set(words.split())


def test_function_words_of_every_language_are_removed(multilingual):
    assert not set(multilingual.words_) & set("the and die und das nicht est dans les nous".split())


def test_a_row_does_not_depend_on_its_batch_or_partition(monkeypatch):
    rng = random.Random(1)
    texts = make_corpus(en=60, de=30, tr=30)
    words = " ".join(texts).split()
    texts += [" ".join(rng.choices(words, k=rng.randint(0, 6))) for _ in range(60)]
    serial = Vectorizer(n_jobs=1, stem=True, phrases=True)
    counts = serial.fit_transform(texts)
    for row, text in enumerate(texts):
        assert (serial.transform([text]) != counts[row]).nnz == 0
    monkeypatch.setattr("topicmix.text.partitions._MIN_PARTITION_BYTES", 2000)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 2000)
    partitioned = Vectorizer(n_jobs=2, stem=True, phrases=True)
    assert (partitioned.fit_transform(texts) != counts).nnz == 0
    assert serialize_vectorizer(partitioned)[0] == serialize_vectorizer(serial)[0]


def test_language_identifier_equals_a_naive_sum():
    rng, words = random.Random(0), ["aa", "bb", "cc", "dd"]
    scores = [{word: rng.randint(0, 90) for word in words[:3]} for _ in range(3)]
    texts = [" ".join(rng.choices([*words, "."], k=rng.randint(0, 15))) for _ in range(300)]

    def choose_language(text, default_language, bias):
        totals = [sum(table.get(word, 0) for word in text.split()) for table in scores]
        totals[default_language] += bias
        return totals.index(max(totals))

    document_languages = [choose_language(text, 0, 4) for text in texts]
    token_languages = [
        choose_language(sentence, language, 70)
        for text, language in zip(texts, document_languages, strict=True)
        for sentence in re.findall(r"[^.]*\.?", text)
        for _ in sentence.split()
    ]
    identifier = LanguageIdentifier([Language("xx", [], table) for table in scores])
    actual = identifier.predict_languages(tokenize(pl.Series(texts), None))
    assert [languages.tolist() for languages in actual] == [document_languages, token_languages]


def test_only_turkish_documents_have_a_dotless_i():
    vectorizer = Vectorizer().fit(make_corpus(en=60, tr=40))
    assert find_words(vectorizer, "Bu IŞIK için bir Ankara'nın") == {"ışık", "ankara"}
    assert find_words(vectorizer, "THE TRAIN AND THE GIFT") == {"train", "gift"}


def test_languages_are_detected_in_token_lists_and_counts():
    lists = [re.findall(r"\w+", text.lower()) for text in make_corpus(en=60, de=40)]
    words = sorted(set().union(*lists))
    counts = Counts([[tokens.count(word) for word in words] for tokens in lists], words)
    vectorizers = Vectorizer(), Vectorizer()
    assert (vectorizers[0].fit_transform(lists) != vectorizers[1].fit_transform(counts)).nnz == 0
    assert vectorizers[1].languages_ == {"en": 0.6, "de": 0.4}


@pytest.mark.parametrize("form", ["stem", "lemmatize"])
def test_word_forms_follow_each_documents_language(form):
    if form == "lemmatize":
        pytest.importorskip("simplemma")
    texts = make_corpus(en=60, de=40, ja=20)
    vectorizer = Vectorizer(**{form: True})
    counts = vectorizer.fit_transform(texts)
    assert len(find_words(vectorizer, "Das Haus und die Häuser")) == 1
    assert len(find_words(vectorizer, "The house and the houses")) == 1
    # English and German give this word two stems, and Japanese has none.
    for word in "information", "映画":
        count = counts[:, vectorizer.words_.index_of(word)].sum()
        assert count == sum(word in text for text in texts)
    restored = restore_vectorizer(Vectorizer(), *serialize_vectorizer(vectorizer))
    assert (restored.transform(texts) != counts).nnz == 0


def test_lemmas_are_dictionary_forms():
    pytest.importorskip("simplemma")
    vectorizer = Vectorizer(lemmatize=True, extra_stop_words=["goose"])
    counts = vectorizer.fit_transform(["The mice and the geese ran to a mouse"])
    assert counts.data.tolist() == [2, 1]
    assert vectorizer.words_.to_list() == ["mouse", "run"]
    with pytest.raises(InputError, match="no lemmas for the language 'ja'"):
        Vectorizer(lemmatize=True, language="ja").fit(["映画"])


def test_lemmatize_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplemma.strategies.dictionaries.dictionary_factory", None)
    with pytest.raises(InputError, match=r"pip install .*\[lemmas\]"):
        Vectorizer(lemmatize=True).fit(["The mice"])


def test_update_adds_a_new_language(caplog):
    vectorizer = Vectorizer().fit(make_corpus(en=60)).partial_fit(make_corpus(en=40, de=100))
    assert "seem to be in 'de'" in caplog.text
    assert vectorizer.languages_ == {"en": 0.5, "de": 0.5}
    assert find_words(vectorizer, "Es war nicht die Rechnung") == {"rechnung"}
    assert find_words(vectorizer, "It was the war") == {"war"}
    english_only = (
        Vectorizer(language="en").fit(make_corpus(en=60)).partial_fit(make_corpus(de=100))
    )
    assert english_only.languages_ == {"en": 1.0}


@pytest.mark.parametrize("language", ["en,de", "DE, en", ["en", "de"], ("de", "en", "de")])
def test_language_accepts_several_codes(language):
    vectorizer = Vectorizer(language=language).fit(make_corpus(en=30, de=10))
    assert vectorizer.languages_ == {"en": 0.75, "de": 0.25}


@pytest.mark.parametrize("language", ["en,xx", "", [], None, ["auto", "en"]])
def test_invalid_language_raises(language):
    with pytest.raises(InputError, match="no stop words for the language"):
        Vectorizer(language=language).fit(["red fox"])


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("ru", "война вода москва россия мир деньги работа женщина человек"),
        ("de", "jahr zeit mensch recht ordnung it"),
        ("es", "trabajo estado cuenta tiempo"),
        ("fr", "état personne avions valeur"),
        ("it", "città vita paese lavoro"),
        ("pt", "trabalho sistema povo"),
        ("ko", "시간 아이 전자 기준 이유"),
        ("ar", "قوة زيارة عين"),
        ("fa", "مردم خدمات آب"),
        ("hi", "घर"),
        ("id", "ibu masalah kasus"),
        ("vi", "nhà người cây"),
        ("tr", "iş kaynak"),
        ("da", "have"),
    ],
)
def test_stop_lists_exclude_nouns(language, words):
    assert not set(words.split()) & set(get_stop_words(language))


def test_a_saved_model_keeps_its_languages(multilingual):
    values, arrays = serialize_vectorizer(multilingual)
    restored = restore_vectorizer(Vectorizer(), json.loads(json.dumps(values)), arrays)
    texts = make_corpus(en=5, de=5, fr=5)
    assert (restored.transform(texts) != multilingual.transform(texts)).nnz == 0
    assert restored.languages_ == multilingual.languages_


def test_rare_words_are_not_saved_as_features():
    texts = [*make_corpus(en=50, de=50), "The doctor and the man were with Annabel."]
    assert "annabel" not in json.dumps(serialize_vectorizer(Vectorizer().fit(texts))[0])


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["languages"], []),
        (["languages"], None),
        (["language"], "ru"),
        (["languages", 1, "code"], "en"),
        (["languages", 1, "code"], "../x"),
        (["languages", 0, "documents"], 1),
        (["languages", 0, "stop_words"], "the"),
        (["languages", 0, "scores"], []),
        (["languages", 0, "scores", "the"], 10**12),
        (["languages", 0, "scores", "the"], "many"),
        (["own_phrases"], [["alone"]]),
        (["number_labels"], [7]),
        (["aliases"], [["x", "no such key"]]),
        (["fitted_with", "word_form"], "root"),
        (["fitted_with", "script_rules"], 1),
    ],
)
def test_corrupt_saved_state_raises(multilingual, path, value):
    values, arrays = serialize_vectorizer(multilingual)
    container = values = copy.deepcopy(values)
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = value
    with pytest.raises(ValueError, match=r"^\w+ must "):
        restore_vectorizer(Vectorizer(), values, arrays)
