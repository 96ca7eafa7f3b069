"""Reconstruction of the abstracts that OpenAlex stores as inverted indices."""

import ast
import json
from contextlib import suppress

INVERTED_INDEX_COLUMN = "abstract_inverted_index"


def reconstruct_abstract(inverted_index: object) -> str:
    """Order the words of a mapping from word to positions. A string is decoded first."""
    if isinstance(inverted_index, str):
        inverted_index = _decode_mapping(inverted_index)
    if not isinstance(inverted_index, dict):
        return inverted_index if isinstance(inverted_index, str) else ""
    if isinstance(inverted_index.get("InvertedIndex"), dict):  # older snapshots
        inverted_index = inverted_index["InvertedIndex"]
    tokens = [
        (int(position), str(word))
        for word, positions in inverted_index.items()
        if isinstance(positions, list)
        for position in positions
        if str(position).isdecimal()
    ]
    return " ".join(word for _, word in sorted(tokens))


def _decode_mapping(cell: str) -> object:
    """Decode JSON, or a Python literal as pandas writes it to CSV. Other text is unchanged."""
    for decode in (json.loads, ast.literal_eval) if cell.startswith("{") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return decode(cell)
    return cell
