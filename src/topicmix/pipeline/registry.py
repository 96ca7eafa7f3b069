"""The registry of models: each name's featurizer, estimator and citation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from topicmix.features.embeddings import EmbeddingFeaturizer
from topicmix.features.featurizer import CountFeaturizer, Featurizer, TfidfFeaturizer
from topicmix.models.base import TopicEstimator
from topicmix.models.combinatorial.estimator import CombinatorialTopicModel
from topicmix.models.lda.estimator import LDA
from topicmix.models.sam.estimator import SphericalAdmixture
from topicmix.models.vmf.estimator import VonMisesFisherMixture

# `selection.select_model` resolves the default, `AUTO_MODEL`, to one of the other two.
AUTO_MODEL, WORD_MODEL, EMBEDDING_MODEL = "auto", "lda", "embedding"


class Citation(NamedTuple):
    """A published method: its name in a sentence, in-text citation and Markdown reference."""

    method: str
    author_year: str
    reference: str


_LDA_PAPER = Citation(
    "latent Dirichlet allocation",
    "Blei, Ng and Jordan, 2003",
    "Blei, D. M., Ng, A. Y. and Jordan, M. I. (2003). Latent Dirichlet allocation. *Journal of "
    "Machine Learning Research*, 3, 993–1022.",
)
_COMBINATORIAL_PAPER = Citation(
    "the combinatorial topic model",
    "Jiang, Sra and Kulis, 2017",
    "Jiang, K., Sra, S. and Kulis, B. (2017). Combinatorial topic models using small-variance "
    "asymptotics. *Proceedings of AISTATS*.",
)
_SAM_PAPER = Citation(
    "the spherical admixture model",
    "Reisinger et al., 2010",
    "Reisinger, J., Waters, A., Silverthorn, B. and Mooney, R. J. (2010). Spherical topic models. "
    "*Proceedings of ICML*.",
)
_VMF_PAPER = Citation(
    "a mixture of von Mises-Fisher distributions",
    "Banerjee et al., 2005",
    "Banerjee, A., Dhillon, I. S., Ghosh, J. and Sra, S. (2005). Clustering on the unit "
    "hypersphere using von Mises-Fisher distributions. *Journal of Machine Learning Research*, 6, "
    "1345–1382.",
)


@dataclass(frozen=True)
class ModelSpec:
    """The classes for one value of `TopicModel(model=...)`."""

    featurizer: type[Featurizer]
    estimator: type[TopicEstimator]
    default_options: Mapping[str, object] = field(default_factory=dict)  # for the estimator
    citation: Citation | None = None


MODELS = {
    "lda": ModelSpec(CountFeaturizer, LDA, citation=_LDA_PAPER),
    "combinatorial": ModelSpec(
        CountFeaturizer, CombinatorialTopicModel, citation=_COMBINATORIAL_PAPER
    ),
    "sam": ModelSpec(TfidfFeaturizer, SphericalAdmixture, citation=_SAM_PAPER),
    "vmf": ModelSpec(TfidfFeaturizer, VonMisesFisherMixture, citation=_VMF_PAPER),
    # Each row is a weighted mean of a few landmarks, so a looser `tol` fits equally well.
    "embedding": ModelSpec(
        EmbeddingFeaturizer,
        SphericalAdmixture,
        {"concentration": "learn", "doc_topic_prior": "learn", "tol": 2e-2},
        _SAM_PAPER,
    ),
}
