"""Files that are one document each: PDF, Word and RTF readers, and tables with a row per file."""

import io
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, is_zipfile

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable, format_names
from topicmix.io.readers.base import (
    Document,
    DocumentFormat,
    NoTextError,
    Record,
    convert_records_to_tables,
    describe_skipped_items,
)
from topicmix.io.readers.news import parse_news_export
from topicmix.io.readers.plain_text import DOCUMENT
from topicmix.io.sources import Source, open_zip_archive

if TYPE_CHECKING:
    from docx.oxml.xmlchemy import BaseOxmlElement
    from pypdfium2 import PdfPage

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe.
_MAX_STAMP_CHARACTERS = 60  # A scanner or a library may stamp this much text on a scanned page.
_MIN_SCANNED_AREA_SHARE = 0.5  # of a page, covered by one image

_MAX_RTF_SIGNATURE_OFFSET = 100  # allows for a byte-order mark and blank lines
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # starts an encrypted or Word 97 document
# Deleted and moved text, the copy of a text box for old programs, a pronunciation, and tab stops.
_SKIPPED_DOCX_ELEMENTS = {"del", "moveFrom", "Fallback", "rt", "pPr"}
_CHARACTER_BY_DOCX_ELEMENT = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}


def read_documents(
    files: Sequence[tuple[Source, DocumentFormat]], settings: ReadSettings, split_exports: bool
) -> Iterator[TextTable]:
    """Yield tables with a row per file: `id`, `folder`, `text`, and the format's other columns.

    A transcript has a row per turn instead, and with `split_exports` a news export has a row per
    article. Files without text are skipped, with a note.
    """
    encodings: set[str] = set()
    skipped_counts: Counter[str] = Counter()
    skipped_files: dict[str, list[str]] = defaultdict(list)  # the names of files, by cause
    has_turns = any(format.has_turns for _, format in files)
    n_replaced = n_exports = 0

    def iter_records() -> Iterator[Record]:
        nonlocal n_replaced, n_exports
        for source, format in files:
            try:
                document = format.read(source, settings)
            except NoTextError as cause:
                skipped_files[str(cause)].append(source.name)
                continue
            encodings.add(document.encoding)
            skipped_counts.update(document.skipped_counts)
            n_replaced += document.n_replaced
            directory = PurePath(source.name).parent.as_posix()
            record = {"id": source.name, "folder": directory, "text": document.text}
            record |= {"file": source.name} if has_turns else {}
            is_eligible = split_exports and not document.columns and not document.turns
            if export := parse_news_export(document.text) if is_eligible else None:
                if not export.articles:
                    skipped_files["a list of search results"].append(source.name)
                    continue
                n_exports += 1
                skipped_counts["lines outside the articles"] += export.n_skipped_lines
                for number, article in enumerate(export.articles, 1):
                    suffix = f"#{number}" if len(export.articles) > 1 else ""
                    yield article | record | {"id": source.name + suffix, "text": article["text"]}
            elif not document.turns:
                yield record | document.columns
            for number, turn in enumerate(document.turns, 1):
                turn_id = f"{source.name}#{number}" if len(files) > 1 else str(number)
                yield record | {"id": turn_id} | turn
        if sum(map(len, skipped_files.values())) == len(files):
            raise InputError(f"No document could be read: {'; '.join(describe_skipped_files())}.")

    def describe_skipped_files() -> list[str]:
        return [
            f"{len(names):,} left out as {cause}: {format_names(names)}"
            for cause, names in skipped_files.items()
        ]

    def get_notes() -> list[str]:
        encoding_names = ", ".join(sorted(encodings - {""}))
        unit = "turn, with the column 'speaker'" if has_turns else "file"
        notes = [encoding_names] if encoding_names else []
        if n_exports + sum(map(len, skipped_files.values())) < len(files):
            notes.append(f"one document a {unit}")
        if n_exports:
            plural = "s" * (n_exports > 1)
            notes.append(f"one document an article in {n_exports:,} news export{plural}")
        return [*notes, *describe_skipped_files(), *describe_skipped_items(skipped_counts)]

    for table in convert_records_to_tables(iter_records(), get_notes):
        yield replace(table, n_replaced=n_replaced)


def format_file_counts(formats: Sequence[DocumentFormat]) -> str:
    """Count files by format, most common first, as in "12 PDF files and 1 text file"."""
    kinds = {DOCUMENT.name: "text", "transcript": "transcript"}
    counts = Counter(kinds.get(format.name, format.name.upper()) for format in formats)
    return " and ".join(f"{n:,} {kind} file{'s' * (n > 1)}" for kind, n in counts.most_common())


def _read_pdf(source: Source, settings: ReadSettings) -> Document:
    import pypdfium2 as pdfium

    data = source.read()
    with _PDFIUM_LOCK:
        try:
            with closing(pdfium.PdfDocument(data)) as pdf:
                pages = [_extract_page_text(page) for page in pdf]
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise NoTextError("protected by a password") from None
            raise NoTextError("damaged or not PDF") from None
    text = "\n\n".join(page for page in pages if page)
    if not text:
        raise NoTextError("scanned or blank, with no text to read until OCR is run")
    return Document(text, skipped_counts=Counter({"scanned pages": pages.count(None)}))


