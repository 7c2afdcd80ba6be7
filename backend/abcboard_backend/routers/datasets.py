"""Routes for datasets: tables and arrays, with a selection of columns to fit."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, Query, UploadFile

from abcboard_backend.dependencies import DataDirectoryDep
from abcboard_core.dataset import Dataset
from abcboard_core.limits import MAX_UPLOAD_BYTES, check_size
from abcboard_core.preview import ColumnPreview, build_column_preview, get_series_advice
from abcboard_core.readers.options import ColumnChoice, ReadOptions
from abcboard_core.readers.table import read_data
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.inputs import DatasetMetadata, drop_ignored_columns
from abcboard_frontend.figures.inputs import plot_data
from abcboard_frontend.figures.layout import Figure

router = APIRouter(tags=["data sets"])


class DataUpload(ReadOptions):
    file: UploadFile
    """CSV, TSV, .xlsx, .npy or .npz."""


class DatasetPreview(DatasetMetadata):
    preview: list[ColumnPreview]
    table: bool
    """Whether the fitted columns form a table, which point-cloud distances need."""
    series: str | None
    """Advice on the distance, if the rows appear to be a time series."""


@router.get("/datasets")
def list_datasets(data_directory: DataDirectoryDep) -> list[DatasetMetadata]:
    """List the uploaded datasets, newest first."""
    return DatasetStore(data_directory.path).list_metadata()


@router.post("/datasets")
def create_dataset(
    upload: Annotated[DataUpload, Form(media_type="multipart/form-data")],
    data_directory: DataDirectoryDep,
) -> DatasetMetadata:
    """Read and store a file. `notes` lists what was assumed or excluded."""
    check_size("The file", upload.file.size or 0, MAX_UPLOAD_BYTES)
    result = read_data(upload.file.file.read(), upload)
    ignored = [column for column in result.arrays if column not in result.dataset.arrays]
    dataset = Dataset(result.arrays, result.dataset.design)
    name = Path(upload.file.filename or "").name[:200] or "data"
    return DatasetStore(data_directory.path).add_dataset(name, dataset, ignored, result.notes)


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: str, data_directory: DataDirectoryDep) -> DatasetPreview:
    """Get a dataset with its first rows. A gallery model's name selects its example data."""
    store = DatasetStore(data_directory.path)
    metadata, arrays = store.get_metadata(dataset_id), store.load_arrays(dataset_id)
    dataset = drop_ignored_columns(metadata, arrays)
    return DatasetPreview(
        **dict(metadata),
        preview=[build_column_preview(name, array) for name, array in arrays.items()],
        table=dataset.table is not None,
        series=get_series_advice(dataset),
    )


@router.get("/datasets/{dataset_id}/figure")
def get_dataset_figure(
    dataset_id: str,
    data_directory: DataDirectoryDep,
    width: Annotated[int, Query(ge=0, le=10_000)] = 700,
) -> Figure:
    """Plot the fitted columns as series or histograms."""
    return plot_data(DatasetStore(data_directory.path).load_dataset(dataset_id), width)


@router.post("/datasets/{dataset_id}/columns")
def choose_columns(
    dataset_id: str, selection: ColumnChoice, data_directory: DataDirectoryDep
) -> DatasetMetadata:
    """Store the same data with other design and ignored columns, under a new id."""
    return DatasetStore(data_directory.path).choose_columns(
        dataset_id, selection.design, selection.ignored
    )


@router.delete("/datasets/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, data_directory: DataDirectoryDep) -> None:
    """Delete a dataset. Runs keep their own copies."""
    DatasetStore(data_directory.path).remove_resource(dataset_id)
