"""The spherical admixture model's E step, as in `cpu/sam.py`, vectorized over documents.

It uses float64, because the terms of a Dirichlet's entropy would cancel in float32.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from topicmix.kernels.cpu import sam
from topicmix.kernels.cuda.device import (
    DEVICE,
    DeviceBlock,
    allocate_table,
    allocate_zeros,
    copy_to_device,
    copy_to_host,
    get_memory_semaphore,
    to_device_block,
)
from topicmix.kernels.cuda.tables import multiply_block, multiply_transposed
from topicmix.kernels.layout import Block, SAMParameters, Statistics

_MAX_BATCH_CELLS = 2**23  # documents x topics at a time, so that each float64 array takes 64 MB


class _BoundTerms(NamedTuple):
    """The bound and its derivatives, as defined in `cpu/sam.py`.

    `gradient` and `fisher` have shape (n_docs, n_topics), and the other fields (n_docs, 1).
    """

    bound: Tensor
    g0: Tensor
    norm: Tensor
    curvature: Tensor
    gradient: Tensor
    fisher: Tensor
    fisher0: Tensor


def update_sam_dirichlets(
    block: Block, topics: Tensor, parameters: SAMParameters, n_steps: int
) -> DeviceBlock:
    """Optimize each document's Dirichlet parameters, as in `cpu.update_sam_dirichlets`."""
    n_topics, device_block = len(parameters.gram), to_device_block(block)
    cosines = multiply_block(device_block.matrix, topics)[:, :n_topics]
    weights = allocate_table(len(device_block.matrix), n_topics)
    parameters, batches = _prepare_batches(parameters, len(weights))
    for batch in batches:
        batch_cosines = cosines[batch].double()
        if len(device_block.weights):
            g = device_block.weights[batch, :n_topics].double()
        else:
            scaled_cosines = batch_cosines - batch_cosines.amin(1, keepdim=True)
            scaled_cosines /= scaled_cosines.amax(1, keepdim=True).clamp(min=sam.MIN_COSINE_RANGE)
            max_weight = sam.INITIAL_WEIGHT_MARGIN + parameters.prior * n_topics
            g = parameters.prior + max_weight * scaled_cosines**4
        with get_memory_semaphore():
            weights[batch, :n_topics] = _optimize_weights(parameters, batch_cosines, g, n_steps)
    return device_block._replace(weights=weights)


def compute_sam_statistics(block: Block, topics: Tensor, parameters: SAMParameters) -> Statistics:
    """Compute the M step's statistics, as in `cpu.compute_sam_statistics`."""
    n_topics, (matrix, _, weights) = len(parameters.gram), to_device_block(block)
    cosines = multiply_block(matrix, topics)[:, :n_topics]
    cosine_gradients = allocate_table(len(matrix), n_topics)
    parameters, batches = _prepare_batches(parameters, len(matrix))
    sums = allocate_zeros(1 + n_topics + n_topics**2, dtype=torch.float64)
    for batch in batches:
        g = weights[batch, :n_topics].double()
        bound, g0, norm, curvature, *_ = _evaluate_bound(parameters, cosines[batch].double(), g)
        cosine_factor = parameters.concentration * parameters.resultant / (g0 * norm.sqrt())
        cosine_gradients[batch, :n_topics] = g * cosine_factor
        overlaps = g.T @ (g * (parameters.resultant**2 * curvature / (g0 * (g0 + 1))))
        sums += torch.cat([bound.sum(0), (g / g0).sum(0), overlaps.ravel()])
    sums[0] += len(matrix) * parameters.compute_log_normalizer()
    table = multiply_transposed(matrix, cosine_gradients)
    return Statistics(matrix.words, table, copy_to_host(sums))


def _prepare_batches(parameters: SAMParameters, n_docs: int) -> tuple[SAMParameters, list[slice]]:
    """Copy the Gram matrix to the device, and slice the documents by `_MAX_BATCH_CELLS`."""
    n_topics = len(parameters.gram)
    batch_size = _MAX_BATCH_CELLS // n_topics
    batches = [slice(start, start + batch_size) for start in range(0, n_docs, batch_size)]
    gram = copy_to_device(parameters.gram[:, :n_topics].astype(float))
    return parameters._replace(gram=gram), batches


