"""An export of a news database gives one document per article, in every file format."""

import html
import io
import textwrap
from dataclasses import replace
from datetime import date

import docx
import pytest
from file_helpers import ENCODERS, write_file, write_zip
from test_document_files import make_pdf, make_text_stream

from topicmix import InputError, read, scan
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dates import parse_dates

HEADLINES = ["Café opens at the station", "March 2024 was wet", "SOURCE of the delays is found"]
SOURCES = ["The Example Courier", "Sample Times (London)", "Town Wire"]
BODIES = [
    ["LONDON: The morning train to the coast was late again, and nobody at the café knew why."],
    ["IN THE spring it rained.", "OBAMA: We know.", "Body", "March 3, 2024 was dry."],
    ["Source: a driver.", "BY now the line is open."],
]
ARTICLES = list(zip(range(1, 4), HEADLINES, SOURCES, BODIES, strict=True))
COLUMNS = ["headline", "source", "date", "byline"]


def make_lexisnexis(articles=ARTICLES):
    return "Download Request: Selected Items: 1-3\nTerms: (town)\n\n" + "".join(
        f"\n{f'{day} of 3 DOCUMENTS':^78}\n\n\n{source:^78}\n\n"
        f"{f'March {day}, 2024 Friday':^78}\n\n"
        f"{textwrap.fill(headline, 20)}\n\nBYLINE: Ann Example\n\nSECTION: NEWS; Pg. 2\n\n"
        f"LENGTH: 75 words\n\n"
        + "".join(textwrap.fill(paragraph, 60) + "\n\n" for paragraph in body)
        + "LANGUAGE: ENGLISH\n\nLOAD-DATE: April 9, 2024\n\nGRAPHIC: A photo\n\nAnother photo\n\n"
        f"{'Copyright 2024 Example Press':^78}\n{'All Rights Reserved':^78}\n"
        for day, headline, source, body in articles
    )


NEXIS_UNI_COVER = "Date and Time: Monday, March 4, 2024\nJob Number: 1\nDocuments (3)\n" + "".join(
    f"{day}. {headline}\nClient/Matter: -None-\nSearch Terms: town\nNarrowed by:\nNews\n-None-\n"
    for day, headline, _, _ in ARTICLES
)


def make_nexis_uni(articles=ARTICLES, cover=NEXIS_UNI_COVER):
    return cover + "".join(
        f"{headline}\n{source}\nMarch {day}, 2024 Friday 9:00 AM GMT\nFinal Edition\n\n"
        "Copyright 2024 Example Press All Rights Reserved\nLength:\xa075 words\n"
        "Byline:\xa0Ann Example\nBody\n\n" + "\n".join(body) + "\nGraphic\nA photo\n"
        "Classification\nLanguage:\xa0ENGLISH\nSubject:\xa0RAIL\nLoad-Date:\xa0April 9, 2024\n\n"
        "End of Document\n"
        for day, headline, source, body in articles
    )


def make_factiva(articles=ARTICLES):
    return (
        "".join(
            f"{'Business News' * (day % 2)}\n{headline}\nAnn Example\n1,075 words\n"
            f"{day} March 2024\n09:30\n{source}\nEXC\n2\nEnglish\n© 2024 Example Press\n\n"
            + "\n".join(body)
            + "\n"
            f"Page {day} of 3 © 2024 Factiva, Inc. All rights reserved.\n"
            f"Document EXC00000202403{day:02}ek3100001\n\n"
            for day, headline, source, body in articles
        )
        + "Search Summary\nText\ttown\n"
    )


def make_factiva_with_codes(separator="\t"):
    return "".join(
        f"SE\tNews\nHD\t{headline}\nBY\tAnn Example\nWC\t75 words\nPD\t{day} March 2024\n"
        f"SN\t{source}\nLA\tEnglish\nCY\t(c) 2024 Example Press\nLP\t{body[0]}\nTD\t"
        + "\n".join(body[1:])
        + f"\nNS\tgcat : General News\nPUB\tExample Press\n"
        f"AN\tDocument EXC00000202403{day:02}ek3100001\n"
        for day, headline, source, body in ARTICLES
    ).replace("\t", separator)


