"""JSON: API envelopes, rich text, numbers and sparse keys."""

import json
from pathlib import Path

import pytest
from file_helpers import FULL_TEXTS, LONG_TEXT, TWEETS, to_json_lines, write_file, write_zip

from topicmix import read
from topicmix.io.readers import json_files


def test_twitter_api_pages_and_archives_are_read():
    page = {"data": TWEETS, "includes": {"tweets": TWEETS}, "meta": {"result_count": 4}}
    assert read(write_file("a.json", json.dumps(page))).documents.to_list() == FULL_TEXTS
    assert (
        read(write_file("a.jsonl", to_json_lines([page] * 2))).documents.to_list() == FULL_TEXTS * 2
    )
    posts = json.dumps([{"tweet": {"id": "7", "full_text": LONG_TEXT}}] * 40, indent=1)
    files = {
        "data/tweets.js": f"window.YTD.tweets.part0 = {posts}",
        "data/like.js": "",
        "a.html": "",
    }
    data = read(write_zip("a.zip", files))
    assert (set(data.documents), set(data.ids)) == ({LONG_TEXT}, {"7"})


def make_paragraph(*texts):
    return {"type": "paragraph", "content": [{"type": "text", "text": text} for text in texts]}


@pytest.mark.parametrize(
    ("rich", "plain"),
    [
        (["un", {"type": "bold", "text": "kind"}, "\nstaff"], "unkind\nstaff"),
        ([{"type": "link", "text": "a"}, {"type": "plain", "text": "b"}], "a b"),
        ([{"type": "text", "text": {"content": "a"}, "plain_text": "a"}], "a"),
        ({"type": "doc", "content": [make_paragraph("a ", "b"), make_paragraph("c")]}, "a b\nc"),
        ({"ops": [{"insert": "a "}, {"insert": "b", "attributes": {"bold": True}}]}, "a b"),
        (["two", "tokens"], "two tokens"),
        ([], ""),
    ],
)
def test_rich_text_is_converted_to_plain_text(rich, plain):
    path = write_file("a.jsonl", to_json_lines([{"text": rich}, {"text": "x"}]))
    assert read(path).documents.to_list() == [plain, "x"]


def test_all_chats_of_a_telegram_export_are_read():
    chats = [{"name": name, "messages": [{"id": 1, "text": LONG_TEXT}] * 2} for name in "AB"]
    export = {"contacts": {"list": [{"first_name": "Ana"}] * 90}, "chats": {"list": chats}}
    data = read(write_file("result.json", json.dumps(export)), keep="chat")
    assert (set(data.documents), "".join(data.columns["chat"])) == ({LONG_TEXT}, "AABB")


def test_json_numbers_keep_their_literal_form():
    path = write_file(
        "a.jsonl", '{"id": 12345678901234567890, "m": {"text": "a \\ud83d b"}}\n{"id": 1.10}\n'
    )
    dataset = read(path)
    assert (dataset.ids.to_list(), dataset.documents.to_list()) == (
        ["12345678901234567890", "1.10"],
        ["a ? b", ""],
    )


@pytest.mark.parametrize("key", ["text", "said"])
def test_json_keys_that_differ_by_row_are_not_built(key, monkeypatch):
    lines = (json.dumps({key: "a red fox", "likes": {f"user{i}": 1}}) for i in range(21_000))
    Path("a.jsonl").write_text("\n".join(lines))
    built, to_string_series = [], json_files.to_string_series
    monkeypatch.setattr(
        json_files, "to_string_series", lambda cells: built.append(1) or to_string_series(cells)
    )
    dataset = read("a.jsonl", keep="likes.user7")
    assert dataset.documents.to_list() == ["a red fox"] * 21_000
    assert dataset.columns["likes.user7"].to_list()[6:9] == ["", "1", ""]
    assert len(built) < 100
