"""PEtab problems against closed forms. `python -m validation --petab` runs PEtab's test suite."""

import numpy as np
import pytest
from scipy import stats

from abcboard_core.errors import InputError, RunError
from abcboard_core.source_analysis.entry_files import analyze_petab_problem
from abcboard_worker.models.code import ModelCode
from tests.support.petab import PROBLEM_FILES, SBML, evaluate_problem, write_problem

MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">{}</math>'
TIME = '<csymbol definitionURL="http://www.sbml.org/sbml/symbols/time">t</csymbol>'


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a model changes the working directory
    yield lambda **changes: evaluate_problem(
        write_problem(tmp_path / "problem", **changes), tmp_path
    )
    ModelCode.deactivate()


def test_conditions_preequilibration_and_noise_formulas_match_closed_form(evaluate):
    outputs, log_likelihood = evaluate(
        conditions="conditionId|inflow|S|cell\nfed|2||\nstarved|0||\ndosed|0|sigma|5",
        observables="observableId|observableFormula|noiseFormula|observableTransformation"
        "|noiseDistribution\n"
        "level|observableParameter1_level * S|sigma + 0.2 * level + 0.1 * S|lin|laplace\n"
        "amount|P + time|0.3|log10|normal",
        measurements="observableId|preequilibrationConditionId|simulationConditionId|time"
        "|measurement|observableParameters\n"
        "level||fed|1|7|2\nlevel||fed|1|2|decay\nlevel||fed|inf|4.2|1\n"
        "level|fed|starved|2|1.4|1\nlevel|fed|dosed|2|0.1|1\namount||dosed|3|20|",
    )
    fed = 4 - np.exp(-0.5)
    levels = np.array([fed, fed, 4, 4 / np.e, 0.1 / np.e])
    observables = levels * [2, 0.5, 1, 1, 1]
    assert outputs["time"].tolist() == [1, 1, 2, 3, np.inf]
    assert outputs["level, fed"].dropna().tolist() == pytest.approx(observables[:3])
    assert outputs["level, starved after fed"][2] == pytest.approx(observables[3])
    assert outputs["amount, dosed"][3] == pytest.approx(4 * 5 + 3)
    scales = 0.1 + 0.2 * observables + 0.1 * levels
    expected = stats.laplace(observables, scales).logpdf([7, 2, 4.2, 1.4, 0.1]).sum()
    expected += stats.lognorm(0.3 * np.log(10), scale=23).logpdf(20)
    assert log_likelihood == pytest.approx(expected, rel=1e-6)


def test_event_fires_in_each_condition(evaluate):
    event = f"""<listOfEvents><event id="dose">
        <trigger>{MATH.format(f"<apply><geq/>{TIME}<cn>1.5</cn></apply>")}</trigger>
        <listOfEventAssignments><eventAssignment variable="S">{MATH.format("<cn>10</cn>")}
        </eventAssignment></listOfEventAssignments></event></listOfEvents></model>"""
    outputs, _ = evaluate(model=SBML.replace("</model>", event))
    decay = np.exp(-0.5 * np.array([0, 1, 0.5, 2.5]))
    assert outputs["level, starved"].tolist() == pytest.approx([3, 3, 10, 10] * decay, rel=1e-5)
    assert outputs["level, fed"].tolist() == pytest.approx(4 + [-1, -1, 6, 6] * decay, rel=1e-5)


@pytest.mark.parametrize(
    ("scale", "prior", "transform", "expected"),
    [
        ("log10", "|", np.log10, stats.uniform(-2, 3)),
        ("log10", "uniform|1;30", float, stats.uniform(1, 9)),
        ("log10", "parameterScaleUniform|-1;0", np.log10, stats.uniform(-1, 1)),
        ("log10", "parameterScaleNormal|0.5;2", np.log10, stats.norm(0.5, 2)),
        ("log", "parameterScaleLaplace|0.5;2", np.log, stats.laplace(0.5, 2)),
        ("lin", "parameterScaleNormal|0.5;2", float, stats.norm(0.5, 2)),
        ("log10", "laplace|0.5;2", float, stats.laplace(0.5, 2)),
        ("lin", "logNormal|0.5;2", np.log, stats.norm(0.5, 2)),
        ("log10", "logLaplace|0.5;2", np.log, stats.laplace(0.5, 2)),
    ],
)
def test_objective_prior_is_truncated_to_bounds(tmp_path, scale, prior, transform, expected):
    table = (
        "parameterId|parameterScale|lowerBound|upperBound|estimate|objectivePriorType"
        f"|objectivePriorParameters\ndecay|{scale}|0.01|10|1|{prior}"
    )
    path = write_problem(tmp_path / "problem", parameters=table)
    actual = analyze_petab_problem(path, path.parent).priors["decay"].to_scipy()
    low, *inner, high = (expected.cdf(transform(x)) for x in (0.01, 0.3, 4, 10))
    assert actual.cdf([0.3, 4]) == pytest.approx((np.array(inner) - low) / (high - low))


@pytest.mark.parametrize(
    ("stem", "old", "new", "message"),
    [
        ("problem.yaml", "version: 1", "version: 2.0.0", "format_version 2.0.0 is not supported"),
        ("problem.yaml", "[model.xml]", "[model.xml, b.xml]", "Several models"),
        ("problem.yaml", "[model.xml]", "['https://example.invalid/m.xml']", "URLs"),
        ("problem.yaml", "[model.xml]", "[../model.xml]", "no such file"),
        ("problem.yaml", "sbml_files", "model_files", "model_files is not supported"),
        ("parameters.tsv", "decay|log10", "decay|sqrt", "parameterScale 'sqrt' is not supported"),
        ("parameters.tsv", "|0.01|10|0.5", "|0|10|0.5", "decay: .*greater than 0"),
        ("measurements.tsv", "level|fed|1|", "other|fed|1|", "not a valid PEtab problem.*other"),
        ("measurements.tsv", "level|fed|1|", "level|fed|-1|", "negative"),
        (
            "model.xml",
            "<listOfReactions>",
            f"<listOfRules><algebraicRule>{MATH.format('<ci>P</ci>')}</algebraicRule></listOfRules>"
            "<listOfReactions>",
            "algebraic rules, which is not supported",
        ),
        ("model.xml", 'id="net"', 'id="net" fast="true"', "fast reactions"),
    ],
)
def test_unsupported_or_invalid_problem_is_refused_by_name(evaluate, stem, old, new, message):
    with pytest.raises((InputError, RunError), match=f"(?s){message}"):
        evaluate(**{stem.partition(".")[0]: PROBLEM_FILES[stem].replace(old, new)})
