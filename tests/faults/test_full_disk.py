from pathlib import Path

import pytest

from tests.support.mounts import needs_mounts, wrap_with_mounts
from tests.support.servers import Server
from tests.support.slow_model import get_run_results, make_slow_spec

pytestmark = [pytest.mark.slow, needs_mounts]


class SmallDiskServer(Server):
    def __init__(self, disk):
        super().__init__(disk)
        self.command = (
            wrap_with_mounts(["-t", "tmpfs", "-o", "size=4m", "none", disk]) + self.command
        )
        self.disk = disk

    def find_url(self):
        self.data = Path(f"/proc/{self.process.pid}/root{self.disk}")
        return super().find_url()


def test_full_disk_fails_run_and_preserves_generations(server, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with SmallDiskServer(disk) as small_disk_server:
        run_id = small_disk_server.submit(**make_slow_spec(small_disk_server, delay_s=0.004))
        run_before_failure = small_disk_server.wait(run_id, lambda run: run["generations"])
        with pytest.raises(OSError, match="No space"):
            (small_disk_server.data / "filler").write_bytes(bytes(2**23))
        run = small_disk_server.wait(run_id)
        assert run["status"] == "failed"
        assert "disk is full" in run["error"]
        assert run["generations"][0] == run_before_failure["generations"][0]
        assert len(small_disk_server.get(f"/runs/{run_id}/posterior", t=0)["weights"]) == 40
        assert small_disk_server.get("/health") == {"workers": 1}

        (small_disk_server.data / "filler").unlink()
        small_disk_server.post(f"/runs/{run_id}/resume")
        reference_run = server.run_to_completion(**make_slow_spec(server, delay_s=0))
        assert get_run_results(
            small_disk_server, small_disk_server.wait(run_id)
        ) == get_run_results(server, reference_run)

        with pytest.raises(OSError, match="No space"):
            (small_disk_server.data / "filler").write_bytes(bytes(2**23))
        assert small_disk_server.api.post("/runs", json={"model": "g_and_k"}).status_code == 507
        assert small_disk_server.get("/runs")["total"] == 1
