"""Outcomes. Each depends on a predictor through the family's usual link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from benchmarks.shares.priors import SHAPE_ALPHA, SHAPE_BETA, Priors

TRUE_NOISE, TRUE_SHAPE = 0.6, 3.0


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    intercept: float  # a typical true predictor
    row_error: float  # about the standard error of a predictor that has one row
    trials: int = 1

    def mean(self, predictor: Any, math: Any = np) -> Any:
        """Invert the link, with NumPy or `pm.math`. A Binomial's mean is for one trial."""
        if self.link == "identity":
            return predictor
        if self.link == "log":
            return math.exp(predictor)
        return 1 / (1 + math.exp(-predictor))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return one trial's variance, at a noise of one and a typical shape."""
        if self.link == "identity":
            return np.ones_like(mean)
        if self.link == "logit":
            return mean * (1 - mean)
        return mean if self.name == "poisson" else mean + mean**2 / TRUE_SHAPE

    def draw(self, mean: float, rng: np.random.Generator) -> float:
        if self.name == "normal":
            return rng.normal(mean, TRUE_NOISE)
        if self.name == "poisson":
            return rng.poisson(mean)
        if self.name == "negbin":
            return rng.negative_binomial(TRUE_SHAPE, TRUE_SHAPE / (TRUE_SHAPE + mean))
        return rng.binomial(self.trials, mean)

    def observe(self, mean: TensorVariable, priors: Priors) -> None:
        """Add the outcome `y` to the open model, with placeholders for its values."""
        zeros = np.zeros(mean.shape[0].eval(mode="FAST_COMPILE"), int)
        if self.name == "normal":
            pm.Normal("y", mean, priors.spread.positive("noise"), observed=zeros.astype(float))
        elif self.name == "bernoulli":
            pm.Bernoulli("y", mean, observed=zeros)
        elif self.name == "binomial":
            pm.Binomial("y", self.trials, mean, observed=zeros)
        elif self.name == "poisson":
            pm.Poisson("y", mean, observed=zeros)
        else:
            shape = pm.Gamma("shape", SHAPE_ALPHA, SHAPE_BETA)
            pm.NegativeBinomial("y", mu=mean, alpha=shape, observed=zeros)

    def observe_linked(self, predictor: TensorVariable, priors: Priors) -> None:
        if self.link == "logit":
            self.observe(pm.math.sigmoid(predictor), priors)
        else:
            self.observe(self.mean(predictor, pm.math), priors)

    @property
    def likelihood(self) -> str:
        """Name the truth's likelihood. A Bernoulli is a Binomial with one trial."""
        return "binomial" if self.link == "logit" else self.name


FAMILIES = {
    family.name: family
    for family in (
        Family("normal", "identity", intercept=1.0, row_error=0.6),
        Family("bernoulli", "logit", intercept=-0.6, row_error=2.0),
        Family("binomial", "logit", intercept=-1.8, row_error=0.65, trials=20),
        Family("poisson", "log", intercept=0.8, row_error=0.65),
        Family("negbin", "log", intercept=1.5, row_error=0.75),
    )
}
