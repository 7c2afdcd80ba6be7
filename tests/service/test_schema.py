"""Fuzz a dedicated server with valid and invalid requests that Schemathesis generates."""

import subprocess
from pathlib import Path

import pytest

from tests.support.servers import COMMAND, Server

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("known_run", [False, True])
def test_fuzzed_requests_return_no_5xx_and_conform_to_schema(tmp_path, known_run):
    with Server(tmp_path / "data", "--cores", 1) as server:
        run = server.run_to_completion(stop={"max_generations": 3})["id"]
        options = []
        if known_run:  # so that requests get past the 404
            (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.run_id" = "{run}"\n')
            options = ["--include-path-regex", "run_id", "--exclude-operation-id", "delete_run"]
        result = subprocess.run(
            [
                Path(COMMAND).with_name("schemathesis"),
                *("run", f"{server.url}/openapi.json", "--seed", "1", "--max-examples", "30"),
                *("--header", f"Authorization: Bearer {server.token}", "--checks", CHECKS),
                # A stream lasts as long as its run, and a generated run may last for days.
                *("--exclude-tag", "events", "--request-timeout", "90", *options),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        print(result.stdout[-3000:])
        assert result.returncode == 0, result.stdout + server.log.read_text()
        assert "Traceback" not in server.log.read_text()
