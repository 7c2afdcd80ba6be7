"""Seeded results of each scheme and distance, which no refactoring may change.

`python -m tests.engine.recorded_results` compares them bit for bit, which holds on one machine.
`--write` records them anew, for a change that is meant to alter results.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.engine import Fit, normal, uniform

RECORD_PATH = Path(__file__).with_suffix(".json")
FUNCTIONS = """
def summary(data): return {"mean": data.mean(axis=0), "sd": data.std()}
def distance(simulated, observed): return np.abs(np.sort(simulated, 0) - np.sort(observed, 0)).sum()
"""
BATCHED = """
def simulate_batch(params, rng):
    a, b = params["a"][:, None, None], params["b"][:, None, None]
    return np.where(a < -2, np.nan, a + b * rng.normal(size=(len(a), 12, 2)))
"""
SINGLE = """
def simulate(params, rng):
    return params["a"] + params["b"] * rng.normal(size=(12, 2)) + 0.1 * np.random.randn()
"""
PRIORS = {"a": normal(0, 2), "b": uniform(0.1, 3)}
DISTANCES = {
    "euclidean": {"kind": "euclidean"},
    "scaled": {"kind": "euclidean", "scale": "mad", "p": 1},
    **{
        kind: {"kind": kind}
        for kind in ("summary", "wasserstein", "sliced_wasserstein", "energy", "mmd", "custom")
    },
}
BUDGET = {"max_simulations": 1500}
CASES = {
    f"{scheme}, {name}": (BATCHED, {"scheme": scheme, "distance": distance}, BUDGET)
    for scheme in ("pooled", "classic")
    for name, distance in DISTANCES.items()
} | {
    "pooled, single calls": (SINGLE, {}, BUDGET),
    "pooled, min_epsilon": (SINGLE, {}, {"min_epsilon": 5.2}),
    "classic, adaptive": (
        BATCHED,
        {"scheme": "classic", "distance": {"kind": "adaptive_euclidean"}},
        {"max_generations": 4},
    ),
    "classic, thresholds": (
        SINGLE,
        {"scheme": "classic", "epsilon": {"thresholds": [20, 10, 8]}},
        BUDGET,
    ),
    "classic, model choice": ([BATCHED, SINGLE], {"scheme": "classic"}, BUDGET),
}


def compute_result(name, directory):
    source, spec, stop = CASES[name]
    is_choice = isinstance(source, list)
    sources = [each + FUNCTIONS for each in source] if is_choice else source + FUNCTIONS
    data = np.random.default_rng(5).normal(0.7, 1.2, (12, 2))
    priors = [PRIORS] * 2 if is_choice else PRIORS
    fit = Fit(directory, sources, priors, data, population_size=80, **spec).run(2, **stop)
    generations = fit.statistics.generations
    digest = hashlib.sha256()
    for generation in generations:
        particles = fit.read_particles(generation.t)
        outputs = [array for output in fit.read_outputs(generation.t) for array in output.values()]
        for array in (particles.values, particles.weights, particles.distances, *outputs):
            digest.update(array.tobytes())
    return {
        "stop_reason": fit.stop_reason,
        "counts": [fit.statistics.simulations, fit.statistics.failed_simulations]
        + [generation.simulations for generation in generations],
        "values": [generation.epsilon for generation in generations]
        + [
            fit.last_generation.ess,
            fit.last_generation.acceptance_rate,
            *np.ravel(fit.compute_moments()).tolist(),
        ],
        "digest": digest.hexdigest()[:16],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    with tempfile.TemporaryDirectory() as directory:
        results = {name: compute_result(name, directory) for name in CASES}
    if parser.parse_args().write:
        lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
        RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    recorded = json.loads(RECORD_PATH.read_text())
    changed = [name for name in CASES if results[name] != recorded[name]]
    print(f"{len(CASES) - len(changed)} of {len(CASES)} results are bit-identical.")
    sys.exit(f"Changed: {'; '.join(changed)}" if changed else 0)


if __name__ == "__main__":
    main()
