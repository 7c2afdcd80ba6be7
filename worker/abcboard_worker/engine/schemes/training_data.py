"""The plans that collect simulations to learn from."""

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.errors import RunError
from abcboard_worker.engine.messages import AcceptanceCriteria, BatchPlan, ReusePlan, Sample
from abcboard_worker.engine.schemes.steps import Steps
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.proposals.mixture import GaussianMixture
from abcboard_worker.summaries.simulations import MIN_SUCCESS_COUNT, SimulationSet

FEATURES_ONLY = AcceptanceCriteria(np.inf, -np.inf, returns_features=True)


def collect_new_simulations(
    simulations: SimulationSet,
    prior: JointPrior,
    proposal: GaussianMixture,
    indices: range,
    rng: np.random.Generator,
) -> Steps[tuple[SimulationSet, Sample]]:
    """Append the current generation's simulations `indices`, drawn from `proposal`.

    More are drawn while too few have succeeded. Also returns the last sample, which tells whether
    a stop rule was met. `proposal` is in normal latent space, and `prior` gives that of the plans.
    """
    drawn: list[Floats] = []
    restricted = prior.restrict(proposal, rng)

    def propose(n: int) -> tuple[Ints, Floats]:
        drawn.append(restricted.sample(n, rng))
        return np.zeros(n, np.int64), prior.from_normal_latent(drawn[-1])

    def compute_log_density(model: int, latent: Floats) -> Floats:
        normal = prior.to_normal_latent(latent)
        standard = GaussianMixture.standard_normal(prior.dimension)
        log_ratios = restricted.compute_log_density(normal) - standard.compute_log_density(normal)
        return log_ratios + prior.compute_log_density(latent)

    start, stop = indices.start, indices.stop
    while True:
        sample = yield BatchPlan(propose, compute_log_density, FEATURES_ONLY, stop, np.empty(0))
        latent, particles = drawn.pop()[: sample.simulation_count], sample.particles
        log_proposal = restricted.compute_log_density(latent)
        simulations = simulations.append(
            latent, log_proposal, particles.indices - start, particles.features
        )
        start += sample.simulation_count
        if sample.is_truncated or (start >= stop and simulations.can_learn):
            return simulations, sample
        stop = stop if start < stop else start + max(len(indices), start // 2)


def count_stored_simulations() -> Steps[int]:
    """Count the reused simulations that are inside the prior."""
    return sum(len(each.rows) for each in (yield ReusePlan(None)).reused_rounds)


def collect_stored_simulations(
    simulations: SimulationSet, prior: JointPrior, rows: slice
) -> Steps[tuple[SimulationSet, Sample]]:
    """Append `rows` of each reused round. Raises RunError if too few of them succeeded."""
    sample = yield ReusePlan(FEATURES_ONLY, rows)
    rounds, particles = sample.reused_rounds, sample.particles
    latent = np.concatenate([each.latent for each in rounds])
    normal = prior.to_normal_latent(latent)
    log_ratios = np.concatenate([each.log_proposal for each in rounds]) - prior.compute_log_density(
        latent
    )
    log_proposal = log_ratios + GaussianMixture.standard_normal(
        prior.dimension
    ).compute_log_density(normal)
    simulations = simulations.append(normal, log_proposal, particles.indices, particles.features)
    if not (simulations.can_learn or sample.is_truncated):
        raise RunError(
            f"Only {len(particles)} stored simulations that succeeded inside the prior are there "
            f"to learn from, but it takes {MIN_SUCCESS_COUNT}. Run without reuse."
        )
    return simulations, sample
