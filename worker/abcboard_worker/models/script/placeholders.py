"""Private databases for a script, with placeholder results for the analyses that are not run."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyabc

_URL_PREFIX = "sqlite:///"
_PARTICLE_COUNT = 10


class PrivateDatabases:
    """Maps each database URL of a script to a file in `directory`."""

    def __init__(self, directory: Path, deleted_paths: set[Path]) -> None:
        """A database in `deleted_paths` counts as absent, although it still exists."""
        self._directory, self._deleted_paths = directory, deleted_paths
        self._urls: dict[str, str] = {}
        self._pending_writes: list[Callable[[], object]] = []

    def get_private_url(self, url: str) -> str:
        """Return the private URL. An existing database is copied, for the script to read."""
        if url in self._urls.values():
            return url
        key = url if url != "sqlite://" else f"{url}{len(self._urls)}"  # each one is separate
        if key not in self._urls:
            path = Path(tempfile.mkdtemp(prefix=".db", dir=self._directory)) / "history.db"
            original = Path(url.removeprefix(_URL_PREFIX))
            is_deleted = self._deleted_paths & {original.resolve(), *original.resolve().parents}
            if url.startswith(_URL_PREFIX) and original.is_file() and not is_deleted:
                shutil.copyfile(original, path)
            self._urls[key] = f"{_URL_PREFIX}{path}"
        return self._urls[key]

    def defer_write(self, write: Callable[[], object]) -> None:
        """Postpone `write` until a history is read, which many scripts do only at their end."""
        self._pending_writes.append(write)

    def flush(self) -> None:
        writes, self._pending_writes = self._pending_writes, []
        for write in writes:
            write()


class DeferredHistory(pyabc.History):
    """The result of ABCSMC.new, which touches no database until it is used."""

    def __init__(self, databases: PrivateDatabases, variant: int) -> None:
        self.databases = databases
        self.variant = variant  # makes code that refers to this object differ between variants
        self.target: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("databases", "target"):
            raise AttributeError(name)
        self.databases.flush()
        return getattr(self.target, name)

    @property
    def _session(self) -> Any:
        """Every query of pyabc.History reads this first."""
        self.databases.flush()
        return vars(self).get("session")

    @_session.setter
    def _session(self, session: Any) -> None:
        self.session = session


def append_placeholder_generations(history: Any, abc: Any, observed: Any, variant: int) -> None:
    """Append draws from the prior, with no model call. Every number depends on `variant`."""
    state = np.random.get_state()
    np.random.seed(variant)
    names = [model.name for model in abc.models]
    for t in range(history.max_t + 1, history.max_t + 3 + variant):
        epsilon = (2 + variant) / (t + 1)
        particles = [
            pyabc.Particle(
                m=m,
                parameter=prior.rvs(),
                weight=1 + (m == variant % len(names)) + np.random.rand() / 10,
                sum_stat=observed,
                distance=epsilon * np.random.rand(),
                accepted=True,
            )
            for m, prior in enumerate(abc.parameter_priors)
            for _ in range(_PARTICLE_COUNT + variant)
        ]
        total = sum(particle.weight for particle in particles)
        for particle in particles:
            particle.weight /= total
        population = pyabc.Population(particles)
        history.append_population(t, epsilon, population, 2 * len(particles), names, wall_time=1)
    history.done()
    np.random.set_state(state)
