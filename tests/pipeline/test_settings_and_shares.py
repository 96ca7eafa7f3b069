import numpy as np
import polars as pl
import pytest
from samples import MODELS, THEMES, make_themed_texts, make_topic_model, read_report_data

from topicmix import Analysis, InputError, TopicModel, load

TEXTS = make_themed_texts()
# By tokens the first theme is by far the largest, and by documents it is the smallest.
UNEQUAL = (
    make_themed_texts(10, 200, THEMES[:1])
    + make_themed_texts(30, 6, THEMES[1:2])
    + make_themed_texts(50, 6, THEMES[2:])
    + [""]
)


def make_changed_and_reloaded_models(change, model_name="lda"):
    model = make_topic_model(model_name).fit(TEXTS).set_params(**change)
    model.save("m")
    return model, load("m")


@pytest.mark.parametrize(
    ("model_name", "change"),
    [
        ("lda", {"options": {"doc_topic_prior": 2.0}}),
        ("lda", {"random_state": 5, "n_topics": "auto"}),
        ("combinatorial", {"options": {"penalty": 1.0}}),
        ("vmf", {"options": {"assignment": "hard"}}),
    ],
)
def test_changed_options_apply_to_an_update_with_or_without_saving(model_name, change):
    before, topic_words = make_topic_model(model_name).fit(TEXTS).transform(["rocket oven"]), []
    for model in make_changed_and_reloaded_models(change, model_name):
        assert (model.transform(["rocket oven"]) == before).all()
        topic_words.append(model.partial_fit(make_themed_texts(30, seed=1)).topic_words_)
        assert change.get("options", {}).items() <= model.estimator_.get_params().items()
    assert (topic_words[0] == topic_words[1]).all()


@pytest.mark.parametrize(
    "change", [{"n_topics": 5}, {"model": "sam"}, {"weighting": "tf"}, {"passage_words": 5}]
)
def test_immutable_settings_apply_only_to_a_new_fit(change):
    before = make_topic_model("lda").fit(TEXTS).transform(TEXTS)
    for model in make_changed_and_reloaded_models(change):
        assert (model.transform(TEXTS) == before).all()
        with pytest.raises(InputError, match="An update cannot change"):
            model.partial_fit(TEXTS)
        assert len(model.fit(TEXTS).shares_) == change.get("n_topics", 3)


@pytest.mark.parametrize("model_name", MODELS)
def test_share_is_the_mean_of_document_proportions(model_name):
    model = make_topic_model(model_name)
    proportions = model.fit_transform(UNEQUAL)[:-1]
    assert model.shares_ == pytest.approx(proportions.mean(0))
    assert (np.diff(model.shares_) <= 0).all()
    assert (model.estimator_.transform(model.features(UNEQUAL))[:-1] == proportions).all()
    model.merge([1, 2])
    groups = Analysis(model, UNEQUAL).by_group(["a", "b", "b"] * 30 + ["a"])
    overall = groups.group_by("topic").agg((pl.col("share") * pl.col("documents")).sum() / 90)
    assert overall.sort("topic")["share"].to_list() == pytest.approx(model.shares_)


def test_planted_shares_are_recovered_by_a_fit_and_an_update():
    model = TopicModel(3).fit(UNEQUAL)
    assert model.shares_ == pytest.approx([5 / 9, 3 / 9, 1 / 9], abs=0.02)
    model.partial_fit(make_themed_texts(90, 6, THEMES[:1]))
    assert model.shares_ == pytest.approx([5 / 18, 3 / 18, 10 / 18], abs=0.02)


def test_shares_in_a_results_directory_describe_its_documents(cli):
    pl.DataFrame({"text": UNEQUAL, "all": "yes"}).write_csv("in.csv")
    pl.DataFrame({"text": UNEQUAL[:20], "all": "yes"}).write_csv("new.csv")
    cli("fit", "in.csv", "-k", 3, "-o", "first", "--group", "all")
    cli("update", "first", "new.csv", "-o", "second")
    for directory in ("first", "second"):
        rows = pl.read_csv(f"{directory}/documents.csv").drop_nulls("topic")
        expected = pytest.approx(rows.select(r"^topic_\d$").mean().row(0), abs=1e-6)
        assert pl.read_csv(f"{directory}/topics.csv")["share"].to_list() == expected
        assert pl.read_csv(f"{directory}/groups.csv")["share"].to_list() == expected
        assert [
            topic["share"] for topic in read_report_data(f"{directory}/report.html")["topics"]
        ] == expected
