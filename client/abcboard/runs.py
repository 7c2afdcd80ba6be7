"""A run on the server, and its results."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from abcboard.exports import RUN_CONTENTS, encode_scenarios, select_route
from abcboard.models import Function
from abcboard.specs import SpecFragment, expand_distance, to_json_value
from abcboard.waiting import wait_until_ended
from abcboard_core.errors import InputError, RunError
from abcboard_core.figure_names import RunFigure

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go
    import pyabc
    from numpy.typing import NDArray

    from abcboard.connection import Connection
    from abcboard_core import run as core
    from abcboard_core.analysis.failures import Failures
    from abcboard_core.analysis.methods import Methods
    from abcboard_core.analysis.reports import Checks, Finding


class UnfinishedError(RunError):
    """Awaited runs have failed or were cancelled."""

    def __init__(self, message: str, runs: "list[Run] | None" = None) -> None:
        super().__init__(message)
        self.runs = runs or []
        """The runs that did not finish. They keep their generations."""


class Run:
    """A run whose attributes are a snapshot, which `refresh` and `wait` update.

    Result methods accept `t`, the generation (by default the last), and in a model choice `model`,
    the candidate's index (by default 0).
    """

    def __init__(self, connection: "Connection", json: dict[str, Any]) -> None:
        self.connection = connection
        self.json = json
        """The run's REST representation."""

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r}: {self.status}>"

    @property
    def id(self) -> str:
        return str(self.json["id"])

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def status(self) -> "core.Status":
        status: core.Status = self.json["status"]
        return status

    @property
    def ended(self) -> bool:
        return self.status in ("finished", "cancelled", "failed")

    @property
    def info(self) -> "core.Run":
        """`json` as a typed model, with the spec, generations, stop reason and error."""
        from abcboard_core import run as core

        return core.Run.model_validate(self.json)

    @property
    def url(self) -> str:
        """The URL of the run's page."""
        return f"{self.connection.url}{self._path}"

    @property
    def runs(self) -> "list[Run]":
        """A list of only this run, for code that accepts a run or a comparison."""
        return [self]

    @property
    def _path(self) -> str:
        return f"/runs/{self.id}"

    def refresh(self) -> Self:
        self.json = self.connection.get(self._path)
        return self

    def wait(self, *, timeout: float | None = None, progress: bool = True) -> Self:
        """Wait until the run has finished, or raise `UnfinishedError`.

        A `TimeoutError` or an interrupt does not cancel the run.
        """
        wait_for_runs(self.runs, timeout, progress)
        return self

    def cancel(self) -> Self:
        """Cancel the run. It keeps its generations and can be resumed."""
        self.json = self.connection.post(f"{self._path}/cancel")
        return self

    def resume(
        self,
        stop: "SpecFragment | None" = None,
        *,
        simulation_timeout_s: float | None = None,
        on_error: str | None = None,
    ) -> Self:
        """Requeue the run. Each argument that is given replaces that field of its spec.

        Stop rules are totals for the whole run.
        """
        fields = {"stop": stop, "simulation_timeout_s": simulation_timeout_s, "on_error": on_error}
        body = {
            name: to_json_value(value, name, self.connection)
            for name, value in fields.items()
            if value is not None
        }
        self.json = self.connection.post(f"{self._path}/resume", body)
        return self

    def rescore(
        self,
        distance: "str | SpecFragment | None" = None,
        *,
        scheme: str | None = None,
        max_simulations: int = 0,
    ) -> "Run":
        """Queue a run that reuses the stored simulations with another `distance` or `scheme`."""
        expanded = None if distance is None else expand_distance(distance)
        body = {"distance": expanded, "scheme": scheme, "max_simulations": max_simulations}
        fields = {key: to_json_value(value, key, self.connection) for key, value in body.items()}
        return Run(self.connection, self.connection.post(f"{self._path}/rescore", fields))

    def allow_execution(self) -> Self:
        """Let workers execute an imported run's code, with all permissions of the worker's user.

        Adjustment, checks that simulate, resuming and copying need this. Review the code first.
        """
        self.json = self.connection.post(f"{self._path}/allow-execution")
        return self

    def edit(
        self, *, name: str | None = None, notes: str | None = None, tags: list[str] | None = None
    ) -> Self:
        body = {"name": name, "notes": notes, "tags": tags}
        self.json = self.connection.request("PATCH", self._path, json=body).json()
        return self

    def delete(self) -> None:
        """Permanently delete the run and its results."""
        self.connection.request("DELETE", self._path)

    def log(self) -> str:
        """Return the model's and the worker's output."""
        return self.connection.request("GET", f"{self._path}/log").text

    def checks(self, *, model: int = 0) -> "Checks":
        """Return the `findings` and `skipped` checks. The run passed if both are empty."""
        from abcboard_core.analysis.reports import Checks

        return Checks.model_validate(self.connection.get(f"{self._path}/checks", model=model))

    def findings(self, *, model: int = 0) -> "list[Finding]":
        """List the checks that the run failed. Issues a `UserWarning` if some could not run."""
        checks = self.checks(model=model)
        if checks.skipped:
            reasons = " ".join(f"{skipped.title}: {skipped.reason}" for skipped in checks.skipped)
            warnings.warn(f"Some checks of run {self.id} could not run. {reasons}", stacklevel=2)
        return checks.findings

    def failures(self, *, model: int = 0) -> "Failures":
        """Count the failed simulations by status, with a traceback and sampled parameters."""
        from abcboard_core.analysis.failures import Failures

        return Failures.model_validate(self.connection.get(f"{self._path}/failures", model=model))

    def generations(self) -> "pd.DataFrame":
        """Return each generation's threshold, simulation count, effective sample size and time."""
        import pandas as pd

        from abcboard_core.run_statistics import Generation

        columns = list(Generation.model_fields)
        return pd.DataFrame(self.json["generations"], columns=columns).set_index("t")

    def posterior(
        self, *, t: int | None = None, model: int = 0, adjusted: bool = False
    ) -> "pd.DataFrame":
        """Return one row per weighted particle: its quantities, `weight` and `distance`."""
        from abcboard.tables import build_particle_frame

        return build_particle_frame(
            self._fetch_posterior(t, model, adjusted), self._get_priors(model)
        )

    def summary(
        self, *, t: int | None = None, model: int = 0, adjusted: bool = False
    ) -> "pd.DataFrame":
        """Return one row per quantity: its weighted mean, sd, median and 95% interval."""
        from abcboard.tables import build_summary_frame

        return build_summary_frame(self._fetch_posterior(t, model, adjusted))

    def arviz(
        self,
        *,
        t: int | None = None,
        model: int = 0,
        adjusted: bool = False,
        draws: int | None = None,
    ) -> Any:
        """Return one chain of `draws` particles, resampled because ArviZ has no weights."""
        from abcboard.tables import build_arviz_data

        return build_arviz_data(
            self._fetch_posterior(t, model, adjusted), self._get_priors(model), draws
        )

    def history(self, path: str | os.PathLike[str] | None = None) -> "pyabc.History":
        """Download the history to `path`, or to a temporary file that is deleted at exit."""
        import pyabc

        file = Path(
            path or Path(tempfile.mkdtemp(dir=_get_temporary_directory().name), f"{self.id}.db")
        )
        self.connection.download(f"{self._path}/history", file := file.expanduser().resolve())
        return pyabc.History(f"sqlite:///{file}", create=False)

    def simulations(self) -> "dict[str, NDArray[Any]]":
        """Return the stored simulations: `parameters`, `output/NAME`, `status` and more, by row."""
        import numpy as np

        with (
            tempfile.TemporaryDirectory(prefix="abcboard-") as directory,
            np.load(self.export(Path(directory, "simulations.npz"))) as archive,
        ):
            return dict(archive)

    def derive(self, function: Function | None = None, /, **expressions: str | None) -> Self:
        """Add derived quantities, as in `derive(R0="beta / gamma")`. None removes an expression.

        `function` is like a model's derived(params), and replaces any that was added before.
        """
        added = self.connection.get(f"{self._path}/derived")
        merged = added["expressions"] | expressions
        added["expressions"] = {name: text for name, text in merged.items() if text is not None}
        if function is not None:
            from abcboard.functions import generate_model_source

            added["source"], added["function"] = generate_model_source(function, {})
        self.connection.request("PUT", f"{self._path}/derived", json=added)
        return self

    def predict(
        self,
        design: Mapping[str, Any] | None = None,
        parameters: Mapping[str, float | str] | None = None,
        **options: int | bool | None,
    ) -> "pd.DataFrame":
        """Return the median and the 50% and 95% bands of each output, by row of the design.

        `design` has new values by design column. `parameters` has a number or an expression, such
        as "beta / 2", by parameter. The options are `noise`, `draws`, `t`, `model` and `adjusted`.
        """
        from abcboard.tables import build_prediction_frame

        columns = {
            name: list(column) if isinstance(column, range) else column
            for name, column in ({} if design is None else design).items()
        }
        scenario = {"design": columns, "parameters": parameters or {}, **options}
        body = to_json_value(scenario, "scenario", self.connection)
        prediction = self.connection.post(f"{self._path}/predictions", body)
        for warning in prediction["warnings"]:
            warnings.warn(warning, stacklevel=2)
        return build_prediction_frame(prediction)

    def methods(self, *, t: int | None = None, adjusted: bool = False) -> "Methods":
        """Return a methods paragraph as `text` and `latex`, with the `bibtex` that it cites."""
        from abcboard_core.analysis.methods import Methods

        path = f"{self._path}/methods"
        return Methods.model_validate(self.connection.get(path, t=t, adjusted=adjusted))

    def figure(self, name: RunFigure = "marginals", **options: Any) -> "go.Figure":
        """Return a figure of the run page. `options` are the route's query parameters."""
        import plotly.graph_objects as go

        query = encode_scenarios(options)
        return go.Figure(self.connection.get(f"{self._path}/figures/{name}", **query))

    def export(
        self, path: str | os.PathLike[str], content: str | None = None, **options: Any
    ) -> Path:
        """Write a file of the type that the suffix of `path` selects.

        That is the run (.zip), its history (.db), simulations (.npz) or page (.html); a figure
        (.pdf, .svg); its particles, summary or predictions (.csv); its summary or methods (.tex);
        or its methods (.txt, .bib). `content` selects among those, and `options` are the route's.
        """
        path = Path(path).expanduser()
        route = select_route(path, content, RUN_CONTENTS)
        if route in ("export", "history", "simulations") and any(
            value is not None for value in options.values()
        ):
            raise InputError(f"{path}: a {path.suffix} file holds every generation, unadjusted.")
        self.connection.download(f"{self._path}/{route}", path, **encode_scenarios(options))
        return path

    def _fetch_posterior(self, t: int | None, model: int, adjusted: bool) -> Mapping[str, Any]:
        path = f"{self._path}/posterior"
        posterior = dict(self.connection.get(path, t=t, model=model, adjusted=adjusted))
        if error := posterior["derived_error"]:
            warnings.warn(f"The quantities of derived() are left out. {error}", stacklevel=3)
        return posterior

    def _get_priors(self, model: int) -> Mapping[str, Any]:
        spec = self.json["spec"]
        return (spec["candidates"] or [spec])[model]["priors"] if spec else {}


def post_run(connection: "Connection", spec: Mapping[str, Any]) -> Run:
    return Run(connection, connection.post("/runs", spec))


def wait_for_runs(runs: Sequence[Run], timeout_s: float | None, show_progress: bool) -> None:
    """Wait until all `runs` have ended, and raise UnfinishedError unless all have finished."""
    wait_until_ended(runs[0].connection, runs, timeout_s, show_progress)
    if unfinished_runs := [run for run in runs if run.status != "finished"]:
        first_run, other_count = unfinished_runs[0], len(unfinished_runs) - 1
        if first_run.status == "failed":
            message = f"Run {first_run.id} failed. {first_run.json['error']}".rstrip()
        else:
            message = f"Run {first_run.id} was cancelled."
        if other_count:
            message += f"\n{other_count} more of the {len(runs)} runs did not finish."
        raise UnfinishedError(message, unfinished_runs)


def cancel_runs(runs: Sequence[Run]) -> None:
    """Cancel in reverse queue order, so that no queued run starts in a freed worker slot."""
    for run in reversed(runs):
        if not run.ended:
            run.cancel()


@cache
def _get_temporary_directory() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="abcboard-")
