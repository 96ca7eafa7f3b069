"""Joining a separate metadata table to the documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.io.columns import ReadSettings, find_column, format_names, normalize_name
from topicmix.io.discovery import PathName, discover_files
from topicmix.io.formats import read_tables
from topicmix.io.values import make_row_numbers

_JOIN_BY_ROW = "row"  # the value of --metadata-id that joins the rows in order
_ID_COLUMN_NAMES = "id", "doc_id", "file", "filename", "file name"
_MAX_DISPLAYED_IDS = 3
_TURN_NUMBER_PATTERN = r"(\.\w+)#\d+$"  # after the file name in the id of a transcript's turn


@dataclass(frozen=True)
class Metadata:
    """A table of strings with one row per document, in any order, and the files that hold it."""

    name: str
    files: list[Path]
    table: pl.DataFrame

    @staticmethod
    def read(path: PathName) -> "Metadata":
        """Read one table of any format into memory. It must have a header."""
        settings = ReadSettings(requested_columns=[], encoding=None, sheet=None, header=True)
        files, _ = discover_files([path], None, settings)
        if len(files) != 1:
            raise InputError(f"The metadata must be one table, but {path} is {len(files):,} files.")
        [(source, format)] = files
        frames = [table.frame for table in read_tables(source, format, settings)]
        if not frames:
            raise InputError(f"There are no rows below the header of {source.name}.")
        disk_paths = [source.path.absolute()] if isinstance(source.path, Path) else []
        return Metadata(source.name, disk_paths, pl.concat(frames, how="diagonal").fill_null(""))

    def has_column(self, name: str) -> bool:
        """Return whether the table has the column `name`, ignoring case and spacing."""
        return normalize_name(name) in map(normalize_name, self.table.columns)

    def align_rows(
        self, ids: Partitioned[pl.Series], names: Sequence[str], id_column: str | None
    ) -> tuple[pl.DataFrame, str]:
        """Return the columns `names` in the order of `ids`, matched one to one, and a summary.

        `id_column` is a column name, `_JOIN_BY_ROW`, or None to detect it. All turns of a
        transcript may share the row of their file.
        """
        document_ids, file_indices = ids.to_memory().str.strip_chars(), None
        if len(self.table) < len(document_ids) and document_ids.str.contains("#").any():
            file_ids = document_ids.str.replace(_TURN_NUMBER_PATTERN, "$1")
            if not file_ids.equals(document_ids):
                file_indices = file_ids.rle_id()
                document_ids = file_ids.filter(file_indices.is_first_distinct())
        if id_column is None:
            id_column = self._detect_id_column(document_ids)
        elif id_column == _JOIN_BY_ROW and not self.has_column(_JOIN_BY_ROW):
            id_column = None
        else:
            id_column = find_column(self.table.columns, id_column, self.name)

        if id_column is not None:
            table = self.table[self._match_rows_by_id(document_ids, id_column)]
            join_key = repr(id_column)
        elif len(self.table) == len(document_ids):
            table, join_key = self.table, "row"
        else:
            raise InputError(
                f"{self.name} has {len(self.table):,} rows, but there are {len(document_ids):,} "
                "documents."
            )
        columns = {name: table[find_column(table.columns, name, self.name)] for name in names}
        if file_indices is not None:
            columns = {name: column.gather(file_indices) for name, column in columns.items()}
        return pl.DataFrame(columns), f"{self.name}: {len(table):,} rows; joined by {join_key}"

    def _detect_id_column(self, ids: pl.Series) -> str | None:
        """Find the first column that contains most of `ids`. None means a join by row."""
        are_numbered = ids.equals(make_row_numbers(1, len(ids)))
        # Any column of small integers matches row numbers, so then only id names are tried.
        id_names = [name for name in self.table.columns if normalize_name(name) in _ID_COLUMN_NAMES]
        for name in id_names if are_numbered else [*id_names, *self.table.columns]:
            values = self.table[name].str.strip_chars()
            if are_numbered and values.equals(make_row_numbers(0, len(values))):
                return None
            if 2 * _normalize_path_ids(ids, values).is_in(values.implode()).sum() > len(ids):
                return name
        if are_numbered:
            return None
        raise InputError(
            f"No column of {self.name} has the documents' ids, such as "
            f"{format_names(ids[:_MAX_DISPLAYED_IDS])}. Name one with --metadata-id, or give "
            f"--metadata-id {_JOIN_BY_ROW} if its rows are in the documents' order."
        )

    def _match_rows_by_id(self, ids: pl.Series, column: str) -> pl.Series:
        metadata_ids = self.table[column].str.strip_chars()
        ids = _normalize_path_ids(ids, metadata_ids)
        mismatches = {
            "Ids that are in several rows": metadata_ids.filter(metadata_ids.is_duplicated()),
            "Ids that several documents have": ids.filter(ids.is_duplicated()),
            "Documents without a row": ids.filter(~ids.is_in(metadata_ids.implode())),
            "Rows without a document": metadata_ids.filter(~metadata_ids.is_in(ids.implode())),
        }
        messages = []
        for description, mismatched_ids in mismatches.items():
            if len(distinct := mismatched_ids.unique(maintain_order=True)):
                examples = format_names(distinct[:_MAX_DISPLAYED_IDS])
                messages.append(f"{description}: {len(distinct):,}, such as {examples}.")
        if messages:
            raise InputError(
                f"The column {column!r} of {self.name} does not match the documents' ids. "
                + " ".join(messages)
            )
        return ids.replace_strict(metadata_ids, np.arange(len(metadata_ids)))


def _normalize_path_ids(ids: pl.Series, metadata_ids: pl.Series) -> pl.Series:
    """Strip the directory, the suffix or both from `ids`, whichever best matches `metadata_ids`."""
    if ids.is_in(metadata_ids.implode()).all():
        return ids
    paths = [PurePosixPath(document_id.replace("\\", "/")) for document_id in ids]
    variants = [
        ids,
        pl.Series([path.name for path in paths]),
        pl.Series([str(path.parent / path.stem) for path in paths]),
        pl.Series([path.stem for path in paths]),
    ]
    return max(variants, key=lambda variant: variant.is_in(metadata_ids.implode()).sum())
