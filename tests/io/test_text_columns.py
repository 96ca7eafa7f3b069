"""Duplicate text columns are joined, and truncated posts are restored."""

import polars as pl
import pytest
from file_helpers import FULL_TEXTS, LONG_TEXT, TWEETS, to_json_lines, write_file

from topicmix import InputError, read


def test_duplicate_text_columns_are_joined():
    stamp = "05/Mar/24 2:15 PM;557058:f5;"
    header = "Issue key,Labels,Labels,Comment,Comment,Comment\n"
    path = write_file("a.csv", f"{header}A-1,x,y,{stamp}one; more,,{stamp}three\nA-2,z,,,,\n")
    data = read(path, text="comment", keep="Labels")
    assert data.documents.to_list() == ["one; more\n\nthree", ""]
    assert data.columns["Labels"].to_list() == ["x", "z"]
    assert all(name in data.summary[0] for name in ("'Comment (6)'", "not 'Labels (3)'"))
    assert read(path).documents.to_list() == data.documents.to_list()
    assert read(path, text="Comment (4)").documents.to_list() == ["one; more", ""]
    renamed = write_file("b.csv", "id,Comment,Comment.1\n1,one,two\n")
    assert "'Comment.1'" in read(renamed, text="Comment").summary[0]


def test_truncated_texts_are_restored():
    pl.DataFrame(TWEETS).write_parquet("a.parquet")
    for path in (write_file("a.jsonl", to_json_lines(TWEETS)), "a.parquet"):
        data = read(path)
        assert data.documents.to_list() == FULL_TEXTS
        assert "1 cut texts taken in full from 'note_tweet.text'" in data.summary[0]
        assert read(path, text="text").documents.to_list() == FULL_TEXTS


def test_longer_unread_column_is_reported():
    data = read(write_file("a.csv", f'id,text,body\n1,Late,"{LONG_TEXT}"\n'))
    assert "more text in 'body'" in data.summary[0]


def write_count_table(first_column, values):
    header = ",".join([first_column, "text", *(f"word{letter}" for letter in "abcdefghijk")])
    counts = (",".join(str((i + j) % 3) for j in range(12)) for i in range(len(values)))
    rows = (f"{value},{row}" for value, row in zip(values, counts, strict=True))
    return write_file("a.csv", "\n".join([header, *rows]))


def test_document_term_matrix_is_not_read_as_text():
    path = write_count_table("document", [f"doc{i}" for i in range(9)])
    with pytest.raises(InputError, match=r"a\.csv is a document-term matrix"):
        read(path)
    assert read(path, text="document").documents[0] == "doc0"


@pytest.mark.parametrize(("name", "answer"), [("why", "The bus was late"), ("answer", "Late")])
def test_answers_beside_count_columns_are_text(name, answer):
    path = write_count_table(name, [answer] * 9)
    path.write_text(path.read_text().replace(",text,", ",word,"))
    assert read(path).documents.to_list() == [answer] * 9


def test_results_keep_the_text_column_that_their_fit_detected(cli, monkeypatch):
    abstracts = ["the late train and the slow bus", "the kind nurse and the good doctor"] * 6
    rows = [f"Paper,{abstract},10.1/{index}" for index, abstract in enumerate(abstracts)]
    write_file("a.csv", "\n".join(["title,abstract,doi", *rows]))
    with monkeypatch.context() as patch:
        patch.setattr("topicmix.io.batches.choose_text_columns", lambda *_: ["abstract"])
        cli("fit", "a.csv", "-k", 2, "--model", "lda", "-o", "old")
    cli("edit", "old", "--rename", "1=Trains")
    cli("report", "old")
