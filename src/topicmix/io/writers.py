"""Atomic table writers for CSV, TSV, JSON Lines and Parquet."""

import codecs
import io
import shutil
from pathlib import Path

import polars as pl

from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.io.atomic import stage_files

TABLE_FORMATS = ("csv", "tsv", "jsonl", "parquet")

_SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMULA_PATTERN = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER_PATTERN = r"^[-+]?[0-9]+(?:[.,][0-9]+)?$"


def get_table_format(path: Path) -> str:
    """Return the member of `TABLE_FORMATS` that the suffix of `path` names, or raise an error."""
    suffix = path.suffix.lower()[1:]
    if suffix not in TABLE_FORMATS:
        raise InputError(f"The name {path} must end in one of: .{' .'.join(TABLE_FORMATS)}.")
    return suffix


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write an in-memory table atomically, in the format that the suffix of `path` names."""
    format = get_table_format(path)
    with stage_files(path.parent) as staging_directory:
        _write_file(table, format, str(staging_directory / path.name))


def write_partitioned(
    tables: Partitioned[pl.DataFrame], path: Path, partitioned: bool = False
) -> None:
    """Write a table of any size atomically, in the format that the suffix of `path` names.

    If `partitioned`, `path` becomes a directory, and each worker writes a file per partition.
    """
    format, indices = get_table_format(path), range(len(tables.items))
    with stage_files(path.parent) as staging_directory:
        staged_path = staging_directory / path.name
        if partitioned:
            staged_path.mkdir()
            part_paths = (str(staged_path / f"part-{i:06}.{format}") for i in indices)
            tables.map(_write_file, format, tables.assign_to_partitions(part_paths)).persist()
        elif format == "parquet":
            _write_row_groups(tables, staged_path)
        else:
            is_first = tables.assign_to_partitions(i == 0 for i in indices)
            _write_concatenated(tables.map(_serialize_table, format, is_first), staged_path)


def _write_file(table: pl.DataFrame, format: str, path: str) -> None:
    if not (directory := Path(path).parent).is_dir():
        raise InputError(
            f"Output directory {directory} does not exist on the worker; use a shared filesystem."
        )
    data = _serialize_table(table, format, include_header=True)
    Path(path).write_bytes(codecs.BOM_UTF8 + data if _needs_bom(data, format) else data)


def _needs_bom(data: bytes, format: str) -> bool:
    """Excel misreads non-ASCII UTF-8 without a byte-order mark. ASCII is written without one."""
    return format in _SEPARATORS and not data.isascii()


def _write_concatenated(partitions: Partitioned[bytes], path: Path) -> None:
    format, has_bom, needs_bom = get_table_format(path), False, False
    with path.open("wb") as file:
        for data in partitions:
            needs_bom = needs_bom or _needs_bom(data, format)
            if needs_bom and not file.tell():
                file.write(codecs.BOM_UTF8)
                has_bom = True
            file.write(data)
    if needs_bom and not has_bom:  # The first partition was ASCII, so copy after a BOM.
        path_without_bom = path.replace(path.with_suffix(".unmarked"))
        with path_without_bom.open("rb") as source, path.open("wb") as file:
            file.write(codecs.BOM_UTF8)
            shutil.copyfileobj(source, file)
        path_without_bom.unlink()


def _write_row_groups(tables: Partitioned[pl.DataFrame], path: Path) -> None:
    import pyarrow.parquet as pq

    row_groups = (table.to_arrow() for table in tables)
    first_group = next(row_groups)
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, first_group.schema, use_dictionary=["topic", "tokens"]) as writer,
    ):
        writer.write_table(first_group)
        for row_group in row_groups:
            writer.write_table(row_group)


def _serialize_table(table: pl.DataFrame, format: str, include_header: bool) -> bytes:
    buffer = io.BytesIO()
    if format == "parquet":
        table.write_parquet(buffer)
    elif format == "jsonl":
        table.write_ndjson(buffer)
    else:
        table = pl.DataFrame([_escape_formulas(c) if c.dtype == pl.String else c for c in table])
        table.columns = _escape_formulas(pl.Series(table.columns)).to_list()
        table.write_csv(buffer, separator=_SEPARATORS[format], include_header=include_header)
    return buffer.getvalue()


def _escape_formulas(texts: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    is_formula = texts.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return texts
    is_formula &= ~texts.str.contains(_NUMBER_PATTERN)
    return ("'" + texts).zip_with(is_formula.fill_null(False), texts).alias(texts.name)
