"""The whole job from raw text, against BERTopic: time, memory and agreement with the labels.

pip install ".[embeddings]" bertopic
python benchmarks/bertopic_comparison.py FILE.jsonl [TOPICS]

Each line of the file, which may be gzipped, has a "text" and a "label". The number of topics is by
default that of the labels. Each job is a fresh process that imports its library, reads the file,
embeds the texts and gives each a topic. Before that it runs once on a few texts, untimed, so that
downloads and cached compilation are not counted.
"""

import gzip
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import THREADS, measure_process, print_row  # isort: skip

WARM_UP_TEXTS, WARM_UP_TOPICS = 500, 10


def run_topicmix(texts, n_topics, **settings):
    from topicmix import TopicModel

    return TopicModel(n_topics, n_jobs=THREADS, **settings).fit_transform(texts).argmax(axis=1)


def run_bertopic(texts, n_topics, k_means=False):
    """By default, BERTopic chooses the number of topics and assigns outliers to topic -1."""
    from bertopic import BERTopic
    from sklearn.cluster import KMeans

    clustering = KMeans(n_topics, random_state=0) if k_means else None
    return BERTopic(hdbscan_model=clustering).fit_transform(texts)[0]


JOBS = {
    "topicmix, default": run_topicmix,
    "topicmix, LDA": partial(run_topicmix, model="lda"),
    "topicmix, MiniLM": partial(run_topicmix, model="embedding", encoder="english"),
    "BERTopic, default": run_bertopic,
    "BERTopic, k-means": partial(run_bertopic, k_means=True),
}


def read_column(path, name):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line)[name] for line in lines if line.strip()]


def run_job(name, path, n_topics, result_path):
    topics = JOBS[name](read_column(path, "text"), int(n_topics))
    Path(result_path).write_text(json.dumps([int(topic) for topic in topics]))


def compare_jobs(path, n_topics=None):
    from sklearn.metrics import normalized_mutual_info_score

    texts, labels = read_column(path, "text"), read_column(path, "label")
    n_topics = n_topics or len(set(labels))
    os.environ["TOPICMIX_CACHE"] = ""  # disables the embedding cache
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)  # for the tokenizers library
    print(f"{len(texts):,} texts, {n_topics} topics, {THREADS} thread" + "s" * (THREADS > 1))
    print_row("Model", "Seconds", "Peak MB", "Topics", "Outliers", "NMI with the labels")
    with tempfile.TemporaryDirectory() as directory:
        sample, result = Path(directory, "sample.jsonl"), Path(directory, "topics.json")
        sample_texts = texts[:: max(1, len(texts) // WARM_UP_TEXTS)]
        sample.write_text("\n".join(json.dumps({"text": text}) for text in sample_texts))
        for name in JOBS:
            try:
                measure_process(__file__, "--job", name, sample, WARM_UP_TOPICS, result)
                seconds, peak = measure_process(__file__, "--job", name, path, n_topics, result)
            except RuntimeError as error:
                print_row(name, "did not run:", *str(error).strip().splitlines()[-1:])
                continue
            topics = json.loads(result.read_text())
            print_row(
                name,
                f"{seconds:.1f}",
                f"{peak:.0f}",
                len(set(topics) - {-1}),
                f"{topics.count(-1) / len(topics):.0%}",
                f"{normalized_mutual_info_score(labels, topics):.3f}",
            )


if __name__ == "__main__":
    if sys.argv[1] == "--job":
        run_job(*sys.argv[2:])
    else:
        compare_jobs(*sys.argv[1:])
