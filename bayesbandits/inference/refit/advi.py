"""Full-rank Gaussian variational inference, on a fixed set of draws."""

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.refit.normal_fit import NormalEngine, NormalFit
from bayesbandits.inference.refit.optimise import maximise
from bayesbandits.model.kernels.likelihood import is_possible

_RESTARTS = 40


class ADVIEngine(NormalEngine):
    """Fits a Gaussian by maximising the ELBO.

    Fixing the draws makes the ELBO deterministic, so there is no learning rate to tune.
    """

    name = "advi"

    def _approximate(self, target: Posterior, last: NormalFit | None) -> NormalFit:
        size = self._program.space.size
        half = np.random.default_rng(0).standard_normal((size, max(64, 2 * size)))
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
        standard = np.hstack([half, -half])  # with exactly zero mean and unit covariance
        fit = last or NormalFit(self._prior.mean, self._prior.root / 100)
        # Restarting in the last fit's standard units undoes bad scaling.
        for _ in range(_RESTARTS):
            fit, gain = _improve(target, fit, standard)
            if gain < 1e-3:
                break
        if not is_possible(target.evaluate(fit.at(standard)).base).all():
            raise Unsuitable("the likelihood is zero for some values of the parameters")
        return fit


def _improve(target: Posterior, fit: NormalFit, standard: Array) -> tuple[NormalFit, float]:
    size, draws = standard.shape

    def unpack(flat: Array) -> tuple[Array, Array]:
        free = flat[size:].reshape(size, size)
        return flat[:size], np.tril(free, -1) + np.diag(np.exp(free.diagonal().clip(-30, 30)))

    def elbo(flat: Array) -> Array:
        shift, stretch = unpack(flat)
        density = target.evaluate(fit.at(shift + stretch @ standard)).base
        return np.atleast_1d(density.mean() + np.log(stretch.diagonal()).sum())

    def gradient(flat: Array) -> Array:
        shift, stretch = unpack(flat)
        slopes = fit.root.T @ target.gradient(fit.at(shift + stretch @ standard))
        by_stretch = np.tril(slopes @ standard.T / draws)
        np.fill_diagonal(by_stretch, by_stretch.diagonal() * stretch.diagonal() + 1)
        return np.concatenate([slopes.mean(1), by_stretch.ravel()])[:, None]

    start = np.zeros((size + size * size, 1))
    best, height = maximise(elbo, gradient, start, steps=15, tolerance=1e-5)
    shift, stretch = unpack(best)
    return NormalFit(fit.at(shift)[:, 0], fit.root @ stretch), float((height - elbo(start))[0])