def _optimize_weights(
    parameters: SAMParameters, cosines: Tensor, g: Tensor, n_steps: int
) -> Tensor:
    """Return the best weights after up to `n_steps` steps. Converged documents leave the batch."""
    result, docs = g.clone(), torch.arange(len(g), device=DEVICE)
    trial, step = g, torch.zeros_like(g)
    best_bound = torch.full_like(g[:, :1], -math.inf)
    step_size, predicted_gain = torch.ones_like(best_bound), torch.zeros_like(best_bound)
    for _ in range(n_steps + 1):
        current = _evaluate_bound(parameters, cosines, trial)
        is_improved = current.bound > best_bound
        new_step = _compute_newton_step(trial, current)
        best_bound = torch.where(is_improved, current.bound, best_bound)
        g = torch.where(is_improved, trial, g)
        step = torch.where(is_improved, new_step, step)
        new_gain = _sum_rows(new_step * current.gradient) / 2
        predicted_gain = torch.where(is_improved, new_gain, predicted_gain)
        grown_size = (sam.STEP_SIZE_MULTIPLIER * step_size).clamp(max=1)
        step_size = torch.where(is_improved, grown_size, step_size / sam.STEP_SIZE_DIVISOR)
        result[docs] = g
        unconverged = (step_size * predicted_gain > sam.GAIN_TOLERANCE)[:, 0].nonzero()[:, 0]
        if len(unconverged) == 0:
            break
        docs, cosines, g, step, best_bound, step_size, predicted_gain = (
            values[unconverged]
            for values in (docs, cosines, g, step, best_bound, step_size, predicted_gain)
        )
        change = (step * step_size).clamp(-sam.MAX_LOG_STEP, sam.MAX_LOG_STEP)
        trial = g * (2 + change) / (2 - change)  # about g * exp(change)
        trial = trial.clamp(min=sam.MIN_DIRICHLET_WEIGHT)
    return result


def _evaluate_bound(parameters: SAMParameters, cosines: Tensor, g: Tensor) -> _BoundTerms:
    """Evaluate the bound at the weights `g`. `parameters.gram` is on the device, unpadded."""
    gram, resultant, kappa, alpha = parameters
    gram_product, g0, alpha_sum = g @ gram, _sum_rows(g), alpha * len(gram)
    moment_denominator = g0 * (g0 + 1)
    norm = (g0 + _sum_rows(g * gram_product)) / moment_denominator
    cosine_factor = kappa * resultant / (g0 * norm.sqrt())
    likelihood_term = cosine_factor * _sum_rows(g * cosines)  # kappa rho
    entropy0, digamma0, fisher0 = _compute_dirichlet_terms(g0)
    entropy, digamma, fisher = _compute_dirichlet_terms(g)
    gram_factor = likelihood_term / (norm * moment_denominator)
    shared_term = gram_factor * (norm * (2 * g0 + 1) - 1) / 2 - likelihood_term / g0
    shared_term -= (alpha_sum - g0) * fisher0 / g0**2
    gradient = g * (cosines * cosine_factor - gram_product * gram_factor + shared_term)
    gradient += (alpha / g - 1) * fisher
    bound = likelihood_term + _sum_rows(digamma * alpha - entropy) + entropy0 - alpha_sum * digamma0
    fisher = fisher * (alpha / g).clamp(min=1)
    curvature = (likelihood_term / norm).clamp(min=0)
    return _BoundTerms(bound, g0, norm, curvature, gradient, fisher, fisher0)


def _compute_newton_step(g: Tensor, current: _BoundTerms) -> Tensor:
    """Compute the Newton step in log g."""
    p, gradient = g / current.g0, current.gradient
    w = p * p * current.curvature
    inverse = 1 / (current.fisher + w)
    pp, pw, ps = (_sum_rows(p * inverse * other) for other in (p, w, gradient))
    ww, ws = (_sum_rows(w * inverse * other) for other in (w, gradient))
    cross = 1 - pw
    mean_curvature = ww - (_sum_rows(w) - current.fisher0 + 1 + sam.DAMPING * current.g0)
    determinant = (cross * cross - pp * mean_curvature).clamp(min=sam.MIN_DETERMINANT)
    m, n = (cross * ps + pp * ws) / determinant, (cross * ws + mean_curvature * ps) / determinant
    return inverse * (gradient + w * m + p * n)


def _compute_dirichlet_terms(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    digamma = x.digamma()
    return x * digamma - x.lgamma() - x, digamma, x * x * x.polygamma(1)


def _sum_rows(values: Tensor) -> Tensor:
    return values.sum(1, keepdim=True)
