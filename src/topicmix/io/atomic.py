"""Atomic file writes through a temporary staging directory."""

import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock

from topicmix.errors import InputError

_STAGING_PREFIX = ".topicmix-"
_PART_NAME_PATTERN = re.compile(r"part-\d{6}\.\w+")
_LOCK_GRACE_SECONDS = 60  # far longer than a live process takes to lock its temporary directory


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose files move into `directory` if the block raises no error.

    Each file is replaced atomically and keeps its permissions. `directory` is created if necessary.
    To replace several files together, use `ResultsDirectory`.
    """
    parent = find_writable_parent(directory).absolute()
    remove_stale_staging_directories(parent)
    temporary_directory = parent / f"{_STAGING_PREFIX}{secrets.token_hex(6)}"
    staging_directory = temporary_directory / "new"
    with remap_error_paths(directory, temporary_directory=temporary_directory):
        make_private_directory(temporary_directory)
        try:
            with make_file_lock(temporary_directory / "lock"):
                staging_directory.mkdir()
                yield staging_directory
                flush_files(staging_directory)
                for path in sorted(staging_directory.iterdir()):
                    _replace_target(path, directory / path.name, temporary_directory / "old")
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def make_file_lock(path: Path) -> BaseFileLock:
    """Return a lock on `path`. Without `flock`, as on some network drives, the file is the lock."""
    if sys.platform != "win32":
        import fcntl

        with tempfile.TemporaryFile(dir=path.parent) as probe:
            try:
                fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:  # ENOSYS, ENOLCK or EOPNOTSUPP, depending on the file system
                return SoftFileLock(path)
    return FileLock(path)


def write_text(text: str, path: Path) -> None:
    """Write a UTF-8 file atomically."""
    with stage_files(path.parent) as staging_directory:
        (staging_directory / path.name).write_text(text, "utf-8", "replace")


def find_writable_parent(directory: Path) -> Path:
    """Return `directory` or its nearest existing ancestor, so that a failed write creates none."""
    parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{parent} is not a writable directory. Choose another output path.")
    return parent


def make_private_directory(path: Path) -> None:
    """Create a directory without group or other permissions.

    Files from `tempfile.mkdtemp` would stay private on Windows after they are moved out. These
    inherit the parent directory's permissions.
    """
    path.mkdir()
    with suppress(OSError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)


def flush_files(directory: Path) -> None:
    """Fsync every file under `directory`, so that a power failure cannot truncate it."""
    for file in filter(Path.is_file, directory.rglob("*")):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


def copy_permissions(source: Path, target: Path) -> None:
    """Copy the mode and group of `source` to `target`, each a file or a directory of parts."""
    source_stat = source.stat()
    mode = stat.S_IMODE(source_stat.st_mode)
    if source.is_dir():
        directory_mode = mode
        file_mode = mode & 0o666
        for part in source.iterdir():
            file_mode &= part.stat().st_mode
    else:
        file_mode = mode
        directory_mode = mode | (mode & 0o444) >> 2 | 0o700  # read implies execute
    for path in (*target.glob("*"), target):
        with suppress(OSError, AttributeError):  # not a member of the group, or on Windows
            os.chown(path, -1, source_stat.st_gid)
        with suppress(OSError):  # some file systems have no modes
            path.chmod(directory_mode if path.is_dir() else file_mode)


def check_no_overwrite(
    output_path: Path,
    files: Iterable[Path],
    description: str = "an input, and would be overwritten",
) -> None:
    """Raise `InputError` if `output_path` is one of `files`, or the directory that contains one.

    `description` completes the message "{output_path} is ...".
    """
    protected_paths = (path for file in files for path in (file, file.parent) if path.exists())
    if output_path.exists() and any(map(output_path.samefile, protected_paths)):
        raise InputError(f"{output_path} is {description}. Choose another output.")


def is_partitioned_table(path: Path) -> bool:
    """Return whether `path` is a directory that contains only the part files of a table."""
    names = os.listdir(path) if path.is_dir() else []
    return bool(names) and all(map(_PART_NAME_PATTERN.fullmatch, names))


def check_not_open(path: Path) -> None:
    """Raise `InputError` if another program, such as Excel, has locked the existing file `path`."""
    try:
        os.replace(path, path)  # This changes nothing, but Windows refuses it for an open file.
    except PermissionError:
        raise InputError(
            f"{path} cannot be replaced. If it is open in another program, close it and try again."
        ) from None


@contextmanager
def remap_error_paths(directory: Path, temporary_directory: Path) -> Iterator[None]:
    """Re-raise an `OSError` about `temporary_directory` with the destination as its file name."""
    try:
        yield
    except OSError as error:
        path = Path(str(error.filename)).absolute()
        if error.filename is not None and not path.is_relative_to(temporary_directory.absolute()):
            raise
        reported_path = error.filename2 or directory.absolute()
        raise OSError(error.errno, error.strerror or str(error), str(reported_path)) from None


def remove_stale_staging_directories(directory: Path) -> None:
    """Remove the staging directories that killed processes left in `directory`."""
    for temporary_directory in directory.glob(f"{_STAGING_PREFIX}*"):
        # A live process holds the lock before it creates "new". A lock timeout is an OSError.
        with suppress(OSError):
            age_seconds = time.time() - temporary_directory.stat().st_mtime
            if (temporary_directory / "new").exists() or age_seconds > _LOCK_GRACE_SECONDS:
                with make_file_lock(temporary_directory / "lock").acquire(timeout=0):
                    shutil.rmtree(temporary_directory / "new", ignore_errors=True)
                shutil.rmtree(temporary_directory)


def _replace_target(staged_path: Path, target: Path, backup_path: Path) -> None:
    if target.is_dir() and not is_partitioned_table(target):
        raise InputError(f"{target} is a directory, so a file cannot be written there.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        check_not_open(target)
        copy_permissions(target, staged_path)
        if target.is_dir() or staged_path.is_dir():  # Only a file can replace a file in one step.
            target.replace(backup_path)
    staged_path.replace(target)
