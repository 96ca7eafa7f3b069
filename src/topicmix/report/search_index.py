"""The page's search index: words, their alternative spellings, and their topics.

The page has no tokenizer. It matches these spellings in a query, longest first.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from markupsafe import Markup

from topicmix.analysis.analysis import Analysis
from topicmix.arrays import Array
from topicmix.report.budget import to_json
from topicmix.report.charts.style import N_TOP_WORDS
from topicmix.text.cleaning.cleaner import clean_documents
from topicmix.text.normalization import fold_variants
from topicmix.text.redaction import mask_text
from topicmix.text.vectorizer import get_vocabulary
from topicmix.topics.ranking import find_top_k

# A word matches the topics that have at least this fraction of its tokens, up to a maximum count.
_MIN_WORD_FRACTION = 0.05
_MAX_TOPICS_PER_WORD = 8
# A topic's `N_TOP_WORDS` also match it, unless their weight relative to its top word is below this.
_MIN_RELATIVE_WEIGHT = 0.01
_MAX_WORD_LENGTH = 60  # characters
# The number and length of the documents that are sampled for alternative spellings.
_MAX_SPELLING_DOCUMENTS, _MAX_SPELLING_TEXT_LENGTH = 2000, 2000
_FOLDABLE_CHARACTERS = [chr(code) for code in (*range(0xC0, 0x700), 0x200C, 0x200D)]


def make_index_builder(
    analysis: Analysis, word_probabilities: Array, rows: Array
) -> Callable[[int], Markup]:
    """Return a function that serializes an index of `max_words`: top words, then frequent ones.

    `word_probabilities` is (n_topics + n_dropped, n_words). `rows` are sampled for spellings.
    """
    topics, vocabulary = analysis.model.fitted_.topics, get_vocabulary(analysis.model.vectorizer_)
    # Dropped topics count in the totals, or their words would appear to belong to other topics.
    token_shares = (word_probabilities * topics.with_dropped.sizes[:, None]).astype(np.float32)
    word_totals = token_shares.sum(0)
    min_shares = np.minimum(_MIN_WORD_FRACTION * word_totals, token_shares.max(0))
    is_major_topic = token_shares >= np.maximum(min_shares, 1e-37)
    is_top_word = np.zeros(token_shares.shape, bool)
    for topic, shares in enumerate(token_shares[: len(topics)]):
        top_words = find_top_k(shares, N_TOP_WORDS)
        is_top_word[topic, top_words] = shares[top_words] > _MIN_RELATIVE_WEIGHT * shares.max()
    topic_ids, word_ids = np.nonzero((is_major_topic | is_top_word)[: len(topics)])
    thousandths = 1000 * token_shares[topic_ids, word_ids] / (word_totals[word_ids] + 1e-37)
    matches = pl.DataFrame(
        {
            "column": word_ids,
            "topic": topic_ids,
            "thousandths": np.ceil(thousandths - 0.5),
            "is_top_word": is_top_word[topic_ids, word_ids],
        }
    ).sort("column", -pl.col("thousandths"), "topic")
    rank = pl.int_range(pl.len()).over("column")
    matches = matches.filter(pl.col("is_top_word") | (rank < _MAX_TOPICS_PER_WORD))

    ranked_columns = find_top_k(word_totals + is_top_word.any(0), len(word_totals))
    ranked_columns = ranked_columns[_is_indexable(topics.vocabulary)[ranked_columns]]
    spellings = _collect_spellings(analysis, rows)
    folded_pairs = zip(_FOLDABLE_CHARACTERS, fold_variants(_FOLDABLE_CHARACTERS), strict=True)
    replacements = {character: folded for character, folded in folded_pairs if character != folded}

    def build_index(max_words: int) -> Markup:
        columns = ranked_columns[:max_words]
        positions = pl.DataFrame({"column": columns}).with_row_index("position")
        indexed_topics = positions.join(matches, "column", maintain_order="left_right")
        indexed_spellings = positions.join(spellings, "column", maintain_order="left_right")
        has_keys = vocabulary.rules.word_form != "word"
        index = {
            "words": topics.vocabulary.gather(columns).to_list(),
            "keys": vocabulary.columns.keys.gather(columns).to_list() if has_keys else None,
            "frequencies": np.ceil(1e6 * word_totals[columns]).astype(int).tolist(),
            "topicCounts": np.bincount(indexed_topics["position"], minlength=len(columns)).tolist(),
            "topicIds": indexed_topics["topic"].to_list(),
            "thousandths": indexed_topics["thousandths"].cast(int).to_list(),
            "spellings": indexed_spellings["spelling", "position"].rows(),
            "letters": replacements,
            "isComplete": len(columns) == len(ranked_columns),
        }
        return to_json(index)

    return build_index


def _collect_spellings(analysis: Analysis, rows: Array) -> pl.DataFrame:
    """Return (spelling, column) for aliases and sampled terms that differ from their word."""
    vocabulary = get_vocabulary(analysis.model.vectorizer_)
    column_by_key = vocabulary.column_by_key
    column_by_spelling = {alias: column_by_key[alias] for alias in vocabulary.columns.aliases}
    if vocabulary.rules.word_form != "word":
        documents = analysis.data.documents.take(rows[:: len(rows) // _MAX_SPELLING_DOCUMENTS + 1])
        if isinstance(documents, pl.Series) and documents.dtype == pl.String:
            documents = documents.str.head(_MAX_SPELLING_TEXT_LENGTH)
        _, keyed = vocabulary.compute_token_keys(clean_documents(documents, vocabulary.cleaner))
        for tokens, term_keys in keyed.terms_by_language:
            for term, key_id in zip(tokens.terms, term_keys.key_ids.tolist(), strict=True):
                if key_id >= 0 and term_keys.keys[key_id] in column_by_key:
                    column_by_spelling[term] = column_by_key[term_keys.keys[key_id]]
    schema = {"spelling": str, "column": int}
    table = pl.DataFrame(sorted(column_by_spelling.items()), schema, orient="row")
    is_variant = table["spelling"] != vocabulary.columns.words.gather(table["column"])
    return table.filter(is_variant & pl.Series(_is_indexable(table["spelling"])))


def _is_indexable(words: pl.Series) -> Array:
    """Flag the words within `_MAX_WORD_LENGTH` that masking leaves unchanged."""
    is_indexable = (words.str.len_chars() <= _MAX_WORD_LENGTH).to_numpy(writable=True)
    # Masking never changes an alphabetic word.
    indices = words.str.contains(r"[^\p{L}\p{M} ]").arg_true()
    is_unmasked = [mask_text(word) == word for word in words.gather(indices)]
    is_indexable[indices] &= np.array(is_unmasked, bool)
    return is_indexable
