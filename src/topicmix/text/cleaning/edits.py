"""Edits to a text, the mapping back to its original offsets, and the summary of removals."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.text.redaction import CONTEXT_LENGTH, mask_text

_MAX_EXAMPLE_LENGTH = 60  # so that a line of the summary stays short
_MIN_PREFERRED_EXAMPLE_LENGTH = 8  # A shorter example is shown only if there is no other.
_EXAMPLE_PREFIX = ', such as "'

LETTER_PATTERN = re.compile(r"[^\W\d_]")
_MAX_WORD_LENGTH = 20  # of the word on each side of a hyphen or an escape in an example


class EditKind(StrEnum):
    """The category of an edit. Each value is the prefix of its summary line."""

    MISSING = "Read a mark for a missing value as empty in"
    ENCODING = "Repaired wrongly encoded text in"
    ESCAPES = "Decoded escaped characters in"
    HYPHENS = "Joined words that were split by a hyphen in"
    MARKUP = "Removed markup from"
    ATTACHMENTS = "Removed attachments from"
    HEADERS = "Removed mail headers from"
    QUOTES = "Removed quoted replies from"
    GREETINGS = "Removed greetings from"
    SIGNATURES = "Removed signatures from"
    HANDLES = "Removed @handles from"
    LINKS = "Removed links and e-mail addresses from"
    BOILERPLATE = "Removed boilerplate from"


class Example(NamedTuple):
    """The start of a removed text, with the context on each side that masking needs."""

    text: str
    before: str
    after: str

    @classmethod
    def from_span(cls, text: str, start: int = 0, end: int | None = None) -> "Example":
        """Build the example of `text[start:end]`, without its leading whitespace."""
        end = len(text) if end is None else end
        start = end - len(text[start:end].lstrip())
        end = min(end, start + _MAX_EXAMPLE_LENGTH)
        before = text[max(start - CONTEXT_LENGTH, 0) : start]
        return cls(text[start:end], before, text[end : end + CONTEXT_LENGTH])


class RemovalCount(NamedTuple):
    """The number of documents with one kind of edit, and an example of the removed text."""

    n_documents: int
    example: Example


@dataclass(frozen=True)
class RemovalSummary:
    """Additive counts by kind. The examples quote documents, so never save it with a model."""

    counts: Mapping[EditKind, RemovalCount] = field(default_factory=dict)

    @classmethod
    def from_examples(cls, examples_by_kind: Mapping[EditKind, list[Example]]) -> "RemovalSummary":
        """Build a summary from one example per affected document and kind."""
        counts = {
            kind: RemovalCount(len(examples), min(examples, key=_rank_example))
            for kind, examples in examples_by_kind.items()
        }
        return cls(counts)

    @classmethod
    def sum_all(cls, summaries: Iterable["RemovalSummary"]) -> "RemovalSummary":
        """Sum the summaries of partitions. The result does not depend on their order."""
        return sum(summaries, cls())

    def __add__(self, other: "RemovalSummary") -> "RemovalSummary":
        counts = dict(self.counts)
        for kind, other_count in other.counts.items():
            count = counts.get(kind, RemovalCount(0, other_count.example))
            example = min(count.example, other_count.example, key=_rank_example)
            counts[kind] = RemovalCount(count.n_documents + other_count.n_documents, example)
        return RemovalSummary(counts)

    def format_lines(self) -> list[str]:
        """Return one sentence for each kind that occurred."""
        lines = []
        for kind in EditKind:
            if kind in self.counts:
                count, example = self.counts[kind]
                noun = "document" if count == 1 else "documents"
                lines.append(
                    f'{kind} {count:,} {noun}{_EXAMPLE_PREFIX}{_format_example(example)}".'
                )
        return lines


def strip_example(line: str) -> str:
    """Return a line of `RemovalSummary.format_lines` without its quotation, and any other as is."""
    summary, prefix, _ = line.partition(_EXAMPLE_PREFIX)
    return f"{summary}." if prefix else line


def _rank_example(example: Example) -> tuple[bool, int, Example]:
    """Order examples by hash, which selects one without bias and independently of row order."""
    text = example.text
    return len(text) < _MIN_PREFERRED_EXAMPLE_LENGTH, zlib.crc32(text.encode()), example


def _format_example(example: Example) -> str:
    """Mask contact details, collapse whitespace, and escape control characters."""
    text, before, after = example
    masked = mask_text(before + text + after, len(before), len(before) + len(text))
    line = " ".join(masked.split()) + "..." * (len(text) >= _MAX_EXAMPLE_LENGTH)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


class Edit(NamedTuple):
    """A replacement of `text[start:end]`. Edits whose `kind` is None are not reported."""

    start: int
    end: int
    kind: EditKind | None
    replacement: str = " "


class TracedText(NamedTuple):
    """A cleaned text, in which `text[i:j]` came from `original[starts[i] : ends[j - 1]]`."""

    text: str
    starts: Array
    ends: Array


class EditBuffer:
    """A text with its edit history. `examples` holds the first removal of each kind."""

    def __init__(self, text: str) -> None:
        self.text = self._original = text
        self.examples: dict[EditKind, Example] = {}
        self._history: list[list[Edit] | slice] = []

    def apply(self, edits: Iterable[Edit]) -> bool:
        """Apply sorted `edits`, and return whether any applied. The earlier one wins an overlap."""
        text, pieces, applied, offset = self.text, [], [], 0
        for edit in edits:
            start, end, kind, replacement = edit
            if end <= offset:
                continue
            if start < offset:
                edit = edit._replace(start=offset)
            if kind is not None and kind not in self.examples:
                self.examples[kind] = _extract_example(text, edit)
            pieces += [text[offset:start], replacement]
            applied.append(edit)
            offset = end
        if applied:
            self.text = "".join(pieces) + text[offset:]
            self._history.append(applied)
        return bool(applied)

    def finalize(self) -> None:
        """Strip outer whitespace, or restore the original if no reportable edit was made."""
        if not self.examples:
            self.text, self._history = self._original, []
            return
        text = self.text
        self.text = text.strip()
        start = len(text) - len(text.lstrip())
        self._history.append(slice(start, start + len(self.text)))

    def build_trace(self) -> TracedText:
        """Map each character of `text` to its span in the original."""
        starts = np.arange(len(self._original))
        ends = starts + 1
        for change in self._history:
            if isinstance(change, slice):
                starts, ends = starts[change], ends[change]
            else:
                starts = _remap_offsets(starts, change, [edit.start for edit in change])
                ends = _remap_offsets(ends, change, [edit.end - 1 for edit in change])
        return TracedText(self.text, starts, ends)


def _extract_example(text: str, edit: Edit) -> Example:
    """Return the removed text, with the surrounding word for hyphens and escapes."""
    start, end = edit.start, edit.end
    if edit.kind is EditKind.SIGNATURES:  # without context, as in `strip_dashed_signatures`
        return Example.from_span(text[start:end])
    if edit.kind in (EditKind.HYPHENS, EditKind.ESCAPES):
        start -= len(text[max(start - _MAX_WORD_LENGTH, 0) : start].rpartition(" ")[2])
        end += len(text[end : end + _MAX_WORD_LENGTH].partition(" ")[0])
    return Example.from_span(text, start, end)


def _remap_offsets(offsets: Array, edits: list[Edit], sources: list[int]) -> Array:
    """Apply `edits` to a per-character array, filling each replacement with `offsets[source]`."""
    pieces, position = [], 0
    for (start, end, _, replacement), source in zip(edits, sources, strict=True):
        pieces += [offsets[position:start], np.full(len(replacement), offsets[source])]
        position = end
    return np.concatenate([*pieces, offsets[position:]])


def replace_matches(
    pattern: re.Pattern[str], text: str, kind: EditKind | None, replacement: str
) -> list[Edit]:
    """Return an edit for each match of `pattern` in `text`."""
    return [Edit(*match.span(), kind, replacement) for match in pattern.finditer(text)]


def leaves_word(
    text: str,
    edits: Iterable[Edit],
    word_pattern: re.Pattern[str] = LETTER_PATTERN,
    span: tuple[int, int] | None = None,
) -> bool:
    """Return whether `word_pattern` matches in `span` of `text` outside the sorted `edits`."""
    start, end = span or (0, len(text))
    for edit in edits:
        if word_pattern.search(text, start, edit.start):
            return True
        start = max(start, edit.end)
    return word_pattern.search(text, start, end) is not None


def sort_edits(edits: Iterable[Edit]) -> list[Edit]:
    """Sort edits by start, longest first, as `EditBuffer.apply` requires."""
    return sorted(edits, key=lambda edit: (edit.start, -edit.end))
