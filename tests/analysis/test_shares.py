import numpy as np
import polars as pl
import pytest
from planted_corpora import fit_analysis, make_group_means, sample_documents
from samples import MODELS, make_themed_texts, make_topic_model
from scipy.optimize import minimize

from topicmix import Analysis
from topicmix.analysis.statistics import project_group_shares, project_onto_simplex


def compute_recovery_ratios(model_name, n_documents, n_topics, length, concentration):
    """Return the estimated over the true group difference: unbiased, and from mean proportions."""
    rng = np.random.default_rng(0)
    group, means = make_group_means(n_documents, n_topics)
    counts, proportions, topics = sample_documents(means, length, rng, concentration)
    vectors = None
    if model_name == "embedding":
        word_vectors = (topics / (topics.sum(0) + 1e-3)).T @ rng.normal(size=(n_topics, 48))
        vectors = counts @ (word_vectors + 0.5 * rng.normal(size=word_vectors.shape))
    analysis, ids = fit_analysis(counts, proportions, model_name, vectors)
    effects = analysis.effects("~ x", {"x": group}).filter(term="x")["estimate"].to_numpy()
    shares = analysis.by_group(group)["share"].to_numpy().reshape(2, -1)
    assert shares[1] - shares[0] == pytest.approx(effects, abs=2e-3)

    def compute_difference(rows):
        return rows[group == 1].mean(0) - rows[group == 0].mean(0)

    projection = compute_difference(proportions) / np.square(compute_difference(proportions)).sum()
    return effects[ids] @ projection, compute_difference(analysis.inference.mixtures)[
        ids
    ] @ projection


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize(("length", "concentration"), [(12, 1.5), (4, 0.02)])
def test_planted_difference_is_recovered_without_bias(model_name, length, concentration):
    assert compute_recovery_ratios(model_name, 3000, 4, length, concentration)[0] == pytest.approx(
        1, abs=0.07
    )


def test_estimate_is_unbiased_with_fifty_topics_unlike_mean_proportions():
    unbiased, naive = compute_recovery_ratios("lda", 5000, 50, 30, 1.5)
    assert unbiased == pytest.approx(1, abs=0.07)
    assert naive < 0.93


@pytest.mark.parametrize("model_name", ["lda", "sam"])
def test_duplicate_topics_do_not_inflate_standard_errors(model_name):
    texts, group = make_themed_texts(600, 4), np.arange(600) % 2
    model = make_topic_model(model_name).set_params(n_topics=12).fit(texts)
    table = Analysis(model, texts).effects("~ x", {"x": group}).filter(term="x")
    assert table["std_error"].max() < 0.1
    assert table["estimate"].abs().max() < 0.15
    assert table["estimate"].sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("n_groups", [2, 40, 150, 400])
def test_shares_are_on_the_simplex_and_average_to_the_overall_share(n_groups):
    rng = np.random.default_rng(n_groups)
    counts, proportions, _ = sample_documents(np.full((800, 12), 1 / 12), 4, rng, concentration=0.3)
    analysis, _ = fit_analysis(counts, proportions)
    # Groups are sorted by topic, so that many of their true shares are zero.
    groups = np.argsort(np.argsort(proportions.argmax(1))) ** 2 * n_groups // 800**2
    table = analysis.by_group(groups)
    assert table["share"].is_between(0, 1).all()
    assert table.group_by("group").agg(pl.sum("share"))["share"].to_numpy() == pytest.approx(1)
    overall = table.group_by("topic").agg(pl.col("share").dot("documents") / 800).sort("topic")
    assert overall["share"].to_list() == pytest.approx(analysis.topics()["share"].to_list())
    assert table["low"].is_null().equals(table["documents"] < 5)
    with_interval = table.drop_nulls()
    assert ((with_interval["low"] >= 0) & (with_interval["low"] <= with_interval["share"])).all()
    assert ((with_interval["high"] >= with_interval["share"]) & (with_interval["high"] <= 1)).all()


def test_small_corpus_uses_the_models_proportions():
    texts = make_themed_texts(6, seed=1)
    analysis = Analysis(make_topic_model("sam").fit(make_themed_texts()), texts)
    shares = analysis.by_group(["a"] * 5 + ["b"]).filter(group="a")["share"]
    assert shares.to_list() == pytest.approx(analysis.inference.mixtures[:5].mean(0))


def test_group_share_projection_matches_a_general_solver():
    rng = np.random.default_rng(0)
    sizes, estimates = np.array([5, 20, 9]), rng.normal(0.25, 0.25, (3, 4))
    overall = project_onto_simplex((sizes @ estimates / sizes.sum())[None])[0]
    reference = minimize(
        lambda x: sizes @ np.square(x.reshape(3, 4) - estimates).sum(1),
        np.tile(overall, 3),
        bounds=[(0, 1)] * 12,
        constraints=[
            {"type": "eq", "fun": lambda x: x.reshape(3, 4).sum(1) - 1},
            {"type": "eq", "fun": lambda x: (sizes @ x.reshape(3, 4) / 34 - overall)[1:]},
        ],
    )
    assert reference.x.min() < 1e-9
    assert project_group_shares(estimates, sizes, overall).ravel() == pytest.approx(
        reference.x, abs=2e-3
    )


