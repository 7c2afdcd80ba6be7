"""Without a running server, the command and the client start a temporary one and stop it."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import abcboard
from tests.client.project import SCRIPT, is_near_posterior_mean, write_gated_project, write_project
from tests.support.servers import COMMAND, Server, filter_alive, kill_processes, wait_until
from tests.support.user import command, execute, run_json_command, start_process


@pytest.fixture
def list_processes(isolated_environment):
    """Yield a function that lists this test's processes, including orphaned ones."""

    def find_processes():
        matching_processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("ABCBOARD_DATA") == str(isolated_environment):
                    matching_processes.append(process)
        return filter_alive(matching_processes)

    yield find_processes
    kill_processes(find_processes())


@pytest.mark.extended
def test_interrupt_stops_all_processes_and_run_resumes(list_processes, isolated_environment):
    spec, gate, has_reached_gate = write_gated_project()
    process = start_process(COMMAND, "run", spec)
    wait_until(has_reached_gate, 240)
    assert len(list_processes()) > 3
    os.killpg(process.pid, signal.SIGINT)
    run_id = re.search(r"abcboard resume (\w+)", process.communicate()[1])[1]
    wait_until(lambda: not list_processes(), 5)

    gate.unlink()
    assert run_json_command("resume", run_id)["status"] == "finished"
    wait_until(lambda: not list_processes(), 5)
    with Server(isolated_environment, "--no-worker") as server:
        summary = server.get(f"/runs/{run_id}/posterior")["summary"]
    assert is_near_posterior_mean(summary["mean"]["mean"])


@pytest.mark.extended
def test_ten_line_script_fits_model(list_processes):
    write_project()
    Path("script.py").write_text(SCRIPT)
    Path("fastapi.py").write_text("raise SystemExit('A user file shadowed a library.')")
    assert len(SCRIPT.splitlines()) <= 10
    assert is_near_posterior_mean(float(execute(sys.executable, "script.py").stdout))
    wait_until(lambda: not list_processes(), 5)


def test_unreadable_spec_file_starts_no_server(list_processes, isolated_environment):
    command("run", "nothing.toml", code=2)
    assert not (isolated_environment / "server.log").exists()


@pytest.mark.slow
def test_temporary_server_stops_when_client_is_killed(list_processes):
    spec, _, has_reached_gate = write_gated_project()
    with start_process(COMMAND, "run", spec) as process:
        wait_until(has_reached_gate, 240)
        process.kill()
    wait_until(lambda: not list_processes())


@pytest.mark.slow
def test_temporary_server_runs_until_last_client_exits(list_processes):
    spec, gate, has_reached_gate = write_gated_project()
    with abcboard.Client() as first_client:
        first_client.runs()
        second_client = start_process(COMMAND, "run", spec)
        wait_until(has_reached_gate, 240)
        assert "needs a server that stays" in command("run", spec, "--no-wait", code=2).stderr
    gate.unlink()
    assert "finished" in second_client.communicate()[0]
    wait_until(lambda: not list_processes(), 5)


@pytest.mark.slow
def test_serve_replaces_temporary_server_of_waiting_command(list_processes, isolated_environment):
    spec, gate, has_reached_gate = write_gated_project()
    process = start_process(COMMAND, "run", spec)
    wait_until(has_reached_gate, 240)
    with Server(isolated_environment, token=None) as server:
        gate.unlink()
        assert f"{server.url}/runs/" in process.communicate()[0]
        assert process.returncode == 0


@pytest.mark.slow
def test_worker_startup_failure_ends_wait_with_cause(list_processes, tmp_path, monkeypatch):
    (tmp_path / "pyabc.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "a broken install" in command("run", write_project(), code=3).stderr
