"""Adjustments that release 0.1.0 cached have not passed the held-out checks."""

import hashlib
import json
from importlib.metadata import version

from abcboard_core.analysis.population import StoredGeneration
from abcboard_core.store.data_directory import DataDirectory


def test_adjustment_cached_by_release_is_not_served(server):
    run_id = server.run_to_completion(population_size=10, stop={"max_generations": 1})["id"]
    data_directory = DataDirectory(server.data)
    run_directory = data_directory.get_run_directory(run_id)
    generation_key = StoredGeneration.from_run(run_directory, run_directory.read_run()).version
    request = json.dumps({"run": run_id, "t": 0, "model": 0}, separators=(",", ":"))
    cache_key = "\n".join([version("abcboard"), generation_key, request])
    digest = hashlib.sha256(cache_key.encode()).hexdigest()[:24]
    job_directory = data_directory.jobs / f"adjust-{digest}"
    job_directory.mkdir()
    (job_directory / "result.json").write_text(json.dumps({"values": [[0.5, 0.25]] * 10}))
    (job_directory / "state.json").write_text(json.dumps({"status": "finished", "progress": 1}))

    response = server.api.get(f"/runs/{run_id}/posterior?adjusted=true")

    assert response.status_code == 409
    assert "too few effective particles" in response.json()["detail"]
