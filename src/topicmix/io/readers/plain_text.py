"""Plain text: one document per line or per file, and MALLET's lines of id, label and text."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import polars as pl

from topicmix.io.columns import ReadSettings, TextTable, count_prose_words
from topicmix.io.encoding import TextChunks, decode_whole_source
from topicmix.io.readers.base import (
    Document,
    DocumentFormat,
    TableFormat,
    get_first_lines,
    read_decoded,
)
from topicmix.io.sources import Source
from topicmix.text.documents import to_string_series
from topicmix.text.stop_words import get_function_words

MALLET_COLUMNS = ["id", "label", "text"]

# An id has a digit, a slash or an underscore. Unlike a list number, it has no final period.
_MALLET_LINE_PATTERN = re.compile(
    r"(?=\S*[\d/_])([\w./][^\s,;|]*+)(?<![.:)]) +(-?\w[^\s:]*+)(?<![.,])(?:\s+(.*)|$)"
)
_MALLET_SAMPLE_LINES = 200
_MALLET_SAMPLE_WORDS = 20  # of each text
_MIN_MALLET_LINES = 4
_MAX_NON_LABEL_SHARE = 0.25  # of lines whose second field is not a label


def has_plain_text_suffix(source: Source) -> bool:
    """Return whether the suffix is `.txt`, `.text`, a number, or absent."""
    suffix = source.uncompressed_path.suffix.lower().removeprefix(".")
    return suffix in ("", "txt", "text") or suffix.isdigit()


def is_mallet_table(table: TextTable) -> bool:
    """Return whether `table` has no header, two columns without spaces, and then the text."""
    if table.names != ["1", "2", "3"]:
        return False
    ids, labels, texts = map(table.get_column, table.names)
    has_spaces = ids.str.contains(" ").any() or labels.str.contains(" ").any()
    return not has_spaces and count_prose_words(texts) >= max(map(count_prose_words, [ids, labels]))


def _is_mallet(prefix: str) -> bool:
    """Detect lines of a unique id, a recurring label and a text, separated by spaces."""
    lines = [line.strip() for line in get_first_lines(prefix, _MALLET_SAMPLE_LINES)]
    lines = [line for line in lines if line.lower().split(maxsplit=3) != MALLET_COLUMNS]
    matches = list(takewhile(bool, map(_MALLET_LINE_PATTERN.match, lines)))
    rows = [match.groups("") for match in matches if match]
    if len({row_id for row_id, _, _ in rows}) < max(len(lines), _MIN_MALLET_LINES):
        return False
    # The first words of numbered sentences recur too, but they also occur within the sentences.
    word_counts = Counter(
        word for _, _, text in rows for word in text.lower().split()[:_MALLET_SAMPLE_WORDS]
    )
    # A capitalized word starts a sentence, as in "3f2a91c Fix the parser".
    labels = [label for _, label, _ in rows if len(label) == 1 or not label.istitle()]
    label_counts = Counter(map(str.lower, labels))
    function_words = get_function_words("en") | (set() if "b" in label_counts else {"a", "i"})
    function_words -= {"yes", "no", "none", "other"}
    n_non_labels = len(rows) - len(labels)
    n_non_labels += sum(
        count
        for label, count in label_counts.items()
        if count == 1 or label in function_words or 2 * word_counts[label] > len(rows)
    )
    return n_non_labels <= _MAX_NON_LABEL_SHARE * len(rows) and word_counts.total() > len(rows)


def _parse_lines(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    for chunk in chunks:
        lines = (chunk.text.rstrip() if chunk.is_last else chunk.text[:-1]).split("\n")
        frame = pl.DataFrame({"text": to_string_series(lines)})
        yield TextTable.from_frame(frame, "one document a line")


def _read_document(source: Source, settings: ReadSettings) -> Document:
    contents = decode_whole_source(source, settings.encoding)
    return Document(contents.text, encoding=contents.encoding, n_replaced=contents.n_replaced)


def _parse_mallet(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    schema = dict.fromkeys(MALLET_COLUMNS, pl.String)
    for index, chunk in enumerate(chunks):
        rows = [_split_mallet_line(line) for line in chunk.text.split("\n") if line.strip()]
        if index == 0 and rows and list(map(str.lower, rows[0])) == MALLET_COLUMNS:
            del rows[0]
        frame = pl.DataFrame(rows, schema, orient="row")
        yield TextTable.from_frame(frame, "MALLET's id, label and text on each line")


def _split_mallet_line(line: str) -> list[str]:
    """Split at tabs if there are any, because a label may then be blank or contain spaces."""
    fields = line.split("\t", 2)
    if len(fields) < 3 or " " in fields[0]:
        fields = [*line.split(maxsplit=2), "", ""]
    return [field.strip() for field in fields[:3]]


LINES = TableFormat(name="lines", read=partial(read_decoded, _parse_lines))
DOCUMENT = DocumentFormat(
    name="document", suffixes=(".md", ".markdown", ".rst", ".html", ".htm"), read=_read_document
)
MALLET = TableFormat(
    name="mallet",
    suffixes=(".mallet",),
    detect=_is_mallet,
    single_file_only=True,
    read=partial(read_decoded, _parse_mallet),
)
