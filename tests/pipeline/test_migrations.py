"""The conversion of older model files: their vocabularies, encoders and token patterns."""

import json
import random
import re
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from topicmix import InputError, Vectorizer, load
from topicmix.features.encoders import EncoderConfig, deserialize_encoder
from topicmix.pipeline.migrations import migrate
from topicmix.text.tokenizer import find_pattern_matches
from topicmix.text.vectorizer import count_partition_words, restore_vectorizer

DATA = Path(__file__).parents[1] / "data"
RUST_PATTERNS = [
    *r"[[:alpha:]]+ [[:^alpha:]x] [[:punct:][:digit:]]+ [^[:space:]]+ [a||b]+ [b\[:word:]]".split(),
    *r"\<\w+\> \b{start}\w|\w\b{end} \b{start-half}\w|\w\b{end-half} \w+\z".split(),
    *r"\x{e9}\w* [\x{e0}-\x{ff}]+|\u{732b} (?P<a.b>\w)\w (?<a[0]>\d)+".split(),
    *r"\w++ \w++t \w{2}+ \pL{2}{2} (a|b)?+t (?U)\w+ (?U:\w+?)\d+ (?iU)A\w{1,3}".split(),
    *r"(?-u)\w+ (?-u)\b\w+\b (?-u:[\d\s])\w (?R).+ (?sR).+ (?m:a$)|b$ a|(?m)^\w+".split(),
    "(?x) [a t # a comment\n]+ # [ (\n | \\d \\  ",
    r"\w(?x: \w + ) \w",
]


def migrate_format_2(**values):
    """Return migrated `values`, and the vectorizer's arrays. Other arrays are placeholders."""
    arrays = defaultdict(lambda: np.array(50))
    values = {"version": 2, "text_settings": {"tokenizer": None}, "keys": None} | values
    migrate(values, arrays)
    return values, {name.removeprefix("vectorizer/"): array for name, array in arrays.items()}


def migrate_pattern(pattern):
    values, _ = migrate_format_2(language="en", text_settings={"tokenizer": pattern})
    assert values["text_settings"]["tokenizer"] == values["fitted_with"]["tokenizer"]
    return values["fitted_with"]["tokenizer"]


def copy_with_pattern(version, pattern):
    """Copy the LDA fixture of a format, with `pattern` as its tokenizer. Return the copy's path."""
    path = DATA / f"format{version}-lda.topicmix"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("model.topicmix", "w") as target:
        values = json.loads(source.read("model.json"))
        for key in {"text_settings", "fitted_with"} & set(values):
            values[key]["tokenizer"] = pattern
        for name in source.namelist():
            target.writestr(name, json.dumps(values) if name == "model.json" else source.read(name))
    return "model.topicmix"


def test_format_2_vocabulary_keeps_its_stems_and_phrases():
    state = migrate_format_2(
        text_settings={"tokenizer": None, "stem": True},
        language="en",
        stop_words=["united", "years"],
        phrases=[["new", "york"]],
        words=["new york", "year"],
        common=[],
    )
    vectorizer = restore_vectorizer(Vectorizer(), *state)
    counts = count_partition_words(pl.Series(["United years, a year in New York"]), vectorizer)
    assert (counts.matrix.toarray().tolist(), counts.unknown_counts.tolist()) == ([[1, 1]], [1])


def test_format_2_vocabulary_has_no_script_rules():
    words = ["covid", "error", "işık", "net", "nın", "strasse", "straße", "학교가"]
    state = migrate_format_2(language="tr", stop_words=[], phrases=[], words=words, common=[])
    vectorizer = restore_vectorizer(Vectorizer(), *state)
    text = "COVID-19 error 503 Işık .NET 1'nın Strasse Straße 학교가"
    assert vectorizer.transform([text]).toarray().tolist() == [[1] * len(words)]
    assert vectorizer.partial_fit([text] * 3).words_.to_list() == words


def test_format_2_encoder_has_only_a_name():
    values, _ = migrate_format_2(language="en", encoder="some/name")
    assert deserialize_encoder("some/name", values) == EncoderConfig("some/name")


@pytest.mark.parametrize("pattern", RUST_PATTERNS)
def test_migrated_pattern_matches_as_in_rust(pattern):
    rng = random.Random(0)
    texts = ["".join(rng.choices("aabtté猫12_ \n\r|$.[:]", k=i % 16)) for i in range(300)]
    migrated = migrate_pattern(pattern)
    actual = [find_pattern_matches(migrated, text) for text in texts]
    assert actual == pl.Series(texts).str.extract_all(pattern).to_list()
    assert migrate_pattern(migrated) == migrated


@pytest.mark.parametrize("pattern", [r"\w+", r"(?m)^(?P<word>\w+)$", r"(\w)\1|(?>[a|:]+)"])
def test_valid_pattern_is_unchanged(pattern):
    assert migrate_pattern(pattern) == pattern


@pytest.mark.parametrize("version", [1, 2, 3])
def test_model_with_rust_pattern_loads_and_saves(version):
    reference = load(copy_with_pattern(version, "[a-z]+"))
    texts = ["é".join(reference.vectorizer_.words_[start::3]) for start in range(3)]
    assert reference.vectorizer_.transform(texts).sum() >= len(reference.vectorizer_.words_)
    model = load(copy_with_pattern(version, "[[:alpha:]]++"))
    model.save("saved.topicmix")
    for actual in model, load("saved.topicmix"):
        np.testing.assert_array_equal(actual.transform(texts), reference.transform(texts))


def test_unconvertible_pattern_is_named_in_the_error():
    pattern = r"\p{Elvish}++"
    with pytest.raises(InputError, match=f"^The model's token pattern {re.escape(repr(pattern))}"):
        load(copy_with_pattern(3, pattern))
