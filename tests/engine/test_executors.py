"""The contract of every executor."""

from contextlib import closing

import numpy as np
import pytest

from abcboard_core.errors import RunError
from abcboard_worker.engine.execution.inline import InlineExecutor
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.execution.tasks import LoadTask, SimulationTask
from abcboard_worker.engine.messages import AcceptanceCriteria
from tests.support.engine import Fit, assert_same_run, uniform

SOURCE = """
    def simulate(params, rng):
        assert params["x"] != 99, "unsupported value"
        return [params["x"] + (np.nan if params["x"] < 0 else 1e-6 * rng.random())]
"""


@pytest.fixture(params=[InlineExecutor, LocalExecutor])
def executor(request):
    with closing(request.param(2)) as executor:
        yield executor


@pytest.fixture
def fit(tmp_path):
    return Fit(tmp_path, SOURCE, {"x": uniform(-1, 5)}, [0], population_size=50)


def run_tasks(executor, *tasks):
    for task in tasks:
        executor.submit(task)
    results = []
    while len(results) < len(tasks):
        results += [outcome for _, outcome in executor.wait_for_completions(1)]
    return results


def make_task(start, *values):
    criteria = AcceptanceCriteria(threshold=2.5, output_threshold=1.5)
    return SimulationTask(0, start, np.array(values, float)[:, None], 0, 1, criteria)


def test_task_returns_accepted_simulations_with_their_indices(executor, fit):
    executor.start(fit.build_problem())
    assert executor.get_slot_count() == 2
    ((dataset, is_batched, _),) = run_tasks(executor, LoadTask())
    assert (dataset.table.tolist(), is_batched) == ([[0]], [False])
    (result,) = run_tasks(executor, make_task(10, 3, 2, -1, 1))
    assert (result.start, result.stop, result.failures["non_finite"]) == (10, 14, [12])
    assert result.accepted.indices.tolist() == [11, 13]
    assert result.accepted.distances == pytest.approx([2, 1], abs=1e-6)
    assert [bool(output) for output in result.accepted.outputs] == [False, True]
    assert executor.wait_for_completions(0.01) == []


def test_result_depends_on_the_index_and_not_on_the_split_into_tasks(executor, fit):
    executor.start(fit.build_problem())
    results = run_tasks(executor, make_task(0, 1, 1), make_task(1, 1))
    whole, last = (r.accepted.distances for r in sorted(results, key=lambda r: r.start))
    assert whole[0] != whole[1] == last[0]


def test_model_error_is_returned_with_its_parameters(executor, fit):
    executor.start(fit.build_problem())
    (error,) = run_tasks(executor, make_task(0, 1, 99))
    with pytest.raises(RunError, match=r"x=99.*unsupported value"):
        raise error


def test_fit_gives_the_same_particles_on_every_executor(tmp_path, executor, fit):
    reference = Fit(tmp_path, SOURCE, {"x": uniform(-1, 5)}, [0], population_size=50)
    reference.run(max_simulations=700)
    assert_same_run(fit.run(executor=executor, max_simulations=700), reference)
