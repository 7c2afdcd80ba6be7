"""Browser tests of the run list and the workers page."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_serious_violations, get_slot, get_traces

MINIMAL_SPEC = {"population_size": 20, "stop": {"max_generations": 1}}


def test_run_list_filters_sorts_tags_compares_and_deletes_runs(page, server):
    page.goto("/?q=finch")
    run_ids = [
        server.run_to_completion(name=f"Finch {letter}", **MINIMAL_SPEC)["id"] for letter in "BCA"
    ]
    names = page.locator("tbody th > a")
    expect(names).to_have_text(["Finch A", "Finch C", "Finch B"])  # Polled, newest first.
    page.get_by_role("button", name="Name", exact=True).click()
    expect(names).to_have_text(["Finch A", "Finch B", "Finch C"])

    page.get_by_label("Actions for Finch C").click()
    page.get_by_role("button", name="Rename, tag or add notes").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Tags, with commas").fill("beak, Galápagos")
    dialog.get_by_role("textbox", name="Notes").fill("After the drought")
    assert find_serious_violations(page) == []
    dialog.get_by_role("button", name="Save").click()
    page.get_by_role("combobox", name="Tag").select_option("Galápagos")
    expect(names).to_have_text(["Finch C"])
    page.get_by_role("combobox", name="Tag").select_option("")
    page.get_by_role("searchbox").fill("drought finch")
    expect(names).to_have_text(["Finch C"])
    page.get_by_role("combobox", name="Status").select_option("failed")
    expect(page.get_by_text("No run matches.")).to_be_visible()

    page.goto("/?q=finch&sort=name&order=asc&limit=2")
    page.get_by_label("Select Finch B").check()
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Select Finch C").check()
    compare_link = page.get_by_role("link", name="Compare")
    expect(compare_link).to_have_attribute(
        "href", re.compile(f"/compare\\?runs={run_ids[0]}%2C{run_ids[1]}$")
    )

    page.locator("#selection").get_by_role("button", name="Delete").click()
    expect(dialog).to_contain_text("2 runs")
    dialog.get_by_role("button", name="Close").click()
    assert server.get("/runs", q="finch")["total"] == 3
    page.locator("#selection").get_by_role("button", name="Delete").click()
    dialog.get_by_role("button", name="Delete").click()
    expect(compare_link).to_be_hidden()
    assert [run["id"] for run in server.get("/runs", q="finch")["runs"]] == [run_ids[2]]


@pytest.mark.extended
@pytest.mark.parametrize("route", ["history", pytest.param("export", marks=pytest.mark.slow)])
def test_import_of_downloaded_run_opens_its_page(page, server, run, route):
    page.goto("/")
    import_input = page.get_by_label("Import a history")
    import_input.set_input_files(
        {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Hello"}
    )
    expect(page.locator("#import-results .error")).to_be_visible()
    content = server.api.get(f"/runs/{run['id']}/{route}").content
    import_input.set_input_files({"name": "old", "mimeType": "text/plain", "buffer": content})
    expect(page).to_have_url(re.compile("/runs/"))
    assert run["id"] not in page.url
    expect(get_slot(page, "summary")).to_contain_text("p1")
    assert get_traces(page, "epsilon")[0]["y"] == [g["epsilon"] for g in run["generations"]]
    # A pyABC history holds no model to run again.
    allow_button = page.get_by_role("button", name="Allow code execution")
    expect(allow_button).to_have_count(int(route == "export"))


@pytest.mark.slow
def test_corrupt_run_shows_error_and_can_be_deleted(page, server):
    run_id = server.run_to_completion(name="Corrupt-state", **MINIMAL_SPEC)["id"]
    (server.data / "runs" / run_id / "state.json").write_text("{")
    page.goto("/?q=corrupt-state")
    expect(page.locator("tbody .badge")).to_have_text("damaged")
    page.get_by_role("link", name="Corrupt-state").click()
    expect(page.locator("main .notice.error").first).to_contain_text("state.json cannot be read")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page).to_have_url("/")
    assert not (server.data / "runs" / run_id).exists()


@pytest.mark.extended
def test_workers_page_updates_when_queue_changes(page, server, submit_blocking_run):
    page.goto("/workers")
    expect(page.get_by_text("No run is waiting.")).to_be_visible()
    first_id, *_, last_id = map(submit_blocking_run, [*"ABCDEF", "Last"])
    worker_table, queue = page.get_by_role("table").first, page.locator("#workers section").last
    expect(worker_table.get_by_role("link")).to_have_count(6, timeout=30_000)
    expect(queue.get_by_role("link")).to_have_text(["Last"])
    assert find_serious_violations(page) == []

    page.goto(f"/runs/{last_id}")
    expect(page.get_by_text("Number 1 in the queue")).to_be_visible()
    page.get_by_role("link", name="See the workers").click()
    server.post(f"/runs/{first_id}/cancel")
    expect(worker_table.get_by_role("link", name="Last")).to_be_visible()
    expect(page.get_by_text("No run is waiting.")).to_be_visible()


@pytest.mark.extended
def test_example_button_handles_click_when_script_loads_slowly(page):
    page.route("**/home.js", lambda route: (page.wait_for_timeout(1000), route.continue_()))
    page.route("**/api/v1/comparisons", lambda route: route.fulfill(status=409, json={}))
    page.goto("/", wait_until="commit")
    with page.expect_request("**/api/v1/comparisons", timeout=20_000) as request_info:
        page.get_by_role("button", name="Run the example comparison").click()
    assert request_info.value.method == "POST"


def test_selection_survives_reload_and_deletion_tolerates_deleted_runs(page, server):
    run_ids = [server.submit(name=f"wren {number}", **MINIMAL_SPEC) for number in (7, 17, 27)]
    assert [run["id"] for run in server.get("/runs", q="wren 7")["runs"]] == run_ids[:1]
    assert server.get("/runs", q=f"wren {run_ids[0][5:]}")["total"] == 0
    assert server.get("/runs", q=run_ids[1])["total"] == 1

    page.goto("/?q=wren&sort=created&order=asc&limit=1&offset=1")
    page.get_by_label("Select wren 17").check()
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Select wren 27").check()
    page.reload()
    expect(page.get_by_label("Select wren 27")).to_be_checked()
    page.locator("#selection").get_by_role("button", name="Delete").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("2 runs")
    server.api.delete(f"/runs/{run_ids[1]}")  # as from a second tab
    dialog.get_by_role("button", name="Delete").click()
    expect(dialog).to_be_hidden()
    expect(page.locator("tbody th > a")).to_have_text(["wren 7"])
    expect(page.locator("#selection")).to_be_hidden()


@pytest.mark.extended
def test_import_gives_a_result_for_each_file_and_keeps_start_time(page, server, run):
    history = server.api.get(f"/runs/{run['id']}/history").content
    files = {"before.db": history, "notes.txt": b"Hello", "after.db": history}
    page.goto("/")
    page.get_by_label("Import a history").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )
    expected = ["before.db: Imported", re.compile("^notes.txt was not"), "after.db: Imported"]
    expect(page.locator("#import-results p")).to_have_text(expected)
    assert find_serious_violations(page) == []
    imported_id = page.locator("#import-results a").last.get_attribute("href").rpartition("/")[2]
    start_time = datetime.fromisoformat(server.get(f"/runs/{imported_id}")["created"])
    last_write_time = (server.data / "runs" / run["id"] / "history.db").stat().st_mtime
    assert datetime.fromisoformat(run["created"]) <= start_time
    assert start_time.timestamp() <= last_write_time
