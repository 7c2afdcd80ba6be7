"""Calls a model: a Python function, a pyABC script's model, a command or a PEtab problem."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyabc

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.command_file import read_command_settings
from abcboard_core.dataset import UNNAMED, Dataset
from abcboard_core.errors import InputError, RunError
from abcboard_core.petab_files import PETAB_SUFFIXES
from abcboard_core.problem import ModelSource
from abcboard_core.script import Analysis
from abcboard_core.simulations.shards import OutputLayout
from abcboard_core.spec.noise import NoiseModel
from abcboard_core.spec.priors import Prior, select_free_priors
from abcboard_worker.models.call_seeder import CallSeeder
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.command import CommandSimulator
from abcboard_worker.models.constraint import build_batch_params, has_constraint
from abcboard_worker.models.conversion import OutputError, copy_output
from abcboard_worker.models.labels import build_observed_dataset
from abcboard_worker.models.outputs import Batch, collect_numbers, select_outputs
from abcboard_worker.models.repeatability import CHECK_GENERATION
from abcboard_worker.models.script.equivalence import convert_prior
from abcboard_worker.models.script.fast_model import ScriptModel, build_script_model
from abcboard_worker.models.script.recorder import ScriptRecorder
from abcboard_worker.models.seeding import SeedKey, fix_import_entropy
from abcboard_worker.models.signature import adapt_signature
from abcboard_worker.models.stored_outputs import describe_layout, restore_outputs

if TYPE_CHECKING:
    from abcboard_worker.models.petab.model import PetabModel

ENTRY_NAMES = ("simulate_batch", "simulate", "model")
_MAX_BATCH_ELEMENTS = 2**17  # single simulations are stacked up to this size, which stays in cache


def format_parameters(parameters: Arrays) -> str:
    """Format one simulation's parameter values, or their ranges in a batch, for an error."""
    ranges = {name: (values.min(), values.max()) for name, values in parameters.items()}
    return ", ".join(
        f"{name}={low:.10g}" if low == high else f"{name} from {low:.6g} to {high:.6g}"
        for name, (low, high) in ranges.items()
    )


