import pytest

from tests.support.dask_cluster import DaskCluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster"), [3, 3]) as running:
        running.server = running.start_server("--cores", 1)
        yield running
