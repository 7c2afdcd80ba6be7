"""Resolves a spec's defaults and references, and validates it without executing a model."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from abcboard_core.errors import InputError, NotFoundError
from abcboard_core.gallery import load_gallery
from abcboard_core.problem import Problem
from abcboard_core.resolve_distance import get_neural_note, resolve_distance
from abcboard_core.resolve_noise import (
    apply_noise,
    get_double_noise_note,
    mark_noise_columns,
    validate_noise,
)
from abcboard_core.resolve_priors import resolve_priors
from abcboard_core.run import RunRecord, format_replicate_name
from abcboard_core.scheduling import validate_scheduling_fields
from abcboard_core.scheme_validation import validate_scheme_fields, validate_store_fields
from abcboard_core.script import Analysis, ScriptCapture
from abcboard_core.script_spec import (
    IMPORTANCE_SCRIPT_NOTE,
    NEURAL_SCRIPT_NOTE,
    POOLED_SCRIPT_NOTE,
    apply_analysis,
    format_stock_reason,
    select_analysis,
)
from abcboard_core.simulations.reuse import attach_reused_rounds, link_rounds
from abcboard_core.spec.distances import Distance
from abcboard_core.spec.noise import list_referenced_names
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.spec.run import (
    MAX_SEED,
    NEURAL_BUDGET,
    SIMULATIONS_PER_PARTICLE,
    Candidate,
    ComparisonSpec,
    ResolvedSpec,
    RunSpec,
    StopRules,
    format_method_label,
    get_classic_scheme_reason,
)
from abcboard_core.store.content_digest import compute_values_digest
from abcboard_core.store.datasets import DatasetStore
from abcboard_core.store.inputs import (
    DatasetMetadata,
    ModelMetadata,
    read_model,
    write_dataset,
    write_model,
)
from abcboard_core.store.models import ModelStore
from abcboard_core.store.run_directory import RunDirectory

_MAX_COMPARISON_RUNS = 1000


@dataclass(frozen=True)
class ResolvedRun:
    """A run that is ready to be stored or fitted."""

    problem: Problem
    models: tuple[ModelMetadata, ...]
    dataset: DatasetMetadata | None
    scheme_reason: str | None
    replicate_group: str | None = None
    """The run's name without its seed, if it is one of several replicates."""
    dataset_directory: Path | None = None
    """The uploaded data set's directory, if the run uses all of its columns."""

    @property
    def spec(self) -> ResolvedSpec:
        return self.problem.spec

    @property
    def title(self) -> str:
        return " or ".join(model.label for model in self.models[: 1 if self.analysis else None])

    @property
    def analysis(self) -> Analysis | None:
        return self.models[0].analysis

    def format_name(self, base: str, seed: int | None = None) -> str:
        """Append the analysis and distance to `base`, reserving length for the suffix of `seed`."""
        parts = [self.analysis.name] if self.analysis else []
        if not (self.analysis and self.analysis.distance == self.spec.distance):
            parts.append(format_method_label(self.spec))
        suffix = f": {', '.join(parts)[:170]}"
        full_suffix = suffix if seed is None else format_replicate_name(suffix, seed)
        return base[: 200 - len(full_suffix)] + suffix

    def build_record(self, comparison: str | None = None) -> RunRecord:
        names = [model.label for model in self.models]
        if self.analysis and len(names) > 1:
            names = self.analysis.model_names
        data = self.problem.dataset
        return RunRecord(
            name=self.spec.name or self.format_name(self.title),
            created=datetime.now(UTC),
            spec=self.spec,
            model_names=names,
            dataset_name=self.dataset.name if self.dataset else None,
            data_digest=compute_values_digest(data.arrays) if data else None,
            scheme_reason=self.scheme_reason,
            comparison=comparison,
            replicate_group=self.replicate_group,
            replicate_name=self.spec.name if self.replicate_group else None,
        )

    def copy_inputs(self, run_directory: RunDirectory, sibling: RunDirectory | None = None) -> None:
        """Give `run_directory` the models, the data and the reused simulations.

        Files are hard links to those of the uploads, or of `sibling`, a run with the same model
        and data. The gallery's files are copied, since an installation may change them.
        """
        problem = self.problem
        for index, (metadata, source) in enumerate(zip(self.models, problem.models, strict=True)):
            is_upload = metadata.id not in load_gallery()
            code_directory = source.directory
            if sibling and not is_upload:
                code_directory = read_model(sibling.get_model_directory(index)).directory
            model_directory = run_directory.get_model_directory(index)
            write_model(model_directory, metadata, code_directory, link=is_upload or bool(sibling))
        if self.dataset and (data := problem.dataset):
            dataset_metadata = self.dataset.model_copy(
                update={"columns": [*data.arrays], "design": [*data.design], "ignored": []}
            )
            shared_directory = sibling.dataset if sibling else self.dataset_directory
            write_dataset(run_directory.dataset, dataset_metadata, shared_directory or data.arrays)
        if problem.reused_rounds:
            link_rounds(problem.reused_rounds, run_directory.reused)
        if data := problem.reused_dataset:
            dataset_metadata = DatasetMetadata(
                name="observed", columns=[*data.arrays], design=[*data.design]
            )
            write_dataset(run_directory.reused_dataset, dataset_metadata, data.arrays)


