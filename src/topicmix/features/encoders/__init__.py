"""Text encoders, which convert whole documents to vectors.

`config` describes an encoder in a few serializable values. `files` locates its files, and `loader`
opens them as a `static`, `onnx` or sentence-transformers model. `encode` runs it, with the prefix
from `prompts`.
"""

from topicmix.features.encoders.config import (
    STATIC_ENCODER,
    EncoderConfig,
    EncoderLike,
    deserialize_encoder,
    get_default_encoder,
    resolve_encoder_source,
    serialize_encoder,
)
from topicmix.features.encoders.encode import count_subwords_per_word, embed_texts
from topicmix.features.encoders.loader import configure_encoder
from topicmix.features.encoders.stop_words import StopWordFilter

__all__ = [
    "STATIC_ENCODER",
    "EncoderConfig",
    "EncoderLike",
    "StopWordFilter",
    "configure_encoder",
    "count_subwords_per_word",
    "deserialize_encoder",
    "embed_texts",
    "get_default_encoder",
    "resolve_encoder_source",
    "serialize_encoder",
]
