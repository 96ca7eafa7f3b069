"""Prefilter that finds, in one pass over a text, which cleaning rules may apply to it.

Each rule has short patterns, one of which occurs in every text that the rule would change. They
are in RE2's syntax, match UTF-8 bytes, and ignore ASCII case. `\\0` matches at the start of the
text, after its leading whitespace, and at its end.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import re2

from topicmix.arrays import Array

LINE_START_PATTERN = r"[\0\r\n][ \t]*"

_MAX_LENGTH = 12  # of a literal; longer ones only add DFA states
_MAX_DFA_BYTES = 64 * 2**20  # RE2 builds states on demand, and discards them all at this limit.
_NO_FLAGS: frozenset[str] = frozenset()


class Prefilter:
    """An RE2 pattern set that reports flags: the names of the pattern groups that match a text."""

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1  # one byte per character
        options.case_sensitive = False
        options.dot_nl = True
        options.max_mem = _MAX_DFA_BYTES
        self._names = tuple(groups)
        self._pattern_set = re2.Set.SearchSet(options)
        unions = ["|".join(patterns).encode() for patterns in groups.values()]
        for union in unions:
            self._pattern_set.Add(union)
        self._pattern_set.Compile()
        re2.purge()  # Its cache would hand a forked process the parent's pattern and locks.
        # `scan_texts` searches without stripping, so leading whitespace makes a text a candidate.
        self._union = re2.compile(b"|".join([*unions, rb"\0[[:space:]]"]), options)

    def scan_texts(self, data: Array, ends: Array) -> dict[int, frozenset[str]]:
        """Map each matching row of the packed texts to its flags, in row order."""
        offsets = np.r_[0, ends]
        joined = np.insert(data, offsets, 0).tobytes()
        separators = (offsets + np.arange(len(offsets))).tolist()
        flags_by_row, row = {}, 0
        while row < len(ends):
            end = separators[row + 1]
            if flags := self._match_patterns(joined[separators[row] + 1 : end]):
                flags_by_row[row] = flags
                row += 1
            # A call to RE2 costs more than scanning a short text, so skip to the next candidate.
            elif match := self._union.search(joined, end):
                row = bisect_right(separators, match.start()) - 1
            else:
                break
        return flags_by_row

    def scan_text(self, text: str) -> frozenset[str]:
        """Return the flags of `text`."""
        return self._match_patterns(text.encode())

    def _match_patterns(self, encoded: bytes) -> frozenset[str]:
        indices = self._pattern_set.Match(b"\0%b\0" % encoded.lstrip())
        return frozenset([self._names[index] for index in indices]) if indices else _NO_FLAGS


def build_word_patterns(words: Collection[str], prefix: str = "", suffix: str = "") -> list[str]:
    """Build a pattern for each word, and for the capitalized form of each non-ASCII word."""
    forms = {*words, *(word.capitalize() for word in words if not word.isascii())}
    complete = [re.escape(form) + suffix for form in forms if len(form) <= _MAX_LENGTH]
    truncated = [re.escape(form[:_MAX_LENGTH]) for form in forms if len(form) > _MAX_LENGTH]
    return sorted(prefix + pattern for pattern in complete + truncated)
