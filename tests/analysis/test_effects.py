import datetime
import logging
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from formulaic import model_matrix
from planted_corpora import fit_analysis, make_group_means, sample_documents
from polars.testing import assert_frame_equal
from scipy.stats import t as student_t
from statsmodels.stats.multitest import multipletests

from topicmix import Analysis, Counts, InputError
from topicmix.analysis.shares import compute_document_estimates
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned

N_DOCUMENTS = 400
RNG = np.random.default_rng(0)
GROUP, MEANS = make_group_means(N_DOCUMENTS, 4)
DATA = pl.DataFrame(
    {
        "x": GROUP,
        "party": RNG.choice(["green", "blue", "red"], N_DOCUMENTS),
        "year": RNG.uniform(1990, 2020, N_DOCUMENTS),
        "author": RNG.choice(9, N_DOCUMENTS, p=np.arange(1, 10) / 45),
        "weight": RNG.uniform(0.5, 3, N_DOCUMENTS),
    }
)


@pytest.fixture(scope="module")
def analysis():
    return fit_analysis(*sample_documents(MEANS, 40, np.random.default_rng(1))[:2])[0]


@pytest.fixture(scope="module")
def outcomes(analysis):
    inference = analysis.partitioned_inference
    return compute_document_estimates(
        analysis.model.fitted_, inference, inference
    ).unbiased.to_memory()


def split_unevenly(column):
    return Partitioned.from_value(column, LocalExecutor(1)).repartition(
        [0, 1, 150, 150, N_DOCUMENTS]
    )


def compute_reference_cr2(design, outcome, clusters, contrast):
    """Return the estimate, standard error and degrees of freedom, from the full hat matrix."""
    pseudoinverse = np.linalg.pinv(design)
    annihilator = np.eye(len(design)) - design @ pseudoinverse
    columns = []
    for cluster in np.unique(clusters):
        is_member = clusters == cluster
        values, vectors = np.linalg.eigh(annihilator[np.ix_(is_member, is_member)])
        basis = vectors[:, values > 1e-8]
        adjustment = basis / np.sqrt(values[values > 1e-8]) @ basis.T
        columns.append(
            annihilator[:, is_member] @ adjustment @ (contrast @ pseudoinverse)[is_member]
        )
    columns = np.array(columns)
    spectrum = np.linalg.eigvalsh(columns @ columns.T)
    dof = spectrum.sum() ** 2 / np.square(spectrum).sum()
    return contrast @ pseudoinverse @ outcome, np.linalg.norm(columns @ outcome), dof


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("formula", ["party * x + year", "C(x) + bs(year, df=5)", "0 + party"])
def test_estimates_and_errors_equal_statsmodels(formula, weights, analysis, outcomes):
    table = analysis.effects(f"~ {formula}", DATA, weights=weights)
    data = DATA.with_columns(y=outcomes[:, 2]).to_pandas()
    reference = smf.wls(f"y ~ {formula}", data, weights=data[weights] if weights else 1.0).fit()
    actual = table.filter(topic=2).sort("estimate")
    order = np.argsort(reference.params.to_numpy())
    assert actual["estimate"].to_numpy() == pytest.approx(reference.params.to_numpy()[order])
    # statsmodels' HC2 has the correct leverage for a weighted fit only on the whitened data.
    whitened = sm.OLS(reference.model.wendog, reference.model.wexog).fit(cov_type="HC2")
    assert actual["std_error"].to_numpy() == pytest.approx(whitened.bse[order])
    for _, term_table in table.group_by("term"):
        assert term_table["q"].to_numpy() == pytest.approx(
            multipletests(term_table["p"], method="fdr_bh")[1]
        )


