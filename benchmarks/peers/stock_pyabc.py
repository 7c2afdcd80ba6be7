"""One fit by stock pyABC with its multicore sampler. Reads a job and prints the result, as JSON."""

import json
import logging
import sys
import tempfile
import time

import numpy as np
import pyabc


class PointCloudSumstat(pyabc.Sumstat):
    def __call__(self, data):
        return data["y"]


def compute_column_means(data):
    return {"y": data["y"].mean(axis=0)}


def build_abcsmc(job, model):
    """Return the ABCSMC object for `job`, and its observed summary statistics."""
    data, kind = np.array(job["data"]), job["distance"]
    if kind == "wasserstein" and data.shape[1] == 1:  # its exact distance has no 1-D shortcut
        distance = pyabc.SlicedWassersteinDistance(PointCloudSumstat(), p=2, n_proj=1)
    elif kind == "wasserstein":
        distance = pyabc.WassersteinDistance(PointCloudSumstat(), p=2)
    elif kind == "sliced_wasserstein":
        distance = pyabc.SlicedWassersteinDistance(PointCloudSumstat(), p=2, n_proj=10)
    else:
        distance = pyabc.PNormDistance(p=2)
    priors = {
        name: pyabc.RV("norm", prior["mean"], prior["sd"])
        if prior["kind"] == "normal"
        else pyabc.RV("uniform", prior["low"], prior["high"] - prior["low"])
        for name, prior in job["priors"].items()
    }
    summary = compute_column_means if kind == "summary" else dict
    abc = pyabc.ABCSMC(
        model,
        pyabc.Distribution(**priors),
        distance,
        population_size=job["population"],
        summary_statistics=summary,
        sampler=pyabc.MulticoreEvalParallelSampler(n_procs=job["cores"]),
    )
    return abc, summary({"y": data})


def main():
    job, namespace = json.load(sys.stdin), {}
    exec(job["source"], namespace)
    logging.getLogger("ABC").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        abc, observed = build_abcsmc(job, namespace[job["family"]])
        abc.new(f"sqlite:///{directory}/history.db", observed)
        history = abc.run(max_nr_populations=job["generations"])
        seconds = time.perf_counter() - start_time
        frame, weights = history.get_distribution()
        result = {
            "seconds": seconds,
            "simulations": int(history.total_nr_simulations),
            "epsilons": history.get_all_populations().epsilon.tolist()[1:],
            "values": frame[list(job["priors"])].to_numpy().tolist(),
            "weights": weights.tolist(),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
