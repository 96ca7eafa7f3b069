"""Detection of a table's text columns, and assembly of documents from them."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import (
    TextTable,
    count_prose_words,
    format_names,
    is_text_name,
    normalize_name,
)
from topicmix.io.openalex import INVERTED_INDEX_COLUMN, reconstruct_abstract
from topicmix.text.documents import to_string_series

_MIN_WORD_COUNT_RATIO = 3  # of the text column to any other column
_LONGER_COLUMN_RATIO = 1.2  # in bytes to the text, above which an unread column gets a note

# A table with a name from each list is a bibliographic export, such as Scopus' or Zotero's.
_TITLE_COLUMNS = "title", "document title", "article title", "ti", "display_name"
_ABSTRACT_COLUMNS = "abstract", "abstract note", "ab", INVERTED_INDEX_COLUMN
_SOURCE_COLUMNS = (
    *("source title", "publication title", "publication year", "container-title", "so", "doi"),
    *("publication_year", "publication_date", "cited_by_count", INVERTED_INDEX_COLUMN),
)

# A document-term matrix has a column of counts per word, and a few for the documents' names.
_MIN_COUNT_COLUMNS = 10
_MAX_LABEL_COLUMNS = 3
_MIN_ZERO_SHARE = 0.25
_COUNT_COLUMNS_PER_NAME_WORD = 20  # A wider table may have longer names, such as titles.
_MAX_NAME_WORDS = 10
_COUNT_SAMPLE_ROWS = 200

_POST_COLUMN_PATTERN = re.compile(r"(?:.*\.)?(?:full[ _]?)?text")  # as in extended_tweet.full_text
# A truncated post may end with a link to the full text, and start with its original author.
_ELLIPSIS_PATTERN = r"(?:…|\.\.\.)(?:\s?https?://\S+)?\s*$"
_RETWEET_PATTERN = r"^RT @\w+: "
_SUFFIX_LENGTH = 30  # the last characters of a truncated text, which its full text must contain
# Jira puts the time and the author's account before each comment.
_JIRA_PREFIX_PATTERN = r"^[^;\n]{6,20}\d[:.]\d\d[^;\n]{0,10};[^;\n]{0,100};"


def choose_text_columns(table: TextTable, source_name: str) -> list[str]:
    """Choose the text columns by name, or else by word count. Raise `InputError` if ambiguous."""
    if _is_count_matrix(table):
        raise InputError(
            f"{source_name} is a document-term matrix: most columns, such as "
            f"{format_names(table.names[-3:])}, hold word counts. Save it as a Matrix Market or "
            ".npz file with a --vocabulary, or pass topicmix.Counts(matrix, words) in Python. If a "
            "column does hold the documents, name it with --text."
        )
    if named := find_text_columns_by_name(table):
        return named
    word_counts = count_words_by_column(table)
    if not word_counts:
        raise InputError(f"{source_name} has no column of text.")
    standard = {name for name in word_counts if is_text_name(name)}
    best = max(word_counts, key=lambda name: (word_counts[name], name in standard))
    best_count = word_counts.pop(best)
    candidates = [
        name for name, n in word_counts.items() if _MIN_WORD_COUNT_RATIO * n >= best_count
    ]
    if not candidates or (best in standard and standard.isdisjoint(candidates)):
        return [best]
    raise InputError(
        f"The text column of {source_name} is ambiguous. "
        f"Name one or more with --text: {format_names(table.names)}."
    )


def _is_count_matrix(table: TextTable) -> bool:
    """Return whether nearly all columns hold sparse counts, and the others only short names."""
    if table.text_candidates is not None or len(table.names) < _MIN_COUNT_COLUMNS:
        return False
    labels, counts = [], []
    for name in table.names:
        cells = table.get_column(name).head(_COUNT_SAMPLE_ROWS)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.has_nulls() or ((numbers < 0) | (numbers % 1 != 0)).any():
            labels.append((name, cells))
        elif (numbers == 0).sum() >= _MIN_ZERO_SHARE * len(numbers):
            counts.append(numbers)
        if len(labels) > _MAX_LABEL_COLUMNS:
            return False
    if len(counts) < max(_MIN_COUNT_COLUMNS, len(table.names) / 2):
        return False
    # A survey's indicator columns are sparse too, but stand beside a column of answers.
    max_words = min(len(counts) / _COUNT_COLUMNS_PER_NAME_WORD, _MAX_NAME_WORDS)
    has_text = any(
        count_prose_words(cells) > max_words * cells.n_unique()
        or (is_text_name(name) and not normalize_name(name).startswith("document"))
        for name, cells in labels
    )
    return not has_text and any((numbers > 1).any() for numbers in counts)


def find_text_columns_by_name(table: TextTable) -> list[str]:
    """Return the column `text` or `full_text`, or a bibliography's title and abstract, if any."""
    candidates = [normalize_name(name) for name in _list_text_candidates(table)]
    for expected in ("text", "full_text"):
        matches = [name for name in table.names if normalize_name(name) == expected]
        if len(matches) == 1 and not any(name.startswith(f"{expected} (") for name in candidates):
            return matches
    names = {normalize_name(name): name for name in table.names}
    titles, abstracts, sources = (
        [names[name] for name in known_names if name in names]
        for known_names in (_TITLE_COLUMNS, _ABSTRACT_COLUMNS, _SOURCE_COLUMNS)
    )
    return [titles[0], abstracts[0]] if titles and abstracts and sources else []


