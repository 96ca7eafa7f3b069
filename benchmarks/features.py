"""Topics as classifier features: the comparison of Reisinger et al. (2010).

python benchmarks/features.py NEWSGROUPS PRINCE

Both files need a `label` column: the newsgroup, and the section of The Prince.
"""

import sys

from common import THREADS, print_row  # isort: skip

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize, scale

import topicmix

TASKS = {
    "Different": ["rec.sport.baseball", "sci.space", "alt.atheism"],
    "Similar": ["rec.sport.baseball", "talk.politics.guns", "talk.politics.misc"],
    "Same": ["comp.os.ms-windows.misc", "comp.windows.x", "comp.graphics"],
}
N_TOPICS = 50


def score_features(features, labels):
    """Cross-validate L1 logistic regression on ten folds, choosing `C` within each fold."""
    model = OneVsRestClassifier(
        LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-3, random_state=0)
    )
    search = GridSearchCV(model, {"estimator__C": [1, 10, 100]}, cv=3)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    return f"{100 * cross_val_score(search, features, labels, cv=folds).mean():.1f}"


def score_feature_sets(texts, labels):
    counts = topicmix.Vectorizer(min_df=3).fit_transform(texts)
    is_nonempty = counts.getnnz(1) > 0
    counts, labels = counts[is_nonempty], labels.to_numpy()[is_nonempty]
    weighted = {
        "tf": normalize(counts.astype(float)),
        "tf-idf": TfidfTransformer().fit_transform(counts),
    }
    sam = topicmix.SphericalAdmixture(
        N_TOPICS, concentration=5000, doc_topic_prior=2, n_jobs=THREADS
    )
    mixture = topicmix.VonMisesFisherMixture(N_TOPICS, n_jobs=THREADS)
    topics = {"LDA": topicmix.LDA(N_TOPICS, n_jobs=THREADS).fit_transform(counts)}
    for name, model in (("vMF mixture", mixture), ("SAM", sam)):
        topics |= {
            f"{name} ({weighting})": model.fit_transform(x) for weighting, x in weighted.items()
        }
    # Standardize, then scale to the unit norm of the word features.
    topics = {name: scale(x) / np.sqrt(N_TOPICS) for name, x in topics.items()}
    features = {f"Words ({weighting})": x for weighting, x in weighted.items()} | topics
    for name, x in topics.items():
        words = weighted["tf-idf" if "idf" in name else "tf"]
        features[f"{name} + words"] = sp.hstack([x, words], "csr")
    return {name: score_features(x, labels) for name, x in features.items()}


def main(newsgroups, prince):
    posts, book = (topicmix.read(path, keep="label") for path in (newsgroups, prince))
    columns = []
    for groups in TASKS.values():
        mask = posts.columns["label"].is_in(groups)
        columns.append(
            score_feature_sets(posts.documents.filter(mask), posts.columns["label"].filter(mask))
        )
    columns.append(score_feature_sets(book.documents, book.columns["label"]))
    print_row("Features", *TASKS, "The Prince")
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
