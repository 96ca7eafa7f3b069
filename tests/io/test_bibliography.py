"""Exports of literature give the same papers in every format."""

from pathlib import Path

import pytest
from file_helpers import ENCODERS, write_file

from topicmix import InputError, read

TEXTS = [
    "Trains in the café society\n\nDelays rose by 50% in Düren & Köln. US - China trade fell.",
    "A note on nurses",
]
COLUMNS = {"year": ["2019", "2021"], "journal": ["Rail Studies", ""], "doi": ["10.1/a_b", ""]}

RIS = """Provider: A database
Content: text/plain

TY  - JOUR
T1  - Trains in the café society
AU  - Müller, A.
AU  - Roy, B.
XQ  - an unknown tag
  that goes on
JO  - Rail Studies
Y1  - 2019/03/01/
AB  - Delays rose by 50% in Düren & Köln.
US - China
AB  - trade fell.
DO  - 10.1/a_b
ER  -

2.
TY  - BOOK
TI  - A note on nurses
PY  - 2021///
ER  -
"""
WOS = """FN Clarivate Analytics Web of Science
VR 1.0
PT J
AU Müller, A.
   Roy, B.
TI Trains in the café
   society
SO Rail Studies
AB Delays rose by 50% in Düren & Köln.
   US - China trade fell.
C3 A newer tag
PY 2019
DI 10.1/a_b
ER

PT B
TI A note on nurses
EA JAN 2021
ER

EF
"""
WOS_TABS = (
    "PT\tAU\tTI\tSO\tAB\tPY\tDI\n"
    "J\tMüller, A.; Roy, B.\tTrains in the café society\tRail Studies\t"
    "Delays rose by 50% in Düren & Köln. US - China trade fell.\t2019\t10.1/a_b\t\n"
    "B\t\tA note on nurses\t\t\t2021\n"
)
PUBMED = """PMID- 101
OWN - NLM
DP  - 2019 Mar-Apr
TI  - Trains in the café
      society
LID - S01 [pii]
LID - 10.1/a_b [doi]
AB  - Delays rose by 50% in Düren & Köln.
      US - China trade fell.
AU  - Müller, A.
AUID- ORCID: 0000
AU  - Roy, B.
JT  - Rail Studies

PMID- 102
DP  - 2021
BTI - A note on nurses
"""
BIBTEX = r"""Scopus
EXPORT DATE: 05 March 2024

@string{rail = "Rail Studies"}
@ARTICLE{Müller 2019,
  Title = {{Trains} in the caf{\'e} \emph{society}},
  author = {Müller, A.; Roy, B.},
  journal = rail, YEAR = 2019, doi = {10.1/a_b},
  abstract = {Delays rose by 50% in D\"{u}ren \& Köln.
     {US} - China trade fell.},
}
@comment{not a paper}
@book{Müller 2019,
  title = "A note on nurses", date = {2021-05}, keywords = {a}, keywords = {b}
}
"""
EXPORTS = {"a.RIS": RIS, "a.ciw": WOS, "b.ciw": WOS_TABS, "a.nbib": PUBMED, "a.bib": BIBTEX}


@pytest.mark.parametrize("variant", ENCODERS)
@pytest.mark.parametrize("name", EXPORTS)
def test_title_and_abstract_are_the_text_under_any_name(name, variant):
    for path in (name, "export.txt"):
        data = read(write_file(path, ENCODERS[variant](EXPORTS[name])), keep=[*COLUMNS, "authors"])
        assert data.documents.to_list() == TEXTS
        assert data.columns.drop("authors").to_dict(as_series=False) == COLUMNS
        assert data.columns["authors"].to_list() == ["Müller, A.; Roy, B.", ""]
        assert "1 without an abstract" in data.summary[0]


@pytest.mark.parametrize(
    "ris",
    [
        RIS.replace("ER  -\n", "").replace("2.\n", ""),
        RIS.replace("TY  - BOOK\n", ""),
        RIS.replace("  - ", "\xa0\xa0– "),
        RIS.replace("  - ", " - ").replace("XQ - ", "KW - "),
        RIS.replace("TY  -", "ty  -").replace("AB  -", "ab  -").replace("ER  -", "er  -"),
    ],
)
def test_malformed_ris_loses_no_record(ris):
    assert read(write_file("a.txt", ris)).documents.to_list() == TEXTS


@pytest.mark.parametrize("name", EXPORTS)
def test_concatenated_exports_are_read_in_partitions(name, monkeypatch):
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 200)
    path = write_file(name, ("\ufeff" + EXPORTS[name]) * 5)
    assert read(path).documents.to_list() == TEXTS * 5


def test_directory_of_txt_exports_is_detected():
    for number, export in enumerate(EXPORTS.values()):
        write_file(f"all/savedrecs ({number}).txt", export)
    write_file("all/README.txt", "Searched in May.")
    data = read("all", keep="year")
    assert data.documents.to_list() == TEXTS * 5
    assert "README.txt" in data.summary[0]


def test_small_table_of_papers_is_not_auxiliary():
    write_file("all/a.ris", "".join(RIS.replace("50", str(i)) for i in range(20)))
    write_file("all/b.csv", "Key,Title,Publication Year,Abstract Note\nK1,Buses,2020,They ran\n")
    assert read("all").documents[-1] == "Buses\n\nThey ran"


def test_the_year_serves_as_a_date(cli):
    themes = ["late train and slow bus", "kind nurse and good doctor"]
    entry = "TY  - JOUR\nTI  - {}\nPY  - {}///\nER  - \n"
    write_file("a.ris", "".join(entry.format(themes[i % 2], 2001 + i % 3) for i in range(30)))
    cli("fit", "a.ris", "-k", 2, "--model", "lda", "--date", "year", "-o", "out")
    trends = Path("out/trends.csv")
    assert {line[:4] for line in trends.read_text().splitlines()[1:]} == {"2001", "2002", "2003"}


@pytest.mark.parametrize(
    "header",
    [
        "Title,Source title,Abstract,References",
        "Title,Publication Title,Abstract Note,Notes",
        "Document Title,Publication Year,Abstract,Author Affiliations",
    ],
)
def test_csv_exports_use_title_and_abstract(header):
    rows = "".join(
        f"Trains {i},1,Delays rose,{'a long list of others ' * 9}{i}\n" for i in range(3)
    )
    assert read(write_file("a.csv", f"{header}\n{rows}")).documents[2] == "Trains 2\n\nDelays rose"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.bib", "@article{a,\n title = {Fine}}\n@article{b,\n title = {Open,\n", "line 3 "),
        ("a.bib", "% nothing\n", "no BibTeX records"),
        ("a.ris", "Only prose.\n", "no RIS records"),
        ("a.nbib", "", "is empty"),
        ("a.txt", WOS_TABS.replace("Roy", "Roy\n"), "row 2 .* line break"),
        ("a.txt", WOS_TABS.replace("Roy", "Roy\t"), "row 1 .* a tab"),
    ],
)
def test_invalid_exports_raise_with_the_cause(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write_file(name, content))


def test_a_book_in_ris_has_its_title():
    Path("a.ris").write_text(
        "TY  - BOOK\nBT  - Trains\nER  - \nTY  - CHAP\nT1  - Buses\nBT  - Roads"
    )
    assert read("a.ris").documents.to_list() == ["Trains", "Buses"]
