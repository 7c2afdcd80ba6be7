"""Prints the tables of docs/methods.md, and exits with 1 if a check is out of bounds."""

import tests.support.engine  # noqa: F401  isort: skip (it sets thread counts first)

import argparse
import secrets
import sys
from functools import partial
from pathlib import Path

from validation import (
    adjustment,
    asynchronous,
    efficiency,
    findings,
    neural_calibration,
    noise_level,
    noise_models,
    petab_problems,
    posteriors,
    real_data,
    reference,
    reuse,
    sbibm,
)


def main():
    checks = {
        "reference": reference.report_agreement,
        "posteriors": posteriors.report_agreement,
        "asynchronous": asynchronous.report_agreement,
        "reuse": reuse.report_agreement,
        "efficiency": efficiency.report_efficiency,
        "adjustment": adjustment.report_accuracy,
        "withholding": adjustment.report_withholding,
        "coverage": adjustment.report_coverage,
        "noise": noise_level.report_adjustment_errors,
        "findings": findings.report_error_rates,
        "real-data": lambda seed: real_data.report_fits(seed, options.pelts),
        "noise-models": noise_models.report_agreement,
        "measured-data": lambda seed: noise_models.report_real_data(seed, options.pelts),
        "wrong-models": neural_calibration.report_wrong_models,
        "neural-calibration": lambda seed: neural_calibration.report_calibration(
            seed, options.datasets, options.budgets
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*checks, "sbibm", "petab"])
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--sbibm", type=Path, help="a directory with sbibm's reference posteriors")
    parser.add_argument("--pelts", type=Path, help="a CSV of the lynx and hare counts")
    parser.add_argument("--petab", type=Path, help="a directory with test_suite/ and boehm/")
    parser.add_argument("--folds", type=int, default=5, help="of the five in each C2ST")
    parser.add_argument("--datasets", type=int, default=100, help="per model in neural-calibration")
    parser.add_argument(
        "--budgets", type=int, nargs="+", default=[1000, 10_000], help="in neural-calibration"
    )
    options = parser.parse_args()
    if options.sbibm:
        checks["sbibm"] = partial(
            sbibm.report_c2st, root=options.sbibm.resolve(), fold_count=options.folds
        )
    elif "sbibm" in (options.only or ()):
        parser.error("the sbibm check needs --sbibm DIRECTORY")
    if options.petab:
        checks["petab"] = partial(petab_problems.report_problems, root=options.petab.resolve())
    elif "petab" in (options.only or ()):
        parser.error("the petab check needs --petab DIRECTORY")
    sys.stdout.reconfigure(line_buffering=True)
    failed_checks = []
    for name in options.only or checks:
        print(f"\n## {name}, seeds from {options.seed}\n")
        if not checks[name](options.seed):
            failed_checks.append(name)
    sys.exit(f"\nOut of bounds: {', '.join(failed_checks)}" if failed_checks else 0)


if __name__ == "__main__":
    main()
