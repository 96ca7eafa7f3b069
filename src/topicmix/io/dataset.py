"""`read` and `scan`: load any supported input as documents, ids and kept columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import TypedDict, Unpack

import polars as pl

from topicmix.errors import InputError
from topicmix.execution.executor import Executor
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.batches import (
    Batch,
    ColumnSelector,
    StoredBatch,
    TableFile,
    make_null_ids,
    merge_small_batches,
    read_shards,
    split_into_shards,
)
from topicmix.io.columns import ReadSettings, format_names
from topicmix.io.discovery import InputFile, PathName, discover_files, filter_files
from topicmix.io.formats import get_format, read_tables
from topicmix.io.metadata import Metadata
from topicmix.io.readers.base import CountFormat, DocumentFormat, TableFormat
from topicmix.io.readers.counts import find_adjacent_vocabulary, read_counts
from topicmix.io.readers.documents import format_file_counts, read_documents
from topicmix.io.sources import Source, is_archive
from topicmix.io.values import make_row_numbers
from topicmix.text.documents import Documents


@dataclass(frozen=True)
class Dataset:
    """Documents in memory, as `read` returns them.

    Attributes
    ----------
    documents : polars.Series or Counts
        The texts, or the counts of their words. `TopicModel` takes either.
    ids : polars.Series
        The strings of the id column; else the file names, or row numbers from 1.
    columns : polars.DataFrame
        The columns named in `keep`, as text.
    summary : list of str
        What was read and how, a line for each input.
    files : list of Path
        Every file on disk that was read, including archives and vocabularies.

    Examples
    --------
    >>> import pathlib, topicmix
    >>> _ = pathlib.Path("notes.txt").write_text("The bus was late\\nA kind nurse\\n")
    >>> data = topicmix.read("notes.txt")
    >>> data.ids.to_list()
    ['1', '2']
    >>> data.summary
    ['notes.txt: 2 rows; ASCII; one document a line']
    """

    documents: Documents
    ids: pl.Series
    columns: pl.DataFrame
    summary: list[str]
    files: list[Path]


@dataclass(frozen=True)
class PartitionedDataset:
    """A `Dataset` whose rows are in partitions, which may be on disk or on a cluster."""

    documents: Partitioned[Documents]
    ids: Partitioned[pl.Series]
    columns: Partitioned[pl.DataFrame]
    summary: list[str]
    files: list[Path]
    text_columns: list[str]  # those of the first input
    kept_columns: list[str]

    def get_column(self, name: str) -> Partitioned[pl.Series]:
        """Return the kept column `name`, spelled as in `keep`."""
        return self.columns.map(_get_kept_column, name)


@dataclass(frozen=True)
class Scan:
    """Files and read options, before reading. `scan` creates one, and documents most fields.

    `optional` holds the names in `text`, `id`, `keep` and `sheet` that are used only if an input
    has them. An optional kept column that no input has is omitted. An optional vocabulary is used
    only for count files without an adjacent one.
    """

    inputs: Sequence[PathName]
    text: list[str]
    id: str | None
    keep: list[str]
    format: str | None
    encoding: str | None
    sheet: str | None
    header: bool | None
    vocabulary: PathName | None
    optional: frozenset[str] = frozenset()
    metadata: PathName | None = None
    metadata_id: str | None = None
    legacy_detection: bool = False  # see `ReadSettings`

    def open(self, executor: Executor) -> PartitionedDataset:
        """Read the files into partitions that `executor` stores."""
        check_polars_usable()
        if self.metadata is not None:
            return self._open_with_metadata(Metadata.read(self.metadata), executor)
        if self.metadata_id is not None:
            raise InputError(f"--metadata-id {self.metadata_id!r} needs a file of --metadata.")
        requested = [*self.text, *self.keep, *filter(None, [self.id])]
        settings = ReadSettings(
            requested_columns=requested,
            encoding=self.encoding,
            sheet=self.sheet,
            header=self.header,
            optional_names=self.optional,
            text_columns=self.text,
            legacy_detection=self.legacy_detection,
        )
        format = get_format(self.format) if self.format else None
        files, summary = discover_files(self.inputs, format, settings)
        selectors: list[ColumnSelector] = []
        if count_files := filter_files(files, CountFormat):
            if settings.required_columns or len(count_files) < len(files):
                raise InputError(
                    f"{count_files[0][0].name} is a file of counts, which has no columns and "
                    "cannot be mixed with text. Columns can come from a table of --metadata."
                )
            stored = _store_batches(self._read_counts(count_files, summary), executor)
        else:
            stored, selectors = self._read_texts(files, settings, executor)
        kept_columns = [name for name in self.keep if any(s.has_column(name) for s in selectors)]
        summary += [selector.finalize(kept_columns) for selector in selectors]
        if not stored:
            raise InputError(f"There are no rows below the header of {files[0].source.name}.")

        sizes = [batch.n_rows for batch in stored]
        by_field = list(zip(*(batch.fields for batch in stored), strict=True))
        documents = Partitioned[Documents](executor, by_field[0], sizes)
        ids = Partitioned[pl.Series](executor, by_field[1], sizes)
        columns = Partitioned[pl.DataFrame](executor, by_field[2], sizes)
        if kept_columns != self.keep:
            columns = columns.map(_select_columns, kept_columns)
        if executor.is_remote:  # Distribute the batches of each shard among the workers.
            documents, ids, columns = documents.persist(), ids.persist(), columns.persist()
        ids = ids.map(_fill_ids_with_row_numbers, ids.get_row_ranges())
        text_columns = list(selectors[0].text_columns) if selectors else []
        paths = self._list_read_paths(files)
        return PartitionedDataset(
            documents, ids, columns, summary, paths, text_columns, kept_columns
        )

    def _open_with_metadata(self, metadata: Metadata, executor: Executor) -> PartitionedDataset:
        """Take each kept column from `metadata` if it has it, and otherwise from the inputs."""
        metadata_columns = [name for name in self.keep if metadata.has_column(name)]
        input_columns = [name for name in self.keep if name not in metadata_columns]
        # Optional, so that a missing column is reported below, for both files.
        optional = self.optional | (set(input_columns) - {*self.text, self.id})
        input_scan = replace(self, metadata=None, metadata_id=None)
        dataset = replace(input_scan, keep=input_columns, optional=optional).open(executor)
        available = {*dataset.kept_columns, *metadata_columns}
        if missing := [name for name in input_columns if name not in available | self.optional]:
            raise InputError(
                f"Neither the documents nor {metadata.name} have a column {missing[0]!r}. That "
                f"file's columns are {format_names(metadata.table.columns)}."
            )
        table, note = metadata.align_rows(dataset.ids, metadata_columns, self.metadata_id)
        kept = [name for name in self.keep if name in available]
        extra_columns = [Partitioned.from_value(column, executor) for column in table]
        columns = dataset.columns.map(_select_columns, kept, *extra_columns).persist()
        files, summary = [*dataset.files, *metadata.files], [*dataset.summary, note]
        return replace(dataset, columns=columns, kept_columns=kept, files=files, summary=summary)

    def _resolve_vocabulary(self, source: Source) -> Path | None:
        requested_path = Path(self.vocabulary) if self.vocabulary else None
        if requested_path and str(self.vocabulary) not in self.optional:
            return requested_path
        return find_adjacent_vocabulary(source) or requested_path

    def _list_read_paths(self, files: list[InputFile]) -> list[Path]:
        """List every file that was read from disk: inputs, archives and vocabularies."""
        paths = [source.path for source, _ in files if isinstance(source.path, Path)]
        input_paths = (Path(name).expanduser() for name in self.inputs)
        paths += [path for path in input_paths if is_archive(path) and path.is_file()]
        count_sources = (source for source, _ in filter_files(files, CountFormat))
        paths += filter(None, map(self._resolve_vocabulary, count_sources))
        return list(dict.fromkeys(path.absolute() for path in paths))

    def _read_texts(
        self, files: list[InputFile], settings: ReadSettings, executor: Executor
    ) -> tuple[list[StoredBatch], list[ColumnSelector]]:
        """Read the tables, each with a selector, and then the document files, which share one."""
        tables = []
        for source, format in filter_files(files, TableFormat):
            shards = split_into_shards(source, format) if executor.is_remote else []
            tables.append(TableFile(source, format, self._make_selector(source.name), shards))
        stored = []
        for on_workers, group in groupby(tables, lambda table: bool(table.shards)):
            if on_workers:
                stored += read_shards(executor, list(group), settings)
            else:
                batches = chain.from_iterable(_read_locally(table, settings) for table in group)
                stored += _store_batches(batches, executor)
        selectors = [table.selector for table in tables]
        if documents := filter_files(files, DocumentFormat):
            selector = self._make_selector(format_file_counts([format for _, format in documents]))
            split_exports = self.format != "document" and not self.legacy_detection
            document_tables = read_documents(documents, settings, split_exports)
            stored += _store_batches(selector.iter_batches(document_tables), executor)
            selectors.append(selector)
        return stored, selectors

    def _make_selector(self, source_name: str) -> ColumnSelector:
        return ColumnSelector(source_name, self.text, self.id, self.keep, self.optional)

    def _read_counts(
        self, sources: list[tuple[Source, CountFormat]], summary: list[str]
    ) -> Iterator[Batch]:
        words = None
        for source, format in sources:
            n_rows, vocabulary = 0, self._resolve_vocabulary(source)
            for counts, notes in read_counts(source, format, vocabulary, self.encoding):  # noqa: B007
                n_rows += len(counts)
                yield Batch(counts, make_null_ids(len(counts)), pl.DataFrame())
            if words is None:
                words = counts.words
            if not counts.words.equals(words):
                raise InputError(
                    f"{source.name} has other words than {sources[0][0].name}. Set --vocabulary."
                )
            summary_parts = [f"{source.name}: {n_rows:,} rows", f"{format.name} counts", *notes]
            summary.append("; ".join(summary_parts))


def scan(
    *inputs: PathName,
    text: str | Sequence[str] = (),
    id: str | None = None,
    keep: str | Sequence[str] = (),
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    vocabulary: PathName | None = None,
    metadata: PathName | None = None,
    metadata_id: str | None = None,
) -> Scan:
    """Specify the files that hold the documents, without reading them yet.

    They are read when they are used, a partition at a time, so they need not fit in memory. Every
    option is detected from the files unless it is given.

    Parameters
    ----------
    *inputs : str or path
        Files, directories, glob patterns, zip archives or "-" (standard input), in order.
    text : str or sequence of str, optional
        The column of the documents. Several are joined.
    id : str, optional
        The column of their ids.
    keep : str or sequence of str, optional
        Other columns to read.
    format : str, optional
        The files' format, such as "csv", where their names do not tell.
    encoding : str, optional
        Such as "utf-8" or "cp1252".
    sheet : str, optional
        The sheet of a workbook.
    header : bool, optional
        Whether a table has a header.
    vocabulary : str or path, optional
        The words of a file of counts, one a line.
    metadata : str or path, optional
        A table with a row for each document, whose columns `keep` can name too.
    metadata_id : str, optional
        Its column of the documents' ids, or "row" to join it in order.

    Returns
    -------
    Scan
        What a model's methods take in place of the documents.

    Examples
    --------
    >>> import pathlib, topicmix
    >>> rows = ["id,text", *(f"{i},late train and bus" for i in range(20))]
    >>> rows += [f"{i},kind nurse and doctor" for i in range(20, 40)]
    >>> _ = pathlib.Path("posts.csv").write_text("\\n".join(rows))
    >>> files = topicmix.scan("posts.csv")
    >>> topicmix.TopicModel(2, model="lda").fit_transform(files).shape
    (40, 2)
    """
    text, keep = ([names] if isinstance(names, str) else list(names) for names in (text, keep))
    if format is not None:
        format = get_format(format).name
    files = Scan(inputs, text, id, keep, format, encoding, sheet, header, vocabulary)
    return replace(files, metadata=metadata, metadata_id=metadata_id)


class _ScanOptions(TypedDict, total=False):
    text: str | Sequence[str]
    id: str | None
    keep: str | Sequence[str]
    format: str | None
    encoding: str | None
    sheet: str | None
    header: bool | None
    vocabulary: PathName | None
    metadata: PathName | None
    metadata_id: str | None


def read(*inputs: PathName, **options: Unpack[_ScanOptions]) -> Dataset:
    """Read files into memory now.

    Parameters
    ----------
    *inputs : str or path
        Files, directories, glob patterns, zip archives or "-" (standard input).
    **options
        The options of `scan`.

    Returns
    -------
    Dataset
        The documents, their ids, the kept columns and a summary.

    Examples
    --------
    >>> import pathlib, topicmix
    >>> rows = "id,region,answer\\n007,North,The bus was late\\n008,South,A kind nurse\\n"
    >>> _ = pathlib.Path("survey.csv").write_text(rows)
    >>> data = topicmix.read("survey.csv", keep="region")
    >>> data.documents.to_list()
    ['The bus was late', 'A kind nurse']
    >>> data.ids.to_list(), data.columns["region"].to_list()
    (['007', '008'], ['North', 'South'])
    """
    dataset = scan(*inputs, **options).open(LocalExecutor(1))
    documents, ids = dataset.documents.to_memory(), dataset.ids.to_memory()
    return Dataset(documents, ids, dataset.columns.to_memory(), dataset.summary, dataset.files)


def _read_locally(file: TableFile, settings: ReadSettings) -> Iterator[Batch]:
    settings = replace(settings, choose_columns=file.selector.select_columns)
    return file.selector.iter_batches(read_tables(file.source, file.format, settings))


def _store_batches(batches: Iterable[Batch], executor: Executor) -> list[StoredBatch]:
    """Store each field of each batch in `executor`, as the batches are read."""
    sizes = []

    def iter_fields() -> Iterator[Documents | pl.DataFrame]:
        for batch in merge_small_batches(batches):
            sizes.append(len(batch.ids))
            yield from batch

    items, n_fields = executor.store(iter_fields()), len(Batch._fields)
    return [StoredBatch(items[n_fields * i : n_fields * (i + 1)], n) for i, n in enumerate(sizes)]


def _fill_ids_with_row_numbers(ids: pl.Series, rows: range) -> pl.Series:
    if not ids.has_nulls():
        return ids
    return ids.zip_with(ids.is_not_null(), make_row_numbers(rows.start + 1, len(rows)))


def _select_columns(columns: pl.DataFrame, names: list[str], *extra: pl.Series) -> pl.DataFrame:
    by_name = {column.name: column for column in (*columns, *extra)}
    return pl.DataFrame({name: by_name[name] for name in names})


def _get_kept_column(columns: pl.DataFrame, name: str) -> pl.Series:
    if name not in columns.columns:
        raise InputError(f"The column {name!r} was not read. Name it in `keep`.")
    return columns[name]
