"""Operations on `Partitioned` rows, and sums that do not depend on the partitioning."""

import random

import numpy as np
import pytest
import scipy.sparse as sp

from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned, find_balanced_boundaries
from topicmix.kernels.layout import Statistics
from topicmix.models.corpus import _sum_exactly


def draw_boundaries(rng, n_rows):
    return [0, *sorted(rng.integers(0, n_rows + 1, rng.integers(6)).tolist()), n_rows]


@pytest.mark.parametrize("memory", ["", "0"])
@pytest.mark.parametrize("seed", range(8))
def test_results_do_not_depend_on_boundaries(seed, memory, monkeypatch):
    monkeypatch.setenv("TOPICMIX_MEMORY", memory)
    rng, executor = np.random.default_rng(seed), LocalExecutor(2)
    rows = rng.integers(0, 9, (30, 4))
    first, second = (
        Partitioned.from_value(rows, executor).repartition(draw_boundaries(rng, 30)).persist()
        for _ in range(2)
    )
    assert (first.map(np.add, second).to_memory() == 2 * rows).all()
    indices = rng.integers(0, 30, 12)
    sparse = first.map(sp.csr_matrix).persist().repartition(draw_boundaries(rng, 30))
    assert (sparse.take(indices).toarray() == rows[indices]).all()
    assert sparse.take_empty().shape == (0, 4)
    boundaries = [
        find_balanced_boundaries(partitioned.map(np.sum, 1), lambda _: 4)
        for partitioned in (first, second)
    ]
    assert boundaries[0] == boundaries[1]
    assert np.ptp(np.add.reduceat(rows.sum(1), boundaries[0][:-1])) <= 2 * rows.sum(1).max()


def test_exact_sums_do_not_depend_on_order_or_grouping():
    rng = np.random.default_rng(0)
    results = [
        Statistics(
            np.sort(rng.choice(50, 30, replace=False)).astype(np.uint32),
            rng.lognormal(0, 4, (30, 16)).astype("f"),
            rng.normal(0, 1e9, 3),
        )
        for _ in range(20)
    ]

    def combine(results):
        return _sum_exactly("cpu", 50, 2.0**-20, results)

    expected, naive_table = combine(results), np.zeros((50, 16))
    for result in results:
        naive_table[result.words] += result.table
    assert expected.table == pytest.approx(naive_table, abs=1e-5)
    assert expected.integer_parts + expected.fractional_parts == pytest.approx(
        sum(r.sums for r in results)
    )
    random.Random(0).shuffle(results)
    actual = combine(
        [combine(results[:3]), combine([combine(results[3:11]), combine(results[11:])])]
    )
    assert all((a == b).all() for a, b in zip(actual, expected, strict=True))
