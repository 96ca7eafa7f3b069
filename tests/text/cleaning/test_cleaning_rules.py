"""What the fixed rules remove, and what they preserve."""

import time

import numpy as np
import polars as pl
import pytest

from topicmix.text.cleaning.cleaner import Cleaner
from topicmix.text.cleaning.edits import RemovalSummary

BODY = "The pump in hall two leaks."
OLD = "Did the filter arrive?"

# In each of these, BODY is the author's only content.
MAILS = [
    f"From: Ann Lee <ann@example.com>\nTo: Bob\nCc: \nSubject: Re:\n{BODY}",
    "Message-ID: <1@example.com>\nDate: Tue, 5 Mar 2024 09:15:00 +0100\nFrom: ann@example.com\n"
    f"To: bob@example.com,\n\tcy@example.com\nStatus: RO\nX-Folder: \\Ann\\notes\n\n{BODY}",
    f"Message-ID: <1@example.com> From: ann@example.com X-To: Bob Ray X-FileName: ann.nsf {BODY}",
    f"{BODY}\n\nOn Tue, 5 Mar 2024 at 09:15, Bob wrote:\n> {OLD}\n>\n>> Older",
    f"On Tue, Mar 5, 2024 at 9:15 AM Bob Ray <bob@example.com>\nwrote:\n\n> {OLD}\n\n{BODY}",
    f"{BODY} On Tue, Mar 5, 2024 at 9:15 AM Bob <bob@example.com> wrote: > {OLD} > More",
    f"In article <1@example.edu> bob@example.edu (Bob\nRay) writes:\n>{OLD}\n\n{BODY}",
    f"Bob Ray (bob@example.edu) wrote:\n: {OLD}\n: Older\n\n{BODY}",
    f"Bob wrote:\n> {OLD}\n{BODY}",
    f">> Older\n> {OLD}\n{BODY}",
    f"{BODY}\n\nRegards,\nAnn\n\n> {OLD}",
    f"{BODY}\n\n -----Original Message-----\nFrom: \tRay, Bob\nSent:\tTuesday\nTo:\tAnn\n\n{OLD}",
    f"{BODY} -----Original Message----- From: Bob Sent: Tuesday To: Ann Subject: Filter {OLD}",
    f"{BODY}\n________________\nFrom: Bob\nSent: Tuesday\nTo: Ann\nSubject: Filter\n\n{OLD}",
    f"{BODY}\n\n*From:* Bob\n*Date:* Tuesday\n*To:* Ann\n*Subject:* Filter\n\n{OLD}",
    f"{BODY}\n\n\tBob Ray@ACME\n\tSent by: Cy Poe@ACME\n\t03/05/2001 09:30 AM\n\t\t\n"
    f"\t\t To: Ann Lee/LON/ACME@ACME, Di \nFox/LON/ACME@ACME\n\t\t cc: \n\t\t Subject: A\n\n{OLD}",
    f"{BODY} Bob Ray 03/05/2001 09:30 AM To: Ann Lee/LON/ACME@ACME cc: Subject: Filter {OLD}",
    "---------- Forwarded by Ann Lee/LON/ACME on 03/05/2001 \n11:45 AM ----------\n\n"
    f'"Bob Ray" <bob@example.com> on 03/05/2001 09:10:33 AM\nTo: Ann\ncc: \nSubject: \n\n{BODY}',
    "----- Forwarded by Ann Lee/LON/ACME on 03/05/2001 -----\n\n\tAcme Ltd.\n\t\n"
    f"\tFrom:  Bob Ray   03/05/2001 09:10 AM\n\t\n\nTo: Ann\ncc: \nSubject: \n\n{BODY}",
    "----- Forwarded by Ann Lee/LON/ACME on 03/05/2001 ----- Acme Ltd. "
    f"From: Bob Ray 03/05/2001 09:10 AM To: Ann cc: Subject: {BODY}",
    f"{BODY}\n\n\tAcme Ltd. \n\t\n\tFrom: Bob Ray\n\nTo: Ann\ncc: \nSubject: A\n\n{OLD}",
    f"{BODY}\n\nBob Ray\n03/05/2001 09:30 AM\nSent by: Cy Poe\nTo: Ann\ncc: \nSubject: A\n\n{OLD}",
    "To: " + "Ann Lee, Bob Ray, All Staff In The North, Cy \n" * 6 + f"Poe\nSubject: \n\n{BODY}",
    f"Message-ID: <1@example.com> From: Ann X-FileName: ann (Old Mail).pst {BODY}",
    f"{BODY}\n\n2024-03-05 9:15 GMT+01:00 Bob Ray <bob@example.com>:\n\n> {OLD}",
    f"{BODY}\n\nOn Monday, Bob wrote:\n> {OLD}\n",
    f"{BODY}\n\nBob Ray wrote:\n> {OLD}",
    f"Sehr geehrtes Support-Team,\n{BODY}",
    f"Estimado equipo de soporte,\n\n{BODY}",
    f"Hi Bob,\n{BODY}\nTalk to you soon,\nAnn Lee\nAcme Inc.",
    f"{BODY}\nThank you very much,\nAnn Lee\nSales Manager",
    f'{BODY}\n>>> "Bob Ray" <bob@example.com> 03/05/01 09:12AM >>>\n{OLD}',
    f"{BODY}\nAt 09:12 AM 3/5/01 -0500, you wrote:\n>{OLD}",
    f"From: Bob\nSubject: \nTo: Ann <ann@example.com>, Cy <\ncy@example.com>\n\nHi Ann,\n{BODY}",
    f"{BODY}\n- - - - original message - - - -\nfrom : bob\nsent : monday\nto : ann\n{OLD}",
    "- - - - forwarded by ann lee / lon / acme on 03 / 05 / 01 11 : 45\nam - - - -\nbob ray\n"
    f"03 / 05 / 01 09 : 10 am\nto : ann lee / lon / acme @ acme\ncc :\nsubject :\n{BODY}",
    f"{BODY}\n<Embedded Picture (Metafile)> << OLE Object: Picture >>\n - winmail.dat\n - a.ppt",
    f"{BODY} © 2020 Acme Ltd. All rights reserved.",
    f"{BODY} Copyright (C) 2020 The Authors.",
    f"{BODY}\n\nOn Tue, 5 Mar 2024 at 09:15, Bob wrote:\n> <<plan.xls>> {OLD}",
    f"Begin forwarded message:\n\n> From: Bob <bob@example.com>\n> Date: Tuesday\n>\n> {BODY}",
    f"-----Original Message-----\nFrom: Bob\nSent: Tuesday\nTo: Ann\n\n{BODY}",
    f"On Tue, 5 Mar 2024 at 09:15, Bob wrote:\n> {BODY}",
    f"From: Ann\nSubject: Re:\n\nKind regards,\nAnn\n\n-----Original Message-----\n{BODY}",
    f"Hallo Herr Roth,\n{BODY}\nMit freundlichen Grüßen\nAnna Weber\nLeiterin Einkauf\n\n"
    f"Von: Roth\nGesendet: Dienstag\nAn: Weber\nBetreff: AW: Filter\n\n{OLD}",
    f"{BODY}\n\nAm 05.03.2024 um 09:15 schrieb Bob Roth <bob@example.de>:\n> {OLD}",
    f"Bonjour Marie,\n{BODY}\nCordialement,\nJean\n\nLe 5 mars 2024 à 09:15, Marie a écrit :\n> x",
    f"{BODY}\n\nDe\xa0: Marie\nEnvoyé\xa0: mardi\nÀ\xa0: Jean\nObjet\xa0: Filtre\n\n{OLD}",
    f"Hola,\n{BODY}\nSaludos\nEva\n\nDe: Ana\nEnviado el: martes\nPara: Eva\nAsunto: A\n\n{OLD}",
    f"{BODY}\n\nIl giorno 5 mar 2024, alle ore 09:15, Ugo ha scritto:\n> {OLD}",
    f"{BODY}\n\nOp 5 mrt 2024 om 09:15 schreef Jan:\n> {OLD}",
    f"Dear Support Team, {BODY} Kind regards, Ann Lee Acme Ltd | +44 20 7946 0000",
    f"Good morning, Mr. Ray!\n{BODY}\n\nSincerely,\n\nDr. A. Lee\nHead of sales and service",
    f"Hi Bob,\n{BODY}\n\nAnn Lee\nAcme Corp.\n555-010-0199 (phone)",
    f"{BODY} Best regards, Ann Lee, northern branch",
    f"Hello, {BODY} Thanks, Ann",
    f"{BODY}\n-- \nAnn Lee | All opinions here are my own",
    f"{BODY}\n\nSent from my iPhone",
    f"Hi team,\\n\\n{BODY}\\r\\n\\r\\nRegards,\\nAnn",
    f"<div>{BODY}</div><div>On 3/5/24 9:15 AM, Bob wrote:</div><blockquote>{OLD}</blockquote>",
    f"{BODY}\n << File: plan.xls >>\n - map.doc",
    f"{BODY}\n--part-17\nContent-Type: image/png\n\n" + ("QUJD" * 19 + "\n") * 3 + "QQ==\n",
]

