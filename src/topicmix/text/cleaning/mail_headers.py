"""Detection of mail header blocks, with or without line breaks, and the rule for attachments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from topicmix.text.cleaning import mail_phrases
from topicmix.text.cleaning.edits import Edit, EditKind, sort_edits
from topicmix.text.cleaning.mail_phrases import SENDER_FIELDS, SUBJECT_FIELDS, build_alternation
from topicmix.text.cleaning.prefilter import LINE_START_PATTERN, build_word_patterns

_COLON_PREFILTER = r"[ *\xc2\xa0]*:"
HEADER_PREFILTERS = [
    *build_word_patterns(SUBJECT_FIELDS, suffix=_COLON_PREFILTER),
    *build_word_patterns(SENDER_FIELDS, LINE_START_PATTERN + r"[>*]? ?", _COLON_PREFILTER),
    "message-id:|content-type:| sent:",
]
_UNAMBIGUOUS_RAW_FIELDS = {"message-id", "received", "mime-version", "content-type", "newsgroups"}

_COLON_PATTERN = re.compile(r":(?![/\d])\*{0,2}")
# Matches the reversed text before a colon, including "Enviado el:" and "Enviada em:".
_REVERSED_FIELD_NAME_PATTERN = re.compile(
    r"[ \xa0]?\*{0,2}(?:le |me )?(?P<name>[\w.-]{1,40}+)\*{0,2}"
    r"(?:(?P<indent>[ \t>]*+(?:\n|\Z))|(?=\s))"
)
_LOOKBEHIND_LENGTH = 80  # characters before a colon: a field's name and its indentation

# A value longer than `_MAX_VALUE_LENGTH` must be a list of addresses.
_MAX_VALUE_LENGTH = 200
_CHARACTERS_PER_ADDRESS = 80
# A line continues a field if it is indented. Lotus Notes wraps its lists without indenting.
_FOLDED_VALUE_PATTERN = re.compile(r"[^\n]*+(?:\n[ \t]++\S[^\n]*+|\n[^\n@/;]*+[@/;][^\n]*+)*+")
_INDENTED_VALUE_PATTERN = re.compile(r"[^\n]*+(?:\n[ \t]++\S[^\n]*+)*+")
_ADDRESS_LINES_PATTERN = re.compile(r"(?:(?<=[,;<])[ ]*+\n[^\n@]*+@[^\n]*[^\n ])*+")
_RECIPIENT_FIELDS = {"to", "cc", "bcc"}
# Without a line break, the last value is an address, a date, a mailbox's file, or one word.
_INLINE_VALUE_PATTERN = re.compile(
    r""" (?:[ ,;]*+(?:[^\s@]{1,30}+[ ]){0,3}?[^\s@]{1,64}+@\S++)++
       | [^:\n]{0,40}?\d:\d\d(?::\d\d)?(?:[ ][AP]M)?(?:[ ][-+]\d{4})?
       | [^:\n]{0,60}?\.(?i:pst|nsf)\b
       | [ ]*+\S*+ """,
    re.VERBOSE,
)
_SUBJECT_PREFIX_PATTERN = re.compile(
    rf"[ \t]*+(?:(?P<forward>{build_alternation(mail_phrases.FORWARD_PREFIXES)})"
    rf"|{build_alternation(mail_phrases.REPLY_PREFIXES)}) ?:"
)
# Lotus Notes names the sender and the time above the fields, on one line or two.
_LOTUS_TIME_PATTERN = re.compile(
    r"\d\d(?: ?[/.] ?\d\d){2}(?:\d\d)? \d\d?(?: ?: ?\d\d){1,2}(?i: [AP]M)?(?: [A-Z]{3})?"
)
_LOTUS_WORD_PATTERN = r"""(?:[A-Z][\w/&'-]*+(?:(?<=\b.)\.)?(?!\S)|[^\s@]*+@\S*+|"[^"\n]*+")"""
_LOTUS_SENDER_PATTERN = re.compile(
    rf"(?<!\S)(?:{_LOTUS_WORD_PATTERN} *+){{1,6}}(?:\s*+Sent by:[^\n]*+)?(?:on)?\s*+\Z"
)
_AFTER_LOTUS_TIME_PATTERN = re.compile(r"\s*+(?:(?:Please respond to|Sent by:)[^\n]*+\s*+)*+")
# A Lotus Notes letterhead is a company name above "From:". Both are indented.
_LETTERHEAD_PATTERN = re.compile(r"(?<![^\n])\t[^\s:][^\n:]{0,50}+\n\t\n\t?\Z")
_LOTUS_LOOKBEHIND_LENGTH = 200
# An essay or a ticket may quote a mail. A colon or a long text then precedes the header.
_TRAILING_COLON_PATTERN = re.compile(r":\s*+\Z")
_MAX_REPLY_LENGTH = 10_000

_FILE_SUFFIX_PATTERN = "docx?|xlsx?|pptx?|pdf|rtf|wpd|dat|html?|gif|jpg|vcf|zip"
ATTACHMENT_PREFILTERS = [
    r"content-type:|-begin pgp |\[image\]|attached file:|[<(]embedded |<< ole ",
    rf"\.[a-z][a-z][a-z]x? ?>>|\.(?:{_FILE_SUFFIX_PATTERN})[\r\n\0]",
]

_BASE64_PATTERN = re.compile(r"\n(?:[A-Za-z0-9+/]{60,76}+\n)++(?:[A-Za-z0-9+/]*+={1,2}(?=\n))?")
_MIME_BOUNDARY_PATTERN = re.compile(
    r"""\n--(?=[-=_]*+[^\s=_-])\S{6,80}+
        (?: (?<=--)(?=\n|\Z) | (?:\n(?i:content-)[^\n]*+(?:\n[ \t][^\n]*+)*+)++ )""",
    re.VERBOSE,
)
_THROUGH_DASHES_PATTERN = r"(?:[^-]|-(?!----))*+-----"
_PGP_PATTERN = re.compile(
    r"-----BEGIN PGP (?:SIGNED MESSAGE-----(?:\nHash:[^\n]*+)?"
    rf"|{_THROUGH_DASHES_PATTERN}{_THROUGH_DASHES_PATTERN}END PGP{_THROUGH_DASHES_PATTERN})"
)
_ATTACHMENT_PATTERNS = [
    _BASE64_PATTERN,
    _MIME_BOUNDARY_PATTERN,
    re.compile(r"This is a multi-?part message in MIME format\.?"),
    _PGP_PATTERN,
    # The file placeholders of Outlook and Lotus Notes
    re.compile(r"<< ?[^<>\n]{1,100}\.[a-zA-Z]{3}x? ?>>"),
    re.compile(r"\(See attached file: [^()]{1,100}+\)"),
    re.compile(r"\[IMAGE\]"),
    re.compile(rf"\n - [^\n]{{1,80}}\.(?i:{_FILE_SUFFIX_PATTERN})(?=\n|\Z)"),
    re.compile(r"<(?:Embedded [^<>\n]{1,50}+|< OLE Object: [^<>\n]{1,50}+>)>"),
    re.compile(r"\(Embedded image moved to file: [^()]{1,100}+\)"),
]


class Header(NamedTuple):
    """A block of header fields."""

    start: int
    end: int
    subject: tuple[int, int]  # its span without "Re:", which may be empty
    is_forward: bool
    starts_quoted_message: bool  # A mail client put the block above an answered message.


class _Field(NamedTuple):
    name: str
    start: int
    value_start: int
    starts_line: bool


def find_headers(text: str) -> Iterator[Header]:
    """Yield the header blocks of `text` in order."""
    for block in _iter_field_blocks(text):
        if _is_header(text, block):
            yield _parse_header(text, block)
        elif block[0].start == 0 and block[0].name == "subject":  # Many datasets keep only this.
            yield _parse_header(text, block[:1])


def _iter_field_blocks(text: str) -> Iterator[list[_Field]]:
    """Yield runs of fields that are separated only by their values."""
    block: list[_Field] = []
    names: set[str] = set()
    for field in _iter_fields(text):
        if block and not _is_continuation(text, block[-1], names, field):
            yield block
            block, names = [], set()
        if block or _is_known_field(field.name):
            block.append(field)
            names.add(field.name)
    if block:
        yield block


def _is_known_field(name: str) -> bool:
    return name in mail_phrases.KNOWN_FIELDS or name.startswith(mail_phrases.RAW_FIELD_PREFIXES)


def _iter_fields(text: str) -> Iterator[_Field]:
    """Yield each name before a colon: known names anywhere, and any name at the start of a line."""
    for colon in _COLON_PATTERN.finditer(text):
        offset = colon.start()
        before = text[max(offset - _LOOKBEHIND_LENGTH, 0) : offset]
        if match := _REVERSED_FIELD_NAME_PATTERN.match(before[::-1]):
            name = match["name"][::-1].lower()
            if match["indent"] is not None:
                yield _Field(name, offset - match.start("indent"), colon.end(), starts_line=True)
            elif _is_known_field(name):
                yield _Field(name, offset - match.end(), colon.end(), starts_line=False)


def _is_continuation(text: str, previous: _Field, names: set[str], field: _Field) -> bool:
    """Return whether `field` belongs to the block that has `names` and ends with `previous`."""
    gap = text[previous.value_start : field.start].rstrip(" \t>")
    value = gap.rstrip()
    line_breaks = gap.count("\n", len(value))
    if not _is_known_field(field.name):
        # Raw mail has arbitrary fields, but below a memo's header, "Note:" is content.
        may_be_raw = "-" in field.name or not names.isdisjoint(_UNAMBIGUOUS_RAW_FIELDS)
        return may_be_raw and line_breaks == 1 and bool(_INDENTED_VALUE_PATTERN.fullmatch(value))
    if field.name in names and field.name in SENDER_FIELDS | SUBJECT_FIELDS:
        return False
    # Lotus Notes has blank lines among its fields, but elsewhere one ends the header.
    if line_breaks > 1 and (field.name in mail_phrases.RAW_FIELDS or names & SUBJECT_FIELDS):
        return False
    if field.starts_line:
        is_wrapped = len(value) < _MAX_VALUE_LENGTH and line_breaks == 1 and value.count("\n") == 1
        if is_wrapped or _FOLDED_VALUE_PATTERN.fullmatch(value):
            return True
        n_separators = sum(map(value.count, ",;@"))
        is_list = len(value) < _CHARACTERS_PER_ADDRESS * n_separators and "\n\n" not in value
        is_recipient_list = is_list and previous.name in _RECIPIENT_FIELDS
        return is_recipient_list and field.name not in names | SENDER_FIELDS
    if field.name in names and field.name in mail_phrases.OTHER_FIELDS:  # A repeat is body text.
        return False
    n_addresses = value.count("@") + value.count(";")
    is_short = len(value) < _MAX_VALUE_LENGTH + _CHARACTERS_PER_ADDRESS * n_addresses
    return is_short and "---" not in value and _INDENTED_VALUE_PATTERN.fullmatch(value) is not None


def _is_header(text: str, block: list[_Field]) -> bool:
    """Require a subject, send time or address, because an itinerary also has "From:" and "To:"."""
    names = {field.name for field in block if _is_known_field(field.name)}
    if len(names) < (2 if block[0].starts_line else 3):
        return False
    if names & _UNAMBIGUOUS_RAW_FIELDS:
        return True
    if names & SUBJECT_FIELDS or names & mail_phrases.SENT_FIELDS:
        return bool(names & SENDER_FIELDS or names & {"to", "cc"})
    last_start = block[-1].start
    last_value = text[last_start : last_start + _MAX_VALUE_LENGTH].partition("\n")[0]
    return bool(names & SENDER_FIELDS) and "@" in text[block[0].start : last_start] + last_value


def _parse_header(text: str, block: list[_Field]) -> Header:
    start, end = _find_header_start(text, block[0].start), _find_block_end(text, block)
    subject, is_forward = (end, end), False
    value_ends = [*(field.start for field in block[1:]), end]
    for field, value_end in zip(block, value_ends, strict=True):
        if field.name in SUBJECT_FIELDS:
            subject = min(_skip_subject_prefixes(text, field.value_start), value_end), value_end
            prefix = _SUBJECT_PREFIX_PATTERN.match(text, field.value_start)
            is_forward = bool(prefix and prefix["forward"])

    # A pasted message has raw fields, another field order, or no recipient.
    names = {field.name for field in block}
    is_from_lotus = start < block[0].start
    min_names = 3 if names & mail_phrases.SENT_FIELDS else 4
    is_from_outlook = block[0].name in SENDER_FIELDS and len(names) >= min_names
    search_start = max(start - _LOOKBEHIND_LENGTH, 0)
    follows_colon = _TRAILING_COLON_PATTERN.search(text, search_start, start)
    is_pasted = start > _MAX_REPLY_LENGTH or follows_colon or names & mail_phrases.RAW_FIELDS
    is_quoted = (is_from_lotus or is_from_outlook) and not is_pasted
    return Header(start, end, subject, is_forward, is_quoted)


def _find_block_end(text: str, block: list[_Field]) -> int:
    name, _, value_start, starts_line = block[-1]
    has_lines = starts_line or any(field.starts_line for field in block[1:])
    if name not in SUBJECT_FIELDS:
        pattern = _INDENTED_VALUE_PATTERN if has_lines else _INLINE_VALUE_PATTERN
        value_end = _skip_pattern(pattern, text, value_start)
        return _skip_pattern(_ADDRESS_LINES_PATTERN, text, value_end)
    line_end = text.find("\n", value_start, value_start + _MAX_VALUE_LENGTH)
    if has_lines and line_end >= 0:
        return line_end
    return _skip_subject_prefixes(text, value_start)  # Nothing separates subject and body.


def _skip_pattern(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _skip_subject_prefixes(text: str, offset: int) -> int:
    while prefix := _SUBJECT_PREFIX_PATTERN.match(text, offset):
        offset = prefix.end()
    return offset


def _find_header_start(text: str, start: int) -> int:
    """Move `start` back over the sender lines that Lotus Notes or mbox puts above the fields."""
    is_near_top = start < _LOTUS_LOOKBEHIND_LENGTH
    if is_near_top and text.startswith("From ") and text.count("\n", 0, start) == 1:
        return 0
    search_start = max(start - _LOTUS_LOOKBEHIND_LENGTH, 0)
    for time in _LOTUS_TIME_PATTERN.finditer(text, search_start, start):
        if _AFTER_LOTUS_TIME_PATTERN.fullmatch(text, time.end(), start):
            sender = _LOTUS_SENDER_PATTERN.search(text, search_start, time.start())
            return sender.start() if sender else time.start()
    letterhead = _LETTERHEAD_PATTERN.search(text, search_start, start)
    return letterhead.start() if letterhead else start


def remove_attachments(text: str) -> list[Edit]:
    """Return edits that remove MIME boundaries, base64, PGP blocks and attachment placeholders."""
    # Adding a line break would separate the rest of a quoted line from its ">".
    return sort_edits(
        Edit(*match.span(), EditKind.ATTACHMENTS, "\n" if "\n" in match.group() else " ")
        for pattern in _ATTACHMENT_PATTERNS
        for match in pattern.finditer(text)
    )
