"""The mapping from tokens to keys: stop words, stemming, lemmatization and phrases.

A key is what a column counts: a word, its stem or lemma, or a phrase.
"""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.errors import InputError, make_missing_extra_error
from topicmix.text.documents import Documents, is_text_series, to_string_series
from topicmix.text.languages import Language, LanguageIdentifier
from topicmix.text.normalization import (
    DOTLESS_I_LANGUAGES,
    find_variant_keys,
    fold_variants,
    normalize_turkish,
)
from topicmix.text.phrases import (
    DROPPED,
    Phrase,
    PhraseMatcher,
    assign_number_keys,
    merge_bigrams,
    merge_custom_phrases,
    remap_key_ids,
)
from topicmix.text.tokenizer import NON_WORD_MARKER, Tokenizer, Tokens, factorize_strings, tokenize

if TYPE_CHECKING:
    from Stemmer import Stemmer

WordForm = Literal["word", "stem", "lemma"]

_SIMPLEMMA_CODES = {"no": "nb", "hr": "hbs", "sr": "hbs"}
_GERMAN_INFINITIVE_SUFFIXES = ("en", "ern", "eln")


class KeyRules(NamedTuple):
    """The fitted rules that determine each token's key.

    - `languages` has the main language first.
    - `script_rules` enables `apply_script_rules` and `fold_variants`, for the built-in tokenizer.
    - `stop_words` apply in every language. `stop_stems` are their keys, with stems or lemmas.
    - `stop_phrases`, `bigrams` and `custom_phrases` (mapped to display forms) are key sequences.
    - `number_labels` are the words after which a number is counted.
    """

    languages: list[Language]
    word_form: WordForm
    script_rules: bool
    stop_words: list[str]
    stop_stems: list[str]
    stop_phrases: list[Phrase]
    custom_phrases: dict[Phrase, str]
    number_labels: list[str]
    bigrams: list[tuple[str, str]]

    @property
    def language_codes(self) -> list[str]:
        return [language.code for language in self.languages]

    def compute_keys(self, words: list[str], language: str) -> list[str]:
        """Return the key of each lower-case word, including stop words."""
        forms = compute_base_forms(words, self.word_form, language)
        return fold_variants(forms) if self.script_rules else forms


def compute_base_forms(words: list[str], form: WordForm, language: str) -> list[str]:
    """Return the stem or lemma of each word, or `words` if `language` does not support `form`."""
    if form == "stem":
        stemmer = _create_stemmer(language)
        return words if stemmer is None else stemmer.stemWords(words)
    if form == "lemma" and _has_lemmas(language):
        return _lemmatize_words(words, _SIMPLEMMA_CODES.get(language, language))
    return words


def check_word_form(form: WordForm, languages: Sequence[str]) -> None:
    """Raise `InputError` if `form` is "stem" or "lemma" and none of `languages` supports it."""
    codes = " or ".join(map(repr, languages))
    if form == "stem" and not any(map(_create_stemmer, languages)):
        raise InputError(f"stem=True, but there is no stemmer for the language {codes}.")
    if form == "lemma" and not any(map(_has_lemmas, languages)):
        raise InputError(f"lemmatize=True, but there are no lemmas for the language {codes}.")


def _create_stemmer(language: str) -> "Stemmer | None":
    from Stemmer import Stemmer

    try:
        # A stemmer is cheap to create, and not thread-safe. Distinct words need no cache.
        return Stemmer(language, 0)
    except KeyError:
        return None


def _lemmatize_words(words: list[str], code: str) -> list[str]:
    from simplemma import lemmatize

    lemmas = []
    for word in words:
        lemma = word and lemmatize(word, code)
        # Only its capital distinguishes the German noun "Haus" from a form of the verb "hausen".
        if code == "de" and lemma.endswith(_GERMAN_INFINITIVE_SUFFIXES):
            lemma = lemmatize(word.capitalize(), code)
        lemmas.append(lemma.lower())
    return lemmas


def _has_lemmas(language: str) -> bool:
    try:
        from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES
    except ImportError:
        raise make_missing_extra_error("Finding lemmas", "lemmas") from None
    return _SIMPLEMMA_CODES.get(language, language) in SUPPORTED_LANGUAGES


class TermKeys(NamedTuple):
    """The distinct keys of some terms, and each term's index in them, or -1 if it is not counted.

    With lemmatization, `lemmas` has the display form of each counted term.
    """

    keys: list[str]
    key_ids: Array
    lemmas: list[str] | None


