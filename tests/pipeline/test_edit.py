"""Themes, `split` and `drop`, in Python and on the command line."""

import copy
import json
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import (
    MODELS,
    THEMES,
    ThemeEncoder,
    make_themed_texts,
    make_topic_model,
    read_report_data,
)
from sklearn.metrics import adjusted_rand_score

from topicmix import Analysis, InputError, TopicModel, load
from topicmix.pipeline.model import rename_themes

TEXTS, LABELS = make_themed_texts(150), np.arange(150) % 3


def make_nested_texts(n_themes):
    """Make texts and labels for three subtopics per theme, which share their theme's words."""
    subtopics = [
        [f"theme{s // 3}word{i}" for i in range(3)] + [f"subject{s}word{i}" for i in range(6)]
        for s in range(3 * n_themes)
    ]
    n_texts = 20 * len(subtopics)
    return make_themed_texts(n_texts, 20, subtopics), np.arange(n_texts) % len(subtopics)


@cache
def _fit_cached(model_name, n_topics):
    return make_topic_model(model_name, n_topics, n_jobs=1).fit(TEXTS)


def get_model(model_name, n_topics=3):
    return copy.copy(_fit_cached(model_name, n_topics))


def save_and_load(model):
    model.save("m")
    return load("m", encoder=model.encoder)


