"""Padded tables."""

import numpy as np
import pytest

from topicmix.kernels.layout import allocate_table, to_table


@pytest.mark.parametrize(("n_topics", "width"), [(1, 16), (16, 16), (17, 32)])
def test_tables_are_padded_and_start_on_a_cache_line(n_topics, width):
    for table in [allocate_table(n_rows, n_topics) for n_rows in range(1, 20)]:
        assert (table.shape[1], table.dtype, table.ctypes.data % 64) == (width, np.float32, 0)
        assert not table.any()
    padding = [np.inf] * (width - n_topics)
    assert to_table(np.arange(n_topics), np.inf).tolist() == [[*range(n_topics), *padding]]