def encode_docx(text):
    document, buffer = docx.Document(), io.BytesIO()
    for line in text.split("\n"):
        document.add_paragraph(line)
    document.save(buffer)
    return buffer.getvalue()


def encode_rtf(text):
    escaped = "".join(char if char.isascii() else f"\\u{ord(char)}?" for char in text)
    link = r'{\field{\*\fldinst{HYPERLINK "https://example.org/1"}}{\fldrslt{\ul station}}}'
    escaped = escaped.replace("station", link).replace("\t", "\\cell ").replace("\n", "\\par\r\n")
    return ("{\\rtf1\\ansi\\ansicpg1252 " + escaped + "}").encode()


def encode_html(text):
    paragraphs = (html.escape(line).replace("\t", "</td><td>") for line in text.split("\n"))
    rows = "\n".join(f"<tr><td>{paragraph}</td></tr>" for paragraph in paragraphs)
    return f"<html><style>p {{}}</style><table>{rows}</table></html>".encode()


def encode_pdf(text):
    lines = [line.replace("\t", "  ") for line in text.split("\n")]
    return make_pdf(*(make_text_stream(*lines[i : i + 40]) for i in range(0, len(lines), 40)))


LAYOUTS = {
    "lexisnexis": make_lexisnexis(),
    "nexis uni": make_nexis_uni(),
    "nexis uni without a cover": make_nexis_uni(cover=""),
    "factiva": make_factiva(),
    "factiva with contents": "Café opens at the station.......2\n" + make_factiva(),
    "factiva with codes": make_factiva_with_codes(),
    "factiva with codes and spaces": make_factiva_with_codes(" "),
    "factiva with codes on separate lines": make_factiva_with_codes("\n"),
}
FILES = {f"{name}.TXT": encode for name, encode in ENCODERS.items()}
FILES |= {"a.DOCX": encode_docx, "a.rtf": encode_rtf, "a.html": encode_html, "a.pdf": encode_pdf}


def assert_articles(data):
    expected = [" ".join([headline, *body]) for _, headline, _, body in ARTICLES]
    assert [" ".join(text.split()) for text in data.documents] == expected
    assert data.columns["headline"].to_list() == HEADLINES
    assert data.columns["source"].to_list() == SOURCES
    assert data.columns["byline"].to_list() == ["Ann Example"] * 3
    dates = parse_dates(Partitioned.from_value(data.columns["date"], LocalExecutor(1)))
    assert dates.to_memory().to_list() == [date(2024, 3, day) for day in (1, 2, 3)]


