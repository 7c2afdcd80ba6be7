"""Formats posterior summaries as a LaTeX table, which needs no package."""

from collections.abc import Sequence

from abcboard_core.analysis.population import Population
from abcboard_core.analysis.summary import summarize_population
from abcboard_core.transfer.latex import escape_latex
from abcboard_frontend.formats import format_estimate


def format_latex_table(posteriors: Sequence[tuple[str, Population]]) -> str:
    """Format a row for each quantity. Several posteriors get a column with their labels."""
    has_labels = len(posteriors) > 1
    rows = [["Run"] * has_labels + ["Parameter", "Mean", "SD", "Median", "95% interval"]]
    for label, population in posteriors:
        for name, summary in summarize_population(population).items():
            values = (summary.mean, summary.sd, summary.median, summary.low, summary.high)
            *cells, low, high = (format_estimate(value, summary.sd) for value in values)
            if fraction := summary.undefined_fraction:
                name = f"{name} (without {100 * fraction:.2g}% undefined)"
            rows.append([label] * has_labels + [name, *cells, f"{low} to {high}"])
    header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in rows)
    columns = "l" * has_labels + "lrrrr"
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
