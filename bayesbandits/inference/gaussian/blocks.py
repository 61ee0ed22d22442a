"""A Gaussian whose coordinates start independent, and join into blocks as rows link them."""

from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dger

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError
from bayesbandits.inference.gaussian.potter import potter
from bayesbandits.model.closed_forms.tabulated import ArmTable

# The most weights that rows may link. Their covariance takes 1.2 GB.
LARGEST_BLOCK = 12_000
# Beyond this size of a block, a decision draws only the weights that its context reads.
LARGE_BLOCK = 400
_CACHE_SIZED = 2**16


def require_room(size: int) -> None:
    if size > LARGEST_BLOCK:
        raise ModelError(
            f"the rows link {size:,} weights, and a covariance is kept for at most "
            f"{LARGEST_BLOCK:,}. Hash or project the features into fewer, or use an "
            "EstimatorModel with SGDRegressor or SGDClassifier, which keeps no covariance."
        )


# A block's members and root, and some slopes on those members.
type Located = tuple[Array, Array, Array]


def _add_outer(matrix: Array, factor: float, left: Array, right: Array) -> None:
    """BLAS writes in place to the transpose of a C-ordered matrix, with no temporary."""
    dger(factor, right, left, 1, 1, matrix.T, 1, 1, 1)


class _Stack:
    """The blocks of one size, stacked so that a draw multiplies by all their roots at once."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.members = np.empty((1, size), np.intp)
        self.roots = np.empty((1, size, size))

    def push(self, members: Array, root: Array) -> int:
        if self.count == len(self.members):
            self.members = np.concatenate([self.members, self.members])
            self.roots = np.concatenate([self.roots, self.roots])
        self.members[self.count], self.roots[self.count] = members, root
        self.count += 1
        return self.count - 1


class BlockGaussian(Stateful):
    """Each block keeps a square root of its covariance."""

    def __init__(self, size: int) -> None:
        self.mean = np.zeros(size)
        self._stacks: dict[int, _Stack] = {}
        # Each coordinate's block, as its size and its slot in that stack. Size 0 is untouched.
        self._size = np.zeros(size, np.intp)
        self._slot = np.zeros(size, np.intp)
        self._place = np.zeros(size, np.intp)  # within its block
        self.aligned = False  # whether the blocks are still those of `align`

    def state(self) -> dict[str, Any]:
        stacks = [(s.members[: s.count], s.roots[: s.count]) for s in self._stacks.values()]
        return {"mean": self.mean, "aligned": self.aligned, "stacks": stacks}

    def restore(self, state: dict[str, Any]) -> None:
        self._stacks, self._size[:], self.mean = {}, 0, state["mean"]
        for stack in state["stacks"]:
            for members, root in zip(*stack, strict=True):
                self.insert(members, self.mean[members], root)
        self.aligned = state["aligned"]

    def align(self, members: Array) -> None:
        """Make each row of `members` a block, in that order, unless a block reaches outside one."""
        new = BlockGaussian(len(self.mean))
        for wanted in members:
            if self.joint_size(wanted) > len(wanted):
                return
            self._merge(wanted)
            block, root = self._remove(wanted[0])
            self.insert(block, self.mean[block], root)
            new.insert(wanted, self.mean[wanted], root[self._place[wanted]])
        if len(self._stacks) == 1 and self.block_sizes == new.block_sizes:
            vars(self).update(vars(new), aligned=True)

    def roots(self, size: int) -> Array:
        stack = self._stacks[size]
        return stack.roots[: stack.count]

    def block(self, size: int, slot: int) -> tuple[Array, Array]:
        """Return a block's members and root."""
        stack = self._stacks[size]
        return stack.members[slot], stack.roots[slot]

    @property
    def block_sizes(self) -> list[int]:
        return [size for size, stack in self._stacks.items() for _ in range(stack.count)]

    @property
    def largest(self) -> int:
        return max(self._stacks, default=1)

    def insert(self, members: Array, mean: Array | float, root: Array) -> None:
        """Add a block of coordinates that belong to none."""
        self.aligned = False
        if members.size not in self._stacks:
            self._stacks[members.size] = _Stack(members.size)
        self._slot[members] = self._stacks[members.size].push(members, root)
        self._size[members], self._place[members] = members.size, np.arange(members.size)
        self.mean[members] = mean

    def joint_size(self, linked: Array) -> int:
        """Return the size of the block that would hold all these coordinates."""
        blocks = set(zip(self._size[linked].tolist(), self._slot[linked].tolist(), strict=True))
        return sum(size for size, _ in blocks) + int(np.count_nonzero(self._size[linked] == 0))

    def sd(self, slopes: Array) -> float:
        """Return the sd of slopes · z."""
        linked = slopes.nonzero()[0]
        sizes = self._size[linked]
        parts = [slopes[linked[sizes == 0]]]
        for size, slot in set(zip(sizes.tolist(), self._slot[linked].tolist(), strict=True)):
            if size:
                stack = self._stacks[size]
                parts.append(slopes[stack.members[slot]] @ stack.roots[slot])
        return sqrt(sum(part @ part for part in parts))

    def some_deviations(self, coordinates: Array, rng: np.random.Generator, *draws: int) -> Array:
        """Draw only these coordinates of z minus its mean."""
        z = rng.standard_normal((len(coordinates), *draws))
        sizes, slots = self._size[coordinates], self._slot[coordinates]
        for size, slot in dict.fromkeys(zip(sizes.tolist(), slots.tolist(), strict=True)):
            if size:
                held = (sizes == size) & (slots == slot)
                rows = self._stacks[size].roots[slot][self._place[coordinates[held]]]
                z[held] = rows @ rng.standard_normal((size, *draws))
        return z

    def multiply(self, located: Located, precision: float, shift: float) -> tuple[float, float]:
        """Multiply by exp(shift·η − precision·η²/2), where η = slopes · z.

        Return the mean and variance that η had before it.
        """
        members, root, local = located
        if not len(members):
            return 0.0, 0.0
        projected, means = local.dot(root), self.mean[members]
        mean, variance, gain = ddot(local, means), ddot(projected, projected), root.dot(projected)
        step, shrinkage = potter(variance, precision, shift - precision * mean)
        self.mean[members] = daxpy(gain, means, len(means), step)
        _add_outer(root, -shrinkage, gain, projected)
        return mean, variance

    def condition(self, located: Located, value: float, noise: float) -> tuple[float, float]:
        """Observe slopes · z with variance `noise`. Return the forecast's error and variance."""
        mean, variance = self.multiply(located, 1 / noise, value / noise)
        return value - mean, variance + noise

    def locate(self, linked: Array, slopes: Array) -> Located:
        """Find or make the block that holds the nonzero slopes, which are at `linked`."""
        if not linked.size:
            return linked, np.empty((0, 0)), np.empty(0)
        size, slot = self._size.item(linked[0]), self._slot.item(linked[0])
        if size:
            stack = self._stacks[size]
            local = slopes[stack.members[slot]]
            if np.count_nonzero(local) == linked.size:
                return stack.members[slot], stack.roots[slot], local
        self._merge(linked)
        return self.locate(linked, slopes)

    def _merge(self, linked: Array) -> None:
        require_room(self.joint_size(linked))
        members = [linked[self._size[linked] == 0]]
        roots = []
        for coordinate in linked[self._size[linked] > 0]:
            if self._size[coordinate]:
                block, root = self._remove(coordinate)
                members.append(block)
                roots.append(root)
        joined = np.concatenate(members)
        joint, start = np.eye(joined.size), members[0].size
        for root in roots:
            joint[start : start + len(root), start : start + len(root)] = root
            start += len(root)
        self.insert(joined, self.mean[joined], joint)

    def _remove(self, coordinate: int) -> tuple[Array, Array]:
        size, slot = self._size.item(coordinate), self._slot.item(coordinate)
        stack = self._stacks[size]
        members, root = stack.members[slot].copy(), stack.roots[slot].copy()
        stack.count -= 1
        stack.members[slot], stack.roots[slot] = (
            stack.members[stack.count],
            stack.roots[stack.count],
        )
        self._slot[stack.members[slot]] = slot
        self._size[members] = 0
        if not stack.count:
            del self._stacks[size]
        return members, root

    def deviations(self, size: int, rng: np.random.Generator) -> Array:
        """Draw z minus its mean, by coordinate and draw."""
        return self.coloured(rng.standard_normal((self.mean.size, size)))

    def coloured(self, noise: Array) -> Array:
        """Turn standard normal noise, by coordinate and draw, into z minus its mean, in place."""
        for stack in self._stacks.values():
            members = stack.members[: stack.count]
            noise[members] = stack.roots[: stack.count] @ noise[members]
        return noise

    def whitened(self, deviations: Array) -> Array:
        """Invert `coloured`, in place."""
        for stack in self._stacks.values():
            members = stack.members[: stack.count]
            deviations[members] = np.linalg.solve(stack.roots[: stack.count], deviations[members])
        return deviations

    def sds(self) -> Array:
        sds = np.ones(len(self.mean))
        for size, stack in self._stacks.items():
            sds[stack.members[: stack.count]] = np.linalg.norm(self.roots(size), axis=2)
        return sds

    def labels(self) -> Array:
        """Give each coordinate the number of its block, or -1 if no row has read it."""
        labels, first = np.full(len(self.mean), -1), 0
        for stack in self._stacks.values():
            labels[stack.members[: stack.count]] = first + np.arange(stack.count)[:, None]
            first += stack.count
        return labels


