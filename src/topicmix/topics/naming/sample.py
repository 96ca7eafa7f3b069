"""The bounded text sample that phrases are extracted from, and its tokenization.

Unlike the vectorizer's tokens, these keep stop words and case, and each term has a `TokenRole`.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl
import regex

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.cpu.tokenizer import split_chunks
from topicmix.text.cleaning.cleaner import Cleaner
from topicmix.text.documents import Counts, Documents, to_string_series
from topicmix.text.keys import compute_base_forms
from topicmix.text.markup import strip_markup_to_utf8
from topicmix.text.normalization import UNSPACED_SCRIPT_PATTERN, normalize_text
from topicmix.text.stop_words import get_stop_words
from topicmix.text.vectorizer import Vectorizer, get_custom_stop_words

MIN_PHRASE_DOCUMENTS = 5  # A rarer phrase may be private, and the model file is shared.

_DOCUMENTS_PER_TOPIC = 100  # A phrase of one document in ten then reaches `MIN_PHRASE_DOCUMENTS`.
_MAX_DOCUMENTS = 30_000
_MAX_CHARACTERS = 2_000_000
_UNSPACED_LANGUAGES = {"ja", "zh", "th", "lo", "km", "my"}
_UNSPACED_CHARACTER_COST = 8  # Their characters are more informative, and slower to segment.
_DUPLICATE_PREFIX_CHARACTERS = 200  # Texts with the same prefix count as duplicates.
_WINDOW_CHARACTERS = 500  # A long document is sampled in windows of about this length.

_CLAUSE_STARTERS = "i we you he she they it it's but because if that which who when where what why"
_URL_FRAGMENTS = "http https www mailto com org edu gov".split()
_JOINER_PATTERN = re.compile("['&+#-]")
# Possessives, and final hiragana, which is a verb's stem or ending and seldom a noun.
_CONNECTOR_SUFFIX_PATTERN = re.compile("(?:'s|的|[ぁ-ゖ])$")

_OPENING_PUNCTUATION = "\"'([{“‘„«¿¡*"
_CLOSING_PUNCTUATION = "\"')]}”’“»*.,;:!?…"
# No address, link, handle or long number has this form.
_WORD_PATTERN = regex.compile(
    r"\d?\p{L}[\p{L}\p{M}]{0,29}(?:['’&-][\p{L}\p{M}]{1,20}){0,2}(?:\d{1,2}|\+\+|#)?"
)
_UNSPACED_PATTERN = rf"[{UNSPACED_SCRIPT_PATTERN[1:-1]}ー]"
_UNSPACED_RUN_PATTERN = regex.compile(rf"({_UNSPACED_PATTERN}[{_UNSPACED_PATTERN[1:-1]}\p{{M}}]*+)")
_IBAN_PREFIX_PATTERN = r"^[a-z]{2}\d\d$"
_DOMAIN_SUFFIXES = "com org net edu gov co io ac uk de fr".split()
_WORDS_BEFORE_DOT = 5  # as in "jo dot bloggs at example dot com"


class TokenRole(IntEnum):
    """The positions that a term may take in a phrase. Roles below `KEYWORD` are in no phrase."""

    NONE = 0  # a number, an address, a rare word, or one that begins a clause
    OTHER = 1  # a word that is among no topic's top words
    QUESTION = 2  # "how", without which the "long" of "how long" means something else
    KEYWORD = 3  # a top word of some topic, which is valid in any position
    CONNECTOR = 4  # a stop word, which is valid only between other words
    PARTICLE = 5  # It can also come last, as in "top up".
    NEGATION = 6  # It can also come first, as in "not working".
    TRAILING_NEGATION = 7  # It can also come last, as in "Karte funktioniert nicht".


_FIXED_ROLES = {
    "en": {
        TokenRole.NONE: _CLAUSE_STARTERS,
        TokenRole.QUESTION: "how",
        TokenRole.CONNECTOR: "a",
        TokenRole.PARTICLE: "up out off down",
        TokenRole.NEGATION: "not no never cannot without cant dont doesnt didnt isnt wasnt arent "
        "wont hasnt havent",
    },
    "de": {
        TokenRole.NEGATION: "kein keine keinen keinem keiner nie ohne",
        TokenRole.TRAILING_NEGATION: "nicht",
    },
    "es": {TokenRole.NEGATION: "no nunca sin"},
    "fr": {TokenRole.NEGATION: "ne sans aucun aucune", TokenRole.TRAILING_NEGATION: "pas jamais"},
    "it": {TokenRole.NEGATION: "non mai senza"},
    "nl": {TokenRole.NEGATION: "geen nooit zonder", TokenRole.TRAILING_NEGATION: "niet"},
    "pt": {TokenRole.NEGATION: "não nunca sem"},
    "ru": {TokenRole.NEGATION: "не нет без"},
    "zh": {TokenRole.NEGATION: "不 没 没有 未 无法 不能"},
}


class TextSample(NamedTuple):
    """Distinct documents, or windows of long ones, and the largest topic of each."""

    texts: list[str]
    topics: Array


class TokenizedSample(NamedTuple):
    """The concatenated tokens of a sample.

    Per token: `terms` (case-insensitive ids), `spelling_ids` (into `spellings`, with
    sentence-initial capitals undone), `documents`, and `is_joined_to_next` (no punctuation or text
    boundary follows). Per term: `roles`, and `stems` (a keyword's stem id, or -1).
    """

    terms: Array
    spelling_ids: Array
    documents: Array
    is_joined_to_next: Array
    spellings: list[str]
    roles: Array
    stems: Array

    def format_phrase(self, start: int, length: int) -> str:
        """Join `length` tokens from `start`, with spaces only where their script uses them."""
        spelling_ids = self.spelling_ids[start : start + length].tolist()
        text, *other_words = (self.spellings[i] for i in spelling_ids)
        for word in other_words:
            boundary = text[-1] + word[0]
            is_unspaced = not boundary.isascii() and _UNSPACED_RUN_PATTERN.search(boundary)
            text += word if is_unspaced else f" {word}"
        return text


def draw_text_sample(
    documents: Partitioned[Documents],
    rows: Array,
    proportions: Array,
    language: str,
    cleaner: Cleaner | None = None,
) -> TextSample:
    """Sample about equally many of the ascending `rows` per topic, so that small topics get names.

    `proportions` has shape (len(rows), n_topics). The result is independent of the partitions, and
    empty for `Counts`.
    """
    topics = proportions.argmax(1)
    # High proportions are preferred, but the highest alone would cover only part of a topic.
    noise = np.random.default_rng(0).random(len(rows))
    priority = proportions[np.arange(len(rows)), topics] * noise
    order = np.lexsort((-priority, topics))
    rank_in_topic = np.arange(len(order)) - np.searchsorted(topics[order], topics[order])
    per_topic = min(_DOCUMENTS_PER_TOPIC, _MAX_DOCUMENTS // proportions.shape[1])
    selected = np.sort(order[rank_in_topic < per_topic])

    max_length = _MAX_CHARACTERS // max(len(selected), 1)
    if language in _UNSPACED_LANGUAGES:
        min_length = min(max_length, _WINDOW_CHARACTERS // 4)
        max_length = max(max_length // _UNSPACED_CHARACTER_COST, min_length)
    row_ranges = documents.get_row_ranges()
    partition_texts = documents.map(_read_rows, row_ranges, rows[selected], max_length, cleaner)
    texts = [text for partition in partition_texts.collect() for text in partition]

    # Duplicates count once, or one repeated document could reach `MIN_PHRASE_DOCUMENTS`.
    first_indices: dict[str, int] = {}
    for index, text in enumerate(texts):
        prefix = " ".join(text[:_DUPLICATE_PREFIX_CHARACTERS].lower().split())
        first_indices.setdefault(prefix, index)
    unique_indices = list(first_indices.values())
    return TextSample([texts[index] for index in unique_indices], topics[selected[unique_indices]])


def tokenize_sample(
    texts: list[str], vectorizer: Vectorizer, keyword_ids: dict[str, int]
) -> TokenizedSample:
    """Tokenize `texts` and assign roles. `keyword_ids` has the stems that names may use."""
    column = _remove_stop_phrases(to_string_series(texts), vectorizer)
    column = _insert_word_boundaries(column)
    indptr, chunk_ids, distinct = split_chunks(*strip_markup_to_utf8(column))
    chunks = pl.Series(distinct.tobytes().decode().split("\n")[:-1], dtype=pl.String)
    left_stripped = chunks.str.strip_chars_start(_OPENING_PUNCTUATION)
    stripped = left_stripped.str.strip_chars_end(_CLOSING_PUNCTUATION)
    has_no_prefix = (left_stripped.str.len_bytes() == chunks.str.len_bytes()).to_numpy()
    has_no_suffix = (stripped.str.len_bytes() == left_stripped.str.len_bytes()).to_numpy()
    spellings, spelling_of_chunk = _factorize(stripped)
    words, term_of_spelling = _factorize(spellings.str.to_lowercase().str.replace("’", "'"))

    spelling_ids = spelling_of_chunk[chunk_ids]
    terms = term_of_spelling[spelling_ids]
    documents = np.repeat(np.arange(len(texts)), np.diff(indptr))
    is_joined_to_next = np.zeros(len(terms), bool)
    is_joined_to_next[:-1] = has_no_suffix[chunk_ids[:-1]] & has_no_prefix[chunk_ids[1:]]
    is_joined_to_next[:-1] &= documents[:-1] == documents[1:]

    # Capitalization after punctuation is uninformative, so use the term's usual spelling there.
    is_first = ~np.roll(is_joined_to_next, 1)
    spelling_counts = np.bincount(spelling_ids[~is_first], minlength=len(spellings))
    modal_spellings = find_argmax_by_group(term_of_spelling, spelling_counts)[terms[is_first]]
    is_attested = spelling_counts[modal_spellings] > 0
    spelling_ids[is_first] = np.where(is_attested, modal_spellings, spelling_ids[is_first])

    frequent = np.flatnonzero(np.bincount(terms, minlength=len(words)) >= MIN_PHRASE_DOCUMENTS)
    frequent_words = words.gather(frequent)
    # Polars is slow to compile `_WORD_PATTERN`.
    matches = [bool(_WORD_PATTERN.fullmatch(word)) for word in frequent_words.to_list()]
    is_word = pl.Series(matches, dtype=pl.Boolean)
    is_word &= ~frequent_words.str.contains(_IBAN_PREFIX_PATTERN)
    frequent, lowercase = frequent[is_word.to_numpy()], frequent_words.filter(is_word).to_list()
    roles, stems = np.zeros(len(words) + 1, np.int8), np.full(len(words) + 1, -1)
    roles[frequent], stems[frequent] = _assign_roles(lowercase, vectorizer, keyword_ids)

    # The words of a spelled-out address become the extra term, whose role is `NONE`.
    is_domain_suffix = words.is_in(_DOMAIN_SUFFIXES).to_numpy()[terms[1:]]
    for dot in np.flatnonzero((words == "dot").to_numpy()[terms[:-1]] & is_domain_suffix):
        terms[max(dot - _WORDS_BEFORE_DOT, 0) : dot + 2] = len(words)
    return TokenizedSample(
        terms, spelling_ids, documents, is_joined_to_next, spellings.to_list(), roles, stems
    )


def stem_words(words: list[str], language: str) -> list[str]:
    """Stem lowercase `words`, or return them unchanged if `language` has no stemmer."""
    with suppress(InputError):
        return compute_base_forms(words, "stem", language)
    return words


def find_argmax_by_group(groups: Array, counts: Array) -> Array:
    """Return the index of each group's last largest integer count. Group ids must have no gaps."""
    max_keys = np.zeros(groups.max(initial=-1) + 1, np.int64)
    np.maximum.at(max_keys, groups, counts * len(groups) + np.arange(len(groups)))
    return max_keys % max(len(groups), 1)


def _read_rows(
    documents: Documents, row_range: range, rows: Array, max_length: int, cleaner: Cleaner | None
) -> list[str]:
    """Return a partition's cleaned texts among `rows`, of at most about `max_length` characters."""
    if isinstance(documents, Counts):
        return []
    is_in_partition = (rows >= row_range.start) & (rows < row_range.stop)
    selected = documents.gather(rows[is_in_partition] - row_range.start)
    if selected.dtype == pl.String:
        texts = selected if cleaner is None else cleaner.clean(selected).texts
    else:
        texts = selected.list.join(" ")
    return [_extract_windows(text, max_length) for text in texts.to_list()]


def _extract_windows(text: str, max_length: int) -> str:
    """Shorten `text` to evenly spaced windows, joined by "|" to invalidate any split word."""
    if len(text) <= max_length:
        return text
    n_windows = max(max_length // _WINDOW_CHARACTERS, 1)
    size = max_length // n_windows
    # The windows are centered, since a text's ends have greetings, infoboxes and references.
    starts = (int((len(text) - size) * (window + 0.5) / n_windows) for window in range(n_windows))
    return "|".join(["", *(text[start : start + size] for start in starts), ""])


def _assign_roles(
    terms: list[str], vectorizer: Vectorizer, keyword_ids: dict[str, int]
) -> tuple[list[TokenRole], list[int]]:
    """Return each lowercase term's role, and its stem's id in `keyword_ids` or -1."""
    language = vectorizer.language_
    connectors = set(get_stop_words(language))
    words_by_role = _FIXED_ROLES.get(language, {})
    fixed_roles = {word: role for role, words in words_by_role.items() for word in words.split()}
    fixed_roles |= dict.fromkeys(_URL_FRAGMENTS, TokenRole.NONE)
    # Custom stop words may be personal names, so they are in no phrase.
    excluded = set(vectorizer.stop_words_) - connectors - set(get_stop_words("en"))
    excluded |= {normalize_text(word) for word in vectorizer.extra_stop_words}
    words = [normalize_text(term) for term in terms]
    heads = [word if word.isalpha() else _get_head_word(word, connectors) for word in words]

    roles, stem_ids = [], []
    for word, stem in zip(words, stem_words(heads, language), strict=True):
        parts = [word] if word.isalpha() else [word, *_JOINER_PATTERN.split(word)]
        if not excluded.isdisjoint(parts):
            role = TokenRole.NONE
        elif word in fixed_roles:
            role = fixed_roles[word]
        elif word.endswith("n't"):
            role = TokenRole.NEGATION
        elif word.endswith(("ない", "ません")):
            role = TokenRole.TRAILING_NEGATION
        elif word in connectors or _CONNECTOR_SUFFIX_PATTERN.search(word):
            role = TokenRole.CONNECTOR
        else:
            role = TokenRole.KEYWORD if stem in keyword_ids else TokenRole.OTHER
        roles.append(role)
        stem_ids.append(keyword_ids[stem] if role == TokenRole.KEYWORD else -1)
    return roles, stem_ids


def _get_head_word(word: str, connectors: Collection[str]) -> str:
    """Return the longest part of a word such as "top-up" or "l'argent" that is not a stop word."""
    parts = [part for part in _JOINER_PATTERN.split(word) if part not in connectors]
    return max(parts, key=len, default="")


def _factorize(values: pl.Series) -> tuple[pl.Series, Array]:
    distinct = values.unique(maintain_order=True)
    return distinct, values.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int32)


def _remove_stop_phrases(texts: pl.Series, vectorizer: Vectorizer) -> pl.Series:
    """Remove custom stop phrases, whose words may be in the vocabulary but must not form a name."""
    stop_entries = get_custom_stop_words(vectorizer)
    phrases = [" ".join(entry.split()) for entry in stop_entries if len(entry.split()) > 1]
    return texts.str.replace_many(phrases, ["|"], ascii_case_insensitive=True) if phrases else texts


def _insert_word_boundaries(texts: pl.Series) -> pl.Series:
    """Segment unspaced scripts into words, and put a period between paragraphs."""
    column = texts.str.replace_all("\n\n", " . ", literal=True)
    rows = np.flatnonzero(column.str.contains(_UNSPACED_PATTERN).to_numpy())
    if not len(rows):
        return column
    # Remove addresses, whose segments would become words. In these scripts a space ends a phrase.
    unspaced = column.gather(rows).str.replace_all(r"[\w.-]*[@＠][\w.-]*|\w+://\S*", " . ")
    unspaced = unspaced.str.replace_all(
        rf"({_UNSPACED_PATTERN})\s|\s({_UNSPACED_PATTERN})", "${1} . ${2}"
    )
    unspaced = unspaced.str.replace_all("[。、「」『』（）【】！？，：；]", " . ")
    return column.scatter(rows, [_segment_unspaced_text(text) for text in unspaced])


def _segment_unspaced_text(text: str) -> str:
    from icu4py.breakers import WordBreaker

    parts = _UNSPACED_RUN_PATTERN.split(text)
    if runs := parts[1::2]:  # A `WordBreaker` is slow to create, so one segments all the runs.
        parts[1::2] = " ".join(WordBreaker("\n".join(runs), "")).split("\n")
    return " ".join(parts)
