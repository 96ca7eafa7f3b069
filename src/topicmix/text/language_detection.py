"""Detection of a corpus's languages from sampled excerpts, and estimation of feature scores.

py3langid is slow on many texts, and unreliable on short or mixed ones. So excerpts are first
grouped by their function words, and it then classifies each group.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.text.languages import (
    ASCII_SCRIPT,
    SCORE_PER_NAT,
    Language,
    LanguageIdentifier,
    get_distinctive_letter,
    get_script,
    to_feature_words,
)
from topicmix.text.redaction import IDENTIFIER_PATTERN
from topicmix.text.stop_words import (
    get_false_friends,
    get_function_words,
    get_stop_words,
    get_supported_languages,
)
from topicmix.text.tokenizer import Tokens, factorize_strings, lookup_indices

_EXCERPT_TOKENS = 30  # about 1.5 sentences, which nearly always contain function words
_DETECTION_SAMPLE_SIZE = 600  # A language with 2% of the corpus is then nearly always sampled.
_TRAINING_SAMPLE_SIZE = 5000  # enough for the most frequent nouns, which decide short documents

# Labels of py3langid, and the language whose stop list serves each.
_LANGUAGE_ALIASES = {"nb": "no", "nn": "no", "yue": "zh", "wuu": "zh", "arz": "ar", "ary": "ar"}
_LANGUAGE_ALIASES |= {"bs": "hr", "grc": "el", "hbo": "he", "pcm": "en", "zxx": "en"}

_MIN_LANGUAGE_SHARE = 0.01  # of the excerpts; a rarer language is unlikely to form a topic
_MAX_DETECTOR_WORDS = 600  # More words only cost time.
_MIN_PROSE_COVERAGE = 0.3  # share of function words; English prose has about 0.45
# The distinct count and token share of function words that only a new language has.
_MIN_EXCLUSIVE_WORDS, _MIN_EXCLUSIVE_SHARE = 3, 0.08
_MIN_MARGIN_NATS_PER_WORD = 0.5  # a new language's lead over the accepted ones, per distinct word
_MIN_KEYWORD_SHARE = 0.2  # high, because every corpus has excerpts without function words
_MIN_DISTINCT_KEYWORDS = 100  # py3langid is often wrong about fewer.
_MIN_ACCENTED_SHARE = 0.05  # English keywords have a smaller share of accented words.

_MIN_TRAINING_MARGIN = 7 * SCORE_PER_NAT  # odds of about 1,000 to 1
_MIN_FEATURE_COUNT = 3  # A rarer word is weak evidence, and may be a name that must not be saved.
_UNSEEN_PROBABILITY = 3e-5  # of a feature that is not in the sample; that of an uncommon word
_MIN_FUNCTION_WORD_PROBABILITY = 3e-4
# A false friend is weak evidence. If the corpus also uses it as a content word, it counts against
# the language that would remove it, so that a very short document keeps it. This score exceeds the
# main language's bias, but not the score of a word with `_MIN_FEATURE_COUNT` occurrences.
_FALSE_FRIEND_SCORE = 8


def learn_languages(
    tokens: Partitioned[Tokens], codes: Sequence[str], use_stop_lists: bool
) -> list[Language]:
    """Learn the languages of a fit, main language first. If `codes` is empty, detect them."""
    if not codes:
        return add_new_languages([], tokens, use_stop_lists)
    if len(codes) == 1:
        return [Language(codes[0], get_stop_words(codes[0]) if use_stop_lists else [], {})]
    word_counts = _count_words_by_language(tokens, codes)
    ordered = sorted(codes, key=lambda code: -sum(word_counts[code].values()))
    languages = [_build_language(code, word_counts[code], use_stop_lists) for code in ordered]
    return _rescore_false_friends(languages)


def add_new_languages(
    languages: list[Language], tokens: Partitioned[Tokens], use_stop_lists: bool
) -> list[Language]:
    """Return `languages`, followed by new ones that have a significant share of the documents."""
    excerpts = _ExcerptSample(tokens, _DETECTION_SAMPLE_SIZE)
    known_codes = [language.code for language in languages]
    detected = _detect_languages(excerpts, known_codes)
    if not detected:
        return languages
    word_counts = {code: excerpts.count_words(mask) for code, mask in detected.items()}
    if len(languages) + len(detected) > 1:
        # The larger sample is labeled by function words, which some languages' excerpts lack.
        for code, counts in _count_words_by_language(tokens, [*known_codes, *detected]).items():
            if len(counts) > len(word_counts.get(code, {})):
                word_counts[code] = counts
    known = [
        Language(code, stop_words, scores or _compute_feature_scores(code, {}))
        for code, stop_words, scores in languages
    ]
    added = [_build_language(code, word_counts[code], use_stop_lists) for code in detected]
    return _rescore_false_friends(known + added)


class _ExcerptSample:
    """A run of tokens from each of up to `n_documents` documents.

    Sampling is random with a fixed seed: evenly spaced rows could miss languages that alternate.
    `counts` has shape (n_excerpts, len(words)). Excerpts without a feature word are omitted.
    """

    def __init__(self, tokens: Partitioned[Tokens], n_documents: int) -> None:
        rng = np.random.default_rng(0)
        rows = np.sort(rng.choice(len(tokens), min(n_documents, len(tokens)), replace=False))
        relative_starts = rng.random(len(rows))
        ranges = tokens.get_row_ranges()
        sample = tokens.map(_extract_excerpts, ranges, rows, relative_starts).to_memory()
        words, word_indices = factorize_strings(["", *to_feature_words(sample.terms.to_list())])
        ids = word_indices[1:][sample.ids]
        feature_positions = np.flatnonzero(ids > 0)
        self.words = words[1:]
        self._ids = ids[feature_positions] - 1
        indptr = np.unique(feature_positions.searchsorted(sample.indptr))
        self._lengths = np.diff(indptr)
        shape = len(indptr) - 1, len(self.words)
        self.counts = sp.csr_matrix((np.ones(len(self._ids)), self._ids.copy(), indptr), shape)

    def __len__(self) -> int:
        return len(self._lengths)

    def count_words(self, mask: Array) -> dict[str, int]:
        """Count each word in the excerpts that `mask` selects."""
        counts = np.bincount(self._ids[mask.repeat(self._lengths)], minlength=len(self.words))
        return dict(zip(compress(self.words, counts), counts[counts > 0].tolist(), strict=True))

    def sample_words(self, mask: Array) -> list[str]:
        """Return up to `_MAX_DETECTOR_WORDS` words of the selected excerpts, in reading order."""
        ids = self._ids[mask.repeat(self._lengths)]
        if len(ids) > _MAX_DETECTOR_WORDS:
            rng = np.random.default_rng(0)  # Evenly spaced words could all be one of a template.
            ids = ids[np.sort(rng.choice(len(ids), _MAX_DETECTOR_WORDS, replace=False))]
        return [self.words[i] for i in ids.tolist()]

    def count_function_words(self, languages: Sequence[str]) -> Array:
        """Count function words other than false friends, into shape (n_excerpts, n_languages)."""
        row_by_word, membership = _build_membership_table(tuple(languages))
        rows = lookup_indices(self.words, row_by_word)
        function_word_ids = np.flatnonzero(rows >= 0)
        return self.counts[:, function_word_ids] @ membership[rows[function_word_ids]]

    def group_by_language(self, languages: Sequence[str]) -> dict[str, Array]:
        """Return a mask of excerpts per language with the most function words, largest first.

        The key is a language code or, for excerpts without function words, their main script.
        """
        hits = self.count_function_words(languages)
        # A tie goes to the list that fits the whole sample better.
        order = np.argsort(-hits.sum(axis=0), kind="stable")
        names = np.array(languages, object)[order[hits[:, order].argmax(axis=1)]]
        for row in np.flatnonzero(hits.max(axis=1) == 0).tolist():
            start, end = self.counts.indptr[row : row + 2]
            names[row] = _get_main_script([self.words[i] for i in self._ids[start:end].tolist()])
        return {name: names == name for name, _ in Counter(names).most_common()}


def _get_main_script(words: list[str]) -> str:
    """Return the most frequent script of nonempty `words`. Latin counts as `ASCII_SCRIPT`."""
    if "".join(words).isascii():
        return ASCII_SCRIPT
    [(script, _)] = Counter(map(get_script, words)).most_common(1)
    return ASCII_SCRIPT if script == "<latin>" else script


def _extract_excerpts(
    tokens: Tokens, partition_rows: range, rows: Array, relative_starts: Array
) -> Tokens:
    """Extract one partition's excerpts. `relative_starts` are positions from 0 to 1."""
    in_partition = (rows >= partition_rows.start) & (rows < partition_rows.stop)
    offsets = tokens.indptr[rows[in_partition] - partition_rows.start].astype(np.int64)
    lengths = tokens.indptr[rows[in_partition] - partition_rows.start + 1] - offsets
    excerpt_lengths = lengths.clip(max=_EXCERPT_TOKENS)
    offsets += (relative_starts[in_partition] * (lengths - excerpt_lengths)).astype(np.int64)
    indptr = np.concatenate([[0], excerpt_lengths.cumsum()])
    positions = np.arange(indptr[-1]) + (offsets - indptr[:-1]).repeat(excerpt_lengths)
    used_term_ids, ids = np.unique(tokens.ids[positions], return_inverse=True)
    return Tokens(tokens.terms.gather(used_term_ids), indptr, ids)


