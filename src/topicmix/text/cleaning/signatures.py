"""Rules for greetings, closings, signatures and copyright notices."""

import re
from itertools import islice

from topicmix.arrays import Array
from topicmix.kernels.cpu.cleaning import find_signature_offsets
from topicmix.text.cleaning import mail_phrases
from topicmix.text.cleaning.edits import (
    LETTER_PATTERN,
    Edit,
    EditKind,
    Example,
    leaves_word,
)
from topicmix.text.cleaning.mail_phrases import CAPITAL_PATTERN, NAME_PATTERN, build_alternation
from topicmix.text.cleaning.prefilter import LINE_START_PATTERN, build_word_patterns
from topicmix.text.packed_texts import get_row_spans, pack_texts, replace_rows

_GREETING_WORDS = mail_phrases.GREETINGS | mail_phrases.SALUTATION_ADJECTIVES
GREETING_PREFILTERS = build_word_patterns(_GREETING_WORDS, r"\0", r"[[:space:],!:.]")
CLOSING_PREFILTERS = [
    *build_word_patterns(mail_phrases.FORMAL_CLOSINGS | mail_phrases.DEVICE_NOTES),
    *build_word_patterns(mail_phrases.PLAIN_CLOSINGS, LINE_START_PATTERN, r"[,.! ]*[\r\n\0]"),
    *build_word_patterns(mail_phrases.PLAIN_CLOSINGS, r"[.?!\r\n] *", r"[,!] "),
]
DASHES_PREFILTERS = [r"[\r\n]-- ?[\r\n]"]
COPYRIGHT_PREFILTERS = [r"\xc2\xa9", r"\(c\) [12]"]

_ADDRESSEE_PATTERN = rf"{build_alternation(mail_phrases.ADDRESSEES)}\b\.?"
_ADDRESSEE_LIST_PATTERN = (
    rf"(?:(?:[ /]|[ ](?:and|or|und|et|y|a|à|&)[ ])(?:{_ADDRESSEE_PATTERN}|{NAME_PATTERN})){{0,5}}"
)
_GREETING_PATTERN = re.compile(
    rf"""\s*+ (?: {build_alternation(mail_phrases.GREETINGS)} (?![ ](?i:world|kitty)) ,?
                | (?P<adjective>{build_alternation(mail_phrases.SALUTATION_ADJECTIVES)})
                  (?![ ](?:God|Lord)) (?=[ ]) )
         (?P<addressee> {_ADDRESSEE_LIST_PATTERN} | (?<!,)[ ]\w++(?=[,!]?[ ]*+\n)
                 | (?<!,)(?:[ ][\w'-]++){{2,5}}+(?=,[ ]*+\n\n) )
         (?: [ ]*+[,!:.]*+[ ]*+(?P<line_end>\n) | [ ]?[,!:]++ | \.(?=[ ]) | [ ]-[ ] )""",
    re.VERBOSE,
)
_ADDRESSEE_WORD_PATTERN = re.compile(rf"\b{_ADDRESSEE_PATTERN}")
_BARE_NAME_PATTERN = re.compile(rf"\s*+{NAME_PATTERN}(?: {NAME_PATTERN})?(?:[,:]| ?--?) *+\n")

