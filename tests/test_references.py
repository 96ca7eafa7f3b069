"""Stored keys and the output of every model equal the references in `data/references.json`.

After a deliberate change to a solver or a format, regenerate that file with
`python tests/test_references.py`.
"""

import json
import zipfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from samples import MODELS, ThemeEncoder, make_document_table, make_themed_texts, make_tickets

from topicmix import TopicModel, Vectorizer
from topicmix.cli.main import run

REFERENCES_PATH = Path(__file__).parent / "data" / "references.json"
MODEL_NAMES = [*MODELS, "auto"]
# The keys of these objects are the user's words, and not part of the format.
DATA_MAPPINGS = {"scores", "name_words", "seeds", "missing_seeds"}


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    paths = {prefix + key for key in value}
    for key in value.keys() - DATA_MAPPINGS:
        paths |= list_key_paths(value[key], f"{prefix}{key}/")
    return paths


def describe_model(model_name):
    """Fit and update a model. Return its stored keys and its output."""
    texts = make_tickets(200) if model_name == "auto" else make_themed_texts(150)
    model = TopicModel(
        4 if model_name == "auto" else 3,
        model=model_name,
        encoder=ThemeEncoder() if model_name == "embedding" else None,
        vectorizer=Vectorizer(stop_words=["sadly"]),
    )
    model.fit(texts[:-30]).partial_fit(texts[-30:]).save("model.topicmix")
    with zipfile.ZipFile("model.topicmix") as archive:
        json_keys = list_key_paths(json.loads(archive.read("model.json")))
        keys = sorted(json_keys) + sorted(archive.namelist())
    queries = [*texts[:4], f"{texts[0]} {texts[1]}"]
    return {
        "keys": keys,
        "change_columns": model.changes_.columns,
        "top_words": [sorted(words.split(", ")) for words in model.topics(3)["words"]],
        "shares": np.round(model.shares_.astype(float), 4).tolist(),
        "proportions": np.round(model.transform(queries).astype(float), 4).tolist(),
    }


def describe_results_directory():
    """Run `topicmix fit`. Return the keys of its manifest and the columns of its tables."""
    make_document_table(300).write_csv("input.csv")
    options = "-k 3 -o out --model lda --id id --group group --date date --date-format %d/%m/%Y"
    assert run(["fit", "input.csv", *options.split()]) == 0
    manifest = json.loads(Path("out/inputs.json").read_text())
    columns = {path.name: pl.read_csv(path).columns for path in sorted(Path("out").glob("*.csv"))}
    return {"inputs.json": sorted(list_key_paths(manifest)), **columns}


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_model_matches_its_reference(model_name):
    expected = json.loads(REFERENCES_PATH.read_text())[model_name]
    actual = describe_model(model_name)
    for name in ("shares", "proportions"):  # Rounding differs between processors.
        assert np.array(actual.pop(name)) == pytest.approx(np.array(expected.pop(name)), abs=5e-3)
    assert actual == expected


def test_results_directory_matches_its_reference():
    assert describe_results_directory() == json.loads(REFERENCES_PATH.read_text())["results"]


if __name__ == "__main__":
    with TemporaryDirectory() as directory, chdir(directory):
        references = {model_name: describe_model(model_name) for model_name in MODEL_NAMES}
        references["results"] = describe_results_directory()
    entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in references.items())
    REFERENCES_PATH.write_text("{\n" + ",\n".join(entries) + "\n}\n")
