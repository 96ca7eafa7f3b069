"""Parquet files, read in batches of rows."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from topicmix.errors import InputError
from topicmix.io.columns import ReadSettings, TextTable
from topicmix.io.readers.base import BASE_ROW_LIMIT, MAX_ROWS, TableFormat, TableReader
from topicmix.io.sources import Source
from topicmix.text import partitions

if TYPE_CHECKING:  # pyarrow is slow to import, and most commands do not need it
    import pyarrow as pa
    import pyarrow.parquet as pq

_MAX_ROWS_PER_BYTE = 10  # More rows than this are nearly all blank or identical.
_MAX_BATCH_ROWS = 65_536
_PROBE_ROWS = 64  # read to estimate the size of a row

# The Arrow types that Polars can cast to strings. It panics on some of the others.
_CASTABLE_TYPE_PREFIXES = tuple(
    "string large_string dictionary<values=string int uint float double bool date time "
    "decimal128".split()
)


def _read_parquet(
    source: Source, settings: ReadSettings, row_groups: Sequence[int] | None = None
) -> Iterator[TextTable]:
    """Read the selected columns of `row_groups` (default: all). Nested columns are named `a.b`."""
    with _open_parquet(source) as file:
        if row_groups is None:
            row_groups = range(file.num_row_groups)
        types = dict(_iter_scalar_fields(list(file.schema_arrow)))
        names = list(types)
        if settings.choose_columns is not None:

            def read_first_batch(name: str) -> pl.Series:
                for batch in _iter_batches(file, [name], row_groups):
                    return _convert_to_strings(batch[name])
                return pl.Series(dtype=pl.String)

            # Some programs store text as binary, but beside string columns those are images.
            strings = [name for name in names if "string" in str(types[name])]
            candidates = strings or [name for name in names if "binary" in str(types[name])]
            sample = TextTable(names, 0, read_first_batch, text_candidates=candidates or None)
            selected = settings.choose_columns(sample)
            names = [name for name in names if name in selected]
        if not file.metadata.num_rows:
            yield TextTable.from_frame(pl.DataFrame(schema=dict.fromkeys(names, pl.String)))
        for batch in _iter_batches(file, names, row_groups):
            columns = {name: _convert_to_strings(batch[name]) for name in names}
            yield TextTable.from_frame(pl.DataFrame(columns))


def _make_shards(source: Source) -> list[TableReader]:
    """Split the row groups into shards of at least half a partition, except the last."""
    with _open_parquet(source) as file:
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        sizes = [group.total_byte_size for group in row_groups]
    shards: list[list[int]] = [[]]
    shard_bytes = 0
    for group_index, size in enumerate(sizes):
        if shard_bytes > partitions.MAX_PARTITION_BYTES // 2:
            shards.append([])
            shard_bytes = 0
        shards[-1].append(group_index)
        shard_bytes += size
    return [partial(_read_parquet, row_groups=shard) for shard in shards]


@contextmanager
def _open_parquet(source: Source) -> Iterator["pq.ParquetFile"]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    is_direct_file = isinstance(source.path, Path) and not source.is_compressed
    with pa.OSFile(str(source.path)) if is_direct_file else io.BytesIO(source.read()) as data:
        try:
            file = pq.ParquetFile(data, buffer_size=2**20, pre_buffer=False)
            n_rows = file.metadata.num_rows
            max_rows = min(MAX_ROWS, BASE_ROW_LIMIT + _MAX_ROWS_PER_BYTE * source.size)
            if n_rows > max_rows:
                raise InputError(
                    f"{source.name} declares {n_rows:,} rows, which exceed the limit of "
                    f"{max_rows:,} for a file of {source.size:,} bytes."
                )
            yield file
        except (pa.ArrowException, OSError, KeyError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{source.name} is not a readable Parquet file: {error}") from None
    pa.default_memory_pool().release_unused()


def _iter_scalar_fields(
    fields: list["pa.Field"], prefix: str = ""
) -> Iterator[tuple[str, "pa.DataType"]]:
    """Yield the name and type of each column that converts to text, so no vectors or maps."""
    import pyarrow as pa

    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _iter_scalar_fields(list(field.type), f"{prefix}{field.name}.")
        elif not pa.types.is_nested(field.type) or _is_token_list(field.type):
            yield prefix + field.name, field.type


def _is_token_list(data_type: "pa.DataType") -> bool:
    import pyarrow as pa

    is_list = pa.types.is_list(data_type) or pa.types.is_large_list(data_type)
    return is_list and str(data_type.value_type) in ("string", "large_string", "string_view")


def _iter_batches(
    file: "pq.ParquetFile", names: list[str], row_groups: Sequence[int]
) -> Iterator["pa.Table"]:
    """Yield batches of about one partition, with structs flattened."""
    import pyarrow as pa

    for index in row_groups:
        metadata = file.metadata.row_group(index)
        read = partial(file.iter_batches, row_groups=[index], columns=names, use_threads=False)
        # Dictionary encoding makes rows smaller on disk, so measure the first ones in memory too.
        for probe in islice(read(_PROBE_ROWS), 1):
            disk_row_bytes = metadata.total_byte_size / metadata.num_rows
            row_bytes = max(disk_row_bytes, probe.nbytes / len(probe), 1)
            n_rows = min(_MAX_BATCH_ROWS, 1 + int(partitions.MAX_PARTITION_BYTES / row_bytes))
            for batch in read(n_rows):
                table = pa.Table.from_batches([batch])
                while any(map(pa.types.is_struct, table.schema.types)):
                    table = table.flatten()
                yield table


def _convert_to_strings(column: "pa.ChunkedArray") -> pl.Series:
    import pyarrow as pa

    data_type = column.type
    if _is_token_list(data_type):
        return pl.Series(column).list.join(" ").fill_null("")
    has_offset = str(getattr(data_type, "tz", "")).startswith(("+", "-"))
    if str(data_type).startswith(_CASTABLE_TYPE_PREFIXES) and not has_offset:
        return pl.Series(column).cast(pl.String).fill_null("")
    if str(data_type).startswith(("timestamp", "duration")):  # Python has no nanoseconds
        microsecond_type = pa.timestamp("us", data_type.tz) if has_offset else pa.duration("us")
        column = column.cast(microsecond_type, safe=False)
    return pl.Series([_format_cell(value) for value in column.to_pylist()], dtype=pl.String)


def _format_cell(value: object) -> str:
    if isinstance(value, bytes):  # Escapes keep binary ids distinct.
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


PARQUET = TableFormat(
    name="parquet", suffixes=(".parquet", ".pq"), read=_read_parquet, make_shards=_make_shards
)
