"""CSV and TSV: separator detection, and row parsing that tolerates invalid quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.encoding import TextChunks
from topicmix.io.headers import RowPartition, convert_rows_to_tables, is_column_name
from topicmix.io.readers.base import TableFormat, get_first_lines, read_decoded
from topicmix.io.readers.plain_text import MALLET_COLUMNS, is_mallet_table
from topicmix.io.sources import Source
from topicmix.text.documents import MAX_DOCUMENT_BYTES

if TYPE_CHECKING:
    from _csv import Reader

Lines = list[str]
Rows = list[tuple[str, ...]]

_SEPARATORS = ",;\t|"
_EXCEL_SEPARATOR_PATTERN = re.compile(r'"?sep=(.)"?\n')
_ROW_NAME_PATTERN = re.compile(r"[^\s\d]*\d\S*")  # such as 1, text1 or 1789-Washington
_SAMPLE_CHARACTERS = 50_000  # for detecting the separator
_SAMPLE_ROWS = 1000  # for detecting a single column
_MIN_REGULAR_ROW_SHARE = 0.7  # of rows with the same width, allowing for titles and notes
_MIN_PROSE_SPACE_SHARE = 0.9  # of commas in prose that precede a space, allowing for numbers


def _parse_csv(chunks: TextChunks, source: Source, settings: ReadSettings) -> Iterator[TextTable]:
    partitions = _iter_row_partitions(chunks, source.name)
    tables = convert_rows_to_tables(partitions, source.name, settings)
    first_table = next(tables)
    has_numeric_names = any(name.isdigit() for name in settings.requested_columns)
    has_csv_suffix = source.uncompressed_path.suffix.lower() == ".csv"
    is_mallet = not has_csv_suffix and not has_numeric_names and is_mallet_table(first_table)
    for table in chain([first_table], tables):
        if is_mallet:
            frame = table.frame.rename(dict(zip("123", MALLET_COLUMNS, strict=True)), strict=False)
            table = TextTable.from_frame(frame, ", ".join(MALLET_COLUMNS), *table.notes[1:])
        yield table


def _iter_row_partitions(chunks: TextChunks, source_name: str) -> Iterator[RowPartition]:
    separator, is_single_column, remainder, n_lines, n_rows = "", None, "", 0, 0
    for chunk in chunks:
        text, is_last = chunk.text, chunk.is_last
        if not separator and (hint := _EXCEL_SEPARATOR_PATTERN.match(text)):
            text, separator = text[hint.end() :], hint[1]
        elif not separator:
            sample = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1] or text
            separator = _detect_separator(sample)
            if _has_unnamed_index(sample, separator):
                text = separator + text
        text, is_final = remainder + text, is_last or len(remainder) > MAX_DOCUMENT_BYTES
        split_rows = partial(_split_rows, text, separator, source_name, is_final, n_lines)
        rows, remainder = split_rows(skip_spaces=not is_single_column)
        if is_single_column is None:
            is_single_column = _is_single_column(rows, text, separator)
            if is_single_column:  # Parse again, keeping the spaces after commas.
                rows, remainder = split_rows(skip_spaces=False)
        if is_single_column:
            rows = [(separator.join(row),) for row in rows]
        n_lines += text.count("\n") - remainder.count("\n") + (not text.endswith("\n"))
        n_rows += len(rows)
        notes = [f"{n_lines:,} lines, with line breaks within quotes"] if n_lines > n_rows else []
        yield rows, is_last, notes


def _detect_separator(sample: str) -> str:
    """Return the separator that gives the most regular row widths."""
    from clevercsv.detect_pattern import pattern_score  # slow to import
    from clevercsv.dialect import SimpleDialect

    return max(_SEPARATORS, key=lambda sep: pattern_score(sample, SimpleDialect(sep, '"', "")))


def _has_unnamed_index(sample: str, separator: str) -> bool:
    """R's `write.table` numbers or names its rows in a first column that the header leaves out."""
    if separator != "\t" and not sample.startswith('"'):
        return False  # Without quotes, such rows may only have a comma in every text.
    rows, _, _ = _parse_strict_rows(sample.split("\n")[:-1], separator, skip_spaces=False)
    header, *body = [row for row in rows if row] or [()]
    width = len(header) + 1
    are_wider = all(len(row) == width and _ROW_NAME_PATTERN.fullmatch(row[0]) for row in body)
    return len(header) > 1 and len(body) > 1 and are_wider and any(row[-1] for row in body)


