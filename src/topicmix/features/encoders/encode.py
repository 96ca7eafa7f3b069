"""Embedding texts of any length with an encoder of any kind, and validating the vectors."""

from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.fork_safety import get_lock
from topicmix.execution.progress import Progress, ignore_progress
from topicmix.features.encoders.config import STATIC_ENCODER, EncoderConfig, TextEncoder
from topicmix.features.encoders.loader import configure_encoder, load_encoder
from topicmix.features.encoders.onnx import OnnxEncoder
from topicmix.features.encoders.prompts import find_clustering_prompt_name
from topicmix.features.encoders.static import StaticEncoder
from topicmix.kernels.matrices import normalize
from topicmix.text.markup import strip_markup
from topicmix.text.passages import split_passages, split_text

_CHUNK_WORDS = 100  # Most chunks then fit an encoder's limit of 128 to 512 tokens.
_CHUNKS_PER_BATCH = 1024  # Progress is reported once per batch.


def embed_texts(
    texts: pl.Series | list[str], encoder: EncoderConfig, progress: Progress = ignore_progress
) -> Array:
    """Embed whole non-null texts, without their markup and the encoder's stop words.

    Return float32 unit rows, and zeros for blank texts. If all are blank and the encoder is not
    static, the result has no columns.
    """
    texts = texts if isinstance(texts, list) else texts.to_list()
    model = load_encoder(encoder)
    is_static = isinstance(model, StaticEncoder)
    if is_static or encoder.stop_words:  # Otherwise `split_passages` strips the markup.
        texts = strip_markup(texts)
    if encoder.stop_words:
        texts = [encoder.stop_words.filter_text(text) for text in texts]
    if isinstance(model, StaticEncoder):
        return model.encode(texts)
    return _embed_in_chunks(texts, model, encoder, progress)


def count_subwords_per_word(terms: list[str]) -> list[float]:
    """Return the built-in encoder's tokens per word of each term. Unfamiliar terms have more."""
    model = cast(StaticEncoder, load_encoder(configure_encoder(STATIC_ENCODER)))
    return [model.count_tokens(term) / max(len(term.split()), 1) for term in terms]


def check_vector_shape(vectors: ArrayLike, n_texts: int, name: str) -> Array:
    """Return a numeric (n_texts, width) array, without copying. `name` is for error messages."""
    try:
        array = np.asanyarray(vectors.cpu() if hasattr(vectors, "cpu") else vectors)
        if array.dtype == object and array.ndim == 1:  # a data frame's column of vectors
            array = np.array(array.tolist())
        if array.dtype.kind not in "fiub":
            array = array.astype(float)
    except (TypeError, ValueError):
        kind = type(vectors).__name__
        raise InputError(f"{name} must be numeric, with a row per text, got {kind}.") from None
    if array.ndim != 2 or len(array) != n_texts or not array.shape[1]:
        raise InputError(f"{name} must have shape ({n_texts}, width), got {array.shape}.")
    return array


def to_unit_vectors(vectors: Array, rows: range, name: str) -> Array:
    """Normalize nonzero rows to float32. `rows` and `name` identify a non-finite row in errors."""
    if not np.isfinite(vectors).all():
        row = rows[np.flatnonzero(~np.isfinite(vectors).all(1))[0]]
        raise InputError(f"{name} must be finite, got NaN or infinity in row {row + 1:,}.")
    return (normalize(np.asarray(vectors, float)) if rows else vectors).astype(np.float32)


def _embed_in_chunks(
    texts: list[str], model: TextEncoder, encoder: EncoderConfig, progress: Progress
) -> Array:
    """Embed each text as the length-weighted mean of its chunks."""
    passages, text_indices = split_passages(pl.Series(texts, dtype=pl.String), _CHUNK_WORDS)
    chunks = passages.to_list()
    text_indices = text_indices[[bool(chunk) for chunk in chunks]]
    chunks = [chunk for chunk in chunks if chunk]
    sums = np.zeros((len(texts), 0), np.float32)
    for start in range(0, len(chunks), _CHUNKS_PER_BATCH):
        progress("Embedding", start / len(chunks))
        batch = slice(start, start + _CHUNKS_PER_BATCH)
        vectors, lengths, rows = _encode_chunks(chunks[batch], text_indices[batch], model, encoder)
        if not sums.size:
            sums = np.zeros((len(texts), vectors.shape[1]), np.float32)
        weights = sp.csr_matrix((lengths, (rows - rows[0], np.arange(len(rows)))))
        sums[rows[0] : rows[-1] + 1] += weights @ vectors
    return normalize(sums, copy=False) if sums.size else sums


def _encode_chunks(
    chunks: list[str], rows: Array, model: TextEncoder, encoder: EncoderConfig
) -> tuple[Array, list[int], Array]:
    """Split overlong chunks, and return each chunk's unit vector, length and text row."""
    # Other encoders are multithreaded internally, and may not be thread-safe.
    with nullcontext() if isinstance(model, OnnxEncoder) else get_lock(_encode_chunks):
        model_prompts = getattr(model, "prompts", None) or {}
        prompt_name, options = getattr(model, "default_prompt_name", None), dict[str, Any]()
        clustering_name = find_clustering_prompt_name(model_prompts)
        if clustering_name and model_prompts[clustering_name] == encoder.prompt:
            # By name, it replaces the default prompt, and the model can exclude it from pooling.
            options["prompt_name"] = prompt_name = clustering_name
        model_prompt = model_prompts.get(prompt_name) or ""
        added_prompt = "" if model_prompt else encoder.prompt or ""
        chunks, rows = split_to_token_limit(chunks, rows, model, model_prompt + added_prompt)
        if isinstance(model, OnnxEncoder):
            options["n_jobs"] = encoder.n_jobs
        output = model.encode([added_prompt + chunk for chunk in chunks], **options)
    name = "The encoder's output"
    vectors = check_vector_shape(output, len(chunks), name)
    return to_unit_vectors(vectors, range(len(chunks)), name), list(map(len, chunks)), rows


def split_to_token_limit(
    chunks: list[str], rows: Array, model: TextEncoder, prompt: str
) -> tuple[list[str], Array]:
    """Halve chunks until each fits `max_seq_length` with `prompt`. Repeat their `rows` to match."""
    max_tokens = getattr(model, "max_seq_length", None)
    tokenizer = getattr(model, "tokenizer", None)
    if not max_tokens or not callable(tokenizer):
        return chunks, rows
    while True:
        prompted = [prompt + chunk for chunk in chunks]
        tokens = tokenizer(prompted, truncation=True, max_length=max_tokens + 1)["input_ids"]
        part_counts = [
            2 if len(ids) > max_tokens and len(chunk) > 1 else 1
            for chunk, ids in zip(chunks, tokens, strict=True)
        ]
        if max(part_counts) == 1:
            return chunks, rows
        chunks = [part for parts in map(split_text, chunks, part_counts) for part in parts]
        rows = np.repeat(rows, part_counts)
