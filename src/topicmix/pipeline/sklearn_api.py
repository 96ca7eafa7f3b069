"""The public `Vectorizer` and `TopicModel`, with scikit-learn's base classes, and `load`."""

import os

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from topicmix.execution.executor import DaskClient
from topicmix.features.encoders import EncoderLike
from topicmix.models.base import TopicEstimator
from topicmix.models.sklearn_api import SklearnTransformer, make_sklearn_view, to_sklearn_estimator
from topicmix.pipeline import model
from topicmix.text import vectorizer
from topicmix.text.tokenizer import Tokenizer


class Vectorizer(vectorizer.Vectorizer, TransformerMixin, BaseEstimator):
    __doc__ = vectorizer.Vectorizer.__doc__
    # `set_output` works only on methods in the class's `__dict__`.
    transform = vectorizer.Vectorizer.transform
    fit_transform = vectorizer.Vectorizer.fit_transform

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


class TopicModel(model.TopicModel, SklearnTransformer):
    __doc__ = model.TopicModel.__doc__
    # `set_output` works only on methods in the class's `__dict__`.
    transform = model.TopicModel.transform
    fit_transform = model.TopicModel.fit_transform

    @property
    def vectorizer_(self) -> Vectorizer:
        """The fitted vectorizer."""
        return make_sklearn_view(Vectorizer, self.fitted_.vectorizer)

    @property
    def estimator_(self) -> TopicEstimator:
        """The fitted estimator."""
        return to_sklearn_estimator(self.fitted_.estimator)

    def __sklearn_is_fitted__(self) -> bool:
        return model.get_fitted_model(self) is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def load(
    path: str | os.PathLike[str],
    *,
    tokenizer: Tokenizer = None,
    encoder: EncoderLike | None = None,
    n_jobs: int | None = None,
    device: str = "cpu",
    client: DaskClient | None = None,
) -> TopicModel:
    """Open a saved model, of this release or any earlier one.

    Parameters
    ----------
    path : str or path
        A model file, or the results directory that holds it.
    tokenizer : callable, optional
        The function that the fit was given, if any. The file holds no code.
    encoder : str, path or object, optional
        The encoder, if the fit was given an object or its directory has moved.
    n_jobs, device, client
        As in `TopicModel`.

    Returns
    -------
    TopicModel
        The fitted model.

    Examples
    --------
    >>> from topicmix import TopicModel, load
    >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
    >>> TopicModel(2).fit(texts).rename({0: "First"}).save("my.topicmix")
    >>> load("my.topicmix").names_[0]
    'First'
    """
    plain_model = model.load_model(path, tokenizer, encoder, n_jobs, device, client)
    loaded = make_sklearn_view(TopicModel, plain_model)
    loaded.vectorizer = make_sklearn_view(Vectorizer, loaded.vectorizer)
    return loaded
