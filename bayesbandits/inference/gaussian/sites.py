"""Fits a Gaussian to a GLM's posterior, block by block.

Newton's method finds the mode and its curvature. Expectation propagation (Minka, 2001) then matches
each predictor's mean and variance. With many rows that changes nothing. With few, it matters: the
mode and mean of logistic weights can lie a whole sd apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from math import isfinite, nan, sqrt
from typing import Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError
from bayesbandits.inference.gaussian.blocks import require_room
from bayesbandits.inference.refit.quality import CHECK_DRAWS, Quality

# In sds. An even grid copes with a logistic step better than Gauss-Hermite nodes do.
NODES = np.linspace(-6, 6, 49)
_MOMENTS = np.stack([np.ones_like(NODES), NODES, NODES**2])
_HALF_SQUARES = NODES**2 / 2
# A likelihood sharper than the grid is fine would look like a spike.
_LEAST_VARIANCE = 0.03
_NUDGE = 1e-3
_DENSE_UP_TO = 256
_MOST_STEPS, _MOST_ZOOMS = 100, 16
# Bounds the memory of a second look. So many failures are no freak.
_MOST_RETRIED = 16

# Maps predictors, by node and row, to weighted log likelihoods.
type LogLikelihood = Callable[[Array], Array]


@dataclass
class Sites:
    """Each row's Gaussian stand-in for its likelihood: exp(shift·η − precision·η²/2)."""

    precision: Array
    shift: Array


class Field(Protocol):
    """A Gaussian prior on some rows' predictors, with mean 0."""

    rows: Array

    def solve(self, sites: Sites) -> Array:
        """Condition on the sites, and return the predictors' means."""

    def variances(self) -> Array:
        """Return the predictors' variances under the last sites."""


@dataclass
class Block:
    members: Array
    rows: Array
    design: Array | sparse.csr_array
    mean: Array
    root: Array

    def solve(self, sites: Sites) -> Array:
        matrix = (self.design.T * sites.precision[self.rows]) @ self.design
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray(order="F")
        matrix.flat[:: len(matrix) + 1] += 1
        upper, failed = linalg.lapack.dpotrf(matrix, overwrite_a=True)
        self.root = linalg.lapack.dtrtri(upper, overwrite_c=True)[0]
        self.mean = self.root @ (self.design.T @ sites.shift[self.rows] @ self.root)
        if failed:
            self.mean *= np.nan
        return self.design @ self.mean

    def variances(self) -> Array:
        step, parts = max(1, 2**24 // len(self.root)), []
        root = np.ascontiguousarray(self.root)
        for start in range(0, len(self.rows), step):
            projected = self.design[start : start + step] @ root
            parts.append(np.vecdot(projected, projected))
        return np.concatenate(parts)


def find_blocks(design: sparse.csr_array) -> list[Block]:
    """Group the weights that rows link, leaving out those that no row reads."""
    size = design.shape[1]
    lengths = np.diff(design.indptr)
    rows = np.flatnonzero(lengths)
    if not rows.size:
        return []
    leaders = design.indices[design.indptr[rows]]
    edges = (np.ones(design.nnz, bool), (leaders.repeat(lengths[rows]), design.indices))
    _, labels = connected_components(sparse.coo_array(edges, (size, size)), directed=False)
    rows = rows[np.argsort(labels[leaders], kind="stable")]
    names, starts = np.unique(np.sort(labels[leaders]), return_index=True)
    columns = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[columns], [names, names + 1])
    local = np.empty(size, int)
    ordered, blocks = design[rows], []
    for first, last, start, stop in zip(*bounds, starts, [*starts[1:], len(rows)], strict=True):
        members = columns[first:last]
        require_room(len(members))
        local[members] = np.arange(len(members))
        pointers = ordered.indptr[start : stop + 1]
        entries = slice(pointers[0], pointers[-1])
        values, places = ordered.data[entries], local[ordered.indices[entries]]
        shape = (stop - start, len(members))
        if len(members) <= _DENSE_UP_TO or len(values) > 0.1 * shape[0] * shape[1]:
            part = np.zeros(shape)
            part[np.arange(shape[0]).repeat(np.diff(pointers)), places] = values
        else:
            part = sparse.csr_array((values, places, pointers - pointers[0]), shape)
        blocks.append(Block(members, rows[start:stop], part, np.empty(0), np.empty(0)))
    return blocks


