"""Edits that remove HTML, XML, BBCode, and Markdown, wiki, Jira and Slack links and macros.

Every pattern fails at the next opening bracket of its kind, so unclosed brackets take linear time.
"""

import html
import re
from collections.abc import Iterator

from topicmix.text.cleaning.edits import Edit, EditKind, leaves_word, replace_matches, sort_edits
from topicmix.text.markup import ANSI_COLOR_PATTERN, ATTRIBUTE_PATTERN, ENTITY_PATTERN, TAG_NAMES

ENTITY_PREFILTERS = [r"&[a-z#][a-z0-9]+;"]
TAG_PREFILTERS = [r"</?[a-z][-\w:.]*/?>", r"<[a-z][-\w:.]*[[:space:]]", r"<[!?][-a-z\[]", r"\x1b\["]
BRACKET_PREFILTERS = [
    r"\[/[a-z]|\]\(|\]\]|\}\}",  # BBCode, Markdown and MediaWiki
    r"\[(?:~|cid:|image:)|\|(?:http|thumb)|\.(?:png|jpg)!",  # Jira links and images
    r"\{(?:code[:}]|nof|quo|colo|pan)|[\0\n]h[1-6]\. ",  # Jira macros and headings
    r"<(?:[@#!][a-z0-9]|http|mailto)",  # Slack and Discord
]

