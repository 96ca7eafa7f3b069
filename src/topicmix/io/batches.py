"""Conversion of tables to batches of documents, ids and kept columns, locally or on workers."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import polars as pl

from topicmix.errors import InputError
from topicmix.execution.executor import Call, Deferred, Executor, Value
from topicmix.execution.partition_operations import concatenate_partitions
from topicmix.io.columns import ReadSettings, TextTable, find_column, format_names, normalize_name
from topicmix.io.encoding import describe_replaced_bytes
from topicmix.io.readers.base import TableFormat, TableReader
from topicmix.io.sources import Source
from topicmix.io.text_columns import (
    build_documents,
    choose_text_columns,
    describe_duplicate_columns,
    find_full_text_columns,
    find_longer_text_columns,
)
from topicmix.text import partitions
from topicmix.text.documents import MAX_DOCUMENT_BYTES, Documents


class Batch(NamedTuple):
    """The documents, ids and kept columns of consecutive rows."""

    documents: Documents
    ids: pl.Series  # null where the row number will be the id
    columns: pl.DataFrame


class StoredBatch(NamedTuple):
    """A batch that is stored by an executor."""

    fields: Sequence[Deferred]  # one for each field of `Batch`
    n_rows: int


def make_null_ids(n_rows: int) -> pl.Series:
    """Make null ids, which are later replaced by row numbers."""
    return pl.repeat(None, n_rows, dtype=pl.String, eager=True).alias("id")


class _ColumnSelection(NamedTuple):
    """The columns selected from an input's first partition."""

    text_columns: list[str]
    id_column: str | None
    kept_columns: dict[str, str]  # requested name -> name in the file
    has_only_text: bool
    has_dynamic_columns: bool  # whether the format omits columns that no row fills
    longer_columns: list[str]  # other columns with more text
    notes: list[str]  # about duplicate columns


@dataclass
class ColumnSelector:
    """Selects one input's columns from its first table, and counts what is read."""

    source_name: str
    requested_text: Sequence[str]
    requested_id: str | None
    keep: Sequence[str]
    optional_names: frozenset[str] = frozenset()  # names that the input need not have
    n_rows: int = 0
    n_replaced: int = 0  # invalid bytes
    restored_counts: Counter[str] = field(default_factory=Counter)  # by full-text column
    notes: list[str] = field(default_factory=list)
    seen_columns: dict[str, str] = field(default_factory=dict)  # by normalized name, in order
    _selection: _ColumnSelection | None = None

    @property
    def text_columns(self) -> list[str]:
        """The text columns, or an empty list before the selection."""
        return self._selection.text_columns if self._selection else []

    def select_columns(self, table: TextTable) -> list[str]:
        """Return the names of all columns to read. The first table or sample decides them."""
        selection = self._ensure_selection(table)
        full_text_columns = find_full_text_columns(table, selection.text_columns)
        others = [*full_text_columns, *selection.kept_columns.values(), selection.id_column]
        return [*selection.text_columns, *filter(None, others)]

    def _ensure_selection(self, table: TextTable) -> _ColumnSelection:
        for name in table.names:
            self.seen_columns.setdefault(normalize_name(name), name)
        if self._selection is None:
            self._selection = self._make_selection(table)
        return self._selection

    def _is_absent_optional(self, name: str) -> bool:
        return name in self.optional_names and not self.has_column(name)

    def _make_selection(self, table: TextTable) -> _ColumnSelection:
        def resolve_name(name: str) -> str:
            may_be_absent = table.has_dynamic_columns or name in self.optional_names
            if may_be_absent and not self.has_column(name):
                return name
            return find_column(table.names, name, self.source_name)

        requested = self.requested_text
        if any(map(self._is_absent_optional, requested)):
            requested = [name for name in requested if name not in self.optional_names]
        text_columns = list(map(resolve_name, requested))
        text_columns = text_columns or choose_text_columns(table, self.source_name)
        id_column = self.requested_id
        if id_column and self._is_absent_optional(id_column) and not table.has_dynamic_columns:
            id_column = None
        if id_column or list(map(normalize_name, table.names)).count("id") == 1:
            id_column = resolve_name(id_column or "id")
        kept_columns = {name: resolve_name(name) for name in self.keep}
        other_columns = [id_column or "", *kept_columns.values()]
        return _ColumnSelection(
            text_columns,
            id_column,
            kept_columns,
            has_only_text=table.names == ["text"],
            has_dynamic_columns=table.has_dynamic_columns,
            longer_columns=find_longer_text_columns(table, text_columns),
            notes=describe_duplicate_columns(table, text_columns, other_columns),
        )

    def iter_batches(self, tables: Iterable[TextTable]) -> Iterator[Batch]:
        """Yield a batch for each of the input's partitions, in order, and update the counts."""
        for table in tables:
            selection = self._ensure_selection(table)
            self.notes, self.n_replaced = table.notes, table.n_replaced
            texts, restored_counts = build_documents(table, selection.text_columns)
            self.restored_counts += restored_counts
            if (is_too_long := texts.str.len_bytes() > MAX_DOCUMENT_BYTES).any():
                raise InputError(
                    f"Document {self.n_rows + is_too_long.arg_true()[0] + 1:,} of "
                    f"{self.source_name} exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MB."
                )
            self.n_rows += table.n_rows
            names = selection.kept_columns
            columns = {name: table.get_column_or_blank(names[name]) for name in names}
            yield Batch(texts, self._extract_ids(table, selection.id_column), pl.DataFrame(columns))

    def has_column(self, name: str) -> bool:
        """Return whether any partition so far had the column `name`, ignoring case and spacing."""
        return normalize_name(name) in self.seen_columns

    def copy_selection(self, other: "ColumnSelector") -> None:
        """Copy the selection and notes from `other`, which has read the input's first shard."""
        self._selection, self.notes = other._selection, other.notes
        self.seen_columns |= other.seen_columns

    def add_counts(self, other: "ColumnSelector") -> None:
        """Add the counts of `other`, a copy of this selector that has read one shard."""
        self.seen_columns |= other.seen_columns
        self.n_rows += other.n_rows
        self.n_replaced += other.n_replaced
        self.restored_counts += other.restored_counts

    def finalize(self, present_columns: Collection[str]) -> str:
        """Check that all required columns were present, and return the input's summary line.

        An input with dynamic columns may lack `present_columns`, which some other input has.
        """
        selection = self._selection
        assert selection is not None, "Every reader yields at least one table."
        exempt_columns = present_columns if selection.has_dynamic_columns else ()
        required_kept = [name for name in self.keep if name not in exempt_columns]
        for name in (*selection.text_columns, *required_kept, *filter(None, [selection.id_column])):
            if name not in self.optional_names and not self.has_column(name):
                find_column(list(self.seen_columns.values()), name, self.source_name)
        parts = [f"{self.source_name}: {self.n_rows:,} rows"]
        if not selection.has_only_text:
            parts.append(f"text in {format_names(selection.text_columns)}")
        for name, count in sorted(self.restored_counts.items()):
            parts.append(f"{count:,} cut texts taken in full from {name!r}")
        if unread := [n for n in selection.longer_columns if n not in self.restored_counts]:
            parts.append(f"more text in {format_names(unread, 3)}, which is not read (see --text)")
        parts += [*selection.notes, *self.notes, *describe_replaced_bytes(self.n_replaced)]
        return "; ".join(parts)

    def _extract_ids(self, table: TextTable, id_column: str | None) -> pl.Series:
        if id_column and not self._is_absent_optional(id_column):
            return table.get_column_or_blank(id_column).alias("id")
        if table.has_dynamic_columns and "id" in map(normalize_name, table.names):
            return table.get_column_or_blank("id").alias("id")
        return make_null_ids(table.n_rows)


