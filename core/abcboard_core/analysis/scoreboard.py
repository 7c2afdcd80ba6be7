"""Compares runs by cost and accuracy, and checks whether they are comparable."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from abcboard_core.analysis.density import compute_prior_sd, to_prior_scale
from abcboard_core.analysis.population import Population, StoredGeneration, list_stored_generations
from abcboard_core.analysis.predictive import read_observed_data
from abcboard_core.analysis.ranking import (
    ACCURACY,
    METRICS,
    compute_replicate_statistics,
    rank_groups,
)
from abcboard_core.analysis.reports import CostCurve, Group, Score, Scoreboard, Verdict
from abcboard_core.analysis.spec_diff import (
    describe_differences,
    find_spec_differences,
    flatten_spec,
)
from abcboard_core.errors import ConflictError
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.spec.priors import FreePrior, select_free_priors
from abcboard_core.store.content_digest import compute_values_digest
from abcboard_core.store.run_directory import RunDirectory
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd

ReferenceDistances = Mapping[str, Mapping[int, float]]
"""By run id, then by generation."""


def get_most_probable_model(run: Run) -> int:
    """Return the index of the most probable model, by which a model choice is scored."""
    return int(np.argmax(run.model_probabilities or [1]))


def compute_contraction(population: Population) -> float | None:
    ratios = [
        compute_weighted_sd(to_prior_scale(population.get_column(name), prior), population.weights)
        / compute_prior_sd(prior)
        for name, prior in population.priors.items()
    ]
    return _to_finite_or_none(1 - np.mean(np.square(ratios))) if ratios else None


def compute_rmse(population: Population, scale_priors: Mapping[str, FreePrior]) -> float | None:
    """Compute the RMSE against the true values, in standard deviations of `scale_priors`.

    All compared runs use the same `scale_priors`, so that their errors are comparable.
    """
    squared_errors = []
    for name, true_value in population.true_values.items():
        if prior := scale_priors.get(name):
            errors = to_prior_scale(population.get_column(name), prior)
            errors = (errors - to_prior_scale(np.array(true_value), prior)) / compute_prior_sd(
                prior
            )
            squared_errors.append(compute_weighted_mean(errors**2, population.weights))
    return _to_finite_or_none(np.sqrt(np.mean(squared_errors))) if squared_errors else None


def _to_finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


class _GenerationMetrics(NamedTuple):
    ess: float
    contraction: float | None
    error: float | None


@lru_cache(maxsize=16_384)
def _compute_generation_metrics(
    generation: StoredGeneration, scale_priors: frozenset[tuple[str, FreePrior]]
) -> _GenerationMetrics:
    population = generation.load_population()
    return _GenerationMetrics(
        population.ess,
        compute_contraction(population),
        compute_rmse(population, dict(scale_priors)),
    )


def compute_comparison_metrics(
    run_directories: Sequence[RunDirectory], reference_distances: ReferenceDistances | None = None
) -> Scoreboard:
    runs = [run_directory.read_run() for run_directory in run_directories]
    digests = [
        _get_data_digest(run_directory, run)
        for run_directory, run in zip(run_directories, runs, strict=True)
    ]
    scale_priors = {
        name: prior for run in reversed(runs) for name, prior in _get_free_priors(run).items()
    }
    labels = make_group_labels(runs, digests)
    scores = [
        _compute_score(
            run_directory,
            run,
            label,
            frozenset(scale_priors.items()),
            (reference_distances or {}).get(run.id, {}),
        )
        for run_directory, run, label in zip(run_directories, runs, labels, strict=True)
    ]
    groups = [
        _build_group(
            label, [pair for pair in zip(runs, scores, strict=True) if pair[1].group == label]
        )
        for label in dict.fromkeys(labels)
    ]
    verdicts = {metric: verdict for metric in METRICS if (verdict := rank_groups(groups, metric))}
    accuracy_metric = next((metric for metric in ACCURACY if metric in verdicts), None)
    unranked_reason = None
    if len(set(digests) - {None}) > 1:
        unranked_reason = "The runs fit different data, so none can be called the most accurate."
    elif any(run.status not in ENDED_STATUSES for run in runs):
        unranked_reason = "Some runs have not ended, so it is too early to name the best."
    if unranked_reason:
        unranked_verdict = Verdict(winner=None, text=unranked_reason)
        verdicts |= {metric: unranked_verdict for metric in ACCURACY if metric in verdicts}
        headline = unranked_reason
    elif accuracy_metric is None:
        headline = "To rank runs, tick two with different settings, and choose a reference."
    else:
        headline = verdicts[accuracy_metric].text
        if accuracy_metric == "contraction":
            headline += " Narrower is not always more right: choose a reference, or check coverage."
    return Scoreboard(
        scores=scores,
        groups=groups,
        verdicts=verdicts,
        headline=headline,
        warnings=_list_warnings(runs, digests),
        differences=find_spec_differences(runs),
    )


def _get_free_priors(run: Run) -> dict[str, FreePrior]:
    return (
        select_free_priors(run.spec.model_priors[get_most_probable_model(run)]) if run.spec else {}
    )


def _get_data_digest(run_directory: RunDirectory, run: Run) -> str | None:
    if run.data_digest is None and run.generations:
        with suppress(ConflictError):
            return compute_values_digest(read_observed_data(run_directory).arrays)
    return run.data_digest


def _compute_score(
    run_directory: RunDirectory,
    run: Run,
    label: str,
    scale_priors: frozenset[tuple[str, FreePrior]],
    distances: Mapping[int, float],
) -> Score:
    generations = list_stored_generations(run_directory, run, get_most_probable_model(run))
    generation_metrics = [
        _compute_generation_metrics(generation, scale_priors) for generation in generations
    ]
    simulations, seconds = run.reused_simulations + run.calibration_simulations, run.calibration_s
    costs = {}
    for generation in run.generations:
        simulations, seconds = simulations + generation.simulations, seconds + generation.walltime_s
        costs[generation.t] = simulations, seconds
    curve = CostCurve(
        t=[generation.t for generation in generations],
        simulations=[costs[generation.t][0] for generation in generations],
        walltime_s=[costs[generation.t][1] for generation in generations],
        contraction=[metrics.contraction for metrics in generation_metrics],
        error=[metrics.error for metrics in generation_metrics],
        reference_distance=[distances.get(generation.t) for generation in generations],
    )
    return Score(
        run=run.id,
        name=run.name,
        group=label,
        simulations=run.total_simulations,
        walltime_s=run.walltime_s,
        ess=generation_metrics[-1].ess if generations else None,
        curve=curve,
        **{metric: getattr(curve, metric)[-1] for metric in ACCURACY if generations},
    )


def make_group_labels(runs: Sequence[Run], digests: Sequence[str | None]) -> list[str]:
    """Return each run's group label: the group's name without a common prefix, made unique.

    Groups of the same name are told apart by the spec fields in which they differ.
    """
    keys = [
        json.dumps([flatten_spec(run) | {"seed": 0}, digest], sort_keys=True)
        if run.spec
        else run.id
        for run, digest in zip(runs, digests, strict=True)
    ]
    members: dict[str, list[Run]] = {}
    for key, run in zip(keys, runs, strict=True):
        members.setdefault(key, []).append(run)
    names = {key: _get_group_name(group) for key, group in members.items()}
    bases = {name.partition(": ")[0] for name in names.values()}
    common_prefix = f"{bases.pop()}: " if len(bases) == 1 else ""
    namesakes: dict[str, list[str]] = {}
    for key, name in names.items():
        namesakes.setdefault(name.removeprefix(common_prefix) or name, []).append(key)
    labels: dict[str, str] = {}
    for name, group_keys in namesakes.items():
        differences = describe_differences([members[key][0] for key in group_keys])
        for key, difference in zip(group_keys, differences, strict=True):
            label = full_name = f"{name} ({difference})" if difference else name
            count = 1
            while label in labels.values():
                count += 1
                label = f"{full_name} ({count})"
            labels[key] = label
    return [labels[key] for key in keys]


def _get_group_name(replicates: Sequence[Run]) -> str:
    """Return the name of the replicates' comparison group, which no rename of a member changes."""
    groups = [run.replicate_group for run in replicates if run.replicate_group is not None]
    return groups[0] if groups and len(replicates) > 1 else replicates[0].group_name


