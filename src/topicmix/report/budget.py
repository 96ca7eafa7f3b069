"""JSON serialization and the byte budget that keeps the page under its size limit."""

from collections.abc import Callable
from typing import Any

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

JsonObject = dict[str, Any]


def to_json(value: object) -> Markup:
    """Serialize `value` as compact JSON, escaped so that it cannot close its script element."""
    return htmlsafe_json_dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def to_json_object(fields: JsonObject) -> Markup:
    """Serialize `fields`. Values that are `Markup` from `to_json` are embedded unchanged."""
    members = (f"{to_json(key)}:{_ensure_serialized(value)}" for key, value in fields.items())
    return Markup(f"{{{','.join(members)}}}")


def measure_bytes(value: object) -> int:
    """Return the UTF-8 size of `value` in the page. Anything but `Markup` is serialized first."""
    return len(_ensure_serialized(value).encode("utf-8", "replace"))


class ByteBudget:
    """The number of bytes still available for the page's data."""

    def __init__(self, remaining_bytes: int) -> None:
        self.remaining_bytes = remaining_bytes

    def reserve(self, value: Any) -> Any:
        """Subtract the size of `value`, even if it exceeds the budget, and return `value`."""
        self.remaining_bytes -= measure_bytes(value)
        return value

    def build_to_fit(self, build: Callable[[int], Any], max_items: int, fraction: float) -> Any:
        """Call `build(max_items)` with decreasing counts until the result takes at most `fraction`
        of the remaining bytes or the count is 0. Subtract the result's size and return the result.
        """
        max_bytes = max(fraction * self.remaining_bytes, 0)
        while (n_bytes := measure_bytes(section := build(max_items))) > max_bytes and max_items:
            max_items = int(0.9 * max_items * max_bytes / n_bytes)
        self.remaining_bytes -= n_bytes
        return section


def _ensure_serialized(value: object) -> Markup:
    return value if isinstance(value, Markup) else to_json(value)