def resolve_run(
    spec: RunSpec,
    root: Path,
    capture: ScriptCapture | None = None,
    distance_field: str = "distance",
) -> ResolvedRun:
    """Fill in the defaults, and look up the models and the data in the data directory `root`.

    `capture` holds the analyses of the spec's model, where that is a pyABC script.
    """
    models, datasets = ModelStore(root), DatasetStore(root)
    model_metadata = []
    for prefix, model_spec in _list_model_specs(spec):
        with _prefix_errors(f"{prefix}model"):
            model_metadata.append(models.get_metadata(model_spec.model or ""))
    if analysis := select_analysis(capture, spec.analysis, model_metadata[0]):
        spec = apply_analysis(spec, analysis, model_metadata[0])
        model_metadata = [
            model_metadata[0].model_copy(update={"analysis": analysis, "model_index": index})
            for index in range(len(analysis.model_names))
        ]
    elif spec.scheme == "pyabc":
        raise InputError(
            f'"pyabc" needs a pyABC script, and {model_metadata[0].name} is not one.',
            field="scheme",
        )
    is_stock = spec.scheme == "pyabc"
    spec = apply_noise(spec, model_metadata)
    candidates = []
    for (prefix, model_spec), metadata in zip(_list_model_specs(spec), model_metadata, strict=True):
        priors = model_spec.priors or {}
        if not (is_stock or (analysis and spec.candidates)):
            with _prefix_errors(f"{prefix}priors"):
                priors = resolve_priors(
                    metadata, priors, list_referenced_names(spec.noise), spec.candidates is None
                )
        probability = getattr(model_spec, "prior_probability", None)
        candidates.append(
            Candidate(model=metadata.id, priors=priors, prior_probability=probability)
        )

    gallery_model = load_gallery().get(model_metadata[0].id)
    dataset_id = spec.dataset or (gallery_model.name if gallery_model else None)
    with _prefix_errors("dataset"):
        if (
            dataset_id is None
            and not analysis
            and model_metadata[0].is_missing_function("observed")
        ):
            raise InputError(f"name a data set, or define observed() in {model_metadata[0].name}.")
        if dataset_id and any(metadata.kind == "petab" for metadata in model_metadata):
            raise InputError("a PEtab problem has its own measurements. Leave dataset out.")
        dataset = datasets.load_dataset(dataset_id) if dataset_id else None
        if dataset:
            dataset.validate_values()
    if spec.noise:
        dataset = dataset and mark_noise_columns(dataset, spec.noise)
        with _prefix_errors("noise"):
            for metadata, candidate in zip(model_metadata, candidates, strict=True):
                validate_noise(spec.noise, metadata, candidate.priors or {}, dataset)

    free_names = [
        name for candidate in candidates for name in select_free_priors(candidate.priors or {})
    ]
    true_values = spec.true_values
    if (
        true_values is None
        and gallery_model
        and dataset_id == gallery_model.name
        and not spec.candidates
    ):
        default_values = gallery_model.comparison.true_values or {}
        true_values = {name: value for name, value in default_values.items() if name in free_names}
    for name in true_values or {} if free_names or not is_stock else ():
        if not any(name in (candidate.priors or {}) for candidate in candidates):
            raise InputError(
                f"no such parameter among {', '.join(free_names)}.", field=f"true_values.{name}"
            )

    is_neural = spec.scheme == "neural"
    budget = NEURAL_BUDGET if is_neural else SIMULATIONS_PER_PARTICLE * spec.population_size
    spec = spec.model_copy(update={"stop": spec.stop or StopRules(max_simulations=budget)})
    validate_scheme_fields(spec)
    with _prefix_errors(distance_field):
        distance = resolve_distance(spec, model_metadata, dataset, len(free_names))
    reason = (
        None
        if is_stock
        else get_classic_scheme_reason(spec.model_copy(update={"distance": distance}))
    )
    single_model = {"model": candidates[0].model, "priors": candidates[0].priors}
    resolved_fields = {
        **({"candidates": candidates} if spec.candidates else single_model),
        "dataset": dataset_id,
        "true_values": true_values,
        "distance": distance,
        "scheme": "classic" if reason else spec.scheme,
        "seed": _resolve_seed(spec.seed),
    }
    sources = tuple(
        replace(models.get_source(metadata.id), analysis=analysis, model_index=metadata.model_index)
        for metadata in model_metadata
    )
    if analysis and is_stock:
        reason = format_stock_reason(analysis)
    elif analysis and resolved_fields["scheme"] == "pooled":
        reason = POOLED_SCRIPT_NOTE
    elif is_neural:
        reason = NEURAL_SCRIPT_NOTE if analysis else get_neural_note(spec, model_metadata[0])
    elif spec.scheme == "importance":
        reason = get_double_noise_note(spec.noise, model_metadata)
        reason = reason or (IMPORTANCE_SCRIPT_NOTE if analysis else None)
    resolved_spec = ResolvedSpec(**dict(spec) | resolved_fields)
    validate_store_fields(resolved_spec)
    validate_scheduling_fields(resolved_spec)
    dataset_metadata = datasets.get_metadata(dataset_id) if dataset_id else None
    dataset_directory = None
    if dataset and dataset_metadata and dataset_metadata.id not in load_gallery():
        has_all_columns = dataset_metadata.columns == [*dataset.arrays]
        dataset_directory = datasets.get_directory(dataset_id or "") if has_all_columns else None
    return ResolvedRun(
        attach_reused_rounds(Problem(resolved_spec, sources, dataset), root),
        tuple(model_metadata),
        dataset_metadata,
        reason if spec.scheme != "classic" else None,
        dataset_directory=dataset_directory,
    )


