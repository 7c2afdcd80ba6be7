"""How soon the pages show in Chromium: `python -m benchmarks.pages [--small]`.

Times run from the start of the navigation. The browser has the static files in its cache. Each
visit is to new copies of the runs, for which the server has computed nothing yet.
"""

import argparse
import shutil
import statistics
import tempfile
import uuid
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import chromium, record_drawings, sign_in, wait_for_idle
from tests.support.servers import Server, wait_until

MODEL_SOURCE = """
import numpy as np

def simulate_batch(params, rng):
    means = np.column_stack(list(params.values()))
    return rng.normal(means, 0.3)[:, :, None]

def observed():
    return np.linspace(-1, 1, 20)
"""
TIMING_SCRIPT = """() => ({
    page: performance.getEntriesByName("first-contentful-paint")[0]?.startTime,
    parsed: performance.getEntriesByType("navigation")[0].domInteractive,
})"""


def copy_run(server, run_id):
    copy_id = uuid.uuid4().hex[:12]
    shutil.copytree(server.data / "runs" / run_id, server.data / "runs" / copy_id)
    return copy_id


def time_page_load(page, path):
    """Return the milliseconds until the text, the visible figures and all figures are rendered."""
    page.goto("about:blank")
    page.goto(path)
    wait_until(lambda: page.evaluate(TIMING_SCRIPT)["page"], poll_interval=0.1)
    times = {"text": max(page.evaluate(TIMING_SCRIPT).values())}
    if page.locator("[data-figure]").count():
        wait_for_idle(page)
        # Use each figure's first render: the adjusted posterior is added later, by a worker job.
        first_drawings = {
            drawing["name"]: drawing for drawing in reversed(page.evaluate("drawings"))
        }
        figures = [drawing for drawing in first_drawings.values() if drawing["points"] is not None]
        times["figures in sight"] = max(
            drawing["at"] for drawing in figures if drawing["is_visible"]
        )
        times["all figures"] = max(drawing["at"] for drawing in figures)
        times["with what the workers compute"] = page.evaluate("drawings.at(-1).at")
    return times


def print_page_timings(page, title, make_path, repeat_count):
    visits = [time_page_load(page, make_path()) for _ in range(repeat_count)]
    print(title)
    for milestone in visits[0]:
        times = [visit[milestone] for visit in visits]
        print(
            f"  {milestone:<34} median {statistics.median(times):6.0f} ms   "
            f"most {max(times):6.0f} ms"
        )


def run_example(page):
    page.goto("/")
    page.wait_for_timeout(1000)  # simulated reading time
    page.get_by_role("button", name="Run the example comparison").click()
    expect(page.locator(".lineup .badge")).to_have_text(["finished"] * 4, timeout=120_000)
    wait_for_idle(page)
    frames = [f for f in page.evaluate("drawings") if f["name"] == "epsilon" and f["points"]]
    point_counts = {len(frame["points"]) for frame in frames if frame["is_running"]}
    print(f"The example: the thresholds gain generations {len(point_counts)} times while it runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    parser.add_argument("--screenshot", metavar="PNG", help="save the example's page, and stop")
    options = parser.parse_args()
    small = options.small
    run_count, seeds, particles, repeat_count = (30, 1, 200, 1) if small else (1000, 5, 20_000, 5)
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory) / "data") as server,
        chromium() as browser,
    ):
        page = sign_in(browser, server.url, server.token)
        record_drawings(page)
        run_example(page)
        if options.screenshot:
            scoreboard_box = page.locator("section", has_text="Scoreboard").bounding_box()
            clip_region = {
                "x": 0,
                "y": 0,
                "width": 1350,
                "height": scoreboard_box["y"] + scoreboard_box["height"] + 14,
            }
            page.screenshot(path=options.screenshot, full_page=True, clip=clip_region)
            return

        spec = server.get("/gallery/bivariate_normal")["comparison"]
        size = min(particles, 1000)
        spec |= {"population_size": size, "stop": None, "replicates": seeds, "seed": 1}
        compared_ids = [
            server.wait(run_id)["id"] for run_id in server.post("/comparisons", spec)["runs"]
        ]
        large_run_id = server.run_to_completion(
            model=server.upload_model(MODEL_SOURCE),
            priors={f"mean{i}": {"kind": "normal", "mean": 0, "sd": 1} for i in range(20)},
            population_size=particles,
            stop={"max_generations": 5},
        )["id"]
        filler_id = server.run_to_completion(population_size=20, distance={"kind": "summary"})["id"]
        for _ in range(run_count - server.get("/runs")["total"]):
            copy_run(server, filler_id)

        print_page_timings(
            page, f"The list of {run_count:,} runs (target: 300 ms)", lambda: "/", repeat_count
        )
        print_page_timings(
            page,
            f"A run of {size:,} particles among them (target: 300 ms)",
            lambda: f"/runs/{copy_run(server, compared_ids[-1])}",
            repeat_count,
        )
        print_page_timings(
            page,
            f"A comparison of {len(compared_ids)} runs of {size:,} particles (target: 1,500 ms)",
            lambda: (
                f"/compare?runs={','.join(copy_run(server, run_id) for run_id in compared_ids)}"
            ),
            repeat_count,
        )
        print_page_timings(
            page,
            f"A run of {particles:,} particles and 20 parameters (target: 1,500 ms)",
            lambda: f"/runs/{copy_run(server, large_run_id)}",
            repeat_count,
        )


if __name__ == "__main__":
    main()
