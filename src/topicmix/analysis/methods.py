"""`methods.md`: a paragraph for a paper, the works to cite, and the commands that were run."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.inference import Coverage
from topicmix.pipeline.registry import Citation
from topicmix.pipeline.selection import get_recommended_n_topics
from topicmix.text.vectorizer import Vectorizer, get_vocabulary
from topicmix.version import __version__

_CR2_CITATION = Citation(
    "the CR2 variance",
    "Bell and McCaffrey, 2002",
    "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. *Survey Methodology*, 28, 169–181.",
)
_COMMANDS_HEADING = "## To reproduce these results"
_EFFECTS_PARAGRAPH = (
    "The `effects` commands regress an unbiased linear estimate of each topic's proportion on the "
    "terms of their formula, by least squares. Standard errors are HC2, or CR2 where there are "
    "clusters, and treat the topics as fixed. The q-values are Benjamini and Hochberg's."
)


def build_methods_page(
    model: FittedModel,
    coverage: Coverage,
    is_count_input: bool,
    group_columns: Sequence[str],
    cluster: str | None,
    commands: Sequence[str],
) -> str:
    """Return the Markdown of `methods.md`. User input is escaped in code spans.

    `group_columns` and `cluster` name the columns by which shares were compared.
    """
    sentences = [
        *_describe_documents(model, coverage),
        *_describe_preprocessing(model.vectorizer, is_count_input),
        *_describe_model(model),
        *_describe_shares(group_columns, cluster),
    ]
    paper = model.settings.spec.citation
    citations = [paper] if paper else []
    if group_columns and cluster:
        citations.append(_CR2_CITATION)
    parts = ["# Methods", " ".join(sentences)]
    if citations:
        references = sorted(f"- {citation.reference}" for citation in citations)
        parts += ["## References", "\n".join(references)]
    return replace_commands_section("\n\n".join(parts), commands)


def replace_commands_section(page: str, commands: Sequence[str]) -> str:
    """Return `page` with its section of commands replaced or appended."""
    parts = [page.partition(f"\n\n{_COMMANDS_HEADING}\n")[0], _COMMANDS_HEADING]
    if any(line.startswith("topicmix effects ") for line in commands):
        parts.append(_EFFECTS_PARAGRAPH)
    lines = "\n".join(commands)
    fence = _make_backtick_fence(lines, 3)
    parts.append(f"{fence}sh\n{lines}\n{fence}")
    if not commands or not re.match("topicmix (fit|demo)", commands[0]):
        parts.append("The model was first fitted by a command or a program that is not on record.")
    return "\n\n".join(parts) + "\n"


def _describe_documents(model: FittedModel, coverage: Coverage) -> list[str]:
    sentences = [f"We analysed {coverage.n_documents:,} documents with topicmix {__version__}."]
    if coverage.n_empty:
        sentences.append(f"Of these, {coverage.n_empty:,} had no usable word and were left out.")
    sentences.append(f"They had {coverage.n_tokens:,.0f} tokens of the model's vocabulary.")
    if model.n_documents != coverage.n_nonempty:
        sentences.append(f"The model had learned from {model.n_documents:,} documents in all.")
    if model.settings.passage_words:
        sentences.append(
            f"Texts were modelled as passages of about {model.settings.passage_words:,} words, "
            "and each text's proportions are the mean of its passages', weighted by their tokens."
        )
    return sentences


def _describe_preprocessing(vectorizer: Vectorizer, is_count_input: bool) -> list[str]:
    if is_count_input:
        return ["The documents were given as counts of words."]
    sentences = []
    if get_vocabulary(vectorizer).cleaner is not None:
        sentences.append(
            "Texts were first cleaned of mail headers, quoted replies, signatures, markup, "
            "handles, links and boilerplate, where they had any."
        )
    rule = f"the rules of their language ({', '.join(map(_format_code, vectorizer.languages_))})"
    if isinstance(vectorizer.tokenizer, str):
        rule = f"the pattern {_format_code(vectorizer.tokenizer)}"
    elif vectorizer.tokenizer is not None:
        rule = "our own rules"
    sentences.append(f"Texts were lower-cased and split into words by {rule}.")
    if n_stop_words := len(vectorizer.stop_words_):
        n_custom = len(list(vectorizer.extra_stop_words))
        custom_clause = f", with {n_custom:,} entries of our own" if n_custom else ""
        sentences.append(f"We removed a list of {n_stop_words:,} stop words{custom_clause}.")
    if vectorizer.stem:
        sentences.append("Words were reduced to their Snowball stems.")
    if vectorizer.lemmatize:
        sentences.append("Words were reduced to their lemmas, by simplemma.")
    if custom_phrases := list(vectorizer.extra_phrases):
        sentences.append(f"Phrases that we listed ({len(custom_phrases):,}) counted as one word.")
    if vectorizer.phrases:
        n_pairs = len(vectorizer.phrase_keys_)
        sentences.append(f"Frequent pairs of words ({n_pairs:,}) were counted as one word.")
    return sentences


def _describe_model(model: FittedModel) -> list[str]:
    settings, document_frequencies = model.settings, model.frequencies.to_counts()
    units = "passages" if settings.passage_words else "documents"
    sentences = [
        f"The vocabulary had {len(document_frequencies):,} words, each of which occurred in "
        f"{document_frequencies.min():,.0f} to {document_frequencies.max():,.0f} {units}."
    ]
    name = f"the model {_format_code(settings.model)}"
    if paper := settings.spec.citation:
        name = f"{paper.method} ({paper.author_year})"
    seed = f", with the seed {settings.random_state}" if type(settings.random_state) is int else ""
    sentences.append(f"We fitted {name} to {_describe_features(model)}{seed}.")
    if model.model_reason:
        sentences.append(f"The software chose this model because {model.model_reason}.")
    if settings.options:
        options = [_format_code(f"{key}={value}") for key, value in settings.options.items()]
        sentences.append(f"Its options were {', '.join(options)}.")

    if model.selection is None:
        sentences.append("We set the number of topics ourselves.")
    else:
        topic_numbers = model.selection["topics"]
        sentences.append(
            f"The number of topics was chosen by a search on held-out documents, which compared "
            f"{len(topic_numbers):,} numbers from {topic_numbers[0]:,} to {topic_numbers[-1]:,}."
        )
    if settings.seeds:
        seeded_topics = ", ".join(map(_format_code, settings.seeds))
        sentences.append(f"Seeds steered the topics {seeded_topics}.")
    return [*sentences, _describe_number_of_topics(model)]


def _describe_number_of_topics(model: FittedModel) -> str:
    n_topics, n_components = len(model.topics), model.estimator.n_components
    # Splits and updates add components, so `n_components` may not be the fitted number.
    n_fitted = model.settings.n_topics
    if model.selection is not None:
        n_fitted = get_recommended_n_topics(model.selection)
    if isinstance(n_fitted, str) or n_fitted == n_topics == n_components:
        return f"There were {n_topics:,} topics."
    cause = "our edits" if model.changes is None else "our updates and any edits"
    return f"There were {n_fitted:,} topics, and {n_topics:,} after {cause}."


def _describe_features(model: FittedModel) -> str:
    if model.estimator.models_counts:
        return "the word counts"
    if model.featurizer.columns_are_words:
        return "tf-idf vectors" if model.settings.weighting == "tfidf" else "word frequencies"
    encoder = getattr(model.featurizer, "encoder", None)
    origin = "our own embeddings of the texts"
    if encoder is not None and isinstance(encoder.source, str):
        source = PurePath(encoder.source)
        encoder_name = source.name if source.is_absolute() else encoder.source
        origin = f"the texts' embeddings by the encoder {_format_code(encoder_name)}"
        if encoder_name == "static":
            origin = "the texts' static WordLlama embeddings"
    return f"{origin}, smoothed over neighbouring texts"


def _describe_shares(group_columns: Sequence[str], cluster: str | None) -> list[str]:
    sentences = ["A topic's share is the mean of its proportions in the documents."]
    if group_columns:
        columns = " and ".join(map(_format_code, group_columns))
        sentences.append(
            f"Shares by {columns} are means of an unbiased linear estimate of each document's "
            "proportions from its words, centred on the overall share, and limited to the range of "
            "the proportions in each group."
        )
        independent = "documents as independent"
        if cluster:
            independent = (
                f"the values of {_format_code(cluster)} as independent, by {_CR2_CITATION.method} "
                f"with Satterthwaite's degrees of freedom ({_CR2_CITATION.author_year})"
            )
        sentences.append(f"Their 95% intervals treat the topics as fixed, and {independent}.")
    return sentences


def _format_code(value: object) -> str:
    """Format `value` as a Markdown code span that its content cannot close."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)).split())
    fence = _make_backtick_fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _make_backtick_fence(text: str, min_length: int) -> str:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest_run + 1, min_length)
