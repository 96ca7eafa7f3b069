"""Email: one message per file, or many in an mbox file."""

import codecs
import email
import re
from collections import Counter
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import parseaddr, parsedate_to_datetime
from itertools import pairwise

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.encoding import decode_bytes, decode_source, detect_text_encoding, read_text_prefix
from topicmix.io.readers.base import (
    Document,
    DocumentFormat,
    EmptyFileError,
    NoTextError,
    Record,
    TableFormat,
    convert_records_to_tables,
    describe_skipped_items,
)
from topicmix.io.sources import Source, check_in_memory_size

# The line that opens a message in an mbox file, with a header below it. Not every program escapes
# a line of a body that starts with "From ", so the line must also have a time, or nothing else.
_MBOX_SEPARATOR_PATTERN = r"(?m)^From (?:[^\n]{0,200}\d:\d\d[^\n]{0,40}|-? ?\r?)\n(?=>?[\w-]+:)"
# A Maildir names a message by its time, and then its process or its flags. Archives such as
# SpamAssassin's use a number and a digest.
_MESSAGE_FILE_NAME_PATTERN = r"\d{10}\.(?:\w*M\d+P\d+.*|.+[:;!]2,\w*)|\d+\.[0-9a-f]{32}"
_MAX_SEPARATOR_BYTES = 500  # including the name of the next header
_ENCODED_WORD_PATTERN = r"=\?[\w*.:-]+\?[bBqQ]\?[ ->@-~]*\?="
_ENCODED_WORD_RUN_PATTERN = re.compile(rf"{_ENCODED_WORD_PATTERN}(?:\s+{_ENCODED_WORD_PATTERN})*")
_HEADER_PATTERN = re.compile(r"(?m)^([\w-]+):")
_TRANSPORT_HEADERS = {"message-id", "received", "mime-version", "return-path"}  # added by software
_REPLY_PREFIX_PATTERN = re.compile(
    r"(?i)^(?:(?:re|fwd?|aw|wg|sv|vs|tr|rv|antw|enc)(?:\[\d+\])? ?:\s*)+"
)
# Mailman's archives write an address as "ann at example.org", with "at" in the list's language.
_MAILMAN_AT_PATTERN = re.compile(
    r"((?:^|<)[\w.+=-]++) [a-z]{1,3} (?=[\w-]++(?:\.[\w-]++)++(?:>|\s*+\(|\s*+$))"
)
_HEADER_BY_COLUMN = {
    "subject": "Subject",
    "from": "From",
    "to": "To",
    "cc": "Cc",
    "message_id": "Message-ID",
    "labels": "X-Gmail-Labels",
}
# Mail programs declare these charsets but use their supersets.
_SUPERSET_ENCODINGS = {
    "us-ascii": "utf-8",
    "iso-8859-1": "cp1252",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "ks_c_5601-1987": "cp949",
}


