"""Splitting the exports of LexisNexis, Nexis Uni and Factiva into articles.

The parsers take text, so each layout can come from a text, Word, RTF, PDF or HTML file.
"""

import html
import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

from topicmix.io.readers.base import DocumentFormat, Record
from topicmix.io.readers.plain_text import DOCUMENT
from topicmix.text.cleaning.edits import EditBuffer
from topicmix.text.cleaning.markup_edits import remove_tags

Lines = list[str]

_COMMON_COLUMNS = "headline", "date", "source", "byline", "section", "body"
_MAX_HEADER_LINES = 12  # nonblank, on either side of an article's date
_MAX_HEADLINE_LINES = 5
_MAX_COVER_CHARACTERS = 2000  # Longer text outside the articles must be recognizable as a cover.

_MONTH = r"[^\W\d]{3,12}\.?"
# An optional weekday, and the date as group 1: "March 1, 2024", "1. März 2024" or "March 2024".
_DATE_PATTERN = re.compile(
    rf"(?:[^\W\d][\w-]{{1,13}},? )??((?:(?:\d\d?(?:\.|er)? (?:de )?)?{_MONTH},? (?:de )?"
    rf"|{_MONTH} \d\d?, ?)[12]\d{{3}}\b|\d{{4}} ?年 ?\d\d? ?月 ?\d\d? ?日)"
)
_COPYRIGHT_PATTERN = re.compile(
    r"(?i)(?:©|\(c\)|copyright\b).{0,150}?\b[12]\d{3}\b|©|copyright (?:©|\(c\))"
    r"|.{0,150}all rights reserved\.?$"
)
_PAGE_HEADER_PATTERN = re.compile(r"\n *+(?:Page \d+ of \d+ *+(?=\n)|.{0,30}© \d{4} Factiva.*)")

# The line above each article of LexisNexis, and below each of Nexis Uni and Factiva.
_LEXISNEXIS_MARKER = (
    r"(?:FOCUS - )?\d+ (?:of|de|van|di) \d+ DOCUMENT[A-Z]*|Do[ck]ument \d+ (?:von|de) \d+"
)
_NEXIS_UNI_MARKER = "End of Document"
_FACTIVA_MARKER = (
    r"(?:AN[ \t|]+)?(?:Do[ck]umento?|Документ|文書|文件) (?=[A-Za-z]*\d)([A-Za-z\d]{15,30})\|?"
)
_HTML_MARKER_PATTERN = re.compile(
    rf">\s*+(?:{_LEXISNEXIS_MARKER}|{_NEXIS_UNI_MARKER}|{_FACTIVA_MARKER})\s*<"
)

# Only known names start a field, because a paragraph may start with "LONDON:" or "OBAMA:".
_FIELD_PATTERN = re.compile(r"([^\W\d][\w-]{1,24}(?: [\w-]{1,12})?):(?:\s+|$)")
_HEADER_FIELDS = frozenset(
    "headline byline section length dateline highlight source series column edition".split()
)
_TRAILER_FIELDS = frozenset(
    """
    load_date language publication_type document_type journal_code pub_subject subject industry
    geographic person company organization ticker graphic url notes type distribution correction
    correction_date
    """.split()
)
_ENGLISH_FIELD_NAMES = {
    name: english
    for english, names in {
        "byline": "autor auteur",
        "section": "rubrik rubrique sección",
        "length": "länge longueur lengte longitud",
        "load_date": "update date_chargement fecha_de_carga",
        "language": "sprache langue taal idioma",
        "graphic": "grafik graphique",
    }.items()
    for name in names.split()
}
_COVER_PATTERN = re.compile(
    r"(?m)^ *(?:Download Request:|Job Number:|Client/Matter:|Do[ck]ument\w* \(\d+\) *$)"
)

