"""The E step of the von Mises-Fisher mixture, and spherical k-means by Hartigan's method.

Hartigan's method moves one document at a time, to maximize the summed norms of the cluster sums. A
document is excluded from its current cluster for the comparison, so its rare words do not bias it,
and each move takes effect at once. On text, a pass converges much faster than an EM iteration, and
accesses only the rows of the documents' words.
"""

import math

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import (
    argmin,
    broadcast_scalar,
    find_first_le,
    load,
    maximum,
    minimum,
    reduce_min,
    select_less,
    sqrt,
    store,
)
from topicmix.kernels.cpu.sparse_tables import get_row_range
from topicmix.kernels.cpu.tables import multiply_block, multiply_transposed
from topicmix.kernels.layout import SIMD_WIDTH, Block, Statistics, to_table

MIN_NORM = 1e-12  # gives an empty cluster a cosine of zero with every document
MIN_SQUARED_NORM = 1e-4  # above the rounding error left by excluding a cluster's only document
# A responsibility this far below the maximum becomes zero, which `multiply_transposed` skips.
_LOGIT_CUTOFF_NATS = 30

NO_CLUSTER = -1

# The rows of `state` in `run_hartigan_pass`.
_NORM = 0  # of each cluster's sum
_PADDING = 1  # zero for real clusters, and infinite after them
_SQUARED_NORM_CHANGE = 2  # of each cluster's sum, if the document joins it
_COST = 3  # minus the increase of each cluster's norm
_MIN_OFFSET = 4  # for each lane, the first column of the vector that has its minimum cost
_N_STATE_ROWS = 5


def update_vmf_responsibilities(
    block: Block,
    cluster_sums: Array,
    norms: Array,
    soft_parameters: tuple[float, Array] | None,
    leave_one_out: bool,
) -> Block:
    """Return `block`, whose documents have unit norm, with its responsibilities as `weights`.

    `cluster_sums` has shape (n_words, width), and `norms` holds its column norms. `soft_parameters`
    is (concentration, log shares), or None for hard assignment. With `leave_one_out`, each document
    is first subtracted from the sums, with its current weights.
    """
    n_clusters, cosines = len(norms), multiply_block(block, cluster_sums)
    excluded_weights = block.weights if leave_one_out else cosines[:0]
    padding = to_table(np.zeros(n_clusters), np.inf)
    is_hard = soft_parameters is None
    _convert_to_cosines(cosines, to_table(norms), padding, excluded_weights, is_hard)
    if soft_parameters is not None:
        concentration, log_shares = soft_parameters
        logits = concentration * cosines[:, :n_clusters].astype(float) + log_shares
        logits -= logits.max(1, keepdims=True)
        weights = np.exp(logits, out=np.zeros_like(logits), where=logits > -_LOGIT_CUTOFF_NATS)
        cosines = to_table(weights / weights.sum(1, keepdims=True))
    return block._replace(weights=cosines)


@kernel
def _convert_to_cosines(
    scores: Array, norms: Array, padding: Array, excluded_weights: Array, is_hard: bool
) -> None:
    """Convert dot products with the cluster sums to cosines in place, or to one-hot if `is_hard`.

    If `excluded_weights` has rows, each document is first subtracted from each sum with that
    weight. `padding` is zero for real clusters and infinite after them.
    """
    for doc in range(len(scores)):
        for k in range(0, scores.shape[1], SIMD_WIDTH):
            score, norm = load(scores, doc, k), maximum(load(norms, 0, k), MIN_NORM)
            if len(excluded_weights):
                weight = load(excluded_weights, doc, k)
                # The norm of `sum - weight * document`, for a unit-norm document.
                norm = sqrt(maximum(norm * norm - weight * (score * 2 - weight), MIN_SQUARED_NORM))
                score -= weight
            cosine = score / norm
            # A hard assignment negates the cosines, so that `argmin` finds the nearest cluster.
            store(scores, doc, k, load(padding, 0, k) - cosine if is_hard else cosine)
        if is_hard:
            nearest = argmin(scores, doc)
            for k in range(0, scores.shape[1], SIMD_WIDTH):
                store(scores, doc, k, broadcast_scalar(0))
            scores[doc, nearest] = 1


def compute_vmf_statistics(block: Block) -> Statistics:
    """Sum a block's documents by responsibility. The sums are the clusters' weights, padded."""
    table = multiply_transposed(block, block.weights)
    return Statistics(block.words, table, np.einsum("dt->t", block.weights))


@kernel
def run_hartigan_pass(block: Block, clusters: Array, cluster_sums: Array, norms: Array) -> None:
    """Move each unit-norm document in turn to the cluster whose norm it increases most.

    An empty cluster has the maximum gain, so the first documents seed the clusters. `block` must
    span the whole vocabulary, and its documents past `len(clusters)` are skipped. `clusters`
    (`NO_CLUSTER` if unassigned), `cluster_sums` (n_words, width) and `norms` (n_clusters,) are
    updated in place.
    """
    state = np.zeros((_N_STATE_ROWS, cluster_sums.shape[1]), np.float32)
    for cluster in range(cluster_sums.shape[1]):
        if cluster < len(norms):
            state[_NORM, cluster] = norms[cluster]
        else:
            state[_PADDING, cluster] = math.inf
    for doc in range(len(clusters)):
        _compute_assignment_costs(block, doc, cluster_sums, state)
        old_cluster, remaining_norm = clusters[doc], 0.0
        if old_cluster != NO_CLUSTER:
            contribution = state[_SQUARED_NORM_CHANGE, old_cluster] - 2  # to the squared norm
            remaining_norm = math.sqrt(max(norms[old_cluster] ** 2 - contribution, 0))
            state[_COST, old_cluster] = remaining_norm - norms[old_cluster]
        new_cluster = _find_min_cost_cluster(state)
        if new_cluster == old_cluster:
            continue
        if old_cluster != NO_CLUSTER:
            _add_document(block, doc, -1, cluster_sums, old_cluster)
            state[_NORM, old_cluster] = norms[old_cluster] = remaining_norm
        _add_document(block, doc, 1, cluster_sums, new_cluster)
        squared_norm = norms[new_cluster] ** 2 + state[_SQUARED_NORM_CHANGE, new_cluster]
        clusters[doc] = new_cluster
        state[_NORM, new_cluster] = norms[new_cluster] = math.sqrt(max(squared_norm, 0))


