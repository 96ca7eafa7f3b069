"""End-to-end tests of the page in Chromium and Firefox."""

import html
import json
import re
import shutil
from functools import cache
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pypdfium2
import pytest
from report_corpora import FORMULA, GROUPS, LONG_GROUPS, MARKUP, SUBJECTS, make_disjoint_texts
from samples import MODELS, make_themed_texts, make_topic_model, read_report_data
from selenium.webdriver import Keys

from topicmix import Analysis, TopicModel, load, write_report
from topicmix.io.writers import write_table

VIEWS = "overview", "topic-0", "map", "compare", "edits"
BOX_EXPRESSION = "{text: node.textContent, ...node.getBoundingClientRect().toJSON()}"
GROUP_CHART = "[data-chart=group]"


@pytest.fixture(scope="module")
def topic_ids(results_directory):
    """The topic of each subject."""
    words = {"war": "army", "tax": "budget", "food": "oven", "space": "orbit"}
    return dict(
        zip(
            words, load(results_directory).transform(words.values()).argmax(1).tolist(), strict=True
        )
    )


def get_label_boxes(page, chart):
    return [
        box
        for box in page.evaluate_all(f"[data-chart={chart}] svg text", BOX_EXPRESSION)
        if box["text"]
    ]


def is_overlapping(a, b):
    width = min(a["right"], b["right"]) - max(a["left"], b["left"])
    return width > 2 and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 2


def search_topics(page, query):
    return dict(
        page.fill("#search", query).evaluate_all("#list a", "[+node.dataset.topic, node.innerText]")
    )


def remove_whitespace(text):
    return "".join(text.split())


def test_overview_shows_the_planted_findings(open_page, report_path, topic_ids):
    page = open_page(report_path)
    assert page.get_text("#views [aria-current]") == "Overview"
    assert "600" in page.get_text(".statistics")
    changes = page.evaluate_all(
        ".legend", "[...node.querySelectorAll('a')].map(a => +a.dataset.topic)"
    )
    assert changes == [[topic_ids["space"]], [topic_ids["war"]]]
    assert re.match(rf"{LONG_GROUPS[0]}\s+{topic_ids['food']} ", page.get_text(".differences li"))
    assert "1 document (0.17%) is too unlike" in page.get_text("#view")
    assert "Snowball stems" in page.get_text(".prose")
    assert f"{LONG_GROUPS[0]}, against all" in page.click(".group").get_text(
        "[data-chart=effects] h3"
    )


def test_word_bars_are_proportional_to_token_shares(
    open_page, report_path, results_directory, topic_ids
):
    page, model = open_page(report_path, f"topic-{topic_ids['war']}"), load(results_directory)
    for weight in (0, 1):
        expected = model.top_words(8, "relevance", weight).filter(topic=topic_ids["war"])["word"]
        words = [box["text"] for box in get_label_boxes(page.fill("#relevance", weight), "words")]
        assert set(words[:8]) == set(expected)
    lengths = "[...node.children].map(bar => +bar.getAttribute('x2'))"
    _, corpus_bars, topic_bars = page.evaluate_all("[data-chart=words] .mark-rule", lengths)
    column, index = model.vectorizer_.words_.index_of("government"), words.index("government")
    token_shares = model.topic_words_[:, column] * model.estimator_.topic_shares_
    assert topic_bars[index] / corpus_bars[index] == pytest.approx(
        token_shares[topic_ids["war"]] / token_shares.sum(), abs=0.01
    )


def test_queries_are_normalized_like_documents(open_page, report_path, topic_ids):
    page = open_page(report_path)
    for subject, queries in {
        "war": ["civil war", "Civil  Wars", "britain", "the ARMIES", "caval"],
        "tax": ["taxes", "tax", "taxing", "Budgets!"],
        "food": ["cafe", "CAFÉ", "cafe\u0301", "strasse", "ＯＶＥＮ"],
    }.items():
        for query in queries:
            (topic, text), *_ = search_topics(page, query).items()
            assert topic == topic_ids[subject], query
            assert re.search(r"(9\d|100)%", text), query
    assert len(search_topics(page, "government")) == 4
    assert list(search_topics(page, "topic 2")) == list(search_topics(page, "2")) == [2]
    assert (
        search_topics(page, "zebra")
        == search_topics(page, "__proto__")
        == search_topics(page, "(")
        == {}
    )
    search_topics(page, "orbit zebra")
    assert "Not among the model's words: “zebra”" in page.get_text("#list-status")
    assert page.send_keys(Keys.ENTER).evaluate("location.hash") == f"#topic-{topic_ids['space']}"


