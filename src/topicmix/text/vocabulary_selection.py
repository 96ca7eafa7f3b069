"""Term statistics of a corpus, and the selection of a vocabulary's words from them."""

from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.text.documents import to_string_series
from topicmix.text.keys import KeyMapper, KeyRules, TermKeys
from topicmix.text.normalization import VARIANT_CANDIDATE_PATTERN
from topicmix.text.phrases import Phrase
from topicmix.text.redaction import IDENTIFIER_PATTERN
from topicmix.text.tokenizer import Tokens
from topicmix.text.vocabulary import (
    NO_RARE_WORDS,
    CsrArrays,
    VocabularyColumns,
    VocabularySettings,
    build_key_counts,
    hash_keys,
)

_FORMS_SCHEMA = {"key": pl.String, "term": pl.String, "count": pl.Float64}
_DF = pl.col("df")  # the document frequency
_MIN_ROWS_TO_MERGE = 500_000  # A smaller merge is not worth its overhead.

_MIN_DOCUMENTS_TO_FILTER = 20  # With fewer, document frequencies are too noisy to drop a word.
_AUTO_MAX_DF = 0.7  # A word in a larger share of the documents does not distinguish topics.
_MIN_BATCH_DF = 2  # One document is no evidence, however small the batch is.
# Typos recur in a large corpus, so `min_df` grows with it, but slowly, to keep rare subjects.
_MIN_DF_SCALE, _MIN_DF_POWER = 0.4, 0.25


class KeyCounts(NamedTuple):
    """The counts of all keys in one partition.

    - `counts` has shape (n_documents, n_keys).
    - `forms` has the count of each surface form of a key. An absent key is its own display form.
    - `stop_phrases` has those that occur. `documents_by_language` counts nonempty documents.
    """

    keys: pl.Series
    counts: CsrArrays
    forms: pl.DataFrame
    stop_phrases: set[Phrase]
    documents_by_language: Array


class TermStatistics(NamedTuple):
    """`frequencies` has the columns `key` and `df`. The other fields are as in `KeyCounts`."""

    frequencies: pl.DataFrame
    forms: pl.DataFrame
    stop_phrases: set[Phrase]
    documents_by_language: Array

    @property
    def n_documents(self) -> int:
        """The number of documents that have a key."""
        return int(self.documents_by_language.sum())


def count_keys(tokens: Tokens, key_mapper: KeyMapper) -> KeyCounts:
    """Count every key in one partition."""
    rules, token_keys = key_mapper.rules, key_mapper.map_tokens(tokens)
    counts = build_key_counts(tokens, token_keys)
    has_key, languages = np.diff(counts[2]) > 0, token_keys.document_languages
    if languages is None:
        languages = np.zeros(len(has_key), int)
    documents_by_language = np.bincount(languages[has_key], minlength=len(rules.languages))
    forms = pl.concat(_count_surface_forms(*pair, rules) for pair in token_keys.terms_by_language)
    keys = pl.Series(token_keys.keys, dtype=pl.String)
    return KeyCounts(keys, counts, forms, token_keys.stop_phrases, documents_by_language)


def _count_surface_forms(tokens: Tokens, term_keys: TermKeys, rules: KeyRules) -> pl.DataFrame:
    if rules.word_form == "word" and not rules.script_rules:
        return pl.DataFrame(schema=_FORMS_SCHEMA)
    is_included = term_keys.key_ids >= 0
    if rules.word_form == "word":  # Most words have one spelling, and need no row.
        is_included &= tokens.terms.str.contains(VARIANT_CANDIDATE_PATTERN).to_numpy()
    keys = [term_keys.keys[key_id] for key_id in term_keys.key_ids[is_included].tolist()]
    terms = tokens.terms.filter(is_included) if term_keys.lemmas is None else term_keys.lemmas
    term_counts = np.bincount(tokens.ids, tokens.weights, len(is_included))[is_included]
    return pl.DataFrame({"key": keys, "term": terms, "count": term_counts}, _FORMS_SCHEMA)


def compute_term_statistics(partition: KeyCounts) -> TermStatistics:
    """Compute the document frequency of each key in one partition."""
    keys, (_, key_ids, _), forms, stop_phrases, documents_by_language = partition
    dfs = np.bincount(key_ids, minlength=len(keys))
    frequencies = pl.DataFrame({"key": keys, "df": dfs}).filter(dfs > 0)
    return TermStatistics(frequencies, forms, stop_phrases, documents_by_language)


