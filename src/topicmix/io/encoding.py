"""Character encodings: detection with chardet, and incremental decoding into chunks of text."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from topicmix.errors import InputError
from topicmix.io.sources import Source, check_in_memory_size, make_file_source

# Web encodings, and the ISO, DOS and Mac ones that office software still exports. Others, such as
# EBCDIC, cause false matches in text with few non-ASCII bytes, so they need --encoding.
_DETECTED_ENCODINGS = """
    ascii utf-8 utf-16 utf-16-be utf-16-le utf-32 utf-32-be utf-32-le
    cp874 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 koi8-r koi8-u
    big5hkscs gb18030 cp949 euc_kr cp932 shift_jis_2004 euc_jis_2004
    iso2022_jp_2 iso2022_jp_2004 iso2022_jp_ext
    iso8859-1 iso8859-2 iso8859-5 iso8859-7 iso8859-15 cp850 cp866 mac-roman
""".split()
_BLOCK_BYTES = 1024  # a multiple of 4, so that UTF-16 and UTF-32 stay aligned
_PREFIX_BYTES = 2**16  # enough lines to show a file's format
# Until this many non-ASCII bytes are seen, a chunk with more than all before it is detected again.
_MIN_EVIDENCE_BYTES = 100
_MAX_INVALID_BYTES = 5  # tolerated in any chunk
_CHARACTERS_PER_INVALID_BYTE = 10  # One more is tolerated per this many valid non-ASCII characters.
_MALLET_MAGIC_BYTES = b"\xac\xed\x00\x05"  # the start of a serialized Java object

# No valid text has a lone surrogate, so it can stand for each invalid byte until they are counted.
_INVALID_BYTE_MARKER = "\udc00"


def _mark_invalid_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _INVALID_BYTE_MARKER * (error.end - error.start), error.end


codecs.register_error("topicmix.mark", _mark_invalid_bytes)


class TextChunk(NamedTuple):
    """Whole lines of a decoded file."""

    text: str  # with "\n" for every kind of line end
    is_last: bool
    encoding: str  # "ASCII" until a chunk is not
    n_replaced: int  # invalid bytes in the file so far


TextChunks = Iterator[TextChunk]


def read_text(path: Path) -> str:
    """Read a whole text file, such as a stop word list, detecting its encoding."""
    return decode_whole_source(make_file_source(path, str(path)), None).text


def decode_whole_source(source: Source, encoding: str | None) -> TextChunk:
    """Decode a file as one chunk. `encoding=None` detects it."""
    return join_text_chunks(source, decode_source(source, encoding))


def decode_source(source: Source, encoding: str | None) -> Iterator[TextChunk]:
    """Decode a file in chunks, replacing invalid bytes with U+FFFD. `encoding=None` detects it.

    Yields at least one chunk. The last chunk holds the last nonblank line.
    """
    newline_decoder = io.IncrementalNewlineDecoder(None, True)
    pending: list[str] = []
    n_lines = n_replaced = 0
    for marked_text, is_last, chunk_encoding in _iter_marked_chunks(source, encoding):
        text = newline_decoder.decode(marked_text, is_last)
        if _INVALID_BYTE_MARKER in text:
            _check_invalid_bytes(text, chunk_encoding, encoding is not None, source.name, n_lines)
            n_replaced += text.count(_INVALID_BYTE_MARKER)
            text = text.replace(_INVALID_BYTE_MARKER, "\ufffd")
        if not pending:
            text = text.removeprefix("\ufeff")
        if not is_last:
            n_lines += text.count("\n")
        split_index = len(text) if is_last else text.rstrip().rfind("\n") + 1
        if split_index or is_last:
            lines = "".join([*pending, text[:split_index]])
            yield TextChunk(lines, is_last, chunk_encoding, n_replaced)
            pending.clear()
        pending.append(text[split_index:])
        check_in_memory_size(source, sum(map(len, pending)))


def join_text_chunks(source: Source, chunks: Iterable[TextChunk]) -> TextChunk:
    """Join a file's chunks into one. Raise `InputError` above the in-memory size limit."""
    collected: list[TextChunk] = []
    for next_chunk in chunks:
        collected.append(next_chunk)
        check_in_memory_size(source, sum(len(chunk.text) for chunk in collected))
    return collected[-1]._replace(text="".join(chunk.text for chunk in collected))


def read_text_prefix(source: Source, encoding: str | None) -> str:
    """Decode a file's first lines for format detection. Errors give "", for the reader to raise."""
    try:
        data, _ = next(source._replace(chunk_bytes=_PREFIX_BYTES).iter_chunks())
        text = _create_decoder(encoding).decode(data) if encoding else decode_bytes(data)
    except (InputError, UnicodeError):
        return ""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_bytes(data: bytes, declared_encoding: str | None = None) -> str:
    """Decode `data` in `declared_encoding` if that is valid for it, else in the detected one."""
    if declared_encoding:
        with suppress(ValueError, LookupError):
            return data.decode(declared_encoding)
    return data.decode(detect_text_encoding(data), "replace")