@pytest.mark.parametrize("formula", ["~ party * x + year", "~ x + C(author)"])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_clustered_errors_equal_the_definition_of_cr2(formula, weights, analysis, outcomes):
    table = analysis.effects(formula, DATA, cluster="author", weights=weights, confidence=0.9)
    row = table.filter(topic=1, term="x").row(0, named=True)
    design = model_matrix(formula, DATA.to_pandas())
    roots = np.sqrt(DATA[weights].to_numpy()) if weights else np.ones(N_DOCUMENTS)
    estimate, error, dof = compute_reference_cr2(
        design.to_numpy() * roots[:, None],
        outcomes[:, 1] * roots,
        DATA["author"].to_numpy(),
        1.0 * (design.columns == "x"),
    )
    assert [row["estimate"], row["std_error"], row["df"]] == pytest.approx([estimate, error, dof])
    assert row["high"] == pytest.approx(estimate + student_t.ppf(0.95, dof) * error)
    assert row["p"] == pytest.approx(2 * student_t.sf(abs(estimate / error), dof))
    assert row["independent"] == "author"


@pytest.mark.parametrize("max_cells", [100, 2**23])
def test_clusters_smaller_and_larger_than_the_design_match_cr2(
    max_cells, analysis, outcomes, monkeypatch
):
    monkeypatch.setattr("topicmix.analysis.statistics._MAX_CELLS_PER_PARTITION", 1)
    monkeypatch.setattr("topicmix.analysis.statistics._MIN_ROWS_PER_PARTITION", 30)
    monkeypatch.setattr("topicmix.analysis.effects.least_squares._MAX_CELLS_PER_BATCH", max_cells)
    clusters = np.random.default_rng(0).zipf(1.4, N_DOCUMENTS)
    formula = "~ party * x + year"
    table = analysis.effects(formula, DATA, cluster=clusters).filter(topic=1, term="x")
    design = model_matrix(formula, DATA.to_pandas())
    contrast = 1.0 * (design.columns == "x")
    expected = compute_reference_cr2(design.to_numpy(), outcomes[:, 1], clusters, contrast)
    assert table["estimate", "std_error", "df"].row(0) == pytest.approx(expected)


