"""Loads one generation of a run, with its priors and true values."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from abcboard_core.analysis.constrained_prior import apply_constraint
from abcboard_core.arrays import Arrays, Floats
from abcboard_core.errors import ConflictError, NotFoundError
from abcboard_core.history import Particles, open_history, read_particles, read_true_values
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.run_statistics import Generation
from abcboard_core.spec.priors import FreePrior, select_free_priors
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.weighted import compute_ess


@dataclass(frozen=True)
class Population(Particles):
    """One model's particles in one generation."""

    t: int
    model: int
    epsilon: float
    priors: dict[str, FreePrior]
    """Empty for an imported pyABC history, which does not store them."""
    true_values: dict[str, float]
    adjusted: bool = False
    derived: Arrays = field(default_factory=dict)
    """The (particles,) values of each derived quantity, which may be NaN or infinite."""
    derived_error: str | None = None
    """Why derived() could not be evaluated."""

    @property
    def quantity_names(self) -> list[str]:
        """The parameters, and then the derived quantities."""
        return [*self.names, *self.derived]

    @cached_property
    def defined_names(self) -> list[str]:
        """The parameters, and the derived quantities that are finite for some weight."""
        defined = (name for name, v in self.derived.items() if self.weights[np.isfinite(v)].any())
        return [*self.names, *defined]

    def select_finite(self, *names: str) -> Self:
        """Return the particles at which the quantities `names` are finite, with their weights."""
        masks = [np.isfinite(self.derived[name]) for name in names if name in self.derived]
        if (mask := np.logical_and.reduce(masks)).all():
            return self
        return replace(
            self,
            values=self.values[mask],
            weights=self.weights[mask],
            distances=self.distances[mask],
            derived={name: values[mask] for name, values in self.derived.items()},
        )

    @cached_property
    def ess(self) -> float:
        return compute_ess(self.weights)

    def get_column(self, name: str) -> Floats:
        if name in self.derived:
            return self.derived[name]
        if name not in self.names:
            raise NotFoundError(f"The run has no parameter {name!r}.")
        return self.values[:, self.names.index(name)]

    def with_adjusted_values(self, values: Floats) -> Self:
        """Return a copy with the regression-adjusted `values` (particles, parameters)."""
        return replace(self, values=np.asarray(values, dtype=float), adjusted=True)


@dataclass(frozen=True)
class StoredGeneration:
    """A reference to a stored population. As a cache key, equal instances load equal particles."""

    run_directory: RunDirectory
    model: int
    t: int
    epsilon: float
    version: str
    """The generation's statistics as JSON, because extending a run can replace its last one."""
    spec: ResolvedSpec | None = field(compare=False)

    @classmethod
    def from_run(
        cls, run_directory: RunDirectory, run: Run, t: int | None = None, model: int = 0
    ) -> Self:
        """Refer to generation `t` of `run`, by default the last."""
        validate_model_index(run, model)
        generation = find_generation(run, t)
        return cls(
            run_directory,
            model,
            generation.t,
            generation.epsilon,
            generation.model_dump_json(),
            run.spec,
        )

    def load_population(self) -> Population:
        spec = self.spec
        with open_history(self.run_directory.history) as connection:
            particles = read_particles(connection, self.t, self.model)
            true_values = (spec.true_values or {}) if spec else read_true_values(connection)
            priors = select_free_priors(spec.model_priors[self.model]) if spec else {}
            priors = apply_constraint(priors, connection, self.model)
        if not len(particles.weights):
            raise ConflictError(f"Model {self.model} has no particles in generation {self.t}.")
        return Population(
            **vars(particles),
            t=self.t,
            model=self.model,
            epsilon=self.epsilon,
            priors=priors,
            true_values={
                name: true_values[name] for name in particles.names if name in true_values
            },
        )


def validate_model_index(run: Run, model: int) -> None:
    if not 0 <= model < len(run.model_names):
        raise NotFoundError(
            f"model: the run has no model {model}; its last is {len(run.model_names) - 1}."
        )


def find_generation(run: Run, t: int | None = None) -> Generation:
    """Return generation `t` of `run`, by default the last."""
    if not run.generations:
        if run.status not in ENDED_STATUSES:
            raise ConflictError("The run has not finished its first generation yet.")
        cause = run.stop_reason or run.status
        raise ConflictError(
            f"The run stopped before its first generation ({cause}), so it has no posterior."
        )
    if t is None or 0 <= t < len(run.generations):
        return run.generations[-1 if t is None else t]
    raise NotFoundError(f"t: the run has no generation {t}; its last is {run.generations[-1].t}.")


def load_population(
    run_directory: RunDirectory, t: int | None = None, model: int = 0, run: Run | None = None
) -> Population:
    """Load generation `t`, by default the last. Passing `run` avoids reading it again."""
    return StoredGeneration.from_run(
        run_directory, run or run_directory.read_run(), t, model
    ).load_population()


def list_model_generations(run: Run, model: int) -> list[int]:
    """List the generation indices in which `model` has particles."""
    validate_model_index(run, model)
    return [
        g.t for g in run.generations if not g.model_probabilities or g.model_probabilities[model]
    ]


def list_stored_generations(
    run_directory: RunDirectory, run: Run, model: int
) -> list[StoredGeneration]:
    """List the generations in which `model` has particles, which may be none."""
    return [
        StoredGeneration.from_run(run_directory, run, t, model)
        for t in list_model_generations(run, model)
    ]
