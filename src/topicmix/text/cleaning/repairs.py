"""Rules that repair mojibake, escapes, missing-value markers, line endings and hyphenation."""

import re
from collections.abc import Iterator
from itertools import chain

from topicmix.text.cleaning.edits import Edit, EditKind, replace_matches

_CARRIAGE_RETURN_PATTERN = re.compile(r"\r\n?")
_BLANK_LINES_PATTERN = re.compile(r"\n(?:[ \t]*+\n){2,}+")

# Missing values in R, SQL, pandas and spreadsheets. "None" and "Na" may be survey answers.
_MISSING_VALUES = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "nan", "NaN", "\\N"}
MISSING_VALUE_PREFILTERS = [rf"\0{re.escape(na)}[[:space:]]*\0" for na in sorted(_MISSING_VALUES)]

# UTF-8 decoded as Latin-1 or Windows-1252 has a letter such as "Ã" for each lead byte, followed by
# a symbol. Russian decoded as Windows-1251 has one of two capitals, followed by a symbol.
MOJIBAKE_PREFILTERS = [
    r"\xc3[\x82-\x85\x8e-\x91\x97-\x99][\xc2\xc5\xc6\xcb\xe2]",
    r"\xc3[\xa0-\xb0][\xc2\xc5\xc6\xcb].[\xc2\xc5\xc6\xcb\xe2]",
    r"\xc3[\xa0-\xb0]\xe2..[\xc2\xc5\xc6\xcb\xe2]",
    r"\xc3\xa2\xe2\x82\xac",
    r"\xd0[\xa0\xa1]\xc2[\xb0-\xbb]",
    r"\xd0\xa0\xd1[\x91\x95]\xd0[\xa0\xa1]",
]
_CHUNK_PATTERN = re.compile(r"[^ \t\n]+")

ESCAPE_PREFILTERS = [r"\\[nr]", r"\\u[0-9a-f][0-9a-f]", r"\\x[c-f][0-9a-f]", "_x000D_", r"<u\+"]
_ESCAPE_PATTERN = re.compile(
    r"""\\ (?: (?P<line> \\? (?: r\\{1,2}n | n | r(?![a-z]) ) ) | t
             | (?P<units> u[0-9a-fA-F]{4} (?:\\u[0-9a-fA-F]{4})*+ )
             | (?P<bytes> x[0-9a-fA-F]{2} (?:\\x[0-9a-fA-F]{2})*+ ) )""",
    re.VERBOSE,
)
# R's escapes for characters outside its locale. An emoji may be written as escaped bytes.
_R_ESCAPE_PATTERN = re.compile(
    r"<(?:[ef][0-9a-f]>(?:<U\+00[89AB][0-9A-F]>)++|U\+(?P<code>(?:000[0-9A-F])?[0-9A-F]{4})>)"
)
_EXCEL_RETURN_PATTERN = re.compile(r"_x000D_\n?")
# In a Windows path, in TeX and in a question about escapes, a backslash is literal.
_LITERAL_BACKSLASH_PATTERN = re.compile(
    r"""\\(?: (?<=\b[A-Z]:\\)(?![nr](?![a-z])) | [ac-mo-qsvwyzA-Z][A-Za-z] | b[a-z]{2}
            | (?:n(?:u|eq|abla|ewcommand|oindent)|r(?:ho|ef|ight|ightarrow)|t(?:au|imes|heta))\b
            | text[a-z]*+\{ | (?<=["'`]\\)[nrt]["'`] )""",
    re.VERBOSE,
)

QUOTED_PRINTABLE_PREFILTERS = [r"=[23][0D][\r\n\"]", r"[a-z]=[\r\n]+[a-z]", r"=[CE][23]=[89AB]"]
_QUOTED_PRINTABLE_EVIDENCE_PATTERN = re.compile(
    r'=(?:(?:(?<=\n=)|(?<=[^\n]{40}=))20\n|3D"|[CE][23]=[89AB]|(?<=[^\n]{70}[a-z]=)\n[a-z])'
)
_QUOTED_PRINTABLE_PATTERN = re.compile(r"=(?:\n|[0-9A-F]{2}(?:(?:=\n)?=[0-9A-F]{2})*+)")

# Without a line break ("assess- ment"), only these suffixes are joined. None of them is a word.
_WORD_SUFFIXES = (
    "tion tions tional sion sions ment ments mental ing ings ity ities ness ance ence ture tures "
    "tive tives ous ical cal ally ly ed ers ies ent ble ated ung ungen keit heit lich schaft"
).split()
HYPHEN_PREFILTERS = [
    r"[a-z\x80-\xbf]-[ \t]*[\r\n]+[ \t\f]*[a-z\xc3-\xd5]",
    r"\xe2\x80\x90[ \t]*[\r\n]",
    r"\xc2\xad",
    *(f"[a-z]- {ending}" for ending in _WORD_SUFFIXES),
]
_LINE_BREAK_PATTERN = r"[ \t]*+\n[ \t\f]*+(?=[^\W\d_]{2})"
_BEFORE_SUFFIX_PATTERN = rf" (?=(?:{'|'.join(_WORD_SUFFIXES)})\b)"
# One pattern per hyphen, because `re` finds a literal character many times faster than a class.
_HYPHEN_PATTERNS = {
    hyphen: re.compile(
        rf"{hyphen}(?=\s)(?<=[^\W\d_]{{2}}.)(?:{_LINE_BREAK_PATTERN}|{_BEFORE_SUFFIX_PATTERN})"
    )
    for hyphen in "-\u2010"
} | {"\xad": re.compile(r"\xad(?:[ \t]*+\n\s*+)?")}
_MAX_WORD_LENGTH = 40
_NON_WORD_PATTERN = re.compile(r"[^\w-]")
# A hyphen next to these is part of a compound: "well-known", "pre- and post-war".
_COMPOUND_PREFIXES = set(
    "well self non anti cross half high low long short so ill semi multi".split()
)
_COMPOUND_SUFFIXES = set(
    "and or to und oder bzw en of och og based known related like specific free time term making "
    "makers driven oriented level scale quality income dependent induced".split()
)


