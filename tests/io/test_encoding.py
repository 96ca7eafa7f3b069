"""Encodings are detected, and invalid bytes are counted or refused."""

from pathlib import Path

import pytest

from topicmix import InputError, read
from topicmix.io.encoding import read_text

GERMAN = ["Die Größe der Straße überrascht", "Schöne Grüße aus München", "Wir hätten gern Käse"]
FRENCH = ["L’été dernier, nous étions à Sète", "Le cœur a ses raisons", "La chambre était occupée"]
RUSSIAN = ["Обслуживание было очень хорошим", "Номер оказался холодным", "Завтрак подали поздно"]
JAPANESE = [
    "今日はとても良い天気ですね。",
    "駅から近くて便利なホテルでした。",
    "朝食が美味しかったです。",
]
CHINESE = [
    "今天的天气非常好，我们去公园散步。",
    "这家酒店的服务很周到。",
    "早餐的种类很多，味道不错。",
]
POLISH = ["Zażółć gęślą jaźń", "Śniadanie było świetne", "Pokój był źle posprzątany"]


def write_lines(lines, encoding, invalid_rows=(), invalid_byte=b"\x92"):
    encoded = [line.encode(encoding) for line in lines]
    for row in invalid_rows:
        encoded[row] += invalid_byte
    Path("a.txt").write_bytes(b"\n".join(encoded) + b"\n")
    return "a.txt"


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        (FRENCH, "cp1252"),
        (FRENCH, "mac_roman"),
        (FRENCH, "utf-8"),
        (POLISH, "cp1250"),
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (JAPANESE, "shift_jis"),
        (JAPANESE, "euc_jp"),
        (JAPANESE, "iso2022_jp"),
        (CHINESE, "gb18030"),
        (GERMAN, "cp850"),
    ],
)
def test_encoding_of_valid_files_is_detected(lines, encoding):
    dataset = read(write_lines(lines, encoding))
    assert dataset.documents.to_list() == lines
    assert "replaced" not in dataset.summary[0]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig"])
@pytest.mark.parametrize("lines", [FRENCH, JAPANESE, ["plain words"] * 3])
def test_unicode_encodings_are_detected(lines, encoding):
    Path("a.txt").write_bytes("\n".join(lines * 5).encode(encoding))
    assert read("a.txt").documents.to_list() == lines * 5


@pytest.mark.parametrize("partition_bytes", [300, 10**6])
@pytest.mark.parametrize("invalid_rows", [[0], [58], [1, 30, 59]])
@pytest.mark.parametrize(
    ("lines", "encoding", "invalid_byte", "is_explicit"),
    [
        (GERMAN, "utf-8", b"\x92", False),
        (GERMAN, "utf-8", b"\x92", True),
        (JAPANESE, "utf-8", b"\x92", False),
        (JAPANESE, "utf-8", b"\x92", True),
        (JAPANESE, "cp932", b"\x92", True),
        (FRENCH, "cp1252", b"\x81", True),
        (RUSSIAN, "cp1251", b"\x98", True),
    ],
)
def test_invalid_bytes_are_replaced(
    lines, encoding, invalid_byte, is_explicit, invalid_rows, partition_bytes, monkeypatch
):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", partition_bytes)
    lines = lines * 20
    dataset = read(
        write_lines(lines, encoding, invalid_rows, invalid_byte),
        encoding=encoding if is_explicit else None,
    )
    expected = [line + "\ufffd" if i in invalid_rows else line for i, line in enumerate(lines)]
    assert dataset.documents.to_list() == expected
    assert f"{len(invalid_rows)} invalid byte" in dataset.summary[0]


