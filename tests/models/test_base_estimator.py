import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from samples import ESTIMATORS, make_planted_counts, make_themed_texts
from sklearn.base import clone

from topicmix import LDA, Counts, InputError, TopicModel

COUNTS = make_planted_counts(200)[0]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_components_are_read_only_and_replacing_them_invalidates_the_cache(estimator):
    fitted = estimator(5).fit(COUNTS)
    for model in (fitted, pickle.loads(pickle.dumps(fitted))):
        before = model.transform(COUNTS)
        with pytest.raises(ValueError, match="read-only"):
            model.components_[0] = model.components_[1]
        model.components_ = model.components_[::-1].copy()
        assert (model.transform(COUNTS).argmax(1) == 4 - before.argmax(1)).mean() > 0.9


def test_replacing_the_prior_invalidates_the_cache():
    model = LDA(5).fit(COUNTS)
    assert model.transform(COUNTS[:1]).max() > 0.5
    model.doc_topic_prior_ = np.full(5, 1000.0)
    assert model.transform(COUNTS[:1]) == pytest.approx(0.2, abs=0.02)


def test_topic_words_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        TopicModel(3).fit(make_themed_texts()).topic_words_[0] = 0


def test_clone_keeps_metadata_requests_and_output_config():
    with sklearn.config_context(enable_metadata_routing=True):
        cloned = clone(LDA(2).set_fit_request(seeds=True).set_output(transform="polars"))
        assert cloned.get_metadata_routing().fit.requests["seeds"] is True
        assert cloned.fit_transform(COUNTS).columns == ["lda0", "lda1"]
        cloned = clone(TopicModel(2).set_fit_request(embeddings=True))
        assert cloned.get_metadata_routing().fit.requests["embeddings"] is True


@pytest.mark.parametrize("index", [-5, 10**8])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
def test_out_of_range_index_raises_in_every_sparse_format(format, index):
    matrix = COUNTS.asformat(format, copy=True)
    (matrix.row if format == "coo" else matrix.indices)[3] = index
    fitted = LDA(2).fit(COUNTS)
    for function in (
        LDA(2).fit,
        fitted.transform,
        lambda seeds: LDA(200).fit(COUNTS, seeds=seeds),
        lambda matrix: Counts(matrix, map(str, range(300))),
    ):
        with pytest.raises(InputError, match=r"Invalid \w+ matrix of shape"):
            function(matrix)


@pytest.mark.parametrize("dtype", ["float16", ">f4", ">i2", "uint8"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_any_numeric_dense_dtype_is_accepted(estimator, dtype):
    dense = COUNTS.toarray().astype(dtype)
    expected = estimator(3).fit_transform(COUNTS)
    assert estimator(3).fit_transform(dense) == pytest.approx(expected)
    assert (Counts(dense, map(str, range(300))).matrix != sp.csr_matrix(COUNTS)).nnz == 0
