import time

import pytest

from tests.support.cluster import Cluster
from tests.support.load import measure_resources, run_load_test
from tests.support.servers import wait_until


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_load_of_200_runs_finishes_without_resource_leaks(tmp_path):
    with Cluster(tmp_path, workers=3, cores=1) as cluster:
        server = cluster.server

        def measure_idle_resources():
            server.reset_connections()
            # Wait for the prewarmed processes.
            wait_until(
                lambda: all(len(worker.get_descendants(3)) == 2 for worker in cluster.workers)
            )
            time.sleep(5)
            return measure_resources(cluster.parts)

        run_load_test(server, run_count=10, stream_count=2)  # triggers lazy imports
        memory_mb, file_count, process_count = measure_idle_resources()
        runs, _ = run_load_test(server)
        assert [(run["status"], run["starts"]) for run in runs] == [("finished", 1)] * 200
        final_memory_mb, final_file_count, final_process_count = final_usage = (
            measure_idle_resources()
        )
        print(
            "Megabytes, files and processes:", (memory_mb, file_count, process_count), final_usage
        )
        assert len({run["worker"] for run in runs}) == 3
        assert final_memory_mb < 1.05 * memory_mb
        assert final_file_count <= file_count + 3  # A probe or heartbeat may be in progress.
        assert final_process_count == process_count
