"""Resolves a comparison of several data sets, or of one table that is split by a column."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from abcboard_core.errors import InputError, NotFoundError
from abcboard_core.resolve import ResolvedRun, resolve_comparison, resolve_run
from abcboard_core.run import format_replicate_name
from abcboard_core.script import ScriptCapture
from abcboard_core.spec.run import ComparisonSpec, RunSpec
from abcboard_core.split import MAX_DATASETS, split_dataset
from abcboard_core.store.datasets import DatasetStore

_MAX_LABEL_LENGTH = 80


def list_dataset_ids(spec: ComparisonSpec, root: Path) -> list[str]:
    """Return the spec's `datasets`, or store and return the parts of `split_by`; else []."""
    if spec.split_by is None:
        return spec.datasets or []
    try:
        parts = split_dataset(DatasetStore(root), spec.dataset or "", spec.split_by)
    except NotFoundError as error:
        raise InputError(str(error), field="dataset") from None
    except InputError as error:
        raise InputError(error.message, field="split_by") from None
    return [part.id for part in parts]


def resolve_all_runs(
    spec: ComparisonSpec, root: Path, capture: ScriptCapture | None = None
) -> list[ResolvedRun]:
    """Resolve one run per data set, analysis, distance and replicate, in that order."""
    if not (dataset_ids := list_dataset_ids(spec, root)):
        return resolve_comparison(spec, root, capture)
    fields = {
        field: getattr(spec, field) for field in spec.model_fields_set - {"datasets", "split_by"}
    }
    runs: list[ResolvedRun] = []
    for index, label in enumerate(_make_labels(dataset_ids, root)):
        try:
            group = _resolve_dataset_runs(fields | {"dataset": dataset_ids[index]}, root, capture)
        except InputError as error:
            raise InputError(f"{error.message} (Data set: {label})", error.field) from None
        if (count := len(group) * len(dataset_ids)) > MAX_DATASETS:
            raise InputError(f"The comparison has {count:,} runs; the limit is {MAX_DATASETS:,}.")
        fields["seed"] = group[0].spec.seed
        has_variants = len(group) > spec.replicates
        runs += [_name_run(run, spec.name or run.title, label, has_variants) for run in group]
    return runs


def _resolve_dataset_runs(
    fields: dict[str, object], root: Path, capture: ScriptCapture | None
) -> list[ResolvedRun]:
    """Without `distances`, use the default distance of a single run."""
    if not (fields.get("distances") or (capture and capture.analyses)):
        run_fields = {key: value for key, value in fields.items() if key in RunSpec.model_fields}
        distance = resolve_run(RunSpec.model_validate(run_fields), root).spec.distance
        fields = fields | {"distances": [distance]}
    return resolve_comparison(ComparisonSpec.model_validate(fields), root, capture)


def _make_labels(dataset_ids: list[str], root: Path) -> list[str]:
    """Return each data set's name, with its position if the name is not unique."""
    names = []
    for index, dataset_id in enumerate(dataset_ids):
        try:
            names.append(DatasetStore(root).get_metadata(dataset_id).name[:_MAX_LABEL_LENGTH])
        except NotFoundError as error:
            raise InputError(str(error), field=f"datasets.{index}") from None
    counts = Counter(names)
    return [
        f"{name} ({position})" if counts[name] > 1 else name
        for position, name in enumerate(names, 1)
    ]


def _name_run(run: ResolvedRun, title: str, label: str, has_variants: bool) -> ResolvedRun:
    variant = run.format_name("").removeprefix(": ")[:50]
    suffix = f": {label}, {variant}" if has_variants else f": {label}"
    name = title[: 175 - len(suffix)] + suffix
    group = name if run.replicate_group else None
    name = format_replicate_name(name, run.spec.seed) if group else name
    problem = replace(run.problem, spec=run.spec.model_copy(update={"name": name}))
    return replace(run, problem=problem, replicate_group=group)
