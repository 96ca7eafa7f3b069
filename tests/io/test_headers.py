"""Header detection drops no data row, and needs no option for common exports."""

import json
from pathlib import Path

import pandas as pd
import pytest

from topicmix import InputError, read

ANSWERS = ["Why is it so slow?", "The staff were kind", "comment", "No comment", "Total"]


def read_documents(content, name="a.csv", **options):
    Path(name).write_text(content, "utf-8")
    return read(name, **options).documents.to_list()


def format_rows(*labels):
    return "".join(f"{label},{answer}\n" for label, answer in zip(labels, ANSWERS, strict=True))


NUMBERED, REGIONS = (
    format_rows(1, 2, 3, 4, 5),
    format_rows("North", "South", "East", "South", "East"),
)
WITH_HEADER = {
    "words above numbers": "Nr,Was gefällt Ihnen\n" + NUMBERED,
    "words above codes": "Nr,Was gefällt Ihnen\n" + format_rows("R_1", "R_2", "R_3", "R_4", "R_5"),
    "words above dates": "Wann,Was\n" + format_rows(*["3 Jan 2024"] * 5),
    "respondent": "Respondent,Opinion\n" + NUMBERED,
    "usual names": "Region,reviewText\n" + REGIONS,
    "one usual name": "Branch,Opinion\n" + REGIONS,
    "one column": "\n".join(["Customer feedback", *ANSWERS]),
    "title": "Survey 2024\nNr,Was gefällt Ihnen\n" + NUMBERED,
    "padded title": "Survey 2024,\n,\nRespondent,Opinion\n" + NUMBERED,
    "pandas": pd.DataFrame({"Was": ANSWERS}).to_csv(),
    "pandas without names": pd.Series(ANSWERS).to_csv(),
    "qualtrics": 'A,B\nWho?,Why?\n{"ImportId":"a"},{"ImportId":"b"}\n' + REGIONS,
    "surveymonkey": "Respondent ID,Why?\n,Open-Ended Response\n" + NUMBERED,
}


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("name", WITH_HEADER)
def test_header_of_common_exports_is_detected(name, header):
    assert read_documents(WITH_HEADER[name], header=header) == ANSWERS


WITHOUT_HEADER = {
    "one word first": ("\n".join(["Good", *ANSWERS]), ["Good", *ANSWERS]),
    "a question first": ("\n".join(ANSWERS), ANSWERS),
    "a gap below the first": ("Good\n\ncomment\nBad\n", ["Good", "", "comment", "Bad"]),
    "a blank first": ("\nGood\nBad\n", ["", "Good", "Bad"]),
    "a comma first": ("Good, but slow\nBad\nFine\n", ["Good, but slow", "Bad", "Fine"]),
    "a number for an answer": ("N,Very good service\nS,10\n", ["Very good service", "10"]),
    "numbered": (NUMBERED, ANSWERS),
    "regions": ("West,Very good service\n" + REGIONS, ["Very good service", *ANSWERS]),
    "a label like a name": (format_rows("review", "post", "review", "post", "post"), ANSWERS),
    "a missing number": (format_rows("N/A", 2, 3, 4, 5), ANSWERS),
    "a name first": ("0,comment\n" + NUMBERED, ["comment", *ANSWERS]),
    "short rows first": (
        "It was fine,\ncomment,North\nA bit slow,South\n",
        ["It was fine", "comment", "A bit slow"],
    ),
}


@pytest.mark.parametrize("name", WITHOUT_HEADER)
def test_headerless_table_keeps_every_row_or_raises(name):
    content, expected = WITHOUT_HEADER[name]
    assert read_documents(content, header=False) == expected
    try:
        actual = read_documents(content)
    except InputError as error:
        actual = str(error)
    assert actual == expected or "--no-header" in actual


def test_a_small_table_beside_the_answers_is_not_the_header():
    side_cells = ["", "Count", "3", "4", "5"] + [""] * 5
    lines = (f"{answer},{cell}" for answer, cell in zip(ANSWERS * 2, side_cells, strict=True))
    assert read_documents("\n".join(["Opinion,", *lines])) == ANSWERS * 2


def test_header_option_overrides_detection():
    assert read_documents(NUMBERED, header=True) == ANSWERS[1:]
    assert read_documents("id,text\n" + NUMBERED, header=False) == ["text", *ANSWERS]


def test_rows_that_look_like_totals_or_a_survey_tool_are_kept():
    assert read_documents("text,score\nGood,5\nTotal,4\n") == ["Good", "Total"]
    assert read_documents("id,text\n1,Open-Ended Response\n") == ["Open-Ended Response"]
    assert read_documents('id,text\n1,a\n2,{"ImportId"\n') == ["a", '{"ImportId"']


