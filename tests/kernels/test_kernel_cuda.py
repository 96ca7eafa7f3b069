"""Tests specific to the GPU. The other tests that take `device` or `kernels` also run on it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from kernel_samples import (
    assert_greedy_matches_cpu,
    assert_lda_matches_reference,
    make_penalties,
    make_random_block,
)
from samples import (
    ESTIMATORS,
    compute_matched_distance,
    has_theme_topics,
    make_planted_counts,
    make_themed_texts,
)

from topicmix import LDA, InputError, SphericalAdmixture, TopicModel
from topicmix.kernels import cpu
from topicmix.kernels.interface import get_kernels
from topicmix.kernels.layout import Block

COUNTS = make_planted_counts(380, 3, length=14)[0]


def run_without_gpu(*arguments):
    env = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    env["CUDA_VISIBLE_DEVICES"] = ""
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


def test_cpu_and_cuda_export_the_same_names(cuda):
    assert set(sys.modules["topicmix.kernels.cuda"].__all__) == {*cpu.__all__, "check_device"}


def test_kernels_compile_for_an_h100_without_fused_multiplies(cuda):
    child = run_without_gpu(Path(__file__).with_name("compile_for_gpu.py"), "16", "100")
    assert (child.returncode, len(child.stdout.splitlines())) == (0, 16), child.stderr
    assert {line.split()[-1] for line in child.stdout.splitlines()} == {"0"}


def test_launch_disables_fused_multiplies(cuda):
    from topicmix.kernels.cuda import device

    options = {}
    device.launch_kernel({(1,): options.update}, (1,))
    assert options["enable_fp_fusion"] is False


def test_no_matrix_product_uses_float32(cuda):
    """An application may enable TF32, which gives float32 products ten bits of precision."""
    from torch import float32
    from torch.overrides import TorchFunctionMode

    dtypes = set()

    class ProductRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            is_product = function.__name__ in ("matmul", "__matmul__", "mm", "addmm", "bmm")
            if is_product and all(argument.ndim > 1 for argument in arguments):
                dtypes.add(arguments[0].dtype)
            return function(*arguments, **(options or {}))

    vectors = np.random.default_rng(0).normal(size=(40, 8))
    with ProductRecorder():
        SphericalAdmixture(3, device=cuda, max_iter=2, n_jobs=1).fit(vectors).transform(vectors)
    assert dtypes
    assert float32 not in dtypes


def test_chunked_dense_product_equals_numpy(cuda, monkeypatch):
    monkeypatch.setattr("topicmix.kernels.cuda.tables._MAX_FLOAT64_ELEMENTS", 12)
    monkeypatch.setattr("topicmix.kernels.cuda.tables._INNER_CHUNK_SIZE", 4)
    kernels, rng = get_kernels(cuda), np.random.default_rng(0)
    left, right = rng.random((7, 9), np.float32), rng.random((9, 2), np.float32)
    actual = kernels.copy_to_host(
        kernels.multiply_dense(kernels.copy_to_device(left), kernels.copy_to_device(right))
    )
    assert actual == pytest.approx(left @ right)


def test_sam_transform_is_independent_of_the_batch(cuda):
    vectors = COUNTS[:60]
    model = SphericalAdmixture(5, max_iter=3).fit(vectors).set_params(device=cuda)
    expected = model.transform(vectors)
    for rows in ([7], [50, 2, 31], range(59, 20, -1)):
        assert (model.transform(vectors[list(rows)]) == expected[list(rows)]).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_cpu_and_gpu_fit_the_same_topics(estimator, cuda):
    on_cpu, on_gpu = (estimator(3, device=d, max_iter=4).fit(COUNTS) for d in ("cpu", cuda))
    assert compute_matched_distance(on_cpu.components_, on_gpu.components_, "cosine") < 2e-3


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_streamed_blocks_give_the_same_fit_as_resident_blocks(
    estimator, large_corpus_on_gpu, monkeypatch
):
    def fit_components(n_jobs):
        return estimator(3, device="cuda", max_iter=2, n_jobs=n_jobs).fit(counts).components_

    counts = make_planted_counts(400, 3, 40, length=9)[0]
    expected = fit_components(1)
    monkeypatch.setattr("topicmix.kernels.cuda.device.has_free_memory", lambda _: False)
    monkeypatch.setenv("TOPICMIX_MEMORY", "0")
    assert (fit_components(2) == expected).all()


def test_blocks_stay_on_the_device_while_memory_is_free(cuda, monkeypatch):
    from topicmix.kernels.cuda import device

    block = Block(*(np.zeros(1, dtype) for dtype in ("u4", "i8", "u4", "f4")))
    uploaded = device.upload_block(block)
    assert device.upload_block(uploaded) is uploaded is not block
    monkeypatch.setattr("topicmix.kernels.cuda.device.has_free_memory", lambda _: False)
    assert [a.dtype for a in device.upload_block(uploaded)] == [a.dtype for a in block]


@pytest.mark.parametrize("model_name", ["lda", "sam"])
def test_seeded_fit_and_partial_fit_recover_the_themes(model_name, cuda):
    model = TopicModel(
        3, model=model_name, seeds={"Food": ["oven"]}, device=cuda, options={"max_iter": 9}
    )
    assert has_theme_topics(model.fit(make_themed_texts()).partial_fit(make_themed_texts(9)))
    assert model.names_[model.transform(["garlic dough"]).argmax()] == "Food"


def test_without_a_gpu_a_gpu_model_transforms_and_device_cuda_fails(cuda, cli):
    pl.DataFrame({"text": make_themed_texts()}).write_csv("in.csv")
    cli("fit", "in.csv", "-k", 3, "-o", "out", "--device", cuda)
    transform = "-m topicmix transform out in.csv -o new.csv".split()
    failure = run_without_gpu(*transform, "--device", "cuda")
    assert (failure.returncode, len(failure.stderr.splitlines())) == (1, 1)
    assert 'Cannot use device "cuda"' in failure.stderr
    assert run_without_gpu(*transform).returncode == 0
    actual, expected = (pl.read_csv(name).to_numpy() for name in ("new.csv", "out/documents.csv"))
    assert actual == pytest.approx(expected, abs=1e-4)


def test_missing_gpu_extra_error_gives_the_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("topicmix.kernels.cuda")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(sys.modules["topicmix.kernels"], "cuda", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(InputError, match=r'pip install "\.\[gpu\]"'):
        LDA(device="cuda").fit([[1]])


def test_kernels_are_correct_with_the_gpu_launch_shape(cuda, monkeypatch):
    """Each program processes one document at a time, and several in sequence."""
    monkeypatch.setattr("topicmix.kernels.cuda.device.choose_docs_per_program", lambda *_: 1)
    monkeypatch.setattr("topicmix.kernels.cuda.lda._MAX_PROGRAMS", 2)
    monkeypatch.setattr("topicmix.kernels.cuda.lda_prediction._MAX_PROGRAMS", 2)
    kernels = get_kernels(cuda)
    matrix, block, topics, _ = make_random_block(0, 100, n_docs=9, max_length=100)
    assert_lda_matches_reference(kernels, matrix, block, topics, np.full(100, 0.1), 3)
    costs = kernels.to_table(-np.log(topics))
    assert_greedy_matches_cpu(kernels, block, costs, make_penalties(100, 20))
    words, actual = map(kernels.copy_to_host, kernels.multiply_gram(block, costs)[:2])
    assert actual == pytest.approx(
        (matrix.T @ matrix @ kernels.copy_to_host(costs))[words], rel=1e-4
    )
