"""Bibliographic exports: RIS, Web of Science and PubMed (rispy), and BibTeX (bibtexparser)."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.encoding import TextChunks, join_text_chunks
from topicmix.io.readers.base import (
    Record,
    TableFormat,
    convert_records_to_tables,
    get_first_lines,
    read_decoded,
)
from topicmix.io.sources import Source

if TYPE_CHECKING:
    from pylatexenc.latex2text import LatexNodes2Text
    from rispy import RisParser

# The fields that can fill each common column, in order of preference.
_COMMON_COLUMNS = {
    "title": "title primary_title document_title book_title booktitle",
    "abstract": "abstract notes_abstract other_abstract",
    "authors": "authors first_authors author",
    "journal": "journal journaltitle journal_name alternate_title3 secondary_title "
    "publication_name alternate_title2 booktitle",
    "keywords": "keywords author_keywords",
    "doi": "doi",
    "year": "year publication_year date early_access_year early_access_date",
}
_YEAR_PATTERN = re.compile(r"(?<!\d)[12]\d{3}")

_END_TAG = "ER"
_MAX_TAGGED_PREAMBLE_LINES = 12  # Some databases write their name and the query above the records.
# In these fields a continuation line extends a sentence. In the others it is another item.
_PROSE_FIELD_PATTERN = re.compile(
    r"title|abstract|publication_name|journal|funding|author_keywords|_plus"
)
_PUBMED_FIELD_NAMES = {
    "PMID": "id",
    "TI": "title",
    "BTI": "book_title",
    "AB": "abstract",
    "OAB": "other_abstract",
    "AU": "authors",
    "FAU": "full_authors",
    "AD": "affiliations",
    "DP": "date",
    "JT": "journal",
    "LA": "language",
    "PT": "publication_type",
    "MH": "mesh_terms",
    "OT": "keywords",
    "AID": "article_ids",
    "LID": "location_ids",
}


# RIS has two spaces before its hyphen. With other spacing only the usual tags count, so that a
# line of an abstract may start with "US - China".
_COMMON_RIS_TAGS = "TY|ER|TI|T[1-3]|AB|N[12]|A[U1-4]|PY|Y1|DA|KW|DO|J[OFA]|VL|IS|[SE]P|SN|UR|PB"
_RIS_TAG_PATTERN = rf"[a-z][a-z\d](?=\s\s[-–])|(?:{_COMMON_RIS_TAGS})(?=\s*[-–](?:\s|$))"
_RIS_LINE_PATTERN = rf"(?i)\s*({_RIS_TAG_PATTERN})\s*[-–](.*)"

# An entry's type and key, and the name of its first field.
_BIBTEX_ENTRY_PATTERN = re.compile(r"(?m)^[ \t]*@[A-Za-z]+ ?[{(][^,\n]*,\s*[\w-]+\s*=")
_MAX_BIBTEX_PREAMBLE_LINES = 2  # Scopus writes its name and the date above the entries.
_MAX_BIBTEX_PREAMBLE_LENGTH = 40
_VERBATIM_FIELDS = {"doi", "url", "file", "eprint"}


def _convert_papers_to_tables(
    papers: Iterable[Record], format_name: str, source_name: str
) -> Iterator[TextTable]:
    """Build tables of `text` (title and abstract), the common columns, and the other fields."""
    n_papers = n_without_abstract = 0

    def iter_records() -> Iterator[Record]:
        nonlocal n_papers, n_without_abstract
        for fields in papers:
            record = _add_common_columns(fields)
            n_papers += 1
            n_without_abstract += not record["abstract"]
            yield record
        if not n_papers:
            raise InputError(f"{source_name} has no {format_name} records. Set --format.")

    def get_notes() -> list[str]:
        notes = [f"{n_without_abstract:,} without an abstract"] if n_without_abstract else []
        return [f"{format_name} records, as title and abstract", *notes]

    return convert_records_to_tables(iter_records(), get_notes)


def _add_common_columns(fields: Record) -> Record:
    common = {}
    for column, names in _COMMON_COLUMNS.items():
        values = [fields[name] for name in names.split() if fields.get(name)]
        if column == "year":  # as in "2020///" or "2019 Mar-Apr"
            values = _YEAR_PATTERN.findall(" ".join(values))
        common[column] = values[0] if values else ""
    text = f"{common['title']}\n\n{common['abstract']}".strip()
    other_fields = {name: value for name, value in fields.items() if name not in (*common, "text")}
    return {"text": text, **common, **other_fields}


@dataclass(frozen=True)
class _TagDialect:
    format_name: str
    first_tag: str  # of every record
    line_pattern: re.Pattern[str]  # Its groups are the tag and the value.
    file_tags: tuple[str, ...] = ()  # tags that belong to no record

    def split_line(self, line: str) -> tuple[str, str] | tuple[None, str]:
        """Return `(tag, value)`. The tag is None for a continuation line."""
        if match := self.line_pattern.fullmatch(line):
            return match[1].upper(), (match[2] or "").strip()
        return None, line.strip()


_RIS_DIALECT = _TagDialect("RIS", "TY", re.compile(_RIS_LINE_PATTERN))
_WOS_DIALECT = _TagDialect(
    "Web of Science", "PT", re.compile(r"(?i)([a-z][a-z\d])(?:\s(.*))?"), ("FN", "VR", "EF")
)
_PUBMED_DIALECT = _TagDialect(
    "PubMed", "PMID", re.compile(r"(?i)([a-z]{2,4})\s{0,2}[-–](?:\s(.*))?")
)


def _iter_nonblank_lines(chunks: TextChunks) -> Iterator[str]:
    """Also remove byte-order marks, because each of several concatenated files may have one."""
    for chunk in chunks:
        yield from (line for line in chunk.text.replace("\ufeff", "").split("\n") if line.strip())


def _group_record_lines(lines: Iterable[str], dialect: _TagDialect) -> Iterator[list[str]]:
    """Group lines into records, including a record that lacks its first or last tag."""
    record: list[str] = []
    for line in lines:
        tag, _ = dialect.split_line(line)
        if record and tag in (dialect.first_tag, _END_TAG):
            yield record
            record = []
        is_preamble = not tag and not record
        if not is_preamble and tag not in (_END_TAG, *dialect.file_tags):
            record.append(line)
    if record:
        yield record


def _make_tag_parser(dialect: _TagDialect, field_names: dict[str, str]) -> "RisParser":
    from rispy import RisParser

    class Parser(RisParser):
        START_TAG = dialect.first_tag

        def parse_line(self, line: str) -> tuple[str, str] | tuple[None, str]:
            return (line, "") if line in (self.START_TAG, _END_TAG) else dialect.split_line(line)

    # As lists, the fields keep every value of a repeated tag.
    return Parser(
        mapping=field_names | {"UK": "unknown"}, list_tags=[*field_names], delimiter_tags_mapping={}
    )


def _iter_tagged_papers(
    chunks: TextChunks, dialect: _TagDialect, field_names: dict[str, str]
) -> Iterator[Record]:
    """Yield each record's fields, keyed by `field_names[tag]`, or by the tag if it has no name."""
    parser = _make_tag_parser(dialect, field_names)
    for lines in _group_record_lines(_iter_nonblank_lines(chunks), dialect):
        [fields] = parser.parse_lines(iter([dialect.first_tag, *lines, _END_TAG]))
        fields |= fields.pop("unknown", {})
        yield {name: _join_field_values(name, values) for name, values in fields.items()}