def count_words_by_column(table: TextTable) -> dict[str, int]:
    """Count the prose words of each candidate text column, summing columns with the same name."""
    names = _list_text_candidates(table)
    return {name: sum(map(count_prose_words, _get_duplicates(table, name))) for name in names}


def find_longer_text_columns(table: TextTable, text_columns: Sequence[str]) -> list[str]:
    """List the unused columns with a text-like name that are clearly longer than `text_columns`."""

    def count_bytes(name: str) -> int:
        return int(table.get_column_or_blank(name).str.len_bytes().sum())

    unused = (name for name in _list_text_candidates(table) if name not in text_columns)
    candidates = [n for n in unused if is_text_name(n.rpartition(".")[2]) or _is_post_column(n)]
    threshold = _LONGER_COLUMN_RATIO * sum(map(count_bytes, text_columns)) if candidates else 0
    return [name for name in candidates if count_bytes(name) > threshold]


def find_full_text_columns(table: TextTable, text_columns: Sequence[str]) -> list[str]:
    """List the columns, other than quoted posts, that may complete a column of truncated posts."""
    if len(text_columns) > 1 or not _is_post_column(text_columns[0]):
        return []
    names = (name for name in table.names if name not in text_columns and "quoted" not in name)
    return list(filter(_is_post_column, names))


def describe_duplicate_columns(
    table: TextTable, text_columns: Sequence[str], other_columns: Sequence[str]
) -> list[str]:
    """Return notes on how the selected columns with duplicate header names are read."""
    notes = []
    for name, duplicates in table.duplicate_columns.items():
        if name in text_columns:
            notes.append(f"all columns named {name!r} joined: {format_names(duplicates, 3)}")
        elif name in other_columns:
            notes.append(f"{name!r} is its first column, and not {format_names(duplicates[1:], 3)}")
    # pandas and R rename duplicates to `Comment.1`, but a survey's `Q1.1` is another question.
    unused = (name for name in table.names if name not in text_columns)
    if numbered := [name for name in unused if re.sub(r"\.+\d+$", "", name) in text_columns]:
        notes.append(f"not read (see --text): {format_names(numbered, 3)}")
    return notes


def build_documents(table: TextTable, names: Sequence[str]) -> tuple[pl.Series, Counter[str]]:
    """Join the text columns `names` by row, and replace truncated posts with their full text.

    Return the documents, and the number of replacements from each column.
    """
    columns = []
    for name in names:
        parts = _get_duplicates(table, name)
        if name == INVERTED_INDEX_COLUMN:
            parts = [to_string_series(list(map(reconstruct_abstract, part))) for part in parts]
        if "Issue key" in table.names:
            parts = [part.str.replace(_JIRA_PREFIX_PATTERN, "") for part in parts]
        if len(parts) > 1:
            nullable_parts = [part.replace("", None) for part in parts]
            joined = pl.concat_str(nullable_parts, separator="\n\n", ignore_nulls=True)
            parts = [pl.select(joined).to_series()]
        columns += parts
    texts = pl.select(text=pl.concat_str(columns, separator="\n\n"))["text"]
    full_text_columns = find_full_text_columns(table, names)
    if not full_text_columns:
        return texts, Counter()
    return _restore_truncated_texts(table, full_text_columns, texts)


def _restore_truncated_texts(
    table: TextTable, full_text_columns: Sequence[str], texts: pl.Series
) -> tuple[pl.Series, Counter[str]]:
    rows = texts.str.contains(_ELLIPSIS_PATTERN).arg_true()
    if rows.is_empty():
        return texts, Counter()
    truncated = texts.gather(rows)
    prefixes = truncated.str.replace(_ELLIPSIS_PATTERN, "")
    prefixes = prefixes.str.replace(_RETWEET_PATTERN, "").str.strip_chars()
    best_texts, best_names = truncated.to_list(), [""] * len(rows)
    lengths = prefixes.str.len_chars().to_list()
    suffixes = prefixes.str.tail(_SUFFIX_LENGTH).to_list()
    for name in full_text_columns:
        for index, text in enumerate(table.get_column(name).gather(rows)):
            has_suffix = len(suffixes[index]) == _SUFFIX_LENGTH and suffixes[index] in text
            if has_suffix and len(text) > lengths[index] and text != best_texts[index]:
                best_texts[index], best_names[index], lengths[index] = text, name, len(text)
    return texts.clone().scatter(rows, best_texts), Counter(filter(None, best_names))


def _get_duplicates(table: TextTable, name: str) -> list[pl.Series]:
    return list(map(table.get_column_or_blank, table.duplicate_columns.get(name, [name])))


def _is_post_column(name: str) -> bool:
    return bool(_POST_COLUMN_PATTERN.fullmatch(normalize_name(name)))


def _list_text_candidates(table: TextTable) -> list[str]:
    duplicates = {name for names in table.duplicate_columns.values() for name in names}
    names = table.names if table.text_candidates is None else table.text_candidates
    return [name for name in names if name not in duplicates]