_FACTIVA_FIELD_NAMES = {
    "SE": "section",
    "CLM": "column",
    "HD": "headline",
    "BY": "byline",
    "CR": "credit",
    "WC": "length",
    "PD": "date",
    "ET": "time",
    "SN": "source",
    "SC": "source_code",
    "NGC": "source_group",
    "GC": "source_group_code",
    "ED": "edition",
    "PG": "page",
    "VOL": "volume",
    "LA": "language",
    "CY": "copyright",
    "CX": "correction",
    "LP": "body",
    "TD": "body",
    "ART": "graphic",
    "CT": "contact",
    "RF": "reference",
    "CO": "company",
    "IN": "industry",
    "NS": "subject",
    "RE": "region",
    "IPC": "provider_codes",
    "IPD": "provider_descriptors",
    "PUB": "publisher",
    "AN": "accession_number",
}
_FACTIVA_TAG_PATTERN = re.compile(rf"({'|'.join(_FACTIVA_FIELD_NAMES)})(?:[ \t|]+|$)")
# In the body, one space is not enough after a tag that is also a word, as in "IN THE morning".
_FACTIVA_BODY_TAG_PATTERN = re.compile(r"[A-Z]+(?:$| *[\t|]|  | \w+ : )|(?:TD|IP[CD]|PUB) ")
_WORD_COUNT_PATTERN = re.compile(r"\d[\d,. ]{0,8} ?(?:[^\W\d]{4,9}|語|字)")
_CONTENTS_LINE_PATTERN = re.compile(r"\.{5} ?\d+$")
_BYLINE_PREFIX_PATTERN = re.compile(r"(?:By|Von|Par|Por) ")
_NAME_SEPARATOR_PATTERN = re.compile(r"[,;/&]| (?:and|und|et|in) ")
_MAX_NAME_WORDS = 3


class NewsExport(NamedTuple):
    """An export's articles, and the number of nonblank lines outside them, as on a cover page."""

    articles: list[Record]
    n_skipped_lines: int


def parse_news_export(text: str) -> NewsExport | None:
    """Split `text` into articles, or return None if it is not the export of a news database."""
    if text.lstrip().startswith("<") and _HTML_MARKER_PATTERN.search(text):
        text = _convert_html_to_text(text)
    text = f"\n{text}\n".replace("\xa0", " ").replace("\ufeff", "").replace("\f", "\n")
    text = _PAGE_HEADER_PATTERN.sub("", text)
    return _parse_lexisnexis(text) or _parse_nexis_uni(text) or _parse_factiva(text)


def _convert_html_to_text(markup: str) -> str:
    buffer = EditBuffer(re.sub(r"(?i)</td>", "\t", " ".join(markup.split())))
    buffer.apply(remove_tags(buffer.text))
    return re.sub("  +", " ", html.unescape(buffer.text))


def _split_at_marker(text: str, marker: str) -> list[str]:
    """Split at the lines that match `marker`. Its groups are included, as in `re.split`."""
    return re.split(rf"\n[ \t]*+(?:{marker})[ \t]*+(?=\n)", text)


def _get_nonblank_lines(text: str) -> Lines:
    return list(filter(None, map(str.strip, text.split("\n"))))


def _find_line(lines: Lines, matches: Callable[[str], object], default: int) -> int:
    return next((index for index, line in enumerate(lines) if matches(line)), default)


def _extract_date(line: str) -> str:
    """Return the date that starts `line`, without its weekday, or ""."""
    match = _DATE_PATTERN.match(line)
    return match[1] if match and not _COPYRIGHT_PATTERN.match(line) else ""


def _get_field_name(line: str) -> str:
    """Return the column name for a line such as "LOAD-DATE: ...", or ""."""
    match = _FIELD_PATTERN.match(line)
    if not match:
        return ""
    name = re.sub("[ -]", "_", match[1].lower())
    if name == "update" and not _DATE_PATTERN.fullmatch(line[match.end() :]):
        return name  # German for the load date, but also the start of an English paragraph
    return _ENGLISH_FIELD_NAMES.get(name, name)


def _parse_fields(lines: Iterable[str], name: str) -> Record:
    """Parse "Name: value" lines. Others continue the previous field, which is at first `name`."""
    values: dict[str, Lines] = {}
    for line in lines:
        if field_name := _get_field_name(line):
            name, line = field_name, line.partition(":")[2]
        elif _COPYRIGHT_PATTERN.match(line):
            name = "copyright"
        values.setdefault(name, []).append(line.strip())
    return {name: " ".join(parts).strip() for name, parts in values.items()}


