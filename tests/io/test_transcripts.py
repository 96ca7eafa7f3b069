"""Transcripts and subtitles give a row per turn, with the speaker as a column."""

import time
from dataclasses import replace
from pathlib import Path

import docx
import polars as pl
import pytest
from file_helpers import ENCODERS, write_file

from topicmix import InputError, read
from topicmix.io import dataset as dataset_module

SPEAKERS = ["Ana Roy", "René van Dijk", "Lee, Cy (she/her)"] * 3
TEXTS = [f"The point is this: train {index} & the café were late." for index in range(9)]
STARTS = [f"00:0{index}:05" for index in range(9)]
ESSAY = "Trains are late.\nNote: this is an essay.\nBuses are late too."

TURN_LAYOUTS = {
    "colon": "{speaker}: {text}\n",
    "colon above": "{speaker}:\n{text}\n\n",
    "markdown": "**{speaker}:** {text}\n\n",
    "brackets": "[{speaker}]: {text}\n",
    "numbered": "12  {speaker}: {text}\n",
    "time without colon": "{speaker} [00:0{i}:05] {text}\n",
    "f4": "{speaker}: {text} #00:0{i}:05-3#\n\n",
    "time first": "[00:0{i}:05] {speaker}: {text}\n",
    "time before colon": "{speaker} (0{i}:05):\n{text}\n\n",
    "time after colon": "{speaker}: (0{i}:05)\n{text}\n\n",
    "time between tabs": "{speaker}:\t00:0{i}:05\t{text}\n",
    "otter": "{speaker}  {i}:05  \n{text}\n\n",
    "word": "00:0{i}:05 {speaker}\n{text}\n",
    "zoom captions": "[{speaker}] 00:0{i}:05\n{text}\n\n",
    "teams": "{speaker}\n{i} minutes 5 seconds\n{text}\n\n",
    "teams copy": "AR\n\n{speaker}\n{i} minutes 5 seconds{i}:05\n"
    "{speaker} {i} minutes 5 seconds\n{text}\n",
    "older teams": "0:{i}:5.100 --> 0:{i}:8.250\n{speaker}\n{text}\n",
}
CUE_LAYOUTS = {
    "zoom.vtt": "{i}\n00:0{i}:05.000 --> 00:0{i}:09.500\n{speaker}: {text}\n\n",
    "teams.vtt": "5f3a-9c/{i}-0\n0:{i}:5.0 --> 0:{i}:9.5\n<v {speaker}>{markup}</v>\n\n",
    "webex.vtt": '{i} "{speaker}" (123)\n00:0{i}:05.000 --> 00:0{i}:09.500\n{text}\n\n',
    "notes.vtt": "NOTE a comment\n\n0{i}:05.000 --> 0{i}:09.500 line:0\n<v.a {speaker}>{text}\n\n",
    "plain.srt": "{i}\n00:0{i}:05,000 --> 00:0{i}:09,500\n{{\\an8}}{speaker}: {markup}\n\n",
    "spaced.srt": "{i}\n\n00:0{i}:05,000 --> 00:0{i}:09,500\n\n{speaker}: {text}\n\n\n\n",
    "unspaced.srt": "{i}\n00:0{i}:05,000 --> 00:0{i}:09,500\n[{speaker}]: {text}\n",
    "youtube.sbv": "0:0{i}:05.000,0:0{i}:09.500\n>> {speaker}: {text}\n\n",
}


def format_turns(template):
    return "".join(
        template.format(
            i=index,
            speaker=speaker,
            text=text,
            markup=text.replace(" & ", "\n&amp; ").replace("late", "<i>late</i>"),
        )
        for index, (speaker, text) in enumerate(zip(SPEAKERS, TEXTS, strict=True))
    )


def write_docx(name, text):
    document = docx.Document()
    for line in text.split("\n"):
        document.add_paragraph(line)
    Path(name).parent.mkdir(exist_ok=True)
    document.save(name)
    return name


def read_turns(path, **options):
    dataset = read(path, keep="speaker", **options)
    return list(zip(dataset.columns["speaker"], dataset.documents, strict=True))


@pytest.mark.parametrize("layout", TURN_LAYOUTS)
def test_turn_layouts_in_text_markdown_and_word_files(layout):
    text = format_turns(TURN_LAYOUTS[layout])
    paths = [write_file(f"in/{name}.txt", encode(text)) for name, encode in ENCODERS.items()]
    paths += [write_docx("in/a.docx", text), write_file("in/a.md", text)]
    expected = list(zip(SPEAKERS, TEXTS, strict=True))
    for path in paths:
        assert read_turns(path) == expected, path
    assert read_turns("in") == expected * len(paths)
    is_timed = "{i}" in TURN_LAYOUTS[layout] and layout != "f4"
    assert read(paths[0], keep="start").columns["start"].to_list() == (
        STARTS if is_timed else [""] * 9
    )


