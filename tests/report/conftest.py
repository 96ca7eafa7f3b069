"""Fixtures for the two browsers, and reports that the tests share."""

from contextlib import chdir
from pathlib import Path

import pytest
from browser import Page, launch_browser
from report_corpora import MARKUP, make_disjoint_texts, make_study_table

from topicmix import Analysis, TopicModel, write_report
from topicmix.cli.main import run


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser_page(request):
    with launch_browser(request.param) as driver:
        yield Page(driver)


@pytest.fixture
def open_page(browser_page):
    """Opens a file. Any error, console message, dialog or request fails the test."""
    yield browser_page.open
    assert browser_page.close() == []


@pytest.fixture(scope="session")
def results_directory(tmp_path_factory):
    """The results for `make_study_table`, with stems and phrases. Tests must not modify them."""
    options = [
        "--group",
        MARKUP,
        "--date",
        "day",
        "--title",
        MARKUP,
        "--model",
        "lda",
        "--no-clean",
    ]
    with chdir(directory := tmp_path_factory.mktemp("study")):
        make_study_table().write_csv("in.csv")
        Path("words.txt").write_text("b\nbold\nscript\nimg\nsrc\nonerror\nalert\ndatum\n")
        options += ["--period", "month", "--stem", "--phrases", "--stop-words", "words.txt"]
        assert run(["fit", "in.csv", "-k", "4", "-o", "out", *options]) == 0
    return directory / "out"


@pytest.fixture(scope="session")
def report_path(results_directory):
    return results_directory / "report.html"


@pytest.fixture(scope="session")
def large_analysis():
    """An analysis of 500 topics."""
    texts = make_disjoint_texts(500, 2500)
    return Analysis(TopicModel(500, model="vmf").fit(texts), texts)


@pytest.fixture(scope="session")
def large_report_path(large_analysis, tmp_path_factory):
    path = tmp_path_factory.mktemp("many") / "report.html"
    groups, days = [f"g{i % 3}" for i in range(2500)], [i // 250 for i in range(2500)]
    write_report(large_analysis, path, groups=groups, dates=days)
    return path
