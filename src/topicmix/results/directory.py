"""`ResultsDirectory`: locking, and the atomic replacement of a fit's output files."""

import dataclasses
import stat
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from topicmix.errors import InputError
from topicmix.io import atomic, transaction
from topicmix.io.manifest import (
    MANIFEST_FILENAME,
    MODEL_FILENAME,
    Manifest,
    compute_digest,
    is_unmodified_result,
    parse_manifest,
)

_BACKGROUND_FLUSH_MIN_BYTES = 2**26  # Smaller results flush too quickly to gain from a thread.


class ResultsDirectory:
    """A directory, which need not exist yet, for a model with its tables and report.

    It replaces only files that topicmix wrote, and all of them together. New files are as private
    as the results in `permissions_from`.
    """

    def __init__(self, path: Path, permissions_from: "ResultsDirectory | None" = None) -> None:
        self.path = path
        self.is_model_replaceable = False  # Set it to edit a model that no manifest lists.
        has_results = permissions_from and permissions_from.read_manifest()
        self._permissions_from = permissions_from if has_results else None

    @staticmethod
    def from_model_path(model_path: Path) -> "ResultsDirectory":
        """Return the directory of a model, given its file or the directory itself."""
        return ResultsDirectory(model_path if model_path.is_dir() else model_path.parent)

    def read_manifest(self) -> Manifest | None:
        """Read the manifest, or return None if no command wrote results here."""
        file = self.path / MANIFEST_FILENAME

        def read_file() -> Manifest | None:
            return parse_manifest(file.read_bytes(), self.path) if file.is_file() else None

        return transaction.read_consistently(self.path, read_file)

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Create the directory and hold its lock. An error removes new directories if empty."""
        atomic.find_writable_parent(self.path)
        new_directories = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            if new_directories and self._permissions_from:
                _restrict_permissions(self.path, self._permissions_from.path)
            with transaction.lock_directory(self.path):
                transaction.clean_up_swap(self.path)
                atomic.remove_stale_staging_directories(self.path)
                yield
        except BaseException:
            with suppress(OSError):  # The directory may hold a checkpoint, for example.
                for path in new_directories:
                    path.rmdir()
            raise

    def check_replaceable(self, names: Collection[str], input_paths: Collection[Path] = ()) -> None:
        """Raise `InputError` if writing `names` would fail or replace an input or a user's file."""
        manifest = self.read_manifest()
        old_names = manifest.files if manifest else ()
        for name in {*names, *old_names}:
            atomic.check_no_overwrite(self.path / name, input_paths)
        for name in names:
            path = self.path / name
            if not path.exists():
                continue
            if not (
                (name == MODEL_FILENAME and self.is_model_replaceable)
                or (name == MANIFEST_FILENAME and manifest)
                or is_unmodified_result(path, manifest)
            ):
                cause = "is not a result of a fit in this directory"
                if name in old_names:
                    cause = "has changed since topicmix wrote it"
                raise InputError(
                    f"{path} {cause}, so it is not replaced. Move or remove it, or pass another -o."
                )
            atomic.check_not_open(path)

    @contextmanager
    def stage_results(
        self, manifest: Manifest | None, *, keep_existing: bool = False
    ) -> Iterator[Path]:
        """Yield a staging directory whose files replace the results if the block raises no error.

        Call it within `lock_for_writing`. The names and digests of the files are added to
        `manifest`, which is None only for a directory without one. With `keep_existing`, results
        that have no replacement stay.
        """
        work_directory = self.path / transaction.WORK_DIRECTORY_NAME
        with atomic.remap_error_paths(self.path, temporary_directory=work_directory):
            try:
                staging_directory = transaction.start_swap(self.path)
                yield staging_directory
                self._commit(staging_directory, manifest, keep_existing)
            finally:
                transaction.clean_up_swap(self.path)

    def _commit(self, staging: Path, manifest: Manifest | None, keep_existing: bool) -> None:
        old_manifest = self.read_manifest()
        old_files = old_manifest.files if old_manifest else {}
        new_names = sorted(path.name for path in staging.iterdir())
        if manifest:
            files = (old_files if keep_existing else {}) | _compute_digests(staging)
            manifest = dataclasses.replace(manifest, files=dict(sorted(files.items())))
            (staging / MANIFEST_FILENAME).write_text(manifest.to_json(self.path), "utf-8")
            new_names.append(MANIFEST_FILENAME)
        self.check_replaceable(new_names)  # A user may have saved a file during the fit.
        atomic.flush_files(staging)
        for name in new_names:
            self._copy_permissions(staging / name)

        # The manifest moves out first and in last, so that `read_consistently` detects the swap.
        old_names = [name for name in reversed(new_names) if (self.path / name).exists()]
        for name in () if keep_existing else old_files.keys() - new_names:
            if (self.path / name).exists() and is_unmodified_result(self.path / name, old_manifest):
                old_names.append(name)
        transaction.swap_files(self.path, old_names, new_names)

    def _copy_permissions(self, new_path: Path) -> None:
        """Give a new result the mode of the one that it replaces, even in another format."""
        old_paths = self._list_result_paths()
        if self._permissions_from:
            old_paths += self._permissions_from._list_result_paths()
        same_stem_paths = [path for path in old_paths if path.stem == new_path.stem]
        if (self.path / new_path.name).exists():
            atomic.copy_permissions(self.path / new_path.name, new_path)
        elif same_stem_paths:
            atomic.copy_permissions(same_stem_paths[0], new_path)
        elif old_paths:  # A new kind of table gets the most restrictive mode of the others.
            most_private_path = min(old_paths, key=lambda path: path.stat().st_mode & 0o066)
            atomic.copy_permissions(most_private_path, new_path)

    def _list_result_paths(self) -> list[Path]:
        manifest = self.read_manifest()
        names = [*manifest.files, MANIFEST_FILENAME] if manifest else []
        return [self.path / name for name in names if (self.path / name).exists()]


def _compute_digests(directory: Path) -> dict[str, str]:
    """Return each result's digest. Large results are flushed to disk concurrently."""
    n_bytes = sum(path.stat().st_size for path in directory.rglob("*"))
    is_large = n_bytes > _BACKGROUND_FLUSH_MIN_BYTES
    with ThreadPoolExecutor(1) as pool:
        flush_future = pool.submit(atomic.flush_files, directory) if is_large else None
        digests = {path.name: compute_digest(path) for path in directory.iterdir()}
    if flush_future:
        flush_future.result()  # `fsync` reports a failed write only once.
    return digests


def _restrict_permissions(directory: Path, reference_directory: Path) -> None:
    """Remove the group and other permissions that `reference_directory` does not grant."""
    denied_bits = ~reference_directory.stat().st_mode & 0o077
    with suppress(OSError):  # Some file systems have no modes.
        directory.chmod(stat.S_IMODE(directory.stat().st_mode) & ~denied_bits)
