"""Submits real jobs, so it runs only where TEST_SLURM_QUEUE names a partition for that."""

import os
import subprocess

import pytest

from tests.support.dask_cluster import count_slots, get_cluster_status
from tests.support.servers import Server, wait_until
from tests.support.slow_model import get_run_results, make_slow_spec

QUEUE = os.environ.get("TEST_SLURM_QUEUE")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not QUEUE, reason="needs TEST_SLURM_QUEUE")]


def list_job_ids():
    return subprocess.check_output(
        ["squeue", "--me", "-h", "-n", "abcboard", "-o", "%i"], text=True
    ).split()


def start_server(directory, queue=QUEUE, settings=""):
    (path := directory / "cluster.toml").write_text(
        f'kind = "slurm"\njobs = 2\ncores = 4\nmemory = "2GB"\nqueue = "{queue}"\n'
        f'idle_timeout_s = 2\nlog_directory = "{directory}"\n{settings}'
    )
    return Server(directory / "data", "--cluster", path)


@pytest.mark.timeout(900)
def test_jobs_start_for_a_run_are_replaced_and_are_released(tmp_path, server):
    expected = get_run_results(
        server, server.run_to_completion(**make_slow_spec(server, delay_s=0))
    )
    with start_server(tmp_path) as remote:
        assert list_job_ids() == []
        run_id = remote.submit(**make_slow_spec(remote, delay_s=0.1))
        remote.wait(run_id, lambda run: run["simulations"] > 50, 400)
        wait_until(lambda: count_slots(remote) == 8, 200, 0.2)
        cancelled_id, _ = list_job_ids()
        subprocess.run(["scancel", cancelled_id], check=True)
        wait_until(lambda: len(set(list_job_ids()) - {cancelled_id}) == 2, poll_interval=0.5)
        assert get_run_results(remote, remote.wait(run_id, timeout_s=400)) == expected
        wait_until(lambda: not list_job_ids(), poll_interval=0.5)
        assert get_cluster_status(remote)["batch_jobs"] == 0
        remote.submit(**make_slow_spec(remote, delay_s=1))
        wait_until(list_job_ids, poll_interval=0.5)
    wait_until(lambda: not list_job_ids(), poll_interval=0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queue": "missing"}, "invalid partition"),
        ({"settings": 'python = "false"'}, "ended before"),
    ],
)
def test_waiting_run_gives_the_error_of_its_jobs(tmp_path, arguments, message):
    with start_server(tmp_path, **arguments) as server:
        server.wait(server.submit(), lambda run: message in (run["waiting"] or ""))
