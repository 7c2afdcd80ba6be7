"""Compares asynchronous runs with the reference posterior, on a virtual clock with many slots."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.support.engine import Fit
from tests.support.simulated_time import SimulatedTimeExecutor
from validation import simulators
from validation.cases import POSTERIORS, Case
from validation.posteriors import compare_with_reference

# The duration varies over several orders of magnitude with the first parameter and the output.
TIMED_SOURCE = """
from tests.support.simulated_time import sleep

def timed_batch(params, rng):
    output = {}_batch(params, rng)
    first = next(iter(params.values()))
    noise = np.nan_to_num(output.reshape(len(first), -1)[:, 0] - first)
    sleep(np.exp(np.clip(first + 2 * noise, -7, 7)).sum())
    return output
"""


class TimedFit(Fit):
    def run(self, **stop):
        with closing(SimulatedTimeExecutor(self.slot_count)) as executor:
            return super().run(executor=executor, **stop)


@dataclass(frozen=True)
class TimedCase(Case):
    slot_count: int = 16

    def fit(self, directory, data, **spec):
        source = Path(simulators.__file__).read_text() + TIMED_SOURCE.format(self.simulator)
        spec = {"distance": self.distance, "population_size": 1000} | spec
        fit = TimedFit(
            directory,
            source,
            self.priors,
            data,
            "timed_batch",
            scheduling="asynchronous",
            keep_simulations="none",
            **spec,
        )
        fit.slot_count = self.slot_count
        return fit


def report_agreement(first_seed, seed_count=50):
    """Print the table, and return whether every case is within the pooled scheme's bounds."""
    print("| Case | Worst mean, in sds | sd ratios | ESS | Mode kept |\n|---|--:|--:|--:|--:|")
    cases = {name: (TimedCase(**vars(case)), {}) for name, case in POSTERIORS.items()}
    cases["Normal noise, one row a call, 300 slots"] = (
        TimedCase(**vars(POSTERIORS["Normal noise, 2-D"]), slot_count=300),
        {"batch_size": 1, "budget": 10_000},
    )
    passed = True
    for name, (case, settings) in cases.items():
        seeds = range(first_seed, first_seed + seed_count)
        agreement = compare_with_reference(case, seeds, **settings)
        print(f"| {name} | {agreement.format_cells(name)} |", flush=True)
        passed &= agreement.is_within_bounds(name)
    return passed
