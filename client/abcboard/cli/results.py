"""Printing of runs and their results as terminal tables."""

import math
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
from rich.cells import cell_len, set_cell_size

from abcboard.comparisons import Comparison
from abcboard.progress import format_epsilon, format_run_state, make_printable
from abcboard.runs import Run
from abcboard_core.durations import format_remaining_time
from abcboard_core.errors import ConflictError
from abcboard_core.limits import MEGABYTE

_MAX_COMPARED_POSTERIORS = 12


def print_runs(runs: Sequence[Run]) -> None:
    if not runs:
        print("No runs.", file=sys.stderr)
        return
    rows = [
        [
            run.id,
            datetime.fromisoformat(run.json["created"]).astimezone().strftime("%Y-%m-%d %H:%M"),
            _format_status(run),
            f"{run.json['simulations']:,}",
            run.name,
        ]
        for run in runs
    ]
    print_table(["id", "created", "status", "simulations", "name"], rows, "<<<><")


def _format_status(run: Run) -> str:
    remaining_s = run.json["remaining_s"]
    return f"{run.status}, {format_remaining_time(remaining_s)}" if remaining_s else run.status


def print_results(target: Run | Comparison, include_errors: bool) -> None:
    """Print the results of `target`. `include_errors` adds each failed run's error."""
    if isinstance(target, Run):
        _print_run(target)
    else:
        _print_comparison(target)
    for run in target.runs:
        if include_errors and run.json["error"]:
            _print_line(f"\n{run.id}: {run.json['error'].rstrip()}")
    if target.runs[0].connection.is_temporary:
        _print_line(
            f"\nFor its figures, start `abcboard serve`, or: abcboard export {target.id} fit.html"
        )
    else:
        _print_line(f"\n{target.url}")


def _print_run(run: Run) -> None:
    run_json = run.json
    reason = f" ({run_json['stop_reason']})" if run_json["stop_reason"] else ""
    _print_line(f"\nRun {run.id}, {run.name}: {run.status}{reason}", bold=True)
    if run_json["waiting"]:
        _print_line(run_json["waiting"])
    elif run.status == "running":
        _print_line(format_run_state(run))
    failure_text = (
        f" ({run_json['failed_simulations']:,} failed)" if run_json["failed_simulations"] else ""
    )
    reuse_text = f" and {count:,} reused" if (count := run_json["reused_simulations"]) else ""
    seed_text = f", seed {run_json['spec']['seed']}" if run_json["spec"] else ""
    _print_line(
        f"{run_json['simulations']:,} simulations{failure_text}{reuse_text} "
        f"in {run_json['walltime_s']:.2f} s{seed_text}"
    )
    if stored_count := run_json["stored_simulations"]:
        _print_line(
            f"{stored_count:,} are stored, in {run_json['stored_bytes'] / MEGABYTE:,.1f} MB"
        )
    if not run_json["generations"] or run_json["damaged"]:
        if run.status == "finished":
            _print_line(
                "It stopped before its first generation, so it has no posterior. "
                "Increase its stop limits."
            )
        return
    last_generation = run_json["generations"][-1]
    _print_line(
        f"Generation {last_generation['t']}: {format_epsilon(last_generation)}, "
        f"effective sample size {last_generation['ess']:.0f}"
    )
    for model, probability in enumerate(run_json["model_probabilities"] or [1]):
        if run_json["model_probabilities"]:
            _print_line(
                f"\n{run_json['model_names'][model]}: probability {probability:.3f}", bold=True
            )
        evidence = (last_generation.get("evidence") or [None] * (model + 1))[model]
        if evidence and evidence["log_evidence"] is not None and not evidence["is_searching"]:
            _print_line(
                f"Log evidence {evidence['log_evidence']:.2f} "
                f"± {evidence['log_evidence_error']:.2g}; "
                f"largest log-likelihood {evidence['max_log_likelihood']:.2f}"
            )
        if probability:
            print_summary(run, model)
            _print_checks(run, model)


def print_summary(run: Run, model: int) -> None:
    posterior = run.connection.get(f"/runs/{run.id}/posterior", model=model)
    summary = posterior["summary"]
    columns = {"mean": "mean", "sd": "sd", "low": "2.5%", "median": "median", "high": "97.5%"}
    if any(statistics["true_value"] is not None for statistics in summary.values()):
        columns["true_value"] = "true"
    rows = [
        [name, *(format_estimate(statistics[key], statistics["sd"]) for key in columns)]
        for name, statistics in summary.items()
    ]
    if rows:
        _print_line("")
        print_table(["parameter", *columns.values()], rows, "<" + ">" * len(columns))
    for name in posterior["derived"]:
        if fraction := summary[name]["undefined_fraction"] if name in summary else 1:
            message = f"{name} is NaN or infinite for {fraction:.1%} of the posterior."
            _print_line(f"\nWarning: {message} The table leaves that out.", fg="yellow")
    if error := posterior["derived_error"]:
        _print_line(f"\nWarning: the quantities of derived() are left out. {error}", fg="yellow")