def test_small_clusters_need_no_decomposition_as_wide_as_the_design(analysis, monkeypatch):
    rows, shapes, eigh = np.arange(N_DOCUMENTS), [], np.linalg.eigh
    regression = analysis.regression("~ C(level)", {"level": rows % 50}, cluster=rows // 2)
    monkeypatch.setattr(np.linalg, "eigh", lambda grams: shapes.append(grams.shape) or eigh(grams))
    assert regression.effects()["std_error"].null_count() == 0
    assert shapes == [(N_DOCUMENTS // 2, 2, 2)]


def test_hc2_degrees_of_freedom_approximate_those_of_cr2(analysis):
    data = DATA.with_columns(rare=pl.int_range(N_DOCUMENTS) < 6, row=pl.int_range(N_DOCUMENTS))
    approximate, exact = (
        analysis.effects("~ rare + year", data, cluster=cluster) for cluster in (None, "row")
    )
    assert approximate["std_error"].to_numpy() == pytest.approx(exact["std_error"].to_numpy())
    assert approximate["df"].to_numpy() == pytest.approx(exact["df"].to_numpy(), rel=0.02)


@pytest.mark.parametrize("cluster", [None, "author"])
def test_group_shares_equal_predicted_shares_of_a_factor(cluster, analysis):
    predicted = analysis.regression("~ party", DATA, cluster=cluster).predicted_shares("party")
    groups = analysis.by_group(DATA["party"], cluster=cluster and DATA[cluster])
    columns = "share", "low", "high"
    assert groups.sort("topic", "group").select(columns).to_numpy() == pytest.approx(
        predicted.select(columns).to_numpy()
    )


def test_predictions_and_contrasts_average_over_the_other_covariates(analysis, outcomes):
    formula, data = "party * year + x", DATA.with_columns(y=outcomes[:, 0]).to_pandas()
    reference = smf.ols(f"y ~ {formula}", data).fit(cov_type="HC2")
    regression = analysis.regression(f"~ {formula}", DATA)
    shares = regression.predicted_shares({"party": None, "year": [1995, 2015]}).filter(topic=0)
    assert len(shares) == 6
    for party, year, share in shares.select("party", "year", "share").rows():
        assert share == pytest.approx(reference.predict(data.assign(party=party, year=year)).mean())
    row = regression.contrasts({"party": ["blue", "red"]}, at={"year": 2000}).row(0, named=True)
    t_test = reference.t_test("party[T.red] + 2000 * party[T.red]:year")
    assert (row["party"], row["against"], row["year"]) == ("red", "blue", 2000)
    assert [row["estimate"], row["std_error"]] == pytest.approx(
        [t_test.effect.item(), t_test.sd.item()]
    )
    assert len(regression.predicted_shares("year")) == 4 * 20
    for invalid_values, message in [
        ({"year": 1800}, "'year' must be within its observed range, .* got 1800"),
        ({"party": "pink"}, "no value 'pink'"),
        ("author", "no column 'author'"),
    ]:
        with pytest.raises(InputError, match=message):
            regression.predicted_shares(invalid_values)


def test_clustering_controls_the_false_positive_rate():
    rng, author = np.random.default_rng(0), np.arange(300) % 6
    counts, proportions, topics = sample_documents(np.full((900, 6), 1 / 6), 60, rng)
    model, data = fit_analysis(counts, proportions)[0].model, {"x": author % 2, "author": author}
    rejections = {None: [], "author": []}
    for _ in range(40):
        author_means = rng.dirichlet(np.full(6, 3), 6)[author]
        counts = sample_documents(author_means, 60, rng, topics=topics)[0]
        analysis = Analysis(model, Counts(counts, [f"w{i}" for i in range(counts.shape[1])]))
        for cluster, outcomes in rejections.items():
            outcomes += list(
                analysis.effects("~ x", data, cluster=cluster).filter(term="x")["p"] < 0.05
            )
    assert np.mean(rejections[None]) > 0.3
    assert np.mean(rejections["author"]) < 0.08


def test_partitions_and_samples_do_not_change_the_result(analysis, monkeypatch):
    # One level and the extremes of the year are each in a single partition, and outside the sample.
    data = DATA.sort("year").with_columns(party=pl.Series(["rare"] * 2 + ["a", "b"] * 199))
    formula = "~ party + bs(year, knots=[2005]) + C(author // 3)"

    def compute_tables(columns):
        return [analysis.effects(formula, columns, cluster=cluster) for cluster in (None, "author")]

    expected = compute_tables(data)
    monkeypatch.setattr("topicmix.analysis.statistics._MAX_CELLS_PER_PARTITION", 1)
    monkeypatch.setattr("topicmix.analysis.statistics._MIN_ROWS_PER_PARTITION", 70)
    monkeypatch.setattr("topicmix.analysis.effects.least_squares._MAX_CELLS_PER_BATCH", 300)
    monkeypatch.setattr("topicmix.analysis.effects.covariates._SAMPLE_SIZE", 30)
    partitioned_tables = compute_tables({column.name: split_unevenly(column) for column in data})
    for actual, unpatched, unpartitioned in zip(
        partitioned_tables, expected, compute_tables(data), strict=True
    ):
        assert_frame_equal(pl.DataFrame(actual), pl.DataFrame(unpatched), rel_tol=1e-8)
        assert actual.equals(unpartitioned)


def test_all_table_types_give_the_same_effects(analysis):
    expected = analysis.effects("~ party + year", DATA)
    as_strings = DATA.with_columns(pl.col("year").cast(pl.String) + " ")
    for data in (DATA.to_pandas(), DATA.to_arrow(), DATA.to_dict(as_series=False), as_strings):
        assert analysis.effects("~ party + year", data).equals(expected)
    order = ["red", "unused", "green", "blue"]
    for party in (DATA["party"].cast(pl.Enum(order)), pd.Categorical(DATA["party"], order)):
        terms = analysis.effects("~ `my party`", {"my party": party})["term"][:3].to_list()
        assert terms == ["Intercept", "my party[T.green]", "my party[T.blue]"]
    days = [datetime.date(2000 + row % 20, 1, 1) for row in range(N_DOCUMENTS)]
    years = analysis.effects("~ t", {"t": [day.year for day in days]})
    assert analysis.effects("~ t", {"t": days}).equals(years)


def test_missing_values_are_counted_and_named(analysis, outcomes, caplog):
    data = DATA.to_dict(as_series=False)
    data["year"][:3], data["party"][2:4], data["author"][4] = [None, "NA", np.nan], ["", None], None
    with caplog.at_level(logging.WARNING, "topicmix"):
        table = analysis.effects("~ party + year", data, cluster="author")
    for count, name in [(3, "year"), (2, "party"), (1, "author")]:
        assert f"{count} documents have a blank or unreadable {name!r}" in caplog.text
    complete_rows = DATA.with_columns(y=outcomes[:, 0])[5:].to_pandas()
    expected = smf.ols("y ~ party + year", complete_rows).fit().params.to_numpy()
    assert table.filter(topic=0)["estimate"].to_numpy() == pytest.approx(expected)


def test_estimate_from_a_single_cluster_has_no_interval(analysis, caplog):
    data = DATA.with_columns(treated=(pl.col("author") == 8).cast(int))
    with caplog.at_level(logging.WARNING, "topicmix"):
        table = analysis.effects("~ treated + x", data, cluster="author")
    assert "rest on a single cluster" in caplog.text
    assert table.filter(pl.col("p").is_null())["term"].to_list() == ["treated"] * 4


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ year + x + I(2 * x)", {}, r"estimated: 'x', 'I\(2 \* x\)'\. "),
        ("~ constant + x", {}, "estimated: the intercept, 'constant'"),
        ("~ C(constant)", {}, "'constant' has only one value"),
        ("~ x", {"cluster": "constant"}, "'constant' has only one value"),
        ("~ yeer", {}, "no column 'yeer'"),
        ("y ~ x", {}, "covariates only"),
        ("~ x +", {}, "is invalid"),
        ("~ s(year)", {}, "write bs"),
        ("~ log(x)", {}, r"'log\(x\)' is infinite"),
        ("~ I(year - year.mean())", {}, "depends on other documents"),
        ("~ C(year)", {}, "needs 399 coefficients"),
        ("~ age", {}, "1 of its values are not plain numbers, such as 'refused'"),
        ("~ commas", {}, "such as '0,5', '1,5'"),
        ("~ blank", {}, "needs 2 documents without missing values, got 0"),
        ("~ x", {"weights": "party"}, "'party' must be nonnegative numbers"),
        ("~ x", {"weights": [-1] * N_DOCUMENTS}, "negative"),
        ("~ x", {"cluster": [1, 2]}, "Got 2 clusters for 400 documents"),
        ("~ x", {"confidence": 95}, "confidence must be"),
    ],
)
def test_invalid_regression_raises_a_specific_error(formula, options, message, analysis):
    age, commas = (
        pl.Series(["refused", *map(str, range(N_DOCUMENTS - 1))]),
        pl.Series(["0,5", "1,5"] * 200),
    )
    data = DATA.with_columns(constant=1, age=age, commas=commas, blank=pl.lit(""))
    with pytest.raises(InputError, match=message):
        analysis.effects(formula, data, **options)


def test_missing_extra_is_named_in_the_error(analysis, monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(InputError, match=r"\[effects\]"):
        analysis.effects("~ x", DATA)
    assert len(analysis.by_group(GROUP, cluster=DATA["author"])) == 8


def test_theme_effect_is_the_sum_of_its_topics(analysis, outcomes):
    themes = analysis.model.themes(2)
    table = analysis.effects("~ party", DATA, themes=2)
    labels = sorted(set(themes.select("theme", "theme_name").rows()))
    assert table.select("theme", "name").rows() == [labels[0]] * 3 + [labels[1]] * 3
    first_theme = outcomes[:, themes.filter(theme=0)["topic"].to_numpy()].sum(1)
    data = DATA.with_columns(y=first_theme).to_pandas()
    reference = smf.ols("y ~ party", data).fit(cov_type="HC2")
    assert table["estimate"][:3].to_numpy() == pytest.approx(reference.params.to_numpy())
    assert table["std_error"][:3].to_numpy() == pytest.approx(reference.bse.to_numpy())
    expected = analysis.effects("~ party", DATA, themes=analysis.model.themes()["theme"].n_unique())
    assert analysis.effects("~ party", DATA, themes=True).equals(expected)


def test_effects_reflect_a_merge():
    analysis = fit_analysis(*sample_documents(MEANS, 40, np.random.default_rng(1))[:2])[0]
    before = analysis.effects("~ x", DATA).filter(term="x")
    analysis.model.merge(before.filter(pl.col("estimate") > 0)["topic"], "rising")
    after = analysis.effects("~ x", DATA).filter(term="x", name="rising")["estimate"].item()
    assert after == pytest.approx(before["estimate"].clip(0).sum(), abs=0.01)


def fit_junk_analysis(model_name):
    """The groups differ only in junk topic 3, which is similar to topic 0."""
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(200, 0.05), 4)
    topics[3] = 0.7 * topics[3] + 0.3 * topics[0]
    means = np.where(GROUP[:, None], [0.2, 0.2, 0.2, 0.4], [0.33, 0.33, 0.33, 0.01])
    return fit_analysis(*sample_documents(means, 60, rng, 0.3, topics)[:2], model_name)


@pytest.mark.parametrize("model_name", ["lda", "sam"])
def test_effect_on_a_dropped_topic_does_not_leak_to_a_similar_topic(model_name):
    analysis, ids = fit_junk_analysis(model_name)
    analysis.model.drop(ids[3])
    after = analysis.effects("~ x", DATA).filter(term="x")["estimate"].to_numpy()
    assert after == pytest.approx(0, abs=0.05)
    assert after.sum() == pytest.approx(0, abs=1e-9)


def test_edits_do_not_change_wording():
    analysis, ids = fit_junk_analysis("lda")
    analysis.model.rename({ids[0]: "kept"})
    before = analysis.wording("kept", GROUP)
    analysis.model.drop(ids[3])
    assert_frame_equal(analysis.wording("kept", GROUP), before)


def test_robustness_applies_merges_and_drops_to_refits():
    analysis, ids = fit_junk_analysis("lda")
    analysis.model.rename({ids[3]: "junk"}).merge(ids[1:3]).drop("junk")
    table = analysis.robustness("~ x", DATA, n_seeds=1)
    assert table["match"].min() > 0.95
    assert table["least"].to_numpy() == pytest.approx(table["estimate"].to_numpy(), abs=0.02)


def test_robustness_confirms_only_true_effects(analysis):
    table = analysis.robustness("~ x + year", DATA, n_seeds=3)
    true_effect, null_effect = table.filter(term="x"), table.filter(term="year")
    assert table["match"].min() > 0.95
    assert (true_effect["same_sign"].min(), true_effect["significant"].min()) == (1, 1)
    for bound in ("least", "greatest"):
        assert true_effect[bound].to_numpy() == pytest.approx(
            true_effect["estimate"].to_numpy(), abs=0.02
        )
    assert null_effect["significant"].max() == 0


def test_robustness_matches_noise_topics_poorly():
    counts = sample_documents(
        np.ones((N_DOCUMENTS, 1)), 10, np.random.default_rng(0), topics=[[0.01] * 100]
    )
    analysis = fit_analysis(counts[0], RNG.dirichlet(np.ones(6), N_DOCUMENTS), "sam")[0]
    table = analysis.robustness("~ x", DATA, n_seeds=3).filter(term="x")
    assert table["match"].mean() < 0.7
    assert (table["least"] < table["greatest"]).all()
