"""Run every check that a run allows, and record why the others could not run."""

from functools import lru_cache
from typing import get_args

import numpy as np

from abcboard_core.analysis import evidence_findings, findings, neural_findings
from abcboard_core.analysis.failures import check_failure_bias
from abcboard_core.analysis.fit_check import MIN_SIMULATION_COUNT, check_accepted_fit
from abcboard_core.analysis.idle_finding import check_idle_slots
from abcboard_core.analysis.population import (
    StoredGeneration,
    list_model_generations,
    validate_model_index,
)
from abcboard_core.analysis.reports import Checks, Finding, FindingKind, FitCheck, SkippedChecks
from abcboard_core.errors import ConflictError
from abcboard_core.history import open_history
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.run_statistics import Generation, RunStatistics
from abcboard_core.spec.distances import is_adaptive
from abcboard_core.store.run_directory import RunDirectory

_CHECK_NAMES: dict[FindingKind, str] = {
    "failing_simulations": "failed simulations",
    "dominant_particle": "particle weights",
    "few_effective_particles": "effective sample size",
    "earlier_collapse": "earlier effective sample sizes",
    "overconfident_networks": "calibration of the networks",
    "poor_fit": "model fit",
    "stalled_threshold": "threshold progress",
    "still_moving": "convergence",
    "at_prior_bound": "prior bounds",
    "equals_prior": "change from the prior",
    "trade_off": "parameter correlations",
    "unrepeatable": "repeatability",
}
_KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
_NEURAL_KINDS = ("overconfident_networks", "networks_disagree", "atypical_data")
_POSTERIOR_KINDS = tuple(
    kind
    for kind in _KINDS
    if kind
    not in (
        "failing_simulations",
        "biased_rejections",
        "idle_cores",
        "unequal_failure_rates",
        "unrepeatable",
        *_NEURAL_KINDS,
    )
)

_Outcomes = list[Finding | SkippedChecks]


def run_checks(
    run_directory: RunDirectory, run: Run, model: int, fresh_fit: FitCheck | str
) -> Checks:
    """Check the last generation.

    `fresh_fit` is the fit check on fresh simulations, or the reason why there is none.
    """
    validate_model_index(run, model)
    outcomes: _Outcomes = [*findings.check_failures(run), *findings.check_repeatability(run)]
    outcomes += [*evidence_findings.check_candidate_failures(run), *check_idle_slots(run)]
    if run.spec is None:
        reason = "An imported history stores no priors, seed or failed simulations."
        outcomes.append(
            _skip(reason, "failing_simulations", "at_prior_bound", "equals_prior", "unrepeatable")
        )
    elif run.spec.scheme == "pyabc":
        outcomes.append(_skip("Stock pyABC does not count them.", "failing_simulations"))
        if not run.spec.model_priors[model]:
            reason = "The script's prior has no equivalent in a spec."
            outcomes.append(_skip(reason, "at_prior_bound", "equals_prior"))
    if not run.generations:
        outcomes.append(_skip("The run has not finished a generation.", *_POSTERIOR_KINDS))
    elif run.generations[-1].t not in list_model_generations(run, model):
        reason = f"Model {model} has no particles in the last generation."
        outcomes.append(_skip(reason, *_POSTERIOR_KINDS))
        if run.generations[-1].evidence:
            outcomes += evidence_findings.check_importance_weights(run)
    else:
        last = StoredGeneration.from_run(run_directory, run, None, model)
        midpoint = find_midpoint_generation(run)
        earlier = (
            StoredGeneration.from_run(run_directory, run, midpoint.t, model) if midpoint else None
        )
        outcomes += _check_generations(run, midpoint)
        particle_outcomes = _check_particles(last, earlier, run.status in ENDED_STATUSES)
        # The importance scheme's own finding about its weights replaces the general one.
        kinds = {outcome.kind for outcome in outcomes if isinstance(outcome, Finding)}
        outcomes += [each for each in particle_outcomes if getattr(each, "kind", "") not in kinds]
        outcomes += _check_fit(last, fresh_fit)
        if run.failed_simulations:
            outcomes += check_failure_bias(run_directory, run, last.load_population(), model)
    outcomes.sort(key=lambda o: _KINDS.index(o.kind if isinstance(o, Finding) else o.kinds[0]))
    return Checks(
        findings=[outcome for outcome in outcomes if isinstance(outcome, Finding)],
        skipped=[outcome for outcome in outcomes if isinstance(outcome, SkippedChecks)],
    )


def find_midpoint_generation(statistics: RunStatistics) -> Generation | None:
    """Find the latest generation before the last that had used at most 60% of the simulations."""
    counts = [generation.simulations for generation in statistics.generations]
    totals = statistics.reused_simulations + np.cumsum(counts)
    count = np.count_nonzero(totals[:-1] <= 0.6 * totals[-1])
    return statistics.generations[count - 1] if count else None


