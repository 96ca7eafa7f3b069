"""Transcripts and subtitles, with a row for each speaker turn."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from topicmix.io.columns import ReadSettings
from topicmix.io.readers.base import Document, DocumentFormat, NoTextError
from topicmix.io.readers.documents import PDF, WORD
from topicmix.io.readers.plain_text import DOCUMENT
from topicmix.io.readers.speaker_turns import Turn, has_speaker_turns, split_speaker_turns
from topicmix.io.readers.subtitles import format_seconds, has_cues, split_cues
from topicmix.io.sources import Source

# Cues are merged until a sentence ends after the first limit, or until the second.
_MIN_SPLIT_SECONDS = 60
_MAX_MERGED_SECONDS = 120
_SENTENCE_END_PATTERN = re.compile(r"[.?!…。？！؟।][\"”’)]?$")


def is_transcript(text: str) -> bool:
    """Return whether `text` starts with subtitle cues or speaker turns."""
    return has_cues(text) or has_speaker_turns(text)


def _read_transcript(source: Source, settings: ReadSettings) -> Document:
    suffix = source.uncompressed_path.suffix.lower()
    container = next((format for format in (WORD, PDF) if suffix in format.suffixes), DOCUMENT)
    document = container.read(source, settings)
    text, n_skipped = document.text, 0
    # Older Word files of Teams have cue timings, but the name on the line below each.
    if has_cues(text) and not (re.match(r"\s*[\d:]+\.\d+ -->", text) and has_speaker_turns(text)):
        turns = split_cues(text)
    else:
        turns, n_skipped = split_speaker_turns(text)
    rows = [
        {
            "speaker": turn.speaker,
            "start": "" if turn.start is None else format_seconds(turn.start),
            "text": turn.text,
        }
        for turn in _merge_timed_turns([turn for turn in turns if turn.text])
    ]
    if not rows:
        raise NoTextError("blank, with no speech")
    skipped_counts = document.skipped_counts + Counter({"title lines and notices": n_skipped})
    return replace(document, turns=rows, skipped_counts=skipped_counts)


def _merge_timed_turns(turns: list[Turn]) -> Iterator[Turn]:
    """Merge one speaker's consecutive timed turns, because tools split speech every few seconds."""
    first_index = 0
    for index, turn in enumerate(turns, 1):
        first = turns[first_index]
        if index == len(turns) or not _is_continuation(first, turn, turns[index]):
            yield first._replace(text=" ".join(part.text for part in turns[first_index:index]))
            first_index = index


def _is_continuation(first: Turn, previous: Turn, turn: Turn) -> bool:
    if turn.speaker != first.speaker or turn.start is None or first.start is None:
        return False
    ends_sentence = _SENTENCE_END_PATTERN.search(previous.text[-2:])
    return turn.start - first.start < (_MIN_SPLIT_SECONDS if ends_sentence else _MAX_MERGED_SECONDS)


TRANSCRIPT = DocumentFormat(
    name="transcript",
    aliases=("vtt", "srt"),
    suffixes=(".vtt", ".srt", ".sbv"),
    detect=is_transcript,
    read=_read_transcript,
    has_turns=True,
)
