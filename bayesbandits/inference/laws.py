"""The candidates for the CDF of the wait for a success, which are called *laws*.

Early in a test, only the shape of the waits tells how many successes are still to come. A shape
that was missing here would therefore bias the rates, however many reports had come.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product, starmap
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from bayesbandits.data.types import Array

# Ages are rounded up to these edges, so that the cost does not grow with the decisions.
_SHORTEST, _STEP = 1e-7, log(1.04)
EDGES = np.append(0, _SHORTEST * np.exp(_STEP * np.arange(650)))

# The shapes other than the exponential, by family, each with its prior weight among them.
_SHAPES = {
    stats.weibull_min: {0.5: 5, 0.7: 4, 0.85: 3, 1.4: 5, 2: 5, 3: 3, 6: 3},
    stats.gamma: {1.5: 4, 2: 4, 3: 4},
    stats.lognorm: {0.5: 4, 0.65: 4, 0.8: 4, 1: 4, 1.25: 3, 1.6: 3, 2: 2},
    stats.lomax: {1.1: 3, 1.8: 3, 3: 3},
}
# The prior chance that the waits are exponential.
_EXPONENTIAL_UNDER_EXPIRY, _EXPONENTIAL_UNDER_DELAY = 0.5, 0.9
# The prior odds of a mixture of quick and slow waits, and of a fixed wait.
_MIXED, _FIXED = 0.02, 0.02
# Under a `Delay` the exponential laws come first. Being the likeliest, they get the fine grid.
_FINE_LOG_MEANS, _COARSE_LOG_MEANS = np.linspace(-9, 9, 361), np.linspace(-6, 6, 61)
EXPONENTIALS = slice(len(_FINE_LOG_MEANS))


def edge_of(ages: Array) -> Array:
    """Return the position of the first edge at or after each age."""
    with np.errstate(divide="ignore"):
        steps = np.ceil(np.log(ages / _SHORTEST) / _STEP - 1e-9).clip(0, len(EDGES) - 2)
    return (steps.astype(int) + 1) * (ages > 0)


@dataclass(frozen=True, kw_only=True)
class Laws:
    """Candidates for an arm's law of the wait, and how far to trust them."""

    cdf: Array  # by edge and law
    log_prior: Array
    own_law_chance: float = 1.0  # the prior chance that an arm does not share the others' law
    # Waits are rounded to this many edges. Reports that are gathered once a minute would otherwise
    # favour whichever law has a spike there.
    bin: int = 1
    stray: float = 1e-12  # the likelihood of a wait that a law all but rules out
    most_reports: float = np.inf  # an arm's evidence on its law counts as at most this many
    # A flat prior expects a large rate, and so would explain a lack of reports by long waits. If
    # this is true, the laws are weighed as if the prior were flat on the log of the rate.
    ignores_scale: bool = False
    # For each law, the ends of the range of log mean waits that it stands for.
    log_means: Array | None = None


class _TwoSpeeds(NamedTuple):
    """A mixture of two exponentials: a `share` with mean 1 / `ratio`, and the rest with mean 1."""

    share: float
    ratio: float

    def cdf(self, ages: Array) -> Array:
        return -self.share * np.expm1(-self.ratio * ages) - (1 - self.share) * np.expm1(-ages)

    def mean(self) -> float:
        return self.share / self.ratio + 1 - self.share


def _shapes(exponential: float) -> list[tuple[Any, float]]:
    """List the shapes as SciPy distributions with their prior chances, the exponential first."""
    others = [(f(s), weight) for f, shapes in _SHAPES.items() for s, weight in shapes.items()]
    each = (1 - exponential) / sum(weight for _, weight in others)
    return [(stats.expon(), exponential), *((shape, each * weight) for shape, weight in others)]


def _log_shares(prior: Array) -> Array:
    return np.log(prior / prior.sum())


@cache
def delay_laws() -> Laws:
    """Return the laws for a `Delay`, in units of the user's guess at the mean wait.

    Whatever the shape, the mean wait has a LogNormal(0, 1) prior.
    """
    shapes = _shapes(_EXPONENTIAL_UNDER_DELAY)
    mixtures = list(starmap(_TwoSpeeds, product((0.2, 0.45, 0.7), (10, 100, 1e4))))
    shapes += [(mixture, _MIXED / len(mixtures)) for mixture in mixtures]
    cdfs, priors, ranges = [], [], []
    for position, (shape, chance) in enumerate(shapes):
        log_means = _COARSE_LOG_MEANS if position else _FINE_LOG_MEANS
        step = log_means[1] - log_means[0]
        cdfs.append(shape.cdf(EDGES[:, None] * shape.mean() / np.exp(log_means)))
        priors.append(chance * step * stats.norm.pdf(log_means))
        ranges.append([log_means - step / 2, log_means + step / 2])
    return Laws(
        cdf=np.hstack(cdfs), log_prior=_log_shares(np.hstack(priors)), log_means=np.hstack(ranges)
    )


@cache
def expiry_laws() -> Laws:
    """Return the laws for an `Expiry`, in units of that expiry.

    They are the shapes truncated at the expiry, mixtures of two such Weibulls, and fixed waits.
    """

    def truncated(shape: Any, scales: Any) -> Array:
        """Return the CDFs under which 63% of the waits, before truncation, end by each scale."""
        cdf = shape.cdf(np.divide.outer(EDGES.clip(0, 1), scales) * shape.isf(np.exp(-1)))
        return cdf / cdf[-1]

    # Waits far below the expiry are over so soon that coarse steps will do.
    scales = np.append(np.geomspace(_SHORTEST / 4, 1e-3, 14)[:-1], np.geomspace(1e-3, 2, 35))
    by_scale = np.where(scales < 0.3, 1, 0.25)  # most waits should end well before the expiry
    shapes = _shapes(_EXPONENTIAL_UNDER_EXPIRY)
    singles = [truncated(shape, scales) for shape, _ in shapes]
    priors = [chance * by_scale / by_scale.sum() for _, chance in shapes]

    weibulls = [truncated(stats.weibull_min(shape), scales) for shape in (1, 5)]
    fasts, slows = range(0, len(scales), 3), [*range(0, 28, 3), *range(28, 45)]
    pairs = [
        (1 - share) * cdf[:, fast] + share * cdf[:, slow]
        for fast, slow, cdf, share in product(fasts, slows, weibulls, (0.1, 0.3, 0.55))
        if scales[slow] > 3 * scales[fast] and (3e4 * scales[fast] > scales[slow] or fast == 0)
    ]
    steps = [1.0 * (wait <= EDGES) for wait in EDGES[(EDGES > 0.003) & (EDGES <= 1)]]
    priors += [np.full(len(pairs), _MIXED / len(pairs)), np.full(len(steps), _FIXED / len(steps))]
    return Laws(
        cdf=np.column_stack([*singles, *pairs, *steps]),
        log_prior=_log_shares(np.hstack(priors)),
        own_law_chance=0.1,
        bin=10,
        stray=1e-4,
        most_reports=200,
        ignores_scale=True,
    )
