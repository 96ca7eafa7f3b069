"""CSV and TSV: invalid quoting, and R's row names."""

import io
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from file_helpers import write_file

from topicmix import InputError, read


def test_one_column_needs_no_quotes():
    path = write_file("a.csv", "Comment\nslow, but fine\n\nlovely\nbad; cold, late\n")
    assert read(path).documents.to_list() == ["slow, but fine", "", "lovely", "bad; cold, late"]


def test_literal_quotes_do_not_merge_rows():
    path = write_file("a.tsv", 'id\ttext\n1\t"we open here\n2\tin the middle\n3\tand close here"\n')
    assert read(path).ids.to_list() == ["1", "2", "3"]


def test_a_quoted_tab_and_line_break_in_a_tsv():
    texts = ["one two"] * 20 + ["a\tb\tc\nd"]
    pl.DataFrame({"id": range(21), "text": texts}).write_csv("a.tsv", separator="\t")
    assert read("a.tsv").documents.to_list() == texts


@pytest.mark.parametrize("size", [120, 10**6])
@pytest.mark.parametrize(
    "row",
    [
        '"7","Meeting on "Tools" today","a late train"',
        '"7","Meeting on "Tools"","late, again"',
        '7,"A 12" screen,"late, again"',
        '"7","Fair" ,"two\nlines, with "quotes" in them"',
    ],
)
def test_invalid_quoting_is_parsed_as_pandas_does(row, size, monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", size)
    clean = '"1","Fair","a slow bus"\n' * 9
    text = f'"id","venue","text"\n{clean}{row}\n{clean}{row}\n'
    data = read(write_file("a.csv", text), keep="venue")
    expected = pd.read_csv(io.StringIO(text))
    assert data.documents.to_list() == expected["text"].to_list()
    assert data.columns["venue"].to_list() == expected["venue"].to_list()


def test_unterminated_quote_raises():
    with pytest.raises(InputError, match="line 3 "):
        read(write_file("a.csv", 'id,text\n1,"a, b"\n2,"open, it\n3,lost\n4,"fine"\n'))


def test_r_row_numbers_without_a_header_cell_are_detected():
    path = write_file("a.tsv", '"region"\t"text"\n"1"\t"N"\t"a bus"\n"2"\t"S"\t"a train"\n')
    data = read(path, keep="region")
    assert (data.documents.to_list(), "".join(data.columns["region"])) == (
        ["a bus", "a train"],
        "NS",
    )


def test_r_row_names_without_a_header_cell_are_detected():
    Path("a.tsv").write_text('"text"\t"n"\n"doc1"\t"A late bus"\t1\n"doc2"\t"A kind nurse"\t2\n')
    assert read("a.tsv").documents.to_list() == ["A late bus", "A kind nurse"]
