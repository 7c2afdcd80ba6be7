"""Routes to import and export pyABC histories and run archives."""

from fastapi import APIRouter, Response, UploadFile

from abcboard_backend.dependencies import DataDirectoryDep, RunDirectoryDep
from abcboard_backend.downloads import get_download_route_options, make_download_response
from abcboard_backend.omissions import warn_of_omitted_files
from abcboard_core.api_model import ApiModel
from abcboard_core.transfer.imports import import_file
from abcboard_core.transfer.run_zip import write_zip

router = APIRouter(tags=["import and export"])


class Imported(ApiModel):
    runs: list[str]
    """The ids of the new runs, in the file's order."""
    omitted_files: list[str]
    """The hidden files and directories that the export or the import omitted."""


@router.post("/imports")
def import_runs(file: UploadFile, data_directory: DataDirectoryDep, response: Response) -> Imported:
    """Import every run of a pyABC history, or a run that was exported as a zip.

    An imported model's code does not execute until `POST /runs/{id}/allow-execution`.
    """
    run_ids = import_file(data_directory, file.file, file.filename or "history")
    omitted_files = [
        path
        for run_id in run_ids
        for path in data_directory.get_run_directory(run_id).read_record().omitted_files
    ]
    warn_of_omitted_files(response, omitted_files)
    return Imported(runs=run_ids, omitted_files=omitted_files)


@router.get("/runs/{run_id}/export", **get_download_route_options("application/zip"))
def export_run(run_directory: RunDirectoryDep) -> Response:
    """Export the run's spec, model, data, history and log. An imported copy can be extended.

    Hidden files are omitted, and named in the `Abcboard-Warning` header and in `record.json`.
    """
    omitted_files: list[str] = []
    response = make_download_response(
        lambda path: omitted_files.extend(write_zip(run_directory, path)),
        f"{run_directory.id}.zip",
        "application/zip",
    )
    warn_of_omitted_files(response, omitted_files)
    return response
