"""Finding a script's analyses by executing it."""

import json

import pyabc
import pytest

from abcboard_core.errors import InputError, RunError
from tests.inputs.posteriors import mean
from tests.support.scripts import HEADER, Script

ANALYSIS = "abc = ABCSMC(model, prior, population_size={}); abc.new({!r}, dict(y=1)); history = abc.run(max_nr_populations=3)"  # noqa: E501


def make_analysis(population_size=50, db="sqlite://"):
    return ANALYSIS.format(population_size, db)


def get_sizes(script):
    return [analysis.population_size for analysis in script.analyses]


@pytest.mark.parametrize(
    "template",
    [
        "if __name__ == '__main__':\n    {}",
        "def main():\n    {}\nmain()",
        "try:\n    {}\nexcept Exception:\n    pass",
        "import argparse, sys\nargparse.ArgumentParser().parse_args()\n{}\nsys.exit(1)",
    ],
)
def test_analysis_is_found_wherever_it_is_started(tmp_path, template):
    script = Script(tmp_path, template.format(make_analysis()))
    assert get_sizes(script) == [50]
    assert len(script.run().epsilons) == 3


def test_later_analyses_are_found_after_plots_and_failing_statements(tmp_path):
    source = f"""
        import matplotlib
        matplotlib.use("TkAgg")
        import matplotlib.pyplot as plt
        def analyze(size):
            {make_analysis("size")}
            frame, weights = history.get_distribution()
            plt.hist(frame["mu"], weights=weights); plt.show()
            pyabc.visualization.plot_kde_1d(frame, weights, x="mu").set_title("posterior")
            import no_such_plotting_package
            frame.to_csv("no/such/directory/posterior.csv")
        for size in (20, 30, 40):
            analyze(size)
    """
    script = Script(tmp_path, source)
    assert get_sizes(script) == [20, 30, 40]
    assert not any(analysis.stock_reasons for analysis in script.analyses)
    assert len({analysis.name for analysis in script.analyses}) == 3
    assert "no_such_plotting_package" in script.capture.warnings[0]
    with pytest.raises(InputError, match=r"analysis: choose.*0: .*2: "):
        script.resolve()


def test_failed_assignment_leaves_no_stale_value_for_a_later_analysis(tmp_path):
    source = f"size = 20\n{make_analysis('size')}\nsize = history.no_such_size\n"
    script = Script(tmp_path, source + make_analysis("size + 1").replace("; ", "\n"))
    assert get_sizes(script) == [20]
    assert "no_such_size" in script.capture.warnings[0]


@pytest.mark.extended
def test_user_database_and_results_are_not_touched(tmp_path):
    database, results = tmp_path / "own.db", tmp_path / "results.csv"
    source = f"""
        import os, pathlib
        if os.path.exists({str(results)!r}): os.remove({str(results)!r})
        {make_analysis(db=f"sqlite:///{database}")}
        History("sqlite:///{database}").get_distribution()[0].to_csv({str(results)!r})
        pathlib.Path({str(results)!r}).unlink()
        {make_analysis(db=f"sqlite:///{database}")}
    """
    results.write_text("precious")
    for scheme in ("classic", "pyabc"):
        Script(tmp_path, source).run(analysis=1, scheme=scheme)
    assert not database.exists()
    assert results.read_text() == "precious"


def test_database_that_the_script_deletes_is_not_loaded(tmp_path):
    database = tmp_path / "old.db"
    old = pyabc.ABCSMC(lambda p: {"y": 0}, pyabc.Distribution(mu=pyabc.RV("norm")))
    old.new(f"sqlite:///{database}", {"y": 99})
    source = f"""
        import os
        os.remove({str(database)!r})
        {make_analysis(db=f"sqlite:///{database}")}
        size = 10 + History("sqlite:///{database}", _id=1).observed_sum_stat()["y"]
        {make_analysis("size")}
    """
    assert get_sizes(Script(tmp_path, source)) == [50, 11]
    assert database.exists()


def test_each_analysis_uses_the_definitions_and_data_of_its_time(tmp_path):
    source = """
        def model(p): return {"y": SLOPE * p["mu"]}
        for SLOPE, y in ((1, 1.0), (-4, 2.0)):
            abc = ABCSMC(model, prior); abc.new("sqlite://", {"y": y}); abc.run(0.02)
        SLOPE = 100
    """
    means = [Script(tmp_path, source).run(analysis=index).compute_moments()[0] for index in (0, 1)]
    assert means == pytest.approx([1, -0.5], abs=0.01)


@pytest.mark.extended
def test_analysis_that_uses_earlier_results_gets_real_ones(tmp_path):
    source = """
        def model(p): return {"y": p["mu"]}
        abc = ABCSMC(model, prior, population_size=40); abc.new("sqlite://", {"y": 1.5})
        frame, weights = abc.run(0.1).get_distribution()
        narrow = Distribution(mu=RV("norm", frame["mu"] @ weights, 0.001))
        abc = ABCSMC(model, narrow, population_size=40); abc.new("sqlite://", {"y": 0})
        abc.run(max_nr_populations=1)
    """
    script = Script(tmp_path, source)
    assert [analysis.needs_earlier_results for analysis in script.analyses] == [False, True]
    assert script.run(analysis=1).compute_moments()[0] == pytest.approx(1.5, abs=0.06)


def test_error_before_the_first_analysis_has_the_script_traceback(tmp_path):
    with pytest.raises(RunError, match=r'(?s)FileNotFoundError.*File "model.py", line 7'):
        Script(tmp_path, f"np.loadtxt('absent.csv')\n{make_analysis()}")


def test_notebook_with_magics_is_a_script(tmp_path):
    cells = [
        ("markdown", "# A title"),
        ("code", "%matplotlib inline\n!pip install pyabc --quiet\n" + HEADER),
        ("code", "%%bash\necho not python"),
        ("code", "size = (107\n  % 50)\ndisplay(size)"),
        ("code", "%%time\n" + make_analysis("size")),
    ]
    notebook = {
        "cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]
    }
    assert get_sizes(Script(tmp_path, json.dumps(notebook), header="")) == [7]


def test_explicit_entry_runs_the_file_as_a_plain_model(server, tmp_path):
    source = HEADER + make_analysis(db=f"sqlite:///{tmp_path}/own.db")
    model = server.upload_model(f"{source}\ndef observed(): return dict(y=-3)", entry="model")
    run = server.run_to_completion(
        model=model, priors={"mu": {"kind": "uniform", "low": -9, "high": 9}}
    )
    assert mean(server.get(f"/runs/{run['id']}/posterior"), "mu") == pytest.approx(-3, abs=0.25)
    assert not (tmp_path / "own.db").exists()
