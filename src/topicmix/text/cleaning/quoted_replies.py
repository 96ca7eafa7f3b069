"""The rule for quoted replies, which also removes each message's headers, greeting and signature.

A mail is a chain of messages, each introduced by headers, a banner or an attribution ("Ann
wrote:"). The author's message and a forwarded one are kept. The first answered message and
everything below it are removed, as are lines quoted with ">", but only if other words remain.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from topicmix.text.cleaning import mail_headers, mail_phrases, signatures
from topicmix.text.cleaning.edits import (
    LETTER_PATTERN,
    Edit,
    EditKind,
    leaves_word,
    replace_matches,
    sort_edits,
)
from topicmix.text.cleaning.mail_phrases import FORWARD_NOTE_WORDS, NAME_PATTERN, build_alternation
from topicmix.text.cleaning.prefilter import build_word_patterns

_BANNERS = mail_phrases.REPLY_BANNERS | mail_phrases.FORWARD_BANNERS
MAIL_PREFILTERS = {
    "header": mail_headers.HEADER_PREFILTERS,
    "banner": [
        *build_word_patterns(_BANNERS, prefix="[-_] ?[-_] ?"),
        *build_word_patterns(mail_phrases.FORWARD_INTRODUCTIONS),
        r"\d ?[ap]m ?>>>",
    ],
    "attribution": [
        *build_word_patterns(mail_phrases.VERBS_AFTER_NAME, suffix=r"[ \xc2\xa0]*:"),
        *build_word_patterns(mail_phrases.VERBS_BEFORE_NAME, prefix=r"[\d>)r],? "),
        r"(?:said|says|>):[[:space:]]*>",
    ],
    "quote": [r"[\0\r\n] *> ?>"],
    "greeting": signatures.GREETING_PREFILTERS,
    "closing": signatures.CLOSING_PREFILTERS,
    "dashes": signatures.DASHES_PREFILTERS,
}

# Lotus Notes wraps a banner over several lines. Tokenized datasets have spaces between its dashes.
_BANNER_PATTERN = re.compile(
    rf"""[-_](?<![-_][-_])(?<![-_][ ][-_])(?:[ ]?[-_])++[ ]?
         (?: (?P<forward>{build_alternation(mail_phrases.FORWARD_BANNERS)})
           | {build_alternation(mail_phrases.REPLY_BANNERS)} )
         (?: (?:[^-_]|[-_](?![ ]?[-_])){{0,150}}+ [-_](?:[ ]?[-_])++ | [ ]*+(?=\n) )""",
    re.VERBOSE,
)
# GroupWise puts the sender and the time between arrows.
_GROUPWISE_BANNER_PATTERN = re.compile(r">>>[ ][^\n]{1,120}?\d:\d\d[ ]?[AP]M[ ]?>>>")
_FORWARD_INTRODUCTION_PATTERN = re.compile(
    rf"{build_alternation(mail_phrases.FORWARD_INTRODUCTIONS)}[ \xa0]?:"
)

_ATTRIBUTION_VERB_PATTERN = re.compile(
    rf"""\s(?: {build_alternation(mail_phrases.VERBS_AFTER_NAME)}[ \xa0]?:
             | (?:said|says|<[^\s<>@]++@[^\s<>]++>):(?=\s*+>)
             | {build_alternation(mail_phrases.VERBS_BEFORE_NAME)}
               (?:[^:\n]{{0,100}}+\n)?[^:\n]{{0,100}}+: )""",
    re.VERBOSE,
)
_ATTRIBUTION_PREFIX_PATTERN = rf"{build_alternation(mail_phrases.ATTRIBUTION_PREFIXES)},?[ ]"
_LINE_START_PREFIX_PATTERN = re.compile(rf"[ \t>]*+{_ATTRIBUTION_PREFIX_PATTERN}")
_INLINE_PREFIX_PATTERN = re.compile(
    rf"(?<!\S)(?=[A-Z])(?!AM){_ATTRIBUTION_PREFIX_PATTERN}(?=.{{0,20}}\d|<)"
)
# Distinguishes a mail client's attribution from "On 4 July 1776, Jefferson wrote:".
_TIME_OR_ADDRESS_PATTERN = re.compile(
    r"\d[:h]\d\d\b|\d[-/.]\d\d?[-/.]\d\d|\w@\w|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? \w+ \w"
)
_BARE_ATTRIBUTION_PATTERN = re.compile(
    rf"(?!As )(?:On {NAME_PATTERN}, )?(?:{NAME_PATTERN} ){{1,3}}\w++: ?\n>"
)
_MAX_ATTRIBUTION_LENGTH = 200
_MAX_UNDATED_LENGTH = 100
_LINE_END_PATTERN = re.compile(r"[ \t]*+(?:\n|\Z)")
# Old news readers quote with a colon. That requires two consecutive lines.
_QUOTE_MARK_PATTERN = r"(?:[|:]?>|:(?=\s))"
_NEXT_LINE_QUOTED_PATTERN = re.compile(rf"[ \t]*+\n\s*+{_QUOTE_MARK_PATTERN}")

# A mail client that wraps a long quoted line leaves its last word or two without a mark.
_QUOTED_LINES_PATTERN = re.compile(
    rf"""^(?=[ \t]*+(?:[|:]?>|:[^\n]*+\n[ \t]*+:)) (?!{_GROUPWISE_BANNER_PATTERN.pattern})
         (?: [ \t]*+ {_QUOTE_MARK_PATTERN} [^\n]*+
             (?: (?<=[^\n]{{60}}) \n [^\s>]++ (?:[ ]\S++)? [ ]*+ (?=\n>) )? \n? )++""",
    re.MULTILINE | re.VERBOSE,
)
# ">>" occurs in a thread of replies, but ">>>" is Python's prompt.
_NESTED_QUOTE_PATTERN = re.compile(r"^ *+>>(?!>) ?[^\W\d]", re.MULTILINE)
_LEADING_QUOTE_MARK_PATTERN = re.compile(rf"^[ \t]*+{_QUOTE_MARK_PATTERN} ?", re.MULTILINE)

_MAX_SENDER_LENGTH = 120  # characters between a banner and its fields, which name the sender
_CONTENT_PATTERN = re.compile(rf"\b(?!{build_alternation(FORWARD_NOTE_WORDS)}\b)[^\W\d_]")


class _Role(IntEnum):
    """The role of the message after a boundary. Merged boundaries take the higher value."""

    SAME_MESSAGE = 0
    ANSWERED = 1
    FORWARDED = 2


@dataclass
class _Boundary:
    """The header block, banner or attribution that introduces a message."""

    start: int
    end: int
    role: _Role
    kind: EditKind = EditKind.HEADERS
    subject: tuple[int, int] = (0, 0)
    forwards_next: bool = False
    is_uncertain: bool = False  # A bare "Ann wrote:" inside a text also occurs in essays.

    @property
    def is_header(self) -> bool:
        """Whether the boundary has fields. Even an empty subject then has a nonzero offset."""
        return self.subject != (0, 0)


def remove_quoted_replies(text: str, flags: Set[str]) -> list[Edit]:
    """Return edits that remove quoted replies, headers, greetings and signatures from any text."""
    boundaries = _find_boundaries(text, flags)
    if not boundaries and not ("quote" in flags and _has_nested_quote(text)):
        edits = _find_salutations(text, 0, len(text), flags, is_mail=False)
        # Without other evidence of mail, ">" marks a quotation, unless it follows a signature.
        is_signed = bool(edits) and edits[-1].kind is EditKind.SIGNATURES
        if not (is_signed and "closing" in flags and _is_next_line_quoted(text, edits[-1].end)):
            return edits if leaves_word(text, edits) else []

    quotes = replace_matches(_QUOTED_LINES_PATTERN, text, EditKind.QUOTES, "\n")
    boundaries, quoted_boundaries = _partition_by_quotes(boundaries, quotes)
    boundaries = _merge_boundaries(text, boundaries)
    end, salutations, has_words = _scan_messages(text, boundaries, quotes)
    markers = _remove_boundaries([boundary for boundary in boundaries if boundary.start < end])
    if has_words:
        tail = [Edit(end, len(text), EditKind.QUOTES)] if end < len(text) else []
        return sort_edits(markers + salutations + quotes + tail)
    # The quotes are the only content, so remove just their marks and headers.
    markers += replace_matches(_LEADING_QUOTE_MARK_PATTERN, text, None, "")
    markers += [Edit(inner.start, inner.end, EditKind.HEADERS, "\n") for inner in quoted_boundaries]
    edits = sort_edits(markers + salutations)
    has_only_greetings = all(edit.kind is EditKind.GREETINGS for edit in salutations)
    return sort_edits(markers) if has_only_greetings and not leaves_word(text, edits) else edits


def _find_boundaries(text: str, flags: Set[str]) -> list[_Boundary]:
    boundaries: list[_Boundary] = []
    if "header" in flags:
        for start, end, subject, is_forward, is_quoted in mail_headers.find_headers(text):
            role = _Role.ANSWERED if is_quoted else _Role.SAME_MESSAGE
            boundaries.append(_Boundary(start, end, role, EditKind.HEADERS, subject, is_forward))
    if "banner" in flags:
        boundaries += _find_banners(text)
    if "attribution" in flags:
        boundaries += _find_attributions(text)
    if not boundaries or all(boundary.is_uncertain for boundary in boundaries):
        return []
    return sorted(boundaries, key=lambda boundary: (boundary.start, boundary.is_uncertain))


def _find_banners(text: str) -> Iterator[_Boundary]:
    """Find lines such as "-----Original Message-----"."""
    for match in _BANNER_PATTERN.finditer(text):
        yield _Boundary(*match.span(), _Role.FORWARDED if match["forward"] else _Role.ANSWERED)
    for match in _GROUPWISE_BANNER_PATTERN.finditer(text):
        yield _Boundary(*match.span(), _Role.ANSWERED)
    for match in _FORWARD_INTRODUCTION_PATTERN.finditer(text):
        yield _Boundary(*match.span(), _Role.FORWARDED)


def _find_attributions(text: str) -> Iterator[_Boundary]:
    """Find lines such as "On Monday at 9:15, Ann wrote:"."""
    make_boundary = partial(_Boundary, role=_Role.ANSWERED, kind=EditKind.QUOTES)
    for verb in _ATTRIBUTION_VERB_PATTERN.finditer(text):
        verb_start, end = verb.span()
        search_start = max(verb_start - _MAX_ATTRIBUTION_LENGTH, 0)
        line_start = text.rfind("\n", search_start, verb_start) + 1  # 0 if before `search_start`
        previous_line_start = text.rfind("\n", search_start, max(line_start - 1, 0)) + 1
        starts = [start for start in (line_start, previous_line_start) if start >= search_start]
        inline = _INLINE_PREFIX_PATTERN.finditer(text, max(line_start, search_start), verb_start)
        prefixes = [match.start() for match in inline][-1:]
        prefixes += [start for start in starts if _LINE_START_PREFIX_PATTERN.match(text, start)]
        if prefixes and _TIME_OR_ADDRESS_PATTERN.search(text, prefixes[0], end):
            yield make_boundary(prefixes[0], end)
        elif starts and _LINE_END_PATTERN.match(text, end):
            if "@" in text[line_start:end]:
                yield make_boundary(line_start, end)
            elif end - line_start < _MAX_UNDATED_LENGTH and _is_next_line_quoted(text, end):
                yield make_boundary(line_start, end, is_uncertain=not _is_reply(text, line_start))


def _has_nested_quote(text: str) -> bool:
    return ">>" in text and _NESTED_QUOTE_PATTERN.search(text) is not None


def _is_reply(text: str, line_start: int) -> bool:
    """Return whether "Ann wrote:" and its quote start or end the text, unlike in an essay."""
    attribution = _BARE_ATTRIBUTION_PATTERN.match(text, line_start)
    quote = attribution and _QUOTED_LINES_PATTERN.match(text, attribution.end() - 1)
    return bool(quote and (line_start == 0 or not LETTER_PATTERN.search(text, quote.end())))


def _is_next_line_quoted(text: str, offset: int) -> bool:
    """Return whether the line ends at `offset` and the next nonblank line is quoted."""
    return _NEXT_LINE_QUOTED_PATTERN.match(text, offset) is not None


def _partition_by_quotes(
    boundaries: list[_Boundary], quotes: list[Edit]
) -> tuple[list[_Boundary], list[_Boundary]]:
    """Return the boundaries outside quoted lines, and those inside."""
    starts = [quote.start for quote in quotes]
    outside: list[_Boundary] = []
    inside: list[_Boundary] = []
    for boundary in boundaries:
        quote_index = bisect_right(starts, boundary.start) - 1
        is_quoted = quote_index >= 0 and boundary.start < quotes[quote_index].end
        (inside if is_quoted else outside).append(boundary)
    return outside, inside


def _merge_boundaries(text: str, boundaries: list[_Boundary]) -> list[_Boundary]:
    """Merge each banner with the header block below it."""
    merged: list[_Boundary] = []
    for boundary in boundaries:
        previous = merged[-1] if merged else None
        if previous is None or not _should_merge(text, previous, boundary):
            merged.append(boundary)
        else:
            previous.end = max(previous.end, boundary.end)
            previous.role = max(previous.role, boundary.role)
            previous.subject, previous.forwards_next = boundary.subject, boundary.forwards_next
    return merged


def _should_merge(text: str, first: _Boundary, second: _Boundary) -> bool:
    if first.is_header:
        return False
    is_banner_and_header = first.kind is EditKind.HEADERS and second.is_header
    if is_banner_and_header and second.start - first.end < _MAX_SENDER_LENGTH:
        return True
    return not LETTER_PATTERN.search(text, first.end, second.start)


def _scan_messages(
    text: str, boundaries: list[_Boundary], quotes: list[Edit]
) -> tuple[int, list[Edit], bool]:
    """Scan the chain up to the first removable message. Return the end of the retained messages,
    the edits for their greetings and signatures, and whether they have content words.
    """
    quote_starts = [quote.start for quote in quotes]
    salutations: list[Edit] = []
    start, has_words, is_forwarding = 0, False, False
    for boundary in [*boundaries, None]:
        end = max(boundary.start, start) if boundary else len(text)
        edits = _find_salutations(text, start, end, MAIL_PREFILTERS.keys(), is_mail=True)
        salutations += edits
        quoted = quotes[bisect_right(quote_starts, start - 1) : bisect_right(quote_starts, end)]
        # Text below a signature is usually a disclaimer, so it does not count as content.
        body_end = next((edit.start for edit in edits if edit.kind is EditKind.SIGNATURES), end)
        removals = sort_edits(edit for edit in edits + quoted if edit.start < body_end)
        has_words = has_words or leaves_word(text, removals, _CONTENT_PATTERN, (start, body_end))
        if boundary is None:
            break
        # If ">" marks the earlier message, the author may continue below it.
        is_marked = _is_next_line_quoted(text, boundary.end)
        if boundary.role is _Role.ANSWERED and not is_marked and has_words and not is_forwarding:
            return boundary.start, salutations, True
        if boundary.role is _Role.FORWARDED and is_marked:
            return len(text), salutations, False
        start, is_forwarding = boundary.end, boundary.forwards_next
    return len(text), salutations, has_words


def _find_salutations(
    text: str, start: int, end: int, flags: Set[str], is_mail: bool
) -> list[Edit]:
    """Return edits for a message's greeting and signature. Either is evidence for the other."""
    greeting = signatures.remove_greeting(text, start, end, is_mail) if "greeting" in flags else []
    body_start = greeting[0].end if greeting else start
    has_dashes = "dashes" in flags
    signature = signatures.remove_dashed_signature(text, body_start, end) if has_dashes else []
    end = signature[0].start if signature else end
    if "closing" in flags:
        signature = signatures.remove_closings(text, body_start, end) + signature
    if not signature and (greeting or is_mail):
        signature = signatures.remove_bare_signature(text, body_start, end)
    if signature and "greeting" in flags and not (greeting or is_mail):
        greeting = signatures.remove_greeting(text, start, signature[0].start, is_mail=True)
    return greeting + signature


def _remove_boundaries(boundaries: list[_Boundary]) -> list[Edit]:
    """Return edits that remove `boundaries`, except for the first subject."""
    edits, has_subject = [], False
    for boundary in boundaries:
        subject_start, subject_end = boundary.subject
        if subject_start < subject_end and not has_subject:
            has_subject = True
            edits.append(Edit(boundary.start, subject_start, boundary.kind, "\n"))
            edits.append(Edit(subject_end, boundary.end, boundary.kind, "\n"))
        else:
            edits.append(Edit(boundary.start, boundary.end, boundary.kind, "\n"))
    return [edit for edit in edits if edit.start < edit.end]
