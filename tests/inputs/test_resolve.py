import numpy as np
import pytest

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.gallery import load_gallery
from abcboard_core.resolve import resolve_comparison, resolve_run
from abcboard_core.spec.run import ComparisonSpec, RunSpec
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.models import ModelStore
from abcboard_core.store.run_directory import RunDirectory

UNIFORM = {"kind": "uniform", "low": 0, "high": 1}
FIXED = {"kind": "fixed", "value": 1}
SOURCE = "def simulate(params, rng):\n    return params['rate']\n"


def add_dataset(root, **columns):
    return DatasetStore(root).add_dataset("data", Dataset.from_object(columns)).id


def test_gallery_model_name_resolves_to_complete_spec(tmp_path):
    spec = resolve_run(RunSpec(model="bivariate_normal"), tmp_path).spec
    assert spec.priors["p0"].mean == -0.7
    assert spec.true_values == {"p0": -0.7, "p1": 0.1}
    assert (spec.population_size, spec.stop.max_simulations) == (1000, 100_000)
    assert spec.seed != resolve_run(RunSpec(model="bivariate_normal"), tmp_path).spec.seed
    assert resolve_run(RunSpec(**spec.model_dump()), tmp_path).spec == spec


def test_explicit_stop_rules_and_priors_override_defaults(tmp_path):
    requested_spec = RunSpec(model="two_moons", priors={"t2": FIXED}, stop={"max_generations": 3})
    spec = resolve_run(requested_spec, tmp_path).spec
    assert spec.stop.max_simulations is None
    assert [prior.kind for prior in spec.priors.values()] == ["uniform", "fixed"]
    assert list(spec.true_values) == ["t1"]


def test_gallery_true_values_apply_only_to_example_data(tmp_path):
    example_run = resolve_run(RunSpec(model="g_and_k"), tmp_path)
    other = resolve_run(RunSpec(model="g_and_k", dataset=add_dataset(tmp_path, y=[1, 2])), tmp_path)
    assert other.spec.true_values is None
    renamed = add_dataset(tmp_path, z=load_gallery()["g_and_k"].load_dataset().arrays["y"])
    same = resolve_run(RunSpec(model="g_and_k", dataset=renamed), tmp_path)
    assert (
        same.build_record().data_digest
        == example_run.build_record().data_digest
        != other.build_record().data_digest
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "two_moons", "distance": {"kind": "adaptive_euclidean"}},
        {"model": "two_moons", "epsilon": {"quantile": 0.3}},
        {"candidates": [{"model": "g_and_k"}, {"model": "ar1"}]},
    ],
)
def test_spec_unsupported_by_pooled_resolves_to_classic_with_reason(fields, tmp_path):
    run = resolve_run(RunSpec(**fields), tmp_path)
    assert run.spec.scheme == "classic"
    assert "classic" in run.scheme_reason
    assert resolve_run(RunSpec(**fields, scheme="classic"), tmp_path).scheme_reason is None


@pytest.mark.parametrize(("kind", "function"), [("summary", "summary"), ("custom", "distance")])
def test_candidates_with_different_distance_functions_are_rejected(kind, function, tmp_path):
    models = ModelStore(tmp_path)
    with_function, without_function = (
        models.add_file("rich", f"{SOURCE}{function} = max"),
        models.add_file("bare", SOURCE),
    )
    spec = RunSpec(
        candidates=[
            {"model": model.id, "priors": {"rate": UNIFORM}}
            for model in (with_function, without_function)
        ],
        dataset="g_and_k",
        distance={"kind": kind},
    )
    with pytest.raises(InputError, match=rf"^distance: .*bare (does not|defines no {function})"):
        resolve_run(spec, tmp_path)


def test_comparison_runs_share_seeds_and_have_unique_names(tmp_path):
    distances = [{"kind": "wasserstein", "p": 1}, {"kind": "wasserstein"}]
    runs = resolve_comparison(
        ComparisonSpec(model="ar1", distances=distances, replicates=2), tmp_path
    )
    first = runs[0].spec.seed
    assert [(run.spec.distance.p, run.spec.seed - first) for run in runs] == [
        (1, 0),
        (1, 1),
        (2, 0),
        (2, 1),
    ]
    assert len({run.build_record().name for run in runs}) == 4


def test_run_directory_copies_inputs_without_ignored_columns(tmp_path):
    models, datasets = ModelStore(tmp_path), DatasetStore(tmp_path)
    model = models.add_file("mine", SOURCE).id
    data = datasets.choose_columns(
        add_dataset(tmp_path, t=[1, 2], id=[np.nan, 8], y=[3, 4]), ["t"], ["id"]
    ).id
    run = resolve_run(RunSpec(model=model, dataset=data, priors={"rate": UNIFORM}), tmp_path)
    run.copy_inputs(run_directory := RunDirectory(tmp_path / "run"))
    run_directory.write_record(run.build_record())
    models.remove_resource(model)
    datasets.remove_resource(data)
    problem = run_directory.load_problem()
    assert (problem.models[0].directory / problem.models[0].file).read_text() == SOURCE
    np.testing.assert_equal(problem.dataset.arrays, {"t": [1, 2], "y": [3, 4]})
    assert problem.dataset.design == ("t",)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": "nothing"}, "^model: .*'nothing'"),
        ({"model": "../datasets"}, "^model: "),
        ({"dataset": "nothing"}, "^dataset: .*'nothing'"),
        ({"dataset": None}, r"^dataset: .*observed\(\)"),
        ({"priors": None}, "^priors: .*seems to read rate"),
        ({"priors": {"rate": FIXED}}, "^priors: every parameter is fixed"),
        ({"model": "ar1"}, "^priors: ar1 has no parameter 'rate'"),
        ({"true_values": {"rte": 1}}, "^true_values.rte: "),
        ({"distance": {"kind": "custom"}}, "^distance: mine defines no distance"),
        ({"dataset": {"y": [1, np.nan]}}, "^distance: .*row 2 of 'y'.*\"ignore\""),
        ({"dataset": {"a": [1, 2], "b": 3}, "distance": {"kind": "energy"}}, "^distance: .*table"),
        (
            {"distance": {"kind": "mmd", "transform": {"kind": "delay", "lags": 1}}},
            "^distance: lags",
        ),
        (
            {"model": None, "priors": None, "candidates": [{"model": "ar1"}, {"model": "x"}]},
            r"^candidates\.1\.model: ",
        ),
    ],
)
def test_invalid_spec_error_names_field(fields, message, tmp_path):
    model = ModelStore(tmp_path).add_file("mine", SOURCE).id
    spec = {"model": model, "dataset": {"y": [1]}, "priors": {"rate": UNIFORM}} | fields
    if isinstance(spec["dataset"], dict):
        spec["dataset"] = add_dataset(tmp_path, **spec["dataset"])
    with pytest.raises(InputError, match=message) as raised:
        resolve_run(RunSpec(**spec), tmp_path)
    assert raised.value.field == str(raised.value).partition(": ")[0]


@pytest.mark.parametrize(
    ("functions", "expected"),
    [([], "learned"), (["summary"], "summary"), (["summary", "distance"], "custom")],
)
def test_spec_without_distance_uses_the_functions_of_the_file(tmp_path, functions, expected):
    source = "".join(f"def {name}(*args): pass\n" for name in ["simulate", "observed", *functions])
    model = ModelStore(tmp_path).add_file("model", source)
    spec = RunSpec(model=model.id, priors={"a": {"kind": "uniform", "low": 0, "high": 1}})
    assert resolve_run(spec, tmp_path).spec.distance.kind == expected
