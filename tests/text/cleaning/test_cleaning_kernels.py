"""The prefilter and the byte-scanning kernels, compared with regular expressions."""

import re
from collections import defaultdict

import numpy as np
import polars as pl

from topicmix.kernels.cpu.cleaning import SHINGLE_WORDS, find_signature_offsets
from topicmix.text.cleaning.boilerplate import PhraseSet, list_phrases
from topicmix.text.cleaning.prefilter import Prefilter
from topicmix.text.documents import iter_utf8_batches


def make_random_texts(pieces, n_texts, max_pieces):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(pieces, rng.integers(max_pieces))) for _ in range(n_texts)]


def test_prefilter_flags_match_regular_expressions():
    groups = {
        "word": ["abcab", "abd"],
        "repeats": [r"d[ab]+ *c?d"],
        "long": [r"c[^dc]*d\n"],
        "start": [r"\0a b"],
        "end": [r"[cd]\s*\0"],
        "non-ASCII": ["éé", r"\xc3.d"],
    }
    prefilter = Prefilter(groups)
    pieces = [*"aaabbbAB   " * 3, *"cd\né"]
    texts = make_random_texts(pieces, 1000, 20) + make_random_texts(pieces, 1000, 300)
    (batch,) = iter_utf8_batches(pl.Series(texts))
    matched_flags = set()
    flags_by_row = prefilter.scan_texts(*batch)
    for row, text in enumerate(texts):
        framed = b"\0" + text.lstrip().encode() + b"\0"
        expected = {
            name
            for name, patterns in groups.items()
            if any(
                re.search(pattern.encode(), framed, re.IGNORECASE | re.DOTALL)
                for pattern in patterns
            )
        }
        assert flags_by_row.get(row, set()) == prefilter.scan_text(text) == expected, text
        matched_flags |= expected
    assert matched_flags == set(groups)


def find_signature_offset_naively(text, max_bytes, max_lines):
    for dashes in re.finditer(r"[\r\n](?=-- ?[\r\n](.*))", text, re.DOTALL):
        body, n_lines = text[: dashes.start()], len(re.findall(r"[^\r\n]+", dashes[1]))
        if len(text) - len(body) <= max_bytes and n_lines <= max_lines and "a" in body:
            return len(body.rstrip())
    return len(text)


def test_signature_offsets_match_naive_search():
    texts = make_random_texts(["a", "1", " ", "\n", "\r\n", "\n--", "\n--\n"], 2000, 15)
    ((data, ends),) = iter_utf8_batches(pl.Series(texts))
    starts = np.r_[0, ends[:-1]]
    expected = [find_signature_offset_naively(text, 16, 2) for text in texts]
    assert (find_signature_offsets(data, starts, ends, 16, 2) - starts).tolist() == expected
    assert 200 < (expected < ends - starts).sum() < 1800


def list_phrases_naively(text):
    """Map each phrase's kernel columns, without the document and the hash, to its words."""
    words = list(re.finditer("[a-zA-Zéж]+", text))
    ends = [0] + [len(text[: word.end()].encode()) for word in words]
    lines = defaultdict(list)
    for index, word in enumerate(words):
        lines[len(re.findall("[\r\n]", text[: word.start()]))].append(index)
    spans = [(first, SHINGLE_WORDS, 0) for first in range(len(words) - SHINGLE_WORDS + 1)]
    spans += [(indices[0], len(indices), 1) for indices in lines.values()]
    return {
        (ends[first], ends[first + count], first, count, is_line): (
            is_line,
            *(word.group().lower() for word in words[first : first + count]),
        )
        for first, count, is_line in spans
    }


def test_phrase_hashes_are_equal_exactly_for_equal_words():
    pieces = ["a ", "A, ", "a1", "b ", "b—", "a\xa0", "a😀", "éж ", "a\n", "b\r\n", "b"]
    texts = make_random_texts(pieces, 200, 40) + make_random_texts(pieces, 3, 900)
    (batch,) = iter_utf8_batches(pl.Series(texts))
    phrases, n_words = list_phrases(*batch)
    pairs = set()
    for document, text in enumerate(texts):
        expected = list_phrases_naively(text)
        actual = {tuple(row[2:]): row[1] for row in phrases[phrases[:, 0] == document].tolist()}
        assert actual.keys() == expected.keys()
        assert n_words[document] == len(re.findall("[a-zA-Zéж]+", text))
        pairs |= {(actual[columns], expected[columns]) for columns in actual}
    hashes, words = zip(*pairs, strict=True)
    assert len(pairs) == len(set(hashes)) == len(set(words)) < len(phrases)

    target_hashes = np.unique(hashes)[::3]
    assert np.array_equal(
        PhraseSet(target_hashes).find(*batch), phrases[np.isin(phrases[:, 1], target_hashes)]
    )