class _TermKeyMapper:
    """An immutable mapper from single terms to keys, in one language."""

    def __init__(self, rules: KeyRules, language: Language) -> None:
        self._rules, self._code = rules, language.code
        self._stop_words = frozenset([*rules.stop_words, *language.stop_words])
        self._stop_stems = frozenset(rules.stop_stems)

    def map_terms(self, terms: list[str]) -> TermKeys:
        """Compute the key of each distinct term."""
        variants = find_variant_keys(terms) if self._rules.script_rules else {}
        stop_words, marker = self._stop_words, NON_WORD_MARKER
        if stop_variants := [term for term, key in variants.items() if key in stop_words]:
            stop_words = stop_words.union(stop_variants)
        # `is_word` is inlined, because it runs for every distinct term.
        is_counted = [
            term != "" and term[0] != marker and term.lower() not in stop_words for term in terms
        ]
        words, rows = list(compress(terms, is_counted)), np.array(is_counted, bool).nonzero()[0]
        key_ids = np.full(len(terms), -1, np.int32)
        if self._rules.word_form == "word":
            keys, key_ids[rows] = _merge_variants(words, variants)
            return TermKeys(keys, key_ids, None)

        if self._stop_stems:
            stems = self._rules.compute_keys([word.lower() for word in words], self._code)
            is_counted = [stem not in self._stop_stems for stem in stems]
            words, rows = list(compress(words, is_counted)), rows[np.array(is_counted, bool)]
        forms = compute_base_forms(words, self._rules.word_form, self._code)
        folded = fold_variants(forms) if self._rules.script_rules else forms
        keys, key_ids[rows] = factorize_strings(folded)
        return TermKeys(keys, key_ids, forms if self._rules.word_form == "lemma" else None)


def _merge_variants(words: list[str], variants: dict[str, str]) -> tuple[list[str], Array]:
    """Return the keys, and each word's index in them. Only words with variants are visited."""
    key_ids = np.arange(len(words))
    if not variants:
        return words, key_ids
    affected_words = {*variants, *variants.values()}
    affected_ids = compress(range(len(words)), map(affected_words.__contains__, words))
    id_by_key = {words[i]: i for i in affected_ids}
    keys = words.copy()  # A variant stays in the list, though no token may refer to it.
    for word, key in variants.items():
        if word in id_by_key:
            if key not in id_by_key:
                id_by_key[key] = len(keys)
                keys.append(key)
            key_ids[id_by_key[word]] = id_by_key[key]
    return keys, key_ids


class TokenKeys(NamedTuple):
    """The distinct keys of some documents, and each token's index in them.

    - `key_ids` is `DROPPED` for an uncounted token, and `CONTINUATION` in the rest of a phrase.
    - `document_languages` is None if the rules have one language.
    - `terms_by_language` has the tokens and term keys of each language that occurs.
    - `stop_phrases` has the custom stop phrases that occur, as 1-tuples where they are one token.
    """

    keys: list[str]
    key_ids: Array
    document_languages: Array | None
    terms_by_language: list[tuple[Tokens, TermKeys]]
    stop_phrases: set[Phrase]


