"""Tokenization by the built-in rules, a regular expression or a function.

Texts are split at whitespace into chunks, and the rules run once per distinct chunk. Prediction
uses this module, so Polars is only a container here: its expressions deadlock in a forked process.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import count, repeat
from typing import NamedTuple

import numpy as np
import polars as pl
import regex

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.fork_safety import get_lock
from topicmix.kernels.cpu.tokenizer import (
    MAX_SEPARATOR_BYTE,
    NON_WORD_PREFIX,
    expand_chunks,
    group_chunks_by_kind,
    split_chunks,
    tokenize_lines,
)
from topicmix.text.documents import (
    Counts,
    Documents,
    get_list_offsets,
    to_documents,
    to_string_series,
)
from topicmix.text.markup import strip_markup, strip_markup_to_utf8
from topicmix.text.normalization import (
    JOIN_MARKER,
    UNSPACED_SCRIPT_PATTERN,
    apply_script_rules,
    classify_characters,
    normalize_text,
    normalize_turkish,
    transform_matching_lines,
)

Tokenizer = str | Callable[[str], Iterable[str]] | None

NON_WORD_MARKER = chr(NON_WORD_PREFIX)  # the first character of each term that is not a word
SENTENCE_END_TERMS = frozenset(NON_WORD_MARKER + mark for mark in ".!?。")

_UUENCODED_LINE_LENGTH = 60  # such lines occur in old mail and news
_UUENCODED_LINE_PATTERN = re.compile(
    rf"\n[!-`]{{{_UUENCODED_LINE_LENGTH},{_UUENCODED_LINE_LENGTH + 1}}}(?![^\n])"
)

# Each pattern begins with a run of characters. The first part of each lets it start only where
# that run starts, or where the last match ended (\G). Trying again from every character of the
# run would find nothing more, and would take quadratic time.
_URL_PATTERN = r"(?:(?=[a-z])(?<=(?:\G|[^a-z0-9+])[0-9+]*)[a-z0-9+]++://|www\.)[!-~]+"
_LOCAL_PART_CLASS = r"[a-z0-9._%+\p{Latin}-]"
# One run of local-part characters can contain many URLs, so the search after a URL is bounded.
_MAX_LOCAL_PART_LENGTH = 254
_EMAIL_PATTERN = (
    rf"(?:(?<!{_LOCAL_PART_CLASS}){_LOCAL_PART_CLASS}++"
    rf"|\G{_LOCAL_PART_CLASS}{{1,{_MAX_LOCAL_PART_LENGTH}}}+)"
    r"@[a-z0-9-]++(?:\.[a-z0-9-]++)++"
)
_TLD_PATTERN = "(?:com|org|edu|gov|net/|io/|ly/|co/)"
_DOMAIN_PATTERN = (
    rf"(?:(?<=\G\.?)|(?<![a-z0-9-]\.?))(?:[a-z0-9-]++\.)+?{_TLD_PATTERN}(?:/|\b)[!-~]*"
)
_NEGATION_PATTERN = r"(?:\G|(?<![a-z]))[a-z]+n['’]t\b"
_NON_WORD_PATTERN = regex.compile(
    "|".join([_URL_PATTERN, _EMAIL_PATTERN, _DOMAIN_PATTERN, _NEGATION_PATTERN])
)
# This is much faster than `_NON_WORD_PATTERN`, and matches in every line where that does.
_NON_WORD_PREFILTER = re.compile(rf"://|@[a-z0-9-]+\.|\.(?:(?<=www.)|{_TLD_PATTERN})|'t|’t")
_UNSPACED_SCRIPT_PREFILTER = regex.compile(UNSPACED_SCRIPT_PATTERN)
# ICU breaks names such as "covid-19", "c++" and ".net" at their punctuation.
_SPLIT_NAME_PATTERN = re.compile(r"[a-z] (?:- [0-9]|& [a-z])|\bc \+ \+|\b[cf] #|(?<!\S)\. net\b")
_NAME_PREFILTER = re.compile(r"[-+#&](?<=[a-z].)|\.net")

# One element of a token pattern: a character class, an escape, an operator or a character.
ELEMENT_PATTERN = regex.compile(
    r"""
      (?P<set> \[\^?\]? (?: \\. | (?&set) | [^\[\]\\] )*+ \] )
    | \\[pP]\w | \\[pPxuU]\{[^}]*\} | \\b\{[a-z-]+\} | \\.
    | (?P<operator> \(\? (?: (?P<flags> [a-zA-Z-]* ) [:)] | P?<\w[^>]*> | <?[=!] ) | [(|)]
                  | (?P<quantifier> (?: [*+?] | \{\d+(?:,\d*)?\} ) \?? ) \+? )
    | .
    """,
    regex.VERBOSE | regex.DOTALL,
)
_GLOBAL_FLAGS_PATTERN = regex.compile(r"(?:\(\?[imsux]+\))*")
# `regex` accepts these elements, but Rust's engine gives them another meaning. Rejecting them lets
# `migrate` recognize a saved pattern in Rust's syntax. `regex` itself rejects the other cases.
_AMBIGUOUS_ELEMENTS = {
    r"\\[<>]|\\b\{.*": r"For the start or end of a word, use \m or \M.",
    r"\[.*\[:\^?[a-z]+:\].*": r"Use a range such as [a-z], or a property such as \p{L}.",
    r"\[.*\|\|.*": "Write | only once in a character class.",
    r"(?:[*+?]|\{.*\})\+": "For a possessive quantifier, use an atomic group: (?>...).",
    r"\(\?(?![isu]*-?[is]*[:)])[a-zA-Z-]+[:)]": "Use the flags i and s, or m and x at the start.",
}
_AMBIGUOUS_VERBOSE_ELEMENTS = {
    r"\[(?:\\.|[^\\])*[\s#].*": "With the flag x, escape whitespace and # in a character class."
}
_CHUNK_SEPARATORS = "".join(map(chr, range(MAX_SEPARATOR_BYTE + 1)))


class Tokens(NamedTuple):
    """Tokenized documents. Document `d` is `terms[ids[indptr[d] : indptr[d + 1]]]`.

    `terms` are distinct. Those that fail `is_word` are never counted, but separate phrases.
    `weights`, of shape (n_tokens,), is set only for `Counts` input, whose tokens have no order.
    """

    terms: pl.Series
    indptr: Array
    ids: Array
    weights: Array | None = None

    def concatenate(self, *others: "Tokens") -> "Tokens":
        """Concatenate these documents with `others`. None may have weights."""
        parts = self, *others
        terms, indices = factorize_strings([term for p in parts for term in p.terms.to_list()])
        id_maps = np.split(indices, np.cumsum([len(part.terms) for part in parts[:-1]]))
        ids = [id_map[part.ids] for part, id_map in zip(parts, id_maps, strict=True)]
        indptr = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
        return Tokens(to_string_series(terms), indptr, np.concatenate(ids))


def tokenize(
    documents: Documents, tokenizer: Tokenizer, script_rules: bool = True, is_turkish: bool = False
) -> Tokens:
    """Tokenize texts, for both fitting and prediction. Token lists and counts are used unchanged.

    `script_rules` and `is_turkish` apply only to the built-in rules, when `tokenizer` is None.
    """
    if isinstance(documents, Counts):
        terms, term_ids = factorize_strings(documents.words.to_list())
        matrix = documents.matrix
        return Tokens(to_string_series(terms), matrix.indptr, term_ids[matrix.indices], matrix.data)
    if documents.dtype != pl.String:
        return _encode_list_series(documents)
    if callable(tokenizer):
        with get_lock(tokenize):  # A custom tokenizer need not be thread-safe.
            lists = [_call_tokenizer(tokenizer, text) for text in documents.to_list()]
        return tokenize(to_documents(lists), None)
    if isinstance(tokenizer, str):
        return _tokenize_with_pattern(documents, tokenizer)
    return _tokenize_with_rules(documents, script_rules, is_turkish)


def is_word(term: str) -> bool:
    """Return whether a term can be counted, unlike a number, a single letter or punctuation."""
    return term != "" and term[0] != NON_WORD_MARKER


def is_punctuation(term: str) -> bool:
    """Return whether a term is not a word and has no alphanumeric character."""
    return not is_word(term) and not any(map(str.isalnum, term))


def factorize_strings(values: Sequence[str]) -> tuple[list[str], Array]:
    """Return the distinct strings in order of first occurrence, and each value's index in them."""
    index_by_value = _make_auto_index()
    indices = np.fromiter(map(index_by_value.__getitem__, values), np.int32, len(values))
    return list(index_by_value), indices


