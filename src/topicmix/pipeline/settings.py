"""A snapshot of `TopicModel`'s parameters, which validates them and builds the unfitted parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from topicmix.errors import InputError, check_choice, check_integer
from topicmix.features.encoders import EncoderLike
from topicmix.features.featurizer import FeatureInput, FeatureSettings, FeaturizerFitResult
from topicmix.kernels.interface import get_kernels
from topicmix.models.base import RandomState, TopicEstimator, make_generator
from topicmix.models.parameters import get_parameters, make_unfitted_copy
from topicmix.pipeline.registry import AUTO_MODEL, EMBEDDING_MODEL, MODELS, WORD_MODEL, ModelSpec
from topicmix.pipeline.seeds import Seeds, check_seeds
from topicmix.text.vectorizer import Vectorizer, check_vectorizer
from topicmix.topics.topics import validate_topic_names

_MIN_PASSAGE_WORDS = 5


@dataclass(frozen=True)
class ModelSettings:
    """Every parameter of `TopicModel` except `client`.

    A fitted model keeps the settings of its fit, so `set_params` cannot change its predictions.
    """

    n_topics: int | str
    model: str
    seeds: Seeds | None
    vectorizer: Vectorizer | None
    options: Mapping[str, Any] | None
    passage_words: int | None
    weighting: str
    encoder: EncoderLike | None
    random_state: RandomState
    n_jobs: int | None
    device: str

    @property
    def spec(self) -> ModelSpec:
        """The registry entry for `model`. It is provisional while `model` is "auto"."""
        if check_choice("model", self.model, [AUTO_MODEL, *MODELS]) == AUTO_MODEL:
            return MODELS[WORD_MODEL if self.encoder is None else EMBEDDING_MODEL]
        return MODELS[self.model]

    @property
    def feature_settings(self) -> FeatureSettings:
        """The settings that the featurizer needs."""
        return FeatureSettings(self.weighting, self.passage_words, self.encoder)

    @property
    def estimator_params(self) -> dict[str, Any]:
        """The parameters that every estimator receives."""
        return {"random_state": self.random_state, "n_jobs": self.n_jobs, "device": self.device}

    def resolve_auto_model(self, previous: Self | None, has_embeddings: bool) -> Self:
        """Resolve `model="auto"` without the documents: in an update, or with embeddings."""
        if self.model == AUTO_MODEL and previous is not None:
            return replace(self, model=previous.model, encoder=previous.encoder)
        if self.model == AUTO_MODEL and has_embeddings:
            return replace(self, model=EMBEDDING_MODEL)
        return self

    def validate(self) -> None:
        """Raise `InputError` if any setting is invalid."""
        if self.seeds is not None:
            check_seeds(self.seeds)
            validate_topic_names(list(self.seeds))
        if self.n_topics != "auto":
            self.check_n_topics("n_topics (-k)", self.n_topics)
        check_choice("weighting", self.weighting, ["tfidf", "tf"])
        if self.passage_words is not None:
            check_integer("passage_words", self.passage_words, _MIN_PASSAGE_WORDS)
        if self.encoder is not None and not self.spec.featurizer.accepts_embeddings:
            raise InputError(f"encoder requires model={EMBEDDING_MODEL!r}, got {self.model!r}.")
        self.spec.featurizer.check_settings(self.feature_settings)
        check_vectorizer(self.make_vectorizer())
        self.make_estimator(1).check_settings()

    def check_n_topics(self, name: str, n_topics: object) -> int:
        """Return `n_topics` as an int, if it covers the seeds and the device supports it."""
        min_topics = max(len(self.seeds or {}), 1)
        return check_integer(name, n_topics, min_topics, get_kernels(self.device).MAX_TOPICS)

    def make_rng(self) -> np.random.Generator:
        """Create a generator from `random_state`. An integer gives the same stream on each call."""
        return make_generator(self.random_state)

    def make_vectorizer(self) -> Vectorizer:
        """Return an unfitted copy of `vectorizer`, or a default one."""
        vectorizer = Vectorizer() if self.vectorizer is None else self.vectorizer
        if not isinstance(vectorizer, Vectorizer):
            raise InputError(
                f"vectorizer must be a topicmix.Vectorizer, got {type(vectorizer).__name__}. To "
                "use another vectorizer's counts, fit topicmix.Counts(matrix, words)."
            )
        return make_unfitted_copy(vectorizer, n_jobs=self.n_jobs or vectorizer.n_jobs)

    def fit_featurizer(self, data: FeatureInput, n_topics: int) -> FeaturizerFitResult:
        """Fit the model's featurizer, for up to `n_topics`."""
        featurizer = self.spec.featurizer
        return featurizer.fit_features(self.feature_settings, data, n_topics, self.make_rng())

    def make_estimator(self, n_topics: int) -> TopicEstimator:
        """Create an unfitted estimator with `n_topics` components and `options` applied."""
        common_params = {"n_components": n_topics, **self.estimator_params}
        estimator = self.spec.estimator(**common_params, **self.spec.default_options)
        allowed_options = sorted(get_parameters(estimator).keys() - {*common_params, "client"})
        for name in self.options or {}:
            check_choice(f"An option of {type(estimator).__name__}", name, allowed_options)
        vars(estimator).update(self.options or {})
        return estimator
