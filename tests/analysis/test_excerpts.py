import numpy as np
import polars as pl
import pytest
from samples import THEMES, make_themed_texts

from topicmix import Analysis, TopicModel, Vectorizer
from topicmix.analysis.excerpts import extract_leading_excerpts


def test_heading_is_separated_from_its_paragraph():
    texts = pl.Series(["Scales in R\n\nWe fit\nthem.", "Why scales?\n\nWe fit them."])
    assert extract_leading_excerpts(texts, 99) == [
        "Scales in R — We fit them.",
        "Why scales? We fit them.",
    ]


@pytest.mark.parametrize("passage_words", [None, 80])
def test_excerpt_of_a_long_text_is_the_passage_about_the_topic(passage_words):
    opening = "Fellow citizens, it is an honour. " * 20
    speeches = [f"{opening}{body}." for body in make_themed_texts(30, 150)]
    vectorizer = Vectorizer(clean=False)  # Cleaning would remove `opening` as boilerplate.
    model = TopicModel(4, passage_words=passage_words, vectorizer=vectorizer).fit(speeches)
    analysis = Analysis(model, speeches)
    theme_examples = analysis.examples(2).filter(~pl.col("name").str.contains("citizens"))
    for table in (theme_examples, analysis.similar(0, 2)):
        assert len(table) >= 2
        for row, excerpt in table.select("row", "excerpt").rows():
            assert excerpt.startswith("…")
            assert np.isin(excerpt.strip("….").split(), THEMES[row % 3]).mean() > 0.9
