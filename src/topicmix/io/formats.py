"""The registry of file formats, and format detection.

To add a format, define it in a module of `readers/` and list it in `FORMATS`.
"""

import re
from collections.abc import Iterable

from topicmix.errors import InputError, check_choice
from topicmix.io.columns import ReadSettings, TextTable, normalize_name
from topicmix.io.encoding import read_text_prefix
from topicmix.io.readers import (
    bibliography,
    counts,
    delimited,
    documents,
    json_files,
    mail,
    news,
    parquet,
    plain_text,
    spreadsheets,
    stata_spss,
    transcripts,
    unsupported,
)
from topicmix.io.readers.base import Format, TableFormat, UnsupportedFormat, strip_opening_fence
from topicmix.io.sources import Source

# The first format that detects a file's contents is used, so the least specific come last.
FORMATS: list[Format] = [
    spreadsheets.WORKBOOK,
    parquet.PARQUET,
    plain_text.LINES,
    plain_text.DOCUMENT,
    *counts.COUNT_FORMATS,
    stata_spss.STATA,
    stata_spss.SPSS,
    documents.PDF,
    documents.WORD,
    documents.RTF,
    mail.MBOX,
    mail.MESSAGE,
    news.NEWS,
    bibliography.WEB_OF_SCIENCE,
    bibliography.PUBMED,
    bibliography.RIS,
    bibliography.BIBTEX,
    json_files.TWITTER,
    json_files.OPENALEX,
    json_files.JSON,
    transcripts.TRANSCRIPT,
    *unsupported.UNSUPPORTED_FORMATS,
    plain_text.MALLET,
    delimited.CSV,
]
_LABELED_FORMATS = transcripts.TRANSCRIPT, plain_text.MALLET  # also valid as lines or a table


def get_format(name: str) -> Format:
    """Return the format with this name or alias, or raise `InputError`."""
    readable = [format for format in FORMATS if not isinstance(format, UnsupportedFormat)]
    formats = {alias: format for format in readable for alias in (format.name, *format.aliases)}
    return formats[check_choice("format", name, sorted(formats))]


def detect_format_by_name(source: Source) -> Format | None:
    """Detect the format from the file name, or return None."""
    path = source.uncompressed_path
    for format in FORMATS:
        if format.file_name_pattern and re.fullmatch(format.file_name_pattern, path.name):
            return format
    suffix = path.suffix.lower()
    return next((format for format in FORMATS if suffix in format.suffixes), None)


def detect_format_by_content(source: Source, settings: ReadSettings, is_only_file: bool) -> Format:
    """Detect the format from the start of the text, as for `.txt` files and standard input.

    The fallback is one document per line if `is_only_file`, and otherwise one document per file.
    """
    prefix = read_text_prefix(source, settings.encoding)
    if is_only_file and not settings.legacy_detection:
        prefix = strip_opening_fence(prefix)
    has_numbered_columns = any(map(str.isdigit, settings.required_columns))  # as only tables have
    for format in FORMATS:
        if (settings.legacy_detection or has_numbered_columns) and format in _LABELED_FORMATS:
            continue
        if settings.legacy_detection and format in (news.NEWS, json_files.OPENALEX):
            continue
        is_eligible = is_only_file or not format.single_file_only
        if is_eligible and format.detect and format.detect(prefix):
            return format
    if not is_only_file:
        return plain_text.DOCUMENT
    needs_columns = any(normalize_name(name) != "text" for name in settings.required_columns)
    return delimited.CSV if needs_columns else plain_text.LINES


def read_tables(
    source: Source, format: Format | None, settings: ReadSettings
) -> Iterable[TextTable]:
    """Read a file as a table per partition, with cumulative notes. `format=None` detects it."""
    format = format or detect_format_by_content(source, settings, is_only_file=True)
    if not isinstance(format, TableFormat):
        raise InputError(f"{source.name} is not a table.")
    return format.read(source, settings)
