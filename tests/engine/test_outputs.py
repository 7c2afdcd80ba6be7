"""Labelled, failed and malformed model outputs, and the arguments of a model's functions."""

import numpy as np
import pytest
from scipy import stats

from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from tests.support.engine import Fit, uniform

PRIOR = {"x": uniform(0, 5)}
PANDAS = "import pandas as pd\n"
CUSTOM, SUMMARY = {"kind": "custom"}, {"kind": "summary"}


def assert_distances(fit, expected):
    particles = fit.run(max_generations=1).read_particles()
    np.testing.assert_allclose(particles.distances, expected(particles.values[:, 0]), atol=1e-12)


@pytest.mark.parametrize(
    ("simulated", "observed"),
    [
        ("pd.Series({'b': 2 * x, 'a': x})", "pd.Series({'a': 1, 'b': 2})"),
        ("{'b': 2 * x, 'a': x}", "pd.Series({'a': 1, 'b': 2})"),
        ("{'y': pd.Series({'b': 2 * x, 'a': x})}", "{'y': pd.Series({'a': 1, 'b': 2})}"),
        (
            "{'y': pd.DataFrame({'b': [2 * x], 'a': [x]}), 'z': 3}",
            "{'z': 3, 'y': pd.DataFrame({'a': [1], 'b': [2]})}",
        ),
        ("pd.Series({1.5: 2 * x, 0.5: x})", "pd.Series({0.5: 1, 1.5: 2})"),
        (
            "{'y': pd.DataFrame({'v': [2 * x, x]}, ['b', 'a'])}",
            "{'y': pd.DataFrame({'v': [1, 2]}, ['a', 'b'])}",
        ),
        (
            "pd.DataFrame({'site': ['b', 'a'], 'v': [2 * x, x]})",
            "pd.DataFrame({'site': ['a', 'b'], 'v': [1, 2]})",
        ),
    ],
)
def test_labelled_outputs_are_matched_by_label(tmp_path, simulated, observed):
    source = PANDAS + (
        f"def simulate(params, rng):\n x = params['x']\n return {simulated}\n"
        f"def observed(): return {observed}"
    )
    fit = Fit(tmp_path, source, PRIOR, None)
    assert_distances(fit, lambda x: 5**0.5 * abs(x - 1))
    resumed = fit.run(max_generations=2).read_particles()
    np.testing.assert_allclose(resumed.distances, 5**0.5 * abs(resumed.values[:, 0] - 1))


def test_rows_are_matched_with_the_design_column(tmp_path):
    source = PANDAS + (
        "def simulate(params, rng):\n"
        " return pd.DataFrame({'t': [1, 2], 'y': [params['x'], 2 * params['x']]})"
    )
    data = Dataset({"t": np.array([2.0, 1.0]), "y": np.array([2.0, 1.0])}, ("t",))
    assert_distances(Fit(tmp_path, source, PRIOR, data), lambda x: 5**0.5 * abs(x - 1))


@pytest.mark.extended
@pytest.mark.parametrize(
    "summary", ["counts", "{'counts': counts}", "collections.Counter(data[:, 0].tolist())"]
)
def test_value_counts_summary_gives_the_beta_posterior(tmp_path, summary):
    source = PANDAS + (
        "import collections\n"
        "def simulate(params, rng): return rng.random(8) < params['p']\n"
        f"def summary(data):\n counts = pd.Series(data[:, 0]).value_counts()\n return {summary}"
    )
    data, priors = [1, 1, 0, 0, 0, 0, 0, 0], {"p": uniform(0, 1)}
    fit = Fit(tmp_path, source, priors, data, distance=SUMMARY).run()
    assert fit.stop_reason == "exact_match"
    exact = stats.beta(3, 7)
    np.testing.assert_allclose(
        np.ravel(fit.compute_moments()), [exact.mean(), exact.std()], atol=0.035
    )


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        ("{f'above {data.max() > 3}': 1.0}", r"x=\d.*the keys \['above True'\]"),
        ("pd.Series(1.0, [f'above {data.max() > 3}'])", r"x=\d.*the labels \['above True'\]"),
        ("pd.Series(data[:, 0]).sort_values()", r"sort_index.*to_numpy"),
    ],
)
def test_summary_with_other_or_ambiguous_labels_is_rejected(tmp_path, summary, message):
    source = PANDAS + (
        f"def simulate(params, rng): return [params['x'], 0]\ndef summary(data): return {summary}"
    )
    with pytest.raises(RunError, match=message):
        Fit(tmp_path, source, PRIOR, [2, 1], distance=SUMMARY).run()


