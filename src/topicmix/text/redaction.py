"""Masking of e-mail addresses, telephone numbers and account numbers in text that is shared."""

import re
from typing import NamedTuple

_EMAIL_PLACEHOLDER, _NUMBER_PLACEHOLDER = "[e-mail]", "[number]"

_MIN_DIGITS = 7  # the shortest telephone numbers
_MIN_LABEL_DIGITS = 9  # A shorter id is usually a row or ticket number.
CONTEXT_LENGTH = 200  # longer than any address or number

# Scripts without spaces are excluded, or a match would extend over the whole sentence.
_LETTER_PATTERN = r"[^\W\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]"
_AT_PATTERN = r"(?:[@＠]|%40|&#64;| ?[\[({<] ?at ?[\])}>] ?)"
_DOT_PATTERN = r"(?:[.．]| ?[\[({<] ?dot ?[\])}>] ?)"
_EMAIL_PATTERN = (
    rf"(?P<email>(?:{_LETTER_PATTERN}|[.%+'’-]){{1,64}}{_AT_PATTERN}"
    rf"(?:{_LETTER_PATTERN}|-){{1,63}}(?:{_DOT_PATTERN}(?:{_LETTER_PATTERN}|-){{1,63}}){{1,8}})"
)
_IBAN_PATTERN = r"(?P<iban>(?<![A-Za-z0-9])[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?\d{1,3})?(?!\d))"
# Groups of digits, with their separators and any attached letters. A comma or a period that
# precedes whitespace is punctuation.
_SPACE_PATTERN = r"[\s\u200b-\u200f\u2060\ufeff]"
_DASH_PATTERN = "[-‐-―−－ー]"
_SEPARATOR_PATTERN = (
    rf"(?:{_SPACE_PATTERN}{{1,8}}+|{_DASH_PATTERN}|[/_()（）．'’·•・\xad]|[.,](?!\s)){{1,4}}+"
)
_DIGITS_PATTERN = (
    rf"(?P<digits>[+＋]?[(（]?[A-Za-z]{{0,8}}\d+(?:(?:{_SEPARATOR_PATTERN}|[A-Za-z]{{1,4}})\d+)*)"
)
_EMAIL_OR_NUMBER_PATTERN = re.compile(f"{_EMAIL_PATTERN}|{_IBAN_PATTERN}|{_DIGITS_PATTERN}")
_NUMBER_PATTERN = re.compile(f"{_IBAN_PATTERN}|{_DIGITS_PATTERN}")
# Any other repeated separator, such as ", ", usually makes a list. So the groups must also have the
# lengths of a card or telephone number, or the prefix of a telephone number.
_LIST_PATTERN = re.compile(
    r"\+?(?<!\d)\d{2,6}(?P<separator>\s?[^\w\s]{1,2}\s?)\d{2,6}(?:(?P=separator)\d{2,6})+(?!\d)"
)
_SENSITIVE_GROUP_LENGTHS = ("4444", "464", "465", "334")
# The patterns above are slow, so they run only on texts that match a prefilter.
_EMAIL_PREFILTER = re.compile(r"[@＠]|%40|&#64;|[\[({<] ?at")
_NUMBER_PREFILTER = re.compile(
    rf"\d(?:(?:(?:\W++|\D{{0,4}}+)\d){{{_MIN_DIGITS - 1}}}|(?<=[A-Z]{{2}}\d)\d)"
)
# A word with enough digits to be masked, other than dimensions such as 1024x768. Polars accepts
# this syntax too.
IDENTIFIER_PATTERN = re.compile(rf"\d(?:[^\d x]*\d){{{_MIN_DIGITS - 1}}}")

_YEAR_PATTERN = r"(?:1[5-9]|20)\d\d"
_DAY_PATTERN, _MONTH_PATTERN = r"(?:[12]\d|3[01]|0?[1-9])", "(?:1[0-2]|0?[1-9])"
_DATE_PATTERN = "|".join(
    rf"{_YEAR_PATTERN}{mark}{_MONTH_PATTERN}{mark}{_DAY_PATTERN}"
    rf"|{_DAY_PATTERN}{mark}{_DAY_PATTERN}{mark}(?:{_YEAR_PATTERN}|\d\d)"
    for mark in (_DASH_PATTERN, r"\.", "/", "_")
)
_THOUSANDS_PATTERN = r"(?:[.'’\s]\d{3})"
_AMOUNT_PATTERNS = (
    r"[1-9]\d{0,2}(?:(?:,\d{3}){1,4}|(?:,\d\d){1,2},\d{3}|(?:['’]\d{3}){1,4})(?:\.\d\d?)?",
    # Telephone and identity numbers are also grouped by periods or spaces, but are rarely round.
    rf"[1-9]\d{{0,2}}(?:{_THOUSANDS_PATTERN}{{1,3}},\d\d|{_THOUSANDS_PATTERN}{{0,3}}[.\s]000)",
    rf"[1-9](?:{_THOUSANDS_PATTERN}{{2}}|\d{{0,2}}0{{5,}})",
    r"0[.,]\d+|[1-9][.,]\d{1,8}|[1-9]\d[.,]\d{1,6}|[1-9]\d{2,5}[.,]\d{1,3}",
)
_VALUE_PATTERN = "|".join(
    [
        _DATE_PATTERN,
        rf"{_MONTH_PATTERN}[./]{_YEAR_PATTERN}",
        *_AMOUNT_PATTERNS,
        rf"{_YEAR_PATTERN}(?:,{_YEAR_PATTERN})*(?:(?:/|{_DASH_PATTERN})\d\d)?",
    ]
)
# Dates, years and amounts in sequence. A day or a time may precede them, and a time or a count
# may follow. The atomic group keeps the time linear.
_VALUES_PATTERN = re.compile(
    rf"(?:\+(?=\d+,))?\(?[A-Za-z]*(?:\d\d?(?:{_DASH_PATTERN}\d\d?)?\s+)??"
    rf"(?>(?:{_VALUE_PATTERN})(?:(?:[\s/()T]|{_DASH_PATTERN})+|$))+"
    r"(?:\d\d?(?:\.\d\d)?|(?<=\s)\d{3})?"
)
_ROUND_NUMBERS_OR_YEARS_PATTERN = re.compile(r"(?:[1-9]\d*00\b\W*)+|(?:(?:1\d|20)\d\d\b\W*)+")
_RANGE_PATTERN = re.compile(
    rf"\(?(?:[1-9]\d*00{_DASH_PATTERN}[1-9]\d*00|1\d{{3}}{_DASH_PATTERN}1\d{{3}})"
)
_CURRENCY_PATTERN = r"[$£¥₠-₿]|\b(?:USD|EUR|GBP|CHF)\b"
_PRICE_PATTERN = re.compile(
    rf"(?:[1-9]\d{{0,2}}{_THOUSANDS_PATTERN}{{1,2}}|[1-9]\d{{0,8}})(?:[.,]\d\d)?"
)
_MAX_CURRENCY_LENGTH = 4  # a code and a space


