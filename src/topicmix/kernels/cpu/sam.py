"""The E step of the spherical admixture model (SAM): each document's Dirichlet, by Newton steps.

A document's weights `g` are the parameters of its Dirichlet over topics, and `g0` is their sum. Its
term of the variational bound is `kappa * rho - KL(g || alpha)`. `rho` is the expected cosine
between the document and its weighted mean of topics, and `norm` is that mean's expected squared
norm. Both need only the document-topic cosines and the topics' Gram matrix.

Steps are taken in log g, and backtrack unless they raise the bound. The curvature is approximated
by a diagonal matrix plus two rank-one terms, because scaling all of `g` changes the bound far less
than changing one weight.

Unlike in most kernels, a lane is a document, not a topic. So there is no topic padding, no sum
across lanes, and one read of the Gram matrix per `SIMD_WIDTH` documents. Lanes are independent.
"""

import math
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import (
    broadcast_scalar,
    load,
    log,
    maximum,
    minimum,
    reduce_min,
    select_less,
    sqrt,
    store,
)
from topicmix.kernels.cpu.simd_types import Lanes
from topicmix.kernels.cpu.tables import multiply_block, multiply_dense, multiply_transposed
from topicmix.kernels.layout import SIMD_WIDTH, Block, SAMParameters, Statistics, allocate_table

_HALF_LOG_TWO_PI = 0.9189385332046727  # the constant in Stirling's series

# The bound has almost no curvature along the scaling of all of g. To keep the Newton system
# positive definite, that direction gets `1 + DAMPING * g0` more, and the determinant is clipped.
DAMPING, MIN_DETERMINANT = 1e-3, 1e-9

GAIN_TOLERANCE = 1e-3  # A document has converged when its predicted gain, in nats, is smaller.
# The step size is the fraction of the Newton step that is tried. A rejection shrinks it by more
# than an acceptance grows it, so that it cannot oscillate between two values.
STEP_SIZE_MULTIPLIER, STEP_SIZE_DIVISOR = 2, 3
MAX_LOG_STEP = 1.2  # in log g: a weight changes by a factor of at most four in one step
MIN_DIRICHLET_WEIGHT = 1e-6  # the lower limit of `compute_dirichlet_terms`
INITIAL_WEIGHT_MARGIN = 10  # the nearest topic's initial weight above the sum of alpha
MIN_COSINE_RANGE = 1e-12  # avoids division by zero if all of a document's cosines are equal

# The rows of `terms`, which has a column for each document.
_BOUND = 0  # its term of the bound
_PROPORTION_SCALE = 1  # times a weight: the topic's expected proportion
_COSINE_GRADIENT = 2  # times a weight: the bound's derivative in the topic's cosine
_OVERLAP = 3  # times two weights: the document's term of `overlaps` for the two topics
_N_TERMS = 4


class SAMWorkspace(NamedTuple):
    """Buffers for `SIMD_WIDTH` documents, each of shape (n_topics, SIMD_WIDTH).

    cosines       between the documents and the topics
    best, step    the best weights so far, and the Newton step from them
    trial         the weights g under evaluation
    gram_product  `gram @ g`
    gradient      of the bound in log g
    fisher        the diagonal of the curvature; `_compute_newton_step` inverts it in place
    """

    cosines: Array
    best: Array
    step: Array
    trial: Array
    gram_product: Array
    gradient: Array
    fisher: Array


class _BoundTerms(NamedTuple):
    """The result of `evaluate_bound`, with a lane for each document.

    bound            without the prior's log normalizer
    g0, fisher0      the sum of the weights, and the Fisher information of its logarithm
    curvature        of `kappa * rho` in the proportions
    cosine_gradient  times a topic's weight, the bound's derivative in that topic's cosine
    """

    bound: Lanes
    g0: Lanes
    fisher0: Lanes
    curvature: Lanes
    cosine_gradient: Lanes


class _BlockWithTerms(Block):
    """A block with the `terms` of its last update, cached for `compute_sam_statistics`."""

    terms: Array


def update_sam_dirichlets(
    block: Block, topics: Array, parameters: SAMParameters, n_steps: int
) -> Block:
    """Return `block` with its Dirichlet parameters, after up to `n_steps` steps, as `weights`.

    The documents and the columns of `topics`, of shape (n_words, width), have unit norm. A block
    without `weights` is initialized from the nearest topics.
    """
    block = Block(*block)  # A subclass would trigger another compilation.
    cosines = multiply_block(block, topics)
    n_docs, n_topics = len(cosines), len(parameters.gram)
    buffers = allocate_table(len(SAMWorkspace._fields) * n_topics, SIMD_WIDTH)
    buffers = buffers.reshape(-1, n_topics, SIMD_WIDTH)
    weights, terms = allocate_table(n_docs, n_topics), allocate_table(_N_TERMS, n_docs)
    _optimize_weights(parameters, cosines, block.weights, n_steps, buffers, weights, terms)
    updated_block = _BlockWithTerms(*block._replace(weights=weights))
    updated_block.terms = terms[:, :n_docs]
    return updated_block


