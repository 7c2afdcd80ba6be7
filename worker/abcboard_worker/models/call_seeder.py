"""Calls a model with each call's own seeds, at a cost that suits a model of microseconds."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from abcboard_core.errors import RunError
from abcboard_worker.models.seeding import (
    SeedKey,
    derive_seeds,
    has_secondary_advanced,
    seed_generators,
    seed_primary,
    seed_secondary,
)

T = TypeVar("T")

_MAX_GROUP_S, _MAX_GROUP_SIZE = 0.01, 64


class CallSeeder:
    """Its results equal those of seeding every generator before every call."""

    def __init__(self, find_generators: Callable[[], list[Any]], takes_rng: bool) -> None:
        self._find_generators, self._takes_rng = find_generators, takes_rng
        self._generators = find_generators()
        self._is_first_call, self._uses_secondary, self._group_size = True, False, 1

    def call_function(self, function: Callable[[Any], T], key: SeedKey) -> T:
        """Return `function(rng)`."""
        result = function(seed_generators(key, self._generators, self._takes_rng))
        if self._is_first_call:
            # A generator that the first call created was not seeded, so that call is repeated.
            self._is_first_call, known_count = False, len(self._generators)
            self._generators = self._find_generators()
            if len(self._generators) > known_count:
                return self.call_function(function, key)
        return result

    def iterate_calls(
        self, function: Callable[[int, Any], T], key: SeedKey, call_count: int
    ) -> Iterator[T]:
        """Yield `function(index, rng)` for consecutive indices from that of `key`.

        The secondary generators are seeded once for a group of quick calls. If a group turns out to
        use one, it is repeated, and from then on they are seeded for each call.
        """
        seed, t, index = key
        stop = index + call_count
        while index < stop:
            if self._is_first_call or self._uses_secondary:
                yield self.call_function(partial(function, index), (seed, t, index))
                index += 1
                continue
            indices = range(index, min(index + self._group_size, stop))
            results, error = self._call_group(function, [(seed, t, each) for each in indices])
            if len(indices) == 1 or not self._uses_secondary:
                yield from results
                if error is not None:
                    raise error
                index = indices.stop

    def _call_group(
        self, function: Callable[[int, Any], T], keys: list[SeedKey]
    ) -> tuple[list[T], RunError | None]:
        """Return the results before the first error, and that error."""
        group = [derive_seeds(key, self._takes_rng) for key in keys]
        results, first_error, started_at = [], None, perf_counter()
        seed_secondary(group[0])
        try:
            for seeds in group:
                seed_primary(seeds, self._generators)
                results.append(function(seeds.key[2], seeds.rng))
        except RunError as error:
            first_error = error
        max_size = int(_MAX_GROUP_S * len(results) / (perf_counter() - started_at))
        self._group_size = max(min(max_size, 2 * self._group_size, _MAX_GROUP_SIZE), 1)
        if len(group) > 1 or self._group_size > 1:
            self._uses_secondary = has_secondary_advanced(group[0])
        return results, first_error