class _SensitiveSpan(NamedTuple):
    start: int
    end: int
    placeholder: str


def mask_text(text: str, start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with placeholders for e-mail addresses and long numbers.

    Matches that only overlap the slice are masked too. Dates, year ranges and amounts are not.
    """
    end = len(text) if end is None else end
    offset = max(start - CONTEXT_LENGTH, 0)
    context = text[offset : end + CONTEXT_LENGTH]
    return _replace_sensitive_spans(context, start - offset, end - offset, _MIN_DIGITS)


def mask_label(label: str) -> str:
    """Mask an id or a group name like `mask_text`, but keep numbers of up to eight digits."""
    return _replace_sensitive_spans(label, 0, len(label), _MIN_LABEL_DIGITS)


def truncate_before_masking(text: str, max_length: int) -> str:
    """Truncate `text` with an ellipsis, without splitting a span that `mask_text` must match."""
    if len(text) <= max_length:
        return text
    offset = max(max_length - CONTEXT_LENGTH, 0)
    spans = _find_sensitive_spans(text[offset : max_length + CONTEXT_LENGTH], _MIN_DIGITS)
    starts = [offset + span.start for span in spans if offset + span.end > max_length]
    return text[: min([max_length, *starts])] + "…"


def _replace_sensitive_spans(text: str, start: int, end: int, min_digits: int) -> str:
    parts: list[str] = []
    position = start
    for span in _find_sensitive_spans(text, min_digits):
        if span.end > max(start, position) and span.start < end:
            if span.start >= position or not parts:  # Otherwise it extends the previous span.
                parts += [text[position : span.start], span.placeholder]
            position = span.end
    return "".join([*parts, text[position:end]])


def _find_sensitive_spans(text: str, min_digits: int) -> list[_SensitiveSpan]:
    """Return the spans to mask, sorted by start. They may overlap."""
    may_have_address = _EMAIL_PREFILTER.search(text)
    if not may_have_address and not _NUMBER_PREFILTER.search(text):  # the common case
        return []
    spans = [
        _SensitiveSpan(*match.span(), _NUMBER_PLACEHOLDER)
        for match in _LIST_PATTERN.finditer(text)
        if _is_sensitive_list(match[0])
    ]
    for match in (_EMAIL_OR_NUMBER_PATTERN if may_have_address else _NUMBER_PATTERN).finditer(text):
        if match.lastgroup == "email":
            spans.append(_SensitiveSpan(*match.span(), _EMAIL_PLACEHOLDER))
        elif sum(map(str.isdigit, match[0])) >= min_digits and not _is_date_or_amount(match):
            spans.append(_SensitiveSpan(*match.span(), _NUMBER_PLACEHOLDER))
    return sorted(spans, key=lambda span: (span.start, -span.end))


def _is_sensitive_list(number: str) -> bool:
    groups = re.findall(r"\d+", number)
    if _ROUND_NUMBERS_OR_YEARS_PATTERN.fullmatch(number) and len(set(groups)) > 1:
        return False
    if re.match(r"\+|0[1-9]", number):
        return sum(map(len, groups)) >= _MIN_LABEL_DIGITS
    lengths = "".join(str(len(group)) for group in groups)
    return any(pattern in lengths for pattern in _SENSITIVE_GROUP_LENGTHS)


def _is_date_or_amount(match: re.Match[str]) -> bool:
    text, number, (start, end) = match.string, match[0], match.span()
    if _VALUES_PATTERN.fullmatch(number) or _RANGE_PATTERN.fullmatch(number):
        return True
    before = text[max(start - _MAX_CURRENCY_LENGTH, 0) : start].rstrip()
    after = text[end : end + _MAX_CURRENCY_LENGTH].lstrip()
    # A symbol that precedes another number belongs to that one.
    has_currency = re.search(rf"(?:{_CURRENCY_PATTERN})$", before) or re.fullmatch(
        rf"(?:{_CURRENCY_PATTERN})\D*", after
    )
    return bool(has_currency and _PRICE_PATTERN.fullmatch(number))
