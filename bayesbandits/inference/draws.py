"""Weighted draws from a posterior, and the quantities that they imply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.types import Array, Columns, Theta

if TYPE_CHECKING:
    from bayesbandits.model.program import Program

CHAINS = 4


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
    """The same draws can be asked about any number of rows."""

    weights: Array  # they sum to 1
    # Whether these are all the particles that the engine holds, so that it has no more to give.
    is_whole = False

    @abstractmethod
    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        """Return the reward, or a named quantity, by draw and row. `scale` shrinks the draws."""

    @abstractmethod
    def export(self, columns: Columns | None, n: int) -> Export:
        """Label the draws, with the rewards of some rows if those are given."""

    def _shrunk(self, values: Array, scale: float) -> Array:
        if scale == 1:
            return values
        mean = np.tensordot(self.weights, values, 1)
        return mean + scale * (values - mean)


class ThetaDraws(Draws):
    """Draws of a PyMC model's parameters. With `weights`, they are an engine's particles."""

    def __init__(
        self,
        program: "Program",
        theta: Theta,
        weights: Array | None = None,
        centre: Callable[[], Theta | None] = lambda: None,
    ) -> None:
        self.program, self.theta, self._centre = program, theta, centre
        self.is_whole = weights is not None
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

    def export(self, columns: Columns | None, n: int) -> Export:
        graph = self.program.graph
        variables = {p.name: own for p, own in zip(graph.parameters, self.theta, strict=True)}
        return Export(
            None if columns is None else self.values(columns, n),
            variables | self.program.deterministics(self.theta),
            graph.dims,
            graph.coords,
            graph.names - {graph.reward_name},
            self.attrs,
            self.stats,
        )


def toward(centre: Theta, theta: Theta, scale: float) -> Theta:
    return [mean + scale * (values - mean) for mean, values in zip(centre, theta, strict=True)]
