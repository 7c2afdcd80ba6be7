"""Restores a run's copies of its models and data to the stores."""

from pathlib import Path

from abcboard_core.errors import NotFoundError
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.models import ModelStore
from abcboard_core.store.run_directory import RunDirectory


def restore_inputs(run_directory: RunDirectory, root: Path) -> ResolvedSpec:
    """Add missing inputs to the data directory `root`, and return the spec with their ids."""
    problem, models, datasets = run_directory.load_problem(), ModelStore(root), DatasetStore(root)
    spec = problem.spec.model_dump()
    for model_spec, source in zip(spec["candidates"] or [spec], problem.models, strict=True):
        try:
            models.get_metadata(model_spec["model"])
        except NotFoundError:
            model_spec["model"] = models.add_directory(source).id
    if problem.dataset:
        try:
            datasets.get_metadata(spec["dataset"] or "")
        except NotFoundError:
            spec["dataset"] = datasets.add_dataset(
                run_directory.read_record().dataset_name or "data", problem.dataset
            ).id
    return ResolvedSpec.model_validate(spec)
