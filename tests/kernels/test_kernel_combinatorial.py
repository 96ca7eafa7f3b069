"""The greedy and Basic assignments against literal implementations of the paper's algorithms."""

import naive
import numpy as np
import pytest
from kernel_samples import TOPIC_COUNTS, make_penalties, make_random_block

from topicmix.kernels.cpu.combinatorial import compute_word_costs
from topicmix.kernels.layout import to_table


@pytest.mark.parametrize("penalty", [0, 0.7, 4, 50])
@pytest.mark.parametrize("n_topics", TOPIC_COUNTS)
def test_greedy_and_basic_equal_brute_force(n_topics, penalty, kernels):
    matrix, block, topics, _ = make_random_block(n_topics, n_topics)
    costs = to_table(-np.log(topics))
    greedy, basic = (
        kernels.copy_to_host(
            assign_topics(block, kernels.to_table(costs), make_penalties(n_topics, penalty)).topics
        )
        for assign_topics in (kernels.assign_topics_greedy, kernels.assign_topics_basic)
    )
    for doc, row in enumerate(matrix):
        entries = slice(*matrix.indptr[doc : doc + 2])
        doc_costs = costs[row.indices, :n_topics].astype(float)
        expected = naive.assign_by_algorithm_1(doc_costs, row.data, penalty)
        assert np.repeat(greedy[entries], row.data).tolist() == expected.tolist()
        assert basic[entries].tolist() == naive.assign_basic(doc_costs, penalty)


def test_costs_are_negative_log_smoothed_frequencies():
    counts = np.random.default_rng(0).poisson(2, (30, 17))
    totals, costs = counts.sum(0) + 30 * 0.1, to_table(np.zeros((30, 17)))
    compute_word_costs(to_table(counts), 0.1, to_table(totals, 1), costs)
    assert costs[:, :17] == pytest.approx(-np.log((counts + 0.1) / totals), rel=1e-5)
