"""Speaker labels in the text of an interview or a meeting: detection, and splitting into turns."""

import re
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from topicmix.io.headers import is_column_name
from topicmix.io.readers.base import get_first_lines
from topicmix.io.readers.delimited import has_header

_SPACE = r"[^\S\n]"
_CLOCK = r"\d{1,3}(?::\d\d?){1,2}"
_DURATION = r"(?:\d\d? (?:hour|minute|second)s?,? ?){1,3}"  # as Teams shows it
_TIME_RANGE = rf"{_CLOCK}(?:[.,]\d{{1,3}})?(?: ?(?:-->|[-–]) ?{_CLOCK}(?:[.,]\d{{1,3}})?)?"
_TIME = rf"[\[(]?(?>{_DURATION}(?:{_CLOCK})?|{_TIME_RANGE})[\])]?"
_NAME = r"\*{0,2}(?P<speaker>[^\W\d_][^\n\t:：\[\]?!*|]{0,59}?)\*{0,2}"  # may be bold in Markdown

# `Ana: text` or `[Ana]: text`, with an optional line number, and a time anywhere in the label.
_INLINE_LAYOUT = re.compile(
    rf"(?m)^(?:{_TIME}\s{{0,3}}(?:- )?|>> ?|\d{{1,4}} {{1,8}})?\[?{_NAME}\]?"
    rf"(?:{_SPACE}{{0,3}}{_TIME}\**)?{_SPACE}?(?::(?![\d/])|：|(?<=\d\]) )\**"
    rf"(?:{_SPACE}{{0,3}}(?:(?=[\[(]){_TIME}|{_TIME}\t))?"
)
# A name and a time above the text, in either order, on one line or two.
_TIMED_LAYOUTS = [
    re.compile(rf"(?m)^\[?{_NAME}\]?(?:\s{{1,8}}(?:[-–|] )?|(?=\()){_TIME}\**$"),
    re.compile(rf"(?m)^{_TIME}\s{{1,8}}(?:[-–|] )?{_NAME}$"),
]
_ROLE = (
    r"(?:(?:fe)?male |unknown |unidentified )?(?:interview(?:er(?:in)?|ee|eur)|respond[ea]nt"
    r"|participante?|moderator|facilitator|researcher|informant|speaker|befragter?|sprecher"
    r"|entrevistad(?:ora?|[oa])|enquêt(?:eur|rice|ée?))(?:[ _#]{0,2}\d+| [a-z])?"
)
_ROLE_PATTERN = re.compile(rf"(?i){_ROLE}|i|int")
# A name as a heading, in a table cell or before a tab. It counts only if some speaker has a role.
_BARE_LAYOUT = re.compile(rf"(?m)^{_NAME}(?:\t++|\n++)(?=[^\t\n]+$)")

_TIME_VALUE_PATTERN = re.compile(f"{_CLOCK}|{_DURATION}")
_SECONDS_BY_UNIT = {"h": 3600, "m": 60, "s": 1}
_TIMESTAMP_PATTERN = re.compile(
    rf"(?m) ?(?:\[{_TIME_RANGE}\]|#{_CLOCK}-\d#|\(\d\d?:\d\d:\d\d\)|^\d\d?:\d\d:\d\d$)"
)
_TOOL_NOTICE_PATTERN = re.compile(
    r"(?m)^(?:.{0,60} (?:started|stopped) transcription|Transcribed by https://otter\.ai)$"
)
# Text that is copied from Teams has the initials, name and time before a second name and time.
_REPEATED_LABEL_PATTERN = re.compile(rf"(?m)^(?:[A-Z]{{1,2}}\n+)?(.{{1,60}})\n{_TIME}\n+(?=\1 \d)")
_SENTENCE_END_PATTERN = re.compile(r"(?m)[^\W\d][.?!…][\"”’)]?$|[。？！]|^.{120}")

