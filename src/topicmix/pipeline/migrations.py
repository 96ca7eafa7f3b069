"""Migration of older model file formats to the current one."""

import math
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.text.tokenizer import ELEMENT_PATTERN, compile_token_pattern
from topicmix.text.vectorizer import Vectorizer

_MAX_DOCUMENTS = 10**7  # Float64 distinguishes fractions up to about this denominator.
_N_IDF_VALUES = 200  # enough fractions for their common denominator to be the true one
# Formats 1 and 2 lack all but the first key, and format 3 omits them if there is no encoder.
_ENCODER_DEFAULTS = {
    "encoder": None,
    "encoder_revision": None,
    "encoder_digests": None,
    "encoder_is_static": False,
    "encoder_stop_words": None,
}

_WORD = "[0-9A-Za-z_]"
_BOUNDARY = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
# The `regex` equivalents of Rust's elements: under any flags, then by (flag, whether it is set).
_RUST_ELEMENTS = {
    r"\z": r"\Z",
    r"\<": r"\m",
    r"\>": r"\M",
    r"\b{start}": r"\m",
    r"\b{end}": r"\M",
    r"\b{start-half}": r"(?<!\w)",
    r"\b{end-half}": r"(?!\w)",
}
_RUST_ELEMENTS_BY_FLAG = {
    ("u", False): {r"\w": _WORD, r"\d": "[0-9]", r"\s": r"[\t-\r ]", r"\b": _BOUNDARY},
    ("m", True): {"^": r"(?<![^\n])", "$": r"(?![^\n])"},
    ("R", True): {".": r"[^\r\n]"},
    ("s", True): {".": "."},  # This overrides the flag R.
}
_LAYOUT_PATTERN = re.compile(r"\s|#(?:\\[\s\S]|.)*")  # what the flag x ignores, also in a class
# The members of a character class that may need a change.
_CLASS_MEMBERS = r"(?!\A)\[:\^?[a-z]+:\]|\\[xuU]\{\w+\}|\\[\s\S]|[|:]"


class UnsupportedPatternError(InputError):
    """A model's token pattern has no equivalent in the syntax of the `regex` module."""


