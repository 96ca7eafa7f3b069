import time
import zipfile
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts, read_report_data

from topicmix import Vectorizer
from topicmix.text.cleaning.edits import Edit, EditBuffer, EditKind, RemovalSummary
from topicmix.text.redaction import mask_label, mask_text

EMAILS = [
    "jane.doe+shop@mail.example.co.uk",
    "JOSÉ_o'neil@exämple.org",
    "jane[at]example[dot]org",
    "jane (at) example.org",
    "jane＠example.jp",
]
NUMBERS = [
    "+44 20 7946 0958",
    "(555) 867-5309",
    "555.867.5309",
    "867-5309",
    "06 12 34 56 78",
    "+49 (0)30/1234567",
    "０３－１２３４－５６７８",
    "4111 1111 1111 1111",
    "4111-1111-1111-1111",
    "123-45-6789",
    "12345678",
    "GB29 NWBK 6016 1331 9268 19",
    "de89370400440532013000",
    "AC9912345678",
    "06.12.34.56.78",
    "01.02.03.04.05",
    "06-12-20-11-10",
    "06. 12. 34. 56. 78",
    "212.5551234",
    "212555.1234",
    "555.1234",
    "1.2125551234",
    "+33.612345678",
    "612.345.678",
    "612 345 678",
    "867-2019",
    "212,555,1234",
    "212, 555, 1234",
    "+44, 20, 7946, 0958",
    "090ー1234ー5678",
    "123.456.789-09",
    "3782, 822463, 10005",
    "1234 1234 1234 1234",
    "1234, 1234, 1234, 1234",
    "4000, 2019, 1111, 1000",
]
GROUP_SEPARATORS = [
    *"_,.-–/\t\n\u2009\u202f\u00a0\u3000\u200b·•'|*:;~，",
    *[", ", ". ", " - ", " | ", "\r\n", "     ", "__"],
]
IBAN = "DE89370400440532013000"
NON_SENSITIVE_TEXTS = [
    "in 1999",
    "from 1914-1918",
    "in 1990, 1991 and 2000/2001",
    "on 2024-01-31 10:30",
    "on 31.01.2024",
    "on 1/31/2024",
    "cost $1,250,000.50",
    "some 2 500 000 people",
    "pi is 3.1415926",
    "COVID-19 and error 503",
    "ask @support at home. Now",
    "in 1990, 1991, 1992, 1993",
    "1990,1991,1992",
    "2018\t2019\t2020\n2021",
    "in 1066, 1215, 1492",
    "the war of 1337–1453",
    "1914-18 1939-45",
    "FY2019-2020 (2021-2022)",
    "in 2019. 300 people came",
    "in 2019, 300 people came",
    "in 2019 300 people came",
    "on March 15, 2019, 4523 people came",
    "March 12-15 2024",
    "Jan 31 2024 10:30:45",
    "10:30:45 01/31/2024",
    "2024-01-31T10:30:45",
    "2024-01-31, 2024-02-01",
    "01.02.2024 - 05.02.2024",
    "31.01.2024 09.30",
    "on 01. 02. 2024",
    "01/2019-03/2020",
    "12/03/2024 15.99",
    "pages 12, 15, 18, 22, 140",
    "sizes 100, 200, 1500",
    "1000, 2000, 3000, 4000",
    "1,234,567 people",
    "+1,234,567",
    "1,000, 2,000, 3,000",
    "10 000, 20 000, 30 000",
    "10,000-20,000",
    "1000-2000",
    "$10.99-12.99",
    "$1234567",
    "USD1,250,000",
    "12.345.678,90",
    "12 345 678 €",
    "₹12,34,567",
    "CHF 1'234'567.50",
    "2\u202f500\u202f000",
    "5000000 people",
    "p = 0.00001234",
]


@pytest.mark.parametrize("secret", EMAILS + NUMBERS)
def test_contact_details_are_masked(secret):
    placeholder = "[e-mail]" if secret in EMAILS else "[number]"
    assert mask_text(f"Reach me: {secret}, thanks.") == f"Reach me: {placeholder}, thanks."
    assert mask_text(f"連絡先は{secret}です") == f"連絡先は{placeholder}です"


@pytest.mark.parametrize("separator", GROUP_SEPARATORS)
@pytest.mark.parametrize("number", ["4539 1488 0343 6467", "212 555 0134", "06 12 34 56 78"])
def test_digits_are_masked_with_any_separator(number, separator):
    assert mask_text(f"It is {number.replace(' ', separator)}.") == "It is [number]."


@pytest.mark.parametrize("text", ["212 555 0134 $5", "$5, 8675309", "8675309 $50", "2019 8675309"])
def test_an_adjacent_amount_or_year_does_not_exempt_a_number(text):
    assert "[number]" in mask_text(text)


