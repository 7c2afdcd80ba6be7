"""The launch form's configuration: JSON schemas, the gallery and the model templates."""

import tomllib
from functools import cache
from pathlib import Path
from typing import get_args

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from abcboard_core.gallery import load_gallery
from abcboard_core.readers.options import ReadOptions
from abcboard_core.spec.distances import CloudDistance, Distance
from abcboard_core.spec.run import (
    IMPORTANCE_BUDGET,
    IMPORTANCE_POPULATION,
    NEURAL_BUDGET,
    SIMULATIONS_PER_PARTICLE,
    ComparisonSpec,
)


def load_model_templates() -> dict[str, str]:
    """Return the source of each editor template, by title."""
    return tomllib.loads(Path(__file__).with_name("model_templates.toml").read_text("utf-8"))


@cache
def build_form_setup() -> Markup:
    """Serialize the configuration for a script element. Key order determines field order."""
    distance_types = {
        cls.model_fields["kind"].default: cls for cls in get_args(get_args(Distance)[0])
    }
    setup = {
        "specSchema": ComparisonSpec.model_json_schema(),
        "readOptionsSchema": ReadOptions.model_json_schema(),
        "distanceTitles": {name: cls.title for name, cls in distance_types.items()},
        "pointCloudDistances": [
            name for name, cls in distance_types.items() if issubclass(cls, CloudDistance)
        ],
        "simulationsPerParticle": SIMULATIONS_PER_PARTICLE,
        "neuralBudget": NEURAL_BUDGET,
        "importanceBudget": IMPORTANCE_BUDGET,
        "importancePopulation": IMPORTANCE_POPULATION,
        "gallery": {name: model.model_dump(mode="json") for name, model in load_gallery().items()},
        "modelTemplates": load_model_templates(),
    }
    return htmlsafe_json_dumps(setup)
