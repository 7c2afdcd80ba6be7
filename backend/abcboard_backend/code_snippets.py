"""Snippets that reproduce a run: a spec file, a curl command and a Python script."""

import json
import pprint
import shlex
from typing import Any

import tomli_w

from abcboard_backend.settings import API_PREFIX
from abcboard_core.api_model import ApiModel
from abcboard_core.errors import ConflictError, NotFoundError
from abcboard_core.run import Run
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.models import ModelStore

_AUTHORIZATION_OPTION = '-H "Authorization: Bearer $ABCBOARD_TOKEN"'
_CONTENT_TYPE_OPTION = "-H 'Content-Type: application/json'"


class Recipes(ApiModel):
    """Snippets that reproduce a run on this server. None contains the token."""

    toml: str
    """A spec file for `abcboard run`."""
    curl: str
    python: str


def build_code_snippets(run: Run, data_directory: DataDirectory, base_url: str) -> Recipes:
    """Build the snippets that reproduce `run` on the server at `base_url`."""
    if run.spec is None:
        raise ConflictError("An imported pyABC history has no model, so it cannot be repeated.")
    spec = run.spec.model_dump(mode="json", exclude_none=True)
    api_url = base_url.rstrip("/") + API_PREFIX
    heading = f"# Repeats run {run.id}.\n"
    if run.status == "finished" and spec["stop"].pop("max_seconds", None):
        heading += "# max_seconds is omitted, because wall time is not reproducible.\n"
        if run.stop_reason == "max_seconds" or not spec["stop"]:
            spec["stop"]["max_simulations"] = max(run.simulations, 1)

    runs_url = shlex.quote(f"{api_url}/runs")
    header_options = f"{_AUTHORIZATION_OPTION} {_CONTENT_TYPE_OPTION}"
    post_command = f"curl -sS --fail-with-body {runs_url} \\\n  {header_options}"
    if _has_stored_inputs(run.spec, data_directory):
        curl = (
            f"{post_command} \\\n  --data-binary @- <<'SPEC'\n{json.dumps(spec, indent=2)}\nSPEC\n"
        )
    else:
        # The `copy` route stores the run's own copies of its inputs again, under new ids.
        copy_url = shlex.quote(f"{api_url}/runs/{run.id}/copy")
        curl = f"curl -sS -X POST {copy_url} {_AUTHORIZATION_OPTION} |\n"
        curl += f"{post_command} --data-binary @-\n"
        input_fields = ("model", "candidates", "dataset")
        spec = {"from_run": run.id} | {key: spec[key] for key in spec if key not in input_fields}
    return Recipes(
        toml=heading + tomli_w.dumps(spec),
        curl=heading + curl,
        python=heading + _format_python_script(spec),
    )


def _has_stored_inputs(spec: ResolvedSpec, data_directory: DataDirectory) -> bool:
    try:
        for model in [candidate.model for candidate in spec.candidates or ()] or [spec.model or ""]:
            ModelStore(data_directory.path).get_metadata(model)
        if spec.dataset:
            DatasetStore(data_directory.path).get_metadata(spec.dataset)
    except NotFoundError:
        return False
    return True


def _format_python_script(spec: dict[str, Any]) -> str:
    lines = []
    for field, value in spec.items():
        prefix = f"    {field}="
        text = pprint.pformat(value, width=96 - len(prefix), sort_dicts=False)
        lines.append(prefix + text.replace("\n", "\n" + " " * len(prefix)) + ",\n")
    return f"import abcboard\n\nrun = abcboard.fit(\n{''.join(lines)})\n"
