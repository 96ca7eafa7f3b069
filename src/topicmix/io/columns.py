"""Tables of strings, read settings, and lookup of columns by name."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from topicmix.errors import InputError
from topicmix.text.normalization import UNSPACED_SCRIPT_PATTERN

TEXT_COLUMN_NAMES = frozenset(
    "text texts body content contents document documents abstract answer answers response "
    "responses comment comments review reviews message description feedback tweet".split()
)
_MAX_NAME_LENGTH = 60  # characters in a message
_MAX_SAMPLED_CELLS = 20_000  # enough to compare the words of two columns


@dataclass(frozen=True)
class ReadSettings:
    """The user's options for reading tables. The reader detects a setting that is None."""

    requested_columns: Sequence[str]  # columns that the user named
    encoding: str | None
    sheet: str | None
    header: bool | None
    optional_names: frozenset[str] = frozenset()  # the sheet and columns that may be absent
    text_columns: Sequence[str] = ()  # the requested columns that hold the documents
    # As release 0.3, which did not detect transcripts, news exports, RTF, MALLET's lines,
    # Markdown fences or most extra header rows.
    legacy_detection: bool = False
    # Maps a sample to the columns to read, for formats that can skip the others.
    choose_columns: "Callable[[TextTable], list[str]] | None" = None

    @property
    def required_columns(self) -> list[str]:
        """The requested columns that are not optional."""
        return [name for name in self.requested_columns if name not in self.optional_names]


@dataclass(frozen=True)
class TextTable:
    """One partition of a file's rows, with string columns that are built lazily."""

    names: list[str]
    n_rows: int
    get_column: Callable[[str], pl.Series]  # builds a column from its name
    notes: list[str] = field(default_factory=list)  # for the summary line
    text_candidates: list[str] | None = None  # columns that may hold documents; None means all
    has_dynamic_columns: bool = False  # whether other partitions can have other columns
    n_replaced: int = 0  # invalid bytes in the file so far
    # For each name that the header repeats, the numbered names of all its columns.
    duplicate_columns: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, *notes: str) -> "TextTable":
        """Wrap a frame of string columns."""
        return cls(frame.columns, len(frame), frame.get_column, list(notes))

    def get_column_or_blank(self, name: str) -> pl.Series:
        """Get a column by exact or normalized name, or empty strings if this partition lacks it."""
        if name in self.names:
            return self.get_column(name)
        for candidate in self.names:
            if normalize_name(candidate) == normalize_name(name):
                return self.get_column(candidate)
        return pl.repeat("", self.n_rows, eager=True)

    @property
    def frame(self) -> pl.DataFrame:
        """All columns, materialized."""
        return pl.DataFrame({name: self.get_column(name) for name in self.names})


def normalize_name(name: str) -> str:
    """Normalize a name for comparison: NFKC, case-folded, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_text_name(name: str) -> bool:
    """Return whether `name` is a standard name for a column of documents."""
    return normalize_name(name) in TEXT_COLUMN_NAMES


def format_names(names: Iterable[str], max_count: int = 20) -> str:
    """Quote and join names for a message. Truncate long ones, and count those past `max_count`."""
    quoted = [
        repr(name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 3] + "...")
        for name in names
    ]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def find_column(
    names: Sequence[str], requested: str, source_name: str, kind: str = "column"
) -> str:
    """Return the exact or only normalized match of `requested` in `names`, or raise an error."""
    if requested in names:
        return requested
    matches = [name for name in names if normalize_name(name) == normalize_name(requested)]
    if len(matches) != 1:
        raise InputError(
            f"{source_name} has no {kind} {requested!r}. Its {kind}s are {format_names(names)}."
        )
    return matches[0]


def count_prose_words(column: pl.Series) -> int:
    """Estimate the amount of prose in a string column, as a word count over a sample.

    Only distinct values count, because labels repeat. Only words followed by whitespace count,
    because codes have none.
    """
    values = column.gather_every(1 + len(column) // _MAX_SAMPLED_CELLS).unique().str.strip_chars()
    return int(values.str.count_matches(r"[\p{L}\p{M}]\s|" + UNSPACED_SCRIPT_PATTERN).sum())
