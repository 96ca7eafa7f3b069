"""LDA's solver for many topics. `_MIN_TOPICS` is lowered to 20, to keep the tests fast."""

import numpy as np
import pytest
from samples import compute_matched_distance, make_planted_counts

from topicmix import LDA
from topicmix.models.lda import sparse_solver

COUNTS, TOPICS = make_planted_counts(2400, 40, 1500, length=50, alpha=0.02)


@pytest.fixture(autouse=True)
def sweeps(monkeypatch):
    """Lower `_MIN_TOPICS`, and record the arguments of each sparse sweep."""
    calls, sweep = [], sparse_solver.sweep_lda_sparse
    monkeypatch.setattr(sparse_solver, "_MIN_TOPICS", 20)
    monkeypatch.setattr(sparse_solver, "sweep_lda_sparse", lambda *a: calls.append(a) or sweep(*a))
    return calls


def test_planted_topics_are_recovered_about_as_well_as_by_the_dense_solver(sweeps, monkeypatch):
    sparse = LDA(40).fit(COUNTS[:2200])
    assert sweeps
    monkeypatch.setattr(sparse_solver, "_MIN_TOPICS", 1000)
    dense = LDA(40).fit(COUNTS[:2200])
    errors = [compute_matched_distance(TOPICS, model.components_) for model in (sparse, dense)]
    assert errors[0] < 1.25 * errors[1]
    assert sparse.score(COUNTS[2200:]) > dense.score(COUNTS[2200:]) - 0.05


@pytest.mark.parametrize("max_iter", [1, 2, 6, 7, 8])
def test_any_max_iter_gives_the_requested_topic_count(max_iter):
    model = LDA(20, max_iter=max_iter).fit(COUNTS[:900])
    assert model.components_.shape == (20, 1500)
    assert model.n_iter_ == max_iter
    assert model.transform(COUNTS[:9]).sum(1) == pytest.approx(1)


def test_fixed_priors_are_unchanged():
    model = LDA(20, doc_topic_prior=0.2, topic_word_prior=0.03).fit(COUNTS[:900])
    assert model.doc_topic_prior_ == pytest.approx(np.full(20, 0.2))
    assert model.topic_word_prior_ == 0.03


def test_large_corpus_result_is_independent_of_threads_and_storage(large, monkeypatch, sweeps):
    monkeypatch.setattr("topicmix.models.corpus.SAMPLE_DOCS_PER_TOPIC", 25)
    expected = LDA(40, n_jobs=1).fit(COUNTS)
    monkeypatch.setenv("TOPICMIX_MEMORY", "0")
    assert (LDA(40, n_jobs=2).fit(COUNTS).components_ == expected.components_).all()
    assert len({len(arguments[0].indptr) for arguments in sweeps}) > 3
    assert compute_matched_distance(TOPICS, expected.components_) < 0.7


def test_restored_solver_gives_the_same_result(monkeypatch):
    expected, sweep = LDA(20).fit(COUNTS[:900]), sparse_solver.SparseLDASolver._sweep

    def restore_and_sweep(solver, *arguments, **options):
        snapshot = solver.take_snapshot()
        solver._fold_counts = solver._alpha = solver._score = solver._n_sweeps = None
        solver.restore(snapshot)
        return sweep(solver, *arguments, **options)

    monkeypatch.setattr(sparse_solver.SparseLDASolver, "_sweep", restore_and_sweep)
    assert (LDA(20).fit(COUNTS[:900]).components_ == expected.components_).all()


def test_short_documents_and_updates_use_the_dense_solver(sweeps):
    LDA(20).fit(make_planted_counts(600, 20, length=6)[0])
    assert not sweeps
    model = LDA(40).fit(COUNTS[:1800])
    before, n_calls = compute_matched_distance(TOPICS, model.components_), len(sweeps)
    assert compute_matched_distance(TOPICS, model.partial_fit(COUNTS[1800:]).components_) < before
    assert len(sweeps) == n_calls


def test_duplicate_documents_and_fractional_counts_give_a_valid_model():
    for counts in (COUNTS[[0] * 700], COUNTS[:700] * 0.4):
        model = LDA(20).fit(counts)
        assert model.components_.sum(1) == pytest.approx(1)
        assert np.isfinite(model.transform(counts[:5])).all()
