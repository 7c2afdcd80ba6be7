"""The schemes, by the value of a spec's `scheme`."""

from collections.abc import Callable, Sequence

from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.engine.schemes.base import Scheme
from abcboard_worker.engine.schemes.classic import ClassicScheme
from abcboard_worker.engine.schemes.importance import ImportanceScheme
from abcboard_worker.engine.schemes.learned_distance import LearnedDistanceScheme
from abcboard_worker.engine.schemes.neural import NeuralScheme
from abcboard_worker.engine.schemes.pooled import PooledScheme
from abcboard_worker.parallel import MapFunction
from abcboard_worker.priors.rejection import LatentConstraint
from abcboard_worker.summaries.features import FeatureLayout

SCHEMES: dict[str, Callable[[ResolvedSpec], Scheme]] = {
    "classic": ClassicScheme,
    "pooled": PooledScheme,
    "importance": ImportanceScheme,
}


def build_scheme(
    spec: ResolvedSpec,
    layout: FeatureLayout | None,
    map_function: MapFunction,
    constraints: Sequence[LatentConstraint | None] = (),
) -> Scheme:
    """`layout` is that of the spec's distance, which has one if it is learned."""
    if layout and spec.scheme == "neural":
        scheme: Scheme = NeuralScheme(spec, layout, map_function)
        layout = None
    else:
        scheme = SCHEMES[spec.scheme](spec)
    scheme.set_constraints(constraints)
    if layout and layout.output_size > scheme.priors[0].dimension:  # else nothing can be reduced
        return LearnedDistanceScheme(spec, scheme, layout, map_function)
    return scheme
