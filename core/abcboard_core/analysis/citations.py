"""The publications that a methods paragraph cites."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _load_references() -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("citations.toml").read_text("utf-8"))


def format_citation(key: str) -> str:
    """Format an author-year citation, such as "Toni et al. 2009"."""
    reference = _load_references()[key]
    surnames = [author.partition(",")[0] for author in reference["author"].split(" and ")]
    authors = " and ".join(surnames) if len(surnames) <= 2 else f"{surnames[0]} et al."
    return f"{authors.removesuffix(' and others')} {reference['year']}"


def format_bibtex(key: str) -> str:
    fields = _load_references()[key]
    entry_type = "inproceedings" if "booktitle" in fields else "article"
    lines = "".join(f"  {field} = {{{value}}},\n" for field, value in fields.items())
    return f"@{entry_type}{{{key},\n{lines}}}\n"
