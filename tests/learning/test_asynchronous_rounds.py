import numpy as np
import pytest

from tests.support.engine import Fit, normal


@pytest.mark.extended
def test_neural_posterior_is_exact_when_duration_depends_on_parameter_and_noise(tmp_path):
    source = """
        import time
        def simulate(params, rng):
            noise = rng.normal()
            time.sleep(0.1 * np.exp(np.clip(params["x"] / 2 + noise, -3, 3)))
            return [params["x"] + noise]
    """
    spec = {"scheme": "neural", "distance": {"kind": "learned"}, "scheduling": "asynchronous"}
    fit = Fit(tmp_path, source, {"x": normal(0, 3)}, [1], population_size=1000, **spec)
    assert fit.run(cores=32, max_simulations=1500).statistics.simulations == 1500
    assert len(fit.statistics.generations) > 2
    np.testing.assert_allclose(np.ravel(fit.compute_moments()), [0.9, 0.9**0.5], atol=0.15)
