"""Upload of observed data: a file, an array, a data frame or a dict of arrays."""

import io
import logging
import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from abcboard.errors import check_field_size
from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_UPLOAD_BYTES, check_counts

if TYPE_CHECKING:
    from abcboard.connection import Connection

log = logging.getLogger("abcboard")


@dataclass(frozen=True)
class Data:
    """Observed data with options. Without options, a spec accepts the path or values directly."""

    source: Any
    _: KW_ONLY
    design: Sequence[str] = ()
    """Columns that the model may read but that are not fitted: times, doses, labels."""
    ignored: Sequence[str] = ()
    """Columns that a run excludes."""
    name: str | None = None
    separator: Literal["tab", "semicolon", "bar", "comma", "space"] | None = None
    """This option and the following ones resolve an ambiguous file format."""
    decimal: Literal["point", "comma"] | None = None
    header: Literal["yes", "no"] | None = None
    header_row: int | None = None
    dates: Literal["day_first", "month_first"] | None = None
    sheet: str | None = None
    skip: Sequence[str] = ()

    def upload(self, connection: "Connection") -> str:
        """Store the data on the server, and return its id."""
        fields = {
            key: value for key, value in vars(self).items() if key != "source" and value is not None
        }
        for key in ("design", "ignored", "skip"):  # one name, or any sequence such as `df.columns`
            fields[key] = (
                [fields[key]] if isinstance(fields[key], str) else [*map(str, fields[key])]
            )
        name = fields.pop("name", None)
        if isinstance(self.source, str | os.PathLike):
            path = Path(self.source)
            if not path.is_file():
                raise InputError(f"there is no file {path}.", field="dataset")
            check_field_size("dataset", str(path), path.stat().st_size, MAX_UPLOAD_BYTES)
            name, content = name or path.name, path.read_bytes()
        else:
            name, (content, implied_options) = name or "data", _encode_data(self.source)
            fields |= implied_options | {"design": implied_options["design"] + fields["design"]}
        try:
            metadata = connection.post("/datasets", data=fields, files={"file": (name, content)})
        except InputError as error:
            raise InputError(f"dataset {name}: {error}") from None
        for note in metadata["notes"]:
            log.warning("%s: %s", name, note)
        fitted_columns = [
            column
            for column in metadata["columns"]
            if column not in {*metadata["design"], *metadata["ignored"]}
        ]
        fitted_names = ", ".join(fitted_columns[:8]) + (
            f" and {len(fitted_columns) - 8} more" if fitted_columns[8:] else ""
        )
        log.info("%s: %d rows; fitting %s.", name, metadata["rows"], fitted_names)
        return str(metadata["id"])


def _encode_data(data: Any) -> tuple[bytes, dict[str, Any]]:
    """Serialize `data` without rounding. Return the content and the options to read it with."""
    import numpy as np

    from abcboard_core.dataset import UNNAMED

    design = []
    if hasattr(data, "to_frame"):
        data = data.to_frame(UNNAMED if data.name is None else data.name)
    if hasattr(data, "reset_index"):  # A named index, such as time, is a design column.
        design = [name for name in data.index.names if name is not None]
        data = data.reset_index(design, allow_duplicates=True) if design else data
    names = list(data) if isinstance(data, Mapping) else list(getattr(data, "columns", []))
    if duplicates := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise InputError(f"two columns are named {duplicates[0]!r}.", field="dataset")
    options = {"design": [str(name) for name in design]}

    if hasattr(data, "select_dtypes"):
        check_counts(len(data), len(names), data.size)
        if len(data.select_dtypes(["number", "bool"], exclude="timedelta").columns) < len(names):
            # The server parses text, dates and durations as in any file. The empty first column
            # keeps a label such as "#1" from starting a comment.
            csv_options = {"separator": "comma", "decimal": "point", "header_row": 1}
            return data.set_axis([""] * len(data)).to_csv().encode(), options | csv_options
        data = data.astype({name: float for name in names if data[name].dtype.kind != "c"})

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names or [UNNAMED]:
            with archive.open(f"{name}.npy", "w") as file:
                array = _convert_to_array(data[name] if names else data, str(name))
                np.lib.format.write_array(file, array, allow_pickle=False)
    return content.getvalue(), options


def _convert_to_array(values: Any, name: str) -> Any:
    import numpy as np

    try:
        array: Any = np.ma.asarray(values)
        check_counts(cells=array.size)
        if array.dtype.kind == "O":
            array = _convert_objects(array)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name!r} is not an array of numbers or text: {error}", field="dataset"
        ) from None
    is_masked = array.dtype.kind in "biuf" and np.ma.is_masked(array)
    return array.astype(float).filled(np.nan) if is_masked else np.asarray(array)


def _convert_objects(array: Any) -> Any:
    """Convert an object array to float64, or to unicode if it holds non-numeric strings."""
    import pandas as pd

    try:
        return array.astype(float)
    except (TypeError, ValueError):
        is_missing = pd.isna(array.data)
        if not all(isinstance(value, str) for value in array.data[~is_missing]):
            raise
        labels = array.data.copy()
        labels[is_missing] = ""
        return labels.astype(str)
