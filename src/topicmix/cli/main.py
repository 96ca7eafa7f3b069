"""The `topicmix` entry point: command registration, error messages and exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from topicmix.cli.chart import chart
from topicmix.cli.console import configure_logging, print_status
from topicmix.cli.demo import demo
from topicmix.cli.edit import edit, name
from topicmix.cli.effects import effects, wording
from topicmix.cli.evaluate import evaluate, score, sheets
from topicmix.cli.fit import fit, transform, update
from topicmix.cli.memory import configure_malloc
from topicmix.cli.report import report
from topicmix.cli.select import select
from topicmix.cli.topics import cooccurrence, documents, explain, topics
from topicmix.errors import InputError
from topicmix.results.command_history import COMMAND_ARGUMENTS
from topicmix.version import __version__

_COMMANDS: list[Callable[..., None]] = [
    demo,
    fit,
    update,
    transform,
    topics,
    documents,
    explain,
    effects,
    wording,
    cooccurrence,
    report,
    chart,
    edit,
    name,
    evaluate,
    select,
    sheets,
    score,
]


def _handle_global_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version")] = False
) -> None:
    """Topics that people can read, trust and reuse. Start with `topicmix demo`."""
    if version or not context.invoked_subcommand:
        typer.echo(f"topicmix {__version__}" if version else context.get_help())
        raise typer.Exit


def _build_app(commands: list[Callable[..., None]]) -> typer.Typer:
    program = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
    )
    program.callback(invoke_without_command=True)(_handle_global_options)
    for command in commands:
        program.command()(command)
    return program


app = _build_app(_COMMANDS)


def run(arguments: list[str]) -> int:
    """Run a command line, without the program name, and return the exit status."""
    configure_logging()
    COMMAND_ARGUMENTS.set(tuple(arguments))
    # Register only the requested command, because Typer builds the options of all that it has.
    selected_commands = [command for command in _COMMANDS if [command.__name__] == arguments[:1]]
    program = _build_app(selected_commands) if selected_commands else app
    try:
        return int(program(arguments, prog_name="topicmix", standalone_mode=False) or 0)
    except InputError as error:
        message = str(error)
    except BrokenPipeError:
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    except MemoryError:
        message = "Out of memory. Use fewer topics, words or documents."
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # PyTorch's, which may not be installed
            print_status("Error: Out of GPU memory. Use fewer topics or words.")
            return 1
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public base class
            raise
        print_status(f"Error: {error.format_message()} See --help.")
        return 2
    print_status(f"Error: {message}")
    return 1


def _exit_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """Exit on a `KeyboardInterrupt` raised in a compiler callback, which would swallow it."""
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(130)
    sys.__unraisablehook__(unraisable)


def _restart_in_utf8_mode() -> None:
    """In the C locale without UTF-8 mode, Python decodes non-ASCII arguments to surrogates."""
    arguments = sys.argv[1:]
    is_misdecoded = sys.getfilesystemencoding() == "ascii" and not "".join(arguments).isascii()
    if is_misdecoded and sys.orig_argv[-len(arguments) :] == arguments:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def main() -> None:
    """Run `sys.argv`, and exit promptly on SIGINT or SIGTERM."""
    _restart_in_utf8_mode()
    gc.set_threshold(1_000_000)  # Imports allocate many objects and almost no garbage.
    configure_malloc()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # The C locale would replace non-ASCII characters.
            stream.reconfigure(encoding="utf-8", errors="replace")
    sys.unraisablehook = _exit_if_interrupted
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    try:
        status = run(sys.argv[1:])
    except BaseException:  # Compiled code may convert an interrupt to another exception.
        if not received_signals:
            raise
        status = 130
    if status == 130:  # Temporary files are already removed, so do not join busy threads.
        print_status("Stopped.")
        os._exit(status)
    if "triton" not in sys.modules:  # Triton would report frozen objects as leaks.
        gc.freeze()  # Skip the garbage collection at exit.
    sys.exit(status)