@pytest.mark.parametrize("file_name", FILES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_export_gives_one_document_per_article(layout, file_name):
    data = read(write_file(file_name, FILES[file_name](LAYOUTS[layout])), keep=COLUMNS)
    assert_articles(data)
    assert data.ids.to_list() == [f"{file_name}#{number}" for number in (1, 2, 3)]
    assert "one document an article" in data.summary[0]


def test_nexis_uni_archive_skips_its_list_of_results():
    files = {f"{a[0]}.DOCX": encode_docx(make_nexis_uni([a], "")) for a in ARTICLES}
    files["Files (3)_doclist.DOCX"] = encode_docx(NEXIS_UNI_COVER)
    data = read(write_zip("a.zip", files), keep=COLUMNS)
    assert_articles(data)
    assert "a list of search results: 'Files (3)_doclist.DOCX'" in data.summary[0]
    with pytest.raises(InputError, match="a list of search results"):
        read(write_file("a.docx", encode_docx(NEXIS_UNI_COVER)))


def test_exports_and_ordinary_documents_share_a_directory():
    files = {"a.txt": make_lexisnexis(), "b.rtf": encode_rtf(make_factiva()), "c.txt": "An essay"}
    data = read(write_zip("a.zip", files), keep="source")
    assert data.columns["source"].to_list() == [*SOURCES, *SOURCES, ""]
    assert "lines outside the articles not read: 4" in data.summary[0]


@pytest.mark.parametrize("make_export", [make_lexisnexis, make_nexis_uni, make_factiva])
def test_truncated_export_keeps_its_last_article(make_export):
    text = make_export().partition(" the line is open")[0]
    documents = read(write_file("a.txt", text)).documents
    assert len(documents) == 3
    assert documents[2].endswith("BY now")


def test_highlight_is_text_and_other_fields_are_columns():
    text = make_lexisnexis().replace("75 words\n", "75 words\n\nHIGHLIGHT: A long wait\n")
    data = read(write_file("a.txt", text), keep=["graphic", "language"])
    assert data.documents[0].startswith(f"{HEADLINES[0]}\n\nA long wait\n\nLONDON")
    assert data.columns.row(0) == ("A photo Another photo", "ENGLISH")


def test_headline_and_paragraph_that_look_like_fields_are_text():
    articles = [(1, "Column: Late again", "Town Wire", ["UPDATE: It left.", "It was full."])]
    for text in (make_nexis_uni(articles), make_lexisnexis(articles).replace("LOAD-DATE", "URL")):
        text = text.partition("\nGRAPHIC")[0]
        [document] = read(write_file("a.txt", text)).documents
        assert " ".join(document.split()) == "Column: Late again UPDATE: It left. It was full."


def test_german_lexisnexis_export():
    text = (
        "Dokument 1 von 1\n\n  Der Kurier\n\n  Freitag 1. März 2024\n\nZug zu spät\n\n"
        "AUTOR: Anna\n\nLÄNGE: 9 Wörter\n\nDer Zug kam spät.\n\nUPDATE: 2. März 2024\n"
    )
    data = read(write_file("a.txt", text), keep=COLUMNS)
    assert data.documents.to_list() == ["Zug zu spät\n\nDer Zug kam spät."]
    assert data.columns.row(0) == ("Zug zu spät", "Der Kurier", "1. März 2024", "Anna")


@pytest.mark.parametrize(
    "marker", ["1 of 3 DOCUMENTS", "End of Document", "Document ABC00000202403010000000001", "Body"]
)
def test_a_marker_alone_is_not_an_export(marker):
    lines = ["The bus was late", marker, "A kind nurse", marker, "The last line"]
    assert read(write_file("a.txt", "\n".join(lines))).documents.to_list() == lines
    path = write_file("a.docx", encode_docx("\n".join(lines)))
    assert read(path).documents.to_list() == ["\n".join(lines)]


def test_document_format_keeps_an_export_whole():
    text = make_lexisnexis()
    assert read(write_file("a.txt", text), format="document").documents.to_list() == [text]


@pytest.mark.parametrize("make_export", [make_lexisnexis, make_nexis_uni, make_factiva])
@pytest.mark.parametrize("file_name", ["plain.TXT", "a.DOCX"])
def test_broadcast_transcript_in_an_export_is_one_article(make_export, file_name):
    body = ["Interviewer: Was the train late?", "Respondent: It was very late."] * 30
    text = make_export([(day, "Interview", "Town Radio", body) for day in (1, 2)])
    assert len(read(write_file(file_name, FILES[file_name](text))).ids) == 2


def test_legacy_detection_reads_as_older_results_need():
    def count_documents(path):
        return len(replace(scan(path), legacy_detection=True).open(LocalExecutor(1)).ids)

    assert count_documents(write_file("a.docx", encode_docx(make_nexis_uni()))) == 1
    assert count_documents(write_file("a.txt", make_factiva())) > 30
    assert count_documents(write_zip("a.zip", {"a.md": "An essay", "b.rtf": encode_rtf("a")})) == 1
    assert count_documents(write_file("a.csv", "id,text\nID,Text\n1,a\n2,b\n3,c\nid,text\n")) == 5


def test_rtf_file_is_a_document():
    files = {"a.rtf": r"{\rtf1\ansi Caf\'e9 \u-10179?\u-8704?\par}", "b.rtf": "Not RTF"}
    data = read(write_zip("a.zip", files))
    assert data.documents.to_list() == ["Café 😀"]
    assert "damaged or not RTF: 'b.rtf'" in data.summary[0]
