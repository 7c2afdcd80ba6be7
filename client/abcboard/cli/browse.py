"""`abcboard list` and `show`."""

from pathlib import Path

import click

from abcboard.cli.session import (
    data_directory_option,
    find_run_or_comparison,
    id_argument,
    json_option,
    open_client,
    print_json,
)


@click.command("list")
@click.argument("words", nargs=-1)
@click.option("--status", help="Filter by status, such as running or failed.")
@click.option("--tag")
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="List only the N newest runs."
)
@data_directory_option
@json_option
def list_runs(
    words: tuple[str, ...],
    status: str | None,
    tag: str | None,
    limit: int | None,
    data_directory: Path | None,
    as_json: bool,
) -> None:
    """List the runs, newest first.

    The WORDS may be in the name, notes, tags, model, data or distance.
    """
    with open_client(data_directory, as_json) as client:
        runs = client.runs(" ".join(words), status=status, tag=tag, limit=limit)
        if as_json:
            print_json(runs)
        else:
            from abcboard.cli.results import print_runs

            print_runs(runs)


@click.command("show")
@id_argument
@data_directory_option
@json_option
def show_results(target_id: str, data_directory: Path | None, as_json: bool) -> None:
    """Show the status and latest posterior of a run or a comparison."""
    with open_client(data_directory, as_json) as client:
        target = find_run_or_comparison(client, target_id)
        if as_json:
            print_json(target)
        else:
            from abcboard.cli.results import print_results

            print_results(target, include_errors=True)
