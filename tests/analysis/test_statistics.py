"""Significance tests, compared with `scipy.stats`."""

import numpy as np
import pytest
from scipy import stats

from topicmix.analysis.statistics import compute_p_and_q_values


@pytest.mark.parametrize("dof", [3.5, np.inf])
def test_p_and_q_values_match_scipy_and_skip_missing_standard_errors(dof):
    estimates, std_errors = (
        np.random.default_rng(0).normal(0, 2, (2, 30)).round(1),
        np.ones((2, 30)),
    )
    std_errors[0, :2], std_errors[1] = (0, np.nan), np.nan
    p, q = compute_p_and_q_values(estimates, std_errors, dof)
    expected = 2 * stats.t.sf(np.abs(estimates[0, 2:]), dof)
    np.testing.assert_allclose(p[0, 2:], expected)
    np.testing.assert_allclose(q[0, 2:], stats.false_discovery_control(expected))
    assert np.isnan([*q[0, :2], *q[1]]).all()
