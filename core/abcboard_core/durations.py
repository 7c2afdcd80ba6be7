"""Formats the time remaining, for the pages and the command."""

import math


def format_remaining_time(seconds: float) -> str:
    """Format an estimate with no more digits than it deserves, as in "3 min left"."""
    units = ((100, 1, "s"), (6000, 60, "min"), (172_800, 3600, "h"), (math.inf, 86_400, "days"))
    _, unit_seconds, unit = next(each for each in units if seconds < each[0])
    amount = max(seconds / unit_seconds, 1)
    digits = int(amount < 10 and unit != "s")
    return f"{amount:,.{digits}f} {unit} left"
