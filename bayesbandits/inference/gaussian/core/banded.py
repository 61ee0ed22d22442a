"""The Gaussian posterior of weights whose precision is banded apart from a few dense rows.

The *chain* holds weights that are linked only to their neighbours, such as a random walk over days.
The *border* holds weights that may be linked to any other. The *front* is the border and a window
of the latest days. *Recent* rows are new ones that read only the front, and all other rows are
*settled*.

The *coefficients* are the terms that a row's inputs multiply, such as `tau * z[g]`. They are linear
in the weights (here `z`), by a map that may depend on the hyperparameters. A *class of noise* is a
set of rows that share a noise sd.

A banded Cholesky factor eliminates all the weights outside the front, and leaves a small dense
precision for the front. Each value of the hyperparameters caches that precision while new rows read
only the front, so a round's cost does not grow with the days.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpbtrf, dpotrf, dtbtrs, dtrtrs

from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.precision import ROUNDING, Design, log_marginal
from bayesbandits.model.closed_forms.chain import ChainForm, ChainPrior

if TYPE_CHECKING:
    from bayesbandits.inference.gaussian.core.chain_sums import ChainSums

_SMALL_FRONT = 200
_BLOCK = 12


class Front:
    """Indexes the front's weights, and the coefficients that depend on no other weight.

    The front's weights are those of the days from `start` to before `stop`, and those in the
    boolean mask `border`.
    """

    def __init__(self, form: ChainForm, start: int, stop: int, border: Array) -> None:
        self.start, self.stop, self.border = start, stop, border
        self.inside = inside = np.append(border | ((form.days >= start) & (form.days < stop)), True)
        self.weights, self.chain = np.flatnonzero(inside), np.flatnonzero(~inside)
        self.places = np.where(inside, inside.cumsum(), (~inside).cumsum()) - 1
        values = form.values_pattern
        is_read = np.logical_and.reduceat(inside[values.inputs], values.starts[:-1])
        self.coefficients = np.flatnonzero(is_read)
        self.slots = np.where(is_read, is_read.cumsum() - 1, -1)
        # The part of the map from weights to coefficients that lies in the front.
        self.entries, owners = values.expand(self.coefficients)
        starts = owners.searchsorted(np.arange(len(self.coefficients) + 1))
        self._pattern = self.places[values.inputs[self.entries]], starts
        prior = form.prior_pattern
        self.prior_entries = np.flatnonzero(prior.outputs <= prior.inputs)
        self.prior = _Places(
            self, prior.outputs[self.prior_entries], prior.inputs[self.prior_entries]
        )

    def transposed_map(self, entries: Array) -> sparse.csc_array:
        shape = len(self.weights), len(self.coefficients)
        return sparse.csc_array((entries[self.entries], *self._pattern), shape)

    def rows(self, slopes: Array, places: Array) -> Array | None:
        """Return sparse rows as a dense matrix with shape (rows, coefficients in the front).

        Return None if any row reads a coefficient outside the front.
        """
        slots = self.slots[places]
        if slots.min() < 0:
            return None
        rows = np.zeros((slopes.shape[1], len(self.coefficients)))
        rows[np.arange(len(rows)), slots] = slopes[:-1]
        rows[:, -1] = slopes[-1]
        return rows


def sparse_rows(slopes: Array, places: Array, size: int) -> sparse.csr_array:
    indices = np.vstack([places % size, np.full(places.shape[1], size - 1)]).T.ravel()
    starts = np.arange(0, indices.size + 1, len(slopes))
    return sparse.csr_array((slopes.T.ravel(), indices, starts), (slopes.shape[1], size))


class _Places:
    """Where some entries of the precision's upper triangle go in one flat array.

    The flat array holds the front's dense matrix, then the entries that link the chain to the
    front, then the chain's bands.
    """

    def __init__(self, front: Front, rows: Array, columns: Array) -> None:
        self.front, swapped = front, front.inside[rows] & ~front.inside[columns]
        rows, columns = np.where(swapped, columns, rows), np.where(swapped, rows, columns)
        self._i, self._j = front.places[rows], front.places[columns]
        self._is_dense, self._is_band = front.inside[rows], ~front.inside[columns]
        self.bands = int((self._j - self._i)[self._is_band].max(initial=0)) + 1
        self.is_linked = (
            np.bincount(self._j[~self._is_dense & ~self._is_band], None, len(front.weights)) > 0
        )
        self._latest: tuple[bytes, Array] = b"", self._i

    def flat(self, is_linked: Array) -> Array:
        key, flat = self._latest
        if key != is_linked.tobytes():
            i, j, size, length = self._i, self._j, len(self.front.weights), len(self.front.chain)
            column = (is_linked.cumsum() - 1)[np.where(self._is_band, 0, j)]
            column = np.where(self._is_band, is_linked.sum() + j - i, column)
            flat = np.where(self._is_dense, i * size + j, size * size + column * length + i)
            self._latest = is_linked.tobytes(), flat
        return flat


@dataclass
class Terms:
    """Entries of the rows' quadratic form in the coefficients, each with its class of noise."""

    noises: Array
    rows: Array
    columns: Array
    values: Array
    _products: Any = field(default=None, init=False)

    def plus(self, other: "Terms") -> "Terms":
        names = "noises", "rows", "columns", "values"
        *places, values = (np.append(getattr(self, n), getattr(other, n)) for n in names)
        shape = [own.max() + 1 for own in places]
        keys, owners = np.unique(np.ravel_multi_index(places, shape), return_inverse=True)
        noises, rows, columns = np.unravel_index(keys, shape)
        return Terms(noises, rows, columns, np.bincount(owners, values))

    def products(self, form: ChainForm, front: Front) -> tuple[_Places, Array, Array, Array]:
        """Return the indices needed to add these terms to the weights' precision.

        Each addition is a term times two entries of the map from weights to coefficients. The four
        results give each addition's place in the precision, its term, and its two entries.
        """
        found = self._products
        if found is None or found[0].front is not front:
            pattern = form.values_pattern
            left, terms = pattern.expand(self.rows)
            right, owners = pattern.expand(self.columns[terms])
            kept = pattern.inputs[left[owners]] <= pattern.inputs[right]
            left, right, terms = left[owners[kept]], right[kept], terms[owners[kept]]
            places = _Places(front, pattern.inputs[left], pattern.inputs[right])
            found = self._products = places, terms, left, right
        return found


