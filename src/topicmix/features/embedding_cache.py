"""A corpus's embeddings: precomputed by the user, cached in memory or on disk, or computed now."""

import hashlib
import logging
import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from platformdirs import user_cache_dir

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.dispatch import from_dask_collection, is_dask_collection
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, ignore_progress, scale_progress
from topicmix.features.encoders import EncoderConfig, embed_texts
from topicmix.features.encoders.encode import check_vector_shape, to_unit_vectors
from topicmix.io.atomic import stage_files
from topicmix.text.documents import Counts, Documents, require_texts, to_string_series
from topicmix.text.partitions import compute_checksum, compute_fingerprint, estimate_document_sizes

# Vectors are cached by partition, so an interrupted fit loses at most one partition's work.
_PARTITION_BYTES = 4_000_000
_MAX_WORD_REPEATS = 100
_MAX_CACHE_BYTES = 4 * 2**30
_VALIDATION_BATCH_ROWS = 8192  # Precomputed vectors may be a memory map that exceeds the RAM.

_log = logging.getLogger(__name__)


class _CacheEntry(NamedTuple):
    source: object
    key: str
    vectors: Partitioned[Array]


_memory_cache: list[_CacheEntry] = []  # at most one entry: the corpus of the latest fit


def load_precomputed_embeddings(
    embeddings: ArrayLike, documents: Partitioned[Documents]
) -> Partitioned[Array]:
    """Validate and normalize an array, memory map or Dask array, on the executor of `documents`."""
    executor = documents.executor
    if is_dask_collection(embeddings) and executor.is_remote:
        vectors = from_dask_collection(embeddings, executor, np.asarray)
        if len(vectors) != len(documents):
            raise InputError(f"embeddings has {len(vectors):,} rows for {len(documents):,} texts.")
    else:
        array = check_vector_shape(embeddings, len(documents), "embeddings")
        boundaries = [*range(0, max(len(array), 1), _VALIDATION_BATCH_ROWS), len(array)]
        vectors = Partitioned.from_value(array, LocalExecutor(1)).repartition(boundaries)
    return vectors.map(to_unit_vectors, vectors.get_row_ranges(), "embeddings").move_to(executor)


def to_encoder_texts(documents: Documents, encoder: EncoderConfig) -> pl.Series:
    """Convert a partition to texts. A static encoder ignores order, so it accepts counts too."""
    if encoder.is_static and isinstance(documents, Counts):
        words = np.array(documents.words.to_list(), object)
        bags = (words[row.indices].repeat(_to_repeat_counts(row.data)) for row in documents.matrix)
        return to_string_series([" ".join(bag) for bag in bags])
    if encoder.is_static and isinstance(documents, pl.Series) and documents.dtype == pl.List:
        return to_string_series([" ".join(tokens) for tokens in documents.to_list()])
    return require_texts(documents, "Embeddings")


def embed_corpus(
    documents: Partitioned[Documents],
    encoder: EncoderConfig,
    progress: Progress,
    should_cache: bool,
) -> Partitioned[Array]:
    """Return unit vectors, and zeros for blank texts, from the cache if they are there.

    `should_cache` stores them in memory and, for a named encoder, on disk. A static encoder's
    vectors are never stored: each partition is embedded when used, so they need not fit in memory.
    """
    texts = documents.map(to_encoder_texts, encoder)
    if encoder.is_static:
        return texts.map(embed_texts, encoder)
    texts = texts.repartition_by_cost(estimate_document_sizes, lambda n: 1 + n // _PARTITION_BYTES)
    key = f"{compute_checksum(texts)} {_get_encoder_key(encoder)}"
    for entry in _memory_cache:
        # The key identifies a named encoder. An object is compared by identity.
        if entry.key == key and (isinstance(encoder.source, str) or entry.source is encoder.source):
            return entry.vectors
    executor = texts.executor
    if executor.is_remote:
        encoder = encoder._replace(n_jobs=1)
        vectors = texts.map(_embed_partition, encoder, should_cache, ignore_progress).persist()
    else:
        spans = pairwise(np.linspace(0, 1, len(texts.items) + 1))
        partitions = (
            _embed_partition(partition, encoder, should_cache, scale_progress(progress, *span))
            for partition, span in zip(texts, spans, strict=True)
        )
        vectors = Partitioned.from_partitions(executor, partitions)
    vectors = vectors.map(_pad_to_width, max(shape[1] for shape in vectors.map(np.shape)))
    if should_cache:
        _memory_cache[:] = [] if executor.is_remote else [_CacheEntry(encoder.source, key, vectors)]
        executor.run_on_workers(_prune_cache)
    return vectors


def _to_repeat_counts(counts: Array) -> Array:
    """Scale down huge counts, because a mean depends only on their ratios."""
    scale = min(1, _MAX_WORD_REPEATS / max(counts.max(initial=0), 1))
    return np.ceil(counts * scale).astype(int)


def _pad_to_width(vectors: Array, width: int) -> Array:
    """Expand a partition of blank texts, which has no columns, to `width` zeros."""
    return vectors if vectors.shape[1] else np.zeros((len(vectors), width), np.float32)


def _embed_partition(
    texts: pl.Series, encoder: EncoderConfig, should_cache: bool, progress: Progress
) -> Array:
    """Read one partition's vectors from the disk cache, or compute them."""
    directory = _get_cache_directory()
    if directory is None or not isinstance(encoder.source, str):
        return embed_texts(texts, encoder, progress)
    key = repr((compute_fingerprint(texts), *_get_encoder_key(encoder)))
    path = directory / f"{hashlib.sha256(key.encode()).hexdigest()}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    vectors = embed_texts(texts, encoder, progress)
    if should_cache:
        _write_cache_file(path, vectors)
    return vectors


def _get_cache_directory() -> Path | None:
    directory = os.environ.get("TOPICMIX_CACHE", user_cache_dir("topicmix"))
    return Path(directory, "embeddings") if directory else None


def _get_encoder_key(encoder: EncoderConfig) -> list[object]:
    """List all that the vectors depend on. A directory without digests adds its files' mtimes."""
    name = encoder.source if isinstance(encoder.source, str) else ""
    files = sorted(Path(name).rglob("*")) if os.path.isabs(name) and not encoder.digests else []
    mtimes = [file.stat().st_mtime_ns for file in files]
    return [name, mtimes, encoder.digests, encoder.prompt, encoder.stop_words, encoder.device]


def _write_cache_file(path: Path, vectors: Array) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with stage_files(path.parent) as staging_directory:
            np.save(staging_directory / path.name, vectors)
    except OSError as error:
        _log.warning("The embeddings could not be cached: %s", error)


def _prune_cache() -> None:
    """Delete the oldest files. Call it only after a whole corpus, so that a fit can resume."""
    directory = _get_cache_directory()
    with suppress(OSError):
        files = directory.glob("*.npy") if directory else []
        total_bytes = 0
        for file in sorted(files, key=os.path.getmtime, reverse=True):
            total_bytes += file.stat().st_size
            if total_bytes > _MAX_CACHE_BYTES:
                file.unlink()
