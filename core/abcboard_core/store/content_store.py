"""The base class of the model and data set stores."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from abcboard_core.errors import NotFoundError
from abcboard_core.store.data_directory import resolve_resource_path
from abcboard_core.store.files import remove_directory
from abcboard_core.store.inputs import ResourceMetadata

MetadataT = TypeVar("MetadataT", bound=ResourceMetadata)


@dataclass(frozen=True)
class ContentAddressedStore(Generic[MetadataT]):
    """Immutable directories, each named by the digest of its content."""

    root: Path
    """The data directory."""

    directory_name: ClassVar[str]
    resource_name: ClassVar[str]
    _add_lock: ClassVar[threading.Lock] = threading.Lock()

    @property
    def path(self) -> Path:
        return self.root / self.directory_name

    def get_metadata(self, id: str) -> MetadataT:
        raise NotImplementedError

    def get_directory(self, id: str) -> Path:
        return resolve_resource_path(self.path, id, self.resource_name)

    def remove_resource(self, id: str) -> None:
        remove_directory(self.get_directory(id))

    def list_metadata(self) -> list[MetadataT]:
        """List the uploaded resources, newest first, skipping corrupt ones."""
        resources = []
        for directory in self.path.glob("[!.]*"):
            with suppress(NotFoundError, OSError, ValueError):
                resources.append(self.get_metadata(directory.name))
        return sorted(resources, key=lambda metadata: str(metadata.created), reverse=True)
