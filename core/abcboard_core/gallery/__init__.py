"""Example models. Each directory holds `model.py`, `settings.toml` and `data.csv`.

The data is one simulation at the true values; `python -m tests.inputs.example_data` writes it.
"""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np

from abcboard_core.api_model import ApiModel
from abcboard_core.dataset import Dataset
from abcboard_core.problem import ModelSource
from abcboard_core.spec.distances import Distance
from abcboard_core.spec.run import ComparisonSpec

_GALLERY_DIRECTORY = Path(__file__).parent


class GalleryModel(ApiModel):
    """An example model. Its name is also the id of its example data."""

    name: str
    title: str
    description: str
    design: list[str] = []
    """The columns of the example data that are not fitted."""
    distance: Distance
    """The default distance."""
    comparison: ComparisonSpec
    """The suggested comparison. Its priors and true values are the model's defaults."""

    def get_source(self) -> ModelSource:
        return ModelSource(self.name, _GALLERY_DIRECTORY / self.name, "model.py")

    def load_dataset(self) -> Dataset:
        header, *rows = (
            (_GALLERY_DIRECTORY / self.name / "data.csv").read_text("utf-8").splitlines()
        )
        columns = np.loadtxt(rows, delimiter=",", ndmin=2).T.copy()
        return Dataset(dict(zip(header.split(","), columns, strict=True)), tuple(self.design))


@cache
def load_gallery() -> dict[str, GalleryModel]:
    """Load the example models, keyed by name."""
    models = {}
    for path in sorted(_GALLERY_DIRECTORY.glob("*/settings.toml")):
        name, settings = path.parent.name, tomllib.loads(path.read_text("utf-8"))
        settings["comparison"] |= {"name": settings["title"], "model": name}
        models[name] = GalleryModel(name=name, **settings)
    return models
