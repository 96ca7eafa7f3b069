"""Unicode normalization, character classes, and script-specific spelling rules.

Korean particles are removed without a dictionary. A noun's last syllable often resembles a
particle, so two constraints limit false matches: many particles have one form after a vowel and
another after a consonant, and few one-syllable nouns take the particles that most often end
two-syllable nouns.
"""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from itertools import filterfalse

import numpy as np
import regex

from topicmix.arrays import Array
from topicmix.kernels.cpu import tokenizer as kernel

# The scripts that are written without spaces between words.
UNSPACED_SCRIPT_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"

# This makes the next character part of a word. It is a noncharacter, reserved for internal use.
JOIN_MARKER = "\ufdd1"

_CLASSIFIED_BIT = 1 << 15  # set in `_class_table` for every classified character
_CLASS_PATTERNS = {
    kernel.LETTER: r"\p{L}",
    kernel.NUMBER: r"\p{N}",
    kernel.MARK: r"\p{M}",
    kernel.CYRILLIC: r"\p{Cyrillic}",
    kernel.APOSTROPHE: "['’ʼ]",
    kernel.JOINER: r"[\u200c\u200d]",
    kernel.PUNCTUATION: "[.,;:!?()。、]",  # separates phrases
    kernel.WORD_CHARACTER: r"\w",
    kernel.SINGLE_CHARACTER_WORD: r"[\p{Han}\p{Hangul}]",  # where one character can be a word
    kernel.HIRAGANA: r"\p{Hiragana}",
    kernel.UNSPACED_SCRIPT: UNSPACED_SCRIPT_PATTERN,
    kernel.WHITESPACE: r"\s",
    kernel.JOIN_MARKER: JOIN_MARKER,
}
_CLASS_MATCHERS = {bit: regex.compile(members).match for bit, members in _CLASS_PATTERNS.items()}

# Classifying all of Unicode would slow down the import, so the table is filled on demand.
# Threads need no lock for it, because they all write the same values.
_class_table = np.zeros(sys.maxunicode + 1, np.uint16)

_IGNORED_CHARACTER_PATTERN = re.compile("[\xad\ufeff\ufe0f™℠]")
# Python sorts a run of marks in quadratic time. No real word has a run of this length.
_MAX_MARK_RUN_LENGTH = 100
_MARK_RUN_PATTERN = regex.compile(rf"[\p{{M}}\uff9e\uff9f]{{{_MAX_MARK_RUN_LENGTH}}}")
_GRAPHEME_JOINER = "\u034f"  # an invisible mark, which Unicode provides for this purpose

_HANGUL_RANGE = "가-힣"
_FIRST_HANGUL_SYLLABLE, _LAST_HANGUL_SYLLABLE = "가", "힣"
# Unicode orders syllables by their final consonant last. Number 0 is none, and number 8 is ㄹ.
_N_FINALS, _NO_FINAL, _RIEUL = 28, 0, 8
_AFTER_VOWEL = frozenset({_NO_FINAL})
_AFTER_ANY = frozenset(range(_N_FINALS))
_AFTER_CONSONANT = _AFTER_ANY - _AFTER_VOWEL
# Each group has suffixes, the finals that may precede them, and the stem's minimum length.
_KOREAN_SUFFIX_GROUPS = [
    ("이 은 을 과의 과는 이다 이나 이라는 이라고 이며 이에요 이었다", _AFTER_CONSONANT, 1),
    ("으로 으로는 으로도 으로서 으로써 으로의 으로부터", _AFTER_CONSONANT, 1),
    ("는 를 와의 와는 예요 였다", _AFTER_VOWEL, 1),
    ("에 에는 에도 에서 에서는 에서도 에서의 에게 에게는 에게서 한테 께서", _AFTER_ANY, 1),
    ("까지 까지는 부터 부터는 처럼 마다 입니다", _AFTER_ANY, 1),
    ("과", _AFTER_CONSONANT, 2),
    ("가 와 라는 라고", _AFTER_VOWEL, 2),
    ("로 로는 로도 로서 로써 로의 로부터", _AFTER_VOWEL | {_RIEUL}, 2),
    ("의 도 만 보다 들", _AFTER_ANY, 2),
    ("들이 들은 들을 들의 들과 들도 들에게", _AFTER_ANY, 2),  # the plural, with a particle
    # These derive verbs from nouns.
    ("하다 한다 했다 하는 하고 하여 하며 하면 하기 하지 해서 해요 했어요", _AFTER_ANY, 2),
    ("한 할 된 될", _AFTER_ANY, 2),
    ("합니다 했습니다 하세요 되다 된다 됐다 되는 되어 되었다 됩니다 되었습니다", _AFTER_ANY, 2),
]
_KOREAN_SUFFIXES = {
    suffix: (allowed_finals, min_stem_length)
    for suffixes, allowed_finals, min_stem_length in _KOREAN_SUFFIX_GROUPS
    for suffix in suffixes.split()
}
_SUFFIX_LAST_SYLLABLES = frozenset(suffix[-1] for suffix in _KOREAN_SUFFIXES)
_MAX_SUFFIX_LENGTH = max(map(len, _KOREAN_SUFFIXES))
# Common words that the suffix rules would truncate: "cat", "paper", "-ism", "road" and so on.
_KOREAN_EXCEPTIONS = tuple(
    """고양이 어린이 원숭이 호랑이 젊은이 종이 놀이 길이 높이 깊이 넓이 먹이 같이 없이 많이
    주의 도로 경기도 한반도 마이크로 또는""".split()
)
# `re` searches faster for this form than for one with "+".
_HANGUL_RUN_PATTERN = re.compile(f"[{_HANGUL_RANGE}][{_HANGUL_RANGE}]*")

