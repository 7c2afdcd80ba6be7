"""Finds out from a simulator's source whether its outputs can depend on the fitted values."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection
from typing import Any

_SHAPE_ATTRIBUTES = ("shape", "size", "index", "columns", "ndim")


def may_read_fitted_values(
    function: Callable[..., Any], argument: str, design: Collection[str]
) -> bool:
    """Return False if `function` reads only shapes and `design` columns from `argument`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return True
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def is_safe_use(node: ast.AST, is_column: bool = False) -> bool:
        match parent := parents[node]:
            case ast.Call(func=ast.Name(id="len")):
                return True
            case ast.Attribute(attr=name) if name in _SHAPE_ATTRIBUTES:
                return True
            case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
                return not is_column and (name in design or is_safe_use(parent, is_column=True))
        return False

    uses = (node for node in parents if isinstance(node, ast.Name) and node.id == argument)
    return not all(map(is_safe_use, uses))
