"""Launching of runs that are cancelled if the launching process is interrupted."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from abcboard.comparisons import Comparison
from abcboard.runs import Run, cancel_runs, wait_for_runs
from abcboard.signals import defer_interrupt, exit_on_termination
from abcboard_core.errors import AbcboardError

Launched = TypeVar("Launched", bound=Run | Comparison)


def launch_and_wait(launch: Callable[[], Launched], show_progress: bool) -> Launched:
    """Call `launch` and wait for its runs. SIGINT, SIGTERM and SIGHUP cancel them."""
    launched = None
    with exit_on_termination():
        try:
            # An interrupt during the request could store a run whose id is never received.
            with defer_interrupt():
                launched = launch()
            wait_for_runs(launched.runs, None, show_progress)
        # After a hangup, the progress display's last write replaces the exception with OSError.
        except (KeyboardInterrupt, SystemExit, OSError) as error:
            if launched is not None:
                note = _cancel_after_interrupt(launched)
                error.add_note(note)
                if isinstance(error, SystemExit):  # Python prints no traceback, and so no note.
                    with suppress(OSError):
                        print(note, file=sys.stderr)
            raise
    return launched


def _cancel_after_interrupt(launched: Run | Comparison) -> str:
    """Cancel the runs, and return a message with the command to run next."""
    try:
        cancel_runs(launched.runs)
    except AbcboardError as error:
        return f"Cancellation failed: {error}\nRetry with: abcboard cancel {launched.id}"
    if all(run.status == "finished" for run in launched.runs):
        return f"Finished before the interrupt. Show the results with: abcboard show {launched.id}"
    return f"Cancelled. Completed generations are kept. Resume with: abcboard resume {launched.id}"
