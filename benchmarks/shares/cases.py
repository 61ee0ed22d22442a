"""The study's models. Everything about one, its world and its table too, follows from its name."""

import re
from functools import cached_property, partial
from zlib import crc32

import numpy as np
import pymc as pm

import bayesbandits as bb
from benchmarks.shares import curves, linear
from benchmarks.shares.families import FAMILIES
from benchmarks.shares.priors import PRIORS
from benchmarks.shares.structure import Rows

STRUCTURES = {
    "centred": partial(linear.Hierarchy, centred=True),
    "noncentred": linear.Hierarchy,
    "centredslopes": partial(linear.Slopes, centred=True),
    "slopes": linear.Slopes,
    "centredcrossed": partial(linear.Crossed, centred=True),
    "crossed": linear.Crossed,
    "gp": linear.Process,
    "hsgp": linear.HSGP,
    "glm": linear.Regressions,
    "features": linear.Features,
    "emax": curves.Emax,
    "demand": curves.Demand,
    "saturation": curves.Saturation,
}

NAMES = (
    "centred8-normal-cauchy",
    "centred12-normal-uniform-empty",
    "centred6-bernoulli-tight",
    "centred10-bernoulli-student-zeros",
    "centred8-binomial-vague",
    "centred20-binomial-cauchy-zeros",
    "centred12-poisson-vague-zeros",
    "centred10-negbin-student-empty",
    "noncentred8-normal-tight",
    "noncentred20-normal-vague-empty",
    "noncentred8-bernoulli-uniform",
    "noncentred12-bernoulli-cauchy-empty",
    "noncentred10-binomial-vague-zeros",
    "noncentred30-binomial-tight-empty",
    "noncentred16-poisson-cauchy",
    "noncentred10-poisson-uniform-zeros",
    "noncentred8-negbin-vague",
    "noncentred12-negbin-tight-zeros",
    "centredslopes8-normal-student",
    "centredslopes6-binomial-tight",
    "centredslopes8-poisson-vague-empty",
    "slopes10-normal-uniform",
    "slopes6-bernoulli-vague",
    "slopes8-binomial-cauchy-zeros",
    "slopes8-poisson-student",
    "slopes6-negbin-tight-empty",
    "centredcrossed20-normal-vague",
    "centredcrossed16-binomial-student-empty",
    "centredcrossed12-negbin-cauchy",
    "crossed24-normal-cauchy-empty",
    "crossed16-bernoulli-tight",
    "crossed20-binomial-uniform",
    "crossed24-poisson-student-zeros",
    "crossed16-negbin-vague",
    "gp12-normal-vague",
    "gp16-normal-student-empty",
    "gp8-bernoulli-tight",
    "gp12-binomial-cauchy-zeros",
    "gp10-poisson-uniform",
    "gp10-negbin-student",
    "hsgp20-normal-cauchy",
    "hsgp12-bernoulli-student",
    "hsgp30-binomial-tight-empty",
    "hsgp16-poisson-vague-zeros",
    "hsgp12-negbin-vague",
    "glm8-bernoulli-vague",
    "glm8-poisson-vague-zeros",
    "glm7-negbin-student",
    "features30-bernoulli-vague",
    "features30-binomial-vague-zeros",
    "emax8-normal-vague",
    "emax6-normal-uniform-empty",
    "emax8-bernoulli-cauchy",
    "emax10-binomial-tight",
    "emax8-poisson-student",
    "demand8-bernoulli-vague",
    "demand12-binomial-uniform",
    "demand10-bernoulli-student-empty",
    "demand8-negbin-cauchy",
    "saturation10-normal-tight",
    "saturation8-normal-cauchy-empty",
    "saturation8-poisson-vague",
    "saturation12-negbin-student",
)


class Case:
    """A model, a world that makes its outcomes, and the context in which shares are counted."""

    def __init__(self, name: str) -> None:
        parts = re.fullmatch(r"([a-z]+)(\d+)-(\w+)-(\w+)(?:-(zeros|empty))?", name)
        if parts is None:
            raise ValueError(f"{name!r} is not a name such as {NAMES[0]!r}")
        kind, size, family, priors, twist = parts.groups()
        self.name, n_arms = name, int(size)
        self.structure = STRUCTURES[kind](n_arms, FAMILIES[family], PRIORS[priors])
        self.context = np.array([0.8, -0.5])[: len(self.structure.context_names)]

        rng = self.rng(0)
        # A Bernoulli row says little, so those models have more rows.
        self.n_rows = int(rng.integers(90 if family == "bernoulli" else 40, 121))
        error = self.structure.family.row_error * np.sqrt(n_arms / self.n_rows)
        self._weights = self.structure.true_weights(error, rng)

        groups = self.structure.groups()
        n_groups = groups.max() + 1
        twisted = groups < max(1, n_groups // 4)
        self._barren = twisted & (twist == "zeros")
        self.open_arms = np.flatnonzero(~(twisted & (twist == "empty")))
        self.is_late = groups >= n_groups - max(1, n_groups // 3)

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([crc32(self.name.encode()), *stream])

    def draw_contexts(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(size=(self.n_rows, len(self.context)))

    def outcome(self, arm: int, context: np.ndarray, rng: np.random.Generator) -> float:
        if self._barren[arm]:
            return 0
        return self.structure.family.draw(self.structure.means(self._weights, context)[arm], rng)

    @cached_property
    def table(self) -> Rows:
        """Rows in a random order, spread unevenly, with at least one for each open arm."""
        rng, n_open = self.rng(1), len(self.open_arms)
        traffic = rng.dirichlet(np.full(n_open, 2.0))
        others = rng.choice(self.open_arms, self.n_rows - n_open, p=traffic)
        arms, contexts = rng.permutation(np.r_[self.open_arms, others]), self.draw_contexts(rng)
        pairs = zip(arms, contexts, strict=True)
        outcomes = [self.outcome(arm, context, rng) for arm, context in pairs]
        return Rows(arms, contexts, np.array(outcomes))

    @cached_property
    def labels(self) -> list[float]:
        """The arms' labels, by the rule of `RewardModel`."""
        first, *others = self.structure.arms().values()
        return list(range(len(first))) if others or first.ndim > 1 else first.tolist()

    @cached_property
    def reward_model(self) -> bb.RewardModel:
        with pm.Model() as model:
            self.structure.build()
        return bb.RewardModel(model, self.structure.arms(), self.structure.reward)
