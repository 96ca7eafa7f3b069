"""Header detection and conversion of rows to tables. docs/files.md states the rules."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from statistics import median_high
from typing import NamedTuple

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import (
    TEXT_COLUMN_NAMES,
    ReadSettings,
    TextTable,
    format_names,
    normalize_name,
)
from topicmix.io.readers.base import EmptyFileError
from topicmix.text.documents import to_string_series

Row = Sequence[str]
RowPartition = tuple[Sequence[Row], bool, list[str]]  # rows, is_last and cumulative notes

_MAX_COLUMNS = 20_000
_MAX_TITLE_ROWS = 15  # rows that are searched for the header
_SAMPLE_ROWS = 200  # enough to infer a column's type
_MIN_NUMERIC_VALUES = 3  # fewer could be answers such as "10", except in the first column

# Words that are common in column names and rare as a whole answer.
_COLUMN_NAME_WORDS = TEXT_COLUMN_NAMES | frozenset(
    """
    id ids key index row number name title headline subject summary note notes remarks opinion
    question verbatim sentence paragraph passage post article speech statement transcript narrative
    complaint suggestion suggestions reason doc file filename url source label category class tag
    topic group type author speaker user customer respondent participant date year timestamp rating
    score sentiment region country city department gender party language
    avis commentaire commentaires texte réponse titre kommentar kommentare antwort meinung titel
    comentario comentarios comentário texto respuesta resposta opinión commento testo risposta
    opmerking tekst antwoord текст комментарий отзыв ответ
    本文 コメント 回答 意見 感想 テキスト 内容 文本 评论 正文 내용 의견 댓글
    """.split()
)
_QUESTION_NUMBER_PATTERN = re.compile(r"q\d+[a-z]?(?:[._]\w+)?")
_NUMBER_PATTERN = re.compile(
    r"[-+($€£]?\s?\d[\d\s.,:/+TZ-]*(?:[%)$€£]|[ap]m|utc)?"  # numbers, amounts, dates and times
    r"|(?:\d\d?[ -])?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]\d[\d\s,:]*",
    re.IGNORECASE,
)
_CODE_PATTERN = re.compile(r"(?=.*\d)[\w./#-]+", re.ASCII)  # such as R_1x7 or doc12.txt
_MISSING_VALUES = frozenset("na n/a nan null none unknown anonymous - -- ? .".split()) | {""}

_MAX_EXTRA_HEADER_ROWS = 3  # such as labels, units and types
_MIN_EXTRA_HEADER_SIGNS = 2  # A respondent may type one word in a column of numbers.
_MAX_QUESTION_SHARE = 0.25  # of a column of answers
_MIN_STATEMENT_WORDS = 3
_MIN_KEY_LENGTH = 8  # characters of a generated id or timestamp
# Column types and roles, as Orange and database tools write them, and HXL hashtags.
_COLUMN_TYPE_PATTERN = re.compile(
    r"(?i)str(?:ing)?|text|(?:var)?char(?:acter)?(?:\(\d+\))?|int(?:eger|\d\d)?|float(?:\d\d)?"
    r"|double|num(?:ber|eric)|bool(?:ean)?|date|(?:date)?time|factor|categorical|continuous"
    r"|discrete|meta|class|ignore|#[a-z]\w*(?: ?\+\w+)*"
)


class _Header(NamedTuple):
    """A table's column names, their row and the first data row, and notes on skipped rows."""

    names: Row  # empty if there is no header
    row_index: int
    first_data_row: int
    notes: list[str]


class _HeaderEvidence(NamedTuple):
    """Counts of a row's cells that suggest a header (the first two fields) or data."""

    n_names: int
    n_labels_above_numbers: int
    n_data_cells: int


def convert_rows_to_tables(
    partitions: Iterable[RowPartition], source_name: str, settings: ReadSettings
) -> Iterator[TextTable]:
    """Yield a table for each partition, using the header of the first."""
    header, n_rows, n_empty, n_repeated = None, 0, 0, 0
    header_rows: Sequence[Row] = []
    for body, is_last, other_notes in partitions:
        if (width := max(map(len, body), default=0)) > _MAX_COLUMNS:
            raise InputError(f"{source_name} has {width:,} columns; the limit is {_MAX_COLUMNS:,}.")
        if header is None:
            if not any(map(_get_nonblank, body)):
                raise EmptyFileError(f"{source_name} is empty.")
            header = _find_header(body, source_name, settings)
            header_rows = body[header.row_index : header.first_data_row]
            body = body[header.first_data_row :]
        # In one column, an answer may equal the name.
        if len(_get_nonblank(header.names)) > 1 and not settings.legacy_detection:
            n_repeated += len(body)
            body = [row for row in body if not _is_repeated_header(row, header_rows)]
            n_repeated -= len(body)
        if header.names:
            _check_row_widths(len(header.names), body, source_name, n_rows)
        frame = _drop_empty_rows(_build_frame(header.names, body), is_last)
        n_rows += len(body)
        n_empty += len(body) - len(frame)
        skipped_notes = [f"{n_empty:,} wholly empty rows skipped"] if n_empty else []
        if n_repeated:
            skipped_notes.append(f"{n_repeated:,} repeated header rows skipped")
        table = TextTable.from_frame(frame, *header.notes, *skipped_notes, *other_notes)
        yield _add_duplicate_columns(table, header.names)