@pytest.mark.parametrize("model_name", ["lda", "vmf"])
def test_planted_themes_are_recovered_and_included_in_tables(model_name):
    texts, subtopics = make_nested_texts(8)
    model = TopicModel(24, model=model_name, n_jobs=1).fit(texts)
    table, themes = model.infer(texts).table(), model.themes()
    assert themes.columns == ["topic", "theme", "theme_name"]
    assert adjusted_rand_score(subtopics // 3, table["theme"].fill_null(-1)) > 0.9
    assert themes.equals(model.topics().select(themes.columns))
    assert table.drop_nulls().join(themes, on=themes.columns, how="anti").is_empty()
    assert model.theme_table()["share"].sum() == pytest.approx(1)
    assert model.assign(texts[0]).columns == ["topic", "name", "share", "typicality"]
    for n in range(1, 25):
        level = model.themes(n)
        assert level["theme"].n_unique() == level["theme_name"].n_unique() == n
    assert save_and_load(model).themes(5).equals(model.themes(5))
    assert model.themes(24)["theme_name"].to_list() == model.names_

    model.split(2, texts).merge([0, 1]).drop(5).partial_fit(texts[:48])
    assert save_and_load(model).tree().equals(model.tree())


@pytest.mark.parametrize("n", [0, 4, 1.5, "two"])
def test_invalid_number_of_themes_is_rejected(n):
    with pytest.raises(InputError, match="number of themes"):
        get_model("lda").themes(n)


@pytest.mark.parametrize("model_name", MODELS)
def test_format_2_models_get_a_tree(model_name):
    path = Path(__file__).parents[1] / "data" / f"format2-{model_name}.topicmix"
    model = load(path, encoder=ThemeEncoder() if model_name == "embedding" else None)
    assert model.themes(2)["theme"].n_unique() == 2
    assert len(model.tree()) == len(model.names_) - 1
    assert (model.new_topics_, model.changes_) == ([], None)


@pytest.mark.parametrize(
    "override", [{"leaves": [0, 0, 1]}, {"gaps": [0.1]}, {"themes": [0, 1, 0]}, {"theme_names": []}]
)
def test_corrupt_tree_is_rejected(override):
    get_model("lda").save("m")
    with zipfile.ZipFile("m") as original, zipfile.ZipFile("damaged", "w") as damaged:
        values = json.loads(original.read("model.json"))
        values["tree"] |= override
        for name in original.namelist():
            damaged.writestr(
                name, json.dumps(values) if name == "model.json" else original.read(name)
            )
    with pytest.raises(InputError, match="damaged"):
        load("damaged")


@pytest.mark.parametrize("model_name", MODELS)
def test_split_separates_two_planted_topics(model_name):
    model = get_model(model_name, 2)
    names, analysis = model.names_, Analysis(model, TEXTS)
    model = save_and_load(model.split(0, TEXTS))
    proportions = model.transform(TEXTS)
    assert adjusted_rand_score(LABELS, proportions.argmax(1)) > 0.9
    assert proportions.sum(1) == pytest.approx(1)
    assert model.shares_ == pytest.approx(proportions.mean(0))
    assert model.names_[1] == names[1]
    assert analysis.model.id_map_ == {0: [0, 2], 1: [1]}
    assert analysis.topics().equals(model.topics())
    for words, topic in zip(THEMES, proportions.argmax(1)[:3], strict=True):
        assert set(model.topics(3)["words"][int(topic)].split(", ")) <= set(words)
    assert model.themes(2)["theme"].to_list() == [0, 1, 0]
    assert (model.partial_fit(TEXTS).transform(TEXTS).argmax(1) == proportions.argmax(1)).all()


@pytest.mark.parametrize("model_name", MODELS)
def test_documents_of_a_dropped_topic_get_no_topic(model_name):
    model = get_model(model_name)
    before = model.assign(TEXTS)
    expected = before["name"].set(before["topic"] == 1, None)
    assert model.drop(model.names_[1]).id_map_ == {0: [0], 1: [], 2: [1]}
    model = save_and_load(model)
    assert model.assign(TEXTS)["name"].equals(expected)
    assert model.assign(TEXTS[:9], min_typicality=0)["name"].equals(expected[:9])
    assert model.infer(TEXTS).table()["name"].equals(expected)
    assert model.transform(TEXTS).sum(1) == pytest.approx(1)
    assert model.shares_ == pytest.approx(model.transform(TEXTS).mean(0))
    assert len(Analysis(model, TEXTS).stability(1)) == 2
    assert model.partial_fit(make_themed_texts(seed=1)).new_topics_ == []
    assert model.assign(TEXTS)["name"].equals(expected)


@pytest.mark.parametrize("model_name", MODELS)
def test_id_map_tracks_chained_edits(model_name):
    model = get_model(model_name).merge([0, 1]).drop(1).split(0, TEXTS)
    assert model.id_map_ == {0: [0, 1], 1: [0, 1], 2: []}
    topics = save_and_load(model).assign(TEXTS)["topic"]
    assert adjusted_rand_score(LABELS, topics.fill_null(-1)) > 0.9


def test_rejected_edit_leaves_the_model_unchanged():
    model = get_model("lda")
    state = model.fitted_
    for edit, message in [
        (lambda: model.drop([0, 1, 2]), "at least one must remain"),
        (lambda: model.drop([]), "at least one topic to drop"),
        (lambda: model.drop(3), "id"),
        (lambda: model.rename(["a", "b", "c"]), "names must be a mapping"),
        (lambda: model.split(0, TEXTS, n=1), "number of parts"),
        (lambda: model.split(0, TEXTS[:9]), "needs at least 10 of its documents, got 3"),
        (lambda: model.split(0, TEXTS[:3] * 20), "cannot be split into 2 parts"),
    ]:
        with pytest.raises(InputError, match=message):
            edit()
    assert model.fitted_ is state


def test_edit_command_matches_the_python_api(cli):
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 2, "--model", "lda", "-o", "out")
    model = load("out").split(0, TEXTS).drop(1)
    assert "no other edit" in cli("edit", "out", "--split", 0, "--drop", 0, status=1)[1]
    assert "number of parts" in cli("edit", "out", "--split", "0=x", status=1)[1]
    out, _ = cli("edit", "out", "--split", "0=2", "--drop", 1)
    assert "Topic 0 is now 0 and 1.\nTopic 1 is dropped." in out
    assert pl.read_csv("out/ids.csv")["old_topic", "topic"].rows() == [(0, 0), (0, 1), (1, None)]
    assert pl.read_csv("out/documents.csv")["name"].equals(model.assign(TEXTS)["name"])
    topics = pl.read_csv("out/topics.csv")
    assert topics["share"].to_list() == pytest.approx(model.shares_, abs=1e-5)
    assert topics["name"].to_list() == model.names_ == load("out").names_
    assert all(name in str(read_report_data("out/report.html")) for name in model.names_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split 0=99 --merge 1,2", "Topic 0 cannot be split into 99 parts: that needs"),
        ("--split 0=9 --merge 1,2", "Topic 0 cannot be split into 9 parts: each needs"),
        ("--merge 1,2 --merge 2,1", "not already merged, got [2, 1]"),
        ("--merge 1,2 --merge 0,0", "got [0, 0]"),
    ],
)
def test_edit_errors_name_the_ids_from_before_a_merge(options, message, cli):
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "--model", "lda", "-o", "out")
    assert load("out").merge([1, 2]).id_map_[0] == [1]
    assert message in " ".join(cli("edit", "out", *options.split(), status=1)[1].split())


