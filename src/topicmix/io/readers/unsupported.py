"""Detection of unsupported formats, which would otherwise be misread as one document per line."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from topicmix.io.headers import is_column_name
from topicmix.io.readers.base import UnsupportedFormat, get_first_lines
from topicmix.io.readers.delimited import has_header

_CSV_ADVICE = "Convert it to CSV, with a row for each document"
_RIS_ADVICE = "Export the records as RIS"

_DATE = r"\d{1,4}(?:[-/.]|\. )\d\d?(?:[-/.]|\. )\d{1,4}\.?"
_AM_PM = r"(?:\s?[AaPp]\.?\s?[Mm]\.?)?"
_TIME = rf"(?:[^\W\d]{{2,11}}\.?\s?)?\d\d?[:.]\d\d(?:[:.]\d\d)?{_AM_PM}(?: [^\W\d]{{1,9}}\.?)?"
_CLOCK = rf"\d\d?:\d\d(?::\d\d)?{_AM_PM}"
_SPEAKER = r"[^\s:,;|][^:,;|\t]{0,39}"
_DIRECTION_MARK = "[\u200e\u200f]?"  # left-to-right or right-to-left

# The timestamps of iOS exports, of copied messages, and of Android exports.
_WHATSAPP_TIMESTAMP_PATTERN = (
    rf"{_DIRECTION_MARK}(?:\[{_DATE}[,،]? {_TIME}\]|\[{_TIME}, {_DATE}\]"
    rf"|{_DATE}[,،]? (?:\w\w )?{_TIME} [-–])"
)
# The group of each pattern is the speaker.
_WHATSAPP_LINE_PATTERN = re.compile(rf"{_WHATSAPP_TIMESTAMP_PATTERN} ([^:]{{1,60}}):\s")
_CHAT_LINE_PATTERNS = [
    rf"\[?(?:{_DATE}[ T])?{_CLOCK}\]? <([@+ ]?[\w|-]{{2,30}})> ",  # IRC
    rf"[\[(][^\])]{{0,25}}{_CLOCK}[^\])]{{0,12}}[\])] ({_SPEAKER})(?::|$)",  # Discord, Skype
    rf"(?:{_DATE},? )?\d\d?:\d\d:\d\d{_AM_PM}\s+({_SPEAKER}):",  # Zoom
    rf"{_DATE},? {_CLOCK}(?:, | )({_SPEAKER}): ",  # Signal
    rf"({_SPEAKER}), \[{_DATE} {_CLOCK}\]",  # Telegram
    rf"\[({_SPEAKER})\] \[(?:\w\w )?{_CLOCK}\] ",  # KakaoTalk
    rf"({_SPEAKER}?)(?:\s\s+|\s\[){_CLOCK}\]?\s*$",  # Slack, Teams
]
_CHAT_LINE_PATTERN = re.compile("|".join(_CHAT_LINE_PATTERNS))
_LOG_LINE_PATTERN = re.compile(
    r".{0,40}\d\d:\d\d:\d\d.{0,60}?\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b"
    r"|\[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\b.{0,30}\d\d:\d\d:\d\d"
    r"|\[[^\]]{0,30}\d\d:\d\d:\d\d[^\]]{0,20}\] \[\w*:?(?:notice|info|warn|error)\]"
    r"|[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d \S+ \S+: "  # syslog
    r"|\S+ \S+ \S+ \[\d\d/\w{3}/\d{4}:"  # a web server's requests
)
_FIELD_PATTERN = re.compile(r"([^\W\d][\w /()-]{0,29}):(?:\s|$)")

_MIN_MATCHING_LINES = 3  # Fewer may match by coincidence.
_MIN_CHAT_LINE_SHARE = 0.3  # low, because a speaker's name may have a separate line
_MAX_SPEAKERS_PER_MESSAGE = 0.75  # Speakers recur in a chat.
_MIN_FIELDS = 3  # An interview has two: the question and the answer.
_MAX_PREAMBLE_LINES = 4  # The first field of a record is within these.
_SAMPLE_LINES = 200  # enough for three long records


def _make_detector(pattern: str) -> Callable[[str], bool]:
    return lambda prefix: bool(re.match(pattern, prefix.lstrip()))


def _is_whatsapp(prefix: str) -> bool:
    lines = get_first_lines(prefix, _SAMPLE_LINES)
    speakers = [match[1] for line in lines if (match := _WHATSAPP_LINE_PATTERN.match(line))]
    starts_with_timestamp = bool(lines and re.match(_WHATSAPP_TIMESTAMP_PATTERN, lines[0]))
    # A diary may have such times too, but not the same few words before a colon.
    has_recurring_speakers = len(set(speakers)) < len(speakers)
    is_short_chat = 0 < len(speakers) == len(lines) <= _MIN_MATCHING_LINES
    has_chat_layout = starts_with_timestamp or len(speakers) >= _MIN_CHAT_LINE_SHARE * len(lines)
    return (has_recurring_speakers or is_short_chat) and has_chat_layout


def _is_chat(prefix: str) -> bool:
    lines = get_first_lines(prefix)
    matches = filter(None, map(_CHAT_LINE_PATTERN.match, lines))
    speakers = [match[match.lastindex or 0] for match in matches]
    min_messages = max(_MIN_MATCHING_LINES, _MIN_CHAT_LINE_SHARE * len(lines))
    has_recurring_speakers = 1 < len(set(speakers)) < _MAX_SPEAKERS_PER_MESSAGE * len(speakers)
    return len(speakers) >= min_messages and has_recurring_speakers and not has_header(lines)


def _is_log(prefix: str) -> bool:
    lines = get_first_lines(prefix)
    entries = [line for line in lines if _LOG_LINE_PATTERN.match(line) and not _has_columns(line)]
    return len(entries) >= max(_MIN_MATCHING_LINES, len(lines) / 2) and not has_header(lines)


def _has_columns(line: str) -> bool:
    """Detect a row of a delimited table of log entries, which is readable."""
    return bool(re.search(r"\t|[,;|]\"?[A-Z]{4,8}\"?[,;|]", line))


def _is_endnote(prefix: str) -> bool:
    return bool(re.match(r"\s*%0 \w", prefix) and re.search(r"(?m)^%[TA] ", prefix))


def _is_pubmed_abstracts(prefix: str) -> bool:
    return bool(re.match(r"\s*1[.:] ", prefix) and re.search(r"(?m)(?:^|\. )PMID: \d+", prefix))


def _has_named_fields(prefix: str) -> bool:
    """Return whether the same "Name: value" lines recur in a fixed order, as in records."""
    lines = get_first_lines(prefix, _SAMPLE_LINES)
    names = [match[1] for line in lines if (match := _FIELD_PATTERN.match(line))]
    fields = [name for name, count in Counter(names).items() if count >= _MIN_MATCHING_LINES]
    leading_names = {line.partition(":")[0] for line in lines[:_MAX_PREAMBLE_LINES]}
    if len(fields) < _MIN_FIELDS or leading_names.isdisjoint(fields):
        return False
    # Speakers and labels recur too, but in no fixed order, and seldom with these names.
    order = [name for name in names if name in fields]
    transitions = set(pairwise(order))
    is_regular = len(transitions) <= len(fields) + len(fields) // _MIN_FIELDS
    return is_regular and any(is_column_name(name.rpartition("/")[2]) for name in fields)


UNSUPPORTED_FORMATS = [
    UnsupportedFormat(name="a WhatsApp-style chat", detect=_is_whatsapp, advice=_CSV_ADVICE),
    UnsupportedFormat(name="a LINE chat", detect=_make_detector(r"\[LINE\] "), advice=_CSV_ADVICE),
    UnsupportedFormat(
        name="a file of SubStation Alpha subtitles",
        suffixes=(".ass", ".ssa"),
        detect=_make_detector(r"\[Script Info\]"),
        advice="Save it as SRT or WebVTT",
    ),
    UnsupportedFormat(name="a log", detect=_is_log, advice=_CSV_ADVICE),
    UnsupportedFormat(name="a chat log", detect=_is_chat, advice=_CSV_ADVICE),
    UnsupportedFormat(
        name="an EndNote export", suffixes=(".enw",), detect=_is_endnote, advice=_RIS_ADVICE
    ),
    UnsupportedFormat(
        name="a RefWorks export",
        detect=_make_detector(r"RT [A-Z][\w ,/]+\n(?:[A-Z][A-Z\d] .*\n){2}"),
        advice=_RIS_ADVICE,
    ),
    UnsupportedFormat(
        name="a Scopus export in plain text",
        detect=_make_detector(r"(?i)Scopus\s+EXPORT DATE"),
        advice=_RIS_ADVICE,
    ),
    UnsupportedFormat(
        name="an Ovid export",
        detect=_make_detector(r"(?s)(?:.{0,2000}\n)?<1>\n(?:\w\w +- |Accession|Unique Id)"),
        advice=_RIS_ADVICE,
    ),
    UnsupportedFormat(
        name="a PubMed export for reading",
        detect=_is_pubmed_abstracts,
        advice='Save the records in the format "PubMed"',
    ),
    UnsupportedFormat(
        name="a calendar or an address book",
        detect=_make_detector(r"BEGIN:V(?:CALENDAR|CARD)"),
        advice=_CSV_ADVICE,
    ),
    UnsupportedFormat(
        name="XML", single_file_only=True, detect=_make_detector(r"<\?xml "), advice=_CSV_ADVICE
    ),
    UnsupportedFormat(
        name="a word processor's file",
        suffixes=(".doc", ".odt", ".pages"),
        advice="Save it as .docx",
    ),
    UnsupportedFormat(
        name="Outlook's mail", suffixes=(".msg", ".pst", ".ost"), advice="Export it as .eml or mbox"
    ),
    UnsupportedFormat(
        name="a file of records with named fields",
        detect=_has_named_fields,
        single_file_only=True,
        advice=_CSV_ADVICE,
    ),
]
