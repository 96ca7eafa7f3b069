"""Learning and removal of boilerplate: hashed lines and word windows that many documents repeat."""

import math
import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu import cleaning
from topicmix.text.cleaning.edits import LETTER_PATTERN, Edit, EditBuffer, EditKind, leaves_word
from topicmix.text.packed_texts import pack_texts

_N_COLUMNS = 7
# The rest of a line if it has no letters, or else the punctuation that ends a sentence.
_TRAILING_PUNCTUATION_PATTERN = re.compile(r"(?:[^\w\n]|[\d_]){0,80}+(?=\n|\Z)|[.!?)]++")
_MIN_CAPACITY, _BYTES_PER_PHRASE = 16, 64  # for the initial size of the kernel's output

# Fewer documents may share a quotation by coincidence. In a tiny corpus, half of them suffice.
_MIN_DOCUMENTS_IN_CORPUS, _MIN_DOCUMENTS = 8, 3
_MIN_DOCUMENTS_IN_SAMPLE = 5  # A lower count cannot distinguish a rare phrase from a common one.
# A shorter phrase is more likely to be a common expression, so it needs a higher document share.
_LONG_RUN_WORDS, _LONG_LINE_WORDS = 12, 4
_MIN_LONG_RUN_SHARE = 0.004
_MIN_LONG_LINE_SHARE = 0.01
_MIN_SHORT_PHRASE_SHARE = 0.1
_MIN_FIRST_LINE_SHARE = 0.4  # A first line is often a title, such as "Cannot log in".

# Content words are those outside repeated phrases. A document has content if it has the sufficient
# count, or the minimum count and share. The name and address on a form letter reach neither.
_SUFFICIENT_CONTENT_WORDS, _MIN_CONTENT_WORDS, _MIN_CONTENT_SHARE = 10, 3, 0.25
_MIN_CONTENT_BESIDE_SHORT_LINE = 20  # With fewer words, the line may be one of the short answers.
_MIN_SHARE_WITH_CONTENT = 0.2  # of the documents that have a phrase


class PhraseSet:
    """A set of line and word-window hashes. `hashes` is int64, sorted and distinct."""

    def __init__(self, hashes: Array) -> None:
        self.hashes = hashes

    def __len__(self) -> int:
        return len(self.hashes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PhraseSet) and np.array_equal(self.hashes, other.hashes)

    def __hash__(self) -> int:
        return hash(self.hashes.tobytes())

    def __reduce__(self) -> tuple[type["PhraseSet"], tuple[Array]]:
        return PhraseSet, (self.hashes,)  # Rebuilding `_hash_filter` is faster than sending it.

    @cached_property
    def _hash_filter(self) -> Array:
        hash_filter = np.zeros(cleaning.HASH_FILTER_SIZE, bool)
        hash_filter[self.hashes % cleaning.HASH_FILTER_SIZE] = True
        return hash_filter

    def find(self, data: Array, ends: Array) -> Array:
        """Return the hashing kernel's row for each occurrence in the packed texts."""
        if not len(self):
            return np.zeros((0, _N_COLUMNS), np.int64)
        capacity = _MIN_CAPACITY + len(data) // _BYTES_PER_PHRASE
        return _collect_phrases(data, ends, self.hashes, self._hash_filter, capacity)[0]

    def find_spans(self, data: Array, ends: Array) -> dict[int, list[tuple[int, int]]]:
        """Map each row that has an occurrence to its merged byte spans, in row order."""
        matches = self.find(data, ends)
        if not len(matches):
            return {}
        rows, starts, stops = matches[:, [cleaning.DOCUMENT, cleaning.START, cleaning.END]].T
        # A one-byte gap between texts lets one pass merge the spans of all of them.
        origins = np.concatenate([[0], ends])[rows] + rows
        order = np.argsort(origins + starts, kind="stable")
        rows, starts, origins = rows[order], starts[order], origins[order]
        stops = np.maximum.accumulate(origins + stops[order])
        is_gap = (origins + starts)[1:] > stops[:-1]
        is_first, is_last = np.concatenate([[True], is_gap]), np.concatenate([is_gap, [True]])
        merged = np.column_stack([rows[is_first], starts[is_first], (stops - origins)[is_last]])
        spans_by_row = defaultdict(list)
        for row, start, stop in merged.tolist():
            spans_by_row[row].append((start, stop))
        return spans_by_row


