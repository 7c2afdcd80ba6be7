"""Stores uploaded models, and looks up uploaded and gallery models by id."""

import io
import shutil
import tempfile
import tokenize
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from abcboard_core.errors import InputError
from abcboard_core.gallery import load_gallery
from abcboard_core.hidden_files import find_hidden_paths, remove_hidden_paths
from abcboard_core.limits import MAX_SOURCE_BYTES, MEGABYTE
from abcboard_core.notebook import convert_notebook, is_notebook
from abcboard_core.petab_files import PETAB_SUFFIXES
from abcboard_core.problem import ModelSource
from abcboard_core.source_analysis import ModelSourceInfo, analyze_source, mentions_abcsmc
from abcboard_core.source_analysis.entry_files import analyze_command, analyze_petab_problem
from abcboard_core.store.content_digest import compute_digest
from abcboard_core.store.content_store import ContentAddressedStore
from abcboard_core.store.files import create_directory_atomically
from abcboard_core.store.inputs import ModelMetadata, read_model, read_model_metadata, write_model


class ModelStore(ContentAddressedStore[ModelMetadata]):
    """Saving a model under an existing name creates that name's next version."""

    directory_name = "models"
    resource_name = "model"

    def get_metadata(self, id: str) -> ModelMetadata:
        return (
            _build_gallery_metadata(id)
            if id in load_gallery()
            else read_model_metadata(self.get_directory(id))
        )

    def get_source(self, id: str) -> ModelSource:
        return (
            load_gallery()[id].get_source()
            if id in load_gallery()
            else read_model(self.get_directory(id))
        )

    def add_file(
        self, name: str, source: str, function: str | None = None, base: ModelSource | None = None
    ) -> ModelMetadata:
        """Store a model that is one file, or `base` with another text in its entry file.

        The hidden files of `base` are omitted.
        """
        if is_notebook(source):
            source = convert_notebook(source)
        with tempfile.TemporaryDirectory() as code_directory:
            model = ModelSource(
                name, Path(code_directory), base.file if base else "model.py", function
            )
            if base:
                shutil.copytree(base.directory, code_directory, dirs_exist_ok=True)
                remove_hidden_paths(model.directory, [model.directory / model.file])
            # A file that declares its encoding must be stored in it.
            encoded = source.encode(errors="replace")
            with suppress(SyntaxError, ValueError, LookupError):
                encoding, _ = tokenize.detect_encoding(io.BytesIO(encoded).readline)
                encoded = source.removeprefix("\ufeff").encode(encoding)
            (model.directory / model.file).write_bytes(encoded)
            return self.add_directory(model)

    def add_directory(self, model: ModelSource) -> ModelMetadata:
        """Store a copy of `model.directory`, and return its metadata."""
        source_info = _analyze_model(model)
        labels = (model.name, model.file, model.function or "")
        id = compute_digest(
            [*(label.encode() for label in labels), compute_code_digest(model.directory).encode()]
        )
        with self._add_lock:
            if not (self.path / id).exists():
                versions = [
                    other.version for other in self.list_metadata() if other.name == model.name
                ]
                metadata = ModelMetadata(
                    id=id,
                    name=model.name,
                    created=datetime.now(UTC),
                    file=model.file,
                    function=model.function,
                    version=max(versions, default=0) + 1,
                    **dict(source_info),
                )
                with create_directory_atomically(self.path / id) as directory:
                    write_model(directory, metadata, model.directory)
        return self.get_metadata(id)


def list_code_files(directory: Path) -> list[str]:
    """List the sorted paths of a model's files, relative to `directory`."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if "__pycache__" not in path.parts)


def list_hidden_files(model: ModelSource) -> list[str]:
    """Return the hidden paths of a model that was stored before uploads omitted them."""
    hidden_paths = find_hidden_paths(model.directory, [model.directory / model.file])
    return [path.as_posix() for path in hidden_paths]


def compute_code_digest(directory: Path) -> str:
    return compute_digest(
        part
        for name in list_code_files(directory)
        for part in (name.encode(), (directory / name).read_bytes())
    )


def _analyze_model(model: ModelSource) -> ModelSourceInfo:
    path = model.directory / model.file
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise InputError(
            f"{model.file} is over the limit of {MAX_SOURCE_BYTES // MEGABYTE} MB for an entry "
            "file. Keep large tables in files beside it, and upload the directory as a zip."
        )
    if path.suffix in (".toml", *PETAB_SUFFIXES) and model.function:
        raise InputError(f"{model.file} is not Python, so it has no functions.", field="entry")
    if path.suffix == ".toml":
        return analyze_command(path)
    if path.suffix in PETAB_SUFFIXES:
        return analyze_petab_problem(path, model.directory)
    modules = (module for module in model.directory.rglob("*.py") if module.is_file())
    imports_abcsmc = any(mentions_abcsmc(module.read_bytes()) for module in modules)
    return analyze_source(path.read_bytes(), model.file, model.function, imports_abcsmc)


@cache
def _build_gallery_metadata(name: str) -> ModelMetadata:
    gallery_model = load_gallery()[name]
    source_info = dict(_analyze_model(gallery_model.get_source())) | {
        "parameters": [*(gallery_model.comparison.priors or {})]
    }
    return ModelMetadata(id=name, name=name, file=gallery_model.get_source().file, **source_info)
