"""C2ST against the reference posteriors of Lueckmann et al. (2021); 0.5 is perfect."""

import math
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

from tests.support.engine import Fit, normal, uniform
from validation import sbibm_simulators, simulators
from validation.cases import repeat_prior
from validation.neural_calibration import list_findings
from validation.parallel import map_in_processes


def _make_log_normal_priors(*pairs):
    return {
        f"p{index}": {"kind": "log_normal", "mu": mu, "sigma": sigma}
        for index, (mu, sigma) in enumerate(pairs)
    }


TASKS = {
    "two_moons": ("two_moons", repeat_prior(2, uniform(-1, 1))),
    "gaussian_mixture": ("mixture_noise", repeat_prior(2, uniform(-10, 10))),
    "slcp": ("slcp", repeat_prior(5, uniform(-3, 3))),
    "gaussian_linear": ("gaussian_linear", repeat_prior(10, normal(0, math.sqrt(0.1)))),
    "gaussian_linear_uniform": ("gaussian_linear", repeat_prior(10, uniform(-1, 1))),
    "bernoulli_glm": ("bernoulli_glm", repeat_prior(10, normal(0, 1))),
    "sir": ("sir", _make_log_normal_priors((math.log(0.4), 0.5), (math.log(0.125), 0.2))),
    "lotka_volterra": ("lotka_volterra", _make_log_normal_priors(*[(-0.125, 0.5), (-3, 0.5)] * 2)),
    "bernoulli_glm_raw": ("bernoulli_glm_raw", repeat_prior(10, normal(0, 1))),
}
"""Each task's simulator and priors. The last is not among the eight whose mean is reported."""
MAX_MEANS = {1000: 0.62, 10_000: 0.53}
read_csv = partial(np.loadtxt, delimiter=",", skiprows=1)


def get_observation_directory(root, task, number):
    return root / task.removesuffix("_raw") / str(number)


def create_fit(directory, root, task, number, **spec):
    """Set up the neural fit of observation `number`, with as many draws as the reference has."""
    name, priors = TASKS[task]
    module = sbibm_simulators if hasattr(sbibm_simulators, f"{name}_batch") else simulators
    files = {
        "model.py": Path(module.__file__).read_text(),
        "design_matrix.csv": (root / "bernoulli_glm" / "design_matrix.csv").read_text(),
    }
    file_name = "observation_raw.csv" if task.endswith("_raw") else "observation.csv"
    data = read_csv(get_observation_directory(root, task, number) / file_name)
    data = data.reshape(4, 2) if task == "slcp" else data
    spec |= {"scheme": "neural", "distance": {"kind": "learned"}, "population_size": 10_000}
    return Fit(directory, files, priors, data, f"{name}_batch", **spec)


def score_draws(root, task, number, draws, fold_count):
    directory = get_observation_directory(root, task, number)
    draws = sbibm_simulators.to_glm_coefficients(draws) if "glm" in task else draws
    return compute_c2st(
        read_csv(directory / "reference_posterior_samples.csv.gz"), draws, fold_count
    )


def compute_c2st(reference, samples, fold_count):
    """Compute the accuracy of an MLP with two hidden layers of 10 units per dimension.

    The accuracy is the mean over the first `fold_count` of five folds.
    """
    points = (np.vstack([reference, samples]) - reference.mean(axis=0)) / reference.std(axis=0)
    labels, width = np.repeat([0, 1], [len(reference), len(samples)]), 10 * points.shape[1]
    classifier = MLPClassifier((width, width), max_iter=10_000, random_state=1)
    folds = KFold(5, shuffle=True, random_state=1).split(points)
    folds = list(folds)[:fold_count]
    return cross_val_score(classifier, points.astype(np.float32), labels, cv=folds).mean()


def score_task(root, budget, first_seed, fold_count, task, number):
    """Return the C2ST of one run, and whether it has a finding about its networks."""
    with TemporaryDirectory() as directory:
        fit = create_fit(directory, root, task, number, seed=first_seed + number)
        draws = fit.run(max_simulations=budget).read_particles().values
    return score_draws(root, task, number, draws, fold_count), bool(list_findings(fit.statistics))


def report_c2st(first_seed, root, fold_count=5):
    """Print the C2ST of observations 1 to 3, and return whether the means are in bounds.

    `root` contains TASK/NUMBER/observation.csv and reference_posterior_samples.csv.gz, and the
    GLM's design_matrix.csv and observation_raw.csv.
    """
    print("| Task | Simulations | Mean | By observation | Findings |\n|---|--:|--:|--:|--:|")
    passed = True
    for budget, max_mean in MAX_MEANS.items():
        score = partial(score_task, root, budget, first_seed, fold_count)
        results = map_in_processes(score, np.repeat([*TASKS], 3).tolist(), [1, 2, 3] * len(TASKS))
        scores, has_finding = np.reshape(results, (len(TASKS), 3, 2)).transpose(2, 0, 1)
        for task, row, flags in zip(TASKS, scores, has_finding, strict=True):
            cells = ", ".join(f"{each:.3f}" for each in row)
            print(f"| {task} | {budget:,} | {row.mean():.3f} | {cells} | {flags.sum():.0f} |")
        means = scores[:-1].mean(axis=1)
        print(f"| Mean of eight | {budget:,} | {means.mean():.3f} | | |")
        passed &= means.mean() <= max_mean and (budget < 10_000 or means.max() <= 0.58)
    return passed