class KeyMapper:
    """Applies `KeyRules` with precomputed lookup tables. It is immutable and thread-safe."""

    def __init__(self, rules: KeyRules) -> None:
        self.rules = rules
        self._identifier = LanguageIdentifier(rules.languages) if len(rules.languages) > 1 else None
        self._term_mappers = [_TermKeyMapper(rules, language) for language in rules.languages]
        self._is_turkish = np.isin(rules.language_codes, list(DOTLESS_I_LANGUAGES))
        self.has_turkish = rules.script_rules and bool(self._is_turkish.any())
        self._stop_words = frozenset(rules.stop_words)
        self._stop_phrase_matcher = PhraseMatcher(rules.stop_phrases)
        self._custom_phrase_matcher = PhraseMatcher(rules.custom_phrases)
        self._number_labels = frozenset(rules.number_labels)
        self._bigram_successors: dict[str, set[str]] = {}
        for first, second in rules.bigrams:
            self._bigram_successors.setdefault(first, set()).add(second)

    def __reduce__(self) -> tuple[type["KeyMapper"], tuple[KeyRules]]:
        return KeyMapper, (self.rules,)

    def tokenize(self, documents: Documents, tokenizer: Tokenizer) -> Tokens:
        """Tokenize each document by the rules of its language. Only Turkish ones differ."""
        if self._identifier is None:
            return tokenize(documents, tokenizer, self.rules.script_rules, self.has_turkish)
        tokens = tokenize(documents, tokenizer, self.rules.script_rules)
        if self.has_turkish and is_text_series(documents):
            # Tokens are in lower case, so the Turkish texts must be tokenized again.
            is_turkish = self._is_turkish[self._identifier.predict_languages(tokens)[0]]
            if is_turkish.any():
                pairs = zip(documents.to_list(), is_turkish, strict=True)
                texts = [normalize_turkish(text) if turkish else text for text, turkish in pairs]
                return tokenize(to_string_series(texts), tokenizer)
        return tokens

    def map_tokens(self, tokens: Tokens) -> TokenKeys:
        """Compute the key of each token."""
        token_keys = self.map_without_bigrams(tokens)
        bigrams = self._find_candidate_bigrams(token_keys.keys) if tokens.weights is None else []
        if not bigrams:
            return token_keys
        keys = token_keys.keys
        key_ids = merge_bigrams(tokens.indptr, token_keys.key_ids, np.array(bigrams), len(keys))
        bigram_keys = [f"{keys[first]} {keys[second]}" for first, second in bigrams]
        return _append_keys(token_keys._replace(key_ids=key_ids), bigram_keys)

    def map_without_bigrams(self, tokens: Tokens) -> TokenKeys:
        """Compute the key of each token, without merging learned bigrams."""
        if self._identifier is None:
            return self._map_in_language(tokens, 0)
        document_languages, token_languages = self._identifier.predict_languages(tokens)
        languages = np.flatnonzero(np.bincount(token_languages, minlength=1)).tolist() or [0]
        if len(languages) == 1:
            token_keys = self._map_in_language(tokens, languages[0])
            return token_keys._replace(document_languages=document_languages)
        combined = TokenKeys([], np.empty(len(tokens.ids), np.int32), document_languages, [], set())
        for language in languages:
            positions = np.flatnonzero(token_languages == language)
            language_keys = self._map_in_language(_select_tokens(tokens, positions), language)
            id_map = len(combined.keys) + np.arange(len(language_keys.keys), dtype=np.int32)
            combined.key_ids[positions] = remap_key_ids(language_keys.key_ids, id_map)
            combined.keys.extend(language_keys.keys)
            combined.terms_by_language.extend(language_keys.terms_by_language)
            combined.stop_phrases.update(language_keys.stop_phrases)
        return _append_keys(combined._replace(keys=[]), combined.keys)

    def _map_in_language(self, tokens: Tokens, language: int) -> TokenKeys:
        rules, terms, labels = self.rules, tokens.terms.to_list(), self._number_labels
        term_keys = self._term_mappers[language].map_terms(terms)
        key_ids = term_keys.key_ids.take(tokens.ids)
        token_keys = TokenKeys(term_keys.keys, key_ids, None, [(tokens, term_keys)], set())
        if rules.stop_phrases or rules.custom_phrases:
            token_keys = self._apply_phrases(token_keys, terms, rules.language_codes[language])
        if tokens.weights is None and not labels.isdisjoint(terms):
            key_ids, n_keys = token_keys.key_ids, len(token_keys.keys)
            if number_keys := assign_number_keys(tokens, terms, labels, key_ids, n_keys):
                return _append_keys(token_keys, number_keys)
        return token_keys

    def _apply_phrases(self, token_keys: TokenKeys, terms: list[str], language: str) -> TokenKeys:
        """Drop the stop phrases, then merge the custom phrases among the remaining tokens."""
        [(tokens, term_keys)] = token_keys.terms_by_language
        lowered = [term.lower() for term in terms]
        token_keys.stop_phrases.update((word,) for word in self._stop_words.intersection(lowered))
        if tokens.weights is not None:
            return token_keys
        forms = self.rules.compute_keys(lowered, language)
        is_blocked = np.zeros(len(tokens.ids), bool)
        for phrase, starts in self._stop_phrase_matcher.find_matches(tokens, forms):
            token_keys.stop_phrases.add(phrase)
            is_blocked[starts[:, None] + np.arange(len(phrase))] = True
        token_keys.key_ids[is_blocked] = DROPPED
        # Dropped tokens get weight 0, so that they do not affect a key's display form.
        token_keys.terms_by_language[0] = tokens._replace(weights=~is_blocked), term_keys
        matches = list(self._custom_phrase_matcher.find_matches(tokens, forms))
        if not matches:
            return token_keys
        merge_custom_phrases(matches, is_blocked, token_keys.key_ids, len(token_keys.keys))
        phrase_keys = [self.rules.custom_phrases[match.phrase] for match in matches]
        return _append_keys(token_keys, phrase_keys)

    def _find_candidate_bigrams(self, keys: list[str]) -> list[tuple[int, int]]:
        """Return the key ids of each learned bigram whose two keys are both in `keys`."""
        if not self._bigram_successors:
            return []
        id_by_key = {key: key_id for key_id, key in enumerate(keys)}
        key_set = set(keys)
        return [
            (id_by_key[first], id_by_key[second])
            for first in keys
            if first in self._bigram_successors
            for second in sorted(self._bigram_successors[first] & key_set)
        ]


def _append_keys(token_keys: TokenKeys, new_keys: list[str]) -> TokenKeys:
    """Append `new_keys`, to which `token_keys.key_ids` already refers, and merge duplicate keys."""
    keys, key_ids = token_keys.keys + new_keys, token_keys.key_ids
    distinct_new_keys = set(new_keys)
    if len(distinct_new_keys) < len(new_keys) or not distinct_new_keys.isdisjoint(token_keys.keys):
        keys, id_map = factorize_strings(keys)
        key_ids = remap_key_ids(key_ids, id_map)
    return token_keys._replace(keys=keys, key_ids=key_ids)


def _select_tokens(tokens: Tokens, positions: Array) -> Tokens:
    """Return the same documents with only the tokens at `positions`, and only their terms."""
    ids = tokens.ids.take(positions)
    is_used = np.zeros(len(tokens.terms), bool)
    is_used[ids] = True
    return Tokens(
        to_string_series(list(compress(tokens.terms.to_list(), is_used.tolist()))),
        positions.searchsorted(tokens.indptr),
        (is_used.cumsum(dtype=np.int32) - 1).take(ids),
        None if tokens.weights is None else tokens.weights.take(positions),
    )
