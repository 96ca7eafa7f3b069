"""The fit and update of a vocabulary: learn the key rules, count keys, and select columns."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.text.cleaning.cleaner import Cleaner
from topicmix.text.documents import Counts, Documents, is_text_series
from topicmix.text.keys import KeyMapper, KeyRules, WordForm, check_word_form
from topicmix.text.language_detection import add_new_languages, learn_languages
from topicmix.text.normalization import (
    DOTLESS_I_LANGUAGES,
    fold_variants,
    normalize_text,
    normalize_turkish,
)
from topicmix.text.phrases import Phrase, learn_bigrams
from topicmix.text.redaction import IDENTIFIER_PATTERN
from topicmix.text.stop_words import get_number_labels, tokenize_entries
from topicmix.text.tokenizer import Tokenizer, Tokens, is_word, tokenize
from topicmix.text.vocabulary import Vocabulary, VocabularySettings, WordCounts, to_word_counts
from topicmix.text.vocabulary_selection import (
    KeyCounts,
    TermStatistics,
    compute_auto_min_df,
    compute_term_statistics,
    count_keys,
    drop_identifiers,
    extend_columns,
    merge_term_statistics,
    select_columns,
)

_BIGRAM_SAMPLE_TOKENS = 10_000_000  # bounds the memory for learning bigrams
_MIN_BIGRAM_COUNT = 5  # A rarer pair can reach a high NPMI at random.
_MIN_DETECTION_TOKENS = 500  # The language of a smaller batch is too often misdetected.
_MAX_ITEMS_IN_WARNING = 10

_log = logging.getLogger(__name__)

_Spellings = dict[str, set[Phrase]]  # the token sequences that each custom entry matches


class RuleOptions(NamedTuple):
    """The settings from which a fit builds its `KeyRules`. Empty `languages` are detected."""

    languages: list[str]
    word_form: WordForm
    custom_stop_words: list[str]
    custom_phrases: list[str]


def learn_vocabulary(
    documents: Partitioned[Documents],
    settings: VocabularySettings,
    options: RuleOptions,
    cleaner: Cleaner | None,
) -> tuple[Vocabulary, Partitioned[WordCounts]]:
    """Learn a vocabulary from documents that `cleaner` has cleaned. Also return their counts."""
    empty_partition = documents.take_empty()
    if (settings.phrases or options.custom_phrases) and isinstance(empty_partition, Counts):
        raise InputError("phrases and extra_phrases need the words in order, got Counts.")
    is_text_input = is_text_series(empty_partition)
    tokens = documents.map(tokenize, settings.tokenizer).persist()
    rules, stop_spellings = _build_key_rules(tokens, settings, options, is_text_input)
    rules, key_counts, statistics = _count_corpus_keys(documents, tokens, settings, rules)
    del tokens  # Free their memory for the selection of columns.
    vocabulary = Vocabulary(settings, rules, select_columns(statistics, settings, rules), cleaner)
    _warn_unmatched_phrases(vocabulary, stop_spellings, statistics.stop_phrases)
    return vocabulary, key_counts.map(_convert_key_counts, vocabulary)


def extend_vocabulary(
    documents: Partitioned[Documents], previous: Vocabulary, cleaner: Cleaner | None
) -> tuple[Vocabulary, Partitioned[WordCounts]]:
    """Return `previous` extended with a cleaned batch's words, and the batch's word counts."""
    settings, rules = previous.settings, previous.rules
    tokens = documents.map(tokenize, settings.tokenizer, rules.script_rules).persist()
    if settings.detect_languages:
        rules = _update_languages(rules, tokens, settings.use_stop_lists)
    rules, key_counts, statistics = _count_corpus_keys(documents, tokens, settings, rules)
    del tokens  # Free their memory for the selection of columns.
    columns = extend_columns(previous.columns, statistics, settings, rules)
    vocabulary = Vocabulary(settings, rules, columns, cleaner)
    return vocabulary, key_counts.map(_convert_key_counts, vocabulary)


def _count_corpus_keys(
    documents: Partitioned[Documents],
    tokens: Partitioned[Tokens],
    settings: VocabularySettings,
    rules: KeyRules,
) -> tuple[KeyRules, Partitioned[KeyCounts], TermStatistics]:
    """Learn bigrams if `settings.phrases` is set, then count every key."""
    key_mapper = KeyMapper(rules)
    if key_mapper.has_turkish:
        tokens = documents.map(_retokenize, key_mapper, settings.tokenizer).persist()
    if settings.phrases and not isinstance(documents.take_empty(), Counts):
        rules = _add_learned_bigrams(rules, tokens)
        key_mapper = KeyMapper(rules)
    key_counts = tokens.map(count_keys, key_mapper).persist()
    statistics = key_counts.map(compute_term_statistics).reduce(merge_term_statistics)
    return rules, key_counts, drop_identifiers(statistics, rules)


def _retokenize(documents: Documents, key_mapper: KeyMapper, tokenizer: Tokenizer) -> Tokens:
    return key_mapper.tokenize(documents, tokenizer)


def _convert_key_counts(partition: KeyCounts, vocabulary: Vocabulary) -> WordCounts:
    return to_word_counts(partition.counts, partition.keys.to_list(), vocabulary)


def _build_key_rules(
    tokens: Partitioned[Tokens],
    settings: VocabularySettings,
    options: RuleOptions,
    is_text_input: bool,
) -> tuple[KeyRules, _Spellings]:
    """Build a fit's rules, without bigrams. Also return the spellings of custom stop entries."""
    languages = learn_languages(tokens, options.languages, settings.use_stop_lists)
    script_rules = is_text_input and settings.tokenizer is None
    labels = get_number_labels() if script_rules else []
    rules = KeyRules(languages, options.word_form, script_rules, [], [], [], {}, labels, [])
    check_word_form(rules.word_form, rules.language_codes)

    stop_spellings = _compute_spellings(options.custom_stop_words, settings, rules, is_text_input)
    spellings = set().union(*stop_spellings.values())
    words = [spelling[0] for spelling in spellings if len(spelling) == 1 and is_word(spelling[0])]
    stemmed_words = [] if rules.word_form == "word" else [(word,) for word in words]
    stop_phrases = [spelling for spelling in spellings if len(spelling) > 1]
    custom_phrases: dict[Phrase, str] = {}
    phrase_spellings = _compute_spellings(options.custom_phrases, settings, rules, is_text_input)
    for entry, spelling in phrase_spellings.items():
        for phrase in sorted(_to_key_sequences(spelling, rules)):
            custom_phrases.setdefault(phrase, normalize_text(entry))
    rules = rules._replace(
        stop_words=sorted({*words, *(fold_variants(words) if script_rules else [])}),
        stop_stems=sorted(stem for (stem,) in _to_key_sequences(stemmed_words, rules)),
        stop_phrases=sorted(_to_key_sequences(stop_phrases, rules)),
        custom_phrases=custom_phrases,
    )
    return rules, stop_spellings


