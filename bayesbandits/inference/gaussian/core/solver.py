"""Finds the roots of a `BlockGaussian` from all its rows at once, as a refit of sites needs."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.sparse.csgraph import connected_components

from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.base import require_room
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian
from bayesbandits.inference.gaussian.core.root import RootGaussian

_DENSE_UP_TO = 256
_MOST_ELEMENTS = 2**24


class _Part(NamedTuple):
    """Some rows, the weights that they link, and their slopes on those weights."""

    members: Array
    rows: Array
    design: Array | sparse.csr_array


class BlockSolver:
    """Computes the weights' posterior from a fixed design and a site for each row.

    It holds the Gaussian of its last `solve` or, before any, the `z` that it was given.
    """

    def __init__(self, design: sparse.csr_array, z: BlockGaussian | None = None) -> None:
        """`design` has shape (rows, weights). `z`, if given, must have learned these rows."""
        self._count, self._size = design.shape
        self._parts = _split(design)
        self._blocks = [z.marginal(part.members) for part in self._parts] if z else []

    def solve(self, precisions: Array, shifts: Array) -> Array:
        """Condition the prior on the sites, and return the predictors' means (NaN on failure)."""
        self._blocks, means = [], np.zeros(self._count)
        for _, rows, design in self._parts:
            matrix = (design.T * precisions[rows]) @ design
            matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="F")
            matrix.flat[:: len(matrix) + 1] += 1
            upper, failed = dpotrf(matrix, overwrite_a=True)
            root = np.ascontiguousarray(dtrtri(upper, overwrite_c=True)[0])
            mean = root @ (design.T @ shifts[rows] @ root) * (np.nan if failed else 1)
            self._blocks.append(RootGaussian(mean, root))
            means[rows] = design @ mean
        return means

    def variances(self) -> Array:
        variances = np.zeros(self._count)
        for (_, rows, design), block in zip(self._parts, self._blocks, strict=True):
            step = max(1, _MOST_ELEMENTS // block.matrix.shape[1])
            for start in range(0, len(rows), step):
                projected = block.project(design[start : start + step])
                variances[rows[start : start + step]] = np.vecdot(projected, projected)
        return variances

    def gaussian(self) -> BlockGaussian:
        z = BlockGaussian(self._size)
        for part, block in zip(self._parts, self._blocks, strict=True):
            z.insert(part.members, block.mean, block.matrix)
        return z


def _split(design: sparse.csr_array) -> list[_Part]:
    """Split the design into independent blocks of weights, leaving out those that no row reads."""
    size = design.shape[1]
    lengths = np.diff(design.indptr)
    rows = np.flatnonzero(lengths)
    if not rows.size:
        return []
    leaders = design.indices[design.indptr[rows]]
    edges = (np.ones(design.nnz, bool), (leaders.repeat(lengths[rows]), design.indices))
    _, labels = connected_components(sparse.coo_array(edges, (size, size)), directed=False)
    rows = rows[np.argsort(labels[leaders], kind="stable")]
    names, starts = np.unique(np.sort(labels[leaders]), return_index=True)
    columns = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[columns], [names, names + 1])
    local = np.empty(size, int)
    ordered, parts = design[rows], []
    for first, last, start, stop in zip(*bounds, starts, [*starts[1:], len(rows)], strict=True):
        members = columns[first:last]
        require_room(len(members))
        local[members] = np.arange(len(members))
        pointers = ordered.indptr[start : stop + 1]
        entries = slice(pointers[0], pointers[-1])
        values, places = ordered.data[entries], local[ordered.indices[entries]]
        shape = (stop - start, len(members))
        if len(members) <= _DENSE_UP_TO or len(values) > 0.1 * shape[0] * shape[1]:
            part = np.zeros(shape)
            part[np.arange(shape[0]).repeat(np.diff(pointers)), places] = values
        else:
            part = sparse.csr_array((values, places, pointers - pointers[0]), shape)
        parts.append(_Part(members, rows[start:stop], part))
    return parts