def is_column_name(cell: str) -> bool:
    """Return whether `cell` is a common column name, such as `Review text` or `Q1`."""
    words = re.split(r"[ _.]", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell)))
    is_question_number = _QUESTION_NUMBER_PATTERN.fullmatch(normalize_name(cell))
    return _COLUMN_NAME_WORDS.issuperset(words) or bool(is_question_number)


def _find_header(rows: Sequence[Row], source_name: str, settings: ReadSettings) -> _Header:
    """Find the header in `rows`, which are not all blank, or raise `InputError` if ambiguous."""
    no_header = _Header([], 0, 0, ["no header, so the columns are numbered"])
    if settings.header is False:
        return no_header
    first_index = next(index for index, row in enumerate(rows) if _get_nonblank(row))
    index = _find_certain_header(rows, first_index, settings)
    if index is None:
        evidence = _collect_evidence(rows, first_index, settings)
        cells = _get_nonblank(rows[first_index])
        only_names = evidence.n_names >= len(cells)
        # A second header row hides the types of the columns from `_collect_evidence`.
        has_signs = evidence.n_names or _count_extra_header_rows(rows, first_index, settings)
        if settings.header or only_names or (has_signs and not evidence.n_data_cells):
            index = first_index
        elif evidence.n_data_cells and not evidence.n_names and not evidence.n_labels_above_numbers:
            return no_header
        else:
            raise InputError(
                f"The first row of {source_name}, {format_names(cells, 5)}, could be a header or "
                "a document. Say which with --header or --no-header. If it is a title above the "
                "header, name the text column with --text."
            )
    notes = []
    if titles := [" ".join(cells) for cells in map(_get_nonblank, rows[:index]) if cells]:
        notes.append(f"skipped above the header: {format_names(titles, 3)}")
    first_data_row = index + 1 + _count_extra_header_rows(rows, index, settings)
    if extra_rows := [" ".join(_get_nonblank(row)) for row in rows[index + 1 : first_data_row]]:
        notes.append(f"more header rows skipped: {format_names(filter(None, extra_rows))}")
    return _Header(rows[index], index, first_data_row, notes)


def _find_certain_header(
    rows: Sequence[Row], first_index: int, settings: ReadSettings
) -> int | None:
    """Return the index of a row that is certainly the header, below only titles, or None."""
    required = {normalize_name(name) for name in settings.required_columns if not name.isdigit()}
    candidate_indices = range(first_index, min(first_index + _MAX_TITLE_ROWS, len(rows)))
    for index in candidate_indices:
        if not required or not required <= set(map(normalize_name, rows[index])):
            continue
        if index == first_index or not _collect_evidence(rows, index, settings).n_data_cells:
            return index
    max_title_width = 0
    for index in candidate_indices:
        n_cells = len(_get_nonblank(rows[index]))
        if not n_cells:
            continue
        evidence = _collect_evidence(rows, index, settings)
        only_names = evidence.n_names >= n_cells > 1
        if index == first_index:
            if evidence.n_names + evidence.n_labels_above_numbers > 1:
                return index
            if evidence.n_data_cells and n_cells > 1:
                return None  # rows of data are not titles
        # A title with a comma in it is as wide as a table of two columns.
        below_one_title = index == first_index + 1 and settings.header is None
        if only_names and (n_cells > max_title_width or below_one_title):
            return index
        has_labels = evidence.n_labels_above_numbers or evidence.n_names > 1
        is_header_like = has_labels and not evidence.n_data_cells
        if is_header_like and min(n_cells, _compute_median_width(rows[index:])) > max_title_width:
            return index
        max_title_width = max(max_title_width, n_cells)
    return None