@pytest.mark.parametrize("name", CUE_LAYOUTS)
def test_cue_layouts(name):
    text = "WEBVTT\n\n" * name.endswith(".vtt") + format_turns(CUE_LAYOUTS[name])
    for encode in ENCODERS.values():
        for path in (write_file(name, encode(text)), write_file("a.txt", encode(text))):
            dataset = read(path, keep=["speaker", "start"])
            assert dataset.documents.to_list() == TEXTS
            assert dataset.columns.rows() == list(zip(SPEAKERS, STARTS, strict=True))


def format_cues(*texts, seconds_per_cue=2):
    starts = (divmod(index * seconds_per_cue, 60) for index in range(len(texts)))
    timings = [f"{minute:02}:{second:02}.000" for minute, second in starts]
    cues = (f"{start} --> {start}\n{text}\n\n" for start, text in zip(timings, texts, strict=True))
    return write_file("a.vtt", "WEBVTT\nKind: captions\n\n" + "".join(cues))


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["<v A>It was", "<v A>late.</v> <v B>Yes."], [("A", "It was late."), ("B", "Yes.")]),
        (["bo's phone: Hi", "+1 555: Hello"], [("bo's phone", "Hi"), ("+1 555", "Hello")]),
        (["ANA: It was", "late.", ">> Yes."], [("ANA", "It was late."), ("", "Yes.")]),
        (["So: a bus", "42", "", "a --> b\n\n1 < 2"], [("", "So: a bus 42 a --> b 1 < 2")]),
        (["No.", "No.", "No."], [("", "No. No. No.")]),
        (
            [" \nthe<00:00:01.000><c> train</c>", "the train\n ", "the train\nwas late"],
            [("", "the train was late")],
        ),
    ],
)
def test_cues_are_merged_into_turns(cues, expected):
    assert read_turns(format_cues(*cues)) == expected


def test_monologue_is_split_about_every_minute():
    cues = [f"word {index}" + "." * (index % 4 == 3) for index in range(24)]
    documents = read(format_cues(*cues, seconds_per_cue=10)).documents.to_list()
    assert documents == [" ".join(cues[start : start + 8]) for start in (0, 8, 16)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Interview 4\nDate: 3 May 2024\nInterviewer: Ana Roy\nProject: Rail\n\n"
            "Interviewer: How was it?\nP4: Late.\nNote: again.\nInterviewer: Why?\nP4:Snow.",
            [
                ("Interviewer", "How was it?"),
                ("P4", "Late.\nNote: again."),
                ("Interviewer", "Why?"),
                ("P4", "Snow."),
            ],
        ),
        (
            "We met at home.\nInterviewer: How was the trip?\nRespondent: 10:30 is late",
            [
                ("", "We met at home."),
                ("Interviewer", "How was the trip?"),
                ("Respondent", "10:30 is late"),
            ],
        ),
        (
            "Meeting Recording\n45m 3s\nAna Roy started transcription\nAna Roy   0:03\nIt was\n"
            "Ana Roy   0:09\nlate until 3:30\nbo   0:12\nYes.\nAna Roy stopped transcription",
            [("Ana Roy", "It was late until 3:30"), ("bo", "Yes.")],
        ),
        (
            "Moderator\nHow was it?\nParticipant 1\nLate.",
            [("Moderator", "How was it?"), ("Participant 1", "Late.")],
        ),
        ("Interviewer\nLate?\nAna\nYes\n" * 3, [("Interviewer", "Late?"), ("Ana", "Yes")] * 3),
        ("I\tLate?\nAna\tYes.\n" * 3, [("I", "Late?"), ("Ana", "Yes.")] * 3),
        ("speaker\ttext\n" + "I\tLate?\nAna\tYes.\n" * 3, [("I", "Late?"), ("Ana", "Yes.")] * 3),
        ("Ana  0:01\nHi.\nAna  2:01\nHi.\nAna  4:01\nHi.", [("Ana", "Hi.")] * 3),
        ("田中：遅れた。\n鈴木：はい。\n" * 2, [("田中", "遅れた。"), ("鈴木", "はい。")] * 2),
        (
            ("I: Why?\nR: Well,\n" + "it was late\n" * 8) * 2,
            [("I", "Why?"), ("R", "Well," + "\nit was late" * 8)] * 2,
        ),
    ],
)
def test_titles_continuations_and_roles(text, expected):
    assert read_turns(write_file("a.txt", text)) == expected


def test_numbered_columns_select_a_table():
    path = write_file("a.txt", "I\tLate?\nAna\tYes.\n" * 3)
    assert read(path, text="2", keep="1").columns["1"].to_list() == ["I", "Ana"] * 3


@pytest.mark.parametrize(
    "preamble", ["# Agenda\n- Budget\n- Hiring", "Customer: where is my order"]
)
def test_preamble_is_kept_if_labels_have_no_times_or_roles(preamble):
    path = write_file("a.md", f"{preamble}\n{format_turns(TURN_LAYOUTS['colon'])}")
    assert read(path).documents.to_list() == [preamble, *TEXTS]


def test_skipped_title_lines_are_reported():
    path = write_file("a.txt", "Rail study\n3 May\n" + format_turns(TURN_LAYOUTS["otter"]))
    assert "title lines and notices not read: 2" in read(path).summary[0]


