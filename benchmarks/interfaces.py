"""Each feature through REST, the client and the command: `python -m benchmarks.interfaces`.

The client's times are those of a warm process, and the command's include starting Python.
"""

import argparse
import compileall
import os
import statistics
import sys
import tempfile
import time
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w

import abcboard
from tests.support.servers import Server
from tests.support.user import ROOT, command, execute, run_json_command

MODEL_SOURCE = """
import numpy as np

def simulate_batch(params, rng):
    means = np.column_stack(list(params.values()))
    return (means + rng.normal(0, 0.3, means.shape))[:, None, :]
"""


class Size(NamedTuple):
    rows: int
    """The row count of the uploaded table, which has a column for each parameter."""
    parameters: int
    particles: int
    runs: int
    """The run count of the comparison."""


SIZES = {"small": Size(100, 2, 200, 2), "large": Size(200_000, 10, 5_000, 4)}


def time_call(action):
    start_time = time.perf_counter()
    result = action()
    return time.perf_counter() - start_time, result


def measure_median_ms(action, repeat_count, setup=tuple):
    """Time `action` after one warm-up call. `setup` returns its arguments, and is not timed."""
    seconds = []
    for _ in range(repeat_count + 1):
        arguments = setup()
        seconds.append(time_call(lambda: action(*arguments))[0])  # noqa: B023
    return 1000 * statistics.median(seconds[1:])


def write_spec(size, name="fit.toml", **fields):
    names = [f"p{index}" for index in range(size.parameters)]
    Path("model.py").write_text(MODEL_SOURCE)
    pd.DataFrame([np.linspace(-1, 1, len(names))], columns=names).to_csv("data.csv", index=False)
    spec = {
        "model": "model.py",
        "dataset": "data.csv",
        "distance": {"kind": "euclidean"},
        "priors": {name: {"kind": "uniform", "low": -3, "high": 3} for name in names},
        "population_size": size.particles,
        "stop": {"max_simulations": 10 * size.particles},
        "seed": 1,
    }
    Path(name).write_text(tomli_w.dumps(spec | fields))
    return name


def generate_feature_cases(server, client, size):
    """Yield each feature's name, its REST, client and CLI actions, and an optional setup."""
    spec = write_spec(size)
    short_stop = {"max_simulations": 2 * size.particles}
    comparison_spec = write_spec(size, "several.toml", replicates=size.runs, stop=short_stop)
    run, comparison = (
        client.fit(spec, progress=False),
        client.compare(comparison_spec, progress=False),
    )
    path, ids = f"/runs/{run.id}", ",".join(target_run.id for target_run in comparison)
    rng = np.random.default_rng(0)

    def make_get_request(route, **query):
        return lambda: server.api.get(route, params=query).raise_for_status()

    def post_file(route, name):
        return server.post(route, files={"file": (name, Path(name).read_bytes())})

    def wait_for_runs(run_ids):
        make_get_request("/events", runs=",".join(run_ids))()

    def launch_and_wait(route, file):
        inputs = {
            "model": server.upload_model(MODEL_SOURCE),
            "dataset": post_file("/datasets", "data.csv")["id"],
        }
        body = tomllib.loads(Path(file).read_text()) | inputs
        if "replicates" in body:
            body["distances"] = [body.pop("distance")]
        response = server.post(route, body)
        wait_for_runs(response.get("runs", [response["id"]]))

    def write_random_table():  # new content, because the server deduplicates uploads
        table = pd.DataFrame(rng.normal(size=(size.rows, size.parameters))).add_prefix("p")
        table.to_csv("table.csv", index=False, float_format="%.6g")
        return [table]

    def start_long_run():
        long_run = client.submit(spec, stop={"max_seconds": 60})
        server.wait(long_run.id, lambda state: state["generations"])
        return [long_run]

    def cancel_run(long_run):
        server.post(f"/runs/{long_run.id}/cancel")
        wait_for_runs([long_run.id])

    def extend_run(target_run):
        server.post(f"/runs/{target_run.id}/resume", {"stop": extended_stop})
        wait_for_runs([target_run.id])

    extended_stop = {"max_simulations": 3 * size.particles}
    yield (
        "Upload a CSV file",
        lambda _: post_file("/datasets", "table.csv"),
        lambda _: abcboard.Data("table.csv").upload(client.connection),
        None,
        write_random_table,
    )
    yield (
        "Upload a data frame",
        None,
        lambda table: abcboard.Data(table).upload(client.connection),
        None,
        write_random_table,
    )
    yield (
        "Fit, from files",
        lambda: launch_and_wait("/runs", spec),
        lambda: client.fit(spec, progress=False),
        lambda: command("run", spec),
    )
    yield (
        "Compare",
        lambda: launch_and_wait("/comparisons", comparison_spec),
        lambda: client.compare(comparison_spec, progress=False),
        lambda: command("run", comparison_spec),
    )
    yield (
        "Cancel, until it has ended",
        cancel_run,
        lambda long_run: wait_for_runs([long_run.cancel().id]),
        lambda long_run: command("cancel", long_run.id),
        start_long_run,
    )
    yield (
        "Extend",
        extend_run,
        lambda target_run: target_run.resume(extended_stop).wait(progress=False),
        lambda target_run: command(
            "resume", target_run.id, "--max-simulations", extended_stop["max_simulations"]
        ),
        lambda: [client.fit(spec, stop=short_stop, progress=False)],
    )
    yield (
        "List all runs",
        make_get_request("/runs", limit=1000),
        client.runs,
        lambda: command("list"),
    )
    yield (
        "Summary",
        make_get_request(f"{path}/posterior"),
        run.summary,
        lambda: command("show", run.id),
    )
    yield "Particles", make_get_request(f"{path}/posterior"), run.posterior, None
    yield "ArviZ data", None, run.arviz, None
    yield "pyABC history", make_get_request(f"{path}/history"), run.history, None
    for name in ("marginals", "corner"):
        yield (
            f"Figure: {name}",
            make_get_request(f"{path}/figures/{name}"),
            lambda name=name: run.figure(name),
            None,
        )
    yield (
        "Scoreboard",
        make_get_request("/scoreboard", runs=ids, curves=False),
        comparison.scores,
        lambda: command("show", comparison.id),
    )
    for file, route in {"a.csv": "particles.csv", "a.html": "report", "a.zip": "export"}.items():
        yield (
            f"Export as {Path(file).suffix}",
            make_get_request(f"{path}/{route}"),
            lambda file=file: run.export(file),
            lambda file=file: command("export", run.id, file, "--force"),
        )
    yield (
        "Import a .zip",
        lambda: post_file("/imports", "a.zip"),
        lambda: client.import_file("a.zip"),
        lambda: command("import", "a.zip"),
    )