def _find_trailer(paragraphs: Lines) -> int:
    """Return the index of the first of the fields and copyright lines below the body."""
    names = list(map(_get_field_name, paragraphs))
    index = max((i for i, name in enumerate(names) if name == "load_date"), default=len(names))
    while index and (
        names[index - 1] in _TRAILER_FIELDS
        or (index == len(names) and _COPYRIGHT_PATTERN.match(paragraphs[index - 1]))
    ):
        index -= 1
    return index


def _make_article(fields: Record) -> Record:
    """Add `text` and the common columns. A highlight is text, unless the body repeats it."""
    article = dict.fromkeys(_COMMON_COLUMNS, "") | fields
    highlight = article.get("highlight", "")
    parts = article["headline"], "" if highlight in article["body"] else highlight, article["body"]
    return article | {"text": "\n\n".join(filter(None, parts))}


def _parse_lexisnexis(text: str) -> NewsExport | None:
    cover, *segments = _split_at_marker(text, _LEXISNEXIS_MARKER)
    if len(cover) > _MAX_COVER_CHARACTERS and segments and not _COVER_PATTERN.search(cover):
        return None
    articles = list(map(_parse_lexisnexis_article, segments))
    if not any(article.keys() & {"length", "load_date"} or article["date"] for article in articles):
        return None
    return NewsExport(articles, len(_get_nonblank_lines(cover)))


def _parse_lexisnexis_article(segment: str) -> Record:
    """Parse the centered source and date, the headline, the fields, the body and the trailer."""
    lines = segment.strip("\n").split("\n")
    top = [(i, line.strip()) for i, line in enumerate(lines) if line.strip()][:_MAX_HEADER_LINES]
    top = list(takewhile(lambda item: _get_field_name(item[1]) not in _HEADER_FIELDS, top))
    fields: Record = {}
    # The first line is the source, even if it is named like a date.
    if (position := _find_line([line for _, line in top[1:]], _extract_date, -1) + 1) > 0:
        index, date_line = top[position]
        sources = [line for _, line in top[:position] if not _COPYRIGHT_PATTERN.match(line)]
        stop = index + 1
        while stop < len(lines) and lines[stop].startswith("  ") and lines[stop].strip():
            stop += 1
        edition = " ".join(map(str.strip, lines[index + 1 : stop]))
        fields = {"source": " ".join(sources), "date": _extract_date(date_line), "edition": edition}
        lines = lines[stop:]

    paragraphs = _unwrap_paragraphs(lines)
    names = list(map(_get_field_name, paragraphs))
    is_field = [
        name in _HEADER_FIELDS and paragraph.partition(":")[0].isupper()
        for name, paragraph in zip(names[:_MAX_HEADER_LINES], paragraphs, strict=False)
    ]
    if True in is_field[: _MAX_HEADLINE_LINES + 1]:
        start = is_field.index(True)
        stop = names.index("length") if "length" in names[start:_MAX_HEADER_LINES] else start
        while stop < len(is_field) and is_field[stop]:
            stop += 1
    else:
        start = stop = min(1, _find_trailer(paragraphs))
    header = _parse_fields(paragraphs[start:stop], "headline")
    headline = " ".join(filter(None, [*paragraphs[:start], header.get("headline")]))
    body = paragraphs[stop:]
    trailer_start = _find_trailer(body)
    trailer = _parse_fields(body[trailer_start:], "notes")
    text = "\n\n".join(body[:trailer_start]).removeprefix("BODY:").strip()
    return _make_article(trailer | header | fields | {"headline": headline, "body": text})


def _unwrap_paragraphs(lines: Lines) -> Lines:
    """Join wrapped lines. A paragraph ends at a blank line, before a field and after LENGTH."""
    stripped = [line.strip() for line in lines]
    is_wrapped = "\n\n" in "\n".join(stripped).strip()
    paragraphs: list[Lines] = []
    is_continuation = False
    for line in stripped:
        name = _get_field_name(line) if line.partition(":")[0].isupper() else ""
        if line and is_continuation and name not in _HEADER_FIELDS and name not in _TRAILER_FIELDS:
            paragraphs[-1].append(line)
        elif line:
            paragraphs.append([line])
        is_continuation = is_wrapped and bool(line) and name != "length"
    return list(map(" ".join, paragraphs))


