"""Stata and SPSS files, through pyreadstat."""

import codecs
import datetime
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.readers.base import EmptyFileError, TableFormat
from topicmix.io.sources import Source
from topicmix.text.documents import is_missing, to_string_series

_STATA_EPOCH = datetime.datetime(1960, 1, 1)
_STATA_DATE_FORMAT_PATTERN = re.compile(r"%-?(?:t([cCdwmqh])|(d))")  # as in %tm or %tmMon_CCYY
_MONTHS_BY_STATA_UNIT = {"m": 1, "q": 3, "h": 6}
_STATA_WEEKS_PER_YEAR = 52  # The last week has the remaining days.


def _read_table(
    program: str, function_name: str, source: Source, settings: ReadSettings
) -> list[TextTable]:
    import pyreadstat
    from pyreadstat import PyreadstatError, ReadstatError

    data = source.read()
    if not data:
        raise EmptyFileError(f"{source.name} is empty.")
    read_file = partial(getattr(pyreadstat, function_name), output_format="dict")
    encoding = settings.encoding and _get_iconv_name(settings.encoding)
    try:
        # pyreadstat rejects UTF-8 for one invalid byte. As Latin-1, it returns the bytes unchanged.
        is_raw_utf8 = False
        if program == "SPSS":
            declared = encoding or read_file(io.BytesIO(data), metadataonly=True)[1].file_encoding
            is_raw_utf8 = declared in ("UTF-8", "utf-8")
        encoding = "latin1" if is_raw_utf8 else encoding
        values, metadata = read_file(io.BytesIO(data), encoding=encoding)
    except (ReadstatError, PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"{source.name} is not a readable {program} file: {error}. It may be damaged or "
            "encrypted, or need --encoding."
        ) from None

    def decode_value(value: str) -> str:
        return _decode_utf8(value) if is_raw_utf8 else value

    raw_names = {decode_value(name): name for name in values}

    def get_column(name: str) -> pl.Series:
        labels = metadata.variable_value_labels.get(raw_names[name], {})
        display_format = metadata.original_variable_types.get(raw_names[name]) or ""
        match = _STATA_DATE_FORMAT_PATTERN.match(display_format)
        date_unit = match and (match[1] or match[2])
        cells = (_format_cell(value, labels, date_unit) for value in values[raw_names[name]])
        return to_string_series(list(map(decode_value, cells)))

    types = metadata.readstat_variable_types
    string_columns = [name for name, raw_name in raw_names.items() if types[raw_name] == "string"]
    n_rows = max(map(len, values.values()), default=0)
    notes = [f"{program}, with value labels in place of their codes"]
    n_replaced = sum(
        decode_value(value).count("\ufffd") - value.count("\xef\xbf\xbd")
        for name in (string_columns if is_raw_utf8 else [])
        for value in values[raw_names[name]]
        if value
    )
    names = list(raw_names)
    return [TextTable(names, n_rows, get_column, notes, string_columns, n_replaced=n_replaced)]


def _get_iconv_name(encoding: str) -> str:
    """Convert any of Python's names for an encoding to the one that pyreadstat's iconv knows."""
    with suppress(LookupError):
        encoding = codecs.lookup(encoding).name
    name = encoding.removesuffix("-sig").replace("iso8859", "iso-8859").replace("euc_", "euc-")
    return "macintosh" if name == "mac-roman" else name


def _decode_utf8(latin1_text: str) -> str:
    """Decode UTF-8 that was read as Latin-1. A character cut by the field's width is dropped."""
    return codecs.utf_8_decode(latin1_text.encode("latin-1"), "replace", False)[0]


def _format_stata_date(value: float, unit: str) -> str:
    """Format a count of `unit` since 1960 as the first day of that period, or as a time."""
    if unit in "cC":
        return str(_STATA_EPOCH + datetime.timedelta(milliseconds=value))
    if unit == "d":
        n_years, n_months, n_days = 0, 0, int(value // 1)
    elif unit == "w":
        n_years, n_weeks = divmod(int(value // 1), _STATA_WEEKS_PER_YEAR)
        n_months, n_days = 0, 7 * n_weeks
    else:
        n_years, n_months = divmod(int(value // 1) * _MONTHS_BY_STATA_UNIT[unit], 12)
        n_days = 0
    first_day = datetime.date(_STATA_EPOCH.year + n_years, 1 + n_months, 1)
    return str(first_day + datetime.timedelta(n_days))


def _format_cell(value: object, labels: Mapping[object, str], date_unit: str | None) -> str:
    if is_missing(value):
        return ""
    if value in labels:
        return labels[value]
    if date_unit and isinstance(value, int | float):  # pyreadstat converts only a few formats.
        with suppress(ValueError, OverflowError):
            return _format_stata_date(value, date_unit)
    if isinstance(value, float) and value.is_integer():  # SPSS stores ids and years as floats.
        return str(int(value))
    return str(value)


STATA = TableFormat(
    name="stata", suffixes=(".dta",), read=partial(_read_table, "Stata", "read_dta")
)
SPSS = TableFormat(
    name="spss", suffixes=(".sav", ".zsav"), read=partial(_read_table, "SPSS", "read_sav")
)