# Labels of fields, sections and log entries, beside the usual names of columns.
_FIELD_NAMES = frozenset(
    """
    from to cc sent re time duration location place age present attendees speakers keywords pros
    cons background objective objectives aim method methods result results conclusion conclusions
    example step figure table chapter section item action decision problem solution input output
    ingredients directions instructions tip update edit ps nb info debug warn warning error begin
    end args returns monday tuesday wednesday thursday friday saturday sunday day week page
    verse chorus liked disliked
    """.split()
)
_MAX_NAME_WORDS = 5
_MAX_LOWERCASE_NAME_WORDS = 3
_MIN_LABEL_SHARE = 0.5  # of the paragraphs
_MIN_EVIDENT_LABEL_SHARE = 0.1  # if the labels have times or roles
_MIN_SPEAKER_CHANGE_SHARE = 0.9  # of the turns, if the labels have neither times nor roles
_MAX_FIELDS_PER_TURN = 0.25  # With more recurring fields, the file holds records.
_MAX_PREAMBLE_CHARACTERS = 3000
_MAX_FIRST_START_SECONDS = 5 * 3600  # A later time before the first name is a chat's time of day.
_MAX_LEAD_IN_SECONDS = 120  # of a recording, before its first turn
_SAMPLE_CHARACTERS = 20_000


class Turn(NamedTuple):
    """Consecutive speech of one speaker."""

    speaker: str  # "" if unknown
    start: int | None  # in seconds
    text: str


def has_speaker_turns(text: str) -> bool:
    """Return whether the start of `text` is a conversation with speaker labels."""
    text, n_notices = _normalize_lines(text[:_SAMPLE_CHARACTERS])
    labels = _find_labels(text)
    if not labels or labels[0].start() > min(_MAX_PREAMBLE_CHARACTERS, len(text) / 2):
        return False
    turns = _build_turns(text, labels)
    counts = Counter(turn.speaker for turn in turns if turn.text)
    n_roles = sum(map(_is_role, counts))
    is_timed = 2 * sum(turn.start is not None for turn in turns) > len(turns)
    run_counts = Counter(name for name, _ in groupby(turn.speaker for turn in turns if turn.text))
    recurring = [speaker for speaker, count in run_counts.items() if count > 1]
    # A few entries of an agenda recur too. Unlike speakers, category labels do not alternate.
    is_dialogue = (
        len(recurring) > 1
        and 2 * sum(counts[speaker] for speaker in recurring) > counts.total()
        and (is_timed or run_counts.total() >= _MIN_SPEAKER_CHANGE_SHARE * counts.total())
    )
    is_dialogue = is_dialogue or any(map(_is_role, recurring)) or n_roles > 1
    is_tool_output = n_roles or n_notices or (counts.total() > 2 and "  " in labels[0][0])
    if not (is_dialogue or (is_timed and is_tool_output)) or has_header(get_first_lines(text)):
        return False
    if labels[0].re in _TIMED_LAYOUTS and not is_tool_output:
        # An agenda's "9:00 Keynote" and a verse's "John 3:16" have this layout too.
        starts = [turn.start or 0 for turn in turns]
        if starts[0] > _MAX_LEAD_IN_SECONDS or starts != sorted(starts):
            return False
    starts_with_time = labels[0].re is _INLINE_LAYOUT and re.match(_TIME, labels[0][0])
    if starts_with_time and (turns[0].start or 0) > _MAX_FIRST_START_SECONDS:
        return False
    body = text[labels[0].start() :]
    fields = Counter(filter(_is_field_name, (m["speaker"] for m in _INLINE_LAYOUT.finditer(body))))
    if sum(count for count in fields.values() if count > 1) > _MAX_FIELDS_PER_TURN * len(turns):
        return False
    # A paragraph is a line, or else several wrapped lines between blank ones.
    n_after_blank = sum(text.endswith("\n\n", 0, label.start()) for label in labels[1:])
    share = max(
        counts.total() / len(re.split(r"\n+", body)), n_after_blank / len(re.split(r"\n\n+", body))
    )
    return share >= (_MIN_EVIDENT_LABEL_SHARE if is_timed or n_roles else _MIN_LABEL_SHARE)


def split_speaker_turns(text: str) -> tuple[list[Turn], int]:
    """Return the turns, and the count of skipped title lines and notices of transcription tools.

    Text before the first label is a turn without a speaker. It is skipped only if it has no
    sentence and the labels have times or roles.
    """
    text, n_skipped = _normalize_lines(text)
    labels = _find_labels(text)
    turns = _build_turns(text, labels)
    preamble = text[: labels[0].start() if labels else None].strip()
    has_time_or_role = any(turn.start is not None or _is_role(turn.speaker) for turn in turns)
    if not has_time_or_role or _SENTENCE_END_PATTERN.search(preamble):
        return [Turn("", None, preamble), *turns], n_skipped
    return turns, n_skipped + len(re.findall(".+", preamble))


