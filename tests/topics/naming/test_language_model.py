import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest
from samples import make_themed_texts

from topicmix import Analysis, ChatEndpoint, InputError, TopicModel, Vectorizer, load
from topicmix.analysis.name_suggestions import suggest_names
from topicmix.topics.naming.language_model import parse_name

TEXTS = [f"{text} Mail jo@example.com or ring 0161 555 0100." for text in make_themed_texts()]
API_KEY = "sk-test-0123456789"


def answer_by_subject(prompt):
    words = prompt.partition("Top words:")[2].splitlines()[0]
    subjects = {"rocket": "Space", "flour": "Cooking", "striker": "Football"}
    return next(name for word, name in subjects.items() if word in words)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        if self.server.hangs:
            self.server.released.wait(5)
            return
        message = {"content": answer_by_subject(body["messages"][0]["content"])}
        answer = self.server.body or json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(self.server.status)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TOPICMIX_API_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.url, http_server.requests = f"http://127.0.0.1:{http_server.server_port}/v1", []
        http_server.status, http_server.body, http_server.hangs, http_server.released = (
            200,
            None,
            False,
            threading.Event(),
        )
        threading.Thread(target=http_server.serve_forever, args=[0.01]).start()
        yield http_server
        http_server.released.set()
        http_server.shutdown()


@pytest.fixture
def analysis():
    return Analysis(
        TopicModel(3, vectorizer=Vectorizer(clean=False), model="lda", n_jobs=1).fit(TEXTS), TEXTS
    )


def fit_results_directory(cli, *options):
    pl.DataFrame({"text": TEXTS}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "--model", "lda", "-o", "out", *options)


def read_result_files():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}


def test_warning_precedes_requests_and_excerpts_are_masked(analysis, caplog):
    prompts = []

    def language_model(prompt):
        assert "Sending top words and 15 excerpts" in caplog.text
        prompts.append(prompt)
        return answer_by_subject(prompt)

    assert sorted(analysis.name_topics(language_model)) == ["Cooking", "Football", "Space"]
    assert all("[e-mail]" in prompt and "[number]" in prompt for prompt in prompts)
    assert not any("jo@" in prompt or "0100" in prompt for prompt in prompts)


def test_custom_names_are_kept_unless_listed_and_new_names_are_distinct(analysis):
    analysis.model.rename({1: "Mine"})
    assert analysis.name_topics(lambda _: "mine") == ["mine (2)", "Mine", "mine (3)"]
    with pytest.raises(InputError, match="Every topic"):
        analysis.name_topics(answer_by_subject)
    assert analysis.name_topics(lambda _: "New", topics=["Mine"])[1] == "New"


def test_failure_or_unusable_answer_keeps_existing_names(analysis, caplog):
    before = analysis.model.names_
    for language_model, message in [(lambda _: 1 / 0, "ZeroDivision"), (lambda _: "", "None of")]:
        with pytest.raises(InputError, match=message):
            analysis.name_topics(language_model)
        assert analysis.model.names_ == before
    answers = [None, before[0]]  # The third request fails.
    names = analysis.name_topics(lambda _: answers.pop(0))
    assert names == [before[0], f"{before[0]} (2)", before[2]]
    assert "is asked no more" in caplog.text
    assert "no usable name for 2 of 3" in caplog.text


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ('  "Lost cards."\n', "Lost cards"),
        ("<think>Hm.\nCards?</think>\n\n**Name:** Lost cards\nBecause...", "Lost cards"),
        ("```text\nLost cards\n```", "Lost cards"),
        ("\x1b[31mLost\x00\u202e\t\ud800cards\x07", "Lost cards"),
        ("word " * 20, "word " * 11 + "word…"),
        ("word " * 10**5, None),
        ("I'm sorry, but no.", None),
        ("42", None),
        ({"name": "x"}, None),
    ],
    ids=range(9),
)
def test_parse_name_sanitizes_answers(answer, name):
    assert parse_name(answer) == name


def test_group_prompt_includes_all_members(analysis):
    prompts, before = [], analysis.model.names_
    names = suggest_names(
        analysis.model,
        [[0, 1], [2]],
        lambda p: prompts.append(p) or "Theme",
        get_examples=analysis.examples,
    )
    assert names == ["Theme", "Theme (2)"]
    assert [prompt.count("Top words:") for prompt in prompts] == [2, 1]
    assert analysis.model.names_ == before


