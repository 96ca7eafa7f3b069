"""Checkpoints of a solver's state, from which an interrupted fit resumes to the same result."""

import hashlib
import json
import logging
import os
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.io.atomic import stage_files
from topicmix.kernels.matrices import to_sparse
from topicmix.models.corpus import Corpus, CorpusTotals
from topicmix.models.parameters import get_parameters
from topicmix.version import __version__

Snapshot = dict[str, Any]
"""A solver's state: arrays and numbers, by name."""

MIN_INTERVAL_SECONDS = 10.0  # between saves. A shorter fit writes no file.
_INTERVALS_PER_SAVE_SECOND = 3  # A slow save delays the next, so that saving takes about 3%.
_IGNORED_PARAMETERS = "n_jobs", "client"  # These never change the result.

_log = logging.getLogger(__name__)


class Checkpoint:
    """An `.npz` file with the latest state of one fit. If `path` is None, nothing is saved."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = None if path is None else Path(path).absolute()
        self._has_saved = False

    def start_fit(self, get_key: Callable[[], str], rng: np.random.Generator) -> None:
        """Identify the fit and start the save timer. Call this before saving or restoring.

        `get_key` is called lazily. The state of `rng` is saved and restored with the solver's.
        """
        self._get_key, self._rng = cache(get_key), rng
        self._next_save_time = time.monotonic() + MIN_INTERVAL_SECONDS

    def restore(self) -> Snapshot | None:
        """Return the saved state and restore the generator, or None if this fit saved none."""
        if self._path is None or not self._path.exists():
            return None
        try:
            with np.load(self._path) as file:
                arrays = dict(file)
            key, rng_state = str(arrays.pop("topicmix_fit")), str(arrays.pop("generator"))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self._path} is not a checkpoint. Move or delete it.") from None
        if key != self._get_key():
            _log.warning(
                "The checkpoint is of other documents or settings, so the fit starts anew."
            )
            return None
        _log.warning("Resuming from the checkpoint.")
        self._rng.bit_generator.state = json.loads(rng_state)
        self._has_saved = True
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}

    def save_if_due(self, take_snapshot: Callable[[], Snapshot], is_final: bool = False) -> None:
        """Save `take_snapshot()` if the interval has elapsed, or if `is_final` after any save."""
        start_time = time.monotonic()
        is_due = start_time >= self._next_save_time or (is_final and self._has_saved)
        if self._path is None or not is_due:
            return
        rng_state = json.dumps(self._rng.bit_generator.state)
        with stage_files(self._path.parent) as staging_directory:
            with (staging_directory / self._path.name).open("wb") as file:
                np.savez(file, topicmix_fit=self._get_key(), generator=rng_state, **take_snapshot())
            (staging_directory / self._path.name).chmod(0o600)  # Only this user can resume it.
        now = time.monotonic()
        self._has_saved = True
        n_intervals = max(1, _INTERVALS_PER_SAVE_SECOND * (now - start_time))
        self._next_save_time = now + MIN_INTERVAL_SECONDS * n_intervals

    def remove(self) -> None:
        """Delete the file, if it exists."""
        if self._path is not None:
            self._path.unlink(missing_ok=True)


@contextmanager
def open_checkpoint(source: Checkpoint | str | os.PathLike[str] | None) -> Iterator[Checkpoint]:
    """Yield a checkpoint. Delete its file on success, unless `source` is a `Checkpoint`."""
    checkpoint = source if isinstance(source, Checkpoint) else Checkpoint(source)
    yield checkpoint
    if checkpoint is not source:
        checkpoint.remove()


def compute_checkpoint_key(
    estimator: object, corpus: Corpus, totals: CorpusTotals, initial_arrays: list[Array]
) -> str:
    """Compute a hex digest of a fit's inputs. It is random unless `random_state` is an integer.

    The sample and `totals` represent the documents, so that a large corpus is not read again.
    `initial_arrays` has the seeds, or the previous model in an update.
    """
    settings = get_parameters(estimator)
    for name in _IGNORED_PARAMETERS:
        settings.pop(name, None)
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = os.urandom(8)
    metadata = __version__, type(estimator), settings, totals.n_docs, totals.n_entries
    digest = hashlib.sha256(repr(metadata).encode())

    sample = to_sparse(corpus.sample.matrix)
    indptr, indices = sample.indptr.astype(np.int64), sample.indices.astype(np.int64)
    word_totals = totals.word_totals.astype(np.float32)
    for array in (word_totals, indptr, indices, sample.data, *initial_arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
