"""Byte sources for paths, glob patterns, directories, archives and standard input."""

import glob
import io
import os
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from xopen import xopen

from topicmix.errors import InputError, MissingInputError
from topicmix.execution.spill import get_temporary_directory
from topicmix.io.locations import Location, decode_file_name, encode_file_name
from topicmix.text import partitions

_MAX_IN_MEMORY_BYTES = 8 * 2**30  # decompressed, for a file that must be read whole
_MAX_COMPRESSION_RATIO = 200  # Text compresses about 4 to 1, and repetitive tables up to 50 to 1.
_RATIO_EXEMPT_BYTES = 2**26  # Any file may decompress to this size.
_MAX_PARTITIONS_PER_TASK = 4  # for a compressed file, which cannot be split among workers

_OFFICE_LOCK_PREFIX = "~$"  # of the lock file that Word or Excel keeps beside an open file
_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zst"}


class Source(NamedTuple):
    """A file on disk, an archive member, or a temporary copy of a pipe."""

    path: PurePath
    name: str  # for messages and ids: relative to the directory or archive, if there is one
    size: int
    open: Callable[[], IO[bytes]]
    is_shard: bool = False  # whether these are only some lines of a file
    chunk_bytes: int | None = None  # None means the partition size

    @property
    def is_compressed(self) -> bool:
        """Whether the path has a compression suffix."""
        return self.path.suffix.lower() in _COMPRESSION_SUFFIXES

    @property
    def fits_in_one_task(self) -> bool:
        """Whether one task can decompress the whole file in memory."""
        return self.size < _MAX_PARTITIONS_PER_TASK * partitions.MAX_PARTITION_BYTES

    @property
    def uncompressed_path(self) -> PurePath:
        """The path without any compression suffix."""
        return self.path.with_suffix("") if self.is_compressed else self.path

    def read(self) -> bytes:
        """Read the decompressed contents. Raise `InputError` above `_MAX_IN_MEMORY_BYTES`."""
        check_in_memory_size(self, self.size)
        data = io.BytesIO()
        for chunk, _ in self.iter_chunks():
            data.write(chunk)
            check_in_memory_size(self, data.tell())
        return data.getvalue()

    def iter_chunks(self) -> Iterator[tuple[bytes, bool]]:
        """Yield decompressed `(chunk, is_last)`. Chunks end at newlines, except in huge lines."""
        with (
            _wrap_decompression_errors(self.name),
            self.open() as raw_file,
            xopen(raw_file, "rb", threads=0) as file,
        ):
            chunk_bytes = self.chunk_bytes or partitions.MAX_PARTITION_BYTES
            n_bytes = 0
            lookahead = file.read(1)  # shows whether a chunk is the last
            while True:
                chunk = lookahead + file.read(chunk_bytes) + file.readline(chunk_bytes)
                _check_compression_ratio(self, n_bytes := n_bytes + len(chunk))
                lookahead = file.read(1)
                yield chunk, not lookahead
                if not lookahead:
                    return


def find_sources(input_path: str | PathLike[str]) -> tuple[list[Source], bool]:
    """Expand a file, directory, glob pattern, zip archive or "-" into sources, sorted by name.

    The flag tells whether they are the contents of a directory or an archive.
    """
    if input_path == "-":
        return [_make_stream_source(sys.stdin.buffer, "standard input")], False
    location = Location.from_argument(input_path)
    path = location.path
    if location.pattern:
        pattern = encode_file_name(location.pattern)
        matches = sorted(map(Path, glob.glob(pattern, root_dir=path, recursive=True)))
        matched_sources = [
            make_file_source(path / match, str(location.original_path / match))
            for match in matches
            if (path / match).is_file() and not match.name.startswith(_OFFICE_LOCK_PREFIX)
        ]
        if not matched_sources:
            raise MissingInputError(f"There is no file or directory {input_path}.")
        return matched_sources, False
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        sources = [make_file_source(file, file.relative_to(path).as_posix()) for file in files]
        return _drop_hidden_files(sources), True
    if not path.exists():
        raise MissingInputError(f"There is no file or directory {input_path}.")
    source = make_file_source(path, location.original_path)
    if not is_archive(path):
        return [source], False
    archive = open_zip_archive(source)
    sources = [
        Source(PurePath(info.filename), info.filename, info.file_size, partial(archive.open, info))
        for info in archive.infolist()
        if not info.is_dir()
    ]
    return _drop_hidden_files(sources), True


