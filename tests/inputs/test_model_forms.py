"""Each supported form of model file, from upload to a known posterior."""

import numpy as np
import pytest
from scipy import stats

from tests.inputs.posteriors import compute_sd, fit_posterior, mean

WIDE_PRIORS = {"a": {"kind": "uniform", "low": 0, "high": 5}}
SHORT_RUN = {"population_size": 50, "stop": {"max_simulations": 1500}}


def test_pyabc_script_recovers_conjugate_posterior(server, tmp_path):
    script = f"""
        import numpy as np
        import pyabc

        def model(parameter):
            return {{"data": parameter.mu + 0.5 * np.random.randn()}}

        def distance(x, x0):
            return abs(x["data"] - x0["data"])

        prior = pyabc.Distribution(mu=pyabc.RV("norm", 1, 0.5))
        abc = pyabc.ABCSMC(model, prior, distance, population_size=1000)
        observation = 2
        abc.new("sqlite:///{tmp_path}/own.db", {{"data": observation}})
        history = abc.run(minimum_epsilon=0.1, max_nr_populations=10)

        def observed():
            return {{"data": observation}}
    """
    posterior = fit_posterior(
        server,
        model=server.upload_model(script),
        priors={"mu": {"kind": "normal", "mean": 1, "sd": 0.5}},
        distance={"kind": "custom"},
        scheme="pooled",
        population_size=400,
        stop={"max_simulations": 8000},
    )
    # Within 3.5 standard errors, at 300 effective particles.
    assert mean(posterior, "mu") == pytest.approx(1.5, abs=0.075)
    assert compute_sd(posterior, "mu") == pytest.approx(0.5**1.5, rel=0.15)
    assert not (tmp_path / "own.db").exists()


@pytest.mark.extended
@pytest.mark.parametrize(
    ("source", "entry"),
    [
        ("def simulate(p, rng, observed):\n return {'y': p['a'] * observed.t, 'z': 'no'}", None),
        ("def simulate(p, rng, observed):\n return observed.assign(y=p['a'] * observed.t)", None),
        ("class Line:\n def at(self, p):\n  return [p.a, 2 * p.a]\nline = Line()", "line.at"),
    ],
    ids=["dict", "data frame", "method"],
)
def test_slope_is_recovered_for_each_model_form(server, source, entry):
    data = server.post("/datasets", files={"file": ("d", "t,y\n1,3\n2,6")}, data={"design": "t"})
    model = server.upload_model(source, entry=entry)
    posterior = fit_posterior(
        server, model=model, dataset=data["id"], priors=WIDE_PRIORS, **SHORT_RUN
    )
    assert mean(posterior, "a") == pytest.approx(3, abs=0.05)


def test_model_probabilities_match_beta_binomial(server):
    """Exact matches of a count make ABC exact. The third model has nothing to infer."""
    model = server.upload_model(
        "def simulate_batch(params, rng):\n    return rng.binomial(20, params['p'])"
    )
    priors = [
        {"kind": "beta", "alpha": 1, "beta": 1},
        {"kind": "beta", "alpha": 8, "beta": 3},
        {"kind": "fixed", "value": 0.5},
    ]
    run = server.run_to_completion(
        candidates=[{"model": model, "priors": {"p": prior}} for prior in priors],
        dataset=server.upload_dataset("heads\n14\n"),
        population_size=3000,
        stop={"min_epsilon": 0},
    )

    counts = [stats.betabinom(20, 1, 1), stats.betabinom(20, 8, 3), stats.binom(20, 0.5)]
    assert run["generations"][-1]["epsilon"] == 0
    for generation in run["generations"]:
        accepted_counts = [k for k in range(21) if abs(k - 14) <= generation["epsilon"]]
        evidence = np.array([count.pmf(accepted_counts).sum() for count in counts])
        error = 4 * 0.5 / generation["ess"] ** 0.5
        exact = pytest.approx(evidence / evidence.sum(), abs=error)
        assert generation["model_probabilities"] == exact
    assert run["model_probabilities"] == exact
    second = server.get(f"/runs/{run['id']}/posterior", model=1)
    assert mean(second, "p") == pytest.approx(stats.beta(8 + 14, 3 + 6).mean(), abs=0.01)