def list_phrases(data: Array, ends: Array) -> tuple[Array, Array]:
    """Return a row for each line and word window of packed texts, and each text's word count."""
    capacity = len(data) // 4  # few languages have shorter words
    accept_all = np.ones(cleaning.HASH_FILTER_SIZE, bool)
    return _collect_phrases(data, ends, np.zeros(0, np.int64), accept_all, capacity)


def _collect_phrases(
    data: Array, ends: Array, target_hashes: Array, hash_filter: Array, capacity: int
) -> tuple[Array, Array]:
    """Run the hashing kernel, again with a larger output if `capacity` is too small."""
    while True:
        phrases = np.empty((capacity, _N_COLUMNS), np.int64)
        n_matches, n_words = cleaning.hash_phrases(data, ends, target_hashes, hash_filter, phrases)
        if n_matches <= capacity:
            return phrases[:n_matches], n_words
        capacity = n_matches


def remove_boilerplate(buffer: EditBuffer, spans: list[tuple[int, int]]) -> None:
    """Remove the byte `spans` from `buffer`, unless no word would remain."""
    text = buffer.text
    edits, encoded, previous_stop, end = [], text.encode(), 0, 0
    for byte_start, byte_stop in spans:  # An edit's offsets count characters, not bytes.
        start = end + len(encoded[previous_stop:byte_start].decode())
        end = start + len(encoded[byte_start:byte_stop].decode())
        previous_stop = byte_stop
        edits.append(Edit(*_align_span(text, start, end), EditKind.BOILERPLATE))
    if leaves_word(text, edits) and buffer.apply(edits):
        buffer.finalize()


def _align_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Shift a span from one word's end to another's past the punctuation after each."""
    letter = LETTER_PATTERN.search(text, start, end)
    first_letter = letter.start() if letter else start
    line_start = text.rfind("\n", start, first_letter) + 1
    trailing = _TRAILING_PUNCTUATION_PATTERN.match(text, end)
    return line_start or (first_letter if start else 0), trailing.end() if trailing else end


class _Occurrences(NamedTuple):
    """Occurrences of repeated phrases. `first_words` indexes the words of all documents."""

    hashes: Array
    documents: Array
    first_words: Array
    n_words: Array
    is_line: Array
    is_first: Array

    def select_rows(self, rows: Array) -> "_Occurrences":
        return _Occurrences(*(column[rows] for column in self))

    def count_documents(self, mask: Array | None = None) -> Array:
        """Return each phrase's document frequency, counting only the occurrences in `mask`."""
        distinct, phrases = np.unique(self.hashes, return_inverse=True)
        pairs = self.documents * len(distinct) + phrases
        pairs = np.unique(pairs if mask is None else pairs[mask])
        return np.bincount(pairs % len(distinct), minlength=len(distinct))[phrases]


