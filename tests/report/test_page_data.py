"""The contents of the report's file, tested without a browser."""

import copy
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from report_corpora import make_disjoint_texts, make_words
from samples import MODELS, make_planted_counts, make_themed_texts, read_report_data

from topicmix import Analysis, Counts, TopicModel, load, write_report
from topicmix.analysis.excerpts import extract_topic_excerpts
from topicmix.io.manifest import has_topicmix_signature
from topicmix.report import assets
from topicmix.report.examples import DocumentSample, select_examples
from topicmix.text.redaction import mask_text, truncate_before_masking

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def build_report_data(analysis, **options):
    write_report(analysis, "r.html", **options)
    return read_report_data("r.html")


@pytest.fixture(scope="module")
def mixed_analysis():
    """Documents of five topics in all proportions. The first twenty have many near-duplicates."""
    counts, words = make_planted_counts(alpha=0.3)[0].toarray(), np.array(make_words(300))
    texts = [" ".join(words.repeat(row)) for row in counts]
    texts += [f"{texts[i % 20]} {words[i]}" for i in range(300)]
    return Analysis(TopicModel(5, model="lda").fit(texts), texts)


def test_examples_are_typical_or_borderline_and_not_duplicates(mixed_analysis):
    groups = [f"g{row % 7}" for row in range(1200)]
    data, proportions = (
        build_report_data(mixed_analysis, groups=groups),
        mixed_analysis.inference.mixtures,
    )
    margins = np.diff(np.sort(proportions)[:, -2:]).ravel()
    for topic, summary in enumerate(data["topics"]):
        rows = {kind: [] for kind in ("typical", "borderline", "additional")}
        for example in summary["examples"]:
            rows[example["kind"]].append(row := int(example["id"]))
            assert data["groups"][0]["labels"][example["facets"][0]] == groups[row]
        is_member = proportions.argmax(1) == topic
        assert (len(rows["typical"]), len(rows["borderline"])) == (8, 4)
        assert proportions[rows["typical"], topic].min() > np.quantile(
            proportions[is_member, topic], 0.7
        )
        assert is_member[rows["borderline"]].all()
        assert margins[rows["borderline"]].max() < np.quantile(margins[is_member], 0.3)
        originals = [row if row < 900 else row % 20 for kind in rows.values() for row in kind]
        assert len(set(originals)) == len(originals)
        assert {example["facets"][0] for example in summary["examples"]} == set(range(7))


def test_outliers_are_not_selected_as_topic_examples(mixed_analysis):
    model = copy.copy(mixed_analysis.model)
    threshold = float(DocumentSample.from_analysis(mixed_analysis).table["typicality"].median())
    model.fitted_ = replace(model.fitted_, typicality_threshold=threshold)
    analysis = Analysis(model, mixed_analysis.data.documents.to_memory())
    sample = DocumentSample.from_analysis(analysis)
    selected_rows = {
        example.row
        for examples in select_examples(analysis, sample, [], 12)
        for example in examples
    }
    assert len(selected_rows) > 30
    assert selected_rows < set(sample.table.filter("is_inlier")["row"]) < set(sample.rows)


def test_only_positively_correlated_pairs_are_listed(mixed_analysis):
    expected = mixed_analysis.cooccurrence().filter(pl.col("correlation").round(2) > 0)
    assert len(expected) < 10
    actual = [(pair["topic"], pair["other"]) for pair in build_report_data(mixed_analysis)["pairs"]]
    assert actual == expected["topic", "other"].rows()


def test_random_groups_and_dates_give_few_findings(mixed_analysis):
    rng, n_false_positives = np.random.default_rng(0), 0
    for _ in range(8):
        groups, days = rng.integers(8, size=1200), rng.integers(12, size=1200)
        data = build_report_data(mixed_analysis, groups=groups, dates=days, excerpts=False)
        findings = (
            data["groups"][0]["findings"],
            data["changes"]["rising"],
            data["changes"]["falling"],
        )
        n_false_positives += sum(map(bool, findings))
    assert n_false_positives <= 2


def test_columns_may_be_iterators(mixed_analysis):
    columns = {"groups": 3, "dates": 10, "cluster": 50}
    data = build_report_data(
        mixed_analysis, **{key: iter(np.arange(1200) % n) for key, n in columns.items()}
    )
    assert (len(data["groups"][0]["labels"]), len(data["trend"]["periods"])) == (3, 10)


def test_count_input_with_blank_dates_and_groups():
    counts = Counts(make_planted_counts(200)[0], make_words(300))
    data = build_report_data(
        Analysis(TopicModel(3).fit(counts), counts), dates=[""] * 200, groups=[""] * 200
    )
    assert data["trend"]["leftOut"] == data["groups"][0]["leftOut"] == 200
    assert all(summary["examples"] for summary in data["topics"])


def test_page_stays_within_the_size_limit(large_analysis, monkeypatch):
    max_bytes = 1_800_000
    monkeypatch.setattr("topicmix.report.page._MAX_PAGE_BYTES", max_bytes)
    names = large_analysis.model.names_
    long_names = {topic: f"{topic}{'<話' * 95}" for topic in range(500)}
    groups = {f"c{column}": [f"{'話&' * 150}{i % 90}" for i in range(2500)] for column in range(2)}
    days = [date.fromordinal(730_000 + i) for i in range(2500)]
    try:
        large_analysis.model.rename(long_names)
        data = build_report_data(large_analysis, groups=groups, dates=days, period="day")
    finally:
        large_analysis.model.rename(dict(enumerate(names)))
    assert 0.8 * max_bytes < Path("r.html").stat().st_size <= max_bytes
    assert len(data["topics"]) == 500
    assert data["trend"]["notShown"] == 0  # The period is lengthened, so none is omitted.
    for panel in data["groups"]:
        assert len(set(panel["labels"])) + panel["notShown"] == 90
    n_examples = [len(summary["examples"]) for summary in data["topics"]]
    assert max(n_examples) - min(n_examples) <= 4


