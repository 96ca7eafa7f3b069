"""Date parsing in many formats and languages."""

import datetime
import random
import subprocess
import sys

import polars as pl
import pytest

from topicmix import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dates import parse_dates

DATE = datetime.date(2024, 3, 25)


def parse_strings(texts, format=None):
    column = Partitioned.from_value(pl.Series("when", texts, pl.String), LocalExecutor(1))
    actual = parse_dates(column.repartition([0, len(texts) // 2, len(texts)]), format).to_memory()
    assert (actual.name, actual.dtype) == ("when", pl.Date)
    return actual.to_list()


@pytest.mark.parametrize(
    "text",
    """25-03-2024 11.35|25.03.2024 11.35.20|25/03/2024 1135|25/03/24, 9:05\u202fPM|3/25/2024 11 AM
    |2024-03-25 11.35|2024-03-25-11.35.00.000|2024:03:25 11:35:00|20240325T113500Z|2024/3/25 9:05
    |25/Mar/24 2:15 PM|25/Mar/2024:13:55:36 -0700|25MAR2024:11:35:00|25 March 2024 11.35|25mar2024
    |25 March 2024 at 3pm|March 25th, 2024 at 11:35 a.m. EST|3:04 PM · Mar 25, 2024|2024 Mar 25
    |Monday, March 25, 2024 11:35:00 AM|Mon Mar 25 2024 11:35:00 GMT+0100 (Central European Time)
    |Mon Mar 25 11:35:00 CET 2024|Mon 25/03/2024 11:35|Mo., 25.03.2024 11.35 Uhr|25. 3. 2024 11.35
    |Montag, 25. März 2024 um 09:05:00 Mitteleuropäische Normalzeit|lundi 25 mars 2024 à 11h35
    |lunes, 25 de marzo de 2024, 11:35|segunda-feira, 25 de março de 2024 às 11:35|25 Mart 2024
    |25 marzo 2024 alle ore 11:35|25 maart 2024 om 11:35|25 марта 2024 г. в 11:35|25 marca 2024
    |25. maaliskuuta 2024 klo 11.35|25 mars 2024 kl. 11.35|2024. március 25.|25 Maret 2024 11.35
    |2024年3月25日 11時35分|2024年3月25日(月) 11:35|2024년 3월 25일 오후 3:04|٢٥ مارس ٢٠٢٤
    |25 मार्च 2024|25 tháng 3, 2024|1711366500.000100|the 25th of March 2024""".split("|"),
)
def test_dates_parse_with_any_time_and_language(text):
    assert parse_strings([text.strip(), "NA"]) == [DATE, None]


def test_relative_and_incomplete_dates_are_null():
    vague = "yesterday|today|May|May 24|5 March|Monday|2 days ago|11:35|Mar 5 10:15:00|Mar 5 10:15"
    others = "31 Feb 2024|Monday 2020|2020 years ago|12|3.5|1-5"
    ranges = "3-5 March 2024|2019 Dec 1-5|Mar 5 10.15|Week 5 2020|2024-W05"
    texts = f"{vague}|{others}|{ranges}".split("|")
    assert parse_strings(texts) == [None] * len(texts)


def test_months_quarters_and_years_parse_to_their_first_day():
    texts = ["April 2020", "2020 Apr", "avril 2020", "Q2 2020", "04/2020", "2020年4月", "2020.0"]
    assert parse_strings(texts) == [datetime.date(2020, 4, 1)] * 6 + [datetime.date(2020, 1, 1)]


def test_day_month_order_and_language_are_detected_per_column():
    assert parse_strings(["Mon 03/04/2024 9.15", "25/03/2024"]) == [datetime.date(2024, 4, 3), DATE]
    assert parse_strings(["Mon 03/04/2024 9.15", "03/25/2024"]) == [datetime.date(2024, 3, 4), DATE]
    with pytest.raises(InputError, match="--date-format"):
        parse_strings(["Mon. 03/04/2024 9.15", "25 March 2024"])
    assert parse_strings(["5 listopada 2024", "25 marca 2024"]) == [
        datetime.date(2024, 11, 5),
        DATE,
    ]
    assert parse_strings(["5. listopada 2024", "25. ožujka 2024"]) == [
        datetime.date(2024, 10, 5),
        DATE,
    ]


def test_a_format_need_not_describe_the_time():
    assert parse_strings(["Mon 03/04/2024 9.15", ""], "%d/%m/%Y") == [
        datetime.date(2024, 4, 3),
        None,
    ]
    assert parse_strings(["Mar-24"], "%b-%y") == [datetime.date(2024, 3, 1)]


@pytest.mark.parametrize("day", "%Y-%m-%d|%d/%m/%y|%m-%d-%Y|%d %b %y|%A, %B %d, %Y".split("|"))
@pytest.mark.parametrize("time", ["", " %H.%M", ", %I:%M:%S %p"])
def test_random_datetimes_round_trip_to_their_dates(day, time):
    rng, start = random.Random(0), datetime.datetime(1940, 1, 1)
    datetimes = [start + datetime.timedelta(rng.uniform(0, 36_500)) for _ in range(60)]
    assert parse_strings([m.strftime(day + time) for m in datetimes]) == [
        m.date() for m in datetimes
    ]


def test_libraries_are_imported_only_when_a_file_needs_them():
    program = """if True:
        import sys, topicmix.io.dataset
        from topicmix.io.dates import parse_distinct_dates
        parse_distinct_dates(["2024-01-31", "31/01/2024", "n/a"])
        names = "dateparser pypdfium2 docx rispy bibtexparser pyreadstat".split()
        sys.exit(" ".join(set(names) & set(sys.modules)) or 0)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
