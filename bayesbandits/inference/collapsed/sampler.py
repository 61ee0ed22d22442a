"""Moves the particles of a collapsed model, and tempers them from the prior."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.collapsed.proposal import StudentT
from bayesbandits.inference.collapsed.target import Cloud, Target
from bayesbandits.inference.weights import largest_rise, relative, systematic

_ACCEPTANCE = 0.3
_KEEPING = 0.3  # the share of the particles
_KEPT_BY_A_STEP = 0.5
_MOST_STEPS = 300
_SWEEPS_IN_A_STEP = 12


class Sampler:
    """Each move takes a full step for half of the particles, and a tuned one for the others."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self._steps = dict.fromkeys(["hyper", "shared", "own"], 1.0)
        self._is_tuning = True

    def anneal(self, count: int) -> Cloud:
        """Draw from the prior, and raise the likelihood's power from 0 to 1."""
        form, power = self.target.form, 0.0
        width = form.normals.padded if self.target.has_residuals else 0
        noise = self.rng.standard_normal((count, width))
        cloud = self.target.evaluate(form.draw_prior(count, self.rng).T, noise)
        for _ in range(_MOST_STEPS):
            if not np.isfinite(logs := cloud.log_likelihood).any():
                break
            possible = logs[np.isfinite(logs)]
            rise = largest_rise(np.zeros(len(possible)), possible, 1 - power, _KEPT_BY_A_STEP)
            cloud = cloud.take(resampled(cloud.points, rise * logs, self.rng))
            power = min(power + rise, 1.0)
            cloud, *_ = self.mix(cloud, 0.6, _SWEEPS_IN_A_STEP, power)
            if power > 1 - 1e-12:
                return cloud
        raise Unsuitable("no value of the hyperparameters was found that explains the rows")

    def mix(
        self, start: Cloud, memory: float, most: int, power: float = 1.0
    ) -> tuple[Cloud, int, Array]:
        """Sweep until the particles have forgotten their start and stopped drifting.

        Return them, the number of sweeps, and what each hyperparameter still remembers.
        """
        cloud, sweeps = start, 0
        while sweeps < most:
            before, sweeps = cloud, sweeps + 1
            cloud = self._sweep(cloud, StudentT.around(cloud.points), power)
            left = _memory(start, cloud)
            gains = (cloud.log_prior - before.log_prior) + power * (
                cloud.log_likelihood - before.log_likelihood
            )
            if left.max() < memory and gains.mean() <= 3 * gains.std() / len(gains) ** 0.5:
                break
        return cloud, sweeps, left

    def chain(self, cloud: Cloud, every: int) -> Iterator[Cloud]:
        """Yield the particles after each few sweeps. The moves no longer adapt, so are exact."""
        self._is_tuning, proposal = False, StudentT.around(cloud.points)
        while True:
            for _ in range(every):
                cloud = self._sweep(cloud, proposal, 1.0)
            yield cloud

    def _sweep(self, cloud: Cloud, proposal: StudentT, power: float) -> Cloud:
        if self.target.has_residuals:
            cloud = self._move_noise(cloud, power)
        steps = self._choose_steps("hyper", (len(cloud.points),))
        points, fall = proposal.propose(cloud.points, steps, self.rng)
        # Where the sites fit badly, as with few rows and a wide prior, the normals move better than
        # the noise does. So some particles keep those.
        keeps = np.flatnonzero(self.rng.random(len(points)) < _KEEPING * self.target.has_residuals)
        new = self.target.evaluate(points, cloud.noise, {i: cloud.gaussians[i] for i in keeps})
        gain = new.log_prior - cloud.log_prior + power * (new.log_likelihood - cloud.log_likelihood)
        gain += (np.vecdot(cloud.noise, cloud.noise) - np.vecdot(new.noise, new.noise)) / 2
        for i in keeps:
            gain[i] += new.gaussians[i].log_determinant - cloud.gaussians[i].log_determinant
        return cloud.where(self._accept("hyper", gain + fall, steps), new)

    def _move_noise(self, cloud: Cloud, power: float) -> Cloud:
        """Move the shared noise as one, and then each group's alone."""
        form, count = self.target.form, len(cloud.noise)
        hyper, (slots, groups) = form.space.theta(cloud.points.T), form.normals.own.shape
        parts = [("shared", slice(slots * groups, None), 1), ("own", slice(slots * groups), groups)]
        for name, columns, width in parts:
            if not (old := cloud.noise[:, columns].reshape(count, -1, width)).size:
                continue
            steps, noise = self._choose_steps(name, (count, 1, width)), cloud.noise.copy()
            new = np.sqrt(1 - steps**2) * old + steps * self.rng.standard_normal(old.shape)
            noise[:, columns] = new.reshape(count, -1)
            residuals = self.target.residuals(hyper, cloud.gaussians, noise)
            gain = power * (residuals - cloud.residuals).reshape(count, -1, width).sum(
                1, keepdims=True
            )
            chosen = self._accept(name, gain, steps)
            noise[:, columns] = np.where(chosen, new, old).reshape(count, -1)
            residuals = np.where(chosen[:, 0], residuals, cloud.residuals)
            cloud = replace(cloud, noise=noise, residuals=residuals)
        return cloud

    def _choose_steps(self, move: str, shape: tuple[int, ...]) -> Array:
        return np.where(self.rng.random(shape) < 0.5, 1.0, self._steps[move])

    def _accept(self, move: str, gain: Array, steps: Array) -> Array:
        chosen = gain > -self.rng.standard_exponential(gain.shape)
        if self._is_tuning and (tuned := chosen[steps == self._steps[move]]).size:
            self._steps[move] = min(
                self._steps[move] * np.exp(3 * (tuned.mean() - _ACCEPTANCE)), 1.0
            )
        return chosen


def resampled(points: Array, log_weights: Array, rng: np.random.Generator, times: int = 1) -> Array:
    """Pick particles in order of the first hyperparameter, which keeps its law more closely."""
    order = points[:, 0].argsort()
    return order[systematic(relative(log_weights[None, order]), times * len(order), rng)]


def _memory(start: Cloud, now: Cloud) -> Array:
    """Return each hyperparameter's correlation with its start, and then that of the weights."""
    before, after = (cloud.points - cloud.points.mean(0) for cloud in (start, now))
    spreads = np.sqrt((before * before).sum(0) * (after * after).sum(0))
    hyper = np.nan_to_num((before * after).sum(0) / spreads, nan=1.0)
    noise = np.vdot(start.noise, now.noise) / max(float(np.vdot(now.noise, now.noise)), 1.0)
    return np.append(hyper, noise)
