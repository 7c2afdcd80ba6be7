"""Expressions, new designs and LaTeX escaping, which need no server."""

import numpy as np
import pytest

from abcboard_core.analysis.expressions import evaluate_expression
from abcboard_core.analysis.predictions import apply_design
from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.transfer.latex import escape_latex

COLUMNS = {"a": np.array([1.0, 4.0]), "lambda": np.array([2, 3])}
DATA = Dataset(
    {
        "t": np.array([1.0, 2, 3]),
        "dose": np.array([5.0, 5, 5]),
        "arm": np.array(["x", "y", "x"]),
        "y": np.array([7.0, 8, 9]),
    },
    ("t", "dose", "arm"),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a ** 2 / 2 + 1", [0.5, -7]),
        ('max(sqrt(a), 1.5) * params["lambda"]', [3, 6]),
        ("a > 2", [0, 1]),
        ("log(a - 2) > 0", [np.nan, 1]),
        ("9 ** 9 ** 9", [np.inf, np.inf]),
    ],
)
def test_expression_is_evaluated_by_row(text, expected):
    np.testing.assert_array_equal(evaluate_expression(text, COLUMNS, 2), expected)


@pytest.mark.parametrize(
    "text", ["a ^ 2", "a.real", "open('x')", "b", "1 < a < 2", "lambda", "", "'a'", "1" + "0" * 400]
)
def test_invalid_expression_is_refused(text):
    with pytest.raises(InputError):
        evaluate_expression(text, COLUMNS, 2)


def test_new_design_keeps_constant_columns_and_leading_fitted_values():
    data = apply_design(DATA, {"t": "1:2:0.5, 9", "arm": "x"})
    assert data.arrays["t"].tolist() == [1, 1.5, 2, 9]
    assert (data.arrays["dose"].tolist(), data.arrays["arm"].tolist()) == ([5] * 4, ["x"] * 4)
    np.testing.assert_array_equal(data.arrays["y"], [7, np.nan, np.nan, np.nan])
    assert apply_design(DATA, {"dose": 10.0}).arrays["t"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("design", "field"),
    [
        ({"t": [1, 2]}, "design.arm"),
        ({"y": [1, 2, 3]}, "design.y"),
        ({"t": [1, 2, 3], "dose": [1, 2]}, "design"),
        ({"t": "3:1"}, "design.t"),
        ({"t": "0:1:0"}, "design.t"),
        ({"t": "0:1e12"}, "design.t"),
        ({"arm": [1.0, 2.0, 3.0]}, "design.arm"),
    ],
)
def test_invalid_design_names_its_column(design, field):
    with pytest.raises(InputError) as error_info:
        apply_design(DATA, design)
    assert error_info.value.field == field


def test_latex_special_characters_are_literal():
    assert escape_latex("\\input{x}_1 & 5% β₀\n") == (
        r"\textbackslash{}input\{x\}\_1 \& 5\% $\beta$$_0$ "
    )
