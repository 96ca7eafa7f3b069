"""Date parsing: Polars per partition, then `strptime` and dateparser on the distinct values."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import polars as pl

from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.io.values import count_values, to_strings

Column = Partitioned[pl.Series]

# How a time starts: 11:35, 11.35, 11h35, 11時, 11 am or 11 Uhr.
_TIME_START_PATTERN = r"\d{1,2}(?:[:時时點点시]|\.\d\d|\s?(?:h|[ap]\.?m\b|uhr|uur))"
# Each pattern is replaced in turn, so that only the date is left.
_TIME_REMOVALS = [
    # Whatever follows a date of three numbers, or of eight digits.
    (r"^(\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))[\sTt_,:-].*", "$1"),
    (r"^((?:19|20)\d{6})(?:\d{4}|\d{6}|[\sTt_-].*)$", "$1"),
    # A time before the date: 3:04 PM · Mar 5, 2024.
    (r"(?i)^\d\d?:\d\d(?::\d\d)?(?:\s?[ap]\.?m\b)?\W+", ""),
    # A time before the year: Wed Jan 31 10:00:00 +0000 2024.
    (r"^(\D*\d\d?\D*?)\s\d\d?:\d\d.*\s(\d{4})$", "$1 $2"),
    # A colon after the year: 31/Jan/2024:10:00:00.
    (r"(\d{4}):", "$1 "),
    # A time after at least two numbers, with all that follows it.
    (rf"(?i)^(\D*\d+\D+\d.*?)[^\d./:]{_TIME_START_PATTERN}.*", "$1"),
]
_YEAR_FIRST_PATTERN = r"^([0-9]{4}[-/.:][0-9]{2}[-/.:][0-9]{2})(?:[^0-9]|$)"
_ENGLISH_WEEKDAY_PATTERN = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
_MAX_DATE_LENGTH = 60  # characters, with a weekday and a month in full
_NUMBER_AS_DATE_PATTERN = r"^\d{4}(?:\.\d\d?)?$|^(?:19|20)\d{4}$|^\d{8}$|^\d\d?\.\d{4}$"

# Numeric timestamps, as (minimum, maximum, units per day, days from their epoch to 1970).
_TIMESTAMP_RANGES = [
    (1e4, 1e5, 1, 25_569),  # a spreadsheet's days since 1899
    (1e8, 1e10, 86_400, 0),  # Unix seconds
    (1e11, 1e13, 86_400_000, 0),  # Unix milliseconds
]
_VALID_YEAR_RANGE = 100, 2999  # Databases write the years 1 and 9999 for a missing date.

_NUMBER_PATTERN = re.compile(r"\d+")
_LETTER_PATTERN = re.compile(r"[^\W\d_年月日년월일]")  # The East Asian units only separate numbers.
_QUARTER_PATTERN = re.compile(r"q([1-4])\W*(\d{4})|(\d{4})\W*q([1-4])")
# A month as a number, which words such as a weekday may surround: 5/3/24, 2024年3月 or 5 tháng 3.
_NUMERIC_MONTH_PATTERN = re.compile(r"\d([-/.]) ?\d\d?\1 ?\d|\d ?[年년] ?\d|tháng")

# Formats of a date's numbers, joined by spaces, by their count. {} is the order of day and month.
_NUMERIC_FORMATS = {
    1: ["%Y", "%Y%m", "%Y%m%d"],
    2: ["%Y %m", "%m %Y"],
    3: ["%Y %m %d", "{} %Y", "{} %y"],
}
_NAMED_MONTH_FORMATS = {1: ["%Y"], 2: ["%d %Y", "%d %y", "%Y %d"]}
_MAX_TWO_DIGIT_YEAR = 2039  # strptime's is 2068

# dateparser takes 0.7 ms a call, so it parses each template once: a date with these as its numbers.
_TEMPLATE_DAY, _TEMPLATE_YEAR = 15, 2001
_MAX_TEMPLATES = 500  # A language has 84 with its weekdays. More mean a column of other text.

_MAX_MISSING_CODES = 3  # such as 0, -99 and 9999 among years
_DATES_PER_MISSING_CODE = 10  # and one such code for this many distinct dates
_TEMPORAL_DTYPES = pl.Date, pl.Datetime


def parse_dates(values: Column, format: str | None = None) -> Column:
    """Parse a column of dates, ignoring times and time zones. Unparsable values become null.

    `format` is a `strptime` pattern, for ambiguous dates.
    """
    if values.take_empty().dtype in _TEMPORAL_DTYPES:
        return values.map(_to_valid_dates)
    strings = values.map(_to_named_strings)
    if format is not None:
        return strings.map(_parse_with_format, format).persist()
    texts = strings.map(_strip_times).persist()
    # The order of day and month, and the language, are detected once for all partitions.
    distinct = count_values(texts.map(_filter_date_candidates))["value"].sort()
    days = pl.Series(parse_distinct_dates(distinct.str.to_lowercase().to_list()), dtype=pl.Date)
    return texts.map(_lookup_dates, distinct, days).persist()


def parse_times(values: Column, format: str | None = None) -> Column:
    """Parse a column of dates, or of numbers that measure time, such as days or survey waves.

    Unparsable values become null. `format` is a `strptime` pattern, for ambiguous dates.
    """
    days = parse_dates(values, format)
    if format is not None or values.take_empty().dtype in _TEMPORAL_DTYPES:
        return days
    numbers = values.map(_parse_numbers).persist()
    # Years are numbers too, so the column is numeric only if many of its numbers are not dates.
    n_non_dates = len(count_values(numbers.map(_select_non_dates, days)))
    n_dates = len(count_values(days.map(pl.Series.drop_nulls)))
    max_missing_codes = max(_MAX_MISSING_CODES, n_dates // _DATES_PER_MISSING_CODE)
    if n_non_dates <= (max_missing_codes if n_dates else 0):
        return days
    is_integer = numbers.map(_count_fractions).reduce(sum) == 0
    return numbers.map(pl.Series.cast, pl.Int64) if is_integer else numbers


def _to_named_strings(values: pl.Series) -> pl.Series:
    return to_strings(values).alias(values.name)


def _parse_numbers(values: pl.Series) -> pl.Series:
    numbers = to_strings(values).str.strip_chars().cast(pl.Float64, strict=False)
    return numbers.set((numbers.abs() > 2**53).fill_null(False), None).alias(values.name)


def _select_non_dates(numbers: pl.Series, days: pl.Series) -> pl.Series:
    return numbers.filter(days.is_null()).drop_nulls()


def _count_fractions(numbers: pl.Series) -> int:
    return int((numbers % 1 != 0).sum())


def _normalize_strings(values: pl.Series) -> pl.Series:
    return values.str.normalize("NFKC").str.strip_chars()


def _strip_times(values: pl.Series) -> pl.Series:
    """Remove the time and time zone from each date string, so that few distinct values remain."""
    distinct = values.unique()
    texts = _normalize_strings(distinct)
    iso_dates = texts.str.extract(_YEAR_FIRST_PATTERN)  # a fast path for the usual case
    non_iso_texts = texts.filter(iso_dates.is_null()).unique()
    dates = non_iso_texts.str.replace(r"^(\d+)\.0$", "$1")
    for pattern, replacement in _TIME_REMOVALS:
        dates = dates.str.replace(pattern, replacement)
    return values.replace(distinct, iso_dates.fill_null(texts).replace(non_iso_texts, dates))


def _filter_date_candidates(texts: pl.Series) -> pl.Series:
    """Drop long text, bare times, timestamps and other numbers from `_strip_times`' result."""
    is_number = texts.cast(pl.Float64, strict=False).is_not_null()
    is_time = texts.str.contains(r"\d:\d") & ~texts.str.contains(_YEAR_FIRST_PATTERN)
    is_short = texts.str.len_chars() <= _MAX_DATE_LENGTH
    is_date_number = texts.str.contains(_NUMBER_AS_DATE_PATTERN)
    return texts.filter(is_short & ~is_time & (~is_number | is_date_number))


