"""What the loop asks of an engine. `engine.py` has the smaller protocol for a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Columns, Row, Theta

if TYPE_CHECKING:
    from bayesbandits.model.program import Program

# Puts the result of some work in place. It is quick, and cannot fail.
type Install = Callable[[], None]

CHAINS = 4
SUMMARY_DRAWS = 4000
# Looking at a posterior that is cheap to draw from uses as many draws as fit in this many numbers.
_LOOK_BUDGET = 4_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 2000, 100_000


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


class BaseEngine(Stateful, ABC):
    """Holds a posterior. A constructor raises `Unsuitable` for a model that it cannot serve.

    `fit` and `prepare` change nothing, so another thread may draw while they run, and a row that
    they refuse leaves no trace.
    """

    name: str
    # Set by an engine that does not aim at the posterior. Whatever rests on it repeats these words.
    caveat: ClassVar[str] = ""
    # Whether it has `discount`, and takes negative weights, which remove rows.
    reversible: ClassVar[bool] = False
    # Whether it has `discount` alone.
    fades: ClassVar[bool] = False
    # Whether a look may run while another thread draws.
    looks_apart: ClassVar[bool] = True
    _rng: np.random.Generator

    @abstractmethod
    def fit(self, batches: Sequence[Batch]) -> Self:
        """Return a new engine that has also learned these weighted rows."""

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Return a step that learns one row in place, or None if the row needs a `fit`."""
        return None

    def prepare_aged(self, outcomes: Sequence[str], row: Row, weight: float) -> Install | None:
        """`prepare` for a row that has a positive weight other than 1."""
        return None

    def for_discount(self) -> "BaseEngine":
        """Return the form of this new engine that best serves a `Discount`."""
        return self

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        raise NotImplementedError

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = rng

    @abstractmethod
    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        """Return the rows' expected rewards under one draw, shrunk toward the mean by `scale`."""

    def draw_in_context(self, context: Row, scale: float) -> Array | None:
        """`draw_rewards` for the model's own arms, if the engine has a shorter way."""
        return None

    def draw_in_contexts(self, contexts: Columns, n: int, scale: float) -> Array | None:
        """Likewise, by context and arm, with a separate draw for each context."""
        return None

    @abstractmethod
    def reward_ensemble(
        self,
        columns: Columns,
        n: int,
        rng: np.random.Generator,
        scale: float = 1.0,
        size: int | None = None,
    ) -> tuple[Array, Array]:
        """Return rewards, by draw and row, and weights that stand for the law of `draw_rewards`."""

    @abstractmethod
    def reward_posterior(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Like `reward_ensemble`, but as accurate and as current as the engine can make it."""

    @abstractmethod
    def export(
        self, draws: int, columns: Columns | None, n: int, rng: np.random.Generator
    ) -> Export:
        """Sample `CHAINS` independent chains of this length."""

    def reward_sample(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, kept: dict[str, Any]
    ) -> tuple[Array, Array]:
        """A small `reward_ensemble`, for every round. `kept` lets one call reuse another's work."""
        return self.reward_ensemble(columns, n, rng)

    def independent_rewards(self, columns: Columns, n: int) -> Any:
        """Return the rows' rewards as one frozen SciPy distribution, or None if they are not."""
        return None

    def reward_moments(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return each row's posterior mean and sd."""
        rewards, weights = self.reward_sample(columns, n, _FEWEST_DRAWS, rng, {})
        means = np.average(rewards, 0, weights)
        return means, np.sqrt(np.average((rewards - means) ** 2, 0, weights))

    def reward_quantiles(
        self, columns: Columns, n: int, level: float, rng: np.random.Generator
    ) -> Array:
        rewards, weights = self.reward_sample(columns, n, _FEWEST_DRAWS, rng, {})
        return np.quantile(rewards, level, 0, weights=weights, method="inverted_cdf")

    def __repr__(self) -> str:
        return f"<{self.name} engine>"


def shrunk(rewards: Array, weights: Array, scale: float) -> tuple[Array, Array]:
    if scale != 1:
        mean = weights @ rewards / weights.sum()
        rewards = mean + scale * (rewards - mean)
    return rewards, weights


class ModelEngine(BaseEngine):
    """An engine over the parameters of a PyMC model."""

    exact: ClassVar[bool] = True

    def __init__(self, program: "Program", rng: np.random.Generator) -> None:
        self._program = program
        self._rng = rng

    @abstractmethod
    def draw(self) -> Theta:
        """Return one θ, for a decision."""

    @abstractmethod
    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        """Return independent chains, one after the other."""

    def sample_with_stats(
        self, chains: int, draws: int, rng: np.random.Generator
    ) -> tuple[Theta, dict[str, Array]]:
        return self.sample(chains, draws, rng), {}

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        """Yield weighted values of θ that stand for the law of `draw`."""
        for count in self._chunks(size):
            yield self.sample(1, count, rng), np.ones(count)

    def centre(self) -> Theta | None:
        """Return the mean of θ, if shrinking toward it is safe. Otherwise rewards are shrunk."""
        return None

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if scale == 1:
            return self._program.reward.one(self.draw(), columns, n)[0]
        if (centre := self.centre()) is not None:
            return self._program.reward.one(_toward(centre, self.draw(), scale), columns, n)[0]
        rewards, weights = self._rewards(self.ensemble(256, self._rng), columns, n)
        mean = weights @ rewards / weights.sum()
        return mean + scale * (self.draw_rewards(columns, n) - mean)

    def reward_ensemble(
        self,
        columns: Columns,
        n: int,
        rng: np.random.Generator,
        scale: float = 1.0,
        size: int | None = None,
    ) -> tuple[Array, Array]:
        affordable = _LOOK_BUDGET // max(n, self._program.theta_size)
        draws = self.ensemble(size or min(max(affordable, _FEWEST_DRAWS), _MOST_DRAWS), rng)
        if scale != 1 and (centre := self.centre()) is not None:
            return self._rewards(((_toward(centre, t, scale), w) for t, w in draws), columns, n)
        return shrunk(*self._rewards(draws, columns, n), scale)

    def reward_posterior(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if self.exact:
            return self.reward_ensemble(columns, n, rng)
        theta = self.sample(CHAINS, SUMMARY_DRAWS // CHAINS, rng)
        return self._program.rewards(theta, columns, n), np.ones(SUMMARY_DRAWS)

    def export(
        self, draws: int, columns: Columns | None, n: int, rng: np.random.Generator
    ) -> Export:
        theta, stats = self.sample_with_stats(CHAINS, draws, rng)
        return export_of(self._program, theta, columns, n, stats)

    def reward_sample(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, kept: dict[str, Any]
    ) -> tuple[Array, Array]:
        return self._rewards(self.ensemble(size, rng), columns, n)

    def weighted_draws(self, size: int, rng: np.random.Generator) -> tuple[Theta, Array]:
        """Return an `ensemble` in one piece, with weights that sum to 1."""
        size = min(size, max(100, 2**24 // self._program.theta_size))
        parts, pieces = zip(*self.ensemble(size, rng), strict=True)
        weights = np.concatenate(pieces)
        return list(map(np.concatenate, zip(*parts, strict=True))), weights / weights.sum()

    def chances_within(
        self, name: str, lower: float, upper: float, seed: Any, looking: bool = False
    ) -> Callable[[Columns, int], Array]:
        """Return a function from rows to the chance that a quantity lies within limits at each.

        The same seed gives the same draws, so that an arm near a limit does not come and go.
        `looking` asks for the posterior itself, where decisions draw from something cheaper.
        """
        rng = np.random.default_rng(seed)
        if self.caveat or (looking and not self.exact):
            theta = self.sample(CHAINS, SUMMARY_DRAWS // CHAINS, rng)
            weights = np.full(SUMMARY_DRAWS, 1 / SUMMARY_DRAWS)
        else:
            theta, weights = self.weighted_draws(SUMMARY_DRAWS, rng)

        def chances(columns: Columns, n: int) -> Array:
            values = self._program.rewards(theta, columns, n, name)
            return weights @ ((values >= lower) & (values <= upper))

        return chances

    def _chunks(self, size: int) -> Iterator[int]:
        step = max(1, 2**22 // self._program.theta_size)
        return (min(step, size - start) for start in range(0, size, step))

    def _rewards(
        self, draws: Iterable[tuple[Theta, Array]], columns: Columns, n: int
    ) -> tuple[Array, Array]:
        parts = [(self._program.rewards(theta, columns, n), weights) for theta, weights in draws]
        if len(parts) == 1:  # a copy could be hundreds of megabytes
            return parts[0]
        rewards, weights = map(np.concatenate, zip(*parts, strict=True))
        return rewards, weights


def _toward(centre: Theta, theta: Theta, scale: float) -> Theta:
    return [mean + scale * (values - mean) for mean, values in zip(centre, theta, strict=True)]


def export_of(
    program: "Program", theta: Theta, columns: Columns | None, n: int, stats: dict[str, Array]
) -> Export:
    graph = program.graph
    variables = {p.name: values for p, values in zip(graph.parameters, theta, strict=True)}
    return Export(
        None if columns is None else program.rewards(theta, columns, n),
        variables | program.deterministics(theta),
        graph.dims,
        graph.coords,
        graph.names - {graph.reward_name},
        stats=stats,
    )
