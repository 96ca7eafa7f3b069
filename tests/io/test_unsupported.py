"""Unsupported formats raise an error that names them. Prose and lists of texts are read."""

import time

import pytest
from file_helpers import write_file, write_zip

from topicmix import InputError, read


def repeat_template(line):
    names = ["Ana Roy", "Bo", "Cy Lee"]
    return "".join(line.format(i=10 + i, name=names[i * i % 7 % 3]) + "\n" for i in range(12))


UNSUPPORTED = [
    ("WhatsApp", "3/{i}/24, 9:{i}\u202fPM - {name}: the train is late"),
    ("WhatsApp", "{i}/03/2024 21:{i} - {name}: a message\nof three\nlines"),
    ("WhatsApp", "\u200e[{i}.03.24, 21:{i}:05] {name}: the train is late"),
    ("WhatsApp", "[2024/3/{i} 下午9:{i}:05] {name}: the train is late"),
    ("WhatsApp", "{i}/3/24, 9:{i} p. m. - +34 600 000: el tren"),
    ("WhatsApp", "[9:{i} PM, 3/{i}/2024] {name}: the train is late"),
    ("WhatsApp", "{i}.3.2024 klo 21.{i} - {name}: juna"),
    ("chat log", "[21:{i}] <{name[0]}_1> the train is late"),
    ("chat log", "21:{i}:05\t From {name} to Everyone : the train is late"),
    ("chat log", "[3/{i}/2024 9:{i} PM] {name}\nthe train is late\n"),
    ("chat log", "{name}, [{i}.03.2024 21:{i}]\nthe train is late\n"),
    ("chat log", "{name}  9:{i} AM\nthe train is late"),
    ("chat log", "(21:{i}:00) {name}: the train is late"),
    ("subtitles", "[Script Info]\nDialogue: 0,0:00:{i}.00,0:00:{i}.90,,,0,0,0,,The train is late"),
    ("a log", "2024-03-{i} 21:00:{i},120 INFO [main] started job {i}"),
    ("a log", "Mar {i} 21:00:{i} host sshd[{i}]: session opened"),
    ("a log", '127.0.0.1 - - [{i}/Mar/2024:21:00:00 +0000] "GET / HTTP/1.1" 200'),
    ("EndNote", "%0 Journal Article\n%A {name}\n%T Trains {i}\n"),
    ("RefWorks", "RT Journal Article\nSR Electronic\nA1 {name}\nT1 Trains\n"),
    ("Scopus", "Scopus\nEXPORT DATE: 5 March 2024\n\n{name}\nTrains\n"),
    ("Ovid", "<1>\nUI  - {i}\nTI  - Trains\nAB  - Late\n"),
    ("PubMed", "1. Rail Stud. 2019;1:2.\n\nTrains.\n\n{name}.\n\nPMID: {i}\n"),
    ("XML", '<?xml version="1.0"?>\n<set><a>{i}</a></set>'),
    ("named fields", "product/id: {i}\nreview/score: 5\nreview/text: a fine train\n"),
    ("named fields", "Title: Trains\n\nAuthor: {name}\n\nFull text: It was\nlate.\n\n_____\n"),
]
PROSE_TEMPLATES = [
    "Question: How was trip {i}?\nAnswer: It was late.\n",
    "Pros: Train {i} was clean.\nCons: It was late.",
    "Background: Train {i}.\nMethods: We waited.\nResults: It was late.",
    "Breaking: train {i} is late\nThe bus is on time\nFares rise\nWatch: a train\nA strike ends",
    "{name} said: train {i} was late.",
    "John 3:{i}\nThe train was late.",
    "{i} The train was late.",
    "{i} Der Zug war spät, und der Bus auch.",
    "d{i} I think that the train was late.",
    "2024 Trains were late on day {i}.",
    "@ana the train at 9:{i} was late: again",
    "2024-03-{i} 09:{i} - went to the station and waited",
    "3/{i}/24, 9:{i} - Trip number {i}: the train was late",
    "1:{i} And the driver said: we are late.",
    "Train {i} left at 9:{i} PM",
    "The train left at 9:{i} PM",
    "<p> The train {i} was late",
    "<user> the train {i} was late <url>",
    "TY - that was kind\nOK - see you at {i}",
    "PT was helpful\nAB testing is not\nER visit {i}",
    "I got ERROR {i} at 10:00:00 when I paid",
    "From here at 9:{i} we walked\nNote: it rained",
    "{i}. The train was late.",
]


@pytest.mark.parametrize(("name", "line"), UNSUPPORTED)
def test_unsupported_formats_raise_with_their_name(name, line):
    path = write_file("a.txt", repeat_template(line).replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(InputError, match=f"a.txt is .*{name}.*--format lines"):
        read(path)
    assert len(read(path, format="lines").ids) >= 12


@pytest.mark.parametrize("line", PROSE_TEMPLATES)
def test_ordinary_lines_are_documents(line):
    text = repeat_template(line)
    assert read(write_file("a.txt", text)).documents.to_list() == text.rstrip().split("\n")


def test_table_of_messages_is_not_detected_as_a_chat():
    rows = repeat_template("2024-03-{i} 21:00:{i}\tINFO\t{name}\tNote: train {i} is late")
    assert len(read(write_file("a.txt", "date\tlevel\tuser\ttext\n" + rows)).ids) == 12


def test_chats_in_archives_raise_unless_they_are_outliers():
    chat = repeat_template(UNSUPPORTED[0][1])
    for files in ({"_chat.txt": chat, "1.jpg": "x"}, {"a.txt": chat, "b.txt": chat}):
        with pytest.raises(InputError, match="WhatsApp"):
            read(write_zip("a.zip", files))
    assert len(read("a.zip", format="document").ids) == 2
    assert len(read(write_zip("a.zip", {"a.txt": chat, "b.txt": "An", "c.txt": "essay"})).ids) == 3


def test_mbox_outlier_among_many_documents_is_a_document():
    files = {f"{i}.txt": "An essay" for i in range(30)}
    files["odd.txt"] = "From a Mon Mar 25 23:30:00 2024\nSubject: Late\n\nA train"
    assert read(write_zip("a.zip", files), keep="folder").ids.to_list() == sorted(files)


def test_legacy_word_files_raise_with_advice():
    for path in (write_file("docs/a.DOC", b"\xd0\xcf\x11\xe0"), "docs"):
        with pytest.raises(InputError, match=r"Save it as \.docx"):
            read(path)


@pytest.mark.parametrize("unit", [" ", "\n", "1", "a", "a: ", "\t", '["', "@a{", "<a> ", "1:11 "])
def test_detection_time_is_not_quadratic(unit):
    path = write_file("a.txt", unit * 130_000 + "end")
    start = time.process_time()
    assert len(read(path).ids)
    assert time.process_time() - start < 2
