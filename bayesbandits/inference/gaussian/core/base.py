"""The form in which a row is added to a Gaussian, and the interface of a single Gaussian."""

from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple, Protocol, Self

from scipy.linalg.blas import ddot

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError

# The most weights that rows may link. Their covariance takes 1.2 GB.
LARGEST_BLOCK = 12_000


class Slopes(NamedTuple):
    """A predictor's gradient in the weights: `values` at the indices `linked`, and 0 elsewhere."""

    linked: Array
    values: Array
    block: int | None = None  # the aligned block whose members are `linked`, if that is known

    @classmethod
    def of(cls, dense: Array) -> Self:
        linked = (dense != 0).nonzero()[0]
        return cls(linked, dense[linked])

    def squared_length(self) -> float:
        return ddot(self.values, self.values) if len(self.values) else 0.0


type Term = tuple[Slopes, float, float]  # a row's slopes, precision and shift


class Gaussian(Protocol):
    """A Gaussian over the weights, which starts as the prior.

    It may be built with blocks of weights that are independent, such as one block for each arm.
    `aligned` is true until a row reads two blocks and so joins them. `block_moments` may be called
    only while it is true.
    """

    aligned: bool

    @property
    def mean(self) -> Array: ...

    @property
    def misfit(self) -> float:
        """At the posterior mean m, the sum over rows of precision × error², plus m · m."""

    def copy(self) -> Self: ...

    def require_room(self, rows: Iterable[Slopes]) -> None:
        """Raise `ModelError` if these rows would join too many weights into one covariance."""

    def add_rows(self, terms: Iterable[Term]) -> None: ...

    def moments(self, slopes: Slopes) -> tuple[float, float]: ...

    def normals(self, noise: Array) -> Array: ...

    def block_moments(self, slopes: Array) -> tuple[Array, Array]:
        """Return the means and variances of predictors that each read one aligned block.

        `slopes` has shape (blocks, predictors, weights in a block), where the first axis may have
        length 1 to broadcast. Each result has shape (blocks, predictors).
        """


class CachesRoots(Stateful):
    """A Gaussian that factors its covariance only when it is drawn from, and caches `_roots`."""

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        vars(self).pop("_roots", None)

    def copy(self) -> Self:
        new = copy(self)
        new.restore({name: copy(part) for name, part in self.state().items()})
        return new


def require_room(size: int) -> None:
    if size > LARGEST_BLOCK:
        raise ModelError(
            f"the rows link {size:,} weights, and a covariance is kept for at most "
            f"{LARGEST_BLOCK:,}. Hash or project the features into fewer, or use an "
            "EstimatorModel with SGDRegressor or SGDClassifier, which keeps no covariance."
        )