class _Head(NamedTuple):
    """What the settled rows and the prior say about the front, with the chain integrated out."""

    precision: Array  # only its upper triangle counts
    transposed_map: Any  # from the front's weights to its coefficients
    log_determinant: float
    diagonal: Array  # before the elimination, to judge the rounding by


def _chains(
    form: ChainForm, prior: ChainPrior, settled: list[Terms], front: Front
) -> list["_Chain"]:
    """Assemble the precision at each value of the hyperparameters, and factor its chain."""
    hyper = [own[:1] for own in prior.hyper] if form.is_fixed else prior.hyper
    products = [terms.products(form, front) for terms in settled]
    places = [front.prior, *(own[0] for own in products)]
    is_linked = np.any([own.is_linked for own in places], 0)
    is_linked[-1] = True
    size, linked = len(front.weights), np.flatnonzero(is_linked)
    total = size * size + (len(linked) + max(own.bands for own in places)) * len(front.chain)
    flat, chains = np.concatenate([own.flat(is_linked) for own in places]), []
    for entries, own, constant, sds in zip(
        form.values(hyper), *form.precisions(hyper), prior.sds, strict=False
    ):
        parts, precisions = [own[front.prior_entries]], sds**-2
        for terms, (_, which, left, right) in zip(settled, products, strict=True):
            parts.append(
                (terms.values * precisions[terms.noises])[which] * entries[left] * entries[right]
            )
        whole = np.bincount(flat, np.concatenate(parts), total)
        whole[size * size - 1] += constant
        rest = whole[size * size :].reshape(
            -1 if len(front.chain) else len(linked) + 1, len(front.chain)
        )
        chains.append(
            _Chain(front, entries, whole[: size * size].reshape(size, size), linked, rest)
        )
    return chains * len(prior.sds) if form.is_fixed else chains


