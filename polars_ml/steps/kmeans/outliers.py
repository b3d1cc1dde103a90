"""Notice when k-means has spent clusters on a few extreme values, and say how to mend it."""

from typing import TYPE_CHECKING

import numpy as np

from polars_ml.errors import warn
from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.numerics.moments import Spread, reciprocal

if TYPE_CHECKING:
    from polars_ml.steps.kmeans.solving import Solution

# A column is to blame if tiny clusters that lie this many of its standard deviations out hold this
# share of its variance. Bell-shaped or bounded columns reach neither, whatever k is.
_FAR = 6.0
_FAR_AMONG_FEW = 4.0
_VARIANCE_SHARE = 0.2


def are_tiny(counts: Matrix) -> Mask:
    """Which clusters (..., k) have one row, or under 1% of all and a tenth of an even share."""
    most = counts.sum(axis=-1, keepdims=True) * min(0.01, 0.1 / counts.shape[-1])
    tiny: Mask = counts <= np.maximum(most, 1)
    return tiny


def blame(counts: Matrix, weights: Matrix, means: Matrix, overall: Spread) -> Matrix:
    """The share of each feature's variance (..., k, d) that each tiny, far cluster holds."""
    z = (means - overall.mean[..., None, :]) * reciprocal(overall.std(0))[..., None, :]
    shares = are_tiny(counts) * weights / weights.sum(axis=-1, keepdims=True)
    # None of n rows can lie beyond sqrt(n - 1), so among a few dozen, nearly that is far enough.
    far = np.clip(0.95 * np.sqrt(counts.sum(axis=-1) - 1), _FAR_AMONG_FEW, _FAR)[..., None, None]
    held: Matrix = shares[..., None] * z * z * (np.abs(z) >= far)
    held *= held.sum(axis=-2, keepdims=True) >= _VARIANCE_SHARE
    return held


def warn_of_outliers(solution: "Solution") -> None:
    """Warn if extreme values of a column have taken clusters of their own."""
    sums = solution.sums
    if not are_tiny(sums.counts).any():
        return
    data = solution.data
    held = blame(sums.counts, sums.weights, solution.centres, solution.units.moments.complete)
    held[:, _is_flag(solution)] = 0.0  # A rare level is no outlier, and neither mend applies.
    if not held.any():
        return
    cluster, feature = np.unravel_index(held.argmax(), held.shape)
    column = data.features.origins[feature][0]
    if column not in data.inputs.columns and sums.profile is not None:
        means, mean, std = solution.profile()
        gaps = np.nan_to_num(np.abs(means[cluster] - mean) * reciprocal(std))
        column = data.inputs.origins[gaps.argmax()][0]
    clusters = held.any(axis=1)
    count = int(clusters.sum())
    warn(
        f"{count} of the {len(held)} clusters {'holds' if count == 1 else 'hold'} only "
        f"{sums.counts[clusters].sum():,.0f} of the {sums.counts.sum():,.0f} rows, with extreme "
        f"values of {column!r}. If it is skewed, as money is, take `.ml.log({column!r})` first; if "
        f"those are outliers, `.ml.clip({column!r})`. As steps, they are `pml.Log` and `pml.Clip`."
    )


def _is_flag(solution: "Solution") -> Mask:
    """Which features have just two values: their variance is the most that their range allows."""
    moments = solution.units.moments
    mean = moments.by_column.mean
    most: Vector = (moments.high - mean) * (mean - moments.low)
    is_flag: Mask = moments.by_column.variance(0) >= most * (1 - 1e-6)
    return is_flag