def _build_group(label: str, members: Sequence[tuple[Run, Score]]) -> Group:
    # A repeated seed reproduces the same run, and an unfinished run is not a replicate.
    finished_members = [
        (run, score) for run, score in members if run.status == "finished"
    ] or members
    by_seed = {run.spec and run.spec.seed: score for run, score in finished_members if score.ess}
    values = {
        metric: [value for s in by_seed.values() if (value := getattr(s, metric)) is not None]
        for metric in METRICS
    }
    metrics = {
        metric: compute_replicate_statistics(metric_values)
        for metric, metric_values in values.items()
        if metric_values
    }
    return Group(label=label, runs=[run.id for run, _ in members], metrics=metrics)


def _list_warnings(runs: Sequence[Run], digests: Sequence[str | None]) -> list[str]:
    warnings = []
    if len(set(digests) - {None}) > 1:
        warnings.append("These runs used different data, so their posteriors need not agree.")
    specs = [run.spec for run in runs if run.spec]
    if any(spec.model_priors != specs[0].model_priors for spec in specs):
        warnings.append(
            "These runs used different priors. Contraction is from each run's own; errors are in "
            "the standard deviations of the first run's."
        )
    models = {
        (spec.model, *(candidate.model for candidate in spec.candidates or ())) for spec in specs
    }
    if len(models) > 1:
        warnings.append("These runs used different models, or different versions of one.")
    if any(run.reused_simulations for run in runs):
        warnings.append(
            "Reused simulations count toward a run's simulations, but not toward its wall time."
        )
    if len(specs) < len(runs):
        warnings.append("A pyABC history stores no priors, so they cannot be checked or scored.")
    if any(len(run.model_names) > 1 for run in runs):
        warnings.append("A model choice is scored by its most probable model.")
    return warnings
