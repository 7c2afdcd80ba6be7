"""The validation of --dask and --cluster, and the job scripts."""

import socket
import subprocess

import pytest

from abcboard.cli.worker import encode_cluster_options
from abcboard_core.cluster import BatchSettings, create_credentials, resolve_connection
from abcboard_core.errors import InputError
from abcboard_worker.cluster.batch_jobs import create_job
from tests.support.servers import COMMAND

SETTINGS = 'kind = "slurm"\njobs = 2\ncores = 4\nmemory = "1GB"\n'


@pytest.mark.parametrize(
    ("address", "has_credentials", "expected"),
    [
        ("localhost:9000", False, "tcp://localhost:9000"),
        ("tcp://127.0.0.1:9000", True, "tcp://127.0.0.1:9000"),
        ("127.0.0.1", True, "tls://127.0.0.1:8786"),
        ("0.0.0.0:9000", True, "tls://0.0.0.0:9000"),
        ("tls://[::1]:9000", True, "tls://[::1]:9000"),
    ],
)
def test_address_gets_its_protocol_and_port(tmp_path, address, has_credentials, expected):
    path = create_credentials(tmp_path / "key.pem") if has_credentials else tmp_path / "none"
    assert resolve_connection(address, path, must_exist=False).address == expected


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://0.0.0.0:8786", "neither on loopback nor encrypted"),
        ("0.0.0.0:8786", "needs the scheduler's credentials"),
        ("http://0.0.0.0", "Expected a Dask address"),
        ("0.0.0.0:port", "Expected a Dask address"),
    ],
)
def test_unsafe_or_malformed_address_is_refused(tmp_path, address, message):
    with pytest.raises(InputError, match=message):
        encode_cluster_options(address, None, None, tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SETTINGS.replace("slurm", "sge"), "kind: Input should be 'slurm'"),
        (SETTINGS.replace("jobs = 2", ""), "jobs: Field required"),
        (SETTINGS + 'partition = "long"', "unexpected keyword argument 'partition'"),
        (SETTINGS + "processes = 4", "processes is set by abcboard"),
        (SETTINGS + 'job_extra_directives = "--gpus=1"', "job_extra_directives must be a list"),
        (SETTINGS.replace("1GB", "much"), "not valid for slurm"),
        ("kind = slurm", "not a TOML file"),
    ],
)
def test_invalid_cluster_file_is_refused_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "cluster.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        encode_cluster_options(None, path, None, tmp_path)


@pytest.mark.parametrize(
    ("kind", "directive"), [("slurm", "#SBATCH -p long"), ("pbs", "#PBS -q long")]
)
def test_job_script_gives_its_worker_the_credentials_and_removes_them(tmp_path, kind, directive):
    credentials = create_credentials(tmp_path / "cluster.pem")
    (python := tmp_path / "python").write_text('#!/bin/bash\nstat -c %a "${@: -1}"; cat "${@: -1}"')
    python.chmod(0o700)
    settings = BatchSettings(
        kind=kind, jobs=1, cores=4, memory="1GB", queue="long", python=str(python)
    )
    script = create_job(settings, "tls://head:8786", credentials).job_script()
    assert directive in script
    assert "--nthreads 4" in script
    (scratch_directory := tmp_path / "scratch").mkdir()
    environment = {"TMPDIR": str(scratch_directory), "PATH": "/usr/bin:/bin"}
    output = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert output == "600\n" + credentials.read_text()
    assert not list(scratch_directory.iterdir())


def test_lsf_script_does_not_hold_the_key(tmp_path):
    settings = BatchSettings(
        kind="lsf", jobs=1, cores=4, memory="1GB", lsf_units="mb", use_stdin=True
    )
    script = create_job(
        settings, "tls://head:8786", create_credentials(tmp_path / "key.pem")
    ).job_script()
    assert "#BSUB" in script
    assert "PRIVATE KEY" not in script


def test_command_reports_a_refused_address_without_a_traceback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp://0.0.0.0:{listener.getsockname()[1]}"
        command = [COMMAND, "serve", "--data", tmp_path, "--port", "0", "--dask", address]
        process = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith(f"Error: {address} is neither")