class Simulator:
    """A loaded model. It changes the process's working directory, path and generators."""

    def __init__(
        self,
        source: ModelSource,
        priors: dict[str, Prior],
        dataset: Dataset | None,
        temporary_directory: Path,
    ) -> None:
        """`temporary_directory` must exist, and the caller removes it afterwards."""
        self.script: ScriptModel | None = None
        """Set where the model is part of a pyABC script's analysis."""
        self._roots: list[object] = []
        self.code = ModelCode(source, temporary_directory)
        self._petab = self._load_petab(source) if source.file.endswith(PETAB_SUFFIXES) else None
        with fix_import_entropy():
            if source.analysis:
                self.script = self._load_script(source.analysis, source.model_index)
            else:
                self.code.import_module()
            self.dataset = dataset or self._load_observed()
        self.priors, self._names = priors, list(select_free_priors(priors))
        self.has_constraint = not self.script and has_constraint(self.code)
        self.reads_fitted_values = False
        """Whether the outputs may depend on the data's fitted values."""
        if self.script:
            self.is_batched, self._function, takes_rng = False, self.script.simulate, False
        elif self._petab:
            self._petab.use_design(self.dataset)
            self.is_batched, self._function, takes_rng = False, self._petab.simulate, False
        elif source.file.endswith(".toml"):
            settings = read_command_settings(source.directory / source.file)
            arguments = (
                settings,
                self.code.directory,
                [*priors],
                self.dataset,
                temporary_directory,
            )
            command = self.code.call_function("The model's build", CommandSimulator, *arguments)
            self.is_batched, self._function, takes_rng = False, command.simulate, True
        else:
            defined = (name for name in ENTRY_NAMES if self.code.get_attribute(name) is not None)
            name = source.function or next(defined, "")
            self.is_batched = name.endswith("_batch")
            entry = self._get_entry(name, source.file)
            adapted = adapt_signature(entry, name, self.dataset)
            self._function, takes_rng, self.reads_fitted_values = adapted
        self._seeder = CallSeeder(partial(self.code.find_generators, self._roots), takes_rng)
        self.keeps_raw_outputs = False
        """Whether batches carry each output as the model returned it."""
        self.add_noise: Callable[[Batch, np.random.Generator], Batch] | None = None
        """Turns outputs into measurements, in `simulate` alone."""
        self.bisects_failures = True
        """Whether a batch that raises is bisected, so that its error names one row's values."""
        self.on_call: Callable[[int, int], None] = lambda start, stop: None
        """Receives the index range of each model call, so that a crash can be traced to it."""

    def _load_script(self, analysis: Analysis, model_index: int) -> ScriptModel:
        if analysis.stock_reasons:
            raise RunError(
                "This needs the fast engine, but only stock pyABC can run "
                f"{' and '.join(analysis.stock_reasons)}."
            )
        call = self.code.execute_to_analysis(ScriptRecorder(analysis.index))
        if convert_prior(call.abc.parameter_priors[model_index]) != analysis.priors[model_index]:
            raise RunError(
                "The script's prior differs from that of its first execution. If it is computed "
                "from a file outside the upload or from the clock, give it fixed values."
            )
        self._roots = call.list_objects()
        return self.code.call_function(
            "The script's distance", build_script_model, call, model_index
        )

    def _load_petab(self, source: ModelSource) -> "PetabModel":
        try:
            from abcboard_worker.models.petab.model import PetabModel
        except ImportError as error:
            raise RunError(
                f'A PEtab problem needs the extra "petab" on the worker, but: {error}. Install it '
                'with: pip install "abcboard[petab]"'
            ) from None
        path = self.code.directory / Path(source.file).name
        root = path.parents[len(Path(source.file).parts) - 1]
        return self.code.call_function(f"Loading {source.file}", PetabModel, path, root)

    def _load_observed(self) -> Dataset:
        if self._petab:
            return self._petab.dataset
        if self.script:
            return self.script.dataset
        observed = self.code.get_attribute("observed")
        if not callable(observed):
            raise RunError("There is no data: give a dataset, or define observed() in the model.")
        try:
            return build_observed_dataset(
                self.code.call_function("The model's observed()", observed)
            )
        except (InputError, ValueError) as error:
            raise RunError(f"The model's observed() returned no usable data. {error}") from None

    def _get_entry(self, name: str, file: str) -> Any:
        function = self.code.get_attribute(name)
        if isinstance(function, pyabc.Model) and not callable(function):
            function = function.sample
        if not callable(function):
            expected = name or "simulate, simulate_batch or model"
            raise RunError(f"{file} defines no function named {expected}.")
        return function

    def simulate(self, values: Floats, seed: int) -> list[Arrays]:
        """Simulate once for each row of free parameter values (B, k)."""
        batches = self.iterate_batches(values, (seed, 0, 0), block=64)
        if add_noise := self.add_noise:
            rng = np.random.default_rng([seed, 5])
            batches = (batch if batch.is_aborted else add_noise(batch, rng) for batch in batches)
        return [batch[index] for batch in batches for index in range(len(batch))]

    def get_own_noise(self) -> dict[str, NoiseModel]:
        """Return a PEtab problem's noise by column. Its fields name keys of the raw outputs."""
        if self._petab is None:
            raise RunError("This model has no noise model of its own. Give one as noise.")
        return self._petab.noise

    def run_trial(self, values: Floats, seed: int, trial: int) -> Floats:
        """Simulate row `trial` of `values` for the repeatability check, and flatten the output."""
        (batch,) = self.iterate_batches(
            values[trial : trial + 1], (seed, CHECK_GENERATION, trial), 1
        )
        return np.concatenate([array.ravel() for array in batch.arrays.values()])

    def iterate_batches(self, values: Floats, key: SeedKey, block: int) -> Iterator[Batch]:
        """Simulate the rows of `values` (B, k) in order.

        `key` seeds the first row. A batched model gets `block` rows in each call. A call that fails
        raises RunError, after all earlier rows have been yielded.
        """
        self.code.activate()
        if not self.is_batched:
            yield from self._simulate_sequentially(values, key)
            return
        for start in range(0, len(values), block):
            rows = values[start : start + block]
            self.on_call(key[2] + start, key[2] + start + len(rows))
            yield self._simulate_batch(rows, (key[0], key[1], key[2] + start))

    def restore_batch(self, layout: OutputLayout, rows: Floats, values: Floats) -> Batch:
        """Rebuild the batch at `values` (B, k) from its stored `rows`, without a model call."""
        self.code.activate()
        arrays = layout.split_rows(rows)
        raw_outputs = restore_outputs(arrays, layout) if self.keeps_raw_outputs else []
        return Batch(arrays, self.dataset, raw_outputs, self._name_columns(values), layout)

    def _name_columns(self, values: Floats) -> Arrays:
        return dict(zip(self._names, values.T, strict=True))

    def _simulate_sequentially(self, values: Floats, key: SeedKey) -> Iterator[Batch]:
        batch_params = build_batch_params(self.priors, values)
        columns = [(name, column.tolist()) for name, column in batch_params.items()]
        pending: list[tuple[Arrays, Any]] = []
        layout: list[tuple[str, tuple[int, ...]]] = []
        capacity, stored_layout, flushed_count = 0, None, 0

        def call_model(index: int, rng: Any) -> tuple[Any, Arrays, Any]:
            self.on_call(index, index + 1)
            row = index - key[2]
            try:
                output = self._function({name: column[row] for name, column in columns}, rng)
                arrays = self._select_outputs(output)
                return output, arrays, copy_output(output) if self.keeps_raw_outputs else None
            except (Exception, SystemExit) as error:
                raise self._make_error(error, values[row : row + 1]) from None

        def flush_pending() -> Iterator[Batch]:
            nonlocal flushed_count
            if not pending:
                return
            outputs, raw_outputs = zip(*pending, strict=True)
            pending.clear()
            flushed_count += len(outputs)
            yield Batch(
                {name: np.array([output[name] for output in outputs]) for name in outputs[0]},
                self.dataset,
                list(raw_outputs) if self.keeps_raw_outputs else [],
                self._name_columns(values[flushed_count - len(outputs) : flushed_count]),
                stored_layout,
            )

        try:
            for output, arrays, raw_output in self._seeder.iterate_calls(
                call_model, key, len(values)
            ):
                shapes = [(name, array.shape) for name, array in arrays.items()]
                if shapes != layout or len(pending) >= capacity:
                    yield from flush_pending()
                    layout, stored_layout = shapes, describe_layout(output, arrays, batch_axes=0)
                    size = sum(array.size for array in arrays.values())
                    capacity = _MAX_BATCH_ELEMENTS // (1 + size)
                pending.append((arrays, raw_output))
        except RunError:
            yield from flush_pending()
            raise
        yield from flush_pending()

    def _select_outputs(self, output: Any) -> Arrays:
        try:
            return select_outputs(output, self.dataset)
        except OutputError:
            # A script's own distance may compare outputs that are unlike the data.
            if not (self.script and self.keeps_raw_outputs):
                raise
            return collect_numbers(output) or {UNNAMED: np.array(np.nan)}

    def _simulate_batch(self, values: Floats, key: SeedKey) -> Batch:
        row_count = len(values)
        try:
            params = build_batch_params(self.priors, values)
            output = self._seeder.call_function(partial(self._function, params), key)
            # A data frame's rows are simulations here, not rows of the data.
            is_frame = isinstance(output, pd.DataFrame)
            arrays = select_outputs(
                output, Dataset(self.dataset.fitted) if is_frame else self.dataset
            )
            for array in arrays.values():
                if array.shape[:1] != (row_count,):
                    raise OutputError(
                        f"the shape {array.shape} for a batch of {row_count}; "
                        "the first axis must run over the batch"
                    )
        except OutputError as error:
            raise self._make_error(error, values) from None
        except (Exception, SystemExit) as error:
            failure = self._make_error(error, values)
        else:
            indices = range(row_count if self.keeps_raw_outputs else 0)
            raw_outputs = [_select_row(output, index, row_count) for index in indices]
            layout = describe_layout(output, arrays, batch_axes=1)
            return Batch(arrays, self.dataset, raw_outputs, self._name_columns(values), layout)
        # Bisection finds the parameter values that raise the exception.
        for half in np.array_split(values, 2) if row_count > 1 and self.bisects_failures else ():
            self._simulate_batch(half, key)
        raise failure

    def _make_error(self, error: BaseException, values: Floats) -> RunError:
        parameters = format_parameters(self._name_columns(values)) or "its fixed parameters"
        if isinstance(error, OutputError):
            return RunError(f"The model, given {parameters}, returned {error.description}.")
        return self.code.make_error(f"The model, given {parameters},", error)

    @property
    def has_summary(self) -> bool:
        return not self.script and callable(self.code.get_attribute("summary"))

    def compute_summary(self, data: Floats | Arrays) -> Any:
        """Call the model's summary() on an (n, d) table, or on the named arrays of other data."""
        if isinstance(data, dict) and len(data) == 1:
            (data,) = data.values()
        return self.code.call_function(
            "The model's summary()", self.code.get_attribute("summary"), copy_output(data)
        )


def _select_row(output: Any, index: int, row_count: int) -> Any:
    """Copy one simulation from a batched output. An entry with no batch axis is common to all."""
    if isinstance(output, Mapping):
        return {key: _select_row(value, index, row_count) for key, value in output.items()}
    if isinstance(output, pd.DataFrame | pd.Series) and len(output) == row_count:
        return copy_output(output.iloc[index])
    has_batch_axis = isinstance(output, list | tuple) or np.ndim(output) > 0
    return copy_output(output[index] if has_batch_axis and len(output) == row_count else output)