def lookup_indices(values: Sequence[str], index_by_value: Mapping[str, int]) -> Array:
    """Return the index of each value as int32, or -1 if it is absent."""
    return np.fromiter(map(index_by_value.get, values, repeat(-1)), np.int32, len(values))


def _make_auto_index() -> dict[str, int]:
    """Make a dictionary that assigns the next index to each new key."""
    return defaultdict(count().__next__)


def _call_tokenizer(tokenizer: Callable[[str], Iterable[str]], text: str) -> list[str]:
    tokens = tokenizer(text)
    if isinstance(tokens, str):
        raise InputError("tokenizer must return a list of strings, got one str.")
    return list(tokens)


def _tokenize_with_pattern(texts: pl.Series, pattern: str) -> Tokens:
    """Run `pattern` once per distinct chunk if that gives the same tokens, or else per text."""
    if not _can_match_by_chunk(pattern):
        return _encode_matches(pattern, strip_markup(texts.to_list()))
    indptr, chunk_ids, distinct_bytes = split_chunks(*strip_markup_to_utf8(texts))
    terms, spans, term_ids, _ = _encode_matches(pattern, _decode_lines(distinct_bytes))
    return Tokens(terms, *_gather_chunk_tokens(indptr, chunk_ids, spans, term_ids))


