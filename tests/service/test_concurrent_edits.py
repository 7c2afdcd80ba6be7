"""PATCH /runs/{id} with the values that the edit started from."""


def test_stale_notes_conflict_and_change_nothing(server_without_worker):
    path = f"/runs/{server_without_worker.submit(name='old')}"
    server_without_worker.api.patch(path, json={"notes": "first"})
    edit = {"name": "new", "notes": "second", "original": {"name": "old", "notes": ""}}
    response = server_without_worker.api.patch(path, json=edit)
    assert response.status_code == 409
    assert response.json()["detail"].endswith("first")
    assert [server_without_worker.get(path)[field] for field in ("name", "notes")] == [
        "old",
        "first",
    ]


def test_concurrent_tag_changes_are_merged(server_without_worker):
    path = f"/runs/{server_without_worker.submit()}"
    original = {"tags": ["a", "b", "c"]}
    for edit in (
        original,
        {"tags": ["b", "c", "x"]},
        {"tags": ["a", "c", "y"], "original": original},
    ):
        server_without_worker.api.patch(path, json=edit)
    assert server_without_worker.get(path)["tags"] == ["c", "x", "y"]
