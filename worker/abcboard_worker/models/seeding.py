"""Gives each block of simulations its own random numbers, whichever generator a model uses."""

import gc
import hashlib
import random
import struct
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.random import bit_generator
from numpy.random.bit_generator import ISpawnableSeedSequence

from abcboard_worker.compiled import compile_kernel

SeedKey = tuple[int, int, int]
"""The run's seed, the generation, and the index of the block's first simulation."""

IMPORT_KEY: SeedKey = (0, 0, 0)
"""Data that a model draws while it loads must not depend on the run's seed or the process."""

_KEY_FORMAT, _SEEDS_FORMAT = struct.Struct("<4q"), struct.Struct("<QII")
_MAX_VISITED_OBJECTS = 200_000
_LEAF_TYPES = frozenset({int, float, complex, bool, str, bytes, type(None)})


class _HashedSeed(ISpawnableSeedSequence):
    """A seed sequence at a tenth of the cost of NumPy's, which matters at one per simulation."""

    def __init__(self, key: SeedKey, stream_index: int) -> None:
        self._bytes = _KEY_FORMAT.pack(*key, stream_index)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(hashlib.shake_128(self._bytes).digest(size), dtype)

    def spawn(self, n_children: int) -> Any:
        self._bytes = hashlib.sha256(self._bytes).digest()
        return np.random.SeedSequence(list(self._bytes)).spawn(n_children)


@compile_kernel
def _seed_numba(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed ^ 0x9E3779B9)


@compile_kernel
def _draw_numba() -> tuple[float, float]:
    return np.random.random(), random.random()


def _seed_generator(generator: Any, key: SeedKey, stream_index: int) -> None:
    sequence = _HashedSeed(key, stream_index)
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(sequence).state  # type: ignore[arg-type]
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(int(sequence.generate_state(1)[0]))
    else:
        generator.manual_seed(int(sequence.generate_state(1, np.uint64)[0]))


class CallSeeds(NamedTuple):
    """The seeds of one model call."""

    key: SeedKey
    rng: np.random.Generator | None
    """The model's `rng` argument, which shares no state with any other generator."""
    python_seed: int
    numba_seed: int
    numpy_seed: int


def derive_seeds(key: SeedKey, takes_rng: bool) -> CallSeeds:
    if not takes_rng:
        digest = hashlib.shake_128(_KEY_FORMAT.pack(*key, 0)).digest(_SEEDS_FORMAT.size)
        return CallSeeds(key, None, *_SEEDS_FORMAT.unpack(digest))
    bits = np.random.PCG64(_HashedSeed(key, 0))  # type: ignore[arg-type]
    python_seed = bits.random_raw()
    return CallSeeds(key, np.random.Generator(bits), python_seed, *divmod(bits.random_raw(), 2**32))


def seed_primary(seeds: CallSeeds, model_generators: Iterable[Any]) -> None:
    """Seed `model_generators` and NumPy's global generator."""
    np.random.seed(seeds.numpy_seed)
    for stream_index, generator in enumerate(model_generators, 1):
        _seed_generator(generator, seeds.key, stream_index)


def seed_secondary(seeds: CallSeeds) -> None:
    """Seed the global generators of Python and Numba, which are slower to seed and rarely used."""
    random.seed(seeds.python_seed)
    _seed_numba(seeds.numba_seed)


def has_secondary_advanced(seeds: CallSeeds) -> bool:
    """Return whether anything has drawn from or reseeded what `seed_secondary(seeds)` seeded."""
    draws = random.random(), _draw_numba()
    seed_secondary(seeds)
    return draws != (random.random(), _draw_numba())


def seed_generators(
    key: SeedKey, model_generators: Iterable[Any] = (), takes_rng: bool = True
) -> np.random.Generator | None:
    """Seed all generators, and return the model's `rng` argument if it `takes_rng`."""
    seeds = derive_seeds(key, takes_rng)
    seed_secondary(seeds)
    seed_primary(seeds, model_generators)
    return seeds.rng


@contextmanager
def fix_import_entropy() -> Iterator[None]:
    """Make `default_rng()` with no seed give the same numbers in every process.

    Otherwise covariates or data drawn from it at import would differ between the processes of one
    run. NumPy has no public hook for its entropy source; a test fails if this one disappears.
    """
    seed_generators(IMPORT_KEY)
    original = bit_generator.randbits  # type: ignore[attr-defined]
    bit_generator.randbits = random.Random(0).getrandbits  # type: ignore[attr-defined]
    try:
        yield
    finally:
        bit_generator.randbits = original  # type: ignore[attr-defined]


def find_generators(
    own_modules: list[ModuleType], libraries: list[ModuleType], roots: Iterable[object]
) -> list[Any]:
    """Find the generators that a model keeps, in an order that is the same in every process.

    The search follows attributes, containers, closures, defaults and classes from `own_modules`
    and `roots`, and looks at the top level of the `libraries` that the model imported.
    """
    torch = sys.modules.get("torch")
    generator_types = (np.random.BitGenerator, np.random.RandomState, random.Random)
    generator_types += (torch.Generator,) if torch else ()  # type: ignore[assignment]
    own_names = {module.__name__ for module in own_modules}
    queue = deque(
        value
        for module in own_modules
        for name, value in vars(module).items()
        if not name.startswith("__")
    )
    queue.extend(
        value
        for module in libraries
        for value in vars(module).values()
        if issubclass(type(value), (*generator_types, np.random.Generator))
    )
    queue.extend([*roots, *([torch.default_generator] if torch else [])])
    global_generators = (np.random.seed, np.random.rand, random.seed)
    visited = {id(getattr(method, "__self__", None)) for method in global_generators}
    generators = []
    while queue and len(visited) < _MAX_VISITED_OBJECTS:
        value = queue.popleft()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if not issubclass(type(value), generator_types):
            children = _get_children(value, own_names)
            queue.extend(child for child in children if type(child) not in _LEAF_TYPES)
        elif not isinstance(value, random.SystemRandom):
            generators.append(value)
    return generators


def _get_children(value: object, own_names: set[str]) -> list[object]:
    """List the objects that `value` refers to, without entering a library's namespace."""
    if issubclass(type(value), ModuleType):
        return []
    if type(value) is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if type(value) is BuiltinFunctionType:
        return [value.__self__]
    if issubclass(type(value), type) and value.__module__ not in own_names:
        return []
    if type(value) is np.ndarray:
        return value.ravel().tolist() if value.dtype == object else []
    return gc.get_referents(value)
