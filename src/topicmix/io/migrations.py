"""Version 1 manifests, of releases 0.1 and 0.2. Older model files are in `pipeline.migrations`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from topicmix.io.locations import Location

if TYPE_CHECKING:
    from topicmix.execution.partitioned import Partitioned
    from topicmix.text.documents import Documents


def migrate_version_1(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Convert the JSON `values` of the manifest at `path` to version 2.

    Version 1 has paths relative to `home`, one group and no digests, and may omit the model.
    """
    home, source, layout = Path(values["home"]), values["source"], values["layout"]
    if not isinstance(source["inputs"], list) or not isinstance(values["files"], list):
        raise TypeError("inputs and files must be lists")
    arguments = [] if "-" in source["inputs"] else source["inputs"]
    inputs = [
        {"path": location.path, "pattern": location.pattern, "typed": location.original_path}
        for location in (Location.from_argument(argument, home) for argument in arguments)
    ]
    side_file_keys = "vocabulary", "embeddings", "encoder", "metadata"
    side_files = {key: home / source[key] for key in side_file_keys if source.get(key)}
    return values | {
        "source": source | {"inputs": inputs} | side_files,
        "layout": layout | {"group": [layout["group"]] if layout["group"] else None},
        "text_columns": [],
        "embeddings_digest": None,
        # `path` does not exist if the manifest was read from an archive.
        "older_release_wrote_at": path.stat().st_mtime if path.exists() else None,
        "files": dict.fromkeys(["model.topicmix", *values["files"]]),
    }


def has_checksum(documents: "Partitioned[Documents]", checksum: str) -> bool:
    """Compare `documents` with a manifest's `checksum`. Release 0.1's is a digest without "-"."""
    from topicmix.text.partitions import compute_checksum, compute_fingerprint

    if "-" not in checksum:
        return compute_fingerprint(documents.to_memory()) == checksum
    return compute_checksum(documents) == checksum


def is_mismatch_from_older_readers(
    version_1_mtime: float | None, inputs: list[Location], files: list[Path]
) -> bool:
    """Return whether release 0.1 or 0.2 made the fit and no input has been modified since.

    Those releases parsed some files differently, such as mail, so the checksum can differ.
    """
    if version_1_mtime is None:
        return False
    directories = [location.path for location in inputs if not location.pattern]
    return all(path.stat().st_mtime <= version_1_mtime for path in files + directories)