def test_word_table_follows_the_slider_and_topic_ids_are_searchable(open_page, report_path):
    page = open_page(report_path, "topic-1").click_button("Numbers", "[data-chart=words]")
    tables = [
        page.fill("#relevance", weight).get_texts(".data-table td:first-child") for weight in "01"
    ]
    assert tables[0] != tables[1]
    page.fill("#search", "topic 3")
    assert (page.get_texts("#list .number"), page.get_text("#list-status")) == (["3"], "")


def test_japanese_and_right_to_left_text(open_page):
    words = "スマートフォン 画面 電池 充電 مدرسة معلم طالب كتاب ממשלה בחירות כנסת מפלגה"
    texts = make_disjoint_texts(3, 60, words.split())
    model = TopicModel(3, model="lda").fit(texts)
    write_report(Analysis(model, texts), "r.html", groups=["قسم المبيعات", "מחלקת שיווק"] * 30)
    page = open_page("r.html")
    for query in ["スマートフォン", "ｽﾏｰﾄﾌｫﾝの電池", "مَدْرَسَه", "כְּנֶסֶת"]:
        assert next(iter(search_topics(page, query))) == model.transform([query]).argmax(), query
    page.send_keys(Keys.ENTER)
    assert set(page.evaluate_all("article p", "getComputedStyle(node).direction")) == {"rtl"}
    assert page.count("article mark") >= 8
    [figure_box] = page.evaluate_all(GROUP_CHART, BOX_EXPRESSION)
    labels = [box for box in get_label_boxes(page, "group") if " " in box["text"]]
    assert [0 < box["left"] - figure_box["left"] < 30 for box in labels] == [True, True]


def test_outlying_date_is_compressed_and_a_gap_breaks_the_line(open_page, report_path):
    page, points = (
        open_page(report_path, "topic-0"),
        "[data-chart=trend] path[aria-label*=document]",
    )
    tooltips = page.evaluate_all(points, "node.getAttribute('aria-label')")
    assert re.fullmatch(r"Jan 1970: .* \(no interval\), of 1 document", tooltips[0])
    assert (tooltips[12][:8], tooltips[13][:8]) == ("Dec 2019", "Jul 2022")
    outlier, first, *_, last = page.evaluate_all(points, "node.getBoundingClientRect().x")
    assert 0 < first - outlier < 0.1 * (last - outlier)
    assert page.count("[data-chart=trend] .mark-line path") == 3
    assert page.count("[data-chart=trend] .mark-area path") == 3


def test_clicking_a_group_or_date_filters_the_documents(open_page, report_path, topic_ids):
    page, tag = open_page(report_path, f"topic-{topic_ids['tax']}"), "article button:nth-child({})"
    assert page.count("[data-kind=typical] article") == 4
    assert page.count("[data-kind=borderline] article") == 4
    assert len(set(page.get_texts(tag.format(1)))) > 3
    [group] = set(page.click(f"{GROUP_CHART} [aria-label^=Team]").get_texts(tag.format(1)))
    assert group.startswith("Team")
    page.select_option("#documents select", f"Any {MARKUP}").click(
        "[data-chart=trend] [aria-label^='Jan 1970']"
    )
    assert len(page.get_texts(tag.format(2))) <= 1
    day = page.select_option("#documents select + select", "Any period").get_text(tag.format(2))
    assert {date[:7] for date in page.click(tag.format(2)).get_texts(tag.format(2))} == {day[:7]}


def test_compare_view_adds_and_removes_series(open_page, report_path):
    page = open_page(report_path, "compare").click_button("Add topic").click_button("Add group")
    assert page.count("[data-chart=trends] .mark-line path") == 4 * 3  # Each has three runs.
    assert page.count("[data-chart=groups] .role-mark.mark-symbol path") == 4 * 3
    assert page.click(".picker .chip").count("[data-chart=trends] .mark-line path") == 3 * 3


def test_markup_is_escaped_in_the_page_and_in_downloads(open_page, report_path):
    page = (
        open_page(report_path, "topic-0")
        .click_button("Rename")
        .fill("#edit-form input", MARKUP)
        .send_keys(Keys.ENTER)
    )
    page.click_button("Show all", GROUP_CHART)
    for selector in ("h1", "#name", "#list", f"{GROUP_CHART} h3", "#documents"):
        assert MARKUP in page.get_text(selector)
    page.move_pointer(f"{GROUP_CHART} [aria-label^='</script>']", click=False)
    assert page.get_text("#tooltip").startswith(MARKUP)

    svg = ElementTree.fromstring(page.download("SVG", GROUP_CHART))
    assert {node.tag.split("}")[1] for node in svg.iter()}.isdisjoint({"script", "img"})
    svg_text = remove_whitespace("".join(svg.itertext()))
    assert all(
        remove_whitespace(text) in svg_text for text in [*GROUPS, f"0 · {MARKUP}, by {MARKUP}"]
    )
    assert page.download("PNG", GROUP_CHART).startswith(b"\x89PNG")
    table = pl.read_csv(page.download("CSV", GROUP_CHART))
    write_table(pl.DataFrame({"label": [*GROUPS, "Alone"]}), Path("expected.csv"))
    assert set(table["label"]) == set(pl.read_csv("expected.csv")["label"]) >= {f"'{FORMULA}"}
    assert table.filter(label="Alone").select("documents", "low", "high").row(0) == (1, None, None)
    for view in VIEWS:
        assert page.navigate(view).count("img, main script, article p b") == 0