EXPECTED_BY_TEXT = {
    "From: Ann\nTo: Bob\nSubject: Re: Pump\n\nIt leaks.": "Pump It leaks.",
    "Hi Bob,\nThanks,\nAnn": "Thanks,",
    "Hi,\nWe need:\nApples\nPears": "We need: Apples Pears",
    "Subject: pump\nit leaks": "pump it leaks",
    "Subject: FW: Pump\nFrom: Ann\n\nOdd.\n---Original Message---\nA leak": "Pump Odd. A leak",
    "FYI\n-----Original Message-----\nIt leaks.\n-----Original Message-----\nOld": "FYI It leaks.",
    "Odd.\n---- Forwarded message ----\nFrom: Bob\nSubject: Pump\n\nA leak": "Odd. Pump A leak",
    "I got this:\nFrom: Bob\nSent: Tuesday\nTo: Ann\n\nYou won.": "I got this: You won.",
    "Hi,\nIt leaks.\nThanks,\nAnn\nP.S. So does the tap.": "It leaks. P.S. So does the tap.",
    "RT @ann_1: @bob my bag is lost #fail https://t.co/a1B2": "my bag is lost #fail",
    "@115712 Lunch w/@ann at bit.ly/a1B pic.twitter.com/a1B": "Lunch w/ at",
    "今日は@yamada電車が遅れています": "今日は電車が遅れています",
    "caf<U+00E9> <U+0001F600> <ed><U+00A0><U+00BD>": "café 😀",
    "Odd.\n--- Inline attachment follows ---\nFrom: Bob\nTo: Ann\nDate: 5 May\nSubject:\nA leak": (
        "Odd. A leak"
    ),
    "Wow RT@ann it snows": "Wow it snows",
    "Ask @ann@example.social or <bob@example.com>, see www.example.com/a.": "Ask or , see .",
    "<p class='a'>One<br/>two</p><script>if (a<b) c()</script><!-- no -->": "One two",
    "<abstract>An <jats:italic>old</jats:italic> map</abstract>": "An old map",
    "&lt;p&gt;Salt &amp;amp; sand&lt;/p&gt;": "Salt & sand",
    "<p>Use &lt;div&gt; here</p>": "Use &lt;div> here",
    "[quote=Bob]Old[/quote][b]New[/b] [url=https://example.com]map[/url]": "New map",
    "[quote]Only this[/quote]": "Only this",
    "See [the map](https://example.com/a_(b)) and ![a cat](cat.png)": "See the map and a cat",
    "[[Paris|The city]] and [[Rome]]{{cite web|title=A}}": "The city and Rome",
    "h2. Bug\n{code:java}run(){code} [~bob] [log|https://example.com]": "Bug run() log",
    "<@U024BE7> see <https://example.com|the map> <!here>": "see the map",
    "\x1b[31mfailed\x1b[0m": "failed",
    "the environ-\nmental assess\xad\nment of res\xadervoirs": (
        "the environmental assessment of reservoirs"
    ),
    "an assess- ment": "an assessment",
    r"one\ntwo caf\u00e9 \ud83d\ude00 th\xc3\xa9": "one two café 😀 thé",
    "one_x000D_\ntwo": "one two",
    "un caf=C3=A9 tr=\nop chaud": "un café trop chaud",
    "La fenêtre à l’école 😀".encode().decode("latin-1"): "La fenêtre à l’école 😀",
    "It’s open".encode().decode("cp1252"): "It’s open",
    "Новый мост".encode().decode("cp1251"): "Новый мост",
    **dict.fromkeys(["NA", " N/A ", "NULL", "nan", "<NA>"], ""),
}

