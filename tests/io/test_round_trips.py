"""Random tables of edge-case texts, and random counts, round-trip in every format."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

from topicmix import InputError, read

SEEDS = range(12)
WHOLE_ANSWERS = [
    *"comment Total id text Good NA null 4 007 1e3 Feedback".split(),
    "",
    "",
    "Why is it so slow?",
    "Name:",
    "Open-Ended Response",
]
FRAGMENTS = [
    *"the staff were kind|très bon|Größe|очень хорошо|良い天気|خدمة جيدة|सेवा|😀".split("|"),
    *['"', '""', '"quoted"', "'", ",", ", ", ";", "|", "\t", "\n", "\n\n", "\\", "#", "{", " "],
]


def generate_texts(rng, line_breaks=True):
    """The last is not blank, because blank lines at the end of a file are not rows."""
    texts = []
    for _ in range(rng.choice([1, 3, 8, 40])):
        mixed = "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 6))).strip()
        text = rng.choice(WHOLE_ANSWERS) if rng.random() < 0.4 else mixed
        texts.append(text if line_breaks else text.replace("\n", " "))
    return [*texts, rng.choice(["Total", "comment", "that is all"])]


def write_table(name, rows, rng):
    if name.endswith("sv"):
        separator = "\t" if name.endswith("tsv") else rng.choice(",;|")
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        with open(name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    elif name.endswith("xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    else:
        frame = pl.DataFrame(rows[1:], rows[0], orient="row")
        if name.endswith("parquet"):
            frame.write_parquet(name, row_group_size=7)
        elif name.endswith("jsonl"):
            frame.write_ndjson(name)
        else:
            Path(name).write_text(json.dumps(frame.to_dicts(), indent=rng.choice([None, 1])))


@pytest.fixture(params=["whole", "in partitions"])
def _set_partition_size(request, monkeypatch):
    if request.param == "in partitions":
        monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 250)


pytestmark = pytest.mark.usefixtures("_set_partition_size")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"])
def test_tables_with_a_header(suffix):
    for seed in SEEDS:
        rng = random.Random(seed)
        texts = generate_texts(rng)
        columns = {
            "text": texts,
            "id": [f"{row:03}" for row in range(len(texts))],
            "Branch": rng.choices(["North", "Total", "comment", "a, b"], k=len(texts)),
        }
        names = ["text", *rng.sample(["id", "Branch"], rng.randint(0, 2))]
        rng.shuffle(names)
        rows = [names, *zip(*(columns[name] for name in names), strict=True)]
        write_table(f"a.{suffix}", rows, rng)
        actual = read(f"a.{suffix}", keep=names).columns.to_dict(as_series=False)
        assert actual == {name: columns[name] for name in names}, seed
        assert read(f"a.{suffix}").documents.to_list() == texts, seed


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_tables_without_a_header(suffix):
    for seed in SEEDS:
        rng = random.Random(seed)
        texts = generate_texts(rng)
        rows = [[str(number), text] for number, text in enumerate(texts, 1)]
        write_table(f"a.{suffix}", rows, rng)
        assert read(f"a.{suffix}", text="2", header=False).documents.to_list() == texts, seed
        try:
            actual = read(f"a.{suffix}", text="2").documents.to_list()
        except InputError as error:
            actual = str(error)
        assert actual == texts or "--no-header" in actual, seed


def test_lines_documents_and_mallet():
    for seed in SEEDS:
        rng = random.Random(seed)
        lines = generate_texts(rng, line_breaks=False)
        Path("a.txt").write_text("\n".join(lines) + "\n", "utf-8")
        assert read("a.txt").documents.to_list() == lines, seed
        space = rng.choice(" \t")
        fields = (space.join([f"d{row}", "en", line]) for row, line in enumerate(lines))
        Path("a.mallet").write_text("\n".join(fields), "utf-8")
        assert read("a.mallet").documents.to_list() == lines, seed
        texts = generate_texts(rng)
        Path(f"directory{seed}").mkdir()
        for row, text in enumerate(texts):
            Path(f"directory{seed}/{row:03}.txt").write_text(text, "utf-8")
        assert read(f"directory{seed}").documents.to_list() == texts, seed


def write_counts(name, counts, rng):
    entries = sp.coo_matrix(counts)
    order = [
        np.arange(entries.nnz),
        np.argsort(entries.col, kind="stable"),
        rng.permutation(entries.nnz),
        np.roll(np.arange(entries.nnz), -1),  # sorted, except for the last entry
    ][rng.integers(4)]
    docs, words, values = entries.row[order], entries.col[order], entries.data[order]
    if name == "a.uci":
        sizes = "\n".join(map(str, [*counts.shape, entries.nnz]))
        np.savetxt(name, np.c_[docs + 1, words + 1, values], "%d", header=sizes, comments="")
    elif name.endswith("mtx"):
        matrix = sp.coo_matrix((values, (docs, words)), counts.shape)
        scipy.io.mmwrite(name, matrix.T if name == "transposed.mtx" else matrix)
    elif name == "a.ldac":
        pairs = [[f"{word}:{row[word]}" for word in np.flatnonzero(row)] for row in counts]
        Path(name).write_text(
            "".join(f"{len(row_pairs)} {' '.join(row_pairs)}\n" for row_pairs in pairs)
        )
    elif name == "a.svm":
        zero_based = bool(rng.integers(2))
        dump_svmlight_file(counts, np.zeros(len(counts)), name, zero_based=zero_based, comment="x")
    else:
        sp.save_npz(name, entries.asformat(rng.choice(["coo", "csr", "csc"])))


@pytest.mark.parametrize("name", ["a.uci", "a.mtx", "transposed.mtx", "a.ldac", "a.svm", "a.npz"])
def test_counts(name):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        counts = rng.poisson(rng.choice([0.05, 3]), (rng.integers(10, 90), rng.integers(2, 9)))
        counts[rng.random(len(counts)) < 0.1] = 0
        counts[:, rng.choice([0, -1])] = 0
        Path("vocab.txt").write_text("".join(f"w{word}\n" for word in range(counts.shape[1])))
        write_counts(name, counts, rng)
        assert read(name).documents.matrix.toarray().tolist() == counts.tolist(), seed
