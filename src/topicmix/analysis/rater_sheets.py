"""Questions for human raters (Chang et al., 2009), and scoring their answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.io.columns import find_column, format_names, normalize_name
from topicmix.io.frames import Frame
from topicmix.topics.ranking import find_top_words

_N_TOP_WORDS = 5  # per question, as in the paper
_INTRUDER_QUANTILE = 0.25  # An intruder's weight is below this quantile of the candidates' weights.
_CHOICE_SEPARATOR = " | "
_INTRUSION_PREFIX, _RELEVANCE_PREFIX = "w", "d"  # of question ids


class Sheet(NamedTuple):
    """Questions for raters, and their answer key.

    Attributes
    ----------
    questions : Frame
        What the raters see, with an empty `answer` column to fill in.
    key : Frame
        For each `question`: its `topic`, the `correct` answer, and the `choices`.
    """

    questions: Frame
    key: Frame


class _KeyRow(NamedTuple):
    topic: int
    correct: str
    choices: list[str]


def build_intrusion_sheet(weights: Array, words: pl.Series, rng: np.random.Generator) -> Sheet:
    """Build a word-intrusion question for each topic that has at least five words.

    The intruder is another topic's top word with a low weight in this row of `weights`.
    """
    top_word_ids = find_top_words(np.where(weights > 0, weights, -np.inf), _N_TOP_WORDS)
    all_top_words = np.unique(np.concatenate(top_word_ids))
    questions, answers = [], []
    for topic in rng.permutation(len(top_word_ids)).tolist():
        candidates = np.setdiff1d(all_top_words, top_word_ids[topic])
        if len(candidates) == 0 or len(top_word_ids[topic]) < _N_TOP_WORDS:
            continue
        candidate_weights = weights[topic, candidates]
        threshold = np.quantile(candidate_weights, _INTRUDER_QUANTILE)
        intruder = int(rng.choice(candidates[candidate_weights <= threshold]))
        choices = words.gather(rng.permutation([*top_word_ids[topic], intruder])).to_list()
        questions.append({f"word_{i + 1}": word for i, word in enumerate(choices)})
        answers.append(_KeyRow(topic, words[intruder], choices))
    return _build_sheet(_INTRUSION_PREFIX, questions, answers)


def build_relevance_sheet(
    excerpts: Sequence[str], proportions: Array, topic_words: pl.Series, rng: np.random.Generator
) -> Sheet:
    """Ask, for each excerpt, to choose between its largest topic and one from the smaller half."""
    questions, answers = [], []
    for excerpt, row_proportions in zip(excerpts, proportions, strict=False):
        top_topic, *other_topics = np.argsort(-row_proportions, kind="stable").tolist()
        if not other_topics:  # The model has only one topic.
            break
        distractor = rng.choice(other_topics[len(other_topics) // 2 :])
        first, second = rng.permutation([top_topic, distractor]).tolist()
        questions.append({"excerpt": excerpt, "A": topic_words[first], "B": topic_words[second]})
        answers.append(_KeyRow(top_topic, "A" if first == top_topic else "B", ["A", "B"]))
    return _build_sheet(_RELEVANCE_PREFIX, questions, answers)


def score_sheets(key: pl.DataFrame, *sheets: pl.DataFrame) -> Frame:
    """Score the sheets that raters have filled in.

    An answer may be the choice itself in any case, its number, or its column's name, such as
    `word_3`.

    Parameters
    ----------
    key : polars.DataFrame
        The `key` of a sheet, or those of both kinds of sheet concatenated.
    *sheets : polars.DataFrame
        The `questions` of a sheet, with the `answer` column filled in. Give one for each rater.

    Returns
    -------
    Frame
        A row for each `task` and `topic`: the questions `answered`, those left `blank`, and the
        `accuracy` of the answers.

    Examples
    --------
    >>> import polars as pl
    >>> from topicmix import score_sheets
    >>> key = pl.DataFrame(
    ...     {"question": ["w1"], "topic": [0], "correct": ["oven"], "choices": ["sun | oven | sky"]}
    ... )
    >>> first = pl.DataFrame({"question": ["w1"], "answer": ["Oven"]})
    >>> second = pl.DataFrame({"question": ["w1"], "answer": ["3"]})
    >>> score_sheets(key, first, second).rows()
    [('word intrusion', 0, 2, 0, 0.5)]
    """
    check_polars_usable()
    key = _select_columns(key, ["question", "topic", "correct", "choices"], "The key")
    key_rows = {normalize_name(question): fields for question, *fields in key.iter_rows()}
    results = []
    for sheet in sheets:
        responses = _select_columns(sheet, ["question", "answer"], "The sheet")
        for label, raw_answer in responses.cast(pl.String).fill_null("").iter_rows():
            question = normalize_name(label)
            if question not in key_rows:
                raise InputError(f"The key has no question {question!r:.80}.")
            topic, correct, choices = key_rows[question]
            answer = _parse_answer(raw_answer, choices.split(_CHOICE_SEPARATOR), question)
            task = "word intrusion" if question.startswith(_INTRUSION_PREFIX) else "topic relevance"
            is_match = answer == normalize_name(correct) if answer else None
            results.append((task, int(topic), is_match))
    schema = {"task": pl.String, "topic": pl.Int64, "is_correct": pl.Boolean}
    table, is_correct = pl.DataFrame(results, schema, orient="row"), pl.col("is_correct")
    # The counts are signed, so that their differences do not wrap around.
    totals = table.group_by("task", "topic").agg(
        answered=is_correct.count().cast(pl.Int64),
        blank=is_correct.null_count().cast(pl.Int64),
        accuracy=is_correct.mean(),
    )
    return Frame(totals.sort("task", "topic"))


def _build_sheet(prefix: str, questions: list[dict[str, str]], answers: list[_KeyRow]) -> Sheet:
    if not questions:
        raise InputError("A rater sheet needs at least two topics with different top words.")
    ids = pl.Series("question", [f"{prefix}{i + 1}" for i in range(len(answers))])
    rows = [(row.topic, row.correct, _CHOICE_SEPARATOR.join(row.choices)) for row in answers]
    key = pl.DataFrame(rows, ["topic", "correct", "choices"], orient="row").insert_column(0, ids)
    question_table = pl.DataFrame(questions).insert_column(0, ids).with_columns(answer=None)
    return Sheet(Frame(question_table), Frame(key))


def _select_columns(table: pl.DataFrame, names: list[str], description: str) -> pl.DataFrame:
    """Select columns by name, ignoring case and spacing."""
    return table.select(find_column(table.columns, name, description) for name in names)


def _parse_answer(raw_answer: str, choices: list[str], question: str) -> str:
    """Return the normalized choice that `raw_answer` names or numbers, or "" if it is blank."""
    choices = [normalize_name(choice) for choice in choices]
    answer = normalize_name(raw_answer).removeprefix("word_")
    if not answer or answer in choices:
        return answer
    by_number = {str(number): choice for number, choice in enumerate(choices, 1)}
    if answer not in by_number:
        raise InputError(
            f"The answer {raw_answer!r:.80} to question {question} is not one of "
            f"{format_names(choices)}."
        )
    return by_number[answer]
