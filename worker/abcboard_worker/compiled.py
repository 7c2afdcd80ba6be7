"""Numba decorators with the options shared by all kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compile_kernel(function: F) -> F:
    """Compile `function` on first call and cache it on disk. Division by zero follows NumPy."""
    return cast(F, numba.njit(function, cache=True, error_model="numpy"))


def compile_inline(function: F) -> F:
    """Compile `function` inline into each calling kernel."""
    return cast(F, numba.njit(function, inline="always", error_model="numpy"))
