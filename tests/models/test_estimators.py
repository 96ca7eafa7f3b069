import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from samples import ESTIMATORS, compute_matched_distance, make_planted_counts, make_themed_texts
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from topicmix import LDA, CombinatorialTopicModel, InputError, SphericalAdmixture, Vectorizer

COUNT_ESTIMATORS = ESTIMATORS[:2]
COUNTS, TOPICS = make_planted_counts()


def limit_gpu_iterations(model):
    """Limit `max_iter`, because without a GPU the CUDA kernels run in a slow interpreter."""
    return model if model.device == "cpu" else model.set_params(max_iter=2)


@parametrize_with_checks([estimator() for estimator in ESTIMATORS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pipeline_and_grid_search(estimator):
    pipeline = make_pipeline(Vectorizer(), estimator(), LogisticRegression())
    parameter = f"{estimator.__name__.lower()}__n_components"
    search = GridSearchCV(pipeline, {parameter: [1, 3]}, cv=2).fit(
        make_themed_texts(), np.arange(90) % 3
    )
    assert (search.best_params_, search.best_score_) == ({parameter: 3}, 1)
    assert GridSearchCV(estimator(), {"n_components": [2, 5]}, cv=2).fit(COUNTS).best_index_ == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_device_recovers_topics_and_predicts_as_the_cpu_does(estimator, device):
    counts, topics = make_planted_counts(380, 3, length=14)
    model = estimator(3, device=device, max_iter=8).fit(counts)
    assert compute_matched_distance(topics, model.components_, "cosine") < 0.05
    rows = sp.vstack([counts[:40], counts[:1] * 0, counts[:1] * 1000])
    actual = model.transform(rows)
    assert actual == pytest.approx(model.set_params(device="cpu").transform(rows), abs=0.01)


def test_assignments_agree_with_transform():
    model = CombinatorialTopicModel(5).fit(COUNTS)
    document, word, topic = model.word_topics(COUNTS)
    tokens = sp.csr_matrix((np.asarray(COUNTS[document, word]).ravel(), (document, topic)))
    assert (tokens != model.document_topics(COUNTS)).nnz == 0
    assert model.transform(COUNTS) == pytest.approx(tokens.toarray() / 60)
    assert model.document_topics(COUNTS).nnz < 2 * COUNTS.shape[0]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fit_is_independent_of_storage_format_and_empty_rows(estimator):
    entries = COUNTS.tocoo()
    order = np.random.default_rng(0).permutation(2 * entries.nnz) % entries.nnz
    with_duplicates = sp.coo_matrix(
        (entries.data[order] / 2, (entries.row[order], entries.col[order])), COUNTS.shape
    )
    with_empty_rows = sp.vstack([COUNTS[:7] * 0, COUNTS[:50], COUNTS[:3] * 0, COUNTS[50:]])
    expected, before = estimator(5).fit(COUNTS).components_, pickle.dumps(with_empty_rows)
    for matrix in (COUNTS.toarray(), sp.csc_array(COUNTS), with_duplicates, with_empty_rows):
        assert (estimator(5).fit(matrix).components_ == expected).all()
    assert pickle.dumps(with_empty_rows) == before


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_prediction_is_independent_of_other_rows(estimator):
    model = estimator(7)
    batched, saved = model.fit_transform(COUNTS), pickle.dumps(model)
    assert (model.transform(COUNTS[::-1])[::-1] == batched).all()
    assert (model.transform(sp.vstack([COUNTS, COUNTS]))[900:] == batched).all()
    assert (np.vstack([model.transform(row) for row in COUNTS[:30]]) == batched[:30]).all()
    assert model.transform(COUNTS[:1] * 0).sum() == pytest.approx(1)
    assert pickle.dumps(model) == saved


def test_results_are_independent_of_thread_count_in_new_processes():
    # Enough entries for several blocks in each fold, and for several partitions.
    sp.save_npz("counts.npz", make_planted_counts(2000, 12, 3000, 150)[0], compressed=False)
    script = """
import hashlib, sys, scipy.sparse, topicmix
counts = scipy.sparse.load_npz("counts.npz")
for name in ("LDA", "CombinatorialTopicModel", "SphericalAdmixture", "VonMisesFisherMixture"):
    model = getattr(topicmix, name)(20, n_jobs=int(sys.argv[1]), max_iter=7)
    arrays = model.fit_transform(counts).tobytes() + model.components_.tobytes()
    print(hashlib.sha1(arrays).digest())
"""

    def run_script(n_threads):
        env = {**os.environ, "OPENBLAS_NUM_THREADS": n_threads, "OMP_NUM_THREADS": n_threads}
        return subprocess.check_output([sys.executable, "-c", script, n_threads], env=env)

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(run_script, ["1", "2", "4"]))) == 1


def test_concurrent_fits_agree():
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: LDA(5, n_jobs=2).fit(COUNTS).components_, range(3))
    assert all((first == other).all() for other in others)


