"""The E step, M step and hyperparameter updates of the spherical admixture model.

The notation is that of `docs/models/sam.md`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.interface import Kernels
from topicmix.kernels.layout import DeviceArray, SAMParameters, to_table
from topicmix.kernels.matrices import to_dense
from topicmix.models.blocks import make_full_block
from topicmix.models.corpus import Corpus, SmallCorpus
from topicmix.models.vmf.distribution import (
    MAX_RESULTANT,
    compute_log_normalizer,
    estimate_concentration,
)

TOPIC_RESULTANT = 0.995
"""The length a = A(xi) of a topic's expectation. Fixing it scales xi with the dimension.

It is close to 1 because the bound itself drives it there.
"""

# The corpus mean's weight in a topic, in documents. The authors' fixed kappa0 would outweigh a
# small corpus and make all its topics similar.
_CORPUS_MEAN_WEIGHT = 0.02
_MIN_NORM = 1e-12  # A smaller norm is rounding error.
_SQUARED_NORM_EPSILON = 1e-7  # relative rounding error of a float32 square
_SELF_WEIGHT = 1e-8  # a topic's weight in its update, in documents, so that an unused one persists

# The ranges that the float32 kernels support.
CONCENTRATION_RANGE = 1e-3, 1e6
PRIOR_RANGE = 1e-3, 1e3

_PRIOR_SAMPLE_DOCS = 500  # enough to estimate two scalars
_NEWTON_STEPS = 20  # per document, in `PriorEstimator`


def make_e_step_parameters(cosines: Array, kappa: float, alpha: float) -> SAMParameters:
    """Collect the E step kernel's parameters. `cosines` has shape (n_topics, n_topics)."""
    gram = TOPIC_RESULTANT**2 * cosines
    np.fill_diagonal(gram, 1)
    return SAMParameters(to_table(gram), TOPIC_RESULTANT, float(kappa), float(alpha))


def compute_mean_direction(topics: Array) -> Array:
    """Return the corpus mean h: the normalized sum of the unit rows, or row 0 if they cancel."""
    total = topics.sum(0)
    length = float((total * total).sum()) ** 0.5
    return total / length if length > _MIN_NORM else topics[0]


class TopicDirections(NamedTuple):
    """The topics' directions u, as the E step takes them.

    `table` has unit columns, shape (n_features, padded topics), on the device. `cosines` is G,
    shape (n_topics, n_topics).
    """

    table: DeviceArray
    cosines: Array

    @staticmethod
    def from_table(table: DeviceArray, n_topics: int, kernels: Kernels) -> "TopicDirections":
        """Normalize the columns of `table` in place, and compute their cosines."""
        products = kernels.copy_to_host(kernels.multiply_dense(table.T, table))
        scales = 1 / np.maximum(np.sqrt(products.diagonal()), _MIN_NORM)
        table *= kernels.copy_to_device(scales)
        return TopicDirections(table, (products * scales * scales[:, None])[:n_topics, :n_topics])

    @property
    def norm_of_sum(self) -> float:
        """The norm of the topics' sum, which is their total cosine with the corpus mean."""
        return float(np.sqrt(max(self.cosines.sum(dtype=float), 0)))

    def to_host(self, kernels: Kernels) -> Array:
        """Return the unit columns as a host array of shape (n_features, n_topics)."""
        return kernels.copy_to_host(self.table)[:, : len(self.cosines)]


class EStepResult(NamedTuple):
    """The output of an E step.

    corpus         the documents, each with its Dirichlet parameters g
    bound          the variational bound L
    bound_gap      how far the documents' terms of L are below those of a perfect fit
    sizes          (n_topics,) the sum of the documents' proportions
    document_term  (n_features, padded topics) the documents' term of R
    overlaps       (n_topics, n_topics) M, which is large for topics that share documents
    """

    corpus: Corpus
    bound: float
    bound_gap: float
    sizes: Array
    document_term: DeviceArray
    overlaps: Array


