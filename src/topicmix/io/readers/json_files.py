"""JSON, JSON Lines and Twitter archives, including API response envelopes and rich text."""

import codecs
import heapq
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable, format_names, is_text_name, normalize_name
from topicmix.io.encoding import TextChunks, join_text_chunks
from topicmix.io.headers import is_column_name
from topicmix.io.openalex import INVERTED_INDEX_COLUMN, reconstruct_abstract
from topicmix.io.readers.base import EmptyFileError, TableFormat, TableReader, read_decoded
from topicmix.io.sources import Source
from topicmix.text import partitions
from topicmix.text.documents import to_string_series

Json = Any  # a decoded value: a dict, list, string, boolean or None
Cells = dict[int, Json]  # the values of one key, by row

# Where Telegram, Slack, Notion, Jira, Quill and other editors store the text of a node.
_RICH_TEXT_KEYS = "plain_text", "text", "insert", "content", "body", "elements", "children", "ops"

# Numbers are kept as strings, because they may be ids.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_NON_SPACE_PATTERN = re.compile(r"\S")
_LINE_PATTERN = re.compile(r"\s*+([^\n]*)\n")
_MAX_TEXT_CANDIDATES = 50  # the text is among this many keys with the most characters
_MIN_ARRAY_SIZE_RATIO = 5  # of the main array to any other array


# An object, an array of objects, or an array of strings.
_JSON_START_PATTERN = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"[^\n]*"\s*[,\]]')

_TWITTER_ASSIGNMENT_PATTERN = re.compile(r"\s*(?:window\.YTD|Grailbird\.data)\.[\w.]+\s*=")


def _parse_json(chunks: TextChunks, source: Source, _: ReadSettings) -> Iterator[TextTable]:
    first_chunk = next(chunks)
    chunks = chain([first_chunk], chunks)
    if not source.is_shard and (first_chunk.is_last or not _is_json_lines(first_chunk.text)):
        yield _parse_records(join_text_chunks(source, chunks).text, source.name)
        return
    n_lines = 0
    for chunk in chunks:
        yield _parse_records(chunk.text, source.name, n_lines)
        n_lines += chunk.text.count("\n")


def _parse_twitter(chunks: TextChunks, source: Source, _: ReadSettings) -> list[TextTable]:
    """Parse the JSON that a Twitter (X) archive assigns to a JavaScript variable."""
    text = join_text_chunks(source, chunks).text
    assignment = _TWITTER_ASSIGNMENT_PATTERN.match(text)
    data = text[assignment.end() :] if assignment else text
    return [_parse_records(data.rstrip().removesuffix(";"), source.name)]


def _is_json_lines(prefix: str) -> bool:
    """Return whether a file has one record per line. `prefix` must include its first two lines."""
    first_line = _LINE_PATTERN.match(prefix)
    if first_line is None:
        return False
    try:
        _DECODER.decode(first_line[1])
    except (json.JSONDecodeError, RecursionError):
        return False
    return bool(_NON_SPACE_PATTERN.search(prefix, first_line.end()))


def _make_shards(source: Source) -> list[TableReader]:
    """Split JSON Lines into byte ranges. Other JSON cannot be split."""
    shard_bytes = partitions.MAX_PARTITION_BYTES
    if source.size <= shard_bytes:
        return [_read_json]
    with source.open() as file:
        first_lines = file.readline(shard_bytes) + file.readline(shard_bytes)
    if not _is_json_lines(first_lines.removeprefix(codecs.BOM_UTF8).decode("latin-1")):
        return []
    starts = range(0, source.size, shard_bytes)
    return [partial(_read_shard, range(start, start + shard_bytes)) for start in starts]


def _read_shard(byte_range: range, source: Source, settings: ReadSettings) -> Iterable[TextTable]:
    """Read the lines that start within `byte_range`."""
    with source.open() as file:
        if byte_range.start:
            file.seek(byte_range.start - 1)
            file.readline()
        data = file.read(max(byte_range.stop - file.tell(), 0))
        if data and not data.endswith(b"\n"):
            data += file.readline()
    name = f"{source.name} after byte {byte_range.start:,}" if byte_range.start else source.name
    shard = Source(source.path, name, len(data), lambda: io.BytesIO(data), is_shard=True)
    return _read_json(shard, settings)


