import numpy as np
import pytest
import scipy.sparse as sp
from samples import compute_matched_distance, make_planted_counts

from topicmix import LDA, CombinatorialTopicModel
from topicmix.execution.local import LocalExecutor
from topicmix.kernels import cpu
from topicmix.models.corpus import SmallCorpus
from topicmix.models.lda.priors import estimate_beta
from topicmix.models.lda.update import CVB0State, combine_counts


@pytest.mark.parametrize("estimator", [LDA, CombinatorialTopicModel])
@pytest.mark.parametrize(("length", "n_docs"), [(5, 8000), (60, 900), (1000, 200)])
def test_planted_topics_are_recovered(estimator, length, n_docs):
    counts, topics = make_planted_counts(n_docs, length=length)
    model = estimator(5).fit(counts)
    assert compute_matched_distance(topics, model.components_) < (
        0.11 if estimator is LDA else 0.18
    )
    assert model.components_.sum(1) == pytest.approx(1)
    assert (np.diff(model.topic_shares_) <= 0).all()


def test_priors_are_learned_unless_fixed():
    sparse, mixed = (LDA(5).fit(make_planted_counts(alpha=alpha)[0]) for alpha in (0.05, 0.5))
    assert sparse.doc_topic_prior_.mean() == pytest.approx(0.05, rel=0.4)
    assert mixed.doc_topic_prior_.mean() == pytest.approx(0.5, rel=0.4)
    assert sparse.topic_word_prior_ == pytest.approx(0.05, rel=0.6)
    assert sparse.n_iter_ < 40
    fixed = LDA(5, doc_topic_prior=0.7, topic_word_prior=0.3).fit(make_planted_counts()[0])
    assert (fixed.doc_topic_prior_.tolist(), fixed.topic_word_prior_) == ([0.7] * 5, 0.3)


def test_objective_orders_the_algorithms():
    counts, _ = make_planted_counts(3000, 20, 2000, 150, 0.04)
    basic, word, refined = (
        CombinatorialTopicModel(20, penalty=10, algorithm=name, init="random", moves=False)
        .fit(counts)
        .objective_
        for name in ("basic", "word", "word+refine")
    )
    assert basic > word > refined


@pytest.mark.parametrize("beta", [0.01, 0.03, 0.1])
def test_typical_beta_is_recovered_from_integer_counts(beta):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(3000, rng.dirichlet(np.full(2000, beta), 30)).T
    assert estimate_beta(counts.astype(float)) == pytest.approx(beta, rel=0.15)


def test_combine_counts_preserves_word_totals():
    old, new = np.random.default_rng(0).gamma(0.3, 10, (2, 50, 6))
    assert combine_counts(old, new).sum(1) == pytest.approx((old + new).sum(1))


def test_empty_topic_is_reinitialized_from_half_of_the_largest():
    rng = np.random.default_rng(0)
    counts = np.tile(np.float32([5, 0, 20, 8]), (1000, 1))
    state = CVB0State(cpu, counts, alpha=None, beta=None)
    assert state.reinitialize_small_topics(rng)
    assert state.sum_counts().mean(0) == pytest.approx([5, 10, 10, 8], rel=0.05)
    assert state.sum_counts().sum(1) == pytest.approx(counts.sum(1))
    assert not state.reinitialize_small_topics(rng)


def test_warm_sweeps_of_one_step_are_as_exact_as_cold_ones_of_many():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(200, 0.2), 8)
    counts = rng.multinomial(60, rng.dirichlet(np.full(8, 0.1), 300) @ topics)
    corpus = SmallCorpus(sp.csr_matrix(counts, dtype="f"), LocalExecutor(1), cpu)

    def compute_score(n_steps, is_warm):
        state = CVB0State(cpu, (topics.T * 2000).astype("f"), np.full(8, 0.1), beta=None)
        if is_warm:
            state.enable_warm_start(corpus)
        for _ in range(8):
            state.sweep(corpus, n_steps, momentum=0)
        return state.score

    exact = compute_score(20, False)
    assert abs(compute_score(1, True) - exact) < (exact - compute_score(1, False)) / 10