def _collect_evidence(rows: Sequence[Row], index: int, settings: ReadSettings) -> _HeaderEvidence:
    """Compare each cell of `rows[index]` with the column below it."""
    row, rows_below = rows[index], rows[index + 1 : index + _SAMPLE_ROWS]
    if _count_survey_header_rows(rows_below):
        return _HeaderEvidence(len(_get_nonblank(row)), 0, 0)
    other_rows = [other for other in rows_below if not _is_repeated_header(other, [row])]
    if len(other_rows) < len(rows_below) and not settings.legacy_detection:
        # A row that recurs is data, unless it has signs of the header of concatenated files.
        evidence = _collect_evidence([row, *other_rows], 0, settings)
        has_signs = evidence.n_names or evidence.n_labels_above_numbers
        has_signs = has_signs or _count_extra_header_rows(rows, index, settings)
        if has_signs and other_rows and not evidence.n_data_cells:
            return evidence
    requested = {normalize_name(name) for name in settings.requested_columns if not name.isdigit()}
    n_names = n_labels_above_numbers = n_data_cells = 0
    for position, cell in enumerate(map(str.strip, row)):
        column = [other[position].strip() for other in rows_below if position < len(other)]
        values = [value for value in column if value.lower() not in _MISSING_VALUES]
        if len(values) > _MIN_NUMERIC_VALUES:
            values.pop()  # the last row may say "Total"
        is_index = position == 0 and not cell and column[:2] == ["0", "1"]  # as pandas writes it
        if is_index or is_column_name(cell) or normalize_name(cell) in requested:
            n_names += 1
        has_enough_values = len(values) >= (1 if position == 0 else _MIN_NUMERIC_VALUES)
        if cell and cell in column:
            n_data_cells += 1
        elif cell.lower() in _MISSING_VALUES or len(row) == 1 or not has_enough_values:
            continue
        elif all(map(_NUMBER_PATTERN.fullmatch, values)) and not _NUMBER_PATTERN.fullmatch(cell):
            n_labels_above_numbers += 1
        elif all(map(_is_code, values)) and _is_code(cell):
            n_data_cells += 1
        elif all(map(_is_code, values)):
            n_labels_above_numbers += 1
    return _HeaderEvidence(n_names, n_labels_above_numbers, n_data_cells)


def _compute_median_width(rows: Sequence[Row]) -> int:
    """Use the median, so that a small side table that widens only a few rows is ignored."""
    return median_high(len(cells) for cells in map(_get_nonblank, rows[:_SAMPLE_ROWS]) if cells)


def _is_code(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell) or _CODE_PATTERN.fullmatch(cell))


def _count_extra_header_rows(rows: Sequence[Row], header_index: int, settings: ReadSettings) -> int:
    """Count the rows of labels, units or types directly below `rows[header_index]`."""
    header, rows_below = rows[header_index], rows[header_index + 1 : header_index + _SAMPLE_ROWS]
    if (n_rows := _count_survey_header_rows(rows_below)) or settings.legacy_detection:
        return n_rows
    for n_rows in range(min(_MAX_EXTRA_HEADER_ROWS, len(rows_below) - 1), 0, -1):
        extra_rows = [row for row in rows_below[:n_rows] if _get_nonblank(row)]
        header_rows = [header, *extra_rows]
        data = [row for row in rows_below[n_rows:] if not _is_repeated_header(row, header_rows)]
        columns = [[cell.strip() for cell in cells] for cells in zip_longest(*data, fillvalue="")]
        if extra_rows and all(_is_extra_header(row, header, columns) for row in extra_rows):
            return n_rows
    return 0


def _is_extra_header(row: Row, header: Row, columns: Sequence[Sequence[str]]) -> bool:
    """Return whether `row` describes `columns`: it has enough signs of that, and none of data."""
    n_signs = n_names = 0
    has_label_above_key = has_own_name = has_statement = False
    labels: set[str] = set()  # words above numbers, dates or codes
    cells = zip(map(str.strip, row), header, columns, strict=False)
    for position, (cell, name, column) in enumerate(cells):
        values = [value for value in column if value.lower() not in _MISSING_VALUES]
        is_typed = len(values) >= _MIN_NUMERIC_VALUES and all(map(_is_code, values))
        is_key = is_typed and len(set(values)) == len(values)
        is_key = is_key and (position == 0 or min(map(len, values)) >= _MIN_KEY_LENGTH)
        if cell.lower() in _MISSING_VALUES:
            n_signs += not cell and is_key and position == 0
        elif re.sub(r"[\W_]", "", cell.lower()) == re.sub(r"[\W_]", "", name.lower()) != "":
            n_signs += 1 + is_typed
            has_own_name = True
        elif cell in column or (is_typed and _is_code(cell)):
            return False
        elif is_typed:
            labels.add(cell)
            has_label_above_key |= is_key
            n_signs += _is_description(cell, column)
        elif _is_code(name.strip()):  # such as Q1, which needs a label
            n_signs += _is_description(cell, column)
        else:
            n_names += is_column_name(cell)
            has_statement |= len(cell.split()) >= _MIN_STATEMENT_WORDS and not cell.endswith("?")
    types = [_COLUMN_TYPE_PATTERN.fullmatch(cell) for cell in _get_nonblank(row)]
    if all(types) and (len(types) > 1 or _get_nonblank(row) == ["meta"]) and len(header) > 1:
        return True
    if has_statement and not has_own_name:  # A skipped response is worse than a label as data.
        return False
    # Age and income may both be typed in words, but an id or a timestamp is generated.
    n_signs += len(labels) if has_label_above_key and len(labels) > 2 else bool(labels)
    # A name alone is no sign, because "comment" may be a category or an answer.
    return n_signs > 0 and n_signs + n_names >= _MIN_EXTRA_HEADER_SIGNS


