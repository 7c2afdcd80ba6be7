"""Routes for models: Python files, commands and PEtab problems. The server never executes them."""

import tempfile
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response, UploadFile
from pydantic import Field

from abcboard_backend.dependencies import DataDirectoryDep, JobServiceDep
from abcboard_backend.omissions import warn_of_omitted_files
from abcboard_backend.scripts import capture_model
from abcboard_core.command_file import CommandSettings, parse_command_settings
from abcboard_core.errors import InputError, NotFoundError
from abcboard_core.limits import MAX_UPLOAD_BYTES, check_size
from abcboard_core.readers.model_archive import collect_model, unpack_model
from abcboard_core.script import ScriptCapture
from abcboard_core.spec.base import SpecModel
from abcboard_core.store.inputs import ModelMetadata
from abcboard_core.store.models import ModelStore, list_code_files, list_hidden_files

router = APIRouter(tags=["models"])


class NewModel(SpecModel):
    name: str = Field(min_length=1, max_length=200)
    """Reusing a name creates the next version of that model."""
    source: str
    """The text of the Python file or Jupyter notebook."""
    entry: str | None = Field(None, max_length=200)
    """The simulator's name, unless it is simulate_batch, simulate or model."""
    base: str | None = Field(None, max_length=200)
    """The id of a model whose entry file this replaces, keeping its other files."""


class UploadedModel(ModelMetadata):
    omitted_files: list[str]
    """The hidden files and directories that were not stored."""


class ModelCode(ModelMetadata):
    source: str
    """The text of the entry file."""
    files: list[str]


def parse_command(
    command: Annotated[str, Form(description="Runs the simulator, as in Rscript model.R")] = "",
    persistent: Annotated[bool, Form(description="One process answers many simulations")] = False,
    build: Annotated[str, Form(description="Runs once before the simulations")] = "",
    output: Annotated[str, Form(description="The file that a simulation writes")] = "",
) -> CommandSettings | None:
    given = {"command": command, "persistent": persistent, "build": build, "output": output}
    fields: dict[str, object] = {name: value for name, value in given.items() if value}
    return parse_command_settings(fields) if fields else None


CommandDep = Annotated[CommandSettings | None, Depends(parse_command)]
EntryField = Annotated[
    str, Form(max_length=500, description="main.py, main.py:function or problem.yaml")
]
NameField = Annotated[str, Form(max_length=200, description="By default the file name")]


@router.get("/models")
def list_models(data_directory: DataDirectoryDep) -> list[ModelMetadata]:
    """List all versions of the uploaded models, newest first."""
    return ModelStore(data_directory.path).list_metadata()


@router.post("/models")
def create_model(
    model: NewModel, data_directory: DataDirectoryDep, response: Response
) -> UploadedModel:
    """Store a model file. Identical models have the same id."""
    store = ModelStore(data_directory.path)
    try:
        base = store.get_source(model.base) if model.base else None
    except NotFoundError as error:
        raise InputError(str(error), field="base") from None
    metadata = store.add_file(model.name, model.source, model.entry or None, base)
    omitted_files = list_hidden_files(base) if base else []
    warn_of_omitted_files(response, omitted_files)
    return UploadedModel(**dict(metadata), omitted_files=omitted_files)


@router.post("/models/archive")
def create_model_from_archive(
    file: UploadFile,
    data_directory: DataDirectoryDep,
    response: Response,
    command: CommandDep,
    entry: EntryField = "",
    name: NameField = "",
) -> UploadedModel:
    """Store a zipped directory, for a model with its own modules, programs or data files.

    Hidden files and directories are omitted.
    """
    check_size("The archive", file.size or 0, MAX_UPLOAD_BYTES)
    name = name or Path(file.filename or "").stem[:200] or "model"
    with tempfile.TemporaryDirectory() as directory:
        model, omitted_files = unpack_model(file.file, Path(directory), name, entry, command)
        metadata = ModelStore(data_directory.path).add_directory(model)
    warn_of_omitted_files(response, omitted_files)
    return UploadedModel(**dict(metadata), omitted_files=omitted_files)


@router.post("/models/files")
def create_model_from_files(
    files: list[UploadFile],
    data_directory: DataDirectoryDep,
    response: Response,
    command: CommandDep,
    entry: EntryField = "",
    name: NameField = "",
) -> UploadedModel:
    """Store the files of one directory, such as a PEtab problem or a simulator in R."""
    check_size("The upload", sum(file.size or 0 for file in files), MAX_UPLOAD_BYTES)
    named_files = [(file.filename or "", file.file) for file in files]
    with tempfile.TemporaryDirectory() as directory:
        model, omitted_files = collect_model(named_files, Path(directory), name, entry, command)
        named_file = named_files[0][0] if model.file.endswith(".toml") else model.file
        model = replace(model, name=name or Path(named_file).stem)
        metadata = ModelStore(data_directory.path).add_directory(model)
    warn_of_omitted_files(response, omitted_files)
    return UploadedModel(**dict(metadata), omitted_files=omitted_files)


@router.get("/models/{model_id}")
def get_model(model_id: str, data_directory: DataDirectoryDep) -> ModelCode:
    """Get an uploaded or gallery model, with its source."""
    store = ModelStore(data_directory.path)
    model = store.get_source(model_id)
    source = decode_source((model.directory / model.file).read_bytes())
    return ModelCode(
        **dict(store.get_metadata(model_id)), source=source, files=list_code_files(model.directory)
    )


@router.get("/models/{model_id}/analyses")
async def list_analyses(
    model_id: str, data_directory: DataDirectoryDep, job_service: JobServiceDep
) -> ScriptCapture:
    """List the analyses of a pyABC script. A worker executes the script once to capture them."""
    return await capture_model(model_id, data_directory, job_service)


@router.delete("/models/{model_id}", status_code=204)
def delete_model(model_id: str, data_directory: DataDirectoryDep) -> None:
    """Delete one version of a model. Runs keep their own copies."""
    ModelStore(data_directory.path).remove_resource(model_id)
