"""Gauss quadrature rules against the moments that they must reproduce."""

import numpy as np
import pytest
from scipy.special import poch

from topicmix.kernels.quadrature import MAX_NODES, compute_quadrature_rules


def test_rules_reproduce_the_gamma_moments():
    alpha = np.array([1e-6, 0.02, 1, 300])
    for n_nodes in range(1, MAX_NODES + 1):
        rule = compute_quadrature_rules(alpha)[n_nodes - 1]
        nodes, weights = rule[:, 1 : n_nodes + 1, :4].astype(float)
        for power in range(2 * n_nodes):
            assert (weights * nodes**power).sum(0) == pytest.approx(poch(alpha, power), rel=1e-4)
