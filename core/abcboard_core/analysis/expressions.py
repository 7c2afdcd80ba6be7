"""Evaluates arithmetic on named arrays, such as "beta / gamma". It executes no user code."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.errors import InputError

MAX_EXPRESSION_LENGTH = 500

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
}
_UNARY_NAMES = ("exp", "log", "log10", "log2", "sqrt", "abs", "round", "sin", "cos", "tan", "tanh")
_UNARY_FUNCTIONS = {name: getattr(np, name) for name in _UNARY_NAMES}
_BINARY_FUNCTIONS = {"min": np.minimum, "max": np.maximum}


class UnknownNameError(InputError):
    """An expression refers to a name that has no values."""


def evaluate_expression(text: str, columns: Mapping[str, Any], row_count: int) -> Floats:
    """Return the (row_count,) values of `text`. Raises InputError if it is not valid.

    A comparison gives 0 or 1. `params["name"]` selects a name that is no Python identifier.
    """

    def get_column(name: str) -> Any:
        if name in columns:
            return columns[name]
        if name == "pi":
            return np.pi
        raise UnknownNameError(f"there is no parameter {name!r}; there are {', '.join(columns)}.")

    def evaluate(node: ast.AST) -> Floats:
        match node:
            case ast.Constant(int() | float() as number):
                result: Any = number
            case ast.Name(name) | ast.Subscript(ast.Name("params"), ast.Constant(str(name))):
                result = get_column(name)
            case ast.UnaryOp(symbol, operand) if type(symbol) in _OPERATORS:
                result = _OPERATORS[type(symbol)](evaluate(operand))
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]) if (
                type(symbol) in _OPERATORS
            ):
                left_values, right_values = evaluate(left), evaluate(right)
                result = _OPERATORS[type(symbol)](left_values, right_values)
                result = np.where(np.isnan(left_values) | np.isnan(right_values), np.nan, result)
            case ast.Call(ast.Name(name), [argument], []) if name in _UNARY_FUNCTIONS:
                result = _UNARY_FUNCTIONS[name](evaluate(argument))
            case ast.Call(ast.Name(name), [first, second], []) if name in _BINARY_FUNCTIONS:
                result = _BINARY_FUNCTIONS[name](evaluate(first), evaluate(second))
            case _:
                raise InputError(
                    f"{ast.unparse(node)!r} is not supported. Use numbers, parameters, + - * / **, "
                    f"one comparison, min(a, b), max(a, b) and {', '.join(_UNARY_NAMES)}."
                )
        return np.asarray(result, dtype=float)

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            values = evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        hint = ' Write the parameter lambda as params["lambda"].' * ("lambda" in text)
        raise InputError(f"{text[:100]!r} is not an arithmetic expression.{hint}") from None
    return np.broadcast_to(values, row_count).copy()
