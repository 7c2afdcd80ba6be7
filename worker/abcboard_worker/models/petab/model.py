"""A PEtab problem as a simulator, with its data and its noise model."""

import math
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.spec import noise as noise_specs
from abcboard_worker.models.petab import tables
from abcboard_worker.models.petab.sbml import SbmlSimulator, SolverError
from abcboard_worker.models.petab.tables import Column, Experiment

TIME = "time"
_NOISE_SUFFIX = ": noise"


def _get_setting(row: Any, column: str, default: str) -> str:
    return str(tables.parse_value(row.get(column)) or default)


class PetabModel:
    """Its data has a row for each time, and a column for each observable and condition."""

    def __init__(self, path: Path, root: Path) -> None:
        problem = tables.load_problem(path, root)
        self._times, self._columns = tables.arrange_measurements(problem)
        self._conditions = tables.read_conditions(problem)
        nominal_values = problem.parameter_df.get("nominalValue", {})
        self._nominal_values = {name: float(value) for name, value in nominal_values.items()}
        observables = problem.observable_df
        self._formulas = {
            name: (
                tables.compile_formula(row["observableFormula"]),
                tables.compile_formula(row["noiseFormula"]),
            )
            for name, row in observables.iterrows()
        }
        self.noise: dict[str, noise_specs.NoiseModel] = {}
        """By column. Each one's field names the output that holds the noise formula's values."""
        self._noise_factors: dict[str, float] = {}
        arrays = {TIME: self._times}
        for column in self._columns:
            self._add_noise_model(column, observables.loc[column.observable])
            arrays[column.name] = np.full(len(self._times), np.nan)
            arrays[column.name][column.rows] = column.measurements
        self.dataset = Dataset(arrays, (TIME,))
        outputs = {name for pair in self._formulas.values() for f in pair for name in f.symbols}
        for column in self._columns:
            values = (value for each in column.placeholders.values() for value in each)
            outputs |= {value for value in values if isinstance(value, str)}
        self._condition_targets = {name for each in self._conditions.values() for name in each}
        inputs = {*problem.parameter_df.index, *self._condition_targets}
        self._sbml = SbmlSimulator(problem.model.sbml_document, inputs, outputs)
        self._group_columns()

    def _add_noise_model(self, column: Column, row: Any) -> None:
        transformation = _get_setting(row, "observableTransformation", "lin")
        distribution = _get_setting(row, "noiseDistribution", "normal")
        key, is_linear = column.name + _NOISE_SUFFIX, transformation == "lin"
        if distribution == "normal":
            normal_class = noise_specs.NormalNoise if is_linear else noise_specs.LogNormalNoise
            self.noise[column.name] = normal_class(sd=key)
        elif distribution == "laplace":
            laplace_class = noise_specs.LaplaceNoise if is_linear else noise_specs.LogLaplaceNoise
            self.noise[column.name] = laplace_class(scale=key)
        else:
            raise RunError(f"The noiseDistribution {distribution!r} is not supported.")
        self._noise_factors[column.name] = math.log(10) if transformation == "log10" else 1.0

    def _group_columns(self) -> None:
        groups: dict[Experiment, list[Column]] = {}
        for column in self._columns:
            groups.setdefault(column.experiment, []).append(column)
        self._experiments = [
            (key, np.union1d(0, self._times[np.concatenate([c.rows for c in group])]), group)
            for key, group in groups.items()
        ]

    def use_design(self, dataset: Dataset) -> None:
        """Simulate at the times of `dataset`, if they are not those of the measurements."""
        times = dataset.arrays[TIME]
        if np.array_equal(times, self._times):
            return
        if times.dtype.kind != "f" or not (times >= 0).all():
            raise RunError("The times of a PEtab problem must be numbers, and not negative.")
        for index, column in enumerate(self._columns):
            if any(len(set(values)) > 1 for values in column.placeholders.values()):
                raise RunError(
                    f"The measurements of {column.name} differ in their observableParameters or "
                    "noiseParameters, so it is undefined at other times."
                )
            placeholders = {key: each[:1] * len(times) for key, each in column.placeholders.items()}
            rows = np.arange(len(times))
            self._columns[index] = replace(column, rows=rows, placeholders=placeholders)
        self._times = times
        self._group_columns()

    def simulate(self, params: Mapping[str, float], rng: object = None) -> Arrays:
        """Return the observables and their noise scales. They are NaN where the solver fails."""
        parameters = self._nominal_values | dict(params)
        outputs = {
            column.name + suffix: np.full(len(self._times), np.nan)
            for suffix in ("", _NOISE_SUFFIX)
            for column in self._columns
        }
        steady_states: dict[str, dict[str, float]] = {}
        with suppress(SolverError), np.errstate(all="ignore"):
            for (earlier, condition), times, columns in self._experiments:
                if earlier and earlier not in steady_states:
                    self._sbml.set_values(self._initialize_condition(earlier, parameters)[1])
                    self._sbml.equilibrate()
                    steady_states[earlier] = self._sbml.get_values()
                settings, values = self._initialize_condition(condition, parameters)
                if earlier:
                    # A state that the condition leaves empty keeps its equilibrium value.
                    targets = set(self._conditions[condition])
                    targets |= self._condition_targets - self._sbml.states
                    values = steady_states[earlier] | {n: values[n] for n in targets if n in values}
                self._sbml.set_values(values)
                trajectories = self._sbml.simulate(times)
                for column in columns:
                    selected = trajectories[np.searchsorted(times, self._times[column.rows])]
                    self._observe_column(column, selected, settings, outputs)
        return outputs

    def _initialize_condition(
        self, condition: str, parameters: dict[str, float]
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the parameters with the condition's settings, and the model's initial values."""
        settings, references = dict(parameters), {}
        for name, value in self._conditions[condition].items():
            if isinstance(value, str) and value not in parameters:
                references[name] = value  # a parameter of the SBML model
            else:
                settings[name] = parameters[value] if isinstance(value, str) else value
        values = self._sbml.compute_initial_values(settings)
        if references:
            settings |= {name: values[reference] for name, reference in references.items()}
            values = self._sbml.compute_initial_values(settings)
        return settings, values

    def _observe_column(
        self, column: Column, trajectories: Floats, settings: dict[str, float], outputs: Arrays
    ) -> None:
        """Write the column's formulas to `outputs`, given `trajectories` (n, model outputs)."""
        local: dict[str, Any] = dict(zip(self._sbml.outputs, trajectories.T, strict=True))
        local[TIME] = self._times[column.rows]
        symbols: ChainMap[str, Any] = ChainMap(local, settings)
        for name, values in column.placeholders.items():
            local[name] = array = np.empty(len(values))
            for index, value in enumerate(values):
                if isinstance(value, str):
                    value = local[value][index] if value in local else settings[value]
                array[index] = value
        observable, noise = (
            formula.function(*(symbols[name] for name in formula.symbols))
            for formula in self._formulas[column.observable]
        )
        outputs[column.name][column.rows] = observable
        outputs[column.name + _NOISE_SUFFIX][column.rows] = noise * self._noise_factors[column.name]
