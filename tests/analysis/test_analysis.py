import datetime
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import ThemeEncoder, make_planted_counts, make_themed_texts

from topicmix import Analysis, Counts, InputError, TopicModel, Vectorizer, load
from topicmix.analysis.groups import GroupKeys
from topicmix.analysis.shares import DocumentEstimates, estimate_group_shares
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io import dates as dates_module
from topicmix.io import values

MODELS = ["lda", "combinatorial", "sam", "vmf", "embedding"]
TEXTS = [*make_themed_texts(), "", "the"]
LABELS = ["space", "food", "sport"] * 30 + ["space", "space"]


def split_in_half(rows):
    return Partitioned.from_value(rows, LocalExecutor(1)).repartition(
        [0, len(rows) // 2, len(rows)]
    )


def parse_dates(raw_values, format=None):
    return dates_module.parse_dates(
        split_in_half(values.to_strings(raw_values)), format
    ).to_memory()


def parse_groups(raw_values):
    return values.parse_groups(split_in_half(values.to_strings(raw_values))).to_memory()


def fit_model(model_name="lda", n_topics=3, texts=TEXTS, **settings):
    encoder = ThemeEncoder() if model_name == "embedding" else None
    return TopicModel(n_topics, model=model_name, encoder=encoder, **settings).fit(texts)


def to_counts(matrix):
    return Counts(matrix, [f"w{i}" for i in range(matrix.shape[1])])


@pytest.mark.parametrize(("size", "alpha"), [(30, 0.5), (200, 0.05)])
def test_intervals_have_nominal_coverage(size, alpha):
    shares = split_in_half(np.random.default_rng(0).dirichlet(np.full(10, alpha), 400 * size))
    groups = split_in_half(pl.Series("group", np.arange(400).repeat(size)))
    documents = DocumentEstimates(shares, shares, groups.map(pl.Series.clip, 0, 0), None)
    table = estimate_group_shares(documents, GroupKeys([groups], None, []), 0.95)
    assert ((table["low"] < 0.1) & (table["high"] > 0.1)).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("model_name", MODELS)
def test_every_model_produces_all_tables(model_name):
    analysis = Analysis(
        fit_model(model_name, texts=TEXTS[:-1]), TEXTS[:-1], ids=[f"d{i}" for i in range(91)]
    )
    top_topics = analysis.inference.mixtures.argmax(1)
    examples = analysis.examples(2)
    assert top_topics[examples["row"]].tolist() == examples["topic"].to_list()
    assert examples["excerpt"].to_list() == [TEXTS[row] for row in examples["row"]]
    assert (
        set(analysis.similar(0, 5)["row"] % 3)
        == set(analysis.similar("comet orbit", 5)["row"] % 3)
        == {0}
    )
    assert analysis.agreement(LABELS[:-1]).row(0) == pytest.approx((90, 1, 1, 1))
    groups = analysis.by_group(LABELS[:-1])
    assert set(groups["documents"]) == {30}
    assert groups.filter(group="food", topic=top_topics[1])["low"][0] > 0.7
    quality = analysis.quality()
    assert quality["npmi"].min() > 0.5
    assert quality["diversity"].to_list() == [1, 1, 1]
    assert analysis.stability(2)["stability"].min() > 0.95
    words = analysis.model.word_topics("The Rocket, then butter. " + TEXTS[0] + " " + TEXTS[1])
    assert words.select("start", "end", "word", "topic")[:2].rows() == [
        (4, 10, "rocket", top_topics[0]),
        (17, 23, "butter", top_topics[1]),
    ]
    assert "rocket" in analysis.model.topics()._repr_html_()


def test_word_topics_gives_phrase_offsets():
    texts = [
        f"{text} new york" if i % 4 == 0 else text for i, text in enumerate(make_themed_texts(200))
    ]
    model = fit_model(texts=texts, vectorizer=Vectorizer(phrases=True))
    assert model.word_topics("😀 In New York, rocket")[["start", "end", "word"]].rows() == [
        (5, 13, "new york"),
        (15, 21, "rocket"),
    ]


def test_missing_groups_and_dates_are_counted(caplog):
    analysis = Analysis(fit_model(), TEXTS)
    dates = pd.Series(["soon", None] + ["2020-03-05"] * 44 + ["2021-07-01"] * 46, name="sent")
    with caplog.at_level(logging.WARNING, "topicmix"):
        trend = analysis.over_time(dates, "year")
    assert trend.filter(topic=0)[["period", "documents"]].rows() == [
        (datetime.date(2020, 1, 1), 44),
        (datetime.date(2021, 1, 1), 44),
    ]
    assert (
        "2 documents have a blank or unreadable 'sent'. They are modelled, but not in the trends"
        in caplog.text
    )
    assert analysis.by_group(["alone", *[None] * 91])["low"].is_null().all()


@pytest.mark.parametrize(
    "raw_value",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31 Jan 2024",
        "January 31st, 2024",
        "31-Jan-24",
        "20240131",
        "202401311230",
        "2024-Jan-31",
        "31 de enero de 2024",
        "31. Januar 2024",
        "45322",
        "1706700000",
        "1706700000000",
        "2024-01-31T23:30:00+05:00",
        "1/31/2024 4:05 PM",
        "Wed, 31 Jan 2024 10:00:00 GMT",
        "Wed Jan 31 10:00:00 +0000 2024",
        "2024年1月31日",
        datetime.datetime(2024, 1, 31, 9),
    ],
)
def test_date_formats_are_parsed(raw_value):
    assert parse_dates([raw_value, "", "n/a"]).to_list() == [datetime.date(2024, 1, 31), None, None]


