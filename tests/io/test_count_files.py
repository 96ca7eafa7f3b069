"""Count files: the index base of words, and limits on declared shapes."""

import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

from topicmix import InputError, read


def read_dense(*inputs, **options):
    return read(*inputs, **options).documents.matrix.toarray().tolist()


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_without_its_first_and_last_words(zero_based):
    counts = [[0, 2, 0, 0], [0, 1, 3, 0]]
    Path("vocab.txt").write_text("ant\nbee\ncat\ndog\n")
    dump_svmlight_file(np.array(counts), [0, 0], "a.svm", zero_based=zero_based, comment="mine")
    assert read_dense("a.svm") == counts
    dump_svmlight_file(np.array(counts), [0, 0], "a.svm", zero_based=zero_based)
    with pytest.raises(InputError, match=r"--format svmlight0 .* --format svmlight1"):
        read("a.svm")
    assert read_dense("a.svm", format="svmlight0" if zero_based else "svmlight1") == counts


def test_svmlight_with_the_vocabulary_size_as_an_index_is_one_based():
    Path("vocab.txt").write_text("ant\nbee\ncat\n")
    Path("a.svm").write_text("0 2:5 3:1\n")
    assert read_dense("a.svm") == [[0, 5, 1]]


def test_mallet_binary_file_raises():
    Path("a.mallet").write_bytes(b"\xac\xed\x00\x05sr\x00\x1ccc.mallet.types.InstanceList")
    with pytest.raises(InputError, match="MALLET's binary format"):
        read("a.mallet")


BANNER = "%%MatrixMarket matrix coordinate"
OVERSIZED_HEADERS = {
    "a.uci": "100000000\n4\n4\n1 1 2\n1 2 1\n2 3 1\n3 4 1\n",
    "false_count.uci": "100000000\n4\n100000000\n1 1 2\n100000000 2 1\n",
    "wide.uci": "1\n20000000\n1\n1 1 2\n",
    "a.mtx": f"{BANNER} integer general\n100000000 4 1\n1 1 2\n",
    "pattern.mtx": f"{BANNER} pattern general\n100000000 4 1\n1 1\n",
    "wide.ldac": "1 19999999:1\n",
    "wide.svm": "0 19999999:1\n",
}


@pytest.mark.parametrize("name", [*OVERSIZED_HEADERS, "a.npz", "a.parquet"])
def test_oversized_shapes_raise_before_allocation(name):
    if name == "a.npz":
        sp.save_npz(name, sp.coo_matrix(([1], ([0], [0])), (100_000_000, 4)))
    elif name == "a.parquet":
        pq.write_table(pa.table({"text": pa.nulls(3_000_000, pa.string())}), name)
    else:
        Path(name).write_text(OVERSIZED_HEADERS[name])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="exceed the limit"):
            read(name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60_000_000  # the buffers for reading a partition take most of this