@pytest.mark.parametrize("model_name", ["lda", "sam"])
def test_groups_that_differ_only_in_a_dropped_topic_have_equal_shares(model_name):
    rng, group = np.random.default_rng(0), np.arange(2000) % 2
    junk = np.where(group, 0.55, 0.05)
    means = np.column_stack([np.outer(1 - junk, [0.6, 0.3, 0.1]), junk])
    counts, proportions, _ = sample_documents(means, 40, rng, concentration=2)
    analysis, ids = fit_analysis(counts, proportions, model_name)
    new_ids = analysis.model.drop(ids[3]).id_map_
    remaining_ids = [new_ids[old][0] for old in ids[:3]]
    # The sampled groups differ slightly because of sampling noise.
    sums = np.array([proportions[group == value, :3].mean(0) for value in (0, 1)])
    redistributed = sums + np.outer(1 - sums.sum(1), sums.sum(0) / sums.sum())
    sampling_difference = redistributed[1] - redistributed[0]
    effects = analysis.effects("~ x", {"x": group}).filter(term="x")["estimate"].to_numpy()
    shares = analysis.by_group(group)["share"].to_numpy().reshape(2, -1)
    assert effects[remaining_ids] == pytest.approx(sampling_difference, abs=0.01)
    assert shares[1] - shares[0] == pytest.approx(effects)
    assert shares.mean(0) == pytest.approx(analysis.topics()["share"].to_list())


def test_bounded_projection_matches_a_general_solver():
    rng, sizes = np.random.default_rng(0), np.array([5, 200, 9])
    feasible = rng.dirichlet(np.ones(4), 3)
    lower, upper = feasible * rng.uniform(0.5, 1, (3, 4)), feasible * rng.uniform(1, 1.5, (3, 4))
    estimates, overall = feasible + rng.normal(0, 0.1, (3, 4)), sizes @ feasible / 214
    reference = minimize(
        lambda x: sizes @ np.square(x.reshape(3, 4) - estimates).sum(1),
        feasible.ravel(),
        bounds=np.column_stack([lower.ravel(), upper.ravel()]),
        constraints=[
            {"type": "eq", "fun": lambda x: x.reshape(3, 4).sum(1) - 1},
            {"type": "eq", "fun": lambda x: (sizes @ x.reshape(3, 4) / 214 - overall)[1:]},
        ],
        tol=1e-12,
    )
    actual = project_group_shares(estimates, sizes, overall, lower, upper)
    assert (actual == lower).any()
    assert (actual == upper).any()
    assert actual.ravel() == pytest.approx(reference.x, abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_bounded_projection_meets_every_constraint(seed):
    rng = np.random.default_rng(seed)
    n_groups, n_topics = rng.integers(1, 60, 2)
    alpha = np.full(n_topics, rng.choice([0.02, 1]))
    means = rng.dirichlet(alpha, n_groups)
    documents = 0.9 * means + 0.1 * rng.dirichlet(alpha, (rng.integers(1, 6), n_groups))
    sizes, lower, upper = 5 * 10 ** rng.integers(0, 4, n_groups), documents.min(0), documents.max(0)
    estimates = means + rng.normal(0, 0.1, means.shape)
    overall = np.average(documents.mean(0), 0, sizes)
    shares = project_group_shares(estimates, sizes, overall, lower, upper)
    assert ((lower <= shares) & (shares <= upper)).all()
    assert shares.sum(1) == pytest.approx(1)
    assert np.average(shares, 0, sizes) == pytest.approx(overall, abs=1e-8)


@pytest.mark.parametrize("model_name", ["lda", "combinatorial", "sam", "vmf"])
@pytest.mark.parametrize("has_missing_groups", [False, True])
def test_shares_lie_within_the_range_of_their_documents(model_name, has_missing_groups):
    rng, periods = np.random.default_rng(0), np.arange(600) % 6
    # Each period has one topic, or two. All its other true shares are zero.
    means = np.eye(6)[periods] + np.eye(6)[periods // 2 * 2] + 1e-4
    counts, proportions, _ = sample_documents(means / means.sum(1, keepdims=True), 20, rng)
    analysis, _ = fit_analysis(counts, proportions, model_name)
    analysis.model.merge([0, 5])
    keys = [None if has_missing_groups and period == 0 else period for period in periods.tolist()]
    by_period = [analysis.inference.mixtures[periods == period] for period in range(6)]
    by_period = np.array(by_period[has_missing_groups:])
    for table in (analysis.by_group(keys), analysis.over_time(keys, 1)):
        shares = table["share"].to_numpy().reshape(-1, 5)
        assert (shares >= by_period.min(1)).all()
        assert (shares <= np.minimum(by_period.max(1), 1)).all()
        assert shares.sum(1) == pytest.approx(1)
        assert table["share"].is_between(table["low"], table["high"]).all()


def test_interval_of_a_limited_share_covers_the_true_share():
    rng, group = np.random.default_rng(0), np.arange(2000) % 2
    means = np.array([[0.5, 0.5, 1e-4, 1e-4], [1e-4, 1e-4, 0.5, 0.5]])[group]
    counts, proportions, _ = sample_documents(means / 1.0002, 12, rng)
    analysis, ids = fit_analysis(counts, proportions, "sam")
    row = analysis.by_group(group).filter(group="0", topic=ids[2]).row(0, named=True)
    assert row["share"] >= analysis.inference.mixtures[group == 0, ids[2]].min() > 0.005
    assert row["low"] <= 1e-4
