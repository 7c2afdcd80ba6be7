"""Simulators that are commands. The manual's examples in R and C are tested with the docs."""

import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from abcboard_core.command_file import parse_command_settings
from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError, RunError
from abcboard_core.problem import ModelSource
from abcboard_core.spec.joint_priors import Priors
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.command_table import parse_table
from abcboard_worker.models.conversion import OutputError
from abcboard_worker.models.outputs import select_outputs
from abcboard_worker.models.simulator import Simulator
from tests.support.engine import uniform

DATA = Dataset({"t": np.array([1.0, 2.0]), "x": np.zeros(2), "y": np.zeros(2)}, ("t",))
PERSISTENT_SHELL = """
command = '''sh -c "while read line; do printf '{reply}'; done"'''
persistent = true
"""
SERVER = """
import os, sys
for line in sys.stdin:
    fields = dict(field.split("=", 1) for field in line.rstrip("\\n").split("\\t"))
    if float(fields["a"]) < 0:
        sys.exit("a is negative")
    os.chdir(fields["directory"])
    open("scratch", "x").close()
    print(f"x,y\\n{fields['a']},{fields['seed']}\\n{os.getpid()},0\\n", flush=True)
"""


@pytest.fixture
def load_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a model changes the working directory

    def load(settings, **files):
        for name in ("model", "work"):
            (tmp_path / name).mkdir()
        for name, content in (files | {"command.toml": settings}).items():
            (tmp_path / "model" / name).write_text(content)
        priors = TypeAdapter(Priors).validate_python({"a": uniform(-1, 1)})
        source = ModelSource("command", tmp_path / "model", "command.toml")
        return Simulator(source, priors, DATA, tmp_path / "work")

    yield load
    ModelCode.deactivate()


def test_each_simulation_gets_arguments_design_and_own_directory(load_command, tmp_path):
    script = """#!/bin/sh
        echo >> counter
        echo "${1#a=} ${2#seed=}"
        echo "$(wc -l < counter) $(tail -n 1 design.csv)"
    """
    simulator = load_command('command = "./run"', run=script, counter="")
    values = np.array([[0.1], [1 / 3]])
    first, second = (each["data"] for each in simulator.simulate(values, seed=1))
    assert (first[0, 0], second[0, 0]) == (0.1, 1 / 3)
    assert first[0, 1] != second[0, 1]
    assert first[1].tolist() == second[1].tolist() == [1, 2]
    np.testing.assert_equal(simulator.simulate(values, seed=1)[1]["data"], second)
    assert len(list((tmp_path / "work").iterdir())) == 1  # the copy of the model


def test_placeholders_build_and_output_file(load_command):
    settings = 'command = "sh run --a={a}"\nbuild = "cp template run"\noutput = "result.csv"'
    script = 'echo working; [ "$1" = --a=0.0 ] || printf "y,x\\n1,${1#--a=}\\n2,3" > result.csv'
    simulator = load_command(settings, **{"template": script, "result.csv": "9,9\n9,9"})
    np.testing.assert_equal(
        simulator.simulate(np.array([[0.5]]), 1), [{"x": [0.5, 3], "y": [1, 2]}]
    )
    with pytest.raises(RunError, match=r"a=0, returned no file result\.csv"):
        simulator.simulate(np.array([[0.0]]), 1)


def test_persistent_command_serves_many_simulations_and_restarts_after_exit(load_command):
    settings = f"command = {shlex.join([sys.executable, 'server'])!r}\npersistent = true"
    simulator = load_command(settings, server=SERVER)
    first, second = simulator.simulate(np.array([[0.25], [0.5]]), 1)
    assert (first["x"][0], second["x"][0]) == (0.25, 0.5)
    assert first["x"][1] == second["x"][1]
    with pytest.raises(RunError, match=r"a=-1.*exited with status 1.*a is negative"):
        simulator.simulate(np.array([[-1.0]]), 1)
    assert simulator.simulate(np.array([[0.25]]), 1)[0]["x"][1] != first["x"][1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('command = "no-such-program"', "'no-such-program' cannot be started"),
        ('command = "echo {b}"', r"\{b\}, which has no prior"),
        ('command = "true"\nbuild = "ls missing.c"', "build failed.*missing.c"),
        (PERSISTENT_SHELL.format(reply="1 2\\n3 4\\n\\n\\n"), "exactly one empty line"),
        (PERSISTENT_SHELL.format(reply="1 2\\n\\n3 4\\n\\n"), "went on with b'3 4"),
        ("command = \"sh -c 'kill -SEGV $$'\"", "signal 11"),
        ("command = \"sh -c 'echo Error in model'\"", "no table, but the text 'Error in model'"),
    ],
)
def test_failing_command_reports_cause(load_command, settings, message):
    with pytest.raises(RunError, match=message):
        load_command(settings).simulate(np.zeros((2, 1)), 1)


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n3 NA\n",
        "  1.0e0   2\r\n  3   nan  \r\n",
        "\ufeffx,y\n1,2\n3,\n",
        "y\tlabel\tx\n2\ta b\t1\nNaN\tc\t3\n",
        '"","x","y"\n"1",1,2\n"2",3,NA\n',  # R's write.csv
        '"x" "y"\n"1" 1 2\n"2" 3 NA\n',  # R's write.table
        "t,x,y\n2,3,NA\n1,1,2\n",
    ],
)
def test_table_formats_give_same_values(text):
    arrays = select_outputs(parse_table(text, DATA), DATA)
    table = arrays["data"] if "data" in arrays else pd.DataFrame(arrays).to_numpy()
    np.testing.assert_equal(table, [[1, 2], [3, np.nan]])


@pytest.mark.parametrize(
    "text", ["1 2\n3\n", "x,y\n1,oops\n", "Loading\n1 2\n3 4\n", "[1] 1 2\n[3] 3 4\n"]
)
def test_malformed_table_is_refused(text):
    with pytest.raises(OutputError):
        select_outputs(parse_table(text, DATA), DATA)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "./model > out.csv"}, "no shell runs it"),
        ({"command": "'unclosed"}, "closing quotation"),
        ({"command": "./model {a}", "persistent": True}, "no {placeholders}"),
        ({"command": "./model", "output": "../out.csv"}, "relative path"),
    ],
)
def test_invalid_settings_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        parse_command_settings(fields)
