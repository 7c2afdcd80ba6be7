"""Times derived quantities, predictions and paper outputs through each interface.

Run it on an idle machine: python -m benchmarks.paper
Every call has new arguments, so that none is answered from the cache of jobs.
"""

import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

import abcboard
from tests.support.browser import chromium, get_slot, sign_in, wait_for_idle
from tests.support.servers import COMMAND, Server

SOURCE = """
import numpy as np

def simulate_batch(params, rng, observed):
    basis = np.cos(np.outer(np.arange(len(params)), observed["t"]))
    signal = np.column_stack([params[f"c{index}"] for index in range(len(params))]) @ basis
    return rng.normal(signal, 0.5)

def derived(params):
    return {"power": sum(values**2 for values in params.values())}
"""
# By name: parameters, rows, particles, and the groups of the split table.
SIZES = {"small": (3, 20, 1000, 3), "large": (12, 1000, 10_000, 50)}


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def build_spec(server, parameter_count, row_count, group_count):
    rng = np.random.default_rng(0)
    rows = (f"{t / 7},{rng.normal()},g{t % group_count}\n" for t in range(row_count))
    table = {"file": ("table.csv", "t,y,group\n" + "".join(rows))}
    prior = {"kind": "normal", "mean": 0, "sd": 1}
    return {
        "model": server.upload_model(SOURCE),
        "dataset": server.post("/datasets", files=table, data={"design": "t"})["id"],
        "priors": {f"c{index}": prior for index in range(parameter_count)},
        "distance": {"kind": "euclidean"},
    }


def time_features(server, client, page, directory, size):
    """Return the seconds by feature and interface."""
    parameter_count, row_count, particle_count, group_count = SIZES[size]
    spec = build_spec(server, parameter_count, row_count, group_count)
    stop = {"max_simulations": 3 * particle_count}
    run = client.fit(spec, population_size=particle_count, stop=stop, progress=False)
    path, counter = f"/runs/{run.id}", itertools.count(2)

    def run_command(*arguments):
        command = [COMMAND, *map(str, arguments), "--data", server.data]
        subprocess.run(command, check=True, capture_output=True, cwd=directory)

    def derive_by_rest():
        server.api.put(f"{path}/derived", json={"expressions": {"x": f"c0 * {next(counter)}"}})
        server.get(f"{path}/posterior")

    def derive_in_browser():
        page.get_by_role("button", name="Add derived quantities").click()
        page.get_by_label("Formulas").fill("shown = c0 + c1")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(get_slot(page, "summary")).to_contain_text("shown")

    def predict_in_browser():
        page.get_by_role("button", name="Add a scenario").click()
        page.get_by_label("Changed parameters").fill("c0 = 0")
        page.get_by_role("button", name="Predict").click()
        expect(get_slot(page, "predictions")).to_contain_text("c0 = 0")

    def download_in_browser(name):
        with page.expect_download():
            page.get_by_role("link", name=name).click()

    def fit_groups():
        fields = {"split_by": "group", "population_size": 100, "stop": {"max_simulations": 1000}}
        client.compare(spec, **fields, progress=False).export(directory / "forest.pdf")

    run.export(directory / "marginals.pdf")  # The first figure imports Matplotlib.
    page.goto(path)
    wait_for_idle(page)
    calls = {
        "Add a derived quantity": {
            "browser": derive_in_browser,
            "REST": derive_by_rest,
            "client": lambda: run.derive(x=f"c0 * {next(counter)}").summary(),
            "command": lambda: run_command("derive", run.id, f"x=c0 * {next(counter)}"),
        },
        "Predict": {
            "browser": predict_in_browser,
            "REST": lambda: server.post(f"{path}/predictions", {"parameters": {"c0": 1}}),
            "client": lambda: run.predict(parameters={"c0": 2}),
            "command": lambda: run_command("predict", run.id, "--set", "c0=3"),
        },
        "Marginals as PDF": {
            "browser": lambda: download_in_browser("Marginals as PDF"),
            "REST": lambda: server.api.get(f"{path}/figures/marginals.pdf").raise_for_status(),
            "client": lambda: run.export(directory / "marginals.pdf"),
            "command": lambda: run_command("export", run.id, "marginals.pdf", "--force"),
        },
        "Methods": {
            "browser": lambda: download_in_browser("References as BibTeX"),
            "REST": lambda: server.get(f"{path}/methods"),
            "client": run.methods,
            "command": lambda: run_command("methods", run.id),
        },
        "Fit each group, and a forest plot": {"client": fit_groups},
    }
    seconds = {feature: {} for feature in calls}
    for feature, by_interface in calls.items():
        for interface, call in by_interface.items():
            wait_for_idle(page)
            seconds[feature][interface] = measure_seconds(call)
    return seconds


def main():
    interfaces = ["browser", "REST", "client", "command"]
    with (
        tempfile.TemporaryDirectory() as name,
        Server(Path(name, "data"), "--cores", 2, token=None) as server,
        abcboard.Client(server.url, server.token) as client,
        chromium() as browser,
    ):
        page = sign_in(browser, server.url, server.token)
        print(f"| Seconds | Size | {' | '.join(interfaces)} |\n|---|---|{'--:|' * 4}")
        for size in SIZES:
            for feature, seconds in time_features(server, client, page, Path(name), size).items():
                cells = (f"{seconds[each]:.2f}" if each in seconds else "" for each in interfaces)
                print(f"| {feature} | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
