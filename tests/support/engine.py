"""Runs fits in the test process, without a server."""

import abcboard_worker.service.preload  # noqa: F401  isort: skip (it sets thread counts first)

import tempfile
from pathlib import Path
from textwrap import dedent

import numpy as np

from abcboard_core.dataset import Dataset
from abcboard_core.history import OBSERVED_GENERATION, open_history, read_outputs, read_particles
from abcboard_core.problem import ModelSource, Problem
from abcboard_core.simulations.download import write_simulations
from abcboard_core.simulations.reuse import link_rounds, select_independent_rounds
from abcboard_core.simulations.rounds import get_store_directory, list_rounds
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd
from abcboard_worker.adjustment.adjust import adjust_generation
from abcboard_worker.engine.fit import fit_problem
from abcboard_worker.models.outputs import Batch

NOISY = """
    def simulate_batch(params, rng):
        return params["x"] + rng.normal(size=len(params["x"]))
"""


def uniform(low, high):
    return {"kind": "uniform", "low": low, "high": high}


def normal(mean, sd):
    return {"kind": "normal", "mean": mean, "sd": sd}


def compute_single_distance(distance, output):
    """Evaluate a `BatchDistance` on one simulated array `output`, without a threshold."""
    return distance.compute_distances(Batch({"data": output[None]}, distance.dataset), np.inf)[0]


class Fit:
    """A fit of one model `source` and its `priors`, or of lists of both for model choice."""

    def __init__(self, parent_directory, source, priors, data, entry=None, reuse=(), **spec):
        """`reuse` lists the fits whose stored simulations this one starts from."""
        self.directory = Path(tempfile.mkdtemp(dir=parent_directory))
        self.history = self.directory / "history.db"
        self.store, self.reused = get_store_directory(self.history), self.directory / "reused"
        if reuse:
            spec["reuse"] = [fit.directory.name for fit in reuse]
            sources = [list_rounds(fit.reused) + list_rounds(fit.store) for fit in reuse]
            link_rounds(select_independent_rounds(sources), self.reused)
        self.models = []
        for index, model_source in enumerate(source if isinstance(source, list) else [source]):
            model_directory = self.directory / str(index)
            model_directory.mkdir()
            files = model_source if isinstance(model_source, dict) else {"model.py": model_source}
            for name, content in files.items():
                (model_directory / name).write_text(
                    "import numpy as np\n" * name.endswith(".py") + dedent(content)
                )
            self.models.append(ModelSource(f"model {index}", model_directory, "model.py", entry))
        if isinstance(source, list):
            spec["candidates"] = [{"model": "m", "priors": model_priors} for model_priors in priors]
        else:
            spec |= {"model": "m", "priors": priors}
        self.spec = {"distance": {"kind": "euclidean"}, "population_size": 200, "seed": 1} | spec
        self.dataset = data if isinstance(data, Dataset | None) else Dataset.from_object(data)

    def build_problem(self, **stop):
        stop = stop or {"max_simulations": 100 * self.spec["population_size"]}
        spec = ResolvedSpec(**self.spec, stop=stop)
        return Problem(spec, tuple(self.models), self.dataset, tuple(list_rounds(self.reused)))

    def run(self, cores=1, on_progress=lambda statistics: None, executor=None, **stop):
        """Start, resume or extend the fit. `stop` defaults to 100 simulations per particle."""

        def handle_progress(statistics):
            self.statistics = statistics
            on_progress(statistics)

        self.problem = self.build_problem(**stop)
        self.stop_reason = fit_problem(self.problem, self.history, cores, handle_progress, executor)
        return self

    @property
    def last_generation(self):
        return self.statistics.generations[-1]

    def read_particles(self, t=None, model=0):
        with open_history(self.history) as connection:
            return read_particles(connection, self.last_generation.t if t is None else t, model)

    def read_outputs(self, t=None):
        with open_history(self.history) as connection:
            return read_outputs(connection, self.last_generation.t if t is None else t)

    def read_simulations(self):
        """Read the fit's own stored simulations, as the arrays of a download."""
        write_simulations(list_rounds(self.store), 0, self.directory / "simulations.npz")
        with np.load(self.directory / "simulations.npz") as archive:
            return dict(archive)

    def read_observed(self):
        return self.read_outputs(OBSERVED_GENERATION)[0]

    def compute_moments(self):
        """Compute the weighted means (k,) and sds (k,) of the last generation."""
        particles = self.read_particles()
        return compute_weighted_mean(particles.values, particles.weights), compute_weighted_sd(
            particles.values, particles.weights
        )

    def adjust_particles(self):
        return adjust_generation(
            self.problem, self.history, self.last_generation.t, 0, self.directory
        )


def assert_same_run(actual, expected):
    """Assert that counts, thresholds, particles and outputs are bit-identical."""
    assert actual.statistics.simulations == expected.statistics.simulations
    assert actual.statistics.failed_simulations == expected.statistics.failed_simulations
    for a, b in zip(actual.statistics.generations, expected.statistics.generations, strict=True):
        assert (a.t, a.epsilon, a.simulations, a.ess) == (b.t, b.epsilon, b.simulations, b.ess)
        for model in range(len(actual.models)):
            np.testing.assert_equal(
                vars(actual.read_particles(a.t, model)), vars(expected.read_particles(a.t, model))
            )
    np.testing.assert_equal(actual.read_outputs(), expected.read_outputs())
