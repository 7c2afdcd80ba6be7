"""Trains one network. Only this module imports JAX, after whose use a process must not fork."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

# JAX reads these as it loads. Each process has one core, and a result must not depend on the
# number of threads.
os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "0", "PJRT_NPROC": "1"}

import jax
import jax.numpy as jnp
import numpy as np
import optax

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.learning.network import Array, MixtureNetwork
from abcboard_worker.learning.preprocessing import TrainingSet

_BATCH_SIZE, _STEPS_PER_CHUNK = 128, 25
_LEARNING_RATE, _WARMUP_STEP_COUNT = 0.01, 20
# The matrices have a normal prior with precision D^_PENALTY_EXPONENT, for D outputs. The best
# precision on held-out simulations grows with D, and hardly depends on the number of simulations.
_PENALTY_EXPONENT = 1.3
_CLIPPING, _ADAM = optax.clip_by_global_norm(10), optax.scale_by_adam(b2=0.99)


@cache
def _compile_steps(network: MixtureNetwork) -> Callable[..., Any]:
    is_penalized = np.zeros_like(network.initialize_weights(np.random.default_rng(0)))
    for matrix, _ in network.split_layers(is_penalized):
        matrix[:] = 1

    def compute_loss(weights: Array, inputs: Array, residuals: Array, signs: Array) -> Array:
        predictions = network.predict(jnp, weights, inputs)
        return -network.compute_log_likelihood(jnp, predictions, residuals, signs).mean()

    def run_step(state: Any, batch: Any) -> tuple[Any, None]:
        weights, average, adam_state = state
        *data, (learning_rate, averaging_rate, penalty) = batch
        gradient = jnp.nan_to_num(jax.grad(compute_loss)(weights, *data), posinf=0, neginf=0)
        gradient, _ = _CLIPPING.update(gradient, optax.EmptyState())
        direction, adam_state = _ADAM.update(
            gradient + penalty * is_penalized * weights, adam_state
        )
        weights = weights - learning_rate * direction
        return (weights, average + averaging_rate * (weights - average), adam_state), None

    return jax.jit(lambda state, batches: jax.lax.scan(run_step, state, batches)[0])


def train_network(
    network: MixtureNetwork,
    data: TrainingSet,
    validation_rows: Ints,
    max_step_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return the averaged weights with the best likelihood on `validation_rows`."""
    run_steps = _compile_steps(network)
    best_weights = network.initialize_weights(rng)
    state = (best_weights, best_weights, _ADAM.init(best_weights))
    training_weights = data.weights.copy()
    training_weights[validation_rows] = 0
    cumulative_weights = training_weights.cumsum()
    penalty = network.output_size**_PENALTY_EXPONENT / cumulative_weights[-1]
    validation_residuals = data.draw_residuals(validation_rows, rng)

    def compute_score(weights: Floats) -> float:
        predictions = network.predict(np, weights, data.inputs[validation_rows])
        log_likelihoods = network.compute_log_likelihood(
            np, predictions, validation_residuals, data.signs[validation_rows]
        )
        # One outlier must not decide which weights are best.
        floor = np.median(log_likelihoods) - 20 - network.output_size
        return float(data.weights[validation_rows] @ np.maximum(log_likelihoods, floor))

    best_score, best_step, next_check = compute_score(best_weights), 0, 0.0
    for start in range(0, max_step_count, _STEPS_PER_CHUNK):
        steps = start + np.arange(1, _STEPS_PER_CHUNK + 1)
        decay = np.clip(2 * (1 - steps / max_step_count), 0.02, 1)
        learning_rates = _LEARNING_RATE * np.minimum(steps / _WARMUP_STEP_COUNT, 1) * decay
        rates = np.column_stack(
            [learning_rates, 1 / (1 + steps / 15), np.full(len(steps), penalty)]
        )
        levels = rng.random((len(steps), _BATCH_SIZE)) * cumulative_weights[-1]
        rows = cumulative_weights.searchsorted(levels)
        batches = (data.inputs[rows], data.draw_residuals(rows, rng), data.signs[rows])
        state = run_steps(state, (*batches, rates.astype(np.float32)))
        if (step := int(steps[-1])) < min(next_check, max_step_count):
            continue
        next_check, weights = 1.1 * step, np.asarray(state[1])
        if (score := compute_score(weights)) > best_score:
            best_weights, best_score, best_step = weights, score, step
        elif step >= 3 * best_step + 0.3 * max_step_count + 50:
            break
    return np.asarray(best_weights)
