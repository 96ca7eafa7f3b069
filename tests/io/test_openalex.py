"""OpenAlex's works give their titles and abstracts, in every layout."""

import gzip
import json

import pandas as pd
import pytest
from file_helpers import to_json_lines, write_file, write_zip

from topicmix import read

INVERTED_INDEX = {"The": [0], "text": [1, 11], "of": [2], "a": list(range(3, 11))}
ABSTRACT = "The text of a a a a a a a a text"
WORKS = [
    {
        "id": f"https://openalex.org/W{number}",
        "display_name": f"Study {number}",
        "publication_year": 2020,
        "authorships": [{"author": {"display_name": "Ann Example " * 30}}],
        "abstract_inverted_index": inverted_index,
    }
    for number, inverted_index in enumerate([None, INVERTED_INDEX, INVERTED_INDEX])
]
EXPECTED = ["Study 0\n\n", f"Study 1\n\n{ABSTRACT}", f"Study 2\n\n{ABSTRACT}"]
PAGES = [{"meta": {"count": 3}, "results": part, "group_by": []} for part in (WORKS[:1], WORKS[1:])]
FRAME = pd.DataFrame(WORKS)
FILES = {
    "page.json": json.dumps({"meta": {"count": 3}, "results": WORKS, "group_by": []}),
    "pages.json": json.dumps(PAGES),
    "pages.jsonl": to_json_lines(PAGES),
    "works.json": json.dumps(WORKS),
    "works.jsonl": to_json_lines(WORKS),
    "pandas.csv": FRAME.to_csv(),
    "export.csv": FRAME.drop(columns="abstract_inverted_index")
    .assign(abstract=["", ABSTRACT, ABSTRACT])
    .to_csv(index=False),
}


@pytest.mark.parametrize("name", FILES)
def test_works_give_titles_and_abstracts(name):
    data = read(write_file(name, FILES[name]), keep="publication_year")
    assert data.documents.to_list() == EXPECTED
    assert data.ids.to_list() == [work["id"] for work in WORKS]


def test_parquet_with_json_strings():
    indices = [None, *[json.dumps(INVERTED_INDEX)] * 2]
    FRAME.assign(abstract_inverted_index=indices).to_parquet("a.parquet")
    assert read("a.parquet").documents.to_list() == EXPECTED


def test_snapshot_parts_and_single_works():
    for index, page in enumerate(PAGES):
        write_file(f"works/part_{index}.gz", gzip.compress(to_json_lines(page["results"]).encode()))
    assert read("works").documents.to_list() == EXPECTED
    files = {f"W{index}.json": json.dumps(work) for index, work in enumerate(WORKS)}
    assert read(write_zip("a.zip", files)).documents.to_list() == EXPECTED


def test_abstract_is_a_column():
    path = write_file("a.json", FILES["page.json"])
    assert read(path, text="abstract").documents.to_list() == ["", ABSTRACT, ABSTRACT]
