"""Aliases of the array types that stages exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
StringArray = NDArray[np.str_]
SampleArray = NDArray[np.number[Any]]
"""Real or complex values, at the precision at which they were stored."""