@lru_cache(maxsize=8)
def _build_membership_table(languages: tuple[str, ...]) -> tuple[dict[str, int], Array]:
    """Return each function word's row, and a Boolean table of shape (n_words, n_languages)."""
    word_lists = [list(get_function_words(code) - get_false_friends()) for code in languages]
    row_by_word = {word: row for row, word in enumerate(set().union(*word_lists))}
    table = np.zeros((len(row_by_word), len(languages)), bool)
    for column, words in enumerate(word_lists):
        table[lookup_indices(words, row_by_word), column] = True
    return row_by_word, table


def _detect_languages(excerpts: _ExcerptSample, known_codes: list[str]) -> dict[str, Array]:
    """Map each significant new language to the mask of its excerpts, most frequent first.

    If `known_codes` is empty, the result has at least one language.
    """
    groups = excerpts.group_by_language(get_supported_languages())
    detected: dict[str, Array] = {}
    # Keywords are weak evidence, so they are classified last, against the other groups' languages.
    for group in sorted(groups, key=lambda group: group == ASCII_SCRIPT):
        mask, accepted = groups[group], [*known_codes, *detected]
        if mask.mean() < _MIN_LANGUAGE_SHARE or group in accepted:
            continue
        words = excerpts.sample_words(mask)
        if group == ASCII_SCRIPT:
            language = _detect_keyword_language(words, mask.mean(), accepted)
        else:
            language = _detect_group_language(words, group, accepted)
        if language is None and mask.mean() > 1 / 2 and not known_codes:
            language = _detect_fallback_language(words)  # It must not get a minority's rules.
        if language is not None and language not in accepted:
            detected[language] = mask
    if not detected and not known_codes:
        mask = np.ones(len(excerpts), bool)
        return {_detect_fallback_language(excerpts.sample_words(mask)): mask}
    return dict(sorted(detected.items(), key=lambda item: -item[1].sum()))


