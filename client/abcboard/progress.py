"""Progress display: bars on a terminal or in a notebook, and lines in a log."""

import html
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

from abcboard_core.durations import format_remaining_time


class RunSnapshot(Protocol):
    """The last received state of a run, as `abcboard.Run` provides it."""

    json: dict[str, Any]

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def status(self) -> str: ...

    @property
    def ended(self) -> bool: ...


ProgressCallback = Callable[[RunSnapshot], None]
"""Called with each run that has changed."""

_MAX_BAR_COUNT = 12
_FRAME_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 5  # per run


class ProgressBar(NamedTuple):
    name: str
    fraction: float
    state: str


def create_progress_display(
    runs: Sequence[RunSnapshot], enabled: bool
) -> AbstractContextManager[ProgressCallback]:
    if not enabled:
        return nullcontext(lambda run: None)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _display_in_notebook(runs)
    return _display_on_terminal(runs) if sys.stderr.isatty() else _display_in_log()


def make_printable(text: str) -> str:
    """Replace terminal control characters with U+FFFD."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def compute_progress_fraction(run: RunSnapshot) -> float:
    """Return the progress in [0, 1] of the run, or of its generation if the run has no limit."""
    if (fraction := run.json.get("completed_fraction")) is None:
        fraction = (run.json["progress"] or {}).get("fraction", 0)
    return float(fraction)


def format_run_state(run: RunSnapshot) -> str:
    if run.json["waiting"]:
        return f"{run.status}: {run.json['waiting']}"
    budget = run.json["spec"]["stop"]["max_simulations"] if run.json["spec"] else None
    budget_text = f" of {budget:,}" if budget and run.status != "finished" else ""
    parts = [run.status, f"{run.json['simulations']:,}{budget_text} simulations"]
    if remaining_s := run.json.get("remaining_s"):
        parts.append(format_remaining_time(remaining_s))
    if generations := run.json["generations"]:
        parts.append(f"generation {generations[-1]['t']}, {format_epsilon(generations[-1])}")
    return ", ".join(parts)


def format_epsilon(generation: dict[str, Any]) -> str:
    epsilon = generation["epsilon"]
    if generation.get("evidence"):
        return f"temperature {epsilon:.3g}"
    return (
        f"posterior change {epsilon:.2g} sd" if generation["neural"] else f"epsilon {epsilon:.4g}"
    )


def _build_bars(runs: Sequence[RunSnapshot]) -> list[ProgressBar]:
    if len(runs) <= _MAX_BAR_COUNT:
        return [
            ProgressBar(
                make_printable(run.name),
                compute_progress_fraction(run),
                make_printable(format_run_state(run)),
            )
            for run in runs
        ]
    counts = Counter(run.status for run in runs)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    return [
        ProgressBar(
            f"{len(runs)} runs", sum(map(compute_progress_fraction, runs)) / len(runs), summary
        )
    ]


@contextmanager
def _display_on_terminal(runs: Sequence[RunSnapshot]) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def render_table() -> Table:
        grid = Table.grid(padding=(0, 1))
        for bar in _build_bars(runs):
            name, state_text = (
                Text(bar.name, no_wrap=True, overflow="ellipsis"),
                Text(bar.state, "dim"),
            )
            grid.add_row(name, ProgressBar(1, bar.fraction, 16), f"{bar.fraction:4.0%}", state_text)
        return grid

    with Live(
        console=Console(stderr=True),
        get_renderable=render_table,
        refresh_per_second=1 / _FRAME_INTERVAL_S,
        redirect_stdout=False,
    ):
        yield lambda run: None  # Live's refresh thread reads the runs.


@contextmanager
def _display_in_notebook(runs: Sequence[RunSnapshot]) -> Iterator[ProgressCallback]:
    """Display the bars as plain HTML, which requires no widget extension."""
    from IPython.display import DisplayHandle

    def render_mime_bundle() -> dict[str, str]:
        bars = _build_bars(runs)
        rows = "".join(
            f"<tr><td style='text-align:left'>{html.escape(bar.name)}</td>"
            f"<td><progress value='{bar.fraction:.3f}'></progress></td>"
            f"<td style='text-align:left'>{html.escape(bar.state)}</td></tr>"
            for bar in bars
        )
        lines = "\n".join(f"{bar.name}: {bar.state}" for bar in bars)
        return {"text/html": f"<table>{rows}</table>", "text/plain": lines}

    handle, last_draw_time = DisplayHandle(), 0.0  # type: ignore[no-untyped-call]
    handle.display(render_mime_bundle(), raw=True)  # type: ignore[no-untyped-call]

    def update_display(run: RunSnapshot | None) -> None:
        nonlocal last_draw_time
        if (
            run is None
            or run.status != "running"
            or time.monotonic() - last_draw_time > _FRAME_INTERVAL_S
        ):
            last_draw_time = time.monotonic()
            handle.update(render_mime_bundle(), raw=True)  # type: ignore[no-untyped-call]

    try:
        yield update_display
    finally:
        update_display(None)


@contextmanager
def _display_in_log() -> Iterator[ProgressCallback]:
    last_lines: dict[str, tuple[str, str, float]] = {}

    def update_display(run: RunSnapshot) -> None:
        status, state_text, print_time = last_lines.get(run.id, ("", "", 0))
        is_due = (
            time.monotonic() - print_time > _LOG_INTERVAL_S and format_run_state(run) != state_text
        )
        if is_due or run.status != status:
            last_lines[run.id] = run.status, format_run_state(run), time.monotonic()
            print(
                make_printable(f"{run.id} {run.name}: {format_run_state(run)}"),
                file=sys.stderr,
                flush=True,
            )

    yield update_display