def draw_predictors(
    table: ArmTable,
    z: BlockGaussian,
    contexts: Any,
    n: int | None,
    spread: Any,
    rng: np.random.Generator,
) -> Array:
    """Draw the predictors of arms that each have a block, with one random number for each.

    With `n`, the result runs over context and arm, and `spread` may have a value for each context.
    """
    if n is not None:
        return _draw_many(table, z, table.matrix(contexts, n), np.broadcast_to(spread, n), rng)
    x = table.vector(contexts)
    count, width = table.members.shape
    local = table.slopes.reshape(-1, len(x)).dot(x).reshape(-1, width)
    projected = np.matmul(local[:, None], z.roots(width))[:, 0]
    drawn = np.sqrt(np.vecdot(projected, projected))
    drawn *= rng.standard_normal(count) if spread == 1 else rng.normal(0, spread, count)
    drawn += np.vecdot(local, z.mean[table.members])
    return drawn if table.offsets is None else drawn + table.offsets.dot(x)


def _draw_many(
    table: ArmTable, z: BlockGaussian, xs: Array, spreads: Array, rng: np.random.Generator
) -> Array:
    """Return an array of context by arm."""
    count, width = table.members.shape
    means = np.einsum("kwx,kw->kx", table.slopes, z.mean[table.members])
    means = means if table.offsets is None else means + table.offsets
    factors = (z.roots(width).swapaxes(1, 2) @ table.slopes).reshape(count * width, -1).T
    drawn, step = rng.standard_normal((len(xs), count)), max(1, _CACHE_SIZED // (count * width))
    for start in range(0, len(xs), step):
        part = slice(start, start + step)
        projected = (xs[part] @ factors).reshape(-1, count, width)
        sds = np.sqrt(np.einsum("nkw,nkw->nk", projected, projected))
        drawn[part] = drawn[part] * sds * spreads[part, None] + xs[part] @ means.T
    return drawn
