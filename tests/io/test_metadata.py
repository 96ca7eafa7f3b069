from pathlib import Path

import polars as pl
import pytest

from topicmix import InputError, read


def read_with_metadata(rows, documents="id,text,wave\n07,one,1\n08,two,2\n09,three,3\n", **options):
    Path("in.csv").write_text(documents)
    Path("meta.csv").write_text(rows)
    return read("in.csv", metadata="meta.csv", **{"keep": "party"} | options)


@pytest.mark.parametrize("name", ["id", "Respondent"])
def test_rows_are_joined_by_id_in_any_order(name):
    data = read_with_metadata(f"party,{name}\nc,09\na,07\nb, 08\n", keep=["Party", "wave"])
    assert data.columns.rows() == [("a", "1"), ("b", "2"), ("c", "3")]
    assert data.summary[-1] == f"meta.csv: 3 rows; joined by {name!r}"
    assert Path("meta.csv").absolute() in data.files


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("party,age\na,3\nb,1\nc,2\n", "abc"),
        ("id,party\n0,a\n1,b\n2,c\n", "abc"),
        ("id,party\n3,a\n1,b\n2,c\n", "bca"),
    ],
)
def test_numbered_documents_are_joined_by_row_unless_there_is_an_id_column(rows, expected):
    assert "".join(read_with_metadata(rows, "text\none\ntwo\nthree\n").columns["party"]) == expected


def test_documents_with_ids_are_joined_by_row_only_on_request():
    with pytest.raises(InputError, match="--metadata-id row"):
        read_with_metadata("party\na\nb\nc\n")
    assert (
        "".join(read_with_metadata("party\na\nb\nc\n", metadata_id="row").columns["party"]) == "abc"
    )


@pytest.mark.parametrize("template", ["old/{}.txt", "{}.txt", "{}"])
def test_document_files_are_joined_by_file_name(template):
    Path("texts/old").mkdir(parents=True)
    for name in "ab":
        Path(f"texts/old/{name}.txt").write_text(f"The text {name}.")
    pl.DataFrame({"file": [template.format(n) for n in "ba"], "year": [2, 1]}).write_parquet(
        "m.parquet"
    )
    assert read("texts", metadata="m.parquet", keep="year").columns["year"].to_list() == ["1", "2"]


def test_metadata_is_joined_to_count_files():
    Path("in.ldac").write_text("1 0:2\n1 1:3\n")
    Path("words.txt").write_text("cat\ndog\n")
    Path("meta.csv").write_text("day\n5\n6\n")
    data = read("in.ldac", vocabulary="words.txt", metadata="meta.csv", keep="day")
    assert data.columns["day"].to_list() == ["5", "6"]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("id,party\n07,a\n08,b\n", {}, "Documents without a row: 1, such as '09'"),
        ("id,party\n07,a\n08,b\n09,c\n10,d\n11,e\n", {}, "Rows without a document: 2"),
        ("id,party\n07,a\n08,b\n09,c\n09,d\n", {}, "in several rows: 1, such as '09'"),
        ("id,party\n7,a\n8,b\n9,c\n", {"metadata_id": "id"}, "without a row: 3"),
        ("party\na\nb\n", {"metadata_id": "row"}, "has 2 rows, but there are 3 documents"),
        ("id,side\n07,a\n08,b\n09,c\n", {}, "have a column 'party'. That file's columns are"),
    ],
)
def test_mismatched_ids_raise_with_counts(rows, options, message):
    with pytest.raises(InputError, match=message):
        read_with_metadata(rows, **options)
