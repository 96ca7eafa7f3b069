"""The configuration of an encoder, which can be saved in a model file or sent to a worker."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike

from topicmix.errors import InputError
from topicmix.features.encoders.stop_words import StopWordFilter

STATIC_ENCODER = "static"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ALIASES = {
    "static": STATIC_ENCODER,
    "english": ENGLISH_ENCODER,
    "multilingual": _MULTILINGUAL_ENCODER,
}


class TextEncoder(Protocol):
    """Any object that embeds texts, such as a `SentenceTransformer`."""

    def encode(self, texts: list[str], /) -> ArrayLike:
        """Return an array-like of shape (n_texts, width). No text is blank."""


EncoderLike = str | os.PathLike[str] | TextEncoder


class Digests(NamedTuple):
    """The SHA-256 digests of an encoder's files. A format that was not downloaded has None."""

    shared: str  # the settings, the tokenizer and any layers after pooling
    weights: str | None  # the static table or the PyTorch weights
    onnx: str | None


class EncoderConfig(NamedTuple):
    """An encoder, and how to run it."""

    source: str | TextEncoder  # "static", a Hugging Face name, an absolute directory or an object
    prompt: str | None = None  # prepended to each text; None leaves that to the encoder
    revision: str | None = None  # a Hugging Face commit
    digests: Digests | None = None  # None for an object, or if none were saved
    is_static: bool = False
    stop_words: StopWordFilter | None = None
    device: str = "cpu"
    n_jobs: int | None = 1  # for ONNX only


def get_default_encoder(language: str) -> str:
    """Return the Hugging Face name of the default transformer for a language code."""
    return ENGLISH_ENCODER if language == "en" else _MULTILINGUAL_ENCODER


def resolve_encoder_source(encoder: EncoderLike) -> str | TextEncoder:
    """Expand an alias to a full name, or a directory to an absolute path. Keep an object."""
    if isinstance(encoder, str | os.PathLike):
        name = os.fspath(encoder)
        return _ALIASES.get(name) or (os.path.abspath(name) if os.path.isdir(name) else name)
    if not hasattr(encoder, "encode"):
        raise InputError(
            "encoder must be a name, a directory or an object with `encode`, got "
            f"{type(encoder).__name__}."
        )
    return encoder


def serialize_encoder(encoder: EncoderConfig | None) -> dict[str, Any]:
    """Return the encoder's JSON values for the model file. None means precomputed embeddings."""
    if encoder is None:
        return {"encoder": None, "prompt": None}
    digests = encoder.digests
    saved_digests = digests and {
        "shared": digests.shared,
        "weights": digests.weights,
        "onnx": digests.onnx,
    }
    return {
        "encoder": encoder.source if isinstance(encoder.source, str) else None,
        "prompt": encoder.prompt,
        "encoder_revision": encoder.revision,
        "encoder_digests": saved_digests,
        "encoder_is_static": encoder.is_static,
        "encoder_stop_words": encoder.stop_words.to_dict() if encoder.stop_words else None,
    }


def deserialize_encoder(
    encoder: EncoderLike | None, values: Mapping[str, Any]
) -> EncoderConfig | None:
    """Restore the result of `serialize_encoder`, or raise `ValueError` if `values` is invalid.

    `encoder` is the saved source or the user's override. Nothing is downloaded or opened: digests
    are checked on first use.
    """
    prompt, revision = values["prompt"], values["encoder_revision"]
    if not isinstance(prompt, str | None):
        raise ValueError(f"prompt must be a string, got {prompt!r:.80}")
    if revision is not None and not re.fullmatch("[0-9a-f]{40}", revision):
        raise ValueError(f"encoder_revision must be a commit hash, got {revision!r:.80}")
    if encoder is None:
        return None
    source = resolve_encoder_source(encoder)
    stop_words = digests = None
    if saved_stop_words := values["encoder_stop_words"]:
        stop_words = StopWordFilter(saved_stop_words["entries"], saved_stop_words["stem_language"])
    if not isinstance(source, str):
        return EncoderConfig(source, prompt, stop_words=stop_words)
    if saved_digests := values["encoder_digests"]:
        digests = Digests(saved_digests["shared"], saved_digests["weights"], saved_digests["onnx"])
    if digests and not all(isinstance(digest, str | None) for digest in digests):
        raise ValueError(f"encoder_digests must be strings, got {saved_digests!r:.80}")
    return EncoderConfig(
        source,
        prompt,
        revision=revision if source == values["encoder"] else None,
        digests=digests,
        is_static=source == STATIC_ENCODER or bool(values["encoder_is_static"]),
        stop_words=stop_words,
    )
