"""A tiny ONNX encoder's prompts and external data, from a directory and from a Hub on loopback."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from samples import clear_encoder_caches
from tokenizers import Tokenizer, models, pre_tokenizers

from topicmix import InputError
from topicmix.features.encoders import configure_encoder, embed_texts, files

pytest.importorskip("onnxruntime")

WORDS = ["card", "lost", "query", "cluster", "default", "other"]
DATA_NAME = "Constant_7_attr__value"
REPOSITORY, COMMIT = "some/name", "c" * 40
E5_CARD = "---\ntags:\n- mteb\nmodel-index:\n- name: e5-small-v2\n  results: []\n---\n"


def encode_message(*fields):
    """Encode pairs of a field number and an integer, a string or bytes as a protobuf message."""

    def encode_varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + encode_varint(n >> 7)

    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += encode_varint(number << 3) + encode_varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            message += encode_varint(number << 3 | 2) + encode_varint(len(data)) + data
    return message


def encode_graph(data_name):
    """Encode an ONNX model that looks up each token in a table, which the file `data_name` has."""

    def encode_value_info(name, element_type, dimensions):
        shape = encode_message(*((1, encode_message((2, label))) for label in dimensions))
        tensor_type = encode_message((1, element_type), (2, shape))
        return encode_message((1, name), (2, encode_message((1, tensor_type))))

    location, size = encode_message((1, "location"), (2, data_name)), len(WORDS)
    graph = encode_message(
        (1, encode_message((1, "table"), (1, "input_ids"), (2, "vectors"), (4, "Gather"))),
        (2, "lookup"),
        (5, encode_message((1, size), (1, size), (2, 1), (8, "table"), (13, location), (14, 1))),
        (11, encode_value_info("input_ids", 7, ["texts", "tokens"])),
        (12, encode_value_info("vectors", 1, ["texts", "tokens", "width"])),
    )
    return encode_message((1, 8), (7, graph), (8, encode_message((2, 13))))


def write_encoder(path, data_name=DATA_NAME, config=None, **settings):
    """Write an encoder whose vector of a text is the normalized count of each of `WORDS`."""
    directory = Path(path)
    (directory / "onnx").mkdir(parents=True)
    config = {"model_type": "bert", "max_position_embeddings": 64, **(config or {})}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "config_sentence_transformers.json").write_text(json.dumps(settings))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "other"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.CharDelimiterSplit(":")]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "onnx/model.onnx").write_bytes(encode_graph(data_name))
    np.eye(len(WORDS), dtype="<f4").tofile(directory / "onnx" / data_name)
    return directory


def get_embedded_words(encoder):
    """Return the words that the encoder saw in the text "lost card" and its prompt."""
    return {WORDS[index] for index in np.flatnonzero(embed_texts(["lost card"], encoder)[0])}


@pytest.fixture(autouse=True)
def _clear_caches():
    clear_encoder_caches()
    yield
    clear_encoder_caches()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub with one repository. After `hub.is_hung = True`, it never answers a request."""
    directory, stop_event = write_encoder(tmp_path / "repository"), threading.Event()
    (directory / "onnx/model_quantized.onnx").write_text("unused")
    paths = [path for path in directory.rglob("*") if path.is_file()]
    contents = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    state = SimpleNamespace(is_hung=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if state.is_hung:
                stop_event.wait(30)
                return
            path = unquote(urlsplit(self.path).path)
            if "/resolve/" in path:
                body = contents[path.partition(f"{COMMIT}/")[2]]
            elif "/tree/" in path:
                entry = {"type": "file", "oid": COMMIT}
                tree = [entry | {"path": name, "size": len(contents[name])} for name in contents]
                body = json.dumps(tree).encode()
            else:
                siblings = [{"rfilename": name} for name in contents]
                body = json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    constants = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DOWNLOAD_TIMEOUT": 2,
    }
    for name, value in constants.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setattr(files, "_HUB_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield state
    stop_event.set()
    server.shutdown()
    server.server_close()


def test_download_includes_external_data_of_any_name(hub):
    assert get_embedded_words(configure_encoder(REPOSITORY)) == {"lost", "card"}
    graph_directory = Path("hub/models--some--name/snapshots", COMMIT, "onnx")
    assert {path.name for path in graph_directory.iterdir()} == {"model.onnx", DATA_NAME}


def test_cache_is_used_if_the_hub_never_answers(hub):
    encoder = configure_encoder(REPOSITORY)
    hub.is_hung = True
    shutil.rmtree("hub/models--some--name/trees", ignore_errors=True)  # as in an older cache
    clear_encoder_caches()
    start_time = time.monotonic()
    assert configure_encoder(REPOSITORY) == encoder
    assert get_embedded_words(encoder) == {"lost", "card"}
    assert time.monotonic() - start_time < 15


def test_uncached_encoder_raises_if_the_hub_never_answers(hub):
    hub.is_hung = True
    with pytest.raises(InputError, match=r"'some/name' could not be loaded: .*(Timeout|timed out)"):
        configure_encoder(REPOSITORY)


@pytest.mark.parametrize("data_name", [DATA_NAME, "model.onnx_data", "[0]" + "x" * 150])
def test_changed_external_data_is_rejected(data_name):
    directory = write_encoder("local", data_name)
    encoder = configure_encoder(directory)
    np.ones((len(WORDS), len(WORDS)), "<f4").tofile(directory / "onnx" / data_name)
    with pytest.raises(InputError, match="differ from the saved digest"):
        get_embedded_words(encoder)


def test_saved_digest_without_external_data_still_matches():
    directory = write_encoder("local")
    encoder = configure_encoder(directory)
    digests = encoder.digests._replace(onnx=files.hash_files([directory / "onnx/model.onnx"]))
    assert get_embedded_words(encoder._replace(digests=digests)) == {"lost", "card"}


def test_external_data_outside_the_graph_directory_is_rejected():
    with pytest.raises(InputError, match="is outside the graph's directory"):
        configure_encoder(write_encoder("local", "../table"))


@pytest.mark.parametrize(
    ("path", "options", "card", "expected"),
    [
        ("e5-base", {}, "", {"query"}),
        ("renamed", {}, E5_CARD, {"query"}),
        ("renamed", {}, "## Multilingual-E5-large\r\n", {"query"}),
        ("renamed", {"config": {"_name_or_path": "intfloat/e5-large-v2"}}, "", {"query"}),
        ("renamed", {"prompts": {"query": "query: ", "document": "passage: "}}, "", {"query"}),
        (f"models--intfloat--e5-base/snapshots/{COMMIT}", {}, "", {"query"}),
        ("other", {}, "# Other\nIt beats e5-base\n| e5-base | 0.5 |\n", set()),
        ("other", {"prompts": {"query": "query: "}}, "", set()),
        ("e5-base", {"prompts": {"Clustering": "cluster: "}}, "", {"cluster"}),
    ],
)
def test_prompt_follows_the_encoder_files(path, options, card, expected):
    (write_encoder(path, **options) / "README.md").write_text(card)
    assert get_embedded_words(configure_encoder(path)) - {"lost", "card"} == expected


def test_clustering_prompt_replaces_the_default_only_in_a_new_model():
    prompts = {"a": "default: ", "clustering": "cluster: "}
    encoder = configure_encoder(write_encoder("local", prompts=prompts, default_prompt_name="a"))
    assert get_embedded_words(encoder) == {"cluster", "lost", "card"}
    assert get_embedded_words(encoder._replace(prompt=None)) == {"default", "lost", "card"}
