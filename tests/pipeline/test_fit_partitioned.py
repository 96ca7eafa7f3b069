"""`TopicModel.fit_partitioned`, through which the command line fits."""

import numpy as np
import pytest
from samples import make_themed_texts, make_topic_model

from topicmix import Analysis


@pytest.mark.parametrize("persist", [False, True])
def test_fit_partitioned_matches_fit_and_partial_fit(persist):
    actual, expected = make_topic_model("lda"), make_topic_model("lda")
    for seed, update in enumerate([True, True, False]):  # The first call has no model to update.
        texts = make_themed_texts(seed=seed)
        inference = actual.fit_partitioned(texts, update=update, persist=persist)
        (expected.partial_fit if update else expected.fit)(texts)
        np.testing.assert_array_equal(actual.topic_words_, expected.topic_words_)
        assert (actual.changes_ is None) == (seed != 1)
        shares = Analysis(actual, texts, inference=inference).topics()["share"]
        np.testing.assert_allclose(shares, Analysis(expected, texts).topics()["share"], atol=1e-6)


def test_analysis_ignores_an_inference_of_other_topics():
    model, texts = make_topic_model("lda"), make_themed_texts()
    inference = model.fit_partitioned(texts)
    model.merge([0, 1])
    assert (
        Analysis(model, texts, inference=inference).topics().equals(Analysis(model, texts).topics())
    )