# Marks that are optional in writing.
_HEBREW_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
_ARABIC_VOWELS = "\u064b-\u065f\u0670\u06d6-\u06ed"
_TATWEEL, _DIRECTION_MARKS, _STRESS_MARKS = "\u0640", "\u200e\u200f\u061c", "\u0300\u0301"
_OPTIONAL_MARK_CHARACTERS = f"{_HEBREW_POINTS}{_ARABIC_VOWELS}{_TATWEEL}{_DIRECTION_MARKS}"
_CYRILLIC_RANGE, _HEBREW_RANGE = "а-џґ", "א-ת"
_OPTIONAL_MARK_PATTERN = re.compile(f"[{_OPTIONAL_MARK_CHARACTERS}]")

# Each rule has a set of characters, a pattern for their context, and their replacement.
_SCRIPT_RULES = [
    (_OPTIONAL_MARK_CHARACTERS, "", ""),
    (_STRESS_MARKS, f"(?<=[{_CYRILLIC_RANGE}].)", ""),
    # A geresh may follow any letter. Gershayim precede an acronym's last letter, which
    # distinguishes them from a quotation mark after a prefix.
    ("'׳’", f"(?<=[{_HEBREW_RANGE}].)(?=[{_HEBREW_RANGE}])", rf"{JOIN_MARKER}\g<0>"),
    (
        '"״”',
        f"(?<=[{_HEBREW_RANGE}].)(?=[{_HEBREW_RANGE}](?:ים|ות|ית|י)?(?![{_HEBREW_RANGE}]))",
        rf"{JOIN_MARKER}\g<0>",
    ),
    ("`‘′", f"(?<=[{_CYRILLIC_RANGE}].)(?=[єїюя])", "'"),  # variants of the Ukrainian apostrophe
    ("ʼ", "(?<=[a-z].)", "'"),  # Unicode calls it a letter, but here it marks an elision.
    ("·•‧∙", "(?<=l.)(?=l)", f"{JOIN_MARKER}·"),  # Catalan
    ("‐–", "(?=[0-9])", "-"),
    ("।؟۔", "", "."),
    ("،؛", "", ","),
]
_COMPILED_SCRIPT_RULES = [
    (re.compile(f"[{characters}]"), re.compile(f"[{characters}]{context}"), replacement)
    for characters, context, replacement in _SCRIPT_RULES
]
_SCRIPT_RULE_PREFILTER = re.compile(f"[{''.join(rule[0] for rule in _SCRIPT_RULES)}]")