def _update_languages(
    rules: KeyRules, tokens: Partitioned[Tokens], use_stop_lists: bool
) -> KeyRules:
    """Add an update's new languages to `rules`, so that their function words do not form topics."""
    if tokens.map(_count_tokens).reduce(sum) < _MIN_DETECTION_TOKENS:
        return rules
    updated = rules._replace(languages=add_new_languages(rules.languages, tokens, use_stop_lists))
    if new_codes := updated.language_codes[len(rules.language_codes) :]:
        _log.warning(
            "Some new documents seem to be in %s, and the model was in %s. It now has them all.",
            _format_quoted_list(new_codes),
            _format_quoted_list(rules.language_codes),
        )
    return updated


def _add_learned_bigrams(rules: KeyRules, tokens: Partitioned[Tokens]) -> KeyRules:
    """Add the bigrams that are learned from a sample of `tokens` to `rules`."""
    stride = 1 + sum(tokens.map(_count_tokens)) // _BIGRAM_SAMPLE_TOKENS
    sample = tokens.map(_sample_every_nth, tokens.get_row_ranges(), stride).to_memory()
    token_keys = KeyMapper(rules).map_without_bigrams(sample)
    min_count = max(_MIN_BIGRAM_COUNT, 2 * compute_auto_min_df(len(sample.indptr) - 1))
    # Custom phrases, labeled numbers and identifiers cannot be part of a bigram.
    words = set().union(*(term_keys.keys for _, term_keys in token_keys.terms_by_language))
    if rules.script_rules:
        words = {word for word in words if not IDENTIFIER_PATTERN.search(word)}
    bigram_ids = learn_bigrams(sample.indptr, token_keys.key_ids, min_count).tolist()
    bigrams = [(token_keys.keys[first], token_keys.keys[second]) for first, second in bigram_ids]
    return rules._replace(bigrams=sorted({*rules.bigrams, *filter(words.issuperset, bigrams)}))


