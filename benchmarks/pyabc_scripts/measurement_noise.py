"""A deterministic model with a normal noise kernel and tempering."""

import numpy as np
import pyabc

TIMES = np.linspace(0, 5, 8)


def model(parameter):
    return {"level": np.exp(-parameter["rate"] * TIMES)}


data = {"level": np.exp(-0.4 * TIMES) + 0.05 * np.random.default_rng(2).normal(size=8)}
abc = pyabc.ABCSMC(
    model,
    pyabc.Distribution(rate=pyabc.RV("uniform", 0, 2)),
    pyabc.IndependentNormalKernel(var=0.05**2),
    population_size=800,
    eps=pyabc.Temperature(),
    acceptor=pyabc.StochasticAcceptor(),
)
abc.new("sqlite://", data)
abc.run()