@pytest.mark.extended
@pytest.mark.parametrize("failure", ["np.nan", "np.inf", "{'a': np.nan, 'b': np.nan}"])
@pytest.mark.parametrize(
    "kind",
    ["euclidean", "summary", "adaptive_euclidean", "wasserstein", "energy", "mmd", "custom"],
)
def test_scalar_nan_rejects_the_simulation_under_every_distance(tmp_path, kind, failure):
    source = f"""
        def simulate(params, rng):
            return {failure} if params["x"] > 2 else params["x"] + rng.normal(size=(4, 2))
        def distance(simulated, observed): return abs(simulated - observed).sum()
    """
    data = {"a": [1, 2, 0, 1], "b": [0, 1, 2, 1]}
    fit = Fit(tmp_path, source, PRIOR, data, distance={"kind": kind}, scheme="classic")
    totals = fit.run(max_generations=1).statistics
    assert fit.read_particles().values.max() <= 2
    assert totals.failure_counts == {"non_finite": totals.failed_simulations}
    assert totals.failed_simulations / totals.simulations == pytest.approx(0.6, abs=0.06)


EVENTS = """
    def simulate(params, rng): return np.ones(rng.poisson(params["x"]))
    def summary(data): return {}
"""


def test_empty_output_is_scored_by_a_summary_that_accepts_it(tmp_path):
    spec = {"distance": SUMMARY, "epsilon": {"thresholds": [1]}, "scheme": "classic"}
    source = EVENTS.replace("{}", "len(data)")
    fit = Fit(tmp_path, source, PRIOR, [1], population_size=2000, **spec).run()
    x = np.linspace(0, 5, 2001)
    expected = np.average(x, weights=stats.poisson.cdf(2, x))
    assert fit.compute_moments()[0] == pytest.approx(expected, abs=0.1)
    assert fit.statistics.failed_simulations == 0
    assert fit.statistics.empty_outputs / fit.statistics.simulations == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("distance", [SUMMARY, {"kind": "wasserstein"}])
def test_empty_output_that_cannot_be_scored_is_counted_as_empty(tmp_path, distance):
    source = EVENTS.replace("{}", "data.max()")
    totals = Fit(tmp_path, source, PRIOR, [1], distance=distance).run(max_generations=1).statistics
    assert totals.failure_counts == {"empty": totals.empty_outputs}


@pytest.mark.parametrize("batched", [False, True])
def test_custom_distance_gets_integers_and_extra_keys(tmp_path, batched):
    source = f"""
        def {"simulate_batch" if batched else "simulate"}(params, rng):
            counts = np.stack([np.int64(params["x"])] * 3, axis=-1)
            return {{"y": counts, "penalty": params["x"] / 10, "solver": "exact"}}
        def distance(simulated, observed):
            assert simulated["solver"] == "exact"
            a, b = (np.bincount(each["y"], minlength=6) for each in (simulated, observed))
            return abs(a - b).sum() + simulated["penalty"]
    """
    fit = Fit(tmp_path, source, PRIOR, {"y": [1, 1, 1]}, distance=CUSTOM)
    assert_distances(fit, lambda x: 6 * (x.astype(int) != 1) + x / 10)


@pytest.mark.parametrize("has_dataset", [False, True])
def test_custom_distance_gets_data_frames_inside_a_dict(tmp_path, has_dataset):
    source = PANDAS + (
        "def simulate(params, rng):\n"
        " return {'table': pd.DataFrame({'b': [params['x'], 0], 'a': [3, 4]})}\n"
        "def distance(simulated, observed):\n"
        " assert observed['table'].a.dtype.kind == 'i'\n"
        " return (simulated['table'] - observed['table']).abs().to_numpy().sum()\n"
        "def observed(): return {'table': pd.DataFrame({'a': [3, 5], 'b': [1, 0]})}"
    )
    data = {"a": [3, 5], "b": [1, 0]} if has_dataset else None
    assert_distances(Fit(tmp_path, source, PRIOR, data, distance=CUSTOM), lambda x: abs(x - 1) + 1)


