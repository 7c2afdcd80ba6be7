"""`abcboard run`, `resume` and `cancel`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from abcboard import specs
from abcboard.cli.session import (
    EXIT_UNFINISHED,
    data_directory_option,
    find_run_or_comparison,
    id_argument,
    json_option,
    open_client,
    print_error,
    print_json,
)
from abcboard.client import Client
from abcboard.comparisons import Comparison, post_comparison
from abcboard.launching import launch_and_wait
from abcboard.models import Model
from abcboard.runs import Run, UnfinishedError, post_run
from abcboard_core.errors import ConflictError, InputError

wait_option = click.option(
    "--wait/--no-wait", default=True, help="With --no-wait, queue it and print its id."
)


@click.command("run")
@click.argument("spec", type=Path, metavar="SPEC.toml|SCRIPT.py|PETAB.yaml")
@click.option("--analysis", type=int, help="Which analysis of a pyABC script, from 0.")
@click.option("--seed", type=int, help="Overrides the spec's value.")
@click.option("--name", help="Overrides the spec's value.")
@click.option(
    "--reuse", multiple=True, metavar="RUN_ID", help="Start from this run's stored simulations."
)
@wait_option
@data_directory_option
@json_option
def run_spec(
    spec: Path,
    analysis: int | None,
    seed: int | None,
    name: str | None,
    reuse: tuple[str, ...],
    wait: bool,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """Fit a model and print the result.

    A spec with `distances`, `datasets` or `split_by` is a comparison, and so is a pyABC script
    with several analyses. A server is started if none runs.
    """
    with open_client(data_directory, as_json) as client:
        overrides = {"seed": seed, "name": name, "analysis": analysis, "reuse": reuse or None}
        merged_spec = specs.merge_spec(
            spec, {key: value for key, value in overrides.items() if value is not None}
        )
        is_comparison = bool(
            merged_spec.keys() & {"distances", "analyses", "replicates", "datasets", "split_by"}
        )
        if isinstance(model := merged_spec.get("model"), Model):
            merged_spec["model"] = model.upload(client.connection)
            capture = client.connection.get(f"/models/{merged_spec['model']}/analyses")
            for warning in capture["warnings"]:
                print_error(warning)
            is_comparison |= len(capture["analyses"]) > 1 and "analysis" not in merged_spec
        body = specs.upload_inputs(merged_spec, client.connection, is_comparison)
        post_spec = post_comparison if is_comparison else post_run
        _launch_and_report(client, lambda: post_spec(client.connection, body), wait, as_json)


@click.command("resume")
@id_argument
@click.option("--max-simulations", type=int)
@click.option("--max-generations", type=int)
@click.option("--min-epsilon", type=float)
@click.option("--max-seconds", type=float)
@click.option("--min-acceptance-rate", type=float)
@click.option("--simulation-timeout-s", type=float, help="End and reject longer simulations.")
@click.option("--on-error", type=click.Choice(["fail", "reject"]))
@click.option("--min-ess", type=float)
@wait_option
@data_directory_option
@json_option
def resume_target(
    target_id: str,
    wait: bool,
    data_directory: Path | None,
    as_json: bool,
    simulation_timeout_s: float | None,
    on_error: str | None,
    **stop_rules: float | None,
) -> None:
    """Resume a stopped run, or extend a finished one.

    Any stop rules that you give replace all of the run's, and are totals for the whole run.
    """
    stop = {rule: limit for rule, limit in stop_rules.items() if limit is not None} or None
    with open_client(data_directory, as_json) as client:
        target = find_run_or_comparison(client, target_id)
        if stop is None and all(run.status == "finished" for run in target.runs):
            raise ConflictError(
                "It has finished. To extend it, give a rule like --max-simulations."
            )

        def resume_runs() -> Run | Comparison:
            if stop and isinstance(target, Comparison) and not (simulation_timeout_s or on_error):
                return target.resume(stop)  # It goes on past a run that has met the rules.
            for run in target.runs:
                if (simulation_timeout_s or on_error) and run.status != "finished":
                    run.cancel()  # a stalled run is still running
                # An interrupted run resumes automatically, so it is only awaited.
                if stop or run.status in ("cancelled", "failed"):
                    run.resume(stop, simulation_timeout_s=simulation_timeout_s, on_error=on_error)
            return target

        _launch_and_report(client, resume_runs, wait, as_json)


@click.command("cancel")
@id_argument
@data_directory_option
@json_option
def cancel_target(target_id: str, data_directory: Path | None, as_json: bool) -> None:
    """Stop a run or a comparison. It keeps its generations, and can be resumed."""
    with open_client(data_directory, as_json) as client:
        target = find_run_or_comparison(client, target_id).cancel()
        with suppress(UnfinishedError):
            target.wait(progress=False)
        is_cancelled = any(run.status == "cancelled" for run in target.runs)
        if as_json:
            print_json(target)
        elif is_cancelled:
            print(f"Cancelled. Resume with: abcboard resume {target.id}")
        if not is_cancelled:
            print_error(f"Nothing was cancelled: {target.id} had already ended.")
            raise SystemExit(EXIT_UNFINISHED)


def _launch_and_report(
    client: Client, launch: Callable[[], Run | Comparison], should_wait: bool, as_json: bool
) -> None:
    if not should_wait:
        if client.connection.is_temporary:
            raise InputError("--no-wait needs a server that stays. Start `abcboard serve` first.")
        queued = launch()
        print_json(queued) if as_json else print(queued.id)
        return

    launched: list[Run | Comparison] = []

    def launch_and_record() -> Run | Comparison:
        launched.append(launch())
        return launched[0]

    failure = None
    try:
        launch_and_wait(launch_and_record, show_progress=not as_json)
    except UnfinishedError as error:
        failure = error
    if as_json:
        print_json(launched[0])
    else:
        from abcboard.cli.results import print_results

        print_results(launched[0], include_errors=False)
    if failure:
        print_error(str(failure))
        raise SystemExit(EXIT_UNFINISHED)