@helper
def _compute_assignment_costs(block: Block, doc: int, cluster_sums: Array, state: Array) -> None:
    """Fill `_SQUARED_NORM_CHANGE` and `_COST`, as if the document were in no cluster."""
    for k in range(0, cluster_sums.shape[1], SIMD_WIDTH):
        # Four rotating accumulators hide the latency of the additions.
        a = b = c = d = broadcast_scalar(0)
        for entry in get_row_range(block.indptr, doc):
            row = load(cluster_sums, block.indices[entry], k)
            a, b, c, d = b, c, d, a + row * block.values[entry]
        squared_norm_change, norm = ((a + b) + (c + d)) * 2 + 1, load(state, _NORM, k)
        # The new norm minus the old one, in a form without cancellation.
        gain = squared_norm_change / (sqrt(maximum(norm * norm + squared_norm_change, 0)) + norm)
        store(state, _SQUARED_NORM_CHANGE, k, squared_norm_change)
        store(state, _COST, k, load(state, _PADDING, k) - gain)


@helper
def _find_min_cost_cluster(state: Array) -> int:
    """Compute the argmin of the costs without branches, and with one search across lanes."""
    min_costs, min_offsets = broadcast_scalar(math.inf), broadcast_scalar(0)
    for k in range(0, state.shape[1], SIMD_WIDTH):
        cost = load(state, _COST, k)
        min_offsets = select_less(cost, min_costs, k, min_offsets)
        min_costs = minimum(cost, min_costs)
    store(state, _MIN_OFFSET, 0, min_offsets)
    lane = find_first_le(min_costs, reduce_min(min_costs))
    return int(state[_MIN_OFFSET, lane]) + lane


@helper
def _add_document(block: Block, doc: int, sign: float, cluster_sums: Array, cluster: int) -> None:
    for entry in get_row_range(block.indptr, doc):
        change = np.float32(sign) * block.values[entry]
        cluster_sums[block.indices[entry], np.uint64(cluster)] += change


@kernel
def accumulate_cluster_sums(block: Block, clusters: Array, cluster_sums: Array) -> None:
    """Add each assigned document to its cluster's sum. Arguments are as in `run_hartigan_pass`."""
    for doc in range(len(clusters)):
        if clusters[doc] != NO_CLUSTER:
            _add_document(block, doc, 1, cluster_sums, clusters[doc])


@kernel
def merge_clusters(gram: Array, sizes: Array, n_remaining: int, targets: Array) -> None:
    """Repeatedly merge the pair of clusters with the minimum score loss, down to `n_remaining`.

    `gram` holds the float64 dot products of the cluster sums, and `sizes` the document counts.
    Their first `n_remaining` rows and columns are overwritten with the merged values. `targets`
    starts as `arange(n_clusters)`, and receives each cluster's new index.
    """
    losses = np.empty_like(gram)
    for cluster in range(len(gram)):
        _update_merge_losses(cluster, cluster, gram, sizes, losses)
    for last in range(len(gram) - 1, n_remaining - 1, -1):
        min_loss, survivor, absorbed = math.inf, 0, 1
        for b in range(last + 1):
            for a in range(b):
                if losses[b, a] < min_loss:
                    min_loss, survivor, absorbed = losses[b, a], a, b
        # Add `absorbed` to `survivor`, and move the last cluster to the index of `absorbed`.
        sizes[survivor], sizes[absorbed] = sizes[survivor] + sizes[absorbed], sizes[last]
        for other in range(last + 1):
            gram[survivor, other] += gram[absorbed, other]
            gram[absorbed, other] = gram[last, other]
        for other in range(last + 1):
            gram[other, survivor] += gram[other, absorbed]
            gram[other, absorbed] = gram[other, last]
        for i, target in enumerate(targets):
            targets[i] = survivor if target == absorbed else absorbed if target == last else target
        _update_merge_losses(survivor, last, gram, sizes, losses)
        _update_merge_losses(absorbed, last, gram, sizes, losses)


@helper
def _update_merge_losses(a: int, n_clusters: int, gram: Array, sizes: Array, losses: Array) -> None:
    """Fill row and column `a` of `losses`, for the first `n_clusters` clusters."""
    score = _score_cluster(gram[a, a], sizes[a])
    for b in range(n_clusters):
        merged_score = _score_cluster(gram[a, a] + gram[b, b] + 2 * gram[a, b], sizes[a] + sizes[b])
        losses[a, b] = losses[b, a] = score + _score_cluster(gram[b, b], sizes[b]) - merged_score


@helper
def _score_cluster(squared_norm: float, size: float) -> float:
    """Compute a cluster sum's norm times the square root of its documents' mean cosine with it.

    Unlike the norm alone, this favors a small compact cluster, which is a more interpretable topic.
    """
    norm = math.sqrt(max(squared_norm, 0))
    return norm * math.sqrt(norm / max(size, 1))
