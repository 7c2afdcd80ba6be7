"""Static analysis of model files."""

import pytest

from abcboard_core.source_analysis import analyze_source


def analyze_text(source):
    return analyze_source(source.encode(), "m.py", None)


@pytest.mark.parametrize(
    ("source", "parameters"),
    [
        ("def model(p):\n return p['b'] * p.a + p.get('c', 1) + len(p.keys())", ["b", "a", "c"]),
        ("def simulate(p, rng):\n return [p[n] for n in ('x', 'y')], rng['z']", ["x", "y"]),
        ("NAMES = ['x', 'y']\ndef model(p):\n return [p[n] for n in NAMES]", ["x", "y"]),
        ("def f(t, q):\n return q['k']\ndef model(p):\n return f(0, p)", ["k"]),
        ("def f(t, a, b, n=3): pass\ndef model(p):\n return f(0, **p)", ["a", "b"]),
        ("class M:\n def __call__(self, p):\n  return p['a']\nmodel = M()", ["a"]),
        ("def make(n):\n def f(p):\n  return p['a']\n return f\nmodel = make(3)", ["a"]),
        ("def f(p, n):\n return p['a']\nmodel = partial(f, n=3)", ["a"]),
        ("def model(p):\n return model(p)", []),
        ("model = other\nother = model", []),
        ("from mine import simulate", []),
        ("from mine import *", []),
        ("try:\n import fast as model\nexcept ImportError:\n model = None", []),
        ("def load():\n global model\n model = 1\nload()", []),
    ],
)
def test_parameters_are_detected_for_each_simulator_definition(source, parameters):
    assert analyze_text(source).parameters == parameters
