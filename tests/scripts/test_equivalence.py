"""Each public pyABC object runs on the fast engine with equal values, or on stock pyABC."""

import inspect

import numpy as np
import pyabc
import pyabc.external
import pytest
import scipy.stats

from abcboard_core.errors import InputError
from abcboard_worker.models.script.equivalence import NoEquivalentError, convert_prior
from abcboard_worker.models.script.recorder import RunCall
from abcboard_worker.scripts.translation import describe_analysis
from tests.support.scripts import Script

SUMSTATS = """
class Rows(pyabc.Sumstat):
    def __call__(self, data): return data["y"]
class Means(pyabc.Sumstat):
    def __call__(self, data): return data["y"].mean(axis=0)
"""
DATA = {"y": np.arange(12.0).reshape(6, 2) % 5 / 4, "z": 0.5}
FAST_CLASSES = {
    "FunctionDistance", "PNormDistance", "WassersteinDistance", "SlicedWassersteinDistance",
    "ListEpsilon", "ConstantEpsilon", "QuantileEpsilon", "MedianEpsilon", "UniformAcceptor",
    "MultivariateNormalTransition", "ConstantPopulationSize", "FunctionModel",
}  # fmt: skip
ROLES = {
    pyabc.Distance: "distance_function",
    pyabc.Epsilon: "eps",
    pyabc.Acceptor: "acceptor",
    pyabc.transition.Transition: "transitions",
    pyabc.populationstrategy.PopulationStrategy: "population_size",
    pyabc.Model: "models",
}
NAMESPACE = {"pyabc": pyabc}
exec(SUMSTATS, NAMESPACE)
REQUIRED_ARGUMENTS = {
    "fun": min, "sample_function": min, "sumstat": NAMESPACE["Rows"](), "values": [30, 20, 10],
    "constant_epsilon_value": 1, "nr_particles": 10, "start_nr_particles": 10, "distances": [min],
    "predictor": pyabc.LinearPredictor(), "p": 0.5, "domain": np.arange(3), "executable": "sh",
    "mapping": {"mu": pyabc.LocalTransition()}, "file": "model.sh",
}  # fmt: skip


def list_public_classes():
    modules = ("distance", "epsilon", "acceptor", "transition", "populationstrategy", "model")
    members = (vars(getattr(pyabc, name)).values() for name in (*modules, "external"))
    classes = {each for values in members for each in values if inspect.isclass(each)}
    concrete = (each for each in classes if issubclass(each, tuple(ROLES)))
    return sorted((c for c in concrete if not inspect.isabstract(c)), key=lambda c: c.__name__)


def construct(cls, **arguments):
    for name, parameter in inspect.signature(cls).parameters.items():
        if parameter.default is parameter.empty and name in REQUIRED_ARGUMENTS:
            arguments.setdefault(name, REQUIRED_ARGUMENTS[name])
    return cls(**arguments)


def describe(value=None, constructor_arguments=(), **run_arguments):
    abc = pyabc.ABCSMC(min, pyabc.Distribution(mu=pyabc.RV("norm")))
    abc.x_0 = DATA
    for base, role in ROLES.items():
        if isinstance(value, base):
            setattr(abc, role, [value] if role in ("models", "transitions") else value)
    arguments = {"max_nr_populations": 3} | run_arguments
    return describe_analysis(RunCall(abc, 1, dict(constructor_arguments), {}, arguments), 0)


@pytest.mark.parametrize("cls", list_public_classes(), ids=lambda cls: cls.__name__)
def test_public_class_is_translated_or_named_as_the_reason_for_stock_pyabc(cls):
    reasons = describe(construct(cls)).stock_reasons
    if cls.__name__ in FAST_CLASSES:
        assert reasons == []
        subclass = type("Mine", (cls,), {})
        assert "Mine" in describe(construct(subclass)).stock_reasons[0]
        value = construct(cls)
        value.unknown_setting = 1
        assert "unknown_setting" in describe(value).stock_reasons[0]
    else:
        assert cls.__name__ in reasons[0]


def test_every_fast_class_is_walked():
    assert {cls.__name__ for cls in list_public_classes()} > FAST_CLASSES


@pytest.mark.parametrize(
    ("analysis", "reason"),
    [
        (lambda: describe(pyabc.MedianEpsilon(weighted=False)), "weighted"),
        (lambda: describe(pyabc.ListEpsilon([1, 2])), "ListEpsilon"),
        (lambda: describe(pyabc.UniformAcceptor(use_complete_history=True)), "complete_history"),
        (lambda: describe(pyabc.MultivariateNormalTransition(scaling=2)), "scaling"),
        (lambda: describe(pyabc.ConstantPopulationSize(10, 20)), "nr_calibration_particles"),
        (lambda: describe(pyabc.PNormDistance(fixed_weights={1: {"z": 1}})), "each generation"),
        (lambda: describe(constructor_arguments={"new_option": 1}), "new_option"),
        (lambda: describe(min_eps_diff=0.1), "min_eps_diff"),
    ],
)
def test_untranslated_argument_is_named_as_the_reason_for_stock_pyabc(analysis, reason):
    assert reason in analysis().stock_reasons[0]


