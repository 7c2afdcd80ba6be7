"""Exports particles, summaries and predictions as CSV files, at full precision."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from abcboard_core.analysis.population import Population
from abcboard_core.analysis.predictions import Prediction, PredictionBand
from abcboard_core.analysis.summary import summarize_population
from abcboard_core.run import Run


def write_particles(population: Population, path: Path) -> None:
    """Write a row for each particle: its parameters, derived quantities, weight and distance."""
    header = population.quantity_names
    for column in ("weight", "distance"):
        while column in header:
            column = f"particle_{column}"
        header.append(column)
    columns = [population.values, *population.derived.values()]
    rows = np.column_stack([*columns, population.weights, population.distances])
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([map(_escape_formula, header), *rows.tolist()])


def write_summaries(posteriors: Iterable[tuple[Run, Population]], path: Path) -> None:
    """Write a row for each parameter and derived quantity of each posterior."""
    header = ["run", "name", "dataset", "model", "generation", "posterior", "parameter", "kind"]
    rows: list[list[object]] = [
        [*header, "mean", "sd", "median", "2.5%", "97.5%", "true_value", "undefined_fraction"]
    ]
    for run, population in posteriors:
        source = [run.id, run.name, run.dataset_name, run.model_names[population.model]]
        version = [population.t, "adjusted" if population.adjusted else "raw"]
        for name, summary in summarize_population(population).items():
            kind = "derived" if name in population.derived else "parameter"
            rows.append([*source, *version, name, kind, *summary.model_dump().values()])
    _write_rows(rows, path)


def write_predictions(predictions: Sequence[tuple[str, Prediction]], path: Path) -> None:
    """Write a row for each scenario, output and row of the design."""
    design_names = list(predictions[0][1].design)
    rows: list[list[object]] = [
        ["scenario", "output", *(design_names or ["row"]), *PredictionBand.model_fields]
    ]
    for label, prediction in predictions:
        for output, band in prediction.outputs.items():
            for index, statistics in enumerate(zip(*band.model_dump().values(), strict=True)):
                design = [
                    column[index] if len(column) == len(band.median) else None
                    for column in prediction.design.values()
                ]
                rows.append([label, output, *(design or [index + 1]), *statistics])
    _write_rows(rows, path)


def _write_rows(rows: Iterable[Iterable[object]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    """Prefix text that a spreadsheet would evaluate with an apostrophe."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
