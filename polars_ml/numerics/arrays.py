"""Names for the arrays that kernels take and return."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Labels: TypeAlias = NDArray[np.int32]
Places: TypeAlias = NDArray[np.uint32]
Singles: TypeAlias = NDArray[np.float32]

# d contiguous columns of n rows, perhaps read-only: views of a frame, or a (d, n) array.
ColumnViews: TypeAlias = list[Vector] | Matrix
