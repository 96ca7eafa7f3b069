"""The embedding model against BERTopic and Turftopic, on the same vectors.

pip install ".[embeddings]" bertopic turftopic
python benchmarks/embeddings.py FILE TOPICS LABEL_COLUMN
"""

import sys

from common import THREADS, print_row, time_call  # isort: skip

import numpy as np
import turftopic
from bertopic import BERTopic
from sentence_transformers import SentenceTransformer
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from umap import UMAP

import topicmix

data, n_topics = topicmix.read(sys.argv[1], keep=sys.argv[3]), int(sys.argv[2])
texts = data.documents.to_list()
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
vectors = encoder.encode(texts, normalize_embeddings=True)


def run_topicmix(texts, vectors):
    model = topicmix.TopicModel(n_topics, model="embedding", n_jobs=THREADS)
    return model.fit_transform(texts, embeddings=vectors).argmax(1)


def make_bertopic_runner(**settings):
    def fit(texts, vectors):
        reducer = UMAP(n_neighbors=15, n_components=5, min_dist=0, metric="cosine", random_state=0)
        return np.array(BERTopic(umap_model=reducer, **settings).fit_transform(texts, vectors)[0])

    return fit


def run_turftopic_gmm(texts, vectors):
    model = turftopic.GMM(n_topics, encoder=encoder, random_state=0)
    return model.fit_transform(texts, embeddings=vectors).argmax(1)


def run_turftopic_clustering(texts, vectors):
    model = turftopic.ClusteringTopicModel(encoder=encoder, random_state=0)
    model.fit(texts, embeddings=vectors)
    return model.labels_


MODELS = {
    "topicmix": run_topicmix,
    "BERTopic, default": make_bertopic_runner(),
    "BERTopic, k-means": make_bertopic_runner(hdbscan_model=KMeans(n_topics, random_state=0)),
    "Turftopic, GMM": run_turftopic_gmm,
    "Turftopic, clustering": run_turftopic_clustering,
}
run_topicmix(texts[:5000], vectors[:5000])  # warm-up: both libraries compile code
MODELS["BERTopic, default"](texts[:5000], vectors[:5000])
print_row("Model", "Seconds", "Topics", "Outliers", "NMI with the labels")
for name, fit in MODELS.items():
    topics, seconds = time_call(fit, texts, vectors)
    agreement = normalized_mutual_info_score(data.columns[sys.argv[3]], topics)
    print_row(
        name,
        f"{seconds:.1f}",
        len(set(topics) - {-1}),
        f"{(topics < 0).mean():.0%}",
        f"{agreement:.3f}",
    )
