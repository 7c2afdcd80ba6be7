"""Times each script of pyabc_scripts/ through REST, beside the same script run by Python."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import CORES, SINGLE_THREAD_ENV
from tests.support.servers import Server

SCRIPT_DIRECTORY = Path(__file__).with_name("pyabc_scripts")

# Only the time inside ABCSMC.new and ABCSMC.run counts: no import and no plot.
_TIMED_EXECUTION = """
import runpy, sys, time, pyabc
total = 0
def time_method(method):
    def call(*args, **kwargs):
        global total
        start = time.perf_counter()
        result = method(*args, **kwargs)
        total += time.perf_counter() - start
        return result
    return call
pyabc.ABCSMC.new, pyabc.ABCSMC.run = map(time_method, (pyabc.ABCSMC.new, pyabc.ABCSMC.run))
runpy.run_path(sys.argv[1], run_name="__main__")
print(total)
"""


def time_stock_pyabc(script):
    with tempfile.TemporaryDirectory() as directory:
        settings = {"MPLBACKEND": "Agg", "PYABC_NUM_PROCS": str(CORES), "TMPDIR": directory}
        result = subprocess.run(
            [sys.executable, "-c", _TIMED_EXECUTION, script],
            cwd=directory,
            env=os.environ | SINGLE_THREAD_ENV | settings,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stderr
    return float(result.stdout.split()[-1])


def time_abcboard(server, script):
    """Return the seconds of upload and capture, those from launch to finish, and the schemes."""
    start = time.perf_counter()
    model = server.upload_model(script.read_text(), script.stem)
    server.get(f"/models/{model}/analyses")
    captured = time.perf_counter()
    run_ids = server.post("/comparisons", {"model": model})["runs"]
    events = server.events(f"/events?runs={','.join(run_ids)}")
    runs = {run["id"]: run for name, run in events if name == "run"}.values()
    assert all(run["status"] == "finished" for run in runs), runs
    return captured - start, time.perf_counter() - captured, [run["spec"]["scheme"] for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="script names, without .py")
    options = parser.parse_args()
    print(
        "| Script | Path | pyABC, s | Capture, s | Run, s | Speed-up |\n|---|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory) / "data") as server:
        for script in sorted(SCRIPT_DIRECTORY.glob("*.py")):
            if options.only and script.stem not in options.only:
                continue
            stock_s = time_stock_pyabc(script)
            capture_s, run_s, schemes = time_abcboard(server, script)
            paths = dict.fromkeys("stock" if scheme == "pyabc" else "fast" for scheme in schemes)
            print(
                f"| `{script.stem}` | {', '.join(paths)} | {stock_s:.1f} | {capture_s:.2f} "
                f"| {run_s:.2f} | {stock_s / (capture_s + run_s):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
