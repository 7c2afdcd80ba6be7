"""Checks of a trained likelihood that need no further simulation."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.learning.likelihood import EnsembleLikelihood
from abcboard_worker.learning.preprocessing import TrainingSet

_MIN_EXPONENT = 0.05


@dataclass(frozen=True)
class Calibration:
    held_out_count: int
    coverage: float
    """How often the 90% interval of a held-out simulation's parameter holds its true value."""
    exponent: float
    """The power of the likelihood that best predicts those values. Below 1 it is overconfident."""
    exponent_error: float


def check_calibration(
    likelihood: EnsembleLikelihood,
    data: TrainingSet,
    validation_rows: list[Ints],
    size: int,
    rng: np.random.Generator,
) -> Calibration:
    """Infer up to `size` held-out simulations with each member, among 4 * `size` candidates.

    The candidates are the parameters of other simulations. Given the true value among them, their
    posterior probabilities are proportional to the likelihood, whatever the proposals were.
    """
    network = likelihood.network
    is_selected = rng.random(len(data.weights)) < data.weights
    all_scores, all_ranks = [], []
    for weights, held_out in zip(likelihood.members, validation_rows, strict=True):
        tests = rng.permutation(held_out[is_selected[held_out] & (data.signs[held_out] >= 0)])[
            :size
        ]
        others = rng.permutation(np.setdiff1d(np.flatnonzero(is_selected), tests))
        rows = np.concatenate([tests, others])[: 4 * size]
        inputs = data.inputs[rows]
        predictions = network.predict(np, weights, inputs)
        baselines = likelihood.standardization.compute_baseline(inputs)
        outputs = data.draw_residuals(tests, rng) + baselines[: len(tests)]
        signs = np.abs(data.signs[rows])
        for index, output in enumerate(outputs):
            scores = network.compute_log_likelihood(np, predictions, output - baselines, signs)
            all_scores.append(np.clip(scores.astype(float) - scores[index], -1e4, 1e4))
            sides = np.sign(inputs[index] - inputs)
            positions = np.where(sides == 0, rng.random(inputs.shape[1]), sides > 0)
            all_ranks.append(softmax(all_scores[-1]) @ positions)
    if not all_scores:
        return Calibration(0, 0.9, 1, 1)
    coverage = float((np.abs(np.array(all_ranks) - 0.5) <= 0.45).mean())
    return Calibration(len(all_scores), coverage, *_fit_exponent(np.array(all_scores)))


def _fit_exponent(scores: Floats) -> tuple[float, float]:
    """Return the maximum likelihood exponent and its standard error.

    `scores` (tests, candidates) are log likelihood ratios to each test's true candidate.
    """

    def compute_loss(log_exponent: float) -> float:
        # The bound keeps one outlier from deciding the result.
        losses = logsumexp(math.exp(log_exponent) * scores, axis=1)
        return float(np.minimum(losses, math.log(scores.shape[1]) + 5).sum())

    bounds = (math.log(_MIN_EXPONENT), math.log(2))
    exponent = math.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.01}).x)
    probabilities = softmax(exponent * scores, axis=1)
    means = (probabilities * scores).sum(axis=1, keepdims=True)
    return exponent, 1 / math.sqrt((probabilities * (scores - means) ** 2).sum() + 1e-9)


def compute_disagreement(log_weights: Floats) -> float:
    """Compute the mean total variation distance of each member's posterior from their average.

    `log_weights` (members, n) turn one sample into each member's posterior.
    """
    probabilities = softmax(log_weights, axis=1)
    return float(np.abs(probabilities - probabilities.mean(axis=0)).sum(axis=1).mean() / 2)
