"""Jinja filters that format numbers, priors and source code."""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from markupsafe import Markup

from abcboard_core.analysis.constrained_prior import ConstrainedMarginal
from abcboard_core.durations import format_remaining_time
from abcboard_core.limits import MEGABYTE
from abcboard_core.run import ENDED_STATUSES, Run
from abcboard_core.simulations.rounds import AUTO_BATCHED_LIMIT_BYTES, AUTO_LIMIT_BYTES
from abcboard_core.spec.priors import FreePrior, Prior
from abcboard_core.spec.run import format_method_label

MISSING = "\N{EN DASH}"
_MAX_HIGHLIGHTED_LENGTH = 200_000  # Pygments takes seconds on longer input.


def _replace_minus_sign(text: str) -> str:
    return "\N{MINUS SIGN}" + text[1:] if text.startswith("-") else text


def format_number(value: float | None, digits: int = 3) -> str:
    """Format to `digits` significant digits, without rounding the integer part below 1e9."""
    if value is None:
        return MISSING
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return _replace_minus_sign(f"{value:,.0f}")
    return _replace_minus_sign(f"{value:#.{digits}g}".rstrip(".") if value else "0")


def format_count(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}"


def format_estimate(value: float | None, sd: float) -> str:
    """Format to the decimal place of the third significant digit of `sd`."""
    if value is None or not sd > 1e-13 * abs(value):
        return format_number(value, 6)
    exponent = math.floor(math.log10(sd)) - 2
    if -8 <= exponent <= 5:
        return _replace_minus_sign(f"{value:z,.{max(-exponent, 0)}f}")
    magnitude = math.floor(math.log10(max(abs(value), sd)))
    return _replace_minus_sign(f"{value:.{magnitude - exponent}e}")


def format_duration(seconds: float) -> str:
    for max_seconds, unit_seconds, unit in ((120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")):
        if seconds < max_seconds:
            return f"{seconds / unit_seconds:.{2 if seconds < 10 else 1}f}\N{NO-BREAK SPACE}{unit}"
    return f"{seconds / 86_400:.1f}\N{NO-BREAK SPACE}days"


def format_progress(run: Run) -> str:
    """Format a running run's overall progress, as in "42% · 3 min left"; "" if it is unknown."""
    if run.status != "running" or run.completed_fraction is None:
        return ""
    percentage = f"{math.floor(100 * run.completed_fraction)}%"
    if run.remaining_s is None or run.waiting:
        return percentage
    return f"{percentage} · {format_remaining_time(run.remaining_s)}"


def format_group_progress(runs: Sequence[Run]) -> str:
    """Format the mean progress of `runs`, with the longest estimate if each active run has one."""
    active_runs = [run for run in runs if run.status not in ENDED_STATUSES]
    if not active_runs:
        return ""
    fraction = 1 - sum(1 - (run.completed_fraction or 0) for run in active_runs) / len(runs)
    estimates = [run.remaining_s for run in active_runs if run.remaining_s and not run.waiting]
    is_estimated = len(estimates) == len(active_runs)
    suffix = f" · {format_remaining_time(max(estimates))}" if is_estimated else ""
    return f"{math.floor(100 * fraction)}%{suffix}"


def format_prior(prior: Prior | FreePrior) -> str:
    """Format a prior, as in "uniform (low 0, high 10)"."""
    if isinstance(prior, ConstrainedMarginal):
        return f"{format_prior(prior.base)}, constrained"
    fields = prior.model_dump(exclude_none=True)
    title = fields.pop("kind").replace("_", " ")
    title = fields.pop("name", title)
    correlations = fields.pop("correlations", {})
    fields = fields.pop("parameters", {}) | fields
    fields |= {f"correlation with {name}": value for name, value in correlations.items()}
    values = ", ".join(
        f"{name} {value if isinstance(value, list) else _replace_minus_sign(f'{value:g}')}"
        for name, value in fields.items()
    )
    return f"{title} ({values})" if values else str(title)


def describe_storage(run: Run) -> str:
    """Say which of its own simulations `run` has kept; "" if it had none to keep."""
    sampled_count, count = run.simulations - run.check_simulations, run.stored_simulations
    if run.spec is None or run.spec.scheme == "pyabc" or not sampled_count:
        return ""
    if run.spec.keep_simulations == "none":
        return 'No simulations are stored, because keep_simulations is "none".'
    if not count:
        return "No simulations are stored."
    size = f"{max(run.stored_bytes / MEGABYTE, 0.1):,.1f} MB"
    if count >= sampled_count:
        checks = f" The other {run.check_simulations} only tested the model's seeding."
        return f"Stored for reuse: {count:,} simulations in {size}." + checks * bool(
            run.check_simulations
        )
    text = f"Stored for reuse: {count:,} of the simulations, in {size}."
    if run.spec.keep_simulations == "auto" and run.status == "finished":
        text += (
            f" By default a run keeps the first {AUTO_LIMIT_BYTES // MEGABYTE} MB, "
            f"{AUTO_BATCHED_LIMIT_BYTES // MEGABYTE} MB for a batched model, and less on a nearly "
            'full disk; keep_simulations = "all" has no limit.'
        )
    return text


def disambiguate_names(names: Sequence[str]) -> list[str]:
    """Append the 1-based position to each name that occurs more than once."""
    return [
        f"{name} ({position})" if names.count(name) > 1 else name
        for position, name in enumerate(names, 1)
    ]


def format_setting(value: Any) -> str:
    """Format the value of a spec field, as JSON unless it is a string."""
    if value is None:
        return MISSING
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def highlight_code(code: str, language: str) -> Markup:
    """Return `code` as escaped HTML with Pygments token spans."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter

    if len(code) > _MAX_HIGHLIGHTED_LENGTH:
        return Markup.escape(code)
    return Markup(highlight(code, _get_lexer(language), HtmlFormatter(nowrap=True)))


@cache
def _get_lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)


FILTERS: dict[str, Callable[..., object]] = {
    "describe_storage": describe_storage,
    "format_count": format_count,
    "format_method_label": format_method_label,
    "disambiguate_names": disambiguate_names,
    "format_duration": format_duration,
    "format_estimate": format_estimate,
    "highlight_code": highlight_code,
    "format_number": format_number,
    "format_prior": format_prior,
    "format_progress": format_progress,
    "format_group_progress": format_group_progress,
    "format_setting": format_setting,
}
