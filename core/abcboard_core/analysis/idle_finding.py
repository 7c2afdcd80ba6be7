"""The finding for a run that kept its cores waiting."""

from collections.abc import Iterator

from abcboard_core.analysis.reports import Finding
from abcboard_core.run import Run
from abcboard_core.scheduling import get_scheduling_advice, has_idle_slots


def check_idle_slots(run: Run) -> Iterator[Finding]:
    if run.spec and has_idle_slots(run) and (advice := get_scheduling_advice(run.spec)):
        yield Finding(
            kind="idle_cores",
            title="Cores are idle",
            text=f"{run.idle_share:.0%} of the time of {run.slot_s / run.walltime_s:,.0f} cores "
            "was spent outside the model, as each round waits for its slowest simulation. This "
            "does not affect the result.",
            advice=advice,
            parameters=[],
        )
