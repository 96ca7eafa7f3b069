"""The source keeps the conventions that the architecture page states."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import topicmix
from topicmix.analysis.effects.regression import Regression
from topicmix.pipeline.inference import Inference
from topicmix.report.charts.chart import Chart

SOURCE = Path(topicmix.__file__).parent
FILES = sorted(path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py"))
TREES = {name: ast.parse((SOURCE / name).read_text("utf-8")) for name in FILES}
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make"}
# The exported names, and the classes of their results.
PUBLIC_API = [*(getattr(topicmix, name) for name in topicmix.__all__), Chart, Inference, Regression]
MANUAL = "".join(
    page.read_text("utf-8")
    for page in (Path(__file__).parents[1] / "docs").rglob("*.md")
    if page.name != "architecture.md"
)


def find_undocumented(function, docstring):
    """List what a numpydoc docstring omits. Several parameters may share one entry."""
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name not in ("self", "cls")]
    section = docstring.partition("Parameters\n----------\n")[2]
    entries = re.findall(r"(?m)^(\S[^:\n]*)(?::.*)?\n +\S", section)
    missing = [name for name in names if name not in re.findall(r"\w+", " ".join(entries))]
    has_result = signature.return_annotation not in (None, signature.empty)
    if has_result and not re.search(r"(?m)^(Returns|Yields)\n-+\n", docstring):
        missing.append("the result")
    return missing


def is_topicmix_member(member):
    return str(getattr(member, "__module__", "")).startswith("topicmix")


def list_public_functions(public_object):
    """List a function itself, or a class's constructor and the methods that the manual mentions."""
    if not inspect.isclass(public_object):
        return [(public_object, inspect.getdoc(public_object))]
    functions = [
        (member, inspect.getdoc(member))
        for name, member in inspect.getmembers(public_object, inspect.isroutine)
        if re.search(rf"[`.]{name}[`(]", MANUAL) and name[0] != "_" and is_topicmix_member(member)
    ]
    constructor = public_object.__init__
    if inspect.isfunction(constructor) and constructor.__code__.co_filename != "<string>":
        functions.append((constructor, inspect.getdoc(public_object)))
    return functions


@pytest.mark.parametrize("public_object", PUBLIC_API, ids=lambda value: value.__name__)
def test_the_public_api_documents_its_parameters_and_results(public_object):
    assert inspect.getdoc(public_object)
    undocumented = [
        f"{function.__qualname__}: {name}"
        for function, docstring in list_public_functions(public_object)
        for name in find_undocumented(function, docstring or "")
    ]
    assert undocumented == []


@pytest.mark.parametrize("file", FILES)
def test_importable_definitions_have_a_docstring(file):
    undocumented = [
        node.name
        for node in TREES[file].body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
        and not ast.unparse(node.body[0]).startswith("__doc__ = ")
    ]
    assert undocumented == []


@pytest.mark.parametrize("file", FILES)
def test_modules_do_not_use_private_names_of_other_modules(file):
    """A subclass may override and call the hooks of its base class, through `self` or `super()`."""
    nodes, used, defined = list(ast.walk(TREES[file])), set(), set(NAMED_TUPLE_METHODS)
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            assert [alias.name for alias in node.names if re.match("_[^_]", alias.name)] == []
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            through_self = ast.unparse(node.value) in ("self", "cls", "super()", "type(self)")
            (defined if through_self else used).add(node.attr)
    assert used - defined - {"_exit"} == set()
