"""List the k nearest rows themselves, where a search gives points that stand for equal rows."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Places
from polars_ml.numerics.strided import Strided
from polars_ml.steps.knn.kernels.search import Index, SortedLists


def nearest_rows(
    index: Index, queries: Strided, kept: Mask | None, own: Indices, k: int
) -> tuple[Places, Matrix]:
    """The places in the index (m, k) and the distances of the m kept queries' neighbours.

    `own` holds each query's place in the index, which is left out of its list, or -1.
    """
    rows = np.arange(queries.n) if kept is None else np.flatnonzero(kept)
    firsts = index.points_of(np.arange(index.rows.n, dtype=np.uint32))
    members = firsts.argsort(kind="stable")
    sizes = np.bincount(firsts)
    starts = sizes.cumsum() - sizes
    wanted = min(k + 1, index.rows.n)
    places = np.empty((len(rows), k), np.uint32)
    distances = np.empty((len(rows), k))

    def record(found: SortedLists) -> None:
        m = len(found.queries)
        width = int(found.counts.max())
        is_found = np.arange(width) < found.counts[:, None]
        points = np.where(is_found, found.points[:, :width], 0)
        squares = np.where(is_found, found.distances[:, :width], np.inf)
        taken = np.minimum(sizes[points], wanted) * is_found
        last = (taken.cumsum(axis=1) >= wanted).argmax(axis=1)
        taken *= squares <= squares[np.arange(m), last, None]
        # The rows of those points, for all queries in a run.
        lengths = taken.sum(axis=1)
        taken = taken.ravel()
        within = np.arange(lengths.sum()) - (taken.cumsum() - taken).repeat(taken)
        listed = members[starts[points].ravel().repeat(taken) + within]
        squares = squares.ravel().repeat(taken)
        picks = (lengths.cumsum() - lengths)[:, None] + np.arange(wanted)
        if taken.max() > 1:  # The rows of equally near points interleave.
            picks = np.lexsort((listed, squares, np.arange(m).repeat(lengths)))[picks]
        listed = listed[picks]
        squares = squares[picks]
        is_other = listed != own[found.queries, None]
        is_kept = is_other & (is_other.cumsum(axis=1) <= k)
        at = rows.searchsorted(found.queries)
        places[at] = listed[is_kept].reshape(m, k)
        distances[at] = np.sqrt(squares[is_kept]).reshape(m, k)

    index.search(queries, kept, wanted, record)
    return places, distances
