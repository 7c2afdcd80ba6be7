"""Times each distance on one core, and exact transport with and without lower bounds."""

import tests.support.engine  # noqa: F401  isort: skip (it sets thread counts first)

import time
from types import SimpleNamespace

import numpy as np
from pydantic import TypeAdapter

from abcboard_core.dataset import Dataset
from abcboard_core.spec.distances import Distance
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.models.outputs import Batch

WASSERSTEIN = {"kind": "wasserstein"}
DISTANCES = {
    "Euclidean": {"kind": "euclidean"},
    "Adaptive Euclidean": {"kind": "adaptive_euclidean"},
    "Summary (column means)": {"kind": "summary"},
    "Sliced, 10 directions": {"kind": "sliced_wasserstein"},
    "2-Wasserstein": WASSERSTEIN,
    "2-Wasserstein, delay embedding": WASSERSTEIN | {"transform": {"kind": "delay"}},
    "2-Wasserstein, curve matching": WASSERSTEIN | {"transform": {"kind": "curve"}},
    "Energy": {"kind": "energy"},
    "MMD": {"kind": "mmd"},
}
# The distance, then simulated rows, observed rows, columns, and decimals kept.
TRANSPORT_CASES = {
    "100 x 100, 2-D": (WASSERSTEIN, 100, 100, 2, 15),
    "500 x 500, 2-D": (WASSERSTEIN, 500, 500, 2, 15),
    "500 x 500, 5-D": (WASSERSTEIN, 500, 500, 5, 15),
    "200 x 200, 50-D": (WASSERSTEIN, 200, 200, 50, 15),
    "10 x 10": (WASSERSTEIN, 10, 10, 2, 15),
    "960 x 5": (WASSERSTEIN, 960, 5, 2, 15),
    "5 x 960": (WASSERSTEIN, 5, 960, 2, 15),
    "101 x 137": (WASSERSTEIN, 101, 137, 2, 15),
    "499 x 500": (WASSERSTEIN, 499, 500, 2, 15),
    "200 x 200, p = 1": (WASSERSTEIN | {"p": 1}, 200, 200, 2, 15),
    "200 x 200, p = 1, cityblock": (WASSERSTEIN | {"p": 1, "metric": "cityblock"}, 200, 200, 2, 15),
    "200 x 200, p = 1.5": (WASSERSTEIN | {"p": 1.5}, 200, 200, 2, 15),
    "200 x 200, p = 4": (WASSERSTEIN | {"p": 4}, 200, 200, 2, 15),
    "200 x 200, whole numbers": (WASSERSTEIN, 200, 200, 2, 0),
}


def build_problem(spec, rows, observed_rows, columns, decimals=15):
    """Build the distance of `spec`, and a batch of clouds shifted as in a late generation."""
    rng, count = np.random.default_rng(), int(np.clip(3e6 // (rows * observed_rows), 20, 500))
    dataset = Dataset.from_object(rng.normal(size=(observed_rows, columns)).round(decimals))
    shifts = rng.normal(0, 2 / np.sqrt(rows), (count, 1, columns))
    clouds = (shifts + rng.normal(size=(count, rows, columns))).round(decimals)
    simulator = SimpleNamespace(dataset=dataset, has_summary=False)
    distance = build_distance(TypeAdapter(Distance).validate_python(spec), simulator, seed=0)
    return distance, Batch({"data": clouds}, dataset)


def time_distance_us(distance, batch, acceptance_rate):
    """Return the microseconds per simulation, at the threshold that gives `acceptance_rate`."""
    threshold = (
        np.quantile(distance.compute_distances(batch, np.inf), acceptance_rate)
        if acceptance_rate < 1
        else np.inf
    )
    seconds = []
    for _ in range(3):
        start_time = time.process_time()
        distance.compute_distances(batch, threshold)
        seconds.append(time.process_time() - start_time)
    return 1e6 * min(seconds) / len(batch)


def print_distance_table():
    print("| Distance | 100 rows, us | 1,000 rows, us |\n|---|--:|--:|")
    for name, spec in DISTANCES.items():
        columns = 1 if "transform" in spec else 2
        times = [time_distance_us(*build_problem(spec, n, n, columns), 0.1) for n in (100, 1000)]
        print(f"| {name} | {times[0]:,.1f} | {times[1]:,.1f} |", flush=True)


def print_pruning_table():
    print("| Clouds | POT alone, us | Gain, all accepted | 90% | 50% | 10% |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, case in TRANSPORT_CASES.items():
        distance, batch = build_problem(*case)
        pruned_us = [time_distance_us(distance, batch, rate) for rate in (1, 0.9, 0.5, 0.1)]
        distance.use_lower_bounds = False
        dense_us = time_distance_us(distance, batch, 1)
        gains = " | ".join(f"{dense_us / time_us:.2f}x" for time_us in pruned_us)
        print(f"| {name} | {dense_us:,.0f} | {gains} |", flush=True)


if __name__ == "__main__":
    print_distance_table()
    print()
    print_pruning_table()