def _encode_matches(pattern: str, texts: list[str]) -> Tokens:
    """Tokenize one text at a time, so that only distinct terms stay in memory as strings."""
    id_by_term, ids, indptr = _make_auto_index(), array("i"), [0]
    for text in texts:
        tokens = find_pattern_matches(pattern, normalize_text(text))
        ids.extend(map(id_by_term.__getitem__, tokens))
        indptr.append(len(ids))
    return Tokens(to_string_series(list(id_by_term)), np.array(indptr), np.asarray(ids))


def _encode_list_series(lists: pl.Series) -> Tokens:
    """Dictionary-encode the tokens in Arrow, without creating a Python string for each."""
    column = lists.to_arrow()
    encoded = column.flatten().dictionary_encode()
    ids = pl.Series(encoded.indices).to_numpy()  # Arrow's own conversion would import pandas.
    return Tokens(pl.Series(encoded.dictionary, dtype=pl.String), get_list_offsets(column), ids)


def _tokenize_with_rules(texts: pl.Series, script_rules: bool, is_turkish: bool) -> Tokens:
    indptr, chunk_ids, distinct_bytes = split_chunks(*strip_markup_to_utf8(texts))
    if is_turkish:
        turkish_chunks = normalize_turkish(distinct_bytes.tobytes().decode())
        distinct_bytes = np.frombuffer(bytearray(turkish_chunks.encode()), np.uint8)
    distinct_bytes, (simple_end, ascii_end, _) = group_chunks_by_kind(
        distinct_bytes, chunk_ids, _UUENCODED_LINE_LENGTH
    )
    chunks = distinct_bytes.tobytes()
    lines = chunks[:simple_end].lower().decode()  # Simple chunks need no other rule.
    # Most rules skip ASCII input, so the other two groups are preprocessed separately.
    for group in filter(None, (chunks[simple_end:ascii_end], chunks[ascii_end:])):
        lines += _preprocess_chunks(group.decode(), script_rules)
    spans, codes = tokenize_lines(*classify_characters(lines), chunks.count(b"\n"))

    tokens = np.frombuffer(str(codes.data, "utf-32-le").encode(), np.uint8)
    _, term_ids, distinct_bytes = split_chunks(tokens, np.array([len(tokens)], np.int64))
    terms = pl.Series(_decode_lines(distinct_bytes), dtype=pl.String)
    return Tokens(terms, *_gather_chunk_tokens(indptr, chunk_ids, spans, term_ids))


def _decode_lines(data: Array) -> list[str]:
    return data.tobytes().decode().split("\n")[:-1]


def _gather_chunk_tokens(
    indptr: Array, chunk_ids: Array, spans: Array, term_ids: Array
) -> tuple[Array, Array]:
    """Replace each chunk with its tokens, and return the texts' `indptr` and term ids.

    `indptr` and `chunk_ids` come from `split_chunks`. Distinct chunk `c` has the tokens
    `term_ids[spans[c] : spans[c + 1]]`.
    """
    padded = np.concatenate([term_ids.astype(np.uint32), np.zeros(2, np.uint32)])
    return expand_chunks(indptr, chunk_ids, spans, padded)


