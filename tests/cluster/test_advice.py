"""When asynchronous scheduling is suggested."""

import numpy as np
import pytest

from abcboard_core.analysis.idle_finding import check_idle_slots
from abcboard_core.run import Run
from abcboard_core.scheduling import predict_idle_warning
from abcboard_core.spec.run import ResolvedSpec

UNEVEN_S = np.random.default_rng(0).lognormal(-0.5, 1, 20)


def make_spec(**fields):
    stop = {"max_simulations": 10_000}
    return ResolvedSpec(model="m", distance={"kind": "euclidean"}, seed=1, stop=stop, **fields)


@pytest.mark.parametrize(
    ("durations_s", "cores", "fields", "is_suggested"),
    [
        (UNEVEN_S, 256, {}, True),
        (UNEVEN_S, 2, {}, False),
        (UNEVEN_S, 256, {"threads": 128}, False),
        (np.ones(20), 256, {}, False),
        (UNEVEN_S / 1000, 256, {}, False),
        (UNEVEN_S, 256, {"scheduling": "asynchronous"}, False),
    ],
    ids=["uneven", "few cores", "few slots", "constant", "fast", "asynchronous"],
)
def test_preflight_suggests_it_only_where_it_pays(durations_s, cores, fields, is_suggested):
    warning = predict_idle_warning(make_spec(**fields), list(durations_s), cores)
    assert ('"asynchronous"' in (warning or "")) == is_suggested


@pytest.mark.parametrize(
    ("busy_s", "simulations", "count"), [(900, 900, 1), (4500, 900, 0), (900, 10**6, 0)]
)
def test_finding_needs_a_slow_model_and_idle_slots(busy_s, simulations, count):
    statistics = {"walltime_s": 100, "slot_s": 4800, "busy_s": busy_s, "simulations": simulations}
    record = {"id": "a", "name": "a", "created": 0, "model_names": [], "spec": make_spec()}
    run = Run(**record, **statistics, idle_share=1 - busy_s / 4800)
    assert len(list(check_idle_slots(run))) == count
