"""A directory's write lock, the all-or-nothing replacement of its files, and consistent reads.

No file system renames several files atomically. So a swap writes a journal, moves every old file
out, moves every new file in, and then removes the journal. While the journal exists, this process
or the next can roll the swap back. The directory never holds an old file beside a new one.

Callers of the swap functions must hold the directory's lock.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import SoftFileLock, Timeout

from topicmix.errors import InputError
from topicmix.io.atomic import make_file_lock, make_private_directory, write_text
from topicmix.io.manifest import MANIFEST_FILENAME

Result = TypeVar("Result")

WORK_DIRECTORY_NAME = ".topicmix.work"
_OLD_DIRECTORY = Path(WORK_DIRECTORY_NAME, "old")
_NEW_DIRECTORY = Path(WORK_DIRECTORY_NAME, "new")
_LOCK_FILENAME = ".topicmix.lock"
_JOURNAL_FILENAME = ".topicmix.plan"  # the names of the new files, while they are being moved
_POLL_SECONDS = 0.02  # A swap is only a few renames.
_SOFT_LOCK_TIMEOUT = 0.2  # seconds: enough to reclaim the lock of a dead process, and to retry


class _DirectoryLockedError(InputError):
    """Another command holds the directory's lock."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock of an existing directory, or raise `InputError`. A dead process frees it."""
    path = directory / _LOCK_FILENAME
    lock = make_file_lock(path)
    is_soft = isinstance(lock, SoftFileLock)  # It creates and unlinks the file itself.
    with ExitStack() as stack:
        try:
            if is_soft:
                stack.enter_context(lock.acquire(_SOFT_LOCK_TIMEOUT))
                is_acquired = True
            else:
                path.touch()
                stat_before = path.stat()
                stack.enter_context(lock.acquire(timeout=0))
                # Each holder unlinks the file, and a lock on an unlinked file excludes no process.
                is_acquired = os.path.samestat(stat_before, path.stat())
        except (Timeout, FileNotFoundError):
            is_acquired = False
        if not is_acquired:
            # A soft lock of a process that was killed on another machine is never reclaimed.
            advice = f" If none is running, remove {path}." if is_soft else ""
            raise _DirectoryLockedError(
                f"Another topicmix command is writing to {directory}. Retry when it has finished."
                + advice
            )
        try:
            yield
        finally:
            if not is_soft:
                with suppress(OSError):  # On Windows, `FileLock` removes the file.
                    path.unlink()


def read_consistently(directory: Path, read_files: Callable[[], Result]) -> Result:
    """Call `read_files`, and retry if a swap replaced the files of `directory` meanwhile.

    Readers take no lock, so a long fit does not block them. `read_files` must have no side effects.
    """
    while True:
        _wait_for_swap(directory)
        stamp = _get_manifest_stamp(directory)
        try:
            result = read_files()
        except (InputError, OSError):
            if _is_unchanged(directory, stamp):
                raise
        else:
            if _is_unchanged(directory, stamp):
                return result


def start_swap(directory: Path) -> Path:
    """Create and return an empty staging directory for the new files."""
    make_private_directory(directory / WORK_DIRECTORY_NAME)
    (directory / _OLD_DIRECTORY).mkdir()
    (directory / _NEW_DIRECTORY).mkdir()
    return directory / _NEW_DIRECTORY


def swap_files(directory: Path, old_names: Sequence[str], new_names: Sequence[str]) -> None:
    """Move the old files out and the new ones in, in order. Always call `clean_up_swap` next."""
    write_text(json.dumps(new_names), directory / _JOURNAL_FILENAME)
    for name in old_names:
        (directory / name).replace(directory / _OLD_DIRECTORY / name)
    for name in new_names:
        (directory / _NEW_DIRECTORY / name).replace(directory / name)
    (directory / _JOURNAL_FILENAME).unlink()


def clean_up_swap(directory: Path) -> None:
    """Roll back an unfinished swap and remove the work directory. Safe to interrupt and rerun."""
    if (directory / _JOURNAL_FILENAME).exists():
        _revert_swap(directory)
        (directory / _JOURNAL_FILENAME).unlink()
    if (directory / WORK_DIRECTORY_NAME).exists():
        shutil.rmtree(directory / WORK_DIRECTORY_NAME)


def _wait_for_swap(directory: Path) -> None:
    """Wait for a running swap to finish, or roll back one whose process was killed."""
    while (directory / _JOURNAL_FILENAME).exists():
        try:
            with lock_directory(directory):
                clean_up_swap(directory)
        except _DirectoryLockedError:
            time.sleep(_POLL_SECONDS)


def _get_manifest_stamp(directory: Path) -> tuple[int, int] | None:
    try:
        file_stat = (directory / MANIFEST_FILENAME).stat()
    except OSError:
        return None
    return file_stat.st_ino, file_stat.st_ctime_ns


def _is_unchanged(directory: Path, stamp: tuple[int, int] | None) -> bool:
    return not (directory / _JOURNAL_FILENAME).exists() and _get_manifest_stamp(directory) == stamp


def _revert_swap(directory: Path) -> None:
    journal = directory / _JOURNAL_FILENAME
    try:
        names = [Path(name).name for name in json.loads(journal.read_bytes())]
    except (ValueError, TypeError):
        raise InputError(f"{journal} is damaged. Write the results to a new directory.") from None
    for name in names:
        if not (directory / _NEW_DIRECTORY / name).exists() and (directory / name).exists():
            (directory / name).replace(directory / _NEW_DIRECTORY / name)
    for file in (directory / _OLD_DIRECTORY).iterdir():
        if (directory / file.name).exists():
            raise InputError(
                f"Cannot roll back an interrupted write to {directory}, because "
                f"{directory / file.name} was created since. Move that file away, and retry."
            )
        file.replace(directory / file.name)
