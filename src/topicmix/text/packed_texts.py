"""Packed texts: `data` is their concatenated UTF-8 (uint8), and `ends` has their end offsets."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

import numpy as np

from topicmix.arrays import Array


def pack_texts(texts: list[str]) -> tuple[Array, Array]:
    """Encode `texts` as the `(data, ends)` arrays that the kernels take."""
    encoded = [text.encode() for text in texts]
    ends = np.array([*accumulate(map(len, encoded))], np.int64)
    return np.frombuffer(b"".join(encoded), np.uint8), ends


def decode_rows(data: Array, ends: Array, rows: list[int]) -> Iterator[str]:
    """Yield the texts of `rows`."""
    view, (starts, stops) = data.data, get_row_spans(ends, rows)
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        yield str(view[start:stop], "utf-8")


def replace_rows(
    data: Array, ends: Array, texts: Mapping[int, bytes | memoryview]
) -> tuple[Array, Array]:
    """Return `(data, ends)` with the rows in `texts` replaced. The keys of `texts` must ascend."""
    if not texts:
        return data, ends
    rows = list(texts)
    starts, stops = get_row_spans(ends, rows)
    pieces: list[bytes | memoryview] = []
    view, offset = data.data, 0
    for start, stop, text in zip(starts.tolist(), stops.tolist(), texts.values(), strict=True):
        pieces += [view[offset:start], text]
        offset = stop
    lengths = np.diff(ends, prepend=0)
    lengths[rows] = [len(text) for text in texts.values()]
    return np.frombuffer(b"".join([*pieces, view[offset:]]), np.uint8), lengths.cumsum()


def get_row_spans(ends: Array, rows: list[int]) -> tuple[Array, Array]:
    """Return the start and end offsets of `rows`."""
    return np.concatenate([[0], ends[:-1]])[rows], ends[rows]
