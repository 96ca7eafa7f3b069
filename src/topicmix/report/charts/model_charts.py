"""`Charts`: the public factory for the charts of a model or an analysis."""

import math
import os
from collections.abc import Iterable
from numbers import Integral

import numpy as np
import polars as pl

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.groups import Column, get_column_name
from topicmix.errors import InputError, check_integer
from topicmix.io.columns import format_names
from topicmix.pipeline.model import TopicModel
from topicmix.report.charts import specs, structure
from topicmix.report.charts.chart import Chart
from topicmix.report.charts.labels import make_group_labels, sanitize_label, sanitize_text
from topicmix.report.charts.style import DEFAULT_WIDTH, PALETTE
from topicmix.report.charts.timeline import Timeline
from topicmix.topics.geometry import compute_hellinger_distances
from topicmix.topics.ranking import find_top_words, to_word_probabilities
from topicmix.topics.topics import TopicRef, Topics

_INTERVALS_CAPTION = "Mean shares, with 95% intervals. A hollow point is too small to have one."
CAPTIONS = {
    "words": "Grey is all of a word's uses, and blue is those in this topic.",
    "shares": "A share is a topic's mean proportion in the documents.",
    "tree": "Topics with similar words are joined first.",
    "map": "Area is share, and related topics lie close.",
    "trends": _INTERVALS_CAPTION,
    "groups": _INTERVALS_CAPTION,
    "effects": "Differences in share, in percentage points, with their intervals.",
    "correlations": "Correlations between proportions, which are 0 for unrelated topics.",
    "selection": "A lower perplexity means that held-out text is predicted better.",
}
_N_DEFAULT_TREND_TOPICS = 5
_MAP_HEIGHT_PER_SQRT_TOPIC = 105  # pixels


