"""Batched simulators for the validation suite. `Case` looks each up as NAME_batch(params, rng)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

ROWS = 250


def _stack_parameters(params):
    return np.column_stack(list(params.values()))


def _split_parameters(params):
    return _stack_parameters(params).T[:, :, None]


# Location models: the output is the parameter plus noise.


def normal_noise_batch(params, rng):
    theta = _stack_parameters(params)
    return theta + rng.standard_normal(theta.shape)


def laplace_noise_batch(params, rng):
    theta = _stack_parameters(params)
    return theta + rng.laplace(size=theta.shape)


def mixture_noise_batch(params, rng):
    theta = _stack_parameters(params)
    return theta + rng.choice([1, 0.1], (len(theta), 1)) * rng.standard_normal(theta.shape)


# Multimodal, degenerate, discrete and truncated posteriors.


def _simulate_two_modes(params, rng, ratio):
    """Simulate with posterior modes at -3 and 3, whose widths and masses are `ratio` to 1."""
    x = params["x"]
    return np.where(x < 0, x + 3, ratio * (x - 3)) + 0.5 * rng.standard_normal(len(x))


def tenth_mode_batch(params, rng):
    return _simulate_two_modes(params, rng, 9)


def thirtieth_mode_batch(params, rng):
    return _simulate_two_modes(params, rng, 97 / 3)


def ridge_batch(params, rng):
    return params["y"] - params["x"] ** 2 + 0.02 * rng.standard_normal(len(params["x"]))


def binomial_batch(params, rng):
    trials, probability = _split_parameters(params)
    counts = rng.binomial(trials.astype(int), probability, (len(trials), 8))
    return np.column_stack([counts.mean(axis=1), counts.std(axis=1)])


def poisson_batch(params, rng):
    first, second = _stack_parameters(params).T
    return rng.poisson(np.column_stack([first, first + second]))


def failing_batch(params, rng):
    """Under U(-5, 5) priors it fails on 60%, up to a line through the posterior."""
    output = normal_noise_batch(params, rng)
    output[_stack_parameters(params).sum(axis=1) < 1.056] = np.nan
    return output


# Samples and series, most with a likelihood in `reference_implementations.LOG_LIKELIHOODS`.


def gamma_batch(params, rng):
    shape, scale = _split_parameters(params)
    return scale * rng.standard_gamma(shape, (len(shape), ROWS))


def weibull_batch(params, rng):
    shape, scale = _split_parameters(params)
    with np.errstate(over="ignore"):
        return scale * rng.standard_exponential((len(shape), ROWS)) ** (1 / shape)


def student_batch(params, rng):
    location, scale, df = _split_parameters(params)
    return location + scale * rng.standard_t(df, (len(location), ROWS))


def normal_batch(params, rng):
    mean, sd = _split_parameters(params)
    return mean + sd * rng.standard_normal((len(mean), ROWS))


def normal_mixture_batch(params, rng):
    weight, first, second = _split_parameters(params)
    size = (len(weight), ROWS)
    return np.where(rng.random(size) < weight, first, second) + rng.standard_normal(size)


def g_and_k_batch(params, rng):
    a, b, g, k = _split_parameters(params)
    z = rng.standard_normal((len(a), ROWS))
    return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z


def queue_batch(params, rng):
    min_service, service_range, rate = _split_parameters(params)
    size = (len(rate), 50)
    arrivals = (rng.standard_exponential(size) / rate).cumsum(axis=1)
    service = min_service + service_range * rng.random(size)
    cumulative_service = service.cumsum(axis=1)
    departures = cumulative_service + np.maximum.accumulate(
        arrivals - cumulative_service + service, axis=1
    )
    return np.diff(departures, axis=1, prepend=0)


def correlated_normal_batch(params, rng):
    mean_x, mean_y, sd_x, sd_y, rho = _split_parameters(params)
    u, v = rng.standard_normal((2, len(rho), ROWS))
    return np.stack([mean_x + sd_x * u, mean_y + sd_y * (rho * u + np.sqrt(1 - rho**2) * v)], 2)


def autoregression_batch(params, rng):
    phi, sigma = _stack_parameters(params).T
    series = sigma * rng.standard_normal((ROWS, len(phi)))
    series[0] /= np.sqrt(1 - phi**2)
    for t in range(1, ROWS):
        series[t] += phi * series[t - 1]
    return series.T


def decay_batch(params, rng):
    start, rate, floor = _split_parameters(params)
    curve = floor + start * np.exp(-rate * np.linspace(0, 5, 25))
    return curve + 0.2 * rng.standard_normal(curve.shape)


# Curves with two parameters, plus normal noise whose sd is the third parameter. Each curve maps
# parameters of shape (..., 1) to means of shape (..., observations).


def compute_sir_curve(infection_rate: np.ndarray, recovery_rate: np.ndarray) -> np.ndarray:
    """Infected counts on days 1 to 14 in a population of 763 with one initial case, by RK4."""
    step_days, population_size = 0.25, 763

    def compute_slope(susceptible: np.ndarray, infected: np.ndarray) -> np.ndarray:
        incidence = infection_rate * susceptible * infected / population_size
        return np.array([-incidence, incidence - recovery_rate * infected])

    ones = np.ones_like(infection_rate + recovery_rate)
    state, daily_counts = np.array([(population_size - 1) * ones, ones]), []
    for step in range(1, 57):
        slopes = [compute_slope(*state)]
        for fraction in (0.5, 0.5, 1):
            slopes.append(compute_slope(*(state + fraction * step_days * slopes[-1])))
        state = state + step_days * np.tensordot([1, 2, 2, 1], slopes, 1) / 6
        if step % 4 == 0:
            daily_counts.append(state[1])
    return np.concatenate(daily_counts, axis=-1)


def compute_line_curve(intercept: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return intercept + slope * np.linspace(-1, 2, 20)


def compute_saturation_curve(maximum: np.ndarray, half_dose: np.ndarray) -> np.ndarray:
    doses = np.geomspace(0.1, 20, 8)
    return maximum * doses / (half_dose + doses)


def compute_logistic_curve(capacity: np.ndarray, rate: np.ndarray) -> np.ndarray:
    return capacity / (1 + (capacity - 1) * np.exp(-rate * np.arange(1, 13)))


def compute_oscillation_curve(amplitude: np.ndarray, damping: np.ndarray) -> np.ndarray:
    times = np.linspace(0, 6, 40)
    return amplitude * np.exp(-damping * times) * np.cos(3 * times)


def compute_elimination_curve(initial: np.ndarray, rate: np.ndarray) -> np.ndarray:
    return initial * np.exp(-rate * np.linspace(0, 4, 6))


def compute_power_law_curve(coefficient: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return coefficient * np.arange(1, 6) ** exponent


def compute_peak_curve(height: np.ndarray, position: np.ndarray) -> np.ndarray:
    return height * np.exp(-((np.arange(7) - position) ** 2) / 4)


def compute_two_group_curve(first_mean: np.ndarray, second_mean: np.ndarray) -> np.ndarray:
    return np.where(np.arange(30) < 15, first_mean, second_mean)


def _add_noise(curve: Callable[..., np.ndarray], params: dict, rng: Generator) -> np.ndarray:
    *coefficients, noise_sd = _split_parameters(params)
    return rng.normal(curve(*coefficients), noise_sd)


sir_batch = partial(_add_noise, compute_sir_curve)
line_batch = partial(_add_noise, compute_line_curve)
saturation_batch = partial(_add_noise, compute_saturation_curve)
logistic_batch = partial(_add_noise, compute_logistic_curve)
oscillation_batch = partial(_add_noise, compute_oscillation_curve)
elimination_batch = partial(_add_noise, compute_elimination_curve)
power_law_batch = partial(_add_noise, compute_power_law_curve)
peak_batch = partial(_add_noise, compute_peak_curve)
two_group_batch = partial(_add_noise, compute_two_group_curve)


def two_group_summary_batch(params: dict, rng: Generator) -> np.ndarray:
    """The sufficient statistics of `two_group_batch`: both means and the pooled sd."""
    groups = two_group_batch(params, rng).reshape(-1, 2, 15)
    pooled_sd = np.sqrt(groups.var(axis=2).mean(axis=1))
    return np.column_stack([groups.mean(axis=2), pooled_sd])


def birth_death_batch(params: dict, rng: Generator) -> np.ndarray:
    """Noisy measurements of the growth and turnover rates; NaN where birth <= death."""
    birth, death = _stack_parameters(params).T
    rates = rng.normal(np.column_stack([birth - death, birth + death]), 0.1)
    return np.where((birth > death)[:, None], rates, np.nan)


# The tasks of Lueckmann et al. (2021).


def two_moons_batch(params, rng):
    a, b = _stack_parameters(params).T
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(a)), rng.normal(0.1, 0.01, len(a))
    x = radius * np.cos(angle) + 0.25 - np.abs(a + b) / np.sqrt(2)
    return np.column_stack([x, radius * np.sin(angle) + (b - a) / np.sqrt(2)])


def slcp_batch(params, rng):
    mean_x, mean_y, root_x, root_y, atanh_rho = _split_parameters(params)
    u, v = rng.standard_normal((2, len(atanh_rho), 4))
    y = np.tanh(atanh_rho) * u + v / np.cosh(atanh_rho)
    return np.stack([mean_x + root_x**2 * u, mean_y + root_y**2 * y], 2)