@pytest.mark.parametrize("text", NON_SENSITIVE_TEXTS)
def test_dates_and_amounts_are_not_masked(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("secret", [EMAILS[0], NUMBERS[0], "4539, 1488, 0343, 6467"])
def test_no_slice_reveals_part_of_a_secret(secret):
    text = f"____ {secret} ____"
    for offset in range(len(text)):
        for part in (mask_text(text, 0, offset), mask_text(text, offset)):
            assert part.strip("_ ") in ("", "[e-mail]", "[number]")


def test_mask_label_keeps_short_ids_and_masks_telephone_numbers():
    assert [mask_label(id) for id in ("12345678", "07700900123")] == ["12345678", "[number]"]


@pytest.mark.parametrize("unit", ["a", "1 ", "a@", "1999-", "a.", "111,", "1999, ", "1.11 ", " "])
def test_masking_repetitive_text_terminates(unit):
    start_time = time.process_time()
    assert mask_text("7 " + unit * 100_000, 0, 500)
    assert time.process_time() - start_time < 30  # Exponential backtracking would exceed this.


def test_report_and_rater_sheets_contain_no_contact_details(cli):
    secrets = "jane@example.org", "020 7946 0958", "gb29nwbk60161331926819"
    texts = [f"{text} {secrets[i % 3]}" for i, text in enumerate(make_themed_texts())]
    senders = [f"person{i % 2}@example.org" for i in range(90)]
    pl.DataFrame({"id": senders, "text": texts, "from": senders}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "-o", "out", "--group", "from")
    cli("sheets", "out", "-o", "raters")
    page, sheet = Path("out/report.html").read_text("utf-8"), pl.read_csv("raters/relevance.csv")
    for text in (page, " ".join(sheet["excerpt"])):
        assert "[number]" in text
        assert not any(part in text for part in ("example.org", "7946 0958", "60161331926819"))
    assert read_report_data("out/report.html")["groups"][0]["labels"] == [
        "[e-mail] 1",
        "[e-mail] 2",
    ]


def test_terminal_examples_are_masked_and_absent_without_excerpts(cli):
    footer = "Write to jane@example.org\n-- \nJane Doe, 020 7946 0958"
    pl.DataFrame({"text": [f"{text}. {footer}" for text in make_themed_texts()]}).write_csv(
        "in.csv"
    )
    log = "".join(cli("fit", "in.csv", "-k", 3, "-o", "out"))
    assert 'such as "[e-mail]"' in log
    assert 'such as "-- Jane Doe, [number]"' in log
    for command in ("fit in.csv -k 3 -o out --no-excerpts", "update out in.csv -o next"):
        log = "".join(cli(*command.split()))
        assert "Removed signatures from 90 documents.\n" in log
        assert "such as" not in log


@pytest.mark.parametrize("secret", ["jane@mail.example.org", "020 7946 0958"])
def test_no_example_reveals_part_of_a_secret(secret):
    text = f"{'=' * 70} {secret} {'=' * 70}"
    for start in range(len(text) - 5):
        for end in (start + 5, len(text)):
            buffer = EditBuffer(text)
            buffer.apply([Edit(start, end, EditKind.BOILERPLATE)])
            examples = {kind: [example] for kind, example in buffer.examples.items()}
            [line] = RemovalSummary.from_examples(examples).format_lines()
            assert line.split('"')[1].strip("=. ") in ("", "[e-mail]", "[number]")


@pytest.mark.parametrize("options", [[], ["--phrases"], ["--stem"], ["--language", "en,de"]])
@pytest.mark.parametrize("step", [1, 3])
def test_identifier_is_in_no_topic_or_model_file(options, step, cli):
    texts = make_themed_texts()
    texts[::step] = [f"the {text} {IBAN} {text}" for text in texts[::step]]
    pl.DataFrame({"text": texts}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "-o", "out", "--model", "lda", *options)
    with zipfile.ZipFile("out/model.topicmix") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents.append(Path("out/topics.csv").read_bytes())
    assert any(b"rocket" in content for content in contents)
    assert not any(IBAN[4:].encode() in content for content in contents)


def test_identifiers_are_counted_only_on_request():
    texts = [f"card {IBAN} passport C03005988 ipv6 rs123456 error 50301"] * 2
    vectorizer = Vectorizer().fit(["card lost"] * 2).partial_fit(texts)
    expected = {"card", "lost", "passport", "ipv6", "rs123456", "error", "error 50301"}
    assert set(vectorizer.words_) == expected
    assert IBAN.lower() in Vectorizer(extra_phrases=[IBAN]).fit(texts).words_
    assert "ENSG00000141510" in Vectorizer().fit([["ENSG00000141510"]] * 2).words_


def test_dimensions_are_words_and_not_identifiers():
    texts = ["monitor 1280x1024 account GB29NXBK60161331926819", "rocket orbit"] * 5
    words = Vectorizer(max_df=1.0).fit(texts).words_.to_list()
    assert sorted(words) == ["1280x1024", "account", "monitor", "orbit", "rocket"]
