"""Seeds and counts the simulations of a stock pyABC sampler."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyabc

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError
from abcboard_worker.child_process import call_in_child
from abcboard_worker.models import repeatability
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.outputs import collect_numbers
from abcboard_worker.models.script.recorder import RunCall
from abcboard_worker.models.seeding import seed_generators

_MAX_ERROR_BYTES = 2**15


class SimulationCounters:
    """The progress of the current generation, in memory that forked processes share."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("fork")
        self._lock = context.Lock()
        self._values = context.RawArray("q", 4)
        self.error = context.RawArray("c", _MAX_ERROR_BYTES)
        """The first error of a simulation; pyABC itself reports only that a worker died."""
        self.has_dead_worker = context.RawValue("b", False)
        self.slot_count = context.RawValue("q", 1)
        """The run's share of the worker's cores, which each generation starts that many for."""
        self._analysis_count = 0

    def start_analysis(self) -> int:
        self._analysis_count += 1
        return self._analysis_count

    def start_generation(self, t: int, population_size: int) -> None:
        self._values[:] = [t, population_size, 0, 0]

    def read(self) -> list[int]:
        """Return t, the population size, and the counts of started and accepted simulations."""
        return list(self._values)

    def take_index(self) -> int:
        with self._lock:
            self._values[2] += 1
            return int(self._values[2]) - 1

    def count_acceptance(self) -> None:
        with self._lock:
            self._values[3] += 1


class SeededSampler:
    """Wraps a sampler, which reseeds only NumPy's and Python's global generators in its workers."""

    def __init__(
        self,
        sampler: Any,
        seed: int,
        generators: list[Any],
        counters: SimulationCounters,
        code: ModelCode,
    ) -> None:
        self._sampler, self._seed, self._generators = sampler, seed, generators
        self._counters, self._code = counters, code

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def sample_until_n_accepted(
        self, n: int, simulate_one: Callable[[], Any], t: int, **kwargs: Any
    ) -> Any:
        counters = self._counters

        def simulate_seeded() -> Any:
            seed_generators(
                (self._seed, t, counters.take_index()), self._generators, takes_rng=False
            )
            try:
                particle = simulate_one()
            except (Exception, SystemExit) as error:
                message = str(self._code.make_error("A simulation", error)).encode(errors="replace")
                counters.error.value = counters.error.value or message[: _MAX_ERROR_BYTES - 1]
                raise
            if particle.accepted:
                counters.count_acceptance()
            return particle

        counters.start_generation(t, n)
        os.environ["PYABC_NUM_PROCS"] = str(counters.slot_count.value)
        sys.stdout.flush()
        try:
            return self._sampler.sample_until_n_accepted(
                n=n, simulate_one=simulate_seeded, t=t, **kwargs
            )
        except multiprocessing.ProcessError:
            counters.has_dead_worker.value = True
            raise


def check_noise(call: RunCall, seed: int, code: ModelCode) -> bool:
    """Return whether a model is unrepeatable. Raises RunError if its noise would be replayed."""
    abc, generators = call.abc, code.find_generators(call.list_objects())
    is_unrepeatable = False
    for model, prior in zip(abc.models, abc.parameter_priors, strict=True):

        def simulate(trial: int, model: Any = model, prior: Any = prior) -> Floats:
            seed_generators(
                (seed, repeatability.CHECK_GENERATION, trial), generators, takes_rng=False
            )
            parameter = prior.rvs()
            if isinstance(model, pyabc.IntegratedModel):
                result = model.integrated_simulate(parameter, np.inf)
            else:
                result = model.summary_statistics(-1, parameter, abc.summary_statistics)
            numbers = collect_numbers({"distance": result.distance or 0, **result.sum_stat})
            return np.concatenate([array.ravel() for array in numbers.values()])

        def explain_errors(function: Callable[..., Any], *args: Any) -> Any:
            return code.call_function("A simulation", function, simulate, *args)

        def run_in_child(function: Callable[..., Any], *args: Any) -> Any:
            return call_in_child("The model", explain_errors, function, *args)

        trial, _ = run_in_child(repeatability.find_varying_trial, repeatability.MAX_TRIAL_COUNT)
        if trial is not None:
            is_unrepeatable = True
            if repeatability.detect_replay(
                partial(run_in_child, repeatability.repeat_trial, trial)
            ):
                raise RunError(repeatability.REPLAY_MESSAGE)
    return is_unrepeatable
