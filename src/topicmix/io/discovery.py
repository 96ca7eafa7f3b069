"""Input discovery: which files the arguments refer to, their formats, and which are skipped."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

from topicmix.errors import InputError
from topicmix.io.columns import (
    ReadSettings,
    TextTable,
    count_prose_words,
    format_names,
    is_text_name,
    normalize_name,
)
from topicmix.io.formats import detect_format_by_content, detect_format_by_name
from topicmix.io.locations import Location
from topicmix.io.manifest import (
    CHECKPOINT_FILENAME,
    MANIFEST_FILENAME,
    has_topicmix_signature,
    parse_manifest,
)
from topicmix.io.readers.base import (
    DocumentFormat,
    EmptyFileError,
    Format,
    NoTextError,
    TableFormat,
    UnsupportedFormat,
)
from topicmix.io.readers.documents import RTF, WORD
from topicmix.io.readers.news import parse_news_export
from topicmix.io.readers.plain_text import DOCUMENT, LINES, has_plain_text_suffix
from topicmix.io.readers.transcripts import TRANSCRIPT, is_transcript
from topicmix.io.sources import Source, find_sources
from topicmix.io.text_columns import count_words_by_column, find_text_columns_by_name

PathName = str | PathLike[str]
_FormatType = TypeVar("_FormatType", bound=Format)

_FILE_OVERHEAD_BYTES = 2000  # added to each file's size, so that many short files count
_MAX_ASSUMED_BYTES = 10_000  # of text in a file with images and fonts: a few pages
_MAX_DOCUMENTS_PER_TABLE = 10  # With more, the tables are taken to describe the documents.

_MIN_TRANSCRIPT_SHARE = 0.2  # Fewer are dialogues among articles, and stay whole as those do.
_MAX_SAMPLED_DOCUMENTS = 30  # searched for a transcript, before all are

_SAMPLE_BYTES = 2**20  # read from each table to find its columns
_MIN_SENTENCE_BYTES = 30  # Shorter cells are names and labels.
_MIN_WORD_COUNT_RATIO = 5  # of the main table to an auxiliary file


class InputFile(NamedTuple):
    """A source and its format."""

    source: Source
    format: Format


def discover_files(
    inputs: Sequence[PathName], format: Format | None, settings: ReadSettings
) -> tuple[list[InputFile], list[str]]:
    """Return the files to read, in order, and notes on the skipped ones.

    `inputs` are files, directories, glob patterns, zip archives or "-". `format=None` detects it.
    """
    if not inputs:
        raise InputError("No input was given. Name at least one file or directory to read.")
    files: list[InputFile] = []
    notes = []
    for path in inputs:
        sources, is_directory = find_sources(path)
        if is_directory or Location.from_argument(path).pattern:
            sources, excluded = _exclude_result_files(sources)
            if excluded:
                notes.append(f"{path}: results of topicmix not read: {format_names(excluded, 5)}")
            if not sources and not is_directory:
                raise InputError(f"{path} matches only results of topicmix.")
        if is_directory:
            selected, skip_notes = _select_directory_files(str(path), sources, format, settings)
            files += selected
            notes += skip_notes
        else:
            files += [InputFile(s, format or _detect_format(s, settings)) for s in sources]
    if not format:
        files = _resolve_single_text_file(_convert_outliers_to_documents(files), settings)
        files = files if settings.legacy_detection else _resolve_transcripts(files, settings)
    if unsupported := filter_files(files, UnsupportedFormat):
        source, unsupported_format = unsupported[0]
        raise unsupported_format.make_error(source)
    return files, notes


def filter_files(
    files: list[InputFile], format_type: type[_FormatType]
) -> list[tuple[Source, _FormatType]]:
    """Return the files whose format is an instance of `format_type`."""
    return [(source, format) for source, format in files if isinstance(format, format_type)]


def _convert_outliers_to_documents(files: list[InputFile]) -> list[InputFile]:
    """Among many documents, treat a few files detected as chats or tables as documents too."""
    n_documents = len(filter_files(files, DocumentFormat))
    detected_by_content = [file for file in files if not detect_format_by_name(file.source)]
    unsupported = filter_files(detected_by_content, UnsupportedFormat)
    tables = filter_files(detected_by_content, TableFormat)
    outliers: set[Source] = set()
    if len(unsupported) <= n_documents:
        outliers.update(source for source, _ in unsupported)
    if _has_few_tables(len(tables), n_documents):
        outliers.update(source for source, _ in tables)
    return [InputFile(file.source, DOCUMENT) if file.source in outliers else file for file in files]


def _resolve_transcripts(files: list[InputFile], settings: ReadSettings) -> list[InputFile]:
    """Detect transcripts in Word and Markdown files. A few among many documents are documents."""

    def has_turns(file: tuple[Source, DocumentFormat]) -> bool:
        try:
            text = file[1].read(file[0], settings).text
        except NoTextError:
            return False
        return is_transcript(text) and parse_news_export(text) is None

    documents = filter_files(files, DocumentFormat)
    candidates = [file for file in documents if detect_format_by_name(file[0]) in (WORD, DOCUMENT)]
    transcripts = {source for source, format in documents if format is TRANSCRIPT}
    if any(map(has_turns, candidates[:: 1 + len(candidates) // _MAX_SAMPLED_DOCUMENTS])):
        transcripts.update(source for source, _ in filter(has_turns, candidates))
    are_outliers = len(transcripts) < _MIN_TRANSCRIPT_SHARE * len(documents)

    def resolve_format(source: Source) -> Format:
        return (detect_format_by_name(source) or DOCUMENT) if are_outliers else TRANSCRIPT

    return [InputFile(s, resolve_format(s) if s in transcripts else format) for s, format in files]


def _detect_format(source: Source, settings: ReadSettings) -> Format:
    format = detect_format_by_name(source)
    return format or detect_format_by_content(source, settings, is_only_file=False)


def _resolve_single_text_file(files: list[InputFile], settings: ReadSettings) -> list[InputFile]:
    """If a plain text file is the only document, detect its format again as a file of many."""
    indices = [index for index, file in enumerate(files) if isinstance(file.format, DocumentFormat)]
    if len(indices) == 1 and not detect_format_by_name(source := files[indices[0]].source):
        format = detect_format_by_content(source, settings, is_only_file=True)
        files[indices[0]] = InputFile(source, format)
    return files


def _exclude_result_files(sources: list[Source]) -> tuple[list[Source], list[str]]:
    """Return the sources that topicmix did not write, and the names of those that it did."""
    sources_by_path = {source.path: source for source in sources}
    # Two levels, because a table of results may be a directory of part files.
    directories = {directory for path in sources_by_path for directory in path.parents[:2]}
    result_paths: set[PurePath] = set()
    for directory in directories:
        manifest_path = directory / MANIFEST_FILENAME
        if manifest_path in sources_by_path:
            data = sources_by_path[manifest_path].read()
        elif isinstance(manifest_path, Path) and manifest_path.is_file():  # not matched by a glob
            data = manifest_path.read_bytes()
        else:
            continue
        with suppress(InputError):  # A corrupt manifest must not prevent reading the documents.
            if manifest := parse_manifest(data, Path(directory)):
                result_paths.add(manifest_path)
                result_paths.update(directory / name for name in manifest.files)

    input_sources, excluded_names = [], []
    for source in sources:
        path = source.path
        is_in_manifest = path in result_paths or path.parent in result_paths
        is_known = is_in_manifest or path.name == CHECKPOINT_FILENAME
        if is_known or (isinstance(path, Path) and has_topicmix_signature(path)):
            excluded_names.append(source.name)
        else:
            input_sources.append(source)
    return input_sources, excluded_names


def _select_directory_files(
    directory_name: str, sources: list[Source], format: Format | None, settings: ReadSettings
) -> tuple[list[InputFile], list[str]]:
    """Select the files of a directory or archive, with notes on the skipped ones."""
    files = _select_documents_or_tables(sources, format, settings)
    if not files:
        for source in sources:
            if isinstance(named_format := detect_format_by_name(source), UnsupportedFormat):
                raise named_format.make_error(source)
        raise InputError(f"{directory_name} holds no text files or tables.")
    notes = []
    selected = {file.source for file in files}
    if skipped := [source.name for source in sources if source not in selected]:
        names = format_names(skipped, 5)
        notes.append(f"{directory_name}: {len(skipped):,} other files not read: {names}")
    if auxiliary_files := _find_auxiliary_files(filter_files(files, TableFormat), settings):
        names = format_names(source.name for source in auxiliary_files)
        notes.append(f"{directory_name}: side files without documents not read: {names}")
        selected.difference_update(auxiliary_files)
    return [file for file in files if file.source in selected], notes


def _select_documents_or_tables(
    sources: list[Source], format: Format | None, settings: ReadSettings
) -> list[InputFile]:
    """Select a directory's document files or its tables, whichever hold more text."""
    files = []
    for source in sources:
        named_format = detect_format_by_name(source)
        if settings.legacy_detection and named_format is RTF:
            continue
        is_recognized = named_format or has_plain_text_suffix(source)
        if is_recognized and not isinstance(named_format, UnsupportedFormat):
            files.append(InputFile(source, _detect_format(source, settings)))
    document_types = DocumentFormat, UnsupportedFormat
    documents = [file for file in files if isinstance(file.format, document_types)]
    tables = [file for file in files if not isinstance(file.format, document_types)]

    if format and format in (DOCUMENT, LINES):  # `format` overrides detection by content.
        sources = [s for s, _ in files if detect_format_by_name(s) in (None, DOCUMENT)]
        return [InputFile(source, format) for source in sources]
    if format:
        # Any document may be a transcript that was not detected.
        matching = [file for file in files if file.format is format and format is not TRANSCRIPT]
        same_kind = documents if isinstance(format, DocumentFormat) else tables
        return [InputFile(file.source, format) for file in matching or same_kind or documents]
    if not tables or _has_few_tables(len(tables), len(documents)):
        # Among this many documents, a text file is a document even if it looks like a table.
        named_tables = {file.source for file in tables if detect_format_by_name(file.source)}
        return [file for file in files if file.source not in named_tables]
    is_one_codebook = len(documents) == 1 and not _is_mostly_text(documents[0])
    if is_one_codebook or _estimate_text_bytes(documents) < _estimate_text_bytes(tables):
        return tables
    return documents


