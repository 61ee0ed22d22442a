"""A weighted sample of the hyperparameters, with the model's Gaussian weights integrated out.

A value's *correction* is added to its marginal log likelihood, to make up for what the sites miss
at that value.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.gaussian.core.precision import Conditional, Sums
from bayesbandits.inference.gaussian.joint import ELEMENTS_AT_ONCE
from bayesbandits.inference.particles.target import Cloud, Posterior
from bayesbandits.inference.particles.tempering import Sampler
from bayesbandits.inference.weights import (
    effective_size,
    pick,
    relative,
    replace_weightless,
    systematic,
)
from bayesbandits.model.closed_forms.latent import LatentForm, Prior
from bayesbandits.model.kernels.likelihood import finite, is_possible
from bayesbandits.progress import report

# A search, for a far tail or from the prior, uses at least this many values.
_FOR_A_SEARCH = 160
_FEWEST_MOVED = 512
# Each evaluation factors a matrix for every value, so MCMC gives up early and lets another engine
# take over.
_BUDGET = 50
# With fewer effective values for each hyperparameter, no proposal can be fitted to them.
_FEWEST_TO_FOLLOW = 5
# Past this many numbers in a value's Gaussian, log weights are interpolated, to within this error.
_COSTLY, _INTERPOLATION_ERROR, _VALUES_FOR_A_TERM = 60_000, 0.06, 3
_MOST_SIZE, _MOST_AT_ONCE = 2048, 512


def _priors(form: LatentForm, hyper: Theta) -> Iterator[Prior]:
    step = min(max(1, ELEMENTS_AT_ONCE // form.value_size), _MOST_AT_ONCE)
    for start in range(0, len(hyper[0]), step):
        yield form.prior([values[start : start + step] for values in hyper])


@dataclass(frozen=True)
class Marginal:
    """The marginal log likelihood of the hyperparameters, with the weights integrated out."""

    form: LatentForm
    sums: Sums
    correction: Callable[[Conditional], Array] | None

    @property
    def outcome(self) -> str:
        return next(iter(self.form.links))

    def parts(self, priors: Iterable[Prior]) -> tuple[Array, Array]:
        """Return the log likelihood without its correction and with it."""
        own, totals = [], []
        for prior in priors:
            report("Learning the rows")
            gaussian = self.sums.given(prior)
            own.append(gaussian.log_marginal)
            totals.append(own[-1] + (self.correction(gaussian) if self.correction else 0))
        return finite(np.concatenate(own)), finite(np.concatenate(totals))

    def __call__(self, priors: Iterable[Prior]) -> Array:
        return self.parts(priors)[1]


class _MarginalPosterior(Posterior):
    def likelihood(self, theta: Theta, terms: Sequence[Any]) -> Array | float:
        return sum((term(_priors(term.form, theta)) for term in terms), 0.0)


class Hyperparameters(Stateful):
    """A weighted sample of the hyperparameters. Methods that take new sums return a new object."""

    learned = ("_sampler", "points", "log_weights", "corrections", "_marginals", "_exact")

    @np.errstate(all="ignore")
    def __init__(self, form: LatentForm, sums: Sums, rng: np.random.Generator) -> None:
        self._form, self._fewest = form, max(64, 24 * form.space.size)
        self._sampler = Sampler(form.hyper, self._fewest, True, _FEWEST_MOVED).working_copy(rng)
        self._sampler.mixer.budget = _BUDGET
        points, log_weights = self._sampler.prior()
        target = _MarginalPosterior(form.hyper, [Marginal(form, sums, None)])
        cloud = target.evaluate(points)
        # A vague prior has draws that overflow.
        sound = is_possible(cloud.base)
        if not sound.any():
            raise Unsuitable("the hyperparameters' prior draws overflow")
        self._place(cloud, np.where(sound, log_weights, -np.inf), target)

    def _place(self, cloud: Cloud, log_weights: Array, target: Posterior) -> None:
        pooled = log_weights - np.logaddexp.reduce(log_weights, 1, keepdims=True)
        self.points, self.log_weights = replace_weightless(cloud.points, pooled.reshape(1, -1))
        self._forget_priors()
        marginal, totals = target.old[0], cloud.base - self._form.space.unpack(self.points)[1]
        self._marginals = self._uncorrected(marginal.sums) if marginal.correction else totals
        self.corrections = totals - self._marginals
        self._exact = self._marginals  # as they were when last evaluated at every value

    def _uncorrected(self, sums: Sums) -> Array:
        return Marginal(self._form, sums, None)(self._all_priors())

    def _forget_priors(self) -> None:
        self._batches: list[Prior] = []
        self._singles: dict[int, Prior] = {}
        self._cumulative = relative(self.log_weights[0]).cumsum()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._forget_priors()

    @property
    def doubt(self) -> str:
        return self._sampler.doubt

    @property
    def has_low_ess(self) -> bool:
        return self._sampler.has_low_ess(relative(self.log_weights))

    def _all_priors(self) -> list[Prior]:
        if not self._batches:
            self._batches = list(_priors(self._form, self._form.space.theta(self.points)))
        return self._batches

    def pick(self, rng: np.random.Generator) -> int:
        return pick(self._cumulative, rng)

    def prior(self, position: int) -> Prior:
        if position not in self._singles:
            batch, within = divmod(position, len(self._all_priors()[0].sds))
            self._singles[position] = self._batches[batch].take(within)
        return self._singles[position]

    def picks(self, size: int, rng: np.random.Generator) -> Array:
        """Return the indices of `size` values, by systematic resampling.

        The values are first sorted by the first hyperparameter, which lowers the resampling error.
        """
        order = self.points[0].argsort()
        return order[systematic(relative(self.log_weights[:, order]), size, rng)]

    def quantiles(self, *levels: float) -> Array:
        weights = relative(self.log_weights[0])
        return np.quantile(self.points, levels, 1, weights=weights, method="inverted_cdf")

    def reweighed(self, sums: Sums) -> Self:
        """Return the same values reweighted for new sums. The corrections stay as they were."""
        new = copy(self)
        guess = self._interpolated(sums)
        new._marginals = self._uncorrected(sums) if guess is None else guess
        new._exact = new._marginals if guess is None else self._exact
        new._set(self.log_weights + (new._marginals - self._marginals))
        return new

    def _interpolated(self, sums: Sums) -> Array | None:
        """Estimate every value's marginal log likelihood from exact results at a few of them.

        A quadratic in the hyperparameters is fitted to the change since the last full evaluation.
        Return None if that evaluation is cheap enough, or if the quadratic fits badly.
        """
        live = np.flatnonzero(is_possible(self._exact) & (self.log_weights[0] > -np.inf))
        first, second = np.triu_indices(len(self.points) + 1)
        count = _VALUES_FOR_A_TERM * len(first)
        if self._form.value_size < _COSTLY or len(live) < 2 * count:
            return None
        order = live[self.log_weights[0, live].argsort()]
        likely = relative(self.log_weights[0, order]).cumsum()
        levels = (np.arange(count // 2) + 0.5) / (count // 2)
        by_weight, evenly = (
            likely.searchsorted(levels * likely[-1]),
            (levels * len(order)).astype(int),
        )
        some = order[np.union1d(by_weight, evenly)]
        gains = Marginal(self._form, sums, None)(map(self.prior, some.tolist())) - self._exact[some]
        scaled = (self.points.T - self.points[:, some].mean(1)) / (
            self.points[:, some].std(1) + 1e-12
        )
        scaled = np.column_stack([np.ones(len(scaled)), scaled])
        terms = scaled[:, first] * scaled[:, second]
        fitted = terms @ np.linalg.lstsq(terms[some], gains)[0]
        if not (len(some) > count / 2 and np.std(fitted[some] - gains) < _INTERPOLATION_ERROR):
            return None
        return self._exact + fitted.clip(gains.min(), gains.max())

    def change_from(self, earlier: Self) -> float:
        """Return the chi-squared distance from earlier weights on the same values."""
        old, new = (softmax(each.log_weights[0]) for each in (earlier, self))
        return float(((new - old) ** 2 / (old + 1e-300)).sum())

    def _set(self, log_weights: Array) -> None:
        possible = is_possible(self._marginals + self.corrections) & (self.log_weights > -np.inf)
        self.log_weights = np.where(possible, log_weights, -np.inf)
        self._cumulative = relative(self.log_weights[0]).cumsum()

    def refitted(self, marginal: Marginal, rng: np.random.Generator, search: bool) -> Self:
        """Return the sample for new sums, renewed if its effective sample size is low.

        A `search` draws many new values, to find tails that have gained weight.
        """
        new, target = copy(self), _MarginalPosterior(self._form.hyper, [marginal])
        new._marginals, totals = marginal.parts(self._all_priors())
        new._exact = new._marginals
        if marginal.correction:
            new.corrections = totals - new._marginals
        gains = (new._marginals - self._marginals) + (new.corrections - self.corrections)
        new._set(self.log_weights + gains)
        if not (search or new.has_low_ess):
            return new
        new._sampler = sampler = self._sampler.working_copy(rng)
        points, log_weights, size = new.points, new.log_weights, sampler.size
        effective = effective_size(relative(log_weights))
        is_lost = not effective >= _FEWEST_TO_FOLLOW * (1 + len(points))
        if search or is_lost:
            sampler.size, sampler.redraws = max(size, _FOR_A_SEARCH, 80 * len(points)), True
        if is_lost:
            try:
                points, log_weights = sampler.afresh(target)
            except ValueError:
                raise Unsuitable("no value of the hyperparameters explains the rows") from None
        new._place(*sampler.renew(points, log_weights, target), target)
        sampler.size = size
        return new

    def needed(self, sensitivity: float) -> int:
        """Return the effective sample size of hyperparameter values that decisions need.

        It grows with `sensitivity`, the share of the rewards' variance that is due to the
        hyperparameters. It also grows with their number, as a few evenly spread values can cover
        one or two dimensions.
        """
        return int(max(self._fewest, sensitivity * min(_MOST_SIZE, 200 * len(self.points) ** 1.5)))

    def resized(self, marginal: Marginal, size: int, rng: np.random.Generator) -> Self:
        new = copy(self)
        new._sampler = sampler = self._sampler.working_copy(rng)
        sampler.size = size
        is_wasteful = sampler.redraws and self.log_weights.size > 3 * sampler.size
        if is_wasteful or new.has_low_ess or not sampler.redraws:
            sampler.redraws = True  # a proposal may fit now, with more values to go by
            target = _MarginalPosterior(self._form.hyper, [marginal])
            new._place(*sampler.renew(self.points, self.log_weights, target), target)
        return new
