"""The default model on short texts, against LDA: labels, proportions, categories and speed.

python benchmarks/short_texts.py FILE LABEL_COLUMN FOREIGN_FILE
THREADS=2 python benchmarks/short_texts.py million FILE DIRECTORY

The labels must be names that describe their texts. FOREIGN_FILE has texts on other subjects. The
second form times the command on texts that each join the halves of two of the file's.
"""

import sys
import timeit
from functools import partial
from pathlib import Path

from common import THREADS, measure_process, print_row, time_call  # isort: skip

import numpy as np
import polars as pl
from sklearn.metrics import f1_score, normalized_mutual_info_score, roc_auc_score

import topicmix
from topicmix.features.encoders import configure_encoder, embed_texts

N_SEEDS, N_PAIRS, N_DESCRIBED, N_WITHHELD = 3, 2000, 10, 3


def make_model(model_name, labels, **settings):
    return topicmix.TopicModel(len(set(labels)), model=model_name, n_jobs=THREADS, **settings)


def score_proportions(model_name, texts, labels, seed):
    """Return NMI, the median top share, how often a joined pair gets both topics, and seconds."""
    model = make_model(model_name, labels, random_state=seed)
    proportions, seconds = time_call(model.fit_transform, list(texts))
    top_topics = proportions.argmax(1)
    pairs = np.random.default_rng(seed).integers(len(texts), size=(N_PAIRS, 2))
    pairs = pairs[top_topics[pairs[:, 0]] != top_topics[pairs[:, 1]]]
    joined = model.transform([" ".join(texts[pair]) for pair in pairs])
    has_both = np.take_along_axis(joined, top_topics[pairs], 1).min(1) > 0.15
    nmi = normalized_mutual_info_score(labels, top_topics)
    return nmi, np.median(proportions.max(1)), has_both.mean(), seconds


def score_categories(model_name, texts, labels, seed):
    """Return the mean F1 of described topics, and of each description's nearest texts by cosine."""
    names = np.random.default_rng(seed).choice(np.unique(labels), N_DESCRIBED, replace=False)
    seeds = {name: name.replace("_", " ") for name in names.tolist()}
    assigned = (
        make_model(model_name, labels, seeds=seeds).fit(list(texts)).assign(list(texts))["name"]
    )
    encoder = configure_encoder("static")
    cosines = embed_texts(list(seeds.values()), encoder) @ embed_texts(list(texts), encoder).T
    scores = []
    for name, seed_cosines in zip(seeds, cosines, strict=True):
        truth = labels == name
        nearest = np.argsort(-seed_cosines)[: truth.sum()]
        scores.append([f1_score(truth, assigned.eq_missing(name)), truth[nearest].mean()])
    return np.mean(scores, 0)


def score_rejection(model_name, texts, labels, foreign, seed):
    """Return the shares of familiar and foreign texts without a topic, and the withheld AUC."""
    rng = np.random.default_rng(seed)
    is_withheld = np.isin(labels, rng.choice(np.unique(labels), N_WITHHELD, replace=False))
    is_test = rng.random(len(texts)) < 0.2
    is_train = ~is_withheld & ~is_test
    model = make_model(model_name, labels[is_train]).fit(list(texts[is_train]))
    assignments = model.assign(list(texts[is_test]))
    rejected = assignments["topic"].is_null().to_numpy()[~is_withheld[is_test]].mean()
    auc = roc_auc_score(is_withheld[is_test], -assignments["typicality"])
    return rejected, model.assign(foreign)["topic"].is_null().mean(), auc


def compare_models(path, label, foreign_path):
    data = topicmix.read(path, keep=label)
    texts, labels = data.documents.to_numpy(), data.columns[label].to_numpy()
    foreign = topicmix.read(foreign_path).documents.gather_every(20)
    for model_name in ("auto", "lda"):
        model = make_model(model_name, labels).fit(list(texts))  # This also compiles.
        model.assign(texts[0])
        latency = min(timeit.repeat(partial(model.assign, texts[0]), number=200, repeat=5)) / 200
        print_row(model_name, "assign, microseconds", round(latency * 1e6))
        measures = {
            "NMI, top share, pairs, seconds": partial(score_proportions, model_name, texts, labels),
            "F1, and of the nearest texts": partial(score_categories, model_name, texts, labels),
            "familiar and foreign refused, AUC": partial(
                score_rejection, model_name, texts, labels, foreign
            ),
        }
        for name, measure in measures.items():
            print_row(
                model_name, name, *np.mean([measure(seed) for seed in range(N_SEEDS)], 0).round(3)
            )


def measure_million(path, directory):
    words = [text.split() for text in topicmix.read(path).documents]
    for size in (1000, 250_000, 1_000_000):  # The first only compiles.
        pairs = np.random.default_rng(0).integers(len(words), size=(size, 2)).tolist()
        halves = (
            (words[a][: len(words[a]) // 2], words[b][len(words[b]) // 2 :]) for a, b in pairs
        )
        file = Path(directory, "short.parquet")
        pl.DataFrame({"text": [" ".join(a + b) for a, b in halves]}).write_parquet(file)
        for model_name in ("auto", "lda"):
            options = ["-k", "50", "--model", model_name, "--jobs", str(THREADS)]
            command = ["-m", "topicmix", "fit", file, "-o", Path(directory, model_name), *options]
            print_row(size, model_name, *measure_process(*command))


if __name__ == "__main__":
    if sys.argv[1] == "million":
        measure_million(*sys.argv[2:])
    else:
        compare_models(*sys.argv[1:])
