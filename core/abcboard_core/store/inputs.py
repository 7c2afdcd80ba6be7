"""Reads and writes the directory of one model or data set. A run holds copies of these."""

import shutil
from datetime import datetime
from pathlib import Path

import numpy as np

from abcboard_core.api_model import ApiModel
from abcboard_core.arrays import Arrays
from abcboard_core.dataset import Dataset
from abcboard_core.problem import ModelSource
from abcboard_core.script import Analysis
from abcboard_core.source_analysis import ModelSourceInfo, mentions_abcsmc
from abcboard_core.store.files import link_or_copy


class ResourceMetadata(ApiModel):
    """The metadata of a stored model or data set."""

    id: str = ""
    name: str
    created: datetime | None = None
    """None for a gallery resource."""


class ModelMetadata(ResourceMetadata, ModelSourceInfo):
    """`model.json`, beside the code in `code/`."""

    file: str
    """The entry file."""
    function: str | None = None
    """The simulator's name, where it is not simulate_batch, simulate or model."""
    version: int = 1
    """The version number among the models that were saved under this name."""
    analysis: Analysis | None = None
    """In a run's copy of a pyABC script, the analysis that it runs."""
    model_index: int = 0
    """In a run's copy of a pyABC script, which of the analysis's models this is."""

    @property
    def label(self) -> str:
        return self.name if self.version == 1 else f"{self.name} v{self.version}"


class DatasetMetadata(ResourceMetadata):
    """`dataset.json`, beside the arrays in `arrays.npz`, which are in the order of `columns`."""

    columns: list[str]
    """A table's column names, or the array names of non-tabular data."""
    rows: int = 0
    """The length of the longest column or array."""
    design: list[str] = []
    """The columns that a model may read but that are not fitted: times, doses."""
    ignored: list[str] = []
    """The columns that a run excludes."""
    notes: list[str] = []
    """The assumptions and exclusions made while parsing the file."""


def read_model_metadata(directory: Path) -> ModelMetadata:
    metadata = ModelMetadata.model_validate_json((directory / "model.json").read_bytes())
    if (
        "is_script" not in metadata.model_fields_set and not metadata.function
    ):  # written by version 0.1.0
        file = (directory / "code" / metadata.file).resolve()
        is_inside = file.is_relative_to(directory.resolve()) and file.is_file()
        metadata.is_script = is_inside and mentions_abcsmc(file.read_bytes())
    return metadata


def read_model(directory: Path) -> ModelSource:
    metadata = read_model_metadata(directory)
    return ModelSource(
        metadata.name,
        directory / "code",
        metadata.file,
        metadata.function,
        metadata.analysis,
        metadata.model_index,
    )


def write_model(
    directory: Path, metadata: ModelMetadata, code_directory: Path, *, link: bool = False
) -> None:
    """With `link`, the code is shared with `code_directory`, which must never be modified."""
    shutil.copytree(
        code_directory,
        directory / "code",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=link_or_copy if link else shutil.copy,
    )
    (directory / "model.json").write_text(metadata.model_dump_json(), encoding="utf-8")


def read_dataset_metadata(directory: Path) -> DatasetMetadata:
    return DatasetMetadata.model_validate_json((directory / "dataset.json").read_bytes())


def read_arrays(directory: Path) -> Arrays:
    """Read every column, including the ignored ones."""
    columns = read_dataset_metadata(directory).columns
    with np.load(directory / "arrays.npz", allow_pickle=False) as archive:
        return {name: archive[f"arr_{index}"] for index, name in enumerate(columns)}


def drop_ignored_columns(metadata: DatasetMetadata, arrays: Arrays) -> Dataset:
    """Build the data set that a run uses, without the columns in `metadata.ignored`."""
    retained = {name: array for name, array in arrays.items() if name not in metadata.ignored}
    return Dataset(retained, tuple(metadata.design))


def read_dataset(directory: Path) -> Dataset:
    return drop_ignored_columns(read_dataset_metadata(directory), read_arrays(directory))


def write_dataset(directory: Path, metadata: DatasetMetadata, arrays: Arrays | Path) -> None:
    """`arrays` may be the directory of a data set with the same arrays, which are then shared."""
    directory.mkdir(parents=True, exist_ok=True)
    if isinstance(arrays, Path):
        link_or_copy(arrays / "arrays.npz", directory / "arrays.npz")
    else:
        np.savez(directory / "arrays.npz", *arrays.values())
    (directory / "dataset.json").write_text(metadata.model_dump_json(), encoding="utf-8")
