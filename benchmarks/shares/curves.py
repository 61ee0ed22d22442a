"""Curves over a dose, a price or a spend. A cost puts the best arm inside the range."""

import numpy as np
import pymc as pm
from scipy.special import expit

from benchmarks.shares.priors import length_prior
from benchmarks.shares.structure import Columns, Rows, Structure


class Curve(Structure):
    reward = "net"
    lowest = 0.1

    def doses(self) -> np.ndarray:
        return np.linspace(self.lowest, 1, self.n_arms)

    def arms(self) -> Columns:
        return {"dose": self.doses()}

    def density_data(self, rows: Rows, centring: float) -> Columns:
        return {"dose": self.doses()[rows.arms], "weight_prior": self.priors.weight.as_data()}


class Emax(Curve):
    density = "emax"
    lowest = 0.0

    def _cost(self) -> float:
        """Return the typical curve's slope at a dose of about 0.4."""
        ends = self.family.mean(self.family.intercept + np.array([0.45, 0.63]))
        return float(ends[1] - ends[0]) / 0.3

    def build(self) -> None:
        dose, weight = pm.Data("dose", [0.0]), self.priors.weight
        effect = weight.real("height") * dose / (dose + length_prior("half"))
        predictor = weight.real("base") + effect
        self.family.observe_linked(predictor, self.priors)
        pm.Deterministic("net", self.family.mean(predictor, pm.math) - self._cost() * dose)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        return np.array([self.family.intercept, rng.uniform(0.9, 1.2), rng.uniform(0.25, 0.45)])

    def means(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        base, height, half = weights.T[..., None]
        return self.family.mean(base + height * self.doses() / (self.doses() + half))

    def scores(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self.means(weights, context) - self._cost() * self.doses()


class Demand(Curve):
    """Logistic demand: a chance of a sale, or that share of a market of known size."""

    density = "demand"

    def _market(self) -> float:
        return 1.0 if self.family.link == "logit" else 4.0

    def build(self) -> None:
        price, slope = pm.Data("dose", [0.0]), self.priors.spread.positive("slope")
        share = pm.math.sigmoid(self.priors.weight.real("base") - slope * price)
        sold = share if self.family.link == "logit" else self._market() * share
        self.family.observe(sold, self.priors)
        pm.Deterministic("net", price * sold)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        return np.array([rng.uniform(0.3, 1.0), rng.uniform(2.2, 3.2)])

    def means(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        base, slope = weights.T[..., None]
        return self._market() * expit(base - slope * self.doses())

    def scores(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self.doses() * self.means(weights, context)

    def density_data(self, rows: Rows, centring: float) -> Columns:
        return super().density_data(rows, centring) | {"market": np.array(self._market())}


class Saturation(Curve):
    density = "saturation"
    cost = 1.0

    def build(self) -> None:
        spend, top = pm.Data("dose", [1.0]), self.priors.spread.positive("top")
        mean = top * (1 - pm.math.exp(-spend / length_prior("length")))
        self.family.observe(mean, self.priors)
        pm.Deterministic("net", mean - self.cost * spend)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        return np.array([rng.uniform(1.3, 1.8), rng.uniform(0.25, 0.45)])

    def means(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        top, length = weights.T[..., None]
        return top * -np.expm1(-self.doses() / length)

    def scores(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self.means(weights, context) - self.cost * self.doses()