def merge_term_statistics(partition_statistics: Iterable[TermStatistics]) -> TermStatistics:
    """Sum the statistics in linear time, by deferring each merge until it may halve the rows."""
    pending: list[TermStatistics] = []
    for statistics in partition_statistics:
        pending.append(statistics)
        n_rows = sum(len(item.frequencies) for item in pending)
        if n_rows > 2 * len(pending[0].frequencies) + _MIN_ROWS_TO_MERGE:
            pending = [_sum_statistics(pending)]
    return _sum_statistics(pending) if len(pending) > 1 else pending[0]


def _sum_statistics(statistics: list[TermStatistics]) -> TermStatistics:
    frequencies, forms, stop_phrases, documents_by_language = zip(*statistics, strict=True)
    return TermStatistics(
        pl.concat(frequencies).group_by("key").sum(),
        pl.concat(forms).group_by("key", "term").sum(),
        set().union(*stop_phrases),
        np.sum(documents_by_language, axis=0),
    )


def drop_identifiers(statistics: TermStatistics, rules: KeyRules) -> TermStatistics:
    """Drop the built-in tokenizer's keys that may identify a person, such as account numbers."""
    if not rules.script_rules:
        return statistics
    is_allowed = ~pl.col("key").str.contains(IDENTIFIER_PATTERN.pattern) | _is_custom_phrase(rules)
    return statistics._replace(frequencies=statistics.frequencies.filter(is_allowed))


def compute_auto_min_df(n_documents: int) -> int:
    """Return the automatic `min_df`: 2 for 50 nonempty documents, 5 for 20,000, 19 for 5e6."""
    if n_documents < _MIN_DOCUMENTS_TO_FILTER:
        return 1
    return max(2, round(_MIN_DF_SCALE * n_documents**_MIN_DF_POWER))


def select_columns(
    statistics: TermStatistics, settings: VocabularySettings, rules: KeyRules
) -> VocabularyColumns:
    """Select the columns of a fit, sorted by word."""
    n_documents, frequencies = statistics.n_documents, statistics.frequencies
    if not n_documents:
        raise InputError("No document has a word other than stop words, numbers and links.")
    min_df = _resolve_min_df(settings, n_documents)
    auto_share = 1 if n_documents < _MIN_DOCUMENTS_TO_FILTER else _AUTO_MAX_DF
    max_df = _resolve_df_threshold(settings.max_df, n_documents, auto_share * n_documents)
    candidates = frequencies.filter(_DF.is_between(min_df, max_df) | _is_custom_phrase(rules))
    if not len(candidates):
        raise InputError(
            f"No word is left: none has a document frequency from {min_df:g} to {max_df:g} among "
            f"the {n_documents:,} nonempty documents. Lower min_df or raise max_df."
        )
    display_forms = _select_display_forms(statistics, rules)
    selected = _rank_keys(candidates, display_forms, rules).head(settings.max_words).sort("word")
    words, keys = selected["word"], selected["key"]
    common_keys = sorted(frequencies.filter(_DF.gt(max_df) & ~_is_custom_phrase(rules))["key"])
    dfs = frequencies["df"].to_numpy()
    rare_words = NO_RARE_WORDS.merge_batch(hash_keys(frequencies["key"]), dfs, dfs >= min_df)
    aliases = _find_aliases(words, keys, statistics, display_forms, rules)
    documents_by_language = statistics.documents_by_language.tolist()
    return VocabularyColumns(words, keys, aliases, common_keys, rare_words, documents_by_language)


