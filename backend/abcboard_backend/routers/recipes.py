"""The route for the snippets that reproduce a run."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request

from abcboard_backend.code_snippets import Recipes, build_code_snippets
from abcboard_backend.dependencies import DataDirectoryDep, RunDirectoryDep, SettingsDep

router = APIRouter(tags=["runs"])


def _build_snippets(
    request: Request,
    run_directory: RunDirectoryDep,
    data_directory: DataDirectoryDep,
    settings: SettingsDep,
) -> Recipes:
    return build_code_snippets(
        run_directory.read_run(), data_directory, settings.public_url or str(request.base_url)
    )


SnippetsDep = Annotated[Recipes, Depends(_build_snippets)]


@router.get("/runs/{run_id}/recipes")
def get_recipes(snippets: SnippetsDep) -> Recipes:
    """Get a spec file, a curl command and a Python script that each reproduce the run."""
    return snippets
