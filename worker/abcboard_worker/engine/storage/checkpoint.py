"""Writes and restores what a run needs, besides its journal, to go on after a restart."""

from functools import partial

import numpy as np

from abcboard_core.checkpoint import read_state, write_state
from abcboard_core.run_statistics import RunStatistics
from abcboard_worker.engine.messages import AcceptanceCriteria, RoundPlan, State
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.engine.storage.history import HistoryWriter
from abcboard_worker.engine.storage.journal import compute_key
from abcboard_worker.proposals.mixture import GaussianMixture

# The names of rows in abcboard_state, which belong to the data format.
_SCHEME, _COMMITTED, _PROVISIONAL, _ELAPSED = "scheme", "tally", "provisional", "elapsed"


def store_checkpoint(
    history: HistoryWriter, scheme_state: State, totals: RunStatistics, next_round: int
) -> None:
    """Queue the state after a generation, which replaces the journal before `next_round`."""

    def write() -> None:
        connection = history.connection
        write_state(connection, _SCHEME, scheme_state)
        write_state(connection, _COMMITTED, _encode_statistics(totals))
        first_key = compute_key(next_round, 0)
        connection.execute("DELETE FROM abcboard_journal WHERE start < ?", (first_key,))
        connection.execute(
            "DELETE FROM abcboard_state WHERE name IN (?, ?)", (_ELAPSED, _PROVISIONAL)
        )

    history.defer_write("checkpoint", write)


def store_statistics(history: HistoryWriter, totals: RunStatistics, is_provisional: bool) -> None:
    """Queue statistics alone. The checkpoint stays, so an extension repeats the generation."""
    name = _PROVISIONAL if is_provisional else _COMMITTED
    write = partial(write_state, history.connection, name, _encode_statistics(totals))
    history.defer_write(name, write)


def store_round_plan(history: HistoryWriter, index: int, plan: RoundPlan) -> None:
    """Queue the record of an asynchronous round, which timing decided."""
    criteria, proposal = plan.criteria, plan.proposal
    state = {
        "weights": proposal.weights,
        "means": proposal.means,
        "factors": proposal.factors,
        "sizes": [plan.size, plan.max_size],
        "thresholds": [criteria.threshold, criteria.output_threshold],
        "returns_features": criteria.returns_features,
    }
    name = f"round {index}"
    history.defer_write(name, partial(write_state, history.connection, name, state))


def read_round_plan(history: HistoryWriter, index: int) -> RoundPlan | None:
    if (state := read_state(history.connection, f"round {index}")) is None:
        return None
    (size, max_size), (threshold, output_threshold) = state["sizes"], state["thresholds"]
    return RoundPlan(
        GaussianMixture(state["weights"], state["means"], state["factors"]),
        int(size),
        int(max_size),
        AcceptanceCriteria(threshold, output_threshold, None, bool(state["returns_features"])),
    )


def read_scheme_state(history: HistoryWriter) -> State | None:
    return read_state(history.connection, _SCHEME)


def restore_tracker(history: HistoryWriter, tracker: ProgressTracker) -> None:
    def read_statistics(name: str) -> RunStatistics | None:
        state = read_state(history.connection, name)
        return None if state is None else RunStatistics.model_validate_json(state["json"].item())

    tracker.committed = read_statistics(_COMMITTED) or RunStatistics()
    tracker.provisional = read_statistics(_PROVISIONAL)
    latest = tracker.provisional or tracker.committed
    tracker.reused_count = latest.reused_simulations
    tracker.stored_count, tracker.stored_bytes = latest.stored_simulations, latest.stored_bytes
    tracker.t = len(tracker.committed.generations)
    if (elapsed := read_state(history.connection, _ELAPSED)) is not None:
        tracker.reset_generation(float(elapsed["seconds"]))


def _encode_statistics(totals: RunStatistics) -> State:
    return {"json": np.bytes_(totals.model_dump_json())}