def _join_field_values(name: str, values: str | list[str]) -> str:
    if isinstance(values, str):
        return values
    return (" " if _PROSE_FIELD_PATTERN.search(name) else "; ").join(filter(None, values))


def _parse_ris(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    from rispy.config import TAG_KEY_MAPPING

    # Few records have an ID, so it cannot serve as the documents' id.
    field_names = {tag: name for tag, name in TAG_KEY_MAPPING.items() if tag not in ("UK", "ID")}
    field_names |= {"ID": "reference_id", "BT": "book_title"}
    papers = _iter_tagged_papers(chunks, _RIS_DIALECT, field_names)
    return _convert_papers_to_tables(papers, _RIS_DIALECT.format_name, source.name)


def _parse_pubmed(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    def add_doi(fields: Record) -> Record:
        ids = f"{fields.get('article_ids', '')} {fields.get('location_ids', '')}"
        doi = re.search(r"(?<!\S)(\S+) \[doi\]", ids)
        return fields | {"doi": doi[1] if doi else ""}

    papers = map(add_doi, _iter_tagged_papers(chunks, _PUBMED_DIALECT, _PUBMED_FIELD_NAMES))
    return _convert_papers_to_tables(papers, _PUBMED_DIALECT.format_name, source.name)


def _parse_wos(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    from rispy.config import WOK_TAG_KEY_MAPPING

    first_chunk = next(chunks)
    chunks = chain([first_chunk], chunks)
    if _is_tab_delimited_wos(first_chunk.text):
        papers = _iter_tab_delimited_papers(chunks, WOK_TAG_KEY_MAPPING, source.name)
    else:
        papers = _iter_tagged_papers(chunks, _WOS_DIALECT, WOK_TAG_KEY_MAPPING)
    return _convert_papers_to_tables(papers, _WOS_DIALECT.format_name, source.name)


def _iter_tab_delimited_papers(
    chunks: TextChunks, field_names: dict[str, str], source_name: str
) -> Iterator[Record]:
    """Yield records with each field under both its tag and its name."""
    lines = _iter_nonblank_lines(chunks)
    header = next(lines)
    tags = header.upper().replace('"', "").split()
    for row_number, line in enumerate(lines, 1):
        if line == header:  # Concatenated files repeat it.
            continue
        cells = [_strip_quotes(cell) for cell in line.split("\t")]
        if len(cells[0]) > 1 or any(cells[len(tags) :]):  # The first is a letter, such as J.
            raise InputError(
                f"Data row {row_number:,} of {source_name} does not match its header, because a "
                "field has a tab or a line break. Export the records as plain text or RIS."
            )
        fields = dict(zip(tags, cells, strict=False))
        yield {field_names.get(tag, tag): value for tag, value in fields.items()} | fields


def _strip_quotes(cell: str) -> str:
    """Web of Science quotes no cells, but a spreadsheet program that saves the file again does."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell.strip()


def _is_tab_delimited_wos(prefix: str) -> bool:
    tags = prefix.lstrip().partition("\n")[0].upper().replace('"', "")
    return bool(re.fullmatch(r"PT(?:\t\w\w)++\s*", tags)) and "\tTI" in tags


def _has_tagged_record(dialect: _TagDialect, prefix: str) -> bool:
    """Return whether `prefix` has `dialect.first_tag` near the top, and other common tags."""
    tags = [dialect.split_line(line)[0] for line in get_first_lines(prefix)]
    if dialect.first_tag not in tags[:_MAX_TAGGED_PREAMBLE_LINES]:
        return False
    return len(set(tags) & {"TI", "T1", "AB", "AU", "A1", "DP", "OWN", _END_TAG}) > 1


def _is_wos(prefix: str) -> bool:
    # Its tags look like short words, so the first line must be just as Web of Science writes it.
    opening = re.match(r"(?i)\s*(?:FN .*\n\s*VR \d|PT \w\s*\n)", prefix)
    is_tagged = opening and _has_tagged_record(_WOS_DIALECT, prefix)
    return bool(is_tagged) or _is_tab_delimited_wos(prefix)


def _is_bibtex(prefix: str) -> bool:
    """Require an entry near the top, because a text that only quotes one has prose before it."""
    entry = _BIBTEX_ENTRY_PATTERN.search(prefix)
    if not entry:
        return False
    lines = get_first_lines(prefix[: entry.start()])
    lengths = [len(line) for line in lines if line.strip()[0] not in "%@"]
    has_short_lines = max(lengths, default=0) <= _MAX_BIBTEX_PREAMBLE_LENGTH
    return has_short_lines and len(lengths) <= _MAX_BIBTEX_PREAMBLE_LINES


def _parse_bibtex(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    papers = _iter_bibtex_papers(join_text_chunks(source, chunks).text, source.name)
    return _convert_papers_to_tables(papers, "BibTeX", source.name)


def _iter_bibtex_papers(text: str, source_name: str) -> Iterator[Record]:
    from bibtexparser.entrypoint import parse_string
    from bibtexparser.model import Entry, ParsingFailedBlock

    for block in parse_string(text).blocks:
        line_number = (block.start_line or 0) + 1
        entry = block
        # bibtexparser marks an entry with a duplicate key or field as failed, but it is complete.
        while isinstance(entry, ParsingFailedBlock):
            if entry.ignore_error_block is None:
                raise InputError(
                    f"The entry on line {line_number:,} of {source_name} is not valid BibTeX. "
                    "Check its braces, and the commas between its fields."
                )
            entry = entry.ignore_error_block
        if not isinstance(entry, Entry):
            continue
        fields: Record = {}
        for field in entry.fields:
            name, value = field.key.lower(), str(field.value)
            if entry is not block:  # bibtexparser leaves the quotes of a failed entry.
                value = value.strip('"')
            value = value.strip("{}") if name in _VERBATIM_FIELDS else _convert_latex_to_text(value)
            fields[name] = f"{fields[name]}; {value}" if name in fields else value
        yield fields | {"id": entry.key, "entry_type": entry.entry_type.lower()}


def _convert_latex_to_text(latex: str) -> str:
    """Convert LaTeX to one line of text. Values without commands bypass the slow library."""
    if "\\" in latex:
        # Databases leave these characters unescaped, and an unescaped % would start a comment.
        text = _get_latex_converter().latex_to_text(re.sub(r"(?<!\\)([%&#])", r"\\\1", latex))
    else:
        text = latex.replace("{", "").replace("}", "").replace("~", " ")
    return " ".join(text.split())


@cache
def _get_latex_converter() -> "LatexNodes2Text":
    from pylatexenc.latex2text import LatexNodes2Text

    return LatexNodes2Text()


# bibtexparser logs the errors that `_iter_bibtex_papers` raises or handles.
logging.getLogger("bibtexparser").addHandler(logging.NullHandler())


RIS = TableFormat(
    name="ris",
    suffixes=(".ris",),
    detect=partial(_has_tagged_record, _RIS_DIALECT),
    read=partial(read_decoded, _parse_ris),
)
WEB_OF_SCIENCE = TableFormat(
    name="wos", suffixes=(".ciw", ".isi"), detect=_is_wos, read=partial(read_decoded, _parse_wos)
)
PUBMED = TableFormat(
    name="pubmed",
    aliases=("medline",),
    suffixes=(".nbib", ".medline"),
    detect=partial(_has_tagged_record, _PUBMED_DIALECT),
    read=partial(read_decoded, _parse_pubmed),
)
BIBTEX = TableFormat(
    name="bibtex",
    suffixes=(".bib", ".bibtex"),
    detect=_is_bibtex,
    read=partial(read_decoded, _parse_bibtex),
)