def make_file_source(input_path: str | PathLike[str], name: str) -> Source:
    """Make the source for a file or named pipe. `name` appears in messages."""
    path, name = Path(input_path).absolute(), decode_file_name(name)
    if path.is_file():
        return Source(path, name, path.stat().st_size, lambda: path.open("rb"))
    if not path.exists():
        raise InputError(f"There is no file {name}.")
    with path.open("rb") as pipe:
        return _make_stream_source(pipe, name)


def is_archive(path: PurePath) -> bool:
    """Return whether `path` names a zip archive, which is read as a directory."""
    return path.suffix.lower() == ".zip"


def open_zip_archive(source: Source, data: bytes | None = None) -> zipfile.ZipFile:
    """Open a zip file, from `data` if it is in memory, and check the decompression limits."""
    with _wrap_decompression_errors(source.name):
        archive = zipfile.ZipFile(Path(source.path) if data is None else io.BytesIO(data))
    n_bytes = sum(member.file_size for member in archive.infolist())
    _check_compression_ratio(source, n_bytes)
    if data is not None:
        check_in_memory_size(source, n_bytes)
    return archive


def check_in_memory_size(source: Source, n_bytes: int) -> None:
    """Raise `InputError` if `n_bytes` of `source` exceeds `_MAX_IN_MEMORY_BYTES`."""
    if n_bytes > _MAX_IN_MEMORY_BYTES:
        raise InputError(
            f"{source.name} exceeds the limit of {_MAX_IN_MEMORY_BYTES >> 30} GB for a file that "
            "is read whole. Parquet, JSON Lines and CSV files can be larger."
        )


def _check_compression_ratio(source: Source, n_bytes: int) -> None:
    if n_bytes > max(_RATIO_EXEMPT_BYTES, _MAX_COMPRESSION_RATIO * source.size):
        raise InputError(
            f"{source.name} decompresses from {source.size:,} bytes to over the limit of "
            f"{_MAX_COMPRESSION_RATIO} times that. If it is genuine, decompress it first."
        )


@contextmanager
def _wrap_decompression_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Each compression library has different exception classes.
        raise InputError(f"{source_name} is damaged or truncated: {error}") from error


def _make_stream_source(stream: IO[bytes], name: str) -> Source:
    """Copy a stream to a temporary file, because a pipe cannot be read twice."""
    temporary_file = tempfile.TemporaryFile(dir=get_temporary_directory())  # noqa: SIM115

    def open_copy() -> IO[bytes]:
        os.lseek(temporary_file.fileno(), 0, os.SEEK_SET)
        return os.fdopen(os.dup(temporary_file.fileno()), "rb")

    weakref.finalize(open_copy, temporary_file.close)
    while chunk := stream.read(2**20):
        temporary_file.write(chunk)
        check_in_memory_size(Source(PurePath(name), name, 0, open_copy), temporary_file.tell())
    temporary_file.flush()
    return Source(PurePath(name), name, temporary_file.tell(), open_copy)


def _drop_hidden_files(sources: list[Source]) -> list[Source]:
    """Drop hidden files and editors' lock files, and sort the others by name."""
    hidden_prefixes = ".", "__MACOSX", _OFFICE_LOCK_PREFIX
    return [
        source
        for source in sorted(sources, key=lambda source: source.name)
        if not any(part.startswith(hidden_prefixes) for part in PurePath(source.name).parts)
    ]