class _Chain:
    """The Gaussian of the weights outside the front, given the front.

    Its precision is L L'. `pulls` is L⁻¹ times the block of the joint precision that links these
    weights to the front.
    """

    def __init__(
        self, front: Front, entries: Array, dense: Array, linked: Array, rest: Array
    ) -> None:
        self.entries, self.linked, bands = entries, linked, rest[len(linked) :]
        self.lower: Array
        self.lower, failed = dpbtrf(bands, lower=1) if bands.size else (bands, 0)
        self.pulls, precision = self.solve(rest[: len(linked)].T), dense.copy()
        corner: Any = ... if len(linked) == len(dense) else np.ix_(linked, linked)
        precision[corner] -= self.pulls.T @ self.pulls
        log_determinant = np.nan if failed else np.log(self.lower[0]).sum()
        diagonal = dense.diagonal().copy()
        self.head = _Head(precision, front.transposed_map(entries), log_determinant, diagonal)

    def solve(self, vectors: Array, transposed: bool = False) -> Array:
        if len(self.lower) == 1:
            return vectors / self.lower[0][:, None]
        return dtbtrs(self.lower, vectors, "L", "T" if transposed else "N")[0]

    def times_transpose(self, vectors: Array) -> Array:
        product = self.lower[0][:, None] * vectors
        for offset in range(1, len(self.lower)):
            product[:-offset] += self.lower[offset, :-offset, None] * vectors[offset:]
        return product

    def covariances(self, later: Array, earlier: Array) -> Array:
        """Return some entries of the inverse of L L' that lie near its diagonal."""
        reach = int((later - earlier).max(initial=0))
        if not later.size or len(self.lower) + reach == 1:
            return self.lower[0, later] ** -2
        width = max(len(self.lower) - 1, reach, min(_BLOCK, self.lower.shape[1]))
        block = earlier // width
        return self._covariance_blocks(width)[block, later - block * width, earlier % width]

    def _covariance_blocks(self, width: int) -> Array:
        """Return each diagonal block on top of the block below it (Takahashi's recursion)."""
        size = self.lower.shape[1]
        count, columns = -(-size // width), np.arange(size)
        roots = np.zeros((count, 2 * width, width))
        roots[-1, :width] = np.eye(width)
        for offset, own in enumerate(self.lower):
            kept = columns[: size - offset]
            roots[kept // width, kept % width + offset, kept % width] = own[: size - offset]
        inverses = np.linalg.inv(roots[:, :width])
        gains, blocks = roots[:, width:] @ inverses, np.zeros_like(roots)
        blocks[:, :width] = inverses.mT @ inverses
        for block in reversed(range(count - 1)):
            below = -blocks[block + 1, :width].dot(gains[block])
            blocks[block, width:] = below
            blocks[block, :width] -= gains[block].T.dot(below)
        return blocks


class _Root(NamedTuple):
    """The Cholesky factor of the front's precision, given both settled and recent rows."""

    head: _Head
    upper: Array
    left: float  # the last diagonal entry, before it was factored
    diagonal: Array

    @classmethod
    def of(cls, head: _Head, recent: Array | None) -> "_Root":
        matrix, diagonal = head.precision.copy("F"), head.diagonal
        if recent is not None:
            added = head.transposed_map @ np.ascontiguousarray((head.transposed_map @ recent).T)
            matrix += added.T
            diagonal = diagonal + added.diagonal()
        left = matrix.item(-1, -1)
        matrix[-1, -1] = 1e300  # so that the last pivot cannot fail
        upper, failed = dpotrf(matrix, overwrite_a=True)
        upper[-1, -1] = np.nan if failed else 1
        return cls(head, upper, left, diagonal)

    def weights(self, noise: Array) -> Array:
        """Turn standard normal noise with shape (draws, weights) into the front's weights.

        The result has shape (weights + 1, draws), and its last row is the constant 1.
        """
        return dtrtrs(self.upper, np.vstack([noise.T, np.ones(len(noise))]))[0]

    def moments(self, slopes: Array) -> tuple[Array, Array]:
        solved = dtrtrs(self.upper, slopes, trans=1)[0]
        return solved[-1], np.vecdot(solved[:-1].T, solved[:-1].T)


class ChainConditional:
    """The posterior of a chain's weights at each of some values of the hyperparameters.

    It has the methods of `precision.Conditional`, but `normals` returns the weights themselves.
    """

    def __init__(self, prior: ChainPrior, sums: "ChainSums", counts: Array | None = None) -> None:
        self.prior, self._rows_by_noise, self._counts = prior, sums.counts, counts
        self._form, self._settled, self._front = sums.form, sums.settled, sums.front
        self._roots = [self._root(value, sums) for value in range(len(prior.sds))]
        self._pivots = np.array([root.upper.diagonal() for root in self._roots])
        self.log_determinant = np.log(self._pivots).sum(1) + [
            r.head.log_determinant for r in self._roots
        ]
        self.is_factored = np.isfinite(self.log_determinant)

    def _root(self, value: int, sums: "ChainSums") -> _Root:
        cache = self.prior.caches[value]
        settled, version, root = cache.get("root", (None, None, None))
        if version is not sums.version:
            head = root.head if settled is sums.settled else self._chains[value].head
            recent = (
                np.tensordot(self.prior.sds[value] ** -2, sums.recent, 1)
                if sums.has_recent
                else None
            )
            root = _Root.of(head, recent)
            if self._front.stop or len(self._front.weights) <= _SMALL_FRONT:
                cache["root"] = sums.settled, sums.version, root
        return root

    @cached_property
    def _chains(self) -> list[_Chain]:
        return _chains(self._form, self.prior, self._settled, self._front)

    @property
    def rounding(self) -> Array:
        return ROUNDING * abs(np.array([root.diagonal[-1] for root in self._roots]))

    @property
    def log_marginal(self) -> Array:
        misfits = np.array([r.left - r.upper[:-1, -1] @ r.upper[:-1, -1] for r in self._roots])
        diagonals = np.array([root.diagonal for root in self._roots])
        return log_marginal(self, misfits, self._pivots, diagonals, self._rows_by_noise)

    def by_vector(self, by_value: Array) -> Array:
        return by_value if self._counts is None else by_value.repeat(self._counts, 0)

    def _pieces(self, vectors: Array) -> Any:
        """Yield the front's factor, the chain and the rows of `vectors`, for each value in turn."""
        cuts = len(self._roots) if self._counts is None else self._counts.cumsum()[:-1]
        return zip(self._roots, self._chains, np.split(vectors, cuts), strict=True)

    def _weights(self, root: _Root, chain: _Chain, noise: Array) -> Array:
        front, whole = self._front, np.empty((noise.shape[1] + 1, len(noise)))
        whole[front.weights] = inside = root.weights(noise[:, front.weights[:-1]])
        left = noise.T[front.chain] - chain.pulls @ inside[chain.linked]
        whole[front.chain] = chain.solve(left, transposed=True)
        return whole

    def normals(self, noise: Array) -> Array:
        return np.hstack([self._weights(*piece)[:-1] for piece in self._pieces(noise)]).T

    weights = normals

    def noise_for(self, normals: Array) -> Array:
        front, parts = self._front, []
        for root, chain, own in self._pieces(normals):
            whole = np.vstack([own.T, np.ones(len(own))])
            inside, outside = whole[front.weights], whole[front.chain]
            whole[front.weights] = root.upper @ inside
            whole[front.chain] = chain.times_transpose(outside) + chain.pulls @ inside[chain.linked]
            parts.append(whole[:-1])
        return np.hstack(parts).T

    def predictors(self, noise: Array, design: Design) -> Array:
        rows, matrix = (
            sparse_rows(design.slopes, design.groups, len(self._form.last_days)),
            self._form.values_pattern.matrix,
        )
        parts = [matrix(c.entries) @ self._weights(r, c, own) for r, c, own in self._pieces(noise)]
        return (rows @ np.hstack(parts)).T

    def draw_in_front(self, rows: Array, size: int, rng: np.random.Generator) -> Array:
        """Draw predictors with shape (size, rows), at the first value of the hyperparameters.

        `rows` is a result of `Front.rows`.
        """
        root = self._roots[0]
        weights = root.weights(rng.standard_normal((size, len(root.upper) - 1)))
        return (rows @ (root.head.transposed_map.T @ weights)).T

    def moments(self, slopes: Array, groups: Array) -> tuple[Array, Array]:
        dense = self._front.rows(slopes, groups)
        if dense is None:
            found = self._moments_anywhere(slopes, groups)
        else:
            found = [root.moments(root.head.transposed_map @ dense.T) for root in self._roots]
        means, variances = zip(*found, strict=True)
        return np.array(means), np.array(variances)

    def _moments_anywhere(self, slopes: Array, groups: Array) -> list[tuple[Array, Array]]:
        """Return predictors' means and variances at each value, for rows that read any weights.

        A row's variance is the part due to the front, plus the chain's variance given the front.
        """
        front, pattern, n = self._front, self._form.values_pattern, slopes.shape[1]
        listed = sparse_rows(slopes, groups, len(self._form.last_days))
        entries, owners = pattern.expand(listed.indices)
        rows, factors, read = owners // len(slopes), listed.data[owners], pattern.inputs[entries]
        inside, outside, places = front.inside[read], ~front.inside[read], front.places[read]
        starts = rows[outside].searchsorted(np.arange(n + 1))
        # Every pair of the chain's weights that one row reads.
        left = np.repeat(np.arange(starts[-1]), np.diff(starts)[rows[outside]])
        pair_rows = rows[outside][left]
        right = starts[pair_rows] + np.arange(len(left)) - left.searchsorted(left)
        earlier, later = np.sort(places[outside][np.array([left, right])], 0)
        cells, found = (places * n + rows)[inside], []
        for root, chain in zip(self._roots, self._chains, strict=True):
            values = factors * chain.entries[entries]
            pulled = np.bincount(cells, values[inside], len(front.weights) * n).reshape(-1, n)
            values = values[outside]
            on_chain = sparse.csr_array((values, places[outside], starts), (n, len(front.chain)))
            pulled[chain.linked] -= (on_chain @ chain.solve(chain.pulls, transposed=True)).T
            terms = chain.covariances(later, earlier) * values[left] * values[right]
            means, variances = root.moments(pulled)
            found.append((means, variances + np.bincount(pair_rows, terms, n)))
        return found