class AdmixtureEM:
    """Variational EM on a corpus of unit vectors, at fixed kappa and alpha.

    `prior_term`, shape (n_features, n), is the term of R that seeds or earlier documents add to the
    first n topics.
    """

    def __init__(
        self, corpus: Corpus, n_topics: int, kappa: float, alpha: float, prior_term: Array
    ) -> None:
        self._corpus, self._kernels = corpus, corpus.kernels
        self._kappa, self._alpha = kappa, alpha
        self._prior_term = self._kernels.copy_to_device(prior_term.astype(np.float32))
        dimensions = max(corpus.n_words, 2)
        xi_a = estimate_concentration(dimensions, TOPIC_RESULTANT) * TOPIC_RESULTANT
        # This is xi a a0, where a0 is below 1.
        self._mean_weight = min(_CORPUS_MEAN_WEIGHT * kappa, xi_a / 2)
        log_normalizer = compute_log_normalizer(dimensions, kappa)
        self._constant = corpus.n_docs * log_normalizer - xi_a * n_topics

    def run_e_step(
        self, topics: TopicDirections, max_steps: int, warm_start: Corpus | None = None
    ) -> EStepResult:
        """Fit each document's Dirichlet in `max_steps` Newton steps, and sum the statistics.

        `warm_start` is the corpus of an earlier E step, whose Dirichlets are the initial values.
        """
        kernels, table, n_topics = self._kernels, topics.table, len(topics.cosines)
        parameters = make_e_step_parameters(topics.cosines, self._kappa, self._alpha)
        corpus = self._corpus if warm_start is None else warm_start
        arguments = table, parameters
        corpus = corpus.derive(kernels.update_sam_dirichlets, *arguments, max_steps, lazy=True)

        document_term = kernels.allocate_table(corpus.n_words, n_topics)
        sums = corpus.accumulate(kernels.compute_sam_statistics, *arguments, out=document_term)
        documents_bound, sizes, overlaps = sums[0], sums[1 : 1 + n_topics], sums[1 + n_topics :]
        bound = self._constant + documents_bound + self._mean_weight * topics.norm_of_sum
        if n_prior_topics := self._prior_term.shape[1]:
            bound += float((self._prior_term * table[:, :n_prior_topics]).sum())
        bound_gap = self._kappa * corpus.n_docs - documents_bound
        overlaps = overlaps.reshape(n_topics, n_topics)
        return EStepResult(corpus, bound, bound_gap, sizes, document_term, overlaps)

    def run_m_step(self, topics: TopicDirections, e_step: EStepResult) -> DeviceArray:
        """Return a table of new topics, each in turn fitted to the residual of the others.

        Each is a linear combination of R and the old topics, so the sequential updates run on the
        coefficients, and only three matrix products involve the feature dimension.
        """
        kernels, n_topics = self._kernels, len(topics.cosines)
        old_coefficients = _SELF_WEIGHT * self._kappa * np.eye(n_topics)
        old_coefficients -= np.tril(e_step.overlaps, -1)  # Later topics still have old values.
        if topics.norm_of_sum > _MIN_NORM:
            old_coefficients += self._mean_weight / topics.norm_of_sum
        targets = self._combine_columns(topics.table, old_coefficients)
        targets += e_step.document_term
        targets[:, : self._prior_term.shape[1]] += self._prior_term
        products = kernels.copy_to_host(kernels.multiply_dense(targets.T, targets))
        gram = products[:n_topics, :n_topics].astype(float)
        return self._combine_columns(targets, _solve_sequentially(gram, e_step.overlaps).T)

    def _combine_columns(self, table: DeviceArray, coefficients: Array) -> DeviceArray:
        """Return `table @ coefficients`, keeping the padding."""
        padded = np.zeros((table.shape[1],) * 2, np.float32)
        padded[: len(coefficients), : len(coefficients)] = coefficients
        return self._kernels.multiply_dense(table, self._kernels.copy_to_device(padded))


