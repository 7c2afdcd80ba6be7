"""Kill each component during runs, whose results must equal those of reference runs."""

import itertools
import random
import re
import time

import pytest

from tests.support.cluster import Cluster
from tests.support.servers import ENDED, filter_alive, kill_processes, wait_until
from tests.support.slow_model import get_run_results, make_slow_spec

RUN_KINDS = ["classic", "pooled", "adaptive", "choice"]
COMPONENTS = ["simulation", "run process", "worker", "backend", "redis", "everything"]
KILLS_PER_ROUND = 3  # Five crashes within one generation fail a run by design.


def kill_component(cluster, component, rng):
    """Kill `component`, and restart it as a process supervisor would.

    Return False if no process of that kind was executing a run.
    """
    worker = rng.choice(cluster.workers)
    if component in ("simulation", "run process"):
        # Prewarmed processes are excluded, because killing one affects no run.
        descendants = worker.get_descendants(3 if component == "simulation" else 2)
        targets = [process for process in worker.get_busy_processes() if process in descendants]
        kill_processes(rng.sample(targets, min(1, len(targets))))
        return bool(targets)
    programs = {
        "worker": [worker],
        "backend": [cluster.server],
        "redis": [cluster.redis],
        "everything": cluster.parts,
    }[component]
    processes = [process for program in programs for process in program.get_process_tree()]
    kill_processes(processes if component == "everything" else [programs[0].process])
    for program in programs:
        program.process.wait()
    wait_until(lambda: not filter_alive(processes), 15)
    for program in programs:
        program.start()
    return True


def inject_faults(cluster, components, rng, runs_per_round):
    """Kill each of `components` during runs. Return the restart count that the server reports."""
    server, components, kinds = cluster.server, list(components), itertools.cycle(RUN_KINDS)
    restart_count = 0
    while components:
        run_settings = [(next(kinds), rng.randrange(10**6)) for _ in range(runs_per_round)]
        run_ids = [
            server.submit(**make_slow_spec(server, kind, seed=seed)) for kind, seed in run_settings
        ]

        def get_statuses(run_ids=run_ids):
            return {server.get(f"/runs/{run_id}")["status"] for run_id in run_ids}

        for _ in range(KILLS_PER_ROUND):
            wait_until(
                lambda: "running" in (statuses := get_statuses()) or statuses <= set(ENDED), 120
            )
            time.sleep(rng.uniform(0, 0.5))
            if (
                components
                and "running" in get_statuses()
                and kill_component(cluster, components[-1], rng)
            ):
                components.pop()

        for run_id, (kind, seed) in zip(run_ids, run_settings, strict=True):
            run = server.wait(run_id, lambda run: run["status"] == "finished")
            reference_run = server.run_to_completion(
                **make_slow_spec(server, kind, delay_s=0, seed=seed)
            )
            assert get_run_results(server, run) == get_run_results(server, reference_run), (
                kind,
                seed,
            )
            assert run["starts"] <= 1 + KILLS_PER_ROUND
            restart_count += run["starts"] - 1
            # Each simulation prints its process group, so concurrent owners would interleave.
            process_groups = re.findall(
                r"^group (\d+)$", server.api.get(f"/runs/{run_id}/log").text, re.M
            )
            owners = [group for group, _ in itertools.groupby(process_groups)]
            assert 1 <= len(owners) == len(set(owners)) <= run["starts"]
    return restart_count


@pytest.mark.extended
def test_runs_match_reference_after_one_kill_per_component(cluster):
    assert inject_faults(cluster, COMPONENTS, random.Random(0), runs_per_round=2) >= 4


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_runs_match_reference_after_108_kills(tmp_path):
    rng = random.Random(1)
    with Cluster(tmp_path, workers=2, cores=2) as cluster:
        restart_count = inject_faults(
            cluster, rng.sample(COMPONENTS * 18, 108), rng, runs_per_round=5
        )
        runs = cluster.server.get("/runs", limit=1000)["runs"]
    print(f"{restart_count} restarts in {len(runs)} runs, including the reference runs")
    # 72 kills target processes that execute runs. Allow a quarter of them to interrupt no run,
    # because a worker may be idle or a run may finish first.
    assert restart_count >= 54
    assert {run["status"] for run in runs} == {"finished"}
