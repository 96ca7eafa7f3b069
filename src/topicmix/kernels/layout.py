"""The arrays that kernels and solvers exchange.

An "entry" is one stored value of a sparse matrix: a word and its count in one document. A "table"
is a float32 matrix with a column for each topic. Its `width` is the topic count padded to a
multiple of `SIMD_WIDTH`.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topicmix.arrays import Array

DeviceArray: TypeAlias = Any
"""A NumPy array on the CPU, or a PyTorch tensor on the GPU. Solvers use only their common API."""

SIMD_WIDTH = 16  # topics that one vector instruction handles
_FLOAT_BYTES = 4


class Block(NamedTuple):
    """Documents as a CSR matrix: the unit of a kernel's work.

    A block indexes only the words that it uses, so that its statistics stay small.

        words    (n_block_words,) uint32: each word's corpus index, ascending
        indptr   (n_docs + 1,) int64
        indices  (n_entries,) uint32: indices into `words`; empty for dense vectors
        values   (n_entries,) float32; (n_docs, n_block_words) for dense vectors
        topics   (n_entries,) int32: empty until the combinatorial model assigns them
        weights  (n_docs, width) float32: empty until a vMF or SAM update sets them
    """

    words: DeviceArray
    indptr: DeviceArray
    indices: DeviceArray
    values: DeviceArray
    topics: DeviceArray = np.zeros(0, np.int32)
    weights: DeviceArray = np.zeros((0, SIMD_WIDTH), np.float32)


class Statistics(NamedTuple):
    """One block's contribution to a fit.

    `table`, of shape (n_block_words, width), is added to the rows `words` of the corpus table.
    `sums` holds a few kernel-specific values that are summed over all blocks.
    """

    words: DeviceArray
    table: DeviceArray
    sums: Array


class SAMParameters(NamedTuple):
    """The parameters of the spherical admixture model's E step, other than the topics.

    gram           (n_topics, width): the expected dot products of the topics, which are
                   their cosines times `resultant**2`, with ones on the diagonal
    resultant      the norm of a topic's expectation, below 1
    concentration  kappa, of a document around its weighted mean of topics
    prior          alpha, of the documents' symmetric Dirichlet prior
    """

    gram: DeviceArray
    resultant: float
    concentration: float
    prior: float

    def compute_log_normalizer(self) -> float:
        """Compute the prior's log normalizing constant, which the bound has once per document."""
        n_topics = len(self.gram)
        return math.lgamma(n_topics * self.prior) - n_topics * math.lgamma(self.prior)


def pad_topic_count(n_topics: int) -> int:
    """Round `n_topics` up to a multiple of `SIMD_WIDTH`, which gives the width of a table."""
    return (n_topics + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH


def allocate_table(n_rows: int, n_topics: int) -> Array:
    """Allocate float32 zeros of shape (n_rows, width), aligned to cache lines."""
    size = n_rows * pad_topic_count(n_topics)
    buffer = np.zeros(size + SIMD_WIDTH, np.float32)
    bytes_to_skip = -buffer.ctypes.data % (SIMD_WIDTH * _FLOAT_BYTES)
    start = bytes_to_skip // _FLOAT_BYTES
    return buffer[start : start + size].reshape(n_rows, pad_topic_count(n_topics))


def to_table(values: Array, fill: float = 0.0) -> Array:
    """Copy an (n_rows, n_topics) matrix, or a vector as one row, to a table padded with `fill`."""
    values = np.atleast_2d(values)
    table = allocate_table(*values.shape)
    table[:, : values.shape[1]] = values
    table[:, values.shape[1] :] = fill
    return table
