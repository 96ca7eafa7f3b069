import numpy as np
import pytest
import scipy.sparse as sp
from samples import ESTIMATORS, make_corpus, make_planted_counts, make_planted_vectors
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize

from topicmix import LDA, CombinatorialTopicModel, SphericalAdmixture, VonMisesFisherMixture
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.cpu.merge_losses import compute_count_merge_losses
from topicmix.kernels.layout import to_table
from topicmix.models import driver
from topicmix.models.blocks import make_full_block
from topicmix.models.candidate_models import CandidateModel
from topicmix.models.corpus import build_corpus, compute_corpus_totals
from topicmix.models.split_merge import run_split_merge, sample_corpus_by_topic, select_merge_pairs
from topicmix.models.vector_models import make_vector_candidate
from topicmix.models.vmf.solver import MixtureEvaluator

N_TOPICS = 12


def make_imbalanced_counts(n_docs=6000, seed=0, n_words=3000):
    """One topic has 89% of the documents, and each of the others 1%."""
    rng = np.random.default_rng(seed)
    common = 1 / np.arange(1, n_words + 1) ** 0.9
    topics = rng.dirichlet(100 * common / common.sum() + 0.002, N_TOPICS)
    labels = np.where(rng.random(n_docs) < 0.89, 0, rng.integers(1, N_TOPICS, n_docs))
    return sp.csr_matrix(rng.multinomial(25, topics[labels])), topics


COUNTS, TOPICS = make_imbalanced_counts()


def count_matched_topics(true_topics, fitted_topics, min_cosine=0.8):
    cosines = normalize(true_topics) @ normalize(fitted_topics).T
    return (cosines[linear_sum_assignment(-cosines)] > min_cosine).sum()


@pytest.fixture
def split_merge_outcomes(monkeypatch):
    """Record whether split-merge changed the topics, for each fit."""
    outcomes = []

    def run_and_record(*arguments):
        candidate = run_split_merge(*arguments)
        outcomes.append(candidate is not None)
        return candidate

    monkeypatch.setattr(driver, "run_split_merge", run_and_record)
    return outcomes


