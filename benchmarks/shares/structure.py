"""What the study needs of a model's structure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from benchmarks.shares.families import Family
from benchmarks.shares.priors import Priors

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Rows:
    """Each row's arm, by position, its context, and its outcome."""

    arms: np.ndarray
    contexts: np.ndarray
    outcomes: np.ndarray

    def where(self, keep: np.ndarray) -> "Rows":
        return Rows(self.arms[keep], self.contexts[keep], self.outcomes[keep])


@dataclass
class Structure(ABC):
    """One model, stated twice: in PyMC for the bandit, and in NumPy for the world and the truth."""

    n_arms: int
    family: Family
    priors: Priors

    density = "diagonal"  # the key in `DENSITIES`
    context_names = ()  # the continuous inputs that the arms do not set
    reward = None  # the Deterministic to maximise, if not the outcome's mean

    def arms(self) -> Columns:
        return {"group": np.arange(self.n_arms)}

    def groups(self) -> np.ndarray:
        """Return each arm's group. A group comes late, or lacks rows or successes, as a whole."""
        return np.arange(self.n_arms)

    @abstractmethod
    def build(self) -> None:
        """Fill the open PyMC model, as a user would write it."""

    @abstractmethod
    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        """Draw a world whose arms differ by about `error`, so that the best is in doubt."""

    @abstractmethod
    def means(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return each arm's mean outcome, for one vector of weights."""

    @abstractmethod
    def scores(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return values over draws and arms that rank the arms as their rewards do."""

    @abstractmethod
    def density_data(self, rows: Rows, centring: float) -> Columns:
        """Return the density's data. `centring` runs from 0, for none, to 1."""