def _count_tokens(tokens: Tokens) -> int:
    return len(tokens.ids)


def _sample_every_nth(tokens: Tokens, rows: range, stride: int) -> Tokens:
    """Keep the documents whose corpus row in `rows` is a multiple of `stride`, and their terms."""
    if stride == 1:
        return tokens
    lengths, is_sampled = np.diff(tokens.indptr), np.array(rows) % stride == 0
    used_term_ids, ids = np.unique(tokens.ids[is_sampled.repeat(lengths)], return_inverse=True)
    return Tokens(tokens.terms.gather(used_term_ids), np.r_[0, np.cumsum(lengths[is_sampled])], ids)


def _warn_unmatched_phrases(
    vocabulary: Vocabulary, stop_spellings: _Spellings, matched_stop_phrases: set[Phrase]
) -> None:
    """Log a warning for the custom phrases and stop phrases that occur in no document."""
    rules = vocabulary.rules
    unmatched = [
        entry
        for entry, spellings in stop_spellings.items()
        if " " in entry
        and matched_stop_phrases.isdisjoint(spellings | _to_key_sequences(spellings, rules))
    ]
    if unmatched:  # Each may be a list of words that lacks separators.
        _log.warning(
            "Stop phrases that occur in no document: %s. An entry of several words removes only "
            "that sequence. To remove each word, give each as an entry: in a file, on a line of "
            "its own or between commas.",
            _format_quoted_list(unmatched),
        )
    if unmatched := sorted(set(rules.custom_phrases.values()).difference(vocabulary.column_by_key)):
        _log.warning("Phrases that occur in no document: %s.", _format_quoted_list(unmatched))


def _compute_spellings(
    entries: list[str], settings: VocabularySettings, rules: KeyRules, is_text_input: bool
) -> _Spellings:
    spellings = tokenize_entries(entries, settings.tokenizer, is_text_input)
    if rules.script_rules and DOTLESS_I_LANGUAGES.intersection(rules.language_codes):
        turkish_spellings = tokenize_entries(map(normalize_turkish, spellings), None, is_text_input)
        for entry, sequences in spellings.items():
            sequences.update(turkish_spellings.get(normalize_turkish(entry), ()))
    return spellings


def _to_key_sequences(phrases: Iterable[Phrase], rules: KeyRules) -> set[Phrase]:
    """Convert token sequences to key sequences, in each of the rules' languages."""
    return {
        tuple(rules.compute_keys(list(phrase), code))
        for phrase in phrases
        for code in rules.language_codes
    }


def _format_quoted_list(names: list[str]) -> str:
    formatted = ", ".join(map(repr, names[:_MAX_ITEMS_IN_WARNING]))
    if len(names) > _MAX_ITEMS_IN_WARNING:
        formatted += f" and {len(names) - _MAX_ITEMS_IN_WARNING:,} more"
    return formatted
