"""The fixed cleaning rules, in order. Each runs only on texts that have its prefilter flag."""

import os
from collections.abc import Callable, Iterable
from functools import cache

from topicmix.text.cleaning import links, mail_headers, markup_edits, repairs, signatures
from topicmix.text.cleaning.edits import Edit, EditBuffer, EditKind
from topicmix.text.cleaning.prefilter import Prefilter
from topicmix.text.cleaning.quoted_replies import MAIL_PREFILTERS, remove_quoted_replies

_PREFILTERS_BY_FLAG = {
    "missing": repairs.MISSING_VALUE_PREFILTERS,
    "encoding": repairs.MOJIBAKE_PREFILTERS,
    "escape": repairs.ESCAPE_PREFILTERS,
    "printable": repairs.QUOTED_PRINTABLE_PREFILTERS,
    "attachment": mail_headers.ATTACHMENT_PREFILTERS,
    "entity": markup_edits.ENTITY_PREFILTERS,
    "tag": markup_edits.TAG_PREFILTERS,
    "bracket": markup_edits.BRACKET_PREFILTERS,
    "handle": links.HANDLE_PREFILTERS,
    "hyphen": repairs.HYPHEN_PREFILTERS,
    "link": links.LINK_PREFILTERS,
    "copyright": signatures.COPYRIGHT_PREFILTERS,
    **MAIL_PREFILTERS,
}
_MAIL_FLAGS = frozenset(MAIL_PREFILTERS)

_Rule = tuple[str, Callable[[str], Iterable[Edit]]]  # a flag, and the function that it enables
# These can expose the patterns of later rules, as decoding `\n` exposes a header.
_RULES_BEFORE_MAIL: list[_Rule] = [
    ("missing", repairs.remove_missing_value),
    ("escape", repairs.decode_backslash_escapes),
    ("escape", repairs.decode_r_escapes),
    ("attachment", mail_headers.remove_attachments),
    ("printable", repairs.decode_quoted_printable),
    ("encoding", repairs.repair_mojibake),
    ("entity", markup_edits.decode_escaped_html),
    ("tag", markup_edits.remove_tags),
    ("bracket", markup_edits.remove_lightweight_markup),
    ("entity", markup_edits.decode_entities),
    ("handle", links.remove_handles),
    ("copyright", signatures.remove_copyright_notice),
]
# These remove line breaks and addresses, which the mail rule depends on.
_RULES_AFTER_MAIL: list[_Rule] = [
    ("hyphen", repairs.join_hyphenated_words),
    ("link", links.remove_links),
]


def get_prefilter() -> Prefilter:
    """Return this process's prefilter for all rules."""
    return _build_prefilter(os.getpid())


@cache
def _build_prefilter(process_id: int) -> Prefilter:
    """Keyed by process, because RE2 has locks that another thread may hold during a fork."""
    return Prefilter(_PREFILTERS_BY_FLAG)


def apply_rules(buffer: EditBuffer, flags: frozenset[str]) -> None:
    """Apply the fixed rules to `buffer` in place. `flags` are the prefilter flags of its text."""
    if flags == {"dashes"}:  # Must agree with the batch path, `strip_dashed_signatures`.
        buffer.apply(signatures.remove_dashed_signature(buffer.text, 0, len(buffer.text)))
        return
    if "\r" in buffer.text:
        buffer.apply(repairs.normalize_line_endings(buffer.text))
    for flag, find_edits in _RULES_BEFORE_MAIL:
        if flag in flags and buffer.apply(find_edits(buffer.text)):
            flags = get_prefilter().scan_text(buffer.text)
    if not flags.isdisjoint(_MAIL_FLAGS):
        buffer.apply(remove_quoted_replies(buffer.text, flags))
    for flag, find_edits in _RULES_AFTER_MAIL:
        if flag in flags:
            buffer.apply(find_edits(buffer.text))
    if EditKind.HEADERS in buffer.examples or EditKind.QUOTES in buffer.examples:
        buffer.apply(repairs.merge_blank_lines(buffer.text))
    buffer.finalize()