def _parse_records(text: str, source_name: str, line_offset: int | None = None) -> TextTable:
    """Parse JSON into a table with a column per key. Nested keys are named `a.b`.

    `line_offset` is None for a whole file, or the number of lines before a JSON Lines partition.
    """
    notes: list[str] = []
    # Cells are stored sparsely, because every record may have different keys.
    cells: dict[str, Cells] = defaultdict(dict)
    try:
        records = list(_iter_json_values(text))
        if len(records) == 1 and line_offset is None:
            records = _unpack_envelope(records[0]) or _extract_records(records[0], notes)
        records = list(_flatten_envelopes(records))
        for row, record in enumerate(records):
            _add_fields(cells, row, record if isinstance(record, dict) else {"text": record}, "")
    except json.JSONDecodeError as error:
        line = error.lineno + (line_offset or 0)
        message = f"Line {line:,} of {source_name} is not valid JSON: {error.msg}."
        raise InputError(message) from None
    except RecursionError:
        raise InputError(f"{source_name} is nested too deeply to read.") from None
    if not cells and line_offset is None:
        raise EmptyFileError(f"{source_name} is empty.")
    columns, n_rows = _merge_key_variants(cells), len(records)

    def get_column(name: str) -> pl.Series:
        return to_string_series(list(map(_format_cell, map(columns[name].get, range(n_rows)))))

    def count_characters(name: str) -> int:
        return sum(len(_extract_rich_text(value)) for value in columns[name].values())

    candidates = list(columns)
    if len(candidates) > _MAX_TEXT_CANDIDATES:
        candidates = heapq.nlargest(_MAX_TEXT_CANDIDATES, candidates, key=count_characters)
    return TextTable(list(columns), n_rows, get_column, notes, candidates, has_dynamic_columns=True)


def _iter_json_values(text: str) -> Iterator[Json]:
    offset = 0
    while match := _NON_SPACE_PATTERN.search(text, offset):
        value, offset = _DECODER.raw_decode(text, match.start())
        yield value


def _add_fields(cells: dict[str, Cells], row: int, record: dict[str, Json], prefix: str) -> None:
    for key, value in record.items():
        if key == INVERTED_INDEX_COLUMN:
            abstract = record.get("abstract") or reconstruct_abstract(value)
            cells[prefix + key][row] = cells[prefix + "abstract"][row] = abstract
        elif key == "abstract" and INVERTED_INDEX_COLUMN in record:
            continue
        elif isinstance(value, dict) and not _is_rich_text(value):
            _add_fields(cells, row, value, f"{prefix}{key}.")
        else:
            cells[prefix + key][row] = value


def _merge_key_variants(cells: dict[str, Cells]) -> dict[str, Cells]:
    """Merge keys that differ only in case or spacing, unless a record has values for both."""
    columns: dict[str, Cells] = {}
    canonical_names: dict[str, str] = {}
    for key, values in cells.items():
        name = key.encode(errors="replace").decode()
        canonical = canonical_names.setdefault(normalize_name(name), name)
        conflicts = (value and columns[canonical].get(row) for row, value in values.items())
        if canonical == name or any(conflicts):
            columns[name] = values
        else:
            columns[canonical].update({row: value for row, value in values.items() if value})
    return columns


def _format_cell(value: Json) -> str:
    if isinstance(value, str):
        return value
    if value is None or value == []:
        return ""
    return _extract_rich_text(value) or json.dumps(value, ensure_ascii=False)


def _flatten_envelopes(records: list[Json]) -> Iterator[Json]:
    for record in records:
        inner_records = _unpack_envelope(record)
        yield from [record] if inner_records is None else inner_records


def _unpack_envelope(value: Json) -> list[Json] | None:
    """Return the records in a Twitter, Telegram or OpenAlex envelope, or else None."""
    match value:
        case {"data": list(posts), "meta": {"result_count": _}}:  # a page of Twitter's API
            return posts
        case {"data": list(posts), "includes": dict()}:
            return posts
        case {"results": list(works), "meta": {"count": _}}:  # a page of OpenAlex's API
            return works
        case {"abstract_inverted_index": _}:  # one work, whose arrays are not the records
            return [value]
        case {"tweet": dict(post), **others} if not others:  # Twitter's archive
            return [post]
        case {"chats": {"list": list(chats)}}:  # the export of a whole Telegram account
            return list(_iter_telegram_messages(chats))
    return None


def _iter_telegram_messages(chats: list[Json]) -> Iterator[Json]:
    for chat in chats:
        if isinstance(chat, dict) and isinstance(messages := chat.get("messages"), list):
            columns = {"chat": chat.get("name")}
            yield from (columns | message for message in messages if isinstance(message, dict))


def _is_rich_text(value: Json) -> bool:
    """Return whether `value` is a Jira or Quill rich-text document, rather than nested fields."""
    match value:
        case {"type": "doc", "content": list()} | {"ops": list()}:
            return True
    return False


def _extract_rich_text(node: Json) -> str:
    """Join the text of a string, a span such as `{"type": "bold", "text": "a"}`, or a list."""
    if isinstance(node, dict):
        candidates = (_extract_rich_text(node[key]) for key in _RICH_TEXT_KEYS if key in node)
        return next(filter(None, candidates), "")
    if not isinstance(node, list):
        return node if isinstance(node, str) else ""
    texts = [_extract_rich_text(child) for child in node]
    if any(isinstance(child, str) for child in node):
        # Tokens need spaces between them. Strings beside spans include theirs.
        return ("" if any(isinstance(child, dict) for child in node) else " ").join(texts)
    parts: list[str] = []
    for child, text in zip(node, texts, strict=True):
        if text and parts and not parts[-1][-1].isspace() and not text[0].isspace():
            is_inline = isinstance(child, dict) and isinstance(child.get("text"), str)
            parts.append(" " if is_inline else "\n")
        if text:
            parts.append(text)
    return "".join(parts)


