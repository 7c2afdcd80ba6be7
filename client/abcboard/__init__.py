"""Launch, watch and compare approximate Bayesian computation runs.

>>> run = abcboard.fit(model="bivariate_normal", distance="wasserstein", seed=1)
>>> run.summary()

NumPy, pandas, Pydantic and httpx load only when they are first needed.
"""

from abcboard.client import Client, compare, fit, get
from abcboard.comparisons import Comparison
from abcboard.datasets import Data
from abcboard.errors import ServerError
from abcboard.models import Model
from abcboard.runs import Run, UnfinishedError
from abcboard_core.errors import AbcboardError, ConflictError, InputError, NotFoundError

__all__ = [
    "AbcboardError",
    "Client",
    "Comparison",
    "ConflictError",
    "Data",
    "InputError",
    "Model",
    "NotFoundError",
    "Run",
    "ServerError",
    "UnfinishedError",
    "compare",
    "fit",
    "get",
]
