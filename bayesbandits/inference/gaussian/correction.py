"""Particles on the exact posterior, for when a Gaussian approximation fails its check.

The particles use the coordinates of `joint.py`. A new row updates the Gaussian, and so moves every
particle at once. Their importance weights need only make up for what the row's site missed.

A particle holds the hyperparameters, and the standard normal *noise* that the Gaussian turns into
weights. The *residual* is the rows' log likelihood less that of their sites.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesbandits.data.types import Array
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.gaussian.joint import SHARED, WILD, Approximation, Gaussians, Joint
from bayesbandits.inference.particles.mixing import Mixer, mixing_doubt
from bayesbandits.inference.particles.moves import DifferenceMove, IndependenceMove, Move
from bayesbandits.inference.particles.target import Cloud
from bayesbandits.inference.weights import (
    effective_size,
    largest_rise,
    pick,
    relative,
    resample,
    shares_of,
)
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE, is_possible

_PARTICLES, _FEWEST_PARTICLES = 2560, 512
# Fewer particles, or fewer draws in a check, are used if they would hold more numbers than this.
MOST_ELEMENTS = 2**22
_ACCEPTANCE = 0.35
_STEPS_IN_A_MOVE = 2


# Refits the sites at one value of the hyperparameters, and returns the new approximation.
type Refit = Callable[[Array], Approximation]


def correct(
    joint: Joint,
    draw_hyper: Callable[[int, np.random.Generator], Array],
    refit: Refit,
    mixer: "JointMixer",
    rng: np.random.Generator,
) -> "Particles":
    """Move draws from the Gaussian until they are draws from the exact posterior."""
    wanted = min(max(MOST_ELEMENTS // len(joint.active), _FEWEST_PARTICLES), _PARTICLES)
    each = wanted // (2 * CHAINS) * 2
    hyper = rng.permutation(draw_hyper(CHAINS * each, rng), axis=1)
    cloud = joint.evaluate(joint.completed(hyper, rng))
    # The importance weights are too uneven to use in full, but tempered ones give MCMC a head
    # start.
    residuals = np.where(is_possible(cloud.base), cloud.extra, IMPOSSIBLE).reshape(CHAINS, -1)
    residuals = residuals - residuals.max(1, keepdims=True)
    power = largest_rise(0 * residuals, residuals, 1.0, residuals.size / 4)
    particles = Particles.of(cloud, joint, power * residuals, "").moved(joint, mixer, rng)
    if joint.hyper_size:  # the sites were fitted at a guess, and better ones let them mix
        particles, joint = particles.resited(joint, refit, rng)
    return particles.moved(joint, mixer, rng)


@dataclass(frozen=True)
class Particles:
    points: Array
    active: Array  # the coordinates of the noise that the points hold
    log_weights: Array  # by population
    baseline: Array  # the log density at the last weighting, less the noise's normal logp
    doubt: str  # a warning if their last MCMC move failed to mix

    @classmethod
    def of(cls, cloud: Cloud, joint: Joint, log_weights: Array, doubt: str) -> Self:
        return cls(cloud.points, joint.active, log_weights, _without_noise(cloud, joint), doubt)

    @property
    def hyper(self) -> Array:
        return self.points[: len(self.points) - len(self.active)]

    @cached_property
    def shares(self) -> Array:
        return shares_of(relative(self.log_weights))

    @cached_property
    def cumulative(self) -> Array:
        return self.shares.cumsum()

    @property
    def efficiency(self) -> float:
        return effective_size(relative(self.log_weights)) / self.log_weights.size

    def hyper_draws(self, size: int, rng: np.random.Generator) -> Array:
        return self.hyper[:, resample(self.log_weights, size, rng)]

    def typical(self, rng: np.random.Generator) -> Array:
        """Return the median of each hyperparameter."""
        return np.median(self.hyper_draws(256, rng), 1)

    def pick(self, noise_size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pick one particle, and return its hyperparameters and all of its noise."""
        position, noise = pick(self.cumulative, rng), rng.standard_normal(noise_size)
        noise[self.active] = self.points[len(self.hyper) :, position]
        return self.hyper[:, position], noise

    def reweighed(self, joint: Joint, rng: np.random.Generator) -> Self:
        """Return the particles reweighted by how much new rows changed their exact density."""
        cloud = joint.evaluate(joint.completed(self.points, rng))
        gains = (_without_noise(cloud, joint) - self.baseline).reshape(CHAINS, -1)
        is_sound = is_possible(cloud.base).reshape(CHAINS, -1) & (self.log_weights > -np.inf)
        log_weights = np.where(is_sound, self.log_weights + gains, -np.inf)
        return self.of(cloud, joint, log_weights, self.doubt)

    def resited(self, old: Joint, refit: Refit, rng: np.random.Generator) -> tuple[Self, Joint]:
        """Refit the sites at the particles' median hyperparameters.

        Return the same particles in the new Gaussian's coordinates, and the new `Joint`.
        """
        new = Joint(refit(self.typical(rng)), old.active)
        points, _ = old.carried(self.points, new, self.points)
        # A particle so far out that its new Gaussian is lost to rounding is dropped.
        cloud = new.evaluate(np.nan_to_num(points, nan=1e100).clip(-1e100, 1e100))
        is_sound = is_possible(cloud.base).reshape(CHAINS, -1)
        return self.of(cloud, new, np.where(is_sound, self.log_weights, -np.inf), self.doubt), new

    def moved(self, joint: Joint, mixer: "JointMixer", rng: np.random.Generator) -> Self:
        """Resample the particles, and move them by MCMC."""
        picks = resample(self.log_weights, self.log_weights.size, rng)
        cloud, memory = mixer.mix(joint.evaluate(self.points[:, picks]), joint, rng, 0.3)
        doubt = mixing_doubt(mixer.names, cloud.points, memory)
        doubt = doubt and f'{doubt} Try inference="nuts", or narrower priors.'
        return self.of(cloud, joint, np.zeros(self.log_weights.shape), doubt)