class Charts:
    """The charts of a model. Each method gives a `Chart`, to show in a notebook or to `save`.

    Words, names and groups are masked as in the report.

    Parameters
    ----------
    source : TopicModel or Analysis
        A fitted model. Trends, groups and correlations need an `Analysis` of some documents.

    Examples
    --------
    >>> from topicmix import Analysis, Charts, TopicModel
    >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
    >>> charts = Charts(Analysis(TopicModel(2).fit(texts), texts))
    >>> charts.words(0).save("words.pdf")
    >>> charts.groups(["science", "cooking"] * 20, topic=0).table["label"].sort().to_list()
    ['cooking', 'science']
    """

    def __init__(self, source: TopicModel | Analysis) -> None:
        model = source.model if isinstance(source, Analysis) else source
        if not isinstance(model, TopicModel):
            type_name = type(source).__name__
            raise InputError(f"source must be a TopicModel or an Analysis, got {type_name}.")
        self._source, self._model = source, model

    def words(
        self, topic: TopicRef, n_words: int = 14, by: str = "relevance", weight: float | None = None
    ) -> Chart:
        """Draw a topic's top words, and how many of their uses it accounts for.

        Parameters
        ----------
        topic : int or str
            An id or a name.
        n_words, by, weight
            As in `TopicModel.topics`.

        Returns
        -------
        Chart
            A bar for each word.
        """
        topics = self._topics
        topic, n_words = topics.resolve_id(topic), check_integer("n_words", n_words, 1)
        [words] = find_top_words(topics.score_words(by, weight)[[topic]], n_words)
        all_topics = topics.with_dropped  # Dropped topics count in a word's total.
        token_shares = to_word_probabilities(all_topics.words)[:, words] * all_topics.sizes[:, None]
        labels = [sanitize_text(word) for word in topics.vocabulary.gather(words)]
        in_topic, in_corpus = token_shares[topic], token_shares.sum(0)
        rows = pl.DataFrame({"label": labels, "in_topic": in_topic, "in_corpus": in_corpus})
        title = f"Words of {self._get_label(topic)}"
        return Chart(specs.build_words_spec(), rows, title, CAPTIONS["words"])

    def shares(self, n: int | None = None) -> Chart:
        """Draw the topics' shares.

        Parameters
        ----------
        n : int, optional
            Draw only the `n` largest topics.

        Returns
        -------
        Chart
            A bar for each topic, in the color of its theme.
        """
        rows = self._build_topic_rows().sort("share", descending=True, maintain_order=True)
        rows = rows if n is None else rows.head(check_integer("n", n, 1))
        return Chart(specs.build_shares_spec(), rows, "The topics' shares", CAPTIONS["shares"])

    def tree(self) -> Chart:
        """Draw the tree that themes are cut from.

        Returns
        -------
        Chart
            A leaf for each topic.
        """
        rows = self._join_topic_rows(structure.compute_tree_layout(self._topics.tree))
        return Chart(structure.build_tree_spec(), rows, "The tree of topics", CAPTIONS["tree"])

    def map(self) -> Chart:
        """Draw the 500 largest topics on a map, which a notebook can zoom.

        Returns
        -------
        Chart
            A circle for each topic. The map grows with their number, so that most names fit.
        """
        distances = compute_hellinger_distances(to_word_probabilities(self._topics.words))
        shares = self._build_topic_rows()["share"].to_numpy()
        rows = self._join_topic_rows(structure.compute_map_layout(distances, shares))
        min_height = DEFAULT_WIDTH // structure.MAP_ASPECT_RATIO
        height = max(min_height, round(_MAP_HEIGHT_PER_SQRT_TOPIC * math.sqrt(len(rows))))
        size = {"width": structure.MAP_ASPECT_RATIO * height, "height": height}
        spec = structure.build_map_spec(interactive=True) | size
        return Chart(spec, rows, "The map of topics", CAPTIONS["map"])

    def trends(
        self,
        dates: Column,
        topics: TopicRef | Iterable[TopicRef] | None = None,
        period: str | float = "auto",
        *,
        cluster: Column | None = None,
    ) -> Chart:
        """Draw some topics' shares over time.

        Parameters
        ----------
        dates, period, cluster
            As in `Analysis.over_time`.
        topics : int, str or iterable of these, optional
            Up to twelve ids or names. By default they are the first five topics.

        Returns
        -------
        Chart
            A line for each topic.
        """
        if topics is None:
            topics = range(min(_N_DEFAULT_TREND_TOPICS, len(self._topics)))
        topic_refs = [topics] if isinstance(topics, str | int | Integral) else topics
        topic_ids = list(dict.fromkeys(self._topics.resolve_id(topic) for topic in topic_refs))
        check_integer("The number of topics in one chart", len(topic_ids), 1, len(PALETTE))
        timeline = Timeline.from_analysis(self._require_analysis("trends"), dates, period, cluster)
        if timeline.shares.is_empty():
            raise InputError("dates has no valid date for any nonempty document.")
        lines = []
        for index, topic in enumerate(topic_ids):
            shares = timeline.shares.filter(topic=topic)
            axis = timeline.build_axis(shares["period"])
            line = axis.hstack(shares["documents", "share", "low", "high"])
            lines.append(line.with_columns(series=pl.lit(self._get_label(topic)), color=index))
        rows = pl.concat(lines).sort("position", maintain_order=True)
        title = f"{self._get_label(topic_ids[0]) if len(topic_ids) == 1 else 'Topics'} over time"
        return Chart(specs.build_trends_spec(len(topic_ids) > 1), rows, title, CAPTIONS["trends"])

    def groups(
        self,
        groups: Column | pl.DataFrame,
        topic: TopicRef | None = None,
        *,
        cluster: Column | None = None,
        fewest_documents: int = 1,
    ) -> Chart:
        """Compare groups of documents, in one topic or in all.

        Parameters
        ----------
        groups, cluster
            As in `Analysis.by_group`.
        topic : int or str, optional
            An id or a name. Without one, up to twelve groups are compared in every topic.
        fewest_documents : int
            Smaller groups are left out, and the caption says so.

        Returns
        -------
        Chart
            A dot for each share, with its interval.
        """
        all_groups = self._require_analysis("groups").by_group(groups, cluster=cluster)
        table = all_groups.filter(pl.col("documents") >= fewest_documents)
        if table.is_empty():
            raise InputError(
                f"No group has at least fewest_documents={fewest_documents} documents."
            )
        caption = CAPTIONS["groups"]
        if len(table) < len(all_groups):
            caption += f" Groups of under {fewest_documents} documents are left out."
        n_topics, column = len(self._topics), sanitize_label(get_column_name(groups)) or "group"
        names = pl.Series(make_group_labels(table["group"][::n_topics]))
        group_indices = np.arange(len(table)) // n_topics
        rows = table.select("topic", "documents", "share", "low", "high")
        if topic is not None:
            topic = self._topics.resolve_id(topic)
            rows = rows.with_columns(label=names.gather(group_indices)).filter(topic=topic)
            rows = rows.sort("share", descending=True, maintain_order=True)
            title = f"{self._get_label(topic)}, by {column}"
            return Chart(specs.build_groups_spec(multi_series=False), rows, title, caption)
        if len(names) > len(PALETTE):
            raise InputError(
                f"A chart of all topics takes at most {len(PALETTE)} groups, got {len(names):,}. "
                "Specify a topic."
            )
        rows = rows.with_columns(
            label=self._build_topic_rows()["label"].gather(rows["topic"]),
            series=names.gather(group_indices),
            color=pl.Series(group_indices),
        ).sort("topic", "color")
        return Chart(
            specs.build_groups_spec(multi_series=True), rows, f"Topics by {column}", caption
        )

    def effects(self, table: pl.DataFrame, term: str | None = None) -> Chart:
        """Draw the effect of one covariate on every topic.

        Parameters
        ----------
        table : DataFrame
            The result of `Analysis.effects`.
        term : str, optional
            One of its terms. It is needed if there are several besides the intercept.

        Returns
        -------
        Chart
            A dot for each topic or theme, with its interval.
        """
        rows_by_term = group_effects_by_term(table)
        if term is None and len(rows_by_term) == 1:
            [term] = rows_by_term
        if term is None or term not in rows_by_term:
            raise InputError(f"term must be one of {format_names(rows_by_term)}, got {term!r:.80}.")
        title = f"The effect of {sanitize_label(term)}"
        return Chart(specs.build_effects_spec(), rows_by_term[term], title, CAPTIONS["effects"])

    def correlations(self, n: int = 20) -> Chart:
        """Draw the pairs of topics that occur together most.

        Parameters
        ----------
        n : int
            The number of pairs.

        Returns
        -------
        Chart
            A bar for each pair.
        """
        pairs = self._require_analysis("correlations").cooccurrence().head(check_integer("n", n, 1))
        labels = self._build_topic_rows()["label"]
        label = labels.gather(pairs["topic"]) + " + " + labels.gather(pairs["other"])
        rows = pairs.drop("name", "other_name").with_columns(label=label)
        title = "Topics that occur together"
        return Chart(specs.build_correlations_spec(), rows, title, CAPTIONS["correlations"])

    def selection(self, table: pl.DataFrame | None = None) -> Chart:
        """Draw the search for the number of topics.

        Parameters
        ----------
        table : DataFrame, optional
            The result of `TopicModel.select`. By default it is the search of the model's fit.

        Returns
        -------
        Chart
            The perplexity of each number that was tried.
        """
        table = self._model.selection_ if table is None else table
        if table is None:
            raise InputError("The model has no selection table, because its n_topics was fixed.")
        return _build_selection_chart(table)

    @property
    def _topics(self) -> Topics:
        return self._model.fitted_.topics

    def _require_analysis(self, method: str) -> Analysis:
        if not isinstance(self._source, Analysis):
            raise InputError(f"{method}() needs documents. Use Charts(Analysis(model, documents)).")
        return self._source

    def _get_label(self, topic: int) -> str:
        return _format_topic_label(topic, self._topics.names[topic])

    def _build_topic_rows(self) -> pl.DataFrame:
        topics, ids = self._topics, range(len(self._topics))
        themes = topics.get_themes().topic_themes if topics.shows_themes else np.zeros_like(ids)
        columns = {
            "topic": ids,
            "label": [self._get_label(topic) for topic in ids],
            "share": self._source.topics(1)["share"],
            "color": themes % len(PALETTE),
        }
        return pl.DataFrame(columns)

    def _join_topic_rows(self, layout: pl.DataFrame) -> pl.DataFrame:
        topic_rows = self._build_topic_rows().drop("topic")
        return layout.hstack(topic_rows.select(pl.all().gather(layout["topic"])))