def compute_sam_statistics(block: Block, topics: Array, parameters: SAMParameters) -> Statistics:
    """Compute the M step's statistics from the result and arguments of `update_sam_dirichlets`.

    The sums are the bound (1), the summed expected proportions (n_topics), and `overlaps`
    (n_topics**2, row-major). The bound's gradient in the topics is `table.T - overlaps @ topics.T`.
    """
    assert isinstance(block, _BlockWithTerms)
    n_topics, weights, terms = len(parameters.gram), block.weights, block.terms
    bound = terms[_BOUND].sum(dtype=float) + len(weights) * parameters.compute_log_normalizer()
    proportion_sums = multiply_dense(terms[_PROPORTION_SCALE], weights)[:n_topics]
    scaled = allocate_table(*weights.shape)
    _scale_rows(weights, np.sqrt(terms[_OVERLAP]), scaled)  # A symmetric product is 2x faster.
    overlaps = multiply_dense(scaled.T, scaled)[:n_topics, :n_topics]
    _scale_rows(weights, terms[_COSINE_GRADIENT], scaled)
    sums = np.concatenate([[bound], proportion_sums, overlaps.ravel()])
    return Statistics(block.words, multiply_transposed(Block(*block), scaled), sums)


@kernel
def _scale_rows(table: Array, factors: Array, out: Array) -> None:
    """Scale each row. NumPy takes several times as long on rows this short."""
    for row in range(len(table)):
        for k in range(0, table.shape[1], SIMD_WIDTH):
            store(out, row, k, load(table, row, k) * factors[row])


@kernel
def _optimize_weights(
    parameters: SAMParameters,
    cosines: Array,
    initial_weights: Array,
    n_steps: int,
    buffers: Array,
    weights: Array,
    terms: Array,
) -> None:
    """Fill `weights` and `terms`, starting from `initial_weights` unless it has no rows."""
    n_topics = len(parameters.gram)
    workspace = SAMWorkspace(
        buffers[0], buffers[1], buffers[2], buffers[3], buffers[4], buffers[5], buffers[6]
    )
    for start in range(0, len(cosines), SIMD_WIDTH):
        _gather_transposed(cosines, start, n_topics, workspace.cosines)
        if len(initial_weights):
            _gather_transposed(initial_weights, start, n_topics, workspace.trial)
        else:
            _initialize_weights(parameters, workspace)
        _maximize_bound(parameters, workspace, n_steps, terms, start)
        for topic in range(n_topics):
            for lane in range(SIMD_WIDTH):
                doc = np.uint64(min(start + lane, len(weights) - 1))
                weights[doc, topic] = workspace.best[topic, lane]


@helper
def _gather_transposed(table: Array, start: int, n_topics: int, out: Array) -> None:
    """Transpose `SIMD_WIDTH` rows of `table` into `out`, repeating the last row past the end."""
    for topic in range(n_topics):
        for lane in range(SIMD_WIDTH):
            out[topic, lane] = table[np.uint64(min(start + lane, len(table) - 1)), topic]


@helper
def _initialize_weights(parameters: SAMParameters, workspace: SAMWorkspace) -> None:
    """Initialize the trial weights, concentrated on each document's nearest topics."""
    n_topics = len(parameters.gram)
    min_cosine = broadcast_scalar(math.inf)
    max_cosine = broadcast_scalar(-math.inf)
    for topic in range(n_topics):
        cosine = load(workspace.cosines, topic, 0)
        min_cosine, max_cosine = minimum(min_cosine, cosine), maximum(max_cosine, cosine)
    scale = 1 / maximum(max_cosine - min_cosine, MIN_COSINE_RANGE)
    max_weight = INITIAL_WEIGHT_MARGIN + parameters.prior * n_topics
    for topic in range(n_topics):
        # `x` is in [0, 1], so its fourth power is small for all but the nearest topics.
        x = (load(workspace.cosines, topic, 0) - min_cosine) * scale
        store(workspace.trial, topic, 0, (x * x) * (x * x) * max_weight + parameters.prior)


