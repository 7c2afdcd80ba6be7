"""Calls the model at the adjusted particles, to exclude values at which simulations fail."""

import ctypes
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.adjustment.errors import AdjustmentNotApplicableError
from abcboard_worker.adjustment.population import replace_invalid_rows
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.models.constraint import evaluate_constraint
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.process_utils import set_parent_death_signal

_SUCCEEDED, _FAILED = 1, 2  # the status of an untested particle is 0
_MAX_FAILED_WEIGHT = 0.05
_MAX_FAILED_PASS_COUNT = 5  # consecutive passes over the failed particles with no success
_SPOT_CHECK_TIMEOUT_S = 2
_BLOCK_SIZE = 64
_SEED = 2**54  # above the seed of every run and of the predictive check


def restrict_to_constraint(values: Floats, weights: Floats, simulator: Simulator) -> Floats:
    """Replace the rows of values (n, k) that constraint() excludes, or raise if there are many."""
    if not simulator.has_constraint:
        return values
    is_allowed = evaluate_constraint(simulator.code, simulator.priors, values)
    if (excluded_weight := float(weights @ ~is_allowed)) > _MAX_FAILED_WEIGHT:
        raise AdjustmentNotApplicableError(
            f"{excluded_weight:.0%} of the adjusted weight violates the model's constraint(). The "
            f"limit is {_MAX_FAILED_WEIGHT:.0%}."
        )
    return replace_invalid_rows(values, weights, is_allowed)


def restrict_to_support(
    values: Floats,
    weights: Floats,
    spec: ResolvedSpec,
    load_simulator: Callable[[], Simulator],
    run_has_failures: bool,
    timeout_s: float,
) -> Floats:
    """Replace the rows of values (n, k) at which the model fails, or raise if they weigh too much.

    A row that was not simulated within `timeout_s` counts as failed, unless neither the run nor
    this check has seen a failure. Without `run_has_failures`, the timeout is at most
    _SPOT_CHECK_TIMEOUT_S.
    """
    if not run_has_failures:
        timeout_s = min(timeout_s, _SPOT_CHECK_TIMEOUT_S)
    statuses, timed_out = _simulate_in_child(values, spec, load_simulator, timeout_s)
    if not run_has_failures and not (statuses == _FAILED).any():
        return values
    is_valid = statuses == _SUCCEEDED
    failed_weight = float(weights @ ~is_valid)
    if failed_weight <= _MAX_FAILED_WEIGHT:
        return replace_invalid_rows(values, weights, is_valid)
    if timed_out:
        raise AdjustmentNotApplicableError(
            "The model fails for some parameter values, and is too slow to test at every adjusted "
            f"particle: {is_valid.sum():,} of {len(values):,} succeeded within {timeout_s:.2g} s."
        )
    raise AdjustmentNotApplicableError(
        f"{failed_weight:.0%} of the adjusted weight lies at parameter values where the model "
        f"fails, for example by returning NaN. The limit is {_MAX_FAILED_WEIGHT:.0%}."
    )


def _simulate_in_child(
    values: Floats, spec: ResolvedSpec, load_simulator: Callable[[], Simulator], timeout_s: float
) -> tuple[NDArray[np.int8], bool]:
    """Return each row's status (n,), and whether the child was killed at the timeout.

    Only a separate process can be stopped in the middle of a model call.
    """
    context = multiprocessing.get_context("fork")
    statuses = np.ctypeslib.as_array(context.RawArray(ctypes.c_int8, len(values)))
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(
        target=_run_child, args=(values, spec, load_simulator, statuses, writer)
    )
    with reader:
        with writer:
            child.start()
        try:
            timed_out = not reader.poll(timeout_s)
            error = None if timed_out else reader.recv()
        except EOFError:
            error = "The model terminated its process."
        finally:
            child.kill()
            child.join()
    if error:
        raise AdjustmentNotApplicableError(
            f"The model could not be run at the adjusted parameter values. {error}"
        )
    return statuses.copy(), timed_out


def _run_child(
    values: Floats,
    spec: ResolvedSpec,
    load_simulator: Callable[[], Simulator],
    statuses: NDArray[np.int8],
    connection: Connection,
) -> None:
    set_parent_death_signal()
    try:
        _record_statuses(values, spec, load_simulator(), statuses)
    except RunError as error:
        connection.send(str(error))
    else:
        connection.send(None)


def _record_statuses(
    values: Floats, spec: ResolvedSpec, simulator: Simulator, statuses: NDArray[np.int8]
) -> None:
    """Simulate each row until it succeeds, since a model may also fail at random."""
    distance = build_distance(spec.distance, simulator, spec.seed)
    pending = np.random.default_rng(0).permutation(len(values))
    call_count = failed_pass_count = 0
    while len(pending) and failed_pass_count < _MAX_FAILED_PASS_COUNT:
        for rows in np.array_split(pending, -(-len(pending) // _BLOCK_SIZE)):
            batches = simulator.iterate_batches(values[rows], (_SEED, 0, call_count), _BLOCK_SIZE)
            with np.errstate(all="ignore"):
                # At threshold 0 a distance may skip its exact computation; failures are still NaN.
                distances = np.concatenate(
                    [distance.compute_distances(batch, 0.0) for batch in batches]
                )
            statuses[rows] = np.where(np.isnan(distances), _FAILED, _SUCCEEDED)
            call_count += len(rows)
        is_failed = statuses[pending] == _FAILED
        failed_pass_count = failed_pass_count + 1 if is_failed.all() else 0
        pending = pending[is_failed]
