"""The tokenizer against a naive reference, which runs its rules as patterns on Polars' engine."""

import html
import random
import re
import time

import numpy as np
import polars as pl
import pytest
from icu4py.breakers import WordBreaker

from topicmix import InputError, Vectorizer
from topicmix.kernels.cpu.csr import count_keys
from topicmix.kernels.cpu.tokenizer import group_chunks_by_kind
from topicmix.text.markup import strip_markup_from_series, strip_markup_to_utf8
from topicmix.text.passages import split_passages
from topicmix.text.serialization import serialize_vocabulary
from topicmix.text.tokenizer import is_word, tokenize
from topicmix.text.vectorizer import get_vocabulary, restore_vectorizer

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
NON_WORD_PATTERN = (
    r"(?:[a-z][a-z0-9+]*://|www\.)[!-~]+"
    r"|(?:[a-z0-9._%+-]|\p{Latin})+@[a-z0-9-]+(?:\.[a-z0-9-]+)+"
    r"|(?:[a-z0-9-]+\.)+(?:com|org|edu|gov|net/|io/|ly/|co/)(?:(?:/|\b)[!-~]*)"
    r"|[a-z]+n['’]t\b"
)
TOKEN_PATTERN = (
    r"\b[cf]#|\bc\+\+|[.,;:!?()。、]"
    r"|(?:\p{Cyrillic}['’ʼ]\p{Cyrillic}|[\p{L}\p{N}])"
    r"(?:\p{Cyrillic}['’ʼ]\p{Cyrillic}|[\p{L}\p{M}\p{N}]|[\x{200c}\x{200d}]\p{L})*"
)
ATTRIBUTE_PATTERN = r"""[a-z_:][-a-z0-9_:.]*\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'<>]+)"""
MARKUP_PATTERN = (
    r"(?is)<script\b[^<>]*>(?:[^<]|<[^s]|<s[^c])*?</script\s*>|<style\b[^<>]*>[^<]*</style\s*>"
    r"|<!--(?:[^<]|<[^!])*?-->|<!doctype[^<>]*>|<\?xml[^<>]*>|<(?:a|b|br|p|s)\s*/?>"
    r"|</[a-z][-a-z0-9:]*\s*>|\x1b\[[0-9;]*m"
    rf"|<[a-z][-a-z0-9:]*(?:\s+[-a-z]+)*\s+{ATTRIBUTE_PATTERN}"
    rf"(?:\s*(?:{ATTRIBUTE_PATTERN}|[-a-z]+))*\s*/?>"
)

SPACES = [" ", " ", "\n", "\t", "\xa0", "\u3000", "\x00", "\x1c", "\x85"]
URL_FRAGMENTS = "a b n t 1 . . - + @ :// / ' n't www. .com .net/ é 猫 _ % a@b.c".split()
WORD_FRAGMENTS = [
    *"a c f J I word Word 1 0 . - ++ # ' ’ ʼ n’t é É ß İ п я Ї ™ ½ Ⅷ ﬁ Ａ ． ＠".split(),
    *"猫 東京 の です カタ 한 น้ำ भा ि 。 , ( ? st th 😀 ‿ Ⓐ".split(),
    *"\u0301\u0307\u030c\u200c\u200d\xad\ufeff\ufe0f\ufdd0",
    " ΟΔΟΣ ",  # isolated, because Polars versions differ on a final sigma next to a mark
    *["M" * 30, "M" * 10, *SPACES],
]
TAG_FRAGMENTS = [
    *"< > </ /> <a <p <b> </b> <br <script> </script> <style> </style> <!-- --> <!doctype".split(),
    *"""href = =" " ' x é &amp; &#233; &#x1F600; &lt; & ; \x1b[ 31m""".split(),
    *["<script ", *SPACES],
]


def make_random_texts(fragments, count=2000):
    rng = random.Random(0)
    return ["".join(rng.choices(fragments, k=rng.randint(0, 12))) for _ in range(count)]


def normalize_naively(texts):
    texts = texts.str.replace_all(r"[\x{ad}\x{feff}\x{fe0f}™℠]", "").str.normalize("NFKC")
    return texts.str.to_lowercase().str.replace_all("i\u0307", "i")


def segment_naively(chunk):
    chunk = chunk.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
    return " ".join(WordBreaker(chunk, ""))


