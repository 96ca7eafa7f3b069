"""Table operations and block products, against NumPy and SciPy."""

import numpy as np
import pytest
from kernel_samples import make_random_block

from topicmix.kernels.layout import to_table
from topicmix.models.blocks import make_block


def test_table_operations_equal_numpy(kernels):
    tables = [to_table(x) for x in np.random.default_rng(0).random((3, 9, 5))]
    counts, first, second = map(kernels.to_table, tables)
    scale, prior, to_host = (
        to_table(np.arange(1, 6)),
        to_table(np.full(5, 0.3)),
        kernels.copy_to_host,
    )
    topics, marginals = kernels.allocate_table(9, 5), kernels.copy_to_device(np.zeros(9, "f"))
    scale_and_prior = map(kernels.copy_to_device, (scale, prior))
    kernels.compute_fold_topics(
        0, 9, counts, (first, second), (0.1, 0.25, -0.8), *scale_and_prior, topics, marginals
    )
    assert to_host(topics) == pytest.approx(
        (tables[1] + tables[2] + tables[0] / 4 + 0.1) * scale, rel=1e-5
    )
    assert to_host(marginals) == pytest.approx(1 / (to_host(topics) @ prior[0]), rel=1e-5)
    assert to_host(counts) == pytest.approx(-0.8 * tables[0])
    counts += first
    expected = np.maximum(to_host(counts), 0)
    sums = kernels.clip_counts(0, 9, counts)
    assert (to_host(counts) == expected).all()
    assert sums == pytest.approx(expected.sum(0), rel=1e-5)
    exact = kernels.allocate_exact_table(9, 16)
    kernels.add_rows_exactly(
        exact, kernels.copy_to_device(np.arange(9, dtype=np.uint32)[::-1]), first, 0.25
    )
    kernels.add_exact_table(counts, exact, 2.0)
    assert to_host(counts) == pytest.approx(expected + np.rint(4 * tables[1][::-1]) / 2)


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("n_topics", [20, 150])
def test_gram_product_equals_scipy(n_topics, is_dense, kernels):
    matrix, block, topics, _ = make_random_block(0, n_topics)
    block = make_block(matrix.toarray(), np.arange(25)) if is_dense else block
    table = kernels.to_table(topics)
    words, actual = map(kernels.copy_to_host, kernels.multiply_gram(block, table)[:2])
    assert actual[:, :n_topics] == pytest.approx((matrix.T @ matrix @ topics)[words], rel=1e-4)
