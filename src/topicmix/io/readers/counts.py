"""Document-word count formats: UCI, Matrix Market, LDA-C, SVMlight and SciPy's npz."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.io.encoding import decode_source, decode_whole_source, describe_replaced_bytes
from topicmix.io.readers.base import BASE_ROW_LIMIT, MAX_ROWS, CountFormat
from topicmix.io.sources import Source, check_in_memory_size, make_file_source, open_zip_archive
from topicmix.text.documents import Counts

_MAX_WORDS = 20_000_000
_BASE_WORD_LIMIT = 2**21  # twice the width of scikit-learn's hashed features
_LIMIT_INCREASE_PER_ENTRY = 10  # additional documents or words allowed per entry

Matrices = Iterator[sp.spmatrix]


def read_counts(
    source: Source, format: CountFormat, vocabulary: Path | None, encoding: str | None
) -> Iterator[tuple[Counts, list[str]]]:
    """Yield at least one partition of counts, each with the cumulative notes.

    `vocabulary` is a file of one word per line, in `encoding`. Without it, the words are numbered.
    """
    notes: list[str] = []
    words = None
    if vocabulary:
        contents = decode_whole_source(make_file_source(vocabulary, str(vocabulary)), encoding)
        words = [line.strip() for line in contents.text.rstrip().split("\n")]
        notes += [f"vocabulary {vocabulary}", *describe_replaced_bytes(contents.n_replaced)]
    for matrix in _iter_csr_matrices(source, format, None if words is None else len(words), notes):
        if words is None:
            numbered_words = (f"word_{index}" for index in range(matrix.shape[1]))
            note = "no vocabulary file (--vocabulary), so words are numbered from 0"
            yield Counts(matrix, numbered_words), [*notes, note]
            continue
        if not format.declares_n_words and len(words) > matrix.shape[1]:
            matrix.resize(matrix.shape[0], len(words))
        if format.may_be_transposed and matrix.shape[1] != len(words) == matrix.shape[0]:
            yield Counts(matrix.T, words), [*notes, "a row for each word"]
        else:
            yield Counts(matrix, words), notes


def find_adjacent_vocabulary(source: Source) -> Path | None:
    """Find a vocabulary file with a conventional name next to a count file, or return None."""
    path = Path(source.uncompressed_path)
    names = [path.name + ".vocab"]
    names += [path.stem + suffix for suffix in (".vocab", ".vocab.txt", ".tokens")]
    if path.name.startswith("docword."):
        names.append(path.name.replace("docword", "vocab", 1))
    return next(filter(Path.is_file, map(path.with_name, [*names, "vocab.txt"])), None)


def _iter_csr_matrices(
    source: Source, format: CountFormat, vocab_size: int | None, notes: list[str]
) -> Matrices:
    try:
        yield from map(sp.csr_matrix, format.read(source, vocab_size, notes))
    except InputError:
        raise
    except (ValueError, LookupError, OverflowError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{source.name} cannot be read as {format.name}: {error}.") from None


def _read_coordinates(source: Source, vocab_size: int | None, notes: list[str]) -> Matrices:
    """Read three sizes, and then lines of 1-based document, 1-based word and count.

    A file that is sorted by document is streamed.
    """
    is_sorted = _can_stream(source)
    pending = [np.zeros((0, 3))]
    n_read = n_yielded = n_bytes = 0
    for (n_docs, n_words, n_entries), data, is_last in _iter_entry_chunks(source):
        _check_shape(n_docs, n_words)
        if data.strip():
            pending.append(np.loadtxt(io.BytesIO(data), ndmin=2))
            n_read += len(pending[-1])
        may_be_transposed = vocab_size not in (None, n_words)
        if not is_last and (may_be_transposed or not is_sorted or not n_read):
            n_bytes += len(data)
            check_in_memory_size(source, n_bytes)
            continue
        entries = np.concatenate(pending)
        if is_last and n_read != n_entries:
            notes.append(f"its header promises {n_entries:,} entries, but it has {n_read:,}")
            if not n_read or entries[-1, 0] != n_docs:  # truncated, and not just miscounted
                raise ValueError(notes[-1])
        stop = n_docs if is_last else min(int(entries[-1, 0]) - 1, n_docs)
        _check_density(stop, n_words, n_read, vocab_size)
        is_complete = (entries[:, 0] <= stop) | is_last
        docs, words, counts = entries[is_complete].T
        pending = [entries[~is_complete]]
        coordinates = _to_integers(docs) - 1 - n_yielded, _to_integers(words) - 1
        yield sp.coo_matrix((counts, coordinates), (stop - n_yielded, n_words))
        n_yielded = stop


def _can_stream(source: Source) -> bool:
    """Return whether the file has several chunks, and its entries are sorted by document."""
    last_document = 0.0
    for chunk_index, (_, data, is_last) in enumerate(_iter_entry_chunks(source)):
        if chunk_index == 0 and is_last:
            return False
        if data.strip():
            docs = np.loadtxt(io.BytesIO(data), usecols=0, ndmin=1)
            if (np.diff(docs, prepend=last_document) < 0).any():
                return False
            last_document = docs[-1]
    return True


def _iter_entry_chunks(source: Source) -> Iterator[tuple[list[int], bytes, bool]]:
    """Yield `(sizes, entry_lines, is_last)`, with the header's `[n_docs, n_words, n_entries]`."""
    sizes: list[int] = []
    for data, is_last in _iter_line_chunks(source):
        if not sizes:
            fields = re.sub(rb"\A(?:%.*\n|\s*\n)+", b"", data).split(maxsplit=3)
            if not fields and not is_last:
                continue  # only comments so far
            sizes, data = list(map(int, fields[:3])), b"".join(fields[3:])
        yield sizes, data, is_last


