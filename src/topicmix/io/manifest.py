"""The manifest (`inputs.json`) of a results directory, and detection of result files."""

import json
import zlib
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from topicmix.errors import InputError
from topicmix.io.atomic import is_partitioned_table
from topicmix.io.locations import Location, make_relative_path, resolve_relative_path
from topicmix.io.migrations import migrate_version_1

MODEL_FILENAME = "model.topicmix"
MANIFEST_FILENAME = "inputs.json"
REPORT_FILENAME = "report.html"
METHODS_FILENAME = "methods.md"
CHECKPOINT_FILENAME = "checkpoint.npz"
SELECTION_TABLE_FILENAME = "selection.csv"
SELECTION_PLOT_FILENAME = "selection.svg"

MANIFEST_VERSION = 2  # A manifest without the key "version" has version 1.

OptionValues = dict[str, Any]

# The options that a manifest holds, and their types. Any of them may also be null.
_READING_OPTION_TYPES = {
    "text": list,
    "id": str,
    "format": str,
    "encoding": str,
    "header": bool,
    "sheet": str,
    "metadata_id": str,
}
_OUTPUT_OPTION_TYPES = {
    "date": str,
    "date_format": str,
    "period": str,
    "group": list,
    "cluster": str,
    "keep": list,
    "title": str,
    "note": str,
    "excerpts": bool,
    "out_format": str,
    "top": int,
    "partitioned": bool,
}
_SIDE_FILE_KEYS = "vocabulary", "embeddings", "encoder", "metadata"

_CHUNK_BYTES = 2**20

# `report` and `select` also write to directories without a manifest, so their files are
# recognized by content.
_SIGNATURES = {
    REPORT_FILENAME: b'<footer class="muted">Made with topicmix',
    SELECTION_TABLE_FILENAME: b"topics,perplexity,recommended",
    SELECTION_PLOT_FILENAME: b"Held-out perplexity",
}
_MAX_SIGNED_FILE_BYTES = 2**27  # far more than any report


@dataclass(frozen=True)
class Manifest:
    """The inputs, options and output files of a fit. Paths are stored relative to the directory."""

    inputs: list[Location]  # empty for standard input
    reading_options: OptionValues
    output_options: OptionValues
    side_files: dict[str, Path]
    text_columns: list[str]
    checksum: str  # of the documents
    embeddings_digest: str | None
    protected_paths: list[Path]  # inputs that an output table could overwrite
    files: dict[str, str | None] = field(default_factory=dict)  # digests; None in version 1
    commands: list[str] = field(default_factory=list)  # only displayed, never run
    version_1_mtime: float | None = None  # set if `checksum` is from a version 1 manifest

    def to_json(self, directory: Path) -> str:
        """Serialize the manifest, with paths relative to the results `directory`."""
        make_relative = partial(make_relative_path, directory=directory)
        inputs = [
            {
                "path": make_relative(location.path),
                "pattern": location.pattern,
                "typed": location.original_path,
            }
            for location in self.inputs
        ]
        side_files = {key: make_relative(path) for key, path in self.side_files.items()}
        values = {
            "version": MANIFEST_VERSION,
            "source": {"inputs": inputs, **self.reading_options, **side_files},
            "layout": self.output_options,
            "text_columns": self.text_columns,
            "fingerprint": self.checksum,
            "embeddings_digest": self.embeddings_digest,
            "tables": [make_relative(path) for path in self.protected_paths],
            "files": self.files,
            "commands": self.commands,
            "older_release_wrote_at": self.version_1_mtime,
        }
        return json.dumps(values, indent=1)


