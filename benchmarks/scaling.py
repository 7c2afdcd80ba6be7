"""How time and memory grow with the population, budget and parameters; pooled against classic."""

import secrets
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.cases import REFERENCE
from benchmarks.speed import build_run_spec, sample_memory, time_runs
from tests.support.servers import Server

BASE_CASE = replace(REFERENCE["Summary"], population=2000, rows=20)
BUDGET = 200_000
SCALED_CASES = {
    "2,000 particles, 200,000 simulations, 2 parameters": (BASE_CASE, BUDGET),
    "Ten times the population": (replace(BASE_CASE, population=20_000), BUDGET),
    "Ten times the budget": (BASE_CASE, 10 * BUDGET),
    "Ten times both": (replace(BASE_CASE, population=20_000), 10 * BUDGET),
    "Ten times the parameters and columns": (replace(BASE_CASE, dimension=20), BUDGET),
}


def print_scaling_table(server, seed):
    print("| Run | Pooled, s | Peak MB | Classic, s | Peak MB |\n|---|--:|--:|--:|--:|")
    for label, (case, budget) in SCALED_CASES.items():
        cells = []
        for scheme in ("pooled", "classic"):
            overrides = {"scheme": scheme, "stop": {"max_simulations": budget}}
            specs = [build_run_spec(server, case, seed) | overrides]
            seconds = time_runs(server, specs)[0]
            with sample_memory(server.process, max_interval_s=0.1) as memory:
                time_runs(server, specs)
            cells += [f"{seconds:.2f}", f"{max(memory):.0f}"]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def compare_schemes(server, cases, seed):
    """Return each scheme's seconds and simulations to classic's threshold at 20,000 simulations."""
    specs = [
        build_run_spec(server, case, seed) | {"stop": {"max_simulations": 20_000}} for case in cases
    ]
    classic = time_runs(server, specs)[1]
    stop_rules = [{"min_epsilon": run["generations"][-1]["epsilon"]} for run in classic]
    specs = [spec | {"stop": stop} for spec, stop in zip(specs, stop_rules, strict=True)]
    # Rerun classic to that threshold, so that its last, incomplete generation is not counted.
    classic_s, classic, _ = time_runs(server, specs)
    pooled_s, pooled, _ = time_runs(server, [spec | {"scheme": "pooled"} for spec in specs])
    counts = (sum(run["simulations"] for run in runs) for runs in (classic, pooled))
    return classic_s, pooled_s, *counts


def print_scheme_table(server, seeds):
    print("| Distance | Classic, s | Pooled, s | Classic simulations | Pooled simulations |")
    print("|---|--:|--:|--:|--:|")
    groups = {"All four": list(REFERENCE.values())} | {k: [case] for k, case in REFERENCE.items()}
    for label, cases in groups.items():
        rounds = [compare_schemes(server, cases, seed) for seed in seeds]
        classic_s, pooled_s, classic_count, pooled_count = map(median, zip(*rounds, strict=True))
        print(
            f"| {label} | {classic_s:.3f} | {pooled_s:.3f} "
            f"| {classic_count:,.0f} | {pooled_count:,.0f} |",
            flush=True,
        )


def main():
    seed = secrets.randbelow(10**6)
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory) / "data") as server:
        time_runs(server, [build_run_spec(server, REFERENCE["Summary"], 0)])
        print_scheme_table(server, range(seed, seed + 5))
        print()
        print_scaling_table(server, seed)


if __name__ == "__main__":
    main()
