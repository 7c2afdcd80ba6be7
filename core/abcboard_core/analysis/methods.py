"""Writes a methods paragraph from a run's resolved spec and its statistics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from abcboard_core.analysis.citations import format_bibtex, format_citation
from abcboard_core.analysis.population import find_generation
from abcboard_core.api_model import ApiModel
from abcboard_core.dataset import Dataset
from abcboard_core.errors import ConflictError
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.run_statistics import FAILURE_DESCRIPTIONS, Generation
from abcboard_core.spec.distances import is_adaptive, list_component_distances
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.inputs import ModelMetadata
from abcboard_core.transfer.latex import escape_latex

_DISTANCE_CITATIONS = {
    "wasserstein": ["bernton2019", "flamary2021"],
    "sliced_wasserstein": ["nadjahi2020"],
    "energy": ["nguyen2020"],
    "mmd": ["park2016"],
    "learned": ["fearnhead2012"],
}
_DISTANCE_NAMES = {
    "euclidean": "the p-norm of the differences",
    "adaptive_euclidean": "the p-norm of the differences, rescaled in each generation",
    "summary": "the p-norm of the differences between summary statistics",
    "learned": "the Euclidean distance between summary statistics learned by regression",
    "wasserstein": "the Wasserstein distance",
    "sliced_wasserstein": "the sliced Wasserstein distance",
    "energy": "the energy distance",
    "mmd": "the maximum mean discrepancy with a Gaussian kernel",
    "custom": "a distance function defined with the model",
    "sum": "a weighted sum of distances",
}
_STOP_PHRASES = {
    "max_simulations": "at its simulation budget",
    "max_generations": "at its generation limit",
    "min_epsilon": "at its target threshold",
    "max_seconds": "at its time limit",
    "min_acceptance_rate": "at its minimum acceptance rate",
    "min_ess": "at its target effective sample size",
    "script": "by a rule of its script",
    "exact_match": "when every particle matched the data exactly",
    "thresholds": "after its last threshold",
}
_UNSET_VALUES: tuple[object, ...] = (None, False, "none", "error", "data", {})


class Methods(ApiModel):
    """A methods paragraph with the run's settings and results."""

    text: str
    """With author-year citations."""
    latex: str
    """With natbib's `\\citep`."""
    bibtex: str
    """The entries that the paragraph cites."""


@dataclass(frozen=True)
class _Citation:
    keys: Sequence[str]


Part = str | _Citation


@dataclass(frozen=True)
class MethodsInputs:
    """What the paragraph states besides the run itself."""

    data: Dataset | None
    models: Sequence[ModelMetadata]
    versions: Mapping[str, str]
    t: int | None = None
    is_adjusted: bool = False
    expressions: Mapping[str, str] = field(default_factory=dict)


def write_methods(run: Run, inputs: MethodsInputs) -> Methods:
    if (spec := run.spec) is None:
        raise ConflictError("An imported pyABC history does not store its settings.")
    generation = find_generation(run, inputs.t)
    parts = [
        *_describe_problem(run, spec, inputs),
        *_describe_scheme(spec, inputs, generation),
        *_describe_outcome(run, spec, generation),
        *_describe_reporting(spec, inputs),
    ]
    text = latex = ""
    keys: list[str] = []
    for part in parts:
        if isinstance(part, str):
            text, latex = text + part, latex + escape_latex(part)
        elif part.keys:
            text += f" ({'; '.join(map(format_citation, part.keys))})"
            latex += f"~\\citep{{{','.join(part.keys)}}}"
            keys += part.keys
    bibtex = "\n".join(map(format_bibtex, dict.fromkeys(keys)))
    return Methods(text=text.strip(), latex=latex.strip(), bibtex=bibtex)


