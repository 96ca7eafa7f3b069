"""The tokenizer's HTML and ANSI escape stripper, which also runs when cleaning is off.

Saved models' counts depend on its exact pattern. That keeps it apart from `cleaning.markup_edits`,
which matches other tags (XML elements, but not `Box<B>`) and preserves line breaks and offsets.
"""

import html
import re
from functools import lru_cache

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.kernels.cpu.tokenizer import find_markup_rows
from topicmix.text.documents import iter_utf8_batches
from topicmix.text.packed_texts import decode_rows, pack_texts, replace_rows

# A bare tag must have a known name, so that `List<String>` and `a <b and c> d` stay text.
TAG_NAMES = (
    "a|abbr|article|aside|b|big|blockquote|body|br|button|caption|center|cite|code|dd|del|div|dl|dt|"
    "em|figcaption|figure|font|footer|form|h[1-6]|head|header|hr|html|i|img|ins|kbd|label|li|main|"
    "mark|nav|noscript|o:p|ol|option|p|pre|q|s|section|select|small|span|strike|strong|sub|sup|table|"
    "tbody|td|tfoot|th|thead|time|title|tr|tt|u|ul"
)
ATTRIBUTE_PATTERN = r"""[a-z_:][-a-z0-9_:.]*\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]+)"""
ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")
_MARKUP_PATTERN = "(?is)" + "|".join(
    [
        # Each fails at the next opening tag of its kind, so unclosed tags take linear time.
        r"<script\b[^<>]*>(?:[^<]|<[^s]|<s[^c])*?</script\s*>",
        r"<style\b[^<>]*>[^<]*</style\s*>",
        r"<!--(?:[^<]|<[^!])*?-->|<!doctype[^<>]*>|<\?xml[^<>]*>",
        rf"<(?:{TAG_NAMES})\s*/?>|</[a-z][-a-z0-9:]*\s*>",
        rf"<[a-z][-a-z0-9:]*(?:\s+[-a-z]+)*\s+{ATTRIBUTE_PATTERN}(?:\s*(?:{ATTRIBUTE_PATTERN}|[-a-z]+))*\s*/?>",
        ANSI_COLOR_PATTERN.pattern,
    ]
)
# RE2 runs the pattern in linear time, but its `\s` matches only ASCII whitespace.
_UNICODE_WHITESPACE = (
    r"\t-\r \x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}"
)
_MARKUP_PATTERN = _MARKUP_PATTERN.replace(r"[^\s", f"[^{_UNICODE_WHITESPACE}").replace(
    r"\s", f"[{_UNICODE_WHITESPACE}]"
)
# Arrow compiles `_MARKUP_PATTERN` on every call, so it gets only the texts that match this.
_TAG_PREFILTER_PATTERN = re.compile(r"<[!?/a-z][^<>=]*+[>=]|<!--", re.IGNORECASE)
ENTITY_PATTERN = re.compile(r"&(?:[a-zA-Z]+[0-9]*|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")
MAX_TEXTS_WITHOUT_ARROW = 8  # Up to this many texts, Arrow's overhead exceeds its gain.
_unescape_cached = lru_cache(maxsize=1024)(html.unescape)


def strip_markup_from_series(texts: pl.Series) -> pl.Series:
    """Apply `strip_markup` to a string column without nulls."""
    return pl.Series(texts.name, strip_markup(texts.to_list()), pl.String)


def strip_markup_to_utf8(texts: pl.Series) -> tuple[Array, Array]:
    """Apply `strip_markup` to a column without nulls, and return packed UTF-8 `(data, ends)`."""
    if len(texts) <= MAX_TEXTS_WITHOUT_ARROW:
        return pack_texts(strip_markup(texts.to_list()))
    buffers, batch_lengths = [], [np.zeros(0, np.int64)]
    for data, ends in iter_utf8_batches(texts):
        rows = find_markup_rows(data, ends).tolist()  # Only these become Python strings.
        stripped = map(str.encode, strip_markup(list(decode_rows(data, ends, rows))))
        data, ends = replace_rows(data, ends, dict(zip(rows, stripped, strict=True)))
        buffers.append(data.data)
        batch_lengths.append(np.diff(ends, prepend=0))
    return np.frombuffer(b"".join(buffers), np.uint8), np.concatenate(batch_lengths).cumsum()


def strip_markup(texts: list[str]) -> list[str]:
    """Replace each tag, script, comment and ANSI color code with a space, and decode entities."""
    texts = texts.copy()
    rows = [
        row
        for row, text in enumerate(texts)
        if ("<" in text and _TAG_PREFILTER_PATTERN.search(text)) or "\x1b" in text
    ]
    if rows:
        from pyarrow.compute import replace_substring_regex

        candidates = pl.Series([texts[row] for row in rows], dtype=pl.String).to_arrow()
        stripped = replace_substring_regex(candidates, pattern=_MARKUP_PATTERN, replacement=" ")
        for row, text in zip(rows, stripped.to_pylist(), strict=True):
            texts[row] = text
    return [ENTITY_PATTERN.sub(_decode_entity, text) if "&" in text else text for text in texts]


def _decode_entity(entity: re.Match[str]) -> str:
    return _unescape_cached(entity.group())
