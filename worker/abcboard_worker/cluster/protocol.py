"""The messages between a run and a node server, which are pickled."""

from typing import Any, NamedTuple

SLOT_TABLE_NAME = "slots"
HEADER_BYTES = 8
"""Each message on a node server's socket follows its length."""
REPORT_INTERVAL_S = 2
"""A node server reports at least this often."""


class Bundle(NamedTuple):
    """It ends any earlier tasks. A run's other messages list numbers with pickled tasks."""

    versions: dict[str, str]
    content: bytes


class Report(NamedTuple):
    slot_count: int = 0
    """The run's share of the node."""
    outcomes: list[tuple[int, Any]] = []
    longest_call: tuple[int, Any] | None = None
    """A task's number and its ActiveCall."""
    output: bytes = b""
    """What the model's processes have printed since the last report."""
    refusal: str | None = None
