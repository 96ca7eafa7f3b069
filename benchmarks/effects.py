"""Effects of covariates, against topica's structural topic model (STM).

    python benchmarks/effects.py time DIRECTORY   # it holds poliblog.ldac.gz, .vocab and .csv
    python benchmarks/effects.py planted [RUNS]
    python benchmarks/effects.py models [RUNS]

`time` fits 20 topics and regresses them on the rating and a spline of the day. `planted` compares
the two on corpora with a known effect, and `models` does the same for each of our models.
"""

import sys
from pathlib import Path

from common import THREADS, print_row, time_call

# isort: split
import numpy as np
import polars as pl
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize

import topicmix

FORMULA = "~ rating + bs(day, df=10)"
N_DRAWS = 25  # from STM's posterior, which is the default of stm's estimateEffect
MIN_CORRELATION = 0.4  # with the planted proportions, for a topic to count as recovered
EFFECT_SIZE = 0.72  # the relative increase or decrease of an affected topic's share


def to_token_lists(counts, words):
    words = np.array(words)
    return [
        np.repeat(words[document.indices], document.data.astype(int)).tolist()
        for document in counts
    ]


def fit_stm(tokens, n_topics, design, names, cluster=None):
    """Return STM's proportions, and its effects by the method of composition."""
    import topica

    model = topica.STM(n_topics)
    model.fit(tokens, design, prevalence_names=names, num_threads=THREADS)
    effects = topica.estimate_effect(
        model, design, feature_names=names, nsims=N_DRAWS, cluster=cluster
    )
    return np.asarray(model.doc_topic), effects


def compare_times(directory):
    import formulaic

    documents = topicmix.read(
        directory / "poliblog.ldac.gz", vocabulary=directory / "poliblog.vocab"
    )
    documents, data = documents.documents, pl.read_csv(directory / "poliblog.csv")
    vectorizer = topicmix.Vectorizer(min_df=1, max_df=1.0, stop_words=None)

    def run_topicmix():
        model = topicmix.TopicModel(20, vectorizer=vectorizer, n_jobs=THREADS)
        analysis = topicmix.Analysis(model, documents, inference=model.fit_infer(documents))
        return analysis.effects(FORMULA, data)

    run_topicmix()  # compiles
    _, topicmix_seconds = time_call(run_topicmix, repeats=3)
    design = formulaic.model_matrix(FORMULA, data.to_pandas()).iloc[:, 1:]
    tokens = to_token_lists(documents.matrix, documents.words)
    _, seconds = time_call(fit_stm, tokens, 20, design.to_numpy(), list(design.columns))
    print_row("topicmix", "topica's STM", "Ratio")
    print_row(f"{topicmix_seconds:.2f} s", f"{seconds:.1f} s", f"{seconds / topicmix_seconds:.0f}")


def generate_corpus(seed, n_topics, n_documents, length, concentration, n_authors=None):
    """Return counts, vectors, proportions, covariates and the true effects of the covariate `x`.

    A sixth of the topics increase with `x`, and a sixth decrease. With `n_authors` there is no
    effect, but each author has different mean proportions. A text's vector is a mean of word
    vectors, as in a static encoder.
    """
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, 601 if n_topics < 10 else 3001) ** 0.8
    topics = rng.dirichlet(60 * frequencies / frequencies.sum() + 0.01, n_topics)
    authors = np.arange(n_documents) % (n_authors or n_documents)
    x, effects = authors % 2, np.zeros(n_topics)
    if n_authors:
        means = rng.dirichlet(np.full(n_topics, 5), n_authors)[authors]
    else:
        n_affected = n_topics // 6
        effects[: 2 * n_affected] = np.repeat([EFFECT_SIZE, -EFFECT_SIZE], n_affected) / n_topics
        means = 1 / n_topics + np.outer(x, effects)
    proportions = np.array([rng.dirichlet(concentration * mean) for mean in means])
    lengths = 2 + rng.poisson(length - 2, n_documents)
    counts = sp.csr_matrix(rng.multinomial(lengths, (1 - 1e-9) * proportions @ topics))
    word_vectors = normalize(topics.T + 1e-5, "l1") @ rng.normal(size=(n_topics, 64))
    word_vectors += 0.7 * rng.normal(size=word_vectors.shape)
    vectors = normalize(counts @ (word_vectors / (1 + 100 * topics.mean(0))[:, None]))
    return counts, vectors, proportions, pl.DataFrame({"x": x, "author": authors}), effects


