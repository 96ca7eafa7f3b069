"""`TopicEstimator`, the base class of all estimators, its prediction cache and serialization."""

import copy
import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from topicmix.array_schema import ArrayReader, ArraySpec
from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError, check_fitted, check_integer, check_number
from topicmix.execution.dispatch import choose_executor, gather_result
from topicmix.execution.executor import DaskClient
from topicmix.execution.fork_safety import get_lock
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, ignore_progress
from topicmix.execution.threads import count_threads, limit_blas_threads
from topicmix.kernels.interface import Kernels, get_kernels
from topicmix.kernels.layout import DeviceArray
from topicmix.kernels.matrices import check_sparse_indices, drop_empty_rows, select_columns
from topicmix.models.candidate_models import CandidateEvaluator
from topicmix.models.checkpoint import Checkpoint, compute_checkpoint_key, open_checkpoint
from topicmix.models.corpus import Corpus, CorpusTotals, Result, build_corpus, compute_corpus_totals
from topicmix.models.driver import FitContext
from topicmix.models.parameters import SharedHandlesMixin
from topicmix.models.validation import MatrixInput, check_table_size, partition_input, prepare_seeds

Estimator = TypeVar("Estimator", bound="TopicEstimator")
RandomState = int | np.random.RandomState | None
CheckpointFile = Checkpoint | str | os.PathLike[str] | None

_SAVED_KEY_PREFIX = "estimator/"  # in the model file


class _PredictionTables(NamedTuple):
    """A fitted model in the layout of a device's kernels. `word_ids` is `arange(n_features)`."""

    kernels: Kernels
    word_ids: Array
    arrays: tuple[DeviceArray, ...]


