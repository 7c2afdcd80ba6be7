import pytest

SMALL_SPEC = {"population_size": 200, "stop": {"max_simulations": 3000}}


@pytest.fixture(scope="session")
def comparison(server):
    """Return a finished comparison of two distances with two seeds each."""
    distances = [{"kind": "euclidean"}, {"kind": "summary"}]
    spec = {"name": "Two by two", "model": "bivariate_normal", "seed": 5, **SMALL_SPEC}
    comparison = server.post("/comparisons", spec | {"distances": distances, "replicates": 2})
    return comparison | {"runs": [server.wait(run_id) for run_id in comparison["runs"]]}


@pytest.fixture(scope="session")
def run(comparison):
    """Return a finished run with the summary distance. It is shared, so do not modify it."""
    return comparison["runs"][2]


@pytest.fixture
def submit_run(server):
    """Yield a function that submits a run. Teardown cancels the runs to free their cores."""
    run_ids = []

    def submit_spec(**spec):
        run_ids.append(server.submit(**spec))
        return run_ids[-1]

    yield submit_spec
    for run_id in run_ids:
        server.api.post(f"/runs/{run_id}/cancel")


@pytest.fixture
def submit_blocking_run(server, submit_run):
    """Return a function that submits a run that occupies a worker core by sleeping."""
    source = """
    import time

    def simulate(params, rng):
        time.sleep(600)

    def observed():
        return [0.0]
    """
    model = server.upload_model(source, "blocking")
    priors = {"mean": {"kind": "normal", "mean": 0, "sd": 1}}
    return lambda name: submit_run(name=name, model=model, priors=priors)
