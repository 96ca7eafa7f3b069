"""Byte scans that find the few texts that need cleaning.

`text` is the concatenated UTF-8 bytes of the texts, and `ends` has their end offsets. Indices are
unsigned, to avoid Numba's negative-index checks.
"""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel

SHINGLE_WORDS = 8  # Model files store the shingles' hashes, so this and the hash must not change.
HASH_FILTER_SIZE = 2**16
DOCUMENT, HASH, START, END, FIRST_WORD, N_WORDS, IS_LINE = range(7)  # the columns of a phrase

_ONE = np.uint64(1)
_SHINGLE_WORDS_UNSIGNED = np.uint64(SHINGLE_WORDS)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_OUTGOING_WORD_MULTIPLIER = np.uint64(pow(int(_HASH_MULTIPLIER), SHINGLE_WORDS, 2**64))
_NEWLINE, _RETURN, _SPACE, _DASH = b"\n\r -"
_WHITESPACE = tuple(b" \t\n\r\f\v")
_MAX_ASCII = 127
_LOWERCASE_A, _N_LETTERS = np.uint64(ord("a")), np.uint64(26)
_WORD_HASH_BASE = np.uint64(257)
_WORD_BATCH_SIZE = 256  # fits in the L1 cache
_LOWERCASE_BIT = np.uint64(0x20)  # converts an ASCII letter to lowercase


@kernel
def find_signature_offsets(
    text: Array, starts: Array, ends: Array, max_bytes: int, max_lines: int
) -> Array:
    """Return each text's end offset without its "--" signature, or its full end if it has none.

    The delimiter is the first "--" line that follows a letter, and is within `max_bytes` bytes and
    `max_lines` nonblank lines of the end.
    """
    content_ends = ends.copy()
    for row in range(len(ends)):
        line_end, n_lines = ends[row], 0
        for offset in range(ends[row] - 1, max(starts[row], ends[row] - max_bytes) - 1, -1):
            if text[offset] != _NEWLINE and text[offset] != _RETURN:
                continue
            if line_end < ends[row] and _is_signature_delimiter(text, offset + 1, line_end):
                content_end = _find_content_end(text, starts[row], offset)
                content_ends[row] = content_end if content_end >= 0 else content_ends[row]
            n_lines += line_end > offset + 1
            line_end = offset
            if n_lines > max_lines:
                break
    return content_ends


@helper
def _is_signature_delimiter(text: Array, start: int, end: int) -> bool:
    """Check whether a line is "--", with an optional trailing space."""
    is_short = end - start == 2 or (end - start == 3 and text[start + 2] == _SPACE)
    return is_short and text[start] == _DASH and text[start + 1] == _DASH


@helper
def _find_content_end(text: Array, start: int, end: int) -> int:
    """Return the end offset without trailing whitespace, or -1 if the range has no letter."""
    while end > start and text[end - 1] in _WHITESPACE:
        end -= 1
    for offset in range(start, end):
        if text[offset] > _MAX_ASCII or (text[offset] | _LOWERCASE_BIT) - _LOWERCASE_A < _N_LETTERS:
            return end
    return -1


@kernel
def hash_phrases(
    text: Array, ends: Array, targets: Array, hash_filter: Array, out: Array
) -> tuple[int, Array]:
    """Hash each line and each run of `SHINGLE_WORDS` words, and record those that match.

    Only letters are hashed, with ASCII case folding, so a footer's hashes do not depend on its
    wrapping, punctuation or numbers.

    `targets` has sorted int64 hashes. The Boolean `hash_filter` is true at each of them modulo
    `HASH_FILTER_SIZE`, and decides alone if there are none. `out`, of shape (capacity, 7), gets a
    row per match until it is full. `START` and `END` are the ends of the preceding and last words,
    in bytes from the start of the text. Returns the match count, and each text's word count.
    """
    n_words, n_matches = np.zeros(len(ends), np.int64), 0
    words = np.empty((_WORD_BATCH_SIZE, 3), np.uint64)
    recent_words = np.zeros(SHINGLE_WORDS, np.uint64)
    recent_starts = np.zeros(SHINGLE_WORDS, np.int64)
    offset = np.uint64(0)
    for doc in range(len(ends)):
        text_start, end = np.int64(offset), np.uint64(ends[doc])
        recent_words[:] = 0
        rolling_hash = line_hash = line = scan_line = np.uint64(0)
        word_count = first_word = line_start = word_end = 0
        while offset < end:
            n_read, offset, scan_line = _read_words(text, offset, end, scan_line, words)
            for row in range(n_read):
                if words[row, 2] != line:
                    length, digest = word_count - first_word, _finalize_hash(line_hash)
                    phrase = doc, digest, line_start, word_end, first_word, length, 1
                    n_matches += length and _record_phrase(
                        phrase, targets, hash_filter, out, n_matches
                    )
                    line, line_hash = words[row, 2], np.uint64(0)
                    line_start, first_word = word_end, word_count
                word = _scramble_hash(words[row, 0])
                slot = np.uint64(word_count) % _SHINGLE_WORDS_UNSIGNED
                rolling_hash *= _HASH_MULTIPLIER
                rolling_hash += word - recent_words[slot] * _OUTGOING_WORD_MULTIPLIER
                line_hash = (line_hash ^ word) * _HASH_MULTIPLIER
                recent_words[slot], recent_starts[slot] = word, word_end
                word_count += 1
                word_end = np.int64(words[row, 1]) - text_start  # type: ignore[assignment]
                if word_count >= SHINGLE_WORDS:
                    start = recent_starts[(slot + _ONE) % _SHINGLE_WORDS_UNSIGNED]
                    digest, shingle_word = _finalize_hash(rolling_hash), word_count - SHINGLE_WORDS
                    phrase = doc, digest, start, word_end, shingle_word, SHINGLE_WORDS, 0
                    n_matches += _record_phrase(phrase, targets, hash_filter, out, n_matches)
        length, digest = word_count - first_word, _finalize_hash(line_hash)
        phrase = doc, digest, line_start, word_end, first_word, length, 1
        n_matches += length and _record_phrase(phrase, targets, hash_filter, out, n_matches)
        n_words[doc] = word_count
    return n_matches, n_words


