"""Every feature through Python and through the command line, on generated text of several sizes.

THREADS=2 python benchmarks/interfaces.py DIRECTORY [DOCUMENTS...] [--only WORD...] [--models]
    [--through python|command]

The inputs are written to DIRECTORY once, and reused. --only keeps the features with one of the
words in their names, and --models adds each model's fit. A command's time includes starting Python,
reading, and writing every result. A reader's command is `transform`. The rows of readers give their
maximum number of documents. A large corpus uses different kernels, so after a change to the
kernels, run it once with --only plain.
"""

import argparse
import copy
import logging
import shutil
import sys
from functools import cached_property, partial
from pathlib import Path

from common import THREADS, measure_process, print_row, time_call  # isort: skip

import polars as pl
import prose

import topicmix

INTERFACES = "python", "command"
WARM_UP_DOCUMENTS = 300
SMALL_CORPUS_DOCUMENTS, SMALL_CORPUS_TOPICS, N_TOPICS = 1000, 10, 30


class Corpus:
    """The inputs of one size, and the plain fit that the later steps start from."""

    def __init__(self, directory, n_docs):
        self.directory, self.n_docs = Path(directory, str(n_docs)), n_docs
        self.directory.mkdir(parents=True, exist_ok=True)
        self.n_topics = SMALL_CORPUS_TOPICS if n_docs < SMALL_CORPUS_DOCUMENTS else N_TOPICS
        self.output_directory = self.directory / "out"
        self._fit_directory = self.directory / "fit"
        shutil.rmtree(self._fit_directory, ignore_errors=True)

    def get_path(self, generate=prose.generate_plain, n_docs=None):
        """Return the path of an input, which is generated on first use."""
        name = generate.__name__.removeprefix("generate_")
        if not (path := self.directory / f"{name}.parquet").exists():
            prose.build_table(generate(n_docs or self.n_docs)).write_parquet(path)
        return path

    def read_texts(self, generate=prose.generate_plain, n_docs=None):
        return pl.read_parquet(self.get_path(generate, n_docs))["text"]

    def make_model(self, n_topics=None, **settings):
        return topicmix.TopicModel(n_topics or self.n_topics, n_jobs=THREADS, **settings)

    def make_fit_command(self, generate, *options):
        return (
            "fit",
            self.get_path(generate),
            "-k",
            self.n_topics,
            *options,
            "-o",
            self.output_directory,
        )

    @cached_property
    def results_directory(self):
        if not self._fit_directory.exists():
            time_command(self.make_fit_command(prose.generate_plain)[:-1], self._fit_directory)
        return self._fit_directory

    def load_model(self):
        return topicmix.load(self.results_directory, n_jobs=THREADS)

    @cached_property
    def _analysis(self):
        return topicmix.Analysis(
            self.load_model(), topicmix.scan(self.get_path(), keep=["group", "date"])
        )

    def copy_analysis(self):
        """Return a copy, so that no feature benefits from another's cached results."""
        return copy.copy(self._analysis)


def time_command(command, *arguments):
    jobs = () if command[0] == "topics" else ("--jobs", THREADS)
    return measure_process("-m", "topicmix", *command, *arguments, *jobs)[0]


# Each `prepare_` function returns a callable and a command. The preparation is not timed.


def prepare_fit(corpus, generate=prose.generate_plain, options=(), **settings):
    fit = partial(corpus.make_model(**settings).fit, corpus.read_texts(generate))
    return fit, corpus.make_fit_command(generate, *options)


def prepare_read(corpus, format):
    name, write, max_docs = prose.FORMATS[format]
    if not (path := corpus.directory / name).exists():
        write(pl.read_parquet(corpus.get_path()).head(max_docs), path)
    command = (
        "transform",
        corpus.results_directory,
        path,
        "--top",
        1,
        "-o",
        corpus.output_directory / "new.csv",
    )
    return partial(topicmix.read, path), command


def prepare_lemmas(corpus):
    vectorizer = topicmix.Vectorizer(lemmatize=True)
    return prepare_fit(corpus, prose.generate_bilingual, ["--lemmas"], vectorizer=vectorizer)


def prepare_categories(corpus):
    seeds = {
        f"Category {i}": text for i, text in enumerate(corpus.read_texts(prose.generate_short)[:3])
    }
    options = [part for pair in seeds.items() for part in ("--describe", "=".join(pair))]
    return prepare_fit(corpus, prose.generate_short, options, seeds=seeds)


def prepare_auto_fit(corpus):
    fit = partial(corpus.make_model("auto").fit, corpus.read_texts())
    return fit, ("fit", corpus.get_path(), "-o", corpus.output_directory)


