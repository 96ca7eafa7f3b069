import copy

import pandas as pd
import pytest
from samples import THEMES, make_themed_texts
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

from topicmix import Analysis, TopicModel, load, score_sheets

TEXTS = make_themed_texts(150)


@pytest.fixture(scope="module")
def fitted_model():
    return TopicModel(3, model="lda", n_jobs=1).fit(TEXTS)


@pytest.fixture
def model(fitted_model):
    return copy.copy(fitted_model)


def test_notebook_repr_shows_topics_instead_of_the_sklearn_diagram(model):
    bundle = model.rename({1: "A < B"})._repr_mimebundle_(include=None, exclude=None)
    assert bundle == {"text/plain": repr(model), "text/html": model._repr_html_()}
    assert "A &lt; B" in bundle["text/html"]
    assert all(words in bundle["text/html"] for words in model.topics()["words"])
    assert "TopicModel" in estimator_html_repr(make_pipeline(model, LogisticRegression()))


def test_unfitted_model_repr_shows_its_settings():
    assert TopicModel(7)._repr_mimebundle_() == {"text/plain": "TopicModel(n_topics=7)"}
    with pytest.raises(NotFittedError):
        TopicModel(7).get_feature_names_out()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_column_names_track_edits_and_updates(model, library):
    def get_columns():
        return list(model.transform(TEXTS[:2]).columns)

    model.rename({0: "Lost card!", 1: "lost, card", 2: "हिन्दी [1]"}).set_output(transform=library)
    assert get_columns() == ["topic_0_lost_card", "topic_1_lost_card", "topic_2_हिन्दी_1"]
    before = get_columns()
    assert model.partial_fit(make_themed_texts(seed=1)).new_topics_ == []
    assert get_columns() == before
    model.merge([1, 2], "😀")
    assert get_columns() == ["topic_0", "topic_1_lost_card"]
    model.drop(0).save("m")
    assert get_columns() == ["topic_0_lost_card"] == load("m").get_feature_names_out().tolist()


def test_pandas_output_keeps_the_input_index(model):
    pytest.importorskip("sklearn", minversion="1.7.2")
    texts = pd.Series(TEXTS[:3], index=[7, 5, 9])
    assert model.set_output(transform="pandas").transform(texts).index.tolist() == [7, 5, 9]


def test_explain_command_marks_the_words_of_a_dropped_topic(model, cli):
    model.drop(model.assign(TEXTS[0])["topic"].item()).save("m")
    dropped_line, other_line = cli("explain", "m", f"{THEMES[0][0]} {THEMES[1][0]}")[
        0
    ].splitlines()[2:]
    assert dropped_line.split() == [THEMES[0][0], "(dropped)"]
    assert model.assign(TEXTS[1])["name"].item() in other_line


def test_sklearn_transform_output_does_not_affect_other_results():
    def compute_results():
        texts = make_themed_texts(150)
        model = TopicModel(2, model="vmf", n_jobs=1).fit(texts)
        seeded = TopicModel(2, model="vmf", seeds={"space": ["rocket"]}, n_jobs=1).fit(texts)
        analysis = Analysis(model.split(0, texts), texts)
        tables = analysis.examples(), model.select(texts, [2]), seeded.topics()
        return analysis.perplexity(), [table.rows() for table in tables]

    expected = compute_results()
    with config_context(transform_output="pandas"):
        assert compute_results() == expected


def test_to_pandas_gives_integer_ids_and_signed_counts():
    texts = [*make_themed_texts(), ""]
    model = TopicModel(3, model="lda", n_jobs=1).fit(texts)
    assert model.assign(texts).to_pandas()["topic"].dtype == "Int64"
    assert (model.infer(texts).table(1).to_pandas()[["topic", "top_1"]].dtypes == "Int64").all()
    questions, key = Analysis(model, texts).intrusion_sheet()
    scores = score_sheets(key, questions).to_pandas()
    assert (scores["answered"] - scores["blank"]).tolist() == [-1, -1, -1]
