"""Compares functions from different model files by their code and the values that they use."""

from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from abcboard_core.fingerprint import get_code_fingerprint, iterate_code_objects


def get_value_fingerprint(value: Any, own_modules: set[str]) -> Any:
    """Reduce a callable to plain values that are equal where its behaviour is.

    Globals, closures, defaults and attributes are followed within `own_modules`; anything from a
    library stands for itself by name.
    """
    visit_order: dict[int, tuple[int, Any]] = {}

    def visit_all(values: Any) -> list[Any]:
        return [visit(each) for each in values]

    def visit_function(function: FunctionType) -> Any:
        names = _get_referenced_names(function.__code__)
        cells = _get_cell_values(function)
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for module in used:  # the list grows with the attributes of own modules
            if isinstance(module, ModuleType) and module.__name__ in own_modules:
                attributes = (vars(module)[name] for name in names if name in vars(module))
                used += [each for each in attributes if not any(each is other for other in used)]
        parts = [cells, used, function.__defaults__, function.__kwdefaults__]
        return get_code_fingerprint(function.__code__), visit_all(parts)

    def visit(value: Any) -> Any:
        if value is None or isinstance(value, str | bytes):
            return value
        if isinstance(value, int | float | complex | np.generic):
            return value if value == value else "nan"
        if isinstance(value, np.ndarray):
            is_object = value.dtype == object
            return value.shape, visit_all(value.ravel()) if is_object else value.tobytes()
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            return visit_all([value.to_numpy(), *map(list, getattr(value, "axes", []))])
        if id(value) in visit_order:
            return "reference", visit_order[id(value)][0]
        if not isinstance(value, tuple):
            visit_order[id(value)] = len(visit_order), value  # which also keeps its id in use
        if isinstance(value, list | tuple):
            return visit_all(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, dict):
            return {key: visit(value[key]) for key in sorted(value, key=repr)}
        if isinstance(value, ModuleType):
            return None if value.__name__ in own_modules else value.__name__
        if isinstance(value, partial):
            return visit_all([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return visit_all([value.__func__, value.__self__])
        if isinstance(value, FunctionType):
            if value.__globals__.get("__name__") in own_modules:
                return visit_function(value)
            code = value.__code__
            return code.co_filename, code.co_qualname, visit_all(_get_cell_values(value))
        if isinstance(value, type):
            if value.__module__ not in own_modules:
                return value.__module__, value.__qualname__
            ignored = ("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__")
            members = {name: each for name, each in vars(value).items() if name not in ignored}
            return visit_all([value.__bases__, members])
        if hasattr(value, "__wrapped__"):  # compiled by Numba, or cached
            return visit(value.__wrapped__)
        state = getattr(value, "__dict__", None) or getattr(value, "__name__", None)
        return visit_all([type(value), state])

    return visit(value)


def _get_cell_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not bound yet
            values.append(cell.cell_contents)
    return values


def _get_referenced_names(code: CodeType) -> list[str]:
    names = (name for each in iterate_code_objects(code) for name in each.co_names)
    return list(dict.fromkeys(names))
