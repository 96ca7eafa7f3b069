"""Input paths in a form that stays valid after the project directory has been moved."""

import glob
import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """An input that can be found again from another working directory.

    `path` is the file or directory, or the base directory of the glob `pattern` ("" if there is
    none). `original_path` is `path` as the user wrote it. Document ids are derived from it, so they
    do not depend on the working directory.
    """

    path: Path
    pattern: str
    original_path: str

    @staticmethod
    def from_argument(
        argument: str | os.PathLike[str], base_directory: Path | None = None
    ) -> "Location":
        """Parse a path or glob pattern, relative to `base_directory` or the working directory."""
        if isinstance(argument, Location):
            return argument
        path = Path(encode_file_name(os.fspath(argument))).expanduser()
        base_directory = base_directory or Path.cwd()
        if not (base_directory / path).exists():
            for depth, part in enumerate(path.parts):
                if glob.has_magic(part):
                    base, pattern = Path(*path.parts[:depth]), "/".join(path.parts[depth:])
                    return Location(base_directory / base, pattern, str(base))
        return Location(base_directory / path, "", os.fspath(argument))

    def __fspath__(self) -> str:
        return str(self.path / encode_file_name(self.pattern))

    def __str__(self) -> str:
        return str(Path(self.original_path, self.pattern)) if self.pattern else self.original_path


def decode_file_name(name: str) -> str:
    """Interpret a name from an ASCII file system as UTF-8. Its other bytes arrive as surrogates."""
    if sys.getfilesystemencoding() != "ascii":
        return name
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def encode_file_name(name: str) -> str:
    """Invert `decode_file_name`."""
    if sys.getfilesystemencoding() != "ascii":
        return name
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def resolve_relative_path(relative_path: str, directory: Path) -> Path:
    """Invert `make_relative_path`. Collapse ".." unless a symbolic link makes that wrong."""
    path = directory / encode_file_name(os.fspath(relative_path))
    normalized_path = Path(os.path.normpath(path))
    return normalized_path if os.path.realpath(normalized_path) == os.path.realpath(path) else path


def make_relative_path(path: Path, directory: Path) -> str:
    """Return the POSIX path from `directory` to `path`, or an absolute one on another drive."""
    try:
        relative_path = os.path.relpath(path, directory)
        # After a symbolic link, ".." refers to the parent of the link's target.
        if (directory / relative_path).resolve() != path.resolve():
            relative_path = os.path.relpath(path.resolve(), directory.resolve())
    except ValueError:
        relative_path = str(path.absolute())
    return decode_file_name(Path(relative_path).as_posix())
