"""`SavedModel`: a model file with its manifest, as the commands after a fit use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from topicmix.errors import InputError
from topicmix.execution.progress import Progress
from topicmix.io.atomic import check_no_overwrite
from topicmix.io.manifest import (
    MANIFEST_FILENAME,
    METHODS_FILENAME,
    MODEL_FILENAME,
    REPORT_FILENAME,
    Manifest,
)
from topicmix.io.transaction import read_consistently
from topicmix.results.command_history import append_current_command, is_last_command_repeated
from topicmix.results.directory import ResultsDirectory
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_options import restore_input
from topicmix.results.writer import write_html_report

if TYPE_CHECKING:
    from topicmix.pipeline.model import TopicModel

_REPORT_OPTIONS = "excerpts", "title", "note"  # saved, since a later edit rewrites the report


@dataclass(frozen=True)
class SavedModel:
    """A model and its manifest, read from one set of results."""

    model: "TopicModel"
    file: Path
    directory: ResultsDirectory
    manifest: Manifest | None  # None if the model was saved from Python
    run_options: RunOptions
    output_path: Path | None  # the file that the command will write

    @staticmethod
    def open(path: Path, run: RunOptions, output_path: Path | None = None) -> "SavedModel":
        """Load a model file, or a directory's model.

        This and `read_input` raise `InputError` if `output_path` is an input or a fit's result.
        """
        from topicmix.pipeline.model import load_model

        directory = ResultsDirectory.from_model_path(path)
        file = path / MODEL_FILENAME if path.is_dir() else path

        def read_files() -> tuple["TopicModel", Manifest | None]:
            manifest, encoder = directory.read_manifest(), None
            # The model's path to its encoder is absolute. The manifest's is valid after a move.
            if manifest and file.name == MODEL_FILENAME:
                encoder = manifest.side_files.get("encoder")
            encoder = encoder if encoder and encoder.is_dir() else None
            return load_model(file, encoder=encoder, **run.model_kwargs), manifest

        model, manifest = read_consistently(directory.path, read_files)
        if output_path:
            check_output_path(output_path, [file, *(manifest.protected_paths if manifest else [])])
        return SavedModel(model, file, directory, manifest, run, output_path)

    def read_input(self, reading: ReadingOptions, output: OutputOptions) -> CommandInput:
        """Read the documents in `reading.inputs`, or the fit's. Unset options are the fit's."""
        command_input = restore_input(self.manifest, reading, output, self.run_options)
        if self.output_path:
            check_no_overwrite(self.output_path, command_input.files)
        return command_input

    def read_columns(
        self, reading: ReadingOptions, columns: Sequence[str | None] = (), cluster: str | None = ""
    ) -> CommandInput:
        """Like `read_input`, but with only `columns` and `cluster`, which is the fit's if None."""
        manifest = self.manifest
        if cluster is None and manifest:
            cluster = manifest.output_options.get("cluster")
        output = OutputOptions(keep=[name for name in columns if name], cluster=cluster)
        manifest = replace(manifest, output_options={}) if manifest else None
        return replace(self, manifest=manifest).read_input(reading, output)

    def replace_report(self, command_input: CommandInput, progress: Progress) -> None:
        """Replace the report beside the model. The caller holds the directory's lock."""
        check_no_overwrite(self.directory.path / REPORT_FILENAME, command_input.files)
        self.directory.check_replaceable([REPORT_FILENAME])
        progress("Writing", 0)
        manifest = self.manifest
        if manifest:
            values = {name: getattr(command_input.output_options, name) for name in _REPORT_OPTIONS}
            manifest = replace(manifest, output_options=manifest.output_options | values)
        with self.directory.stage_results(manifest, keep_existing=True) as staging_directory:
            analysis = command_input.create_analysis(self.model)
            write_html_report(command_input, analysis, staging_directory / REPORT_FILENAME)

    def record_command(self) -> bool:
        """Add the running command to the model's `methods.md`. Return whether it was added."""
        from topicmix.analysis.methods import replace_commands_section

        directory, files = self.directory, self.manifest.files if self.manifest else {}
        if METHODS_FILENAME not in files or self.file.name != MODEL_FILENAME:
            return False
        with directory.lock_for_writing():
            manifest = directory.read_manifest()
            if manifest is None or manifest.files.get(MODEL_FILENAME) != files.get(MODEL_FILENAME):
                raise InputError(f"{self.file} was replaced while this command ran.")
            commands = append_current_command(manifest.commands)
            if is_last_command_repeated(commands):
                return False
            directory.check_replaceable([METHODS_FILENAME])
            old_page = (directory.path / METHODS_FILENAME).read_text("utf-8")
            page = replace_commands_section(old_page, commands)
            manifest = replace(manifest, commands=commands)
            with directory.stage_results(manifest, keep_existing=True) as staging_directory:
                (staging_directory / METHODS_FILENAME).write_text(page, "utf-8", errors="replace")
        return True


def check_output_path(path: Path, input_paths: Sequence[Path]) -> None:
    """Raise `InputError` if `path` is an input or one of a fit's results, which change together."""
    check_no_overwrite(path, input_paths)
    if manifest := ResultsDirectory(path.parent).read_manifest():
        result_paths = (path.parent / name for name in (*manifest.files, MANIFEST_FILENAME))
        check_no_overwrite(path, result_paths, "a result of the fit")