def _skip(reason: str, *kinds: FindingKind) -> SkippedChecks:
    title = ", ".join(_CHECK_NAMES[kind] for kind in kinds).capitalize()
    return SkippedChecks(kinds=list(kinds), title=title, reason=reason)


def _check_generations(run: Run, midpoint: Generation | None) -> _Outcomes:
    outcomes: _Outcomes = []
    last = run.generations[-1]
    if last.neural:  # it has no weights and no threshold
        count, needed = last.neural.held_out_simulations, neural_findings.MIN_HELD_OUT_COUNT
        if count < needed:
            reason = f"It needs {needed} held-out simulations, but has {count}."
            outcomes.append(_skip(reason, "overconfident_networks"))
        return [*outcomes, *neural_findings.check_networks(last.neural)]
    if last.evidence:  # it has no threshold, and every generation holds all earlier simulations
        return [*evidence_findings.check_importance_weights(run)]
    outcomes += neural_findings.check_learned_summaries(last.summary_failure)
    if run.spec is None or run.spec.scheme != "pooled":
        outcomes += findings.check_earlier_collapse(run.generations)
    if last.epsilon == 0:  # the threshold cannot fall further
        return outcomes
    if run.spec and is_adaptive(run.spec.distance):
        reason = (
            "An adaptive distance is rescaled in each generation, so thresholds differ in units."
        )
        outcomes.append(_skip(reason, "stalled_threshold"))
    elif run.spec and run.spec.scheme == "pyabc":
        reason = "Stock pyABC's thresholds may be temperatures, or differ in units."
        outcomes.append(_skip(reason, "stalled_threshold"))
    elif midpoint is None or midpoint.t == 0:
        reason = "Too few generations: none after the first ended within 60% of the simulations."
        outcomes.append(_skip(reason, "stalled_threshold"))
    else:
        outcomes += findings.check_threshold(midpoint, last)
    return outcomes


@lru_cache(maxsize=1024)
def _check_particles(
    stored: StoredGeneration, earlier: StoredGeneration | None, has_ended: bool
) -> _Outcomes:
    try:
        last = stored.load_population()
    except ConflictError as error:
        return [_skip(str(error), *_POSTERIOR_KINDS)]
    outcomes: _Outcomes = [*findings.check_weights(last)]
    if last.ess < findings.MIN_ESS:
        reason = (
            f"They need an effective sample size of {findings.MIN_ESS}, but it is {last.ess:.1f}."
        )
        kinds = _KINDS[_KINDS.index("still_moving") : _KINDS.index("trade_off") + 1]
        return [*outcomes, _skip(reason, *kinds)]
    outcomes += [*findings.check_prior_bounds(last), *findings.check_correlations(last)]
    if not has_ended:
        return [*outcomes, _skip("The run has not ended.", "still_moving", "equals_prior")]
    outcomes += findings.check_prior_change(last)
    is_exact = stored.spec is not None and stored.spec.scheme == "importance" and last.epsilon == 1
    if last.epsilon == 0 or is_exact:  # the particles follow the limiting posterior
        return outcomes
    if earlier is None:
        reason = "Too few generations: none ended within 60% of the simulations."
        return [*outcomes, _skip(reason, "still_moving")]
    try:
        return [*outcomes, *findings.check_convergence(earlier.load_population(), last)]
    except ConflictError as error:
        return [*outcomes, _skip(str(error), "still_moving")]


def _check_fit(stored: StoredGeneration, fresh_fit: FitCheck | str) -> _Outcomes:
    """Fall back on the accepted simulations, which can show a poor fit but cannot exclude one."""
    if isinstance(fresh_fit, str):
        reason = f"There are no fresh simulations. {fresh_fit}"
    elif fresh_fit.p_value is None:
        reason = (
            f"It needs {MIN_SIMULATION_COUNT} fresh simulations, but got {fresh_fit.simulations}: "
            "the model is too slow, or its outputs fail or do not match the data's columns."
        )
    else:
        return [*findings.check_fit_result(fresh_fit)]
    return _check_accepted_fit(stored) or [_skip(reason, "poor_fit")]


@lru_cache(maxsize=1024)
def _check_accepted_fit(stored: StoredGeneration) -> _Outcomes:
    with open_history(stored.run_directory.history) as connection:
        query = "SELECT 1 FROM abc_smc WHERE epsilon_function LIKE '%Temperature%'"
        if connection.execute(query).fetchall():
            return []  # under a noise kernel, the outputs lack the noise that the data has
    try:
        return [*findings.check_fit_result(check_accepted_fit(stored))]
    except ConflictError:  # the history stores no numeric data
        return []
