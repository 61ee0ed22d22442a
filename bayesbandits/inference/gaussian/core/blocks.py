"""A Gaussian whose coordinates start independent, and join into blocks as rows link them.

A block's *members* are its coordinates, and its *root* is a square root of its covariance. Blocks
of one size share a *stack*, and a block's *slot* is its index in that stack.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.base import LARGEST_BLOCK, Slopes, Term, require_room
from bayesbandits.inference.gaussian.core.root import RootGaussian

# Beyond this size of a block, a decision draws only the weights that its context reads.
LARGE_BLOCK = 400


class _Stack:
    """The blocks of one size, stacked so that a draw multiplies by all their roots at once."""

    def __init__(self, members: Array, roots: Array) -> None:
        # These two may have room for more blocks than `members` and `roots` show.
        self._members, self._roots = members, roots
        self._show(len(members))

    def _show(self, count: int) -> None:
        self.members, self.roots = self._members[:count], self._roots[:count]

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild a copy from its contents, so that its views share memory with its own arrays."""
        return _Stack, (self.members, self.roots)

    def push(self, members: Array, root: Array) -> None:
        count = len(self.members)
        if count == len(self._members):
            self._members = np.concatenate([self.members, self.members])
            self._roots = np.concatenate([self.roots, self.roots])
        self._members[count], self._roots[count] = members, root
        self._show(count + 1)

    def remove(self, slot: int) -> None:
        """Remove a block, and move the last block into its slot."""
        self.members[slot], self.roots[slot] = self.members[-1], self.roots[-1]
        self._show(len(self.members) - 1)


