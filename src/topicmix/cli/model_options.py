"""The options that configure a new model, including its seed topics."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from topicmix.errors import InputError
from topicmix.results.options import RunOptions

if TYPE_CHECKING:
    from topicmix.pipeline.model import TopicModel


_model_option = partial(Option, rich_help_panel="Model")
_word_option = partial(Option, rich_help_panel="Words")


@dataclass
class ModelOptions:
    """The options that configure a new model and its vocabulary."""

    model: Annotated[
        str | None,
        _model_option(help="auto (the default), lda, combinatorial, sam, vmf or embedding."),
    ] = None
    weighting: Annotated[str, _model_option(help="tfidf or tf, for sam and vmf.")] = "tfidf"
    encoder: Annotated[
        str | None,
        _model_option(
            help="For embedding: a Hugging Face name, a directory, static, english or multilingual."
        ),
    ] = None
    passages: Annotated[
        int | None, _model_option(help="Model long texts as passages of this many words.")
    ] = None
    seed_words: Annotated[
        list[str] | None,
        _model_option(help="NAME=WORD,WORD: a named topic to steer towards. Repeat it for more."),
    ] = None
    describe: Annotated[
        list[str] | None,
        _model_option(
            help="NAME=SENTENCE: a named topic and what its texts say. Repeat it for more."
        ),
    ] = None
    categories: Annotated[
        Path | None,
        _model_option(
            help="A table with the columns name and description, or lines of NAME: SENTENCE."
        ),
    ] = None
    seed: Annotated[int, _model_option(help="The same seed gives the same result.")] = 0
    clean: Annotated[
        bool,
        _word_option(help="Take out mail headers, quotes, signatures, markup and boilerplate."),
    ] = True
    language: Annotated[
        str, _word_option(help="One or more codes, such as de or en,de, for stop words and stems.")
    ] = "auto"
    stop_words: Annotated[
        Path | None,
        _word_option(help="A file of further words or phrases to leave out, one on each line."),
    ] = None
    keep_stop_words: Annotated[
        bool, _word_option("--keep-stop-words", help="Do not use the languages' lists.")
    ] = False
    stem: Annotated[bool, _word_option("--stem", help="Count the forms of a word together.")] = (
        False
    )
    lemmas: Annotated[
        bool, _word_option("--lemmas", help="Count each word under its dictionary form.")
    ] = False
    phrases: Annotated[bool, _word_option("--phrases", help='Learn pairs such as "new york".')] = (
        False
    )
    extra_phrases: Annotated[
        Path | None, _word_option(help="A file of phrases to count as words, one on each line.")
    ] = None
    token_pattern: Annotated[
        str | None, _word_option(help="A regular expression that matches tokens.")
    ] = None
    min_df: Annotated[
        int | None, _word_option(help="Keep words that are in at least this many documents.")
    ] = None
    max_df: Annotated[
        float | None, _word_option(help="Keep words that are in at most this share of them.")
    ] = None
    max_words: Annotated[int, _word_option(help="The largest vocabulary.")] = 100_000

    def build_model(
        self, n_topics: int | str, run: RunOptions, has_embeddings: bool = False
    ) -> "TopicModel":
        """Build an unfitted model, and validate its settings before any document is read.

        `has_embeddings` (the user passed `--embeddings`) changes the default model.
        """
        from topicmix.io.encoding import read_text
        from topicmix.pipeline.model import TopicModel, get_settings
        from topicmix.pipeline.registry import AUTO_MODEL
        from topicmix.text.stop_words import parse_phrases, parse_stop_words
        from topicmix.text.vectorizer import Vectorizer

        stop_words = parse_stop_words(read_text(self.stop_words)) if self.stop_words else ()
        phrases = parse_phrases(read_text(self.extra_phrases)) if self.extra_phrases else ()
        vectorizer = Vectorizer(
            clean=self.clean,
            language=self.language,
            stop_words=None if self.keep_stop_words else "auto",
            extra_stop_words=stop_words,
            min_df="auto" if self.min_df is None else self.min_df,
            max_df="auto" if self.max_df is None else self.max_df,
            max_words=self.max_words,
            stem=self.stem,
            lemmatize=self.lemmas,
            phrases=self.phrases,
            extra_phrases=phrases,
            tokenizer=self.token_pattern,
        )
        model = TopicModel(
            n_topics,
            model=self.model or AUTO_MODEL,
            seeds=_parse_seeds(self.seed_words or [], self.describe or [], self.categories) or None,
            vectorizer=vectorizer,
            passage_words=self.passages,
            weighting=self.weighting,
            encoder=self.encoder,
            random_state=self.seed,
            **run.model_kwargs,
        )
        get_settings(model).resolve_auto_model(None, has_embeddings).validate()
        return model

    @property
    def files(self) -> list[Path]:
        """The files that these options read, which no result may replace."""
        return [path for path in (self.stop_words, self.extra_phrases, self.categories) if path]


def _parse_seeds(
    word_lists: list[str], descriptions: list[str], categories_path: Path | None
) -> dict[str, str | list[str]]:
    """Build the `seeds` of `TopicModel` from `--seed-words`, `--describe` and `--categories`."""
    words_by_name: dict[str, list[str]] = {}
    for argument in word_lists:
        name, _, word_list = argument.partition("=")
        words = [word.strip() for word in word_list.split(",") if word.strip()]
        if not words:
            raise InputError(f"--seed-words must be NAME=WORD,WORD, got {argument!r:.80}.")
        words_by_name.setdefault(name.strip(), []).extend(words)

    seeds: dict[str, str | list[str]] = dict(words_by_name)
    categories = [_split_category(argument, "=") for argument in descriptions]
    if categories_path:
        categories += _read_categories(categories_path)
    for name, description in categories:
        if name in seeds:
            raise InputError(f"The category {name!r:.80} is defined twice.")
        seeds[name] = description or name
    return seeds


def _split_category(text: str, separator: str) -> tuple[str, str]:
    name, _, description = text.partition(separator)
    return name.strip(), description.strip()


def _read_categories(path: Path) -> list[tuple[str, str]]:
    from topicmix.io.dataset import read
    from topicmix.io.encoding import read_text

    if path.suffix.lower() in ("", ".txt"):
        categories = [_split_category(line, ":") for line in read_text(path).splitlines()]
    else:
        table = read(path, text="description", keep="name", header=True)
        names = table.columns.to_series().fill_null("")
        pairs = zip(names, table.documents, strict=True)  # type: ignore[arg-type]
        categories = [(name.strip(), description.strip()) for name, description in pairs]
    categories = [category for category in categories if any(category)]
    if not categories:
        raise InputError(f"--categories {path} has no category.")
    return categories
