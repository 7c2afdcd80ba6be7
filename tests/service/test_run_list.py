import pytest

from tests.support.servers import Server


@pytest.fixture(scope="module")
def populated_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("list") / "data", "--no-worker") as server:
        run_ids = [
            server.submit(name="beta", distance={"kind": "euclidean"}),
            server.submit(name="Gamma", distance={"kind": "wasserstein"}),
            server.submit(name="alpha <script>", model="g_and_k", distance={"kind": "wasserstein"}),
        ]
        edit = {"tags": ["paper", " paper", "=1+1"], "notes": "Größe too wide"}
        assert server.api.patch(f"/runs/{run_ids[0]}", json=edit).json()["tags"] == [
            "paper",
            "=1+1",
        ]
        server.post(f"/runs/{run_ids[1]}/cancel")
        yield server


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({}, ["alpha <script>", "Gamma", "beta"]),
        ({"sort": "name", "order": "asc"}, ["alpha <script>", "beta", "Gamma"]),
        ({"offset": 1, "limit": 1}, ["Gamma"]),
        ({"q": "WIDE grösse"}, ["beta"]),
        ({"q": "wasserstein bivariate"}, ["Gamma"]),
        ({"tag": "=1+1"}, ["beta"]),
        ({"status": "cancelled"}, ["Gamma"]),
        ({"model": "g_and_k"}, ["alpha <script>"]),
        ({"distance": "wasserstein", "status": "queued"}, ["alpha <script>"]),
        ({"comparison": "none"}, []),
    ],
)
def test_run_list_applies_search_filters_sorting_and_pagination(populated_server, query, names):
    assert [run["name"] for run in populated_server.get("/runs", **query)["runs"]] == names


def test_run_list_page_reports_totals_and_filter_values(populated_server):
    page = populated_server.get("/runs", distance="wasserstein", limit=1)
    assert (page["total"], page["stored"], page["tags"]) == (2, 3, ["=1+1", "paper"])
    assert page["distances"] == ["euclidean", "wasserstein"]


def test_edit_changes_only_given_fields(server_without_worker):
    run_id = server_without_worker.submit(name="old")
    server_without_worker.api.patch(f"/runs/{run_id}", json={"notes": "kept", "tags": ["a"]})
    run = server_without_worker.api.patch(
        f"/runs/{run_id}", json={"name": "new", "tags": []}
    ).json()
    assert (run["name"], run["notes"], run["tags"]) == ("new", "kept", [])
    assert (
        server_without_worker.api.patch(f"/runs/{run_id}", json={"name": " "})
        .json()["detail"]
        .startswith("name:")
    )
