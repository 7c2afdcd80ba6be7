import numpy as np
import pytest
from scipy import stats

from abcboard_core.analysis.predictive import compute_predictive_check
from abcboard_core.dataset import Dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_series_has_pointwise_bands_over_design_column(rng):
    time = np.array([4.0, 1, 2, 8])
    data = Dataset({"time": time, "y": np.array([4, np.nan, 2, 30])}, design=("time",))
    simulations = [{"data": rng.normal(time)} for _ in range(4000)]
    check = compute_predictive_check(data, [*simulations, {"data": np.full(4, np.inf)}], "fresh")
    (panel,) = check.panels
    assert (check.kind, check.failed_simulations) == ("series", 1)
    assert (panel.x_name, panel.x, panel.observed) == ("time", [1, 2, 4, 8], [None, 2, 4, 30])
    assert panel.band.high95 == pytest.approx(np.sort(time) + 1.96, abs=0.15)
    assert panel.outside == pytest.approx(1 / 3)


def test_series_axis_skips_text_and_infinite_design_columns(rng):
    design = {
        "label": np.array(["a", "b", "a"]),
        "time": np.array([1, 2, np.inf]),
        "dose": np.array([3.0, 1, 2]),
    }
    data = Dataset(design | {"y": np.array([30.0, 10, 20])}, design=tuple(design))
    (panel,) = compute_predictive_check(
        data, [{"y": rng.normal(size=3)} for _ in range(20)], "fresh"
    ).panels
    assert (panel.x_name, panel.x, panel.observed) == ("dose", [1, 2, 3], [10, 20, 30])


def test_sample_band_matches_order_statistics_for_any_output_size(rng):
    data = Dataset({"u": rng.random(25), "v": rng.random(25)})
    check = compute_predictive_check(
        data, [{"data": rng.random((60, 2))} for _ in range(2000)], "fresh"
    )
    order = np.arange(1, 26)
    assert check.kind == "sample"
    assert check.panels[1].observed == sorted(data.arrays["v"])
    exact = stats.beta.ppf(0.025, order, 26 - order)
    assert check.panels[1].band.low95 == pytest.approx(exact, abs=0.025)
    assert check.cloud.observed == [tuple(row) for row in data.table]


@pytest.mark.parametrize("rows", [1, 5, 100])
def test_panel_misfit_separates_shifted_from_correct_model(rng, rows):
    simulations = [{"y": rng.normal(size=rows)} for _ in range(200)]

    def is_misfit(shift):
        data = Dataset({"y": rng.normal(shift, size=rows)})
        return compute_predictive_check(data, simulations, "fresh").panels[0].misfit

    assert sum(is_misfit(0) for _ in range(50)) <= 1
    assert is_misfit(8)


def test_non_tabular_data_has_one_panel_per_array(rng):
    def draw_arrays():
        return {"image": rng.random((3, 4, 2)), "total": rng.random(1)}

    check = compute_predictive_check(
        Dataset(draw_arrays()), [draw_arrays() for _ in range(20)], "fresh"
    )
    assert [panel.name for panel in check.panels] == ["image", "total"]
    assert len(check.panels[0].x) == 24


def test_accepted_band_is_within_epsilon_and_fresh_band_matches_predictive(server):
    source = """
        def simulate(params, rng):
            return [rng.normal(params["mean"], 1)]
        def observed():
            return [2.0]
    """
    run = server.run_to_completion(
        model=server.upload_model(source),
        priors={"mean": {"kind": "normal", "mean": 0, "sd": 1}},
        population_size=200,
        stop={"max_simulations": 4000},
    )
    accepted, fresh = (
        server.get(f"/runs/{run['id']}/predictive", source=source)["panels"][0]["band"]
        for source in ("accepted", "fresh")
    )
    epsilon = run["generations"][-1]["epsilon"]
    assert 2 - epsilon <= accepted["low95"][0] < accepted["high95"][0] <= 2 + epsilon
    exact = stats.norm(1, np.sqrt(1.5)).ppf([0.25, 0.5, 0.75])
    quartiles = [fresh[level][0] for level in ("low50", "median", "high50")]
    assert quartiles == pytest.approx(exact, abs=0.4)
