"""The warning header for what an upload, import or export omitted."""

from collections.abc import Sequence

from fastapi import Response

from abcboard_core.analysis.population import Population
from abcboard_core.hidden_files import WARNING_HEADER, format_omitted_files


def warn_of_omitted_files(response: Response, omitted_files: Sequence[str]) -> None:
    """Set the warning header, unless omitted_files is empty."""
    if omitted_files:
        response.headers[WARNING_HEADER] = format_omitted_files(omitted_files)


def warn_of_missing_derived(response: Response, populations: Sequence[Population]) -> None:
    """Set the warning header if a derived() failed. Its error may hold any characters."""
    if any(population.derived_error for population in populations):
        response.headers[WARNING_HEADER] = (
            "The quantities of derived() are left out, because it could not be evaluated. "
            "The run's page and `abcboard show` give the reason."
        )
