"""Values spilled to temporary files."""

import os
import resource
import tempfile

import numpy as np
import polars as pl
import pytest

from topicmix.execution.spill import SpillFile


def test_spill_files_are_anonymous_and_store_only_the_slice(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    texts = pl.Series([f"{i:>100}" for i in range(10_000)])
    item = SpillFile().write(texts[10:20])
    assert item.get().equals(texts[10:20])
    assert sum(item.sizes) < 20_000
    assert not os.listdir(tmp_path)


def test_a_failed_write_suggests_tmpdir():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="set TMPDIR"):
            SpillFile().write(np.zeros(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_large_values_are_copy_on_write_and_use_few_descriptors():
    file, values = SpillFile(), np.arange(200_000.0)
    file.write(np.zeros(3, np.uint8))
    item = file.write((np.zeros(0), np.ones(5, np.uint8), values, np.zeros(0)))
    n_open = len(os.listdir("/dev/fd"))
    arrays = [item.get()[2] for _ in range(80)]
    assert len(os.listdir("/dev/fd")) - n_open < len(arrays)
    for array in arrays:
        assert array.flags.aligned
        assert (array == values).all()
        array[:] = 0
    assert (item.get()[2] == values).all()