def tokenize_naively(texts):
    """Return each text's tokens, with "" for non-words. Chunks are not deduplicated."""
    by_text = [re.split("[\x00-\x20]", text) for text in texts]
    chunks = pl.Series([chunk for text_chunks in by_text for chunk in text_chunks])
    chunks = normalize_naively(chunks.str.replace(r"^[!-`]{60,61}$", ""))
    chunks = chunks.str.replace_all(NON_WORD_PATTERN, " . ")
    spaced = [
        segment_naively(chunk) if unspaced else chunk
        for chunk, unspaced in zip(chunks, chunks.str.contains(UNSPACED), strict=True)
    ]
    token = pl.element().str
    is_counted = token.contains(r"^(?:\p{Han}|\p{Hangul}|.{2,40})$") & ~token.contains(
        r"^\P{L}*$|^\p{Hiragana}{1,3}$|^[0-9]+(?:st|nd|rd|th)$"
    )
    word_or_empty = pl.when(is_counted).then(token.replace_all("[’ʼ]", "'")).otherwise(pl.lit(""))
    by_chunk = iter(
        pl.Series(spaced).str.extract_all(TOKEN_PATTERN).list.eval(word_or_empty).to_list()
    )
    return [[token for _ in row for token in next(by_chunk)] for row in by_text]


def tokenize_texts(texts, pattern=None, script_rules=True):
    tokens = tokenize(pl.Series(texts), pattern, script_rules)
    terms = [term if pattern or is_word(term) else "" for term in tokens.terms]
    return [[terms[i] for i in ids] for ids in np.split(tokens.ids, tokens.indptr[1:-1])]


@pytest.mark.parametrize(
    "fragments", [WORD_FRAGMENTS, URL_FRAGMENTS, WORD_FRAGMENTS + URL_FRAGMENTS]
)
def test_tokens_equal_the_reference(fragments):
    """These are all the rules that apply without `script_rules`."""
    texts = make_random_texts([*fragments, "\ufdd1"])
    assert tokenize_texts(texts, script_rules=False) == tokenize_naively(texts)


def find_names_naively(text):
    """Join each run of letters and digits to the previous one if a rule for names applies."""
    words = []
    runs = list(re.finditer("[a-z0-9]+", text))
    for previous, run, following in zip([None, *runs], runs, [*runs[1:], None], strict=False):
        separator = text[previous.end() if previous else 0 : run.start()]
        is_range = following and text[run.end() : following.start() + 1] in ("-1", "-2")
        is_version = re.fullmatch("[0-9]{1,3}[a-z]?", run[0]) and not is_range
        if previous and (
            (separator == "-" and previous[0][-1].isalpha() and is_version)
            or (separator == "." and (run[0] == "js" or (previous[0], run[0]) == ("asp", "net")))
            or (separator == "&" and re.fullmatch("[a-z]{1,2}&[a-z]", f"{previous[0]}&{run[0]}"))
        ):
            words[-1] += separator + run[0]
        elif run[0] == "net" and (
            separator.endswith(("-.", "&.", " .")) or text[: run.start()] == "."
        ):
            words.append(".net")
        else:
            words.append(run[0])
    return [word for word in words if len(word) > 1 and re.search("[a-z]", word)]


def test_names_equal_the_reference():
    texts = make_random_texts([*"a asp net .net .js js 1 2020 -1 - . & &b".split(), " ", " "], 5000)
    actual = [list(filter(None, tokens)) for tokens in tokenize_texts(texts)]
    assert actual == [find_names_naively(text) for text in texts]


def test_grouping_chunks_equals_python():
    chunks = sorted(
        set(" ".join(make_random_texts([*"a b é . : @ ' & - 1 M".split(), " "])).split())
    )

    def classify_chunk(chunk):
        is_unusual = len(chunk) >= 7 or re.search(r"^\..|.[.:@'&].|.-[0-9]", chunk)
        return int(bool(is_unusual)) if chunk.isascii() else 2

    data = np.frombuffer("".join(f"{chunk}\n" for chunk in chunks).encode(), np.uint8).copy()
    ids = np.arange(len(chunks), dtype=np.uint32)
    data, ends = group_chunks_by_kind(data, ids, 7)
    groups = [group.tobytes().decode().split() for group in np.split(data, ends[:-1])]
    assert groups == [
        [chunk for chunk in chunks if classify_chunk(chunk) == index] for index in range(3)
    ]
    assert np.concatenate(groups)[ids].tolist() == chunks


