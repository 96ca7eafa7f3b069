"""The running command line, sanitized for the manifest and for `methods.md`."""

import os
import re
import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

from topicmix.io.manifest import MODEL_FILENAME

COMMAND_ARGUMENTS: ContextVar[tuple[str, ...]] = ContextVar("arguments", default=())
"""The arguments after the program name. `cli.main.run` sets them."""

# These options change no result, so they must not make equal results differ. An address may also
# contain a password.
_OMITTED_OPTIONS = "--jobs", "--scheduler", "--url", "--out", "-o"
_NEW_DIRECTORY_COMMANDS = "topicmix update ", "topicmix report "
_READ_ONLY_COMMANDS = "topicmix effects ", "topicmix wording "


def append_current_command(history: Sequence[str]) -> list[str]:
    """Return `history` plus the running command, without machine-specific paths and options.

    The results directory is written as `results`, and each update or report creates a numbered one.
    Other paths become relative to the working directory, or just a file name.
    """
    arguments = _filter_arguments()
    sanitized = list(map(_strip_absolute_path, arguments))
    n_derived = sum(line.startswith(_NEW_DIRECTORY_COMMANDS) for line in history)
    model_indices = [i for i, argument in enumerate(arguments) if i and _is_model_path(argument)]
    if history and model_indices:
        sanitized[model_indices[0]] = _make_directory_name(n_derived)
    if shlex.join(["topicmix", *arguments]).startswith(_NEW_DIRECTORY_COMMANDS):
        sanitized += ["-o", _make_directory_name(n_derived + 1)]
    elif not history:
        sanitized += ["-o", _make_directory_name(0)]
    # A file name may have surrogates, and a title may have terminal escape sequences.
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", shlex.join(["topicmix", *sanitized]))
    return [*history, line]


def is_last_command_repeated(commands: list[str]) -> bool:
    """Return whether the last command is already listed, with no change to the model since."""
    for command in reversed(commands[:-1]):
        if command == commands[-1]:
            return True
        if not command.startswith(_READ_ONLY_COMMANDS):
            break
    return False


def _filter_arguments() -> list[str]:
    filtered, arguments = [], iter(COMMAND_ARGUMENTS.get())
    for argument in arguments:
        if argument in _OMITTED_OPTIONS:
            next(arguments, None)
        elif argument.partition("=")[0] not in _OMITTED_OPTIONS and not argument.startswith("-o"):
            filtered += argument.split("=", 1) if argument.startswith("--") else [argument]
    return filtered


def _is_model_path(argument: str) -> bool:
    has_model = argument != "" and os.path.isfile(os.path.join(argument, MODEL_FILENAME))
    return has_model or argument.endswith(".topicmix")


def _make_directory_name(n_derived: int) -> str:
    return f"results-{n_derived + 1}" if n_derived else "results"


def _strip_absolute_path(argument: str) -> str:
    path = Path(argument)
    # A title or a pattern can start with a slash too, but not with an existing directory.
    if not path.is_absolute() or not os.path.exists(Path(*path.parts[:2])):
        return argument
    cwd = Path.cwd()
    is_inside = path.is_relative_to(cwd) and cwd != cwd.parent
    return path.relative_to(cwd).as_posix() if is_inside else path.name