@pytest.mark.parametrize("first", ["Great, feedback", "Thanks,comment", "comment"])
def test_lines_of_prose_are_not_a_table(first):
    assert read_documents("\n".join([first, *ANSWERS]), "a.txt") == [first, *ANSWERS]


def test_mallet_labels_between_tabs_may_be_blank():
    assert read_documents("d1\t\tred fox\nd2\tNew York\then\n", "a.mallet") == ["red fox", "hen"]


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_pandas_layouts_are_not_transposed(orient, n_rows):
    frame = pd.DataFrame({"a": 1, "b": 2, "said": ANSWERS[:n_rows]})
    assert read_documents(frame.to_json(orient=orient), "a.json") == ANSWERS[:n_rows]


def test_no_records_of_a_json_object_are_dropped():
    records = [{"text": answer} for answer in ANSWERS]
    uneven = {"a": {"text": "one"}, "b": {"text": "two", "likes": 3}}
    assert read_documents(json.dumps(uneven), "a.json") == ["one", "two"]
    assert read_documents(json.dumps({"text": "A survey", "rows": records}), "a.json") == ANSWERS
    for test in (records[:1], records * 9):
        with pytest.raises(InputError, match="several arrays"):
            read_documents(json.dumps({"train": records * 9, "test": test}), "a.json")


DATED = format_rows(*(f"R_{i:09},2024-03-14 10:0{i}:00,{i % 2}" for i in range(5)))
EXTRA_HEADERS = {
    "legacy qualtrics": "V1,V8,V10,Q2\nResponseID,StartDate,Finished,Your view\n" + DATED,
    "qualtrics": "ResponseId,StartDate,Finished,Q2\nResponse ID,Start Date,Finished,Why?\n" + DATED,
    "unknown names": "CASE,STARTED,FIN,A001\nFall,Beginn,Beendet,Ihre Meinung\n" + DATED,
    "labels": "record_id,why\nRecord ID,Tell us your view\n" + NUMBERED,
    "questions": "Q1,Q2\nWhich campus?,What should we improve?\n" + REGIONS,
    "subheadings": "Respondent ID,Why?\n,Response\n" + NUMBERED,
    "units": "id,text\n[count],\n" + NUMBERED,
    "hxl": "Region,Opinion\n#adm1+name,#description\n" + REGIONS,
    "orange": "region,text\ndiscrete,string\n,meta\n" + REGIONS,
    "labels and types": "id,text\nRespondent,Answer\nint,string\n" + NUMBERED,
    "repeated": "Region,Opinion\nRegion,Opinion\n" + REGIONS,
}


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("name", EXTRA_HEADERS)
def test_extra_header_rows_are_not_data(name, header):
    assert read_documents(EXTRA_HEADERS[name], header=header) == ANSWERS
    assert "skipped" in read("a.csv", header=header).summary[0]


@pytest.mark.parametrize("name", ["qualtrics", "labels"])
def test_concatenated_files_repeat_their_header_rows(name):
    assert read_documents(f"\ufeff{EXTRA_HEADERS[name]}" * 2) == ANSWERS * 2
    assert "2 repeated header rows skipped" in read("a.csv").summary[0]


@pytest.mark.parametrize(
    ("header", "first_row", "labels"),
    [
        ("id,text", "test,Is this on?", "12345"),
        ("id,text", ",It was fine", "12345"),
        ("age,text", "twenty,It was fine", ["31", "45", "31", "28", "60"]),
        (
            "name,age,pay,text",
            "Ann,twenty,a lot,Fine",
            [f"{n},{i}1,{i}00" for i, n in enumerate("BCDEF")],
        ),
        ("id,age,pay,text", "7,twenty,a lot,Fine", [f"{i},{i}1,{i}00" for i in range(5)]),
        ("type,text", "question,feedback", ["review", "post", "review", "post", "post"]),
        ("id,age,text", ",forty,The bus never came", [f"{i},{i}1" for i in range(5)]),
        ("user,type,text", "admin,Question,Please be kind", [f"u{i},Rail" for i in range(5)]),
        ("version,date,text", "Next,TBD,Faster", [f"1.{i},2024-03-1{i}" for i in range(5)]),
        ("age,pay,cars,text", "forty,a lot,two,Slow", [f"3{i % 2},{i}00,1" for i in range(5)]),
        ("Q1,Q2", "North,Why not?", ["South", "East", "South", "East", "West"]),
    ],
)
def test_unusual_first_response_is_data(header, first_row, labels):
    actual = read_documents(f"{header}\n{first_row}\n{format_rows(*labels)}")
    assert actual == [first_row.rpartition(",")[2], *ANSWERS]
