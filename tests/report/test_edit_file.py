"""Applying the edit files that the report saves."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from report_corpora import make_disjoint_texts
from samples import make_themed_texts, read_directory

from topicmix import InputError, TopicModel, apply_edits, load
from topicmix.report.edit_file import compute_model_digest


def save_edits(model, /, **edits):
    header = {"topicmix_edits": 1, "model": compute_model_digest(model.fitted_.topics)}
    Path("e.json").write_text(json.dumps(header | {"rename": [], "merge": [], "drop": []} | edits))


def test_edit_file_uses_the_current_topic_ids():
    texts = make_disjoint_texts(7, 140)
    model = TopicModel(7, model="lda").fit(texts).drop(1)  # so `id_map_` is not the identity
    old_topics = model.assign(texts[:7])["topic"].to_list()
    merges = [{"topics": [4, 5], "name": "late"}, {"topics": [0, 2], "name": "early"}]
    save_edits(model, merge=merges, rename=[{"topic": 3, "name": "kept"}], drop=[1])
    model.save("m.topicmix")
    names = {0: "early", 2: "early", 3: "kept", 4: "late", 5: "late"}
    for edited in (model, load("m.topicmix")):
        apply_edits(edited, "e.json")
        assert edited.assign(texts[:7])["name"].to_list() == [
            names.get(topic) for topic in old_topics
        ]
    assert model.id_map_[1] == model.id_map_[2] == []
    assert model.id_map_[4] == [model.topic_id("kept")]
    with pytest.raises(InputError, match="another model"):
        apply_edits(model, "e.json")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"model": "0" * 32}, "another model"),
        ({"topicmix_edits": 2}, "format 2, expected 1.*later release"),
        ({"drop": [9]}, "id"),
        ({"drop": [True]}, "not a valid edit file"),
        ({"merge": 3}, "not a valid edit file"),
        ({"rename": [{"topic": 0, "name": None}]}, "not a valid edit file"),
        ({"merge": [{"topics": [0, 1], "name": "x"}], "drop": [1]}, "2 edits of topic 1"),
        (
            {"rename": [{"topic": 0, "name": "x"}], "merge": [{"topics": [1, 2], "name": "x"}]},
            "both",
        ),
    ],
)
def test_invalid_edit_file_leaves_the_model_unchanged(results_directory, edits, message):
    model = load(results_directory)
    save_edits(model, **edits)
    names = model.names_
    with pytest.raises(InputError, match=message):
        apply_edits(model, "e.json")
    assert model.names_ == names


def test_edit_command_rejects_invalid_edit_files(results_directory, cli):
    shutil.copytree(results_directory.parent, "copy")
    before = read_directory("copy/out")
    save_edits(TopicModel(4).fit(make_themed_texts()), drop=[0])
    assert "another model" in cli("edit", "copy/out", "--from", "e.json", status=1)[1]
    assert "not a valid edit file" in cli("edit", "copy/out", "--from", "copy/in.csv", status=1)[1]
    assert (
        "cannot be combined"
        in cli("edit", "copy/out", "--from", "e.json", "--drop", 0, status=1)[1]
    )
    assert read_directory("copy/out") == before
    save_edits(load(results_directory), drop=[0])
    cli("edit", "copy/out", "--from", "e.json")
    assert pl.read_csv("copy/out/ids.csv")["topic"].to_list() == [None, 0, 1, 2]