def _parse_nexis_uni(text: str) -> NewsExport | None:
    *segments, remainder = _split_at_marker(text, _NEXIS_UNI_MARKER)
    if not segments:  # A download of separate files has the cover page as one more file.
        has_entries = "Client/Matter:" in text and re.search(r"(?m)^Documents? \(\d+\)", text)
        return NewsExport([], len(_get_nonblank_lines(text))) if has_entries else None
    n_skipped_lines = 0
    if "Body" in (lines := _get_nonblank_lines(remainder)) or len(lines) > _MAX_HEADER_LINES:
        segments.append(remainder)
    else:
        n_skipped_lines = len(lines)
    articles, is_export = [], False
    for lines in filter(None, map(_get_nonblank_lines, segments)):
        article, n_cover_lines = _parse_nexis_uni_article(lines)
        has_label = "Body" in lines or "load_date" in article
        is_export |= has_label and bool(article["date"])
        articles.append(article)
        n_skipped_lines += n_cover_lines
    return NewsExport(articles, n_skipped_lines) if is_export else None


def _parse_nexis_uni_article(lines: Lines) -> tuple[Record, int]:
    """Parse the headline, source, date, fields, "Body" and the trailer. Count the cover's lines."""
    body_index = _find_line(lines, "Body".__eq__, len(lines))
    cover_end = max(
        (i + 1 for i in range(body_index) if _COVER_PATTERN.match(lines[i])),
        default=0,
    )
    # The date is the last above the fields, because a headline may start with a date too.
    date_index = 0
    for index in range(cover_end + 1, body_index):
        if date_index and _is_nexis_uni_field(lines[index]):
            break
        if _extract_date(lines[index]):
            date_index = index
    if not date_index or (not cover_end and date_index > _MAX_HEADER_LINES):
        return _make_article({"body": "\n".join(lines)}), 0
    start = _find_headline_start(lines[: date_index - 1], cover_end) if cover_end else 0
    headline = " ".join(lines[start : date_index - 1])

    body_start = body_index + 1
    if body_index == len(lines):
        body_index = date_index + 1
        while body_index < len(lines) and _is_nexis_uni_field(lines[body_index]):
            body_index += 1
        body_start = body_index
    # Each page of a PDF file repeats the headline.
    body = [line for line in lines[body_start:] if line != headline]
    trailer_start = _find_trailer(body)
    for heading in ("Classification", "Graphic"):
        positions = (i for i in range(trailer_start) if body[i] == heading)
        trailer_start = max(positions, default=trailer_start)
    trailer = [line for line in body[trailer_start:] if line not in ("Classification", "Graphic")]
    fields = _parse_fields(trailer, "graphic")
    fields |= _parse_fields(lines[date_index + 1 : body_index], "edition")
    fields |= {"source": lines[date_index - 1], "date": _extract_date(lines[date_index])}
    fields |= {"headline": headline, "body": "\n".join(body[:trailer_start])}
    return _make_article(fields), start


def _is_nexis_uni_field(line: str) -> bool:
    return _get_field_name(line) in _HEADER_FIELDS or bool(_COPYRIGHT_PATTERN.match(line))


def _find_headline_start(lines: Lines, cover_end: int) -> int:
    """Find where the headline starts in `lines`, which end with it. The cover lists it as "1."."""
    cover = " ".join(lines[:cover_end])
    starts = range(max(cover_end, len(lines) - _MAX_HEADLINE_LINES), len(lines))
    listed = (start for start in starts if f"1. {' '.join(lines[start:])}" in cover)
    return next(listed, max(len(lines) - 1, cover_end))


