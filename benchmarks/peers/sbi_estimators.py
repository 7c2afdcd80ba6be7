"""One sequential fit by the sbi package. Reads a job and prints the result, as JSON."""

import json
import sys
import time
from contextlib import redirect_stdout

import numpy as np
import torch
from sbi.inference import NLE, NPE
from sbi.inference.posteriors.posterior_parameters import MCMCPosteriorParameters
from sbi.utils import BoxUniform

ROUND_COUNT = 5
JOB, NAMESPACE = json.load(sys.stdin), {}
exec(JOB["source"], NAMESPACE)


def build_prior():
    priors = list(JOB["priors"].values())

    def read_field(name):
        return torch.tensor([float(prior[name]) for prior in priors])

    if priors[0]["kind"] == "uniform":
        return BoxUniform(read_field("low"), read_field("high"))
    return torch.distributions.MultivariateNormal(read_field("mean"), read_field("sd").diag() ** 2)


def fit():
    torch.manual_seed(JOB["seed"])
    rng, observed = np.random.default_rng(JOB["seed"]), torch.tensor(JOB["data"])
    proposal = prior = build_prior()
    is_likelihood = JOB["method"] == "likelihood"
    inference = (NLE if is_likelihood else NPE)(prior, show_progress_bars=False)
    chains = MCMCPosteriorParameters("slice_np_vectorized", num_chains=100, warmup_steps=50, thin=1)
    for _ in range(ROUND_COUNT):
        theta = proposal.sample((JOB["budget"] // ROUND_COUNT,))
        params = dict(zip(JOB["priors"], theta.numpy().T.astype(float), strict=True))
        outputs = torch.tensor(NAMESPACE[JOB["entry"]](params, rng), dtype=torch.float32)
        if is_likelihood:
            inference.append_simulations(theta, outputs).train()
            proposal = inference.build_posterior(posterior_parameters=chains)
        else:
            inference.append_simulations(theta, outputs, proposal=proposal).train()
            proposal = inference.build_posterior()
        proposal.set_default_x(observed)
    return proposal.sample((JOB["draw_count"],)).tolist()


start = time.perf_counter()
with redirect_stdout(sys.stderr):
    draws = fit()
print(json.dumps({"seconds": time.perf_counter() - start, "draws": draws}))