class BlockGaussian(Stateful):
    """A Gaussian with a block-diagonal covariance, stored as one root for each block."""

    learned = ("mean", "misfit", "aligned")

    def __init__(self, size: int, members: Array | None = None) -> None:
        """Start as a standard normal. Each row of `members`, if given, becomes one block."""
        self.mean, self.misfit, self.aligned = np.zeros(size), 0.0, False
        self._stacks: dict[int, _Stack] = {}
        # Each coordinate's block, as its size and its slot in that stack, and its place within
        # the block. Size 0 means that no row has read it.
        self._size, self._slot, self._place = np.zeros((3, size), np.intp)
        if members is not None:
            self.align(members)

    def state(self) -> dict[str, Any]:
        return super().state() | {"stacks": [(s.members, s.roots) for s in self._stacks.values()]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._stacks, self._size[:] = {}, 0
        for members, roots in state["stacks"]:
            self._add_stack(members, roots)

    def copy(self) -> Self:
        return deepcopy(self)

    # The blocks

    @property
    def largest(self) -> int:
        return max(self._stacks, default=1)

    def labels(self) -> Array:
        """Return the number of each coordinate's block, or -1 for a coordinate in no block."""
        labels, first = np.full(len(self.mean), -1), 0
        for stack in self._stacks.values():
            labels[stack.members] = first + np.arange(len(stack.members))[:, None]
            first += len(stack.members)
        return labels

    def block_of(self, coordinate: int) -> tuple[Array, Array]:
        """Return the members and the root of a coordinate's block."""
        stack, slot = self._stacks[self._size.item(coordinate)], self._slot.item(coordinate)
        return stack.members[slot], stack.roots[slot]

    def insert(self, members: Array, mean: Array, root: Array) -> None:
        """Add a block of coordinates that are in no block yet. `root` may be kept and changed."""
        self.aligned, self.mean[members] = False, mean
        stack = self._stacks.get(len(members))
        if stack is None:
            self._add_stack(members[None].copy(), np.ascontiguousarray(root)[None])
        else:
            self._record(members, len(stack.members))
            stack.push(members, root)

    def align(self, members: Array) -> None:
        """Regroup the coordinates so that each row of `members` is one block, in that order.

        Do nothing if some existing block does not fit inside one row of `members`.
        """
        count, width = members.shape
        require_room(width)
        owners, places = np.full((2, len(self.mean)), -1)
        owners[members], places[members] = np.arange(count)[:, None], np.arange(width)
        roots = np.tile(np.eye(width), (count, 1, 1))
        for stack in self._stacks.values():
            owner, place = owners[stack.members], places[stack.members]
            if owner.min() < 0 or (owner != owner[:, :1]).any():
                return
            roots[owner[:, :1, None], place[:, :, None], place[:, None]] = stack.roots
        self._stacks, self.aligned = {}, True
        self._add_stack(members.copy(), roots)

    def _add_stack(self, members: Array, roots: Array) -> None:
        self._stacks[members.shape[1]] = _Stack(members, roots)
        self._record(members, np.arange(len(members))[:, None])

    def _record(self, members: Array, slots: Array | int) -> None:
        size = members.shape[-1]
        self._size[members], self._slot[members] = size, slots
        self._place[members] = np.arange(size)

    def _blocks_at(self, coordinates: Array) -> list[tuple[int, int]]:
        """Return (size, slot) for each block that holds any of the coordinates, largest first."""
        pairs = zip(self._size[coordinates].tolist(), self._slot[coordinates].tolist(), strict=True)
        return sorted((pair for pair in set(pairs) if pair[0]), reverse=True)

    def _joint_size(self, linked: Array) -> int:
        unread = int(np.count_nonzero(self._size[linked] == 0))
        return unread + sum(size for size, _ in self._blocks_at(linked))

    def _merge(self, linked: Array) -> None:
        blocks, parts = self._blocks_at(linked), [linked[self._size[linked] == 0]]
        require_room(self._joint_size(linked))
        root, start = np.eye(self._joint_size(linked)), parts[0].size
        for size, slot in blocks:
            stack, own = self._stacks[size], slice(start, start + size)
            parts.append(stack.members[slot].copy())
            root[own, own] = stack.roots[slot]
            start = own.stop
            if len(stack.members) == 1:
                del self._stacks[size]
            else:
                self._slot[stack.members[-1]] = slot
                stack.remove(slot)
        members = np.concatenate(parts)
        self.insert(members, self.mean[members], root)

    # Learning

    def require_room(self, rows: Iterable[Slopes]) -> None:
        if len(self.mean) > LARGEST_BLOCK:
            require_room(self._joint_size(np.unique(np.concatenate([r.linked for r in rows]))))

    def add_rows(self, terms: Iterable[Term]) -> None:
        for slopes, precision, shift in terms:
            pull, growth = shift, 1.0
            if len(slopes.linked):
                if not self._is_one_block(slopes):
                    self._merge(slopes.linked)
                members, root, projected = self._project(slopes)
                block = RootGaussian(self.mean[members], root)
                pull -= precision * ddot(slopes.values, self.mean[slopes.linked])
                update = block.potter(projected, ddot(projected, projected), precision, pull)
                block.apply(update)
                self.mean[members], growth = block.mean, update.growth
            if precision:
                self.misfit += pull / precision * (pull / growth)

    # Reading

    def _is_one_block(self, slopes: Slopes) -> bool:
        if slopes.block is not None and self.aligned:
            return True
        sizes, slots = set(self._size[slopes.linked].tolist()), self._slot[slopes.linked].tolist()
        return len(sizes) == len(set(slots)) == 1 and 0 not in sizes

    def _project(self, slopes: Slopes) -> tuple[Array, Array, Array]:
        """Return the members and root R of the one block that holds the slopes, and R' slopes."""
        linked, values, block = slopes
        members, root = self.block_of(linked.item(0))
        if block is None or not self.aligned:
            if 4 * len(linked) < len(root):
                return members, root, values.dot(root[self._place[linked]])
            values = np.bincount(self._place[linked], values, len(root))
        return members, root, values.dot(root)

    def _parts(self, coordinates: Array) -> Iterator[Array]:
        """Yield a boolean mask of the `coordinates` in each block that holds any of them."""
        sizes, slots = self._size[coordinates], self._slot[coordinates]
        return ((sizes == size) & (slots == slot) for size, slot in self._blocks_at(coordinates))

    def moments(self, slopes: Slopes) -> tuple[float, float]:
        linked, values, _ = slopes
        if self._is_one_block(slopes):
            projected = self._project(slopes)[2]
        else:
            parts = [Slopes(linked[own], values[own]) for own in self._parts(linked)]
            unread = values[self._size[linked] == 0]
            projected = np.concatenate([unread, *(self._project(part)[2] for part in parts)])
        return float(values.dot(self.mean[linked])), float(projected.dot(projected))

    def block_moments(self, slopes: Array) -> tuple[Array, Array]:
        (stack,) = self._stacks.values()
        projected = slopes @ stack.roots
        return np.vecdot(slopes, self.mean[stack.members][:, None]), np.vecdot(projected, projected)

    def marginal(self, coordinates: Array) -> RootGaussian:
        """Return the Gaussian of some coordinates of one block. Its root need not be square."""
        root = self.block_of(coordinates.item(0))[1]
        return RootGaussian(self.mean[coordinates], root[self._place[coordinates]])

    def restricted(self, read: Array) -> Self:
        """Return the marginal Gaussian of the coordinates `read`, without copying the roots.

        `read` must be sorted, and must include every member of every block.
        """
        new = type(self)(len(read))
        new.mean = self.mean[read]
        for stack in self._stacks.values():
            new._add_stack(read.searchsorted(stack.members), stack.roots)
        return new

    def sds(self) -> Array:
        sds = np.ones(len(self.mean))
        for stack in self._stacks.values():
            sds[stack.members] = np.sqrt(np.vecdot(stack.roots, stack.roots))
        return sds

    def normals(self, noise: Array) -> Array:
        z = noise.T.copy()
        for stack in self._stacks.values():
            z[stack.members] = stack.roots @ z[stack.members]
        z += self.mean[:, None]
        return z.T

    def noise_for(self, normals: Array) -> Array:
        noise = (normals - self.mean).T
        for stack in self._stacks.values():
            noise[stack.members] = np.linalg.solve(stack.roots, noise[stack.members])
        return noise.T

    def some_deviations(self, coordinates: Array, rng: np.random.Generator, *draws: int) -> Array:
        """Draw only these coordinates of z minus its mean."""
        z = rng.standard_normal((*draws, len(coordinates)))
        for own in self._parts(coordinates):
            marginal = self.marginal(coordinates[own])
            z[..., own] = marginal.spread(rng.standard_normal((*draws, marginal.matrix.shape[1])))
        return z
