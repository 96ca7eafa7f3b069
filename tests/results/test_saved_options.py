"""The options of a fit are the defaults of later commands."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import ThemeEncoder, make_themed_texts, read_report_data

TEXTS = make_themed_texts(30)
TABLE = pl.DataFrame({"body": TEXTS, "region": ["north", "south"] * 15, "wave": [1, 2, 3] * 10})
FIT = "fit", "in.csv", "-k", 3, "-o", "out"


@pytest.fixture(autouse=True)
def _write_corpus(_use_temporary_directory):
    TABLE.write_csv("in.csv")


def test_saved_options_apply_unless_overridden(cli):
    TABLE.with_columns(text=pl.lit("rocket orbit")).write_csv("in.csv")
    shutil.copy("in.csv", "data.csv")
    cli(*FIT, "--text", "body", "--group", "region", "--date", "wave", "--keep", "text")

    def list_group_panels(*arguments):
        cli("report", "out", *arguments)
        return [panel["column"] for panel in read_report_data("out/report.html")["groups"]]

    assert list_group_panels("data.csv") == ["region"]
    assert list_group_panels("--group", "wave") == ["wave"]
    assert list_group_panels("--group", "") == []
    assert "--text body" in cli("transform", "out", "data.csv", "-o", "new.csv")[1]
    assert pl.read_csv("new.csv").equals(pl.read_csv("out/documents.csv").drop("region", "wave"))
    cli("update", "out", "data.csv", "-o", "next")
    assert {"groups.csv", "trends.csv"} < set(os.listdir("next"))
    Path("plain.txt").write_text("\n".join(TEXTS))
    assert "lack the fit's column 'region'" in cli("update", "out", "plain.txt", "-o", "next")[1]
    assert "groups.csv" not in os.listdir("next")
    cli("edit", "next", "--rename", "0=a")


def test_detected_text_column_applies_to_new_files(cli):
    cli(*FIT)
    TABLE.with_columns(reply=pl.col("body").reverse() + " and so on").write_csv("new.csv")
    cli("transform", "out", "new.csv", "-o", "topics.csv")
    assert Path("topics.csv").read_bytes() == Path("out/documents.csv").read_bytes()


def test_saved_encoding_does_not_apply_to_another_file(cli):
    french = TABLE.select(text=pl.col("body").str.replace_all("rocket", "fusée"))
    Path("in.csv").write_bytes(french.write_csv().encode("latin-1"))
    french.write_csv("new.csv")
    cli(*FIT, "--encoding", "latin-1")
    assert "unknown" not in cli("transform", "out", "new.csv", "-o", "topics.csv")[1]


def test_changed_embeddings_are_detected(cli):
    np.save("v.npy", vectors := ThemeEncoder().encode(TEXTS))
    cli(*FIT, "--embeddings", "v.npy")
    cli("report", "out", "in.csv")
    np.save("v.npy", vectors[::-1])
    for inputs in ([], ["in.csv"]):
        assert (
            "changed since the fit" in cli("edit", "out", *inputs, "--rename", "0=a", status=1)[1]
        )
    cli("edit", "out", "--rename", "0=a", "--embeddings", "v.npy")


def test_excerpts_stay_disabled_until_requested(cli):
    assert "The report quotes documents" in cli(*FIT)[1]
    cli(*FIT, "--no-excerpts")
    for command, directory in [(FIT, "out"), (("edit", "out", "--rename", "0=a", "-o", "b"), "b")]:
        cli(*command)
        assert read_report_data(f"{directory}/report.html")["excerpts"] is False
    cli(*FIT, "--excerpts")
    assert read_report_data("out/report.html")["excerpts"] is True
