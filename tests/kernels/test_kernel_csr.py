"""The kernels that validate, normalize and build CSR matrices, against library references."""

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_samples import make_random_block
from sklearn.preprocessing import normalize

from topicmix.kernels.cpu.csr import is_valid_csr, map_keys_to_columns, normalize_csr_rows

KNOWN_WORDS = np.array([1.0, 1, 0, 1, 1])


def is_valid_in_scipy(indptr, indices, values):
    try:
        matrix = sp.csr_matrix((values, indices, indptr), (3, len(KNOWN_WORDS)))
        matrix.check_format()
    except ValueError:
        return False
    is_canonical = matrix.nnz == len(values) and matrix.has_canonical_format
    return is_canonical and KNOWN_WORDS[indices].all() and ((values > 0) & (values < 4)).all()


def test_validation_matches_scipy_after_any_single_value_change():
    valid_arrays = np.array([0, 2, 2, 5]), np.array([0, 3, 0, 1, 4]), np.array([1.0, 2, 3, 1, 1])
    results = set()
    for array_index, array in enumerate(valid_arrays):
        for index in range(len(array)):
            for value in range(-1, 8):
                arrays = [original.copy() for original in valid_arrays]
                arrays[array_index][index] = value
                results.add(actual := is_valid_csr(*arrays, KNOWN_WORDS, 0.0, 4.0))
                assert actual == is_valid_in_scipy(*arrays), arrays
    assert results == {False, True}


def test_normalized_rows_equal_scikit_learn():
    matrix = make_random_block(0, 1)[0].astype(float)
    actual = normalize_csr_rows(matrix.indptr.astype(np.int64), matrix.data)
    assert actual == pytest.approx(normalize(matrix).data, rel=1e-6)


@pytest.mark.parametrize("n_columns", [1, 64, 65, 10_000])
def test_keys_map_to_sorted_columns_with_summed_counts(n_columns):
    rng = np.random.default_rng(n_columns)
    column_by_key = rng.integers(-n_columns // 3, n_columns, 300).astype(np.int32)
    column_by_key[:3] = n_columns - 1, 0, 0
    rows = [rng.permutation(300)[:length] for length in (0, 300, 1, 0, 40, 7)]
    keys, indptr = np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)])
    counts = rng.integers(1, 9, len(keys)).astype(np.int32)
    data, indices, new_indptr, unknown_counts = map_keys_to_columns(
        counts, keys, indptr, column_by_key, n_columns
    )
    for row in range(len(rows)):
        sums = {}
        for entry in range(indptr[row], indptr[row + 1]):
            column = max(column_by_key[keys[entry]], -1)
            sums[column] = sums.get(column, 0) + counts[entry]
        entries = slice(new_indptr[row], new_indptr[row + 1])
        assert unknown_counts[row] == sums.pop(-1, 0)
        assert list(zip(indices[entries], data[entries], strict=True)) == sorted(sums.items())
