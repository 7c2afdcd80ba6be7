"""Workers in network namespaces of their own, where the run's directories are hidden."""

import os
import shutil
import subprocess

import pytest

from tests.support.dask_cluster import DaskCluster
from tests.support.servers import Server, kill_processes
from tests.support.slow_model import get_run_results, make_slow_spec

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"
    ),
]
HOST = "10.213.0.1"


@pytest.fixture
def namespaces():
    bridge, names = f"abc{os.getpid()}", [f"abc{os.getpid()}n{index}" for index in range(3)]
    commands = [
        f"link add {bridge} type bridge",
        f"addr add {HOST}/24 dev {bridge}",
        f"link set {bridge} up",
    ]
    for index, name in enumerate(names, start=2):
        commands += [
            f"netns add {name}",
            f"link add {name} type veth peer name eth0 netns {name}",
            f"link set {name} master {bridge} up",
            f"-n {name} addr add 10.213.0.{index}/24 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for command in [*(f"netns delete {name}" for name in names), f"link delete {bridge}"]:
            subprocess.run(["ip", *command.split()], check=False)


@pytest.mark.timeout(900)
def test_particles_equal_those_of_one_core_despite_lost_workers_and_scheduler(tmp_path, namespaces):
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    hide_directory = ["sh", "-c", f'mount -t tmpfs none {data_directory} && exec "$@"', "sh"]
    prefixes = [["ip", "netns", "exec", name, *hide_directory] for name in namespaces]
    with Server(tmp_path / "reference", "--cores", 1) as server:
        expected = {
            kind: get_run_results(
                server, server.run_to_completion(**make_slow_spec(server, kind, 0))
            )
            for kind in ("pooled", "classic")
        }
    with DaskCluster(tmp_path, [4, 4, 4], HOST, prefixes) as cluster:
        server = cluster.start_server()
        run_ids = {kind: server.submit(**make_slow_spec(server, kind, 0.1)) for kind in expected}
        server.wait(run_ids["pooled"], lambda run: run["simulations"] > 150)
        kill_processes(cluster.workers[0].get_process_tree())
        server.wait(run_ids["pooled"], lambda run: run["simulations"] > 350)
        kill_processes([cluster.scheduler.process])
        cluster.scheduler.process.wait()
        cluster.scheduler.start()
        for kind, run_id in run_ids.items():
            assert get_run_results(server, server.wait(run_id, timeout_s=400)) == expected[kind]