def detect_text_encoding(data: bytes) -> str:
    """Detect the encoding of `data`. Binary data gives "utf-8" instead of an error."""
    try:
        return _detect_encoding(data, "")
    except InputError:
        return "utf-8"


def describe_replaced_bytes(n_replaced: int) -> list[str]:
    """Return a note with the count of replaced invalid bytes, or no note if it is 0."""
    if not n_replaced:
        return []
    return [f"{n_replaced:,} invalid {'byte' if n_replaced == 1 else 'bytes'} replaced"]


def _iter_marked_chunks(source: Source, encoding: str | None) -> Iterator[tuple[str, bool, str]]:
    """Yield (text, is_last, encoding), with `_INVALID_BYTE_MARKER` for each invalid byte."""
    chunk_encoding = encoding or "ASCII"
    decoder = _create_decoder(chunk_encoding)
    is_final, n_evidence_bytes = bool(encoding), 0
    for chunk_index, (data, is_last) in enumerate(source.iter_chunks()):
        if chunk_index == 0 and data.startswith(_MALLET_MAGIC_BYTES):
            raise InputError(
                f"{source.name} is in MALLET's binary format, which only MALLET reads. "
                "Give the text file or directory that it was imported from."
            )
        if not is_final and (chunk_index == 0 or not data.isascii()):
            n_non_ascii = len(data) - len(data.decode("ascii", "ignore"))
            if chunk_index == 0 or n_non_ascii > n_evidence_bytes:
                data = decoder.getstate()[0] + data
                chunk_encoding = _detect_encoding(data, source.name)
                decoder = _create_decoder(chunk_encoding)
            n_evidence_bytes += n_non_ascii
            is_unicode = chunk_encoding.lower().startswith("utf")
            is_final = is_unicode or n_evidence_bytes >= _MIN_EVIDENCE_BYTES
        try:
            yield decoder.decode(data, is_last), is_last, chunk_encoding
        except UnicodeError as error:  # such as UTF-16 without its byte-order mark
            message = f"{source.name} is not {chunk_encoding}: {error}. Set --encoding."
            raise InputError(message) from None


def _detect_encoding(data: bytes, source_name: str) -> str:
    """Detect the encoding with chardet, which reads 200 kB from the first non-ASCII block on."""
    import chardet

    offsets = range(0, len(data), _BLOCK_BYTES)
    start = next((i for i in offsets if not data[i : i + _BLOCK_BYTES].isascii()), 0)
    encoding = chardet.detect(
        data[start:],
        include_encodings=_DETECTED_ENCODINGS,
        prefer_superset=not data.isascii(),  # It would report ASCII as Windows-1252.
        empty_input_encoding="ascii",
    )["encoding"]
    if encoding is None:
        raise InputError(
            f"{source_name} is not text, or a format that topicmix reads. Export it as CSV."
        )
    if _is_mostly_utf8(data, encoding):
        return "utf-8"
    return "ASCII" if encoding == "ascii" else encoding


def _is_mostly_utf8(data: bytes, detected_encoding: str) -> bool:
    """Return whether a legacy `detected_encoding` is wrong, because `data` is mostly UTF-8.

    chardet rules UTF-8 out for one invalid byte, and has no option to tolerate it.
    """
    if detected_encoding.lower().startswith(("utf", "ascii")):
        return False
    text = data.decode("utf-8", "ignore")
    return _count_non_ascii(text) >= max(len(data) - len(text.encode()), 1)


def _check_invalid_bytes(
    text: str, encoding: str, is_explicit: bool, source_name: str, line_offset: int
) -> None:
    """Raise `InputError` if a chunk has too many invalid bytes for `encoding` to be right."""
    n_invalid = text.count(_INVALID_BYTE_MARKER)
    n_valid = _count_non_ascii(text) - n_invalid
    max_invalid = _MAX_INVALID_BYTES + n_valid // _CHARACTERS_PER_INVALID_BYTE
    if codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        advice = "Save the file again, as UTF-8"  # One extra byte shifts every later character.
    elif n_invalid > max(n_valid, _MAX_INVALID_BYTES):
        advice = "Name the file's actual encoding with --encoding, or save all of it as UTF-8"
    elif n_invalid > max_invalid and not is_explicit:
        advice = f"Save all of the file as UTF-8, or have them replaced with --encoding {encoding}"
    else:
        return
    line_number = line_offset + text.count("\n", 0, text.index(_INVALID_BYTE_MARKER)) + 1
    raise InputError(
        f"Line {line_number:,} of {source_name} is not valid {encoding}, in {n_invalid:,} bytes "
        f"from there on. {advice}."
    )


def _count_non_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # raises for binary codecs too
    except LookupError:
        raise InputError(f"There is no text encoding named {encoding!r}.") from None
    return codecs.getincrementaldecoder(encoding)("topicmix.mark")
