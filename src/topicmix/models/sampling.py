"""Row selection from a partitioned matrix."""

import numpy as np

from topicmix.arrays import Array, Matrix
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.matrices import drop_empty_rows, get_nonempty_mask

_MAX_PERMUTED_ROWS = 10**6  # A full permutation takes memory in proportion to `n_rows`.


def sample_row_indices(n_rows: int, max_count: float, rng: np.random.Generator) -> Array:
    """Draw `min(max_count, n_rows)` distinct row indices, in random order."""
    count = int(min(max_count, n_rows))
    if n_rows < _MAX_PERMUTED_ROWS:
        return rng.permutation(n_rows)[:count]
    return rng.choice(n_rows, count, replace=False)


def select_nonempty_rows(matrix: Partitioned[Matrix]) -> Partitioned[Matrix]:
    """Drop the empty rows. The others are counted immediately, and copied lazily."""
    sizes = matrix.map(get_nonempty_mask).map(np.count_nonzero).collect()
    return Partitioned(matrix.executor, matrix.map(drop_empty_rows).items, map(int, sizes))
