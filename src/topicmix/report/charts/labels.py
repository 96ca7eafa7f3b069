"""Formatting of user text for charts and the report: masked, single-line and truncated."""

import re
from collections import Counter
from collections.abc import Iterable

from topicmix.text.redaction import mask_label, mask_text, truncate_before_masking

MAX_LABEL_LENGTH = 200  # characters
# Without excerpts, smaller groups are hidden, because their name may be an id or a text.
MIN_ANONYMOUS_GROUP_SIZE = 5

_INVALID_SVG_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def sanitize_text(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Mask and truncate a word or a topic name."""
    return truncate_line(mask_text(truncate_before_masking(text, 2 * max_length)), max_length)


def sanitize_label(value: object) -> str:
    """Mask and truncate an id, a group name or a column name."""
    return truncate_line(mask_label(truncate_before_masking(str(value), 2 * MAX_LABEL_LENGTH)))


def make_group_labels(groups: Iterable[str]) -> list[str]:
    """Sanitize distinct group names, and number those that masking or truncation made equal."""
    labels = [sanitize_label(group) for group in groups]
    label_counts = Counter(labels)
    return [
        f"{label} {number}" if label_counts[label] > 1 else label
        for number, label in enumerate(labels, 1)
    ]


def truncate_line(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Truncate `text` with an ellipsis, and replace characters invalid in SVG with spaces."""
    truncated = text if len(text) <= max_length else text[: max_length - 1] + "…"
    return _INVALID_SVG_CHARACTER_PATTERN.sub(" ", truncated)
