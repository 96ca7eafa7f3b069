import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from samples import MODELS, THEMES, make_planted_counts, make_themed_texts, make_topic_model

from topicmix import Counts, InputError, TopicModel
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.pipeline.permutation_test import is_unstructured, shuffle_tokens
from topicmix.pipeline.perplexity import Perplexity

FIVE_THEMES = [*THEMES, *([word + end for word in THEMES[0]] for end in ("x", "zz"))]


def to_counts(matrix):
    return Counts(matrix, [f"w{i}" for i in range(matrix.shape[1])])


def shuffle_words(texts):
    words = np.random.default_rng(0).permutation(" ".join(texts).split())
    return [" ".join(row) for row in np.array_split(words, len(texts))]


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("n_docs", [30, 300])
def test_search_selects_three_topics_for_three_themes(model_name, n_docs):
    model = make_topic_model(model_name, "auto").fit(make_themed_texts(n_docs))
    assert len(model.shares_) == 3
    assert model.selection_.columns == ["topics", "perplexity", "recommended"]
    by_number = dict(model.selection_.select("topics", "perplexity").rows())
    assert by_number[3] < by_number[2]


@pytest.mark.parametrize("model_name", ["lda", "combinatorial", "sam", "vmf"])
def test_search_is_stable_across_seeds_and_orders(model_name):
    for seed in range(3):
        texts = (
            np.random.default_rng(seed)
            .permutation(make_themed_texts(100, themes=FIVE_THEMES))
            .tolist()
        )
        assert len(TopicModel(model=model_name, random_state=seed).fit(texts).shares_) == 5


def test_slight_differences_between_embeddings_add_no_topics():
    model = TopicModel().fit(make_themed_texts(900))
    assert (model.model_, len(model.shares_)) == ("embedding", 3)


def test_search_selects_a_topic_for_each_seed():
    seeds = {word: [word] for word in THEMES[0][:5]}
    assert len(TopicModel(seeds=seeds).fit(make_themed_texts()).shares_) == 5


def test_search_is_independent_of_n_jobs():
    counts = to_counts(make_planted_counts()[0])
    assert TopicModel(n_jobs=1).select(counts).equals(TopicModel(n_jobs=3).select(counts))


@pytest.mark.parametrize("model_name", MODELS)
def test_select_compares_the_requested_numbers(model_name):
    table = make_topic_model(model_name, "auto").select(make_themed_texts(150), [6, 2, 3, 3])
    two, three, six = table.rows(named=True)
    assert table["recommended"].to_list() == [False, True, False]
    assert two["perplexity"] - three["perplexity"] > two["perplexity_error"] > 0
    assert three["perplexity"] == pytest.approx(10, rel=0.15)  # A theme has ten words.
    assert three["npmi"] > two["npmi"]
    assert three["exclusivity"] > six["exclusivity"]
    assert three["stability"] > 0.98


@pytest.mark.parametrize("numbers", [[], [0], [2.5], "5", 5, range(1, 500)])
def test_select_rejects_invalid_numbers(numbers):
    with pytest.raises(InputError, match="number"):
        TopicModel().select(make_themed_texts(), numbers)


def test_select_command_accepts_a_list(cli):
    pl.DataFrame({"text": make_themed_texts()}).write_csv("in.csv")
    for _ in range(2):  # The second run must recognize the files as its output.
        out, _ = cli("select", "in.csv", "-k", "2, 3,5", "-o", "out")
    assert "Recommended: -k 3" in out
    assert pl.read_csv("out/selection.csv")["stability"].len() == 3
    assert "such as 5,10,20" in cli("select", "in.csv", "-k", "few", status=1)[1]


def test_perplexity_error_matches_the_sampling_deviation():
    rng = np.random.default_rng(0)
    tokens = 1 + rng.poisson(8, (400, 200))
    perplexities = [Perplexity.from_scores(row * rng.normal(-4, 0.5, 200), row) for row in tokens]
    values, errors = np.transpose(perplexities)
    assert errors.mean() == pytest.approx(values.std(), rel=0.1)


def test_shuffle_preserves_lengths_and_word_totals():
    counts = make_planted_counts(50)[0]
    indptr, tokens = shuffle_tokens(counts, np.random.default_rng(0))
    assert (np.diff(indptr) == counts.sum(1).A1).all()
    assert (np.bincount(tokens, minlength=300) == counts.sum(0).A1).all()


def test_permutation_test_distinguishes_topics_from_noise():
    def check_unstructured(counts):
        rows = Partitioned.from_value(sp.csr_matrix(counts), LocalExecutor(1))
        return is_unstructured(rows, np.random.default_rng(0))

    for seed in range(5):
        counts, topics = make_planted_counts(200, length=8, seed=seed)
        rng = np.random.default_rng(seed)
        assert not check_unstructured(counts)
        assert check_unstructured(rng.multinomial(2 + rng.poisson(8, 200), topics.mean(0)))


@pytest.mark.parametrize("n_topics", [3, "auto"])
def test_fit_warns_about_shuffled_words(n_topics, caplog):
    TopicModel(n_topics).fit(make_themed_texts(150))
    assert "shuffled" not in caplog.text
    TopicModel(n_topics).fit(shuffle_words(make_themed_texts(150)))
    assert "no more than shuffled words" in caplog.text


def test_permutation_test_detects_topics_despite_unequal_lengths_and_repeats():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(200, 1.0), 10)
    lengths = np.ceil(rng.lognormal(2.5, 1.2, 1000)).astype(int)
    counts = 5 * rng.multinomial(lengths, topics[rng.integers(10, size=1000)])
    assert not is_unstructured(Partitioned.from_value(sp.csr_matrix(counts), LocalExecutor(1)), rng)
