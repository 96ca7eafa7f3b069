"""The local executor's memory budget."""

import numpy as np
import pytest

from topicmix import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned


def test_values_stay_in_memory_up_to_the_budget_and_release_it(monkeypatch):
    monkeypatch.setenv("TOPICMIX_MEMORY", "2")
    executor = LocalExecutor(1)

    def get_in_memory_flags():
        rows = Partitioned.from_partitions(executor, (np.zeros(2**17) for _ in range(4)))
        return [a is b for a, b in zip(rows, rows, strict=True)]

    assert get_in_memory_flags() == get_in_memory_flags() == [True, True, False, False]
    monkeypatch.setenv("TOPICMIX_MEMORY", "2GB")
    with pytest.raises(InputError, match="megabytes"):
        LocalExecutor(1)
