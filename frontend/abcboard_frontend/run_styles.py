"""Assigns each compared run a label, a color and a dash pattern, the same in every figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from abcboard_core.analysis.scoreboard import make_group_labels
from abcboard_core.run import Run, format_replicate_name
from abcboard_frontend.figures.layout import escape_label
from abcboard_frontend.figures.theme import PALETTE, Json, get_color
from abcboard_frontend.formats import disambiguate_names

_DASHES = ("solid", "dash", "dot")


@dataclass(frozen=True)
class Style:
    """The style of one line."""

    key: str
    """A unique key, so that a live update keeps the line hidden if the user hid it."""
    legend: str
    """Lines with the same legend text share one legend item."""
    color: str
    dash: str = "solid"

    @classmethod
    def from_index(cls, index: int, legend: str, key: str = "") -> Self:
        dash = _DASHES[index // len(PALETTE) % len(_DASHES)]
        return cls(key or f"line{index}", legend, get_color(index), dash)

    def make_trace(self, part: object) -> Json:
        """Build a trace's style fields. `part` distinguishes the traces of one line in a figure."""
        return {
            "name": escape_label(self.legend),
            "legendgroup": f"line {escape_label(self.legend, 1000)}",
            "uid": f"{self.key}-{part}",
            "line": {"color": self.color, "dash": self.dash},
        }


@dataclass(frozen=True)
class StyledRun:
    """A compared run with its label and style."""

    run: Run
    name: str
    seed: int | None
    """Set if only the seed distinguishes the run from its replicates."""
    label: str
    """The name and seed, unique among the compared runs."""
    style: Style


def assign_run_styles(runs: Sequence[Run]) -> list[StyledRun]:
    """Give replicates one color, which shows their variation, unless there is only one group."""
    groups = make_group_labels(runs, [run.data_digest for run in runs])
    members: dict[str, list[Run]] = {}
    for run, group in zip(runs, groups, strict=True):
        members.setdefault(group, []).append(run)
    names = [
        _get_name_and_seed(run, group, members[group])
        for run, group in zip(runs, groups, strict=True)
    ]
    labels = disambiguate_names(
        [name if seed is None else format_replicate_name(name, seed) for name, seed in names]
    )
    styled_runs = []
    for index, (run, group, label) in enumerate(zip(runs, groups, labels, strict=True)):
        style_index, legend = (
            (list(members).index(group), group) if len(members) > 1 else (index, label)
        )
        styled_runs.append(
            StyledRun(
                run, *names[index], label, Style.from_index(style_index, legend, f"run{index}")
            )
        )
    return styled_runs


def _get_name_and_seed(run: Run, group: str, replicates: Sequence[Run]) -> tuple[str, int | None]:
    """Return `group` and the run's seed, or its own name if that is not the group's."""
    if len(replicates) == 1 or run.spec is None:
        return group, None
    known_groups = {replicate.replicate_group for replicate in replicates}
    base_names = {_get_base_name(replicate, known_groups) for replicate in replicates}
    has_group_name = len(base_names) == 1 or _get_base_name(run, known_groups) in known_groups
    return (group, run.spec.seed) if has_group_name else (run.name, None)


def _get_base_name(run: Run, known_groups: set[str | None]) -> str:
    """Return the group that gives the run's name with its seed, or else the name itself.

    Any of `known_groups` may match, because a resubmitted replicate keeps only its name.
    """
    for group in known_groups:
        if (
            group is not None
            and run.spec
            and run.name == format_replicate_name(group, run.spec.seed)
        ):
            return group
    return run.name
