"""Helpers that operate the launch form."""

from playwright.sync_api import expect


def visit(page, query=""):
    page.goto(f"/launch{query}")
    expect(page.locator("#launch")).not_to_have_attribute("inert", "")


def upload(page, label, name, content):
    content = content.encode() if isinstance(content, str) else content
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label(label).set_input_files(file)


def set_prior(page, name, kind, **values):
    row = page.get_by_role("group", name=f"Prior of {name}", exact=True)
    row.get_by_role("combobox").select_option(kind)
    for field, value in values.items():
        row.locator(f"[data-key={field}]").fill(str(value))
    return row


def set_sampling(page, **values):
    for field, value in values.items():
        page.locator(f"#sampling [data-key={field}]").fill(str(value))