def _has_few_tables(n_tables: int, n_documents: int) -> bool:
    return n_documents > _MAX_DOCUMENTS_PER_TABLE * (n_tables + 1)


def _is_mostly_text(file: InputFile) -> bool:
    return not isinstance(file.format, DocumentFormat) or file.format.is_mostly_text


def _estimate_text_bytes(files: list[InputFile]) -> int:
    return _FILE_OVERHEAD_BYTES * len(files) + sum(
        file.source.size if _is_mostly_text(file) else min(file.source.size, _MAX_ASSUMED_BYTES)
        for file in files
    )


class _TableSample(NamedTuple):
    columns: frozenset[str]  # normalized names
    text_column: str  # the normalized name of the likeliest text column
    n_words: int  # in the sentences of `text_column`
    has_standard_name: bool  # whether `text_column` is a standard name for documents


def _find_auxiliary_files(
    files: Sequence[tuple[Source, TableFormat]], settings: ReadSettings
) -> list[Source]:
    """Find a directory's tables that hold no documents, such as a chat export's list of users.

    The main table has the most text, and is never returned. An auxiliary file is empty, or it lacks
    the main table's text column and most of its other columns, and has far less text, under no
    standard name. If `settings.text_columns` is set, lacking those columns is enough.
    """
    if len(files) < 2:
        return []
    samples = [_sample_table(source, format, settings) for source, format in files]
    requested = set(map(normalize_name, settings.text_columns))
    if not any(sample and requested <= sample.columns for sample in samples):
        requested = set()  # The names are saved options for other files, or are wrong.
    usable = [sample for sample in samples if sample and requested <= sample.columns]
    if not usable:  # All are empty, which their reader reports.
        return []
    word_counts: Counter[str] = Counter()
    for sample in usable:
        word_counts[sample.text_column] += sample.n_words
    main = max(usable, key=lambda s: (word_counts[s.text_column], s.has_standard_name, s.n_words))
    main_word_count = word_counts[main.text_column]

    def is_auxiliary(sample: _TableSample | None) -> bool:
        if sample is None:
            return True
        is_similar = 2 * len(sample.columns & main.columns) >= len(sample.columns | main.columns)
        if is_similar or (requested or {main.text_column}) <= sample.columns:
            return False
        is_minor = _MIN_WORD_COUNT_RATIO * word_counts[sample.text_column] <= main_word_count
        return bool(requested) or (is_minor and not sample.has_standard_name)

    pairs = zip(files, samples, strict=True)
    return [source for (source, _), sample in pairs if is_auxiliary(sample)]


