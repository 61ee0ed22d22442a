"""UCB policies on features, which are the slopes of the model's affine predictor.

These policies do not use the model's priors.

The predictor for a row of inputs is xᵀθ plus an offset that does not depend on θ. The vector x is
that row's features.
"""

from dataclasses import dataclass
from math import log, log1p, sqrt
from typing import Any

import numpy as np

from bayesbandits.data.batch import as_columns
from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Columns, Label
from bayesbandits.errors import require_positive, require_positive_or_none, require_range
from bayesbandits.inference.gaussian.core.base import Slopes
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian
from bayesbandits.policies.base import ValuingPolicy
from bayesbandits.policies.situation import Situation


class _Ridge(ValuingPolicy):
    """A policy that keeps the ridge estimate and the inverse of V = ridge I + Σ x xᵀ."""

    _from_model = ("_model", "_sign", "_fit")
    ridge: float

    def __post_init__(self) -> None:
        require_positive("ridge", self.ridge)
        self._log_det = 0.0  # of V / ridge
        # `_fit` as plain data, for saving. Each independent block of weights has its indices, mean
        # and covariance square root, under its first index.
        self._blocks: dict[int, tuple[Array, Array, Array]] = {}

    def _bind(self, model: Model, sign: int) -> None:
        model.features()
        self._model, self._sign = model, sign
        self._fit: BlockGaussian | None = None

    def _row(self, columns: Columns) -> tuple[BlockGaussian, Slopes, float]:
        """Return the ridge fit, one row's features divided by sqrt(ridge), and its fixed offset."""
        slopes, offset = self._model.features()((), columns)
        fit = self._fit
        if fit is None:
            fit = BlockGaussian(len(slopes))
            for members, mean, root in self._blocks.values():
                fit.insert(members, mean, root.copy())
            self._fit = fit
        return fit, Slopes.of(slopes / sqrt(self.ridge)), self._sign * offset.item()

    def observe(self, arm: Label, score: float, row: dict[str, Any], count: float) -> None:
        fit, slopes, offset = self._row(as_columns(row))
        if not slopes.linked.size:
            return
        variance = fit.moments(slopes)[1]
        fit.add_rows([(slopes, count, count * (score - offset))])
        self._log_det += log1p(variance * count)
        members, root = fit.block_of(slopes.linked.item(0))
        for merged in self._blocks.keys() & members.tolist():
            del self._blocks[merged]
        self._blocks[members.item(0)] = members.copy(), fit.mean[members], root.copy()

    def _estimates(self, situation: Situation) -> tuple[Array, Array]:
        """Return each candidate's ridge estimate, and sqrt(xᵀ V⁻¹ x) for its features x."""
        results = []
        for row in range(len(situation)):
            fit, slopes, offset = self._row(
                {n: c[row : row + 1] for n, c in situation.inputs.items()}
            )
            mean, variance = fit.moments(slopes)
            results.append((offset + mean, sqrt(variance)))
        estimates, norms = np.array(results).T
        return estimates, norms


@dataclass(kw_only=True)
class LinUCB(_Ridge):
    """Play the highest ridge estimate + width × sqrt(xᵀ V⁻¹ x).

    Parameters
    ----------
    width : float or "oful", optional
        The default is the rewards' root mean square plus their sd, which covers both the ridge's
        pull toward 0 and the noise. "oful" is the radius of Abbasi-Yadkori, Pál and Szepesvári
        (2011), which holds at all rounds with chance 1 - `delta`, for noise of scale `sigma` and
        weights no longer than `norm`.
    ridge : float, default 1
    sigma, norm : float, optional
        By default, the rewards' sd and their root mean square.
    delta : float, default 0.05

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.linear_model(3, n_features=2), bb.LinUCB(width="oful"), seed=0)
    >>> bandit.update(bandit.select({"x": [1.0, 0.3]}), 0.8)
    """

    width: float | str | None = None
    ridge: float = 1.0
    sigma: float | None = None
    norm: float | None = None
    delta: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width not in ("oful", None):
            require_range('width, unless "oful",', self.width, 0)
        require_positive_or_none("sigma", self.sigma)
        require_positive_or_none("norm", self.norm)
        require_positive("delta", self.delta)
        require_range("delta", self.delta, 0, 1)

    def _radius(self, situation: Situation) -> float:
        if not isinstance(self.width, str | None):
            return self.width
        mean, variance = situation.observed_moments
        sigma, norm = self.sigma or sqrt(variance), self.norm or sqrt(mean**2 + variance) or 1.0
        deviations = sqrt(self._log_det - 2 * log(self.delta)) if self.width else 1.0
        return sigma * deviations + sqrt(self.ridge) * norm

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        estimates, norms = self._estimates(situation)
        return estimates + self._radius(situation) * norms


@dataclass(kw_only=True)
class GLMUCB(_Ridge):
    """Play the highest maximum-likelihood reward + rho sqrt(ln t) sqrt(xᵀ V⁻¹ x).

    The radius of Filippi et al. (2010) also grows with ln t, but its constant is far too large in
    practice, so `rho` replaces it. The fit is refreshed whenever the rows have grown by 5%.

    Parameters
    ----------
    rho : float, optional
        In units of the reward. The default is half of `UCB`'s sigma: 0.25 for rewards in [0, 1].
    ridge : float, default 1

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.logistic_model(3, n_features=2), bb.GLMUCB(), seed=0)
    >>> bandit.update(bandit.select({"x": [1.0, 0.3]}), 1)
    """

    needs = ("statistics", "fit")
    rho: float | None = None
    ridge: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rho is not None:
            require_range("rho", self.rho, 0)

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        rho = situation.sub_gaussian_scales / 2 if self.rho is None else self.rho
        radius = rho * sqrt(log(situation.round + 2))
        return situation.fitted_scores() + radius * self._estimates(situation)[1]
