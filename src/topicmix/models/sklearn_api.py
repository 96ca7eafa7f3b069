"""The public estimators: the plain ones with scikit-learn's base classes and validation.

Importing scikit-learn takes longer than many fits, so the command line and Dask workers use the
plain classes of the same names.
"""

import copy
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import validate_data

from topicmix.arrays import Array, Matrix
from topicmix.models.base import TopicEstimator
from topicmix.models.combinatorial import estimator as combinatorial
from topicmix.models.lda import estimator as lda
from topicmix.models.parameters import SharedHandlesMixin
from topicmix.models.sam import estimator as sam
from topicmix.models.vmf import estimator as vmf

PublicT = TypeVar("PublicT")


class SklearnTransformer(SharedHandlesMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer whose clones share its handles. Pickles omit `client`."""

    def __sklearn_clone__(self) -> Self:
        without_handles = copy.copy(self)
        without_handles.__dict__.update(dict.fromkeys(self.handles))
        clone: Self = BaseEstimator.__sklearn_clone__(without_handles)
        clone.__dict__.update({name: getattr(self, name) for name in self.handles})
        return clone


def make_sklearn_view(public_class: type[PublicT], instance: Any) -> PublicT:
    """Return a `public_class` object that shares the `__dict__` of a base class's `instance`."""
    if isinstance(instance, public_class):
        return instance
    view = object.__new__(public_class)
    view.__dict__ = vars(instance)
    return view


class SklearnEstimator(ClassNamePrefixFeaturesOutMixin, TopicEstimator, SklearnTransformer):
    """An estimator with scikit-learn's input validation.

    `set_output` wraps only a `transform` in a class's own namespace, so each subclass assigns it.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.positive_only = True, self.models_counts
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _validate_matrix(self, X: Matrix, check_width_only: bool, *, reset: bool) -> Matrix:
        options = {"accept_sparse": "csr", "ensure_all_finite": False}  # See `_clean_partition`.
        return validate_data(self, X, reset=reset, skip_check_array=check_width_only, **options)

    def _validate_seeds(self, seeds: ArrayLike) -> Array:
        return check_array(seeds, input_name="seeds")


class LDA(SklearnEstimator, lda.LDA):
    __doc__ = lda.LDA.__doc__
    transform = lda.LDA.transform


class CombinatorialTopicModel(SklearnEstimator, combinatorial.CombinatorialTopicModel):
    __doc__ = combinatorial.CombinatorialTopicModel.__doc__
    transform = combinatorial.CombinatorialTopicModel.transform


class SphericalAdmixture(SklearnEstimator, sam.SphericalAdmixture):
    __doc__ = sam.SphericalAdmixture.__doc__
    transform = sam.SphericalAdmixture.transform


class VonMisesFisherMixture(SklearnEstimator, vmf.VonMisesFisherMixture):
    __doc__ = vmf.VonMisesFisherMixture.__doc__
    transform = vmf.VonMisesFisherMixture.transform


def to_sklearn_estimator(estimator: TopicEstimator) -> TopicEstimator:
    """Return a scikit-learn view of `estimator`, or `estimator` if it has no public class."""
    for public_class in SklearnEstimator.__subclasses__():
        if type(estimator) in public_class.__bases__:
            return make_sklearn_view(public_class, estimator)
    return estimator