def _is_description(cell: str, column: Sequence[str]) -> bool:
    """Return whether `cell` is a column name, a unit, or a question above a column of answers."""
    n_questions = sum(value.endswith("?") for value in column)
    is_question = cell.endswith("?") and _MAX_QUESTION_SHARE * len(column) >= n_questions
    return is_question or is_column_name(cell) or bool(re.fullmatch(r"[(\[].{1,12}[)\]]", cell))


def _is_repeated_header(row: Row, header_rows: Sequence[Row]) -> bool:
    """Concatenated files repeat their header, possibly after a byte-order mark."""
    for header in header_rows:
        if len(row) == len(header) > 1 and row[1] == header[1] and row[2:] == header[2:]:
            return row[0].strip('\ufeff"') == header[0] and bool(_get_nonblank(row))
    return False


def _count_survey_header_rows(rows_below: Sequence[Row]) -> int:
    """Count the extra header rows that Qualtrics or SurveyMonkey writes below the first."""
    for index, cells in enumerate(map(_get_nonblank, rows_below[:2])):
        if len(cells) > 1 and all(cell.startswith('{"ImportId"') for cell in cells):
            return index + 1
    # Every data row of SurveyMonkey has a respondent id in its first cell.
    if rows_below and "Open-Ended Response" in rows_below[0] and not rows_below[0][0].strip():
        return 1
    return 0


def _get_nonblank(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _check_row_widths(width: int, body: Sequence[Row], source_name: str, row_offset: int) -> None:
    for row_number, row in enumerate(body, row_offset + 1):
        if len(row) > width and _get_nonblank(row[width:]):
            raise InputError(
                f"Data row {row_number:,} of {source_name}, starting {format_names(row[:1])}, has "
                f"{len(row)} fields but the header has {width}. Quote text that contains the "
                "separator. If a title was taken for the header, name the text column with --text."
            )


def _build_frame(names: Row, body: Sequence[Row]) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for number, (name, cells) in enumerate(zip_longest(names, zip_longest(*body, fillvalue="")), 1):
        name, column = (name or "").strip(), to_string_series(list(cells or [""] * len(body)))
        is_only_column = number == 1 and all(len(row) < 2 for row in body)
        if name or is_only_column or (column.str.strip_chars() != "").any():
            columns[f"{name} ({number})" if name in columns else name or str(number)] = column
    return pl.DataFrame(columns)


def _drop_empty_rows(frame: pl.DataFrame, is_last: bool) -> pl.DataFrame:
    """In a single column, drop only the file's trailing empty rows: others are blank answers."""
    if frame.width == 0 or (frame.width == 1 and not is_last):
        return frame
    is_nonblank = frame.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    is_kept = is_nonblank.reverse().cum_max().reverse() if frame.width == 1 else is_nonblank
    return frame.filter(is_kept)


def _add_duplicate_columns(table: TextTable, header: Row) -> TextTable:
    """Record duplicate header names, and give the first column of each a numbered alias."""
    numbered: dict[str, list[str]] = defaultdict(list)
    for number, name in enumerate(map(str.strip, header), 1):
        numbered[name].append(f"{name} ({number})")
    duplicates = {name: names for name, names in numbered.items() if name and len(names) > 1}
    aliases = {names[0]: name for name, names in duplicates.items() if names[0] not in table.names}

    def get_column(name: str) -> pl.Series:
        return table.get_column(aliases.get(name, name))

    all_names = [*table.names, *aliases]
    return replace(table, names=all_names, get_column=get_column, duplicate_columns=duplicates)
