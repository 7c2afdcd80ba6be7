"""Finds the fields in which the specs of runs differ."""

from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from abcboard_core.analysis.reports import SpecDifference
from abcboard_core.run import Run

_MAX_LABEL_FIELDS = 3


def _iterate_leaves(value: JsonValue, path: str) -> Iterator[tuple[str, JsonValue]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_leaves(item, f"{path}.{key}" if path else key)
    elif value is not None:
        yield path, value


def flatten_spec(run: Run) -> dict[str, JsonValue]:
    """Map dotted paths to the spec's values, except the name. Return {} if `run` has no spec."""
    return (
        dict(_iterate_leaves(run.spec.model_dump(mode="json", exclude={"name"}), ""))
        if run.spec
        else {}
    )


def find_spec_differences(runs: Sequence[Run]) -> list[SpecDifference]:
    """List the differing fields among the runs that have a spec, grouped by top-level field."""
    specs = [flatten_spec(run) for run in runs]
    fields = list(dict.fromkeys(field for spec in specs for field in spec))
    top_level_fields = [field.partition(".")[0] for field in fields]
    fields.sort(key=lambda field: top_level_fields.index(field.partition(".")[0]))
    present_specs = [spec for spec in specs if spec]
    return [
        SpecDifference(field=field, values=[spec.get(field) for spec in specs])
        for field in fields
        if any(spec.get(field) != present_specs[0].get(field) for spec in present_specs)
    ]


def describe_differences(runs: Sequence[Run]) -> list[str]:
    """Name the first fields in which the runs differ, besides the seed, with each run's values."""
    differences = [each for each in find_spec_differences(runs) if each.field != "seed"]
    if any(each.field == "dataset" for each in differences):
        names = [run.dataset_name for run in runs]
        if len(set(names)) == len(names):
            return [name or "the model's data" for name in names]
    descriptions = []
    for index in range(len(runs)):
        settings = [
            f"{each.field.removeprefix('stop.').removeprefix('priors.')} {_format_value(value)}"
            for each in differences
            if (value := each.values[index]) is not None
        ]
        descriptions.append(", ".join(settings[:_MAX_LABEL_FIELDS]))
    return descriptions


def _format_value(value: JsonValue) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)[:20]
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"
