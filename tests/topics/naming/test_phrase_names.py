import json
import zipfile
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from samples import MODELS, ThemeEncoder, make_themed_texts, make_tickets

from topicmix import Counts, InputError, TopicModel, Vectorizer, load
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.topics.naming.names import TopicPhrases, generate_group_names
from topicmix.topics.naming.phrase_extraction import extract_phrases
from topicmix.topics.naming.phrase_selection import compute_stem_strengths, select_topic_phrases
from topicmix.topics.naming.sample import TextSample, draw_text_sample, tokenize_sample

PLANTED_PHRASES = ["rocket has not launched", "flour and butter", "FIFA referee"]


def make_phrase_texts(phrase, n=30):
    """Return `n` distinct texts that share only `phrase`."""
    return [f"{phrase}. {1000 + i}" for i in range(n)]


def make_planted_texts(n=40):
    return [text for phrase in PLANTED_PHRASES for text in make_phrase_texts(phrase, n)]


def select_names(*topics, reserved_names=(), **settings):
    """Name topics that are given as lists of texts, without fitting a model."""
    texts = [text for topic_texts in topics for text in topic_texts]
    vectorizer = Vectorizer(min_df=1, max_df=1.0, **settings).fit(texts)
    words = np.vstack([np.asarray(vectorizer.transform(topic).sum(0)) for topic in topics])
    labels = np.repeat(np.arange(len(topics)), [len(topic) for topic in topics])
    rows = Partitioned.from_value(pl.Series(texts), LocalExecutor(1))
    sample = draw_text_sample(rows, np.arange(len(texts)), np.eye(len(topics))[labels], "en")
    phrases = select_topic_phrases(sample, words, vectorizer, reserved_names=reserved_names)
    return [topic_phrases.name for topic_phrases in phrases]


@pytest.mark.parametrize("model_name", MODELS)
def test_every_model_finds_the_planted_phrases(model_name):
    encoder = ThemeEncoder() if model_name == "embedding" else None
    texts, vectors = make_planted_texts(), None
    if encoder:  # It gives a theme's texts equal vectors, but a landmark needs five distinct ones.
        vectors = np.random.default_rng(0).normal(encoder.encode(texts), 0.01)
    model = TopicModel(3, model=model_name, encoder=encoder, n_jobs=1).fit(
        texts, embeddings=vectors
    )
    assert sorted(model.names_) == sorted(PLANTED_PHRASES)


@pytest.mark.parametrize(
    ("text", "name", "language"),
    [
        ("Why is the exchange rate of", "exchange rate", "en"),
        ("My card hasn't arrived", "card hasn't arrived", "en"),
        ("It is not working", "not working", "en"),
        ("I want to top up", "top up", "en"),
        ("Is there Apple Pay at an", "Apple Pay", "en"),
        ("Meine Karte funktioniert nicht", "Karte funktioniert nicht", "de"),
        ("これはサッカー日本代表です", "サッカー日本代表", "ja"),
        ("我的信用卡丢失了", "信用卡丢失", "zh"),
    ],
)
def test_names_are_complete_phrases(text, name, language):
    assert (
        select_names(
            make_phrase_texts(text), make_phrase_texts("rocket launch"), language=language
        )[0]
        == name
    )


def test_name_has_the_most_frequent_capitalization():
    texts = (
        make_phrase_texts("my new PIN", 12)
        + make_phrase_texts("My new pin", 5)
        + make_phrase_texts("New PIN", 20)
    )
    assert select_names(texts, make_phrase_texts("rocket launch"))[0] == "new PIN"


def test_phrase_with_low_coverage_is_not_a_name():
    words = [a + b for a in ("bal", "cor", "dun", "fim", "gal") for b in ("ak", "om", "ut", "ir")]
    texts = [f"{words[i % 20]}. {i}" for i in range(90)] + make_phrase_texts("purple monkey", 6)
    assert select_names(texts, make_phrase_texts("rocket launch")) == [None, "rocket launch"]


def test_name_requires_five_distinct_documents():
    other = make_phrase_texts("rocket launch")
    assert select_names(make_phrase_texts("secret merger", 5), other)[0] == "secret merger"
    assert select_names(make_phrase_texts("secret merger", 4) * 10, other)[0] is None
    assert select_names(make_phrase_texts("secret merger. " * 9, 4), other)[0] is None
    assert select_names(["secret merger" + " " * i for i in range(9)], other)[0] is None


