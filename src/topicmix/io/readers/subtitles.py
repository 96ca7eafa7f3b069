"""WebVTT, SRT and SBV subtitles: the speaker and the text of each cue, through webvtt-py."""

import html
import re
from collections import Counter
from itertools import pairwise
from typing import TYPE_CHECKING

from topicmix.io.readers.base import get_first_lines
from topicmix.io.readers.speaker_turns import Turn, is_speaker_name, parse_seconds

if TYPE_CHECKING:
    from webvtt import Caption

_TIMESTAMP = r"((?:\d{1,3}:)?\d\d?:\d\d?)(?:[.,]\d{1,3})?"
_TIMING_PATTERN = re.compile(rf"{_TIMESTAMP}(?:\s*-->\s*{_TIMESTAMP}|,\d+:\d\d:\d\d\.\d+$)")
_CUE_NUMBER_PATTERN = re.compile(r"(?m)^\d+\n+(?=.*-->)")
# Blank lines that precede neither a cue, with its optional identifier, nor a comment or a style.
_STRAY_BLANK_LINES_PATTERN = re.compile(r"\n\n++(?!(?:.*\n)?.*-->|NOTE\s|STYLE\n|REGION\n)")

_VOICE_PATTERN = re.compile(r"<v(?:\.[^\s<>]*+)?\s([^<>]*)>")
_TAG_PATTERN = re.compile(r"</?[^\W_][^<>\n]{0,200}>|\{\\[^{}]*\}")
# `Ana: `, `[Ana]: `, `>> ANA: ` or a bare `>>`, which marks a new speaker without a name.
_LABEL_PATTERN = re.compile(r"(>> ?|- ?)?(?:\[?([^:：\[\]?!]{1,80})\]?(?::(?: |$)|：))?")
_WEBEX_IDENTIFIER_PATTERN = re.compile(r'\d+ "(.+)"')


def has_cues(text: str) -> bool:
    """Return whether `text` starts as a subtitle file does."""
    lines = [line.strip() for line in get_first_lines(text)[:3]]
    return bool(lines) and (lines[0].startswith("WEBVTT") or any(map(_TIMING_PATTERN.match, lines)))


def split_cues(text: str) -> list[Turn]:
    """Return a turn for each line of each cue, without markup."""
    import webvtt

    captions = webvtt.from_string(_convert_to_webvtt(text)).captions
    cues = [_split_voices(caption) for caption in captions]
    cues = _drop_repeated_lines([cue for cue in cues if cue])
    return _extract_labels(cues)


def _convert_to_webvtt(text: str) -> str:
    """Convert any of the formats to valid WebVTT, because webvtt-py silently drops invalid cues."""
    text = "\n".join(_convert_line(line.strip()) for line in text.strip().split("\n"))
    if _CUE_NUMBER_PATTERN.search(text[: text.find("-->") + 3]):
        text = _CUE_NUMBER_PATTERN.sub("\n", text)
    return _STRAY_BLANK_LINES_PATTERN.sub("\n", f"WEBVTT\n\n{text}")


def _convert_line(line: str) -> str:
    if not (timing := _TIMING_PATTERN.match(line)):
        return line.replace("-->", "--&gt;")
    timestamp = format_seconds(parse_seconds(timing[1]) or 0)
    return f"{timestamp}.000 --> {timestamp}.999"


def format_seconds(seconds: int) -> str:
    """Format a time as `HH:MM:SS`."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _split_voices(caption: "Caption") -> list[Turn]:
    """Return a turn for each nonblank line of each voice span."""
    identifier = _WEBEX_IDENTIFIER_PATTERN.match(caption.identifier or "")
    parts = [identifier[1] if identifier else "", *_VOICE_PATTERN.split("\n".join(caption.lines))]
    start = parse_seconds(caption.start)
    return [
        Turn(html.unescape(voice).strip(), start, line.strip())
        for voice, span in zip(parts[::2], parts[1::2], strict=True)
        for line in html.unescape(_TAG_PATTERN.sub("", span)).split("\n")
        if line.strip()
    ]


def _drop_repeated_lines(cues: list[list[Turn]]) -> list[list[Turn]]:
    """In scrolling captions, as on YouTube, each cue starts with the last line of the previous."""
    is_repeated = [False, *(old[-1].text == new[0].text for old, new in pairwise(cues))]
    if 2 * sum(is_repeated) < len(cues) or all(len(cue) == 1 for cue in cues):
        return cues
    return [cue[skip:] for cue, skip in zip(cues, is_repeated, strict=False) if cue[skip:]]


def _extract_labels(cues: list[list[Turn]]) -> list[Turn]:
    """Move `Name:` from the text to the speaker, who continues until the next label or `>>`."""
    if any(line.speaker for cue in cues for line in cue):
        return [line for cue in cues for line in cue]
    matches = [[_match_label(line.text) for line in cue] for cue in cues]
    counts = Counter(match[2] for cue in matches for match in cue if match[2])
    # Zoom labels every cue, with any display name.
    is_always_labeled = 2 * sum(bool(cue[0][2]) for cue in matches) > len(cues)
    names = {n for n in counts if is_speaker_name(n) and (counts[n] > 1 or n.isupper())}
    turns, speaker = [], ""
    for cue, cue_matches in zip(cues, matches, strict=True):
        for index, (line, match) in enumerate(zip(cue, cue_matches, strict=True)):
            name, text = match[2], line.text
            if name in names or (name and index == 0 and is_always_labeled):
                speaker, text = name.strip(), text[match.end() :]
            elif text.startswith(">>"):
                speaker, text = "", text[2:]
            turns.append(Turn(speaker, line.start, text.strip()))
    return turns


def _match_label(line: str) -> re.Match[str]:
    match = _LABEL_PATTERN.match(line)
    assert match is not None, "All parts of the pattern are optional."
    return match
