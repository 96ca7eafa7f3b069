"""`TopicModel.assign`, the typicality threshold, and seeds that are descriptions."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import THEMES, make_themed_texts, make_tickets

from topicmix import InputError, TopicModel, Vectorizer, load
from topicmix.pipeline.registry import MODELS

TICKETS = make_tickets()
UNRELATED = ["How do I cook a vegetarian lasagne?", "Beethoven wrote nine symphonies"]
DESCRIPTIONS = {"Cards": "Someone has stolen my card", "Health": "The nurse looked at my cough"}


def make_ticket_model(model_name, **settings):
    encoder = "static" if model_name == "embedding" else None
    return TopicModel(4, model=model_name, encoder=encoder, **settings)


@pytest.mark.parametrize("model_name", MODELS)
def test_in_distribution_texts_get_a_topic_and_unrelated_texts_none(model_name):
    model, new = make_ticket_model(model_name).fit(TICKETS), make_tickets(200, seed=1)
    model.rename({0: "First"}).merge([2, 3]).save("m")
    table, proportions = model.assign([*new, *UNRELATED, "", None]), model.transform(new)
    assert table.columns == ["topic", "name", "share", "typicality"]
    assert table["topic"].to_list() == [*proportions.argmax(1), *[None] * 4]
    assert table["name"][:200].to_list() == [model.names_[t] for t in proportions.argmax(1)]
    assert table["share"].to_list() == [*proportions.max(1), *[None] * 4]
    assert table["typicality"][200:].max() < model.typicality_cut_ < table["typicality"][:200].min()
    assert table["typicality"].is_between(0, 1).all()
    # A single text goes through `predict_small_batch`.
    for row, text in [(0, new[0]), (200, UNRELATED[0]), (202, "")]:
        assert load("m").assign(text).rows() == [table.row(row)]


def test_min_typicality_overrides_the_threshold():
    model = TopicModel(4).fit(TICKETS)
    assert model.assign([*UNRELATED, ""], min_typicality=0)["topic"].null_count() == 1
    assert model.assign(TICKETS, min_typicality=1)["topic"].null_count() > 300
    with pytest.raises(InputError, match="min_typicality"):
        model.assign("a", min_typicality=5)
    assert model.assign([]).shape == (0, 4)


def test_threshold_rejects_few_in_distribution_texts():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4000, 32)) * rng.lognormal(0, 0.7, (4000, 1))
    vectors, texts = rng.normal(size=(8, 32))[np.arange(4000) % 8] + noise, make_themed_texts(2000)
    model = TopicModel(8).fit(texts, embeddings=vectors[:2000])
    rejected_fraction = model.assign(texts, embeddings=vectors[2000:])["topic"].is_null().mean()
    assert 0.02 < rejected_fraction < 0.06


def test_small_and_dominant_topics_are_not_rejected():
    texts = (
        make_themed_texts(20, 12, THEMES[:1])
        + make_themed_texts(60, 12, THEMES[1:2])
        + make_themed_texts(900, 40, THEMES[2:])
    )

    model = TopicModel(3, vectorizer=Vectorizer(max_df=1.0)).fit(texts)
    assert model.assign(texts)["topic"].null_count() == 0


def test_passages_give_one_assignment_per_text():
    texts = make_themed_texts(60, 100)
    model = TopicModel(3, passage_words=20).fit(texts)
    assert model.assign(texts[0])["topic"].to_list() == [model.transform(texts)[0].argmax()]
    assert model.assign(UNRELATED[0] * 20)["topic"].to_list() == [None]


def test_format_2_model_rejects_only_empty_documents():
    model = load(Path(__file__).parents[1] / "data" / "format2-lda.topicmix")
    assert model.assign(["rocket zzz zzz zzz", "zzz"])["topic"].is_null().to_list() == [False, True]


def test_transform_command_writes_names_and_counts_unassigned_texts(cli):
    pl.DataFrame({"text": TICKETS}).write_csv("in.csv")
    pl.DataFrame({"text": [TICKETS[0], "lasagne recipe, please help"], "name": "x"}).write_csv(
        "new.csv"
    )
    assert "fit no topic" not in cli("fit", "in.csv", "-k", 4, "-o", "out")[1]
    _, stderr = cli("transform", "out", "new.csv", "-o", "answers.csv", "--keep", "name")
    assert "Documents that fit no topic: 1 (50.0%)" in stderr
    actual = pl.read_csv("answers.csv")
    expected = load("out").assign(pl.read_csv("new.csv")["text"])
    assert actual["topic", "name"].rows() == expected["topic", "name"].rows()
    assert actual["typicality"].to_list() == pytest.approx(expected["typicality"].to_list())
    assert actual["input_name"].to_list() == ["x", "x"]


@pytest.mark.parametrize("model_name", MODELS)
def test_seed_names_are_assigned_to_the_described_texts(model_name):
    seeds = DESCRIPTIONS | {"Flights": ["flight", "delayed"]}
    model = make_ticket_model(model_name, seeds=seeds).fit(TICKETS)
    names = model.assign(TICKETS)["name"]
    for first, name in [(0, "Cards"), (1, "Flights"), (3, "Health")]:
        assert (names == name).to_list() == [row % 4 == first for row in range(400)]
    model.save("m")
    assert load("m").seeds == seeds


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("c.txt", "\ufeffCards: {Cards}\r\n\r\nHealth : {Health}\r\n"),
        ("c.csv", "Name;Description;Owner\nCards;{Cards};A\nHealth;{Health};B\n;;\n"),
    ],
)
def test_descriptions_are_read_from_a_file_and_an_option(cli, file, content):
    pl.DataFrame({"text": TICKETS}).write_csv("in.csv")
    Path(file).write_bytes(content.format(**DESCRIPTIONS).encode())
    options = ["--categories", file, "--describe", "broken printer"]
    cli("fit", "in.csv", "-k", 4, "-o", "out", *options)
    assert load("out").seeds == DESCRIPTIONS | {"broken printer": "broken printer"}
    _, stderr = cli("fit", "in.csv", "-o", "out", *options, "--describe", "Cards=x", status=1)
    assert "'Cards' is defined twice" in stderr