def _list_model_specs(spec: RunSpec) -> list[tuple[str, Candidate | RunSpec]]:
    """List the parts of the spec that name a model, each with the prefix of its fields."""
    if spec.candidates is None:
        return [("", spec)]
    return [(f"candidates.{index}.", candidate) for index, candidate in enumerate(spec.candidates)]


def resolve_comparison(
    spec: ComparisonSpec, root: Path, capture: ScriptCapture | None = None
) -> list[ResolvedRun]:
    """Resolve one run per analysis, distance and replicate, in that order."""
    excluded_fields = {"distances", "analyses", "replicates", "seed", "distance", "analysis"}
    excluded_fields |= {"datasets", "split_by"}  # resolve_datasets.py expands them
    shared_fields = {
        field: getattr(spec, field) for field in spec.model_fields_set - excluded_fields
    }
    analyses: list[int | None] = [
        *(spec.analyses or range(len(capture.analyses) if capture else 0))
    ] or [None]
    distances: list[Distance | None] = [*(spec.distances or [])] or [None]
    if (count := len(analyses) * len(distances) * spec.replicates) > _MAX_COMPARISON_RUNS:
        raise InputError(
            f"The comparison has {count:,} runs; the limit is {_MAX_COMPARISON_RUNS:,}."
        )
    if spec.reuse and spec.replicates > 1:
        raise InputError(
            "replicates that reuse the same simulations are not independent, so their spread "
            "would understate the error. Set replicates to 1.",
            field="replicates",
        )
    first_seed = _resolve_seed(spec.seed)
    if first_seed + spec.replicates - 1 > MAX_SEED:
        raise InputError(
            f"the replicates' seeds would exceed the maximum, {MAX_SEED}.", field="seed"
        )
    runs: list[ResolvedRun] = []
    for analysis, (index, distance) in product(analyses, enumerate(distances)):
        run_spec = RunSpec(**shared_fields, distance=distance, analysis=analysis)
        run = resolve_run(run_spec, root, capture, f"distances.{index}")
        if not (distance or run.analysis or run.spec.scheme == "importance"):
            raise InputError("give at least one.", field="distances")
        if spec.scheme == "neural" and any(
            (other.spec.analysis, other.spec.distance) == (run.spec.analysis, run.spec.distance)
            for other in runs
        ):
            raise InputError(
                "the neural scheme uses no distance, so this would repeat an earlier run. "
                "Give one distance.",
                field=f"distances.{index}",
            )
        for seed in range(first_seed, first_seed + spec.replicates):
            if spec.replicates > 1:
                group = run.format_name(spec.name or run.title, seed)
                name = format_replicate_name(group, seed)
            else:
                group, name = None, run.format_name(spec.name or run.title)
            replicate_spec = run.spec.model_copy(update={"name": name, "seed": seed})
            problem = replace(run.problem, spec=replicate_spec)
            runs.append(replace(run, problem=problem, replicate_group=group))
    return runs


def _resolve_seed(seed: int | None) -> int:
    return secrets.randbelow(10**9) if seed is None else seed


@contextmanager
def _prefix_errors(field: str) -> Iterator[None]:
    """Re-raise an InputError or NotFoundError as an InputError for `field`."""
    try:
        yield
    except (InputError, NotFoundError) as error:
        raise InputError(str(error), field=field) from None
