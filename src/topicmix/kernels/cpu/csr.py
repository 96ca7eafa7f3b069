"""Kernels that build, validate and normalize CSR matrices of word counts."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Context
from numba.extending import intrinsic

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import kernel
from topicmix.kernels.cpu.simd_types import Intrinsic

_ONE, _BITS_PER_GROUP = np.uint64(1), np.uint64(64)

_MIN_DIVISOR = 1e-300  # avoids division by zero


@kernel
def count_keys(
    indptr: Array, keys: Array, weights: Array, n_keys: int
) -> tuple[Array, Array, Array]:
    """Count each key in each document, as the (data, indices, indptr) of an unsorted CSR matrix.

    `keys` and `weights` have shape (n_tokens,), and `indptr` delimits the documents. Tokens with
    key -1 or weight 0 are skipped.
    """
    data, indices = np.empty(len(keys), weights.dtype), np.empty(len(keys), np.int32)
    new_indptr = np.zeros(len(indptr), np.int64)
    last_entry_by_key = np.full(n_keys, -1, np.int64)
    n_entries = 0
    for doc in range(len(indptr) - 1):
        first_entry = n_entries
        for token in range(indptr[doc], indptr[doc + 1]):
            key = keys[token]
            if key < 0 or weights[token] == 0:
                continue
            if last_entry_by_key[key] >= first_entry:
                data[last_entry_by_key[key]] += weights[token]
            else:
                last_entry_by_key[key] = n_entries
                data[n_entries], indices[n_entries] = weights[token], key
                n_entries += 1
        new_indptr[doc + 1] = n_entries
    return data[:n_entries].copy(), indices[:n_entries].copy(), new_indptr


@intrinsic
def _count_trailing_zeros(_: Context, bits: types.Type) -> Intrinsic:
    """Count the trailing zero bits of a nonzero integer, in one instruction."""
    is_never_zero = ir.IntType(1)(1)
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], is_never_zero)


@kernel
def map_keys_to_columns(
    data: Array, keys: Array, indptr: Array, column_by_key: Array, n_columns: int
) -> tuple[Array, Array, Array, Array]:
    """Convert the result of `count_keys` to sorted CSR rows over a vocabulary's columns.

    Keys that share a column are summed, and a negative column means an unknown key. Returns (data,
    indices, indptr, each document's count of unknown keys).

    Rows are sorted without comparisons: columns are marked in a bitset, which is read in order. A
    second bitset marks its nonzero groups of 64 bits.
    """
    new_data, indices = np.empty_like(data), np.empty(len(data), np.int32)
    new_indptr, unknown_counts = np.zeros(len(indptr), np.int64), np.zeros(len(indptr) - 1)
    sums = np.empty(n_columns, data.dtype)
    column_bits = np.zeros(n_columns // 64 + 1, np.uint64)
    group_bits = np.zeros(len(column_bits) // 64 + 1, np.uint64)
    n_entries = 0
    for doc in range(len(indptr) - 1):
        for entry in range(indptr[doc], indptr[doc + 1]):
            if column_by_key[keys[entry]] < 0:
                unknown_counts[doc] += data[entry]
                continue
            column = np.uint64(column_by_key[keys[entry]])
            group, bit = column // _BITS_PER_GROUP, _ONE << column % _BITS_PER_GROUP
            if column_bits[group] & bit:
                sums[column] += data[entry]
            else:
                sums[column] = data[entry]
            column_bits[group] |= bit
            group_bits[group // _BITS_PER_GROUP] |= _ONE << group % _BITS_PER_GROUP

        for i in range(len(group_bits)):
            while group_bits[i]:
                group = np.uint64(i) * _BITS_PER_GROUP + _count_trailing_zeros(group_bits[i])
                group_bits[i] &= group_bits[i] - _ONE  # clears the lowest set bit
                while column_bits[group]:
                    column = group * _BITS_PER_GROUP + _count_trailing_zeros(column_bits[group])
                    column_bits[group] &= column_bits[group] - _ONE
                    new_data[n_entries], indices[n_entries] = sums[column], column
                    n_entries += 1
        new_indptr[doc + 1] = n_entries
    return new_data[:n_entries], indices[:n_entries], new_indptr, unknown_counts


@kernel
def is_valid_csr(
    indptr: Array, indices: Array, values: Array, known_words: Array, low: float, high: float
) -> bool:
    """Check that a CSR matrix is well formed and needs no conversion for the kernels.

    Each row's indices must be ascending and positive in `known_words`, of shape (n_words,), and
    each value strictly between `low` and `high`. Malformed arrays cause no out-of-bounds read.
    """
    if indptr[0] != 0 or not indptr[-1] == len(indices) == len(values):
        return False
    for doc in range(len(indptr) - 1):
        if not indptr[doc] <= indptr[doc + 1] <= len(indices):
            return False
        previous_index = -1
        for i in range(indptr[doc], indptr[doc + 1]):
            if not previous_index < indices[i] < len(known_words):
                return False
            if not (known_words[indices[i]] > 0 and low < values[i] < high):
                return False
            previous_index = indices[i]
    return True


@kernel
def normalize_csr_rows(indptr: Array, values: Array) -> Array:
    """Return the float32 values of a CSR matrix with each nonzero row scaled to unit norm.

    Zeros do not affect a norm, so a dense matrix gives exactly the values of its sparse form.
    """
    normalized = np.empty(len(values), np.float32)
    for doc in range(len(indptr) - 1):
        row = values[indptr[doc] : indptr[doc + 1]]
        normalized_row = normalized[indptr[doc] : indptr[doc + 1]]
        # Dividing by the maximum magnitude first prevents the squares' overflow and underflow.
        max_magnitude, squared_norm = _MIN_DIVISOR, 0.0
        for i in range(len(row)):
            max_magnitude = max(max_magnitude, abs(np.float64(row[i])))
        scale = 1 / max_magnitude
        for i in range(len(row)):
            squared_norm += (row[i] * scale) ** 2
        inverse_norm = 1 / np.sqrt(squared_norm) if squared_norm else 0.0
        for i in range(len(row)):
            normalized_row[i] = row[i] * scale * inverse_norm
    return normalized
