"""`abcboard derive`, `predict` and `methods`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from abcboard.cli.session import (
    data_directory_option,
    find_run,
    find_run_or_comparison,
    id_argument,
    json_option,
    open_client,
    print_error,
    print_json,
)
from abcboard.progress import make_printable
from abcboard_core.errors import ConflictError, InputError

generation_option = click.option("--generation", type=int, help="By default the last.")
adjusted_option = click.option("--adjusted", is_flag=True, help="Apply regression adjustment.")


def _parse_assignments(texts: Sequence[str]) -> dict[str, str]:
    assignments = {}
    for text in texts:
        name, separator, value = (part.strip() for part in text.partition("="))
        if not (name and separator):
            raise InputError(f"expected NAME=VALUE, but got {text!r}.")
        if name in assignments:
            raise InputError(f"{name} is given twice.")
        assignments[name] = value
    return assignments


@click.command("derive")
@id_argument
@click.argument("assignments", nargs=-1, metavar="[NAME=EXPRESSION]...")
@click.option("--file", type=Path, help="A Python file that defines derived(params).")
@data_directory_option
@json_option
def derive_quantities(
    target_id: str,
    assignments: tuple[str, ...],
    file: Path | None,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """Add derived quantities to a run or a comparison, and print its summary.

    For example "R0=beta/gamma". With no expression, "R0=" removes it.
    """
    with open_client(data_directory, as_json) as client:
        target = find_run_or_comparison(client, target_id)
        expressions = {name: text or None for name, text in _parse_assignments(assignments).items()}
        for run in target.runs if file else ():
            assert file is not None
            path, source = f"/runs/{run.id}/derived", file.read_text("utf-8-sig", errors="replace")
            added = client.connection.get(path) | {"source": source, "function": "derived"}
            client.connection.request("PUT", path, json=added)
        target.derive(**expressions)
        summaries = {}
        for run in target.runs:
            probabilities = run.json["model_probabilities"] or [1]
            model = probabilities.index(max(probabilities))
            if as_json:
                posterior = client.connection.get(f"/runs/{run.id}/posterior", model=model)
                summaries[run.id] = posterior["summary"]
            else:
                from abcboard.cli.results import print_summary

                print(make_printable(f"\nRun {run.id}, {run.name}"))
                print_summary(run, model)
        if as_json:
            print_json(summaries)


@click.command("predict")
@id_argument
@click.option("--design", multiple=True, metavar="COLUMN=VALUES", help="As day=1:28 or dose=3,6.")
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help="As beta=beta/2.")
@click.option("--name", default="", help="The scenario's name in the output file.")
@click.option(
    "--output", type=Path, help="Also write a .pdf, .svg or .csv, beside the fitted case."
)
@click.option("--force", is_flag=True, help="Replace an existing file.")
@click.option("--noise/--no-noise", default=True, help="Add the run's noise model, if it has one.")
@click.option("--draws", type=int, default=1000, help="The number of simulations.")
@click.option("--model", type=int, help="A candidate's index; by default the most probable.")
@generation_option
@adjusted_option
@data_directory_option
@json_option
def predict_outputs(
    target_id: str,
    design: tuple[str, ...],
    changes: tuple[str, ...],
    name: str,
    output: Path | None,
    force: bool,
    noise: bool,
    draws: int,
    model: int | None,
    generation: int | None,
    adjusted: bool,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """Simulate from a run's posterior, at a new design or with changed parameters."""
    with open_client(data_directory, as_json) as client:
        run = find_run(client, target_id)
        if output and output.exists() and not force:
            raise ConflictError(
                f"{output} exists. Choose another name, or replace it with --force."
            )
        baseline = {"design": _parse_assignments(design), "noise": noise, "draws": draws}
        scenario = baseline | {"parameters": _parse_assignments(changes), "name": name}
        options = {"t": generation, "model": model, "adjusted": adjusted}
        prediction = client.connection.post(f"/runs/{run.id}/predictions", scenario | options)
        if output:
            scenarios = [baseline, scenario] if changes else [scenario]
            run.export(output, "predictions", scenarios=scenarios, **options)
        for warning in prediction["warnings"]:
            print_error(f"Warning: {warning}")
        print_json(prediction) if as_json else _print_prediction(prediction)


def _print_prediction(prediction: Mapping[str, Any]) -> None:
    from abcboard.cli.results import print_table

    def format_cell(value: Any, digits: int) -> str:
        return value if isinstance(value, str) else "" if value is None else f"{value:.{digits}g}"

    design, rows = prediction["design"], []
    for name, band in prediction["outputs"].items():
        for row, values in enumerate(
            zip(band["lower"], band["median"], band["upper"], strict=True)
        ):
            positions = [column[row] if row < len(column) else None for column in design.values()]
            cells = [format_cell(value, 10) for value in positions or [row + 1]]
            rows.append([name, *cells, *(format_cell(value, 4) for value in values)])
    header = ["output", *(design or ["row"]), "2.5%", "median", "97.5%"]
    print_table(header, rows, "<" + ">" * (len(header) - 1))


@click.command("methods")
@id_argument
@click.option("--latex", is_flag=True, help="Print LaTeX with citation commands.")
@generation_option
@adjusted_option
@data_directory_option
@json_option
def print_methods(
    target_id: str,
    latex: bool,
    generation: int | None,
    adjusted: bool,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """Print a methods paragraph with a run's settings, and BibTeX for what it cites."""
    with open_client(data_directory, as_json) as client:
        path = f"/runs/{find_run(client, target_id).id}/methods"
        methods = client.connection.get(path, t=generation, adjusted=adjusted)
        if as_json:
            print_json(methods)
        else:
            print(make_printable(f"{methods['latex' if latex else 'text']}\n\n{methods['bibtex']}"))