def test_estimators_need_only_the_numeric_libraries():
    script = (
        "import sys, topicmix; assert 'numpy' not in sys.modules\n"
        "sys.modules.update(polars=None, typer=None, chardet=None, jinja2=None)\n"
        "topicmix.LDA, topicmix.CombinatorialTopicModel, topicmix.SphericalAdmixture, "
        "topicmix.VonMisesFisherMixture"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
@pytest.mark.parametrize(
    "counts", [[[9]], [[3]] * 40, np.eye(3), [[1, 2, 3]], np.full((4, 12), 1e-9)]
)
@pytest.mark.parametrize("n_topics", [1, 2, 20])
def test_degenerate_counts_give_a_valid_model(estimator, counts, n_topics, device):
    model = limit_gpu_iterations(estimator(n_topics, device=device, max_iter=200)).fit(counts)
    assert model.components_.sum(1) == pytest.approx(1)
    assert model.transform(counts).sum(1) == pytest.approx(1)


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_four_documents_are_separated_in_any_order(estimator, device):
    counts = np.array(
        [[3, 2, 1, 0, 0, 0], [2, 3, 1, 0, 0, 0], [0, 0, 0, 1, 3, 2], [0, 0, 0, 2, 2, 3]]
    )
    for order in ([0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 3, 1], [2, 0, 1, 3]):
        a, b, c, d = (
            limit_gpu_iterations(estimator(2, device=device))
            .fit(counts[order])
            .transform(counts)
            .argmax(1)
        )
        assert a == b != c == d


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_sizes_above_32_bits(estimator, device):
    huge = np.kron(np.eye(2, dtype=int), np.full((100, 10), 2**24 - 1))
    model = limit_gpu_iterations(estimator(2, device=device)).fit(huge)
    assert model.word_counts_.sum() == huge.sum() > 2**32
    assert model.transform(huge).max(1) == pytest.approx(1, abs=1e-3)
    wide = sp.csr_matrix(([1, 2, 3], ([0, 5, 69_999], [1, 70, 69_999])), (70_000, 70_000))
    assert estimator(2).fit_transform(wide).shape == (70_000, 2)
    with pytest.raises(InputError, match="limit"):
        estimator(2).fit([[2**31, 1]])
    with pytest.raises(InputError, match="limit"):
        estimator(10_000).fit(wide)


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_score_is_per_word_and_unseen_words_are_ignored(estimator):
    padded = sp.hstack([COUNTS, COUNTS[:, :1] * 0]).tocsr()
    model, test = estimator(5).fit(padded[:700]), padded[700:]
    assert model.score(sp.vstack([test] * 10)) == pytest.approx(model.score(test))
    unseen = sp.hstack([COUNTS[700:], np.ones((200, 1))])
    assert (model.transform(unseen) == model.transform(test)).all()


@pytest.mark.parametrize(
    ("model", "counts", "message"),
    [
        (LDA(), [[1, -1]], "Negative"),
        (LDA(), [[1, np.nan]], "NaN"),
        (LDA(), [[1, np.inf]], "infinity"),
        (LDA(), np.zeros((0, 3)), "0 sample"),
        (LDA(), np.zeros((3, 3)), "Every count is zero"),
        (LDA(0), [[1]], "n_components must be an integer from 1"),
        (LDA(2.5), [[1]], "n_components"),
        (LDA(doc_topic_prior=np.nan), [[1]], "doc_topic_prior"),
        (LDA(n_jobs=0), [[1]], "n_jobs"),
        (LDA(device="tpu"), [[1]], "device"),
        (CombinatorialTopicModel(penalty=-1), [[1]], "penalty"),
        (CombinatorialTopicModel(algorithm="gibbs"), [[1]], "algorithm"),
        (SphericalAdmixture(), np.zeros((3, 3)), "Every vector is zero"),
        (SphericalAdmixture(concentration=0), [[1]], "concentration"),
    ],
)
def test_invalid_input_error_names_its_cause(model, counts, message):
    with pytest.raises(ValueError, match=message):
        model.fit(counts)


@pytest.mark.parametrize("estimator", COUNT_ESTIMATORS)
def test_small_csr_fast_path_validates_as_the_general_path_does(estimator):
    model = estimator(5).fit(sp.hstack([COUNTS, COUNTS[:, :1] * 0]))
    a, b = np.flatnonzero(model.word_counts_)[:2]

    def make_row(indices, values):
        matrix = sp.csr_matrix((values, np.zeros(len(values), int), [0, len(values)]), (1, 301))
        matrix.indices[:] = indices
        return matrix

    expected = model.transform(make_row([a, b], [2, 1]).toarray())
    for equivalent in (
        make_row([a, b], [2, 1]),
        make_row([b, a], [1, 2]),
        make_row([a, a, b], [1, 1, 1]),
        make_row([a, b, 300], [2, 1, 5]),
    ):
        assert (model.transform(equivalent) == expected).all()
    for invalid in (
        make_row([a], [-1]),
        make_row([a], [np.nan]),
        make_row([a], [2**25]),
        make_row([301], [1]),
        make_row([-1], [1]),
    ):
        with pytest.raises(ValueError, match=r"Negative|NaN|limit|ind"):
            model.transform(invalid)
