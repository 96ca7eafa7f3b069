"""The tokenizer's kernels: splitting UTF-8 at whitespace into chunks, and chunks into tokens.

Chunks are deduplicated, so the slow Unicode-aware step runs once per distinct chunk. That step uses
each character's code point and class flags.

`text` is the concatenated uint8 bytes of the documents, and `ends` has their end offsets. Indices
are unsigned, to avoid Numba's negative-index checks.
"""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import prefetch

MAX_SEPARATOR_BYTE = 32  # The space and the control characters below it separate chunks.
NON_WORD_PREFIX = 0xFDD0  # starts a token that is not a word; a Unicode noncharacter

# A character's classes are a sum of these bits.
LETTER = 1 << 0
NUMBER = 1 << 1
MARK = 1 << 2
CYRILLIC = 1 << 3
APOSTROPHE = 1 << 4
JOINER = 1 << 5
PUNCTUATION = 1 << 6
WORD_CHARACTER = 1 << 7
SINGLE_CHARACTER_WORD = 1 << 8
HIRAGANA = 1 << 9
UNSPACED_SCRIPT = 1 << 10
WHITESPACE = 1 << 11
JOIN_MARKER = 1 << 12  # never copied; joins the next character to a word, as the "-" of covid-19

_ONE = np.uint64(1)
_MAX_ASCII = 127
_NEWLINE, _SPACE, _ESCAPE, _ZERO, _NINE, _C, _F = b"\n \x1b09cf"
_QUOTE, _SHARP, _PLUS, _DOT, _HYPHEN, _LESS_THAN, _AMPERSAND = b"'#+.-<&"
_JOINING_BYTES = tuple(b".:@'&")  # occur inside URLs, email addresses, contractions and "r&d"
_SIMPLE_CHUNK, _COMPLEX_CHUNK, _NON_ASCII_CHUNK, _N_CHUNK_KINDS = range(4)

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASHED_KEY_FLAG = np.uint64(1 << 63)  # marks a key that is a hash instead of the chunk's bytes
_BYTES_PER_SLOT = 32  # keeps the hash table's load factor below 0.5 for prose
_BATCH_SIZE = 64  # chunks whose slots are prefetched together, so that the cache misses overlap
_KEY, _CHUNK = 0, 1  # the columns of the hash table; key 0 marks a free slot

_MAX_WORD_LENGTH = 40  # Longer runs are encoded data, or words with missing spaces.
_MAX_PARTICLE_LENGTH = 3  # A run of at most this many hiragana is a function word.
_ORDINAL_SUFFIXES = tuple((ord(first), ord(second)) for first, second in ("st", "nd", "rd", "th"))


