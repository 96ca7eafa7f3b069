"""The public classes derive from scikit-learn's, which the command line does not import."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from samples import make_themed_texts
from sklearn import preprocessing
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import topicmix
from topicmix.kernels.matrices import normalize

TEXTS = make_themed_texts()


def test_commands_do_not_import_unneeded_slow_libraries():
    table = {"text": TEXTS * 2, "side": ["a", "b"] * len(TEXTS), "day": "2024-03-01"}
    pl.DataFrame(table).write_ndjson("in.jsonl")
    commands = [
        "fit in.jsonl -k 3 -o short --model embedding --encoder static",
        "fit in.jsonl -o out --model lda --group side --date day",
        "update out in.jsonl -o newer",
        "edit out --split 0 -o edited",
        "transform out in.jsonl -o new.csv",
    ]
    code = (
        "import sys; from topicmix.cli.main import run; "
        f"assert not any(run(command.split()) for command in {commands}); "
        "slow = {'sklearn', 'scipy.stats', 'pandas', 'clevercsv'} & set(sys.modules); "
        "assert not slow, slow"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_estimator_and_vectorizer_of_a_model_have_the_public_classes():
    fitted = topicmix.TopicModel(3, model="lda").fit(TEXTS)
    fitted.save("m")
    for model in (fitted, topicmix.load("m"), pickle.loads(pickle.dumps(fitted))):
        assert type(model) is topicmix.TopicModel
        assert type(model.estimator_) is topicmix.LDA
        assert type(model.vectorizer_) is topicmix.Vectorizer
        assert not hasattr(clone(model.estimator_), "components_")
        counts = model.vectorizer_.transform(TEXTS).toarray().tolist()
        assert np.allclose(model.estimator_.transform(counts), fitted.transform(TEXTS))
    cloned = clone(topicmix.load("m")).set_params(vectorizer__stem=True)
    assert cloned.get_params()["vectorizer__stem"]


def test_transform_output_config_applies_only_to_the_final_result():
    with sklearn.config_context(transform_output="polars"):
        proportions = topicmix.TopicModel(3, model="sam").fit_transform(TEXTS)
    assert [name[:8] for name in proportions.columns] == ["topic_0_", "topic_1_", "topic_2_"]


@pytest.mark.parametrize("name", ["TopicModel", "Vectorizer", "LDA", "SphericalAdmixture"])
def test_public_classes_have_docstrings_and_raise_not_fitted_error(name):
    model = getattr(topicmix, name)()
    assert isinstance(model, BaseEstimator)
    assert "Parameters\n" in type(model).__doc__
    with pytest.raises(NotFittedError):
        model.transform([[1, 2]])


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_normalize_equals_scikit_learn(convert, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 9, (30, 50)) * rng.binomial(1, 0.5, (30, 50))
    values[3] = values[:, 4] = 0
    matrix = convert(values.astype(dtype))
    for norm, axis in [("l2", 1), ("l1", 1), ("l2", 0), ("l1", 0)]:
        actual, expected = (
            f(matrix, norm, axis=axis) for f in (normalize, preprocessing.normalize)
        )
        assert actual.dtype == expected.dtype
        assert sp.issparse(actual) == sp.issparse(expected)
        assert abs(actual - expected).max() <= np.finfo(actual.dtype).eps
    assert abs(matrix - values.astype(dtype)).max() == 0