def _read_matrix_market(source: Source, vocab_size: int | None, notes: list[str]) -> Matrices:
    first_lines, _ = next(_iter_line_chunks(source))
    n_docs, n_words, n_entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(first_lines))
    if (layout, symmetry) == ("coordinate", "general") and field in ("real", "integer"):
        yield from _read_coordinates(source, vocab_size, notes)
        return
    _check_shape(n_docs, n_words)
    data = source.read().removeprefix(codecs.BOM_UTF8)
    if n_entries > len(data):
        raise ValueError(f"its header promises {n_entries:,} entries in {len(data):,} bytes")
    _check_density(n_docs, n_words, n_entries, vocab_size)
    yield scipy.io.mmread(io.BytesIO(data))


def _read_npz(source: Source, vocab_size: int | None, notes: list[str]) -> Matrices:
    open_zip_archive(source, data := source.read())
    matrix = sp.load_npz(io.BytesIO(data))
    n_docs, n_words = _check_shape(*matrix.shape)
    _check_density(n_docs, n_words, matrix.nnz, vocab_size)
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    yield matrix


def _read_lda_c(source: Source, vocab_size: int | None, notes: list[str]) -> Matrices:
    return _read_pairs(source, vocab_size, has_pair_count=True, index_base=0)


def _read_svmlight(
    source: Source, vocab_size: int | None, notes: list[str], index_base: int | None = None
) -> Matrices:
    if index_base is None:
        index_base = _detect_index_base(source, vocab_size)
    notes.append(f"the file's first word is number {index_base}")
    return _read_pairs(source, vocab_size, has_pair_count=False, index_base=index_base)


def _detect_index_base(source: Source, vocab_size: int | None) -> int:
    """Return 0 or 1. SVMlight numbers words from 1, but scikit-learn writes the format from 0."""
    has_last_index = False
    for data, _ in _iter_line_chunks(source):
        if declared := re.search(rb"(?m)^#.*\b(zero|one)-based", data):
            return 0 if declared[1] == b"zero" else 1
        pairs = _strip_comments_and_qids(data)
        if re.search(rb"(?<!\S)0:", pairs):
            return 0
        if vocab_size is not None and re.search(rb"(?<!\S)%d:" % vocab_size, pairs):
            has_last_index = True
    if vocab_size is None or has_last_index:
        return 1
    raise InputError(
        f"{source.name} could number its words from 0 or from 1, and each gives other words. Say "
        "which with --format svmlight0 (scikit-learn) or --format svmlight1 (SVMlight, gensim)."
    )