def _is_single_column(rows: Rows, text: str, separator: str) -> bool:
    """Detect a single column of prose with unquoted commas, unlike a title above a table."""
    rows, sample = [row for row in rows[:_SAMPLE_ROWS] if row], text[:_SAMPLE_CHARACTERS]
    if not rows:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_ragged = count < _MIN_REGULAR_ROW_SHARE * len(rows)
    is_prose = sample.count(separator + " ") > _MIN_PROSE_SPACE_SHARE * sample.count(separator)
    if len(rows[0]) > 1:
        return is_prose and (is_ragged or width == 1) and not any(map(is_column_name, rows[0]))
    first_full_row = next(row for row in rows if len(row) == width)
    return width == 1 or is_ragged or (is_prose and sum(map(is_column_name, first_full_row)) < 2)


def _split_rows(
    text: str, separator: str, source_name: str, is_final: bool, line_offset: int, skip_spaces: bool
) -> tuple[Rows, str]:
    """Parse whole lines, and return the rows and the text of an unterminated last row.

    `skip_spaces` drops the spaces after separators. `is_final` means that no text follows. Raise
    `InputError` for invalid quoting that no fallback can parse.
    """
    lines = text.removesuffix("\n").split("\n")
    rows, n_parsed_lines, error_line = _parse_strict_rows(lines, separator, skip_spaces)
    is_invalid = n_parsed_lines < len(lines) and (is_final or error_line < len(lines))
    if not is_invalid and len(rows) == n_parsed_lines:
        return rows, _join_lines(lines[n_parsed_lines:])
    remainder = "" if is_invalid else _join_lines(lines[n_parsed_lines:])

    # Many programs write quotes as plain text, and parsing those would merge rows.
    complete_lines = lines if is_invalid else lines[:n_parsed_lines]
    literal_rows = [tuple(line.split(separator)) for line in complete_lines]
    widths = Counter(len(row) for row in literal_rows if row != ("",))
    is_literal_regular = len(widths) == 1
    if separator == "\t":
        is_literal_regular = widths.most_common(1)[0][1] >= _MIN_REGULAR_ROW_SHARE * widths.total()
    if not is_invalid:
        has_merged_rows = any("\t" in cell and "\n" in cell for row in rows for cell in row)
        is_ragged = len(set(map(len, filter(None, rows)))) > 1
        is_ambiguous = len(widths) == 1 and not _has_intentional_quoting(text, rows, literal_rows)
        is_misquoted = has_merged_rows and (is_ragged or is_ambiguous)
        use_literal = separator == "\t" and is_literal_regular and is_misquoted
        return literal_rows if use_literal else rows, remainder

    # Others quote their fields, but do not double the quotation marks within them.
    n_quoted = sum(line.startswith('"') or separator + '"' in line for line in lines)
    if not is_literal_regular or n_quoted > _MIN_REGULAR_ROW_SHARE * len(lines):
        lenient_result = _parse_lenient_rows(lines, separator, skip_spaces)
        if lenient_result and (lenient_result[1] == len(lines) or not is_final):
            return lenient_result[0], _join_lines(lines[lenient_result[1] :])
    if is_literal_regular:
        return literal_rows, ""
    raise InputError(
        f"A quotation mark in the row that starts on line {line_offset + n_parsed_lines + 1:,} of "
        f'{source_name} is not closed, or has text after it. In a quoted field, write each " twice.'
    )


