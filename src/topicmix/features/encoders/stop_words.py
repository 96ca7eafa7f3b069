"""Removal of custom stop words from a text, which is otherwise left unchanged."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import regex

from topicmix.errors import InputError
from topicmix.text.keys import compute_base_forms
from topicmix.text.languages import parse_language_codes
from topicmix.text.normalization import UNSPACED_SCRIPT_PATTERN, normalize_text

# A token is a word, a punctuation mark, or one character of a script without spaces. U+001C to
# U+001F are excluded because `str.split` treats them as whitespace.
_TOKEN_PATTERN = regex.compile(
    rf"[[\p{{L}}\p{{N}}\p{{M}}\xad]--{UNSPACED_SCRIPT_PATTERN}]+|[^\s\x1c-\x1f]", regex.VERSION1
)
_MAX_CACHED_CHUNKS = 100_000  # about 20 MB
_PLACEHOLDER = "\0"  # marks a removed token
_POSSESSIVE_PATTERN = regex.compile(rf"{_PLACEHOLDER}['’][sS]\b")


class StopWordFilter:
    """Removes words and phrases, in any case and next to any punctuation. It is thread-safe.

    With a `stem_language` code, it also removes every form that has the same stem.

    Examples
    --------
    >>> stop_words = StopWordFilter(["acme", "kind regards"])
    >>> stop_words.filter_text("@Acme: my card is lost. Kind regards!")
    'my card is lost.'
    """

    def __init__(self, entries: Iterable[str], stem_language: str | None = None) -> None:
        entries = list(entries)
        if invalid := [entry for entry in entries if not isinstance(entry, str)]:
            raise InputError(f"Stop words must be strings, got {invalid[0]!r:.80}.")
        if stem_language is not None:
            [stem_language] = parse_language_codes(stem_language)
        self._entries, self._stem_language = sorted(set(entries)), stem_language
        self._sequences: set[tuple[str, ...]] = set()
        self._phrase_starts: set[str] = set()  # first tokens of sequences that may span a space
        for entry in self._entries:
            tokens = self._tokenize(entry)
            if "'" in tokens and len(entry.split()) == 1 and not entry.startswith("'"):
                self._sequences.add(tuple(tokens))  # a contraction, which is one word
                continue
            spellings = _get_spellings(tokens)
            self._sequences |= spellings
            self._phrase_starts |= {sequence[0] for sequence in spellings if len(sequence) > 1}
        self._lengths: dict[str, set[int]] = {}  # sequence lengths by first token
        for sequence in self._sequences:
            self._lengths.setdefault(sequence[0], set()).add(len(sequence))
        self._filter_chunk_cached = lru_cache(_MAX_CACHED_CHUNKS)(self._filter_chunk)

    def __reduce__(self) -> tuple[type["StopWordFilter"], tuple[list[str], str | None]]:
        return StopWordFilter, (self._entries, self._stem_language)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __repr__(self) -> str:
        """Return this filter's part of the key of the embedding cache, which must stay stable."""
        return f"StopWords({self._entries!r}, {self._stem_language!r})"

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments, for the model file."""
        return {"entries": self._entries, "stem_language": self._stem_language}

    def filter_text(self, text: str) -> str:
        """Remove stop words with their punctuation from markup-free text, and collapse spaces."""
        filtered_chunks = list(map(self._filter_chunk_cached, text.split()))
        if None in filtered_chunks:
            return self._remove_matches(" ".join(text.split()), self._tokenize(text))
        return " ".join(filter(None, filtered_chunks))

    def _filter_chunk(self, chunk: str) -> str | None:
        """Filter one whitespace-delimited chunk, or return None if a phrase may start in it."""
        forms = self._tokenize(chunk)
        return self._remove_matches(chunk, forms) if self._phrase_starts.isdisjoint(forms) else None

    def _remove_matches(self, text: str, forms: list[str]) -> str:
        matched_indices: set[int] = set()
        for index, form in enumerate(forms):
            for length in self._lengths.get(form, ()):
                sequence = tuple(forms[index : index + length])
                if sequence in self._sequences:
                    matched_indices.update(range(index, index + len(sequence)))
        if not matched_indices:
            return text
        segments, start = [], 0
        for index, token in enumerate(_TOKEN_PATTERN.finditer(text)):
            if index in matched_indices:
                segments.append(text[start : token.start()])
                start = token.end()
        masked = _PLACEHOLDER.join([*segments, text[start:]])
        chunks = _POSSESSIVE_PATTERN.sub(_PLACEHOLDER, masked).split()
        chunks = [chunk for chunk in chunks if _PLACEHOLDER not in chunk or _has_word(chunk)]
        return " ".join(" ".join(chunks).replace(_PLACEHOLDER, " ").split())

    def _tokenize(self, text: str) -> list[str]:
        """Return the text's tokens in the normalized form in which they are compared."""
        if text.isascii():
            forms = _TOKEN_PATTERN.findall(text.lower())
        else:  # Normalizing the whole text could change its number of tokens.
            forms = list(map(normalize_text, _TOKEN_PATTERN.findall(text.replace("’", "'"))))
        if self._stem_language:
            return compute_base_forms(forms, "stem", self._stem_language)
        return forms


def _has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def _get_spellings(tokens: list[str]) -> set[tuple[str, ...]]:
    """Return an entry with and without punctuation, so that "St. Louis" also removes "St Louis"."""
    words = [token for token in tokens if _has_word(token)]
    if len("".join(words)) <= 1:  # "C++" and ":)" need their punctuation.
        return {tuple(tokens)} if tokens else set()
    word_indices = [index for index, token in enumerate(tokens) if _has_word(token)]
    return {tuple(tokens[word_indices[0] : word_indices[-1] + 1]), tuple(words)}
