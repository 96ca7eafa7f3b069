"""SAM against scikit-learn's NMF, on the same tf-idf vectors.

python benchmarks/sam.py FILE TOPICS
"""

import sys

from common import THREADS, print_row, time_call  # isort: skip

from scoring import compute_npmi
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer

import topicmix

counts = topicmix.Vectorizer().fit_transform(topicmix.read(sys.argv[1]).documents)
vectors, n_topics = TfidfTransformer().fit_transform(counts), int(sys.argv[2])
sam = topicmix.SphericalAdmixture(n_topics, n_jobs=THREADS).fit(vectors)  # compiles
print_row("Model", "Seconds", "NPMI")
for model in (sam, NMF(n_topics, random_state=0)):
    _, seconds = time_call(model.fit, vectors)
    print_row(
        type(model).__name__, f"{seconds:.1f}", f"{compute_npmi(model.components_, counts):.3f}"
    )