def test_large_model_prints_its_themes(cli):
    pl.DataFrame({"text": make_nested_texts(14)[0]}).write_csv("in.csv")
    out, err = cli("fit", "in.csv", "-k", 42, "--model", "vmf", "-o", "out")
    assert len(out.splitlines()) == 2 + 12
    assert "42 topics" in err
    assert cli("topics", "out")[0] == out
    assert len(cli("topics", "out", "--all")[0].splitlines()) == 2 + 12 + 3 + 42
    assert len(cli("topics", "out", "--themes", 5, "-o", "five.csv")[0].splitlines()) == 2 + 5
    assert pl.read_csv("five.csv")["theme"].equals(load("out").themes(5)["theme"])
    assert len(cli("topics", "out", "--tree")[0].splitlines()) == 42
    names = set(pl.read_csv("out/themes.csv")["theme_name"])
    assert set(pl.read_csv("out/topics.csv")["theme_name"]) == names
    assert set(pl.read_csv("out/documents.csv")["theme_name"].drop_nulls()) == names


def test_theme_name_does_not_keep_the_old_name_of_a_renamed_topic():
    model = TopicModel(6, model="lda", n_jobs=1).fit(make_nested_texts(2)[0])
    model.rename({0: "Old"})
    theme = model.themes()["theme"][0]
    rename_themes(model, {theme: "Old / Other / …", 1 - theme: "Old times"})
    names = model.rename({0: "New"}).theme_table()["theme_name"]
    assert "Old" not in names[theme]
    assert names[1 - theme] == "Old times"


def test_dropped_documents_are_excluded_from_examples_and_similar():
    model = get_model("lda")
    dropped_rows = np.flatnonzero(model.assign(TEXTS)["topic"] != 0)
    analysis = Analysis(model.drop([1, 2]), TEXTS)
    for table in analysis.examples(150), analysis.similar(model.topics(3)["words"][0], 150):
        assert len(table)
        assert not np.isin(table["row"], dropped_rows).any()


def test_merge_treats_a_single_id_or_name_as_one_topic():
    model = get_model("lda")
    for topic in 0, model.names_[0]:
        with pytest.raises(InputError, match="two different topics"):
            model.merge(topic)


def test_row_of_accepts_an_integer_id():
    assert Analysis(get_model("lda"), TEXTS, ids=range(7, 157)).row_of(9) == 2


@pytest.mark.parametrize("model_name", ["lda", "vmf"])
def test_split_works_when_the_last_topic_is_seeded(model_name):
    texts = make_themed_texts(150)
    model = TopicModel(2, model=model_name, seeds={"space": ["rocket"]}, n_jobs=1).fit(texts)
    assert model.topic_id("space") == 1
    assert model.split(0, texts).assign(texts[:3])["topic"].sort().to_list() == [0, 1, 2]
    assert model.assign(texts[0])["name"].item() == "space"