def test_private_text_is_absent_without_excerpts():
    secret = "gb29nwbk60161331926819"
    texts = [f"{text} {secret} {secret}s" for text in make_themed_texts()]
    groups = ["Jane Doe"] * 4 + ["jane@example.org", "b", "c"] * 28 + ["b"] * 2
    model = TopicModel(3, model="lda")
    settings = {"stem": True, "max_df": 1.0, "tokenizer": r"\w+"}  # This tokenizer keeps an IBAN.
    model.set_params(vectorizer=model.fit(texts).vectorizer_.set_params(**settings))
    analysis = Analysis(model.fit(texts), texts, ids=[f"ticket-{i}" for i in range(90)])
    assert any(secret in word for word in model.vectorizer_.words_)
    write_report(analysis, "r.html", groups=groups, excerpts=False)
    source = Path("r.html").read_text("utf-8")
    private_texts = [secret[:14], "jane@", "Jane Doe", "ticket-", texts[0][:40]]
    assert [text for text in private_texts if text in source] == []


def test_dropped_topic_words_and_documents_are_not_reassigned():
    space, baking = "rocket orbit launch moon. ", "flour butter oven sugar. "
    # The dropped topic's passage has more words, so it would be chosen if they were reassigned.
    mixed_text = baking * 19 + (space + "It is so, and it was so, as it is. ") * 16
    texts = [space * 3, baking * 3] * 20 + [mixed_text]
    model = TopicModel(2, model="lda").fit(texts)
    model.drop(int(model.transform([baking]).argmax()))
    data = build_report_data(Analysis(model, texts))
    topic_counts = dict(zip(data["index"]["words"], data["index"]["topicCounts"], strict=True))
    assert [topic_counts[word] for word in ("rocket", "flour", "oven")] == [1, 0, 0]
    assert data["outliers"]["hasDropped"]
    [summary] = data["topics"]
    assert all(
        in_topic < 0.1 * in_corpus
        for word, in_topic, in_corpus in summary["words"]
        if word in baking
    )
    assert summary["examples"]
    assert all("rocket" in example["text"] for example in summary["examples"])
    [passage] = extract_topic_excerpts(
        pl.Series([mixed_text]), np.ones((1, 1)), np.zeros(1, int), model.fitted_
    )
    assert passage.count("rocket") > 5


def test_report_command_imports_no_slow_module(results_directory):
    slow_modules = [
        "scipy.optimize",
        "scipy.sparse.csgraph",
        "scipy.spatial",
        "scipy.stats",
        "sklearn",
    ]
    code = f"""if True:
        import sys, scipy.sparse
        unavoidable = set(sys.modules)  # An older SciPy imports csgraph.
        from topicmix.cli.main import run
        assert run(["report", {str(results_directory)!r}, "-o", "r.html"]) == 0
        assert not (sys.modules.keys() - unavoidable) & {{*{slow_modules}, "vl_convert"}}"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_reports_are_recognized_without_a_manifest(report_path):
    assert has_topicmix_signature(report_path)
    Path("report.html").write_text('<footer class="muted">Made with topicmix (lda).</footer>')
    assert has_topicmix_signature(Path("report.html"))  # as releases 0.1 and 0.2 wrote it
    Path("report.html").write_text("<footer>My notes on topicmix</footer>")
    assert not has_topicmix_signature(Path("report.html"))


def test_truncation_leaves_no_partial_address():
    text = "Write to jane.doe@example.org or ring 020 7946 0958 today"
    for length in range(len(text) + 1):
        assert not re.search(r"jane|doe|\d", mask_text(truncate_before_masking(text, length)))
    assert truncate_before_masking(text, 5) == "Write…"


def test_policy_allows_only_the_embedded_scripts_and_licenses_are_included(report_path):
    source = report_path.read_text("utf-8")
    policy = re.search(r'Policy" content="(.*?)"', source)[1]
    assert re.match(r"default-src 'none';.* script-src( 'sha256-\S+'){2};", policy)
    assert "University of Washington" in source


def test_vega_bundle_is_cached_and_rebuilt_if_truncated(monkeypatch, tmp_path):
    shutil.copy(Path(assets.__file__).with_name("notices.txt"), tmp_path)
    monkeypatch.setattr(assets, "_PACKAGE_DIRECTORY", tmp_path)
    calls = []
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda: calls.append(1) or "a();\nb();")
    assert assets.load_vega_script.__wrapped__() == assets.load_vega_script.__wrapped__()
    assert len(calls) == 1
    [cache_path] = tmp_path.glob("__pycache__/vega-*.js")
    cache_path.write_text(cache_path.read_text()[:7])
    assert "b();" in assets.load_vega_script.__wrapped__()


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("model_name", [name for name in MODELS if name != "embedding"])
def test_models_of_older_formats(format_version, model_name):
    model = load(DATA_DIRECTORY / f"format{format_version}-{model_name}.topicmix")
    texts = make_disjoint_texts(3, 30, model.vectorizer_.words_.to_list()[:12])
    assert [
        summary["name"] for summary in build_report_data(Analysis(model, texts))["topics"]
    ] == model.names_