UNCHANGED = [
    "",
    "From: the earliest times, people went To: the sea.",
    "From: Paris\nTo: Rome\nDate: 4 May\nThe flight was late.",
    "As Orwell wrote:\n\n> Never use a long word.\n\nHe was right.",
    "On 4 July 1776, Jefferson wrote:\n> We hold these truths\nand so on.",
    "Style matters.\nOrwell wrote:\n> Never use a long word.\nHe was right.",
    "On Monday, Smith wrote: we will not go.",
    "Write to <Ann Lee>@ACME",
    "The sign is new. © marks a work, and (c) 2020 Acme is its plain form.",
    "© 2020 Acme Ltd.",
    "Meet @1200 to compare Amazon.com/eBay",
    "Dear me, said Alice. Dear old Tom was late.",
    "Dear Emma, she thought, would never come.",
    "Thanks to the new law, rents fell.\nBest of all, they stayed low.",
    "He sent his best wishes to the Queen, with regards to the treaty.",
    "Hello World in five languages",
    "Use List<String> and Box<B> if a < b and c > d, or a <b and c> d.",
    "x[i] and handlers[0](event) and rows[[1]] and {{ name }}",
    ">>> print(1)\n1\n>>> print(2)",
    r"Open C:\new\table, where $\nu = 3$.",
    r'Why does "\n" not work?',
    'int main() {\n  printf("one\\n");\n  return 0;\n}',
    "FILES=20\nBUFFERS=30\n",
    "a well-\nknown pre-\nand post-war state-of-\nthe-art Franco-\nGerman plan",
    "Ten at 5@3, with @Override and @cache(size).",
    "NA is the code of Namibia",
    "None",
    "São Paulo, «Gruß», déjà\xa0vu, Ångström",
    "One\r\ntwo: AT&T; <three>\r\n",
    # Cleaning would leave these without a word.
    "Thanks!",
    "Hello",
    "https://example.com/map",
]


