"""A model's languages, and the assignment of documents and sentences to them.

The classifier is naive Bayes. A token's features are its word, its script and its most distinctive
letter, and each language scores a feature by its log frequency. Scores are integers, so sums are
exact and a document's language is independent of its batch.
"""

import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.text.stop_words import get_supported_languages
from topicmix.text.tokenizer import SENTENCE_END_TERMS, Tokens, is_word, lookup_indices

SCORE_PER_NAT = 10  # A feature that is e times as frequent scores this much more.
ASCII_SCRIPT = "<ascii>"  # the script of words without accents

_END_OF_ALPHABETS = "\u2000"  # Han, kana and Hangul come later in Unicode.
_MAIN_LANGUAGE_BIAS = 4  # below any feature's score, so it only decides featureless documents
# A sentence needs about two function words to differ from its document's language.
_SENTENCE_SWITCH_MARGIN = 7 * SCORE_PER_NAT


class Language(NamedTuple):
    """A language's ISO 639-1 code, stop words and feature scores. An absent feature scores 0."""

    code: str
    stop_words: list[str]
    scores: dict[str, int]


def parse_language_codes(language: str | Iterable[str]) -> list[str]:
    """Validate `language`, and return its distinct lower-case codes, or [] for "auto"."""
    if isinstance(language, str):
        if language == "auto":
            return []
        values: list[object] = list(language.replace(",", " ").split())
    elif isinstance(language, set | frozenset):
        values = sorted(language, key=str)
    else:
        values = list(language) if isinstance(language, list | tuple) else [language]
    codes = [str(code).strip().lower() for code in values or [language]]
    for code in codes:
        if code != "en" and code not in get_supported_languages():
            raise InputError(
                f"There are no stop words for the language {reprlib.repr(code)}. "
                f"Use one of: {' '.join(get_supported_languages())}."
            )
    return list(dict.fromkeys(codes))


def to_feature_words(terms: list[str]) -> list[str]:
    """Return the lower-case word feature of each term, or "" if it has none.

    Some terms that are too short to count are good features: Russian "в", Japanese "の".
    """
    return [term.lower() if is_word(term) else _get_short_word_feature(term[1:]) for term in terms]


def get_script(word: str) -> str:
    """Return a script feature: `ASCII_SCRIPT`, "<latin>", "<cyrillic>" and so on, or "" for ""."""
    if word.isascii():
        return word and ASCII_SCRIPT
    return _get_character_script(max(word))


def get_distinctive_letter(word: str) -> str:
    """Return the highest code point as a feature, such as "<ñ>", if it is a non-ASCII letter."""
    if word.isascii():
        return ""
    letter = max(word)
    return f"<{letter}>" if letter < _END_OF_ALPHABETS else ""


class LanguageIdentifier:
    """An immutable classifier over a model's languages. The main language is first."""

    def __init__(self, languages: Sequence[Language]) -> None:
        features = sorted(set().union(*(language.scores for language in languages)))
        self._column_by_feature = {feature: column for column, feature in enumerate(features)}
        # The last column, at index -1, is for unknown features.
        self._scores = np.zeros((len(languages), len(features) + 1), np.int32)
        for row, (_, _, scores) in zip(self._scores, languages, strict=True):
            row[lookup_indices(list(scores), self._column_by_feature)] = list(scores.values())

    def score_terms(self, terms: list[str]) -> Array:
        """Sum the feature scores of each term, into shape (n_languages, n_terms)."""
        # Most terms are ASCII words, whose only features are the word and `ASCII_SCRIPT`.
        scores = self._lookup_scores(list(map(str.lower, terms)))
        scores += self._lookup_scores([ASCII_SCRIPT])
        non_ascii_indices = np.flatnonzero(~np.fromiter(map(str.isascii, terms), bool, len(terms)))
        words = to_feature_words([terms[index] for index in non_ascii_indices.tolist()])
        features = words, list(map(get_script, words)), list(map(get_distinctive_letter, words))
        scores[:, non_ascii_indices] = sum(map(self._lookup_scores, features))
        return scores

    def predict_languages(self, tokens: Tokens) -> tuple[Array, Array]:
        """Return the language index of each document, and of each token.

        A token has its document's language, unless its sentence clearly favors another.
        """
        terms = tokens.terms.to_list()
        term_scores = self.score_terms(terms)
        is_end = np.fromiter(map(SENTENCE_END_TERMS.__contains__, terms), bool, len(terms))
        bounds = np.union1d(tokens.indptr, np.flatnonzero(is_end.take(tokens.ids)) + 1)
        cumulative_scores = np.zeros((len(term_scores), len(bounds)), np.int64)  # up to each bound
        if len(tokens.ids):
            for totals, scores in zip(cumulative_scores, term_scores, strict=True):
                totals[1:] = np.add.reduceat(scores.take(tokens.ids), bounds[:-1], dtype=np.int64)
        cumulative_scores = cumulative_scores.cumsum(axis=1)

        first_sentences = bounds.searchsorted(tokens.indptr)
        document_scores = np.diff(cumulative_scores[:, first_sentences])
        document_scores[0] += _MAIN_LANGUAGE_BIAS
        document_languages = document_scores.argmax(axis=0)

        sentence_scores = np.diff(cumulative_scores)
        inherited = document_languages.repeat(np.diff(first_sentences))
        sentence_scores[inherited, np.arange(len(inherited))] += _SENTENCE_SWITCH_MARGIN
        sentence_languages = sentence_scores.argmax(axis=0).astype(np.int16)
        return document_languages, sentence_languages.repeat(np.diff(bounds))

    def _lookup_scores(self, features: list[str]) -> Array:
        return self._scores.take(lookup_indices(features, self._column_by_feature), axis=1)


def _get_short_word_feature(token: str) -> str:
    """Keep only non-ASCII letters: single ASCII letters are often initials or variables."""
    return token if token.isalpha() and not token.isascii() else ""


@lru_cache(maxsize=2**15)  # enough for every Han and Hangul character in common use
def _get_character_script(character: str) -> str:
    """Return the first word of the character's Unicode name, which for a letter is its script."""
    return f"<{unicodedata.name(character, 'unknown').split()[0].lower()}>"