def is_speaker_name(label: str) -> bool:
    """Return whether `label` is a role, or is capitalized as a name and names no field."""
    if _is_role(label):
        return True
    words = re.sub(r"\(.*\)", "", label).split()
    if not 0 < len(words) <= _MAX_NAME_WORDS or re.search(r"[^\W\d]{2}(?<![JS]r)\.$", label):
        return False
    is_capitalized = not words[0][0].islower() and not words[-1][0].islower()
    return is_capitalized and not _is_field_name(label)


def parse_seconds(text: str) -> int | None:
    """Parse the first time in `text`, such as `1:02:03` or `2 minutes 3 seconds`."""
    if not (match := _TIME_VALUE_PATTERN.search(text)):
        return None
    if ":" in match[0]:
        return sum(int(field) * 60**i for i, field in enumerate(reversed(match[0].split(":"))))
    return sum(int(n) * _SECONDS_BY_UNIT[unit] for n, unit in re.findall(r"(\d+) (\w)", match[0]))


def _is_role(label: str) -> bool:
    return bool(_ROLE_PATTERN.fullmatch(label))


def _is_field_name(label: str) -> bool:
    name = label.casefold().rstrip("0123456789 ")
    if name in ("customer", "user", "q") or _is_role(name):
        return False
    return name in _FIELD_NAMES or is_column_name(name)


def _normalize_lines(text: str) -> tuple[str, int]:
    """Strip each line, and remove and count the notices of transcription tools."""
    text = "\n".join(map(str.strip, text.split("\n")))
    text, n_notices = _TOOL_NOTICE_PATTERN.subn("", _REPEATED_LABEL_PATTERN.sub("", text))
    return text.strip(), n_notices


def _find_labels(text: str) -> list[re.Match[str]]:
    """Return the speaker labels of the layout that has the most."""
    candidates = [_find_layout_labels(text, layout) for layout in (_INLINE_LAYOUT, *_TIMED_LAYOUTS)]
    return max([*candidates, _find_bare_labels(text)], key=len)


def _find_bare_labels(text: str) -> list[re.Match[str]]:
    """Find roles and recurring names without a colon. The heading "I" is a Roman numeral."""
    matches = [match for match in _BARE_LAYOUT.finditer(text) if not match[0].startswith("I\n")]
    counts = Counter(match["speaker"] for match in matches)
    if not any(map(_is_role, counts)):
        return []
    labels: list[re.Match[str]] = []
    for match in matches:
        name = match["speaker"]
        is_speech = labels and labels[-1].end() == match.start()  # such as "Yes"
        if not is_speech and (_is_role(name) or (counts[name] > 1 and is_speaker_name(name))):
            labels.append(match)
    return labels


def _find_layout_labels(text: str, layout: re.Pattern[str]) -> list[re.Match[str]]:
    matches = list(layout.finditer(text))
    counts = Counter(match["speaker"] for match in matches)
    names = set(filter(is_speaker_name, counts))
    # In a script without capitals, only recurrence distinguishes a name from a clause.
    names = {name for name in names if counts[name] > 1 or name.lower() != name or _is_role(name)}
    lowercase_names = {name.lower() for name in names}

    def is_label(match: re.Match[str]) -> bool:
        name = match["speaker"]
        if name.lower() in lowercase_names:
            return True
        is_short = len(name.split()) <= _MAX_LOWERCASE_NAME_WORDS and not _is_field_name(name)
        return layout in _TIMED_LAYOUTS and is_short and (counts[name] > 2 or "  " in match[0])

    labels = list(filter(is_label, matches))
    for index, label in enumerate(labels):
        if layout is not _INLINE_LAYOUT or not _is_title_field(label, counts[label["speaker"]]):
            return labels[index:]
    return []


def _is_title_field(label: re.Match[str], count: int) -> bool:
    """Detect a line such as `Project: Rail` or `Interviewer: Ana Roy` above the first turn."""
    value = label.string[label.end() : label.end() + 200].strip().partition("\n")[0]
    if _SENTENCE_END_PATTERN.search(value) or len(value.split()) > _MAX_NAME_WORDS:
        return False
    is_person = bool(re.search(r"[ \d]", value)) and value.istitle()
    return count == 1 or (_is_role(label["speaker"]) and is_person)


def _build_turns(text: str, labels: list[re.Match[str]]) -> list[Turn]:
    stops = [*(label.start() for label in labels), len(text)][1:]
    turns = []
    for label, stop in zip(labels, stops, strict=True):
        speech = _TIMESTAMP_PATTERN.sub("", text[label.end() : stop]).strip()
        turns.append(Turn(" ".join(label["speaker"].split()), parse_seconds(label[0]), speech))
    return turns
