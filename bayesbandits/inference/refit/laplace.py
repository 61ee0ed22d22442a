"""The Laplace approximation, for any smooth model. GLMs have their own, in `gaussian/glm.py`."""

import numpy as np

from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.refit.normal_fit import NormalEngine, NormalFit
from bayesbandits.model.kernels.likelihood import is_possible

_NEWTON_STEPS = 60
_NUDGE = 1e-3


class LaplaceEngine(NormalEngine):
    name = "laplace"

    @np.errstate(all="ignore")
    def _approximate(self, target: Posterior, last: NormalFit | None) -> NormalFit:
        """Return the Gaussian at the mode, found by Newton's method.

        Each step works in coordinates where the previous step's Gaussian is standard normal.
        """
        fit = last or NormalFit(self._peaks.find(target)[0][:, 0], self._prior.root)
        unit, lengths = np.eye(len(fit.mean)), 0.5 ** np.arange(30)
        for _ in range(_NEWTON_STEPS):
            offsets = np.hstack([0 * unit[:, :1], _NUDGE * unit, -_NUDGE * unit])
            slopes = fit.root.T @ target.gradient(fit.at(offsets))
            ahead, behind = np.hsplit(slopes[:, 1:], 2)
            hessian = np.nan_to_num((behind - ahead) / (2 * _NUDGE)).clip(-1e100, 1e100)
            curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            rescale = axes / np.sqrt(np.abs(curvatures).clip(1e-2))
            root, step = fit.root @ rescale, rescale.T @ slopes[:, 0]
            trials = np.column_stack([fit.mean[:, None] + np.outer(root @ step, lengths), fit.mean])
            heights = target.evaluate(trials).base
            fit = NormalFit(trials[:, heights.argmax()], root)
            settled = np.abs(curvatures - 1).max() < 0.05 and step @ step < 1e-4
            if settled and is_possible(heights.max()):
                return fit
        if last is not None:
            return self._approximate(target, None)
        strayed = np.abs(fit.mean - self._prior.mean) / self._prior.root.diagonal()
        name = self._program.space.names[[np.nan_to_num(strayed, nan=np.inf).argmax()]].tolist()
        raise Unsuitable(
            f"the mode is degenerate in {listing(name)}, as when a learned scale collapses to "
            "zero or the mode lies on an edge"
        )