def _print_checks(run: Run, model: int) -> None:
    checks = run.connection.get(f"/runs/{run.id}/checks", model=model)
    for finding in checks["findings"]:
        _print_line(f"\nWarning: {finding['title']}", fg="yellow")
        _print_line(f"{finding['text']} {finding['advice']}")
    if checks["skipped"]:
        _print_line("\nSome checks could not run", fg="yellow")
        for skipped in checks["skipped"]:
            _print_line(f"{skipped['title']}: {skipped['reason']}")
    elif not checks["findings"]:
        _print_line("\nNo findings: every check ran and passed.")


def _print_comparison(comparison: Comparison) -> None:
    _print_line(f"\nComparison {comparison.id}, {comparison.name}\n", bold=True)
    readable_runs = [run for run in comparison if not run.json["damaged"]]
    if not readable_runs:
        return
    run_ids = ",".join(run.id for run in readable_runs)
    scoreboard = comparison[0].connection.get("/scoreboard", runs=run_ids, curves=False)
    metric_labels = {"walltime_s": "seconds", "ess": "ESS", "contraction": "contraction"}
    metric_labels |= (
        {"error": "error"}
        if any(score["error"] is not None for score in scoreboard["scores"])
        else {}
    )
    rows = [
        [run.id, run.status, *(_format_metric(score[key]) for key in metric_labels), score["group"]]
        for run, score in zip(readable_runs, scoreboard["scores"], strict=True)
    ]
    print_table(
        ["id", "status", *metric_labels.values(), "run"],
        rows,
        "<<" + ">" * len(metric_labels) + "<",
    )
    if len(readable_runs) <= _MAX_COMPARED_POSTERIORS:
        _print_posterior_comparison(
            readable_runs, [score["group"] for score in scoreboard["scores"]]
        )
    _print_line(f"\n{scoreboard['headline']}")
    for warning in scoreboard["warnings"]:
        _print_line(f"Warning: {warning}", fg="yellow")
    _print_comparison_checks(readable_runs)


def _print_comparison_checks(runs: Sequence[Run]) -> None:
    lines = []
    for run in runs:
        probabilities = run.json["model_probabilities"] or [1]
        model = probabilities.index(max(probabilities))
        checks = run.connection.get(f"/runs/{run.id}/checks", model=model)
        lines += [f"Warning: {run.id}: {finding['title']}" for finding in checks["findings"]]
        lines += [
            f"Not checked: {run.id}: {skipped['title']}. {skipped['reason']}"
            for skipped in checks["skipped"]
        ]
    for line in lines:
        _print_line(line, fg="yellow")
    if not lines:
        _print_line("No findings: every check ran and passed.")


def _print_posterior_comparison(runs: Sequence[Run], labels: Sequence[str]) -> None:
    by_parameter: dict[str, list[list[str]]] = {}
    for run, label in zip(runs, labels, strict=True):
        if run.json["model_probabilities"]:
            continue
        try:
            summary = run.connection.get(f"/runs/{run.id}/posterior")["summary"]
        except ConflictError:  # The run has no generation yet.
            continue
        for name, statistics in summary.items():
            estimates = (
                format_estimate(statistics[key], statistics["sd"])
                for key in ("mean", "sd", "low", "high")
            )
            by_parameter.setdefault(name, []).append([name, *estimates, label])
    if rows := [row for rows in by_parameter.values() for row in rows]:
        _print_line("")
        print_table(["parameter", "mean", "sd", "2.5%", "97.5%", "run"], rows, "<>>>><")


def format_estimate(value: float | None, sd: float) -> str:
    """Format `value` to the third significant digit of the posterior's `sd`."""
    if value is None:
        return ""
    if not (sd > 0 and value):
        return f"{value:.6g}"
    decimals = min(2 - math.floor(math.log10(sd)), 15 - math.floor(math.log10(abs(value))))
    if -6 <= decimals <= 7:
        return f"{value:.{max(decimals, 0)}f}"
    return f"{value:.{max(decimals + math.floor(math.log10(abs(value))), 0)}e}"


def _format_metric(value: Any) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _print_line(text: str, **style: Any) -> None:
    """Print `text`. Click omits the style if the output is not a terminal."""
    click.secho(make_printable(text), **style)


def print_table(header: list[str], rows: Iterable[list[str]], alignments: str) -> None:
    """Print one line per row, for `grep` and `cut`. `alignments` has "<" or ">" per column.

    Rich's Table is not used, because it takes about 1 s per 1,000 rows.
    """
    cells = [header, *([" ".join(make_printable(cell).split()) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    terminal_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    for row in cells:
        line = "  ".join(
            cell + " " * (width - cell_len(cell)) if alignment == "<" else cell.rjust(width)
            for cell, width, alignment in zip(row, widths, alignments, strict=True)
        ).rstrip()
        # Truncate only text, never a number.
        if cell_len(line) > terminal_width and alignments[-1] == "<":
            max_width = max(int(terminal_width), sum(widths[:-1]) + 2 * len(widths) + 10)
            line = line if cell_len(line) <= max_width else f"{set_cell_size(line, max_width - 1)}…"
        _print_line(line, bold=row is header or None)