def test_markup_equals_the_reference(monkeypatch):
    monkeypatch.setattr("topicmix.text.documents._ARROW_BATCH_SIZE", 700)
    texts = pl.Series(make_random_texts(TAG_FRAGMENTS, 5000))
    expected = [
        re.sub(r"&#?[a-zA-Z0-9]+;", lambda entity: html.unescape(entity[0]), text)
        for text in texts.str.replace_all(MARKUP_PATTERN, " ")
    ]
    assert strip_markup_from_series(texts).to_list() == expected
    data, ends = strip_markup_to_utf8(texts)
    assert [row.tobytes().decode() for row in np.split(data, ends[:-1])] == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *r"\w+ \w* \w*? \S+ (?u)\b\w\w+\b (\w)(\w)+ (?P<a>\w)(?<b>\d) .{3} (?s).{3} \b".split(),
        *r"[\p{L}--\p{Han}]+ [\w&&[^a]]+ \pL{2,} \p{L}+ []a-c-]+ c\+\+|\w+ [*+?$]+".split(),
        *r"[\u00e0-\u00ff]+|\u732b \w+$ \w+(?:\s|$) ^\w+ (?m)^\w+$ \$|(\w)*".split(),
        *r"(?i)SS|WORD \w\x20\w \w\pZ\w \w+\s\w+ [^a]+ \w\B".split(),
        "(?x) [ac]+ # a comment (\n | \\d",
    ],
)
def test_a_pattern_matches_as_in_rust(pattern):
    texts = make_random_texts(WORD_FRAGMENTS, 400)
    expected = normalize_naively(pl.Series(texts)).str.extract_all(pattern).to_list()
    assert tokenize_texts(texts, pattern) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *r"[[:alpha:]]+ [[:^alpha:]x] \<\w \w\> \w\b{end} [a||b]+ \w++t \w{2}+".split(),
        *r"(?U)\w+ (?-u)\b\w+\b (?R). (?m:a$)|b$ [\x{e0}-\x{ff}]+ \u{732b} a{2}{3}".split(),
        "(?x) [a c]+",
    ],
)
def test_rust_only_syntax_raises_in_fit_and_in_saved_state(pattern):
    with pytest.raises(InputError, match=re.escape(repr(pattern))):
        Vectorizer(tokenizer=pattern).fit(["red fox"])
    vectorizer = Vectorizer(tokenizer=r"\w+").fit(["red fox"])
    values, arrays = serialize_vocabulary(get_vocabulary(vectorizer))
    values["fitted_with"]["tokenizer"] = pattern
    with pytest.raises(InputError, match=re.escape(repr(pattern))):
        restore_vectorizer(Vectorizer(), values, arrays)


def test_pattern_supports_lookaround():
    assert tokenize_texts(["@ann bob", "@cy"], r"(?<=@)\w+") == [["ann"], ["cy"]]
    assert tokenize_texts(["ann bob cy"], r"\w+(?= )") == [["ann", "bob"]]


@pytest.mark.parametrize("pattern", ["(", ")", "[a", "*", r"\p{Elvish}", r"\x{110000}", 5])
def test_invalid_pattern_raises(pattern):
    with pytest.raises(InputError, match="regular expression"):
        Vectorizer(tokenizer=pattern).fit(["red fox"])


def test_passages_count_words_as_the_reference_does():
    texts = pl.Series(make_random_texts(WORD_FRAGMENTS, 500))
    n_words = texts.str.count_matches(rf"{UNSPACED}{{1,2}}|[\S--{UNSPACED}]+")
    assert np.bincount(split_passages(texts, 1)[1]).tolist() == n_words.clip(1).to_list()


def test_count_keys_equals_a_dense_sum():
    rng = np.random.default_rng(0)
    indptr = np.cumsum([0, *rng.integers(0, 20, 30)])
    keys = rng.integers(-1, 8, indptr[-1]).astype(np.int32)
    weights = rng.integers(0, 3, indptr[-1]) / 2
    data, indices, new_indptr = count_keys(indptr, keys, weights, 8)
    expected, actual = np.zeros((30, 9)), np.zeros((30, 8))
    np.add.at(expected, (np.repeat(range(30), np.diff(indptr)), keys), weights)
    actual[np.repeat(range(30), np.diff(new_indptr)), indices] = data
    assert (actual == expected[:, :8]).all()
    assert len(data) == np.count_nonzero(actual)


@pytest.mark.parametrize(
    "unit",
    [
        *"a a. a1 é a@ xwww.aé \u0301\u0316 < <script> <!-- <style> &a".split(),
        *"a-1 a&b 가 1가 א׳ א״".split(),
        "<a b ",
        '<a b="',
    ],
)
def test_time_is_linear_on_pathological_text(unit):
    """Quadratic work on this much text would take many seconds."""
    tokenize_texts(["<b>é"])
    text = unit * (200_000 // len(unit)) + "_n't x=1> end"
    start = time.thread_time()
    assert tokenize_texts([text])[0][-1] == "end"
    assert time.thread_time() - start < 2
