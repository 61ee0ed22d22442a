"""Weighted draws from a posterior, and the quantities that they imply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError
from bayesbandits.inference.weights import systematic

if TYPE_CHECKING:
    from bayesbandits.inference.base import Drawn
    from bayesbandits.model.program import Program

CHAINS = 4

# One draw. Given the names of some quantities, it returns them as a function of rows.
type Draw = Callable[[tuple[str | None, ...]], "Drawn"]


@dataclass
class Export:
    """Draws, one chain after another, and what ArviZ needs to label them."""

    rewards: Array | None
    variables: dict[str, Array] = field(default_factory=dict)
    dims: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    coords: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    reserved: frozenset[str] = frozenset()  # names that the model uses for something else
    attrs: dict[str, Any] = field(default_factory=dict)
    stats: dict[str, Array] = field(default_factory=dict)  # by draw


class Draws(ABC):
    """Posterior draws, which can be evaluated at any number of rows."""

    weights: Array  # they sum to 1
    # Whether these are all the particles that the engine holds, so that it has no more to give.
    is_whole = False

    @abstractmethod
    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        """Return the reward, or a named quantity, with shape (draws, rows).

        `scale` multiplies each draw's distance from the mean.
        """

    @abstractmethod
    def export(self, columns: Columns | None, n: int) -> Export:
        """Return the draws labelled for ArviZ, with the rewards at `columns` if those are given."""

    def _shrunk(self, values: Array, scale: float) -> Array:
        if scale == 1:
            return values
        mean = np.tensordot(self.weights, values, 1)
        return mean + scale * (values - mean)


class RewardDraws(Draws):
    """Draws of the rewards of some fixed rows. They cannot give any other quantity."""

    def __init__(self, rewards: Array) -> None:
        self._rewards, self.weights = rewards, np.full(len(rewards), 1 / len(rewards))

    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        assert name is None
        return self._shrunk(self._rewards, scale)

    def export(self, columns: Columns | None, n: int) -> Export:
        return Export(None if columns is None else self._rewards)


class ThetaDraws(Draws):
    """Draws of a PyMC model's parameters. With `weights`, they are an engine's particles."""

    # Why there is no `theta`, where the draws are of rewards and outcomes alone.
    lacks_theta = ""

    def __init__(
        self,
        program: "Program",
        theta: Theta,
        weights: Array | None = None,
        centre: Callable[[], Theta | None] = lambda: None,
    ) -> None:
        self.program, self.theta, self._centre = program, theta, centre
        self.is_whole = weights is not None
        # The same draws in the units for which the model's priors are written.
        self.in_prior_units = theta
        weights = np.ones(len(theta[0])) if weights is None else weights
        self.weights = weights / weights.sum()
        self.attrs: dict[str, Any] = {}
        self.stats: dict[str, Array] = {}

    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        centre = None if scale == 1 else self._centre()
        if centre is not None:
            return self.program.rewards(toward(centre, self.theta, scale), columns, n, name)
        return self._shrunk(self.program.rewards(self.theta, columns, n, name), scale)

    def __iter__(self) -> Iterator[Draw]:
        return (partial(self._at, list(one)) for one in zip(*self.theta, strict=True))

    def _at(self, theta: Theta, names: tuple[str | None, ...]) -> "Drawn":
        return partial(self.program.quantities(names).one, theta)

    def replicate(self, batch: Batch, rng: np.random.Generator) -> Array:
        """Simulate the outcomes under each draw. This fails if the likelihood has only a logp."""
        from bayesbandits.model.for_policies import outcome_samplers  # imports PyMC

        sampler = self.program.derive(outcome_samplers)[batch.outcome]
        draws = zip(*self.theta, strict=True)
        return np.array([sampler.one(one, batch.columns, len(batch), rng)[0] for one in draws])

    def take(self, picks: Array) -> "ThetaDraws":
        """Return some of the draws, with equal weights."""
        return ThetaDraws(self.program, [values[picks] for values in self.theta])

    def resampled(self, size: int, rng: np.random.Generator) -> "ThetaDraws":
        """Return equally weighted draws, in a random order."""
        return self.take(rng.permutation(systematic(self.weights[None], size, rng)))

    def log_likelihood(self, outcome: str, columns: Columns, n: int) -> Array:
        """Return an outcome's logp, with shape (draws, rows)."""
        return self.program.likelihoods[outcome].by_row(self.theta, columns, n)

    def parameters(self, outcome: str, columns: Columns, n: int) -> list[Array]:
        """Return the parameters of an outcome's distribution, with draws and rows as first axes."""
        return self.program.likelihoods[outcome].params.batch(self.theta, columns, n)

    def named(self, names: Sequence[str], where: str = "about") -> dict[str, Array]:
        """Return some free variables or Deterministics, each with shape (draws, elements)."""
        variables, graph = self._variables(), self.program.graph
        lacking = {*(p.name for p in graph.parameters), *graph.deterministics} - variables.keys()
        if lacking.intersection(names):
            raise ModelError(f"{where} names a network's weights, but {self.lacks_theta}.")
        return self.program.named(variables, names, where)

    def _variables(self) -> dict[str, Array]:
        return self.program.variables(self.theta)

    def export(self, columns: Columns | None, n: int) -> Export:
        graph = self.program.graph
        return Export(
            None if columns is None else self.values(columns, n),
            self._variables(),
            graph.dims,
            graph.coords,
            graph.names - {graph.reward_name},
            self.attrs,
            self.stats,
        )


def toward(centre: Theta, theta: Theta, scale: float) -> Theta:
    return [mean + scale * (values - mean) for mean, values in zip(centre, theta, strict=True)]
