"""Sets of priors, from tight to heavy-tailed, as published models have them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

# Every length scale and half-effect dose is LogNormal. Their inputs span one or two units.
LOG_LENGTH_MEAN, LOG_LENGTH_SD = -0.7, 0.6
# The Gamma prior on a negative binomial's shape.
SHAPE_ALPHA, SHAPE_BETA = 2.0, 0.3


@dataclass(frozen=True)
class Prior:
    """A law that is symmetric about zero. A Uniform's scale is its bound."""

    law: Literal["normal", "student", "cauchy", "uniform"]
    scale: float

    def real(self, name: str, **options: Any) -> TensorVariable:
        match self.law:
            case "normal":
                return pm.Normal(name, 0, self.scale, **options)
            case "student":
                return pm.StudentT(name, nu=3, mu=0, sigma=self.scale, **options)
            case "cauchy":
                return pm.Cauchy(name, 0, self.scale, **options)
            case "uniform":
                return pm.Uniform(name, -self.scale, self.scale, **options)

    def positive(self, name: str) -> TensorVariable:
        match self.law:
            case "normal":
                return pm.HalfNormal(name, self.scale)
            case "student":
                return pm.HalfStudentT(name, nu=3, sigma=self.scale)
            case "cauchy":
                return pm.HalfCauchy(name, self.scale)
            case "uniform":
                return pm.Uniform(name, 0, self.scale)

    def as_data(self) -> np.ndarray:
        """Return the scale, the degrees of freedom, and whether the law is flat.

        A Normal is a Student-t with endless degrees of freedom, so one graph serves every law.
        """
        freedom = {"student": 3.0, "cauchy": 1.0}.get(self.law, 1e9)
        return np.array([self.scale, freedom, self.law == "uniform"])


@dataclass(frozen=True)
class Priors:
    """`weight` is for intercepts and slopes. `spread` is for all that is positive, noise too."""

    weight: Prior
    spread: Prior


PRIORS = {
    "tight": Priors(Prior("normal", 1), Prior("normal", 0.5)),
    "vague": Priors(Prior("normal", 10), Prior("normal", 10)),
    "student": Priors(Prior("student", 2.5), Prior("student", 2.5)),
    "cauchy": Priors(Prior("cauchy", 2.5), Prior("cauchy", 5)),
    "uniform": Priors(Prior("uniform", 100), Prior("uniform", 100)),
}


def length_prior(name: str) -> TensorVariable:
    return pm.LogNormal(name, LOG_LENGTH_MEAN, LOG_LENGTH_SD)
