"""Static encoders: a table has a vector for each token, and a text's vector is their mean."""

import json
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.embeddings import pool_token_vectors
from topicmix.text.normalization import normalize_text

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Token ids are packed as uint32, because joining bytes is much faster than joining lists.
_TOKEN_TYPE, _TOKEN_BYTES = "I", 4
_MAX_CACHED_WORDS = 200_000  # about 30 MB
_MAX_CACHED_WORD_LENGTH = 50  # Longer words, such as URLs, rarely repeat.
_WORD_START = "\u2581"  # Llama's tokenizer replaces the space before a word with this.


class StaticEncoder:
    """Embeds a text as the mean of its tokens' vectors. It is thread-safe.

    `table` has shape (n_tokens, width). `tokenize` returns a text's row indices as packed uint32.
    """

    def __init__(self, table: Array, tokenize: Callable[[str], bytes]) -> None:
        self._table = np.ascontiguousarray(table, np.float32)
        self._tokenize = tokenize

    def encode(self, texts: list[str]) -> Array:
        """Embed markup-free texts as float32 unit rows. A text without tokens gives zeros."""
        packed = list(map(self._tokenize, texts))
        lengths = np.array([len(tokens) // _TOKEN_BYTES for tokens in packed], np.int64)
        vectors = np.empty((len(texts), self._table.shape[1]), np.float32)
        token_ids = np.frombuffer(b"".join(packed), np.uint32)
        pool_token_vectors(self._table, token_ids, lengths, vectors)
        return vectors

    def count_tokens(self, text: str) -> int:
        return len(self._tokenize(text)) // _TOKEN_BYTES


class _WordTokenCache(dict[str, bytes]):
    """A cache of Llama's packed tokens for each word.

    No token of that vocabulary spans two words, so a text's tokens are those of its words. Threads
    need no lock, because they all store the same values.
    """

    def __init__(self, tokenizer: "Tokenizer") -> None:
        super().__init__()
        self._tokenize = tokenizer.model.tokenize

    def __missing__(self, word: str) -> bytes:
        tokens = self._tokenize(_WORD_START + word)
        packed = array(_TOKEN_TYPE, [token.id for token in tokens]).tobytes()
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        if len(word) <= _MAX_CACHED_WORD_LENGTH:
            self[word] = packed
        return packed

    def tokenize_text(self, text: str) -> bytes:
        return b"".join(map(self.__getitem__, normalize_text(text).split()))


def load_built_in_encoder(tokenizer_file: Path, table_file: Path) -> StaticEncoder:
    """Load WordLlama's table, the encoder named "static", which lowercases its input."""
    table, tokenizer = _read_table_and_tokenizer(tokenizer_file, table_file)
    return StaticEncoder(table, _WordTokenCache(tokenizer).tokenize_text)


def load_static_encoder(tokenizer_file: Path, table_file: Path) -> StaticEncoder:
    """Load a model2vec or sentence-transformers table. Its tokens may span words or keep case."""
    table, tokenizer = _read_table_and_tokenizer(tokenizer_file, table_file)
    if not np.isfinite(table).all():
        raise ValueError(f"{table_file.name} contains NaN or infinity")

    def tokenize(text: str) -> bytes:
        # `encode_batch` would start threads, and warn after a fork.
        tokens = tokenizer.encode(text.strip(), add_special_tokens=False).ids
        return array(_TOKEN_TYPE, tokens).tobytes()

    return StaticEncoder(table, tokenize)


def _read_table_and_tokenizer(tokenizer_file: Path, table_file: Path) -> tuple[Array, "Tokenizer"]:
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tensors = load_file(table_file)
    if "embedding.weight" in tensors:
        table = tensors["embedding.weight"]
    else:
        table = _build_model2vec_table(tensors, _get_unknown_token_id(tokenizer))
    n_tokens = max(tokenizer.get_vocab().values()) + 1
    if table.ndim != 2 or len(table) < n_tokens:  # The kernel has no bounds checks.
        raise ValueError(f"the table needs a row for each of {n_tokens} tokens, got {table.shape}")
    return table, tokenizer


def _build_model2vec_table(tensors: dict[str, Array], unknown_token: int | None) -> Array:
    """Apply model2vec's row mapping and token weights, and zero the unknown token's row."""
    table = tensors["embeddings"].astype(np.float32)
    if "mapping" in tensors:
        table = table[tensors["mapping"]]
    if "weights" in tensors:
        table *= tensors["weights"].reshape(-1, 1)
    if unknown_token is not None:
        table[unknown_token] = 0
    return table


def _get_unknown_token_id(tokenizer: "Tokenizer") -> int | None:
    model = json.loads(tokenizer.to_str())["model"]
    name = model.get("unk_token")
    return tokenizer.token_to_id(name) if name else model.get("unk_id")