def normalize_line_endings(text: str) -> list[Edit]:
    """Return edits that turn CR and CRLF into LF, the only line ending that other rules match."""
    return replace_matches(_CARRIAGE_RETURN_PATTERN, text, None, "\n")


def merge_blank_lines(text: str) -> list[Edit]:
    """Return edits that reduce each run of blank lines to one."""
    return replace_matches(_BLANK_LINES_PATTERN, text, None, "\n\n")


def remove_missing_value(text: str) -> Iterator[Edit]:
    """Yield an edit that empties a text that is only a missing-value marker, such as "NA"."""
    if text.strip() in _MISSING_VALUES:
        yield Edit(0, len(text), EditKind.MISSING)


def repair_mojibake(text: str) -> Iterator[Edit]:
    """Yield edits that repair UTF-8 that was decoded as another encoding, such as "cafÃ©"."""
    from ftfy import fix_encoding

    # ftfy is most accurate on the whole text. One edit per word then keeps the offsets traceable.
    repaired = fix_encoding(text)
    if repaired == text:
        return
    old_chunks, new_chunks = list(_CHUNK_PATTERN.finditer(text)), _CHUNK_PATTERN.findall(repaired)
    if len(old_chunks) != len(new_chunks):
        yield Edit(0, len(text), EditKind.ENCODING, repaired)
        return
    for chunk, replacement in zip(old_chunks, new_chunks, strict=True):
        if chunk.group() != replacement:
            yield Edit(*chunk.span(), EditKind.ENCODING, replacement)


def decode_backslash_escapes(text: str) -> Iterator[Edit]:
    """Yield edits that decode backslash escapes and `_x000D_`, except in code or prose on code."""
    if "_x000D_" in text:
        yield from replace_matches(_EXCEL_RETURN_PATTERN, text, EditKind.ESCAPES, "\n")
        return
    if _LITERAL_BACKSLASH_PATTERN.search(text):
        return
    matches = list(_ESCAPE_PATTERN.finditer(text))
    # An export escapes every line break. Source code has more real ones than escaped ones.
    is_code = text.strip().count("\n") > len(matches)
    is_mention = len(matches) == 1 and " \\n " in text
    if is_code or is_mention:
        return
    for match in matches:
        if match["units"]:
            units = bytes.fromhex(match.group().replace("\\u", ""))
            replacement = units.decode("utf-16-be", errors="replace")
        elif match["bytes"]:
            replacement = _decode_bytes(bytes.fromhex(match.group().replace("\\x", "")))
        else:
            replacement = "\n" if match["line"] else " "
        yield Edit(*match.span(), EditKind.ESCAPES, replacement)


def decode_r_escapes(text: str) -> Iterator[Edit]:
    """Yield edits that decode R's `<U+00E9>` escapes."""
    for match in _R_ESCAPE_PATTERN.finditer(text):
        code = bytes.fromhex((match["code"] or "20").zfill(8))
        yield Edit(*match.span(), EditKind.ESCAPES, code.decode("utf-32-be", errors="replace"))


def decode_quoted_printable(text: str) -> Iterator[Edit]:
    """Yield edits that decode quoted-printable text, which has `=20` and `=` at line ends."""
    if _QUOTED_PRINTABLE_EVIDENCE_PATTERN.search(text):
        for match in _QUOTED_PRINTABLE_PATTERN.finditer(text):
            replacement = _decode_bytes(bytes.fromhex(match.group().replace("=", "")))
            yield Edit(*match.span(), EditKind.ESCAPES, replacement)


def _decode_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def join_hyphenated_words(text: str) -> Iterator[Edit]:
    """Yield edits that join words hyphenated at a line end, and remove soft hyphens."""
    matches = [_HYPHEN_PATTERNS[char].finditer(text) for char in _HYPHEN_PATTERNS if char in text]
    for match in sorted(chain(*matches), key=re.Match.start):
        if match.group().startswith("\xad") or not _is_compound(text, *match.span()):
            yield Edit(*match.span(), EditKind.HYPHENS, "")


def _is_compound(text: str, start: int, end: int) -> bool:
    """Return whether the hyphen at `start` belongs to a compound word or a name."""
    before = _NON_WORD_PATTERN.split(text[max(start - _MAX_WORD_LENGTH, 0) : start])[-1]
    after = _NON_WORD_PATTERN.split(text[end : end + _MAX_WORD_LENGTH], maxsplit=1)[0]
    is_name = not after.islower() and not (before + after).isupper()
    is_known = before.lower() in _COMPOUND_PREFIXES or after in _COMPOUND_SUFFIXES
    return is_name or is_known or "-" in before + after
