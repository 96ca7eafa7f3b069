"""A new format needs only its entry in the registry."""

import ast
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import topicmix
from topicmix import InputError, TopicModel, read, scan
from topicmix.io import formats
from topicmix.io.readers.base import (
    Document,
    DocumentFormat,
    TableFormat,
    convert_records_to_tables,
    read_decoded,
)

TEXTS = ["late train and slow bus", "kind nurse and good doctor"] * 15


def parse_toy(texts, source, settings):
    lines = [line for text in texts for line in text.text.splitlines() if "=>" in line]
    records = (dict(zip(("shelf", "text"), line.split("=>"), strict=True)) for line in lines)
    return convert_records_to_tables(records, lambda: ["a toy"])


TOY = TableFormat(
    name="toy",
    suffixes=(".toy",),
    detect=lambda prefix: prefix.startswith("TOY!"),
    read=partial(read_decoded, parse_toy),
)
REVERSED = DocumentFormat(
    name="backwards",
    suffixes=(".rev",),
    read=lambda source, settings: Document(source.read().decode()[::-1]),
)


@pytest.fixture(autouse=True)
def _register_formats(monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, TOY, REVERSED])
    rows = "".join(f"{'ab'[i % 2]}=>{text}\n" for i, text in enumerate(TEXTS))
    for name, prefix in (("a.TOY", ""), ("a.txt", "TOY!\n"), ("a.dat", "")):
        Path(name).write_text(prefix + rows)


def test_registered_format_is_selected_by_suffix_content_or_name():
    for data in (read("a.TOY"), read("a.txt"), read("a.dat", format="toy")):
        assert data.documents.to_list() == TEXTS
        assert "a toy" in data.summary[0]
    with pytest.raises(InputError, match="'toy'"):
        read("a.dat", format="unknown")


def test_registered_format_works_with_scan_and_the_cli(cli):
    assert TopicModel(2, model="lda").fit_transform(scan("a.TOY")).shape == (30, 2)
    cli("fit", "a.dat", "--format", "toy", "-k", 2, "--model", "lda", "--keep", "shelf", "-o", "o")
    assert pl.read_csv("o/documents.csv")["shelf"].to_list() == ["a", "b"] * 15


def test_registered_document_format_is_read():
    Path("docs").mkdir()
    Path("docs/a.rev").write_text("xof der")
    Path("docs/b.txt").write_text("brown\nhen")
    assert read("docs").documents.to_list() == ["red fox", "brown\nhen"]


def test_format_suffixes_appear_only_in_readers():
    suffixes = {suffix for format in formats.FORMATS for suffix in format.suffixes}
    for path in (Path(topicmix.__file__).parent / "io").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert suffixes.isdisjoint(n.value for n in nodes if isinstance(n, ast.Constant)), path
