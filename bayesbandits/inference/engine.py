"""The public classes with which users write their own inference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import listing

if TYPE_CHECKING:
    from bayesbandits.model.program import Program


class Engine(ABC):
    """A way to compute the posterior. Subclass it, and write `fit` and `draw`.

    An engine keeps only its settings. What it learns is the value that `fit` returns, so that
    threads, interrupts and `save` need nothing more from it. Use no randomness but `rng`.

    Attributes
    ----------
    name : str
        Shown by `print(bandit)`. The default is the class's name.
    refit_every, refit_growth : int and float, default 1 and 0
        Refit once the outcomes since the last fit number at least `refit_every`, and
        at least `refit_growth` times those in that fit. In between, each row reweights the last
        fit's draws, and a refit comes sooner if their effective sample size falls too low.

    Examples
    --------
    >>> import numpy as np
    >>> import bayesbandits as bb
    >>> class Reweighting(bb.Engine):
    ...     def fit(self, density, last, rng):
    ...         theta = density.sample_prior(20_000, rng)
    ...         logs = density.log_likelihood(theta)
    ...         return theta, np.exp(logs - logs.max())
    ...     def draw(self, fitted, size, rng):
    ...         theta, weights = fitted
    ...         picks = rng.choice(len(weights), size, p=weights / weights.sum())
    ...         return {name: values[picks] for name, values in theta.items()}
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A"]), inference=Reweighting(), seed=0)
    >>> bandit.learn({"arm": ["A", "A"], "reward": [1, 1]})
    >>> bandit.summary()["mean"].between(0.73, 0.77).tolist()
    [True]
    """

    refit_every: int = 1
    refit_growth: float = 0.0

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    name: str

    @abstractmethod
    def fit(self, density: "Density", last: Any, rng: np.random.Generator) -> Any:
        """Fit the posterior, and return the fit as plain data, such as a dict of arrays.

        `last` is the previous fit, to start from, and must not be changed. It is None at first,
        when the density has no rows. Raise a `ValueError` to refuse the newest rows.
        """

    @abstractmethod
    def draw(self, fitted: Any, size: int, rng: np.random.Generator) -> Mapping[str, Array]:
        """Draw from a fit: each of the model's free variables by name, with `size` rows."""


class Density:
    """A model's posterior given the rows so far, as an `Engine` sees it.

    θ is a dict of the free variables on their natural scale. Points are the same values with their
    constraints removed, as one array. In both, the first axis runs over the draws.

    Attributes
    ----------
    rows : list
        For each outcome that has any: its name as `.outcome`, a dict `.columns` that holds it and
        the inputs that it reads, and `.weights`, which count repeats and forgetting. Rows may have
        been replaced by fewer that have the same likelihood.

    Examples
    --------
    See `Engine`.
    """

    def __init__(self, program: "Program", rows: Sequence[Batch]) -> None:
        self._program, self.rows = program, [copy(batch) for batch in rows]

    def sample_prior(self, size: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draw θ from the prior, Potentials included."""
        from bayesbandits.inference.particles.tempering import prior_points  # imports PyMC

        return self.from_points(prior_points(self._program, size, rng).T)[0]

    def log_likelihood(self, theta: Mapping[str, Array]) -> Array:
        """Return the weighted log likelihood of all the rows, for each draw."""
        values, likelihoods = self._listed(theta), self._program.likelihoods
        totals = (likelihoods[batch.outcome].total(values, batch) for batch in self.rows)
        return sum(totals, np.zeros(len(values[0])))

    def to_points(self, theta: Mapping[str, Array]) -> Array:
        """Return θ on PyMC's unconstrained scale, as an array with shape (draws, coordinates)."""
        return self._program.space.pack(self._listed(theta)).T

    def from_points(self, points: Array) -> tuple[dict[str, Array], Array]:
        """Return θ, and the points' log prior density with its Jacobian and Potentials."""
        with np.errstate(all="ignore"):
            theta, log_prior, potential = self._program.space.unpack(np.transpose(points))
        names = [parameter.name for parameter in self._program.graph.parameters]
        return dict(zip(names, theta, strict=True)), log_prior + potential

    def _listed(self, theta: Mapping[str, Array], size: int | None = None) -> Theta:
        parameters = self._program.graph.parameters
        if not isinstance(theta, Mapping) or any(p.name not in theta for p in parameters):
            raise ValueError(f"θ must be a dict with {listing(p.name for p in parameters)}")
        values = [np.asarray(theta[p.name], p.value.dtype) for p in parameters]
        for parameter, own in zip(parameters, values, strict=True):
            wanted = (size or len(np.atleast_1d(values[0])), *parameter.shape)
            if own.shape != wanted:
                raise ValueError(
                    f"{parameter.name!r} in θ has shape {own.shape}, not {wanted}. "
                    "Put the draws on the first axis, followed by the variable's own shape."
                )
        return values
