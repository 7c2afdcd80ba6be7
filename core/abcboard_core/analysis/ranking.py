"""Ranks groups of replicates, where their differences exceed the variation between seeds."""

from collections.abc import Sequence

import numpy as np

from abcboard_core.analysis.reports import Group, Metric, Spread, Verdict

_BEST_DESCRIPTIONS: dict[Metric, str] = {
    "reference_distance": "the smallest distance to the reference",
    "error": "the smallest error against the true values",
    "contraction": "the most contraction from the prior",
    "ess": "the most effective particles",
    "simulations": "the fewest simulations",
    "walltime_s": "the shortest wall time",
}
METRICS = tuple(_BEST_DESCRIPTIONS)
ACCURACY = METRICS[:3]
"""The accuracy metrics, the most informative first."""


def compute_replicate_statistics(values: Sequence[float]) -> Spread:
    return Spread(
        mean=float(np.mean(values)),
        sd=float(np.std(values, ddof=1)) if len(values) > 1 else None,
        low=min(values),
        high=max(values),
        count=len(values),
    )


def differ_significantly(first: Spread, second: Spread) -> bool:
    """Return whether the means differ by more than either sd, and by Welch's test at 5%."""
    from scipy.stats import ttest_ind_from_stats

    difference = abs(first.mean - second.mean)
    if first.sd is None or second.sd is None or difference <= max(first.sd, second.sd):
        return False
    # In units of the difference, the variances cannot overflow.
    first_sd, second_sd = first.sd / difference, second.sd / difference
    if max(first_sd, second_sd) < 1e-6:  # the degrees of freedom would be 0 / 0
        return True
    result = ttest_ind_from_stats(
        1, first_sd, first.count, 0, second_sd, second.count, equal_var=False
    )
    return bool(result.pvalue < 0.05)


def rank_groups(groups: Sequence[Group], metric: Metric) -> Verdict | None:
    """Rank `groups` by `metric`. Return None if fewer than two groups have it."""
    sign = -1 if metric in ("contraction", "ess") else 1
    statistics = {group.label: group.metrics[metric] for group in groups if metric in group.metrics}
    if len(statistics) < 2:
        return None
    best_label, *other_labels = sorted(statistics, key=lambda label: sign * statistics[label].mean)

    def format_group(label: str) -> str:
        mean, sd = statistics[label].mean, statistics[label].sd
        value = f"{mean:,.0f}" if abs(mean) >= 100 else f"{mean:.3g}"
        return f"{label} ({value}{f' ± {sd:.2g}' if sd else ''})"

    best, description = format_group(best_label), _BEST_DESCRIPTIONS[metric]
    tied_labels = [
        label
        for label in other_labels
        if not differ_significantly(statistics[best_label], statistics[label])
    ]
    if not tied_labels:
        text = f"{best} has {description}, by more than the spread between seeds."
        return Verdict(winner=best_label, text=text)
    runner_up = tied_labels[0]
    if statistics[best_label].mean == statistics[runner_up].mean:
        text = f"{best} and {runner_up} are level for {description}."
    elif statistics[best_label].sd is None or statistics[runner_up].sd is None:
        text = (
            f"{best} has {description}, then {format_group(runner_up)}. One seed cannot tell a "
            "lead from chance: add replicates to name a winner."
        )
    else:
        text = (
            f"No winner for {description}: the lead of {best} over "
            f"{', '.join(map(format_group, tied_labels))} is within the spread between seeds."
        )
        if worse_labels := [label for label in other_labels if label not in tied_labels]:
            text += f" Clearly behind: {', '.join(map(format_group, worse_labels))}."
    return Verdict(winner=None, text=text)
