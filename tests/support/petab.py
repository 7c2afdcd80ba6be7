"""Evaluates a PEtab problem at its nominal parameters."""

import tests.support.engine  # noqa: F401  isort: skip (it sets thread counts first)

import numpy as np
import pandas as pd

from abcboard_core.petab_files import list_problem_files
from abcboard_core.problem import ModelSource
from abcboard_core.source_analysis.entry_files import analyze_petab_problem
from abcboard_core.spec.distances import LikelihoodDistance
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.models.simulator import Simulator


def evaluate_problem(path, temporary_directory):
    """Return the simulated table, with its times, and the log-likelihood."""
    priors = analyze_petab_problem(path, path.parent).priors
    simulator = Simulator(
        ModelSource("problem", path.parent, path.name), priors, None, temporary_directory
    )
    likelihood = build_distance(LikelihoodDistance(), simulator, 0)
    (name,) = list_problem_files(path)["parameter_file"]
    nominal = pd.read_csv(path.parent / name, sep="\t", index_col="parameterId")["nominalValue"]
    (batch,) = simulator.iterate_batches(nominal[list(priors)].to_numpy(float)[None], (0, 0, 0), 1)
    outputs = pd.DataFrame({"time": simulator.dataset.arrays["time"]} | batch[0])
    return outputs, -likelihood.compute_distances(batch, np.inf)[0]


def list_simulations(outputs, measurements):
    """Look up the output for each row of a PEtab measurement or simulation table."""
    values = []
    for row in measurements.fillna("").to_dict("records"):
        name = f"{row['observableId']}, {row['simulationConditionId']}"
        if earlier := row.get("preequilibrationConditionId"):
            name += f" after {earlier}"
        column = outputs[name if name in outputs else row["observableId"]]
        values.append(column[outputs["time"] == row["time"]].iloc[0])
    return np.array(values)


_MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">{}</math>'
# In a compartment of size 2, S' = inflow - decay * S, from S = 3 * start. P is an amount.
SBML = f"""<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model id="turnover">
<listOfCompartments><compartment id="cell" size="2"/></listOfCompartments>
<listOfSpecies>
<species id="S" compartment="cell" initialConcentration="0"/>
<species id="P" compartment="cell" initialConcentration="4" hasOnlySubstanceUnits="true"/>
</listOfSpecies>
<listOfParameters>
<parameter id="inflow" value="0"/><parameter id="decay" value="9"/><parameter id="start" value="9"/>
</listOfParameters>
<listOfInitialAssignments><initialAssignment symbol="S">
{_MATH.format("<apply><times/><cn>3</cn><ci>start</ci></apply>")}
</initialAssignment></listOfInitialAssignments>
<listOfReactions><reaction id="net">
<listOfProducts><speciesReference species="S"/></listOfProducts><kineticLaw>
{
    _MATH.format(
        "<apply><times/><ci>cell</ci><apply><minus/><ci>inflow</ci>"
        "<apply><times/><ci>decay</ci><ci>S</ci></apply></apply></apply>"
    )
}
</kineticLaw></reaction></listOfReactions>
</model></sbml>
"""
PROBLEM_FILES = {
    "problem.yaml": """format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [conditions.tsv]
  measurement_files: [measurements.tsv]
  observable_files: [observables.tsv]
""",
    "model.xml": SBML,
    "conditions.tsv": "conditionId|inflow\nfed|2\nstarved|0",
    "observables.tsv": "observableId|observableFormula|noiseFormula|observableTransformation\n"
    "level|S|noiseParameter1_level|lin",
    "measurements.tsv": "observableId|simulationConditionId|time|measurement|noiseParameters\n"
    + "\n".join(
        f"level|{condition}|{time}|{value}|sigma"
        for condition, values in (("fed", (3.1, 3.2, 3.7, 3.8)), ("starved", (2.9, 1.9, 1.1, 0.3)))
        for time, value in zip((0, 1, 2, 4), values, strict=True)
    ),
    "parameters.tsv": "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
    "decay|log10|0.01|10|0.5|1\nstart|lin|0|5|1|0\nsigma|log10|0.01|10|0.1|1",
}


def write_problem(directory, **changes):
    """Write PROBLEM_FILES, with `changes` by file stem, and return the YAML file's path."""
    directory.mkdir()
    for name, text in PROBLEM_FILES.items():
        text = changes.get(name.partition(".")[0], text)
        (directory / name).write_text(text.replace("|", "\t") + "\n")
    return directory / "problem.yaml"
