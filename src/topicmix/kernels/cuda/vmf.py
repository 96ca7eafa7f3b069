"""The E step of the von Mises-Fisher mixture, as in `cpu/vmf.py`."""

import numpy as np
import torch
from torch import Tensor

from topicmix.arrays import Array
from topicmix.kernels.cpu.vmf import MIN_NORM, MIN_SQUARED_NORM
from topicmix.kernels.cuda.device import (
    DeviceBlock,
    allocate_table,
    copy_to_device,
    copy_to_host,
    to_device_block,
)
from topicmix.kernels.cuda.tables import multiply_block, multiply_transposed
from topicmix.kernels.layout import Block, Statistics


def update_vmf_responsibilities(
    block: Block,
    cluster_sums: Tensor,
    norms: Array,
    soft_parameters: tuple[float, Array] | None,
    leave_one_out: bool,
) -> DeviceBlock:
    """Compute each document's responsibilities, as in `cpu.update_vmf_responsibilities`."""
    n_clusters, device_block = len(norms), to_device_block(block)
    scores = multiply_block(device_block.matrix, cluster_sums)[:, :n_clusters]
    device_norms = copy_to_device(norms.astype(np.float32))
    if leave_one_out and len(device_block.weights):
        excluded = device_block.weights[:, :n_clusters]
        squared_norms = device_norms**2 - excluded * (2 * scores - excluded)
        device_norms = squared_norms.clamp(min=MIN_SQUARED_NORM).sqrt()
        scores = scores - excluded
    cosines = scores / device_norms.clamp(min=MIN_NORM)
    weights = allocate_table(len(scores), n_clusters)
    if soft_parameters is None:
        weights.scatter_(1, cosines.argmax(1, keepdim=True), 1.0)
    else:
        concentration, log_shares = soft_parameters
        logits = concentration * cosines.double() + copy_to_device(log_shares)
        weights[:, :n_clusters] = torch.softmax(logits, 1)
    return device_block._replace(weights=weights)


def compute_vmf_statistics(block: Block) -> Statistics:
    """Sum a block's documents by responsibility, as in `cpu.compute_vmf_statistics`."""
    matrix, _, weights = to_device_block(block)
    table = multiply_transposed(matrix, weights)
    return Statistics(matrix.words, table, copy_to_host(weights.sum(0)))
