"""The command `report`."""

from pathlib import Path
from typing import Annotated

from topicmix.cli.console import print_excerpt_notice, print_status, show_progress
from topicmix.cli.edit import save_edits
from topicmix.cli.options import ModelArgument, expand_option_groups, out_option
from topicmix.errors import InputError
from topicmix.io.manifest import MODEL_FILENAME, REPORT_FILENAME
from topicmix.results.directory import ResultsDirectory
from topicmix.results.edit_session import open_edit_session
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel
from topicmix.results.writer import write_html_report, write_pyldavis_data


@expand_option_groups
def report(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    output: OutputOptions,
    out: Annotated[
        Path | None,
        out_option(
            help="An .html file, a .json file for pyLDAvis, or a directory for the report and "
            "all the tables. By default, report.html beside the model."
        ),
    ] = None,
) -> None:
    """Write the HTML report, alone or with the tables, or the data for pyLDAvis."""
    directory = ResultsDirectory.from_model_path(model)
    default_path = directory.path / REPORT_FILENAME
    if out is None or (out.resolve() == default_path.resolve() and directory.read_manifest()):
        with directory.lock_for_writing():
            _replace_report(SavedModel.open(model, run), reading, output)
        print_status(f"Wrote {out or default_path}")
    elif out.suffix.lower() in (".html", ".htm", ".json"):
        _write_report_file(SavedModel.open(model, run, out), reading, output, out)
        print_status(f"Wrote {out}")
    elif out.is_dir() or not out.suffix:
        if reading.inputs and out.resolve() == directory.path.resolve():
            raise InputError(
                f"-o {out} holds MODEL's results, which would be lost. Pass another -o."
            )
        with open_edit_session(model, out, reading, output, run) as session:
            options = session.command_input.output_options
            save_edits(session)  # With no edits, this writes the same model.
        print_excerpt_notice(options)
    else:
        raise InputError(f"-o must end in .html or .json, or be a directory, got {out}.")


def _replace_report(saved: SavedModel, reading: ReadingOptions, output: OutputOptions) -> None:
    if saved.manifest and saved.file.name != MODEL_FILENAME:
        raise InputError(
            f"The report in {saved.directory.path} belongs to another model than "
            f"{saved.file.name}. Pass an output file with -o."
        )
    command_input = saved.read_input(reading, output)
    with show_progress() as progress:
        saved.replace_report(command_input, progress)
    print_excerpt_notice(command_input.output_options)


def _write_report_file(
    saved: SavedModel, reading: ReadingOptions, output: OutputOptions, path: Path
) -> None:
    command_input = saved.read_input(reading, output)
    with show_progress("Writing"):
        analysis = command_input.create_analysis(saved.model)
        if path.suffix.lower() == ".json":
            write_pyldavis_data(analysis, path)
        else:
            write_html_report(command_input, analysis, path)
            print_excerpt_notice(command_input.output_options)