def test_history_navigation_and_url_fragments(open_page, report_path):
    page = open_page(report_path).click(".tiles [data-topic='2']").click("#list [data-topic='1']")
    page.driver.back()
    page.wait_for_text("#name .number", "2")
    page.driver.back()
    page.wait_for_text("#views [aria-current]", "Overview")
    page.open(report_path, "topic-3").wait_for_text("#name .number", "3")
    for invalid_route in ("topic-99", "topic-length", "constructor", "compare-9-x"):
        assert page.open(report_path, invalid_route).count("#view h2")


@pytest.mark.parametrize("sandbox", ["", 'sandbox="allow-scripts"'])
def test_page_works_in_a_srcdoc_iframe(open_page, report_path, sandbox):
    source = html.escape(report_path.read_text("utf-8"))
    frame = f'<iframe {sandbox} width="1200" height="760" srcdoc="{source}"></iframe>'
    Path("outer.html").write_text(f'<!doctype html><meta charset="utf-8">{frame}', "utf-8")
    page = open_page("outer.html")
    page.driver.switch_to.frame(0)
    assert page.wait_for_charts().click(".tiles [data-topic='1']").count("#view svg") == 3
    page.click_button("Rename").fill("#edit-form input", "Mine").click_button("Save")
    assert page.get_text("#name") == "1 Mine"
    assert ("cannot keep" in page.click("#views :last-child").get_text("#view")) == bool(sandbox)


def test_edits_persist_across_reloads_and_apply_to_the_model(
    open_page, results_directory, cli, topic_ids
):
    shutil.copytree(results_directory.parent, "copy")
    page = open_page("copy/out/report.html", f"topic-{topic_ids['food']}")
    names, shares = load(results_directory).names_, load(results_directory).shares_
    page.click_button("Rename").fill("#edit-form input", names[topic_ids["war"]]).click_button(
        "Save name"
    )
    assert "has that name" in page.get_text(".error")
    page.fill("#edit-form input", "Baking").click_button("Save name")
    page.navigate(f"topic-{topic_ids['tax']}").click_button("Merge").fill(
        "#edit-form input", "The state"
    )
    page.select_option(
        "#edit-form select", f"{topic_ids['war']} · {names[topic_ids['war']]}"
    ).click_button("Merge topics")
    words = {box["text"] for box in get_label_boxes(page, "words")}
    assert all(words & set(SUBJECTS[subject].split(",")) for subject in ("war", "tax"))
    page.navigate(f"topic-{topic_ids['space']}").click_button("Drop").click_button("Drop topic")

    page.driver.refresh()
    assert (
        list(search_topics(page, "army"))
        == list(search_topics(page, "budget"))
        == [min(topic_ids["tax"], topic_ids["war"])]
    )
    assert search_topics(page, "orbit") == {}
    assert f"{shares[topic_ids['tax']] + shares[topic_ids['war']]:.0%}" in next(
        iter(search_topics(page, "").values())
    )
    for view in VIEWS:
        page.navigate(view)
    Path("edits.json").write_bytes(page.download("Save the edits"))
    assert json.loads(page.click_button("Undo").download("Save the edits"))["rename"] == []

    cli("edit", "copy/out", "--from", "edits.json")
    texts = ["army battle", "budget revenue", "oven flour", "orbit comet"]
    assert load("copy/out").assign(texts)["name"].to_list() == [*["The state"] * 2, "Baking", None]
    page.driver.refresh()
    assert "There are none yet" in page.get_text("#view")


def test_keyboard_navigation(open_page, report_path):
    page = open_page(report_path)

    def press_tab_until(text):
        for _ in range(40):
            if (
                page.send_keys(Keys.TAB)
                .evaluate("document.activeElement.textContent")
                .startswith(text)
            ):
                return page
        return pytest.fail(f"Tab never reaches {text}")

    press_tab_until("Topics").send_keys(Keys.ENTER)
    assert press_tab_until("0").send_keys(Keys.DOWN, Keys.END).get_text("#name .number") == "3"
    press_tab_until("Rename").send_keys(Keys.ENTER, "Typed", Keys.ENTER)
    assert page.evaluate("document.activeElement.textContent") == "3 Typed"
    assert press_tab_until("Numbers").send_keys(Keys.SPACE).count("[data-chart=words] tr") == 1 + 14