# The punctuation within names.
_NAME_PUNCTUATION_PATTERN = re.compile(
    r"""
      - (?<= [^\W\d_] - ) (?= [0-9]{1,3} [a-z]? (?! [a-z0-9] | -[0-9] ) )  # covid-19, not mid-1990s
    | \. (?: (?<! [\w.] \. ) | (?<= \basp \. ) | (?<= \bado \. ) | (?<= \bvb \. ) ) (?= net \b )
    | \. (?<= [a-z0-9] \. ) (?= js \b )                                     # node.js
    | & (?: (?<= \b [a-z] & ) | (?<= \b [a-z]{2} & ) ) (?= [a-z] \b )       # r&d, at&t
    """,
    re.VERBOSE,
)

_GREEK_LETTERS = filter(str.islower, map(chr, [*range(0x0390, 0x03CF), *range(0x1F00, 0x1FFD)]))
_CHARACTER_VARIANTS = {
    **{letter: unicodedata.normalize("NFD", letter)[0] for letter in _GREEK_LETTERS},
    "ς": "σ",
    "ß": "ss",
    "œ": "oe",
    **dict(zip("șț", "şţ", strict=True)),  # Romanian is often typed with a cedilla for its comma.
    **dict(zip("ёѐѝ", "ееи", strict=True)),
    **dict.fromkeys("أإآٱ", "ا"),
    **dict.fromkeys("یى", "ي"),
    **dict.fromkeys("ةۀہ", "ه"),
    "ک": "ك",
    "׳": "'",
    **dict.fromkeys("״”", '"'),
    **dict.fromkeys("\u200c\u200d", ""),  # the joiners, which Persian writers often omit
}
_FOLDING_TABLE = str.maketrans(_CHARACTER_VARIANTS)
_FOLDABLE_PATTERN = re.compile(
    f"[{''.join(old for old, new in _CHARACTER_VARIANTS.items() if old != new)}{_HANGUL_RANGE}]"
)
# A word that this does not match has just one spelling.
VARIANT_CANDIDATE_PATTERN = r"ss|oe|[^\x00-\x7f]"

DOTLESS_I_LANGUAGES = frozenset({"tr", "az"})
_TURKISH_SUFFIX_PATTERN = re.compile(r"['’ʼ](?<=\w.)(?:[a-zçğıöşü]+|[A-ZÇĞİÖŞÜ]+\b)")
_CHUNK_WITH_I_PATTERN = re.compile(r"(?<!\S)[^\sI]*+I\S*")
# Links, tags, codes, and letters or prefixes that Turkish words lack, as in "Instagram".
_NON_TURKISH_PATTERN = re.compile(r"[<>@=&0-9qwxQWX]|://|\bI[mnMN]")
_CAPITAL_I_PATTERN = re.compile("I(?!\u0307)")


def normalize_text(text: str) -> str:
    """Convert `text` to NFKC and lower case, and remove soft hyphens and similar characters."""
    if text.isascii():
        return text.lower()
    text = _IGNORED_CHARACTER_PATTERN.sub("", text)
    if len(text) > _MAX_MARK_RUN_LENGTH:
        text = _MARK_RUN_PATTERN.sub(rf"\g<0>{_GRAPHEME_JOINER}", text)
    # Most lines are in NFKC already, and a call per line takes Python's fast path for those.
    lines = [unicodedata.normalize("NFKC", line) for line in text.split("\n")]
    # The lower case of the Turkish "İ" has a second dot.
    return "\n".join(lines).lower().replace("i\u0307", "i")


def transform_matching_lines(
    lines: str, prefilter: "re.Pattern[str] | regex.Pattern[str]", transform: Callable[[str], str]
) -> str:
    """Apply a slow `transform` only to the lines that `prefilter` matches.

    `prefilter` must match within every line that `transform` would change.
    """
    parts, offset = [], 0
    match = prefilter.search(lines)
    while match:
        start = lines.rfind("\n", 0, match.start()) + 1
        end = lines.find("\n", start)
        end = len(lines) if end < 0 else end
        parts += [lines[offset:start], transform(lines[start:end])]
        offset, match = end, prefilter.search(lines, end)
    return "".join([*parts, lines[offset:]])


def classify_characters(text: str) -> tuple[Array, Array]:
    """Return each character's code point (uint32) and class bitmask (uint16), for the kernels."""
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    classes = _class_table[codes]
    if classes.all():
        return codes, classes
    is_present = np.zeros(len(_class_table), bool)
    is_present[codes] = True
    for code in np.flatnonzero(is_present & (_class_table == 0)).tolist():
        bits = (bit for bit, matcher in _CLASS_MATCHERS.items() if matcher(chr(code)))
        _class_table[code] = _CLASSIFIED_BIT + sum(bits)
    return codes, _class_table[codes]