_FORMAL_CLOSING_PATTERN = build_alternation(mail_phrases.FORMAL_CLOSINGS)
_PLAIN_CLOSING_PATTERN = build_alternation(mail_phrases.PLAIN_CLOSINGS)
_FORMAL_START_PATTERN = re.compile(_FORMAL_CLOSING_PATTERN)
_CLOSING_LINE_PATTERN = re.compile(
    rf"\n[ \t]*+(?:{_FORMAL_CLOSING_PATTERN}|{_PLAIN_CLOSING_PATTERN})"
    rf"(?:[,.! ]*+|[,!]? [- ]*+{NAME_PATTERN}(?: {NAME_PATTERN})?)[ \t]*+(?=\n|\Z)"
)
# Without line breaks, a signature is the names and numbers that follow the closing.
_SIGNER_PATTERN = (
    rf"[ ]++[-~ ]*+{NAME_PATTERN} (?:[ ,|]++(?:{NAME_PATTERN}|[-+(\d][-\d()]*+)){{0,12}}+"
)
_LAST_WORDS_PATTERN = r"(?: (?:[ ,|]++[^\s.?!]++){1,4}+ \Z )"  # too few for a sentence
_INLINE_CLOSING_PATTERN = re.compile(
    rf"""[ ](?={CAPITAL_PATTERN})
         (?: {_FORMAL_CLOSING_PATTERN} [,.!]? (?: {_SIGNER_PATTERN} {_LAST_WORDS_PATTERN}? | \Z )
           | (?<=[.?!\s][ ]) {_PLAIN_CLOSING_PATTERN} [,!] {_SIGNER_PATTERN} \Z )""",
    re.VERBOSE,
)
_DEVICE_NOTE_PATTERN = re.compile(
    rf"\s(?={CAPITAL_PATTERN}){build_alternation(mail_phrases.DEVICE_NOTES)}(?: \w++){{0,3}}? "
    rf"{build_alternation(mail_phrases.DEVICES)}\b(?: [\w()-]++){{0,5}}+\.?\s*+\Z"
)
# Publishers end abstracts with a notice, in too many short variants to learn as boilerplate.
_COPYRIGHT_PATTERN = re.compile(
    r"""(?<=[.?!)]\s) (?:Copyright:?[ ])?
        (?: ©(?![ ][a-z])[^\n]{0,60}?(?:19|20)\d\d | \([Cc]\)[ ](?:19|20)\d\d,?[ ][A-Z] )
        [^\n]{0,150}+ \s*+\Z""",
    re.VERBOSE,
)
_NAME_LINE_PATTERN = re.compile(
    rf"[-~ ]*+(?:\w++|{NAME_PATTERN}(?:,? (?:{NAME_PATTERN}|van|von|de|der|da)){{1,3}}),?"
)
_LINE_PATTERN = re.compile(r"\S[^\n]*+")
_GENERIC_CLOSING_PATTERN = re.compile(rf"{CAPITAL_PATTERN}\w*+(?: \w++){{0,3}},")  # "Talk soon,"
_PHONE_PATTERN = re.compile(r"\d{3}[-. )/]{1,2}\d{3,4}[-. ]?\d{2,4}|\b(?:x|[Ee]xt\.?) ?\d[-\d]{3}")
_LOWERCASE_WORD_PATTERN = re.compile(r"(?<!\S)[a-zß-ÿа-я]{2,}+(?![@:/]|\.\w)")
# "Head of sales and service"
_JOB_TITLE_PATTERN = re.compile(rf"(?:{NAME_PATTERN} )++(?:of|for|at)(?: [\w&,]++){{1,4}}")
_NON_SIGNATURE_PATTERN = re.compile(r"(?i:p\.? ?s\b)|[-*•] \w+ |\d[.)] |>|.*[?。]\Z")

_TAIL_CHARACTERS = 2000  # The end of a message that is searched: a signature and a disclaimer.
_MAX_SIGNATURE_LINES = 10
_MAX_SIGNATURE_WIDTH = 80
_MAX_LOWERCASE_WORDS = 2  # A line with more lowercase words is a sentence.
# A longer text below "--" is another section, not a signature.
_MAX_DASHED_BYTES, _MAX_DASHED_LINES = 1000, 15


def remove_greeting(text: str, start: int, end: int, is_mail: bool) -> list[Edit]:
    """Return at most one edit, for the greeting of the message `text[start:end]`."""
    match = _GREETING_PATTERN.match(text, start, end)
    if match and match["adjective"]:  # An inline "Dear Ann," counts only in a mail.
        is_formal = match["line_end"] or _ADDRESSEE_WORD_PATTERN.search(match["addressee"])
        if not match["addressee"] or not (is_mail or is_formal):
            match = None
    if not match and is_mail:
        match = _BARE_NAME_PATTERN.match(text, start, end)
    return [Edit(start, match.end(), EditKind.GREETINGS, "\n")] if match else []


def remove_closings(text: str, start: int, end: int) -> list[Edit]:
    """Return sorted edits for each closing in `text[start:end]`, with the signature below it."""
    # On the first line, "Thanks!" is content, but "Kind regards" is not.
    first_letter = LETTER_PATTERN.search(text, start, end)
    if first_letter and not _FORMAL_START_PATTERN.match(text, first_letter.start(), end):
        start = first_letter.start()
    start = max(start, end - _TAIL_CHARACTERS)
    spans = [
        (closing.start(), _find_signature_end(text, closing.end(), end))
        for closing in _CLOSING_LINE_PATTERN.finditer(text, start, end)
    ]
    end = start + len(text[start : spans[0][0] if spans else end].rstrip())
    last_line = max(text.rfind("\n", start, end), start)
    if closing := _INLINE_CLOSING_PATTERN.search(text, last_line, end):
        spans.append(closing.span())
    if note := _DEVICE_NOTE_PATTERN.search(text, max(last_line, end - _MAX_SIGNATURE_WIDTH), end):
        spans.append(note.span())
    return [Edit(*span, EditKind.SIGNATURES, "\n") for span in sorted(spans)]


