"""The examples in the docstrings run, and the exported names have one."""

import doctest
import importlib
from pathlib import Path

import pytest

import topicmix

SOURCE = Path(topicmix.__file__).parent
MODULES = sorted(
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
    for path in SOURCE.rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


@pytest.mark.parametrize("module", MODULES)
def test_doctests_pass(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, attempted > 0) == (0, True)


def test_exported_names_have_an_example():
    missing = [name for name in topicmix.__all__ if ">>> " not in getattr(topicmix, name).__doc__]
    assert set(missing) <= {"InputError", "write_selection_plot"}
