"""The report's static parts: the Jinja templates, its own script, and the Vega libraries."""

import base64
import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from platformdirs import user_cache_dir

from topicmix.io.atomic import write_text

_PACKAGE_DIRECTORY = Path(__file__).parent
_JINJA_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_PACKAGE_DIRECTORY), autoescape=True, undefined=StrictUndefined
)
# In load order. A script may use the constants of earlier scripts, and the functions of any.
_SCRIPT_NAMES = (
    "dom edits topics search download figure charts documents overview_view topic_view "
    "structure_view compare_view edits_view print main"
).split()


def render_template(template_name: str, **context: object) -> Markup:
    """Render a template of this directory, escaping every value that is not `Markup`."""
    return Markup(_JINJA_ENVIRONMENT.get_template(template_name).render(**context))


def compute_script_hash(script: str) -> str:
    """Return the unquoted Content-Security-Policy source expression that allows `script`."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def load_report_script() -> str:
    """Concatenate the JavaScript files of the `script` directory."""
    paths = [_PACKAGE_DIRECTORY / "script" / f"{name}.js" for name in _SCRIPT_NAMES]
    return "\n".join(['"use strict";', *(path.read_text("utf-8") for path in paths)])


@cache
def load_vega_script() -> str:
    """Return Vega, Vega-Lite and Vega-Embed as one script, preceded by their licenses."""
    notices = (_PACKAGE_DIRECTORY / "notices.txt").read_text("utf-8")
    # The function keeps the bundle's top-level names out of the global scope.
    return f"/*\n{notices}*/\n(() => {{{_load_vega_bundle()}\n}})();"


def _load_vega_bundle() -> str:
    """Bundling takes seconds, so cache the result in `__pycache__`, or else in the user's cache."""
    file_name = f"vega-{version('vl-convert-python')}.js"
    cache_paths = [_PACKAGE_DIRECTORY / "__pycache__" / file_name]
    if cache_directory := os.environ.get("TOPICMIX_CACHE", user_cache_dir("topicmix")):
        cache_paths.append(Path(cache_directory, file_name))
    for path in cache_paths:
        with suppress(OSError, UnicodeError):
            bundle, _, stored_hash = path.read_text("utf-8").rpartition("\n")
            if stored_hash == compute_script_hash(bundle):  # The file may be truncated.
                return bundle
    import vl_convert  # slow to import

    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    for path in cache_paths:
        with suppress(OSError):
            write_text(f"{bundle}\n{compute_script_hash(bundle)}", path)
            break
    return bundle