@helper
def _maximize_bound(
    parameters: SAMParameters, workspace: SAMWorkspace, n_steps: int, terms: Array, start: int
) -> None:
    """Take up to `n_steps` Newton steps from the trial weights, leaving the result in `best`."""
    # A trial is accepted if its bound exceeds `threshold`: the best so far, or inf if converged.
    threshold = broadcast_scalar(-math.inf)
    step_size = broadcast_scalar(1)
    predicted_gain = broadcast_scalar(0)
    for remaining_steps in range(n_steps, -1, -1):
        current = evaluate_bound(parameters, workspace)
        _store_accepted_trials(threshold, current, parameters, workspace, terms, start)
        if not remaining_steps:
            break
        new_gain = _compute_newton_step(len(parameters.gram), workspace, current, threshold)
        predicted_gain = select_less(threshold, current.bound, new_gain, predicted_gain)
        grown_size = minimum(step_size * STEP_SIZE_MULTIPLIER, 1)
        step_size = select_less(threshold, current.bound, grown_size, step_size / STEP_SIZE_DIVISOR)
        gain, best_bound = step_size * predicted_gain, maximum(current.bound, threshold)
        threshold = select_less(GAIN_TOLERANCE, gain, best_bound, math.inf)  # A NaN gain stops too.
        if reduce_min(threshold) == math.inf:
            break
        for topic in range(len(parameters.gram)):
            step = load(workspace.step, topic, 0) * step_size
            step = minimum(maximum(step, -MAX_LOG_STEP), MAX_LOG_STEP)
            g = load(workspace.best, topic, 0) * (2 + step) / (2 - step)  # about exp(step)
            store(workspace.trial, topic, 0, maximum(g, MIN_DIRICHLET_WEIGHT))


@helper
def _store_accepted_trials(
    threshold: Lanes,
    current: _BoundTerms,
    parameters: SAMParameters,
    workspace: SAMWorkspace,
    terms: Array,
    start: int,
) -> None:
    """Store the trial weights and their terms where the bound exceeds `threshold`."""
    for topic in range(len(parameters.gram)):
        new, old = load(workspace.trial, topic, 0), load(workspace.best, topic, 0)
        store(workspace.best, topic, 0, select_less(threshold, current.bound, new, old))
    overlap = parameters.resultant**2 * current.curvature / (current.g0 * (current.g0 + 1))
    for row, new in enumerate((current.bound, 1 / current.g0, current.cosine_gradient, overlap)):
        old = load(terms, row, start)
        store(terms, row, start, select_less(threshold, current.bound, new, old))


@helper
def _compute_newton_step(
    n_topics: int, workspace: SAMWorkspace, current: _BoundTerms, threshold: Lanes
) -> Lanes:
    """Set `step` where the trial bound exceeds `threshold`, and return each step's predicted gain.

    Call it after `evaluate_bound`. Let p = g / g0 and w = curvature * p**2. The second derivative
    along a step s, whose mean under p is m, is

        sum(fisher * s**2) - fisher0 * m**2 + sum(w * (s - m)**2)

    The optimal step is `(gradient + m w + n p) / (fisher + w)`, for scalars m and n.
    """
    # Each name is a dot product, weighted by `inverse`, of two of p, w, the gradient (s) and the
    # Fisher information (f). Those with f replace differences that would cancel in float32.
    pp = pf = wf = ps = ws = broadcast_scalar(0)
    scale = 1 / current.g0
    for topic in range(n_topics):
        p, fisher = load(workspace.trial, topic, 0) * scale, load(workspace.fisher, topic, 0)
        w, gradient = p * p * current.curvature, load(workspace.gradient, topic, 0)
        inverse = 1 / (fisher + w)
        store(workspace.fisher, topic, 0, inverse)
        pp, pf, ps = pp + p * inverse * p, pf + p * inverse * fisher, ps + p * inverse * gradient
        wf, ws = wf + w * inverse * fisher, ws + w * inverse * gradient
    # Solve the two linear equations for m and n by Cramer's rule.
    mean_curvature = current.fisher0 - wf - 1 - DAMPING * current.g0
    determinant = maximum(pf * pf - pp * mean_curvature, MIN_DETERMINANT)
    m, n = (pf * ps + pp * ws) / determinant, (pf * ws + mean_curvature * ps) / determinant
    predicted_gain = broadcast_scalar(0)
    for topic in range(n_topics):
        p, gradient = load(workspace.trial, topic, 0) * scale, load(workspace.gradient, topic, 0)
        step = load(workspace.fisher, topic, 0) * (gradient + p * (p * (current.curvature * m) + n))
        old_step = load(workspace.step, topic, 0)
        store(workspace.step, topic, 0, select_less(threshold, current.bound, step, old_step))
        predicted_gain += step * gradient
    return predicted_gain * 0.5


