"""Reading documents for a saved model, with the fit's options as defaults."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from topicmix.errors import InputError, MissingInputError
from topicmix.io.manifest import MANIFEST_FILENAME, Manifest, OptionValues, compute_digest
from topicmix.io.migrations import has_checksum, is_mismatch_from_older_readers
from topicmix.results.command_history import append_current_command
from topicmix.results.inputs import CommandInput, read_input
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions

_INPUT_HINT = "Name the documents as INPUT after MODEL."

_log = logging.getLogger(__name__)


def restore_input(
    manifest: Manifest | None, reading: ReadingOptions, output: OutputOptions, run: RunOptions
) -> CommandInput:
    """Read the documents in `reading.inputs`, or else the fit's. Unset options are the fit's."""
    is_explicit = bool(reading.inputs)
    if not is_explicit and not (manifest and manifest.inputs):
        raise InputError(f"The model has no {MANIFEST_FILENAME} with input paths. {_INPUT_HINT}")
    if manifest is None:
        return read_input(reading, output, run)

    explicit_names = _collect_referenced_names(reading, output)
    reading = _restore_reading_options(manifest, reading)
    output = _restore_output_options(manifest, output)
    optional_names = _collect_referenced_names(reading, output) - explicit_names
    if not is_explicit:  # The fit's count files cannot be read without its vocabulary file.
        optional_names -= {str(reading.vocabulary)}
    try:
        command_input = read_input(reading, output, run, manifest.inputs, optional_names)
    except MissingInputError as error:
        if is_explicit:
            raise
        if reading.metadata and not reading.metadata.exists():
            raise InputError(f"{error} Pass the metadata's path with --metadata.") from None
        path = manifest.inputs[0].path.resolve()
        raise InputError(f"{error} Expected the fit's input at {path}. {_INPUT_HINT}") from None

    documents = command_input.dataset.documents
    is_changed = not is_explicit and not has_checksum(documents, manifest.checksum)
    if is_changed:
        legacy_reading = reading
        if command_input.dataset.text_columns != manifest.text_columns:
            legacy_reading = replace(reading, text=reading.text or manifest.text_columns)
        legacy_names = optional_names | (set(legacy_reading.text or []) - explicit_names)
        with suppress(InputError):
            legacy_input = read_input(
                legacy_reading, output, run, manifest.inputs, legacy_names, legacy_detection=True
            )
            if has_checksum(legacy_input.dataset.documents, manifest.checksum):
                _log.info("Using the second reading, which gives the documents of the fit.")
                command_input, is_changed = legacy_input, False
    if is_changed:
        files = command_input.dataset.files
        if not is_mismatch_from_older_readers(manifest.version_1_mtime, manifest.inputs, files):
            raise InputError(
                f"The documents in {manifest.inputs[0]} have changed since the fit. To use them "
                "anyway, name them as INPUT after MODEL."
            )
        _log.info("This release reads these files differently from the one that made the fit.")
    needs_embeddings = "embeddings" in manifest.side_files and reading.embeddings is None
    if needs_embeddings and (not is_explicit or has_checksum(documents, manifest.checksum)):
        reading = replace(reading, embeddings=_find_saved_embeddings(manifest))
    commands = append_current_command(manifest.commands)
    return replace(command_input, reading_options=reading, commands=commands)


def inherit_excerpt_setting(options: OutputOptions, *manifests: Manifest | None) -> OutputOptions:
    """Disable excerpts if any of `manifests` did, unless the user passed `--excerpts`."""
    saved_values = [manifest.output_options.get("excerpts") for manifest in manifests if manifest]
    if options.excerpts is None and False in saved_values:
        return replace(options, excerpts=False)
    return options


def _restore_reading_options(manifest: Manifest, options: ReadingOptions) -> ReadingOptions:
    """Column names apply to any input, but the file layout only to the same file type."""
    saved, side_files = dict(manifest.reading_options), manifest.side_files
    if "vocabulary" in side_files:
        saved["vocabulary"] = side_files["vocabulary"]
    if "metadata" in side_files and not options.inputs:
        saved["metadata"] = side_files["metadata"]
    if options.inputs or options.metadata not in (None, side_files.get("metadata")):
        saved.pop("metadata_id", None)  # It is a column of the fit's metadata file.
    if options.inputs:
        if manifest.text_columns not in ([], ["text"]):
            saved.setdefault("text", manifest.text_columns)
        new_paths, old_paths = list(map(Path, options.inputs)), list(map(Path, manifest.inputs))
        new_suffixes = {path.suffix.lower() for path in new_paths}
        if new_suffixes != {path.suffix.lower() for path in old_paths}:
            saved.pop("format", None)
            saved.pop("header", None)
        # A legacy encoding decodes UTF-8 wrongly without an error, so other files use detection.
        if [path.name for path in new_paths] != [path.name for path in old_paths]:
            saved.pop("encoding", None)
    defaults = _select_unset_options(options, saved)
    if options.inputs and defaults:
        _log.info(f"Reading as the fit did, with {_format_as_arguments(defaults)}")
    return replace(options, **defaults)


def _restore_output_options(manifest: Manifest, options: OutputOptions) -> OutputOptions:
    defaults = _select_unset_options(options, manifest.output_options)
    if options.date not in (None, manifest.output_options.get("date")):
        defaults.pop("date_format", None)
        defaults.pop("period", None)
    return replace(options, **defaults)


def _select_unset_options(options: object, saved: OptionValues) -> OptionValues:
    return {name: value for name, value in saved.items() if getattr(options, name) in (None, [])}


def _collect_referenced_names(reading: ReadingOptions, output: OutputOptions) -> frozenset[str]:
    """Collect the columns, sheet and vocabulary file that the options refer to."""
    names = [*(reading.text or []), reading.id, reading.sheet, reading.vocabulary, *output.columns]
    return frozenset(str(name) for name in names if name)


def _format_as_arguments(options: OptionValues) -> str:
    arguments = []
    for name, value in options.items():
        if isinstance(value, bool):
            arguments.append(f"--{name}" if value else f"--no-{name}")
        else:
            items = value if isinstance(value, list) else [value]
            arguments += [f"--{name} {item}" for item in items]
    return " ".join(arguments)


def _find_saved_embeddings(manifest: Manifest) -> Path:
    path = manifest.side_files["embeddings"]
    if not path.is_file():
        raise InputError(f"Expected the fit's embeddings at {path.resolve()}. Pass --embeddings.")
    if manifest.embeddings_digest not in (None, compute_digest(path)):
        raise InputError(
            f"The embeddings in {path.resolve()} have changed since the fit. To use them anyway, "
            "pass that path with --embeddings."
        )
    return path
