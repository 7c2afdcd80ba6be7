"""Execute every example in examples/."""

import re
import sys

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.support.user import ROOT, execute, fetch_seeded_results, run_json_command

EXAMPLES = ROOT / "examples"
EXACT_SD = 0.0915

pytestmark = pytest.mark.usefixtures("connected")


def assert_published_ranking(sd_ratios):
    """Assert that the sufficient summary is exact, and that transport is closer to it than to
    Euclidean.
    """
    euclidean, *transport, summary = sd_ratios
    # The tolerance is three standard errors at an effective sample size of 150.
    assert summary == pytest.approx(1, abs=0.2)
    assert max(transport) < (euclidean + summary) / 2


@pytest.mark.extended
def test_example_spec_and_curl_script_give_identical_results(server):
    runs = [run["id"] for run in run_json_command("run", EXAMPLES / "comparison.toml")["runs"]]
    output = execute("bash", EXAMPLES / "comparison.sh").stdout
    script_run_ids = re.findall(r"^(\w+) finished", output, re.MULTILINE)

    assert [fetch_seeded_results(server, run) for run in script_run_ids] == [
        fetch_seeded_results(server, run) for run in runs
    ]
    assert [len(pd.read_csv(f"{run}.csv")) for run in script_run_ids] == [200] * 4
    summaries = [server.get(f"/runs/{run}/posterior")["summary"] for run in runs]
    assert_published_ranking([summary["p0"]["sd"] / EXACT_SD for summary in summaries])


@pytest.mark.extended
def test_example_notebook_displays_progress_and_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv(
        "PLOTLY_RENDERER", raising=False
    )  # a script that ran in this process sets it
    notebook = nbformat.read(EXAMPLES / "comparison.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("sd_over_exact.to_csv('ratios.csv')"))
    NotebookClient(notebook, timeout=240).execute()

    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert sum("application/vnd.plotly.v1+json" in item for item in outputs) == 3
    bars = [item["text/html"] for item in outputs if "<progress" in item.get("text/html", "")]
    assert [item.count("value='1.000'") for item in bars] == [4, 1]
    assert_published_ranking(pd.read_csv("ratios.csv")["p0"])


@pytest.mark.slow
def test_example_sweep_ranks_mean_summary_worst_on_heavy_tails():
    execute(sys.executable, EXAMPLES / "sweep.py")
    errors = pd.read_csv("sweep.csv").groupby("group")["error"]
    assert errors.size().tolist() == [3, 3, 3]
    assert "Summary" in errors.mean().idxmax()
