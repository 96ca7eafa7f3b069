"""The `SphericalAdmixture` estimator: parameters, fitted attributes and prediction."""

from functools import partial

import numpy as np

from topicmix.array_schema import ArraySpec
from topicmix.arrays import Array
from topicmix.errors import check_number
from topicmix.execution.executor import DaskClient
from topicmix.kernels.cpu.tables import multiply_dense
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import Block, DeviceArray
from topicmix.models.base import RandomState
from topicmix.models.corpus import Corpus
from topicmix.models.driver import FitContext, solve
from topicmix.models.sam.em import (
    CONCENTRATION_RANGE,
    PRIOR_RANGE,
    compute_mean_direction,
    make_e_step_parameters,
)
from topicmix.models.sam.solver import (
    AdmixtureEvaluator,
    AdmixtureResult,
    AdmixtureSolver,
    PriorSettings,
)
from topicmix.models.vector_models import VectorEstimator

_DEFAULT_PRIOR = 0.2  # well below 1, so that documents have few topics, which stay interpretable
_INITIAL_PRIOR_SUM = 1.0  # Learning starts from documents with one dominant topic.
_MAX_PREDICTION_STEPS = 60  # Newton steps. Each document stops when it converges.


class SphericalAdmixture(VectorEstimator):
    """The spherical admixture model (SAM): each document is near a weighted mean of topics.

    It is the model of Reisinger et al. (2010). It takes any real vectors, and a zero vector gets
    `topic_shares_`. `score` is the mean cosine between a vector and the average of the topics in
    its proportions.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics, at most 1,000.
    concentration : float, "auto" or "learn", default="auto"
        Kappa: how closely a document must follow its average. "auto" scales it to the data, for
        readable topics. "learn" raises that value to the most likely one. For classifier features,
        use 5000 with `doc_topic_prior=2`.
    doc_topic_prior : float, "learn" or None, default=None
        Alpha, for each topic. None is 0.2.
    max_iter : int, default=100
        The maximum number of rounds of EM.
    tol : float, default=3e-3
        The fit stops when a round gains less than this fraction of the gap between the
        documents' terms of the bound and those of a perfect fit.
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
        The mean of the training documents' proportions.
    topic_cosines_ : ndarray of shape (n_components, n_components)
        `components_ @ components_.T`.
    mean_direction_ : ndarray of shape (n_features,)
        The corpus mean, around which the topics are drawn.
    concentration_, doc_topic_prior_ : float
        The values of kappa and alpha that were used.
    bound_ : float
        The variational bound on the log likelihood.
    bounds_ : ndarray of shape (n_iter_,)
        The bound at each round, before its M step.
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
    >>> from topicmix import SphericalAdmixture
    >>> vectors = [[9, 1, 0], [9, 0, 1], [9, -1, 0], [0, 1, -9], [1, 0, -9]]
    >>> sam = SphericalAdmixture(2).fit(vectors)
    >>> sam.transform([[1, 0, 0], [1, 0, -1]]).round(1).tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """

    concentration_: float
    doc_topic_prior_: float
    saved_fields = VectorEstimator.saved_fields | {
        "topic_cosines_": ArraySpec("TT"),
        "mean_direction_": ArraySpec("D"),
        "concentration_": ArraySpec("", *CONCENTRATION_RANGE),
        "doc_topic_prior_": ArraySpec("", *PRIOR_RANGE),
        "bound_": ArraySpec("", -np.inf, np.inf),
        "bounds_": ArraySpec("I", -np.inf, np.inf),
    }
    has_words_against = True
    max_fit_topics = 1000  # Each Newton step of each document multiplies by `topic_cosines_`.

    def __init__(
        self,
        n_components: int = 10,
        *,
        concentration: float | str = "auto",
        doc_topic_prior: float | str | None = None,
        max_iter: int = 100,
        tol: float = 3e-3,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        client: DaskClient | None = None,
    ) -> None:
        self.n_components = n_components
        self.concentration = concentration
        self.doc_topic_prior = doc_topic_prior
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.client = client

    def make_evaluator(self, rng: np.random.Generator) -> AdmixtureEvaluator:
        settings = self._get_prior_settings()
        return AdmixtureEvaluator(rng, None, settings.kappa, settings.alpha)

    def check_settings(self) -> None:
        super().check_settings()
        if self.concentration not in ("auto", "learn"):
            description = "concentration, unless 'auto' or 'learn',"
            check_number(description, self.concentration, *CONCENTRATION_RANGE)
        if self.doc_topic_prior not in (None, "learn"):
            check_number("doc_topic_prior, unless 'learn',", self.doc_topic_prior, *PRIOR_RANGE)

    def _run_solver(self, corpus: Corpus, context: FitContext, columns: Array) -> None:
        previous = None
        if context.is_update:
            sizes = self.topic_shares_ * self.n_samples_seen_
            priors = self.concentration_, self.doc_topic_prior_
            previous = AdmixtureResult(self.components_, sizes, *priors, bounds=np.zeros(0))
        result = solve(AdmixtureSolver(corpus, context, self._get_prior_settings(), previous))

        self._set_topics(result.topics, result.sizes, context.is_update)
        self.topic_cosines_ = multiply_dense(self.components_, self.components_.T)
        self.mean_direction_ = compute_mean_direction(self.components_)
        self.concentration_, self.doc_topic_prior_ = result.kappa, result.alpha
        self.bounds_ = result.bounds
        self.bound_ = float(result.bounds[-1])
        self.n_iter_ = len(result.bounds)

    def _get_prior_settings(self) -> PriorSettings:
        kappa, alpha = self.concentration, self.doc_topic_prior
        initial_alpha = min(_INITIAL_PRIOR_SUM / self.n_components, _DEFAULT_PRIOR)
        return PriorSettings(
            kappa=None if isinstance(kappa, str) else float(kappa),
            alpha=initial_alpha if isinstance(alpha, str) else float(alpha or _DEFAULT_PRIOR),
            learns_kappa=kappa == "learn",
            learns_alpha=alpha == "learn",
        )

    def _predict_block(self, kernels: Kernels, block: Block, topics: DeviceArray) -> Block:
        priors = self.concentration_, self.doc_topic_prior_
        build = partial(make_e_step_parameters, self.topic_cosines_, *priors)
        parameters = self._get_cached("e_step_parameters", build)
        return kernels.update_sam_dirichlets(block, topics, parameters, _MAX_PREDICTION_STEPS)
