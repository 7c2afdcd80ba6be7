"""A group of runs to compare."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from abcboard.exports import COMPARISON_CONTENTS, select_route
from abcboard.models import Function
from abcboard.runs import Run, cancel_runs, wait_for_runs
from abcboard.specs import SpecFragment, to_json_value
from abcboard_core.errors import InputError
from abcboard_core.figure_names import ComparisonFigure

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

    from abcboard.connection import Connection
    from abcboard_core.analysis.reports import Scoreboard


class Comparison:
    """The runs that were launched together, or any runs of one server: `Comparison([a, b])`."""

    def __init__(self, runs: Iterable[Run], id: str | None = None, name: str = "") -> None:
        self.runs = list(runs)
        self.id = id
        self.name = name
        if not self.runs:
            raise InputError("The comparison has no runs.")
        self._connection = self.runs[0].connection

    def __repr__(self) -> str:
        return f"<Comparison of {self.runs}>"

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: int) -> Run:
        return self.runs[index]

    @property
    def url(self) -> str:
        """The URL of the comparison's page."""
        page = f"comparisons/{self.id}" if self.id else f"compare?runs={self._joined_run_ids}"
        return f"{self._connection.url}/{page}"

    @property
    def _joined_run_ids(self) -> str:
        return ",".join(run.id for run in self.runs)

    def wait(self, *, timeout: float | None = None, progress: bool = True) -> Self:
        """Wait until all have ended, and raise `UnfinishedError` unless all have finished."""
        wait_for_runs(self.runs, timeout, progress)
        return self

    def cancel(self) -> Self:
        cancel_runs(self.runs)
        return self

    def resume(self, stop: "SpecFragment | None" = None) -> Self:
        """Requeue the runs that have stopped, or extend all of them to the totals in `stop`.

        A run that cannot go on gives a warning. If none can, this raises `ConflictError`.
        """
        body = {"stop": to_json_value(stop, "stop", self._connection)}
        result = self._connection.post(f"/resume?runs={self._joined_run_ids}", body)
        runs_by_id = {run["id"]: run for run in result["runs"]}
        for run in self.runs:
            run.json = runs_by_id[run.id]
            if (reason := result["skipped"].get(run.id)) and (stop or run.status != "finished"):
                warnings.warn(f"Run {run.id} was not resumed. {reason}", stacklevel=2)
        return self

    def scoreboard(self, *, reference: Run | None = None) -> "Scoreboard":
        """Compare cost, accuracy and variation between seeds. `headline` names the best run."""
        return self._fetch_scoreboard(reference, curves=True)

    def _fetch_scoreboard(self, reference: Run | None, curves: bool) -> "Scoreboard":
        from abcboard_core.analysis.reports import Scoreboard

        query = {
            "runs": self._joined_run_ids,
            "reference": reference and reference.id,
            "curves": curves,
        }
        return Scoreboard.model_validate(self._connection.get("/scoreboard", **query))

    def scores(self, *, reference: Run | None = None) -> "pd.DataFrame":
        """Return the scoreboard with one row per run. Replicates share their `group`."""
        import pandas as pd

        scores = self._fetch_scoreboard(reference, curves=False).scores
        frame = pd.DataFrame([score.model_dump(exclude={"curve"}) for score in scores])
        return frame.set_index("run").dropna(axis="columns", how="all")

    def figure(
        self,
        name: ComparisonFigure = "marginals",
        **options: str | int | bool | None,
    ) -> "go.Figure":
        """Return a figure of the comparison page. `options` are the route's query parameters."""
        import plotly.graph_objects as go

        return go.Figure(
            self._connection.get(f"/figures/{name}", runs=self._joined_run_ids, **options)
        )

    def summary(self) -> "pd.DataFrame":
        """Return one row per run and quantity, with its data set, mean, sd, median and interval."""
        import pandas as pd

        response = self._connection.request(
            "GET", "/summary.csv", params={"runs": self._joined_run_ids}
        )
        text_columns = ("run", "name", "dataset", "model", "parameter")
        frame = pd.read_csv(
            io.BytesIO(response.content),
            converters=dict.fromkeys(text_columns, str),
        )
        return frame.dropna(axis="columns", how="all")

    def derive(self, function: Function | None = None, /, **expressions: str | None) -> Self:
        """Add derived quantities to each run. See `Run.derive`."""
        for run in self.runs:
            run.derive(function, **expressions)
        return self

    def export(
        self, path: str | os.PathLike[str], content: str | None = None, **options: Any
    ) -> Path:
        """Write the page (.html), the summary of all runs (.csv, .tex) or a figure (.pdf, .svg).

        `content` is the figure's name, and `options` are the route's query parameters.
        """
        path = Path(path).expanduser()
        route = select_route(path, content, COMPARISON_CONTENTS)
        self._connection.download(f"/{route}", path, runs=self._joined_run_ids, **options)
        return path


def post_comparison(connection: "Connection", spec: Mapping[str, Any]) -> Comparison:
    return load_comparison(connection, connection.post("/comparisons", spec))


def load_comparison(connection: "Connection", record: Mapping[str, Any]) -> Comparison:
    """Fetch the runs of a REST comparison `record`, which holds only their ids."""
    page = connection.get("/runs", comparison=record["id"], limit=len(record["runs"]) or 1)
    runs = {run["id"]: Run(connection, run) for run in page["runs"]}
    ordered_runs = [runs[run_id] for run_id in record["runs"] if run_id in runs]
    return Comparison(ordered_runs, record["id"], record["name"])
