"""Corpora with known answers, for the tests of the report."""

from datetime import date
from itertools import islice, product

import numpy as np
import polars as pl

MARKUP = "</script><img src=x onerror=alert(1)>'\"]) + datum.x"
FORMULA = '=HYPERLINK("x","y")'
LONG_GROUPS = [
    f"Department of Public Works and Regional Transport, office for the {end}" for end in "NS"
]
GROUPS = [
    MARKUP,
    FORMULA,
    "constructor",
    "__proto__",
    *LONG_GROUPS,
    *(f"Team {i}" for i in range(10)),
]
SUBJECTS = {
    "war": "civil war,army,soldiers,battle,general,regiment,cavalry,Great Britain,siege",
    "tax": "tax,taxes,taxed,revenue,budget,income,deficit,treasury,payroll",
    "food": "café,flour,butter,oven,recipe,pastry,sugar,dough,Straße",
    "space": "rocket,orbit,launch,comet,planet,galaxy,lunar,shuttle,telescope",
}


def make_study_table():
    """Four subjects in 2019 and, after 30 months, in 2022 and 2023. Space rises, and war falls.

    The first row is dated 1970, and is a group by itself. Every fourth text has markup, and the
    last is mostly unknown words. The group `LONG_GROUPS[0]` has only the subject "food".
    """
    rng, rows = np.random.default_rng(0), []
    fillers = make_words(40, "aeioulmnrs")  # These prevent near-duplicate documents.
    months = [(2019, m) for m in range(1, 13)] + [
        (2022 + m // 12, m % 12 + 1) for m in range(6, 24)
    ]
    for i in range(600):
        progress, group = i / 600, GROUPS[i % len(GROUPS)]
        probabilities = (
            [0, 0, 1, 0]
            if group == LONG_GROUPS[0]
            else [0.5 - progress / 2, 0.3, 0.2, progress / 2]
        )
        main, other = rng.choice(list(SUBJECTS), p=probabilities), rng.choice(list(SUBJECTS))
        words = [*rng.choice(SUBJECTS[main].split(","), 7), *["government"] * (i % 3 == 0) * 3]
        words += [*rng.choice(fillers, 4)]
        words += [*rng.choice(SUBJECTS[other].split(","), 6 * (i % 10 == 1))]
        text = " and the ".join(rng.permutation(words)) + f" <b>bold</b> {MARKUP}" * (i % 4 == 0)
        rows.append((f"{MARKUP}{i}", text, group, date(*months[i // 20], 1 + i % 20)))
    rows[0] = ("first", rows[0][1], "Alone", date(1970, 1, 1))
    rows[-1] = ("odd", " ".join(["oven", *make_words(60)]), *rows[-1][2:])
    return pl.DataFrame(rows, ["id", "text", MARKUP, "day"], orient="row")


def make_words(n, letters="bcdfghjklmnpqrstvwxz"):
    return ["".join(word) for word in islice(product(letters, repeat=4), 0, 7 * n, 7)]


def make_disjoint_texts(n_topics, n_docs, words=None):
    """Document `i` has the words of subject `i % n_topics`, which no other subject has."""
    words = np.reshape(words or make_words(4 * n_topics), (n_topics, -1))
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words[i % n_topics], 8)) for i in range(n_docs)]
