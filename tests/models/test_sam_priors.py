import numpy as np
import pytest
from samples import make_planted_vectors

from topicmix import SphericalAdmixture


def fit_with_learned_priors(alpha, kappa):
    vectors = make_planted_vectors(1000, 10, alpha=alpha, noise=kappa**-0.5)[0]
    return SphericalAdmixture(10, concentration="learn", doc_topic_prior="learn").fit(vectors)


@pytest.mark.parametrize("kappa", [90, 160])
def test_planted_concentration_and_sparse_prior_are_recovered(kappa):
    model = fit_with_learned_priors(0.04, kappa)
    assert model.concentration_ == pytest.approx(kappa, rel=0.25)  # The estimate is biased upward.
    assert 0.02 < model.doc_topic_prior_ < 0.08
    assert (np.diff(model.bounds_) >= 0).all()


def test_more_mixed_documents_give_a_larger_prior():
    priors = [fit_with_learned_priors(alpha, 150).doc_topic_prior_ for alpha in (0.01, 0.1, 1)]
    assert priors == sorted(priors)


def test_update_keeps_the_learned_priors(device):
    settings = {"concentration": "learn", "doc_topic_prior": "learn", "max_iter": 2}
    model = SphericalAdmixture(2, device=device, **settings).fit(
        make_planted_vectors(12, 2, width=6)[0]
    )
    before = model.concentration_, model.doc_topic_prior_
    model.partial_fit(make_planted_vectors(12, 2, width=6, alpha=5)[0])
    assert (model.concentration_, model.doc_topic_prior_) == before
