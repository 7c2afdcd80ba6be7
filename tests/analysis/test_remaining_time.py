"""The overall progress and the time remaining, on runs whose future cost is known."""

import pytest

from abcboard_core.remaining_time import add_progress
from abcboard_core.resolve import resolve_run
from abcboard_core.run import Run
from abcboard_core.run_statistics import Generation, Progress
from abcboard_core.spec.distances import LearnedDistance
from abcboard_core.spec.run import RunSpec


@pytest.fixture
def make_run(tmp_path):
    def build_run(stop, costs, status="running"):
        """`costs` has the simulations and seconds of each generation; the last is unfinished."""
        record = resolve_run(RunSpec(model="ar1", stop=stop), tmp_path).build_record()
        generations = [
            Generation(t=t, epsilon=1, ess=1, simulations=count, walltime_s=seconds)
            for t, (count, seconds) in enumerate(costs[:-1])
        ]
        state = {
            "simulations": sum(count for count, _ in costs),
            "walltime_s": sum(seconds for _, seconds in costs),
            "progress": Progress(t=len(generations), fraction=0.93, simulations=costs[-1][0]),
        }
        return add_progress(
            Run(id="a", status=status, generations=generations, **dict(record), **state)
        )

    return build_run


def test_progress_is_that_of_the_budget_and_not_of_the_generation(make_run):
    run = make_run({"max_simulations": 2000}, [(236, 23.6)])
    assert (run.completed_fraction, run.remaining_s) == pytest.approx((0.118, 176.4))


def test_estimate_uses_recent_cost_of_a_simulation(make_run):
    run = make_run({"max_simulations": 4000}, [(400, 400), (400, 40), (200, 20)])
    assert run.remaining_s == pytest.approx(300)


@pytest.mark.parametrize(("busy_s", "expected_s"), [(38, 57 + 3), (2, None)])
def test_learned_distance_adds_its_training_unless_that_dominates(make_run, busy_s, expected_s):
    run = make_run({"max_simulations": 4000}, [(1000, 20)])
    run.spec = run.spec.model_copy(update={"distance": LearnedDistance()})
    run.slot_s, run.busy_s = 40, busy_s
    assert add_progress(run).remaining_s == pytest.approx(expected_s)


def test_nearest_limit_sets_progress_and_estimate(make_run):
    run = make_run({"max_simulations": 4000, "max_seconds": 20}, [(100, 10)])
    assert (run.completed_fraction, run.remaining_s) == pytest.approx((0.5, 10))


def test_generation_limit_extrapolates_growing_generations(make_run):
    run = make_run({"max_generations": 6}, [(1, 5), (1, 1), (1, 2), (1, 4), (1, 3)])
    assert run.remaining_s == pytest.approx(8 + 16 - 3)


def test_run_without_limit_or_process_has_no_estimate(make_run):
    run = make_run({"min_epsilon": 0.1}, [(100, 10)])
    assert (run.completed_fraction, run.remaining_s) == (None, None)
    run = make_run({"max_simulations": 400}, [(100, 10)], "cancelled")
    assert (run.completed_fraction, run.remaining_s) == (0.25, None)
