"""Labels of replicates come from the stored group, including in records of version 0.1.0."""

import pytest

from abcboard_core.analysis.scoreboard import make_group_labels
from abcboard_core.resolve import resolve_comparison, resolve_run
from abcboard_core.spec.run import ComparisonSpec, RunSpec
from abcboard_core.store.run_directory import RunDirectory
from abcboard_frontend.run_styles import assign_run_styles

DISTANCES = [{"kind": "euclidean"}, {"kind": "summary"}]
LABELS = ["Euclidean, seed 1", "Euclidean, seed 2", "Summary, seed 1", "Summary, seed 2"]


def store_record(path, record, is_legacy=False):
    path.mkdir()
    run_directory = RunDirectory(path)
    excluded_fields = {"replicate_group", "replicate_name"} if is_legacy else None
    run_directory.record_file.write_text(record.model_dump_json(exclude=excluded_fields))
    return run_directory


def rename_run(run_directory, name):
    run_directory.write_record(run_directory.read_record().model_copy(update={"name": name}))


def get_labels(run_directories):
    runs = [run_directory.read_run() for run_directory in run_directories]
    return [styled_run.label for styled_run in assign_run_styles(runs)]


@pytest.fixture(params=[False, True], ids=["current", "legacy"])
def replicates(request, tmp_path):
    spec = ComparisonSpec(name="fit", model="ar1", distances=DISTANCES, replicates=2, seed=1)
    return [
        store_record(tmp_path / f"run{index}", run.build_record(), is_legacy=request.param)
        for index, run in enumerate(resolve_comparison(spec, tmp_path))
    ]


def test_replicates_are_labeled_by_group_and_seed(replicates):
    runs = [run_directory.read_run() for run_directory in replicates]
    assert (runs[0].name, runs[0].replicate_group) == ("fit: Euclidean, seed 1", "fit: Euclidean")
    assert make_group_labels(runs, [None] * 4) == ["Euclidean"] * 2 + ["Summary"] * 2
    assert get_labels(replicates) == LABELS


@pytest.mark.parametrize("name", ["baseline", "fit: Euclidean, best"])
def test_renamed_replicate_is_labeled_with_new_name(replicates, name):
    rename_run(replicates[0], name)
    assert replicates[0].read_run().group_name == name
    assert get_labels(replicates)[:2] == [name, "Euclidean, seed 2"]
    runs = [run_directory.read_run() for run_directory in replicates]
    assert make_group_labels(runs, [None] * 4) == ["Euclidean"] * 2 + ["Summary"] * 2


def test_resubmitted_replicate_is_labeled_like_its_group(replicates, tmp_path):
    spec = RunSpec(**replicates[1].read_record().spec.model_dump())
    copy = store_record(tmp_path / "copy", resolve_run(spec, tmp_path).build_record())
    assert get_labels([replicates[0], copy, *replicates[2:]]) == LABELS


def test_seed_suffix_in_name_is_parsed_only_in_legacy_record(tmp_path):
    record = resolve_run(
        RunSpec(name="trial, seed 7", model="ar1", seed=1), tmp_path
    ).build_record()
    current = store_record(tmp_path / "current", record)
    legacy = store_record(tmp_path / "legacy", record, is_legacy=True)
    assert (get_labels([current]), get_labels([legacy])) == (["trial, seed 7"], ["trial"])


def test_long_replicate_name_is_truncated_before_its_seed(tmp_path):
    spec = ComparisonSpec(name="x" * 200, model="ar1", distances=DISTANCES, replicates=2, seed=9)
    record = resolve_comparison(spec, tmp_path)[1].build_record()
    assert record.name == "x" * 180 + ": Euclidean, seed 10"
    assert record.group_name == "x" * 180 + ": Euclidean"
