"""Identifies compiled code independently of its file, line numbers and local names."""

from collections.abc import Iterator
from types import CodeType


def get_code_fingerprint(code: CodeType) -> tuple[object, ...]:
    """Return plain values that are equal for code objects with the same instructions."""
    constants = [
        get_code_fingerprint(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    return code.co_code, code.co_names, constants


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)