def test_narrow_viewport_is_legible_and_a_tap_shows_the_tooltip(open_page, report_path):
    page = open_page(report_path, width=360)
    for view in VIEWS:
        assert page.navigate(view).evaluate("document.documentElement.scrollWidth") <= 360
        scale = "Math.hypot(node.getScreenCTM().a, node.getScreenCTM().b)"
        size = f"parseFloat(node.getAttribute('font-size')) * {scale}"
        assert min(page.evaluate_all("#view svg text", size), default=12) > 11
    labels = get_label_boxes(
        page.navigate("topic-0").click_button("Show all", GROUP_CHART), "group"
    )
    assert set(map(remove_whitespace, GROUPS)) <= {remove_whitespace(box["text"]) for box in labels}
    assert not any(is_overlapping(*pair) for pair in combinations(labels, 2))
    page.move_pointer(f"{GROUP_CHART} [aria-label^=Alone]", "touch")
    assert page.find_element("#tooltip").is_displayed()
    assert re.fullmatch(r"Alone: .*% \(no interval\), of 1 document", page.get_text("#tooltip"))


def test_report_of_500_topics(open_page, large_report_path):
    page = open_page(large_report_path)
    assert page.count(".theme") == 12
    assert page.navigate("topic-499").count("#list a") == 500
    word = read_report_data(large_report_path)["topics"][321]["words"][0][0]
    assert next(iter(search_topics(page, word))) == 321
    assert page.navigate("compare").count("#view svg") == 3
    assert page.navigate("map").count("[data-chart=map] .mark-symbol path") == 500
    names = get_label_boxes(page, "map")
    assert len(names) > 10
    assert min(box["height"] for box in names) > 11
    assert not any(is_overlapping(*pair) for pair in combinations(names, 2))
    assert len(
        get_label_boxes(page.click_button("Zoom in").send_keys(Keys.TAB * 3, "++"), "map")
    ) > 4 * len(names)


@cache
def render_model_report(model_name, n_topics):
    """Return the report's HTML, which both browsers share, and whether it has negative words."""
    texts = make_themed_texts()
    analysis = Analysis(make_topic_model(model_name, n_topics).fit(texts), texts)
    effects = analysis.effects("~ x", {"x": [0, 1] * 45}) if n_topics > 1 else None
    write_report(analysis, "r.html", groups=list("ab") * 45, dates=range(90), effects=effects)
    return Path("r.html").read_bytes(), "against" in analysis.topics().columns


@pytest.mark.parametrize(("model_name", "n_topics"), [*((name, 3) for name in MODELS), ("lda", 1)])
def test_every_model_and_a_single_topic(open_page, model_name, n_topics):
    source, has_negative_words = render_model_report(model_name, n_topics)
    Path("r.html").write_bytes(source)
    page = open_page("r.html", "topic-0")
    assert page.count("article") >= 4
    assert page.count("#negative-words") == has_negative_words
    assert page.navigate("compare").count("#view svg") == 3 + (n_topics > 1)
    assert page.navigate("map").count("[data-chart=map] .mark-symbol path") == n_topics


def test_print_view_has_every_topic_and_group_in_light_colors(
    open_page, report_path, results_directory
):
    page = open_page(report_path, "map")
    if not page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches"):
        page.click("#color-scheme")
    assert page.evaluate_all("body", "getComputedStyle(node).backgroundColor") == [
        "rgb(18, 20, 26)"
    ]
    assert page.evaluate_all("svg text", "getComputedStyle(node).fill")[0] == "rgb(232, 234, 241)"
    for _ in ("by the browser's menu", "by the page's button"):
        pages = pypdfium2.PdfDocument(page.print_pdf())
        text = remove_whitespace(
            "".join(pdf_page.get_textpage().get_text_range() for pdf_page in pages)
        )
        assert all(remove_whitespace(name) in text for name in load(results_directory).names_)
        assert all(text.count(remove_whitespace(group)) >= 4 for group in GROUPS[-10:])
        page.evaluate("void (window.print = () => {})")
        page.click("#print")
    assert text.count("Overtime") == 4
    pixels = pages[len(pages) - 1].render(rev_byteorder=True).to_numpy()[..., :3].astype(int)
    assert np.median(pixels) == 255
    assert (abs(pixels - [0x4A, 0x63, 0xE0]) < 4).all(2).sum() > 1000  # the bars of the words


def test_fallback_lists_the_topics_without_scripts(open_page, report_path, results_directory):
    source = report_path.read_text("utf-8")
    Path("mail.html").write_text(re.sub("(?s)<script.*?</script>", "", source), "utf-8")
    page = open_page("mail.html")
    assert all(
        name in page.find_element("#fallback").text
        for name in [*load(results_directory).names_, "telescope"]
    )
    assert not page.find_element("#search").is_displayed()
    assert not re.search("light-dark|color-mix", source[: source.index("</style>")])