def tilted_moments_of_one(log_tilt: Array) -> tuple[float, float] | None:
    """`tilted_moments` for one row, in far fewer calls. None if no node is possible."""
    logs = log_tilt - _HALF_SQUARES
    if not isfinite(top := logs.item(logs.argmax())):
        return None
    total, first, second = _MOMENTS.dot(np.exp(logs - top)).tolist()
    return first / total, max(second / total - (first / total) ** 2, _LEAST_VARIANCE)


def match_site(
    logp: Callable[[Array], Array], mean: float, variance: float
) -> tuple[float, float, float]:
    """Return one new row's site, as a precision and a shift, and its squared surprise in sds.

    The grid closes in on a likelihood that is sharp or far away. If that fails, all are NaN.
    """
    if not variance:
        return 0.0, 0.0, 0.0
    sd, middle, width = sqrt(variance), 0.0, 1.0
    for _ in range(_MOST_ZOOMS):
        nodes = middle + width * NODES
        tilt = logp(mean + sd * nodes)
        if width != 1 or middle:
            tilt += _HALF_SQUARES - nodes * nodes / 2
        if not (moments := tilted_moments_of_one(tilt)):
            break
        shift, factor = middle + width * moments[0], min(width * width * moments[1], 1.0)
        if abs(moments[0]) > 3:
            middle = shift
        elif moments[1] < 0.05:
            middle, width = shift, sqrt(factor)
        else:
            precision = (1 / factor - 1) / variance
            surprise = shift * shift / max(1 - factor, 1e-3)
            return precision, precision * mean + shift / (factor * sd), surprise
    return nan, nan, nan


