"""The client, and module-level functions that use a shared instance."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self, Unpack
from urllib.parse import quote

from abcboard import specs
from abcboard.comparisons import Comparison, load_comparison, post_comparison
from abcboard.launching import launch_and_wait
from abcboard.runs import Run, post_run
from abcboard.specs import ComparisonFields, RunFields, Spec
from abcboard_core.errors import InputError

_PAGE_SIZE = 1000


class Client:
    """A client of the server at `url` or ABCBOARD_URL, or else of the local data directory.

    If no server is running on that directory, a temporary one is started. It stops when its last
    client closes.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
    ) -> None:
        from abcboard.connection import Connection

        self.connection = Connection(url, token, None if data is None else Path(data))
        """Gives access to any other route: `client.connection.get("/workers")`."""

    def close(self) -> None:
        """Close the connection. Exiting the `with` block or the interpreter also closes it."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, spec: "Spec | None" = None, **fields: Unpack[RunFields]) -> Run:
        """Queue a run and return immediately."""
        return post_run(
            self.connection, self._build_request_body(spec, fields, is_comparison=False)
        )

    def fit(
        self, spec: "Spec | None" = None, *, progress: bool = True, **fields: Unpack[RunFields]
    ) -> Run:
        """Queue a run and wait until it has finished. An interrupt cancels it."""
        body = self._build_request_body(spec, fields, is_comparison=False)
        return launch_and_wait(lambda: post_run(self.connection, body), progress)

    def submit_comparison(
        self, spec: "Spec | None" = None, **fields: Unpack[ComparisonFields]
    ) -> Comparison:
        """Queue a run for each data set, distance and replicate, and return immediately."""
        return post_comparison(
            self.connection, self._build_request_body(spec, fields, is_comparison=True)
        )

    def compare(
        self,
        spec: "Spec | None" = None,
        *,
        progress: bool = True,
        **fields: Unpack[ComparisonFields],
    ) -> Comparison:
        """Queue a comparison and wait until it has finished. An interrupt cancels it."""
        body = self._build_request_body(spec, fields, is_comparison=True)
        return launch_and_wait(lambda: post_comparison(self.connection, body), progress)

    def get(self, run_id: str) -> Run:
        return Run(self.connection, self.connection.get(f"/runs/{_quote_id(run_id)}"))

    def comparison(self, comparison_id: str) -> Comparison:
        record = self.connection.get(f"/comparisons/{_quote_id(comparison_id)}")
        return load_comparison(self.connection, record)

    def runs(
        self,
        search: str = "",
        *,
        status: str | None = None,
        tag: str | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """List runs, newest first. `search` matches words in the name, notes, model or distance."""
        runs_by_id: dict[str, Run] = {}
        query = {"q": search, "status": status, "tag": tag}
        offset, total = 0, 1
        while offset < total:
            page_size = min(_PAGE_SIZE, limit - offset) if limit is not None else _PAGE_SIZE
            page = self.connection.get("/runs", **query, offset=offset, limit=page_size)
            runs_by_id |= {run["id"]: Run(self.connection, run) for run in page["runs"]}
            offset, total = offset + page_size, min(page["total"], limit or page["total"])
        return list(runs_by_id.values())

    def import_file(self, path: str | os.PathLike[str]) -> list[Run]:
        """Import an exported run, or every run of a pyABC history."""
        path = Path(path).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        with path.open("rb") as file:
            imported = self.connection.post("/imports", files={"file": (path.name, file)})
        return [self.get(run_id) for run_id in imported["runs"]]

    def _build_request_body(
        self, spec: "Spec | None", fields: Mapping[str, Any], is_comparison: bool
    ) -> dict[str, Any]:
        return specs.upload_inputs(specs.merge_spec(spec, fields), self.connection, is_comparison)


def _quote_id(resource_id: str) -> str:
    if not resource_id.strip(". ") or "/" in resource_id:
        raise InputError(f"{resource_id!r} is not an id. `abcboard list` shows the run ids.")
    return quote(resource_id.strip(), safe="")


@cache
def _create_cached_client(*_cache_key: object) -> Client:
    return Client()


def _get_shared_client() -> Client:
    """Return the cached client of this process and these ABCBOARD_* environment variables."""
    settings = (item for item in os.environ.items() if item[0].startswith("ABCBOARD_"))
    return _create_cached_client(os.getpid(), *sorted(settings))


def fit(spec: "Spec | None" = None, *, progress: bool = True, **fields: Unpack[RunFields]) -> Run:
    """Fit a model and return the finished run. See `Client.fit`."""
    return _get_shared_client().fit(spec, progress=progress, **fields)


def compare(
    spec: "Spec | None" = None, *, progress: bool = True, **fields: Unpack[ComparisonFields]
) -> Comparison:
    """Fit a model with several distances, data sets or seeds. See `Client.compare`."""
    return _get_shared_client().compare(spec, progress=progress, **fields)


def get(run_id: str) -> Run:
    """Return an existing run, regardless of the interface that launched it."""
    return _get_shared_client().get(run_id)
