"""`abcboard export`, `import` and `allow-execution`."""

from pathlib import Path

import click

from abcboard.cli.session import (
    EXIT_REJECTED,
    data_directory_option,
    find_run_or_comparison,
    id_argument,
    json_option,
    open_client,
    print_error,
    print_json,
)
from abcboard.runs import Run
from abcboard_core.errors import ConflictError, InputError


@click.command("export")
@id_argument
@click.argument("file", type=Path, required=False)
@click.option("--content", help="A figure's name; or summary, predictions or methods.")
@click.option("--width", type=int, help="A figure's width, at 96 to the inch. By default 680.")
@click.option("--generation", type=int, help="By default the last.")
@click.option("--model", type=int, help="A candidate's index, from 0.")
@click.option("--adjusted", is_flag=True, help="Apply regression adjustment.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
@data_directory_option
@json_option
def export_target(
    target_id: str,
    file: Path | None,
    content: str | None,
    width: int | None,
    generation: int | None,
    model: int | None,
    adjusted: bool,
    force: bool,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """Write a run or a comparison to a file.

    FILE is the whole run (.zip, the default), its pyABC history (.db), its stored simulations
    (.npz), its page (.html), a figure (.pdf, .svg), its particles (.csv), its summary (.tex),
    or its methods paragraph (.txt) and references (.bib). A name such as corner.pdf, summary.csv
    or methods.tex selects that content.
    A comparison has its page, its figures and the summary of all its runs (.csv, .tex).
    """
    with open_client(data_directory, as_json) as client:
        target = find_run_or_comparison(client, target_id)
        default_name = f"{target.id}.zip" if isinstance(target, Run) else f"{target.id}.html"
        file = file / default_name if file and file.is_dir() else file or Path(default_name)
        if file.exists() and not force:
            raise ConflictError(f"{file} exists. Choose another name, or replace it with --force.")
        if isinstance(target, Run):
            options = {"t": generation, "model": model, "adjusted": adjusted or None}
            target.export(file, content, width=width, **options)
        elif generation is not None or model is not None or adjusted:
            raise InputError("--generation, --model and --adjusted are for a single run.")
        else:
            target.export(file, content, width=width)
        if as_json:
            print_json({"id": target.id, "file": str(file), "bytes": file.stat().st_size})
        else:
            print(file)


@click.command("import")
@click.argument("files", type=Path, nargs=-1, required=True)
@data_directory_option
@json_option
def import_runs(files: tuple[Path, ...], data_directory: Path | None, as_json: bool) -> None:
    """Add exported runs, or the runs of pyABC histories. A bad file does not stop the others."""
    with open_client(data_directory, as_json) as client:
        runs, failures = [], []
        for file in files:
            try:
                runs += client.import_file(file)
            except InputError as error:
                failures.append(f"{file} was not imported: {error.message}")
        if failures and not runs:
            raise InputError("\n".join(failures))
        if as_json:
            print_json(runs)
        else:
            from abcboard.cli.results import print_runs

            print_runs(runs)
        for run in runs:
            if not run.json["execution_allowed"]:
                print_error(
                    "Its model's code is not allowed to execute. If you trust its author: "
                    f"abcboard allow-execution {run.id}"
                )
        if failures:
            print_error("\n".join(failures))
            raise SystemExit(EXIT_REJECTED)


@click.command("allow-execution")
@id_argument
@data_directory_option
@json_option
def allow_execution(target_id: str, data_directory: Path | None, as_json: bool) -> None:
    """Let workers execute an imported run's code.

    The code gets all permissions of the worker's user, so review it first. From then on, viewing,
    checking, resuming or copying the run may execute it.
    """
    with open_client(data_directory, as_json) as client:
        run = client.get(target_id).allow_execution()
        if as_json:
            print_json(run)
        else:
            print(f"Workers may now execute the code of run {run.id}.")
