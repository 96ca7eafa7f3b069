"""Helpers and sample data for the reader tests."""

import json
import zipfile
from pathlib import Path

ENCODERS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "classic mac": lambda text: text.replace("\n", "\r").encode(),
    "padded": lambda text: f"\n\n{text.rstrip()}".encode(),
}

LONG_TEXT = "The morning train to the coast was late again, and nobody at the station could say why"
TWEETS = [
    {"text": "Short, and whole…", "quoted_status": {"text": f"Short, and whole… {LONG_TEXT}"}},
    {"text": LONG_TEXT[:50] + "… https://t.co/x", "extended_tweet": {"full_text": LONG_TEXT}},
    {
        "text": f"RT @ana: {LONG_TEXT[:40]}…",
        "retweeted_status": {
            "text": LONG_TEXT[:60] + "…",
            "extended_tweet": {"full_text": LONG_TEXT},
        },
    },
    {"text": f"@bo {LONG_TEXT[:70]}…", "note_tweet": {"text": LONG_TEXT}},
]
FULL_TEXTS = ["Short, and whole…", LONG_TEXT, LONG_TEXT, LONG_TEXT]


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_zip(name, files):
    with zipfile.ZipFile(name, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return Path(name)


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
