"""The model file: a zip archive of `model.json` and `.npy` arrays, without pickles or code.

Each part of a model lists what it saves, so nothing here depends on the kind of model.
"""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from topicmix.array_schema import ArrayReader, ArraySpec, SavedState
from topicmix.arrays import Array
from topicmix.errors import InputError, check_choice, check_integer
from topicmix.features.encoders import EncoderLike
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.io.atomic import stage_files
from topicmix.io.frames import Frame
from topicmix.io.sources import make_file_source, open_zip_archive
from topicmix.models.base import restore_estimator, serialize_estimator
from topicmix.models.parameters import get_parameters
from topicmix.pipeline.changes import parse_change
from topicmix.pipeline.fitted_model import FittedModel, build_topics
from topicmix.pipeline.migrations import UnsupportedPatternError, migrate
from topicmix.pipeline.settings import ModelSettings
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.tokenizer import Tokenizer
from topicmix.text.vectorizer import Vectorizer, get_vocabulary, restore_vectorizer
from topicmix.topics.hierarchy import TopicTree
from topicmix.topics.naming.names import deserialize_phrases
from topicmix.topics.topics import validate_topic_names
from topicmix.version import __version__

FORMAT, VERSION = "topicmix", 3

_FIELDS = {
    "groups_": ArraySpec("T", 0, np.inf),  # each component's topic id
    "shares": ArraySpec("T", 0),
    "n_behind_shares": ArraySpec("", 1, np.inf),
    "idf_": ArraySpec("W", 0, 100),
    "n_documents_": ArraySpec("", 1, np.inf),
    "typicality_cut": ArraySpec("", 0),
}
_VECTORIZER_PREFIX = "vectorizer/"
# `vectorizer` and `encoder` are saved with their fitted state. `n_jobs` and `device` are not saved.
_SAVED_SETTINGS = "model n_topics options passage_words random_state seeds weighting".split()


def write_model(model: FittedModel, current_settings: ModelSettings, path: Path) -> None:
    """Write a model file atomically and deterministically.

    `current_settings` may differ from those of the fit, after `set_params`.
    """
    values, arrays = _serialize_model(model, current_settings)
    with (
        stage_files(path.parent) as staging_directory,
        zipfile.ZipFile(staging_directory / path.name, "w") as archive,
    ):
        # A bare ZipInfo has a fixed date.
        archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(values, default=_to_json_value))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_model(
    path: Path, tokenizer: Tokenizer, encoder: EncoderLike | None
) -> tuple[FittedModel, ModelSettings]:
    """Read and validate a model file of any format version. Also return the settings at save time.

    `tokenizer` is the function that the fit was given, if any. `encoder` overrides the saved one.
    """
    source = make_file_source(path, str(path))
    with _wrap_corruption_errors(path):
        archive = open_zip_archive(source, source.read())
        values = json.loads(archive.read("model.json"))
        version = check_integer("version", values["version"], 1)
        check_choice("format", values["format"], [FORMAT])
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this topicmix reads up to {VERSION}. "
            "Upgrade topicmix."
        )
    with _wrap_corruption_errors(path):
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        migrate(values, arrays)
        saved_tokenizer = values["text_settings"]["tokenizer"]
        needs_function = isinstance(saved_tokenizer, dict)
        settings = _deserialize_settings(values, tokenizer if needs_function else saved_tokenizer)
    if needs_function and tokenizer is None:
        raise InputError(
            f"{path} was fitted with the tokenizer function {saved_tokenizer.get('function')!r}. "
            "Open it from Python with topicmix.load(path, tokenizer=...)."
        )
    if encoder is not None:  # An invalid `encoder` must not be reported as a damaged file.
        settings = replace(settings, encoder=encoder)
        settings.validate()
    with _wrap_corruption_errors(path):
        changes = values["changed_settings"].items()
        changed_settings = {name: value for name, value in changes if name in _SAVED_SETTINGS}
        current_settings = replace(settings, **changed_settings)
        if values["encoder_was_automatic"] and encoder is None:
            current_settings = replace(current_settings, encoder=None)  # A new fit selects again.
        return _deserialize_model(settings, values, arrays), current_settings


@contextmanager
def _wrap_corruption_errors(path: Path) -> Iterator[None]:
    """Convert any error in the file's contents to one `InputError`."""
    try:
        yield
    except (PermissionError, MemoryError, UnsupportedPatternError):
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged, or is not a topicmix model ({error}).") from error


