"""Conversion of termination signals to exceptions, and their deferral in critical sections."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Raise SystemExit(128 + signal number) on the first SIGTERM or SIGHUP, so that cleanup runs.

    Signals that the program handles or ignores, as under nohup, keep their disposition.
    """
    is_exiting = False

    def raise_exit(signal_number: int, _frame: object) -> None:
        nonlocal is_exiting
        # A closing terminal and timeout(1) signal twice, which must not abort the cleanup.
        if not is_exiting:
            is_exiting = True
            raise SystemExit(128 + signal_number)

    unhandled_signals = [
        number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL
    ]
    with _install_handler(unhandled_signals, raise_exit):
        yield


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver the first signal after the block has ended. A second Ctrl-C raises at once."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        if received_signals and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    handled_signals = [
        number
        for number in (signal.SIGINT, *_TERMINATION_SIGNALS)
        if callable(signal.getsignal(number))
    ]
    with _install_handler(handled_signals, record_signal):
        yield
    if received_signals:
        signal.raise_signal(received_signals[0])


@contextmanager
def _install_handler(
    signal_numbers: Iterable[int], handler: Callable[[int, object], None]
) -> Iterator[None]:
    """Install handler for the block. Python allows this only in the main thread."""
    if threading.current_thread() is not threading.main_thread():
        signal_numbers = ()
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
