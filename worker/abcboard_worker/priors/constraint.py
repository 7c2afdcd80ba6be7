"""Connects a joint prior to the constraint() of its model, in this process or in another."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from abcboard_core.arrays import Bools, Floats
from abcboard_core.problem import ModelSource, Problem
from abcboard_core.spec.priors import Prior
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.constraint import evaluate_constraint, has_constraint
from abcboard_worker.models.seeding import fix_import_entropy
from abcboard_worker.models.simulator import Simulator
from abcboard_worker.parallel import MapFunction
from abcboard_worker.priors.joint import JointPrior


def build_prior(simulator: Simulator) -> JointPrior:
    """Build the prior of a model that is loaded in this process."""
    prior = JointPrior(simulator.priors)
    if simulator.has_constraint:
        prior.constraint = lambda latent: evaluate_constraint(
            simulator.code, simulator.priors, prior.to_parameters(latent)
        )
    return prior


def may_have_constraint(source: ModelSource) -> bool:
    """Rule out a constraint from the text alone, which saves most runs a process."""
    if source.analysis:
        return False
    text = (source.directory / source.file).read_bytes()
    markers = (b"functions",) if source.file.endswith(".toml") else (b"constraint", b"import *")
    return any(marker in text for marker in markers)


@cache
def _load_code(directory: Path, file: str, temporary_directory: Path) -> ModelCode:
    code = ModelCode(ModelSource("", directory, file), temporary_directory)
    with fix_import_entropy():
        code.import_module()
    return code


@dataclass(frozen=True)
class ModelConstraint:
    """A picklable `LatentConstraint`, which loads the model in the process that calls it."""

    source: ModelSource
    priors: dict[str, Prior]
    temporary_directory: Path

    def _get_code(self) -> ModelCode:
        return _load_code(self.source.directory, self.source.file, self.temporary_directory)

    def is_defined(self) -> bool:
        return has_constraint(self._get_code())

    def __call__(self, latent: Floats) -> Bools:
        values = JointPrior(self.priors).to_parameters(latent)
        return evaluate_constraint(self._get_code(), self.priors, values)


@dataclass(frozen=True)
class RemoteConstraint:
    """A `LatentConstraint` for a run's process, which executes no user code itself."""

    constraint: ModelConstraint
    map_function: MapFunction

    def __call__(self, latent: Floats) -> Bools:
        mask: Bools = self.map_function([partial(self.constraint, latent)])[0]
        return mask

    def __reduce__(self) -> tuple[type[ModelConstraint], tuple[object, ...]]:
        """A process that is sent this, to sample a learned posterior, calls the model directly."""
        return ModelConstraint, tuple(vars(self.constraint).values())


def load_constraints(
    problem: Problem, map_function: MapFunction, temporary_directory: Path
) -> list[RemoteConstraint | None]:
    """Return the constraint of each model that has one, evaluated through `map_function`."""
    constraints: list[RemoteConstraint | None] = []
    for source, priors in zip(problem.models, problem.spec.model_priors, strict=True):
        constraint = ModelConstraint(source, priors, temporary_directory)
        is_defined = may_have_constraint(source) and map_function([constraint.is_defined])[0]
        constraints.append(RemoteConstraint(constraint, map_function) if is_defined else None)
    return constraints
