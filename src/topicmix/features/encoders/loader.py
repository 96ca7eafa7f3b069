"""Selecting a named encoder's runtime, verifying its files, and loading them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Literal

from topicmix.errors import InputError, make_missing_extra_error
from topicmix.execution.fork_safety import get_lock, is_forked
from topicmix.features.encoders.config import (
    STATIC_ENCODER,
    Digests,
    EncoderConfig,
    EncoderLike,
    TextEncoder,
    resolve_encoder_source,
)
from topicmix.features.encoders.files import (
    EncoderFiles,
    find_built_in_files,
    hash_files,
    is_hub_available,
)
from topicmix.features.encoders.onnx import OnnxEncoder, is_supported_architecture
from topicmix.features.encoders.prompts import find_recommended_prompt
from topicmix.features.encoders.static import load_built_in_encoder, load_static_encoder
from topicmix.features.encoders.stop_words import StopWordFilter

_Runtime = Literal["static", "onnx", "torch"]

_MAX_CACHED_ENCODERS = 2  # one static encoder and one transformer


def configure_encoder(
    encoder: EncoderLike, stop_words: StopWordFilter | None = None, device: str = "cpu"
) -> EncoderConfig:
    """Download a new model's encoder, and record its revision, digests and recommended prompt.

    `stop_words` apply only to a static encoder, whose mean a frequent word can dominate; a
    transformer needs whole sentences. `device` decides which format of the weights is downloaded.
    """
    source = resolve_encoder_source(encoder)
    if not isinstance(source, str):
        return EncoderConfig(source)
    with _wrap_load_errors(source):
        if source == STATIC_ENCODER:
            revision, digests = None, _compute_built_in_digests()
        elif _is_static(files := EncoderFiles(source, None)):
            revision, digests = files.revision, _compute_digests(files, "static")
        else:
            digests = _compute_digests(files, _select_transformer_runtime(files, device == "cpu"))
            return EncoderConfig(source, find_recommended_prompt(files), files.revision, digests)
    return EncoderConfig(source, None, revision, digests, True, stop_words or None)


def load_encoder(encoder: EncoderConfig) -> TextEncoder:
    """Return the object that computes an encoder's vectors. The most recent ones are cached.

    Raise `InputError` if the files do not match `encoder.digests`.
    """
    if is_forked() and not encoder.is_static and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # Its thread pool does not survive a fork.
    if not isinstance(encoder.source, str):
        return encoder.source
    device = "cpu" if encoder.is_static else encoder.device
    return _load_cached(encoder.source, encoder.revision, encoder.digests, device)


@lru_cache(_MAX_CACHED_ENCODERS)
def _load_cached(
    source: str, revision: str | None, digests: Digests | None, device: str
) -> TextEncoder:
    """Load under a lock, so that concurrent first calls load once. Cache hits take no lock."""
    with get_lock(_load_from_files), _wrap_load_errors(source):
        return _load_from_files(source, revision, digests, device)


@lru_cache(1)
def _load_from_files(
    source: str, revision: str | None, digests: Digests | None, device: str
) -> TextEncoder:
    if source == STATIC_ENCODER:
        if digests:
            actual = _compute_built_in_digests()
            _verify_digests(source, digests, actual, "static", is_same_commit=False)
        return load_built_in_encoder(*find_built_in_files())
    files = EncoderFiles(source, revision)
    is_same_commit = revision is not None and revision == files.revision
    can_check_graph = digests is None or digests.onnx is not None or is_same_commit
    # A model file without digests was fitted on sentence-transformers in chunks, even if static.
    if digests and _is_static(files):
        runtime: _Runtime = "static"
    else:
        runtime = _select_transformer_runtime(files, device == "cpu" and can_check_graph)
    if digests:
        actual = _compute_digests(files, runtime, digests.onnx)
        _verify_digests(source, digests, actual, runtime, is_same_commit)
    if runtime == "static":
        directory = files.directory / files.modules[0].path
        return load_static_encoder(directory / "tokenizer.json", directory / "model.safetensors")
    if runtime == "onnx":
        return OnnxEncoder(files, files.find_graph_files()[0])
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(
        files.name,
        device=device,
        revision=files.revision,
        trust_remote_code=False,
        local_files_only=files.revision is not None and not is_hub_available(files.name),
    )


@contextmanager
def _wrap_load_errors(source: str) -> Iterator[None]:
    """Convert the many exception types of the libraries that read encoder files to `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise InputError(f"The encoder {source!r} could not be loaded: {cause}") from error


def _is_static(files: EncoderFiles) -> bool:
    """Return whether the encoder is only a table of token vectors."""
    first_kind, *later_kinds = [module.kind for module in files.modules]
    return (
        first_kind == "StaticEmbedding"
        and set(later_kinds) <= {"Normalize"}
        and not files.read_config("config_sentence_transformers.json").get("default_prompt_name")
        and [file.name for file in files.find_weight_files()] == ["model.safetensors"]
    )


def _select_transformer_runtime(files: EncoderFiles, may_use_onnx: bool) -> _Runtime:
    files.find_shared_files()  # This downloads each module's settings.
    has_torch = find_spec("sentence_transformers") is not None
    has_onnx = find_spec("onnxruntime") is not None
    supports_onnx = may_use_onnx and is_supported_architecture(files)
    if supports_onnx and has_onnx:
        try:
            if graph := files.find_graph_files():
                files.find_external_data_files(graph[0])  # This downloads them.
                return "onnx"
        except OSError:
            # Offline, the PyTorch weights may be cached although the graph is not.
            if not has_torch:
                raise
    if not (has_torch and files.find_weight_files()):
        if supports_onnx and not has_onnx:
            raise make_missing_extra_error(f"The encoder {files.name!r}", "onnx")
        if not has_torch:
            raise make_missing_extra_error(f"The encoder {files.name!r}", "embeddings")
        raise ValueError("it has neither PyTorch weights nor a supported ONNX graph")
    _check_activations(files)
    return "torch"


def _check_activations(files: EncoderFiles) -> None:
    """Allow only `torch.nn`: some sentence-transformers versions call any named function."""
    for file in files.directory.rglob("config.json"):
        if "out_features" in (settings := files.read_config(str(file))):
            name = settings.get("activation_function")
            if name and not name.startswith("torch.nn."):
                raise ValueError(f"activation {name!r:.80} is custom code, which is never run")


def _compute_built_in_digests() -> Digests:
    tokenizer_file, table_file = find_built_in_files()
    return Digests(hash_files([tokenizer_file]), hash_files([table_file]), None)


def _compute_digests(
    files: EncoderFiles, runtime: _Runtime, saved_graph_digest: str | None = None
) -> Digests:
    """Hash every format of a local directory, but only the `runtime`'s format of a download."""
    is_local = files.revision is None
    weights = files.find_weight_files() if is_local or runtime != "onnx" else []
    graph = files.find_graph_files() if is_local or runtime == "onnx" else []
    # The digest in a model of release 0.3 omits external data that is not named after the graph.
    if graph and hash_files(graph) != saved_graph_digest:
        graph += [file for file in files.find_external_data_files(graph[0]) if file not in graph]
    return Digests(
        shared=hash_files(files.find_shared_files()),
        weights=hash_files(weights) if weights else None,
        onnx=hash_files(graph) if graph else None,
    )


def _verify_digests(
    source: str, saved: Digests, actual: Digests, runtime: _Runtime, is_same_commit: bool
) -> None:
    pairs = {"weights": (saved.weights, actual.weights), "onnx": (saved.onnx, actual.onnx)}
    saved_digest, actual_digest = pairs["onnx" if runtime == "onnx" else "weights"]
    # If the fit downloaded only the other format, an identical commit identifies this one.
    has_same_weights = is_same_commit if saved_digest is None else saved_digest == actual_digest
    # Changed weights beside an unchanged graph mean that the encoder was fine-tuned.
    has_mismatch = any(old and new and old != new for old, new in pairs.values())
    if saved.shared != actual.shared or has_mismatch or not has_same_weights:
        raise InputError(
            f"The encoder {source!r} is not the one that this model was fitted with: its files "
            "differ from the saved digest. Load the model with the original encoder, or fit again."
        )
