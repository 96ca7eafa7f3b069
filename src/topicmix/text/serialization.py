"""Conversion of a vocabulary to and from the JSON values and arrays of the model file."""

import reprlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeVar, get_args

import numpy as np

from topicmix.array_schema import SavedState
from topicmix.arrays import Array
from topicmix.errors import check_choice
from topicmix.text.cleaning.cleaner import Cleaner
from topicmix.text.documents import to_string_series
from topicmix.text.keys import KeyRules, WordForm, check_word_form
from topicmix.text.languages import Language
from topicmix.text.tokenizer import Tokenizer
from topicmix.text.vocabulary import (
    MAX_DOCUMENT_FREQUENCY,
    MAX_RARE_WORDS,
    RareWords,
    Vocabulary,
    VocabularyColumns,
    VocabularySettings,
)

_MAX_DOCUMENT_COUNT = 2**62  # Adding a batch to this count cannot overflow int64.
_MAX_FEATURE_SCORE = 1000  # far above the score of a feature with probability 1
_BOOLEAN_KEYS = ("phrases", "follows_language", "language_lists")
# The keys of "fitted_with", in the order of the fields of `VocabularySettings`.
_SETTING_KEYS = ("tokenizer", "min_df", "max_df", "max_words", *_BOOLEAN_KEYS)

_T = TypeVar("_T")


def serialize_vocabulary(vocabulary: Vocabulary) -> SavedState:
    """Return a vocabulary's JSON values and arrays. A tokenizer function is stored by name."""
    settings, rules, columns = vocabulary.settings, vocabulary.rules, vocabulary.columns
    words, keys = columns.words.to_list(), columns.keys.to_list()
    tokenizer: object = settings.tokenizer
    if callable(tokenizer):
        tokenizer = {"function": getattr(tokenizer, "__name__", type(tokenizer).__name__)}
    language_counts = zip(rules.languages, columns.documents_by_language, strict=True)
    values = {
        "language": next(iter(vocabulary.language_shares)),
        "languages": [
            {"code": code, "documents": count, "stop_words": list(stop), "scores": dict(scores)}
            for (code, stop, scores), count in language_counts
        ],
        "stop_words": list(rules.stop_words),
        "stop_stems": list(rules.stop_stems),
        "stop_phrases": [list(phrase) for phrase in rules.stop_phrases],
        "own_phrases": [[word, *keys] for keys, word in rules.custom_phrases.items()],
        "cleaned": vocabulary.cleaner is not None,
        "number_labels": list(rules.number_labels),
        "words": words,
        "keys": None if keys == words else keys,
        "aliases": [list(pair) for pair in columns.aliases.items()],
        "phrases": [list(pair) for pair in rules.bigrams],
        "common": list(columns.common_keys),
        "fitted_with": {
            "word_form": rules.word_form,
            "script_rules": rules.script_rules,
            "tokenizer": tokenizer,
            "min_df": _to_json_threshold(settings.min_df),
            "max_df": _to_json_threshold(settings.max_df),
            "max_words": int(settings.max_words),
            "phrases": settings.phrases,
            "follows_language": settings.detect_languages,
            "language_lists": settings.use_stop_lists,
        },
    }
    arrays = {
        "n_documents": np.array(columns.n_documents, np.int64),
        "rare_hashes": columns.rare_words.hashes.copy(),
        "rare_documents": columns.rare_words.document_frequencies.copy(),
    }
    if vocabulary.cleaner is not None:
        arrays |= vocabulary.cleaner.to_arrays()
    return values, arrays


def deserialize_vocabulary(
    values: Mapping[str, Any], arrays: Mapping[str, Array], tokenizer: Tokenizer
) -> Vocabulary:
    """Validate the output of `serialize_vocabulary`, and build its vocabulary.

    `tokenizer` is used only if the fit had a tokenizer function, which is not saved.
    """
    settings = _parse_settings(_get_typed(values, "fitted_with", dict), tokenizer)
    records = _get_typed(values, "languages", list)
    counts = [record["documents"] for record in records]
    counts = _parse_integers(counts, "documents", 1, 0, _MAX_DOCUMENT_COUNT).tolist()
    total = _parse_integers(arrays["n_documents"], "n_documents", 0, 1, _MAX_DOCUMENT_COUNT)
    if sum(counts) != total:
        raise ValueError(f"languages must have n_documents={total} in total, got {sum(counts)}")
    rules = _parse_key_rules(values, [_parse_language(record) for record in records])
    cleaner = Cleaner.from_arrays(arrays) if values["cleaned"] else None
    return Vocabulary(settings, rules, _parse_columns(values, arrays, counts), cleaner)


def _to_json_threshold(threshold: float | str) -> float | str:
    if isinstance(threshold, str):
        return threshold
    return int(threshold) if isinstance(threshold, Integral) else float(threshold)


def _parse_settings(saved: dict[str, Any], tokenizer: Tokenizer) -> VocabularySettings:
    if differing_keys := sorted(set(saved) ^ {"word_form", "script_rules", *_SETTING_KEYS}):
        raise ValueError(f"fitted_with has missing or unknown keys: {reprlib.repr(differing_keys)}")
    for key in _BOOLEAN_KEYS:
        _get_typed(saved, key, bool)
    settings = VocabularySettings(*(saved[key] for key in _SETTING_KEYS))
    if isinstance(saved["tokenizer"], dict):
        if not callable(tokenizer):
            raise ValueError(f"tokenizer must be the fit's tokenizer function, got {tokenizer!r}")
        settings = settings._replace(tokenizer=tokenizer)
    settings.validate()
    return settings


