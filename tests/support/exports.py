"""Helpers for exported runs, and a model that records its execution."""

import io
import zipfile
from pathlib import Path

from tests.inputs.zips import zipped
from tests.support.servers import Server
from tests.support.slow_model import PRIORS

SOURCE = """
def simulate(params, rng):
    return rng.normal(params["mean"], 1, size=4)

def observed():
    return [0.3, 1.1, 0.9, 1.6]
"""
SPEC = {"priors": PRIORS, "stop": {"max_generations": 2}}
SECRET = b"a-secret-for-tests"


def read_zip_members(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def export_members(server: Server, run_id: str) -> dict[str, bytes]:
    return read_zip_members(server.api.get(f"/runs/{run_id}/export").content)


def import_members(server: Server, members: dict[str, bytes]) -> str:
    (run_id,) = server.post("/imports", files={"file": ("run.zip", zipped(members))})["runs"]
    return run_id


def finish_small_run(server: Server, **fields: object) -> str:
    return server.run_to_completion(model=server.upload_model(SOURCE), **SPEC | fields)["id"]


def import_run_with_marker(server: Server, marker_path: Path) -> str:
    """Import a run whose model creates marker_path when it is executed."""
    members = export_members(server, finish_small_run(server))
    members["models/0/code/model.py"] += f"\nopen({str(marker_path)!r}, 'w').close()\n".encode()
    return import_members(server, members)


def write_hidden_files(code_directory: Path) -> None:
    """Add .env and .ssh/key to a stored model, as version 0.1.0 kept them."""
    (code_directory / ".env").write_bytes(SECRET)
    (code_directory / ".ssh").mkdir()
    (code_directory / ".ssh" / "key").write_bytes(SECRET)
