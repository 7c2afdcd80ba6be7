"""Stores uploaded data sets, and looks up uploaded and gallery data sets by id."""

from collections.abc import Sequence
from datetime import UTC, datetime

from abcboard_core.dataset import ColumnArrays, Dataset
from abcboard_core.gallery import load_gallery
from abcboard_core.store.content_digest import compute_digest, compute_values_digest
from abcboard_core.store.content_store import ContentAddressedStore
from abcboard_core.store.files import create_directory_atomically
from abcboard_core.store.inputs import (
    DatasetMetadata,
    drop_ignored_columns,
    read_arrays,
    read_dataset_metadata,
    write_dataset,
)


class DatasetStore(ContentAddressedStore[DatasetMetadata]):
    """An id hashes the values and the columns' roles, so it always identifies the same fit."""

    directory_name = "datasets"
    resource_name = "data set"

    def get_metadata(self, id: str) -> DatasetMetadata:
        if id in load_gallery():
            return _build_metadata(f"{id} example", load_gallery()[id].load_dataset()).model_copy(
                update={"id": id}
            )
        return read_dataset_metadata(self.get_directory(id))

    def load_arrays(self, id: str) -> ColumnArrays:
        """Return every column, including the ignored ones."""
        return (
            load_gallery()[id].load_dataset().arrays
            if id in load_gallery()
            else read_arrays(self.get_directory(id))
        )

    def load_dataset(self, id: str) -> Dataset:
        return drop_ignored_columns(self.get_metadata(id), self.load_arrays(id))

    def add_dataset(
        self, name: str, data: Dataset, ignored: Sequence[str] = (), notes: Sequence[str] = ()
    ) -> DatasetMetadata:
        metadata = _build_metadata(name, data, ignored, notes)
        id = compute_digest(
            [metadata.model_dump_json().encode(), compute_values_digest(data.arrays).encode()]
        )
        with self._add_lock:
            if not (self.path / id).exists():
                metadata.id, metadata.created = id, datetime.now(UTC)
                with create_directory_atomically(self.path / id) as directory:
                    write_dataset(directory, metadata, data.arrays)
        return self.get_metadata(id)

    def choose_columns(
        self, id: str, design: Sequence[str], ignored: Sequence[str]
    ) -> DatasetMetadata:
        """Store the same values with other `design` and `ignored` columns."""
        metadata = self.get_metadata(id)
        if (set(design), set(ignored)) == (set(metadata.design), set(metadata.ignored)):
            return metadata
        return self.add_dataset(
            metadata.name, Dataset(self.load_arrays(id), tuple(design)), ignored, metadata.notes
        )


def _build_metadata(
    name: str, data: Dataset, ignored: Sequence[str] = (), notes: Sequence[str] = ()
) -> DatasetMetadata:
    dataset = Dataset.from_columns(data.arrays, data.design, ignored)
    dataset.validate_values()
    return DatasetMetadata(
        name=name,
        columns=list(data.arrays),
        rows=max(len(array) for array in data.arrays.values()),
        design=list(dataset.design),
        ignored=[column for column in data.arrays if column not in dataset.arrays],
        notes=list(notes),
    )
