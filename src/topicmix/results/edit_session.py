"""Editing a saved model and rewriting all its results, under the directory's lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from topicmix.errors import InputError
from topicmix.execution.progress import Progress
from topicmix.io.manifest import MODEL_FILENAME
from topicmix.results.directory import ResultsDirectory
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel
from topicmix.results.saved_options import inherit_excerpt_setting
from topicmix.results.writer import build_manifest, list_result_filenames, write_results

if TYPE_CHECKING:
    import polars as pl

    from topicmix.analysis.analysis import Analysis


@dataclass
class EditSession:
    """A saved model that is being edited, and the `directory` for its new results."""

    saved: SavedModel
    directory: ResultsDirectory
    reading_options: ReadingOptions
    output_options: OutputOptions
    extra_tables: dict[str, "pl.DataFrame"] = field(default_factory=dict)  # by file name

    @cached_property
    def command_input(self) -> CommandInput:
        """The documents, read on first use, which also checks that the results can be replaced."""
        manifests = self.saved.manifest, self.directory.read_manifest()
        output = inherit_excerpt_setting(self.output_options, *manifests)
        command_input = self.saved.read_input(self.reading_options, output)
        filenames = list_result_filenames(command_input.output_options)
        self.directory.check_replaceable(filenames, command_input.files)
        return command_input

    @cached_property
    def analysis(self) -> "Analysis":
        return self.command_input.create_analysis(self.saved.model)

    def add_id_table(self, old_names: list[str]) -> str:
        """Add the table of old and new topic ids (null if dropped), and return its file name."""
        import polars as pl

        names = self.saved.model.names_
        rows: list[tuple[int, str, int | None, str | None]] = []
        for old_id, new_ids in self.saved.model.id_map_.items():
            rows += [(old_id, old_names[old_id], new_id, names[new_id]) for new_id in new_ids]
            if not new_ids:
                rows.append((old_id, old_names[old_id], None, None))
        schema = {"old_topic": int, "old_name": str, "topic": int, "name": str}
        filename = f"ids.{self.command_input.output_options.suffix}"
        self.extra_tables[filename] = pl.DataFrame(rows, schema, orient="row")
        return filename

    def commit(self, progress: Progress) -> None:
        """Write the model and all its results. An error writes nothing."""
        from topicmix.io.writers import write_table

        self.directory.check_replaceable(list(self.extra_tables), self.command_input.files)
        protected_paths = self.saved.manifest.protected_paths if self.saved.manifest else []
        manifest = build_manifest(self.command_input, self.saved.model, protected_paths)
        with self.directory.stage_results(manifest) as staging_directory:
            progress("Writing", 0)
            self.saved.model.save(staging_directory / MODEL_FILENAME)
            write_results(self.command_input, self.analysis, staging_directory)
            for name, table in self.extra_tables.items():
                write_table(table, staging_directory / name)


@contextmanager
def open_edit_session(
    path: Path, out: Path | None, reading: ReadingOptions, output: OutputOptions, run: RunOptions
) -> Iterator[EditSession]:
    """Load the model at `path`, holding the lock of `out` or else of the model's directory."""
    if out is None and path.is_file() and path.name != MODEL_FILENAME:
        raise InputError(f"{path} has no results directory. Pass one with -o.")
    model_directory = ResultsDirectory.from_model_path(path)
    directory = ResultsDirectory(out or model_directory.path, permissions_from=model_directory)
    with directory.lock_for_writing():
        saved = SavedModel.open(path, run)  # inside the lock, so that no concurrent edit is lost
        if saved.file.resolve() == (directory.path / MODEL_FILENAME).resolve():
            directory.is_model_replaceable = True
        yield EditSession(saved, directory, reading, output)
