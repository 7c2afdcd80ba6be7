"""The likelihood under the noise kernel of a pyABC script, which is called as pyABC calls it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyabc

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError
from abcboard_core.spec.priors import FixedPrior
from abcboard_worker.distances.base import Likelihood, make_simulation_error
from abcboard_worker.models.outputs import Batch, select_outputs
from abcboard_worker.models.simulator import Simulator


class KernelLikelihood(Likelihood):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator.dataset)
        assert simulator.script is not None
        simulator.keeps_raw_outputs = True
        self._code, self._observed = simulator.code, simulator.script.observed
        self._kernel: Any = simulator.script.distance_function
        self._fixed = {
            name: prior.value
            for name, prior in simulator.priors.items()
            if isinstance(prior, FixedPrior)
        }

    def _get_parameter(self, batch: Batch, index: int) -> Any:
        values = {name: float(column[index]) for name, column in batch.parameters.items()}
        return pyabc.Parameter(values | self._fixed)

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        values = np.empty(len(batch))
        for index, output in enumerate(batch.raw_outputs):
            arguments = (output, self._observed, 0, self._get_parameter(batch, index))
            try:
                values[index] = self._code.call_function("The kernel", self._kernel, *arguments)
            except RunError as error:
                raise make_simulation_error(error, batch, index) from None
        log_likelihoods = np.log(values) if self._kernel.ret_scale == "SCALE_LIN" else values
        return np.where(log_likelihoods == np.inf, np.nan, -log_likelihoods)

    def add_noise(self, batch: Batch, rng: np.random.Generator) -> Batch:
        keys, rows = self._kernel.keys, []
        for index, output in enumerate(batch.raw_outputs):
            parts = [np.asarray(output[key], float) for key in keys]
            flat = np.concatenate([part.ravel() for part in parts])
            if not np.isfinite(flat).all():
                rows.append(batch[index])
                continue
            noisy = _sample_kernel(self._kernel, flat, self._get_parameter(batch, index), rng)
            pieces = np.split(noisy.astype(float), np.cumsum([part.size for part in parts])[:-1])
            changes = {
                key: piece.reshape(part.shape)
                for key, piece, part in zip(keys, pieces, parts, strict=True)
            }
            rows.append(select_outputs(dict(output) | changes, self.dataset))
        return replace(batch, arrays={name: np.array([r[name] for r in rows]) for name in rows[0]})


def _sample_kernel(kernel: Any, outputs: Floats, parameter: Any, rng: np.random.Generator) -> Any:
    """Draw the measurements (L,) for the flattened `outputs` (L,)."""

    def get_setting(name: str) -> Any:
        value = getattr(kernel, name)
        return np.asarray(value(parameter) if callable(value) else value)

    counts = np.clip(outputs, 0, 1e15).astype(np.int64)  # the kernels of counts truncate
    match type(kernel):
        case pyabc.NormalKernel:
            return rng.multivariate_normal(outputs, np.atleast_2d(kernel.rv.cov))
        case pyabc.IndependentNormalKernel:
            return rng.normal(outputs, np.sqrt(get_setting("var")))
        case pyabc.IndependentLaplaceKernel:
            return rng.laplace(outputs, get_setting("scale"))
        case pyabc.BinomialKernel:
            return rng.binomial(counts, get_setting("p"))
        case pyabc.NegativeBinomialKernel:
            return rng.negative_binomial(np.maximum(counts, 1e-9), get_setting("p"))
    return rng.poisson(counts)
