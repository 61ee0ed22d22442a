"""The mutual information between a row's outcomes and θ, or some functions of θ, in nats.

A *node* is one possible value of a row's outcomes, used for quadrature.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import ndtri, xlogy

from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.information.outcomes import log_likelihood, nodes_of, undefined
from bayesbandits.model.kernels.likelihood import is_possible

_CELLS_AT_ONCE = 2**15  # draws times rows
# A likelihood is too sharp for the draws to resolve if its log falls by `_SHARP` across the
# `_NEIGHBOURS` most likely draws.
_NEIGHBOURS, _SHARP, _SHARPEST = 16, 8.0, 1e16
# The bins along each axis, for one named number and for two.
_BINS = {1: 16, 2: 6}
_LEAST_VARIANCE = 1e-3
# This share of the information about all of θ is added to break ties, as a nuisance parameter may
# hide what a row tells about the named variables.
_TIE = 1e-4


class Gain:
    """Estimates each row's expected information gain, from equally weighted posterior draws."""

    def __init__(
        self, draws: ThetaDraws, about: Sequence[str] | None, rng: np.random.Generator
    ) -> None:
        self._draws, self._seed = draws, int(rng.integers(2**63))
        self._subset = _Subset(np.hstack(list(draws.named(about).values())), rng) if about else None

    def __call__(self, columns: Columns, n: int) -> Array:
        step = max(1, _CELLS_AT_ONCE // len(self._draws.weights))
        parts = []
        for start in range(0, n, step):
            some = {name: column[start : start + step] for name, column in columns.items()}
            parts.append(self._of(some, min(step, n - start)))
        return np.concatenate(parts)

    @np.errstate(all="ignore")
    def _of(self, columns: Columns, n: int) -> Array:
        """Return each row's expected KL divergence of the next posterior from the current one."""
        draws, size = self._draws, len(self._draws.weights)
        nodes = nodes_of(draws, columns, n, self._seed)
        logs = np.empty((n, len(nodes.masses), size))  # by row, node and draw
        for node in range(len(nodes.masses)):
            outcomes = {name: values[node] for name, values in nodes.values.items()}
            logs[:, node] = log_likelihood(draws, {**columns, **outcomes}, n).T
        top = logs.max(2)
        logs -= top[..., None]
        likelihoods = np.exp(logs)
        sums = likelihoods.sum(2)
        divergences = np.vecdot(likelihoods, logs) / sums - np.log(sums / size)
        is_sharp = (sums < _NEIGHBOURS) & ~nodes.is_listed[:, None]
        if is_sharp.any():
            divergences[is_sharp] = _beyond_the_draws(logs[is_sharp], divergences[is_sharp])
        importance = is_possible(top) * sums / likelihoods[..., : nodes.sources].sum(2).clip(1e-3)
        chances = np.where(nodes.is_listed[:, None], np.exp(top) * sums, importance)
        masses = nodes.masses.T * chances
        masses /= masses.sum(1, keepdims=True)
        if np.isnan(masses).any():
            raise undefined()
        whole = np.vecdot(masses, divergences)
        if self._subset is None:
            return whole
        # Each draw's weight is divided among the nodes, so no node is left with only a few draws.
        logs += np.log(masses / sums)[..., None]
        logs -= logs.max(1, keepdims=True)
        shares = np.exp(logs, out=logs)
        shares /= shares.sum(1, keepdims=True)
        return np.minimum(self._subset.gain(shares).clip(0) + _TIE * whole, whole)


def _beyond_the_draws(logs: Array, divergences: Array) -> Array:
    """Estimate KL divergences that are too large for importance weights to show.

    Weights cannot show a divergence above the log of the number of draws. So where the log
    likelihood drops steeply from the likeliest draw to the next few, it is taken to be Normal. The
    size of the drop then tells how much narrower it is than the posterior.
    """
    fall = -np.partition(logs, -_NEIGHBOURS)[:, -_NEIGHBOURS].clip(-_SHARPEST)
    found = np.log(logs.shape[1] / _NEIGHBOURS) + np.log(4 * fall / (np.pi * np.exp(1))) / 2
    return np.where(fall > _SHARP, found, divergences)


class _Subset:
    """Estimates the information that an outcome gives about some named elements of θ.

    It takes the larger of two estimates, both of which tend to be too low. The first is the fall in
    the entropy of a Gaussian fitted to the normal quantiles of the elements' ranks. The second is
    the mutual information with the binned elements, which sees any shape but needs more draws. Both
    are corrected for the gain that nuisance parameters would show by chance.
    """

    def __init__(self, values: Array, rng: np.random.Generator) -> None:
        size, width = values.shape
        ranks = np.empty((size, width), int)
        for own, column in zip(ranks.T, values.T, strict=True):
            mixed = rng.permutation(size)  # ties break at random, which tells nothing
            own[mixed[column[mixed].argsort()]] = np.arange(size)
        scores = ndtri((ranks + 0.5) / size)
        variances, axes = np.linalg.eigh(scores.T @ scores / size)
        kept = variances > 1e-6
        self._whitened = scores @ (axes[:, kept] / np.sqrt(variances[kept]))
        self._bins = None
        if width in _BINS:
            each = _BINS[width]
            bins = (ranks * each // size) @ each ** np.arange(width)
            self._bins = 1.0 * (bins[:, None] == np.unique(bins))

    def gain(self, shares: Array) -> Array:
        """Return each row's mutual information between its outcomes and the named elements.

        `shares` holds the chance of each node under each draw, with shape (rows, nodes, draws).
        """
        size = shares.shape[2]
        totals = shares.sum(2).clip(1e-100)
        # Twice what each fitted number would seem to gain, were it independent of the outcome.
        noise = ((np.vecdot(shares, shares) / totals).sum(1) - 1) / size
        found = self._by_moments(shares, totals, noise)
        if self._bins is None:
            return found
        joint = shares @ self._bins
        if_independent = totals[..., None] * self._bins.mean(0)
        by_bins = xlogy(joint, joint / if_independent).sum((1, 2)) / size
        # Twice the bias comes off, so that the bins win only where they clearly see more.
        return np.maximum(found, by_bins - (self._bins.shape[1] - 1) * noise)

    def _by_moments(self, shares: Array, totals: Array, noise: Array) -> Array:
        scores, (size, width) = self._whitened.T, self._whitened.shape
        rank = width if width <= 2 else min(2, shares.shape[1] - 1)
        if rank < width:
            # One row tells of few directions. Sliced inverse regression (Li, 1991) finds them.
            shifts = shares @ self._whitened / np.sqrt(totals)[..., None]
            scores = np.linalg.svd(shifts, full_matrices=False)[2][:, :rank] @ scores
        means = shares @ scores.mT / totals[..., None]
        covariances = np.empty((*totals.shape, rank, rank))
        for i, j in combinations_with_replacement(range(rank), 2):
            products = (scores[..., i, :] * scores[..., j, :])[..., None]
            own = (shares @ products)[..., 0] / totals - means[..., i] * means[..., j]
            covariances[..., i, j] = covariances[..., j, i] = own
        floored = (covariances + _LEAST_VARIANCE * np.eye(rank)) / (1 + _LEAST_VARIANCE)
        fall = -np.vecdot(totals, np.linalg.slogdet(floored)[1]) / size
        bias = rank * (rank + 3) / 2 * noise + (width - rank) * np.minimum(noise, rank / size)
        return (fall - bias) / 2
