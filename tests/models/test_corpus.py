import numpy as np
import pytest
import scipy.sparse as sp
from samples import make_corpus, make_planted_counts, make_planted_vectors

from topicmix.kernels import cpu
from topicmix.models.blocks import N_FOLDS, assign_folds, split_rows_evenly
from topicmix.models.corpus import LargeCorpus, SmallCorpus
from topicmix.models.sampling import sample_row_indices

COUNTS, VECTORS = make_planted_counts(3000, length=20)[0], make_planted_vectors(3000)[0]


@pytest.fixture(params=[SmallCorpus, LargeCorpus])
def corpus_class(request, monkeypatch):
    if request.param is LargeCorpus:
        request.getfixturevalue("large")
    monkeypatch.setattr("topicmix.kernels.cpu.choose_block_size", lambda _: 4000)
    monkeypatch.setattr("topicmix.kernels.cpu.CELLS_PER_TASK", 500)
    return request.param


def compute_gram_product(corpus, table, **options):
    product = cpu.allocate_table(*table.shape)
    corpus.accumulate(cpu.multiply_gram, cpu.to_table(table), out=product, **options)
    return product[:, : table.shape[1]]


@pytest.mark.parametrize("fold", [None, 0, 2])
@pytest.mark.parametrize("matrix", [COUNTS, VECTORS], ids=["counts", "vectors"])
def test_block_sums_equal_the_matrix_product_for_any_thread_count(corpus_class, matrix, fold):
    table = np.random.default_rng(0).random((matrix.shape[1], 3))
    serial, parallel = (make_corpus(matrix, n_jobs, vectors=matrix is VECTORS) for n_jobs in (1, 3))
    assert type(serial) is corpus_class
    rows = matrix if fold is None else matrix[assign_folds(np.arange(3000)) == fold]
    actual = compute_gram_product(serial, table, weight=2.0, fold=fold)
    assert actual == pytest.approx(2 * (rows.T @ (rows @ table)), rel=1e-4, abs=1e-3)
    assert (compute_gram_product(parallel, table, weight=2.0, fold=fold) == actual).all()


def test_sizes_are_those_of_the_whole_matrix(corpus_class):
    corpus = make_corpus(COUNTS)
    assert (corpus.n_docs, corpus.n_words) == COUNTS.shape
    assert (corpus.n_entries, corpus.n_tokens) == (COUNTS.nnz, COUNTS.sum())
    assert corpus.sample.n_docs == (3000 if corpus_class is SmallCorpus else 600)


@pytest.mark.parametrize("lazy", [False, True])
def test_derive_does_not_modify_the_source_corpus(corpus_class, lazy):
    corpus = make_corpus(COUNTS)
    doubled = corpus.derive(lambda block: block._replace(values=2 * block.values), lazy=lazy)
    totals = [sum(item.map(lambda block: block.values.sum())) for item in (doubled, corpus)]
    assert totals == [2 * COUNTS.sum(), COUNTS.sum()]


@pytest.mark.parametrize(("n_docs", "expected"), [(1200, SmallCorpus), (1201, LargeCorpus)])
def test_a_corpus_is_large_above_twice_its_sample(n_docs, expected, large):
    assert type(make_corpus(sp.csr_matrix(np.ones((n_docs, 2))))) is expected


@pytest.mark.parametrize("period", [2, 3, 6, 9])
def test_periodic_topics_are_spread_over_all_folds(period):
    rows = np.arange(9000)
    folds = assign_folds(rows)
    assert np.bincount(folds).tolist() == [3000] * N_FOLDS
    for topic in range(period):
        shares = np.bincount(folds[rows % period == topic]) * period / len(rows)
        assert shares == pytest.approx([1 / N_FOLDS] * N_FOLDS, abs=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_an_even_split_keeps_every_row_in_order(seed):
    rng = np.random.default_rng(seed)
    lengths, rows = rng.integers(1, 20, 2000), np.flatnonzero(rng.random(2000) < 0.5)
    groups = split_rows_evenly(lengths, rows, 1000)
    assert (np.concatenate(groups) == rows).all()
    assert all(950 < (lengths[group] + 1).sum() < 2050 for group in groups)


@pytest.mark.parametrize(
    ("n_rows", "max_count", "expected"), [(5, 9, 5), (50, 9.5, 9), (10**9, 9, 9)]
)
def test_sampled_row_indices_are_distinct(n_rows, max_count, expected):
    rows = sample_row_indices(n_rows, max_count, np.random.default_rng(0))
    assert len(set(rows.tolist())) == len(rows) == expected
    assert 0 <= rows.min() <= rows.max() < n_rows