def _has_intentional_quoting(text: str, quoted_rows: Rows, literal_rows: Rows) -> bool:
    """Return whether `text` doubles its quotes, or only `quoted_rows` are numbered."""

    def is_numbered(rows: Rows) -> bool:
        return all(re.search(r"\d", row[0]) for row in rows[1:] if any(row))

    return '""' in text or (is_numbered(quoted_rows) and not is_numbered(literal_rows))


def _parse_strict_rows(lines: Lines, separator: str, skip_spaces: bool) -> tuple[Rows, int, int]:
    """Parse up to the first quoting error. Return the rows, their line count and the lines read."""
    reader = _make_csv_reader(lines, separator, skip_spaces, strict=True)
    rows, n_parsed_lines = [], 0
    with _disable_field_size_limit(), suppress(csv.Error):
        for row in reader:
            rows.append(tuple(row))  # The garbage collector need not visit tuples of strings.
            n_parsed_lines = reader.line_num
    return rows, n_parsed_lines, reader.line_num


def _parse_lenient_rows(lines: Lines, separator: str, skip_spaces: bool) -> tuple[Rows, int] | None:
    """Parse undoubled inner quotes as pandas does. Return the complete rows and their line count.

    Return None if an invalid row has the wrong width, or contains another row.
    """
    reader = _make_csv_reader([*lines, ""], separator, skip_spaces, strict=False)
    with _disable_field_size_limit():
        rows_and_stops = [(tuple(row), reader.line_num) for row in reader]
    rows_and_stops.pop()  # the added blank line, or the unterminated row that includes it
    widths = Counter(len(row) for row, _ in rows_and_stops if row)
    if not widths:
        return None
    [(width, _)] = widths.most_common(1)
    start = 0
    for row, stop in rows_and_stops:
        row_lines, start = lines[start:stop], stop
        is_invalid = not _parse_strict_rows(row_lines, separator, skip_spaces)[0]
        inner_rows = (_is_quoted_row(line, separator, width) for line in row_lines[1:])
        if is_invalid and (len(row) != width or any(inner_rows)):
            return None
    return [row for row, _ in rows_and_stops], start


def _is_quoted_row(line: str, separator: str, width: int) -> bool:
    """Return whether a line inside a quoted field is really a separate row with quoted fields."""
    rows, _, _ = _parse_strict_rows([line], separator, skip_spaces=True)
    return bool(rows) and len(rows[0]) == width and (line[0] == '"' or separator + '"' in line)


def _make_csv_reader(lines: Lines, separator: str, skip_spaces: bool, strict: bool) -> "Reader":
    terminated = (line + "\n" for line in lines)
    return csv.reader(terminated, delimiter=separator, skipinitialspace=skip_spaces, strict=strict)


@contextmanager
def _disable_field_size_limit() -> Iterator[None]:
    previous_limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _join_lines(lines: Lines) -> str:
    return "".join(line + "\n" for line in lines)


def _is_delimited(prefix: str) -> bool:
    """Detect a table saved as `.txt`, by a tab on every line or by a header."""
    lines = get_first_lines(prefix)
    if len(lines) > 2 and all(re.match(r"[^\t]*\S\t[^\t]*\S", line) for line in lines[:-1]):
        return True
    return has_header(lines)


def has_header(lines: Lines) -> bool:
    """Return whether `lines` start with a table header."""
    separators = [sep for sep in _SEPARATORS if len(lines) > 1 and sep in lines[1]]
    return any(_is_header_line(lines[0], separator) for separator in separators)


def _is_header_line(line: str, separator: str) -> bool:
    """Prose has a space after its commas, so "Thanks, customer" is not a header."""
    names = [is_column_name(cell.strip('" ')) for cell in line.split(separator)]
    return len(names) > 1 and (all(names) or (any(names) and separator + " " not in line))


CSV = TableFormat(
    name="csv",
    aliases=("tsv",),
    suffixes=(".csv", ".tsv", ".tab"),
    detect=_is_delimited,
    single_file_only=True,
    read=partial(read_decoded, _parse_csv),
)
