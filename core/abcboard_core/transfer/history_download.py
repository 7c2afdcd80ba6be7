"""Writes a run's history for stock pyABC and its abc-server."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from abcboard_core.history import OBSERVED_GENERATION, copy_history
from abcboard_core.run import ENDED_STATUSES
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.run_directory import RunDirectory


def format_epsilon_function(spec: ResolvedSpec) -> str:
    """Describe the thresholds in the five fields of QuantileEpsilon, which abc-server requires."""
    thresholds = spec.epsilon.thresholds if spec.epsilon else None
    uses_quantile = spec.scheme == "classic" and not thresholds
    quantile = (spec.epsilon and spec.epsilon.quantile) or 0.5
    fields = {
        "name": "QuantileEpsilon"
        if uses_quantile
        else "ListEpsilon"
        if thresholds
        else spec.scheme,
        "initial_epsilon": thresholds[0] if thresholds else "from_sample",
        "alpha": quantile if uses_quantile else None,
        "quantile_multiplier": 1 if uses_quantile else None,
        "weighted": uses_quantile,
    }
    return json.dumps(fields)


def write_pyabc_history(run_directory: RunDirectory, output_path: Path) -> None:
    """Copy the history without the checkpoint tables, with a total that counts every simulation.

    pyABC sums the generations' counts. Simulations of a generation that was never completed are
    added to generation -1, which has no acceptance rate that they could distort.
    """
    spec, state = run_directory.read_record().spec, run_directory.read_state()
    copy_history(run_directory.history, output_path, checkpoint=False)
    if spec is None or spec.scheme == "pyabc":
        return
    with closing(sqlite3.connect(output_path)) as connection, connection:
        if not connection.execute("PRAGMA table_info(abc_smc)").fetchall():
            return
        epsilon_function = format_epsilon_function(spec)
        connection.execute("UPDATE abc_smc SET epsilon_function = ?", (epsilon_function,))
        if state.status in ENDED_STATUSES:
            connection.execute(
                "UPDATE populations SET nr_samples = nr_samples + "
                "max(0, ? - (SELECT sum(nr_samples) FROM populations)) WHERE t = ?",
                (state.simulations, OBSERVED_GENERATION),
            )