def test_name_command_rewrites_results_without_storing_key_or_url(cli, server):
    fit_results_directory(cli)
    stdout, stderr = cli("name", "out", "--url", server.url, "--language-model", "small")
    assert "15 excerpts" in stderr
    assert f"small at {server.url.removesuffix('/v1')}" in stderr
    assert [request[:2] for request in server.requests] == [
        ("/v1/chat/completions", f"Bearer {API_KEY}")
    ] * 3
    assert server.requests[0][2]["model"] == "small"
    assert sorted(load("out").names_) == ["Cooking", "Football", "Space"]
    contents = read_result_files()
    assert all(b"Cooking" in contents[name] for name in ("documents.csv", "report.html"))
    assert "Cooking" in stdout
    assert API_KEY not in stdout + stderr
    assert not any(
        API_KEY.encode() in content or server.url.encode() in content
        for content in contents.values()
    )


@pytest.mark.parametrize(
    ("fit_options", "name_options"), [(["--no-excerpts"], []), ([], ["--words-only"])]
)
def test_excerpts_can_be_omitted(cli, server, fit_options, name_options):
    fit_results_directory(cli, *fit_options)
    _, stderr = cli("name", "out", "--url", server.url, "--language-model", "small", *name_options)
    assert "no excerpts" in stderr
    assert len(server.requests) == 3
    assert "Excerpt" not in str(server.requests)


def test_failed_name_command_leaves_results_unchanged(cli, server):
    fit_results_directory(cli)
    before, server.status, server.body = read_result_files(), 401, f"Bad key {API_KEY}".encode()
    _, stderr = cli("name", "out", "--url", server.url, "--language-model", "small", status=1)
    assert "status 401. Check the key" in stderr
    assert API_KEY not in stderr
    assert read_result_files() == before
    assert "--url" in cli("name", "out", "--language-model", "small", status=2)[1]


@pytest.mark.parametrize(
    ("server_state", "message"),
    [
        ({"status": 307}, "redirect"),
        ({"body": b"<html>"}, "chat API format"),
        ({"body": b" " * (2**20 + 1)}, "sent over 1,048,576 bytes"),
        ({"hangs": True}, "did not answer within"),
    ],
)
def test_invalid_response_raises_a_specific_error_without_retry(server, server_state, message):
    vars(server).update(server_state)
    with pytest.raises(InputError, match=message):
        ChatEndpoint(server.url, "small", timeout=0.5 if server.hangs else 10)("Top words: flour")
    assert len(server.requests) == 1


def test_api_key_is_read_only_from_key_variable(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.delenv("TOPICMIX_API_KEY")
    assert ChatEndpoint(f"{server.url}/chat/completions/", "small")("Top words: flour") == "Cooking"
    assert server.requests[0][:2] == ("/v1/chat/completions", None)
    monkeypatch.setenv("TOPICMIX_API_KEY", f"{API_KEY}\nmore")
    with pytest.raises(InputError, match="invalid character") as error_info:
        ChatEndpoint(server.url, "small")("Top words: flour")
    assert API_KEY not in str(error_info.value)


@pytest.mark.parametrize("url", ["", "localhost/v1", "file:///x", "http://jo:secret@host/v1"])
def test_invalid_url_is_rejected_on_construction(url):
    with pytest.raises(InputError, match="must begin with http") as error_info:
        ChatEndpoint(url, "small")
    assert "secret" not in str(error_info.value)


def test_themes_are_named_with_their_topics():
    subjects = [[f"{a}{b}{end}" for end in "xyzw"] + [a * 3] for a in "bcdfgh" for b in "aeiu"]
    texts, answers = make_themed_texts(480, themes=subjects), (f"Name {i}" for i in range(100))
    model = TopicModel(24, model="lda").fit(texts)
    Analysis(model, texts).name_topics(lambda prompt: next(answers))
    model.save("m")
    themes = load("m").themes()
    assert themes["theme_name"].str.starts_with("Name ").all()
    assert themes["theme_name"].n_unique() == themes["theme"].n_unique() < 24
