import numpy as np
import pytest
from samples import MODELS, THEMES, ThemeEncoder, make_themed_texts, make_topic_model

from topicmix import TopicModel
from topicmix.pipeline.predict import predict_query, predict_word_topics

TEXTS = make_themed_texts(150)
MIXED = " ".join(word for theme in THEMES for word in theme[:6])


@pytest.mark.parametrize("model_name", MODELS)
def test_words_of_a_dropped_topic_get_no_topic_and_others_are_unchanged(model_name):
    model = make_topic_model(model_name, 3, n_jobs=1).fit(TEXTS)
    dropped_topic = model.assign(TEXTS[1])["topic"].item()
    texts = [MIXED, *TEXTS[:3]]
    before = [predict_word_topics(model.fitted_, text, None) for text in texts]
    assert before[2]["topic"].unique().to_list() == [dropped_topic]
    new_ids = {
        old: new[0] if new else None for old, new in model.drop(dropped_topic).id_map_.items()
    }
    for text, old in zip(texts, before, strict=True):
        new = predict_word_topics(model.fitted_, text, None)
        assert new["topic"].to_list() == [new_ids[topic] for topic in old["topic"]]
        assert new["start", "end", "word"].equals(old["start", "end", "word"])
        probabilities = old["probability"].set(old["topic"] == dropped_topic, None).to_list()
        assert new["probability"].to_list() == pytest.approx(probabilities, abs=1e-5)


def test_dropped_topic_words_are_not_reassigned_without_an_encoder():
    vectors = ThemeEncoder().encode(TEXTS)
    model = TopicModel(3, model="embedding", n_jobs=1).fit(TEXTS, embeddings=vectors)
    model.drop(model.assign(TEXTS[1], embeddings=np.array(vectors[1:2]))["topic"].item())
    assert predict_word_topics(model.fitted_, TEXTS[1], None)["topic"].is_null().all()
    assert predict_query(model.fitted_, TEXTS[1]) == pytest.approx(model.shares_, abs=0.01)
