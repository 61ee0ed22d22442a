"""Estimates the units of the rewards and features from some rows.

The *anchor* is a feature that has been constant so far, and so acts as an intercept.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, sqrt
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.types import Array
from bayesbandits.model.closed_forms.standard import StandardForm

# The prior is this many times as wide as the rewards, so that it pulls an unusual arm only gently.
_WIDTH = 2.0
# The prior sd of an intercept in log odds, and the most that all the other features add to it.
_LOG_ODDS_SD = 2.5
# New units are worth a refit once they differ by these factors.
_STRICT_TOLERANCE, _REWARD_TOLERANCE, _FEATURE_TOLERANCE = 1.04, 1.15, 1.5
# The noise sd is sought among these shares of the rewards' spread.
_NOISE_SHARES = 2.0 ** -np.arange(0, 20, 0.125)
_ARMS_FOR_THE_NOISE = 200
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Units:
    """A linear change of units, under which the likelihood stays the same.

    A row's standard features are x * gains - x[anchor] * shifts, and its standard outcome is
    (y - x[anchor] * zeros[arm]) / unit. The anchor is a feature that has been constant so far.
    """

    gains: Array
    shifts: Array
    anchor: int
    zeros: Array
    unit: float
    spread: float = 0.0  # of the outcomes about their zeros, or 0 if they have shown none

    @classmethod
    def as_written(cls, form: StandardForm) -> Self:
        width = form.prior_scales.shape[1]
        return cls(np.ones(width), np.zeros(width), 0, form.prior_means, 1.0)

    @cached_property
    def _is_centred(self) -> bool:
        return bool(self.shifts.any())

    def features(self, x: Array) -> Array:
        scaled = x * self.gains
        return scaled - x[..., self.anchor, None] * self.shifts if self._is_centred else scaled

    def offsets(self, x: Array, arms: Any) -> Any:
        return x.T[self.anchor] * self.zeros[arms]

    def weights(self, standard: Array) -> Array:
        """Put weights back in the user's units. The last two axes run over arm and feature."""
        weights = standard * (self.unit * self.gains)
        weights[..., self.anchor] += self.zeros - self.unit * (standard @ self.shifts)
        return weights

    def is_close_to(self, other: "Units", strictly: bool) -> bool:
        if self.anchor != other.anchor or (self.spread > 0) != (other.spread > 0):
            return False
        ratios = self.gains / other.gains
        common = np.median(ratios)
        return bool(
            _within(
                [self.unit / other.unit, common],
                _STRICT_TOLERANCE if strictly else _REWARD_TOLERANCE,
            )
            and _within(ratios / common, _FEATURE_TOLERANCE)
            and abs(self.zeros - other.zeros).max() <= self.unit * self.gains[self.anchor] / 8
            and abs(self.shifts - other.shifts * ratios).max() <= self.gains[self.anchor] / 2
        )


def _within(ratios: Any, factor: float) -> bool:
    return bool(abs(np.log(ratios)).max() <= np.log(factor))


def estimate(form: StandardForm, rows: Batch) -> Units:
    arms, y = rows.columns[ARM], rows.columns[OUTCOME]
    pulls = np.bincount(arms, rows.weights)
    # Each arm counts alike. Otherwise the prior would close in on the arm that is played most.
    shares = rows.weights / np.maximum(pulls, 1)[arms]
    shares = shares / shares.sum()
    units = Units.as_written(form)
    if form.family == "Poisson":
        mean = float(shares @ y) + 0.5 / float(rows.weights.sum())
        return replace(units, gains=np.array([mean / form.prior_scales.mean()]), spread=mean)
    x = rows.columns["x"] if form.has_features else np.ones((len(rows), 1))
    level = 0.0 if form.has_features else 1.0  # the anchor's value, if the prior is centred
    if form.has_features and "prior_sd" in form.learned:
        units, level = _feature_units(form, units, x, rows.weights)
    if form.family == "Bernoulli":
        return units
    if "prior_mean" in form.learned or (form.has_features and level):
        mean = y[0] + shares @ (y - y[0])
        units = replace(units, zeros=np.full(len(units.zeros), mean / level))
    deviations = y - units.offsets(x, arms)
    spread = sqrt(shares @ deviations**2)
    units = replace(units, spread=spread if spread > _ROUNDING * abs(y).max() else 0.0)
    # Until two outcomes differ, any scale leads to the same choices.
    scale = max(units.spread, form.noise_sd or 0) or float(abs(y).max()) or 1.0
    if "prior_sd" in form.learned:
        units = _widened(units, _WIDTH * scale)
    if "noise_sd" not in form.learned:
        return units
    count, misfit = float(rows.weights.sum()), 0.0
    if units.spread:
        design = units.features(x) * form.prior_scales[arms]
        scale, count, misfit = _noise(design, deviations, arms, rows.weights, spread)
    # An InverseGamma(2, 1) prior counts as four rows whose variance is half the unit's square.
    unit = scale * sqrt(2)
    # The variance also scales the weights' prior, which must keep its width.
    variance = (unit**2 + misfit / 2) / (1 + count / 2)
    return replace(_widened(units, 1 / sqrt(variance)), unit=unit)


