"""The `CombinatorialTopicModel` estimator: parameters, fitted attributes and prediction."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.array_schema import ArraySpec
from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError, check_choice, check_number
from topicmix.execution.executor import DaskClient
from topicmix.kernels.cpu.combinatorial_refine import compute_entropy
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import DeviceArray
from topicmix.kernels.matrices import get_nonempty_mask
from topicmix.models.base import RandomState
from topicmix.models.blocks import make_full_block
from topicmix.models.combinatorial.solver import (
    CombinatorialEvaluator,
    CombinatorialSolver,
    choose_default_penalty,
    compute_smoothed_probabilities,
    make_penalty_table,
)
from topicmix.models.corpus import Corpus
from topicmix.models.count_models import CountEstimator
from topicmix.models.driver import FitContext, solve
from topicmix.models.validation import MatrixInput

_PENALTY_RANGE = 0, 1e9  # The maximum far exceeds any topic's gain in log probability.


class WordTopics(NamedTuple):
    """Parallel arrays with one item for each distinct known word of each document.

    Attributes
    ----------
    document, word, topic : ndarray of int
        The row and column index in the input, and the topic assigned to that entry.
    """

    document: Array
    word: Array
    topic: Array


class CombinatorialTopicModel(CountEstimator):
    """LDA in the small-variance limit (Jiang, Sra and Kulis): every token has one topic.

    It minimizes the tokens' negative log probability plus `penalty` for each topic that each
    document uses. `transform` is one Word step, and `score` is as in `LDA`.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    penalty : float or "auto", default="auto"
        The cost in nats of a topic in a document. "auto" is 2.2 log(topics x mean length), or a
        tenth of the mean length if that is more.
    algorithm : {"word+refine", "word", "basic"}, default="word+refine"
        How words get their topics: one by one ("basic"), or greedily for a whole document
        ("word"). Refine then moves all of a document's tokens in one topic together.
    init : {"auto", "anchor", "kmeans", "random"}, default="auto"
        The initialization. "auto" is the better of anchor words and k-means.
    moves : bool, default=True
        Whether to run split-merge, which merges duplicate topics and splits others.
        The paper's algorithms do not do this.
    max_iter : int, default=50
        The maximum number of iterations.
    tol : float, default=1e-3
        The fit stops when two iterations in a row gain fewer nats per token than this.
    random_state : int, RandomState or None, default=0
        The seed. The same seed and data give the same arrays.
    n_jobs : int or None, default=None
        The threads to use. None and -1 use every core. It never changes the result.
    device : {"cpu", "cuda"}, default="cpu"
        Where the kernels run. "cuda" needs a GPU and the extra `gpu`.
    client : distributed.Client or None, default=None
        A Dask cluster to work on.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Each topic's frequencies of the words. The largest topic comes first.
    topic_shares_ : ndarray of shape (n_components,)
        Each topic's share of the training tokens.
    word_counts_ : ndarray of shape (n_features,)
        Each word's tokens in the training data.
    objective_ : float
        The objective of the training assignments.
    penalty_ : float
        The penalty that was used.
    seeded_topics_ : ndarray of shape (n_seeds,)
        The id of each seed's topic.
    n_features_in_ : int
        The columns of the input.
    n_samples_seen_ : int
        The training documents that were not empty.
    n_iter_ : int
        The iterations that ran.

    Examples
    --------
    >>> from topicmix import CombinatorialTopicModel
    >>> counts = [[4, 3, 0, 0], [3, 4, 0, 0], [5, 5, 0, 0], [0, 0, 4, 3], [0, 0, 3, 4]]
    >>> model = CombinatorialTopicModel(2).fit(counts)
    >>> model.document_topics([[6, 0, 2, 1]]).toarray().tolist()
    [[6.0, 3.0]]
    >>> model.word_topics([[6, 0, 2, 1]]).topic.tolist()
    [0, 1, 1]
    """

    saved_fields = CountEstimator.saved_fields | {
        "penalty_": ArraySpec("", *_PENALTY_RANGE),
        "objective_": ArraySpec("", -np.inf, np.inf),
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        penalty: float | str = "auto",
        algorithm: str = "word+refine",
        init: str = "auto",
        moves: bool = True,
        max_iter: int = 50,
        tol: float = 1e-3,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        client: DaskClient | None = None,
    ) -> None:
        self.n_components = n_components
        self.penalty = penalty
        self.algorithm = algorithm
        self.init = init
        self.moves = moves
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.client = client

    def make_evaluator(self, rng: np.random.Generator) -> CombinatorialEvaluator:
        penalty = None if self.penalty == "auto" else float(self.penalty)
        return CombinatorialEvaluator(rng, None, penalty, self.algorithm)

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("algorithm", self.algorithm, ["word+refine", "word", "basic"])
        check_choice("init", self.init, ["auto", "anchor", "kmeans", "random"])
        if not isinstance(self.moves, bool | np.bool_):
            raise InputError(f"moves must be True or False, got {self.moves!r}.")
        if self.penalty != "auto":
            check_number("penalty, unless 'auto',", self.penalty, *_PENALTY_RANGE)

    def document_topics(self, X: MatrixInput) -> sp.csr_matrix:
        """Find the few topics that each document uses.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_documents, n_features)
            Word counts.

        Returns
        -------
        CSR matrix of shape (n_documents, n_components)
            Each document's tokens in each topic.
        """
        return self._map_partitions(type(self)._predict_document_topics, X).to_memory()

    def word_topics(self, X: MatrixInput) -> WordTopics:
        """Find the topic of each word in each document. Repeats of a word share one topic.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_documents, n_features)
            Word counts.

        Returns
        -------
        WordTopics
            The arrays `document`, `word` and `topic`.
        """
        entries = self._map_partitions(type(self)._predict_word_topics, X).to_memory().tocoo()
        return WordTopics(entries.row.astype(int), entries.col.astype(int), entries.data)

    def _run_solver(self, corpus: Corpus, context: FitContext, columns: Array) -> None:
        previous_counts, previous_penalties = None, 0.0
        if context.is_update:
            previous_counts = self.components_[:, columns].T * self._count_topic_tokens()
            previous_counts = previous_counts.astype(np.float32)
            previous_penalties = self.objective_ - compute_entropy(previous_counts)
        if self.penalty != "auto":
            self.penalty_ = float(self.penalty)
        elif not context.is_update:
            self.penalty_ = choose_default_penalty(corpus, context.n_topics)
        settings = self.penalty_, self.algorithm, self.init
        result = solve(CombinatorialSolver(corpus, context, *settings, previous_counts, self.moves))

        self.objective_: float = result.objective + previous_penalties
        self.n_iter_ = result.n_iter
        order = self._rank_topics(result.counts.sum(0, dtype=float), context.is_update)
        counts = result.counts[:, order].astype(float)
        # An unused topic gets the corpus frequencies, so that it can be normalized.
        counts[:, self.topic_shares_ == 0] = counts.sum(1, keepdims=True)
        self._set_topics(counts, columns)

    def _get_word_probabilities(self, words: Array | slice) -> Array:
        sizes, n_words = self._count_topic_tokens(), int(np.count_nonzero(self.word_counts_))
        return compute_smoothed_probabilities(self.components_[:, words].T * sizes, sizes, n_words)

    def _build_prediction_tables(self, kernels: Kernels) -> tuple[DeviceArray, ...]:
        costs = kernels.to_table(-np.log(self._get_word_probabilities(slice(None))))
        return costs, make_penalty_table(len(self.components_), self.penalty_)

    def _predict_from_counts(self, counts: sp.csr_matrix) -> Array:
        proportions: Array = self._count_tokens_by_topic(counts).toarray()
        proportions[~get_nonempty_mask(counts)] = self.topic_shares_
        proportions /= proportions.sum(1, keepdims=True)
        return proportions

    def _predict_document_topics(self, partition: Matrix) -> sp.csr_matrix:
        return self._count_tokens_by_topic(self._drop_unknown_words(partition))

    def _predict_word_topics(self, partition: Matrix) -> sp.csr_matrix:
        counts = self._drop_unknown_words(partition)
        topics = self._assign_entries(counts)
        return sp.csr_matrix((topics, counts.indices, counts.indptr), counts.shape)

    def _assign_entries(self, counts: sp.csr_matrix) -> Array:
        """Return each entry's topic, from one Word step."""
        kernels, word_ids, (costs, penalties) = self._get_prediction_tables(counts)
        block = kernels.assign_topics_greedy(make_full_block(counts, word_ids), costs, penalties)
        return kernels.copy_to_host(block.topics)

    def _count_tokens_by_topic(self, counts: sp.csr_matrix) -> sp.csr_matrix:
        values = counts.data.astype(np.float32).astype(float)  # rounded as cleaned counts are
        arrays = values, self._assign_entries(counts), counts.indptr
        topic_counts = sp.csr_matrix(arrays, (counts.shape[0], len(self.components_)), copy=True)
        topic_counts.sum_duplicates()
        return topic_counts
