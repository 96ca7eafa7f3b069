"""Learned boilerplate, the removal summary, and the cleaner's serialization."""

import pickle
import subprocess
import sys
import textwrap

import numpy as np
import polars as pl
import pytest
from samples import THEMES, has_theme_topics, make_themed_texts

from topicmix import TopicModel
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.text.cleaning.cleaner import Cleaner, learn_cleaner
from topicmix.text.cleaning.edits import RemovalSummary

FOOTER = (
    "This note is meant for its addressee alone. If it has reached you in error, "
    "tell the sender and destroy all 3 copies."
)
LICENSE = (
    "Anyone may copy and change this work, provided that they keep the present notice with it."
)


def partition_texts(texts, boundaries=None):
    corpus = Partitioned.from_value(pl.Series(texts, dtype=pl.String), LocalExecutor(1))
    return corpus.repartition(boundaries) if boundaries else corpus


def learn_and_clean(texts):
    return learn_cleaner(partition_texts(texts)).clean(pl.Series(texts)).texts.to_list()


def make_prose(n_texts, length=25):
    words = [first + second for first in THEMES[0] for second in THEMES[1]]
    return make_themed_texts(n_texts, length, [words])


def test_footer_is_removed_at_any_line_width_and_position():
    bodies = make_prose(300)
    texts = bodies.copy()
    for row in range(0, 300, 10):
        wrapped = textwrap.fill(FOOTER.replace("3", str(row)), 30 + row // 3)
        forms = [
            f"{bodies[row]}\n\n{wrapped}",
            f"{bodies[row]} {FOOTER}",
            f"{wrapped} {bodies[row]}",
        ]
        texts[row] = forms[row % 3]
    assert learn_and_clean(texts) == bodies


def test_frequent_word_before_footer_is_preserved():
    bodies = [f"{text} {THEMES[2][row % 5]}" for row, text in enumerate(make_prose(200))]
    assert learn_and_clean([f"{body} {FOOTER}" for body in bodies]) == bodies


@pytest.mark.parametrize("line", ["Advertisement", "Posted with the Acme app", "■関連記事はこちら"])
def test_repeated_line_is_removed(line):
    bodies = make_prose(100)
    texts = [f"{body}\n{line}" if row % 3 else body for row, body in enumerate(bodies)]
    assert learn_and_clean(texts) == bodies


def test_footer_without_spaces_is_removed():
    rng = np.random.default_rng(0)
    bodies = ["".join(map(chr, rng.integers(0x4E00, 0x6000, 60))) + "。" for _ in range(50)]
    footer = (
        "本邮件及其附件含有保密信息，仅限于发送给上面地址中列出的个人或群组，禁止任何其他人使用。"
    )
    assert learn_and_clean([body + footer for body in bodies]) == bodies


def make_names(count):
    return [f"{a} {b}" for a in THEMES[0] for b in THEMES[2]][:count]


@pytest.mark.parametrize(
    "repeated_texts",
    [
        ["The price is too high"] * 60,
        [FOOTER] * 60,
        [f"{FOOTER}\n{name}" for name in make_names(60)],
        [f"Cannot log in today\n{body}" for body in make_prose(30, 30)],
        ["The price is too high"] * 5
        + [f"{body}\nThe price is too high" for body in make_prose(40, 30)],
        [f"{body} {LICENSE}" for body in make_prose(4, 30)],
    ],
    ids=["short answer", "copies", "form letter", "title", "answer in a column", "quotation"],
)
def test_repeated_content_is_not_boilerplate(repeated_texts):
    texts = make_prose(100) + repeated_texts
    assert learn_and_clean(texts) == texts


def test_text_with_only_boilerplate_is_preserved():
    assert learn_and_clean([f"{body} {FOOTER}" for body in make_prose(50)] + [FOOTER])[-1] == FOOTER


def test_update_keeps_previous_boilerplate():
    bodies = make_prose(40)
    first = learn_cleaner(partition_texts([f"{body}\n{FOOTER}" for body in bodies]))
    second = learn_cleaner(
        partition_texts([f"{body}\n{LICENSE}" for body in bodies]), previous=first
    )
    text = pl.Series([f"{LICENSE}\nNew words\n{FOOTER}"])
    assert first.clean(text).texts[0] == f"{LICENSE}\nNew words"
    assert second.clean(text).texts[0] == "New words"


def wrap_in_mails(bodies):
    mails = []
    for row, body in enumerate(bodies):
        name = ["Arvo", "Brisa", "Colm", "Dagny"][row % 4]
        mails.append(
            f"From: {name} <{name}{row}@example.com>\nTo: Di\nSubject: Re:\n\nHi Di,\n{body}\n\n"
            f"Best wishes,\n{name}\nAcme Works\n\n{FOOTER * (row % 2)}\n\n"
            f"On 5/3/2024 at 09:15, Desk wrote:\n> {bodies[row - 1]}"
        )
    return mails


def test_mails_have_the_topics_of_their_bodies():
    bodies = make_themed_texts(120)
    texts = learn_and_clean(wrap_in_mails(bodies))
    assert texts == bodies
    assert has_theme_topics(TopicModel(3, model="lda", n_jobs=1).fit(texts))


def test_cleaning_is_independent_of_partitioning(monkeypatch):
    monkeypatch.setattr("topicmix.text.cleaning.cleaner._SAMPLE_ROWS", 60)
    monkeypatch.setattr("topicmix.text.documents._ARROW_BATCH_SIZE", 70)
    texts = wrap_in_mails(make_prose(200))
    unsplit, split = partition_texts(texts), partition_texts(texts, [0, 1, 5, 90, 200])
    cleaner = learn_cleaner(unsplit)
    assert cleaner == learn_cleaner(split) != Cleaner()
    expected, results = cleaner.clean(unsplit.to_memory()), split.map(cleaner.clean).collect()
    assert [text for result in results for text in result.texts] == expected.texts.to_list()
    assert (
        RemovalSummary.sum_all(result.removals for result in reversed(results)) == expected.removals
    )
    assert [line.partition(", such as")[0] for line in expected.removals.format_lines()] == [
        "Removed mail headers from 200 documents",
        "Removed quoted replies from 200 documents",
        "Removed greetings from 200 documents",
        "Removed signatures from 200 documents",
        "Removed boilerplate from 100 documents",
    ]


def test_summary_example_is_truncated_and_escaped():
    texts = pl.Series(["\x1b[31mred", f"Fine.\n-- \n{FOOTER}"])
    assert Cleaner().clean(texts).removals.format_lines() == [
        'Removed markup from 1 document, such as "\\x1b[31m".',
        f'Removed signatures from 1 document, such as "-- {FOOTER[:56].strip()}...".',
    ]


@pytest.mark.parametrize("texts", [[], [""], ["", "1"] * 20])
def test_corpus_without_words_has_no_boilerplate(texts):
    assert learn_cleaner(partition_texts(texts)) == Cleaner()


def test_cleaner_is_serialized_as_validated_hashes():
    cleaner = learn_cleaner(partition_texts(wrap_in_mails(make_prose(40))))
    arrays = cleaner.to_arrays()
    assert [array.dtype for array in arrays.values()] == [np.int64]
    assert Cleaner.from_arrays(arrays) == pickle.loads(pickle.dumps(cleaner)) == cleaner
    assert Cleaner.from_arrays(Cleaner().to_arrays()) == Cleaner()
    hashes = arrays["boilerplate"]
    for damaged, message in [
        (hashes[::-1], f"nonnegative and increasing, got {hashes[-2]}"),
        (-hashes[:1], f"nonnegative and increasing, got {-hashes[0]}"),
        (hashes.astype(float), "1-D int64, got float64"),
        (hashes[None], r"1-D int64, got int64 \(1, "),
    ]:
        with pytest.raises(ValueError, match=f"boilerplate must be {message}"):
            Cleaner.from_arrays({"boilerplate": damaged})


def test_saved_hashes_are_stable():
    """Model files hold hashes, so those of a line and of a run must never change."""
    cleaner = Cleaner.from_arrays(
        {"boilerplate": np.array([6520508202103207050, 7271367594782838827])}
    )
    texts = pl.Series(
        ["Fine.\nPosted with the café app", "Fine. One two three four five six seven 八九"]
    )
    assert cleaner.clean(texts).texts.to_list() == ["Fine.", "Fine."]


FORK_SCRIPT = """
import multiprocessing, polars as pl
from topicmix.text.cleaning.cleaner import Cleaner

def clean(n_rows):
    texts = pl.Series((["Hi Ann,\\\\nThe <b>cafÃ©</b> is shut", *["Fine"] * 99] * 120)[:n_rows])
    return Cleaner().clean(texts).texts.to_list()

pl.DataFrame({"a": range(10**5)}).group_by("a").len().sort("a")  # starts Polars' threads
expected = [clean(2), clean(12_000)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(clean, [2, 12_000]).get(60) == expected
assert expected[0][0].split() == ["The", "café", "is", "shut"]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
def test_cleaning_works_in_forked_process():
    run = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", FORK_SCRIPT], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
