"""An encoder's files, in a local directory or on Hugging Face, and their digests."""

import glob
import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from topicmix.features.encoders.config import ENGLISH_ENCODER

# Every file, other than the weights, that can change a vector.
_CONFIG_GLOBS = (
    "modules.json",
    "config.json",
    "config_sentence_transformers.json",
    "router_config.json",
    "sentence_*_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
# "tokenizer.json" supersedes these, so a cache or a copy that has it may lack them.
_LEGACY_TOKENIZER_GLOBS = ("added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "*.model")
# In each tuple, the first pattern that matches is used. A large graph has an external data file.
_WEIGHT_GLOBS = ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin")
_GRAPH_GLOBS = ("onnx/model.onnx*", "model.onnx*")
# ONNX exports in a separate repository. The tests compare their vectors with the original's.
_ONNX_EXPORTS = {
    ENGLISH_ENCODER: ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9")
}
# The protobuf encoding of a tensor's `external_data` entry "location", up to its value's length.
_EXTERNAL_DATA_PATTERN = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_HUB_TIMEOUT_SECONDS = 5  # After this, cached files are used.
_PROGRESS_DELAY_SECONDS = 3  # A cache hit is faster than this, and so shows no progress bar.


class EncoderModule(NamedTuple):
    """One entry of `modules.json`: a class name, such as "Pooling", and a relative directory."""

    kind: str
    path: str


class EncoderFiles:
    """Locates an encoder's files, and downloads those on Hugging Face on demand.

    `source` is a Hugging Face name or an absolute directory. A `revision` of None takes the latest
    commit. The attribute `revision` is the downloaded commit, or None for a local directory.
    """

    def __init__(self, source: str, revision: str | None) -> None:
        self.name = source
        self.revision: str | None = None
        if os.path.isabs(source) or source.startswith("."):
            self.directory = Path(source)
            if not self.directory.is_dir():
                raise ValueError("the directory does not exist")
        else:
            self.name, self.directory = _download_config(source, revision)
            self.revision = self.directory.name
        self.modules = self._read_modules()

    def read_config(self, *path: str) -> Any:
        """Parse the JSON file at a relative path. A missing file gives an empty dict."""
        file = self.directory.joinpath(*path)
        return json.loads(file.read_bytes()) if file.is_file() else {}

    def find_shared_files(self) -> list[Path]:
        """Find the files that every runtime needs: settings, tokenizer and output layers."""
        directories = sorted({"", *(module.path for module in self.modules)})
        files = self._find_files(Path(path, name) for path in directories for name in _CONFIG_GLOBS)
        if not any(file.name == "tokenizer.json" for file in files):
            directory = self.modules[0].path
            files += self._find_files(Path(directory, name) for name in _LEGACY_TOKENIZER_GLOBS)
        for module in self.modules[1:]:
            if module.kind not in ("Pooling", "Normalize"):
                files += self._find_first_match(module.path, _WEIGHT_GLOBS)
        return files

    def find_weight_files(self) -> list[Path]:
        """Find the static table or the PyTorch weights, if there are any."""
        if self.modules[0].kind in ("Router", "Asym"):  # Their weights are in subdirectories.
            return self._find_first_match(f"{self.modules[0].path or '.'}/*", _WEIGHT_GLOBS)
        return self._find_first_match(self.modules[0].path, _WEIGHT_GLOBS)

    def find_graph_files(self) -> list[Path]:
        """Find the ONNX graph, if any, followed by the data files that are named after it."""
        if self.name in _ONNX_EXPORTS:
            snapshot = _download_snapshot(*_ONNX_EXPORTS[self.name], _GRAPH_GLOBS)
            return sorted(snapshot.glob(_GRAPH_GLOBS[0]))
        return self._find_first_match(self.modules[0].path, _GRAPH_GLOBS)

    def find_external_data_files(self, graph: Path) -> list[Path]:
        """Find the files in which `graph` says that its tensors are stored, under any name."""
        if not (names := _read_external_data_names(graph)):
            return []
        directory = graph.parent.relative_to(self.directory)
        return self._find_files(directory / glob.escape(name) for name in names)

    def _find_first_match(self, directory: str, patterns: Sequence[str]) -> list[Path]:
        for pattern in patterns:
            if files := self._find_files([Path(directory, pattern)]):
                return files
        return []

    def _find_files(self, globs: Iterable[Path]) -> list[Path]:
        patterns = tuple(path.as_posix() for path in globs)
        if self.revision:
            _download_snapshot(self.name, self.revision, patterns)
        return [file for pattern in patterns for file in sorted(self.directory.glob(pattern))]

    def _read_modules(self) -> list[EncoderModule]:
        modules = []
        for entry in self.read_config("modules.json"):
            package, _, kind = entry["type"].rpartition(".")
            if package.partition(".")[0] != "sentence_transformers":
                raise ValueError(f"module {entry['type']!r:.80} is custom code, which is never run")
            path = Path(entry["path"])
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"module path {entry['path']!r:.80} is outside its directory")
            modules.append(EncoderModule(kind, "/".join(path.parts)))
        if modules:
            return modules
        config = self.read_config("config.json")
        has_tokenizer = (self.directory / "tokenizer.json").is_file()
        if config.get("model_type", "model2vec") == "model2vec" and has_tokenizer:
            return [EncoderModule("StaticEmbedding", "")]
        return [EncoderModule("Transformer", "")]


def find_built_in_files() -> tuple[Path, Path]:
    """Return the paths of the built-in static encoder's tokenizer and table.

    They ship with `wordllama`, which is not imported because that reconfigures logging.
    """
    package = find_spec("wordllama")
    if package is None or package.origin is None:
        raise ValueError("the package wordllama is not installed")
    directory = Path(package.origin).parent
    return (
        directory / "tokenizers" / "l2_supercat_tokenizer_config.json",
        directory / "weights" / "l2_supercat_256.safetensors",
    )


def hash_files(files: Sequence[Path]) -> str:
    """Return one hexadecimal SHA-256 digest of the files' contents, in order."""
    digest = hashlib.sha256()
    for file in files:
        status = file.stat()
        digest.update(_hash_file(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest.hexdigest()


@lru_cache(64)
def _hash_file(file: Path, *_cache_key: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _read_external_data_names(graph: Path) -> list[str]:
    """Return the sorted relative paths of an ONNX graph's external data, without loading it."""
    if not graph.stat().st_size:
        return []
    names = set()
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in _EXTERNAL_DATA_PATTERN.finditer(data):
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
            names.add(data[match.end() : match.end() + length].decode())
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"external data {name!r:.80} is outside the graph's directory")
    return sorted(names)


@lru_cache(64)
def is_hub_available(name: str) -> bool:
    """Return whether the Hub describes the repository `name` within `_HUB_TIMEOUT_SECONDS`."""
    try:
        _request_repository(name, _HUB_TIMEOUT_SECONDS)
    except OSError:
        return False
    return True


def _request_repository(name: str, timeout: float) -> None:
    """Raise `OSError` unless the Hub answers in time. `snapshot_download` has no such timeout."""
    from huggingface_hub import HfApi

    try:
        HfApi().model_info(name, revision="main", timeout=timeout)
    except OSError:
        raise
    except Exception as error:  # The HTTP client, and so its exceptions, depends on the version.
        raise ConnectionError(f"the request to Hugging Face failed with {error!r}") from error


def _download_config(name: str, revision: str | None) -> tuple[str, Path]:
    """Return the full name and the snapshot. Try a bare name in sentence-transformers/ first."""
    if "/" not in name:
        with suppress(OSError):
            return _download_config(f"sentence-transformers/{name}", revision)
    return name, _download_snapshot(name, revision, ())


@lru_cache(64)
def _download_snapshot(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    """Download a commit's config files and those that match `patterns`. Return its directory."""
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class DelayedProgressBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": _PROGRESS_DELAY_SECONDS})

    allowed_patterns = [*_CONFIG_GLOBS, *patterns]  # An empty match would print a warning.
    download = partial(
        snapshot_download,
        name,
        revision=revision,
        allow_patterns=allowed_patterns,
        tqdm_class=DelayedProgressBar,
    )
    if not is_hub_available(name):
        with suppress(OSError):
            return Path(download(local_files_only=True))
        _request_repository(name, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # The Hub may only be slow.
    return Path(download())
