"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from dataclasses import replace

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import (
    ReadSettings,
    TextTable,
    count_prose_words,
    find_column,
    format_names,
    normalize_name,
)
from topicmix.io.headers import convert_rows_to_tables
from topicmix.io.readers.base import EmptyFileError, TableFormat
from topicmix.io.sources import Source, open_zip_archive

_MAX_NOTES_SHEET_ROWS = 10  # Beside a larger sheet, one with so few rows is taken for notes.
_MIN_WORD_COUNT_RATIO = 3  # of the main sheet to any other sheet
# A cell of the type "e", up to its closing tag. The group is the rest of the opening tag.
_ERROR_CELL_PATTERN = re.compile(rb'\st="e"([^<>]*)(?<!/)>(?:[^<]++|<(?!/(?:\w+:)?c>))*+')


def _read_workbook(source: Source, settings: ReadSettings) -> list[TextTable]:
    """Read the requested sheet, or the visible one with clearly the most text, as one partition."""
    data = source.read()
    if not data.strip():
        raise EmptyFileError(f"{source.name} is empty.")
    if data.startswith(b"PK"):
        open_zip_archive(source, data)
    sheets, errors = _load_sheets(data, source.name, settings)
    # fastexcel reads Excel's older errors as blank, but raises for newer ones such as #SPILL!.
    if any("cell error" in message for message in errors.values()) and data.startswith(b"PK"):
        sheets, errors = _load_sheets(_clear_error_cells(data), source.name, settings)
    if not sheets and not errors:
        raise EmptyFileError(f"{source.name} is empty: it has no visible sheet with any cells.")
    if not sheets:
        raise InputError(f"{source.name} is not a readable workbook: {next(iter(errors.values()))}")
    name = _select_main_sheet(sheets, source.name)
    [table] = convert_rows_to_tables([(sheets[name].rows(), True, [])], source.name, settings)
    others = [other for other in sheets if other != name]
    notes = [f"sheet {name!r} (not {format_names(others)})" if others else f"sheet {name!r}"]
    if errors:
        notes.append(f"unreadable sheets: {format_names(errors)}")
    return [replace(table, notes=[*notes, *table.notes])]


def _load_sheets(
    data: bytes, source_name: str, settings: ReadSettings
) -> tuple[dict[str, pl.DataFrame], dict[str, str]]:
    """Return the cells of the candidate sheets, and the errors of unreadable ones, by name."""
    import fastexcel

    try:
        workbook = fastexcel.read_excel(data)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source_name} is not a readable workbook: {cause}") from None
    requested = _resolve_sheet_name(workbook.sheet_names, source_name, settings)
    sheets, errors = {}, {}
    for name in [requested] if requested else workbook.sheet_names:
        try:
            sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
            if requested or (sheet.visible == "visible" and sheet.height):
                sheets[name] = sheet.to_polars().fill_null("")
        except fastexcel.FastExcelError as error:
            errors[name] = str(error).splitlines()[0]
    return sheets, errors


def _resolve_sheet_name(names: list[str], source_name: str, settings: ReadSettings) -> str | None:
    if not settings.sheet:
        return None
    is_absent = normalize_name(settings.sheet) not in map(normalize_name, names)
    if is_absent and settings.sheet in settings.optional_names:
        return None
    return find_column(names, settings.sheet, source_name, "sheet")


def _clear_error_cells(data: bytes) -> bytes:
    """Return a copy of an .xlsx file with its error cells emptied."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as original, zipfile.ZipFile(buffer, "w") as archive:
        for name in original.namelist():
            part = original.read(name)
            if "worksheets/" in name:
                part = _ERROR_CELL_PATTERN.sub(rb"\1>", part)
            archive.writestr(name, part)
    return buffer.getvalue()


def _select_main_sheet(sheets: dict[str, pl.DataFrame], source_name: str) -> str:
    word_counts = {name: 1 + sum(map(count_prose_words, cells)) for name, cells in sheets.items()}
    main_name = max(word_counts, key=lambda name: word_counts[name])
    for name, cells in sheets.items():
        has_much_text = _MIN_WORD_COUNT_RATIO * word_counts[name] > word_counts[main_name]
        if name != main_name and len(cells) > _MAX_NOTES_SHEET_ROWS and has_much_text:
            raise InputError(
                f"{source_name} has several sheets of data. Name one with --sheet: "
                f"{format_names(sheets)}."
            )
    return main_name


WORKBOOK = TableFormat(
    name="xlsx", suffixes=(".xlsx", ".xlsm", ".xls", ".ods"), read=_read_workbook
)
