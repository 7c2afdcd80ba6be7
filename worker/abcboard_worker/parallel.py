"""The interface through which pure code has heavy work done in other processes."""

from collections.abc import Callable, Sequence
from typing import Any

MapFunction = Callable[[Sequence[Callable[[], Any]]], list[Any]]
"""Calls each picklable function, and returns the results in order."""
