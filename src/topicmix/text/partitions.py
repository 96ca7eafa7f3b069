"""Partitioning of documents, and the checksums that identify a corpus."""

import hashlib
import json
import zlib
from operator import attrgetter
from typing import TypeVar, cast

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.execution.dispatch import from_dask_collection, is_dask_collection
from topicmix.execution.executor import Executor
from topicmix.execution.partitioned import Partitioned
from topicmix.text.documents import (
    Counts,
    Documents,
    check_not_table,
    get_byte_lengths,
    get_list_offsets,
    iter_utf8_batches,
    to_documents,
    to_string_series,
)

MAX_PARTITION_BYTES = 24_000_000  # bounds the memory per thread
_MIN_PARTITION_BYTES = 500_000  # Less work is not worth starting a thread for.
_SUFFICIENT_PARTITIONS_PER_THREAD = 4  # keeps the threads busy even if partition sizes differ
_BYTES_PER_TOKEN, _BYTES_PER_DOCUMENT = 8, 32  # rough costs, which need only balance partitions
# Two odd constants with well-mixed bits, from the SplitMix64 generator.
_ROW_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_VALUE_HASH_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_HALF_WORD_BITS = np.uint64(32)

_DocumentsT = TypeVar("_DocumentsT", bound=Documents)


def partition_documents(documents: object, executor: Executor) -> Partitioned[Documents]:
    """Validate documents, and split them into partitions of about equal size on `executor`.

    It makes as few as keep the threads busy, because distinct terms are processed per partition.
    """
    n_threads = executor.n_threads

    def count_partitions(size: int) -> int:
        per_thread = 1 + size // (n_threads * MAX_PARTITION_BYTES)
        return min(1 + size // _MIN_PARTITION_BYTES, n_threads * per_thread)

    if isinstance(documents, Partitioned):
        min_partitions = min(_SUFFICIENT_PARTITIONS_PER_THREAD * n_threads, len(documents))
        if len(documents.items) >= min_partitions:
            return documents
        return documents.repartition_by_cost(estimate_document_sizes, count_partitions)
    if is_dask_collection(documents):
        check_not_table(documents)
        partitions = from_dask_collection(documents, executor, to_documents)
        if pl.List in partitions.map(attrgetter("dtype")).collect():
            partitions = partitions.map(_to_list_partition)
        return partitions.repartition_by_cost(estimate_document_sizes, count_partitions)
    partitions = Partitioned.from_value(to_documents(documents), executor)
    if len(partitions) > 1:
        partitions = partitions.repartition_by_cost(estimate_document_sizes, count_partitions)
    return partitions.move_to(executor)


def _to_list_partition(partition: pl.Series) -> pl.Series:
    """Convert to token lists a partition that has the string type because it is all missing."""
    if partition.dtype == pl.List:
        return partition
    # A leading empty list makes `to_documents` expect lists, and reject any nonempty text.
    values: list[object] = [[], *(text or None for text in partition)]
    return cast(pl.Series, to_documents(values))[1:]


def estimate_document_sizes(documents: Documents) -> Array:
    """Estimate the size of each document in bytes."""
    if isinstance(documents, Counts):
        n_entries = np.diff(documents.matrix.indptr).astype(np.int64)
        return _BYTES_PER_TOKEN * n_entries + _BYTES_PER_DOCUMENT
    if documents.dtype == pl.String:
        return get_byte_lengths(documents) + _BYTES_PER_DOCUMENT
    return _BYTES_PER_TOKEN * np.diff(get_list_offsets(documents.to_arrow())) + _BYTES_PER_DOCUMENT


def compute_checksum(documents: Partitioned[_DocumentsT]) -> str:
    """Compute a short checksum of a corpus, which is independent of its partitioning."""
    total = documents.map(_sum_row_hashes, documents.get_row_ranges()).reduce(sum)
    return f"{len(documents)}-{total % 2**64:x}"


def _sum_row_hashes(documents: Documents, rows: range) -> int:
    """Sum a hash of each value and its row index. The sum is independent of the partitioning."""
    row_indices = np.arange(rows.start, rows.stop, dtype=np.uint64)
    if isinstance(documents, Counts):
        matrix = documents.matrix
        row_indices = row_indices.repeat(np.diff(matrix.indptr))
        counts, columns = matrix.data.view(np.uint64), matrix.indices.astype(np.uint64)
        values = (counts >> _HALF_WORD_BITS) ^ (columns << _HALF_WORD_BITS)
    else:
        encoded = _serialize_documents(documents).cast(pl.Binary).to_list()
        values = np.fromiter(map(zlib.crc32, encoded), np.uint64, len(row_indices))
    mixed = (values + row_indices * _ROW_HASH_MULTIPLIER) * _VALUE_HASH_MULTIPLIER
    return int((mixed ^ mixed >> np.uint64(31)).sum())


def compute_fingerprint(documents: Documents) -> str:
    """Compute the hexadecimal SHA-256 digest of one partition."""
    if isinstance(documents, Counts):
        matrix = documents.matrix
        arrays = matrix.indptr, matrix.indices, matrix.data
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    texts = _serialize_documents(documents)
    digest = hashlib.sha256(get_byte_lengths(texts).astype(np.uint32).tobytes())
    for data, _ in iter_utf8_batches(texts):
        digest.update(data.data)
    return digest.hexdigest()


def _serialize_documents(documents: pl.Series) -> pl.Series:
    """Return texts unchanged, and token lists as JSON."""
    if documents.dtype == pl.String:
        return documents
    return to_string_series([json.dumps(tokens) for tokens in documents.to_list()])
