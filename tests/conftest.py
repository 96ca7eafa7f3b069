import gc
import os

# Idle OpenBLAS threads spin, which takes the cores from other workers. NumPy reads this on import.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import pytest

from topicmix.cli.main import run
from topicmix.features.encoders.config import ENGLISH_ENCODER
from topicmix.features.encoders.files import EncoderFiles
from topicmix.kernels.interface import get_kernels

if not os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

# Numba's compiler and the collected tests hold millions of objects, which each collection scans.
gc.set_threshold(100_000, 20, 100)

# Each file of kernel tests compiles other kernels, so running those first fills Numba's cache in
# parallel and without duplicate work. The slowest files follow, so that no worker finishes late.
FIRST_TEST_PATHS = ["tests/kernels/", "tests/text/", "tests/report/", "tests/test_docs.py"]


def pytest_collection_modifyitems(items):
    def get_rank(item):
        matches = [item.nodeid.startswith(path) for path in FIRST_TEST_PATHS]
        return [*matches, True].index(True)

    items.sort(key=get_rank)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOPICMIX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cli(capsys):
    """Run a command; expect a status; return (standard output, standard error)."""

    def run_command(*arguments, status=0):
        actual_status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert actual_status == status, err
        return out, err

    return run_command


@pytest.fixture(scope="session")
def english_files():
    """The files of the default transformer. Skip if they are neither cached nor downloadable."""
    pytest.importorskip("onnxruntime")
    try:
        encoder_files = EncoderFiles(ENGLISH_ENCODER, None)
        encoder_files.find_shared_files(), encoder_files.find_graph_files()
    except Exception as error:  # The errors of the Hub's HTTP client share no narrower class.
        pytest.skip(f"the encoder cannot be downloaded: {error!r:.200}")
    return encoder_files


@pytest.fixture
def large(monkeypatch):
    """A few thousand documents count as a large corpus, in many blocks and partitions."""
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_DOCS", 100)
    monkeypatch.setattr("topicmix.models.corpus.MIN_SAMPLE_ENTRIES", 100)
    monkeypatch.setattr("topicmix.models.corpus.MAX_PASSES", 3)
    monkeypatch.setattr("topicmix.kernels.cpu.LARGE_BLOCK_ENTRIES", 8000)
    monkeypatch.setattr("topicmix.models.validation._MIN_PARTITION_ENTRIES", 4000)
    monkeypatch.setattr("topicmix.text.partitions.MAX_PARTITION_BYTES", 50_000)


@pytest.fixture
def cuda(monkeypatch):
    """Without a GPU its tensors are on the CPU, so make them as strict as on a GPU."""
    pytest.importorskip("triton")
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("not on the host"))
    get_kernels("cuda")
    if os.environ.get("TRITON_INTERPRET"):  # it is slow, so fewer starts must do
        monkeypatch.setattr("topicmix.models.clustering._MAX_INITIALIZATIONS", 1)
        monkeypatch.setattr("topicmix.models.combinatorial.solver._SELECTION_ITERATIONS", 1)
        monkeypatch.setattr("topicmix.models.lda.solver.choose_init_methods", lambda *_: ["anchor"])
    with torch.device("meta"):  # a tensor made without a device then mixes with no other
        yield "cuda"


@pytest.fixture
def large_corpus_on_gpu(cuda, large, monkeypatch):
    monkeypatch.setattr("topicmix.models.corpus.SAMPLE_DOCS_PER_TOPIC", 1)
    monkeypatch.setattr("topicmix.kernels.cuda.LARGE_BLOCK_ENTRIES", 2000)
    return cuda


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def kernels(device):
    return get_kernels(device)
