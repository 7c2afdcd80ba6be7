"""Imported by the fork server, so that runs inherit loaded libraries and compiled kernels."""

import os

from abcboard_worker.threads import export_thread_count

# These must be set before NumPy and POT load. Each process gets one core, and POT would
# otherwise import any deep-learning library that it finds.
export_thread_count(1)
for _name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):
    os.environ[f"POT_BACKEND_DISABLE_{_name}"] = "1"
os.environ.setdefault("MPLBACKEND", "Agg")

from abcboard_worker.service.precompile import compile_transport_concurrently  # noqa: E402

with compile_transport_concurrently():
    from abcboard_worker.service import warmup

    warmup.warm_up_proposals()
warmup.warm_up_distances()
