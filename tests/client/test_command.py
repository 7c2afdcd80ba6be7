"""The `abcboard` command, with a server running."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import abcboard
from tests.client.project import SPEC, is_near_posterior_mean, write_gated_project, write_project
from tests.support.servers import COMMAND, wait_until
from tests.support.user import command, fetch_seeded_results, run_json_command, start_process

pytestmark = pytest.mark.usefixtures("connected")


def test_commands_fit_show_extend_export_and_import_run(server):
    process = command("run", write_project(), "--name", "Gull \x1b[2J [bold]eggs")
    run_id = re.search(r"Run (\w+), Gull .\[2J \[bold\]eggs: finished", process.stdout)[1]
    mean = float(re.search(r"^mean +(\S+)", process.stdout, re.MULTILINE)[1])
    assert is_near_posterior_mean(mean)
    assert "\x1b" not in process.stdout + process.stderr
    assert command("show", run_id).stdout == process.stdout
    assert run_json_command("list", "gull eggs") == [server.get(f"/runs/{run_id}")]

    assert "--max-simulations" in command("resume", run_id, code=2).stderr
    assert run_json_command("resume", run_id, "--max-simulations", 2000)["simulations"] == 2000

    assert run_json_command("export", run_id)["file"] == f"{run_id}.zip"
    assert zipfile.is_zipfile(f"{run_id}.zip")
    assert "--force" in command("export", run_id, code=2).stderr
    (copy,) = run_json_command("import", f"{run_id}.zip")
    assert fetch_seeded_results(server, copy["id"]) == fetch_seeded_results(server, run_id)


@pytest.mark.extended
def test_stored_simulations_are_exported_and_reused():
    path = write_project()
    source = run_json_command("run", path)
    command("export", source["id"], "simulations.npz")
    with abcboard.Client() as client, np.load("simulations.npz") as archive:
        run = client.get(source["id"])
        np.testing.assert_equal(dict(archive), run.simulations())
        assert len(archive["parameters"]) == source["stored_simulations"] > 0
        assert run.rescore("energy").wait(progress=False).info.simulations == 0
    output = command("run", path, "--reuse", source["id"]).stdout
    assert f"and {source['stored_simulations']:,} reused" in output


def test_run_escapes_name_that_locale_cannot_encode(monkeypatch):
    spec = tomllib.loads(write_project().read_text()) | {"name": "Чайка"}
    Path("FIT.JSON").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8-sig")
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert r"\u0427" in command("run", "FIT.JSON").stdout


@pytest.mark.extended
def test_comparison_is_printed_as_table_and_exported():
    spec = SPEC.replace('distance = "summary"', 'distances = ["summary", "wasserstein"]')
    output = command("run", write_project(spec=spec)).stdout
    rows = re.findall(r"^mean +(\S+) .* (\w+)$", output, re.MULTILINE)
    assert [label for _, label in rows] == ["Summary", "Wasserstein"]
    assert is_near_posterior_mean(float(rows[0][0]))
    command("export", re.search(r"Comparison (\w+)", output)[1], "page.html")
    assert "Wasserstein" in Path("page.html").read_text()


def test_run_displays_live_progress_bar_on_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    spec, gate, _ = write_gated_project()
    controller_fd, terminal_fd = pty.openpty()
    with subprocess.Popen(
        [COMMAND, "run", spec], stdout=terminal_fd, stderr=terminal_fd
    ) as process:
        os.close(terminal_fd)
        output = b""
        with open(controller_fd, "rb", buffering=0) as terminal, suppress(OSError):  # noqa: PTH123
            while chunk := terminal.read(4096):
                output += chunk
                if b"running" in output:
                    gate.unlink(missing_ok=True)
    assert process.returncode == 0
    assert re.search(r"(?s) 0%.*running.*100%.*finished.*97\.5%", output.decode())


@pytest.mark.extended
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_cancels_run_and_prints_resume_command(server, signal_number):
    spec, gate, has_reached_gate = write_gated_project()
    process = start_process(COMMAND, "run", spec)
    wait_until(has_reached_gate)
    os.killpg(process.pid, signal_number)
    run_id = re.search(r"abcboard resume (\w+)", process.communicate()[1])[1]
    assert process.returncode == 128 + signal_number
    assert server.wait(run_id)["status"] == "cancelled"
    gate.unlink()
    assert run_json_command("resume", run_id)["status"] == "finished"


@pytest.mark.extended
def test_cancel_exits_with_1_if_run_has_ended():
    spec, _, has_reached_gate = write_gated_project()
    run_id = command("run", spec, "--no-wait").stdout.strip()
    wait_until(has_reached_gate)
    assert run_json_command("cancel", run_id)["status"] == "cancelled"
    finished_id = run_json_command("run", write_project())["id"]
    assert "already ended" in command("cancel", finished_id, code=1).stderr


def test_failed_run_exits_with_1_and_prints_json():
    spec = write_project(model="def simulate(params, rng):\n    raise ValueError('no eggs')")
    process = command("run", spec, "--json", code=1)
    assert json.loads(process.stdout)["status"] == "failed"
    assert "no eggs" in process.stderr


@pytest.mark.extended
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "nothing.toml"], "nothing.toml cannot be read"),
        (["run", "model.py"], "priors: give a prior for each parameter"),
        (["run", "fit.toml", "--seed", "-1"], "seed"),
        (["show", "nothing"], "no run or comparison"),
        (["cancel", "../models"], "not an id"),
        (["import", "data.csv"], "history"),
    ],
)
def test_invalid_input_exits_with_2(arguments, cause):
    write_project()
    assert cause in run_json_command(*arguments, code=2)["detail"]


def test_wrong_token_or_unreachable_server_exits_with_3(server, monkeypatch):
    monkeypatch.setenv("ABCBOARD_TOKEN", "a-wrong-token")
    assert "rejected the token" in command("list", code=3).stderr
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "ABCBOARD_URL", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        )
        assert "does not answer" in command("list", code=3).stderr


def test_login_link_as_url_is_rejected_without_printing_token(server, monkeypatch):
    monkeypatch.setenv("ABCBOARD_URL", f"{server.url}/login?token={server.token}")
    process = command("list", code=2)
    assert "ABCBOARD_URL" in process.stderr
    assert server.token not in process.stderr