def _read_pairs(
    source: Source, vocab_size: int | None, has_pair_count: bool, index_base: int
) -> Matrices:
    """Read lines of a number and `word:count` pairs. No matrix is narrower than an earlier one."""
    n_lines = n_entries = n_words = 0
    for data, _ in _iter_line_chunks(source):
        lines = _strip_comments_and_qids(data).splitlines()
        numbers, row_lengths = [np.zeros(0)], [0]
        for line_number, line in enumerate(lines, n_lines + 1):
            if fields := line.replace(b":", b" ").split():
                n_pairs = line.count(b":")
                n_labels = len(fields) - 2 * n_pairs
                has_valid_label = n_labels in (int(has_pair_count), 1)
                if not has_valid_label or (has_pair_count and int(fields[0]) != n_pairs):
                    raise ValueError(f"line {line_number:,} is not a number and word:count pairs")
                numbers.append(np.array(fields[n_labels:], float))
                row_lengths.append(n_pairs)
        words, counts = np.concatenate(numbers).reshape(-1, 2).T
        n_words = max(n_words, words.max(initial=0) + 1 - index_base)
        n_lines, n_words = _check_shape(n_lines + len(lines), n_words)
        n_entries += len(words)
        _check_density(0, n_words, n_entries, vocab_size)
        indices, indptr = _to_integers(words) - index_base, np.cumsum(row_lengths)
        yield sp.csr_matrix((counts, indices, indptr), (len(indptr) - 1, n_words))


def _strip_comments_and_qids(data: bytes) -> bytes:
    return re.sub(rb"#.*|qid:\S+", b"", data)


def _iter_line_chunks(source: Source) -> Iterator[tuple[bytes, bool]]:
    """Yield `(whole_lines, is_last)` as bytes, because comments may be in any encoding."""
    for chunk in decode_source(source, "latin-1"):
        yield chunk.text.encode("latin-1").removeprefix(codecs.BOM_UTF8), chunk.is_last


def _check_shape(n_docs: float, n_words: float) -> tuple[int, int]:
    if n_docs > MAX_ROWS or n_words > _MAX_WORDS:
        raise ValueError(
            f"{n_docs:,.0f} documents and {n_words:,.0f} words exceed the limit of "
            f"{MAX_ROWS:,} and {_MAX_WORDS:,}"
        )
    return int(n_docs), int(n_words)


def _check_density(n_docs: int, n_words: int, n_entries: int, vocab_size: int | None) -> None:
    """Reject a shape far larger than `n_entries` justifies: empty rows and columns use memory."""
    allowance = _LIMIT_INCREASE_PER_ENTRY * n_entries + (vocab_size or 0)
    if n_docs > BASE_ROW_LIMIT + allowance or n_words > _BASE_WORD_LIMIT + allowance:
        raise ValueError(
            f"{n_docs:,} documents and {n_words:,} words exceed the limit for a file of only "
            f"{n_entries:,} entries. Check its sizes, or leave out the empty ones"
        )


def _to_integers(numbers: Array) -> Array:
    if (is_fraction := numbers != np.round(numbers)).any():
        raise ValueError(f"document or word number {numbers[is_fraction][0]} is not an integer")
    return numbers.astype(np.int64)


_PairFormat = partial(CountFormat, declares_n_words=False)  # lines of word:count pairs
COUNT_FORMATS = [
    CountFormat(
        name="uci", suffixes=(".uci",), file_name_pattern=r"docword\..*", read=_read_coordinates
    ),
    CountFormat(
        name="mm", suffixes=(".mm", ".mtx"), read=_read_matrix_market, may_be_transposed=True
    ),
    CountFormat(name="npz", suffixes=(".npz",), read=_read_npz, may_be_transposed=True),
    _PairFormat(name="ldac", suffixes=(".ldac", ".lda-c", ".blei"), read=_read_lda_c),
    _PairFormat(name="svmlight", suffixes=(".svmlight", ".svm", ".libsvm"), read=_read_svmlight),
    _PairFormat(name="svmlight0", read=partial(_read_svmlight, index_base=0)),
    _PairFormat(name="svmlight1", read=partial(_read_svmlight, index_base=1)),
]
