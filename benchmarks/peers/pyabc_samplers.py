"""One fit by stock pyABC with a given sampler. Reads a job and prints the result, as JSON."""

import json
import logging
import sys
import tempfile
import time

import pyabc


def create_sampler(job):
    if job["sampler"] == "multicore":
        return pyabc.MulticoreEvalParallelSampler(n_procs=job["slots"])
    return pyabc.sampler.RedisEvalParallelSampler(
        "127.0.0.1", job["port"], job["password"], look_ahead=job["sampler"] == "look-ahead"
    )


def main():
    job, namespace = json.load(sys.stdin), {}
    exec(job["source"], namespace)
    logging.getLogger("ABC").setLevel(logging.WARNING)
    priors = {
        name: pyabc.RV("uniform", prior["low"], prior["high"] - prior["low"])
        for name, prior in job["priors"].items()
    }
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        abc = pyabc.ABCSMC(
            namespace["model"],
            pyabc.Distribution(**priors),
            pyabc.PNormDistance(p=2),
            population_size=job["population"],
            sampler=create_sampler(job),
            eps=pyabc.ListEpsilon(job["epsilons"]) if job.get("epsilons") else None,
        )
        abc.new(f"sqlite:///{directory}/history.db", namespace["observed"]())
        history = abc.run(max_nr_populations=job["generations"])
        result = {
            "seconds": time.perf_counter() - start_time,
            "simulations": int(history.total_nr_simulations),
            "epsilons": history.get_all_populations().epsilon.tolist()[1:],
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