def clean_text(text):
    return Cleaner().clean(pl.Series([text])).texts[0]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_mail_is_reduced_to_its_body(line_end):
    actual = {mail: clean_text(mail.replace("\n", line_end)).strip("_\n ") for mail in MAILS}
    assert {mail: text for mail, text in actual.items() if text != BODY} == {}


def test_artifacts_are_removed_and_content_is_preserved():
    assert {
        text: " ".join(clean_text(text).split()) for text in EXPECTED_BY_TEXT
    } == EXPECTED_BY_TEXT


def test_clean_text_is_unchanged():
    texts = pl.Series(UNCHANGED)
    cleaned = Cleaner().clean(texts)
    assert cleaned.texts.to_list() == UNCHANGED
    assert cleaned.texts is texts
    assert cleaned.removals.format_lines() == []


def make_scrambled_texts(n_texts):
    """Concatenate random slices of all the examples."""
    rng, sources = np.random.default_rng(0), [*MAILS, *EXPECTED_BY_TEXT, *UNCHANGED]
    texts = []
    for _ in range(n_texts):
        examples = [sources[i] for i in rng.integers(len(sources), size=rng.integers(1, 5))]
        cuts = [rng.integers(len(text) // 2 + 1, size=2) * rng.integers(2) for text in examples]
        slices = [text[a : len(text) - b] for text, (a, b) in zip(examples, cuts, strict=True)]
        texts.append(str(rng.choice(["\n", " ", ""])).join(slices))
    return texts


def test_single_batched_and_traced_cleaning_agree():
    texts = make_scrambled_texts(1500)
    for text, batch_result in zip(texts, Cleaner().clean(pl.Series(texts)).texts, strict=True):
        cleaned, starts, ends = Cleaner().clean_with_offsets(text)
        assert cleaned == batch_result == clean_text(text)
        assert len(starts) == len(ends) == len(cleaned)
        assert (starts < ends).all()
        assert (np.diff(starts) >= 0).all()
        for char, start, end in zip(cleaned, starts, ends, strict=True):
            assert end > start + 1 or char == text[start] or char.isspace() or not char.isascii()


def test_batch_summary_equals_sum_of_row_summaries():
    texts = [*make_scrambled_texts(200), f"{BODY}\r\n-- \r\nÉva", f" {BODY}\n--\nAnn\n"]
    row_sum = RemovalSummary.sum_all(Cleaner().clean(pl.Series([text])).removals for text in texts)
    assert row_sum == Cleaner().clean(pl.Series(texts)).removals


def test_offsets_map_words_to_the_original():
    text = "Hi Bob,\r\nThe <b>cafÃ©</b> has an environ-\r\nmental prize.\r\n-- \r\nAnn"
    cleaned, starts, ends = Cleaner().clean_with_offsets(text)
    originals = {}
    for word in ("café", "environmental", "prize"):
        offset = cleaned.index(word)
        originals[word] = text[starts[offset] : ends[offset + len(word) - 1]]
    assert "cafÃ©" in originals.pop("café")
    assert originals == {"environmental": "environ-\r\nmental", "prize": "prize"}


REPEATED_UNITS = [
    *"< <a <a_ <!-- <script> </a> [ [[ [a]( [/b] [quote] {{a| @ a@ a@b. :// www.".split(),
    *r"- _ \ \n \u00e9 &amp; &a a = =C3=A9 Ã© !a. <http:a| << From: a:".split(),
    *[" ", "\n", "\n ", "\n>", ">\nx\n", "a-\n", "<a b ", '<a "', "To: a\n", "From: a To: b@c "],
    *["Hi ", "Thanks,\n", "\n-- \n", " Regards, Ann", "On 9:15 Bob wrote:\n", " schrieb ", "re: "],
    *["--Forwarded ", "x\n---Original Message---\n", "-----BEGIN PGP ", "From: a\nSubject: b\n"],
    *[
        "To: a,\nb\n",
        "- ",
        ">>> ",
        ". © ",
        ".co/",
        " <a@b",
        "<ed>",
        "\nAnn wrote:\n>",
        "\n\tA\n\t\n",
    ],
    "A A A 03/05/2001 09:30 AM To: a cc: Subject: b ",
]


def test_time_is_linear_in_text_length():
    # Sets the prefilter flags of the rules under test.
    triggers = (
        " <b> [/b] ]] &amp; @ann a@b.c wrote: Subject: Regards\nco-\nop \\n content-type: =20\n"
    )

    def measure_seconds(unit, length):
        texts = [
            f"Hi {unit * (length // len(unit))}{triggers}",
            f"Subject:{unit * (length // len(unit))}",
        ]
        start = time.process_time()
        Cleaner().clean(pl.Series(texts))
        return time.process_time() - start

    for unit in REPEATED_UNITS:
        limit = 50 * measure_seconds(unit, 1000) + 0.02
        assert any(measure_seconds(unit, 16_000) < limit for _ in range(3)), (
            unit
        )  # Retry after a GC pause.
