"""A file reads the same whole and in partitions."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from samples import make_planted_counts

from topicmix import InputError, read, scan
from topicmix.execution.local import LocalExecutor

EDGE_CASES = {
    "quoted.csv": "Title\n\nid,text\n" + '1,"one\ntwo, ""three""\n\nfour"\n,\n' * 60 + "Total,60\n",
    "plain.tsv": "id\ttext\n" + "1\tsix feet\n" * 50 + '2\t"an open quote\n' + "3\tthe end\n" * 50,
    "single.csv": "text\n" + "red, green\n\nblue\n" * 80 + "\n" * 300,
    "lines.txt": "é à\r\n\r\nlast line\r\n" * 90 + "\r\n" * 200,
    "old-mac.txt": "one two\rthree\r" * 200,
    "late.jsonl": '{"id": 1, "text": "a b"}\n' * 40 + '{"Text": "c"}\n' * 40 + "{}\n" * 200,
    "pretty.json": json.dumps([{"text": "a b"}] * 90, indent=1),
    "a.mallet": "a x one two\n\nb y\n" * 80,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("size", [150, 211, 500])
@pytest.mark.parametrize("name", EDGE_CASES)
def test_a_file_reads_the_same_in_partitions(name, size, encoding, monkeypatch):
    Path(name).write_bytes(EDGE_CASES[name].encode(encoding))
    expected = read(name)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", size)
    actual = read(name)
    assert actual.documents.to_list() == expected.documents.to_list()
    assert (actual.ids.to_list(), actual.summary) == (expected.ids.to_list(), expected.summary)


def test_errors_and_non_ascii_text_in_later_partitions(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 400)
    late = "Nous étions déjà à côté du château, près de la forêt où l'été était passé."
    Path("a.txt").write_bytes(("plain words\n" * 200 + late).encode("cp1252"))
    assert read("a.txt").documents[-1] == late
    Path("a.jsonl").write_text('{"text": "a"}\n' * 99 + "{oops\n")
    Path("a.csv").write_text("id,text\n" + "1,some words\n" * 98 + '2,"open, it\n' + "3,b\n" * 300)
    for name in ("a.jsonl", "a.csv"):
        with pytest.raises(InputError, match=r"ine 100 of"):
            read(name)


@pytest.mark.parametrize("name", ["a.mm", "by-word.mm", "docword.a.txt", "a.ldac", "a.svm"])
def test_counts_read_the_same_in_partitions(name, monkeypatch):
    counts = make_planted_counts(60, length=8)[0]
    entries, rows = counts.tocoo(), [zip(r.indices, r.data, strict=True) for r in counts]
    if name.endswith("mm"):
        with open(name, "wb") as file:
            scipy.io.mmwrite(file, counts.tocsc() if "word" in name else counts)
    elif name.startswith("docword"):
        triples = np.column_stack([entries.row + 1, entries.col + 1, entries.data])
        np.savetxt(name, triples, "%d", header=f"60\n300\n{counts.nnz}", comments="")
    else:
        pairs = [[f"{word + ('svm' in name)}:{n}" for word, n in row] for row in rows]
        Path(name).write_text(
            "".join(f"{len(row_pairs)} {' '.join(row_pairs)}\n" for row_pairs in pairs)
        )
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 300)
    actual = read(name).documents.matrix
    assert (actual != counts[:, : actual.shape[1]]).nnz == 0
    assert actual.sum() == counts.sum()


def test_json_keys_in_later_partitions_are_read(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 400)
    Path("a.jsonl").write_text('{"text": "a"}\n' * 99 + '{"text": "b", "ID": "k", "region": "N"}\n')
    actual = read("a.jsonl", keep="region")
    assert (actual.ids[-1], actual.columns["region"].to_list()) == ("k", [""] * 99 + ["N"])
    with pytest.raises(InputError, match="Its columns are 'text', 'ID', 'region'"):
        read("a.jsonl", keep="city")


def test_dictionary_encoded_parquet_is_partitioned_by_decoded_size(large):
    pq.write_table(pa.table({"text": ["word " * 200] * 1000}), "a.parquet")
    assert max(scan("a.parquet").open(LocalExecutor(1)).documents.sizes) < 100
