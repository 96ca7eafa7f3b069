"""MALLET's lines in a `.txt` file, and Markdown fences around a table."""

import pytest
from file_helpers import ENCODERS, to_json_lines, write_file

from topicmix import read

TEXTS = [f"the café on platform {index} was closed" for index in range(8)]


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("labels", [["rail", "health"], ["X"], ["en"], ["1", "-1"], ["yes", "no"]])
@pytest.mark.parametrize("id_template", ["doc{}", "{}", "http://example.org/{}.html"])
def test_space_separated_mallet_lines_are_detected(encoder, labels, id_template):
    ids, labels = list(map(id_template.format, range(8))), (labels * 8)[:8]
    text = "".join(" ".join(row) + "\n" for row in zip(ids, labels, TEXTS, strict=True))
    dataset = read(write_file("a.txt", ENCODERS[encoder](text)), keep="label")
    assert (dataset.ids.to_list(), dataset.documents.to_list()) == (ids, TEXTS)
    assert dataset.columns["label"].to_list() == labels


def test_capitalized_first_word_is_not_a_mallet_label():
    lines = [f"3f2a9{index} {['Fix', 'Add'][index % 2]} {text}" for index, text in enumerate(TEXTS)]
    assert read(write_file("a.txt", "\n".join(lines))).documents.to_list() == lines


def test_mallet_header_is_not_a_row():
    lines = [f"d{index} rail {text}" for index, text in enumerate(TEXTS)]
    path = write_file("a.txt", "\n".join(["id label text", *lines]))
    assert read(path).documents.to_list() == TEXTS


CSV_TEXT = "id,text\n" + "".join(f"{index},{text}\n" for index, text in enumerate(TEXTS))
FENCED_CONTENTS = {
    "a.csv": CSV_TEXT,
    "table.txt": CSV_TEXT,
    "column.csv": "\n".join(["text", *TEXTS, ""]),
    "lines.txt": "\n".join([*TEXTS, ""]),
    "a.jsonl": to_json_lines({"text": text} for text in TEXTS),
}


@pytest.mark.parametrize("name", FENCED_CONTENTS)
@pytest.mark.parametrize("template", ["```csv\n{}```\n\n", "\n~~~\n{}\n~~~", "{}```"])
def test_markdown_fences_are_not_rows(name, template):
    path = write_file(name, ENCODERS["bom"](template.format(FENCED_CONTENTS[name])))
    assert read(path).documents.to_list() == TEXTS


def test_fence_within_a_cell_is_kept():
    path = write_file("a.csv", 'id,text\n1,"run this:\n```\nls\n```"\n')
    assert read(path).documents.to_list() == ["run this:\n```\nls\n```"]
