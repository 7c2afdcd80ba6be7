"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Arrays = dict[str, Floats]
"""One simulation, or the observed data, in the form of pyABC's summary statistics."""
