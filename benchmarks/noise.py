"""Measures a noise model against stock pyABC's stochastic acceptor, and the cost of a command."""

import tests.support.engine  # noqa: F401  isort: skip (it sets thread counts first)

import argparse
import logging
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyabc

from abcboard_core.weighted import compute_ess
from tests.support.engine import Fit, uniform
from tests.support.noise import build_noise_fit

# By name: a curve at the times 1 to 10, its parameters with their true values and the upper bounds
# of their uniform priors, and the sd of its normal noise.
PROBLEMS = {
    "Conversion reaction": (
        "a / (a + b) * (1 - np.exp(-(a + b) * times))",
        {"a": (0.3, 1), "b": (0.1, 1)},
        0.02,
    ),
    "Logistic growth": (
        "a / (1 + (a / c - 1) * np.exp(-b * times))",
        {"a": (100, 200), "b": (0.8, 3), "c": (5, 20)},
        3,
    ),
}
MODEL_TEMPLATE = """
def compute_curve({names}, times=np.arange(1, 11)):
    return {curve}

def model(params):
    return {{"y": compute_curve(**params)}}
"""

R_MODEL = """
simulate <- function(mu) {
  total <- 0
  for (step in seq_len(STEP_COUNT)) total <- total + sin(step)
  rnorm(10, mu)
}
"""
R_SERVER = """
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  fields <- strsplit(chartr("=", "\\t", line), "\\t", fixed = TRUE)[[1]]
  p <- setNames(fields[c(FALSE, TRUE)], fields[c(TRUE, FALSE)])
  setwd(p[["directory"]])
  set.seed(as.integer(p[["seed"]]))
  writeLines(paste(c(simulate(as.numeric(p[["mu"]])), ""), collapse = "\\n"))
}
"""
R_TIMER = "for (i in 1:50) simulate(0)\ncat(system.time(for (i in 1:2000) simulate(0))[[1]] / 2000)"


def compare_with_pyabc(directory, seed, name):
    """Return pyABC's simulations and ESS, and our simulations and ESS once that is reached."""
    curve, parameters, sd = PROBLEMS[name]
    source, namespace = MODEL_TEMPLATE.format(names=", ".join(parameters), curve=curve), {"np": np}
    exec(source, namespace)
    true_values, highs = zip(*parameters.values(), strict=True)
    data = np.random.default_rng(seed).normal(namespace["compute_curve"](*true_values), sd)
    bounds = dict(zip(parameters, highs, strict=True))
    np.random.seed(seed)
    abc = pyabc.ABCSMC(
        namespace["model"],
        pyabc.Distribution(**{name: pyabc.RV("uniform", 0, high) for name, high in bounds.items()}),
        pyabc.IndependentNormalKernel(sd**2),
        population_size=1000,
        eps=pyabc.Temperature(),
        acceptor=pyabc.StochasticAcceptor(),
        sampler=pyabc.SingleCoreSampler(),
    )
    abc.new("sqlite://", {"y": data})
    history = abc.run()
    assert history.get_all_populations()["epsilon"].iloc[-1] == 1
    ess = compute_ess(history.get_distribution()[1])
    priors = {name: uniform(0, high) for name, high in bounds.items()}
    noise = {"kind": "normal", "sd": sd}
    fit = build_noise_fit(directory, source, priors, data, noise, seed=seed).run(min_ess=ess)
    return history.total_nr_simulations, ess, fit.statistics.simulations, fit.last_generation.ess


def time_r_model(directory):
    """Return the seconds per simulation in R alone, and in a whole run on one core."""

    def time_in_r(step_count):
        script = Path(directory) / "timer.R"
        script.write_text(R_MODEL.replace("STEP_COUNT", str(step_count)) + R_TIMER)
        return float(subprocess.run(["Rscript", script], capture_output=True, check=True).stdout)

    step_count = round(10_000 * 1e-3 / time_in_r(10_000))
    files = {
        "model.R": R_MODEL.replace("STEP_COUNT", str(step_count)) + R_SERVER,
        "command.toml": 'command = "Rscript model.R"\npersistent = true',
    }
    fit = Fit(directory, files, {"mu": uniform(-5, 5)}, np.zeros(10))
    fit.models = [replace(fit.models[0], file="command.toml")]
    statistics = fit.run(max_simulations=10_000).statistics
    return time_in_r(step_count), statistics.walltime_s / statistics.simulations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["pyabc", "r"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as directory:
        if options.only != "r":
            print("| Problem | pyABC: simulations | ESS | abcboard: simulations | ESS | Ratio |")
            print("|---|--:|--:|--:|--:|--:|")
            for name in PROBLEMS:
                for seed in range(options.seeds):
                    row = compare_with_pyabc(directory, seed, name)
                    cells = " | ".join(f"{value:,.0f}" for value in row)
                    print(f"| {name} | {cells} | {row[0] / row[2]:.1f} |", flush=True)
        if options.only != "pyabc":
            own_s, run_s = time_r_model(directory)
            print(f"\nR model: {1e3 * own_s:.2f} ms alone, {1e3 * run_s:.2f} ms in a run")


if __name__ == "__main__":
    main()
