"""Values spilled to an anonymous temporary file, which is deleted with them or with the process."""

import io
import mmap
import os
import pickle
import sys
import tempfile
import weakref
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.executor import Deferred

_ALIGNMENT = 64  # Each array starts at a multiple of this, as it would in memory.
_MIN_MAPPED_BYTES = 2**20  # A larger value is memory-mapped, so only the accessed pages are read.
_MAX_OPEN_MAPS = 64  # Each map holds a file descriptor.
_open_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def get_temporary_directory() -> str:
    """Choose the directory for spill files. Prefer /var/tmp, because /tmp is often in memory."""
    is_unset = "TMPDIR" not in os.environ
    return "/var/tmp" if is_unset and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


class SpillFile:
    """An append-only temporary file, which is created on the first write."""

    def __init__(self) -> None:
        self._file: io.FileIO | None = None
        self._lock = Lock()

    def write(self, value: object) -> Deferred:
        """Append a value. This is thread-safe."""
        arrays: list[pickle.PickleBuffer] = []
        header = io.BytesIO()
        _Pickler(header, 5, buffer_callback=arrays.append).dump(value)
        buffers = [header.getbuffer(), *(array.raw() for array in arrays)]
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0, dir=get_temporary_directory())  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                start = self._file.seek(0, os.SEEK_END)
                for buffer in buffers:
                    if len(buffer):
                        self._file.seek(_align_offset(self._file.tell()))
                    while len(buffer):  # an unbuffered write may be partial
                        buffer = buffer[self._file.write(buffer) :]
        except OSError as error:
            cause = f"{error.strerror}, for temporary files. Free space, or set TMPDIR"
            raise OSError(error.errno, cause, get_temporary_directory()) from None
        return _SpilledValue(self, start, [len(buffer) for buffer in buffers])

    def read(self, start: int, sizes: list[int]) -> Any:
        """Read the value whose buffers start at offset `start` and have the given `sizes`."""
        spans, end = [], start
        for size in sizes:
            spans.append((_align_offset(end), size))
            end = _align_offset(end) + size if size else end
        base = start - start % _ALIGNMENT
        data = self._read_bytes(base, end)
        header, *arrays = (data[offset - base : offset - base + size] for offset, size in spans)
        return pickle.loads(header.data, buffers=arrays)

    def _read_bytes(self, start: int, end: int) -> Array:
        """Read a byte range. The result is writable, and changes to it do not reach the file."""
        assert self._file is not None  # the value was written, which created the file
        with self._lock:
            if end - start < _MIN_MAPPED_BYTES or len(_open_maps) >= _MAX_OPEN_MAPS:
                self._file.seek(start)
                return np.fromfile(self._file, np.uint8, end - start)
            base = start - start % mmap.ALLOCATIONGRANULARITY
            descriptor = self._file.fileno()
            mapped = mmap.mmap(descriptor, end - base, access=mmap.ACCESS_COPY, offset=base)
        _open_maps.add(mapped)
        return np.frombuffer(mapped, np.uint8, offset=start - base)


def _align_offset(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle string columns as Arrow, which Polars loads without copying or validating."""
        polars = sys.modules.get("polars")
        if polars and type(value) is polars.Series and value.dtype == polars.String:
            return polars.Series, (value.name, value.to_arrow())
        return NotImplemented


@dataclass(eq=False)
class _SpilledValue(Deferred):
    file: SpillFile
    start: int
    sizes: list[int]

    def get(self) -> Any:
        return self.file.read(self.start, self.sizes)
