"""The HTML table of topics that a notebook shows for a model or an analysis.

It has no script, style sheet or color, so it survives a notebook's sanitizer and suits any theme.
"""

from collections.abc import Mapping
from html import escape
from typing import Any

from topicmix.io.frames import Frame

_MAX_ROWS = 30  # about a screen
_MAX_CELL_CHARACTERS = 150  # Ten words need fewer, unless they are links or codes.
_MAX_BAR_WIDTH_EM = 4  # for the largest topic

_HEADINGS = {
    "topic": "Topic",
    "name": "Name",
    "share": "Share",
    "words": "Words",
    "theme_name": "Theme",
}
# Jupyter would otherwise typeset any text between two dollar signs as a formula.
_MATHJAX_IGNORE_CLASSES = "tex2jax_ignore mathjax_ignore"


def render_topics_html(table: Frame, model_name: str, subtitle: str) -> str:
    """Render the largest topics of a `TopicModel.topics` table in id order, escaping all text."""
    rows = sorted(table.to_dicts(), key=lambda row: -row["share"])
    visible_rows = rows[:_MAX_ROWS]
    columns = [column for column in _HEADINGS if column in table.columns]
    head = "".join(f'<th style="text-align:left">{_HEADINGS[column]}</th>' for column in columns)
    body = "\n".join(
        f"<tr>{''.join(_render_cell(row, column, rows[0]['share']) for column in columns)}</tr>"
        for row in sorted(visible_rows, key=lambda row: row["topic"])
    )
    title = f"<b>{format_count(len(rows), 'topic')}</b> of the model {escape(model_name)}"
    note = ""
    if len(rows) > _MAX_ROWS:
        share = sum(row["share"] for row in visible_rows)
        note = (
            f"<p>These are the {_MAX_ROWS} largest, with {share:.0%} in all. <code>topics()</code> "
            "has every topic, and <code>theme_table()</code> of the model sums them up.</p>"
        )
    return (
        f'<div class="{_MATHJAX_IGNORE_CLASSES}"><p>{title}, {escape(subtitle)}.</p>\n'
        f'<table style="table-layout:auto"><thead><tr>{head}</tr></thead>\n'
        f"<tbody>\n{body}\n</tbody></table>{note}</div>"
    )


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 topic" or "1,200 documents"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _render_cell(row: Mapping[str, Any], column: str, largest_share: float) -> str:
    if column == "share":
        return _render_share_cell(row["share"], largest_share)
    text = str(row[column])
    if len(text) > _MAX_CELL_CHARACTERS:
        text = text[: _MAX_CELL_CHARACTERS - 1] + "…"
    text = f"<b>{escape(text)}</b>" if column == "name" else escape(text)
    # The text direction is detected per cell, but all cells align with their heading.
    return f'<td dir="auto" style="text-align:left">{text}</td>'


def _render_share_cell(share: float, largest_share: float) -> str:
    """Draw the bar as a border, which inherits the text color and is printed."""
    width = _MAX_BAR_WIDTH_EM * share / largest_share if share else 0
    bar = f'<div style="width:{width:.2f}em;border-top:3px solid;opacity:0.5"></div>'
    percent = "&lt;0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
    return f'<td style="text-align:left">{percent}{bar}</td>'
