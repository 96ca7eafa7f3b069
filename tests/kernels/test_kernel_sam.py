"""SAM's E step against its bound, as a formula that is differentiated numerically."""

import naive
import numba
import numpy as np
import pytest
from kernel_samples import make_vector_block
from samples import make_planted_vectors
from scipy.optimize import minimize

from topicmix.kernels import cpu
from topicmix.kernels.cpu import sam
from topicmix.kernels.cpu.tables import multiply_block
from topicmix.kernels.layout import SIMD_WIDTH, to_table
from topicmix.models.blocks import make_full_block
from topicmix.models.sam.em import TOPIC_RESULTANT, make_e_step_parameters


@numba.njit
def evaluate_bound(parameters, workspace):
    sam.evaluate_bound(parameters, workspace)


@pytest.mark.parametrize(
    ("n_topics", "kappa", "alpha"), [(3, 50, 0.1), (20, 300, 0.2), (7, 5000, 2)]
)
def test_bound_gradient_and_optimum_match_the_reference(n_topics, kappa, alpha, kernels):
    vectors, topics, _ = make_planted_vectors(4, n_topics, noise=0.1)
    parameters, block = (
        make_e_step_parameters(topics @ topics.T, kappa, alpha),
        make_vector_block(vectors),
    )
    cosines = multiply_block(block, to_table(topics.T))
    optimized = kernels.copy_to_host(
        kernels.update_sam_dirichlets(block, kernels.to_table(topics.T), parameters, 60).weights
    )[:, :n_topics]
    for doc, vector in enumerate(vectors):

        def compute_bound(log_g, vector=vector):
            return naive.compute_sam_bound(
                vector, np.exp(log_g), topics, TOPIC_RESULTANT, kappa, alpha
            )

        log_g = np.random.default_rng(doc).normal(0, 2, n_topics)
        workspace = sam.SAMWorkspace(*np.ones((7, n_topics, SIMD_WIDTH), np.float32))
        workspace.cosines[:, doc], workspace.trial[:, doc] = cosines[doc, :n_topics], np.exp(log_g)
        evaluate_bound(parameters, workspace)
        assert workspace.gradient[:, doc] == pytest.approx(
            naive.estimate_gradient(compute_bound, log_g), rel=2e-3, abs=2e-5 * kappa
        )
        optimum = np.log(optimized[doc].astype(float))
        assert compute_bound(optimum) > -minimize(lambda x: -compute_bound(x), optimum).fun - 0.5


def test_statistics_contain_the_bound_and_its_gradient_in_the_topics(kernels):
    vectors, topics, _ = make_planted_vectors(12, 4, width=6, noise=0.1)
    parameters = make_e_step_parameters(topics @ topics.T, 80, 0.3)
    block = kernels.update_sam_dirichlets(
        make_vector_block(vectors), kernels.to_table(topics.T), parameters, 2
    )
    actual = kernels.compute_sam_statistics(block, kernels.to_table(topics.T), parameters)

    def compute_bound(topics):
        pairs = zip(vectors, kernels.copy_to_host(block.weights)[:, :4].astype(float), strict=True)
        return sum(
            naive.compute_sam_bound(x, g, topics, TOPIC_RESULTANT, 80, 0.3) for x, g in pairs
        )

    assert actual.sums[0] == pytest.approx(compute_bound(topics), rel=1e-5)
    gradient = kernels.copy_to_host(actual.table)[:, :4].T - actual.sums[5:].reshape(4, 4) @ topics
    assert gradient == pytest.approx(naive.estimate_gradient(compute_bound, topics), abs=1e-3)


def test_document_weights_are_independent_of_the_other_lanes():
    vectors, topics, _ = make_planted_vectors(2 * SIMD_WIDTH + 3, 7, noise=0.1)
    parameters, table = make_e_step_parameters(topics @ topics.T, 300, 0.2), to_table(topics.T)

    def compute_weights(rows):
        block = make_full_block(rows, np.arange(rows.shape[1], dtype=np.uint32))
        return cpu.update_sam_dirichlets(block, table, parameters, 60).weights

    assert (
        compute_weights(vectors) == np.vstack([compute_weights(row[None]) for row in vectors])
    ).all()
