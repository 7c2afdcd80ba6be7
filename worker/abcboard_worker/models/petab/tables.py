"""Loads and validates a PEtab problem, and arranges its measurements as the columns of a table."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import petab.v1 as petab
import sympy
from petab.v1.math import sympify_petab

from abcboard_core.arrays import Floats, Ints
from abcboard_core.errors import RunError
from abcboard_core.petab_files import locate_problem_files

Value = float | str
"""A number, or the id of a parameter."""
Experiment = tuple[str, str]
"""The ids of the pre-equilibration condition, which may be empty, and the simulation's."""


@dataclass(frozen=True)
class Formula:
    symbols: list[str]
    function: Callable[..., Any]
    """Takes a number or an array for each symbol."""


@dataclass(frozen=True)
class Column:
    """The measurements of one observable in one experiment."""

    name: str
    observable: str
    experiment: Experiment
    rows: Ints
    """(n,) their positions in the data."""
    measurements: Floats
    placeholders: dict[str, list[Value]]
    """The n values of each observableParameter and noiseParameter."""


def load_problem(path: Path, root: Path) -> Any:
    """Raises RunError with the messages of PEtab's own validation."""
    files = locate_problem_files(path, root)
    handler, logger = BufferingHandler(1000), logging.getLogger("petab")
    handler.setLevel(logging.ERROR)
    logger.addHandler(handler)
    try:
        problem = petab.Problem(
            model=petab.models.sbml_model.SbmlModel.from_file(files["sbml_files"][0]),
            condition_df=petab.concat_tables(files["condition_files"], petab.get_condition_df),
            measurement_df=petab.concat_tables(
                files["measurement_files"], petab.get_measurement_df
            ),
            observable_df=petab.concat_tables(files["observable_files"], petab.get_observable_df),
            parameter_df=petab.get_parameter_df(files["parameter_file"]),
        )
        _expand_observables(problem)
        is_invalid = petab.lint_problem(problem)
    finally:
        logger.removeHandler(handler)
    if is_invalid:
        messages = [record.getMessage() for record in handler.buffer]
        details = " ".join(message for message in messages if message != "Not OK")
        raise RunError(f"{path.name} is not a valid PEtab problem. {details[:5000]}")
    return problem


def _expand_observables(problem: Any) -> None:
    """Replace the ids of observables in noise formulas, which PEtab's validation refuses."""
    table = problem.observable_df

    def expand(match: re.Match[str]) -> str:
        is_observable = match[0] in table.index and not problem.model.has_entity_with_id(match[0])
        return f"({table.loc[match[0], petab.OBSERVABLE_FORMULA]})" if is_observable else match[0]

    if {petab.NOISE_FORMULA, petab.OBSERVABLE_FORMULA} <= set(table):
        table[petab.NOISE_FORMULA] = [
            re.sub(r"\b[A-Za-z_]\w*", expand, formula) if isinstance(formula, str) else formula
            for formula in table[petab.NOISE_FORMULA]
        ]


def compile_formula(text: Any) -> Formula:
    expression = sympify_petab(text)
    symbols = sorted(expression.free_symbols, key=str)
    function = sympy.lambdify(symbols, expression, "numpy", dummify=True)
    return Formula([symbol.name for symbol in symbols], function)


def parse_value(value: Any) -> Value | None:
    """Return None for an empty cell."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None if pd.isna(value) else value.strip() or None
    return None if math.isnan(number) else number


def read_conditions(problem: Any) -> dict[str, dict[str, Value]]:
    """Return the values that each condition sets."""
    table = problem.condition_df.drop(columns=petab.CONDITION_NAME, errors="ignore")
    return {
        str(name): {key: value for key in table if (value := parse_value(row[key])) is not None}
        for name, row in table.iterrows()
    }


def arrange_measurements(problem: Any) -> tuple[Floats, list[Column]]:
    """Return the time of each row of the data, and its columns. A replicate gets its own row."""
    table = problem.measurement_df.reset_index(drop=True)
    first, second = petab.PREEQUILIBRATION_CONDITION_ID, petab.SIMULATION_CONDITION_ID
    table[first] = table[first].fillna("").astype(str) if first in table else ""
    times = table[petab.TIME] = table[petab.TIME].astype(float)
    if not (times >= 0).all():
        raise RunError("A negative or empty time in the measurement table is not supported.")
    keys = [petab.OBSERVABLE_ID, first, second]
    replicates = table.groupby([*keys, petab.TIME]).cumcount()
    unique_rows, rows = np.unique(np.column_stack([times, replicates]), axis=0, return_inverse=True)
    has_one_experiment = len(table[[first, second]].drop_duplicates()) == 1
    columns = []
    for (observable, earlier, condition), group in table.groupby(keys, sort=False):
        name = f"{observable}, {condition}" + (f" after {earlier}" if earlier else "")
        placeholders: dict[str, list[Value]] = {}
        for kind in ("observableParameter", "noiseParameter"):
            for cell in group.get(f"{kind}s", []):
                for index, value in enumerate(petab.split_parameter_replacement_list(cell), 1):
                    placeholders.setdefault(f"{kind}{index}_{observable}", []).append(value)
        columns.append(
            Column(
                observable if has_one_experiment else name,
                observable,
                (earlier, str(condition)),
                rows.ravel()[group.index],
                group[petab.MEASUREMENT].to_numpy(float),
                placeholders,
            )
        )
    return unique_rows[:, 0], columns
