"""Formula parsing and design matrices, with formulaic.

A formula is Python code. It must come from the user's program or command line, never from a file.
"""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.errors import InputError, make_missing_extra_error

if TYPE_CHECKING:
    import pandas as pd

# Standard errors take cubic time in this. More is usually a mistake, such as an id as a factor.
_MAX_DESIGN_COLUMNS = 300

_RESERVED_NAMES = {"np", "contr", "Treatment", "Sum", "Diff", "Helmert", "Poly"}
_QUOTED_NAME_PATTERN = re.compile(r"`([^`]*)`")
_PLAIN_FACTOR_PATTERN = re.compile(r"C\((?:`([^`]*)`|(\w+))\s*[,)]")


class Formula(NamedTuple):
    """A formula that has been parsed, but not evaluated.

    `factors` are the columns used as in `C(wave)`, and `discretized_columns` those anywhere within
    `C(...)`, as in `C(age // 10)`. `terms` lists each term's plain and factor columns.
    """

    text: str
    columns: list[str]
    factors: set[str]
    discretized_columns: set[str]
    terms: list[list[str]]


def parse_formula(text: str) -> Formula:
    """Find the columns and terms of a formula such as "~ party + year", without evaluating it."""
    try:
        import formulaic
    except ImportError:
        raise make_missing_extra_error("A formula", "effects") from None
    if not isinstance(text, str):
        raise InputError(f'formula must be a string such as "~ party + year", got {text!r:.80}.')
    with _wrap_formula_errors(text):
        parsed = formulaic.Formula(text)
        if not isinstance(parsed, formulaic.SimpleFormula) or not len(parsed):
            raise InputError(
                'formula must have covariates only, such as "~ party + year", '
                f"got {text!r:.200}. Every topic is an outcome."
            )
        formula = Formula(text, [], set(), set(), [])
        for term in parsed:
            formula.terms.append([])
            for factor in term.factors:
                _record_factor(formula, factor.expr, factor.eval_method.value)
    return formula._replace(columns=list(dict.fromkeys(formula.columns)))


class Design:
    """A formula with its knots, centers and levels fixed, so that all partitions are encoded alike.

    `sample` must have complete rows, with every level and each numeric column's extremes.
    """

    def __init__(self, formula: Formula, sample: pl.DataFrame) -> None:
        import formulaic

        _check_width(formula, sample)
        self._text = formula.text
        with _wrap_formula_errors(formula.text):
            model_matrix = formulaic.Formula(formula.text).get_model_matrix(
                _to_pandas(sample), context={}, output="numpy", na_action="ignore"
            )
        self._spec = model_matrix.model_spec
        self.column_names: list[str] = list(self._spec.column_names)
        if len(self.column_names) > _MAX_DESIGN_COLUMNS:
            raise _make_width_error(len(self.column_names))

        half = len(sample) // 2
        expected = np.asarray(model_matrix, float)[half:]
        differs = ~np.isclose(self.build_matrix(sample[half:]), expected).all(0)
        if differs.any():
            raise InputError(
                f"A document's value of {self.format_terms(differs)} depends on other documents. "
                "Use center(x) or scale(x), or precompute the column."
            )

    def build_matrix(self, rows: pl.DataFrame) -> Array:
        """Return the (len(rows), len(column_names)) design matrix of covariates without nulls."""
        with _wrap_formula_errors(self._text):
            matrix = np.array(self._spec.get_model_matrix(_to_pandas(rows), context={}), float)
        is_nonfinite = ~np.isfinite(matrix).all(0)
        if is_nonfinite.any():
            terms = self.format_terms(is_nonfinite)
            raise InputError(f"{terms} is infinite or NaN for some documents, as log(0) is.")
        return matrix

    def format_terms(self, column_mask: Array) -> str:
        """List the terms of the design columns in `column_mask`, for an error message."""
        term_indices = self._spec.term_indices.items()
        terms = [str(term) for term, indices in term_indices if column_mask[indices].any()]
        return ", ".join("the intercept" if term == "1" else repr(term) for term in terms)


def _record_factor(formula: Formula, code: str, kind: str) -> None:
    if kind == "lookup":
        formula.columns.append(code)
        formula.terms[-1].append(code)
    elif kind == "python":
        names = _find_column_names(code)
        formula.columns.extend(names)
        if code.startswith("C("):
            formula.discretized_columns.update(names)
        if match := _PLAIN_FACTOR_PATTERN.match(code):
            formula.factors.add(match[1] or match[2])
            formula.terms[-1].append(match[1] or match[2])


def _find_column_names(code: str) -> list[str]:
    """Parse `code` directly, because formulaic omits the variables of some splines."""
    nodes = list(ast.walk(ast.parse(_QUOTED_NAME_PATTERN.sub("None", code), mode="eval")))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    if any(isinstance(function, ast.Name) and function.id == "s" for function in functions):
        raise InputError(f"There is no function s. For stm's {code}, write bs(..., df=10).")
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions]
    quoted_names = _QUOTED_NAME_PATTERN.findall(code)
    return quoted_names + [name for name in names if name not in _RESERVED_NAMES]


def _check_width(formula: Formula, sample: pl.DataFrame) -> None:
    """Reject a factor with one level, or too many columns, before the matrix is allocated."""
    level_counts = {
        column.name: column.n_unique()
        for column in sample
        if column.name in formula.factors or not column.dtype.is_numeric()
    }
    for name, count in level_counts.items():
        if count < 2:
            raise InputError(f"{name!r} has only one value, so its effect is undefined.")
    for term in formula.terms:
        width = math.prod(level_counts[name] - 1 for name in term if name in level_counts)
        if width > _MAX_DESIGN_COLUMNS:
            raise _make_width_error(width, f" for {':'.join(term)!r}")


def _make_width_error(width: int, location: str = "") -> InputError:
    return InputError(
        f"The formula needs {width:,} coefficients{location}; the limit is {_MAX_DESIGN_COLUMNS}. "
        "A column with this many levels, such as authors, can be the cluster."
    )


def _to_pandas(rows: pl.DataFrame) -> "pd.DataFrame":
    """Convert Enums to Categoricals, so that all partitions have the same ordered levels."""
    import pandas as pd

    columns = {}
    for column in rows:
        columns[column.name] = column.to_physical().to_numpy()
        if isinstance(column.dtype, pl.Enum):
            levels = column.dtype.categories.to_list()
            columns[column.name] = pd.Categorical.from_codes(columns[column.name], levels)
    return pd.DataFrame(columns)


@contextmanager
def _wrap_formula_errors(text: str) -> Iterator[None]:
    """Convert any exception from the formula's code to `InputError`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The formula {text!r:.200} is invalid: {cause}") from error