def _without_noise(cloud: Cloud, joint: Joint) -> Array:
    noise = cloud.points[joint.hyper_size :]
    return joint.logp(cloud) + np.einsum("cp,cp->p", noise, noise) / 2


class JointMixer(Mixer):
    learned = (*Mixer.learned, "distinct")
    # Each value of the hyperparameters needs a factorisation, so a move proposes only this many.
    distinct = 0
    budget = 100

    def refine(self, cloud: Cloud, target: Any, rng: Any, goal: float) -> tuple[Cloud, Array]:
        """Run `mix`, with no extra passes to fill the tails.

        The hyperparameters start as draws from a heavy-tailed proposal, so they need none.
        """
        return self.mix(cloud, target, rng, goal)

    def _moves(self, cloud: Cloud, target: Any) -> dict[str, Move]:
        for name, speeds in self._speeds.items():  # new groups have brought more noise
            more = len(cloud.points) + 1 - len(speeds)
            self._speeds[name] = np.pad(speeds, (0, max(more, 0)), "edge")[: len(cloud.points) + 1]
        hyper, kinds = np.arange(target.hyper_size), dict[str, tuple[Any, ...]]()
        if target.active.size:
            kinds |= {"noise": (NoiseMove, False), "normals": (NoiseMove, True)}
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
    """Proposes new hyperparameters, and keeps the weights fixed as standardised by their prior.

    The particle's noise changes to make that so. This mixes better than keeping the noise fixed
    where the sites fit badly, as with few rows and a wide prior.
    """

    @property
    def cost(self) -> float:
        return 2.0

    def propose(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> tuple[Array, Array]:
        proposed, correction = super().propose(cloud, target, rng)
        points, log_jacobian = target.carried(cloud.points, target, proposed)
        return points, correction + log_jacobian


class _Part(NamedTuple):
    """Coordinates of the noise that move together, in groups that are accepted separately."""

    name: str
    coordinates: Array
    groups: Array
    group_count: int


class NoiseMove(Move):
    """Crank-Nicolson steps in the weights: for each group alone, and for the shared ones together.

    The proposal leaves one Gaussian invariant, so a step is rejected only where the exact posterior
    differs from that Gaussian. It is the approximation, or the prior if `by_prior` is true. The
    prior reaches tails that the approximation makes too light. Some steps have size 1, which gives
    an independent draw from the Gaussian. The size of the others is tuned.
    """

    def __init__(self, coordinates: Array, tuning: dict[str, Any], by_prior: bool) -> None:
        super().__init__(coordinates, tuning)
        self._by_prior = by_prior

    @property
    def cost(self) -> float:
        return _STEPS_IN_A_MOVE * (1.3 if self._by_prior else 1.0)

    def step(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> Cloud:
        groups, count = target.approximation.groups, target.approximation.rows.group_count
        shared, own = np.flatnonzero(groups == SHARED), np.flatnonzero(groups >= 0)
        parts = [_Part("shared", shared, 0 * shared, 1), _Part("own", own, groups[own], count)]
        points, base, extra = cloud.points.copy(), cloud.base.copy(), cloud.extra.copy()
        for some, gaussians, noise in target.pieces(cloud.points):
            residuals, before = target.residuals(gaussians, noise), np.vecdot(noise, noise)
            for part in [part for part in parts if part.coordinates.size] * _STEPS_IN_A_MOVE:
                noise, residuals = self._step(target, gaussians, noise, residuals, part, rng)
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
        part: _Part,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Take one Metropolis step in `part`, and return the new noise and its residuals."""
        tuned = self.tuning.get(part.name, np.empty(0))
        tuned = tuned if len(tuned) == part.group_count else np.full(part.group_count, 0.7)
        is_tuned = rng.random((len(noise), part.group_count)) < (0.9 - 0.5 * tuned)
        steps = np.where(is_tuned, tuned, 1.0)[:, part.groups]
        old = gaussians.normals(noise) if self._by_prior else noise
        new = old.copy()
        new[:, part.coordinates] *= np.sqrt(1 - steps * steps)
        new[:, part.coordinates] += steps * rng.standard_normal(steps.shape)
        proposed = gaussians.noise_for(new) if self._by_prior else new
        if self._by_prior and part.name == "own":  # the rest differs only by rounding
            moved, proposed = proposed[:, part.coordinates], noise.copy()
            proposed[:, part.coordinates] = moved
        new_residuals = target.residuals(gaussians, proposed)
        gains = (new_residuals - residuals).reshape(len(noise), -1, part.group_count).sum(1)
        # Each coordinate follows its group. If the shared ones move, all the noise may change.
        owners = np.zeros(noise.shape[1], int)
        owners[part.coordinates] = part.groups
        if self._by_prior:
            by_sites = (noise * noise - proposed * proposed + new * new - old * old) / 2
            places = np.arange(len(owners)), owners
            gains += by_sites @ sparse.csc_array(
                (np.ones(len(owners)), places), (len(owners), part.group_count)
            )
        accepted = gains > -rng.standard_exponential(gains.shape)
        accepted &= (np.vecdot(proposed, proposed) < WILD)[:, None]
        excess = ((accepted - _ACCEPTANCE) * is_tuned).sum(0) / (is_tuned.sum(0) + 8)
        self.tuning[part.name] = np.clip(tuned * np.exp(2.5 * excess), 1e-3, 1)
        noise = np.where(accepted[:, owners], proposed, noise)
        return noise, np.where(accepted, new_residuals, residuals)
