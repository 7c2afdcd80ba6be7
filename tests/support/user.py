"""Subprocess helpers that run the command, shell scripts and Python scripts as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import COMMAND

ROOT = Path(__file__).parents[2]


def get_shell_path():
    """Return PATH as it is in the activated virtual environment."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def isolated_environment(tmp_path, monkeypatch):
    """Use an empty working directory and no server. Return the data directory, not yet created."""
    for name in [name for name in os.environ if name.startswith("ABCBOARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ABCBOARD_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", get_shell_path())
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "data"


@pytest.fixture
def connected(isolated_environment, server, monkeypatch):
    """Use an isolated environment whose variables point to the shared server."""
    monkeypatch.setenv("ABCBOARD_URL", server.url)
    monkeypatch.setenv("ABCBOARD_TOKEN", server.token)


def execute(*arguments, code=0, **options):
    """Run a command, assert that it exits with `code`, and return the completed process."""
    process = subprocess.run(
        [str(argument) for argument in arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        **options,
    )
    assert process.returncode == code, (
        f"exit {process.returncode}\n{process.stdout}\n{process.stderr}"
    )
    return process


def command(*arguments, code=0):
    return execute(COMMAND, *arguments, code=code)


def run_json_command(*arguments, code=0):
    return json.loads(command(*arguments, "--json", code=code).stdout)


def start_process(*arguments):
    """Start a process in its own process group, as a shell does, so that it can receive Ctrl-C."""
    return subprocess.Popen(
        [str(argument) for argument in arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def fetch_seeded_results(server, run_id):
    """Wait for the run to finish, and return the results that its spec and seed determine."""
    run = server.wait(run_id, lambda run: run["status"] == "finished")
    posterior = server.get(f"/runs/{run_id}/posterior")
    thresholds = [generation["epsilon"] for generation in run["generations"]]
    return thresholds, posterior["parameters"], posterior["weights"], posterior["distances"]