@helper
def evaluate_bound(parameters: SAMParameters, workspace: SAMWorkspace) -> _BoundTerms:
    """Evaluate the bound at the trial weights, and fill `gram_product`, `gradient` and `fisher`."""
    _multiply_trial_by_gram(parameters.gram, workspace)
    g0 = quadratic_form = weighted_cosine = broadcast_scalar(0)
    for topic in range(len(parameters.gram)):
        g = load(workspace.trial, topic, 0)
        g0, quadratic_form = g0 + g, quadratic_form + g * load(workspace.gram_product, topic, 0)
        weighted_cosine += g * load(workspace.cosines, topic, 0)
    norm = (g0 + quadratic_form) / (g0 * (g0 + 1))
    alpha, alpha_sum = parameters.prior, parameters.prior * len(parameters.gram)
    entropy0, digamma0, fisher0 = compute_dirichlet_terms(g0)

    # The gradient of `kappa * rho` has terms in each topic's cosine and `gram_product`, and a term
    # that all topics share, which also includes the KL divergence's derivative in g0.
    cosine_factor = parameters.concentration * parameters.resultant / (g0 * sqrt(norm))
    likelihood_term = cosine_factor * weighted_cosine  # kappa * rho
    gram_factor = likelihood_term / (g0 + quadratic_form)
    shared_term = gram_factor * (norm * (2 * g0 + 1) - 1) * 0.5
    shared_term -= (likelihood_term + (alpha_sum - g0) * fisher0 / g0) / g0
    prior_term = broadcast_scalar(0)
    for topic in range(len(parameters.gram)):
        g = load(workspace.trial, topic, 0)
        entropy, digamma, fisher = compute_dirichlet_terms(g)
        prior_term += digamma * alpha - entropy
        gradient = load(workspace.cosines, topic, 0) * cosine_factor + shared_term
        gradient -= load(workspace.gram_product, topic, 0) * gram_factor
        alpha_ratio = (1 / g) * alpha
        store(workspace.gradient, topic, 0, g * gradient + (alpha_ratio - 1) * fisher)
        # For g < alpha, the bound's curvature exceeds the Fisher information.
        store(workspace.fisher, topic, 0, fisher * maximum(alpha_ratio, 1))
    bound = likelihood_term + (prior_term + entropy0 - alpha_sum * digamma0)
    return _BoundTerms(bound, g0, fisher0, maximum(likelihood_term / norm, 0), cosine_factor)


@helper
def _multiply_trial_by_gram(gram: Array, workspace: SAMWorkspace) -> None:
    """Fill `gram_product` four topics at a time, so that they share each load of a weight."""
    last_topic = len(gram) - 1
    for start in range(0, len(gram), 4):
        p = start
        q = min(start + 1, last_topic)
        r = min(start + 2, last_topic)
        s = min(start + 3, last_topic)
        sum_p = sum_q = sum_r = sum_s = broadcast_scalar(0)
        for other in range(len(gram)):
            g = load(workspace.trial, other, 0)
            sum_p, sum_q = sum_p + g * gram[p, other], sum_q + g * gram[q, other]
            sum_r, sum_s = sum_r + g * gram[r, other], sum_s + g * gram[s, other]
        store(workspace.gram_product, p, 0, sum_p)
        store(workspace.gram_product, q, 0, sum_q)
        store(workspace.gram_product, r, 0, sum_r)
        store(workspace.gram_product, s, 0, sum_s)


@helper
def compute_dirichlet_terms(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Compute (entropy, digamma, fisher) of Dirichlet parameters `x` between 1e-6 and 1e12.

    `entropy` is `x digamma(x) - log gamma(x) - x`, as one expression because its terms would cancel
    in float32. `fisher` is `x**2 trigamma(x)`, the Fisher information of log x. Stirling's series
    needs a large argument, so it is taken at x + 3, and shifted by `gamma(x + 1) = x gamma(x)`.
    """
    r0, r1, r2 = 1 / x, 1 / (x + 1), 1 / (x + 2)
    y = x + 3
    r, log_y = 1 / y, log(y)
    rr = r * r
    # This is digamma(x) - log(y). Lanes do not support unary minus.
    shift = 0 - r * (0.5 + r * (1 / 12 - rr * (1 / 120 - rr * (1 / 252)))) - r0 - r1 - r2
    stirling = np.float32(_HALF_LOG_TWO_PI) + r * (1 / 12 - rr * (1 / 360 - rr * (1 / 1260)))
    entropy = x * shift + (log(x * (x + 1) * (x + 2)) - 2.5 * log_y) + (3 - stirling)
    trigamma = r + rr * (0.5 + r * (1 / 6 - rr * (1 / 30 - rr * (1 / 42)))) + r1 * r1 + r2 * r2
    return entropy, log_y + shift, 1 + x * x * trigamma
