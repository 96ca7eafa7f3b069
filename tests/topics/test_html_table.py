from xml.etree import ElementTree

import numpy as np
from samples import make_themed_texts

from topicmix import Analysis, TopicModel
from topicmix.io.frames import Frame
from topicmix.topics.html_table import render_topics_html


def render_table(names, shares, words="a, b"):
    table = {"topic": range(len(names)), "name": names, "share": shares}
    return render_topics_html(
        Frame(table | {"words": [words] * len(names)}), "lda", "of some texts"
    )


def parse_cells(html):
    rows = ElementTree.fromstring(html).iterfind(".//tbody/tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def test_cell_text_is_escaped_and_has_automatic_direction():
    names = ["<script>alert(1)</script>", "</td> & \"$5\" to '$9'", "שלום עולם!"]
    html = render_table(names, [0.75, 0.25, 1e-5], words="<img src=x>")
    assert parse_cells(html) == [
        [str(topic), name, share, "<img src=x>"]
        for topic, (name, share) in enumerate(zip(names, ["75.0%", "25.0%", "<0.1%"], strict=True))
    ]
    assert all(row[1].get("dir") == "auto" for row in ElementTree.fromstring(html).find(".//tbody"))


def test_only_the_largest_topics_are_shown():
    shares = np.random.default_rng(0).dirichlet(np.ones(500))
    html = render_table([f"name {i}" for i in range(500)], shares, words="long" * 10_000)
    assert [int(row[0]) for row in parse_cells(html)] == sorted(np.argsort(-shares)[:30])
    assert "500 topics" in html
    assert f"{np.sort(shares)[-30:].sum():.0%} in all" in html
    assert len(html) < 25_000


def test_analysis_html_has_its_document_shares_and_reflects_edits(monkeypatch):
    texts = make_themed_texts()
    model = TopicModel(3, model="lda", n_jobs=1).fit(texts)
    analysis = Analysis(model, [*texts[::3], ""])
    assert "of 30 documents, leaving out 1 " in analysis._repr_html_()
    model.merge([0, 1], "Both")
    expected = [[name, f"{share:.1%}"] for name, share in analysis.topics()["name", "share"].rows()]
    assert [row[1:3] for row in parse_cells(analysis._repr_html_())] == expected

    model.drop("Both")
    monkeypatch.delattr("topicmix.analysis.analysis.predict_documents")
    assert repr(analysis) == "<Analysis of 31 documents by 1 topic of the model 'lda'>"
