"""Coherence against gensim's, and the cost of the tables and the report.

python benchmarks/analysis.py FILE TOPICS
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from common import THREADS, print_row, time_call  # isort: skip

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import CoherenceModel

import topicmix
from topicmix.results.inputs import read_input
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.writer import write_results
from topicmix.text.vectorizer import compute_word_sequences

model = topicmix.TopicModel(int(sys.argv[2]), n_jobs=THREADS)


def read_and_fit():
    source = read_input(ReadingOptions([sys.argv[1]]), OutputOptions(), RunOptions(THREADS))
    return source, model.fit_partitioned(source.dataset)


def write_output():
    with tempfile.TemporaryDirectory() as directory:
        write_results(source, source.create_analysis(model, inference), Path(directory))


(source, inference), fit_seconds = time_call(read_and_fit, repeats=3)
print_row("Read and fit", f"{fit_seconds:.2f} s")
print_row("Tables and report", f"{time_call(write_output, repeats=3)[1]:.2f} s")

indptr, columns = compute_word_sequences(source.dataset.documents.to_memory(), model.vectorizer_)
vocabulary = model.vectorizer_.get_feature_names_out()
docs = [words.tolist() for words in np.split(vocabulary[columns], indptr[1:-1]) if len(words)]
top_words = [words.split(", ") for words in model.topics()["words"]]
dictionary = Dictionary(docs)
table, seconds = time_call(topicmix.coherence, top_words, docs, repeats=3)
print_row("topicmix, all three", f"{seconds:.2f} s")
for column, name, window in (
    ("umass", "u_mass", None),
    ("npmi", "c_npmi", 10**9),
    ("c_v", "c_v", None),
):
    settings = {"coherence": name, "window_size": window, "processes": THREADS}
    peer = partial(CoherenceModel, topics=top_words, texts=docs, dictionary=dictionary, **settings)
    values, peer_seconds = time_call(lambda peer=peer: peer().get_coherence_per_topic())
    print_row(
        f"gensim, {name}",
        f"{peer_seconds:.2f} s",
        f"differs by {np.abs(values - table[column].to_numpy()).max():.0e}",
    )