def _lookup_dates(texts: pl.Series, distinct_texts: pl.Series, dates: pl.Series) -> pl.Series:
    """Map `texts` through `distinct_texts` to `dates`, or else convert them as timestamps."""
    parsed = texts.replace_strict(distinct_texts, dates, default=None, return_dtype=pl.Date)
    candidates = [pl.lit(parsed.cast(pl.Date))]
    numbers = pl.lit(texts.cast(pl.Float64, strict=False))
    for low, high, units_per_day, offset_days in _TIMESTAMP_RANGES:
        days = pl.when(numbers.is_between(low, high)).then(numbers // units_per_day - offset_days)
        candidates.append(days.cast(pl.Int32).cast(pl.Date))
    return _to_valid_dates(pl.select(pl.coalesce(candidates)).to_series().alias(texts.name))


def _parse_with_format(values: pl.Series, format: str) -> pl.Series:
    """Parse dates with a `strptime` format that may omit weekday and time. Failures are null."""
    texts = _normalize_strings(values) if re.search("%[HIcXT]", format) else _strip_times(values)
    if not re.search("%[aAc]", format):
        texts = texts.str.replace(_ENGLISH_WEEKDAY_PATTERN, "")
    distinct = texts.unique()
    dates = pl.Series([_parse_date(text, format) for text in distinct], dtype=pl.Date)
    dates = texts.replace_strict(distinct, dates, return_dtype=pl.Date)
    return _to_valid_dates(dates.cast(pl.Date))


def _parse_date(text: str, format: str) -> datetime.date | None:
    try:
        return datetime.datetime.strptime(text, format).date()
    except re.error:
        raise InputError(f"{format!r} is not a date format, such as %d/%m/%Y.") from None
    except ValueError:
        return None


def _to_valid_dates(values: pl.Series) -> pl.Series:
    """Convert dates or datetimes to dates, with null for sentinel years such as 1 and 9999."""
    dates = values.dt.date()
    is_valid = dates.dt.year().is_between(*_VALID_YEAR_RANGE)
    return pl.select(pl.when(is_valid).then(dates)).to_series().alias(values.name)


def parse_distinct_dates(texts: Sequence[str]) -> list[datetime.date | None]:
    """Parse all the distinct dates of a column, given in lowercase and without times.

    A year, quarter or month gives its first day. A text without a year gives None.
    """
    numeric_texts = {text for text in texts if _is_numeric(text)}
    order = _detect_day_month_order([text for text in texts if text in numeric_texts])
    dates, templates = {}, {}
    for text in texts:
        if quarter := _QUARTER_PATTERN.fullmatch(text):
            year, month = quarter[2] or quarter[3], 3 * int(quarter[1] or quarter[4]) - 2
            dates[text] = _parse_fields(f"{year} {month}", _NUMERIC_FORMATS)
        elif text in numeric_texts:
            dates[text] = _parse_fields(text, _NUMERIC_FORMATS, order)
        elif date := _parse_fields(text, _NAMED_MONTH_FORMATS):
            dates[text], templates[text] = date, _to_template(text)
    months = _parse_months(templates.values())
    for text, template in templates.items():
        date = dates.pop(text)
        with suppress(KeyError, ValueError):  # no month name, or a date such as 31 February
            dates[text] = date and date.replace(month=months[template])
    return [dates.get(text) for text in texts]


def _is_numeric(text: str) -> bool:
    """Return whether the month is a number, unlike in the range "3-5 March 2024"."""
    if not _LETTER_PATTERN.search(text):
        return True
    return len(_NUMBER_PATTERN.findall(text)) == 3 and bool(_NUMERIC_MONTH_PATTERN.search(text))


def _parse_fields(
    text: str, formats: dict[int, list[str]], order: str = ""
) -> datetime.date | None:
    """Parse the numbers in `text`, in any script, with the first format that matches."""
    numbers = [str(int(number)).zfill(len(number)) for number in _NUMBER_PATTERN.findall(text)]
    for format in formats.get(len(numbers), []):
        with suppress(ValueError):
            date = datetime.datetime.strptime(" ".join(numbers), format.format(order)).date()
            is_previous_century = "%y" in format and date.year > _MAX_TWO_DIGIT_YEAR
            return date.replace(year=date.year - 100) if is_previous_century else date
    return None


def _detect_day_month_order(texts: Iterable[str]) -> str:
    """Return "%d %m" or "%m %d" from the days past 12, or raise `InputError` if it is ambiguous."""
    pairs = {}
    for text in texts:
        if match := re.fullmatch(r"\D*(\d\d?)\D+(\d\d?)\D+(?:\d\d|\d{4})\D*", text):
            pairs[text] = int(match[1]), int(match[2])
    is_day_first = any(first > 12 >= second for first, second in pairs.values())
    is_month_first = any(second > 12 >= first for first, second in pairs.values())
    if is_day_first != is_month_first:
        return "%d %m" if is_day_first else "%m %d"
    for text, (first, second) in pairs.items():
        is_dotted = re.search(r"\d\. ?\d", text)  # No locale writes the month first with dots.
        if first != second and (is_month_first or not is_dotted):
            raise InputError(
                f"Dates such as {text!r} could have the day or the month first. "
                "Say which with --date-format, such as %d/%m/%Y or %m/%d/%Y."
            )
    return "%d %m"


def _to_template(text: str) -> str:
    """Replace the day and year of a date that has a month name with the template's."""
    numbers = [_TEMPLATE_DAY, _TEMPLATE_YEAR]
    if len(_NUMBER_PATTERN.findall(text)[0]) == 4:
        numbers.reverse()
    return _NUMBER_PATTERN.sub(lambda _: str(numbers.pop(0)), text)


def _parse_months(templates: Iterable[str]) -> dict[str, int]:
    """Map each template to its month, in the language that parses the most templates.

    One word can be two months: "listopad" is November in Polish and October in Croatian.
    """
    frequent = [template for template, _ in Counter(templates).most_common(_MAX_TEMPLATES)]
    if not frequent:
        return {}
    from dateparser.data import language_order

    candidates = []
    for language in language_order:
        candidates.append(_parse_months_in_language(frequent, language))
        if len(candidates[-1]) == len(frequent):
            break
    months: dict[str, int] = {}
    for candidate in sorted(candidates, key=len, reverse=True):
        months = candidate | months  # Other languages only add missing templates.
    return months


def _parse_months_in_language(templates: list[str], language: str) -> dict[str, int]:
    from dateparser.date import DateDataParser

    parser = DateDataParser(
        languages=[language],
        settings={
            "PARSERS": ["absolute-time"],
            "REQUIRE_PARTS": ["month", "year"],
            "RELATIVE_BASE": datetime.datetime(_TEMPLATE_YEAR, 1, _TEMPLATE_DAY),
        },
    )
    months = {}
    for template in templates:
        date = parser.get_date_data(template).date_obj
        if date and (date.day, date.year) == (_TEMPLATE_DAY, _TEMPLATE_YEAR):
            months[template] = date.month
    return months