def _sample_table(
    source: Source, format: TableFormat, settings: ReadSettings
) -> _TableSample | None:
    """Summarize the first chunk of a table. Return None for an empty file."""
    samples: list[_TableSample] = []

    def record_sample(table: TextTable) -> list[str]:
        names = named = find_text_columns_by_name(table)
        if not names:
            counts = count_words_by_column(table)
            names = sorted(counts, key=lambda n: (counts[n], is_text_name(n)))
        text_column, n_words = "", 0
        if names:
            text_column, cells = normalize_name(names[-1]), table.get_column(names[-1])
            n_words = count_prose_words(cells.filter(cells.str.len_bytes() >= _MIN_SENTENCE_BYTES))
        columns = frozenset(map(normalize_name, table.names))
        is_codebook_name = text_column == "description"
        has_standard_name = bool(named) or (is_text_name(text_column) and not is_codebook_name)
        samples.append(_TableSample(columns, text_column, n_words, has_standard_name))
        return names[-1:]

    source = source._replace(chunk_bytes=_SAMPLE_BYTES)
    settings = replace(settings, choose_columns=record_sample)
    try:
        first_table = next(iter(format.read(source, settings)))
    except EmptyFileError:
        return None
    if not samples:  # Only formats that can skip columns call `choose_columns`.
        record_sample(first_table)
    return samples[0]
