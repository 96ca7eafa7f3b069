"""Stop words: the built-in lists in `data/`, and the parsing of custom stop words and phrases."""

import logging
import re
import reprlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import filterfalse, pairwise

from topicmix.errors import InputError
from topicmix.text.documents import to_string_series
from topicmix.text.normalization import fold_variants, normalize_text, strip_optional_marks
from topicmix.text.phrases import Phrase
from topicmix.text.tokenizer import Tokenizer, is_punctuation, tokenize

# Most corpora contain some English, which would otherwise form a separate topic.
_COMMON_ENGLISH_WORDS = frozenset(
    "and are be for from have is it of that the this to was which with".split()
)

_ENTRY_SEPARATORS = ",;\t，、；"
_ENTRY_PATTERN = re.compile(
    rf"""
    \ *+ (?: "(?P<double>[^"]*)" | “(?P<curly>[^“”]*)” | '(?P<single>[^{_ENTRY_SEPARATORS}"]*?)' )
      (?= [ {_ENTRY_SEPARATORS}] | $ )
    | (?P<bare> [^{_ENTRY_SEPARATORS}]+ )
    """,
    re.VERBOSE,
)
_MIN_WORD_LIST_LENGTH = 6  # words in a line; names such as "united states of america" have fewer
_MIN_SINGLE_LINE_LIST_LENGTH = 3  # A file's only line is far more often a list than one name.

_log = logging.getLogger(__name__)


@cache
def get_supported_languages() -> tuple[str, ...]:
    """Return the sorted ISO 639-1 codes of the languages that have a stop list."""
    import stopwordsiso

    return tuple(sorted(stopwordsiso.langs()))


@cache
def get_function_words(language: str) -> frozenset[str]:
    """Return a language's stopwordsiso list with the corrections in `data/`, or an empty set.

    A correction `word` adds a word, and `-word` removes one. Each word's key is included too.
    """
    words = {word for word in _read_word_list(language) if not word.startswith("-")}
    if language == "en":  # The stopwordsiso list has content words such as "computer".
        return frozenset(words)
    import stopwordsiso

    excluded = _get_excluded_words(language)
    words = _normalize_words(words | stopwordsiso.stopwords(language)) - excluded
    return frozenset(words.union(fold_variants(list(words))) - excluded)


def get_stop_words(language: str) -> list[str]:
    """Return a language's function words and the most common English ones, sorted."""
    english_words = _COMMON_ENGLISH_WORDS - _get_excluded_words(language)
    return sorted(get_function_words(language) | english_words)


def get_false_friends() -> frozenset[str]:
    """Return the stop words of one language that are content words in another, such as "war"."""
    return _read_word_list("false_friends")


def get_number_labels() -> list[str]:
    """Return the sorted words after which a number is an identifier, as in "error 503"."""
    return sorted(_read_word_list("number_labels"))


@cache
def _read_word_list(name: str) -> frozenset[str]:
    path = files("topicmix.text") / "data" / f"{name}.txt"
    return frozenset(path.read_text("utf-8").split() if path.is_file() else ())


def _get_excluded_words(language: str) -> set[str]:
    """Return the words that the corrections remove from a language's stop list."""
    corrections = _read_word_list(language)
    return _normalize_words({word[1:] for word in corrections if word.startswith("-")})


def _normalize_words(words: set[str]) -> set[str]:
    """Normalize words as the tokenizer does. The thousands of non-ASCII ones take a single call."""
    non_ascii = "\n".join(filterfalse(str.isascii, words))
    normalized = strip_optional_marks(normalize_text(non_ascii)).split("\n") if non_ascii else []
    return {*filter(str.isascii, words), *normalized}


def parse_stop_words(text: str) -> list[str]:
    """Parse the contents of a stop word file into words and phrases, in order.

    Newlines, commas, semicolons and tabs separate entries, which may be quoted. A line that starts
    with "#" is a comment. Spaces also separate entries if no line has quotes or separators, and the
    file is one line of three or more words or has mostly lines of six or more.
    """
    lines, entries = _split_entry_lines(text), parse_phrases(text)
    matches = [match for line in lines for match in _ENTRY_PATTERN.finditer(line)]
    has_only_spaces = len(matches) == len(lines) and all(match["bare"] for match in matches)
    if has_only_spaces and _has_word_list_lines(entries):
        words = [word for entry in entries for word in entry.split()]
        if 0 < len(words) < _MIN_WORD_LIST_LENGTH:
            _log.warning(
                "The stop words %r are taken one by one. If they are a phrase, put it in quotes.",
                entries[0],
            )
        return words
    return entries


def parse_phrases(text: str) -> list[str]:
    """Parse a phrase file's contents like `parse_stop_words`, but never split at spaces."""
    lines = _split_entry_lines(text)
    matches = [match for line in lines for match in _ENTRY_PATTERN.finditer(line)]
    entries = [" ".join(match[match.lastindex or 0].split()) for match in matches]
    return [entry for entry in entries if entry]


def _split_entry_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines()]
    return [line for line in lines if line and not line.startswith("#")]


def _has_word_list_lines(lines: list[str]) -> bool:
    lengths = [len(line.split()) for line in lines]
    if len(lengths) == 1:
        return lengths[0] >= _MIN_SINGLE_LINE_LIST_LENGTH
    return 2 * sum(length >= _MIN_WORD_LIST_LENGTH for length in lengths) >= len(lengths)


def tokenize_entries(
    entries: Iterable[str], tokenizer: Tokenizer, is_text_input: bool
) -> dict[str, set[Phrase]]:
    """Map each custom stop word or phrase to the lower-case token sequences that it matches.

    For token lists or counts (`is_text_input` is False), entries are only split at spaces.
    """
    entries = list(entries)
    for entry in entries:
        if not isinstance(entry, str):
            raise InputError(f"Stop words and phrases must be strings, got {reprlib.repr(entry)}.")
    entries = sorted({" ".join(entry.split()) for entry in to_string_series(entries)} - {""})
    spellings: dict[str, set[Phrase]] = {}
    for entry in entries:
        variants = {entry.lower(), normalize_text(entry).strip()}
        if not is_text_input:
            variants |= {variant.removesuffix(".") for variant in variants}
        spellings[entry] = {(variant,) for variant in variants}  # One token may be the entry.
        if not is_text_input or tokenizer is not None:
            spellings[entry] |= {tuple(variant.split()) for variant in variants}
    if is_text_input and entries:
        tokens = tokenize(to_string_series(entries), tokenizer)
        terms = [term.lower() for term in tokens.terms.to_list()]
        for entry, (start, end) in zip(entries, pairwise(tokens.indptr), strict=True):
            entry_tokens = [terms[i] for i in tokens.ids[start:end]]
            spellings[entry] |= _get_punctuation_variants(entry, entry_tokens)
    return {entry: sequences - {(), ("",)} for entry, sequences in spellings.items()}


def _get_punctuation_variants(entry: str, tokens: list[str]) -> set[Phrase]:
    """Return `tokens` with and without inner punctuation, so "St. Louis" matches "St Louis"."""
    indices = [index for index, token in enumerate(tokens) if not is_punctuation(token)]
    if not indices:
        return set()
    if len(indices) == 1 and " " in entry and tokens[indices[0]] in normalize_text(entry).split():
        return set()  # The tokenizer dropped the rest of a phrase, so one word must not match.
    return {tuple(tokens[indices[0] : indices[-1] + 1]), tuple(tokens[index] for index in indices)}
