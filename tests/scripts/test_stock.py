"""Analyses that stock pyABC runs with the script's own objects."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from abcboard_core.errors import RunError
from tests.support.scripts import HEADER, Script
from tests.support.servers import wait_until

NOISE_MODEL = """
def model(p): return {"y": p["mu"]}
abc = ABCSMC(model, prior, IndependentNormalKernel(var=0.25), 400,
             eps=Temperature(), acceptor=StochasticAcceptor())
abc.new("sqlite://", {"y": 1.0}); abc.run()
"""
SLOW_ADAPTIVE = """
import time
def model(p):
    time.sleep(0.004)
    return {"y": p["mu"] + 0.5 * np.random.randn()}
abc = ABCSMC(model, prior, AdaptivePNormDistance(), 60, eps=MedianEpsilon(50))
abc.new("sqlite://", {"y": 1.0}); abc.run(max_nr_populations=4)
"""


@pytest.mark.extended
def test_stochastic_acceptor_gives_the_conjugate_posterior(tmp_path):
    script = Script(tmp_path, NOISE_MODEL).run(scheme="pyabc")
    assert (script.stop_reason, script.epsilons[-1]) == ("min_epsilon", 1)
    assert script.compute_moments() == pytest.approx((0.8, 0.2**0.5), abs=0.09)


@pytest.mark.extended
def test_subclasses_of_model_and_prior_are_used_as_written(tmp_path):
    source = """
        class SquaringModel(Model):
            def sample(self, pars): return {"y": pars["mu"]}
            def summary_statistics(self, t, pars, calculator):
                return ModelResult({"y": self.sample(pars)["y"] ** 2})
        class NegativePrior(DistributionBase):
            def rvs(self): return Parameter(mu=-3 * np.random.rand())
            def pdf(self, x): return (-3 < x["mu"] < 0) / 3
        abc = ABCSMC(SquaringModel(), NegativePrior(), population_size=50)
        abc.new("sqlite://", {"y": 4.0}); abc.run(0.2)
    """
    assert Script(tmp_path, source).run().compute_moments()[0] == pytest.approx(-2, abs=0.03)


@pytest.mark.extended
def test_continued_history_has_the_generations_of_both_calls(tmp_path):
    source = """
        first = ABCSMC(model, prior, population_size=30); first.new("sqlite:///a.db", {"y": 9})
        first.run(max_nr_populations=1)
        first = ABCSMC(model, prior, population_size=40); first.new("sqlite:///a.db", {"y": 1})
        first.run(max_nr_populations=2)
        second = ABCSMC(model, prior, population_size=50); second.load("sqlite:///a.db", 2)
        second.run(max_nr_populations=1)
    """
    script = Script(tmp_path, source).run(analysis=2)
    particles, _ = script.read_last_generation()
    assert (len(script.epsilons), len(particles.weights)) == (3, 50)
    assert script.epsilons == sorted(script.epsilons, reverse=True)
    assert script.epsilons[0] < 3


def test_generator_of_the_script_is_not_replayed_by_the_workers(tmp_path):
    source = """
        generator = np.random.default_rng(0)
        def model(p): return {"y": p["mu"], "noise": generator.normal()}
        abc = ABCSMC(model, prior, lambda x, x_0: 1, 60, transitions=LocalTransition())
        abc.new("sqlite://", {"y": 0}); abc.run(max_nr_populations=1)
    """
    _, outputs = Script(tmp_path, source).run().read_last_generation()
    assert len(np.unique([output["noise"] for output in outputs])) == 60


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("1 / (p['mu'] < 1.5)", r"(?s)ZeroDivisionError.*model.py"),
        ("ctypes.CDLL(None).rand() / 2**31", "replay"),
    ],
)
def test_failing_or_replaying_model_fails_with_its_cause(tmp_path, output, message):
    source = f"""
        import ctypes
        def model(p):
            p = {{"mu": float(p["mu"])}}
            return {{"y": {output}}}
        abc = ABCSMC(model, prior, transitions=LocalTransition()); abc.new("sqlite://", {{"y": 0}})
        abc.run(max_nr_populations=3)
    """
    with pytest.raises(RunError, match=message):
        Script(tmp_path, source).run()


@pytest.mark.extended
def test_stock_run_is_live_survives_a_crash_and_can_be_cancelled_extended_and_exported(server):
    model = server.upload_model(HEADER + SLOW_ADAPTIVE)
    run_id = server.post("/runs", {"model": model})["id"]
    run = server.wait(run_id, lambda run: run["generations"] and run["progress"]["fraction"] > 0)
    assert "AdaptivePNormDistance" in run["scheme_reason"]
    assert server.get(f"/runs/{run_id}/figures/marginals")["data"]

    def find_workers():
        """The deepest processes are those of pyABC's sampler."""
        with suppress(psutil.Error, OSError):
            family = [
                each
                for each in server.get_process_tree()
                if run_id in str(Path(f"/proc/{each.pid}/fd/1").readlink())
            ]
            return [each for each in family if len(set(each.parents()) & set(family)) == 2]
        return []

    wait_until(find_workers)[0].parent().kill()
    finished = server.wait(run_id, lambda run: run["status"] == "finished")
    epsilons = [generation["epsilon"] for generation in finished["generations"]]
    assert (finished["starts"], len(epsilons), finished["stop_reason"]) == (2, 4, "max_generations")
    assert finished["generations"][0] == run["generations"][0]
    assert max(epsilons[1:]) < 10  # pyABC's own load would restart at the initial 50

    server.post(f"/runs/{run_id}/resume", {"stop": {"max_generations": 100}})
    server.wait(run_id, lambda run: len(run["generations"]) > 4)
    workers = wait_until(find_workers)
    server.post(f"/runs/{run_id}/cancel")
    assert server.wait(run_id)["status"] == "cancelled"
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)

    exported = server.api.get(f"/runs/{run_id}/export").content
    (copy,) = server.post("/imports", files={"file": ("run.zip", exported)})["runs"]
    assert server.get(f"/runs/{copy}/posterior") == server.get(f"/runs/{run_id}/posterior")
    assert "AdaptivePNormDistance" in server.api.get(f"/runs/{run_id}/report").text
