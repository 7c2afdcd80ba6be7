"""The negative log-likelihood of the data under a noise model, in the role of a distance."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from abcboard_core.arrays import Arrays, Floats
from abcboard_core.errors import InputError, RunError
from abcboard_core.noise_validation import assign_noise_models, validate_noise_data
from abcboard_core.spec.distances import Distance, LikelihoodDistance
from abcboard_core.spec.noise import NoiseValue, get_valid_range
from abcboard_core.spec.priors import FixedPrior
from abcboard_worker.distances.base import Likelihood, raise_unless_failed
from abcboard_worker.distances.noise_families import NOISE_FAMILIES, NoiseFamily
from abcboard_worker.distances.script_kernel import KernelLikelihood
from abcboard_worker.models.conversion import OutputError
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.simulator import Simulator


class NoiseLikelihood(Likelihood):
    def __init__(self, spec: LikelihoodDistance, simulator: Simulator) -> None:
        super().__init__(simulator.dataset)
        self._priors = simulator.priors
        if spec.noise is None:
            self._models = simulator.get_own_noise()
            simulator.keeps_raw_outputs = True  # they hold the values of the noise formulas
        else:
            try:
                validate_noise_data(spec.noise, self.dataset, self._priors)
            except InputError as error:
                raise RunError(f"noise: {error}") from None
            self._models = assign_noise_models(spec.noise, self.dataset)
        self._reads_outputs = spec.noise is None

    def compute_distances(self, batch: Batch, threshold: float) -> Floats:
        log_likelihoods = np.zeros(len(batch))
        try:
            for name, family, outputs, fields in self._iterate_columns(batch):
                observed = self.dataset.fitted[name].ravel()
                terms = family.compute_log_density(observed, outputs, **fields)
                log_likelihoods += terms.compress(~np.isnan(observed), axis=1).sum(axis=1)
        except OutputError as error:
            raise_unless_failed(error, batch)
            return np.full(len(batch), np.nan)
        return np.where(log_likelihoods == np.inf, np.nan, -log_likelihoods)

    def add_noise(self, batch: Batch, rng: np.random.Generator) -> Batch:
        try:
            with np.errstate(all="ignore"):
                arrays = {
                    name: family.sample(rng, outputs, **fields).reshape(
                        len(batch), *self.dataset.fitted[name].shape
                    )
                    for name, family, outputs, fields in self._iterate_columns(batch)
                }
        except OutputError as error:
            raise_unless_failed(error, batch)
            return batch
        return replace(batch, arrays=arrays)

    def _iterate_columns(self, batch: Batch) -> Iterator[tuple[str, NoiseFamily, Floats, Arrays]]:
        """Yield each column's name, family, outputs (B, n), and fields that broadcast to those."""
        for name, outputs in self._split_columns(batch).items():
            model = self._models[name]
            fields = {
                field: self._get_field(batch, field, value)
                for field, value in model.get_values().items()
            }
            outputs = np.where(np.isfinite(outputs), outputs, np.nan)
            yield name, NOISE_FAMILIES[model.kind], outputs, fields

    def _split_columns(self, batch: Batch) -> Arrays:
        """Return (B, n) outputs by column. A scalar stands for every row of its column."""
        fitted, size = self.dataset.fitted, len(batch)
        if len(batch.arrays) == len(fitted) and any(a.ndim == 1 for a in batch.arrays.values()):
            arrays = {
                name: np.repeat(array, observed.size).reshape(size, *observed.shape)
                if array.ndim == 1
                else array
                for (name, array), observed in zip(
                    batch.arrays.items(), fitted.values(), strict=True
                )
            }
            batch = replace(batch, arrays=arrays)
        cells = batch.cells
        if self.dataset.table is not None and len(fitted) > 1:
            table = cells.reshape(size, -1, len(fitted))
            return {name: table[:, :, index] for index, name in enumerate(fitted)}
        stops = np.cumsum([array.size for array in fitted.values()])
        return dict(zip(fitted, np.split(cells, stops[:-1], axis=1), strict=True))

    def _get_field(self, batch: Batch, field: str, value: NoiseValue) -> Floats:
        """Return an array that broadcasts to (B, n), with NaN for an invalid value."""
        if not isinstance(value, str):
            return np.array(value)
        if self._reads_outputs:
            values = np.array([output[value] for output in batch.raw_outputs])
        elif value in batch.parameters:
            values = batch.parameters[value][:, None]
        elif isinstance(prior := self._priors.get(value), FixedPrior):
            values = np.array(float(prior.value))
        else:
            values = self.dataset.arrays[value].ravel()
        low, high = get_valid_range(field)
        is_above = values >= low if field == "trials" else values > low
        return np.where(is_above & (values <= high) & np.isfinite(values), values, np.nan)


def build_likelihood(spec: LikelihoodDistance, simulator: Simulator) -> Likelihood:
    if spec.noise is None and simulator.script:
        return KernelLikelihood(simulator)
    return NoiseLikelihood(spec, simulator)


def attach_noise(simulator: Simulator, distance: Distance) -> None:
    """If `distance` is a noise model, make `simulator.simulate` return noisy measurements."""
    if isinstance(distance, LikelihoodDistance):
        simulator.add_noise = build_likelihood(distance, simulator).add_noise
