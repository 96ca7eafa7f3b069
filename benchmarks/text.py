"""Text to counts, against scikit-learn's CountVectorizer.

THREADS=2 python benchmarks/text.py FILE
"""

import sys

from common import THREADS, print_row, time_call  # isort: skip

from sklearn.feature_extraction.text import CountVectorizer

import topicmix

texts = topicmix.read(sys.argv[1]).documents.to_list()
vectorizer = topicmix.Vectorizer(n_jobs=THREADS).fit(texts)  # compiles
print_row("Documents", "Threads", "topicmix", "CountVectorizer", "Ratio")
for copies in (1, 10):
    _, seconds = time_call(vectorizer.fit_transform, texts * copies, repeats=3)
    _, peer_seconds = time_call(
        CountVectorizer().fit_transform, texts * copies, repeats=3 if copies == 1 else 1
    )
    print_row(
        f"{len(texts) * copies:,}",
        THREADS,
        f"{seconds:.2f} s",
        f"{peer_seconds:.2f} s",
        f"{peer_seconds / seconds:.1f}x",
    )
