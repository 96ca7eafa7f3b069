"""PDF and Word files are a document each, and those without text are named."""

import io
from concurrent.futures import ThreadPoolExecutor

import docx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from file_helpers import write_file, write_zip

from topicmix import InputError, read

IMAGE = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q "
ENCRYPTION = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>/ID[<00><00>]"
XMLNS = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def make_text_stream(*texts):
    return "BT /F 12 Tf 14 TL 50 700 Td " + " ".join(f"({text}) Tj T*" for text in texts) + " ET"


def make_pdf(*pages, trailer=""):
    font = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>"
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    for page in pages:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<<{font}>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(page)}>>stream\n{page}\nendstream",
        ]
    body = "".join(f"{i} 0 obj\n{content}\nendobj\n" for i, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{trailer}>>\n%%EOF".encode("cp1252")


def serialize_docx(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def make_docx(text):
    document = docx.Document()
    document.add_paragraph(text)
    return serialize_docx(document)


def test_a_pdf_keeps_its_lines_and_hyphens():
    path = write_file(
        "a.PDF",
        make_pdf(
            make_text_stream("The café time-", "table is", "late"), make_text_stream("Page two")
        ),
    )
    assert read(path).documents.to_list() == ["The café time-\ntable is\nlate\n\nPage two"]


def test_threads_may_read_pdfs_at_once():
    path = write_file("a.pdf", make_pdf(make_text_stream("A late train")))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: read(path).documents[0], range(20))) == {"A late train"}


UNREADABLE = {
    "scan.pdf": (make_pdf(IMAGE, IMAGE), "scanned"),
    "stamped.pdf": (make_pdf(IMAGE + make_text_stream("Scanned with a phone")), "scanned"),
    "locked.pdf": (make_pdf(make_text_stream("Secret"), trailer=ENCRYPTION), "password"),
    "cut.pdf": (b"%PDF-1.4\n1 0 obj", "damaged"),
    "empty.pdf": (b"", "damaged"),
    "locked.docx": (b"\xd0\xcf\x11\xe0" + bytes(600), "password"),
    "cut.docx": (make_docx("Lost")[:2000], "damaged"),
    "blank.docx": (make_docx(""), "blank"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_file_without_text_is_reported_and_skipped(name):
    content, cause = UNREADABLE[name]
    with pytest.raises(InputError, match=f"{cause}.*{name}"):
        read(write_file(f"docs/{name}", content))
    write_file("docs/good.pdf", make_pdf(make_text_stream("A late train"), IMAGE))
    data = read("docs")
    assert data.ids.to_list() == ["good.pdf"]
    assert all(part in data.summary[0] for part in (cause, name, "scanned pages not read: 1"))


def test_mixed_documents_are_read_from_directories_archives_and_globs():
    files = {
        "a/1.pdf": make_pdf(make_text_stream("one")),
        "a/2.DOCX": make_docx("two"),
        "a/~$2.DOCX": b"\x05owner",
        "b/3.txt": "three\nlines",
        "b/4.doc": b"\xd0\xcf\x11\xe0",
        "list.csv": "file,age\n1.pdf,30\n",
    }
    for name, content in files.items():
        write_file(f"docs/{name}", content)
    for data in (read("docs", keep="folder"), read(write_zip("a.zip", files), keep="folder")):
        assert data.documents.to_list() == ["one", "two", "three\nlines"]
        assert data.columns["folder"].to_list() == ["a", "a", "b"]
        assert "'b/4.doc', 'list.csv'" in data.summary[0]
    assert read("docs/a/*").summary == [
        "1 PDF file and 1 DOCX file: 2 rows; text in 'text'; one document a file"
    ]


def test_a_codebook_does_not_displace_the_table():
    write_file("study/codebook.pdf", make_pdf(*[make_text_stream("Codes " * 50)] * 50))
    write_file("study/answers.csv", "id,text\n1,a late train\n")
    assert read("study").documents.to_list() == ["a late train"]


def test_word_is_read_with_its_changes_accepted():
    def make_run(text):
        return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "On every page"
    box = f"<w:txbxContent><w:p>{make_run('boxed')}</w:p></w:txbxContent>"
    paragraph = f"""<w:p {XMLNS}><w:pPr><w:tabs><w:tab w:val="left" w:pos="9"/></w:tabs></w:pPr>
        {make_run("The tr")}{make_run("ain was ")}
        <w:del><w:r><w:delText>early</w:delText></w:r></w:del>
        <w:moveFrom>{make_run("moved")}</w:moveFrom><w:ins>{make_run("late")}</w:ins>
        <w:r><w:instrText>ADDIN ZOTERO_ITEM</w:instrText><w:br/></w:r>
        <w:hyperlink>{make_run("again")}</w:hyperlink><w:r><mc:AlternateContent>
        <mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r>
        </w:p>"""
    document.element.body.insert(0, parse_xml(paragraph))
    cells = document.add_table(1, 3).rows[0].cells
    cells[0].merge(cells[1]).text, cells[2].text = "merged", "cell"
    for kind, text in (("footnote", "a footnote"), ("comment", "a remark")):
        xml = f"<w:{kind}s {XMLNS}><w:{kind}><w:p>{make_run(text)}</w:p></w:{kind}></w:{kind}s>"
        part = Part(PackURI(f"/word/{kind}s.xml"), "text/xml", xml.encode(), document.part.package)
        document.part.relate_to(part, getattr(RELATIONSHIP_TYPE, f"{kind.upper()}S"))
    data = read(write_file("a.docx", serialize_docx(document)))
    assert data.documents[0] == "The train was late\nagain\nboxed\n\nmerged\ncell\n\na footnote"
    assert "comments not read: 1" in data.summary[0]
