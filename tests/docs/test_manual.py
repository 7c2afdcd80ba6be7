"""Execute the code blocks of the README and each page under docs/, in order.

Blocks of `sh` and `python` are run, unless they are marked `norun`. One marked `file=NAME` is saved
under that name. A page's Python blocks share a namespace, and its shell blocks their variables.
"""

import json
import re
import shutil
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.user import ROOT, execute

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their examples take long, and use only features that have tests of their own.
SLOW_PAGES = {"clusters", "commands", "from-pyabc", "neural", "petab", "results"}
PARSERS = {"toml": tomllib.loads, "json": json.loads}
# A test must connect only to its own server, and install nothing.
EXTERNAL_ACCESS_PATTERN = re.compile(
    r"\b(https?|rediss?)://|(^|[;&|(]) *(ssh|docker|make|pip|uv|git|abcboard +(serve|worker))\b",
    re.MULTILINE,
)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def iterate_code_blocks(page):
    """Yield the location, language, marks and text of each fenced block."""
    for token in parse_tokens(page):
        if token.type == "fence":
            language, *marks = token.info.split() or [""]
            yield f"{page.stem}_line_{token.map[0] + 1}", language, marks, token.content


def get_anchors(page):
    """Return the anchors that GitHub generates for the headings."""
    tokens = parse_tokens(page)
    headings = (
        tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"
    )
    return {
        re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-") for heading in headings
    }


@pytest.mark.extended
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES)) for page in PAGES],
    ids=lambda page: page.stem,
)
def test_page_code_blocks_execute(page, connected, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = tmp_path / "variables.sh"
    variables.touch()
    namespace = {"__name__": "__main__"}
    for location, language, marks, text in iterate_code_blocks(page):
        PARSERS.get(language, str)(text)
        if files := [mark.removeprefix("file=") for mark in marks if mark.startswith("file=")]:
            Path(files[0]).parent.mkdir(parents=True, exist_ok=True)
            Path(files[0]).write_text(text)
        elif language in ("sh", "python") and "norun" not in marks:
            assert not EXTERNAL_ACCESS_PATTERN.search(text), (
                f"Mark the block at {location} with norun."
            )
            script = tmp_path / f"{location}.{language}"
            script.write_text(text)
            if language == "python":
                exec(compile(text, script, "exec"), namespace)
            else:
                steps = 'set -a; source "$1"; source "$0"; (export -p; declare -f) > "$1"'
                execute("bash", "-euo", "pipefail", "-c", steps, script, variables)


@parametrize_pages
def test_page_links_resolve(page):
    for token in (child for block in parse_tokens(page) for child in block.children or ()):
        link = urlsplit(token.attrGet("href") or token.attrGet("src") or "")
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists()
            assert not link.fragment or link.fragment in get_anchors(target)


def test_api_reference_lists_every_route(server):
    page = (ROOT / "docs" / "api.md").read_text()
    documented_routes = {
        (method, re.sub(r"\{\w+\}", "{}", path))
        for methods, path in re.findall(r"`((?:[A-Z]+,? )+)(/[^`?]*)", page)
        for method in re.findall(r"\w+", methods.lower())
    }
    served_routes = {
        (method, re.sub(r"\{\w+\}", "{}", path.removeprefix("/api/v1")))
        for path, methods in server.api.get(f"{server.url}/openapi.json").json()["paths"].items()
        for method in methods
    }
    assert documented_routes == served_routes


def test_readme_files_equal_the_influenza_example():
    blocks = iterate_code_blocks(ROOT / "README.md")
    files = {marks[0].removeprefix("file="): text for _, _, marks, text in blocks if marks}
    paths = [path for path in (ROOT / "examples" / "influenza").iterdir() if path.is_file()]
    assert {path.name: files[path.name] for path in paths} == {
        path.name: path.read_text() for path in paths
    }
    assert len(paths) == 3