@pytest.mark.parametrize(
    "distance",
    [
        "None",
        "PNormDistance(p=3)",
        "PNormDistance(p=np.inf)",
        "PNormDistance(fixed_weights={f'y:{i}': i for i in range(12)} | {'z': 9})",
        "PNormDistance(p=2, sumstat=Means())",
        "PNormDistance(sumstat=IdentitySumstat(trafos=[np.square, np.abs]))",
        "WassersteinDistance(Rows())",
        "WassersteinDistance(Rows(), p=1)",
        "WassersteinDistance(Rows(), p=1, dist='euclidean')",
        "WassersteinDistance(Rows(), p=2, dist='euclidean')",
        "SlicedWassersteinDistance(Rows(), n_proj=7, seed=3)",
        "SlicedWassersteinDistance(Rows(), p=1, seed=0)",
        "SlicedWassersteinDistance(Rows(), metric='cityblock', p=1, seed=0)",
    ],
)
def test_fast_path_distances_equal_pyabc_values(tmp_path, distance):
    source = (
        SUMSTATS
        + f"""
def model(p): return {{"z": p["mu"], "y": np.sin(p["mu"] * np.arange(12)).reshape(6, 2)}}
data = {{"y": np.array({DATA["y"].tolist()}), "z": 0.5}}
abc = ABCSMC(model, prior, {distance}, 20)
"""
    )
    script = Script(tmp_path, source + "abc.new('sqlite://', data); abc.run(max_nr_populations=2)")
    assert not script.analyses[0].stock_reasons
    particles, _ = script.run().read_last_generation()
    namespace = {"prior": pyabc.Distribution(), "np": np, "pyabc": pyabc} | vars(pyabc)
    exec(source, namespace)
    reference = namespace["abc"].distance_function
    reference.initialize(t=0, get_sample=None, x_0=DATA, total_sims=0)
    expected = [reference(namespace["model"]({"mu": mu}), DATA, 0) for (mu,) in particles.values]
    np.testing.assert_allclose(particles.distances, expected, rtol=1e-9)


def test_norm_matches_data_frames_by_position_as_pyabc_does(tmp_path):
    source = """
        import pandas as pd
        def model(p): return {"table": pd.DataFrame({"b": [p["mu"]], "a": [0]})}
        abc = ABCSMC(model, prior); abc.new("sqlite://", {"table": pd.DataFrame({"a": [1], "b": [0]})})
        abc.run(max_nr_populations=1)
    """  # noqa: E501
    particles, _ = Script(tmp_path, source).run().read_last_generation()
    np.testing.assert_allclose(particles.distances, abs(particles.values[:, 0] - 1))


@pytest.mark.extended
def test_distance_function_gets_statistics_and_data_as_they_are(tmp_path):
    source = """
        def summarize(x): return {"values": [x["y"], np.nan], "label": "simulated"}
        def distance(x, x_0):
            assert (x["label"], x_0["label"], type(x["values"])) == ("simulated", "real", list)
            return abs(x["values"][0] - x_0["target"])
        abc = ABCSMC(model, prior, distance, 1000, summarize)
        abc.new("sqlite://", {"target": 1, "label": "real"}); abc.run(0.05)
    """
    script = Script(tmp_path, source)
    assert not script.analyses[0].stock_reasons
    assert script.run().compute_moments() == pytest.approx((0.8, 0.2**0.5), abs=0.06)


@pytest.mark.parametrize(
    "arguments",
    [
        ("uniform", 0.1, 0.2),
        ("loguniform", 0.01, 10),
        ("randint", 1, 21),
        ("norm", -0.7, 0.25),
        ("truncnorm", -1, np.inf, 5, 3),
        ("lognorm", 0.5, 0, 10),
        ("gamma", 2, 0, 4),
        ("expon", 0, 4),
        ("beta", 2, 5),
        ("gamma", 2, 1),
        ("beta", 2, 5, 0, 10),
        ("randint", 0, 5, 3),
        ("cauchy",),
    ],
)
def test_priors_have_scipy_quantiles(arguments):
    (prior,) = convert_prior(pyabc.Distribution(a=pyabc.RV(*arguments))).values()
    levels, expected = [0.001, 0.3, 0.999], getattr(scipy.stats, arguments[0])(*arguments[1:])
    assert prior.to_scipy().ppf(levels) == pytest.approx(expected.ppf(levels))