@pytest.mark.parametrize(
    "secret",
    [
        "jo.bloggs@example.com",
        "jo at bloggs dot com",
        "@bloggs",
        "https://bloggs.example/x",
        "bloggs.net",
        "555 0100 200",
        "GB29 NWBK 6016 1331 9268 19",
        "担当bloggs@example.jpです",
    ],
)
def test_no_phrase_contains_contact_details(secret):
    texts = make_phrase_texts(f"write to {secret} about refunds") + make_phrase_texts(
        "rocket launch"
    )
    model = TopicModel(2, model="lda", n_jobs=1).fit(texts)
    phrases = model.fitted_.topics.component_phrases
    stored_phrases = [phrase for component in phrases for phrase, _ in component.scores]
    assert "rocket launch" in stored_phrases
    assert [
        p for p in stored_phrases if "bloggs" in p or any(c in "@/.0123456789" for c in p)
    ] == []


def test_custom_stop_words_are_excluded_from_names():
    texts = make_phrase_texts("refund from Bloggs delayed"), make_phrase_texts("rocket launch")
    assert "Bloggs" not in select_names(*texts, extra_stop_words=["bloggs"])[0]
    assert "Bloggs" not in select_names(*texts, extra_stop_words=["from bloggs"])[0]
    assert "Bloggs" in select_names(*texts)[0]


def test_learned_pairs_and_stems_can_be_in_names():
    texts = make_phrase_texts("flights to New York"), make_phrase_texts("rocket launches")
    assert select_names(*texts, phrases=True, stem=True) == [
        "flights to New York",
        "rocket launches",
    ]


def test_names_are_distinct_and_avoid_reserved_names():
    first, second = make_phrase_texts("exchange rate"), make_phrase_texts("the exchange rates")
    assert select_names(first, second, make_phrase_texts("rocket launch")).count(None) == 1
    assert (
        select_names(first, make_phrase_texts("rocket launch"), reserved_names=["Rocket Launch"])[1]
        != "rocket launch"
    )


@pytest.mark.parametrize("seed", range(3))
def test_phrase_documents_match_a_naive_search(seed):
    rng = np.random.default_rng(seed)
    vocabulary = "rocket orbit comet the of not , 12345".split()
    texts = [" ".join(rng.choice(vocabulary, 20)) for _ in range(150)]
    vectorizer = Vectorizer(language="en", max_df=1.0).fit(texts)
    text = tokenize_sample(
        texts, vectorizer, compute_stem_strengths(np.ones((1, 3)), vectorizer).stem_ids
    )
    phrases = extract_phrases(text, len(texts))

    rows_by_phrase = defaultdict(set)
    for row, words in enumerate(map(str.split, texts)):
        for start in range(len(words)):
            for end in range(start + 1, len(words) + 1):
                rows_by_phrase[" ".join(words[start:end])].add(row)
    assert phrases.lengths.max() > 2
    for start, length, incidence in zip(phrases.starts, phrases.lengths, phrases.documents):  # noqa: B905
        phrase = text.format_phrase(start, length)
        assert len(incidence.indices) >= 5
        assert set(incidence.indices) <= rows_by_phrase[phrase]
        assert phrase.split()[0] not in ("the", "of")
        assert phrase.split()[-1] not in ("the", "of", "not")
        if phrase.startswith("not"):  # No occurrence is skipped for following a negation.
            assert set(incidence.indices) == rows_by_phrase[phrase]


def test_long_documents_are_sampled_in_bounded_windows(monkeypatch):
    monkeypatch.setattr("topicmix.topics.naming.sample._MAX_CHARACTERS", 30_000)
    texts = [
        " ".join(f"{p}. {i} {j}" for j in range(200)) for p in PLANTED_PHRASES for i in range(10)
    ]
    rows = Partitioned.from_value(pl.Series(texts), LocalExecutor(1))
    sample = draw_text_sample(rows, np.arange(30), np.eye(3).repeat(10, 0), "en")
    assert 29_000 < sum(map(len, sample.texts)) < 31_000
    assert sorted(TopicModel(3, model="lda", n_jobs=1).fit(texts).names_) == sorted(PLANTED_PHRASES)


@pytest.mark.parametrize("max_documents", [10**6, 100])
def test_phrases_do_not_depend_on_partitions_or_threads(monkeypatch, max_documents):
    monkeypatch.setattr("topicmix.pipeline.fit._MAX_NAMING_DOCUMENTS", max_documents)
    monkeypatch.setattr("topicmix.pipeline.fit._NAMING_POOL_DOCUMENTS", 200)
    texts = make_themed_texts(450)
    expected = TopicModel(3, model="lda", n_jobs=1).fit(texts).fitted_.topics.component_phrases
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 3000)
    partitioned_model = TopicModel(3, model="lda", n_jobs=2)
    partitioned_model.fit_transform(texts)
    assert all(component.scores for component in expected)
    assert partitioned_model.fitted_.topics.component_phrases == expected


def test_counts_and_few_documents_are_named_by_words():
    vectorizer = Vectorizer().fit(make_planted_texts())
    counts = Counts(vectorizer.transform(make_planted_texts()), vectorizer.words_)
    for documents in (counts, make_planted_texts(3)):
        names = TopicModel(3, model="lda", n_jobs=1).fit(documents).names_
        assert [name.count(", ") for name in names] == [2, 2, 2]


