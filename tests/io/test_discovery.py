"""Auxiliary files in a directory or archive are skipped."""

import json

import pytest
from file_helpers import LONG_TEXT, write_file, write_zip

from topicmix import InputError, read


@pytest.mark.parametrize("text", [(), "text"])
def test_auxiliary_files_are_reported_and_skipped(text):
    files = {
        "users.json": [{"id": i, "real_name": f"Ana Roy{i}", "tz": "A zone"} for i in range(900)],
        "channels.json": [{"id": "C", "purpose": {"value": "This is where all of us share news"}}],
        "canvases.json": [],
        "news/2024-03-01.json": [{"user": "U", "text": f"{LONG_TEXT} {i}"} for i in range(5)],
        "news/2024-03-02.json": [{"bot_id": "B", "text": "ok"}],
    }
    path = write_zip("a.zip", {name: json.dumps(records) for name, records in files.items()})
    data = read(path, text=text, keep="user")
    assert data.columns["user"].to_list() == ["U"] * 5 + [""]
    assert "'canvases.json', 'channels.json', 'users.json'" in data.summary[0]


def test_tables_of_documents_are_not_auxiliary():
    write_file(
        "all/a.csv", "id,region,Q5\n" + "".join(f"{i},N,{LONG_TEXT[:40]} {i}\n" for i in range(50))
    )
    write_file("all/b.csv", "id,region,Q7\n1,N,a late bus\n")
    write_file("all/c.csv", "key,comment\n1,a late bus\n")
    write_file("all/codebook.csv", "name,description\nQ5,What the person thought of the journey\n")
    data = read("all")
    assert (len(data.ids), "'codebook.csv'" in data.summary[0]) == (52, True)
    with pytest.raises(InputError, match=r"b\.csv has no column 'Q5'"):
        read("all", text="Q5")
