import numpy as np
import pytest
from planted_corpora import (
    FIVE_THEME_TEXTS,
    fit_analysis,
    fit_five_topic_analysis,
    sample_documents,
)

from topicmix import Analysis, InputError


def test_only_the_planted_pair_is_correlated():
    rng = np.random.default_rng(0)
    means = np.tile([0.3, 0.25, 0.1, 0.1, 0.1, 0.05, 0.05, 0.05], (2000, 1))
    counts, proportions, _ = sample_documents(means, 150, rng)
    assert np.corrcoef(proportions[:, 0], proportions[:, 1])[0, 1] < -0.3
    assert fit_analysis(counts, proportions)[0].cooccurrence()["correlation"].abs().max() < 0.06

    means[:, [2, 5]] *= rng.choice([0.05, 3], (2000, 1))
    analysis, ids = fit_analysis(*sample_documents(means, 150, rng)[:2])
    first, second = analysis.cooccurrence().head(2).rows(named=True)
    assert {first["topic"], first["other"]} == {ids[2], ids[5]}
    assert first["lift"] > 1.5
    assert first["correlation"] > 0.1 > second["correlation"]


def test_cooccurrence_requires_four_topics():
    corpus = sample_documents(np.full((90, 3), 1 / 3), 30, np.random.default_rng(0))
    with pytest.raises(InputError, match="needs 4 topics"):
        fit_analysis(*corpus[:2])[0].cooccurrence()


def test_cooccurrence_excludes_documents_of_a_dropped_topic():
    analysis = fit_five_topic_analysis()
    other_rows = np.flatnonzero(analysis.inference.mixtures.argmax(1) != 0)
    expected = Analysis(
        analysis.model.drop(0), [FIVE_THEME_TEXTS[row] for row in other_rows]
    ).cooccurrence()
    assert analysis.cooccurrence()["lift"].to_numpy() == pytest.approx(expected["lift"].to_numpy())
