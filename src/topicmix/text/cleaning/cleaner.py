"""`Cleaner`, which applies the fixed rules and learned boilerplate, and its use on a corpus."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, TypeVar, cast

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.text.cleaning.boilerplate import PhraseSet, learn_boilerplate, remove_boilerplate
from topicmix.text.cleaning.edits import EditBuffer, EditKind, Example, RemovalSummary, TracedText
from topicmix.text.cleaning.rules import apply_rules, get_prefilter
from topicmix.text.cleaning.signatures import strip_dashed_signatures
from topicmix.text.documents import Documents, iter_utf8_batches
from topicmix.text.markup import MAX_TEXTS_WITHOUT_ARROW
from topicmix.text.packed_texts import decode_rows, pack_texts, replace_rows

_SAMPLE_ROWS = 2000  # Enough to learn a footer that 1% of the documents have.
# To bound the time on long documents, the sample has a share of the corpus's characters, clipped.
_SAMPLE_SHARE, _MIN_SAMPLE_LENGTH, _MAX_SAMPLE_LENGTH = 0.05, 1_000_000, 5_000_000
_EDGE_LENGTH = 20_000  # Characters sampled at each end of a long document: enough for a license.

_T = TypeVar("_T")
_Examples = defaultdict[EditKind, list[Example]]  # one example per affected document and kind


class CleanedTexts(NamedTuple):
    """Cleaned texts, one per input row, and the summary of what was removed."""

    texts: pl.Series
    removals: RemovalSummary


@dataclass(frozen=True)
class Cleaner:
    """Applies the fixed rules and removes learned `boilerplate`, from each text independently.

    Examples
    --------
    >>> cleaned = Cleaner().clean(pl.Series(["RT @ann: The <b>bridge</b> is shut", "NA"]))
    >>> [text.split() for text in cleaned.texts]
    [['The', 'bridge', 'is', 'shut'], []]
    >>> cleaned.removals.format_lines()[-1]
    'Removed @handles from 1 document, such as "RT @ann:".'
    """

    boilerplate: PhraseSet = field(default_factory=lambda: PhraseSet(np.zeros(0, np.int64)))

    def clean(self, texts: pl.Series) -> CleanedTexts:
        """Clean a column without nulls, also after a fork. If unchanged, `texts` is not copied."""
        examples: _Examples = defaultdict(list)
        if len(texts) <= MAX_TEXTS_WITHOUT_ARROW:
            rows = [_collect_result(self._clean_text(text), examples) for text in texts.to_list()]
            cleaned = pl.Series(texts.name, rows, pl.String) if examples else texts
        else:
            batches = [self._clean_batch(*batch, examples) for batch in iter_utf8_batches(texts)]
            cleaned = _to_series(texts.name, batches) if examples else texts
        return CleanedTexts(cleaned, RemovalSummary.from_examples(examples))

    def clean_with_offsets(self, text: str) -> TracedText:
        """Clean one text, and map each character of the result to its original offsets."""
        return self._clean_text(text).build_trace()

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays for the model file: hashes only, no text."""
        return {"boilerplate": self.boilerplate.hashes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Cleaner":
        """Rebuild a cleaner from the result of `to_arrays`, or raise `ValueError`."""
        hashes = arrays["boilerplate"]
        if hashes.ndim != 1 or hashes.dtype != np.int64:
            raise ValueError(f"boilerplate must be 1-D int64, got {hashes.dtype} {hashes.shape}")
        invalid = hashes[hashes <= np.r_[-1, hashes[:-1]]]
        if len(invalid):
            raise ValueError(f"boilerplate must be nonnegative and increasing, got {invalid[0]}")
        return cls(PhraseSet(np.array(hashes)))

    def _clean_text(self, text: str) -> EditBuffer:
        buffer = EditBuffer(text)
        if flags := get_prefilter().scan_text(text):
            apply_rules(buffer, flags)
        if len(self.boilerplate):
            for spans in self.boilerplate.find_spans(*pack_texts([buffer.text])).values():
                remove_boilerplate(buffer, spans)
        return buffer

    def _clean_batch(self, data: Array, ends: Array, examples: _Examples) -> tuple[Array, Array]:
        """Do `_clean_text` for packed texts. Only rows with a match become Python strings."""
        flags_by_row = get_prefilter().scan_texts(data, ends)
        dash_rows = [row for row, flags in flags_by_row.items() if flags == {"dashes"}]
        data, ends, signatures = strip_dashed_signatures(data, ends, dash_rows)
        if signatures:
            examples[EditKind.SIGNATURES] += signatures
        flags_by_row = {row: flags for row, flags in flags_by_row.items() if flags != {"dashes"}}
        data, ends = _apply_to_rows(data, ends, apply_rules, flags_by_row, examples)
        spans_by_row = self.boilerplate.find_spans(data, ends)
        return _apply_to_rows(data, ends, remove_boilerplate, spans_by_row, examples)


def _apply_to_rows(
    data: Array,
    ends: Array,
    edit: Callable[[EditBuffer, _T], None],
    arguments: Mapping[int, _T],
    examples: _Examples,
) -> tuple[Array, Array]:
    """Call `edit(buffer, arguments[row])` for each row in `arguments`, and repack the texts."""
    changed = {}
    for row, text in zip(arguments, decode_rows(data, ends, list(arguments)), strict=True):
        buffer = EditBuffer(text)
        edit(buffer, arguments[row])
        if buffer.examples:
            changed[row] = _collect_result(buffer, examples).encode()
    return replace_rows(data, ends, changed)


def _collect_result(buffer: EditBuffer, examples: _Examples) -> str:
    """Append the buffer's examples to `examples`, and return its text."""
    for kind, example in buffer.examples.items():
        examples[kind].append(example)
    return buffer.text


def _to_series(name: str, batches: list[tuple[Array, Array]]) -> pl.Series:
    """Wrap packed texts through Arrow, which needs neither a copy nor Polars' thread pool."""
    import pyarrow as pa

    columns = [
        pa.LargeStringArray.from_buffers(len(ends), *map(pa.py_buffer, (np.r_[0, ends], data)))
        for data, ends in batches
    ]
    return pl.Series(name, pa.chunked_array(columns))


def learn_cleaner(texts: Partitioned[pl.Series], previous: Cleaner | None = None) -> Cleaner:
    """Learn boilerplate, independently of the partitioning, and add that of `previous`."""
    # Duplicates count once, so that a frequently duplicated document is not learned as boilerplate.
    sample = _sample_texts(texts)
    distinct = pl.Series(list(dict.fromkeys(sample)), dtype=pl.String)
    cleaned = Cleaner().clean(distinct).texts.to_list()
    nonempty = [text for text in dict.fromkeys(cleaned) if text]
    hashes = learn_boilerplate(nonempty, len(sample) / max(len(texts), 1))
    if previous is not None:
        hashes = np.union1d(hashes, previous.boilerplate.hashes)
    return Cleaner(PhraseSet(hashes))


def _sample_texts(texts: Partitioned[pl.Series]) -> list[str]:
    """Draw texts in random order, up to the row and character limits."""
    rows = np.random.default_rng(0).choice(len(texts), min(len(texts), _SAMPLE_ROWS), replace=False)
    selected = texts.map(_take_truncated_rows, texts.get_row_ranges(), np.sort(rows))
    in_row_order = list(chain.from_iterable(selected.collect()))
    sample = [in_row_order[rank] for rank in rows.argsort().argsort().tolist()]
    ends = np.cumsum([0, *map(len, sample)])
    corpus_length = ends[-1] * len(texts) / max(len(sample), 1)
    max_length = np.clip(_SAMPLE_SHARE * corpus_length, _MIN_SAMPLE_LENGTH, _MAX_SAMPLE_LENGTH)
    return sample[: np.searchsorted(ends, max_length)]


def _take_truncated_rows(texts: pl.Series, span: range, rows: Array) -> list[str]:
    """Return the texts of those `rows` that are in `span`, omitting the middle of long ones."""
    local_rows = rows[(rows >= span.start) & (rows < span.stop)] - span.start
    return [
        f"{text[:_EDGE_LENGTH]}\n{text[-_EDGE_LENGTH:]}" if len(text) > 2 * _EDGE_LENGTH else text
        for text in texts[local_rows].to_list()
    ]


class CleanedCorpus(NamedTuple):
    """Cleaned documents, the cleaner for later ones (None if cleaning is off), and the summary."""

    documents: Partitioned[Documents]
    cleaner: Cleaner | None
    removals: RemovalSummary


def clean_corpus(documents: Partitioned[Documents], previous: Cleaner | None) -> CleanedCorpus:
    """Learn a corpus's boilerplate, clean it and persist the result. Token lists and counts pass
    through, as does everything if `previous` is None.
    """
    if previous is None or not len(documents) or not _is_text_column(documents.take_empty()):
        return CleanedCorpus(documents, previous, RemovalSummary())
    texts = cast(Partitioned[pl.Series], documents)
    cleaner = learn_cleaner(texts, previous)
    changes = texts.map(_clean_or_skip, cleaner).persist()
    removals = changes.map(_get_removals).collect()
    # A partition that was clean already is not stored again.
    choices = zip(removals, changes.map(attrgetter("texts")).items, texts.items, strict=True)
    items = [old if summary is None else new for summary, new, old in choices]
    total = RemovalSummary.sum_all(filter(None, removals))
    return CleanedCorpus(Partitioned(texts.executor, items, texts.sizes), cleaner, total)


def clean_documents(documents: Documents, cleaner: Cleaner | None) -> Documents:
    """Clean one partition. Token lists and counts pass through. Works in a forked process."""
    if cleaner is None or not _is_text_column(documents):
        return documents
    return cleaner.clean(cast(pl.Series, documents)).texts


def _is_text_column(documents: Documents) -> bool:
    return isinstance(documents, pl.Series) and documents.dtype == pl.String


def _clean_or_skip(texts: pl.Series, cleaner: Cleaner) -> CleanedTexts | None:
    """Return None if cleaning leaves `texts` unchanged."""
    result = cleaner.clean(texts)
    return None if result.texts is texts else result


def _get_removals(change: CleanedTexts | None) -> RemovalSummary | None:
    return None if change is None else change.removals