def prepare_assign(corpus):
    command = (
        "transform",
        corpus.results_directory,
        corpus.get_path(),
        "-o",
        corpus.output_directory / "new.csv",
    )
    return partial(corpus.load_model().assign, corpus.read_texts()), command


def prepare_themes(corpus):
    return partial(corpus.load_model().theme_table, 4), (
        "topics",
        corpus.results_directory,
        "--themes",
        4,
    )


def prepare_split_and_drop(corpus):
    model, texts = corpus.load_model(), corpus.read_texts()
    command = (
        "edit",
        corpus.results_directory,
        "--split",
        0,
        "--drop",
        1,
        "-o",
        corpus.output_directory,
    )
    return lambda: model.split(0, texts).drop(1), command


def prepare_update(corpus):
    """The batch is a tenth of the corpus."""
    batch = prose.generate_new_subject, max(corpus.n_docs // 10, 100)
    command = (
        "update",
        corpus.results_directory,
        corpus.get_path(*batch),
        "-o",
        corpus.output_directory,
    )
    return partial(corpus.load_model().partial_fit, corpus.read_texts(*batch)), command


def prepare_names(corpus):
    """Time the phrase extraction of a fit. `topicmix name` is omitted: it would time a server."""
    from topicmix.pipeline.fit import add_topic_phrases

    analysis = corpus.copy_analysis()
    arguments = analysis.model.fitted_, analysis.data.documents, analysis.partitioned_inference
    return partial(add_topic_phrases, *arguments), None


def prepare_effects(corpus):
    formula = "~ C(group) + bs(date, df=4)"
    return partial(corpus.copy_analysis().effects, formula), (
        "effects",
        corpus.results_directory,
        "-f",
        formula,
    )


def prepare_wording(corpus):
    command = "wording", corpus.results_directory, "--topic", 0, "--group", "group", "--between", 0
    return partial(corpus.copy_analysis().wording, 0, "group", "0"), command


def prepare_cooccurrence(corpus):
    return corpus.copy_analysis().cooccurrence, ("cooccurrence", corpus.results_directory)


FEATURES = {
    "Plain fit": prepare_fit,
    "Cleaning mail": partial(prepare_fit, generate=prose.generate_mail),
    "Two languages, with lemmas": prepare_lemmas,
    "Short texts": partial(prepare_fit, generate=prose.generate_short),
    "Described categories": prepare_categories,
    "No number of topics": prepare_auto_fit,
    "Assign": prepare_assign,
    "Themes": prepare_themes,
    "Split and drop": prepare_split_and_drop,
    "Update with a new subject": prepare_update,
    "Names": prepare_names,
    "Effects": prepare_effects,
    "Wording": prepare_wording,
    "Cooccurrence": prepare_cooccurrence,
} | {
    f"Reading {format}, up to {max_docs:,}": partial(prepare_read, format=format)
    for format, (_, _, max_docs) in prose.FORMATS.items()
}
MODELS = {
    f"Model {name}": partial(prepare_fit, options=["--model", name], model=name)
    for name in ("combinatorial", "sam", "vmf")
}


def time_features(corpus, features, interfaces):
    for name, prepare in features.items():
        function, command = prepare(corpus)
        seconds = [time_call(function)[1]] if "python" in interfaces else []
        seconds += [time_command(command)] if "command" in interfaces and command else []
        shutil.rmtree(corpus.output_directory, ignore_errors=True)
        cell = ", ".join(f"{value:.2f}" for value in seconds)
        print(f"{corpus.n_docs:,}: {name}: {cell}", file=sys.stderr)
        yield cell


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directory", metavar="DIRECTORY")
    parser.add_argument("sizes", nargs="*", type=int, default=[200, 20_000, 10**6])
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--models", action="store_true")
    arguments = parser.parse_args()
    features = {
        name: feature
        for name, feature in (FEATURES | MODELS if arguments.models else FEATURES).items()
        if any(word.lower() in name.lower() for word in arguments.only)
    }
    logging.getLogger("topicmix").setLevel(logging.ERROR)
    list(
        time_features(Corpus(arguments.directory, WARM_UP_DOCUMENTS), features, ["python"])
    )  # compiles
    columns = [
        list(time_features(Corpus(arguments.directory, size), features, arguments.through))
        for size in arguments.sizes
    ]
    print_row(
        f"Seconds: {', '.join(arguments.through)}", *(f"{size:,}" for size in arguments.sizes)
    )
    for cells in zip(features, *columns, strict=True):
        print_row(*cells)


if __name__ == "__main__":
    main()