@pytest.mark.parametrize(
    "signature",
    [
        "params, *, rng, observed",
        "params, observed, rng",
        "rng, observed, params",
        "params, scale=1, observed=None, rng=None",
        "params, observed, rng, /",
    ],
)
def test_rng_and_observed_are_passed_by_name(tmp_path, signature):
    source = f"def simulate({signature}): return params['x'] * observed['t'] + rng.uniform(0, 0)"
    data = Dataset({"t": np.array([3.0, 4.0]), "y": np.array([3.0, 4.0])}, ("t",))
    assert_distances(Fit(tmp_path, source, PRIOR, data), lambda x: 5 * abs(x - 1))


@pytest.mark.parametrize(
    ("output", "functions", "kind", "message"),
    [
        ("np.ones((2, 2))", "", "euclidean", r"shape \(2, 2\).*\(3, 2\).*NaN"),
        ("np.ones((2, 3))", "", "wasserstein", "transposing"),
        ("{'a': [1], 'b': [1, 2]}", "", "summary", "not equally long"),
        ("np.ones((4, 2))", "def summary(data): return data", "summary", "8 numbers, but 6"),
        ("np.ones((4, 2))", "def summary(data): return 1 / (4 - len(data))", "summary", "ZeroDiv"),
        ("np.ones((4, 2))", "def distance(a, b): return len(b) - len(a)", "custom", "negative"),
        ("np.ones((4, 2))", "def distance(a, b): return (a - b).max()**2", "custom", "broadcast"),
    ],
)
def test_output_error_names_the_parameter_values(tmp_path, output, functions, kind, message):
    source = (
        f"def simulate(params, rng): return {output} if params['x'] > 4 else np.ones((3, 2))\n"
        + functions
    )
    data = {"a": [1, 2, 3], "b": [1, 2, 3]}
    with pytest.raises(RunError, match=rf"(?s)x=4\.\d+.*{message}") as failure:
        Fit(tmp_path, source, PRIOR, data, distance={"kind": kind}).run()
    assert "Wasserstein" not in str(failure.value)


@pytest.mark.parametrize("kind", ["euclidean", "adaptive_euclidean"])
def test_constant_statistic_that_differs_from_the_data_is_no_exact_match(tmp_path, kind):
    source = "def simulate(params, rng): return [rng.poisson(params['x']), 0]"
    spec = {"distance": {"kind": kind, "scale": "mad"}, "scheme": "classic"}
    fit = Fit(tmp_path, source, PRIOR, [2, 7], **spec).run(max_generations=6)
    assert (fit.stop_reason, fit.last_generation.epsilon) == ("max_generations", 1)


def test_statistic_that_is_constant_at_first_still_counts_later(tmp_path):
    source = """
        def simulate_batch(params, rng):
            return np.column_stack([params["x"], abs(params["x"] - 1) < 2e-4])
    """
    fit = Fit(tmp_path, source, PRIOR, [1, 0], distance={"kind": "euclidean", "scale": "mad"})
    assert abs(fit.run().read_particles().values - 1).min() >= 2e-4


@pytest.mark.parametrize(
    "definition",
    [
        "SCALE = {}\ndef distance(a, b): return SCALE * abs(a - b).sum()",
        "def distance(a, b, scale={}): return scale * abs(a - b).sum()",
        "def scale(d): return {} * d\ndef distance(a, b): return scale(abs(a - b).sum())",
        "W = dict(w=np.array([{}]))\ndistance = lambda a, b: sum(W['w'] * abs(d) for d in a - b)",
        "class D:\n def __init__(self, s): self.s = s\n"
        " def __call__(self, a, b): return self.s * abs(a - b).sum()\ndistance = D({})",
        "SCALE = {}\ndef summary(data): return SCALE * (data - 1)",
    ],
    ids=["global", "default", "helper", "array", "attribute", "summary equal on the data"],
)
def test_candidates_with_unequal_distances_are_rejected(tmp_path, definition):
    def run(*scales):
        model = "def simulate(params, rng): return [params['x'] + rng.normal()]\n"
        sources = [model + definition.format(scale) for scale in scales]
        spec = {"distance": SUMMARY if "summary" in definition else CUSTOM, "scheme": "classic"}
        return Fit(tmp_path, sources, [PRIOR, PRIOR], [1], **spec).run(max_generations=1)

    with pytest.raises(RunError, match="cannot be compared"):
        run(1, 100)
    assert run(100, 100).statistics.model_probabilities == pytest.approx([0.5, 0.5], abs=0.15)
