"""Hidden sheets, error cells and damaged sheets of workbooks."""

import zipfile

import openpyxl
import pytest

from topicmix import InputError, read

TEXTS = ["the red fox", "a brown hen"]


def save_workbook(answers, lookup, state="visible"):
    book = openpyxl.Workbook()
    book.active.title = "answers"
    book.create_sheet("lookup").sheet_state = state
    for sheet, rows in zip(book, (answers, lookup), strict=True):
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row):
            if str(cell.value).startswith("#"):
                cell.data_type = "e"
    book.save("a.xlsx")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state):
    save_workbook(
        [["text"], *zip(TEXTS)], [["text"], *([f"{i} is a code"] for i in range(50))], state
    )
    assert read("a.xlsx").documents.to_list() == TEXTS
    assert len(read("a.xlsx", sheet="lookup").ids) == 50


@pytest.mark.parametrize("error", ["#SPILL!", "#N/A", "#CALC!"])
def test_error_cells_are_blank(error):
    save_workbook([["text", "n"], [TEXTS[0], error], [error, 2], [TEXTS[1], 3]], [[error]])
    dataset = read("a.xlsx", keep="n")
    assert dataset.documents.to_list() == [TEXTS[0], "", TEXTS[1]]
    assert dataset.columns["n"].to_list() == ["", "2", "3"]


def test_damaged_sheet_raises_only_if_requested():
    save_workbook([["text"], *zip(TEXTS)], [[1]])
    with zipfile.ZipFile("a.xlsx") as original, zipfile.ZipFile("b.xlsx", "w") as damaged:
        for name in original.namelist():
            part = original.read(name)
            damaged.writestr(name, part[: part.find(b"</row>")] if "sheet2" in name else part)
    dataset = read("b.xlsx")
    assert dataset.documents.to_list() == TEXTS
    assert "unreadable sheets: 'lookup'" in dataset.summary[0]
    with pytest.raises(InputError, match="not a readable workbook"):
        read("b.xlsx", sheet="lookup")


def test_empty_workbook_raises_or_is_skipped_beside_a_table(tmp_path):
    save_workbook([], [])
    (tmp_path / "b.xlsx").write_bytes(b"")
    for name in ("a.xlsx", tmp_path / "b.xlsx"):
        with pytest.raises(InputError, match=r"\.xlsx is empty"):
            read(name)
    (tmp_path / "c.csv").write_text("\n".join(["text", *TEXTS]))
    assert read(tmp_path).documents.to_list() == TEXTS