@helper
def _read_words(
    text: Array, offset: np.uint64, end: np.uint64, line: np.uint64, words: Array
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Fill `words` with the next words' (hash, end, line). Return (count, new offset, new line).

    A branch at each word's end would be mispredicted and double the time. So every byte writes the
    row, and only a word's end advances the row index.
    """
    count, word_hash, capacity = np.uint64(0), np.uint64(0), np.uint64(len(words))
    while offset < end and count < capacity:
        byte = text[offset]
        if byte > _MAX_ASCII and _is_non_ascii_letter(text, offset):
            for _ in range(2 + (byte >= 0xE0)):
                word_hash = word_hash * _WORD_HASH_BASE + np.uint64(text[offset])
                offset += _ONE
            # Chinese and Japanese have no spaces. Ending a word at each even code point gives
            # realistic word lengths, and boundaries that do not depend on the start offset.
            if 0xE3 <= byte <= 0xE9 and text[offset - _ONE] % 2 == 0:
                words[count, 0], words[count, 1], words[count, 2] = word_hash, offset, line
                count, word_hash = count + _ONE, np.uint64(0)
            continue
        lowercase_byte = np.uint64(byte) | _LOWERCASE_BIT
        is_letter = np.uint64(lowercase_byte - _LOWERCASE_A < _N_LETTERS)
        words[count, 0], words[count, 1], words[count, 2] = word_hash, offset, line
        count += np.uint64(word_hash != 0) & (is_letter ^ _ONE)
        word_hash = (word_hash * _WORD_HASH_BASE + lowercase_byte) & -is_letter
        line += np.uint64((byte == _NEWLINE) | (byte == _RETURN))
        offset += _ONE
    if word_hash:
        words[count, 0], words[count, 1], words[count, 2] = word_hash, offset, line
        count += _ONE
    return count, offset, line


@helper
def _is_non_ascii_letter(text: Array, offset: np.uint64) -> bool:
    """Treat a non-ASCII character as a letter, outside the punctuation, symbol and emoji blocks."""
    lead_byte = text[offset]
    if lead_byte <= 0xC2 or lead_byte == 0xE2 or lead_byte >= 0xEF:
        return False
    return lead_byte != 0xE3 or text[offset + _ONE] != 0x80


@helper
def _scramble_hash(value: np.uint64) -> np.uint64:
    value *= _HASH_MULTIPLIER
    return value ^ (value >> np.uint64(29))


@helper
def _finalize_hash(value: np.uint64) -> np.int64:
    """Fold a hash to 63 bits, so that it is a non-negative int64."""
    return np.int64((value ^ (value >> np.uint64(32))) >> _ONE)


@helper
def _record_phrase(
    phrase: tuple[int, ...], targets: Array, hash_filter: Array, phrases: Array, row: int
) -> int:
    """Return 1 if the phrase's hash is a target, or else 0. Store it at `row`, if that exists."""
    if not _is_target_hash(phrase[HASH], targets, hash_filter):
        return 0
    if row < len(phrases):
        for column in range(len(phrase)):
            phrases[row, column] = phrase[column]
    return 1


@helper
def _is_target_hash(value: np.int64, targets: Array, hash_filter: Array) -> bool:
    if not hash_filter[np.uint64(value) % np.uint64(HASH_FILTER_SIZE)]:
        return False
    low, high = 0, len(targets)
    while high - low > 1:
        middle = (low + high) // 2
        if targets[middle] <= value:
            low = middle
        else:
            high = middle
    return len(targets) == 0 or targets[low] == value
