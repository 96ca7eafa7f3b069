"""Parquet columns of any type, which are read only when they are used."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq

from topicmix import read, scan
from topicmix.execution.local import LocalExecutor
from topicmix.io.dates import parse_dates

TEXTS = ["the red fox", "a brown hen"]


def test_parquet_columns_of_any_type_are_read_only_when_used(monkeypatch):
    zone = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
    timestamp = datetime.datetime(2024, 2, 1, 1, tzinfo=zone)  # still January in UTC
    columns = {
        "said": pa.array(TEXTS).dictionary_encode(),
        "price": pa.array([decimal.Decimal("1.50"), None], pa.decimal256(50, 2)),
        "when": pa.array([timestamp, None], pa.timestamp("ns", "+05:30")),
        "user": [{"home": {"city": "Pune"}, "photo": b"\xff"}, None],
        "took": [datetime.timedelta(1), None],
        "id": pa.array([b"\xff" * 16, b"\xfe" * 16], pa.binary(16)),
        "vector": [[0.5], [1.5]],
        "likes": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    dataset = scan("a.parquet", keep=["price", "when", "user.home.city", "took"]).open(
        LocalExecutor(1)
    )
    assert dataset.documents.to_memory().to_list() == TEXTS
    assert dataset.ids.to_memory().n_unique() == 2
    assert dataset.get_column("price").to_memory().to_list() == ["1.50", ""]
    assert dataset.get_column("user.home.city").to_memory().to_list() == ["Pune", ""]
    assert parse_dates(dataset.get_column("when")).to_memory().to_list() == [timestamp.date(), None]

    requested, iter_batches = set(), pq.ParquetFile.iter_batches

    def record_columns(file, *arguments, **options):
        requested.update(options["columns"])
        return iter_batches(file, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", record_columns)
    assert read("a.parquet", text="said").documents.to_list() == TEXTS
    assert requested == {"said", "id"}