def apply_script_rules(lines: str) -> str:
    """Remove optional marks and Korean particles, and add `JOIN_MARKER` to punctuation in words.

    `lines` holds one normalized chunk per line.
    """
    if not lines.isascii():
        # Only the rules whose characters occur need a pass.
        if present_characters := "".join(set(_SCRIPT_RULE_PREFILTER.findall(lines))):
            for characters, pattern, replacement in _COMPILED_SCRIPT_RULES:
                if characters.search(present_characters):
                    lines = pattern.sub(replacement, lines)
        lines = _HANGUL_RUN_PATTERN.sub(_strip_suffix_from_run, lines)
    return _NAME_PUNCTUATION_PATTERN.sub(lambda match: JOIN_MARKER + match[0], lines)


def strip_optional_marks(word: str) -> str:
    """Remove the optional vowel points and other marks of Arabic and Hebrew."""
    return _OPTIONAL_MARK_PATTERN.sub("", word)


def find_variant_keys(words: Iterable[str]) -> dict[str, str]:
    """Map each lower-case spelling variant to its key, such as "straße" to "strasse".

    Words that equal their key are omitted. Keys are not displayed, so all languages share a table.
    """
    candidates = filter(_FOLDABLE_PATTERN.search, filterfalse(str.isascii, words))
    keys = ((word, _stem_korean_word(word.translate(_FOLDING_TABLE))) for word in candidates)
    return {word: key for word, key in keys if key != word}


def fold_variants(words: list[str]) -> list[str]:
    """Replace each lower-case word with its key from `find_variant_keys`."""
    keys = find_variant_keys(words)
    return [keys.get(word, word) for word in words] if keys else words


def normalize_turkish(text: str) -> str:
    """Convert capital I to a dotless i, and remove the suffixes that follow apostrophes.

    `text` must still have its original case. Both changes would be wrong in other languages.
    """
    text = _TURKISH_SUFFIX_PATTERN.sub("", text)
    return _CHUNK_WITH_I_PATTERN.sub(_replace_capital_i, text) if "I" in text else text


def _replace_capital_i(match: re.Match[str]) -> str:
    chunk = match[0]
    return chunk if _NON_TURKISH_PATTERN.search(chunk) else _CAPITAL_I_PATTERN.sub("ı", chunk)


def _stem_korean_word(word: str) -> str:
    """Remove Korean suffixes until none is left.

    A noun that only seems to end in a particle loses it when it stands alone, but not before a real
    particle. Repeated removal gives both forms the same stem.
    """
    while (stripped := _strip_korean_suffix(word)) != word:
        word = stripped
    return word


def _strip_suffix_from_run(run: re.Match[str]) -> str:
    """Remove one suffix from a run of Hangul, and separate a number from its unit."""
    previous_character = run.string[run.start() - 1] if run.start() else ""
    if not previous_character.isalnum():
        return _strip_korean_suffix(run[0])
    # The whole run may be a particle, as in "AI가".
    stripped = _strip_korean_suffix(previous_character + run[0])[1:]
    return f" {stripped}" if previous_character.isdigit() else stripped


def _strip_korean_suffix(word: str) -> str:
    if word[-1:] not in _SUFFIX_LAST_SYLLABLES or word.endswith(_KOREAN_EXCEPTIONS):
        return word
    for length in range(min(_MAX_SUFFIX_LENGTH, len(word) - 1), 0, -1):
        constraints = _KOREAN_SUFFIXES.get(word[-length:])
        if constraints and _can_take_suffix(word[:-length], *constraints):
            return word[:-length]
    return word


def _can_take_suffix(stem: str, allowed_finals: frozenset[int], min_stem_length: int) -> bool:
    if not _FIRST_HANGUL_SYLLABLE <= stem[-1] <= _LAST_HANGUL_SYLLABLE:  # a foreign name
        return True
    final = (ord(stem[-1]) - ord(_FIRST_HANGUL_SYLLABLE)) % _N_FINALS
    return len(stem) >= min_stem_length and final in allowed_finals