def _extract_records(value: Json, notes: list[str]) -> list[Json]:
    """Extract the records of one top-level value: an array, a nested one, or a pandas layout."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    parts = list(value.values())
    if isinstance(value.get("text"), str) and not any(map(_has_text_records, parts)):
        return [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        rows = value["data"]
        if all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in rows]
    if value.keys() == {"schema", "data"} and isinstance(value["data"], list):
        return value["data"]
    if _is_column_oriented(value):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if parts and all(isinstance(part, dict) for part in parts):
        records = _convert_nested_objects(value)
        if records is not None:
            return records
    only_strings = all(part is None or isinstance(part, str) for part in parts)
    if only_strings and not any(map(is_text_name, value)):
        return [{"id": key, "text": part} for key, part in value.items()]
    return _select_main_array(value, notes)


def _has_text_records(value: Json) -> bool:
    return isinstance(value, list) and any(isinstance(v, dict) and "text" in v for v in value)


def _is_column_oriented(value: dict[str, Json]) -> bool:
    """Return whether `value` holds equally long arrays of cells, rather than of records."""
    parts = value.values()
    if len(parts) < 2 or not all(isinstance(part, list) for part in parts):
        return False
    all_records = all(part and isinstance(part[0], dict) for part in parts)
    return len(set(map(len, parts))) == 1 and not all_records


def _convert_nested_objects(value: dict[str, dict[str, Json]]) -> list[Json] | None:
    """Convert an object of objects, whose outer keys are ids or column names, or return None."""
    parts = list(value.values())
    inner_keys = list(dict.fromkeys(key for part in parts for key in part))
    records_by_id = [{"id": key, **part} for key, part in value.items()]
    if not all(len(part) == len(inner_keys) for part in parts):
        all_have_text = all(any(map(is_text_name, part)) for part in parts)
        return records_by_id if all_have_text or all(map(str.isdigit, value)) else None
    if len(parts) == 1 and not all(isinstance(cell, str | None) for cell in parts[0].values()):
        return None  # only a wrapper
    if _score_as_column_names(inner_keys) >= _score_as_column_names(list(value)):
        return records_by_id
    return [{name: part[row] for name, part in value.items()} for row in inner_keys]


def _score_as_column_names(keys: list[str]) -> tuple[bool, bool, int]:
    """Return a sort key that prefers non-numeric keys, then common names, then fewer keys."""
    return not all(map(str.isdigit, keys)), any(map(is_column_name, keys)), -len(keys)


def _select_main_array(value: dict[str, Json], notes: list[str]) -> list[Json]:
    """Return the array that makes up most of `value`, or else `value` as one record."""
    arrays = dict(_iter_arrays(value, ""))
    sizes = {key: len(str(array)) for key, array in arrays.items()}
    if not arrays:
        return [value]
    main_key = max(sizes, key=lambda key: sizes[key])
    scalar_size = len(str(value)) - sum(sizes.values())
    if sizes[main_key] < scalar_size and not _has_text_records(arrays[main_key]):
        return [value]
    other_keys = [key for key in arrays if key != main_key and arrays[key]]
    text_key = _find_text_key(arrays[main_key])
    for other_key in other_keys:
        has_same_text_key = text_key is not None and _find_text_key(arrays[other_key]) == text_key
        if has_same_text_key or _MIN_ARRAY_SIZE_RATIO * sizes[other_key] > sizes[main_key]:
            raise InputError(
                f"The JSON has several arrays of records: {format_names([main_key, *other_keys])}. "
                "Save one of them as a separate file."
            )
    if other_keys:
        notes.append(f"array {main_key!r} (not {format_names(other_keys)})")
    return arrays[main_key]


def _find_text_key(records: list[Json]) -> str | None:
    """Return the key whose strings have the most spaces, which is "" for bare strings."""
    space_counts: Counter[str] = Counter()
    for record in records:
        for key, value in record.items() if isinstance(record, dict) else [("", record)]:
            if isinstance(value, str) and " " in value:
                space_counts[key] += value.count(" ")
    return max(space_counts, key=lambda key: space_counts[key], default=None)


def _iter_arrays(record: dict[str, Json], prefix: str) -> Iterator[tuple[str, list[Json]]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _iter_arrays(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, value


_read_json = partial(read_decoded, _parse_json)
JSON = TableFormat(
    name="json",
    aliases=("jsonl",),
    suffixes=(".json", ".jsonl", ".ndjson"),
    detect=lambda prefix: bool(_JSON_START_PATTERN.match(prefix)),
    single_file_only=True,
    read=_read_json,
    make_shards=_make_shards,
)
# The files of OpenAlex's snapshot have no suffix but `.gz`.
OPENALEX = TableFormat(
    name="openalex",
    detect=lambda prefix: bool(re.match(r'\s*\{"id": ?"https://openalex\.org/W', prefix)),
    read=_read_json,
    make_shards=_make_shards,
)
TWITTER = TableFormat(
    name="twitter",
    file_name_pattern=r"tweets?(?:-part\d+)?\.js",
    detect=lambda prefix: bool(_TWITTER_ASSIGNMENT_PATTERN.match(prefix)),
    read=partial(read_decoded, _parse_twitter),
)
