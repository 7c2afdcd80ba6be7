import numpy as np
import pytest

from abcboard_core.analysis import findings
from abcboard_core.gallery import load_gallery
from abcboard_core.run_statistics import Generation, RunStatistics
from abcboard_core.spec.priors import IntegerPrior, NormalPrior, UniformPrior
from tests.analysis.samples import make_population

UNIT = {"kind": "uniform", "low": 0, "high": 1}


def get_kinds(results):
    return [finding.kind for finding in results]


def fit_findings(server, expression, observed, priors, **spec):
    """Fit a batched model that returns `expression`, and return its findings by kind."""
    source = f"""
        import numpy as np
        def simulate_batch(p, rng):
            a, b = p["a"][:, None], p.get("b", p["a"])[:, None]
            noise = rng.normal(size=(len(a), {len(observed)}))
            return {expression}
    """
    run = server.run_to_completion(
        model=server.upload_model(source),
        dataset=server.upload_dataset("y\n" + "\n".join(map(str, observed))),
        priors=priors,
        **{"population_size": 300, "stop": {"max_simulations": 20_000}} | spec,
    )
    results = server.get(f"/runs/{run['id']}/findings")
    assert all(finding["text"] and finding["advice"] for finding in results)
    return {finding["kind"]: finding for finding in results}


def test_dominant_particle_reports_its_weight():
    (finding,) = findings.check_weights(make_population({"a": range(1001)}, [9000] + [1] * 1000))
    assert finding.kind == "dominant_particle"
    assert "90% of the weight" in finding.text


def test_low_ess_raises_few_effective_particles():
    collapsed = make_population({"a": range(1000)}, [1000] * 60 + [1] * 940)
    assert get_kinds(findings.check_weights(collapsed)) == ["few_effective_particles"]
    assert not get_kinds(findings.check_weights(make_population({"a": range(1000)})))


def test_earlier_collapse_is_reported_after_ess_recovers():
    def check_sizes(*sizes):
        generations = [
            Generation(t=t, epsilon=1, simulations=1, ess=ess, walltime_s=1)
            for t, ess in enumerate(sizes)
        ]
        return list(findings.check_earlier_collapse(generations))

    assert "8 of 1,000 particles in generation 1" in check_sizes(1000, 8, 700)[0].text
    assert not check_sizes(1000, 300, 700)


def test_small_population_raises_few_effective_particles(server):
    results = fit_findings(server, "a + 0.1 * noise", [0.5], {"a": UNIT}, population_size=20)
    assert list(results) == ["few_effective_particles"]


@pytest.mark.extended
def test_unreachable_data_raises_stalled_threshold_and_poor_fit(server):
    observed = np.tile([-3, 3], 10)
    arguments = (server, "a + 0.01 * noise", observed + 0.5, {"a": UNIT})
    results = fit_findings(*arguments, distance={"kind": "euclidean"})
    assert {"stalled_threshold", "poor_fit"} <= set(results)
    assert {"atypical_data", "poor_fit"} <= set(fit_findings(*arguments))


def test_early_stop_raises_still_moving(server):
    results = fit_findings(
        server, "a + 1e-4 * noise", [0.5], {"a": UNIT}, stop={"max_generations": 5}
    )
    assert list(results) == ["still_moving"]


def test_data_outside_prior_support_raises_at_prior_bound(server):
    results = fit_findings(server, "a + 0.1 * noise", [1.1], {"a": UNIT})
    assert list(results) == ["at_prior_bound"]
    assert "upper bound, 1," in results["at_prior_bound"]["text"]


def test_unused_parameter_raises_equals_prior(server):
    results = fit_findings(
        server, "a + 0.1 * noise", [0.5], {"a": UNIT, "b": UNIT}, population_size=1000
    )
    assert results["equals_prior"]["parameters"] == ["b"]


def test_factors_of_product_raise_trade_off(server):
    results = fit_findings(server, "a * b + 0.005 * noise", [0.2], {"a": UNIT, "b": UNIT})
    assert results["trade_off"]["parameters"] == ["a", "b"]


@pytest.mark.extended
def test_order_invariant_distance_on_ar1_raises_trade_off(server):
    spec = {"population_size": 200, "stop": {"max_simulations": 20_000}}
    run = server.run_to_completion(model="ar1", distance={"kind": "wasserstein"}, **spec)
    assert "trade_off" in [finding["kind"] for finding in server.get(f"/runs/{run['id']}/findings")]