def split_chunks(text: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Split documents at whitespace, and return (indptr, chunk ids, unique chunks).

    The unique chunks are uint8 bytes in id order, each followed by a newline.
    """
    n_slots = 2 ** (len(text) // _BYTES_PER_SLOT + _BATCH_SIZE).bit_length()
    while True:
        slots = np.zeros((n_slots, 2), np.uint64)
        indptr, ids, unique_chunks = _try_split_chunks(text, ends, slots)
        if len(indptr):
            return indptr, ids, unique_chunks
        n_slots *= 4  # The hash table was too small. A factor of 4 limits the retries.


@kernel
def _try_split_chunks(text: Array, ends: Array, slots: Array) -> tuple[Array, Array, Array]:
    """Implement `split_chunks`, but return an empty `indptr` once the hash table is half full."""
    max_chunks = len(text) // 2 + len(ends)
    indptr, ids = np.zeros(len(ends) + 1, np.int64), np.empty(max_chunks, np.uint32)
    chunks = np.empty(len(text) + len(ends), np.uint8)
    starts = np.empty(max_chunks, np.uint64)
    batch, mask = np.empty((_BATCH_SIZE, 4), np.uint64), np.uint64(len(slots) - 1)
    offset = n_ids = n_unique = n_bytes = np.uint64(0)
    for doc in range(len(ends)):
        while offset < ends[doc]:
            count, offset = _scan_chunks(text, offset, np.uint64(ends[doc]), slots, batch)
            if 2 * (n_unique + count) > len(slots):
                return indptr[:0], ids, chunks
            for row in range(count):
                start, stop, key, slot = batch[row, 0], batch[row, 1], batch[row, 2], batch[row, 3]
                while slots[slot, _KEY] and not (
                    slots[slot, _KEY] == key
                    and (
                        key < _HASHED_KEY_FLAG
                        or _is_same_chunk(chunks, starts[slots[slot, _CHUNK]], text, start, stop)
                    )
                ):
                    slot = (slot + _ONE) & mask  # linear probing
                if not slots[slot, _KEY]:
                    slots[slot, _KEY], slots[slot, _CHUNK] = key, n_unique
                    starts[n_unique] = n_bytes
                    for i in range(start, stop):
                        chunks[n_bytes] = text[i]
                        n_bytes += _ONE
                    chunks[n_bytes] = _NEWLINE
                    n_bytes, n_unique = n_bytes + _ONE, n_unique + _ONE
                ids[n_ids] = slots[slot, _CHUNK]
                n_ids += _ONE
        indptr[doc + 1] = n_ids
    return indptr, ids[:n_ids], chunks[:n_bytes]


@helper
def _scan_chunks(
    text: Array, offset: np.uint64, end: np.uint64, slots: Array, batch: Array
) -> tuple[int, np.uint64]:
    """Fill `batch` with the next chunks' (start, stop, key, slot), and prefetch those slots.

    Returns the chunk count and the new offset.
    """
    count, mask = 0, np.uint64(len(slots) - 1)
    while offset < end and count < len(batch):
        start, key, chunk_hash = offset, np.uint64(0), np.uint64(0)
        while offset < end and text[offset] > MAX_SEPARATOR_BYTE:
            key = key << np.uint64(8) | np.uint64(text[offset])
            chunk_hash = (chunk_hash ^ np.uint64(text[offset])) * _HASH_MULTIPLIER
            offset += _ONE
        key = key if offset - start < 8 else chunk_hash | _HASHED_KEY_FLAG
        slot = ((key ^ key >> np.uint64(29)) * _HASH_MULTIPLIER >> np.uint64(32)) & mask
        prefetch(slots, slot, 0)
        batch[count, 0], batch[count, 1] = start, offset
        batch[count, 2], batch[count, 3] = key, slot
        count += int(offset > start)
        offset += np.uint64(offset < end)
    return count, offset


@helper
def _is_same_chunk(chunks: Array, offset: int, text: Array, start: int, stop: int) -> bool:
    """Check whether the newline-terminated chunk at `offset` equals `text[start:stop]`."""
    for i in range(stop - start):
        if chunks[offset + i] != text[start + i]:
            return False
    return chunks[offset + stop - start] == _NEWLINE


@kernel
def expand_chunks(
    indptr: Array, ids: Array, token_indptr: Array, tokens: Array
) -> tuple[Array, Array]:
    """Replace each chunk id from `split_chunks` by its tokens, and return (indptr, token ids).

    Chunk `i` becomes `tokens[token_indptr[i] : token_indptr[i + 1]]`. `tokens` must end with two
    spare items: two tokens are always copied, which is faster than a branch.
    """
    n_tokens = 0
    for i in ids:
        n_tokens += token_indptr[i + _ONE] - token_indptr[i]
    new_indptr, new_ids = np.zeros(len(indptr), np.int64), np.empty(n_tokens + 2, np.uint32)
    n_written = np.uint64(0)
    for doc in range(len(indptr) - 1):
        for chunk in ids[indptr[doc] : indptr[doc + 1]]:
            start, stop = np.uint64(token_indptr[chunk]), np.uint64(token_indptr[chunk + _ONE])
            new_ids[n_written], new_ids[n_written + _ONE] = tokens[start], tokens[start + _ONE]
            for i in range(_ONE + _ONE, stop - start):
                new_ids[n_written + i] = tokens[start + i]
            n_written += stop - start
        new_indptr[doc + 1] = n_written
    return new_indptr, new_ids[:n_tokens]


@kernel
def group_chunks_by_kind(
    unique_chunks: Array, ids: Array, long_chunk_bytes: int
) -> tuple[Array, Array]:
    """Reorder newline-terminated chunks into three groups, and renumber `ids` in place.

    Simple chunks (ASCII words with surrounding punctuation) come first, and non-ASCII chunks last.
    Between them are those that have at least `long_chunk_bytes` bytes, contain one of `.:@'&`,
    start with a dot, or have a hyphen before a digit. Returns the reordered bytes and each group's
    end offset.
    """
    kinds = np.empty(len(unique_chunks) // 2, np.uint8)
    stops = np.empty(len(unique_chunks) // 2, np.int64)
    # A counting sort: these hold each group's start, and then its next write position.
    next_byte, next_id = np.zeros(_N_CHUNK_KINDS, np.int64), np.zeros(_N_CHUNK_KINDS, np.int64)
    n_chunks = start = 0
    while start < len(unique_chunks):
        kind, stop = _detect_chunk_kind(unique_chunks, start, long_chunk_bytes)
        kinds[n_chunks], stops[n_chunks] = kind, stop
        for later_kind in range(kind + 1, _N_CHUNK_KINDS):
            next_byte[later_kind] += stop - start
            next_id[later_kind] += 1
        n_chunks, start = n_chunks + 1, stop

    chunks, new_ids = np.empty_like(unique_chunks), np.empty(n_chunks, np.uint32)
    start = 0
    for chunk in range(n_chunks):
        kind, length = kinds[chunk], stops[chunk] - start
        target_start = next_byte[kind]
        for i in range(length):
            chunks[target_start + i] = unique_chunks[start + i]
        new_ids[chunk] = next_id[kind]
        next_byte[kind] += length
        next_id[kind] += 1
        start += length
    for index in range(len(ids)):
        ids[index] = new_ids[ids[index]]
    return chunks, next_byte


@helper
def _detect_chunk_kind(unique_chunks: Array, start: int, long_chunk_bytes: int) -> tuple[int, int]:
    """Return the kind of the chunk at `start`, and the offset of the next chunk."""
    kind, offset = _SIMPLE_CHUNK, start
    while unique_chunks[offset] != _NEWLINE:
        byte, next_byte = unique_chunks[offset], unique_chunks[offset + 1]
        if byte > _MAX_ASCII:
            kind = _NON_ASCII_CHUNK
        elif byte in _JOINING_BYTES:
            if next_byte != _NEWLINE and (offset > start or byte == _DOT):
                kind = max(kind, _COMPLEX_CHUNK)
        elif byte == _HYPHEN and offset > start and _ZERO <= next_byte <= _NINE:
            kind = max(kind, _COMPLEX_CHUNK)
        offset += 1
    if offset - start >= long_chunk_bytes:
        kind = max(kind, _COMPLEX_CHUNK)
    return kind, offset + 1


@kernel
def tokenize_lines(code_points: Array, classes: Array, n_lines: int) -> tuple[Array, Array]:
    """Split lowercase lines into tokens: words, other runs such as "1999", and punctuation.

    `code_points` is uint32, and `classes` has each one's uint16 flags. Every line must end with a
    newline, which bounds the lookahead, and no newline may follow a `JOIN_MARKER`. Returns each
    line's token offsets, and the tokens' code points. A space follows each token, and
    `NON_WORD_PREFIX` precedes each non-word.
    """
    indptr = np.zeros(n_lines + 1, np.int64)
    tokens = np.empty(3 * len(code_points), np.uint32)  # a token gains at most two characters
    start = line = n_tokens = n_written = 0
    while start < len(code_points):
        length = _match_language_name(code_points, classes, start) or _match_word(classes, start)
        if length == 0 and classes[start] & PUNCTUATION:
            length = 1
        if length == 0:
            if code_points[start] == _NEWLINE:
                line += 1
                indptr[line] = n_tokens
            start += 1
            continue
        if not _is_word(code_points, classes, start, start + length):
            tokens[n_written] = NON_WORD_PREFIX
            n_written += 1
        for offset in range(start, start + min(length, _MAX_WORD_LENGTH)):
            if classes[offset] & JOIN_MARKER:
                continue
            tokens[n_written] = _QUOTE if classes[offset] & APOSTROPHE else code_points[offset]
            n_written += 1
        tokens[n_written] = _SPACE
        n_written += 1
        n_tokens += 1
        start += length
    return indptr, tokens[:n_written]


@helper
def _match_language_name(codes: Array, classes: Array, start: int) -> int:
    """Return the length of "c#", "f#" or "c++" if one begins at `start`, or else 0."""
    if codes[start] != _C and codes[start] != _F:
        return 0
    if start > 0 and classes[start - 1] & WORD_CHARACTER:
        return 0
    if codes[start + 1] == _SHARP:
        return 2
    if codes[start] == _C and codes[start + 1] == _PLUS and codes[start + 2] == _PLUS:
        return 3
    return 0


@helper
def _match_word(classes: Array, start: int) -> int:
    """Return the length of the run of letters, numbers and marks at `start`, which may be 0."""
    end = start
    while True:
        flags = classes[end]
        if flags & CYRILLIC and classes[end + 1] & APOSTROPHE and classes[end + 2] & CYRILLIC:
            end += 3  # Ukrainian writes apostrophes within words.
        elif flags & (LETTER | NUMBER) or (flags & MARK and end > start):
            end += 1  # Hindi and Thai write vowels as marks.
        elif flags & JOIN_MARKER:
            end += 2
        elif flags & JOINER and end > start and classes[end + 1] & LETTER:
            end += 2  # Persian writes joiners within words.
        else:
            return end - start


@helper
def _is_word(code_points: Array, classes: Array, start: int, end: int) -> bool:
    """Check whether a token is eligible for the vocabulary."""
    any_flags = common_flags = classes[start]
    for offset in range(start + 1, end):
        any_flags |= classes[offset]
        common_flags &= classes[offset]
    if not any_flags & LETTER or (common_flags & HIRAGANA and end - start <= _MAX_PARTICLE_LENGTH):
        return False
    if end - start == 1:
        return any_flags & SINGLE_CHARACTER_WORD != 0
    return end - start <= _MAX_WORD_LENGTH and not _is_ordinal(code_points, start, end)


@helper
def _is_ordinal(code_points: Array, start: int, end: int) -> bool:
    """Check whether a token of two or more characters is an ordinal such as "3rd"."""
    for offset in range(start, end - 2):
        if not _ZERO <= code_points[offset] <= _NINE:
            return False
    for first, second in _ORDINAL_SUFFIXES:
        if code_points[end - 2] == first and code_points[end - 1] == second:
            return end - start > 2
    return False


@kernel
def count_words(classes: Array, ends: Array) -> Array:
    """Count each text's whitespace-separated runs. Two unspaced-script characters count as one.

    `classes` has the uint16 flags of the concatenated characters, and `ends` delimits the texts.
    """
    counts = np.zeros(len(ends), np.int64)
    offset = 0
    for text, end in enumerate(ends):
        while offset < end:
            flags = classes[offset]
            offset += 1
            if flags & WHITESPACE:
                continue
            counts[text] += 1
            if not flags & UNSPACED_SCRIPT:
                while offset < end and not classes[offset] & (WHITESPACE | UNSPACED_SCRIPT):
                    offset += 1
            elif offset < end and classes[offset] & UNSPACED_SCRIPT:
                offset += 1
    return counts


@kernel
def hash_strings(text: Array, ends: Array) -> Array:
    """Hash each string to a uint32. Model files store these hashes, so they must never change."""
    hashes = np.empty(len(ends), np.uint32)
    start = 0
    for row, end in enumerate(ends):
        state = np.uint64(end - start)
        for byte in text[start:end]:
            state = (state ^ np.uint64(byte)) * _HASH_MULTIPLIER
            state ^= state >> np.uint64(29)
        hashes[row] = (state * _HASH_MULTIPLIER) >> np.uint64(32)
        start = end
    return hashes


@kernel
def find_markup_rows(text: Array, ends: Array) -> Array:
    """Find the documents with a byte that can start a tag, an entity or an ANSI color code."""
    has_markup = np.zeros(len(ends), np.bool_)
    start = 0
    for row, end in enumerate(ends):
        has_markup_byte = False
        for offset in range(np.uint64(start), np.uint64(end)):  # branchless, so it vectorizes
            byte = text[offset]
            has_markup_byte |= (byte == _LESS_THAN) | (byte == _AMPERSAND) | (byte == _ESCAPE)
        has_markup[row], start = has_markup_byte, end
    return np.flatnonzero(has_markup)
