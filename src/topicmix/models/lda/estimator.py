"""The `LDA` estimator: parameters, fitted attributes and prediction."""

import numpy as np
import scipy.sparse as sp

from topicmix.array_schema import ArraySpec
from topicmix.arrays import Array
from topicmix.errors import check_number
from topicmix.execution.executor import DaskClient
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import DeviceArray
from topicmix.kernels.quadrature import compute_quadrature_rules
from topicmix.models.base import RandomState
from topicmix.models.blocks import make_full_block
from topicmix.models.corpus import Corpus
from topicmix.models.count_models import CountEstimator
from topicmix.models.driver import FitContext, solve
from topicmix.models.lda.solver import FINAL_STEPS, LDAEvaluator, LDAResult, LDASolver
from topicmix.models.lda.sparse_solver import SparseLDASolver, should_use_sparse_solver

PRIOR_RANGE = 1e-6, 1e4  # the range that the float32 kernels support


class LDA(CountEstimator):
    """Latent Dirichlet allocation: each document is a mixture of distributions over words.

    It takes counts, and ignores words that it has not seen. `score` is the mean log probability
    of every second token, given the others of its document: `exp(-score)` is the perplexity.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    doc_topic_prior : float or None, default=None
        Alpha, for each topic. None learns one value for each topic.
    topic_word_prior : float or None, default=None
        Beta, for each word. None learns it.
    max_iter : int, default=200
        The maximum number of sweeps over the corpus. A fit usually converges within 35.
    tol : float, default=1e-3
        The gain, in nats per token and sweep, below which the fit moves on to its next stage.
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
        Each topic's probabilities of the words. The largest topic comes first.
    topic_shares_ : ndarray of shape (n_components,)
        Each topic's share of the training tokens.
    word_counts_ : ndarray of shape (n_features,)
        Each word's tokens in the training data.
    doc_topic_prior_ : ndarray of shape (n_components,)
        Alpha.
    topic_word_prior_ : float
        Beta.
    seeded_topics_ : ndarray of shape (n_seeds,)
        The id of each seed's topic.
    n_features_in_ : int
        The columns of the input.
    n_samples_seen_ : int
        The training documents that were not empty.
    n_iter_ : int
        The sweeps that ran.

    Examples
    --------
    >>> from topicmix import LDA
    >>> counts = [[4, 3, 0, 0], [3, 4, 0, 0], [5, 5, 0, 0], [0, 0, 4, 3], [0, 0, 3, 4]]
    >>> lda = LDA(2).fit(counts)
    >>> lda.components_.round(1).tolist()
    [[0.5, 0.5, 0.0, 0.0], [0.0, 0.0, 0.5, 0.5]]
    >>> lda.transform([[0, 0, 6, 5]]).round(1).tolist()
    [[0.0, 1.0]]
    """

    saved_fields = CountEstimator.saved_fields | {
        "doc_topic_prior_": ArraySpec("T", 1e-12, 1e9),
        "topic_word_prior_": ArraySpec("", 0, 1e4),
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        doc_topic_prior: float | None = None,
        topic_word_prior: float | None = None,
        max_iter: int = 200,
        tol: float = 1e-3,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        client: DaskClient | None = None,
    ) -> None:
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.client = client

    def make_evaluator(self, rng: np.random.Generator) -> LDAEvaluator:
        return LDAEvaluator(rng)

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("doc_topic_prior", "topic_word_prior"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), *PRIOR_RANGE)

    def check_state(self) -> None:
        super().check_state()
        if (minimum := self.components_[:, self.word_counts_ > 0].min()) < 1e-30:
            raise ValueError(f"components_ must be at least 1e-30 for known words, got {minimum:g}")

    def _run_solver(self, corpus: Corpus, context: FitContext, columns: Array) -> None:
        alpha = beta = None
        if self.doc_topic_prior is not None:
            alpha = np.full(self.n_components, float(self.doc_topic_prior))
        if self.topic_word_prior is not None:
            beta = float(self.topic_word_prior)
        previous = self._recover_result(columns) if context.is_update else None
        if should_use_sparse_solver(corpus, context):
            result = solve(SparseLDASolver(corpus, context, alpha, beta))
        else:
            result = solve(LDASolver(corpus, context, alpha, beta, previous))

        order = self._rank_topics(result.counts.sum(0, dtype=float), context.is_update)
        self.doc_topic_prior_: Array = result.alpha[order]
        self.topic_word_prior_: float = result.beta
        self.n_iter_ = result.n_iter
        self._set_topics(result.counts[:, order] + np.float32(result.beta), columns)

    def _recover_result(self, columns: Array) -> LDAResult:
        """Recover the expected counts from `components_`, because they are not stored."""
        beta = self.topic_word_prior_
        totals = self._count_topic_tokens() + beta * np.count_nonzero(self.word_counts_)
        counts = np.maximum(self._get_word_probabilities(columns) * totals - beta, 0)
        alpha = self.doc_topic_prior_.copy()
        return LDAResult(counts.astype(np.float32, order="C"), alpha, beta, n_iter=0)

    def _get_word_probabilities(self, words: Array | slice) -> Array:
        return self.components_[:, words].T

    def _build_prediction_tables(self, kernels: Kernels) -> tuple[DeviceArray, ...]:
        topics, alpha = self.components_.T, self.doc_topic_prior_
        # The floor keeps an unknown word's value within float32.
        marginals = 1 / np.maximum(np.einsum("wt,t->w", topics, alpha), 1e-37)
        return (
            kernels.to_table(topics),
            kernels.copy_to_device(marginals.astype(np.float32)),
            kernels.to_table(alpha),
            kernels.copy_to_device(compute_quadrature_rules(alpha)),
        )

    def _predict_from_counts(self, counts: sp.csr_matrix) -> Array:
        """Return the posterior means: the expected topic counts plus alpha, normalized."""
        kernels, word_ids, tables = self._get_prediction_tables(counts)
        topics, marginals, prior, rules = tables
        block = make_full_block(counts, word_ids)
        output = kernels.predict_topic_counts(block, topics, marginals, prior, rules, FINAL_STEPS)
        topic_counts = kernels.copy_to_host(output)[:, : len(self.components_)]
        proportions: Array = topic_counts + self.doc_topic_prior_
        proportions /= proportions.sum(1, keepdims=True)
        return proportions
