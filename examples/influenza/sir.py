# sir.py
from scipy.integrate import odeint


def simulate(params, rng, observed):
    def compute_rates(state, day):
        infections = params["beta"] * state[0] * state[1] / 763
        return -infections, infections - params["gamma"] * state[1]

    return odeint(compute_rates, [762, 1], [0, *observed["day"]])[1:, 1]


def derived(params):
    return {"R0": params["beta"] / params["gamma"]}
