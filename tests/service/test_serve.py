import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from abcboard.worker_exit import read_worker_exit
from tests.support.load import measure_resources
from tests.support.mounts import needs_mounts, wrap_with_mounts
from tests.support.servers import COMMAND, Server, filter_alive, wait_until
from tests.support.slow_model import get_run_results, make_hanging_spec, make_slow_spec


def run_failing_command(*arguments):
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_second_server_is_rejected_on_same_directory_or_port(server_without_worker, tmp_path):
    stderr = run_failing_command("serve", "--data", server_without_worker.data, "--port", 0)
    assert "already running" in stderr
    assert server_without_worker.url in stderr
    assert "in use" in run_failing_command(
        "serve", "--data", tmp_path, "--port", httpx.URL(server_without_worker.url).port
    )
    assert server_without_worker.submit()


@pytest.mark.parametrize("command", [["serve"], ["worker", "--broker", "redis+socket://unused"]])
def test_newer_data_format_is_rejected_and_unmodified(tmp_path, command):
    (tmp_path / "format.json").write_text(json.dumps({"version": 3}))
    assert "newer abcboard" in run_failing_command(*command, "--data", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["format.json"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "signal_number",
    [
        signal.SIGINT,
        *(
            pytest.param(signal_number, marks=pytest.mark.slow)
            for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
        ),
    ],
)
def test_shutdown_terminates_all_processes_and_preserves_runs(server, tmp_path, signal_number):
    (temporary_directory := tmp_path / ("too long for a socket " * 5)).mkdir()
    with Server(
        tmp_path / "data", "--cores", 2, env={"TMPDIR": str(temporary_directory)}
    ) as dedicated_server:
        hanging_id = dedicated_server.submit(**make_hanging_spec(dedicated_server))
        slow_id = dedicated_server.submit(**make_slow_spec(dedicated_server, delay_s=0.004))
        events = dedicated_server.events(f"/runs/{hanging_id}/events")
        next(events)
        dedicated_server.wait(slow_id, lambda run: run["generations"])
        process_tree = dedicated_server.get_process_tree()
        dedicated_server.process.send_signal(signal_number)
        dedicated_server.process.wait(15)
        if signal_number == signal.SIGKILL:
            wait_until(lambda: not filter_alive(process_tree), 5)
        else:
            assert "end" not in [name for name, _ in events]
        assert not filter_alive(process_tree)
        assert "Traceback" not in dedicated_server.log.read_text()
        assert not list(temporary_directory.iterdir())

    # Resume on the shared server, whose worker is already started.
    state = json.loads((dedicated_server.data / "runs" / slow_id / "state.json").read_text())
    assert (state["status"], state["deaths"]) == ("interrupted", 0)
    shutil.move(dedicated_server.data / "runs" / slow_id, server.data / "runs")
    server.post(f"/runs/{slow_id}/resume")
    reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
    assert get_run_results(server, server.wait(slow_id)) == get_run_results(server, reference_run)


@pytest.mark.extended
def test_shutdown_during_worker_startup_logs_no_error(tmp_path):
    server = Server(tmp_path / "data").start(wait_for_worker=False)
    try:
        assert "No worker" not in str(server.get(f"/runs/{server.submit()}")["waiting"])
        wait_until(lambda: server.get("/workers")["workers"])
    finally:
        server.stop()
    assert "worker:" not in server.log.read_text()


@pytest.mark.slow
def test_server_restarts_killed_worker(tmp_path):
    with Server(tmp_path / "data") as server:
        reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
        run_id = server.submit(**make_slow_spec(server))
        server.wait(run_id, lambda run: run["generations"])
        psutil.Process(server.get("/workers")["workers"][0]["pid"]).kill()
        assert get_run_results(server, server.wait(run_id)) == get_run_results(
            server, reference_run
        )
        assert read_worker_exit(server.data).exit_count == 1


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs_mounts
def test_read_only_install_without_home_caches_kernels(tmp_path):
    server = Server(tmp_path / "data", env={"HOME": "/nonexistent", "XDG_CACHE_HOME": "/dev/null"})
    directories = [Path(__file__).parents[2], Path(sys.prefix)]
    mounts = [["--rbind", "-o", "ro", directory, directory] for directory in directories]
    server.command = wrap_with_mounts(*mounts) + server.command
    caches = []
    for _ in range(2):
        with server:
            server.run_to_completion(distance={"kind": "wasserstein"})
            assert measure_resources([server])[0] < 500
        caches.append({file: file.stat().st_mtime_ns for file in server.data.rglob("*.nbc")})
    assert caches[0] == caches[1] != {}


@pytest.mark.skipif(not psutil.LINUX, reason="reads the processes' memory maps")
def test_server_and_celery_processes_do_not_load_engine(server):
    celery = psutil.Process(server.get("/workers")["workers"][0]["pid"])

    def has_engine(process):
        return any("llvmlite" in region.path for region in process.memory_maps())

    assert any(has_engine(child) for child in celery.children())
    assert not has_engine(celery)
    assert not has_engine(server.process)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_requires_secrets_and_publishes_only_backend(tmp_path):
    (empty_env_file := tmp_path / ".env").touch()

    def run_compose_config(**secrets):
        return subprocess.run(
            ["docker-compose", "--env-file", empty_env_file, "config"],
            cwd=Path(__file__).parents[2],
            env={"PATH": os.environ["PATH"], **secrets},
            capture_output=True,
            text=True,
        )

    assert "REDIS_PASSWORD" in run_compose_config(ABCBOARD_TOKEN="the-token").stderr
    assert "ABCBOARD_TOKEN" in run_compose_config(REDIS_PASSWORD="password").stderr
    accepted = run_compose_config(ABCBOARD_TOKEN="the-token", REDIS_PASSWORD="password")
    services = yaml.safe_load(accepted.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["backend"]
    assert "127.0.0.1" in str(services["backend"]["ports"])
    assert "the-token" not in str(services["worker"])
