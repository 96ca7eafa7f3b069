"""Mail gives its subject and body as the text, and its headers as columns."""

import gzip
import mailbox
import random
from email.message import EmailMessage
from pathlib import Path

import pytest
from file_helpers import ENCODERS, write_file, write_zip

from topicmix import InputError, read, scan
from topicmix.execution.local import LocalExecutor

BODY = "Le café était fermé à Genève.\n\nFrom now on we walk.\n> an old line"
RAW = f"""Message-ID: <1@example.org>
From: "Roy, Bé" <B.Roy@example.org>
To: a@example.org,
 c@example.org
date: Mon, 25 Mar 2024 23:30:00 -0700 (PDT)
Subject: Re: FW: =?utf-8?q?Tr=C3=A8s?=
 =?iso-8859-1?b?IHRhcmQ=?= déjà

{BODY}
"""
COLUMNS = {
    "sender": "b.roy@example.org",
    "from": '"Roy, Bé" <B.Roy@example.org>',
    "to": "a@example.org, c@example.org",
    "date": "2024-03-25T23:30:00-07:00",
    "subject": "Re: FW: Très tard déjà",
}
SEPARATORS = [
    "From 17@xxx Mon Mar 25 23:30:00 +0000 2024",
    "From - Mon Mar 25 23:30:00 2024",
    "From ",
]
MBOX = "".join(f"{separator}\n{RAW}\n" for separator in SEPARATORS)


def make_message(subject, body, **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "a@example.org", subject
    mail.set_content(body, **options)
    return mail


@pytest.mark.parametrize("variant", ENCODERS)
@pytest.mark.parametrize("name", ["a.EML", "saved.txt", "a.mbox", "Inbox"])
def test_mail_is_read_in_any_encoding_and_newline_style(name, variant):
    content, n_messages = (RAW, 1) if name in ("a.EML", "saved.txt") else (MBOX, 3)
    data = read(write_file(name, ENCODERS[variant](content)), keep=list(COLUMNS))
    assert data.documents.to_list() == [f"Très tard déjà\n\n{BODY}"] * n_messages
    assert data.columns.to_dicts() == [COLUMNS] * n_messages


def test_only_the_text_of_a_message_is_read():
    mail = make_message("Notes", "plain words")
    mail.add_alternative("<p>rich words</p>", subtype="html")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="a.pdf")
    mail.add_attachment("attached words", filename="a.txt")
    write_file("mail/1.eml", bytes(mail))
    write_file("mail/2.eml", bytes(make_message("", "<p>only rich</p>", subtype="html")))
    write_file(
        "mail/3.eml", b"Subject: =?x?b?!?=\nContent-Type: text/plain; charset=odd\n\n\xc3\xa9"
    )
    data = read("mail", keep="date")
    assert data.documents.to_list()[:2] == ["Notes\n\nplain words", "<p>only rich</p>"]
    assert data.documents[2].endswith("é")
    assert data.columns["date"].to_list() == [""] * 3
    assert "attachments not read: 2" in data.summary[0]


@pytest.mark.parametrize(
    ("subject", "subject_encoding", "charset"),
    [("Привет", "koi8-r", "koi8-r"), ("Grüße", "utf-8", "iso-8859-1")],
)
def test_a_raw_header_is_utf_8_or_in_the_charset_of_the_body(subject, subject_encoding, charset):
    content = f"Subject: {subject}\nContent-Type: text/plain; charset={charset}\n\nplain words"
    path = write_file("a.eml", content.encode(subject_encoding))
    assert read(path).documents.to_list() == [f"{subject}\n\nplain words"]


def test_messages_without_suffixes_keep_their_directory():
    write_file("mail/roy/inbox/1.", RAW)
    write_file("mail/roy/sent/2.", RAW)
    write_file("mail/roy/sent/3.", "From: the manager\nSubject: a memo\n\nTyped by hand")
    data = read("mail", keep=["folder", "sender"])
    assert data.columns.rows() == [
        ("roy/inbox", COLUMNS["sender"]),
        ("roy/sent", COLUMNS["sender"]),
        ("roy/sent", ""),
    ]


@pytest.mark.parametrize("size", [90, 333, 10**6])
def test_random_mailboxes_round_trip_at_any_partition_size(size, monkeypatch):
    rng, mbox, expected = random.Random(size), mailbox.mbox("a.mbox"), []
    samples = {"utf-8": "日本 é", "koi8-r": "поезд", "iso-2022-jp": "電車", "cp1252": "€ é"}
    for number in range(30):
        charset = rng.choice(list(samples))
        lines = [samples[charset], "From me at 10:30", "Subject: no", "", "word " * 30]
        body = "\n".join(["start", *rng.choices(lines, k=5), "end"])
        encoding = rng.choice(["base64", "quoted-printable", "8bit"])
        subject = f"{samples[charset]} {number}"
        mbox.add(make_message(subject, body, charset=charset, cte=encoding))
        expected.append(f"{subject}\n\n{body}")
    mbox.close()
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", size)
    data = Path("a.mbox").read_bytes()
    archive = write_zip("takeout.zip", {"Mail/All mail.mbox": data, "index.html": "<p>Export</p>"})
    for path in ("a.mbox", write_file("a.mbox.gz", gzip.compress(data)), archive):
        assert read(path).documents.to_list() == expected
    assert (len(scan("a.mbox").open(LocalExecutor(1)).documents.sizes) > 1) == (size < 1000)


def test_invalid_mail_files_raise():
    for name, content, cause in (("a.mbox", "Prose", "not mbox"), ("a.eml", bytes(9), "not mail")):
        with pytest.raises(InputError, match=cause):
            read(write_file(name, content))


def test_maildir_file_names_are_detected():
    names = ["1711366500.M5P17.mail.example.org", "1711366501.17_1.host!2,S", f"0001.{'7c' * 16}"]
    Path("inbox").mkdir()
    for name, prefix in zip(names, ["", "", f"{SEPARATORS[0]}\n"], strict=True):
        Path("inbox", name).write_bytes((prefix + RAW).encode())
    Path("inbox/1711366502.photo.jpg").write_bytes(b"\xff\xd8")
    data = read("inbox")
    assert data.ids.to_list() == sorted(names)
    assert data.documents.to_list() == [f"Très tard déjà\n\n{BODY}"] * 3


@pytest.mark.parametrize(
    "address",
    [
        "ann at example.org (Ann Example)",
        "ann en example.org",
        "Ann <ann at example.org>",
        "Ann at work.com <ann@example.org>",
    ],
)
def test_sender_of_a_mailman_archive_keeps_its_domain(address):
    path = write_file("a.txt", f"From ann  Mon Mar  4 10:00:00 2024\nFrom: {address}\n\nHello\n")
    assert read(path, keep="sender").columns["sender"].to_list() == ["ann@example.org"]
