"""Structures whose predictor is linear in weights: hierarchies, crossed effects, GPs and GLMs."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from benchmarks.shares.priors import Prior, length_prior
from benchmarks.shares.structure import Columns, Rows, Structure


def _index(name: str) -> TensorVariable:
    return pm.Data(name, np.array([0]))


@dataclass
class Linear(Structure):
    centred: bool = False

    @abstractmethod
    def design(self, context: np.ndarray) -> np.ndarray:
        """Return the matrix that takes weights to each arm's predictor."""

    @abstractmethod
    def blocks(self) -> np.ndarray:
        """Return 0 for each weight with a fixed prior, or else 1 or 2 for its spread."""

    def frequencies(self) -> np.ndarray:
        return np.zeros(len(self.blocks()))

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        weights = rng.normal(0, error, len(self.blocks()))
        weights[0] = self.family.intercept
        return weights

    def means(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self.family.mean(self.design(context) @ weights)

    def scores(self, weights: np.ndarray, context: np.ndarray) -> np.ndarray:
        # Every link rises, and predictors do not tie where chances round to one.
        design = self.design(context)
        return weights[:, : design.shape[1]] @ design.T

    def density_data(self, rows: Rows, centring: float) -> Columns:
        pairs = zip(rows.arms, rows.contexts, strict=True)
        design = np.array([self.design(context)[arm] for arm, context in pairs])
        priors = [Prior("normal", 1) if block else self.priors.weight for block in self.blocks()]
        weight_priors = np.array([prior.as_data() for prior in priors]).T
        curvature, pull = self._expand(design, rows.outcomes, np.minimum(weight_priors[0], 3))
        return {
            "design": design,
            "blocks": self.blocks(),
            "frequencies": self.frequencies(),
            "weight_priors": weight_priors,
            "curvature": centring * curvature,
            "pull": centring * pull,
        }

    def _expand(
        self, design: np.ndarray, outcomes: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Approximate the likelihood by a Gaussian, with penalised Fisher scoring."""
        family, predictor = self.family, np.full(len(design), self.family.intercept)
        for _ in range(12):
            mean = family.mean(predictor)
            variance = family.variance(mean)
            slope = mean if family.link == "log" else variance
            information = family.trials * slope**2 / variance
            working = predictor + (outcomes / family.trials - mean) / slope
            curvature, pull = (design.T * information) @ design, (design.T * information) @ working
            fitted = design @ np.linalg.solve(curvature + np.diag(scales**-2), pull)
            predictor += np.clip(fitted - predictor, -1, 1)
        return curvature, pull

    def _pooled(self, name: str, mean: TensorVariable | float, size: int) -> TensorVariable:
        spread = self.priors.spread.positive(f"{name}_spread")
        if self.centred:
            return pm.Normal(name, mean, spread, shape=size)
        return mean + spread * pm.Normal(name, shape=size)


class Hierarchy(Linear):
    """An intercept for each group."""

    def build(self) -> None:
        levels = self._pooled("levels", self.priors.weight.real("mean"), self.n_arms)
        self.family.observe_linked(levels[_index("group")], self.priors)

    def design(self, context: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(self.n_arms), np.eye(self.n_arms)]

    def blocks(self) -> np.ndarray:
        return np.repeat([0, 1], [1, self.n_arms])


class Slopes(Linear):
    """An intercept and a slope for each group."""

    context_names = ("x",)

    def build(self) -> None:
        levels = self._pooled("levels", self.priors.weight.real("mean"), self.n_arms)
        slopes = self._pooled("slopes", self.priors.weight.real("slope"), self.n_arms)
        group, x = _index("group"), pm.Data("x", [0.0])
        self.family.observe_linked(levels[group] + slopes[group] * x, self.priors)

    def design(self, context: np.ndarray) -> np.ndarray:
        levels = np.c_[np.ones(self.n_arms), np.eye(self.n_arms)]
        return np.c_[levels, context[0] * levels]

    def blocks(self) -> np.ndarray:
        return np.repeat([0, 1, 0, 2], [1, self.n_arms, 1, self.n_arms])


class Crossed(Linear):
    """Each arm pairs a headline with one of four images, and their effects add."""

    def arms(self) -> Columns:
        headline, image = np.divmod(np.arange(self.n_arms), 4)
        return {"headline": headline, "image": image}

    def groups(self) -> np.ndarray:
        return self.arms()["headline"]

    def build(self) -> None:
        headlines = self._pooled("headlines", 0, self.n_arms // 4)[_index("headline")]
        images = self._pooled("images", 0, 4)[_index("image")]
        mean = self.priors.weight.real("mean")
        self.family.observe_linked(mean + headlines + images, self.priors)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        # A level has about four times as many rows as an arm.
        return super().true_weights(error / 2, rng)

    def design(self, context: np.ndarray) -> np.ndarray:
        headline, image = self.arms().values()
        return np.c_[np.ones(self.n_arms), np.eye(self.n_arms // 4)[headline], np.eye(4)[image]]

    def blocks(self) -> np.ndarray:
        return np.repeat([0, 1, 2], [1, self.n_arms // 4, 4])


class Process(Hierarchy):
    """A Gaussian process over the arms, which lie on a line."""

    density = "kernel"

    def places(self) -> np.ndarray:
        return np.linspace(-1, 1, self.n_arms)

    def _kernel(self) -> pm.gp.cov.Covariance:
        amplitude = self.priors.spread.positive("amplitude")
        return amplitude**2 * pm.gp.cov.Matern52(1, length_prior("length"))

    def build(self) -> None:
        curve = pm.gp.Latent(cov_func=self._kernel()).prior("curve", X=self.places()[:, None])
        mean = self.priors.weight.real("mean")
        self.family.observe_linked(mean + curve[_index("group")], self.priors)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        wave = error * np.sin(rng.uniform(2, 5) * self.places() + rng.uniform(0, 2 * np.pi))
        return np.r_[self.family.intercept, wave]

    def density_data(self, rows: Rows, centring: float) -> Columns:
        distances = abs(self.places()[:, None] - self.places())
        return super().density_data(rows, centring) | {"distances": distances}


class HSGP(Process):
    """The Hilbert space approximation, with an arm's place as the input."""

    density = "diagonal"
    basis_size, boundary = 15, 2.5

    def arms(self) -> Columns:
        return {"place": self.places()}

    def build(self) -> None:
        process = pm.gp.HSGP(m=[self.basis_size], L=[self.boundary], cov_func=self._kernel())
        curve = process.prior("curve", X=pm.Data("place", self.places())[:, None])
        self.family.observe_linked(self.priors.weight.real("mean") + curve, self.priors)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        wave = rng.normal(0, error, self.basis_size) * (self.frequencies()[1:] < 5)
        return np.r_[self.family.intercept, wave]

    def frequencies(self) -> np.ndarray:
        return np.arange(self.basis_size + 1) * np.pi / (2 * self.boundary)

    def design(self, context: np.ndarray) -> np.ndarray:
        angles = np.outer(self.places() + self.boundary, self.frequencies()[1:])
        return np.c_[np.ones(self.n_arms), np.sin(angles) / np.sqrt(self.boundary)]

    def blocks(self) -> np.ndarray:
        return np.repeat([0, 1], [1, self.basis_size])


class Regressions(Linear):
    """A GLM with fixed priors, in which each arm has its own intercept and two slopes."""

    context_names = ("x", "z")

    def build(self) -> None:
        own = self.priors.weight.real("weights", shape=(self.n_arms, 3))[_index("group")]
        predictor = own[:, 0] + own[:, 1] * pm.Data("x", [0.0]) + own[:, 2] * pm.Data("z", [0.0])
        self.family.observe_linked(predictor, self.priors)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        return rng.normal([self.family.intercept, 0, 0], error / 2, (self.n_arms, 3)).ravel()

    def design(self, context: np.ndarray) -> np.ndarray:
        return np.kron(np.eye(self.n_arms), np.r_[1, context])

    def blocks(self) -> np.ndarray:
        return np.zeros(3 * self.n_arms, int)


class Features(Linear):
    """A GLM with fixed priors, in which the arms share the weights of their features."""

    width = 22

    def arms(self) -> Columns:
        features = np.random.default_rng(0).normal(0, 0.3, (self.n_arms, self.width - 1))
        return {"features": np.c_[np.ones(self.n_arms), features]}

    def build(self) -> None:
        weights = self.priors.weight.real("weights", shape=self.width)
        features = pm.Data("features", np.zeros((1, self.width)))
        self.family.observe_linked(features @ weights, self.priors)

    def true_weights(self, error: float, rng: np.random.Generator) -> np.ndarray:
        return super().true_weights(error / 2, rng)

    def design(self, context: np.ndarray) -> np.ndarray:
        return self.arms()["features"]

    def blocks(self) -> np.ndarray:
        return np.zeros(self.width, int)
