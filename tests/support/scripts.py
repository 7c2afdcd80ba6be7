"""Captures and runs pyABC scripts in this process, with no server."""

import tests.support.engine  # noqa: F401  isort: skip (it sets thread counts first)

import tempfile
from pathlib import Path
from textwrap import dedent

from abcboard_core.history import open_history, read_outputs, read_particles
from abcboard_core.resolve import resolve_run
from abcboard_core.spec.run import RunSpec
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.models import ModelStore
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd
from abcboard_worker.engine.fit import fit_problem
from abcboard_worker.scripts.capture import capture_script

HEADER = """
import numpy as np
import pyabc
from pyabc import *
def model(p): return {"y": p["mu"] + 0.5 * np.random.randn()}
prior = Distribution(mu=RV("norm", 0, 1))
"""


class Script:
    def __init__(self, directory, source, header=HEADER):
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        self.data = DataDirectory.open(self.directory / "data").path
        store = ModelStore(self.data)
        self.model_id = store.add_file("script", header + dedent(source)).id
        self.capture = capture_script(store.get_source(self.model_id), self.directory)
        self.analyses = self.capture.analyses
        self.history = self.directory / "history.db"

    def resolve(self, **overrides):
        spec = RunSpec(**{"model": self.model_id, "seed": 1} | overrides)
        return resolve_run(spec, self.data, self.capture)

    def run(self, on_report=lambda statistics: None, **overrides):
        """Run, resume or extend one analysis."""

        def report(statistics):
            self.statistics = statistics
            on_report(statistics)

        self.stop_reason = fit_problem(self.resolve(**overrides).problem, self.history, 2, report)
        return self

    @property
    def epsilons(self):
        return [generation.epsilon for generation in self.statistics.generations]

    def read_last_generation(self):
        t = len(self.epsilons) - 1
        with open_history(self.history) as connection:
            return read_particles(connection, t), read_outputs(connection, t)

    def compute_moments(self):
        particles, _ = self.read_last_generation()
        values, weights = particles.values[:, 0], particles.weights
        return float(compute_weighted_mean(values, weights)), float(
            compute_weighted_sd(values, weights)
        )