def _parse_language(record: dict[str, Any]) -> Language:
    code, saved_scores = _get_typed(record, "code", str), _get_typed(record, "scores", dict)
    if not code.isalpha():
        raise ValueError(f"code must be a language code, got {reprlib.repr(code)}")
    features = _parse_strings(list(saved_scores), "scores")
    scores = _parse_integers(list(saved_scores.values()), "scores", 1, 0, _MAX_FEATURE_SCORE)
    stop_words = _parse_strings(record["stop_words"], "stop_words")
    return Language(code, stop_words, dict(zip(features, scores.tolist(), strict=True)))


def _parse_key_rules(values: Mapping[str, Any], languages: list[Language]) -> KeyRules:
    rules = KeyRules(
        languages,
        values["fitted_with"]["word_form"],
        _get_typed(values["fitted_with"], "script_rules", bool),
        _parse_strings(values["stop_words"], "stop_words"),
        _parse_strings(values["stop_stems"], "stop_stems"),
        _parse_sequences(values, "stop_phrases"),
        {tuple(keys): word for word, *keys in _parse_sequences(values, "own_phrases")},
        _parse_strings(values["number_labels"], "number_labels"),
        _parse_pairs(values, "phrases"),
    )
    _check_distinct(rules.language_codes, "languages")
    check_choice("language", values["language"], rules.language_codes)
    check_choice("word_form", rules.word_form, get_args(WordForm))
    if rules.word_form == "stem":  # Lemmas need an extra, whose absence is not a file error.
        check_word_form(rules.word_form, rules.language_codes)
    return rules


def _parse_columns(
    values: Mapping[str, Any], arrays: Mapping[str, Array], documents_by_language: list[int]
) -> VocabularyColumns:
    words = _parse_strings(values["words"], "words")
    keys = words if values["keys"] is None else _parse_strings(values["keys"], "keys")
    if not 0 < len(words) == len(keys):
        raise ValueError(f"words and keys must have one length > 0, got {len(words)}, {len(keys)}")
    _check_distinct(words, "words")
    _check_distinct(keys, "keys")
    aliases = dict(_parse_pairs(values, "aliases"))
    if not set(keys).issuperset(aliases.values()) or not set(keys).isdisjoint(aliases):
        raise ValueError("aliases must map strings that are not in keys to strings that are")
    return VocabularyColumns(
        to_string_series(words).alias("word"),
        to_string_series(keys).alias("key"),
        aliases,
        _parse_strings(values["common"], "common"),
        _parse_rare_words(arrays),
        documents_by_language,
    )


def _parse_rare_words(arrays: Mapping[str, Array]) -> RareWords:
    hashes = _parse_integers(arrays["rare_hashes"], "rare_hashes", 1, 0, 2**32 - 1)
    dfs = _parse_integers(arrays["rare_documents"], "rare_documents", 1, 1, MAX_DOCUMENT_FREQUENCY)
    if not len(hashes) == len(dfs) <= MAX_RARE_WORDS or (np.diff(hashes) <= 0).any():
        raise ValueError(
            "rare_hashes must be ascending, and as long as rare_documents "
            f"(at most {MAX_RARE_WORDS:,}), got lengths {len(hashes):,} and {len(dfs):,}"
        )
    return RareWords(hashes.astype(np.uint32), dfs.astype(np.uint32))


def _get_typed(record: Mapping[str, Any], key: str, expected_type: type[_T]) -> _T:
    value = record[key]
    if not isinstance(value, expected_type):
        raise ValueError(f"{key} must be a {expected_type.__name__}, got {reprlib.repr(value)}")
    return value


def _check_distinct(values: list[str], key: str) -> None:
    if n_duplicates := len(values) - len(set(values)):
        raise ValueError(f"{key} must be distinct, got {n_duplicates:,} duplicates")


def _parse_strings(values: object, key: str) -> list[str]:
    if not isinstance(values, list | tuple) or not all(isinstance(item, str) for item in values):
        raise ValueError(f"{key} must be a list of strings, got {reprlib.repr(values)}")
    "".join(values).encode()  # This raises a ValueError for a lone surrogate, which JSON allows.
    return list(values)


def _parse_sequences(values: Mapping[str, Any], key: str) -> list[tuple[str, ...]]:
    sequences = [tuple(_parse_strings(item, key)) for item in _get_typed(values, key, list)]
    if (length := min(map(len, sequences), default=2)) < 2:
        raise ValueError(f"{key} must have at least 2 strings per item, got {length}")
    return sequences


def _parse_pairs(values: Mapping[str, Any], key: str) -> list[tuple[str, str]]:
    sequences = _parse_sequences(values, key)
    if (length := max(map(len, sequences), default=2)) > 2:
        raise ValueError(f"{key} must have 2 strings per item, got {length}")
    return [(first, second) for first, second in sequences]


def _parse_integers(values: object, key: str, ndim: int, minimum: int, maximum: int) -> Array:
    array = np.asarray(values)
    if array.ndim != ndim or array.dtype.kind not in "iuf":
        raise ValueError(f"{key} must be {ndim}-D and numeric, got {array.ndim}-D {array.dtype}")
    invalid = array[~((array >= minimum) & (array <= maximum) & (array == np.floor(array)))]
    if len(invalid):
        raise ValueError(f"{key} must be integers from {minimum} to {maximum:,}, got {invalid[0]}")
    return array.astype(np.int64)
