"""`read` returns the same dataset from every format, and reports invalid files."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp
from file_helpers import write_file

from topicmix import InputError, read

IDS = ["007", "008", "1e3", "010"]
TEXTS = [
    'Le cœur a ses raisons, que la "raison" ne connaît point',
    "# L'été dernier; nous étions à la plage près de Sète",
    "Très bon accueil,\nmais la chambre était déjà occupée",
    "NA",
]
ROWS = [["id", "lieu", "avis"], *([i, "Nîmes", t] for i, t in zip(IDS, TEXTS, strict=True))]


def to_csv(rows=ROWS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def make_workbook(**sheets):
    book, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
TITLED = [["Enquête 2024"], ["Exporté le", "1 mai"], [], *ROWS[:3], [], ["", "", ""], *ROWS[3:]]
EQUIVALENT_FILES = {
    "plain.csv": to_csv(),
    "bom.csv": to_csv().encode("utf-8-sig"),
    "windows.CSV": to_csv(delimiter=";").encode("cp1252"),
    "unicode.txt": to_csv(delimiter="\t").encode("utf-16"),
    "mac.csv": to_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "hint.csv": "sep=|\n" + to_csv(delimiter="|"),
    "titled.csv": to_csv(TITLED),
    "headers.tsv": to_csv([[" ID", "Lieu ", "AVIS"], *ROWS[1:]], delimiter="\t"),
    "trailing.csv": to_csv([[*row, ""] for row in ROWS]),
    "a.csv.gz": gzip.compress(to_csv().encode()),
    "a.jsonl.bz2": bz2.compress(JSONL.encode()),
    "a.json.xz": lzma.compress(json.dumps(RECORDS, indent=2).encode()),
    "wrapped.json": json.dumps({"count": 4, "data": RECORDS}),
    "cased.jsonl": JSONL.replace('"avis"', '"Avis"', 1).replace("\n", "\n\n"),
    "unnamed": JSONL,
    "book.xlsx": make_workbook(notes=[["Read me"]], data=TITLED),
    "a.parquet": pl.DataFrame(RECORDS).write_parquet(parquet := io.BytesIO()) or parquet.getvalue(),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_all_formats_of_a_table_give_the_same_dataset(name):
    dataset = read(write_file(name, EQUIVALENT_FILES[name]), keep="lieu")
    assert dataset.documents.to_list() == TEXTS
    assert dataset.ids.to_list() == IDS
    assert dataset.columns.to_dict(as_series=False) == {"lieu": ["Nîmes"] * 4}


def test_skipped_rows_are_reported():
    [summary] = read(write_file("a.csv", to_csv(TITLED))).summary
    assert all(
        part in summary for part in ("4 rows", "'avis'", "utf-8", "Enquête 2024", "2 wholly empty")
    )


def test_blank_lines_keep_their_row_numbers():
    dataset = read(write_file("a.txt", "one, two\r\n\r\n  \r\nthree\u2028four\r\n\r\n"))
    assert dataset.documents.to_list() == ["one, two", "", "  ", "three\u2028four"]
    assert dataset.ids.to_list() == ["1", "2", "3", "4"]


def test_a_first_row_of_data_is_not_taken_for_a_header():
    assert len(read(write_file("a.csv", "1,the first answer\n2,the second answer\n")).ids) == 2
    path = write_file("b.csv", "the staff were very kind\nthe room was too cold\n")
    with pytest.raises(InputError, match="--no-header"):
        read(path)
    assert (len(read(path, header=False).ids), len(read(path, header=True).ids)) == (2, 1)


def test_columns_are_joined_and_files_concatenated():
    path = write_file(
        "a.csv", "n,Liked,Disliked\n1,the warm sea,the cold room\n2,a long walk,a late bus\n"
    )
    with pytest.raises(InputError, match="'n', 'Liked', 'Disliked'"):
        read(path)
    dataset = read(path, path, text=["liked", "disliked"])
    assert dataset.documents[2] == "the warm sea\n\nthe cold room"
    assert dataset.ids.to_list() == ["1", "2", "3", "4"]


def test_directories_globs_and_archives():
    files = {
        "a/x.txt": "one\ntwo",
        "b/y.md": "three",
        "b/z.txt": "",
        "b/.DS_Store": "",
        "c.pdf": "%PDF",
    }
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name, text in files.items():
            archive.write(write_file(f"docs/{name}", text), name)
    for dataset in (read("docs", keep="folder"), read("all.zip", keep="folder")):
        assert dataset.documents.to_list() == ["one\ntwo", "three", ""]
        assert dataset.ids.to_list() == ["a/x.txt", "b/y.md", "b/z.txt"]
        assert dataset.columns["folder"].to_list() == ["a", "b", "b"]
        assert "c.pdf" in dataset.summary[0]
    assert read("docs/**/*.txt").documents.to_list() == ["one\ntwo", ""]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(EQUIVALENT_FILES["a.csv.gz"])))
    assert read("-").documents.to_list() == TEXTS


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.mallet", "d1 en red fox\nd2 en hen\n"), ("a.tsv", "d1\ten\tred fox\nd2\ten\then\n")],
)
def test_mallet_lines(name, text):
    dataset = read(write_file(name, text), keep="label")
    assert (dataset.ids.to_list(), dataset.documents.to_list()) == (
        ["d1", "d2"],
        ["red fox", "hen"],
    )


MATRIX = np.array([[2, 0, 1, 0], [0, 0, 0, 0], [0, 3, 0, 0]])


def serialize_matrix(save, matrix):
    save(buffer := io.BytesIO(), sp.csr_matrix(matrix))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("docword.c.txt", "3\n4\n3\n1 1 2\n1 3 1\n3 2 3\n"),
        ("c.mtx", serialize_matrix(scipy.io.mmwrite, MATRIX)),
        ("by_word.mm", serialize_matrix(scipy.io.mmwrite, MATRIX.T)),
        ("c.ldac", "2 2:1 0:2\n0\n1 1:3\n"),
        ("c.svmlight", "# Column indices are one-based\n1 qid:4 1:2 3:1 # more\n0\n-1 2:3.0\n"),
        ("from_zero.svm", "1 0:2 2:1\n0\n1 1:3\n"),
        ("c.npz", serialize_matrix(sp.save_npz, MATRIX)),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_count_formats(name, content):
    write_file("vocab.txt", "ant\r\nbee\r\ncat\r\ndog\r\n")
    counts = read(write_file(name, content)).documents
    assert (counts.matrix.toarray() == MATRIX).all()
    assert counts.words.to_list() == ["ant", "bee", "cat", "dog"]


INVALID_FILES = {
    "empty.csv": ("", "is empty"),
    "header.csv": ("id,text\n", "no rows below the header"),
    "ragged.csv": ("id,text\n1,fine words\n2,more words\n3,a,b\n", "row 3 .* has 3 fields"),
    "quote.csv": ('id,text\n1,fine\n2,"never, closed\n3,lost\n', "line 3 .* not closed"),
    "bad.jsonl": ('{"text": "a"}\n{"text": \n', "not valid JSON"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "cut.csv.gz": (EQUIVALENT_FILES["a.csv.gz"][:-20], "truncated"),
    "bomb.txt.gz": (gzip.compress(b"a" * 2**27), "limit"),
    "image.txt": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
    "fake.xlsx": ("hello", "not a readable workbook"),
    "two.xlsx": (make_workbook(a=ROWS * 4, b=ROWS * 4), "--sheet"),
    "fake.parquet": ("hello", "not a readable Parquet"),
    "cut.uci": ("3\n4\n3\n1 1 2\n", "promises 3 entries"),
    "huge.uci": ("9999999999\n4\n1\n1 1 2\n", "limit"),
    "negative.ldac": ("1 0:-2\n", "not negative"),
    "index.ldac": ("1 -4:2\n", "indices must be >= 0|cannot be read"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_files_raise_with_the_cause(name):
    with pytest.raises(InputError, match=INVALID_FILES[name][1]):
        read(write_file(name, INVALID_FILES[name][0]))


ANSWERS = [f"Yes, the staff were kind on day {i}" for i in range(12)]
LAYOUTS = {
    "index.csv": to_csv([["", "text"], *([f"r{i}", a] for i, a in enumerate(ANSWERS))]),
    "commas.csv": "\n".join(["comment", *ANSWERS]),
    "title.csv": "Survey export, March\n" + to_csv([["id", "text"], *enumerate(ANSWERS)]),
    "sheets.xlsx": make_workbook(
        scores=[[i, i] for i in range(500)], answers=[["text"], *zip(ANSWERS)]
    ),
    "qualtrics.csv": to_csv(
        [
            ["id", "Q1"],
            ["Response ID", "Any comments?"],
            ['{"ImportId":"a"}'] * 2,
            *enumerate(ANSWERS),
        ]
    ),
    "strings.json": json.dumps({"name": "survey", "documents": ANSWERS}),
    "nested.json": json.dumps(
        {"response": {"docs": [{"body": a} for a in ANSWERS]}, "errors": [{"a": 1}]}
    ),
    "split.json": json.dumps({"columns": ["text"], "index": [], "data": list(zip(ANSWERS))}),
    "by_id.json": json.dumps({f"d{i}": answer for i, answer in enumerate(ANSWERS)}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_give_exactly_their_rows(name):
    assert read(write_file(name, LAYOUTS[name])).documents.to_list() == ANSWERS


def test_an_answer_is_not_taken_for_the_header():
    rows = [*ANSWERS[:3], "", "Feedback", *ANSWERS]
    path = write_file("a.xlsx", make_workbook(a=[["What should we improve?"], *zip(rows)]))
    with pytest.raises(InputError, match="--no-header"):
        read(path)
    assert read(path, header=True).documents.to_list() == rows


def test_naming_the_text_column_finds_it_below_a_title():
    path = write_file("a.xlsx", make_workbook(a=[["Survey 2024"], ["Any ideas?"], *zip(ANSWERS)]))
    with pytest.raises(InputError, match="--text"):
        read(path)
    assert read(path, text="Any ideas?").documents.to_list() == ANSWERS


def test_a_quoted_line_break_and_tab_that_would_also_fit_as_a_row():
    path = write_file("a.tsv", to_csv([["id", "text"], [1, "a\nb\tc"], [2, "d"]], delimiter="\t"))
    assert read(path).documents.to_list() == ["a\nb\tc", "d"]