def _solve_sequentially(products: Array, overlaps: Array) -> Array:
    """Subtract the earlier new topics from each target, and normalize the residual.

    `products` is the targets' Gram matrix. Row t of the result has their weights in topic t.
    """
    coefficients = np.eye(len(products))
    with limit_blas_threads():
        for topic in range(len(products)):
            row = coefficients[topic, : topic + 1]
            row[:topic] -= overlaps[topic, :topic] @ coefficients[:topic, :topic]
            squared_norm = row @ products[: topic + 1, : topic + 1] @ row
            floor = max(_SQUARED_NORM_EPSILON * products[topic, topic], _MIN_NORM**2)
            row /= max(squared_norm, floor) ** 0.5
    return coefficients


class PriorEstimator:
    """Estimates alpha and kappa from a random subset of a sample of unit vectors."""

    def __init__(self, sample: SmallCorpus, rng: np.random.Generator) -> None:
        self._kernels = sample.kernels
        self._vectors = vectors = sample.matrix[rng.permutation(sample.n_docs)[:_PRIOR_SAMPLE_DOCS]]
        self._block = make_full_block(vectors)
        with limit_blas_threads():
            self._document_gram = to_dense(vectors @ vectors.T)

    def estimate(self, topics: TopicDirections, kappa: float, alpha: float) -> tuple[float, float]:
        """Fit the documents' Dirichlets, and return the next (kappa, alpha)."""
        kernels, table = self._kernels, topics.table
        parameters = make_e_step_parameters(topics.cosines, kappa, alpha)
        with limit_blas_threads():
            block = kernels.update_sam_dirichlets(self._block, table, parameters, _NEWTON_STEPS)
            g = kernels.copy_to_host(block.weights)[:, : len(topics.cosines)]
            topic_products = self._vectors @ topics.to_host(kernels)
            kappa = self._estimate_kappa(g, topic_products, topics.cosines)
        alpha = _estimate_alpha(g.astype(float), alpha)
        return float(np.clip(kappa, *CONCENTRATION_RANGE)), float(np.clip(alpha, *PRIOR_RANGE))

    def _estimate_kappa(self, g: Array, topic_products: Array, topic_cosines: Array) -> float:
        """Return the maximum-likelihood kappa for the mean cosine with the reconstructions.

        The model assumes isotropic noise, but real residuals span far fewer dimensions. So this
        uses the effective dimension, in which random directions overlap as much as the residuals.
        """
        lengths = np.sqrt(np.maximum((g @ topic_cosines * g).sum(1), 1e-24))
        unit_weights = g / lengths[:, None]  # the topics' weights in a unit vector
        cosines = (unit_weights * topic_products).sum(1)
        explained = unit_weights * cosines[:, None]
        cross_products = topic_products @ explained.T
        explained_gram = explained @ topic_cosines @ explained.T
        residual_gram = self._document_gram - cross_products - cross_products.T + explained_gram
        squared_norms = np.diag(residual_gram).astype(float)
        diagonal_sum = np.square(squared_norms).sum()
        off_diagonal_sum = np.square(residual_gram, dtype=float).sum() - diagonal_sum
        dimensions = (squared_norms.sum() ** 2 - diagonal_sum) / max(off_diagonal_sum, 1e-24)
        dimensions = int(np.clip(1 + dimensions, 2, max(self._vectors.shape[1], 2)))
        return estimate_concentration(dimensions, float(np.clip(cosines.mean(), 0, MAX_RESULTANT)))


def _estimate_alpha(g: Array, alpha: float) -> float:
    """Take one step of Minka's fixed point, with each document's `g - alpha` as its counts.

    The authors' gradient steps reach about the same value, but slowly for small alpha.
    """
    g, n_topics = np.maximum(g, alpha), g.shape[1]
    numerator = alpha * (digamma(g) - digamma(alpha)).sum()
    denominator = n_topics * (digamma(g.sum(1)) - digamma(n_topics * alpha)).sum()
    return numerator / denominator if denominator > 0 else alpha