@pytest.mark.parametrize("texts", [["", "1", "22", "333", "4444"], list("abcde"), ["not"] * 5])
def test_sample_without_phrases_gives_no_name(texts):
    vectorizer = Vectorizer().fit(["rocket"])
    sample = TextSample(texts, np.zeros(5, int))
    assert select_topic_phrases(sample, np.ones((1, 1)), vectorizer) == [TopicPhrases()]


def test_names_survive_saving_updates_and_merges():
    model = TopicModel(3, model="lda", seeds={"Space": ["rocket"]}, n_jobs=1).fit(
        make_planted_texts()
    )
    names = model.names_
    assert sorted(names) == ["FIFA referee", "Space", "flour and butter"]
    model.partial_fit(make_phrase_texts("garlic flour oven", 80)).save("m.topicmix")
    model = load("m.topicmix")
    assert model.names_ == names
    assert sum(name is not None for name in model.fitted_.topics.custom_names) == 1
    model.merge(["FIFA referee", "flour and butter"])
    assert model.names_ == ["flour and butter / FIFA referee", "Space"]


@pytest.mark.parametrize("phrases", [[["a", []]] * 3, [[7, []]], [[None, [["a", "b"]]]] * 3, 5])
def test_corrupt_phrases_are_rejected_on_load(phrases):
    TopicModel(3, model="lda", n_jobs=1).fit(make_planted_texts()).save("m.topicmix")
    with zipfile.ZipFile("m.topicmix") as old, zipfile.ZipFile("bad.topicmix", "w") as new:
        values = json.loads(old.read("model.json")) | {"topic_phrases": phrases}
        for name in old.namelist():
            new.writestr(name, json.dumps(values) if name == "model.json" else old.read(name))
    with pytest.raises(InputError, match="damaged"):
        load("bad.topicmix")


def test_groups_get_a_shared_phrase_or_their_members_names():
    names = ["change my PIN", "unblock my PIN", "refund", "lost card", "new card", "fee"]
    phrases = [TopicPhrases(name, ((name, 0.8), (name.split()[-1], 0.5))) for name in names]
    shares = np.array([0.1, 0.2, 0.3, 0.15, 0.05, 0.2])
    actual = generate_group_names([[0, 1], [2, 3, 4], [5]], phrases, names, shares)
    assert actual == ["PIN", "refund / lost card / …", "fee"]
    with_reserved = generate_group_names(
        [[0, 1], [5]], phrases, names, shares, reserved_names=["pin", "Fee"]
    )
    assert with_reserved == ["unblock my PIN / change my PIN", "fee (2)"]


def test_group_name_omits_members_named_by_word_lists():
    names = ["year, back, line", "team", "car, price, dealer", "oil, speed, tire", "tiny"]
    topic_words = ["year game", "team game", "car cars price", "oil cars", "tiny"]
    phrases = [
        TopicPhrases(None, tuple((word, 0.5) for word in words.split())) for words in topic_words
    ]
    phrases[1] = TopicPhrases("team", (("team", 0.9), ("game", 0.1)))
    phrases[3] = TopicPhrases(None, (("oil", 0.4), ("cars", 0.1)))
    shares = np.array([0.3, 0.2, 0.3, 0.19, 0.01])
    actual = generate_group_names([[0, 1], [2, 3, 4]], phrases, names, shares)
    assert actual == ["team / game", "cars / price / …"]


def test_fit_command_prints_the_names(cli):
    pl.DataFrame({"text": make_planted_texts()}).write_csv("in.csv")
    stdout, _ = cli("fit", "in.csv", "-k", 3, "--model", "lda", "-o", "out")
    assert all(phrase in stdout for phrase in PLANTED_PHRASES)


def test_split_parts_and_new_topics_get_phrases():
    texts = make_tickets()
    old_texts = [text for row, text in enumerate(texts) if row % 4 < 3]
    model = TopicModel(2).fit(old_texts)
    unchanged_name = model.names_[1]
    model.split(0, old_texts).partial_fit(texts)
    assert (model.new_topics_, model.names_[1]) == ([3], unchanged_name)
    assert not any(", " in name for name in model.names_)
    model.drop(1).save("m")
    assert load("m").names_ == model.names_


@pytest.mark.parametrize("make_column", [np.array, pl.Series])
def test_stop_words_can_be_an_array_or_series(make_column):
    def fit_names(stop_words):
        vectorizer = Vectorizer(stop_words=stop_words)
        return (
            TopicModel(4, model="lda", vectorizer=vectorizer, n_jobs=1)
            .fit(make_planted_texts())
            .names_
        )

    assert fit_names(make_column(["the", "my card"])) == fit_names(["the", "my card"])
