"""When the learned distance is the default, and what the neural scheme accepts."""

import pytest

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.resolve import resolve_comparison, resolve_run
from abcboard_core.spec.run import ComparisonSpec, RunSpec
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.models import ModelStore
from abcboard_worker.jobs.estimates import recommend_scheme

PRIORS = {"rate": {"kind": "uniform", "low": 0, "high": 1}}
SOURCE = "def simulate(params, rng):\n    return rng.normal(params['rate'], 1, 3)\n"


@pytest.fixture
def resolve(tmp_path):
    def resolve_fields(source=SOURCE, values=(1, 2, 3), **fields):
        model = ModelStore(tmp_path).add_file("model", source).id
        dataset = DatasetStore(tmp_path).add_dataset("data", Dataset.from_object(values)).id
        inputs = {"model": model, "priors": PRIORS}
        inputs = {"candidates": [inputs] * 2} if fields.pop("is_choice", False) else inputs
        return resolve_run(RunSpec(**inputs, dataset=dataset, **fields), tmp_path)

    return resolve_fields


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "learned"),
        ({"scheme": "classic", "stop": {"max_generations": 4}}, "learned"),
        ({"values": [1]}, "euclidean"),
        ({"stop": {"min_epsilon": 0.5}}, "euclidean"),
        ({"epsilon": {"thresholds": [3, 2]}}, "euclidean"),
        ({"stop": {"max_simulations": 2000}}, "euclidean"),
        ({"is_choice": True}, "euclidean"),
        ({"source": f"{SOURCE}def summary(data): return data"}, "summary"),
    ],
)
def test_default_distance(resolve, fields, expected):
    assert resolve(**fields).spec.distance.kind == expected


@pytest.mark.parametrize("fields", [{}, {"scheme": "neural", "distance": {"kind": "energy"}}])
def test_resolved_spec_resolves_to_itself(tmp_path, resolve, fields):
    spec = resolve(**fields).spec
    assert resolve_run(RunSpec(**spec.model_dump()), tmp_path).spec == spec


def test_neural_scheme_takes_its_inputs_from_the_distance(resolve):
    default = resolve(scheme="neural", values=[1, float("nan"), 2])
    assert (default.spec.stop.max_simulations, default.scheme_reason) == (10_000, None)
    assert default.build_record().name.endswith(": Neural")
    sample = resolve(scheme="neural", distance={"kind": "wasserstein"})
    assert sample.spec.distance.exchangeable
    assert "computes no distance" in sample.scheme_reason
    assert resolve(scheme="neural", distance={"kind": "summary"}).spec.distance.on == "summary"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scheme": "neural", "stop": {"min_epsilon": 1}}, "no threshold"),
        ({"scheme": "neural", "epsilon": {"quantile": 0.3}}, "no threshold"),
        ({"scheme": "neural", "stop": {"max_simulations": 10}}, "at least 50"),
        ({"scheme": "neural", "distance": {"kind": "custom"}}, "custom distance"),
        ({"scheme": "neural", "is_choice": True}, "model choice"),
        ({"distance": {"kind": "learned"}, "is_choice": True}, "model choice"),
        ({"distance": {"kind": "learned"}, "stop": {"max_simulations": 1500}}, "no room"),
    ],
)
def test_field_that_would_be_ignored_is_refused(resolve, fields, message):
    with pytest.raises(InputError, match=message):
        resolve(**fields)


def test_neural_comparison_refuses_equal_runs(tmp_path):
    distances = [{"kind": "wasserstein"}, {"kind": "energy"}]
    spec = ComparisonSpec(model="g_and_k", scheme="neural", distances=distances)
    with pytest.raises(InputError, match="repeat an earlier run"):
        resolve_comparison(spec, tmp_path)


def test_neural_scheme_is_recommended_only_for_a_slow_model(resolve):
    spec = resolve().spec
    assert recommend_scheme(spec, 1e-4, cores=2) is None
    recommendation = recommend_scheme(spec, 1, cores=2)
    assert recommendation.max_simulations == 10_000
    assert recommendation.seconds == pytest.approx(5000, rel=0.05)