def _widened(units: Units, factor: float) -> Units:
    return replace(units, gains=units.gains * factor, shifts=units.shifts * factor)


def _feature_units(
    form: StandardForm, units: Units, x: Array, weights: Array
) -> tuple[Units, float]:
    """Return the features' units, and the anchor's value, which is 0 if no feature is constant."""
    read = np.flatnonzero(x.any(0))
    if not read.size:
        return units, 0.0
    x, shares = x[:, read], weights / weights.sum()
    constant = np.flatnonzero((x == x[0]).all(0))
    centres, anchor, level = np.zeros(len(read)), 0, 0.0
    if constant.size:
        anchor = int(constant[abs(x[0, constant] - 1).argmin()])
        level = float(x[0, anchor])
        # A median, unlike a mean, leaves a feature that is mostly zeros as sparse as it was.
        dense = shares @ (x != 0) >= 0.5
        centres[dense] = np.quantile(x[:, dense], 0.5, 0, weights=shares, method="inverted_cdf")
        centres[constant] = 0
    distances = abs(x - centres)
    # Only the rows in which a feature has moved count, so an indicator's unit is 1 however rare.
    gains = (shares @ (distances > 0)) / (shares @ distances)
    others = np.arange(len(read)) != (anchor if level else -1)
    # The features share the prior's width between them.
    length = sqrt(shares @ ((distances * gains)[:, others] ** 2).sum(1))
    if form.family == "Bernoulli":
        gains[~others] *= _LOG_ODDS_SD
        length /= _LOG_ODDS_SD
    unread = 1 / max(length, 1)
    gains[others] *= unread
    all_gains, shifts = units.gains * unread, units.shifts.copy()
    all_gains[read], shifts[read] = gains, gains * centres / (level or inf)
    return replace(units, gains=all_gains, shifts=shifts, anchor=int(read[anchor])), level


def _noise(
    design: Array, y: Array, arms: Array, weights: Array, spread: float
) -> tuple[float, float, float]:
    """Return the noise sd of highest marginal likelihood, under standard normal arm weights.

    Only the arms with the most rows are used. Also return the total weight of their rows, and those
    rows' residual sum of squares, which includes the prior's penalty.
    """
    groups = np.split(arms.argsort(), np.bincount(arms).cumsum()[:-1])
    pulls, roots = np.bincount(arms, weights), np.sqrt(weights)
    chosen = np.argsort(-pulls, kind="stable")[: min(_ARMS_FOR_THE_NOISE, (pulls > 0).sum())]
    design, y = design * roots[:, None], y * roots
    parts, residual = [], 0.0
    for arm in chosen:
        own, outcomes = design[groups[arm]], y[groups[arm]]
        axes, lengths, _ = np.linalg.svd(own[:, own.any(0)], full_matrices=False)
        parts.append([lengths, outcomes @ axes])
        residual += ((outcomes - axes @ parts[-1][1]) ** 2).sum()
    (signals, explained), variances = np.hstack(parts) ** 2, (spread * _NOISE_SHARES) ** 2
    totals = variances[:, None] + signals
    misfits, count = (explained / totals).sum(1) + residual / variances, pulls[chosen].sum()
    # Leaving out two degrees of freedom keeps a few equal outcomes from implying no noise at all.
    deviance = misfits + np.log(totals).sum(1) + (count - len(signals) - 2) * np.log(variances)
    best = deviance.argmin()
    return sqrt(variances[best]), count, misfits[best] * variances[best]
