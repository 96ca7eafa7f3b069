"""The `VonMisesFisherMixture` estimator: parameters, fitted attributes and prediction."""

import numpy as np

from topicmix.array_schema import ArraySpec
from topicmix.arrays import Array
from topicmix.errors import check_choice
from topicmix.execution.executor import DaskClient
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import Block, DeviceArray
from topicmix.models.base import RandomState
from topicmix.models.clustering import Mixture, compute_log_shares
from topicmix.models.corpus import Corpus
from topicmix.models.driver import FitContext, solve
from topicmix.models.vector_models import VectorEstimator
from topicmix.models.vmf.distribution import compute_mean_resultant, estimate_concentration
from topicmix.models.vmf.solver import MixtureEvaluator, MixtureSolver


class VonMisesFisherMixture(VectorEstimator):
    """A mixture of von Mises-Fisher distributions: each document's direction is near one topic's.

    The topics share one concentration. The input and `score` are as in `SphericalAdmixture`.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    assignment : {"soft", "hard"}, default="soft"
        "soft" gives posterior probabilities, and "hard" is spherical k-means.
    max_iter : int, default=100
        The maximum number of rounds of EM.
    tol : float, default=1e-5
        The fit stops when a round changes the documents' mean cosine with their topics by less.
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
        The topics, as signed unit vectors. The largest comes first.
    topic_shares_ : ndarray of shape (n_components,)
        The mixing weights.
    concentration_ : float
        Kappa: the concentration of documents around their topics.
    seeded_topics_ : ndarray of shape (n_seeds,)
        The id of each seed's topic.
    n_features_in_ : int
        The columns of the input.
    n_samples_seen_ : int
        The training documents that were not empty.
    n_iter_ : int
        The rounds that ran.

    Examples
    --------
    >>> from topicmix import VonMisesFisherMixture
    >>> vectors = [[9, 1, 0], [9, 0, 1], [9, -1, 0], [0, 1, -9], [1, 0, -9]]
    >>> mixture = VonMisesFisherMixture(2, assignment="hard")
    >>> mixture.fit_transform(vectors).argmax(1).tolist()
    [0, 0, 0, 1, 1]
    >>> mixture.topic_shares_.tolist()
    [0.6, 0.4]
    """

    concentration_: float
    saved_fields = VectorEstimator.saved_fields | {"concentration_": ArraySpec("", 0, np.inf)}

    def __init__(
        self,
        n_components: int = 10,
        *,
        assignment: str = "soft",
        max_iter: int = 100,
        tol: float = 1e-5,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        client: DaskClient | None = None,
    ) -> None:
        self.n_components = n_components
        self.assignment = assignment
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.client = client

    def make_evaluator(self, rng: np.random.Generator) -> MixtureEvaluator:
        return MixtureEvaluator(rng)

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("assignment", self.assignment, ["soft", "hard"])

    def _pad_features(self, n_features: int) -> None:
        """Also raise the concentration, to keep the mean resultant in more dimensions."""
        resultant = self._compute_resultant()
        super()._pad_features(n_features)
        self.concentration_ = estimate_concentration(max(n_features, 2), resultant)

    def _run_solver(self, corpus: Corpus, context: FitContext, columns: Array) -> None:
        previous = None
        if context.is_update:
            sizes, resultant = self.topic_shares_ * self.n_samples_seen_, self._compute_resultant()
            previous = Mixture(self.components_.T * (sizes * resultant), sizes, resultant)
        solver = MixtureSolver(corpus, context, self.assignment == "soft", previous)
        mixture, self.n_iter_ = solve(solver)
        self._set_topics(mixture.sums.T, mixture.sizes, context.is_update)
        self.concentration_ = mixture.concentration

    def _compute_resultant(self) -> float:
        """Return the training documents' mean cosine with their topics."""
        return compute_mean_resultant(max(self.n_features_in_, 2), self.concentration_)

    def _predict_block(self, kernels: Kernels, block: Block, topics: DeviceArray) -> Block:
        prior = None
        if self.assignment == "soft":
            prior = self.concentration_, compute_log_shares(self.topic_shares_)
        norms, leave_out = np.ones(len(self.components_)), False
        return kernels.update_vmf_responsibilities(block, topics, norms, prior, leave_out)