def remove_bare_signature(text: str, start: int, end: int) -> list[Edit]:
    """Return at most one edit, for a signature without a known closing. It starts with a name on
    the last line, above a phone number, or below a few words and a comma.
    """
    start = max(start, end - _MAX_SIGNATURE_LINES * _MAX_SIGNATURE_WIDTH)
    all_lines = list(_LINE_PATTERN.finditer(text, start, end))
    lines = all_lines[1:][-_MAX_SIGNATURE_LINES:]
    previous_line = all_lines[-2].group().strip() if lines else ""
    follows_name = _NAME_LINE_PATTERN.fullmatch(previous_line) and not previous_line.endswith(",")
    ends_list = previous_line.endswith(":") or follows_name
    edits, has_phone, is_name = [], False, False
    for line in reversed(lines):
        content = line.group().strip()
        if is_name and _GENERIC_CLOSING_PATTERN.fullmatch(content):
            return [Edit(line.start(), end, EditKind.SIGNATURES, "\n")]
        if not _is_signature_line(content):
            break
        has_phone = has_phone or _PHONE_PATTERN.search(content) is not None
        is_prose = content.islower() or content.endswith(".")
        is_name = not is_prose and _NAME_LINE_PATTERN.fullmatch(content) is not None
        if is_name and (has_phone or (line is lines[-1] and not ends_list)):
            edits = [Edit(line.start(), end, EditKind.SIGNATURES, "\n")]
    return edits


def remove_copyright_notice(text: str) -> list[Edit]:
    """Return at most one edit, for a notice such as "© 2020 Acme Ltd." after the last sentence."""
    match = _COPYRIGHT_PATTERN.search(text, max(len(text) - _TAIL_CHARACTERS, 0))
    edits = [Edit(*match.span(), EditKind.SIGNATURES, "")] if match else []
    return edits if leaves_word(text, edits) else []


def _find_signature_end(text: str, offset: int, end: int) -> int:
    """Skip the name below a closing, and all further lines up to the first sentence."""
    lines = islice(_LINE_PATTERN.finditer(text, offset, end), _MAX_SIGNATURE_LINES)
    for index, line in enumerate(lines):
        content = line.group().strip()
        if not _is_signature_line(content) or (index == 0 and not _has_leading_name(content)):
            break
        offset = line.end()
    return offset


def _is_signature_line(line: str) -> bool:
    if len(line) > _MAX_SIGNATURE_WIDTH or _NON_SIGNATURE_PATTERN.match(line):
        return False
    n_lowercase_words = len(_LOWERCASE_WORD_PATTERN.findall(line))
    return n_lowercase_words <= _MAX_LOWERCASE_WORDS or bool(_JOB_TITLE_PATTERN.fullmatch(line))


def _has_leading_name(line: str) -> bool:
    is_capitalized = line.lstrip("-~ ")[:1].isupper() and not _LOWERCASE_WORD_PATTERN.search(line)
    return is_capitalized or _NAME_LINE_PATTERN.fullmatch(line) is not None


def remove_dashed_signature(text: str, start: int, end: int) -> list[Edit]:
    """Return at most one edit, for the signature below a "--" line in `text[start:end]`."""
    if text.find("--", start, end) < 0:
        return []
    data, ends = pack_texts([text[start:end]])
    cut = find_signature_offsets(data, ends * 0, ends, _MAX_DASHED_BYTES, _MAX_DASHED_LINES).item()
    length = len(str(data.data[cut:], "utf-8"))
    return [Edit(end - length, end, EditKind.SIGNATURES, "")] if length else []


def strip_dashed_signatures(
    data: Array, ends: Array, rows: list[int]
) -> tuple[Array, Array, list[Example]]:
    """Cut "--" signatures off the sorted `rows` of packed texts. Return the new `data` and `ends`,
    and an example of each. A third of newsgroup posts have one, so this avoids decoding them.
    """
    starts, stops = get_row_spans(ends, rows)
    cuts = find_signature_offsets(data, starts, stops, _MAX_DASHED_BYTES, _MAX_DASHED_LINES)
    view, truncated, examples = data.data, {}, []
    spans = zip(starts.tolist(), cuts.tolist(), stops.tolist(), strict=True)
    for row, (start, cut, stop) in zip(rows, spans, strict=True):
        if cut < stop:
            truncated[row] = view[start:cut]
            examples.append(Example.from_span(str(view[cut:stop], "utf-8")))
    return *replace_rows(data, ends, truncated), examples
