"""Conversion of a spec with paths, functions and arrays to the server's JSON."""

import dataclasses
import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict
from urllib.parse import quote

import abcboard_core
from abcboard.datasets import Data
from abcboard.models import CODE_SUFFIXES, Function, Model
from abcboard_core.errors import InputError
from abcboard_core.limits import check_size
from abcboard_core.petab_files import PETAB_SUFFIXES

if TYPE_CHECKING:
    from abcboard.connection import Connection
    from abcboard_core.spec.base import SpecModel

SpecFragment: TypeAlias = "Mapping[str, Any] | SpecModel"
"""A dict, or the equivalent model of `abcboard_core.spec`."""
Spec: TypeAlias = "str | os.PathLike[str] | SpecFragment"
"""The path of a spec file, a pyABC script or a PEtab problem, or a spec's content."""

_MAX_FILE_BYTES = 16 * 2**20
_GALLERY_DIRECTORY = Path(abcboard_core.__file__).with_name(
    "gallery"
)  # importing it would load Pydantic


class SharedFields(TypedDict, total=False):
    """The fields common to run and comparison specs. They override those of a spec file."""

    name: str | None
    model: str | os.PathLike[str] | Function | Model
    priors: Mapping[str, SpecFragment]
    candidates: Sequence[SpecFragment]
    dataset: Any
    true_values: Mapping[str, float] | None
    scheme: Literal["pooled", "classic", "neural", "importance", "pyabc"]
    noise: "str | SpecFragment | None"
    """In place of a distance: one noise model, or one for each column by its name."""
    epsilon: "SpecFragment | None"
    population_size: int
    seed: int | None
    stop: "SpecFragment | None"
    keep_simulations: Literal["auto", "all", "none"]
    reuse: Sequence[str] | None
    """The ids of runs whose stored simulations this starts from."""
    simulation_timeout_s: float | None
    on_error: Literal["fail", "reject"]
    scheduling: Literal["reproducible", "asynchronous"]
    threads: int
    batch_size: int | Literal["adaptive"] | None
    from_run: str
    """The id of a run whose spec, model and data are the defaults."""


class RunFields(SharedFields, total=False):
    distance: "str | SpecFragment"
    analysis: int


class ComparisonFields(SharedFields, total=False):
    distances: "Sequence[str | SpecFragment]"
    analyses: Sequence[int]
    replicates: int
    datasets: Sequence[Any] | Mapping[str, Any]
    """Each gets its own runs. The keys of a mapping are their names."""
    split_by: str


