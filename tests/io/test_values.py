"""Missing values in columns of groups and times."""

import polars as pl

from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dates import parse_times
from topicmix.io.values import parse_groups


def make_column(values):
    return Partitioned.from_value(pl.Series(values), LocalExecutor(1))


def test_na_is_missing_unless_it_is_a_region_code():
    for others in (["North", "South"], ["M", "F"], ["1", "2"], ["DEM", "REP"]):
        assert parse_groups(make_column([*others, "NA"])).to_memory().to_list() == [*others, None]
    for others in (["US", "DE", "ZA"], ["EMEA", "APAC"], ["EU", "Asia", "LATAM"]):
        assert parse_groups(make_column([*others, "NA"])).to_memory().to_list() == [*others, "NA"]
    assert parse_times(make_column(["1", "NA", "3"])).to_memory().to_list() == [1, None, 3]
