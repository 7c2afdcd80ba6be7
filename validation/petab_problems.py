"""Checks PEtab problems: the cases of PEtab's test suite, and a fit of Boehm et al. (2014)."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml

from abcboard_core.history import open_history, read_particles
from abcboard_core.problem import ModelSource
from abcboard_core.resolve import resolve_run
from abcboard_core.spec.run import RunSpec
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.store.models import ModelStore
from abcboard_core.weighted import compute_weighted_mean, compute_weighted_sd
from abcboard_worker.engine.fit import fit_problem
from tests.support.petab import evaluate_problem, list_simulations
from validation.parallel import map_in_processes


def compare_case(directory):
    """Return the largest error of a simulation and the log-likelihood's, over their tolerances."""
    solution = yaml.safe_load((directory / f"_{directory.name}_solution.yaml").read_text())
    expected = pd.read_csv(directory / solution["simulation_files"][0], sep="\t")
    with TemporaryDirectory() as temporary_directory:
        outputs, log_likelihood = evaluate_problem(
            directory / f"_{directory.name}.yaml", Path(temporary_directory)
        )
    error = np.abs(list_simulations(outputs, expected) - expected["simulation"].to_numpy()).max()
    return error / solution["tol_simulations"], abs(log_likelihood - solution["llh"]) / solution[
        "tol_llh"
    ]


def fit_problem_files(path, seed):
    """Fit with every default. Return the statistics, and the moments of the parameters' log10."""
    with TemporaryDirectory() as directory:
        root = DataDirectory.open(Path(directory) / "data").path
        model = ModelStore(root).add_directory(ModelSource("problem", path.parent, path.name))
        reports, history = [], root / "history.db"
        fit_problem(
            resolve_run(RunSpec(model=model.id, seed=seed), root).problem,
            history,
            1,
            reports.append,
        )
        with open_history(history) as connection:
            particles = read_particles(connection, reports[-1].generations[-1].t)
    values, weights = np.log10(particles.values), particles.weights
    return reports[-1], compute_weighted_mean(values, weights), compute_weighted_sd(values, weights)


def report_problems(first_seed, root):
    """`root` holds PEtab's test cases in test_suite/, and boehm/problem.yaml."""
    directories = sorted(path for path in (root / "test_suite").iterdir() if path.is_dir())
    errors = np.array(map_in_processes(compare_case, directories))
    count = (errors <= 1).all(axis=1).sum()
    print(
        f"Test suite: {count} of {len(errors)} cases; "
        f"the largest error is {errors.max():.1e} of its tolerance\n"
    )
    path = root / "boehm" / "problem.yaml"
    with TemporaryDirectory() as directory:
        ((_, nominal),) = map_in_processes(evaluate_problem, [path], [Path(directory)])
    results = map_in_processes(partial(fit_problem_files, path), [first_seed, first_seed + 1])
    print(f"Boehm: the nominal parameters have the log-likelihood {nominal:.2f}\n")
    print(
        "| Simulations | Within 3 after | Seconds | Best log-likelihood | Log evidence | ESS |"
        "\n|--:|--:|--:|--:|--:|--:|"
    )
    passed = count == len(errors) > 0
    for statistics, _, _ in results:
        (evidence,) = statistics.generations[-1].evidence
        counts = np.cumsum([generation.simulations for generation in statistics.generations])
        is_near = [g.evidence[0].max_log_likelihood > nominal - 3 for g in statistics.generations]
        print(
            f"| {statistics.simulations:,} | {counts[np.argmax(is_near)]:,} "
            f"| {statistics.walltime_s:.0f} "
            f"| {evidence.max_log_likelihood:.2f} "
            f"| {evidence.log_evidence:.2f} ± {evidence.log_evidence_error:.2f} "
            f"| {evidence.ess:,.0f} |"
        )
        passed &= is_near[-1]
    (_, means, sds), (_, other_means, other_sds) = results
    shift, ratio = np.abs((means - other_means) / sds).max(), np.abs(sds / other_sds - 1).max()
    print(f"\nThe seeds' means differ by at most {shift:.2f} sd, and their sds by {ratio:.0%}")
    return passed and shift < 0.2