def merge_spec(spec: "Spec | None", fields: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `spec` and `fields` into one dict.

    Paths in a spec file are relative to its directory, and other paths to the working directory.
    """
    if isinstance(spec, str | os.PathLike):
        path = Path(spec).expanduser()
        is_script = path.suffix in (*CODE_SUFFIXES, *PETAB_SUFFIXES)
        base_spec = _resolve_paths(
            {"model": Path(path.name)} if is_script else _read_spec_file(path), path.parent
        )
    else:
        base_spec = _resolve_paths(dict(spec or {}), Path())
    _drop_replaced_method(base_spec, fields)
    if "distance" in fields:
        base_spec.pop("replicates", None)
    if "datasets" in fields:
        base_spec.pop("split_by", None)
        base_spec.pop("dataset", None)
    elif "dataset" in fields:
        base_spec.pop("datasets", None)
    return base_spec | _resolve_paths(dict(fields), Path())


def _drop_replaced_method(base_spec: dict[str, Any], fields: Mapping[str, Any]) -> None:
    """Remove the distances and noise model of `base_spec` if `fields` gives any of those."""
    keys = ("distance", "distances", "noise")
    if any(fields.get(key) is not None for key in keys):
        for key in keys:
            base_spec.pop(key, None)
        if base_spec.get("scheme") == "importance":
            del base_spec["scheme"]


def upload_inputs(
    spec: Mapping[str, Any], connection: "Connection", is_comparison: bool
) -> dict[str, Any]:
    """Upload the models and the dataset, and return the request body with their ids."""
    for field in () if is_comparison else sorted({"distances", "datasets", "split_by"} & {*spec}):
        raise InputError("this spec is a comparison. Use compare().", field=field)
    fields = {field: to_json_value(value, field, connection) for field, value in spec.items()}
    if source_run_id := fields.pop("from_run", None):
        source_spec = connection.post(f"/runs/{quote(str(source_run_id), safe='')}/copy")
        _drop_replaced_method(source_spec, fields)
        if "datasets" in fields:
            del source_spec["dataset"]
        fields = source_spec | fields
    for field in fields.keys() & {"distance", "noise"}:
        fields[field] = expand_distance(fields[field])
    if is_comparison and (analysis := fields.pop("analysis", None)) is not None:
        fields.setdefault("analyses", [analysis])
    if is_comparison and "distance" in fields and "distances" not in fields:
        fields["distances"] = [fields.pop("distance")]
    if isinstance(fields.get("distances"), list):
        fields["distances"] = [expand_distance(distance) for distance in fields["distances"]]
    return fields


def to_json_value(value: Any, field: str, connection: "Connection") -> Any:
    """Convert `value` to JSON types, uploading models and data. `field` is its dotted path."""
    if isinstance(value, Model | Data):
        return value.upload(connection)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if "priors" in field and hasattr(value, "kwds") and hasattr(value, "dist"):
        names = [*(value.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        parameters = dict(zip(names, value.args, strict=False)) | value.kwds
        prior = {"kind": "scipy", "name": value.dist.name, "parameters": parameters}
        return to_json_value(prior, field, connection)  # a frozen SciPy distribution
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {
            str(key): to_json_value(item, f"{field}.{key}", connection)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            to_json_value(item, f"{field}.{index}", connection) for index, item in enumerate(value)
        ]
    if value is None or isinstance(value, str | int | float):
        return value
    advice = ' Write a prior as {"kind": "uniform", "low": 0, "high": 1}.' * ("priors" in field)
    if field.startswith("distance") and callable(value):
        advice = ' Use model=abcboard.Model(simulate, distance=...) with distance="custom".'
    raise InputError(f"a spec cannot hold a {type(value).__name__}.{advice}", field=field)


def expand_distance(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


def _read_spec_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"The spec file {path} cannot be read: {error.strerror}.") from None
    check_size(f"The spec file {path}", len(content), _MAX_FILE_BYTES)
    try:
        text = content.decode("utf-8-sig")
        spec = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(spec, dict):
        raise InputError(f"{path} must hold an object with the fields of a spec.")
    return spec


def _resolve_paths(spec: dict[str, Any], base_directory: Path) -> dict[str, Any]:
    """Replace each model and dataset that is not an id with a `Model` or `Data`."""
    if spec.get("model") is not None:
        spec["model"] = _resolve_input(Model, "model", spec["model"], base_directory)
    if spec.get("dataset") is not None:
        spec["dataset"] = _resolve_input(Data, "dataset", spec["dataset"], base_directory)
    if isinstance(datasets := spec.get("datasets"), Mapping | list | tuple):
        entries = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
        spec["datasets"] = []
        for key, value in entries:
            data = _resolve_input(Data, f"datasets.{key}", value, base_directory)
            is_named = isinstance(datasets, Mapping) and isinstance(data, Data)
            spec["datasets"].append(dataclasses.replace(data, name=str(key)) if is_named else data)
    if isinstance(spec.get("candidates"), list | tuple):
        spec["candidates"] = [
            _resolve_paths(dict(candidate), base_directory)
            if isinstance(candidate, Mapping)
            else candidate
            for candidate in spec["candidates"]
        ]
    return spec


def _resolve_input(
    input_class: type[Model] | type[Data], field: str, value: Any, base_directory: Path
) -> Any:
    if isinstance(value, str) and not _is_path(input_class, field, value, base_directory):
        return value
    if isinstance(value, Mapping) and (
        input_class is Model or any(isinstance(item, str | os.PathLike) for item in value.values())
    ):
        # Any other dataset dict holds arrays.
        value = _parse_input_options(input_class, field, value)
    resolved_input = value if isinstance(value, input_class) else input_class(value)
    # An empty path would select the whole directory.
    if isinstance(resolved_input.source, str) and not resolved_input.source:
        raise InputError("the path is empty.", field=field)
    if isinstance(resolved_input.source, str | os.PathLike):
        return dataclasses.replace(
            resolved_input, source=base_directory / Path(resolved_input.source).expanduser()
        )
    return resolved_input


def _is_path(
    input_class: type[Model] | type[Data], field: str, text: str, base_directory: Path
) -> bool:
    """Distinguish a path from an id or gallery name, which has no dot or slash."""
    if not text or {".", "/"} & set(text):
        return True
    path = base_directory / text
    exists_locally = any(path.glob("*.py")) if input_class is Model else path.is_file()
    if exists_locally and (_GALLERY_DIRECTORY / text).is_dir():
        raise InputError(
            f'"{text}" is both in the gallery and in {base_directory.resolve()}. Write "./{text}" '
            "for the local one, or change the working directory for the gallery's.",
            field=field,
        )
    return exists_locally


def _parse_input_options(
    input_class: type[Model] | type[Data], field: str, options: Mapping[str, Any]
) -> Model | Data:
    valid_keys = [
        "path",
        *(dataclass_field.name for dataclass_field in dataclasses.fields(input_class)[1:]),
    ]
    for key, option in options.items():
        if key not in valid_keys:
            raise InputError(
                f"there is no such field. Valid fields: {', '.join(valid_keys)}.",
                field=f"{field}.{key}",
            )
        if key in ("header_row", "persistent"):  # not text; the server validates them
            continue
        parts = option if isinstance(option, list | tuple) and key != "path" else [option]
        if not all(isinstance(part, str | os.PathLike) for part in parts):
            raise InputError(f"expected a string, but got {option!r}.", field=f"{field}.{key}")
    if "path" not in options:
        raise InputError("this field is required.", field=f"{field}.path")
    return input_class(options["path"], **{key: options[key] for key in options if key != "path"})