def learn_boilerplate(texts: list[str], sample_share: float) -> Array:
    """Return the sorted hashes of phrases that many documents repeat next to unrepeated content.
    `texts` are distinct, cleaned by the fixed rules, and drawn as `sample_share` of the corpus.
    """
    n_texts = len(texts)
    scaled_count = max(_MIN_DOCUMENTS_IN_CORPUS * sample_share, _MIN_LONG_RUN_SHARE * n_texts)
    sample_count = max(math.ceil(scaled_count), _MIN_DOCUMENTS_IN_SAMPLE)
    min_count = min(sample_count, max(_MIN_DOCUMENTS, n_texts // 2))
    occurrences, n_words = _find_repeated_phrases(texts, min_count)
    if not len(occurrences.hashes):
        return occurrences.hashes
    frequencies = occurrences.count_documents()
    is_frequent = frequencies >= min_count
    n_content = _count_content_words(occurrences.select_rows(is_frequent), n_words)
    min_content = np.maximum(_MIN_CONTENT_WORDS, _MIN_CONTENT_SHARE * n_words)
    has_content = (n_content >= _SUFFICIENT_CONTENT_WORDS) | (n_content >= min_content)
    is_beside_content = np.where(
        occurrences.n_words < _LONG_LINE_WORDS,
        n_content[occurrences.documents] >= _MIN_CONTENT_BESIDE_SHORT_LINE,
        has_content[occurrences.documents],
    )
    min_with_content = np.maximum(_MIN_DOCUMENTS, _MIN_SHARE_WITH_CONTENT * frequencies)
    is_common = is_frequent & (occurrences.count_documents(is_beside_content) >= min_with_content)

    shares = frequencies / n_texts
    is_run, is_line = is_common & ~occurrences.is_line, is_common & occurrences.is_line
    runs = _select_run_hashes(occurrences.select_rows(is_run), shares[is_run], int(n_words.sum()))
    lines = _select_line_hashes(occurrences.select_rows(is_line), shares[is_line], n_words)
    return np.union1d(runs, lines)


def _find_repeated_phrases(texts: list[str], min_count: int) -> tuple[_Occurrences, Array]:
    """Return the occurrences of phrases with at least `min_count`, and each text's word count."""
    data, ends = pack_texts(texts)
    phrases, n_words = list_phrases(data, ends)
    hashes = np.sort(phrases[:, cleaning.HASH])
    shifted = hashes[min_count - 1 :]
    matches = PhraseSet(np.unique(shifted[shifted == hashes[: len(shifted)]])).find(data, ends)
    documents, first_words = matches[:, cleaning.DOCUMENT], matches[:, cleaning.FIRST_WORD]
    words_before = np.cumsum(n_words) - n_words
    occurrences = _Occurrences(
        hashes=matches[:, cleaning.HASH],
        documents=documents,
        first_words=words_before[documents] + first_words,
        n_words=matches[:, cleaning.N_WORDS],
        is_line=matches[:, cleaning.IS_LINE] > 0,
        is_first=first_words == 0,
    )
    return occurrences, n_words


def _count_content_words(occurrences: _Occurrences, n_words: Array) -> Array:
    """Count each document's words that are in no repeated phrase."""
    size = int(n_words.sum()) + 1
    start_counts = np.bincount(occurrences.first_words, minlength=size)
    end_counts = np.bincount(occurrences.first_words + occurrences.n_words, minlength=size)
    cumulative_counts = np.r_[0, np.cumsum(np.cumsum(start_counts - end_counts) == 0)]
    return np.diff(cumulative_counts[np.r_[0, np.cumsum(n_words)]])


def _select_run_hashes(windows: _Occurrences, shares: Array, n_words: int) -> Array:
    """Return the hashes of windows that form a long run or have a high document share."""
    # A window that overlaps a footer and the preceding text is common if many texts end in the
    # same word, but it is far rarer than the windows inside the footer.
    radius = cleaning.SHINGLE_WORDS - 1
    share_by_word = np.zeros(radius + n_words + radius, np.float32)
    share_by_word[radius + windows.first_words] = shares
    nearby_shares = share_by_word[windows.first_words[:, None] + np.arange(2 * radius + 1)]
    is_inside = shares > nearby_shares.max(1) / 2
    windows, shares = windows.select_rows(is_inside), shares[is_inside]

    runs = np.cumsum(np.diff(windows.first_words, prepend=-2) > 1)
    run_lengths = np.bincount(runs)[runs] + cleaning.SHINGLE_WORDS - 1
    return windows.hashes[(run_lengths >= _LONG_RUN_WORDS) | (shares >= _MIN_SHORT_PHRASE_SHARE)]


def _select_line_hashes(lines: _Occurrences, shares: Array, n_words: Array) -> Array:
    """Return the hashes of lines whose share reaches the minimum for their length and position."""
    is_long = lines.n_words >= _LONG_LINE_WORDS
    min_shares = np.where(is_long, _MIN_LONG_LINE_SHARE, _MIN_SHORT_PHRASE_SHARE)
    min_shares[lines.is_first] = _MIN_FIRST_LINE_SHARE
    # A short line that is some document's entire text is an answer, in every document that has it.
    is_entire_text = lines.n_words == n_words[lines.documents]
    is_answer = is_entire_text & (lines.n_words < cleaning.SHINGLE_WORDS)
    return np.setdiff1d(lines.hashes[shares >= min_shares], lines.hashes[is_answer])
