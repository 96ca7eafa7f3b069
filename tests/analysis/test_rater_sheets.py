"""Rater sheets, answered from the planted themes."""

import polars as pl
import pytest
from samples import THEMES, make_themed_texts

from topicmix import Analysis, InputError, TopicModel, score_sheets

TEXTS = [*make_themed_texts(), "", "the"]


def test_sheets_are_scored():
    analysis = Analysis(TopicModel(3, model="lda").fit(TEXTS), TEXTS)
    words, documents = analysis.intrusion_sheet(), analysis.relevance_sheet(8)

    def find_theme(word):
        return next(i for i, words in enumerate(THEMES) if word in words)

    intruders = [
        min(row[1:7], key=lambda w: sum(find_theme(w) == find_theme(v) for v in row[1:7])).upper()
        for row in words.questions.rows()
    ]
    relevant_choices = [
        "a" if find_theme(row[1].split()[0]) == find_theme(row[2].split(",")[0]) else "b"
        for row in documents.questions.rows()
    ]
    answered_sheets = (
        words.questions.with_columns(answer=pl.Series([*intruders[:2], None])),
        documents.questions.with_columns(answer=pl.Series(relevant_choices)),
    )
    scores = score_sheets(pl.concat([words.key, documents.key]), *answered_sheets)
    assert (scores["answered"].sum(), scores["blank"].sum(), scores["accuracy"].min()) == (10, 1, 1)
    with pytest.raises(InputError, match="is not one of"):
        score_sheets(words.key, words.questions.with_columns(answer=pl.lit("nonsense")))


def test_agreement_and_relevance_sheet_separate_documents_of_a_dropped_topic():
    texts = make_themed_texts()
    model = TopicModel(3, model="lda", n_jobs=1).fit(texts)
    labels = model.assign(texts)["topic"]
    dropped_words = next(words for words in THEMES if model.topics(1)["words"][2] in words)
    analysis = Analysis(model.drop(2), texts)
    assert analysis.agreement(labels)["nmi"].item() == pytest.approx(1)
    questions = analysis.relevance_sheet(30).questions.rows()
    assert len(questions) == 30
    assert not any(row[1].split()[0] in dropped_words for row in questions)
