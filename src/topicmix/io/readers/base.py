"""The classes that define a file format, and helpers that readers share."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl
import scipy.sparse as sp

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.encoding import TextChunks, decode_source
from topicmix.io.sources import Source
from topicmix.text import partitions
from topicmix.text.documents import to_string_series

MAX_ROWS = 100_000_000  # in one Parquet or count file
BASE_ROW_LIMIT = 1_000_000  # rows that a file of any size may declare

_OPENING_FENCE_PATTERN = re.compile(r"\A\s*(?:`{3,}|~{3,}) ?[\w-]*[ \t]*\n")
_CLOSING_FENCE_PATTERN = re.compile(r"`{3,}|~{3,}")

# Reads a file, or a shard of one, as a table for each partition of its rows.
TableReader = Callable[[Source, ReadSettings], Iterable[TextTable]]
TextParser = Callable[[TextChunks, Source, ReadSettings], Iterable[TextTable]]
Record = dict[str, str]  # the cells of one row, by column name


class EmptyFileError(InputError):
    """A table file has no rows."""


@dataclass(frozen=True, kw_only=True)
class Format:
    """How a file format is named and detected.

    `--format` accepts `name` and `aliases`. `suffixes` are lowercase, with the dot.
    `file_name_pattern` must match the whole file name. `detect` gets the start of the text, for
    files whose names match no format. `single_file_only` skips it for one of several documents, if
    it could match ordinary prose.
    """

    name: str
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    file_name_pattern: str | None = None
    detect: Callable[[str], bool] | None = None
    single_file_only: bool = False


@dataclass(frozen=True, kw_only=True)
class TableFormat(Format):
    """A format with one document per row.

    `make_shards` splits an uncompressed file on disk into readers for workers. If it returns none,
    the client calls `read`.
    """

    read: TableReader
    make_shards: Callable[[Source], list[TableReader]] | None = None


@dataclass(frozen=True)
class Document:
    """The text and other fields of a file that is one document."""

    text: str
    columns: Record = field(default_factory=dict)
    encoding: str = ""
    n_replaced: int = 0  # invalid bytes
    skipped_counts: Counter[str] = field(default_factory=Counter)  # by kind, such as "attachments"
    turns: list[Record] = field(default_factory=list)  # of a transcript; each is a row


class NoTextError(Exception):
    """A document has no extractable text. The message is the cause, such as "encrypted"."""


@dataclass(frozen=True, kw_only=True)
class DocumentFormat(Format):
    """A format with one document per file. `read` may raise `NoTextError`."""

    read: Callable[[Source, ReadSettings], Document]
    is_mostly_text: bool = True  # False if images and fonts can dominate the file size
    has_turns: bool = False  # whether `Document.turns` are the rows


@dataclass(frozen=True, kw_only=True)
class CountFormat(Format):
    """A format for document-word counts.

    `read(source, vocab_size, notes)` yields a matrix per partition, and may append to `notes`.
    `vocab_size` is None without a vocabulary file.
    """

    read: Callable[[Source, int | None, list[str]], Iterator[sp.spmatrix]]
    declares_n_words: bool = True
    may_be_transposed: bool = False


@dataclass(frozen=True, kw_only=True)
class UnsupportedFormat(Format):
    """A format that is detected only to reject it. `name` completes "{file} is ..."."""

    advice: str

    def make_error(self, source: Source) -> InputError:
        """Make the error that explains why `source` is not read."""
        message = f"{source.name} is {self.name}, which topicmix does not read. {self.advice}."
        if source.uncompressed_path.suffix.lower() not in self.suffixes:
            message += " If each line really is a document, give --format lines."
        return InputError(message)


def read_decoded(parse: TextParser, source: Source, settings: ReadSettings) -> Iterator[TextTable]:
    """Decode a text file for `parse`, and add the encoding to each table's notes.

    `partial(read_decoded, parse)` is a `TableReader`.
    """
    chunks = decode_source(source, settings.encoding)
    if not settings.legacy_detection:
        chunks = _strip_fences(chunks)
    latest_chunk = next(chunks)
    if latest_chunk.is_last and not latest_chunk.text.strip() and not source.is_shard:
        raise EmptyFileError(f"{source.name} is empty.")

    def iter_tracked_chunks() -> TextChunks:
        nonlocal latest_chunk
        for chunk in chain([latest_chunk], chunks):
            latest_chunk = chunk
            yield chunk

    for table in parse(iter_tracked_chunks(), source, settings):
        encoding = latest_chunk.encoding
        if not settings.encoding and not encoding.lower().startswith(("utf", "ascii")):
            encoding += " (a guess: if accents look wrong, set --encoding)"
        yield replace(table, notes=[encoding, *table.notes], n_replaced=latest_chunk.n_replaced)


def strip_opening_fence(text: str) -> str:
    """Remove a first line that opens a Markdown code block, as in a table copied from a chat."""
    match = _OPENING_FENCE_PATTERN.match(text)
    return text[match.end() :] if match else text


def _strip_fences(chunks: TextChunks) -> TextChunks:
    for index, chunk in enumerate(chunks):
        text = chunk.text if index else strip_opening_fence(chunk.text)
        if chunk.is_last and text[-100:].rstrip().endswith(("```", "~~~")):
            body, newline, last_line = text.rstrip().rpartition("\n")
            text = body + newline if _CLOSING_FENCE_PATTERN.fullmatch(last_line.strip()) else text
        yield chunk._replace(text=text)


def convert_records_to_tables(
    records: Iterable[Record], get_notes: Callable[[], list[str]]
) -> Iterator[TextTable]:
    """Group records into one table per partition, with missing cells blank.

    At least one table is yielded. The last has the final notes, and may have no rows.
    """
    pending: list[Record] = []
    n_characters = 0
    for record in records:
        pending.append(record)
        n_characters += sum(map(len, record.values()))
        if n_characters > partitions.MAX_PARTITION_BYTES:
            yield _build_table(pending, get_notes())
            pending, n_characters = [], 0
    yield _build_table(pending, get_notes())


def _build_table(records: list[Record], notes: list[str]) -> TextTable:
    def get_column(name: str) -> pl.Series:
        return to_string_series([record.get(name, "") for record in records])

    names = list(dict.fromkeys(chain.from_iterable(records)))
    return TextTable(names, len(records), get_column, notes, has_dynamic_columns=True)


def describe_skipped_items(skipped_counts: Counter[str]) -> list[str]:
    """Return a note for each kind of item with a nonzero count."""
    return [f"{kind} not read: {count:,}" for kind, count in skipped_counts.items() if count]


def get_first_lines(prefix: str, max_lines: int = 50) -> list[str]:
    """Return the nonblank lines among the first `max_lines` of `prefix`, without line endings."""
    return [line for line in prefix.split("\n", max_lines)[:max_lines] if line.strip()]