class _RawHeaderPolicy(Compat32):
    """Returns headers unparsed. The modern policy is far slower, and fails on invalid ones."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value


def _is_message(prefix: str) -> bool:
    """Require a transport header, because a letter or memo may also start with From and Subject."""
    prefix = prefix.lstrip()
    names = {name.lower() for name in _HEADER_PATTERN.findall(prefix.partition("\n\n")[0])}
    return bool(_HEADER_PATTERN.match(prefix) and "from" in names and names & _TRANSPORT_HEADERS)


def _is_mbox(prefix: str) -> bool:
    separator = re.match(_MBOX_SEPARATOR_PATTERN, prefix.lstrip())
    return bool(separator and re.search(r"(?mi)^(?:from|subject|date|x-[\w-]+|received):", prefix))


def _iter_byte_chunks(source: Source) -> Iterator[bytes]:
    """Yield raw bytes, because each message has its own encoding. UTF-16 is converted to UTF-8."""
    for chunk_index, (data, _) in enumerate(source.iter_chunks()):
        if chunk_index == 0 and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield from (chunk.text.encode() for chunk in decode_source(source, "utf-16"))
            return
        data = data.removeprefix(codecs.BOM_UTF8).lstrip() if chunk_index == 0 else data
        yield data if b"\n" in data else data.replace(b"\r", b"\n")


def _read_message(source: Source, settings: ReadSettings) -> Document:
    data = bytearray()
    for chunk in _iter_byte_chunks(source):
        data += chunk
        check_in_memory_size(source, len(data))
    if not data.strip():
        raise NoTextError("empty")
    if b"\0" in data.partition(b"\n")[0]:
        raise NoTextError("damaged or not mail")
    return _parse_message(bytes(data), source, settings)


def _read_mbox(source: Source, settings: ReadSettings) -> Iterator[TextTable]:
    prefix = read_text_prefix(source, None)
    if prefix.strip() and not _is_mbox(prefix) and not _is_message(prefix):
        raise InputError(f"{source.name} does not start with a message, so it is not mbox.")
    skipped_counts: Counter[str] = Counter()

    def iter_records() -> Iterator[Record]:
        for data in _iter_mbox_messages(source):
            document = _parse_message(re.sub(rb"(?m)^>(>*From )", rb"\1", data), source, settings)
            skipped_counts.update(document.skipped_counts)
            yield {"text": document.text, **document.columns}

    def get_notes() -> list[str]:
        return ["mail, as subject and body", *describe_skipped_items(skipped_counts)]

    return convert_records_to_tables(iter_records(), get_notes)


def _iter_mbox_messages(source: Source) -> Iterator[bytes]:
    """Split an mbox file as it is read. The `mailbox` module cannot read from an archive."""
    separator = re.compile(_MBOX_SEPARATOR_PATTERN.encode())
    pending = bytearray()
    search_offset = 0
    for chunk in _iter_byte_chunks(source):
        pending += chunk
        check_in_memory_size(source, len(pending))
        starts = [match.start() for match in separator.finditer(pending, max(search_offset, 1))]
        for start, stop in pairwise([0, *starts]):
            yield bytes(pending[start:stop])
        del pending[: max(starts, default=0)]
        search_offset = len(pending) - _MAX_SEPARATOR_BYTES  # A separator may span two chunks.
    if not pending.strip():
        raise EmptyFileError(f"{source.name} is empty.")
    yield bytes(pending)


def _parse_message(data: bytes, source: Source, settings: ReadSettings) -> Document:
    skipped_counts: Counter[str] = Counter()
    encoding = settings.encoding or _detect_fallback_encoding(data)
    try:
        message = email.message_from_bytes(data, policy=_RawHeaderPolicy())
        body = _extract_body(message, encoding, skipped_counts).replace("\r\n", "\n").strip()
    except RecursionError:
        raise InputError(f"A message in {source.name} is nested too deeply to read.") from None
    headers = {name: message.get(key, "") for name, key in _HEADER_BY_COLUMN.items()}
    columns = {name: _decode_header(value, encoding) for name, value in headers.items()}
    columns["sender"] = parseaddr(_MAILMAN_AT_PATTERN.sub(r"\1@", headers["from"]))[1].lower()
    columns["date"] = _normalize_date(_decode_header(message.get("Date", ""), encoding))
    columns["body"] = body
    text = f"{_REPLY_PREFIX_PATTERN.sub('', columns['subject'])}\n\n{body}".strip()
    return Document(text, columns, skipped_counts=skipped_counts)


def _detect_fallback_encoding(data: bytes) -> str:
    """Choose the encoding of raw headers. They are too short for chardet, so it comes last."""
    try:
        data.decode()
    except UnicodeDecodeError:
        declared = re.search(rb'(?i)charset="?([\w-]+)', data)
        return declared[1].decode().lower() if declared else detect_text_encoding(data)
    return "utf-8"


def _extract_body(part: Message, encoding: str | None, skipped_counts: Counter[str]) -> str:
    """Join the inline text parts, and count the others in `skipped_counts`."""
    content_type = part.get_content_type()
    if part.get_content_disposition() == "attachment":
        skipped_counts["attachments"] += 1
        return ""
    if content_type == "multipart/encrypted" or content_type.endswith("pkcs7-mime"):
        skipped_counts["encrypted bodies"] += 1
        return ""
    if part.is_multipart():
        children = [child for child in part.get_payload() if isinstance(child, Message)]
        texts = [_extract_body(child, encoding, skipped_counts) for child in children]
        texts = [text for text in texts if text.strip()]
        # Alternatives have the same content, and the plainest comes first.
        return "\n\n".join(texts[:1] if content_type == "multipart/alternative" else texts)
    # A multipart body whose boundary is missing is not split, and may still be text.
    is_text = content_type in ("text/plain", "text/html") or content_type.startswith("multipart/")
    if not is_text:
        skipped_counts["attachments"] += 1
        return ""
    data, charset = part.get_payload(decode=True), part.get_content_charset() or encoding
    return _decode_text(data, charset) if isinstance(data, bytes) else ""


def _decode_text(data: bytes, encoding: str | None) -> str:
    return decode_bytes(data, _SUPERSET_ENCODINGS.get(encoding or "", encoding))


def _decode_header(raw: str, encoding: str | None) -> str:
    """Decode a header with RFC 2047 encoded words or raw bytes into one line."""
    text = _decode_text(raw.encode("ascii", "surrogateescape"), encoding)
    text = _ENCODED_WORD_RUN_PATTERN.sub(_decode_encoded_words, text)
    return " ".join(text.split())


def _decode_encoded_words(match: re.Match[str]) -> str:
    try:
        runs = decode_header(" ".join(match[0].split()))
    except HeaderParseError:
        return match[0]
    texts = (_decode_text(run, charset) if isinstance(run, bytes) else run for run, charset in runs)
    return "".join(texts)


def _normalize_date(header: str) -> str:
    try:
        return parsedate_to_datetime(header).isoformat()
    except (ValueError, OverflowError):
        return header


MESSAGE = DocumentFormat(
    name="eml",
    suffixes=(".eml",),
    file_name_pattern=_MESSAGE_FILE_NAME_PATTERN,
    detect=_is_message,
    read=_read_message,
)
MBOX = TableFormat(name="mbox", suffixes=(".mbox", ".mbx"), detect=_is_mbox, read=_read_mbox)