def _parse_factiva(text: str) -> NewsExport | None:
    *parts, remainder = _split_at_marker(text, _FACTIVA_MARKER)
    if not parts:
        return None
    articles: list[Record] = []
    n_skipped_lines = 0
    for segment, accession_number in zip(parts[::2], parts[1::2], strict=True):
        lines = _get_nonblank_lines(segment)
        contents = (i + 1 for i, line in enumerate(lines) if _CONTENTS_LINE_PATTERN.search(line))
        start = 0 if articles else max(contents, default=0)
        if start and _find_factiva_header(lines[:start]) is not None:
            start = 0  # The dotted lines are a table in the article.
        fields = _parse_factiva_article(lines[start:])
        articles.append(_make_article(fields | {"accession_number": accession_number}))
        n_skipped_lines += start
    if not any(article["date"] for article in articles):
        return None
    lines = _get_nonblank_lines(remainder)
    fields = _parse_factiva_article(lines)
    is_long = len(remainder) > _MAX_COVER_CHARACTERS and "Search Summary" not in remainder
    if is_long or fields.get("date"):
        return NewsExport([*articles, _make_article(fields)], n_skipped_lines)
    return NewsExport(articles, n_skipped_lines + len(lines))


def _find_factiva_header(lines: Lines) -> int | None:
    """Return the index of the word count, which is directly above the date, or None."""
    for index, line in enumerate(lines[: min(_MAX_HEADER_LINES, len(lines) - 1)]):
        if _WORD_COUNT_PATTERN.fullmatch(line) and _extract_date(lines[index + 1]):
            return index
    return None


def _parse_factiva_article(lines: Lines) -> Record:
    top_tags = {m[1] for m in map(_FACTIVA_TAG_PATTERN.match, lines[: 3 * _MAX_HEADER_LINES]) if m}
    if top_tags >= {"HD", "PD"}:
        return _parse_factiva_tags(lines)
    index = _find_factiva_header(lines)
    if index is None:
        return {"body": "\n".join(lines)}
    fields = _parse_factiva_headline(lines[:index])
    fields |= {"length": lines[index], "date": _extract_date(lines[index + 1])}
    lines = lines[index + 2 :]
    if lines and re.match(r"\d\d?:\d\d", lines[0]):
        fields["time"] = lines.pop(0)
    # The source's code, the edition, the page and the language precede the copyright.
    start = _find_line(lines[:_MAX_HEADER_LINES], _COPYRIGHT_PATTERN.match, 0) + 1
    return fields | {"source": "".join(lines[:1]), "body": "\n".join(lines[start:])}


def _parse_factiva_headline(lines: Lines) -> Record:
    """Separate the headline from the unlabelled section above it and byline below it."""
    byline_start = _find_line(lines[1:], _BYLINE_PREFIX_PATTERN.match, len(lines) - 1) + 1
    indices = [index for index in range(byline_start) if not _is_name_list(lines[index])]
    if not indices and lines:
        indices = [max(range(byline_start), key=lambda index: len(lines[index].split()))]
    start, stop = (indices[0], indices[-1] + 1) if indices else (0, 0)
    parts = {"section": lines[:start], "headline": lines[start:stop], "byline": lines[stop:]}
    return {name: " ".join(part) for name, part in parts.items()}


def _is_name_list(line: str) -> bool:
    names = [name.split() for name in _NAME_SEPARATOR_PATTERN.split(line)]
    return all(len(n) <= _MAX_NAME_WORDS and all(w[0].isupper() for w in n) for n in names)


def _parse_factiva_tags(lines: Lines) -> Record:
    """Parse an article whose fields start with codes, such as HD for the headline."""
    values: dict[str, Lines] = {}
    name = "notes"
    for line in lines:
        tag = _FACTIVA_TAG_PATTERN.match(line)
        if tag and (name != "body" or _FACTIVA_BODY_TAG_PATTERN.match(line)):
            name, line = _FACTIVA_FIELD_NAMES[tag[1]], line[tag.end() :]
        if line := line.strip("| \t"):
            values.setdefault(name, []).append(line)
    return {name: ("\n" if name == "body" else " ").join(parts) for name, parts in values.items()}


# `read_documents` splits the exports. This format keeps a lone text file from being read as lines.
NEWS = DocumentFormat(
    name="news", detect=lambda prefix: parse_news_export(prefix) is not None, read=DOCUMENT.read
)