def parse_manifest(data: bytes, directory: Path) -> Manifest | None:
    """Parse and validate an `inputs.json` of any version. Return None for another program's."""
    path = directory / MANIFEST_FILENAME
    try:
        values = json.loads(data)
        if not isinstance(values, dict) or not {"fingerprint", "layout"} & values.keys():
            return None
        version = values.get("version", 1)
        if version < MANIFEST_VERSION:
            values = migrate_version_1(values, path)
        if version <= MANIFEST_VERSION:
            return _build_manifest(values, directory)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        if not (directory / MODEL_FILENAME).exists():
            return None
        raise InputError(
            f"{path} is damaged. To use the model without it, copy {MODEL_FILENAME} to another "
            "directory. To fit again, choose another directory or remove this one."
        ) from None
    raise InputError(
        f"{path} has version {version!r:.20} from a later release, but this release reads up to "
        f"version {MANIFEST_VERSION}. Upgrade topicmix."
    )


def _build_manifest(values: dict[str, Any], directory: Path) -> Manifest:
    source, version_1_mtime = values["source"], values.get("older_release_wrote_at")
    for name, digest in values["files"].items():
        # These files will be replaced, so none may lie outside `directory`.
        if Path(name).name != name or name[0] == "." or not isinstance(digest, str | None):
            raise ValueError(name)
    resolve_path = partial(resolve_relative_path, directory=directory)
    return Manifest(
        inputs=[
            Location(
                resolve_path(entry["path"]),
                _check_type(entry["pattern"], str),
                _check_type(entry["typed"], str),
            )
            for entry in source["inputs"]
        ],
        reading_options=_parse_options(source, _READING_OPTION_TYPES),
        output_options=_parse_options(values["layout"], _OUTPUT_OPTION_TYPES),
        side_files={key: resolve_path(source[key]) for key in _SIDE_FILE_KEYS if source.get(key)},
        text_columns=_check_type(values["text_columns"], list),
        checksum=_check_type(values["fingerprint"], str),
        embeddings_digest=values["embeddings_digest"],
        protected_paths=[resolve_path(path) for path in _check_type(values["tables"], list)],
        files=values["files"],
        commands=_check_type(values.get("commands", []), list),
        version_1_mtime=None if version_1_mtime is None else float(version_1_mtime),
    )


def _parse_options(values: dict[str, Any], types: dict[str, type]) -> OptionValues:
    return {
        name: _check_type(values[name], expected_type)
        for name, expected_type in types.items()
        if values.get(name) is not None
    }


def _check_type(value: Any, expected_type: type) -> Any:
    """Return `value`, or raise `TypeError`. A list must contain only strings."""
    has_non_strings = isinstance(value, list) and not all(isinstance(item, str) for item in value)
    if type(value) is not expected_type or has_non_strings:
        raise TypeError(value)
    return value


def compute_digest(path: Path) -> str:
    """Return the size and CRC-32 of a file or partitioned table, to detect accidental edits."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    file_stats = [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, files)]
    return _compute_cached_digest(tuple(map(Path.absolute, files)), tuple(file_stats))


@lru_cache(32)
def _compute_cached_digest(files: tuple[Path, ...], file_stats: object) -> str:
    """`file_stats` is only a cache key, so an unchanged result is not read again after the fit."""
    size = checksum = 0
    for file in files:
        with file.open("rb") as handle:
            while chunk := handle.read(_CHUNK_BYTES):
                size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return f"{size}-{checksum:08x}"


def is_unmodified_result(path: Path, manifest: Manifest | None) -> bool:
    """Return whether an existing file is as topicmix wrote it, and so is safe to replace."""
    if path.is_dir() and not is_partitioned_table(path):
        return False
    if manifest and path.name in manifest.files:
        digest = manifest.files[path.name]
        # The model is exempt, because the user may have saved it again from Python.
        return digest is None or path.name == MODEL_FILENAME or digest == compute_digest(path)
    return has_topicmix_signature(path)


def has_topicmix_signature(path: Path) -> bool:
    """Return whether `path` is a report, selection table or selection plot that topicmix wrote."""
    signature = _SIGNATURES.get(path.name)
    if signature is None or not path.is_file() or path.stat().st_size > _MAX_SIGNED_FILE_BYTES:
        return False
    return signature in path.read_bytes()
