"""The names of the figures that the server renders and the client requests."""

from typing import Literal

RunFigure = Literal[
    "marginals",
    "corner",
    "pair",
    "intervals",
    "epsilon",
    "efficiency",
    "walltime",
    "model_probabilities",
    "predictive",
    "predictions",
    "coverage",
    "failures",
]
ComparisonFigure = Literal["marginals", "forest", "pair", "epsilon", "walltime", "accuracy"]
VectorFormat = Literal["pdf", "svg"]