def test_ambiguous_dates_are_rejected():
    assert parse_dates(["01/02/2024", "13/02/2024"])[0] == datetime.date(2024, 2, 1)
    assert parse_dates(["01/02/2024"], "%m/%d/%Y")[0] == datetime.date(2024, 1, 2)
    assert parse_dates([1999, "2001-05"]).to_list() == [
        datetime.date(1999, 1, 1),
        datetime.date(2001, 5, 1),
    ]
    for dates in (["01/02/2024"], ["13/02/2024", "02/13/2024"]):
        with pytest.raises(InputError, match="--date-format"):
            parse_dates(dates)


def test_partial_dates_and_explicit_formats_are_parsed():
    raw_values = ["2020-Q2", "202004", "1 avril 2020", "01/13/55", "0001-01-01"]
    assert parse_dates(raw_values).to_list() == [datetime.date(2020, 4, 1)] * 3 + [
        datetime.date(1955, 1, 13),
        None,
    ]
    assert parse_dates(["1/2/2020 3:04 PM"], "%m/%d/%Y %I:%M %p")[0] == datetime.date(2020, 1, 2)


def test_groups_ignore_case_and_spacing():
    assert (
        parse_groups(["North", " north ", "North", "", np.nan]).to_list()
        == ["North"] * 3 + [None] * 2
    )


def test_perplexity_and_selection_prefer_the_planted_topic_count():
    counts = to_counts(make_planted_counts()[0])
    two, five = (Analysis(TopicModel(k).fit(counts), counts).perplexity() for k in (2, 5))
    assert five < two
    model = TopicModel().fit(counts)
    assert len(model.shares_) == 5
    assert model.selection_.filter("recommended")["topics"].to_list() == [5]


def test_select_finds_many_planted_topics():
    table = TopicModel().select(to_counts(make_planted_counts(2500, 22, 1500, 80)[0]))
    assert table.filter("recommended")["topics"][0] == pytest.approx(22, rel=0.1)


@pytest.mark.parametrize("model_name", MODELS)
def test_seeded_topics_keep_their_names(model_name):
    seeds = {
        "food": ["Butter", "oven", "season"],
        "sport": ["league", "coach", "season", "quidditch"],
    }
    model = fit_model(model_name, seeds=seeds)
    food, sport = model.transform(["garlic dough flour", "striker tackle stadium"]).argmax(1)
    assert (model.names_[food], model.names_[sport]) == ("food", "sport")
    assert model.missing_seeds_ == {"sport": ["quidditch"]}


def test_seeds_recover_a_rare_theme():
    rare = "violin cello flute concerto sonata oboe".split()
    texts = make_themed_texts(600) + make_themed_texts(12, themes=[rare])
    model = fit_model("lda", 4, texts, seeds={"music": ["violin"]})
    assert set(model.topics(4)["words"][model.topic_id("music")].split(", ")) <= set(rare)


@pytest.mark.parametrize("model_name", MODELS)
def test_renames_and_merges_survive_save_and_load(model_name):
    model = fit_model(model_name)
    analysis, before = Analysis(model, TEXTS), model.transform(TEXTS)
    model.rename({0: "first", 2: "last"}).merge([1, "last"]).save("m")
    for candidate in (model, load("m", encoder=model.encoder)):
        assert candidate.names_ == ["last", "first"]
        assert candidate.transform(TEXTS) == pytest.approx(
            np.c_[before[:, 1:].sum(1), before[:, 0]]
        )
        assert candidate.shares_.sum() == pytest.approx(1)
        assert len(candidate.tree()) == 1
    assert (
        analysis.quality()["name"].to_list()
        == analysis.stability(1)["name"].to_list()
        == ["last", "first"]
    )
    for invalid_edit, message in [
        (lambda: model.rename({0: "first"}), "both be named"),
        (lambda: model.merge([0, 7]), "from 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            invalid_edit()
    assert model.names_ == ["last", "first"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model_name", ["lda", "sam"])
def test_pyldavis_accepts_the_export(model_name):
    prepared = pytest.importorskip("pyLDAvis").prepare(
        **Analysis(fit_model(model_name), TEXTS).to_pyldavis(), n_jobs=1
    )
    assert prepared.topic_coordinates["topics"].tolist() == [0, 1, 2]
    assert "rocket" in prepared.to_json()
