"""Stata and SPSS files give their value labels, ids and dates as they are shown there."""

import datetime
from pathlib import Path

import polars as pl
import pyreadstat
import pytest
from file_helpers import write_file, write_zip

from topicmix import InputError, read

TEXTS = ["the café was closed", "", "a long answer " * 40 + "ends"]


@pytest.mark.parametrize("name", ["a.dta", "a.SAV", "a.zsav"])
def test_labels_missing_values_and_dates(name):
    frame = pl.DataFrame(
        {
            "id": [1.0, 2.0, 30.0],
            "answer": TEXTS,
            "region": [1, 7, None],
            "day": [datetime.date(2024, 3, 25), None, datetime.date(1955, 1, 1)],
        }
    )
    write = pyreadstat.write_dta if name == "a.dta" else pyreadstat.write_sav
    options = {"compress": True} if name == "a.zsav" else {}
    write(frame, name, variable_value_labels={"region": {1: "Nörth"}}, **options)
    content = Path(name).read_bytes()
    for path in (name, write_zip("a.zip", {name: content})):
        data = read(path, keep=["region", "day"])
        assert (data.documents.to_list(), data.ids.to_list()) == (TEXTS, ["1", "2", "30"])
        assert data.columns.rows() == [("Nörth", "2024-03-25"), ("7", ""), ("", "1955-01-01")]
    with pytest.raises(InputError, match=f"{name} is empty"):
        read(write_file(name, b""))
    for damaged in (content[: len(content) // 2], b"not data"):
        with pytest.raises(InputError, match=r"not a readable (Stata|SPSS) file"):
            read(write_file(name, damaged))


def test_an_invalid_byte_in_spss_affects_only_its_row():
    pyreadstat.write_sav(pl.DataFrame({"réponse": ["Café one", "Café two"]}), "a.sav")
    content = Path("a.sav").read_bytes().replace("Café".encode(), "Cafés".encode("latin-1"), 1)
    data = read(write_file("a.sav", content), text="réponse")
    assert data.documents.to_list() == ["Caf\ufffds one", "Café two"]
    assert "1 invalid byte replaced" in data.summary[0]


@pytest.mark.parametrize("name", ["a.dta", "a.sav"])
def test_latin_1_is_accepted_as_python_spells_it(name):
    write = pyreadstat.write_dta if name == "a.dta" else pyreadstat.write_sav
    write(pl.DataFrame({"text": ["cafX closed"]}), name)
    path = write_file(name, Path(name).read_bytes().replace(b"cafX", b"caf\xe9"))
    for encoding in ("latin-1", "Latin_1", "iso8859_15", "windows-1252"):
        assert read(path, encoding=encoding).documents.to_list() == ["café closed"]


@pytest.mark.parametrize(
    ("display_format", "values", "expected"),
    [
        ("%tm", [720, -1], ["2020-01-01", "1959-12-01"]),
        ("%tmMon_CCYY", [721, 0], ["2020-02-01", "1960-01-01"]),
        ("%tq", [241, -1], ["2020-04-01", "1959-10-01"]),
        ("%-th", [121, 0], ["2020-07-01", "1960-01-01"]),
        ("%tw", [3121, 51], ["2020-01-08", "1960-12-23"]),
        ("%tdDay_Mon_YY", [21915, -1], ["2020-01-01", "1959-12-31"]),
        ("%tcHH:MM_DD", [86_400_000, 1000], ["1960-01-02 00:00:00", "1960-01-01 00:00:01"]),
        ("%ty", [2020, 1999], ["2020", "1999"]),
        ("%9.0g", [720, 1], ["720", "1"]),
    ],
)
def test_stata_periods_become_their_first_day(display_format, values, expected):
    frame = pl.DataFrame({"text": TEXTS, "when": pl.Series([*values, None], dtype=pl.Float64)})
    pyreadstat.write_dta(frame, "a.dta", variable_format={"when": display_format})
    assert read("a.dta", keep="when").columns["when"].to_list() == [*expected, ""]