def make_vocabulary(counts):
    return [f"w{word}" for word in range(counts.shape[1])]


def estimate_with_topicmix(model_name, counts, vectors, n_topics, data, clustered):
    documents = topicmix.Counts(counts, make_vocabulary(counts))
    inputs = {"embeddings": vectors} if model_name == "embedding" else {}
    vectorizer = topicmix.Vectorizer(min_df=1, max_df=1.0)
    model = topicmix.TopicModel(n_topics, model=model_name, vectorizer=vectorizer, n_jobs=THREADS)
    inference = model.fit_infer(documents, **inputs)
    analysis = topicmix.Analysis(model, documents, inference=inference, **inputs)
    table = analysis.effects("~ x", data, cluster="author" if clustered else None)
    return inference.mixtures, table.filter(term="x").select("estimate", "low", "high").to_numpy()


def estimate_with_stm(counts, n_topics, data, clustered):
    cluster = data["author"].to_list() if clustered else None
    design = data.select("x").to_numpy().astype(float)
    tokens = to_token_lists(counts, make_vocabulary(counts))
    proportions, effects = fit_stm(tokens, n_topics, design, ["x"], cluster)
    return proportions, np.array(
        [(effect.coef[1], effect.ci_low[1], effect.ci_high[1]) for effect in effects]
    )


def evaluate_model(model_name, n_runs, n_topics, *shape, n_authors=None):
    """Return a row for each run and each planted topic that is evaluated."""
    tables = []
    for seed in range(n_runs):
        counts, vectors, truth, data, effects = generate_corpus(seed, n_topics, *shape, n_authors)
        if model_name == "stm":
            proportions, intervals = estimate_with_stm(counts, n_topics, data, bool(n_authors))
        else:
            proportions, intervals = estimate_with_topicmix(
                model_name, counts, vectors, n_topics, data, bool(n_authors)
            )
        correlations = np.nan_to_num(np.corrcoef(truth.T, proportions.T)[:n_topics, n_topics:])
        pairs = linear_sum_assignment(correlations, maximize=True)
        estimates, low, high = intervals[pairs[1]].T
        x = data["x"].to_numpy()
        columns = {
            "estimate": estimates * np.sign(effects),
            # Bias is measured against the effects realized in this sample, so few runs suffice.
            "actual": (truth[x == 1].mean(0) - truth[x == 0].mean(0)) * np.sign(effects),
            "covered": (low <= effects) & (effects <= high),
            "recovered": correlations[pairs] > MIN_CORRELATION,
        }
        tables.append(pl.DataFrame(columns).filter((effects != 0) | bool(n_authors)))
    return pl.concat(tables)


def format_scores(table):
    actual = table["actual"].sum()
    bias = f"{table['estimate'].sum() / actual - 1:+.0%}" if actual else ""
    return bias, f"{table['covered'].mean() or 0:.0%}"


def compare_on_planted(model_names, n_runs):
    print_row("Corpus", "Model", "Bias", "Coverage", "Topics found", "Their bias", "Their coverage")
    for name, shape, n_authors in [
        ("6 topics, 10 tokens", (6, 2000, 10, 1.5), None),
        ("6 topics, 60 tokens", (6, 2000, 60, 1.5), None),
        ("6 topics, 4 tokens, one subject a text", (6, 2000, 4, 0.02), None),
        ("50 topics, 30 tokens", (50, 6000, 30, 1.5), None),
        ("6 authors, no effect", (6, 1200, 60, 1.5), 6),
    ]:
        # A corpus of 50 topics has eight times as many effects per run.
        n_corpus_runs = n_runs if shape[0] < 10 else max(n_runs // 8, 1)
        for model_name in model_names:
            table = evaluate_model(model_name, n_corpus_runs, *shape, n_authors=n_authors)
            recovered = table.filter("recovered")
            print_row(
                name,
                model_name,
                *format_scores(table),
                f"{len(recovered) / len(table):.0%}",
                *format_scores(recovered),
            )


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    if task == "time":
        compare_times(Path(arguments[0]))
    else:
        all_models = ["lda", "combinatorial", "sam", "vmf", "embedding"]
        model_names = {"planted": ["lda", "stm"], "models": all_models}[task]
        compare_on_planted(model_names, int(arguments[0]) if arguments else 30)