def migrate(values: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Convert `values` (`model.json`) and `arrays` to the current format, in place."""
    for key, default in _ENCODER_DEFAULTS.items():
        values.setdefault(key, default)
    if values["version"] < 2:
        values["common"] = []
        count = np.array(_infer_document_count(arrays["idf_"]))
        arrays["n_documents_"] = arrays["estimator/n_samples_seen_"] = count
    if values["version"] < 3:
        values["changed_settings"] = {}
        values["topic_phrases"] = []
        values["prompt"] = values["model_reason"] = None
        values["tree"] = values["changes"] = None  # The tree is built on first use.
        values["n_dropped"], values["name_words"] = 0, {}
        values["encoder_was_automatic"] = False
        values["text_settings"]["clean"] = False
        arrays["typicality_cut"] = np.array(0.0)  # Only an empty document gets no topic.
        if "landmarks/axes" in arrays:
            _migrate_landmarks(arrays)
        # Document shares were not saved, so the count models keep their token shares.
        arrays["shares"] = arrays["estimator/topic_shares_"]
        arrays["n_behind_shares"] = arrays["estimator/n_samples_seen_"]
        _migrate_vocabulary(values, arrays)
    for settings in values["text_settings"], values["fitted_with"]:
        if isinstance(settings["tokenizer"], str):
            settings["tokenizer"] = _migrate_token_pattern(settings["tokenizer"])


def _migrate_vocabulary(values: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Before format 3, a vocabulary had one language, whose stop list is in `stop_words`."""
    vectorizer = Vectorizer(**values["text_settings"])
    values["fitted_with"] = {
        "word_form": "stem" if vectorizer.stem else "word",
        "script_rules": False,
        "tokenizer": vectorizer.tokenizer,
        "min_df": vectorizer.min_df,
        "max_df": vectorizer.max_df,
        "max_words": vectorizer.max_words,
        "phrases": bool(vectorizer.phrases),
        "follows_language": vectorizer.language == "auto",
        "language_lists": isinstance(vectorizer.stop_words, str),
    }
    code, count = values["language"], arrays["n_documents_"].item()
    values["languages"] = [{"code": code, "documents": count, "stop_words": [], "scores": {}}]
    values["cleaned"] = False
    for key in "stop_stems", "stop_phrases", "own_phrases", "number_labels", "aliases":
        values[key] = []
    arrays["vectorizer/n_documents"] = arrays["n_documents_"]
    arrays["vectorizer/rare_hashes"] = arrays["vectorizer/rare_documents"] = np.zeros(0, np.uint32)


def _migrate_landmarks(arrays: dict[str, Array]) -> None:
    """Before format 3, a text was the plain mean of its nearest points, in the space of `axes`."""
    directions = arrays["landmarks/points"] @ arrays["landmarks/axes"].T
    arrays["landmarks/means"] = arrays["landmarks/centre"] + directions
    arrays["landmarks/sharpness"] = arrays["landmarks/second_weight"] = np.array(0.0)
    arrays["training_share"] = np.array(1.0)


def _infer_document_count(idf: Array) -> int:
    """Recover the count that format 1 lacks, from `exp(1 - idf) = (1 + df) / (1 + n_documents)`."""
    ratios = map(Fraction, np.exp(1 - np.unique(idf)[-_N_IDF_VALUES:]).tolist())
    denominators = (ratio.limit_denominator(_MAX_DOCUMENTS).denominator for ratio in ratios)
    return min(max(math.lcm(*denominators) - 1, 1), _MAX_DOCUMENTS)


def _migrate_token_pattern(pattern: str) -> str:
    """Up to release 0.3, patterns had Rust's syntax. One that compiles now has the same meaning."""
    for candidate in pattern, _translate_pattern(pattern):
        with suppress(InputError):
            compile_token_pattern(candidate)
            return candidate
    raise UnsupportedPatternError(
        f"The model's token pattern {pattern!r} cannot be converted from Rust's syntax to that of "
        "the regex module. Open the model with topicmix 0.3, or rewrite the pattern and fit again."
    )


def _translate_pattern(pattern: str) -> str:
    """Rewrite a pattern in Rust's syntax so that `regex` finds the same matches."""
    output, offset, operand_start, last_quantifier = "", 0, 0, ""
    flags: dict[str, bool] = {}
    open_groups: list[tuple[int, dict[str, bool]]] = []  # start in `output`, and outer flags
    while match := ELEMENT_PATTERN.match(pattern, offset):
        if flags.get("x") and (layout := _LAYOUT_PATTERN.match(pattern, offset)):
            offset = layout.end()
            continue
        element = match["quantifier"] or match[0]
        offset += len(element)
        if match["quantifier"]:
            operand = _apply_quantifier(output[operand_start:], element, last_quantifier, flags)
            output, last_quantifier = output[:operand_start] + operand, element
            continue
        operand_start, last_quantifier = len(output), ""
        if element == ")" and open_groups:
            operand_start, flags = open_groups.pop()
        elif element.startswith("(") and not element.endswith(")"):
            open_groups.append((len(output), flags))
        if match["flags"]:
            enabled, _, disabled = match["flags"].partition("-")
            flags = flags | dict.fromkeys(enabled, True) | dict.fromkeys(disabled, False)
            element = re.sub("[mxuUR]|-(?!.*[is])", "", element).replace("(?)", "")
        elif element.startswith("(") and element.endswith(">"):  # Rust allows more group names.
            element = "(?:"
        output += (_translate_class if match["set"] else _translate_atom)(element, flags)
    return output


def _apply_quantifier(operand: str, quantifier: str, previous: str, flags: dict[str, bool]) -> str:
    """Rust reads "a{2}+" as a repeated repetition, and its flag U swaps greedy and lazy."""
    if flags.get("U"):
        quantifier = quantifier[:-1] if quantifier[1:].endswith("?") else quantifier + "?"
    if quantifier == "+" and previous in ("+", "*"):  # "(?:a+)+" would take exponential time.
        return operand
    return f"(?:{operand}){quantifier}" if previous else operand + quantifier


def _translate_class(element: str, flags: dict[str, bool]) -> str:
    def translate_member(member: re.Match[str]) -> str:
        if posix := re.fullmatch(r"\[:(\^?)(\w+):\]", member[0].replace("punct", "posix_punct")):
            return rf"[{posix[1]}\p{{{posix[2]}}}&&[\x00-\x7f]]"
        if _LAYOUT_PATTERN.match(member[0]):
            return ""
        return "\\" + member[0] if member[0] in "|:" else _translate_atom(member[0], flags)

    members = _CLASS_MEMBERS + (f"|{_LAYOUT_PATTERN.pattern}" if flags.get("x") else "")
    return re.sub(members, translate_member, element)


def _translate_atom(element: str, flags: dict[str, bool]) -> str:
    if code_point := re.fullmatch(r"\\[xuU]\{([0-9a-fA-F]+)\}", element):
        return rf"\U{int(code_point[1], 16):08x}"
    replacements = _RUST_ELEMENTS.copy()
    for (flag, is_set), elements in _RUST_ELEMENTS_BY_FLAG.items():
        replacements |= elements if flags.get(flag) == is_set else {}
    return replacements.get(element, element)