def _extract_page_text(page: "PdfPage") -> str | None:
    """Return a page's text, or None if the page is a scanned image."""
    with closing(page):
        text = page.get_textpage().get_text_bounded().strip()
        if len(text) <= _MAX_STAMP_CHARACTERS and _is_covered_by_image(page):
            return None
    # PDFium replaces a line-end hyphen with a marker. Restore it for the text cleaner.
    return text.replace("\r\n", "\n").replace("\x02", "-\n").replace("\ufffe", "-\n")


def _is_covered_by_image(page: "PdfPage") -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    width, height = page.get_size()
    for image in page.get_objects([FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = image.get_bounds()
        if (right - left) * (top - bottom) > _MIN_SCANNED_AREA_SHARE * width * height:
            return True
    return False


def _read_docx(source: Source, settings: ReadSettings) -> Document:
    """Read a Word document with all tracked changes accepted."""
    data = source.read()
    if data.startswith(_COMPOUND_FILE_SIGNATURE):
        raise NoTextError("protected by a password, or in Word's old format")
    if is_zipfile(io.BytesIO(data)):
        open_zip_archive(source, data)
    try:
        parts, n_comments = _parse_docx_parts(data)
    except (BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, SyntaxError, ValueError):
        raise NoTextError("damaged or not from Word") from None
    texts = ["".join(_iter_element_text(part)).strip() for part in parts]
    if not any(texts):
        raise NoTextError("blank or only pictures")
    return Document("\n\n".join(filter(None, texts)), skipped_counts=Counter(comments=n_comments))


def _parse_docx_parts(data: bytes) -> tuple[list["BaseOxmlElement"], int]:
    """Parse the body, footnotes and endnotes, and count the comments.

    This uses python-docx's lower layer, because its `Document` misses insertions, text boxes and
    notes, and rejects a file with one broken image link.
    """
    from docx.opc import oxml
    from docx.opc.packuri import PACKAGE_URI, PackURI
    from docx.opc.phys_pkg import PhysPkgReader
    from docx.oxml.parser import parse_xml

    package: Any = PhysPkgReader(io.BytesIO(data))  # returns a private subclass

    def find_related_parts(origin: PackURI, type_suffix: str) -> list[PackURI]:
        xml = package.rels_xml_for(origin)
        relationships = [] if xml is None else oxml.parse_xml(xml)
        matching = [item for item in relationships if item.get("Type", "").endswith(type_suffix)]
        return [PackURI.from_rel_ref(origin.baseURI, item.get("Target", "")) for item in matching]

    [body] = find_related_parts(PACKAGE_URI, "/officeDocument")
    names = [body, *find_related_parts(body, "/footnotes"), *find_related_parts(body, "/endnotes")]
    comment_parts = find_related_parts(body, "/comments")
    n_comments = sum(len(parse_xml(package.blob_for(name))) for name in comment_parts)
    return [parse_xml(package.blob_for(name)) for name in names], n_comments


def _iter_element_text(element: "BaseOxmlElement") -> Iterator[str]:
    """Yield the text within `element` in reading order, with a line per paragraph."""
    name = str(element.tag).rpartition("}")[2]
    if name in _SKIPPED_DOCX_ELEMENTS:
        return
    if name == "txbxContent":  # A text box starts in the middle of a paragraph.
        yield "\n"
    for child in element:
        yield from _iter_element_text(child)
    yield (element.text or "") if name == "t" else _CHARACTER_BY_DOCX_ELEMENT.get(name, "")


def _read_rtf(source: Source, settings: ReadSettings) -> Document:
    from striprtf.striprtf import rtf_to_text

    markup = source.read().decode("cp1252", "replace")  # RTF escapes other characters.
    if "{\\rtf" not in markup[:_MAX_RTF_SIGNATURE_OFFSET]:
        raise NoTextError("damaged or not RTF")
    try:
        # striprtf would append each link's URL to its text.
        text = rtf_to_text(markup[markup.index("{") :].replace("HYPERLINK", ""), errors="replace")
    except (LookupError, ValueError):
        raise NoTextError("damaged or not RTF") from None
    # RTF escapes a character outside the Basic Multilingual Plane as two surrogates.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
    if not text:
        raise NoTextError("blank or only pictures")
    return Document(text)


RTF = DocumentFormat(
    name="rtf",
    suffixes=(".rtf",),
    detect=lambda prefix: prefix.startswith("{\\rtf"),
    read=_read_rtf,
    is_mostly_text=False,
)
PDF = DocumentFormat(
    name="pdf",
    suffixes=(".pdf",),
    detect=lambda prefix: prefix.startswith("%PDF-"),
    read=_read_pdf,
    is_mostly_text=False,
)
WORD = DocumentFormat(
    name="docx", suffixes=(".docx", ".docm"), read=_read_docx, is_mostly_text=False
)
