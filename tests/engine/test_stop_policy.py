import math

import numpy as np
import pytest

from abcboard_core.run_statistics import Generation, RunStatistics
from abcboard_core.spec.run import StopRules
from abcboard_core.stop_policy import EarlyStopCondition, StopPolicy


def make_totals(*epsilons):
    generations = [
        Generation(t=t, epsilon=epsilon, simulations=50, ess=1, walltime_s=1, acceptance_rate=0.2)
        for t, epsilon in enumerate(epsilons)
    ]
    return RunStatistics(generations=generations, simulations=100, walltime_s=2)


@pytest.mark.parametrize(
    ("rule", "met_limit", "unmet_limit"),
    [
        ("max_simulations", 100, 101),
        ("max_generations", 2, 3),
        ("max_seconds", 2, 2.001),
        ("min_epsilon", 0.5, 0.499),
        ("min_acceptance_rate", 0.201, 0.2),
    ],
)
def test_rule_is_met_exactly_at_its_limit(rule, met_limit, unmet_limit):
    totals = make_totals(1, 0.5)
    assert StopPolicy(StopRules(**{rule: met_limit})).find_stop_reason(totals) == rule
    assert StopPolicy(StopRules(**{rule: unmet_limit})).find_stop_reason(totals) is None


def test_reaching_the_data_takes_precedence_over_running_out():
    policy = StopPolicy(StopRules(max_simulations=10, max_generations=1), threshold_count=1)
    expected = ["exact_match", "max_generations", "thresholds", "max_simulations"]
    assert list(policy.find_met_rules(make_totals(0))) == expected


def test_provisional_generation_meets_min_epsilon_but_not_max_generations():
    committed, provisional = make_totals(1), make_totals(1, 0.1).generations
    policy = StopPolicy(StopRules(min_epsilon=0.2, max_generations=2))
    assert policy.find_met_rules(committed, provisional) == {"min_epsilon": 0.1}


def test_limits_apply_within_a_generation_unless_it_must_finish():
    limits = {"max_simulations": 100, "max_seconds": 1}
    strict = StopPolicy(StopRules(**limits))
    assert [strict.get_remaining_simulations(used) for used in (30, 130)] == [70, 0]
    assert [strict.is_out_of_time(seconds) for seconds in (0.9, 1)] == [False, True]
    finishing = StopPolicy(StopRules(**limits, finish_generation=True))
    assert finishing.get_remaining_simulations(130) == math.inf
    assert not finishing.is_out_of_time(5)
    assert finishing.find_stop_reason(make_totals()) is None
    assert finishing.find_stop_reason(make_totals(1)) == "max_simulations"


def test_early_stop_begins_at_a_third_of_the_population():
    policy, distances = StopPolicy(StopRules(min_epsilon=3)), np.arange(1.0, 20)
    assert policy.get_early_stop_condition(distances, 9) == EarlyStopCondition(3, 6)
    assert policy.get_early_stop_condition(distances, 10) is None