def _serialize_model(model: FittedModel, current_settings: ModelSettings) -> SavedState:
    text_settings = get_parameters(model.vectorizer)
    del text_settings["n_jobs"]
    if callable(function := text_settings["tokenizer"]):
        name = getattr(function, "__name__", type(function).__name__)
        text_settings["tokenizer"] = {"function": name}
    settings = {name: getattr(model.settings, name) for name in _SAVED_SETTINGS}
    text_values, text_arrays = serialize_vocabulary(get_vocabulary(model.vectorizer))
    feature_values, feature_arrays = model.featurizer.serialize()
    tree = model.topics.tree
    is_encoder_automatic = current_settings.encoder is None and model.model_reason is not None
    values = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "settings": settings,
        "changed_settings": {
            name: getattr(current_settings, name)
            for name, value in settings.items()
            if getattr(current_settings, name) != value
        },
        "encoder_was_automatic": is_encoder_automatic,
        "names": model.topics.custom_names,
        "topic_phrases": model.topics.component_phrases,
        "n_dropped": model.topics.n_dropped,
        "tree": {
            "leaves": tree.leaves,
            "gaps": tree.heights,
            "themes": tree.themes,
            "theme_names": tree.theme_names,
        },
        "changes": model.changes,
        "name_words": model.name_words,
        "missing_seeds": model.missing_seeds,
        "model_reason": model.model_reason,
        "selection": None if model.selection is None else model.selection.to_dict(as_series=False),
        "text_settings": text_settings,
    }
    arrays = {
        "groups_": model.topics.component_topics,
        "shares": model.topics.component_shares,
        "n_behind_shares": np.asarray(model.n_documents),
        "idf_": model.frequencies.idf,
        "n_documents_": np.asarray(model.frequencies.n_documents),
        "typicality_cut": np.asarray(model.typicality_threshold),
    }
    arrays |= {_VECTORIZER_PREFIX + name: array for name, array in text_arrays.items()}
    arrays |= feature_arrays | serialize_estimator(model.estimator)
    return values | text_values | feature_values, arrays


def _to_json_value(value: Any) -> object:
    """Convert the NumPy scalars, sets and mappings that users pass as settings."""
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Real):
        return float(value)
    return dict(value) if isinstance(value, Mapping) else sorted(value)


def _deserialize_settings(values: Mapping[str, Any], tokenizer: Tokenizer) -> ModelSettings:
    vectorizer = Vectorizer(**values["text_settings"] | {"tokenizer": tokenizer})
    settings = ModelSettings(
        **values["settings"],
        vectorizer=vectorizer,
        encoder=values["encoder"],
        n_jobs=None,
        device="cpu",
    )
    settings.validate()
    return settings


def _deserialize_model(
    settings: ModelSettings, values: Mapping[str, Any], arrays: Mapping[str, Array]
) -> FittedModel:
    text_arrays = {
        name.removeprefix(_VECTORIZER_PREFIX): array
        for name, array in arrays.items()
        if name.startswith(_VECTORIZER_PREFIX)
    }
    vectorizer = restore_vectorizer(settings.make_vectorizer(), values, text_arrays)
    reader = ArrayReader(arrays)
    reader.sizes["W"] = len(vectorizer.words_)
    saved = reader.read(_FIELDS)
    featurizer = settings.spec.featurizer.deserialize(settings.feature_settings, values, reader)
    estimator = restore_estimator(settings.make_estimator(1), reader)

    names = validate_topic_names(values["names"])
    groups, shares = saved["groups_"], saved["shares"]
    n_groups = len(names) + check_integer("n_dropped", values["n_dropped"], 0, len(shares) - 1)
    if groups.dtype.kind != "i" or np.unique(groups).tolist() != [*range(n_groups)]:
        raise ValueError(f"groups_ must cover ids 0 to {n_groups - 1}, got {groups.tolist()!r:.80}")
    if not np.isclose(shares.sum(), 1, atol=1e-3):
        raise ValueError(f"shares must sum to 1, got {shares.sum():g}")
    phrases = deserialize_phrases(values["topic_phrases"], len(shares))
    selection, changes = values["selection"], values["changes"]
    topics = build_topics(vectorizer.words_, featurizer, estimator, shares, names, groups, phrases)
    if values["tree"] is not None:
        topics = replace(topics, pinned_tree=_deserialize_tree(values["tree"], len(names)))
    return FittedModel(
        settings=settings,
        vectorizer=vectorizer,
        frequencies=DocumentFrequencies(saved["n_documents_"], saved["idf_"]),
        featurizer=featurizer,
        estimator=estimator,
        topics=topics,
        n_documents=saved["n_behind_shares"],
        missing_seeds=dict(values["missing_seeds"]),
        selection=None if selection is None else _deserialize_selection(selection),
        model_reason=None if values["model_reason"] is None else str(values["model_reason"]),
        typicality_threshold=saved["typicality_cut"],
        changes=None if changes is None else [parse_change(row, len(names)) for row in changes],
        name_words={
            name: [check_integer("name_words", word, 0, reader.sizes["W"] - 1) for word in words]
            for name, words in values["name_words"].items()
        },
    )


def _deserialize_tree(saved: Mapping[str, Any], n_topics: int) -> TopicTree:
    leaves, themes = np.array(saved["leaves"]), np.array(saved["themes"])
    names = [None if name is None else str(name) for name in saved["theme_names"]]
    tree = TopicTree(leaves, np.array(saved["gaps"], float), themes, names)
    tree.validate(n_topics)
    return tree


def _deserialize_selection(columns: Mapping[str, Any]) -> Frame:
    table = Frame(columns, schema={"topics": int, "perplexity": float, "recommended": bool})
    numbers = np.array([columns["topics"], columns["perplexity"]], float)
    if not (numbers.size and np.isfinite(numbers).all() and numbers.min() > 0):
        raise ValueError(f"selection must be positive and finite, got {numbers.tolist()!r:.80}")
    return table