def write_selection_plot(table: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Draw the search for the number of topics.

    Parameters
    ----------
    table : DataFrame
        The result of `TopicModel.select`.
    path : str or path
        The file to write, which ends in .svg, .png or .pdf.
    """
    _build_selection_chart(table).save(path)


def group_effects_by_term(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Split a table from `Analysis.effects` into chart rows per term, except the intercept."""
    value_columns = ["estimate", "low", "high"]
    columns = table.columns if isinstance(table, pl.DataFrame) else []
    if missing := [name for name in ("name", "term", *value_columns) if name not in columns]:
        raise InputError(f"The effects must be a table from Analysis.effects; missing {missing}.")
    table = table.filter(pl.col("term") != "Intercept")
    if table.is_empty():
        raise InputError("The table of effects has no term other than 'Intercept'.")
    rows_by_term = {}
    for (term,), rows in table.partition_by("term", as_dict=True).items():
        labels = pl.Series(list(map(_format_topic_label, rows.to_series(0), rows["name"])))
        rows = rows.select(*value_columns, label=labels).fill_nan(None).drop_nulls("estimate")
        rows_by_term[str(term)] = rows.sort("estimate", descending=True, maintain_order=True)
    return rows_by_term


def _build_selection_chart(table: pl.DataFrame) -> Chart:
    rows = table.select("topics", "perplexity", "recommended")
    return Chart(specs.build_selection_spec(), rows, "The number of topics", CAPTIONS["selection"])


def _format_topic_label(topic: int, name: str) -> str:
    return f"{topic} · {sanitize_text(name)}"
