"""Parameters survive where their names collide with a dimension or a column."""

import numpy as np
import pandas as pd
import pytest

NAMES = ["draw", "chain", "parameter_chain", "weight", "particle_weight"]


@pytest.fixture
def run(client, server):
    """The prior of NAMES[index] is uniform on (index, index + 1)."""
    source = "def simulate(params, rng): return [rng.normal()]\ndef observed(): return [0.0]"
    priors = {name: {"kind": "uniform", "low": i, "high": i + 1} for i, name in enumerate(NAMES)}
    model = server.upload_model(source)
    return client.get(
        server.run_to_completion(model=model, priors=priors, stop={"max_generations": 1})["id"]
    )


@pytest.mark.filterwarnings("ignore:ArviZ reserves")
def test_arviz_renames_parameters_named_like_dimensions(run):
    posterior = run.arviz()["posterior"]
    lower_bounds = {name: int(posterior[name].min()) for name in posterior.data_vars}
    expected_names = ["parameter_draw", "parameter_parameter_chain", *NAMES[2:]]
    assert lower_bounds == {name: index for index, name in enumerate(expected_names)}


def test_weight_column_overwrites_no_parameter(run):
    for frame in (run.posterior(), pd.read_csv(run.export("particles.csv"))):
        assert np.floor(frame[NAMES].min()).tolist() == [0, 1, 2, 3, 4]
        assert frame["particle_particle_weight"].sum() == pytest.approx(1)