class _TableCache:
    """Cached prediction inputs, invalidated when the device or a fitted attribute is replaced."""

    def __init__(self) -> None:
        # Key and value share a tuple, so that a concurrent reader never sees them mismatched.
        self._entries: dict[str, tuple[str, list[object], Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _TableCache, ()  # Pickled empty, so that predicting does not change a pickle.

    def get(self, name: str, device: str, fields: list[Any], build: Callable[[], Result]) -> Result:
        """Return the cached value, or call `build` if `device` or any of `fields` has changed.

        The arrays in `fields` become read-only, because in-place changes would not be detected.
        """
        if name in self._entries:
            cached_device, cached_fields, value = self._entries[name]
            if cached_device == device and all(map(operator.is_, cached_fields, fields)):
                return value
        for field in fields:
            if isinstance(field, np.ndarray):
                field.flags.writeable = False
        value = build()
        self._entries[name] = device, fields, value
        return value


class TopicEstimator(SharedHandlesMixin):
    """The base class of topic models of a matrix. `LDA` documents the parameters.

    A new model derives from `CountEstimator` or `VectorEstimator`. Users get a subclass from
    `sklearn_api`, which adds scikit-learn's input validation.

    A fit runs on a copy, whose attributes are swapped in atomically. So an error leaves the model
    unchanged, and other threads can predict during a fit.
    """

    n_components: int
    max_iter: int
    tol: float
    random_state: RandomState
    n_jobs: int | None
    device: str
    client: DaskClient | None = None

    components_: Array
    topic_shares_: Array
    seeded_topics_: Array
    n_iter_: int
    n_features_in_: int
    n_samples_seen_: int

    saved_fields: ClassVar[dict[str, ArraySpec]] = {
        "topic_shares_": ArraySpec("T", 0),
        "n_iter_": ArraySpec("", 0, np.inf),
        "n_samples_seen_": ArraySpec("", 1, np.inf),
        "components_": ArraySpec("TD"),
    }
    """The fitted attributes that a model file holds. Each subclass adds its own."""

    models_counts: ClassVar[bool] = False
    """Whether rows are counts and topics are word distributions. If False, both are vectors."""

    has_words_against: ClassVar[bool] = False
    """Whether a negative weight is evidence against a topic, which results then show."""

    max_fit_topics: ClassVar[float] = np.inf
    """The most topics of a new fit, for a model whose time is quadratic in them."""

    _table_cache: _TableCache | None = None

    def fit(
        self,
        X: MatrixInput,
        y: object = None,
        *,
        seeds: ArrayLike | None = None,
        progress: Progress = ignore_progress,
        checkpoint: CheckpointFile = None,
    ) -> Self:
        """Learn topics from scratch.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_documents, n_features)
            The documents. Empty rows are ignored.
        y : None
            Ignored.
        seeds : array-like of shape (n_seeds, n_features), optional
            Weights toward which some topics are pulled. `seeded_topics_` has those topics' ids.
        progress : callable, optional
            Called with the name of the stage, and the completed fraction of the fit.
        checkpoint : path, optional
            A long fit saves its state in this file, resumes from it if it exists, and
            removes it at the end.

        Returns
        -------
        self
            The fitted estimator.
        """
        with get_lock(self):
            return self._prepare_and_solve(X, seeds, progress, checkpoint, is_update=False)

    def partial_fit(
        self,
        X: MatrixInput,
        y: object = None,
        *,
        progress: Progress = ignore_progress,
        checkpoint: CheckpointFile = None,
    ) -> Self:
        """Learn from further documents, or from scratch if the estimator is not fitted.

        Parameters
        ----------
        X, y, progress, checkpoint
            As in `fit`.

        Returns
        -------
        self
            The estimator. Topics keep their ids, so the largest may no longer be the first.
        """
        with get_lock(self):
            is_update = hasattr(self, "components_")
            return self._prepare_and_solve(X, None, progress, checkpoint, is_update)

    def widen(self, n_features: int) -> Self:
        """Add columns at the end, for `partial_fit` to learn.

        Parameters
        ----------
        n_features : int
            The new number of columns.

        Returns
        -------
        self
            The estimator.
        """
        with get_lock(self):
            check_fitted(self, "components_")
            check_integer("n_features", n_features, self.n_features_in_)
            check_table_size(self.n_components, n_features)
            widened = copy.copy(self)
            widened._pad_features(n_features)
            return self._replace_state(widened)

    def transform(self, X: MatrixInput) -> Array:
        """Predict each document's topic proportions.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_documents, n_features)
            The documents.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
            Rows sum to 1. A Dask collection gives a Dask array.
        """
        model = self._take_snapshot()
        proportions = model._map_partitions(type(self).predict_partition, X)
        return gather_result(proportions, X, len(model.components_))

    def score(self, X: MatrixInput, y: object = None) -> float:
        """Measure how well the topics explain some documents.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        float
            Higher is better. Each estimator's docstring defines the measure.
        """
        total, weight = np.sum(list(self._map_partitions(type(self)._score_partition, X)), axis=0)
        if weight < 1e-6 and self.models_counts:
            raise InputError("score needs a document with at least two known tokens, got none.")
        return float(total / (weight or 1))

    def predict_partition(self, partition: Matrix) -> Array:
        """Predict (n_documents, n_topics) proportions on the calling thread, as `transform` does.

        The values of `partition` are validated, but not its type or indices.
        """
        # Rounding depends on summation order. Predicting with the topics sorted by share keeps the
        # results of a renumbered model bitwise identical.
        ranked, columns = self._get_cached("ranking", self._sort_by_share)
        if ranked is None:
            return self._predict_proportions(partition)
        return ranked._predict_proportions(partition).take(columns, axis=1)

    def make_evaluator(self, rng: np.random.Generator) -> CandidateEvaluator:
        """Return this model's unseeded evaluator for the topic count search."""
        raise NotImplementedError

    def check_settings(self) -> None:
        """Raise `InputError` if a parameter is invalid. `fit` calls this first."""
        check_integer("n_components", self.n_components, 1, get_kernels(self.device).MAX_TOPICS)
        check_integer("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, 0, np.inf)
        if not isinstance(self.random_state, np.random.RandomState | None):
            check_integer("random_state", self.random_state, 0, 2**32 - 1)
        count_threads(self.n_jobs)

    @classmethod
    def check_fit_topics(cls, name: str, n_topics: int) -> None:
        """Raise `InputError` if `n_topics`, the parameter `name`, exceeds `max_fit_topics`."""
        if n_topics > cls.max_fit_topics:
            raise InputError(
                f"{name} must be at most {cls.max_fit_topics:,} for {cls.__name__}, whose time is "
                f"quadratic in it, got {n_topics:,}. The models 'lda' and 'vmf' allow more."
            )

    def check_state(self) -> None:
        """Raise `ValueError` if the fitted attributes, as read from a file, are inconsistent."""
        if not np.isclose(total := self.topic_shares_.sum(), 1, atol=1e-3):
            raise ValueError(f"topic_shares_ must sum to 1, got {total:g}")
        norms = np.linalg.norm(self.components_, 1 if self.models_counts else 2, axis=1)
        if not (is_unit := np.isclose(norms, 1, atol=1e-3)).all():
            index = is_unit.argmin()
            raise ValueError(f"components_[{index}] must have norm 1, got {norms[index]:g}")

    # Hooks that a subclass implements or extends.

    @staticmethod
    def _clean_partition(partition: Matrix, /) -> Matrix:
        """Validate a partition's values, and convert them to the solver's input format."""
        raise NotImplementedError

    def _run_solver(self, corpus: Corpus, context: FitContext, columns: Array) -> None:
        """Run the solver and set the fitted attributes. `corpus` has only these `columns` of X."""
        raise NotImplementedError

    def _predict_proportions(self, partition: Matrix) -> Array:
        """Return the (n_documents, n_topics) proportions of a partition's documents."""
        raise NotImplementedError

    def _build_prediction_tables(self, kernels: Kernels) -> tuple[DeviceArray, ...]:
        """Convert the fitted attributes to the arguments of the prediction kernel."""
        raise NotImplementedError

    def _score_partition(self, partition: Matrix) -> tuple[float, float]:
        """Return the sum of a partition's scores, and the sum of their weights."""
        raise NotImplementedError

    def _select_columns(self, totals: CorpusTotals, is_update: bool) -> Array:
        """Return the indices of the input columns that the solver receives."""
        return np.arange(len(totals.word_totals))

    def _record_totals(self, totals: CorpusTotals, is_update: bool) -> None:
        self.n_samples_seen_ = totals.n_docs + (self.n_samples_seen_ if is_update else 0)

    def _pad_features(self, n_features: int) -> None:
        n_added = n_features - self.n_features_in_
        for name, field in self.saved_fields.items():
            if "D" in field.axes:
                widths = [(0, n_added if axis == "D" else 0) for axis in field.axes]
                setattr(self, name, np.pad(getattr(self, name), widths))
        self.n_features_in_ = n_features
        self.__dict__.pop("feature_names_in_", None)

    # Input validation.

    def _partition_input(self, X: MatrixInput, reset: bool) -> Partitioned[Matrix]:
        """Partition the input. With `reset`, its column count becomes `n_features_in_`."""
        executor = choose_executor(X, self.n_jobs, self.client)
        check = partial(self._validate_matrix, reset=reset)
        rows = partition_input(X, int(self.n_components), executor, check)
        check_table_size(self.n_components, self.n_features_in_)
        return rows

    def _validate_matrix(self, X: Matrix, check_width_only: bool, *, reset: bool) -> Matrix:
        """Check only the column count, because internal callers pass matrices of the right type."""
        if reset:
            self.n_features_in_ = X.shape[1]
        self._check_width(X)
        return X

    def _check_width(self, rows: Matrix) -> None:
        if rows.shape[1] != self.n_features_in_:
            raise InputError(f"Expected {self.n_features_in_:,} features, got {rows.shape[1]:,}.")

    def _validate_seeds(self, seeds: ArrayLike) -> Array:
        return np.asarray(seeds)

    # Fitting.

    def _prepare_and_solve(
        self,
        X: MatrixInput,
        seeds: ArrayLike | None,
        progress: Progress,
        checkpoint: CheckpointFile,
        is_update: bool,
    ) -> Self:
        """Validate `X`, build a corpus from it, and call `_run_solver` on a copy of `self`."""
        self.check_settings()
        if not is_update:
            self.check_fit_topics("n_components", self.n_components)
        elif self.n_components != (n_fitted := len(self.components_)):
            raise InputError(
                f"An update cannot change the number of topics from {n_fitted:,}, "
                f"got n_components={self.n_components}."
            )
        fitted = copy.copy(self)
        n_topics = int(self.n_components)
        has_vectors = not self.models_counts

        # Empty rows and columns are dropped, so that they cannot affect the result.
        rows = fitted._partition_input(X, reset=not is_update)
        rows = rows.map(type(self)._clean_partition).map(drop_empty_rows).persist_resized()
        totals = compute_corpus_totals(rows)
        if not totals.n_entries:
            if is_update:
                return self
            value_name = "vector" if has_vectors else "count"
            raise InputError(f"Every {value_name} is zero in X, but a fit needs a nonzero one.")
        columns = fitted._select_columns(totals, is_update)
        if not has_vectors:
            rows = rows.map(select_columns, columns)

        seed_table, initial_arrays = None, []
        if is_update:
            initial_arrays = [self.components_, self.topic_shares_ * self.n_samples_seen_]
        elif seeds is None:
            fitted.seeded_topics_ = np.zeros(0, int)
        else:
            check_sparse_indices(seeds)
            seeds = self._validate_seeds(seeds)
            seed_table = prepare_seeds(seeds, n_topics, fitted.n_features_in_, columns, has_vectors)
            fitted.seeded_topics_, initial_arrays = np.arange(seed_table.shape[1]), [seed_table]

        rng, executor = make_generator(self.random_state), rows.executor
        if not isinstance(executor, LocalExecutor):
            executor = LocalExecutor(self.n_jobs)
        corpus = build_corpus(rows, totals, n_topics, rng, executor, self.device, has_vectors)
        del rows  # The corpus holds a copy.
        get_key = partial(compute_checkpoint_key, self, corpus, totals, initial_arrays)
        # Each dense product limits BLAS to one thread, which is fast only if the limit is set.
        with open_checkpoint(checkpoint) as checkpoint, limit_blas_threads():
            checkpoint.start_fit(get_key, rng)
            context = FitContext(
                n_topics, self.max_iter, self.tol, rng, seed_table, is_update, progress, checkpoint
            )
            fitted._run_solver(corpus, context, columns)
        fitted._record_totals(totals, is_update)
        return self._replace_state(fitted)

    def _rank_topics(self, sizes: Array, is_update: bool) -> Array:
        """Set `topic_shares_`, and return the topic order: largest first, except in an update."""
        order = np.arange(len(sizes)) if is_update else np.argsort(-sizes, kind="stable")
        self.topic_shares_ = sizes[order] / sizes.sum()
        self.seeded_topics_ = order.argsort()[self.seeded_topics_]
        return order

    def _replace_state(self, source: Self) -> Self:
        """Replace all attributes by those of `source`, atomically."""
        source._table_cache = _TableCache()
        self.__dict__ = source.__dict__
        return self

    # Predicting.

    def _take_snapshot(self) -> Self:
        """Return a view of the current attributes, which a concurrent update does not change."""
        snapshot = object.__new__(type(self))
        snapshot.__dict__ = self.__dict__
        return snapshot

    def _map_partitions(
        self, method: Callable[[Self, Matrix], Result], X: MatrixInput
    ) -> Partitioned[Result]:
        model = self._take_snapshot()
        check_fitted(model, "components_")
        return model._partition_input(X, reset=False).map(_call_method, method, model)

    def _get_prediction_tables(self, rows: Matrix) -> _PredictionTables:
        """Return the cached tables. This checks the width of `rows`, because kernels do not."""
        self._check_width(rows)

        def build_tables() -> _PredictionTables:
            kernels, (n_topics, n_features) = get_kernels(self.device), self.components_.shape
            check_integer("n_components", n_topics, 1, kernels.MAX_TOPICS)
            word_ids = np.arange(n_features, dtype=np.uint32)
            return _PredictionTables(kernels, word_ids, self._build_prediction_tables(kernels))

        return self._get_cached("tables", build_tables)

    def _sort_by_share(self) -> tuple[Self | None, Array]:
        """Return a copy sorted by descending share (None if already sorted), and topic ranks."""
        ranking = np.argsort(-self.topic_shares_, kind="stable")
        is_ranked = (np.diff(ranking) > 0).all()
        return None if is_ranked else reorder_topics(self, ranking), ranking.argsort()

    def _get_cached(self, name: str, build: Callable[[], Result]) -> Result:
        cache = self._table_cache = self._table_cache or _TableCache()
        fields = [vars(self).get(field) for field in self.saved_fields]
        return cache.get(name, self.device, fields, build)


def make_generator(random_state: RandomState) -> np.random.Generator:
    """Create a NumPy `Generator` from a scikit-learn `random_state`."""
    if isinstance(random_state, int | np.integer):
        random_state = np.random.RandomState(random_state)
    source = np.random if random_state is None else random_state
    return np.random.default_rng(source.randint(2**31 - 1))


def reorder_topics(estimator: Estimator, order: Array) -> Estimator:
    """Return a copy of a fitted estimator in which topic `i` is the former topic `order[i]`."""
    reordered = copy.copy(estimator)
    for name, field in estimator.saved_fields.items():
        for axis, letter in enumerate(field.axes):
            if letter == "T":
                setattr(reordered, name, getattr(reordered, name).take(order, axis))
    reordered.seeded_topics_ = order.argsort()[estimator.seeded_topics_]
    reordered._table_cache = _TableCache()
    return reordered


def serialize_estimator(estimator: TopicEstimator) -> dict[str, Array]:
    """Return the arrays in `saved_fields`, by their keys in the model file."""
    names = estimator.saved_fields
    return {_SAVED_KEY_PREFIX + name: np.asarray(getattr(estimator, name)) for name in names}


def restore_estimator(estimator: Estimator, reader: ArrayReader) -> Estimator:
    """Set the fitted attributes in place. Raise `ValueError` if they are inconsistent."""
    estimator.__dict__.update(reader.read(estimator.saved_fields, _SAVED_KEY_PREFIX))
    estimator.seeded_topics_ = np.zeros(0, int)  # The file identifies them by topic name.
    estimator.n_components, estimator.n_features_in_ = estimator.components_.shape
    estimator.check_state()
    return estimator


def _call_method(partition: Matrix, method: Callable[..., Result], model: TopicEstimator) -> Result:
    return method(model, partition)
