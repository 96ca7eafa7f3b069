"""Numba's disk cache follows changes to any kernel source file, and tolerates corrupt files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import topicmix

PROBE = """
from topicmix.kernels.cpu.jit import kernel
from topicmix.kernels.cpu.simd import broadcast_scalar, reduce_sum

@kernel
def probe():
    return reduce_sum(broadcast_scalar(1))
"""

# Initializing Numba takes far longer than the probe. So one process initializes it, and forks for
# each line of environment variables that it reads. Only the children import topicmix.
SERVER = """
import json, os, sys
import numba
numba.njit(lambda: 0)()
for line in sys.stdin:
    if os.fork() == 0:
        os.environ.update(json.loads(line))
        numba.core.config.reload_config()
        sys.path.insert(0, os.environ["PYTHONPATH"])
        from topicmix.kernels.cpu.probe import probe
        print(probe(), len(probe.stats.cache_hits), flush=True)
        os._exit(0)
    if os.wait()[1]:
        sys.exit("The probe failed.")
"""

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@pytest.fixture(scope="module")
def run_probe():
    """A function that runs the probe in a new process, and returns [result, cache hit count]."""
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-B", "-c", SERVER], env=inherited, **pipes) as server:

        def run_child(env):
            print(json.dumps(env), file=server.stdin, flush=True)
            return server.stdout.readline().split()

        yield run_child


def replace_in_file(path, old, new):
    """Replace `old` by `new` in a file, preserving its modification time."""
    stat, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def install_probe(tmp_path):
    """Copy the package and add the probe. Return its directory and the environment to run it."""
    package = tmp_path / "site" / "topicmix"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(topicmix.__file__).parent, package, ignore=ignore)
    cpu = package / "kernels" / "cpu"
    (cpu / "probe.py").write_text(PROBE)
    for init_file in (package / "__init__.py", cpu / "__init__.py"):
        init_file.write_text("")  # skips the slow imports of the other modules
    env = {
        "PYTHONPATH": str(package.parent),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
    }
    return package, env


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_recompiled_and_replaced(
    suffix, kept_fraction, tmp_path, run_probe
):
    package, env = install_probe(tmp_path)
    assert run_probe(env) == ["16.0", "0"]
    [path] = package.rglob(f"*.{suffix}")
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    assert run_probe(env) == ["16.0", "0"]
    assert run_probe(env) == ["16.0", "1"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_failed_cache_write_is_ignored(suffix, tmp_path, run_probe):
    package, env = install_probe(tmp_path)
    assert run_probe(env) == ["16.0", "0"]
    [path] = package.rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()  # Even root cannot replace a directory by a file.
    assert run_probe(env) == ["16.0", "0"]


@pytest.mark.parametrize("cache", ["source directory", "NUMBA_CACHE_DIR", "user cache"])
def test_change_in_another_file_recompiles_and_removes_stale_cache_files(
    cache, tmp_path, run_probe
):
    package, env = install_probe(tmp_path)
    cpu = package / "kernels" / "cpu"
    if cache == "NUMBA_CACHE_DIR":
        env["NUMBA_CACHE_DIR"] = str(tmp_path / "numba_cache")
    elif cache == "user cache":
        (cpu / "__pycache__").touch()  # a file, so that even root cannot use it as a directory

    assert run_probe(env) == ["16.0", "0"]
    assert run_probe(env) == ["16.0", "1"]
    sum_code, min_code = (
        "_make_reduction_emitter(emit_add)",
        "_make_reduction_emitter(combine=emit_minimum)",
    )
    replace_in_file(cpu / "simd.py", sum_code, min_code)
    assert run_probe(env) == ["1.0", "0"]
    if cache == "source directory":
        replace_in_file(cpu / "simd.py", min_code, sum_code)
        assert run_probe(env) == ["16.0", "0"]
        replace_in_file(cpu.parent / "layout.py", "WIDTH = 16", "WIDTH = 32")
        assert run_probe(env) == ["32.0", "0"]
    cache_files = list(tmp_path.rglob("*.nb[ic]"))
    assert sorted(path.suffix for path in cache_files) == [".nbc", ".nbi"]
    assert (package in cache_files[0].parents) == (cache == "source directory")