@pytest.mark.parametrize("partition_bytes", [400, 10**6])
@pytest.mark.parametrize("lines", [GERMAN, JAPANESE])
def test_an_invalid_byte_in_ascii_does_not_hide_later_utf_8(lines, partition_bytes, monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", partition_bytes)
    lines = ["plain words"] * 100 + lines * 3
    assert read(write_lines(lines, "utf-8", [0])).documents.to_list()[1:] == lines[1:]


def test_one_byte_in_an_early_chunk_does_not_decide_a_legacy_encoding(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 2000)
    lines = ["plain words"] * 200 + RUSSIAN * 20
    assert read(write_lines(lines, "cp1251", [0])).documents.to_list()[1:] == lines[1:]


def test_a_chunk_that_is_valid_utf_8_by_coincidence_keeps_the_legacy_encoding(monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 400)
    lines = CHINESE * 10 + ["plain words"] * 100 + ["model 模"]  # C4 A3 is also UTF-8.
    assert read(write_lines(lines, "gb18030")).documents.to_list() == lines


def test_an_invalid_byte_after_a_utf_8_byte_order_mark_is_counted():
    data = read(write_lines(["\ufeffone", "two"], "utf-8", [0]))
    assert data.documents.to_list() == ["one\ufffd", "two"]
    assert "1 invalid byte replaced" in data.summary[0]


def test_an_invalid_byte_past_the_detection_window_is_counted():
    data = read(write_lines(GERMAN * 3000, "utf-8", [8999]))
    assert data.documents.to_list()[-2:] == [GERMAN[1], GERMAN[2] + "\ufffd"]
    assert "1 invalid byte replaced" in data.summary[0]


@pytest.mark.parametrize("partition_bytes", [10**6, 10**7])
@pytest.mark.parametrize(
    ("lines", "encoding"), [(GERMAN, "utf-8"), (RUSSIAN, "cp1251"), (JAPANESE, "shift_jis")]
)
def test_encoding_is_detected_after_megabytes_of_ascii(
    lines, encoding, partition_bytes, monkeypatch
):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", partition_bytes)
    path = write_lines(["plain words " * 100 + "end"] * 2000 + lines, encoding)
    assert read(path).documents.to_list()[-3:] == lines


@pytest.mark.parametrize("symbol", ["·", "§", "°", "é", "—", "¬"])
def test_ocr_text_with_one_non_ascii_byte(symbol):
    lines = ["TBE C0MMITTEE MET 0N TUESDAY; rn 1l1 tbe rnotion was canied"] * 50 + [f"a {symbol} b"]
    assert read(write_lines(lines, "cp1252")).documents.to_list() == lines


def test_a_utf_8_byte_order_mark_is_not_named_in_the_summary():
    assert "; utf-8;" in read(write_lines(["\ufeffplain words", "more words"], "utf-8")).summary[0]


def test_declared_html_charset_is_used():
    lines = ["<html>", '<meta charset="iso-8859-7">', "<p>π</p>"]
    assert read(write_lines(lines, "iso-8859-7")).documents.to_list() == lines


def test_truncated_last_character_is_replaced():
    Path("a.txt").write_bytes("café\nthe end 😀".encode()[:-1])
    assert read("a.txt").documents.to_list() == ["café", "the end " + "\ufffd" * 3]


def test_documents_vocabularies_and_word_lists_are_read_alike():
    path = write_lines(GERMAN, "utf-8", [0])
    expected = [GERMAN[0] + "\ufffd", *GERMAN[1:]]
    assert read_text(Path(path)).splitlines() == expected
    document = read(path, format="document")
    assert document.documents[0].splitlines() == expected
    Path("a.ldac").write_text("1 0:1\n")
    counts = read("a.ldac", vocabulary=path)
    assert counts.documents.words.to_list() == expected
    assert all("1 invalid byte replaced" in dataset.summary[0] for dataset in (document, counts))


def test_many_invalid_bytes_raise_with_the_line_number_and_valid_advice():
    path = write_lines(["plain", *FRENCH * 3], "cp1252")
    with pytest.raises(InputError, match=r"Line 2 of a.txt is not valid utf-8.*actual encoding"):
        read(path, encoding="utf-8")
    assert read(path, encoding="cp1252").documents.to_list()[1:] == FRENCH * 3
    path = write_lines(GERMAN * 10, "utf-8", range(9, 29))
    with pytest.raises(InputError, match=r"Line 10 of a.txt .* --encoding utf-8"):
        read(path)
    assert read(path, encoding="utf-8").documents[0] == GERMAN[0]


def test_extra_byte_in_utf_16_raises():
    Path("a.txt").write_bytes("one\n".encode("utf-16") + b"\x92" + "two\n".encode("utf-16-le"))
    with pytest.raises(InputError, match=r"Line 2 of a\.txt"):
        read("a.txt")


@pytest.mark.parametrize("symbol", ["®", "€10"])
def test_english_with_one_distinct_symbol_is_detected_as_cp1252(symbol):
    lines = [f"The card from Acme {symbol} has not come, and I would like to know why"] * 3
    assert read(write_lines(lines, "cp1252")).documents.to_list() == lines