def extend_columns(
    columns: VocabularyColumns,
    statistics: TermStatistics,
    settings: VocabularySettings,
    rules: KeyRules,
) -> VocabularyColumns:
    """Return `columns` followed by a batch's new words, sorted.

    A word is added if it reaches `min_df` in the batch alone or, up to `max_words`, in all
    documents so far. `max_df` is ignored, because a word of a new topic can be in most of a batch.
    """
    total_min_df = _resolve_min_df(settings, columns.n_documents + statistics.n_documents)
    batch_min_df = max(_resolve_min_df(settings, statistics.n_documents), _MIN_BATCH_DF)
    frequent = statistics.frequencies.filter(_DF.ge(batch_min_df) | _is_custom_phrase(rules))
    display_forms = _select_display_forms(statistics, rules)
    other_keys = to_string_series([*columns.common_keys, *columns.aliases])
    known_keys = pl.concat([columns.keys.alias("key"), other_keys])
    ranked = _rank_keys(frequent, display_forms, rules).head(settings.max_words)
    added_by_batch = _drop_rows(ranked, "key", known_keys)

    new_keys = _drop_rows(statistics.frequencies, "key", known_keys)
    hashes = hash_keys(new_keys["key"])
    totals = new_keys["df"].to_numpy() + columns.rare_words.lookup_frequencies(hashes)
    candidates = new_keys.with_columns(df=totals).filter(totals >= total_min_df)
    candidates = _drop_rows(candidates, "key", added_by_batch["key"])
    remaining_capacity = max(settings.max_words - len(columns.keys) - len(added_by_batch), 0)
    added_by_total = _rank_keys(candidates, display_forms, rules).head(remaining_capacity)

    added = pl.concat([added_by_batch, added_by_total]).unique("word", keep="first")
    added = _drop_rows(added, "word", columns.words).sort("word")
    is_admitted = new_keys["key"].is_in(added["key"].implode()).to_numpy()
    words = pl.concat([columns.words, added["word"]], rechunk=True)
    keys = pl.concat([columns.keys, added["key"]], rechunk=True)
    documents_by_language = statistics.documents_by_language.copy()
    documents_by_language[: len(columns.documents_by_language)] += columns.documents_by_language
    return VocabularyColumns(
        words,
        keys,
        _find_aliases(words, keys, statistics, display_forms, rules) | columns.aliases,
        columns.common_keys,
        columns.rare_words.merge_batch(hashes, totals, is_admitted),
        documents_by_language.tolist(),
    )


def _resolve_min_df(settings: VocabularySettings, n_documents: int) -> float:
    return _resolve_df_threshold(settings.min_df, n_documents, compute_auto_min_df(n_documents))


def _resolve_df_threshold(setting: float | str, n_documents: int, auto_value: float) -> float:
    """Convert `min_df` or `max_df` to a number of documents."""
    if isinstance(setting, str):
        return auto_value
    return int(setting) if isinstance(setting, Integral) else setting * n_documents


def _drop_rows(table: pl.DataFrame, column: str, values: pl.Series) -> pl.DataFrame:
    return table.filter(~table[column].is_in(values.implode()))


def _is_custom_phrase(rules: KeyRules) -> pl.Expr:
    """Select the custom phrases, which are exempt from `min_df` and `max_df`."""
    return pl.col("key").is_in(list(rules.custom_phrases.values()))


def _rank_keys(table: pl.DataFrame, display_forms: dict[str, str], rules: KeyRules) -> pl.DataFrame:
    """Return each `key` and its display `word`: custom phrases first, then by descending `df`."""
    word = pl.col("key").replace(display_forms) if display_forms else "key"
    order = ~_is_custom_phrase(rules), -_DF, "word", "key"
    table = table.with_columns(word=word).sort(*order).select("key", "word")
    # Two keys can have one display form, such as a word's stems in two languages.
    return table.unique("word", keep="first", maintain_order=True) if display_forms else table


def _select_display_forms(statistics: TermStatistics, rules: KeyRules) -> dict[str, str]:
    """Map each key to its most frequent surface form, where the two differ."""
    if not rules.bigrams and (statistics.forms["key"] == statistics.forms["term"]).all():
        return {}
    differs = pl.col("key") != pl.col("term")
    forms = statistics.forms.join(statistics.forms.filter(differs), on="key", how="semi")
    forms = forms.group_by("key", "term").sum()
    # Of equally frequent spellings, one with diacritics is more likely to be correct.
    tie_break = [~differs] if rules.word_form == "word" else []
    ranked = forms.sort(-pl.col("count"), *tie_break, "term")
    best = ranked.unique("key", keep="first").filter(differs)
    display_forms = dict(zip(best["key"].to_list(), best["term"].to_list(), strict=True))
    for bigram in rules.bigrams:
        display_forms[" ".join(bigram)] = " ".join(display_forms.get(key, key) for key in bigram)
    return display_forms


def _find_aliases(
    words: pl.Series,
    keys: pl.Series,
    statistics: TermStatistics,
    display_forms: dict[str, str],
    rules: KeyRules,
) -> dict[str, str]:
    """Map each further stem of a word, from another language, to the key of that word's column."""
    if rules.word_form != "stem" or len(rules.languages) == 1:
        return {}
    key_by_word = dict(zip(words.to_list(), keys.to_list(), strict=True))
    unselected_keys = sorted(set(statistics.frequencies["key"]) - set(key_by_word.values()))
    word_by_key = {key: display_forms.get(key, key) for key in unselected_keys}
    return {key: key_by_word[word] for key, word in word_by_key.items() if word in key_by_word}
