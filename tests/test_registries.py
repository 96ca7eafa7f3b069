"""A new model and a new file format each need only an implementation and a registry entry."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import has_theme_topics, make_themed_texts

from topicmix import Analysis, TopicModel, load, write_report
from topicmix.array_schema import ArraySpec
from topicmix.features.featurizer import Featurizer
from topicmix.io import formats
from topicmix.io.readers.base import TableFormat, convert_records_to_tables, read_decoded
from topicmix.models.clustering import initialize_clusters
from topicmix.models.vector_models import VectorEstimator
from topicmix.pipeline.registry import MODELS, ModelSpec

TEXTS = make_themed_texts()


class BinaryFeaturizer(Featurizer):
    """Marks whether each word occurs in a document."""

    def transform_counts(self, counts, frequencies):
        return counts.sign()


class NearestCentroid(VectorEstimator):
    """Assigns each document entirely to its nearest centroid."""

    saved_fields = VectorEstimator.saved_fields | {"tightness_": ArraySpec("", 0)}
    max_iter, tol = 1, 0.0

    def __init__(self, n_components=10, *, random_state=0, n_jobs=None, device="cpu"):
        self.n_components, self.random_state = n_components, random_state
        self.n_jobs, self.device = n_jobs, device

    def _run_solver(self, corpus, context, columns):
        clusters = initialize_clusters(corpus.sample, context.n_topics, context.rng, context.seeds)
        self._set_topics(clusters.sums.T, clusters.sizes, context.is_update)
        self.tightness_, self.n_iter_ = clusters.resultant, 1

    def _predict_block(self, kernels, block, topics):
        return kernels.update_vmf_responsibilities(
            block, topics, np.ones(self.n_components), None, False
        )


def parse_arrows(texts, source, settings):
    lines = (line.split("=>") for text in texts for line in text.text.splitlines())
    return convert_records_to_tables(
        ({"shelf": shelf, "text": text} for shelf, text in lines), list
    )


@pytest.fixture(autouse=True)
def _register_extensions(monkeypatch):
    arrows = TableFormat(
        name="arrows", suffixes=(".arrows",), read=partial(read_decoded, parse_arrows)
    )
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, arrows])
    monkeypatch.setitem(MODELS, "toy", ModelSpec(BinaryFeaturizer, NearestCentroid))
    Path("in.arrows").write_text("".join(f"s{i % 3}=>{text}\n" for i, text in enumerate(TEXTS)))


def test_a_registered_model_and_format_work_in_python():
    model = TopicModel(3, model="toy").fit(Path("in.arrows"))
    model.save("m")
    loaded = load("m")
    assert has_theme_topics(loaded)
    assert loaded.estimator_.tightness_ == model.estimator_.tightness_
    assert (loaded.transform(TEXTS) == model.transform(TEXTS)).all()
    assert loaded.assign(TEXTS[0])["share"].to_list() == [1]
    write_report(Analysis(loaded, Path("in.arrows")), "report.html")
    assert "rocket" in Path("report.html").read_text("utf-8")


def test_a_registered_model_and_format_work_on_the_command_line(cli):
    cli("fit", "in.arrows", "--model", "toy", "-k", 3, "--keep", "shelf", "-o", "out")
    cli("edit", "out", "--rename", "0=First")
    rows = pl.read_csv("out/documents.csv")
    assert rows.select("shelf", "name").n_unique() == 3
    assert "First" in Path("out/report.html").read_text("utf-8")
