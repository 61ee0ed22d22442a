"""Particles on the exact posterior, for when a Gaussian approximation fails its check.

They live in the coordinates of `joint.py`. A new row updates the Gaussian, and so carries every
particle along at once. Their weights need only make up for what the row's site missed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.gaussian.joint import SHARED, Gaussians, Joint
from bayesbandits.inference.particles.mixing import Mixer
from bayesbandits.inference.particles.moves import DifferenceMove, IndependenceMove, Move
from bayesbandits.inference.particles.target import Cloud
from bayesbandits.inference.weights import effective_size, relative

_ACCEPTANCE = 0.35
_STEPS_IN_A_MOVE = 2


@dataclass(frozen=True)
class Particles:
    points: Array
    active: Array  # as in `Joint`
    log_weights: Array  # by population
    baseline: Array  # the log density that the weights are for, without the noise's own

    @classmethod
    def of(cls, cloud: Cloud, joint: Joint, log_weights: Array | None = None) -> Self:
        if log_weights is None:
            log_weights = np.zeros(len(cloud.base)).reshape(CHAINS, -1)
        return cls(cloud.points, joint.active, log_weights, _without_noise(cloud, joint))

    @cached_property
    def shares(self) -> Array:
        weights = relative(self.log_weights)
        return (weights / weights.sum(1, keepdims=True)).ravel() / CHAINS

    @cached_property
    def cumulative(self) -> Array:
        return self.shares.cumsum()

    @property
    def efficiency(self) -> float:
        return effective_size(relative(self.log_weights)) / self.log_weights.size

    def reweighed(self, joint: Joint, rng: np.random.Generator) -> Self:
        """Weigh the particles by the exact density, now that there are more rows."""
        cloud = joint.evaluate(joint.completed(self.points, rng))
        gains = (_without_noise(cloud, joint) - self.baseline).reshape(CHAINS, -1)
        return self.of(cloud, joint, self.log_weights + gains)

    def carried(self, old: Joint, new: Joint) -> Self:
        """Write the same weights in the noise of an approximation whose sites were refitted."""
        points, _ = old.carried(self.points, new, self.points)
        return replace(self, points=points, baseline=_without_noise(new.evaluate(points), new))


def _without_noise(cloud: Cloud, joint: Joint) -> Array:
    noise = cloud.points[joint.hyper_size :]
    return joint.logp(cloud) + np.einsum("cp,cp->p", noise, noise) / 2


class JointMixer(Mixer):
    learned = (*Mixer.learned, "distinct")
    # Each value of the hyperparameters needs a factorisation, so a move proposes only this many.
    distinct = 0

    def _moves(self, cloud: Cloud, target: Any) -> dict[str, Move]:
        for name, speeds in self._speeds.items():  # new groups have brought more noise
            more = len(cloud.points) + 1 - len(speeds)
            self._speeds[name] = np.pad(speeds, (0, max(more, 0)), "edge")[: len(cloud.points) + 1]
        hyper, kinds = np.arange(target.hyper_size), dict[str, tuple[Any, ...]]()
        if target.active.size:
            kinds["noise"] = (NoiseMove,)
        if hyper.size:
            kinds["independence"] = IndependenceMove, 1, self.distinct
        if hyper.size and target.active.size:
            kinds["keeping"] = KeepingMove, 1, self.distinct
        if hyper.size and self._escalated:
            kinds |= {
                "mixture": (IndependenceMove, 4, self.distinct),
                "difference": (DifferenceMove,),
            }
        return {
            name: kind(hyper, self._tunings[name], *settings)
            for name, (kind, *settings) in kinds.items()
        }


class KeepingMove(IndependenceMove):
    """Proposes hyperparameters, and keeps the prior's standard normals in place of the noise.

    That works better where the sites fit badly, as with few rows and a wide prior.
    """

    @property
    def cost(self) -> float:
        return 2.0

    def propose(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> tuple[Array, Array]:
        proposed, correction = super().propose(cloud, target, rng)
        points, log_jacobian = target.carried(cloud.points, target, proposed)
        return points, correction + log_jacobian


class NoiseMove(Move):
    """Crank-Nicolson steps in the noise: for each group alone, and for the shared noise as one.

    A step of 1 draws the noise afresh. Some steps are that long, and the rest are tuned.
    """

    @property
    def cost(self) -> float:
        return float(_STEPS_IN_A_MOVE)

    def step(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> Cloud:
        groups, count = target.approximation.groups, target.approximation.rows.group_count
        shared, own = np.flatnonzero(groups == SHARED), np.flatnonzero(groups >= 0)
        parts = [("shared", shared, 0 * shared, 1), ("own", own, groups[own], count)]
        points, base, extra = cloud.points.copy(), cloud.base.copy(), cloud.extra.copy()
        for some, gaussians, noise in target.pieces(cloud.points):
            residuals, before = target.residuals(gaussians, noise), np.vecdot(noise, noise)
            for part in [part for part in parts if part[1].size] * _STEPS_IN_A_MOVE:
                residuals = self._step(target, gaussians, noise, residuals, part, rng)
            points[target.hyper_size :, some] = noise[:, target.active].T
            base[some] += (before - np.vecdot(noise, noise)) / 2
            extra[some] = residuals.sum(1)
        return Cloud(points, base, extra)

    def _step(
        self,
        target: Joint,
        gaussians: Gaussians,
        noise: Array,
        residuals: Array,
        part: tuple[str, Array, Array, int],
        rng: np.random.Generator,
    ) -> Array:
        """Move some coordinates of the noise in place, and return the new residuals."""
        name, coordinates, groups, count = part
        tuned = self.tuning.get(name, np.empty(0))
        tuned = tuned if len(tuned) == count else np.full(count, 0.7)
        is_tuned = rng.random((len(noise), count)) < (0.9 - 0.5 * tuned)
        steps, old = np.where(is_tuned, tuned, 1.0)[:, groups], noise[:, coordinates]
        new = np.sqrt(1 - steps * steps) * old + steps * rng.standard_normal(old.shape)
        noise[:, coordinates] = new
        proposed = target.residuals(gaussians, noise)
        gains = (proposed - residuals).reshape(len(noise), -1, count).sum(1)
        accepted = gains > -rng.standard_exponential(gains.shape)
        noise[:, coordinates] = np.where(accepted[:, groups], new, old)
        excess = ((accepted - _ACCEPTANCE) * is_tuned).sum(0) / (is_tuned.sum(0) + 8)
        self.tuning[name] = np.clip(tuned * np.exp(2.5 * excess), 1e-3, 1)
        return np.where(accepted, proposed, residuals)