_TAG_START_PATTERN = re.compile(r"[!?/a-z]", re.IGNORECASE)
_TAG_PATTERN = re.compile(
    r"""<(?: (?P<code>script|style)\b[^<>]*+> (?:[^<]++|<(?!/?(?P=code)\b))*+ </(?P=code)\s*+>
           | !--(?:(?!<!--).)*?--> | !\[cdata\[ | (?:!doctype|\?xml|!\[(?:end)?if)[^<>]*+>
           | /? (?P<name>[a-z][-\w:.]*+) (?P<attributes>\s(?:[^<>"]++|"[^"<]*+"|")*+|/)?> )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_CLOSING_TAG_PATTERN = re.compile(r"</([a-zA-Z][-\w:.]*+)\s*+>")
_ATTRIBUTE_LIST_PATTERN = re.compile(
    rf"(?:\s++[-a-z]++(?!\s*=))*+\s++{ATTRIBUTE_PATTERN}", re.IGNORECASE
)
_KNOWN_TAG_PATTERN = re.compile(f"{TAG_NAMES}|wbr|input|meta|link|unk")
# Block tags become line breaks, which the mail and boilerplate rules depend on.
_BLOCK_PATTERN = re.compile("br|p|div|li|tr|h[1-6]|hr|blockquote|pre|table|title|section|footer")

_BBCODE_PATTERN = re.compile(r"\[(/?)([a-zA-Z]++|\*)(?:[= ][^\[\]\n]*+)?\]")
_BBCODE_MEDIA_TAGS = {"img", "attach", "youtube", "video"}  # These enclose a URL.
# Each match is removed, except for its "label" group.
_LINK_AND_MACRO_PATTERNS = [
    re.compile(pattern, re.VERBOSE)
    for pattern in (
        # Markdown. The target must look like a URL, because `handlers[i](event)` is code.
        r"""\[ (?P<label>[^\[\]\n]*+) \]
            \( (?=[^\s()\[]*?(?:[/\#]|\.(?:md|html?|png|jpe?g|gif|svg|pdf|com|org)\b))
               (?:[^\s()\[]++|\([^\s()\[]*+\))++ (?:[ ]"[^"\n\[]*+")? \)""",
        r"! (?=\[ [^\[\]\n]*+ \]\( [^\s()\[]*?[/.])",  # before an image
        # MediaWiki. `x[[1]]` and `[[ -f x ]]` are code.
        r"\[\[ (?:File|Image|Category): [^\[\]\n]*+ \]\]",
        r"\[(?<![\w\]]\[)\[ (?=[^\W\d]) (?:[^\[\]|\n]*+\|)? (?P<label>[^\[\]\n]++) \]\]",
        r"\{\{ [A-Za-z][\w ]*+ (?:\n[ ]*+)? \| [^{}]*+ \}\}",
        # Jira
        r"\[ (?P<label>[^\[\]|\n]*+) \|http [^\[\]\s]*+ \]",
        r"\[ (?:~[\w.:@-]++ | (?:cid|image):[^\[\]\n]++) \]",
        r"\{ (?:code|noformat|quote|color|panel) (?::[^{}\n;\s][^{}\n;]*+)? \}",
        r"! [\w-]++ (?:[. ][\w-]++){0,8}? \.(?:png|jpg|gif) (?:\|[^!\n]*+)? !",
        r"h(?<![^\n]h)[1-6]\.[ ]",
        # Slack and Discord
        r"< (?:[@#][!&]?[A-Z0-9]{3,}+|!(?:here|channel|everyone|subteam\^\w++)) (?:\|[^<>\n]*+)? >",
        r"< (?:https?|mailto): [^<>|\s]++ \| (?P<label>[^<>\n]*+) >",
    )
]


def decode_escaped_html(text: str) -> Iterator[Edit]:
    """Yield edits that decode fully escaped HTML, so that `remove_tags` sees its tags."""
    if "&lt;/" in text and "</" not in text:
        yield from _iter_entity_edits(text)


def decode_entities(text: str) -> Iterator[Edit]:
    """Yield edits that decode HTML entities, including double-escaped ones such as `&amp;quot;`."""
    for edit in _iter_entity_edits(text):
        start, end, kind, decoded = edit
        if decoded != "<" or not _TAG_START_PATTERN.match(text, end):
            yield edit
        elif text[start:end] != "&lt;":
            # The tokenizer decodes `&lt;` itself, and would strip a literal `<div>` as markup.
            yield Edit(start, end, kind, "&lt;")


def _iter_entity_edits(text: str) -> Iterator[Edit]:
    for match in ENTITY_PATTERN.finditer(text):
        start, end = match.span()
        entity = match.group()
        if entity == "&amp;" and (inner := ENTITY_PATTERN.match("&" + text[end : end + 12])):
            entity, end = inner.group(), end + inner.end() - 1
        if (decoded := html.unescape(entity)) != text[start:end]:
            yield Edit(start, end, EditKind.MARKUP, decoded.replace("\xa0", " "))


def remove_tags(text: str) -> list[Edit]:
    """Return edits that remove HTML and XML tags, scripts, comments and ANSI color codes."""
    closed_names = {name.lower() for name in _CLOSING_TAG_PATTERN.findall(text)}
    edits = replace_matches(ANSI_COLOR_PATTERN, text, EditKind.MARKUP, "")
    for match in _TAG_PATTERN.finditer(text):
        name = (match["name"] or "").lower()
        if not name or name in closed_names or _is_standalone_tag(match):
            replacement = "\n" if _BLOCK_PATTERN.fullmatch(name) else " "
            edits.append(Edit(*match.span(), EditKind.MARKUP, replacement))
    return sort_edits(edits)


def _is_standalone_tag(match: re.Match[str]) -> bool:
    """Return whether an unclosed match is a tag. `List<String>` and `<b and c>` are not."""
    name, attributes = match["name"], match["attributes"] or ""
    if attributes.strip():
        return attributes.strip() == "/" or _ATTRIBUTE_LIST_PATTERN.match(attributes) is not None
    follows_word = match.string[match.start() - 1 : match.start()].isalnum()
    is_type = follows_word and name.istitle() and name != "P"
    return not is_type and _KNOWN_TAG_PATTERN.fullmatch(name.lower()) is not None


def remove_lightweight_markup(text: str) -> list[Edit]:
    """Return edits that remove BBCode, links and macros. A link's label is kept."""
    edits = _remove_bbcode(text) if "[/" in text else []
    for pattern in _LINK_AND_MACRO_PATTERNS:
        for match in pattern.finditer(text):
            start, end = match.span()
            if "label" in pattern.groupindex:
                edits.append(Edit(start, match.start("label"), None, ""))
                edits.append(Edit(match.end("label"), end, EditKind.MARKUP, ""))
            else:
                edits.append(Edit(start, end, EditKind.MARKUP))
    return sort_edits(edits)


def _remove_bbcode(text: str) -> list[Edit]:
    """Remove the tags that `text` closes (`a[i]` is code), and the content of quotes."""
    matches = list(_BBCODE_PATTERN.finditer(text))
    closed_names = {match[2].lower() for match in matches if match[1]}
    edits, quotes = [], []
    open_offsets: dict[str, list[int]] = {name: [] for name in closed_names}
    for match in matches:
        name = match[2].lower()
        if name not in closed_names:
            continue
        edits.append(Edit(*match.span(), EditKind.MARKUP))
        if not match[1]:
            open_offsets[name].append(match.start())
        elif open_offsets[name] and name == "quote":
            quotes.append(Edit(open_offsets[name].pop(), match.end(), EditKind.QUOTES))
        elif open_offsets[name] and name in _BBCODE_MEDIA_TAGS:
            edits.append(Edit(open_offsets[name].pop(), match.end(), EditKind.MARKUP))
    edits_with_quotes = sort_edits(edits + quotes)
    return edits_with_quotes if leaves_word(text, edits_with_quotes) else edits