def fit_without_split_merge(estimator, rows, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(driver, "run_split_merge", lambda *_: None)
        return estimator.fit(rows).components_


@pytest.mark.parametrize("estimator", [LDA, CombinatorialTopicModel])
def test_small_topics_replace_duplicates(estimator, monkeypatch):
    before = count_matched_topics(
        TOPICS, fit_without_split_merge(estimator(N_TOPICS), COUNTS, monkeypatch)
    )
    after = count_matched_topics(TOPICS, estimator(N_TOPICS).fit(COUNTS).components_)
    assert after >= max(before + 1, N_TOPICS - 2)


@pytest.mark.parametrize("estimator", [SphericalAdmixture, VonMisesFisherMixture])
def test_small_vector_topics_replace_duplicates(estimator, monkeypatch):
    rng = np.random.default_rng(0)
    topics = normalize(rng.normal(size=(N_TOPICS, 60)) + rng.normal(size=60))
    labels = np.where(rng.random(4000) < 0.7, 0, rng.integers(1, N_TOPICS, 4000))
    vectors = topics[labels] + 0.08 * rng.normal(size=(4000, 60))
    model = estimator(N_TOPICS)
    assert count_matched_topics(topics, model.fit(vectors).components_) == N_TOPICS
    # The initialization finds every topic, so split-merge matters only without extra clusters.
    monkeypatch.setattr("topicmix.models.clustering._MAX_CLUSTERS_WITH_EXTRAS", 0)
    before = count_matched_topics(topics, fit_without_split_merge(model, vectors, monkeypatch))
    assert count_matched_topics(topics, model.fit(vectors).components_) >= before + 3


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_split_merge_has_no_effect_without_duplicates(estimator, monkeypatch):
    counts = make_planted_counts(2000)[0]
    expected = fit_without_split_merge(estimator(5), counts, monkeypatch)
    monkeypatch.setattr(
        "topicmix.models.split_merge.ValidationSplit",
        lambda *_: pytest.fail("split-merge ran without duplicates"),
    )
    assert (estimator(5).fit(counts).components_ == expected).all()


def test_moves_false_disables_split_merge(split_merge_outcomes):
    CombinatorialTopicModel(N_TOPICS, moves=False).fit(COUNTS)
    assert split_merge_outcomes == []


def test_topics_rare_in_the_sample_are_recovered(large, split_merge_outcomes, monkeypatch):
    monkeypatch.setattr("topicmix.models.corpus.SAMPLE_DOCS_PER_TOPIC", 150)
    counts, topics = make_imbalanced_counts(12_000)
    serial, parallel = (LDA(N_TOPICS, n_jobs=n).fit(counts).components_ for n in (1, 3))
    assert split_merge_outcomes == [True, True]
    assert count_matched_topics(topics, serial) >= N_TOPICS - 1
    assert (serial == parallel).all()


def test_dask_cluster_gives_the_local_result(large, split_merge_outcomes, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("topicmix.models.corpus.SAMPLE_DOCS_PER_TOPIC", 200)
    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **addresses) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        remote = LDA(N_TOPICS, client=client).fit(COUNTS).components_
    assert (remote == LDA(N_TOPICS).fit(COUNTS).components_).all()
    assert split_merge_outcomes == [True, True]


@pytest.mark.parametrize("estimator", [LDA, CombinatorialTopicModel])
def test_fit_resumes_before_and_after_split_merge(estimator, split_merge_outcomes, monkeypatch):
    monkeypatch.setattr("topicmix.models.checkpoint.MIN_INTERVAL_SECONDS", 0)
    expected = estimator(N_TOPICS).fit(COUNTS).components_
    assert split_merge_outcomes == [True]

    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupt_after_split_merge(*_):
        if len(split_merge_outcomes) == 2:
            interrupt()

    with monkeypatch.context() as patch:
        patch.setattr(driver, "run_split_merge", interrupt)
        with pytest.raises(KeyboardInterrupt):
            estimator(N_TOPICS).fit(COUNTS, checkpoint="state")
    if estimator is LDA:  # The combinatorial model has no step after split-merge.
        with pytest.raises(KeyboardInterrupt):
            LDA(N_TOPICS).fit(COUNTS, checkpoint="state", progress=interrupt_after_split_merge)
    assert (estimator(N_TOPICS).fit(COUNTS, checkpoint="state").components_ == expected).all()


def test_seeded_topics_are_preserved(split_merge_outcomes):
    model = LDA(N_TOPICS).fit(COUNTS, seeds=TOPICS[[7, 3]])
    assert split_merge_outcomes == [True]
    cosines = normalize(model.components_[model.seeded_topics_]) @ normalize(TOPICS).T
    assert cosines.argmax(1).tolist() == [7, 3]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_candidates_are_trained_and_downsampled_on_the_gpu(estimator, large_corpus_on_gpu):
    rows = make_planted_counts(250, 3, 40, 8)[0].astype(np.float32)
    has_vectors, executor, tables = not estimator.models_counts, LocalExecutor(1), []
    rows = Partitioned.from_value(normalize(rows) if has_vectors else rows, executor)
    for device in ("cpu", large_corpus_on_gpu):
        rng = np.random.default_rng(0)
        corpus = build_corpus(
            rows, compute_corpus_totals(rows), 2, rng, executor, device, has_vectors
        )
        evaluator = estimator().make_evaluator(rng)
        candidate = evaluator.train(corpus.sample, evaluator.initialize(corpus.sample, 3), 1)
        assert 0 < sample_corpus_by_topic(corpus, evaluator, candidate, 20).n_docs < 150
        tables.append(candidate.table.T)
    assert count_matched_topics(*tables, min_cosine=0.99) == 3


def test_count_merge_losses_equal_those_of_explicit_merges():
    rng = np.random.default_rng(0)
    counts = sp.csr_matrix(rng.poisson(0.4, (30, 25)))
    topics, sizes = rng.dirichlet(np.ones(25), 4), np.array([5.0, 1, 2, 9])
    proportions, pairs = rng.dirichlet(np.full(4, 3), 30), np.array([[0, 1], [1, 3]])
    block = make_full_block(counts)
    weights = sizes[pairs[:, 0]] / sizes[pairs].sum(1)
    scores, losses = compute_count_merge_losses(
        block, to_table(proportions), to_table(topics.T), pairs, weights
    )

    assert scores == pytest.approx((counts.toarray() * np.log(proportions @ topics)).sum(1))
    for pair, loss in zip(pairs, losses, strict=True):
        merged = topics.copy()
        merged[pair] = np.average(topics[pair], axis=0, weights=sizes[pair])
        after = (counts.toarray() * np.log(proportions @ merged)).sum()
        assert loss == pytest.approx(scores.sum() - after, abs=1e-3)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_vector_merge_losses_equal_those_of_explicit_merges(is_sparse):
    rng = np.random.default_rng(0)
    vectors, topics, _ = make_planted_vectors(40, 4, 12)
    vectors *= rng.random(vectors.shape) < (0.6 if is_sparse else 1)
    sizes = np.array([5.0, 1, 2, 9])
    evaluator = SphericalAdmixture(concentration=20).make_evaluator(rng)
    split = evaluator.split_documents(vectors)
    evaluation = evaluator.score_held_out(make_vector_candidate(topics.T, sizes), split)

    def compute_score(directions):
        averages = evaluation.proportions @ normalize(directions)
        if is_sparse:
            averages[split.observed.toarray() != 0] = 0
        return (normalize(averages) * split.target.toarray()).sum()

    assert evaluation.scores.sum() == pytest.approx(compute_score(topics), rel=1e-4)
    assert len(evaluation.pairs) == 6
    for pair, loss in zip(evaluation.pairs, evaluation.merge_losses, strict=True):
        merged = topics.copy()
        merged[pair] = sizes[pair] @ topics[pair]
        assert loss == pytest.approx(compute_score(topics) - compute_score(merged), abs=1e-3)


def test_downsampling_keeps_all_documents_of_small_topics(large):
    rows = normalize(COUNTS)
    corpus, evaluator = make_corpus(rows, vectors=True), MixtureEvaluator(np.random.default_rng(0))
    candidate = make_vector_candidate(TOPICS.T, np.ones(N_TOPICS))
    sampled = sample_corpus_by_topic(corpus, evaluator, candidate, docs_per_topic=300).matrix
    before, after = (np.bincount((m @ normalize(TOPICS).T).argmax(1)) for m in (rows, sampled))
    assert (after[1:] == before[1:]).all()
    assert after[0] == pytest.approx(570, rel=0.1)  # the worst-scoring, and as many others


def test_merge_pairs_are_disjoint_and_preserve_totals():
    proposed = np.array([[0, 1], [1, 2], [2, 3], [4, 5]])
    pairs = select_merge_pairs(proposed, np.array([2.0, 1, 3, 9]), max_pairs=3, max_loss=9)
    assert pairs.tolist() == [[1, 2], [4, 5]]
    merged = CandidateModel(np.arange(12.0).reshape(2, 6), np.ones(6)).merge_pairs(pairs)
    assert merged.table.tolist() == [[0, 3, 3, 9], [6, 15, 9, 21]]
    assert merged.weights.tolist() == [1, 2, 1, 2]
