"""Integrates an SBML model from given values, with libroadrunner.

libroadrunner recompiles a model whenever an initial value changes. So the initial assignments are
moved into a second model, as assignment rules, and their results are set as current values.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import libsbml
import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError

# A solver failure is counted as a failed simulation. SUNDIALS would also log each one.
os.environ.setdefault("SUNLOGGER_WARNING_FILENAME", os.devnull)
os.environ.setdefault("SUNLOGGER_ERROR_FILENAME", os.devnull)

import roadrunner

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, _MAX_STEP_COUNT = 1e-8, 1e-12, 20_000
_STEADY_STATE_DURATIONS, _STEADY_STATE_TOLERANCE = (1e5, 1e7, 1e9), 1e-6
_VALUE_PREFIX, _FLAG_PREFIX = "abcboard_value_", "abcboard_is_set_"


class SolverError(Exception):
    """The integration failed, or reached no steady state."""


def _reject_unsupported(document: Any) -> None:
    model = document.getModel()
    unsupported = {
        "algebraic rules": any(rule.isAlgebraic() for rule in model.getListOfRules()),
        "fast reactions": any(each.isSetFast() and each.getFast() for each in model.reactions),
        "delay functions": "sbml/symbols/delay" in libsbml.writeSBMLToString(document),
        "assignments to a stoichiometry": any(
            isinstance(model.getElementBySId(each.getId()), libsbml.SpeciesReference)
            for each in (*model.getListOfInitialAssignments(), *model.getListOfRules())
        ),
    }
    for package in ("comp", "fbc", "qual", "multi", "spatial", "distrib", "arrays"):
        unsupported[f"the package {package}"] = document.isPackageEnabled(package)
    if features := [name for name, is_used in unsupported.items() if is_used]:
        raise RunError(f"The SBML model uses {' and '.join(features)}, which is not supported.")


def _get_default_formula(element: Any) -> str:
    """Return the value of an element's id in SBML's math, from its attributes alone."""
    if isinstance(element, libsbml.Compartment):
        return repr(element.getSize()) if element.isSetSize() else "1"
    if isinstance(element, libsbml.Parameter):
        return repr(element.getValue()) if element.isSetValue() else "NaN"
    is_amount, compartment = element.getHasOnlySubstanceUnits(), element.getCompartment()
    if element.isSetInitialAmount():
        return repr(element.getInitialAmount()) + ("" if is_amount else f" / {compartment}")
    if element.isSetInitialConcentration():
        return repr(element.getInitialConcentration()) + (f" * {compartment}" if is_amount else "")
    return "NaN"


def _build_initializer(model: Any, elements: list[Any], inputs: set[str]) -> Any:
    """Build a model whose parameters are the initial values of `elements`.

    Each of `inputs` has two more parameters: a value, and a flag that selects that value.
    """
    document = libsbml.SBMLDocument(3, 1)
    initializer = document.createModel()

    def add_parameter(name: str, formula: Any = None) -> None:
        parameter = initializer.createParameter()
        parameter.setId(name)
        parameter.setConstant(False)
        parameter.setValue(0)
        if formula is not None:
            rule = initializer.createAssignmentRule()
            rule.setVariable(name)
            rule.setMath(formula)

    for function in model.getListOfFunctionDefinitions():
        copy = initializer.createFunctionDefinition()
        copy.setId(function.getId())
        copy.setMath(function.getMath())
    for element in elements:
        name = element.getId()
        source = model.getAssignmentRuleByVariable(name) or model.getInitialAssignment(name)
        if source:
            formula = source.getMath()
        else:
            formula = libsbml.parseL3FormulaWithModel(_get_default_formula(element), model)
        if name in inputs:
            add_parameter(_VALUE_PREFIX + name)
            add_parameter(_FLAG_PREFIX + name)
            choice = f"piecewise({_VALUE_PREFIX}{name}, {_FLAG_PREFIX}{name} > 0, abcboard_default)"
            default, formula = formula, libsbml.parseL3Formula(choice)
            formula.replaceArgument("abcboard_default", default)
        add_parameter(name, formula)
    for reaction in model.getListOfReactions():
        if reaction.isSetId() and (law := reaction.getKineticLaw()):
            add_parameter(reaction.getId(), law.getMath())
    return roadrunner.RoadRunner(libsbml.writeSBMLToString(document))


class SbmlSimulator:
    """Values are keyed by SBML id, and a species is a concentration unless it is an amount."""

    def __init__(self, document: Any, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        """`inputs` are the ids that may be overridden, and `outputs` those that are observed."""
        roadrunner.Logger.disableLogging()
        _reject_unsupported(document)
        document = document.clone()
        options = libsbml.ConversionProperties()
        options.addOption("promoteLocalParameters", True)
        document.convert(options)
        model = document.getModel()
        # Compartments come first, because a concentration is stored as an amount.
        elements = [*model.compartments, *model.parameters, *model.species]
        self._selections = {each.getId(): each.getId() for each in (*elements, *model.reactions)}
        for species in model.species:
            if not species.getHasOnlySubstanceUnits():
                self._selections[species.getId()] = f"[{species.getId()}]"
        self._settable = [
            each.getId() for each in elements if not model.getAssignmentRuleByVariable(each.getId())
        ]
        self._inputs = sorted(self._selections.keys() & inputs)
        if fixed_names := set(self._inputs) - set(self._settable):
            raise RunError(f"{min(fixed_names)} has an SBML rule, so a table cannot set it.")
        self.outputs = sorted(self._selections.keys() & outputs)
        self.states = {each.getId() for each in model.species}
        self.states |= {rule.getVariable() for rule in model.getListOfRules() if rule.isRate()}
        self.states |= {
            a.getVariable() for e in model.events for a in e.getListOfEventAssignments()
        }
        self._initializer = _build_initializer(model, elements, set(self._inputs))
        for assignment in list(model.getListOfInitialAssignments()):
            model.removeInitialAssignment(assignment.getSymbol())
        for each in elements:  # placeholders, since libroadrunner requires a value
            if isinstance(each, libsbml.Species):
                each.setInitialAmount(1)
            else:
                each.setSize(1) if isinstance(each, libsbml.Compartment) else each.setValue(1)
        self._runner = roadrunner.RoadRunner(libsbml.writeSBMLToString(document))
        self._model: Any = self._runner.model
        self._runner.timeCourseSelections = ["time", *(self._selections[x] for x in self.outputs)]
        integrator = self._runner.integrator
        integrator.relative_tolerance = _RELATIVE_TOLERANCE
        integrator.absolute_tolerance = _ABSOLUTE_TOLERANCE
        integrator.maximum_num_steps = _MAX_STEP_COUNT

    def compute_initial_values(self, overrides: Mapping[str, float]) -> dict[str, float]:
        """Evaluate the initial assignments, given `overrides` of the inputs."""
        model = self._initializer.model
        for name in self._inputs:
            model.setValue(_FLAG_PREFIX + name, float(name in overrides))
            model.setValue(_VALUE_PREFIX + name, float(overrides.get(name, 0)))
        return {name: model.getValue(name) for name in self._settable}

    def set_values(self, values: Mapping[str, float]) -> None:
        """Restart at time 0 with `values`, which has the keys of `compute_initial_values`."""
        self._runner.reset()
        for name in self._settable:
            self._model.setValue(self._selections[name], float(values[name]))

    def get_values(self) -> dict[str, float]:
        return {name: self._model.getValue(self._selections[name]) for name in self._settable}

    def simulate(self, times: Floats) -> Floats:
        """Return the outputs (T, outputs) at ascending `times`, from 0 and up to infinity."""
        finite = times[np.isfinite(times)].tolist()
        rows = self._integrate(finite) if len(finite) > 1 else self._get_outputs()
        if len(finite) < len(times):
            self.equilibrate(finite[-1])
            rows = np.vstack([rows, self._get_outputs()])
        return rows

    def equilibrate(self, time: float = 0) -> None:
        """Integrate from `time` until doubling the duration no longer changes any value."""
        for duration in _STEADY_STATE_DURATIONS:
            values: list[list[float]] = []
            for _ in range(2):
                self._integrate([time, time + duration])
                time += duration
                values.append(list(self.get_values().values()))
            if np.allclose(
                values[0], values[1], _STEADY_STATE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True
            ):
                return
        raise SolverError

    def _get_outputs(self) -> Floats:
        return np.array([[self._model.getValue(self._selections[name]) for name in self.outputs]])

    def _integrate(self, times: list[float]) -> Floats:
        try:
            return np.array(self._runner.simulate(times=times))[:, 1:]
        except RuntimeError:
            raise SolverError from None