def merge_small_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Merge small batches in order, to limit the overhead per partition, and drop empty ones."""
    pending: list[Batch] = []
    n_bytes = 0
    for batch in filter(lambda batch: len(batch.ids), batches):
        pending.append(batch)
        n_bytes += partitions.estimate_document_sizes(batch.documents).sum()
        if n_bytes > partitions.MAX_PARTITION_BYTES // 2:
            yield _concatenate_batches(pending)
            pending, n_bytes = [], 0
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[Batch]) -> Batch:
    return Batch(*(concatenate_partitions(*values) for values in zip(*batches, strict=True)))


class TableFile(NamedTuple):
    """A table file to read, with its column selector and shard readers."""

    source: Source
    format: TableFormat
    selector: ColumnSelector
    shards: list[TableReader]  # empty if the client reads the file


class _ShardTask(NamedTuple):
    source: Source
    read: TableReader
    selector: ColumnSelector


class _ShardResult(NamedTuple):
    batches: list[Batch]
    selector: ColumnSelector
    sizes: list[int]  # the row count of each batch


def split_into_shards(source: Source, format: TableFormat) -> list[TableReader]:
    """Return a reader for each shard, or an empty list if the client must read the file."""
    # Workers cannot read a pipe or an archive member.
    if not format.make_shards or not isinstance(source.path, Path):
        return []
    if source.is_compressed:
        return [format.read] if source.fits_in_one_task else []
    return format.make_shards(source)


def read_shards(
    executor: Executor, files: list[TableFile], settings: ReadSettings
) -> list[StoredBatch]:
    """Read `files` on the workers, and return their batches in order, stored there.

    A file's first shard selects the columns for its others. The selectors are updated in place.
    """

    def run_tasks(tasks: list[_ShardTask]) -> Iterator[tuple[Deferred, ColumnSelector, list[int]]]:
        results = executor.persist([Call(_read_shard, [Value(t), Value(settings)]) for t in tasks])
        reports = executor.collect([Call(attrgetter("selector", "sizes"), [r]) for r in results])
        for result, (selector, sizes) in zip(results, reports, strict=True):
            yield result, selector, sizes

    first_tasks = [_ShardTask(file.source, file.shards[0], file.selector) for file in files]
    first_results = list(run_tasks(first_tasks))
    later_tasks = []
    for file, (_, selector, _) in zip(files, first_results, strict=True):
        file.selector.copy_selection(selector)
        selector_copy = copy.deepcopy(file.selector)
        later_tasks += [_ShardTask(file.source, read, selector_copy) for read in file.shards[1:]]
    later_results = run_tasks(later_tasks)

    stored = []
    for file, first in zip(files, first_results, strict=True):
        for result, selector, sizes in (first, *islice(later_results, len(file.shards) - 1)):
            file.selector.add_counts(selector)
            for index, n_rows in enumerate(sizes):
                fields = [Call(_get_field, [result, Value(index), Value(f)]) for f in Batch._fields]
                stored.append(StoredBatch(fields, n_rows))
    return stored


def _get_field(result: _ShardResult, batch_index: int, field_name: str) -> object:
    return getattr(result.batches[batch_index], field_name)


def _read_shard(task: _ShardTask, settings: ReadSettings) -> _ShardResult:
    path = Path(task.source.path)
    if not path.exists():
        raise InputError(f"Input {path} does not exist on the worker; use a shared filesystem.")
    selector = copy.deepcopy(task.selector)  # Each shard needs separate counts.
    tables = task.read(task.source, replace(settings, choose_columns=selector.select_columns))
    batches = list(merge_small_batches(selector.iter_batches(tables)))
    return _ShardResult(batches, selector, [len(batch.ids) for batch in batches])
