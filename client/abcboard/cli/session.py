"""Options, error handling and output shared by the commands that use a client."""

import io
import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import click

from abcboard.cli.startup import disable_httpx_cli
from abcboard.client import Client
from abcboard.comparisons import Comparison
from abcboard.errors import ServerError
from abcboard.progress import make_printable
from abcboard.runs import Run
from abcboard_core.errors import AbcboardError, NotFoundError

EXIT_UNFINISHED = 1
EXIT_REJECTED = 2
EXIT_NO_SERVER = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
data_directory_option = click.option(
    "--data",
    "data_directory",
    type=Path,
    metavar="DIR",
    help="The data directory. By default the server at ABCBOARD_URL is used, or else the directory "
    "ABCBOARD_DATA or ~/.abcboard.",
)
id_argument = click.argument("target_id", metavar="ID")


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return make_printable(record.getMessage())


@contextmanager
def open_client(data_directory: Path | None, as_json: bool) -> Iterator[Client]:
    """Yield a client, and convert errors to exit codes. SIGTERM and SIGHUP act as Ctrl-C."""
    received_signals = [signal.SIGINT.value]

    def raise_interrupt(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 2:  # A repeated signal must not abort the cancellation.
            raise KeyboardInterrupt

    def exit_with_error(text: str, exit_code: int) -> NoReturn:
        print_error(text if exit_code > 128 else f"Error: {text}")
        if as_json:
            print_json({"detail": text})
        raise SystemExit(exit_code)

    signal.signal(signal.SIGTERM, raise_interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        signal.signal(signal.SIGHUP, raise_interrupt)
    # A run's name may not be encodable in the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    disable_httpx_cli()
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(_PrintableFormatter())
    log = logging.getLogger("abcboard")
    log.addHandler(log_handler)
    log.setLevel(logging.WARNING if as_json else logging.INFO)
    try:
        with Client(data=data_directory) as client:
            yield client
    except KeyboardInterrupt as error:
        exit_with_error(
            "\n".join(getattr(error, "__notes__", ["Interrupted."])), 128 + received_signals[-1]
        )
    except BrokenPipeError:
        raise  # Click exits silently, as needed after `| head`.
    except ServerError as error:
        exit_with_error(str(error), EXIT_NO_SERVER)
    except (AbcboardError, OSError) as error:
        exit_with_error(str(error), EXIT_REJECTED)


def find_run(client: Client, run_id: str) -> Run:
    """Return the run of `run_id`, or the newest one for "last"."""
    if run_id != "last":
        return client.get(run_id)
    if not (runs := client.runs(limit=1)):
        raise NotFoundError("There is no run yet.")
    return runs[0]


def find_run_or_comparison(client: Client, target_id: str) -> Run | Comparison:
    try:
        return find_run(client, target_id)
    except NotFoundError:
        try:
            return client.comparison(target_id)
        except NotFoundError:
            raise NotFoundError(
                f"There is no run or comparison {target_id[:100]!r}. "
                "`abcboard list` shows the runs."
            ) from None


def print_error(text: str) -> None:
    print(make_printable(text), file=sys.stderr)


def print_json(value: Any) -> None:
    """Print `value` as JSON: runs in their REST form, and comparisons with their full runs."""

    def serialize_target(target: Run | Comparison) -> Any:
        if isinstance(target, Run):
            return target.json
        return {"id": target.id, "name": target.name, "runs": target.runs}

    print(json.dumps(value, default=serialize_target, indent=2 if sys.stdout.isatty() else None))