def _detect_group_language(words: list[str], group: str, accepted: list[str]) -> str | None:
    """Detect the language of a group with function words or a new script, or None if unclear."""
    if group == "en" and _compute_coverage(words, "en") >= _MIN_PROSE_COVERAGE:
        # This avoids loading py3langid's model.
        return "en" if _has_exclusive_words(words, "en", accepted) else None
    script = _get_main_script(words)
    has_script = (script in map(get_script, get_function_words(code)) for code in accepted)
    if script != ASCII_SCRIPT and not any(has_script):
        return _run_detector(words, group, accepted)
    if group not in get_supported_languages() or not _has_exclusive_words(words, group, accepted):
        return None
    language = _run_detector(words, group, accepted)
    return language if _has_exclusive_words(words, language, accepted) else None


def _detect_keyword_language(words: list[str], share: float, accepted: list[str]) -> str | None:
    """Detect the language of the Latin-script excerpts that have no function words."""
    keywords = [word for word in words if word.isalpha()]
    if share < _MIN_KEYWORD_SHARE or len(set(keywords)) < _MIN_DISTINCT_KEYWORDS:
        return None
    return _run_detector(keywords, ASCII_SCRIPT, accepted)


def _detect_fallback_language(words: list[str]) -> str:
    """Default to English on weak evidence, because a wrong stop list removes content words."""
    english_coverage = _compute_coverage(words, "en")
    if not words or english_coverage >= _MIN_PROSE_COVERAGE:
        return "en"
    code = _run_detector(words, ASCII_SCRIPT, [])
    accented_share = sum(not word.isascii() for word in words) / len(words)
    is_foreign = english_coverage == 0 and accented_share >= _MIN_ACCENTED_SHARE
    return code if is_foreign or _compute_coverage(words, code) > english_coverage else "en"