def tilted_moments(log_tilt: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a unit normal times exp(log_tilt), given by node and row."""
    logs = log_tilt - _HALF_SQUARES[:, None]
    total, first, second = _MOMENTS @ np.exp(logs - logs.max(0))
    mean = first / total
    return mean, np.maximum(second / total - mean * mean, _LEAST_VARIANCE)


@np.errstate(all="ignore")
def find_mode(blocks: Sequence[Field], offsets: Array, logp: LogLikelihood) -> Sites:
    """Return the sites of the Laplace approximation."""
    # The prior's force on the predictors is -pulls, so its energy is pulls · predictors / 2.
    pulls, predictors = np.zeros((2, len(offsets)))
    for _ in range(_MOST_STEPS):
        below, here, above = logp(offsets + predictors + _NUDGE * np.array([[-1], [0], [1]]))
        precision = ((2 * here - below - above) / _NUDGE**2).clip(0)
        sites = Sites(precision, (above - below) / (2 * _NUDGE) + precision * predictors)
        change = np.zeros(len(offsets))
        for block in blocks:
            change[block.rows] = block.solve(sites) - predictors[block.rows]
        steps = sites.shift - precision * (predictors + change) - pulls
        along, length = pulls @ change, steps @ change
        if length + precision @ change**2 < 1e-4:
            return sites
        for rate in 0.5 ** np.arange(50):
            gain = (logp((offsets + predictors + rate * change)[None]) - here).sum()
            if gain > rate * along + rate**2 * length / 2:
                break
        else:
            break
        pulls, predictors = pulls + rate * steps, predictors + rate * change
    raise ModelError(
        "laplace found no smooth peak: the likelihood is zero, or has a kink, at the best "
        'weights. Use inference="smc".'
    )


@np.errstate(all="ignore")
def refine(
    blocks: Sequence[Field], offsets: Array, logp: LogLikelihood, sites: Sites, tolerance: float
) -> Sites | None:
    """Fit the blocks in place, until no predictor moves by `tolerance` sds. None if that fails."""
    means, sds, informed = (
        np.zeros(len(offsets)),
        np.ones(len(offsets)),
        np.zeros(len(offsets), bool),
    )
    rate, last = 0.8, np.inf
    for step in range(_MOST_STEPS):
        before = means.copy(), sds.copy()
        for block in blocks:
            means[block.rows], own = block.solve(sites), block.variances() ** 0.5
            informed[block.rows], sds[block.rows] = own != 0, np.where(own == 0, 1, own)
        moved = (
            ((np.abs(means - before[0]) + np.abs(sds - before[1])) / sds).max() if step else np.inf
        )
        if moved < tolerance * rate:
            return sites
        if np.isnan(moved) or rate < 0.02:
            break
        rate, last = rate * (0.7 if moved > last else 1), moved
        gaps = sds * NODES[:, None]
        slope = sites.shift - sites.precision * means
        own = gaps * (slope - sites.precision * gaps / 2)
        shift, factor = tilted_moments(np.where(informed, logp(offsets + means + gaps) - own, 0))
        precision = (sites.precision + (1 / factor - 1) / sds**2).clip(0)
        slope = slope + shift * (1 / sds + (precision - sites.precision) * sds)
        sites = Sites(
            sites.precision + rate * (precision - sites.precision),
            sites.shift + rate * (slope + precision * means - sites.shift),
        )
    return None


def fit(
    blocks: Sequence[Field],
    offsets: Array,
    logp: LogLikelihood,
    start: Sites | None,
    tolerance: float,
) -> Sites:
    """Fit the blocks in place, from earlier sites if that works, and else from the mode."""
    if start is not None and (sites := refine(blocks, offsets, logp, start, tolerance)):
        return sites
    mode = find_mode(blocks, offsets, logp)
    if sites := refine(blocks, offsets, logp, mode, tolerance):
        return sites
    for block in blocks:
        block.solve(mode)
    return mode


@np.errstate(all="ignore")
def judge(blocks: list[Block], offsets: Array, logp: LogLikelihood) -> Quality:
    """Judge each block alone, as blocks are independent."""
    verdicts = _verdicts(blocks, offsets, logp, CHECK_DRAWS)
    # One freak draw can fail a sound block, so a narrow failure is settled by a larger sample.
    narrow = [i for i, v in enumerate(verdicts) if v.trouble and v.efficiency > 0.5]
    if 0 < len(narrow) <= _MOST_RETRIED:
        again = _verdicts([blocks[i] for i in narrow], offsets, logp, 10 * CHECK_DRAWS)
        for i, verdict in zip(narrow, again, strict=True):
            verdicts[i] = verdict
    ks, efficiencies, troubles = zip(*map(astuple, [Quality(), *verdicts]), strict=True)
    return Quality(max(ks), min(efficiencies), max(troubles))


def _verdicts(blocks: list[Block], offsets: Array, logp: LogLikelihood, size: int) -> list[Quality]:
    rng, log_ratios = np.random.default_rng(0), np.zeros((len(blocks), size))
    # A few weights of each block are enough to show a shift.
    watched = [np.empty((min(len(block.mean), 32), size)) for block in blocks]
    step = max(1, 2**22 // max(1, len(offsets)))
    for start in range(0, size, step):
        draws = slice(start, min(start + step, size))
        predictors = np.repeat(offsets[:, None], draws.stop - start, 1)
        for block, ratios, kept in zip(blocks, log_ratios, watched, strict=True):
            standard = rng.standard_normal((len(block.mean), draws.stop - start))
            z = block.mean[:, None] + block.root @ standard
            ratios[draws] = ((standard**2).sum(0) - (z**2).sum(0)) / 2
            kept[:, draws] = z[: len(kept)]
            predictors[block.rows] += block.design @ z
        values = logp(predictors.T)
        for block, ratios in zip(blocks, log_ratios, strict=True):
            ratios[draws] += values[:, block.rows].sum(1)
    return list(map(Quality.of, np.nan_to_num(log_ratios, nan=-1e300), watched))
