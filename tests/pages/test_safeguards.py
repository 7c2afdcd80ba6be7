"""Browser tests of the dialogs and notices that protect secrets and stored runs."""

import pytest
from playwright.sync_api import expect

from tests.inputs.zips import zipped
from tests.support.browser import download_file, find_serious_violations, sign_in, wait_for_idle
from tests.support.exports import (
    SECRET,
    SOURCE,
    finish_small_run,
    import_run_with_marker,
    write_hidden_files,
)


@pytest.mark.extended
def test_imported_run_page_executes_model_only_after_confirmation(page, server, tmp_path):
    marker_path = tmp_path / "executed"
    page.goto(f"/runs/{import_run_with_marker(server, marker_path)}?source=fresh")
    expect(page.locator("#adjustment")).to_contain_text("adjusted", ignore_case=True)
    wait_for_idle(page)
    assert not marker_path.exists()
    page.get_by_role("button", name="Allow code execution").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Workers will execute it")
    assert find_serious_violations(page) == []
    dialog.get_by_role("button", name="Allow code execution").click()
    expect(page.get_by_role("button", name="Extend")).to_be_visible()
    expect(page.locator("#adjustment")).to_contain_text("adjusted", ignore_case=True)
    wait_for_idle(page)
    assert marker_path.exists()


def test_upload_names_omitted_files(page, server):
    page.goto("/launch")
    expect(page.locator("#launch")).not_to_have_attribute("inert", "", timeout=20_000)
    archive = zipped({"model.py": SOURCE, ".netrc": SECRET})
    upload = {"name": "lab.zip", "mimeType": "application/zip", "buffer": archive}
    page.get_by_label("Upload a model").set_input_files(upload)
    expect(page.locator("#toasts .warning")).to_contain_text(".netrc", timeout=10_000)


@pytest.mark.extended
def test_export_names_omitted_files(page, server):
    run_id = finish_small_run(server)
    write_hidden_files(server.data / "runs" / run_id / "models/0/code")
    page.goto(f"/runs/{run_id}")
    page.get_by_text("Export", exact=True).click()
    download_file(page, page.get_by_role("link", name="The whole run"))
    expect(page.locator("#toasts .warning")).to_contain_text(
        "'models/0/code/.env', 'models/0/code/.ssh'"
    )


def test_sign_out_invalidates_cookie(browser, server):
    page = sign_in(browser, server.url, server.token)
    cookies = page.context.cookies()
    page.goto("/")
    page.get_by_role("button", name="Sign out").click(timeout=10_000)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.context.add_cookies(cookies)
    assert page.context.request.get("/api/v1/runs").status == 401
    page.context.close()


@pytest.mark.extended
def test_bulk_delete_names_runs_that_filter_hides(page, server):
    wren_id, tern_id = (finish_small_run(server, name=f"Bulk {name}") for name in ("wren", "tern"))
    page.goto("/?q=bulk")
    page.get_by_label("Select all runs on this page").check()
    page.get_by_role("searchbox").fill("bulk wren")
    expect(page.locator("#selection output")).to_have_text(
        "2 selected, 1 not shown", timeout=10_000
    )
    page.locator("#selection").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(
        [f"Bulk tern {tern_id} (not shown by the current filter or page)", f"Bulk wren {wren_id}"]
    )
    assert find_serious_violations(page) == []


@pytest.mark.extended
def test_edit_dialog_keeps_concurrent_changes(page, server):
    path = f"/runs/{finish_small_run(server)}"
    page.goto(path)
    dialog = page.get_by_role("dialog")
    save_button = dialog.get_by_role("button", name="Save")
    page.get_by_role("button", name="Edit").click()
    dialog.get_by_label("Name", exact=True).fill("Renamed")
    dialog.get_by_label("Tags, with commas").fill("local")
    server.api.patch(path, json={"notes": "Remote notes", "tags": ["remote, too"]})
    save_button.click()
    expect(dialog).to_be_hidden()
    run = server.get(path)
    assert (run["name"], run["notes"]) == ("Renamed", "Remote notes")
    assert run["tags"] == ["remote, too", "local"]

    page.get_by_role("button", name="Edit").click()
    dialog.get_by_role("textbox", name="Notes").fill("Local notes")
    server.api.patch(path, json={"notes": "Newer remote notes"})
    save_button.click()
    expect(dialog.get_by_role("alert")).to_contain_text("Newer remote notes")
    assert server.get(path)["notes"] == "Newer remote notes"
    save_button.click()
    expect(dialog).to_be_hidden()
    assert (server.get(path)["notes"], server.get(path)["tags"]) == ("Local notes", run["tags"])