def print_feature_table(server, label, size, repeat_count):
    print(
        f"\n{label}: {size.rows:,} rows to upload, {size.parameters} parameters, "
        f"{size.particles:,} particles, {size.runs} runs compared. "
        f"Medians of {repeat_count}, in ms.\n"
    )
    print("| Feature | REST | Client | Command |\n|---|--:|--:|--:|")
    with abcboard.Client() as client:
        for name, *actions in generate_feature_cases(server, client, size):
            cells = (
                f"{measure_median_ms(action, repeat_count, *actions[3:]):,.0f}" if action else ""
                for action in actions[:3]
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_fixed_costs(repeat_count):
    def print_median(name, seconds):
        print(f"{name:<64} {1000 * statistics.median(seconds):6,.0f} ms", flush=True)

    def measure_cli_overhead(*options):
        seconds, _ = time_call(lambda: command("run", spec, *options))
        return seconds - run_json_command("list", "--limit", 1, *options[1:])[0]["walltime_s"]

    spec = write_spec(SIZES["small"])
    import_script = (
        "import time; t = time.perf_counter(); import abcboard; print(time.perf_counter() - t)"
    )
    times = range(3 * repeat_count)
    print_median(
        "import abcboard",
        [float(execute(sys.executable, "-c", import_script).stdout) for _ in times],
    )
    print_median("abcboard run, less the engine's time", [measure_cli_overhead() for _ in times])
    print_median(
        "abcboard run --json, less the engine's time",
        [measure_cli_overhead("--json") for _ in times],
    )
    no_server_options = ("--data", "alone")
    print_median(
        "The same with no server running",
        [measure_cli_overhead("--json", *no_server_options) for _ in range(repeat_count)],
    )
    listings = [
        time_call(lambda: command("list", *no_server_options))[0] for _ in range(repeat_count)
    ]
    print_median("abcboard list with no server running", listings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for package in ("client", "core", "backend", "frontend", "worker"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as pip does when it installs them
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        Server(Path(directory, "data")) as server,
    ):
        os.environ.update(ABCBOARD_URL=server.url, ABCBOARD_TOKEN=server.token)
        print_fixed_costs(options.repeats)
        for label in options.sizes:
            print_feature_table(server, label, SIZES[label], options.repeats)


if __name__ == "__main__":
    main()
