"""SIGTERM and SIGHUP cancel the run that a script or the command is waiting for."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.project import write_gated_project
from tests.support.servers import COMMAND, wait_until
from tests.support.user import start_process

SCRIPT = [sys.executable, "-c", "import abcboard; abcboard.fit('fit.toml')"]
parametrize_launchers = pytest.mark.parametrize(
    "arguments", [SCRIPT, [COMMAND, "run", "fit.toml"]], ids=["script", "command"]
)


@pytest.fixture
def wait_for_run(connected, server):
    """Write a blocking model. Yield a function that returns its run's id once it is simulating."""
    _, gate, has_reached_gate = write_gated_project()

    def get_run_id() -> str:
        wait_until(has_reached_gate)
        return server.get("/runs", limit=1)["runs"][0]["id"]

    yield get_run_id
    gate.unlink(missing_ok=True)


@parametrize_launchers
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP], ids=lambda s: s.name)
def test_termination_signal_cancels_run(server, wait_for_run, arguments, signal_number):
    with start_process(*arguments) as process:
        run_id = wait_for_run()
        process.send_signal(signal_number)
        stderr = process.communicate()[1]
    assert server.get(f"/runs/{run_id}")["status"] == "cancelled"
    assert f"abcboard resume {run_id}" in stderr
    assert process.returncode == 128 + signal_number


@parametrize_launchers
def test_closing_terminal_cancels_run(server, wait_for_run, arguments):
    controller_fd, terminal_fd = pty.openpty()
    with subprocess.Popen(arguments, preexec_fn=lambda: os.login_tty(terminal_fd)):
        os.close(terminal_fd)
        run_id = wait_for_run()
        os.close(controller_fd)
    assert server.get(f"/runs/{run_id}")["status"] == "cancelled"


@parametrize_launchers
def test_hangup_is_ignored_under_nohup(server, wait_for_run, arguments):
    with start_process("nohup", *arguments) as process:
        run_id = wait_for_run()
        process.send_signal(signal.SIGHUP)
        Path("gate").unlink()
        process.communicate()
    assert (process.returncode, server.get(f"/runs/{run_id}")["status"]) == (0, "finished")