def _preprocess_chunks(lines: str, script_rules: bool) -> str:
    """Normalize chunks, one per line, remove URLs and addresses, and segment unspaced scripts.

    For a chunk in the first group of `group_chunks_by_kind`, this must equal lower-casing.
    """
    lines = _UUENCODED_LINE_PATTERN.sub("\n", "\n" + lines)[1:]
    lines = normalize_text(lines)
    remove_non_words = partial(_NON_WORD_PATTERN.sub, " . ")
    lines = transform_matching_lines(lines, _NON_WORD_PREFILTER, remove_non_words)
    if not lines.isascii():
        segment = partial(_segment_words, keep_names=script_rules)
        lines = transform_matching_lines(lines, _UNSPACED_SCRIPT_PREFILTER, segment)
        lines = lines.replace(JOIN_MARKER, " ")  # Only the script rules may insert it.
    return apply_script_rules(lines) if script_rules else lines


def _segment_words(chunk: str, keep_names: bool) -> str:
    """Insert spaces between the words of a script that is written without them."""
    from icu4py.breakers import WordBreaker

    # NFKC splits two Thai and Lao vowels that ICU's dictionaries hold as one character.
    chunk = chunk.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    spaced = " ".join(WordBreaker(chunk, ""))
    if keep_names and _NAME_PREFILTER.search(chunk):
        return _SPLIT_NAME_PATTERN.sub(lambda match: match[0].replace(" ", ""), spaced)
    return spaced


def find_pattern_matches(pattern: str, text: str) -> list[str]:
    """Return each whole match of `pattern` in `text`, in order."""
    compiled = compile_token_pattern(pattern)
    tokens = [m[0] for m in compiled.finditer(text)] if compiled.groups else compiled.findall(text)
    if "" not in tokens:
        return tokens
    # Empty tokens separate phrases, so saved models depend on them. Advance by one character
    # after an empty match, and skip one that directly follows another match.
    tokens, offset, last_end = [], 0, -1
    while offset <= len(text) and (match := compiled.search(text, offset)):
        if match.end() > last_end:
            tokens.append(match[0])
        last_end = match.end()
        offset = last_end if match[0] else last_end + 1
    return tokens


@lru_cache(maxsize=32)
def compile_token_pattern(pattern: str) -> "regex.Pattern[str]":
    """Compile a token pattern, or raise `InputError` if it is invalid or ambiguous."""
    flags, matches = _split_pattern(pattern)
    elements = [match[0] for match in matches]
    ambiguous = _AMBIGUOUS_ELEMENTS | (_AMBIGUOUS_VERBOSE_ELEMENTS if "x" in flags else {})
    for element in elements:
        for syntax, advice in ambiguous.items():
            if regex.fullmatch(syntax, element, regex.DOTALL):
                raise InputError(
                    f"The token pattern {pattern!r} contains {element!r}, whose meaning differs "
                    f"between regular expression engines. {advice}"
                )
    if "m" not in flags:  # Python's "$" would also match before a final newline.
        elements = [r"\Z" if element == "$" else element for element in elements]
    try:
        # Version 1 has set operations in classes. "-f" disables its folding of "ß" to "ss".
        return regex.compile(f"(?-f){flags}{''.join(elements)}", regex.VERSION1)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(
            f"The token pattern {pattern!r} is not a valid regular expression ({reason})."
        ) from None


@lru_cache(maxsize=32)
def _can_match_by_chunk(pattern: str) -> bool:
    """Return whether matching chunk by chunk gives the same tokens as matching the whole text.

    It does if no element can match among whitespace and control characters, which also excludes
    anchors such as "^". The result is False when in doubt.
    """
    flags, matches = _split_pattern(pattern)
    if "x" in flags:  # Comments would be parsed as elements.
        return False
    operands = [match[0] for match in matches if not match["operator"]]
    try:
        if any(regex.search(operand, _CHUNK_SEPARATORS, regex.VERSION1) for operand in operands):
            return False
    except regex.error:  # A backreference, or only the start of an escape such as "\x20".
        return False
    # A brace that is no quantifier can start a fuzzy match, which may insert whitespace.
    return "{" not in operands and compile_token_pattern(pattern).search(_CHUNK_SEPARATORS) is None


def _split_pattern(pattern: str) -> "tuple[str, list[regex.Match[str]]]":
    """Return the leading flag groups, and a match for each element after them."""
    flags = _GLOBAL_FLAGS_PATTERN.findall(pattern)[0]
    return flags, list(ELEMENT_PATTERN.finditer(pattern, len(flags)))