@pytest.mark.parametrize(
    "text",
    [
        ESSAY,
        "Title: Trains\nAuthor: Ana Roy\nDate: 3 May\n\nThey were late.",
        "From: Ana\nTo: Bo\nSubject: Late\nIt was late.\n" * 3,
        "Agenda\n9:00 Welcome\n9:30 Coffee\n10:00 Talks\n11:00 Coffee\n12:00 Talks",
        "Speaker: Ana Roy\nTitle: Trains\nAbstract: They were late.\n" * 3,
        "I\nThe train is late,\nand so we wait.\nII\nThe bus is gone.\n" * 3,
        "The court heard the witness.\n" * 30 + "Q: When?\nA: Late.\n" * 3,
        "Positive: On time.\nPositive: Clean.\nNegative: Late.\n" * 3,
        "Verse:\nThe train is late\n\nChorus:\nAnd so we wait\n\n" * 3,
        "".join(
            f"9:00 Coffee\nFoyer\n9:30 Lunch\nHall\n10:00 Rail {n}\nA talk\n"
            f"11:00 Bus {n}\nA talk\n12:00 Air {n}\nA talk\n"
            for n in "AB"
        ),
        "Ana: Hello.\nBo: Hello.\n" * 2 + "They walked to the station.\n" * 20,
    ],
)
def test_other_documents_are_not_split(text):
    write_file("in/a.txt", text)
    write_file("in/b.txt", text)
    write_docx("in/c.docx", text)
    assert read("in").documents.to_list() == [text, text, text.strip()]


def write_interviews():
    for name in "ab":
        write_file(f"in/{name}.txt", format_turns(TURN_LAYOUTS["colon"]))


def test_ids_and_files_beside_other_documents():
    write_interviews()
    write_file("in/c.txt", ESSAY)
    dataset = read("in", keep=["file", "speaker"])
    assert dataset.ids.gather([0, 17, 18]).to_list() == ["a.txt#1", "b.txt#9", "c.txt"]
    assert dataset.columns.rows()[17:] == [("b.txt", SPEAKERS[8]), ("c.txt", "")]
    assert len(read("in", format="document").ids) == 3
    for index in range(40):
        write_file(f"in/essay{index}.txt", ESSAY)
    assert len(read("in").ids) == 43


def test_explicit_format_splits_undetected_files():
    write_interviews()
    write_docx("in/c.docx", "Ana: It was late.\nBo: Yes.")
    assert read_turns("in", format="transcript")[18:] == [("Ana", "It was late."), ("Bo", "Yes.")]


@pytest.mark.parametrize(
    ("table", "metadata_id"), [("file,age\nb,50\na,30", None), ("age\n30\n50", "row")]
)
def test_turns_share_the_metadata_of_their_file(table, metadata_id):
    write_interviews()
    dataset = read("in", metadata=write_file("m.csv", table), metadata_id=metadata_id, keep="age")
    assert dataset.columns["age"].to_list() == ["30"] * 9 + ["50"] * 9


def test_subtitles_without_speech_raise():
    with pytest.raises(InputError, match="no speech"):
        read(write_file("a.vtt", "WEBVTT\n"))


def test_results_of_a_fit_without_transcript_detection_still_open(cli, monkeypatch):
    for index in range(12):
        words = ["late train slow bus", "kind nurse good doctor"][index % 2]
        write_file(f"in/{index}.txt", f"Interviewer: {words}?\nRespondent: {words}.\n")
    scan_class, open_scan = dataset_module.Scan, dataset_module.Scan.open
    with monkeypatch.context() as patch:
        patch.setattr(
            scan_class, "open", lambda s, e: open_scan(replace(s, legacy_detection=True), e)
        )
        cli("fit", "in", "-k", 2, "--model", "lda", "-o", "old")
    cli("report", "old", "-o", "new")
    assert len(pl.read_csv("new/documents.csv")) == 12


@pytest.mark.parametrize(
    "unit", ["\n", " ", "<v ", "1\n", "A: b\n", "A  0:01\n", "(", "{\\", "a\n"]
)
@pytest.mark.parametrize("start", ["", "WEBVTT\n\n00:01.000 --> 00:02.000\n"])
def test_reading_time_is_not_quadratic(start, unit):
    path = write_file("a.vtt", f"{start}Hello\n{unit * 30_000}end")
    start_time = time.process_time()
    assert len(read(path).ids)
    assert time.process_time() - start_time < 3


@pytest.mark.parametrize(
    "labels",
    [
        ["9:00 Keynote", "10:00 Workshop", "11:00 Keynote", "12:00 Workshop"],
        ["John 1:14", "Luke 6:31", "John 3:16", "Luke 2:10"],
    ],
)
def test_agendas_and_verses_stay_whole(labels):
    text = "Program\n\n" + "\n\n".join(f"{label}\nSome words are here." for label in labels)
    for name in ("a", "b"):
        write_file(f"in/{name}.txt", text)
    assert read("in").documents.to_list() == [text, text]
