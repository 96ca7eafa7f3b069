"""Topics that people can read, trust and reuse: in seconds, and the same every time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import topicmix.execution.fork_safety  # noqa: F401  # records the process id before any fork
from topicmix.version import __version__ as __version__

if TYPE_CHECKING:
    from topicmix.analysis.analysis import Analysis as Analysis
    from topicmix.analysis.rater_sheets import score_sheets as score_sheets
    from topicmix.errors import InputError as InputError
    from topicmix.io.dataset import Dataset as Dataset
    from topicmix.io.dataset import read as read
    from topicmix.io.dataset import scan as scan
    from topicmix.models.sklearn_api import LDA as LDA
    from topicmix.models.sklearn_api import CombinatorialTopicModel as CombinatorialTopicModel
    from topicmix.models.sklearn_api import SphericalAdmixture as SphericalAdmixture
    from topicmix.models.sklearn_api import VonMisesFisherMixture as VonMisesFisherMixture
    from topicmix.pipeline.sklearn_api import TopicModel as TopicModel
    from topicmix.pipeline.sklearn_api import Vectorizer as Vectorizer
    from topicmix.pipeline.sklearn_api import load as load
    from topicmix.report.charts.model_charts import Charts as Charts
    from topicmix.report.charts.model_charts import write_selection_plot as write_selection_plot
    from topicmix.report.edit_file import apply_edits as apply_edits
    from topicmix.report.page import write_report as write_report
    from topicmix.text.documents import Counts as Counts
    from topicmix.topics.coherence import coherence as coherence
    from topicmix.topics.naming.chat_endpoint import ChatEndpoint as ChatEndpoint

# Each name is imported on first access, to keep the start-up time of the command line low.
_EXPORT_MODULES = {
    "Analysis": "analysis.analysis",
    "Charts": "report.charts.model_charts",
    "ChatEndpoint": "topics.naming.chat_endpoint",
    "CombinatorialTopicModel": "models.sklearn_api",
    "Counts": "text.documents",
    "Dataset": "io.dataset",
    "InputError": "errors",
    "LDA": "models.sklearn_api",
    "SphericalAdmixture": "models.sklearn_api",
    "TopicModel": "pipeline.sklearn_api",
    "Vectorizer": "pipeline.sklearn_api",
    "VonMisesFisherMixture": "models.sklearn_api",
    "apply_edits": "report.edit_file",
    "coherence": "topics.coherence",
    "load": "pipeline.sklearn_api",
    "read": "io.dataset",
    "scan": "io.dataset",
    "score_sheets": "analysis.rater_sheets",
    "write_report": "report.page",
    "write_selection_plot": "report.charts.model_charts",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'topicmix' has no attribute {name!r}")
    return getattr(import_module(f"topicmix.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
