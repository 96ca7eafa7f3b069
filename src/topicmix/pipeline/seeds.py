"""Conversion of the user's seed words and descriptions to an estimator's seed vectors."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.features.featurizer import FeatureInput, Featurizer
from topicmix.io.columns import format_names
from topicmix.kernels.matrices import compute_tfidf, normalize, to_dense
from topicmix.text.documents import to_string_series
from topicmix.text.vectorizer import Vectorizer

Seeds = Mapping[str, str | Sequence[str]]  # from a topic name to a description or a list of words

_MEAN_SUBTRACTION_FACTOR = 0.99  # below 1, so that a seed in every document keeps a direction
_SEED_WORD_WEIGHT = 0.3  # enough for a seed's words to rank first in its topic
# A document's cosine with a description is raised to this power, which downweights the many
# documents that share only its most frequent word.
_DESCRIPTION_COSINE_EXPONENT = 4

_log = logging.getLogger(__name__)


def check_seeds(seeds: object) -> None:
    """Raise `InputError` unless `seeds` maps names to descriptions or lists of words."""

    def is_seed(seed: object) -> bool:
        if isinstance(seed, str):
            return bool(seed.strip())
        return isinstance(seed, list | tuple | set) and all(isinstance(w, str) for w in seed)

    if not isinstance(seeds, Mapping):
        problem = f"got {type(seeds).__name__}"
    elif invalid_names := [name for name, seed in seeds.items() if not is_seed(seed)]:
        problem = f"but {invalid_names[0]!r:.80} has neither"
    else:
        return
    raise InputError(
        'seeds must map each name to a list of words or a description, as in {"space": ["orbit", '
        f'"rocket"], "Lost card": "My card was lost or stolen"}}, {problem}.'
    )


def build_seed_vectors(
    seeds: Seeds, data: FeatureInput, featurizer: Featurizer, features: Partitioned[Matrix]
) -> tuple[Array | None, dict[str, list[str]]]:
    """Convert seeds to vectors in the estimator's feature space.

    Return an array of shape (n_seeds, n_features), or None without seeds, and the out-of-vocabulary
    words of each seed that has any.
    """
    vectors: dict[str, Array] = {}
    missing_words: dict[str, list[str]] = {}
    descriptions = {name: seed for name, seed in seeds.items() if isinstance(seed, str)}
    if descriptions and not (featurizer.columns_are_words or featurizer.needs_embeddings):
        texts = to_string_series(list(descriptions.values()))
        vectors |= zip(descriptions, featurizer.transform_texts(texts, data.device), strict=True)
    word_seeds = {name: seed for name, seed in seeds.items() if name not in vectors}
    if word_seeds:
        indicators, missing_words = _build_word_indicators(word_seeds, data.vectorizer)
        is_description = np.array([isinstance(seed, str) for seed in word_seeds.values()])
        contrasts = _compute_contrasts(indicators, is_description, data, features)
        if featurizer.columns_are_words:
            contrasts += _SEED_WORD_WEIGHT * normalize(indicators)
        vectors |= zip(word_seeds, contrasts, strict=True)
    return (np.array([vectors[name] for name in seeds]) if seeds else None), missing_words


def get_seeded_names(seeds: Seeds, seeded_topics: Array, n_topics: int) -> list[str | None]:
    """Return each topic's seed name, or None. `seeded_topics` has the topic id of each seed."""
    names = dict(zip(seeded_topics.tolist(), seeds, strict=True))
    return [names.get(topic) for topic in range(n_topics)]


def _build_word_indicators(
    seeds: Seeds, vectorizer: Vectorizer
) -> tuple[Array, dict[str, list[str]]]:
    """Return 0/1 indicators of shape (n_seeds, n_words), and each seed's unknown words."""
    indicators, missing_words = np.zeros((len(seeds), len(vectorizer.words_))), {}
    for row, (name, seed) in zip(indicators, seeds.items(), strict=True):
        words = [seed] if isinstance(seed, str) else sorted(seed) if isinstance(seed, set) else seed
        # A vocabulary from token lists or counts may have words that the tokenizer never produces.
        text_counts = vectorizer.count(words).matrix
        token_counts = vectorizer.count([[word] for word in words]).matrix
        unknown_words = []
        for word, text_row, token_row in zip(words, text_counts, token_counts, strict=True):
            columns = text_row.indices if text_row.nnz else token_row.indices
            row[columns] = 1
            if not len(columns):
                unknown_words.append(word)
        if not row.any():
            raise InputError(
                f"None of the seed words of {name!r} is in the vocabulary: {format_names(words)}."
            )
        if unknown_words:
            missing_words[name] = unknown_words
            quoted = format_names(unknown_words)
            _log.warning("Seed words of %r that are not in the vocabulary: %s", name, quoted)
    return indicators, missing_words


def _compute_contrasts(
    indicators: Array, is_description: Array, data: FeatureInput, features: Partitioned[Matrix]
) -> Array:
    """Compute the direction from the mean document to the documents that use each seed's words."""
    # A word that several seeds share is divided among them.
    queries = normalize(indicators, "l1", axis=0)
    if is_description.any():
        queries[is_description] = normalize(queries[is_description] * data.frequencies.idf)
    tfidf = data.counts.map(compute_tfidf, data.frequencies.idf)
    exponents = np.where(is_description, _DESCRIPTION_COSINE_EXPONENT, 1)
    sums = sum_fields(tfidf.map(_compute_seed_sums, features, sp.csr_matrix(queries), exponents))
    average = _MEAN_SUBTRACTION_FACTOR * sums.total / len(features)
    return normalize(sums.by_seed / sums.seed_weights[:, None] - average)


class _SeedSums(NamedTuple):
    by_seed: Array  # (n_seeds, n_features), with documents weighted by their use of the seed words
    seed_weights: Array  # (n_seeds,), the sums of those weights
    total: Array  # (n_features,), over all documents


def _compute_seed_sums(
    tfidf: sp.csr_matrix, features: Matrix, queries: sp.csr_matrix, exponents: Array
) -> _SeedSums:
    features, seed_weights = normalize(features), normalize(tfidf) @ queries.T
    seed_weights.data **= exponents[seed_weights.indices]
    totals = (np.asarray(matrix.sum(0), float).ravel() for matrix in (seed_weights, features))
    return _SeedSums(to_dense(seed_weights.T @ features), *totals)