def _format_value(value: Any) -> str:
    """Format a spec value, as in "normal(mean = 0, sd = 1)"."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if not isinstance(value, dict):
        return f"{value:.12g}" if isinstance(value, float) else str(value)
    settings = _format_settings(value)
    if not isinstance(kind := value.get("kind"), str):
        return f"({settings})"
    return kind.replace("_", " ").replace("log ", "log-") + f"({settings})" * bool(settings)


def _format_settings(fields: Mapping[str, Any]) -> str:
    return ", ".join(
        name if value is True else f"{name} = {_format_value(value)}"
        for name, value in fields.items()
        if not (name == "kind" and isinstance(value, str))
        and not any(value is unset or (value == unset and value != 0) for unset in _UNSET_VALUES)
    )


def _describe_problem(run: Run, spec: ResolvedSpec, inputs: MethodsInputs) -> Iterator[Part]:
    names = " and ".join(f"“{name}”" for name in run.model_names)
    yield f"We fitted the model{'s' * (len(run.model_names) > 1)} {names}"
    if any(model.kind == "petab" for model in inputs.models):
        yield from (", given as a PEtab problem", _Citation(["schmiester2021"]), ",")
    yield f" to the data “{run.dataset_name}”" if run.dataset_name else " to its observed data"
    if data := inputs.data:
        count = sum(int((array == array).sum()) for array in data.fitted.values())
        columns = ", ".join(list(data.fitted)[:10]) + ", …" * (len(data.fitted) > 10)
        yield f" ({count:,} value{'s' * (count != 1)} of {columns})"
    yield ". "
    for index, priors in enumerate(spec.model_priors):
        owner = f" of “{run.model_names[index]}”" * bool(spec.candidates)
        terms = [
            f"{name} fixed at {_format_value(prior.value)}"
            if prior.kind == "fixed"
            else f"{name} ∼ {_format_value(prior)}"  # noqa: RUF001
            for name, prior in priors.items()
        ]
        yield f"The priors{owner} were {'; '.join(terms) or 'those of the script'}"
        if "constraint" in inputs.models[index].defines:
            yield ", restricted by a constraint defined with the model"
        yield ". "


def _describe_scheme(
    spec: ResolvedSpec, inputs: MethodsInputs, generation: Generation
) -> Iterator[Part]:
    size = f"{spec.population_size:,}"
    if spec.scheme == "neural":
        yield "The posterior was estimated by sequential neural likelihood estimation"
        yield _Citation(["papamakarios2019"])
        yield ", with an ensemble of mixture density networks"
        yield " on the model's summary statistics" * (getattr(spec.distance, "on", "") == "summary")
        if generation.neural and generation.neural.learned_summaries:
            yield from (", through summaries learned by regression", _Citation(["fearnhead2012"]))
        yield f", and is represented by {size} draws. "
    elif spec.scheme == "importance":
        noise = _format_value(spec.model_dump(mode="json")["noise"] or "that of the PEtab problem")
        yield f"The measurement noise was {noise}. Each simulation was weighted by the likelihood "
        yield from ("of the data under that noise", _Citation(["wilkinson2013"]))
        yield f", in adaptive importance sampling with up to {size} particles. "
    else:
        yield "The posterior was estimated by approximate Bayesian computation with sequential "
        yield from ("Monte Carlo (ABC-SMC)", _Citation(["toni2009"]))
        yield from _describe_abc(spec, inputs)
    if spec.candidates:
        probabilities = ", ".join(f"{each:.3g}" for each in spec.prior_probabilities)
        yield f"The prior model probabilities were {probabilities}"
        yield from (_Citation(["toni2010"] * (spec.scheme != "importance")), ". ")
    if spec.scheduling == "asynchronous":
        yield "Scheduling was asynchronous: each proposal was fitted to the simulations that had "
        yield "finished, so the seed alone does not reproduce the particles. "


def _describe_abc(spec: ResolvedSpec, inputs: MethodsInputs) -> Iterator[Part]:
    if spec.scheme == "pyabc":
        yield ", with the distance, thresholds and population of a pyABC script. "
        return
    yield f", with {spec.population_size:,} particles. "
    if spec.scheme == "pooled":
        yield "Each population held the closest of all simulations so far, with importance weights "
        yield "for the Gaussian mixture proposal of their round. "
    elif spec.epsilon and spec.epsilon.thresholds:
        yield f"The thresholds were {_format_value(spec.epsilon.thresholds)}. "
    else:
        schedule = spec.epsilon.model_dump() if spec.epsilon else {"quantile": 0.5}
        yield "Each threshold was a weighted quantile of the previous generation's distances "
        yield f"({_format_settings(schedule)}). "
    distance = spec.distance
    fields = distance.model_dump(mode="json")
    if distance.kind == "summary":
        del fields["on"]
    yield f"Simulations were compared with the data by {_DISTANCE_NAMES[distance.kind]}"
    if fields.get("on", distance.kind) == "summary":
        has_summary = any("summary" in model.defines or model.analysis for model in inputs.models)
        yield " (those defined with the model)" if has_summary else " (the column means)"
    yield f", with {settings}" if (settings := _format_settings(fields)) else ""
    kinds = [component.kind for component in list_component_distances(distance)]
    keys = [key for kind in kinds for key in _DISTANCE_CITATIONS.get(kind, [])]
    yield _Citation([*dict.fromkeys(keys + ["prangle2017"] * is_adaptive(distance))])
    yield ". "


def _describe_outcome(run: Run, spec: ResolvedSpec, generation: Generation) -> Iterator[Part]:
    count = len(run.generations)
    yield f"The run made {run.simulations:,} simulations in {count} generation{'s' * (count > 1)}"
    yield f", reused {run.reused_simulations:,} from earlier runs" * bool(run.reused_simulations)
    if run.stop_reason:
        yield f", and ended {_STOP_PHRASES[run.stop_reason]}. "
    elif run.status in ENDED_STATUSES:
        yield f", and {'failed' if run.status == 'failed' else 'was cancelled'} before its end. "
    else:
        yield " so far, and has not ended. "
    if run.failed_simulations:
        causes = [f"{n:,} for {FAILURE_DESCRIPTIONS[c]}" for c, n in run.failure_counts.items()]
        yield f"Of these, {run.failed_simulations:,} were rejected as failed"
        yield f" ({', '.join(causes)}). " if causes else ". "
    if spec.simulation_timeout_s:
        yield f"The timeout of a simulation was {spec.simulation_timeout_s:g} s. "
    is_last = generation.t == run.generations[-1].t
    subject = "The last generation" if is_last else f"We report generation {generation.t}, which"
    ess = f"an effective sample size of {generation.ess:,.0f}"
    if spec.scheme == "neural":
        yield f"{subject} moved the posterior by {generation.epsilon:.2g} standard deviations. "
    elif spec.scheme != "importance":
        yield f"{subject} had a threshold of {generation.epsilon:.4g} and {ess}. "
    elif generation.epsilon == 1:
        yield f"{subject} had {ess}. "
    else:
        yield f"{subject} had {ess}, with the likelihood still tempered by a factor of "
        yield f"{generation.epsilon:.3g}, so it is wider than the posterior. "
    if probabilities := generation.model_probabilities:
        terms = (f"{p:.3g} for “{n}”" for n, p in zip(run.model_names, probabilities, strict=True))
        yield f"The posterior model probabilities were {', '.join(terms)}. "


def _describe_reporting(spec: ResolvedSpec, inputs: MethodsInputs) -> Iterator[Part]:
    if inputs.is_adjusted:
        yield "The particles were adjusted by heteroscedastic ridge regression"
        yield from (_Citation(["beaumont2002", "blum2010"]), ". ")
    if inputs.expressions:
        formulas = "; ".join(f"{name} = {text}" for name, text in inputs.expressions.items())
        yield f"At each particle we computed {formulas}. "
    yield "Intervals are central 95% credible intervals. "
    versions = {name: f" {version}" for name, version in inputs.versions.items()}
    yield f"The analysis used abcboard{versions.get('abcboard', '')} with "
    yield from (f"pyABC{versions.get('pyabc', '')}", _Citation(["schaelte2022"]))
    yield f", and the random seed {spec.seed}."
