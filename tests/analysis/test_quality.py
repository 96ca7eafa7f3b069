import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from samples import MODELS, ThemeEncoder, make_themed_texts, make_topic_model

from topicmix import Analysis, TopicModel
from topicmix.analysis.quality import shuffle_entries

TEXTS = make_themed_texts(150)


@pytest.mark.parametrize("model_name", MODELS)
def test_planted_topics_score_above_the_shuffled_baseline(model_name):
    quality = Analysis(make_topic_model(model_name).fit(TEXTS), TEXTS).quality()
    assert quality["npmi"].min() > 0.5
    assert quality["npmi_shuffled"].to_numpy() == pytest.approx(0, abs=0.15)
    assert quality["c_v"].min() > quality["c_v_shuffled"][0]


def test_precomputed_embeddings_have_a_baseline_and_a_perplexity():
    vectors = ThemeEncoder().encode(list(TEXTS))
    analysis = Analysis(TopicModel(3).fit(TEXTS, embeddings=vectors), TEXTS, embeddings=vectors)
    assert analysis.quality()["npmi_shuffled"][0] == pytest.approx(0, abs=0.15)
    assert analysis.perplexity() == pytest.approx(10, rel=0.15)


def test_too_few_documents_have_no_baseline():
    quality = Analysis(TopicModel(3).fit(TEXTS), TEXTS[:2]).quality()
    assert quality["npmi_shuffled"].is_null().all()


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("refit", [True, False])
def test_every_model_has_the_planted_perplexity(model_name, refit):
    analysis = Analysis(make_topic_model(model_name).fit(TEXTS), make_themed_texts(150, seed=1))
    assert analysis.perplexity(refit) == pytest.approx(10, rel=0.15)  # A theme has ten words.


def test_features_do_not_leak_held_out_words():
    words = [f"word{a}{b}" for a in "abcde" for b in "abcdefgh"]
    texts = [" ".join(tokens) for tokens in np.random.default_rng(0).choice(words, (400, 4))]
    assert Analysis(TopicModel(20, model="sam").fit(texts), texts).perplexity() > 38


def test_evaluate_prints_the_baseline(cli):
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", "3", "--model", "sam", "-o", "out")
    out, _ = cli("evaluate", "out", "--seeds", "0")
    assert "(shuffled words: " in out
    assert "held-out perplexity" in out


def test_shuffle_preserves_document_frequencies():
    """Shuffling single tokens would spread these repeated words over far more documents."""
    rng = np.random.default_rng(0)
    counts = sp.csr_matrix(5.0 * (rng.random((200, 60)) < np.linspace(0.02, 0.3, 60)))
    indptr, tokens = shuffle_entries(counts, rng)
    shuffled = sp.csr_matrix((np.ones(len(tokens)), tokens, indptr), counts.shape)
    shuffled.sum_duplicates()
    assert (shuffled.sum(0) == counts.sum(0)).all()
    assert shuffled.getnnz(0) == pytest.approx(counts.getnnz(0), abs=1)
    assert shuffled.getnnz(1) == pytest.approx(counts.getnnz(1), abs=1)
    assert shuffled.multiply(counts).nnz < counts.nnz / 3
