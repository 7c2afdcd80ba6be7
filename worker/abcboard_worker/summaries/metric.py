"""Learns a distance from simulations, and finds where the next ones should be."""

from dataclasses import dataclass

import numpy as np

from abcboard_core.analysis.neural_findings import MAX_ATYPICALITY
from abcboard_core.arrays import Floats
from abcboard_core.run_statistics import SummaryFailure
from abcboard_core.weighted import compute_weighted_quantile, resample_indices
from abcboard_worker.proposals.focus import Focus
from abcboard_worker.summaries.exchangeability import detect_exchangeable_rows
from abcboard_worker.summaries.features import FeatureLayout
from abcboard_worker.summaries.simulations import SimulationSet
from abcboard_worker.summaries.summarizer import Summarizer, SummaryFit, fit_summarizer
from abcboard_worker.summaries.typicality import compute_atypicality

_NOVELTY_QUANTILE, _NOVELTY_WEIGHT = 0.99, 10
_NEAR_FRACTION, _MIN_NEAR_COUNT = 0.25, 40
_INFLATION = 2


@dataclass(frozen=True)
class SummaryMetric:
    summarizer: Summarizer
    observed_summaries: Floats
    observed_features: Floats
    """The data's, standardized."""
    novelty_limit: Floats
    """A scalar: how far from those the training simulations' features are, at most."""

    def compute_distances(self, features: Floats) -> Floats:
        """Compute the (n,) distances of `features` (n, F), in held-out errors of the summaries.

        A regression can map an output unlike all that it was trained on to the data's summaries,
        so such an output gets a further term.
        """
        standardized = self.summarizer.standardize(features)
        differences = self.summarizer.compute_summaries(standardized) - self.observed_summaries
        excess = np.maximum(
            _compute_novelty(standardized, self.observed_features) - self.novelty_limit, 0
        )
        distances = np.sqrt((differences**2).sum(axis=1) + (_NOVELTY_WEIGHT * excess) ** 2)
        # The last bits of a matrix product depend on its size, which follows from timing.
        return np.asarray(distances.round(6))


def _compute_novelty(standardized: Floats, observed: Floats) -> Floats:
    return np.asarray(np.sqrt(((standardized - observed) ** 2).mean(axis=1)))


def fit_metric(
    simulations: SimulationSet,
    focus: Focus,
    layout: FeatureLayout,
    is_exchangeable: bool | None,
    is_last: bool,
    rng: np.random.Generator,
) -> tuple[SummaryMetric, Focus, SummaryFailure | None]:
    """Learn a metric that is accurate within `focus`, and return it with a narrower focus.

    With `is_last`, also report whether the data is unlike the simulations. A regression then gives
    arbitrary values, as for noisy data and a model without noise, and comparing the cells is safer.
    That is no alternative for an exchangeable sample.
    """
    simulations = simulations[simulations.is_ok]
    features, latent, weights = (
        simulations.features,
        simulations.latent,
        simulations.compute_weights(focus),
    )
    if is_exchangeable is None:
        is_exchangeable = detect_exchangeable_rows(features, latent, layout)
    fit = fit_summarizer(features, layout, is_exchangeable, latent, weights, is_last, rng)
    (observed,) = fit.summarizer.standardize(layout.observed[None])
    novelty = _compute_novelty(fit.summarizer.standardize(features), observed)
    limit = compute_weighted_quantile(novelty, weights, _NOVELTY_QUANTILE)
    points = rng.permutation(_estimate_posterior(fit, latent, weights, focus))
    metric = SummaryMetric(fit.summarizer, fit.observed, observed, limit)
    columns = fit.summarizer.columns
    failure: SummaryFailure | None = None
    if is_last and compute_atypicality(simulations, focus, layout, columns, rng) > MAX_ATYPICALITY:
        failure = "extrapolated" if is_exchangeable else "replaced"
    return metric, focus.update(points, _INFLATION, rng), failure


def _estimate_posterior(fit: SummaryFit, latent: Floats, weights: Floats, focus: Focus) -> Floats:
    """Shift the nearest simulations by their summaries' differences (Beaumont et al. 2002)."""
    differences = fit.summaries - fit.observed
    distances = np.linalg.norm(differences, axis=1)
    dimension = latent.shape[1]
    fraction = np.clip(max(_MIN_NEAR_COUNT, 10 * dimension) / weights.sum(), _NEAR_FRACTION, 1)
    is_near = distances <= compute_weighted_quantile(distances, weights, fraction)
    points = latent[is_near] - differences[is_near, :dimension] @ fit.to_parameters
    log_ratios = -(points**2).sum(axis=1) / 2 - focus.proposal.compute_log_density(points)
    ratios = np.exp(
        np.minimum(log_ratios - compute_weighted_quantile(log_ratios, weights[is_near], 0.9), 0)
    )
    count = int(weights[is_near].sum()) + 2
    return np.asarray(points[resample_indices(weights[is_near] * ratios, count)])
