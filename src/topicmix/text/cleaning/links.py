"""Rules for URLs, e-mail addresses and @handles.

Each pattern starts with a literal character, which `re` finds many times faster than a class.
"""

import re
from collections.abc import Iterator

from topicmix.text.cleaning.edits import Edit, EditKind, leaves_word, sort_edits

HANDLE_PREFILTERS = [r"[^a-z0-9]@[a-z0-9_\xc3-\xd5]", "rt@"]
LINK_PREFILTERS = ["://", r"www\.", r"[a-z0-9]@[-a-z0-9]+\.[a-z0-9]", r"/[a-z]+@[a-z]"]
_TOP_LEVEL_DOMAINS = "com org ly be gl co me".split()  # of URLs that are written without a scheme
LINK_PREFILTERS += [rf"\.{domain}/" for domain in _TOP_LEVEL_DOMAINS]

# Latin, Greek and Cyrillic. In Japanese or Thai, no space separates a handle from the next word.
_HANDLE_CHARACTERS = "0-9A-Za-z_À-ÖØ-öø-ʯΆ-ԯ"
# A handle may end in a server, as on Mastodon, or be a long number, as in anonymized tweets.
# With arguments, it is a decorator.
_HANDLE_PATTERN = re.compile(
    rf"""@ (?: (?<![{_HANDLE_CHARACTERS}@`+=>]@) | (?<=\bRT@) ) (?= \d*+[^\W\d] | \d{{5}} )
         ( [{_HANDLE_CHARACTERS}]++ (?:[.@-][{_HANDLE_CHARACTERS}]++)*+ ) (?![(`]) :?""",
    re.VERBOSE,
)
_MIN_HANDLE_LENGTH = 2
_RETWEET_PATTERN = re.compile(r"\b(?:RT|MT|via|cc):? ?\Z", re.IGNORECASE)
_MAX_RETWEET_LENGTH = len("via: ")
# Annotations that occur in prose about code, and are not handles.
_CODE_ANNOTATIONS = set(
    "Autowired Bean Component Controller Entity Inject ManyToMany ManyToOne OneToMany OneToOne "
    "Override RequestMapping Test Transactional classmethod dataclass font-face import interface "
    "keyframes media param property return selector staticmethod synthesize".split()
)

_URL_TAIL = r"[!#-;=?-~]*[\w/=#]"  # up to whitespace, a quote or an angle bracket
_URL_PATTERNS = [
    re.compile(rf"://{_URL_TAIL}", re.ASCII),
    re.compile(rf"www\.(?<![\w/]www\.){_URL_TAIL}", re.ASCII),
]
_BARE_URL_PATTERN = re.compile(rf"\.(?:{'|'.join(_TOP_LEVEL_DOMAINS)})/{_URL_TAIL}", re.ASCII)
_REVERSED_SCHEME_PATTERN = re.compile(r"[a-z]{0,5}?(?:ptth|ptf)|[a-z]*+", re.IGNORECASE)
_DOMAIN_PATTERN = re.compile(r"@[a-zA-Z0-9-]++(?:\.[a-zA-Z0-9-]++)++")
# Pairs of a suffix pattern, and a pattern that must match the reversed text before it.
_ADDRESS_PATTERN_PAIRS = (
    (_DOMAIN_PATTERN, re.compile(r"[a-zA-Z0-9À-ÿ._%+-]*+(?::otliam)?")),
    # Lotus Notes writes an address as Ann Lee/Sales/Acme@Acme.
    (re.compile(r"@[A-Za-z_]++(?![.\w]\w)"), re.compile(r"(?:\w++/){1,4}")),
    (_BARE_URL_PATTERN, re.compile(r"[a-z0-9.-]*+(?![A-Z])")),
)
_MAX_MAILBOX_LENGTH = 64


def remove_handles(text: str) -> Iterator[Edit]:
    """Yield edits that remove @handles, with a preceding "RT" or "via"."""
    for match in _HANDLE_PATTERN.finditer(text):
        start, end = match.span()
        if len(match[1]) >= _MIN_HANDLE_LENGTH and match[1] not in _CODE_ANNOTATIONS:
            retweet = _RETWEET_PATTERN.search(text, max(start - _MAX_RETWEET_LENGTH, 0), start)
            yield Edit(retweet.start() if retweet else start, end, EditKind.HANDLES, "")


def remove_links(text: str) -> list[Edit]:
    """Return edits that remove URLs and e-mail addresses, unless no word would remain."""
    edits = []
    for pattern in _URL_PATTERNS:
        for match in pattern.finditer(text):
            has_scheme = match.group().startswith(":")
            length = _measure_prefix(match, _REVERSED_SCHEME_PATTERN) if has_scheme else 0
            edits.append(Edit(match.start() - length, match.end(), EditKind.LINKS))
    for suffix_pattern, prefix_pattern in _ADDRESS_PATTERN_PAIRS:
        for match in suffix_pattern.finditer(text):
            if length := _measure_prefix(match, prefix_pattern):
                edits.append(Edit(match.start() - length, match.end(), EditKind.LINKS))
    edits = sort_edits(_extend_over_brackets(text, edit) for edit in edits)
    return edits if leaves_word(text, edits) else []


def _extend_over_brackets(text: str, edit: Edit) -> Edit:
    start, end = edit.start - 1, edit.end + 1
    delimiters = text[start : edit.start] + text[edit.end : end]
    return Edit(start, end, edit.kind) if delimiters in ("<>", "()", "[]") else edit


def _measure_prefix(match: re.Match[str], reversed_pattern: re.Pattern[str]) -> int:
    """Return the length that `reversed_pattern` matches in the reversed text before `match`."""
    before = match.string[max(match.start() - _MAX_MAILBOX_LENGTH, 0) : match.start()]
    prefix = reversed_pattern.match(before[::-1])
    return prefix.end() if prefix else 0