@pytest.mark.parametrize(
    "variable",
    [
        pyabc.RV("multivariate_normal", [0, 0]),
        pyabc.LowerBoundDecorator(pyabc.RV("norm"), 0),
    ],
)
def test_prior_without_exact_equivalent_is_not_converted(variable):
    with pytest.raises(NoEquivalentError, match="of a"):
        convert_prior(pyabc.Distribution(a=variable))


def run_schedule(tmp_path, epsilon, arguments, model="", **overrides):
    source = (
        f"{model}\nabc = ABCSMC(model, prior, population_size=300, eps={epsilon})\n"
        f"abc.new('sqlite://', dict(y=1)); abc.run({arguments})"
    )
    return Script(tmp_path, source).run(**overrides)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("epsilon", "arguments", "model"),
    [
        ("QuantileEpsilon(2, alpha=0.7, quantile_multiplier=0.8)", "max_nr_populations=3", ""),
        ("ConstantEpsilon(1)", "max_nr_populations=2", ""),
        ("ListEpsilon([3, 1, 0.5, 0.1])", "max_total_nr_simulations=1500", ""),
        ("ListEpsilon([9, 0.5, 0.1])", "min_acceptance_rate=0.5", ""),
        ("None", "max_nr_populations=2", "def model(p): return {'y': float(p['mu'] > 1.5)}"),
    ],
    ids=["quantile", "constant", "budget", "acceptance rate", "tied distances"],
)
def test_thresholds_and_stop_rules_agree_with_stock_pyabc(tmp_path, epsilon, arguments, model):
    fast, stock = (
        run_schedule(tmp_path, epsilon, arguments, model, scheme=scheme)
        for scheme in ("classic", "pyabc")
    )
    assert fast.epsilons == pytest.approx(stock.epsilons, rel=0.25)
    assert fast.stop_reason == stock.stop_reason


def test_negative_distance_ends_the_run_at_pyabc_default_minimum_epsilon(tmp_path):
    source = """
        abc = ABCSMC(model, prior, lambda x, x_0: np.log(abs(x["y"] - x_0["y"]) / 0.5), 200)
        abc.new("sqlite://", {"y": 1}); abc.run(max_nr_populations=9)
    """
    script = Script(tmp_path, source).run()
    assert script.stop_reason == "min_epsilon"
    assert script.epsilons[-1] <= 0 < script.epsilons[-2]


@pytest.mark.extended
def test_model_list_gives_the_closed_form_probabilities(tmp_path):
    source = """
        def shifted(p): return {"y": model(p)["y"] + 1}
        abc = ABCSMC([model, shifted], [prior, prior], population_size=3000)
        abc.new("sqlite://", {"y": 1.5}); abc.run(0.1)
    """
    script = Script(tmp_path, source).run()
    evidence = scipy.stats.norm([0, 1], 1.25**0.5).pdf(1.5)
    assert script.resolve().build_record().model_names == ["model", "shifted"]
    assert script.statistics.model_probabilities == pytest.approx(
        evidence / evidence.sum(), abs=0.035
    )


@pytest.mark.parametrize("scheme", ["classic", "pooled", "pyabc"])
def test_spec_fields_override_the_script(tmp_path, scheme):
    overrides = {
        "priors": {"mu": {"kind": "uniform", "low": 5, "high": 6}},
        "population_size": 30,
        "stop": {"max_generations": 2},
    }
    script = run_schedule(tmp_path, None, "max_nr_populations=5", scheme=scheme, **overrides)
    particles, _ = script.read_last_generation()
    assert (len(script.epsilons), len(particles.weights)) == (2, 30)
    assert 5 < particles.values.min() < particles.values.max() < 6


def test_pooled_scheme_never_drops_a_schedule_silently(tmp_path):
    with pytest.raises(InputError, match="would ignore the script's eps"):
        run_schedule(tmp_path, "ListEpsilon([2, 1])", "max_nr_populations=2", scheme="pooled")
    script = Script(
        tmp_path, "abc = ABCSMC(model, prior); abc.new('sqlite://', {'y': 1}); abc.run()"
    )
    assert "its own thresholds" in script.resolve(scheme="pooled").scheme_reason


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scheme": "pooled"}, "scheme: only stock pyABC can run the transition LocalTransition"),
        ({"distance": {"kind": "energy"}}, "distance: stock pyABC"),
        ({"priors": {"typo": {"kind": "normal", "mean": 0, "sd": 1}}}, "priors.typo"),
        ({"analysis": 1}, "analysis: choose"),
    ],
)
def test_override_that_cannot_apply_is_rejected(tmp_path, overrides, message):
    source = (
        "abc = ABCSMC(model, prior, transitions=LocalTransition()); abc.new('sqlite://', {'y': 1})"
    )
    with pytest.raises(InputError, match=message):
        Script(tmp_path, f"{source}; abc.run()").resolve(**overrides)
