"""The findings that the diagnostics of a neural run, or of a learned distance, give."""

from collections.abc import Iterator

from abcboard_core.analysis.reports import Finding
from abcboard_core.run_statistics import NeuralDiagnostics, SummaryFailure

MIN_HELD_OUT_COUNT = 20
"""Fewer held-out simulations say nothing about calibration."""
_MAX_WIDENING, _MIN_COVERAGE = 1.25, 0.75
MAX_DISAGREEMENT = 0.25
"""Beyond this, the posterior is the mixture of the networks' posteriors."""
MAX_ATYPICALITY = 1.2
_MORE_SIMULATIONS_ADVICE = (
    "Extend the run with twice the simulations. If this remains, compare with an ABC run."
)
_CHANGE_MODEL_ADVICE = (
    "Inspect the predictive check. Change the model, add observation noise if it has none, or "
    "widen the priors."
)
_SUMMARY_CONSEQUENCES: dict[SummaryFailure, str] = {
    "replaced": "so the run used the Euclidean distance instead. That finds the closest fit, but "
    "not its uncertainty.",
    "extrapolated": "so the posterior is unreliable.",
}


def check_learned_summaries(failure: SummaryFailure | None) -> Iterator[Finding]:
    if failure:
        yield Finding(
            kind="atypical_data",
            title="The data is unlike the simulations",
            text="Summaries learned from them do not hold for it, "
            + _SUMMARY_CONSEQUENCES[failure],
            advice=_CHANGE_MODEL_ADVICE,
            parameters=[],
        )


def check_networks(diagnostics: NeuralDiagnostics) -> Iterator[Finding]:
    count, coverage = diagnostics.held_out_simulations, diagnostics.held_out_coverage
    if count >= MIN_HELD_OUT_COUNT and (
        diagnostics.widening > _MAX_WIDENING or coverage < _MIN_COVERAGE
    ):
        yield Finding(
            kind="overconfident_networks",
            title="The networks are overconfident",
            text=f"On {count:,} simulations that they were not trained on, their 90% intervals "
            f"held the true value {coverage:.0%} of the time. The likelihood was widened by a "
            f"factor of {diagnostics.widening:.2f}, which cannot correct a shift.",
            advice=_MORE_SIMULATIONS_ADVICE,
            parameters=[],
        )
    if diagnostics.disagreement > MAX_DISAGREEMENT:
        yield Finding(
            kind="networks_disagree",
            title="The networks disagree",
            text=f"Each network places about {diagnostics.disagreement:.0%} of its posterior "
            "elsewhere than their average does. The posterior shown is a mixture of them all, and "
            "may still miss a mode.",
            advice=_MORE_SIMULATIONS_ADVICE,
            parameters=[],
        )
    if diagnostics.atypicality > MAX_ATYPICALITY:
        yield Finding(
            kind="atypical_data",
            title="The data is unlike the simulations",
            text=f"It lies {diagnostics.atypicality:.1f} times as far out as 98% of the "
            "simulations near the posterior. The networks had to extrapolate, so the posterior is "
            "unreliable.",
            advice=_CHANGE_MODEL_ADVICE,
            parameters=[],
        )