def test_nan_on_most_of_prior_raises_failing_simulations(server):
    results = fit_findings(
        server, "np.where(a > 0.4, np.nan, a + 0.03 * noise)", [0.2], {"a": UNIT}
    )
    assert list(results) == ["failing_simulations"]
    assert "gave NaN or infinite output (" in results["failing_simulations"]["text"]


@pytest.mark.parametrize(
    ("failure_counts", "expected"),
    [
        ({"empty": 30, "non_finite": 0}, "gave empty output (30)."),
        ({"non_finite": 10, "empty": 20}, "gave NaN or infinite output (10) or empty output (20)."),
        ({}, "gave NaN, infinite or empty output."),
    ],
)
def test_failing_simulations_names_the_cause(failure_counts, expected):
    statistics = RunStatistics(
        simulations=100, failed_simulations=30, failure_counts=failure_counts
    )
    (finding,) = findings.check_failures(statistics)
    assert f"30% of the simulations {expected}" in finding.text


def test_unrepeatable_is_raised_only_for_unrepeatable_run():
    assert get_kinds(findings.check_repeatability(RunStatistics(unrepeatable=True))) == [
        "unrepeatable"
    ]
    assert get_kinds(findings.check_repeatability(RunStatistics())) == []


@pytest.mark.parametrize("exponent", [0.7, 1, 2, 3])
def test_boundary_exponent_matches_power_law(exponent):
    offsets = (np.arange(10_000) + 0.5) / 10_000
    estimate = findings.estimate_boundary_exponent(offsets, offsets ** (exponent - 1))
    assert estimate == pytest.approx(exponent, rel=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_at_prior_bound_separates_vanishing_from_peaked_density(sign):
    rng = np.random.default_rng(0)
    priors = {"rate": UniformPrior(low=min(0, 8 * sign), high=max(0, 8 * sign))}

    def count_findings(shape):
        samples = (rng.gamma(shape, size=100) for _ in range(100))
        populations = (make_population({"rate": sign * s[s < 8]}, priors=priors) for s in samples)
        return sum(len(list(findings.check_prior_bounds(p))) for p in populations)

    assert count_findings(shape=2) <= 3
    assert count_findings(shape=1) >= 90


def test_prior_checks_support_integer_parameters():
    rng, priors = np.random.default_rng(0), {"n": IntegerPrior(low=1, high=20)}
    flat = make_population({"n": rng.integers(1, 21, 1000)}, priors=priors)
    concentrated = make_population({"n": np.minimum(rng.geometric(0.5, 1000), 20)}, priors=priors)
    for sample, expected in ((flat, ["equals_prior"]), (concentrated, ["at_prior_bound"])):
        results = [*findings.check_prior_change(sample), *findings.check_prior_bounds(sample)]
        assert get_kinds(results) == expected


def test_bimodal_and_mildly_contracted_posteriors_raise_nothing():
    rng = np.random.default_rng(0)
    side = rng.choice([-0.8, 0.8], 1000)
    priors = dict.fromkeys("ab", UniformPrior(low=-1, high=1)) | {"c": NormalPrior(mean=0, sd=1)}
    two_modes = {name: rng.normal(side, 0.05) for name in "ab"}
    sample = make_population(two_modes | {"c": rng.normal(0, 0.7, 1000)}, priors=priors)
    for check in (
        findings.check_correlations,
        findings.check_prior_bounds,
        findings.check_prior_change,
    ):
        assert not get_kinds(check(sample))


def test_trade_off_limit_depends_on_contraction():
    draws = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], 1000)
    for prior_sd, expected in ((1.5, ["trade_off"]), (5, [])):
        priors = dict.fromkeys("ab", NormalPrior(mean=0, sd=prior_sd))
        sample = make_population(dict(zip("ab", draws.T, strict=True)), priors=priors)
        assert get_kinds(findings.check_correlations(sample)) == expected


FAST_MODELS = ("bivariate_normal", "g_and_k", "mg1_queue", "sir", "two_moons")
# The bivariate g-and-k is excluded: its budget leaves g2 at the prior, and g1 still moving.
CONVERGING_MODELS = [name for name in load_gallery() if name != "bivariate_g_and_k"]


@pytest.mark.extended
@pytest.mark.parametrize(
    "name",
    [n if n in FAST_MODELS else pytest.param(n, marks=pytest.mark.slow) for n in CONVERGING_MODELS],
)
def test_gallery_run_with_suggested_settings_passes_all_checks(server, name):
    suggested = load_gallery()[name].comparison
    run = server.run_to_completion(
        model=name, population_size=suggested.population_size, stop=suggested.stop.model_dump()
    )
    assert server.get(f"/runs/{run['id']}/checks") == {"findings": [], "skipped": []}
