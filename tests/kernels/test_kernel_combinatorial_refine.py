"""Refine against the objective, which is recomputed in full after each move."""

import naive
import numpy as np
import pytest
from kernel_samples import make_penalties, make_random_block

from topicmix.kernels import cpu
from topicmix.kernels.cpu.combinatorial_refine import apply_moves, compute_entropy, round_counts
from topicmix.kernels.layout import to_table


def make_refine_inputs(seed, n_topics, kernels):
    matrix, block, topics, _ = make_random_block(seed, n_topics)
    block = kernels.assign_topics_greedy(
        block, kernels.to_table(-np.log(topics)), make_penalties(n_topics, 2)
    )
    counts = kernels.allocate_table(matrix.shape[1], n_topics)
    statistics = kernels.count_assignments(block, n_topics)
    kernels.add_rows(0, len(counts), counts, statistics.words, statistics.table, 1.0)
    counts = kernels.copy_to_host(counts)
    moves = kernels.propose_moves(block, counts, to_table(counts.sum(0)), n_topics, 2.0)
    return (
        matrix,
        kernels.copy_to_host(block.topics),
        counts.astype(float),
        statistics.sums[0],
        moves,
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_topics", [3, 17])
def test_refine_reports_the_objective_change_and_never_increases_it(seed, n_topics, kernels):
    matrix, before, counts, n_used_topics, moves = make_refine_inputs(seed, n_topics, kernels)
    change, n_merged = apply_moves(moves, counts, counts.sum(0), 2.0)
    docs, after = matrix.tocoo().row, before.copy()
    previous = initial = naive.compute_objective(matrix, before, n_topics, 2)
    for doc, source, target in zip(moves.docs, moves.sources, moves.targets, strict=True):
        after[(docs == doc) & (after == source)] = target
        current = naive.compute_objective(matrix, after, n_topics, 2)
        assert current <= previous
        previous = current
    assert change < 0
    assert change == pytest.approx(previous - initial)
    assert n_used_topics - n_merged == len(set(zip(docs, after, strict=True)))
    assert counts.sum(0)[:n_topics].tolist() == np.bincount(after, matrix.data, n_topics).tolist()


def test_refine_proposes_each_groups_best_move(kernels):
    matrix, topics, _, _, moves = make_refine_inputs(0, 5, kernels)
    proposed = {(d, s): t for d, s, t in zip(moves.docs, moves.sources, moves.targets, strict=True)}
    docs = matrix.tocoo().row
    for doc, source in set(zip(docs, topics, strict=True)):
        group = (docs == doc) & (topics == source)
        objectives = [
            naive.compute_objective(matrix, np.where(group, t, topics), 5, 2) for t in range(5)
        ]
        assert objectives[proposed.get((doc, source), source)] == pytest.approx(
            min(objectives), abs=1e-3
        )


def test_the_entropy_is_the_objective_without_penalties():
    matrix, topics, counts, _, _ = make_refine_inputs(0, 5, cpu)
    rounded = to_table(np.zeros(counts.shape))
    round_counts(counts - 1e-12, rounded)
    assert (rounded == counts).all()
    assert compute_entropy(rounded) == pytest.approx(naive.compute_objective(matrix, topics, 5, 0))
