"""A generated model file behaves in a fresh namespace as the original function does."""

import runpy
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from abcboard import InputError, Model
from abcboard.functions import generate_model_source
from tests.client.project import DATA, FIELDS
from tests.support.user import execute

SUPPORTED_SOURCES = {
    "constants and helpers": """
        import numpy as np
        from math import exp as grow
        TIMES, RATES = np.linspace(0, 1, 7, dtype="f4"), {"a": (1, 2.5), "b": [float("inf")]}
        def total(n): return n and n + total(n - 1)
        def simulate(params, rng):
            return [grow(params["x"] * t) + total(3) + RATES["a"][1] for t in TIMES]
    """,
    "a closure": """
        def make(n):
            def draws(params, rng):
                return rng.normal(params["x"], size=n)
            return draws
        simulate = make(3)
    """,
    "a default whose name has changed since": """
        size = 3
        def simulate(params, rng, *, n=size): return rng.normal(size=n)
        size = 9
    """,
    "submodules and a SciPy distribution": """
        import xml.dom.minidom
        from scipy.stats import norm
        def simulate(params, rng):
            xml.dom.minidom.parseString("<a/>")
            return norm.rvs(params["x"], size=2, random_state=rng)
    """,
    "decorators": """
        import functools
        def doubled(function):
            @functools.wraps(function)
            def wrapper(*arguments): return 2 * function(*arguments)
            return wrapper
        @functools.cache
        def base(): return 4
        @doubled
        def simulate(params, rng): return base() + params["x"]
    """,
    "annotations and an indented string": '''
        if True:
            def simulate(params: "Missing", rng) -> list[float]:
                return len("""a
        b
                c""")
    ''',
    "data that has a hook's name": """
        import numpy as np
        observed, summary = np.ones(3), "a table"
        def simulate(params, rng): return rng.normal(size=len(observed))
    """,
}

REJECTED_SOURCES = {
    "is a lambda. Write it with def": "simulate = lambda params, rng: 0",
    "'RNG', which is a random generator": """
        import numpy as np
        RNG = np.random.default_rng()
        def simulate(params, rng): return RNG.normal()
    """,
    "'normal', which": """
        import numpy as np
        normal = np.random.default_rng().normal
        def simulate(params, rng): return normal()
    """,
    "'table', which is a data frame": """
        import pandas as pd
        table = pd.DataFrame()
        def simulate(params, rng): return table.size
    """,
    "'Cell', which is a class": """
        class Cell: pass
        def simulate(params, rng): return Cell()
    """,
    "is of type partial": """
        import functools
        simulate = functools.partial(max, 1)
    """,
    "'typo', which is not defined": "def simulate(params, rng): return typo",
    "kept no source": "exec('def simulate(params, rng): return 0')",
    "more than 50,000 numbers": """
        import numpy as np
        BIG = np.zeros(10**5)
        def simulate(params, rng): return BIG
    """,
    "'loop', which": """
        loop = []
        loop.append(loop)
        def simulate(params, rng): return len(loop)
    """,
}


def load_script(source, name="script.py"):
    Path(name).write_text(dedent(source))
    namespace = {"__name__": "__main__"}
    exec(compile(dedent(source), str(Path(name).resolve()), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("source", SUPPORTED_SOURCES.values(), ids=SUPPORTED_SOURCES)
def test_generated_source_reproduces_function_results(isolated_environment, source):
    simulate = load_script(source)["simulate"]
    text, entry = generate_model_source(simulate, {})
    Path("sent.py").write_text(text)
    expected, actual = (
        function({"x": 0.3}, np.random.default_rng(1))
        for function in (simulate, runpy.run_path("sent.py")[entry])
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("reason", REJECTED_SOURCES)
def test_unsupported_function_error_gives_reason_and_advice(isolated_environment, reason):
    with pytest.raises(InputError, match=reason) as raised:
        generate_model_source(load_script(REJECTED_SOURCES[reason])["simulate"], {})
    assert str(raised.value).endswith(('model="model.py".', "with def."))


def test_function_with_modified_source_file_is_rejected(isolated_environment):
    simulate = load_script("def simulate(params, rng): return 1")["simulate"]
    Path("script.py").write_text("def simulate(params, rng): return 22")
    with pytest.raises(InputError, match="has changed"):
        generate_model_source(simulate, {})


def test_local_function_is_inlined_and_local_module_is_rejected(isolated_environment):
    Path("mine.py").write_text("SIZE = 4\ndef size(): return SIZE")
    script = """
import mine
from mine import size
from abcboard.functions import generate_model_source
def use_module(params, rng): return mine.size()
def use_function(params, rng): return size()
print(generate_model_source(use_function, {})[0])
generate_model_source(use_module, {})
"""
    Path("script.py").write_text(script)
    process = execute(sys.executable, "script.py", code=1)
    assert "SIZE = 4" in process.stdout
    assert "your module mine, which workers lack" in process.stderr


def test_sibling_summary_and_explicit_distance_hooks_are_used(client):
    namespace = load_script("""
        import numpy as np
        def simulate(params, rng): return rng.normal(params["mean"], 1, size=20)
        def summary(data): return [np.max(data) > 100]
        def quarter(simulated, observed): return 0.25
    """)
    fields = FIELDS | {"dataset": DATA, "stop": {"max_generations": 1}}
    model = Model(namespace["simulate"], distance=namespace["quarter"])
    for distance, value in (("summary", 0), ("custom", 0.25)):
        run = client.fit(model=model, distance=distance, **fields)
        assert set(run.posterior()["distance"]) == {value}


def test_non_function_with_hook_name_is_not_used_as_hook(client):
    namespace = load_script("""
        observed, summary = [0.0] * 20, 1
        def simulate(params, rng): return rng.normal(params["mean"], summary, size=len(observed))
    """)
    run = client.fit(model=namespace["simulate"], dataset=DATA, distance="summary", **FIELDS)
    assert run.summary().loc["mean", "sd"] < 0.5