def _run_detector(words: list[str], group: str, accepted: list[str]) -> str:
    """Run py3langid. It confuses related languages, so a near tie goes to an `accepted` code."""
    import py3langid

    scores: dict[str, float] = {}
    for label, score in py3langid.rank(" ".join(words)):
        scores.setdefault(_LANGUAGE_ALIASES.get(label, label), score)
    best, supported = next(iter(scores)), get_supported_languages()
    for code in accepted:
        if scores.get(code, -np.inf) > scores[best] - _MIN_MARGIN_NATS_PER_WORD * len(set(words)):
            return code
    fits_group = group in supported and _compute_coverage(words, group) >= _MIN_PROSE_COVERAGE
    return group if fits_group and best not in supported else best


def _compute_coverage(words: list[str], language: str) -> float:
    """Return the share of `words` that are function words of `language`."""
    return sum(map(get_function_words(language).__contains__, words)) / max(len(words), 1)


def _has_exclusive_words(words: list[str], language: str, accepted: list[str]) -> bool:
    """Return whether enough `words` are function words of `language` that `accepted` codes lack."""
    language_words = get_function_words(language) - get_false_friends()
    hits = [word for word in words if word in language_words]
    min_hits = _MIN_EXCLUSIVE_SHARE * len(words)
    for other_words in [frozenset[str](), *map(get_function_words, accepted)]:
        exclusive_hits = [word for word in hits if word not in other_words]
        if len(set(exclusive_hits)) < _MIN_EXCLUSIVE_WORDS or len(exclusive_hits) < min_hits:
            return False
    return True


def _count_words_by_language(
    tokens: Partitioned[Tokens], codes: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Count the words of the excerpts that are confidently assigned to each language."""
    excerpts = _ExcerptSample(tokens, _TRAINING_SAMPLE_SIZE)
    labels = _select_confident_labels(excerpts.count_function_words(codes), min_margin=1)
    # The excerpts that function words have labeled train a classifier for all the excerpts.
    counts = {code: excerpts.count_words(labels == index) for index, code in enumerate(codes)}
    identifier = LanguageIdentifier([_build_language(code, counts[code], False) for code in codes])
    scores = excerpts.counts @ identifier.score_terms(excerpts.words).T
    labels = _select_confident_labels(scores, _MIN_TRAINING_MARGIN)
    return {code: excerpts.count_words(labels == index) for index, code in enumerate(codes)}


def _select_confident_labels(scores: Array, min_margin: int) -> Array:
    """Return each row's argmax, or -1 if it exceeds the second best by less than `min_margin`."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return np.where(best - second >= min_margin, scores.argmax(axis=1), -1)


def _build_language(code: str, word_counts: Mapping[str, int], use_stop_list: bool) -> Language:
    stop_words = get_stop_words(code) if use_stop_list else []
    return Language(code, stop_words, _compute_feature_scores(code, word_counts))


def _compute_feature_scores(code: str, word_counts: Mapping[str, int]) -> dict[str, int]:
    """Compute a language's feature scores from its stop list and its excerpts' `word_counts`."""
    language_words, false_friend_words = get_function_words(code), get_false_friends()
    probabilities = dict.fromkeys(language_words, _MIN_FUNCTION_WORD_PROBABILITY)
    total = sum(word_counts.values())
    for word, count in word_counts.items():
        if count >= _MIN_FEATURE_COUNT or word in language_words or word in false_friend_words:
            probabilities[word] = probabilities.get(word, 0) + count / total
    # Without excerpts, scripts and letters are counted in the stop list.
    spellings = word_counts or dict.fromkeys(language_words, 1)
    total = sum(spellings.values())
    probabilities[ASCII_SCRIPT] = 0
    for word, count in spellings.items():
        if word.isascii():
            probabilities[ASCII_SCRIPT] += count / total
        else:
            for feature in filter(None, (get_script(word), get_distinctive_letter(word))):
                probabilities[feature] = probabilities.get(feature, 0) + count / total
    return {
        feature: round(SCORE_PER_NAT * math.log1p(probability / _UNSEEN_PROBABILITY))
        for feature, probability in sorted(probabilities.items())
        if not IDENTIFIER_PATTERN.search(feature)  # The model file stores the features.
    }


def _rescore_false_friends(languages: list[Language]) -> list[Language]:
    if len(languages) == 1:
        return languages
    languages = [language._replace(scores=dict(language.scores)) for language in languages]
    for word in sorted(get_false_friends()):
        stop_scores, content_scores = [], []
        for code, _, scores in languages:
            if word in get_function_words(code):
                stop_scores.append(scores)
            elif word in scores:
                content_scores.append(scores)
        for scores in stop_scores:
            scores[word] = 0 if content_scores else _FALSE_FRIEND_SCORE
        for scores in content_scores if stop_scores else ():
            scores[word] = _FALSE_FRIEND_SCORE
    return languages
