"""What the loop asks of an engine. `engine.py` has the smaller protocol for a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import warn
from bayesbandits.inference.draws import Draws, ThetaDraws, toward

if TYPE_CHECKING:
    from bayesbandits.model.program import Program

# A function that stores the result of some finished work. It is quick, and cannot fail.
type Install = Callable[[], None]
# Some quantities under one draw, as a function of rows and their number.
type Drawn = Callable[[Columns, int], list[Array]]

EXACT = "is exact for this model"
_DRAWS_FOR_A_MEAN = 256


class Marginals(Protocol):
    """The exact posterior of one quantity at each of some rows."""

    def moments(self) -> tuple[Array, Array]:
        """Return the means and the sds."""

    def quantile(self, level: float) -> Array: ...

    def cdf(self, value: float) -> Array: ...

    def independent(self) -> Any:
        """Return the rows' posterior as conjugate `Cells` if they are independent, or else None."""

    def rescaled(self, factor: float, offsets: Any) -> "Marginals":
        """Return the posterior of `factor` × quantity + `offsets`. The factor is positive."""


class BaseEngine(Stateful, ABC):
    """Holds one posterior, which both decisions and inspection read.

    A constructor raises `Unsuitable` for a model that it cannot learn. `fit` and `prepare` change
    nothing, so another thread may draw while they run, and a row that they refuse leaves no trace.
    """

    name: str
    why = ""  # why it was chosen
    # Why the posterior can be trusted, as a phrase that follows the engine's name. It may be empty.
    assurance = ""
    # Why the posterior may be wrong, if a check has failed.
    doubt = ""
    _rng: np.random.Generator

    @abstractmethod
    def fit(self, batches: Sequence[Batch]) -> Self:
        """Return a new engine that has also learned these weighted rows."""

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Return a step that learns one row in place, or None if the row needs a `fit`."""
        return None

    @abstractmethod
    def draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Return `size` weighted draws, though an engine that holds particles may give them all."""

    @abstractmethod
    def chains(self, length: int, rng: np.random.Generator) -> Draws:
        """Return `CHAINS` independent chains of equally weighted draws, one after the other."""

    @abstractmethod
    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        """Return the rows' expected rewards under one draw, shrunk toward the mean by `scale`."""

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        """Draw the expected reward of each of the model's arms, or return None with no shortcut.

        If `n` is None there is one context. Otherwise each of `n` contexts gets a separate draw,
        and the result has shape (contexts, arms). `scale` is as in `draw_rewards`.
        """
        return None

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> Draws:
        """Like `draws`, but the result need be right only for the rewards of these rows."""
        return self.draws(size, rng)

    def lasting_draws(self, size: int, rng: np.random.Generator) -> Draws | None:
        """Return draws that later decisions will reuse, or None if the engine keeps none."""
        return None

    def would_be_slow(self, batches: Sequence[Batch]) -> bool:
        """Tell whether NUTS would probably learn these rows much faster than `fit` would."""
        return False

    def marginals(self, columns: Columns, n: int, name: str | None = None) -> Marginals | None:
        """Return the exact posterior of the reward or a named quantity, if it has a closed form."""
        return None

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def __repr__(self) -> str:
        return f"<{self.name} engine>"


class ModelEngine(BaseEngine):
    """An engine over the parameters of a PyMC model."""

    def __init__(self, program: "Program", rng: np.random.Generator) -> None:
        self._program = program
        self._rng = rng

    @abstractmethod
    def draw(self) -> Theta:
        """Return one θ, for a decision."""

    @abstractmethod
    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws: ...

    @abstractmethod
    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws: ...

    def prior_theta(self, size: int, rng: np.random.Generator) -> Theta:
        from bayesbandits.inference.particles.tempering import prior_points  # imports PyMC

        return self._program.space.theta(prior_points(self._program, size, rng))

    def draw_quantities(self, names: tuple[str | None, ...]) -> Drawn:
        """Draw one θ, and return a function that evaluates the named quantities at given rows.

        The name None stands for the reward.
        """
        return partial(self._program.quantities(names).one, self.draw())

    def _centre(self) -> Theta | None:
        """Return the mean of θ, toward which draws are shrunk.

        None means that shrinking θ is unsafe, so the rewards are shrunk instead.
        """
        return None

    def _as_draws(self, theta: Theta) -> ThetaDraws:
        return ThetaDraws(self._program, theta, centre=self._centre)

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if scale == 1:
            return self._program.reward.one(self.draw(), columns, n)[0]
        centre = self._centre()
        if centre is not None:
            return self._program.reward.one(toward(centre, self.draw(), scale), columns, n)[0]
        draws = self.draws(_DRAWS_FOR_A_MEAN, self._rng)
        mean = draws.weights @ draws.values(columns, n)
        return mean + scale * (self.draw_rewards(columns, n) - mean)


class Fading(ABC):
    """An engine that supports a discount: it can lower its rows' weights with no refit."""

    @abstractmethod
    def discount(self, factor: float) -> None:
        """Multiply the weight of every row learned so far by `factor`."""

    def prepare_aged(self, outcomes: Sequence[str], row: Row, weight: float) -> Install | None:
        """Return a step that learns one row of positive `weight`, or None if it needs a `fit`."""
        return None


class Reversible(Fading):
    """An engine that also takes negative weights, which remove rows."""


def warn_of_doubt(engine: BaseEngine) -> None:
    if engine.doubt:
        warn(engine.doubt)
