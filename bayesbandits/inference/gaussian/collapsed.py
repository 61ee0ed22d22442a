"""The `collapsed` engine, for models that are a GLM once their hyperparameters are given.

Each row joins running sums at once; one that is not Normal does so through a moment-matched site.
A Normal outcome may have a noise for each level of an index. A decision picks one weighted value of
the hyperparameters, and draws the weights given it. The more the rewards depend on the
hyperparameters, the more values are kept, and the more often they are weighed again.

Progress is counted as *growth*, which `checked.py` defines.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import isfinite, sqrt
from typing import Any, Self, cast

import numpy as np

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.inference.draws import Draws, RewardDraws, ThetaDraws
from bayesbandits.inference.gaussian import checks
from bayesbandits.inference.gaussian.checked import LONGEST_WEIGHING, CheckedGaussian, Step
from bayesbandits.inference.gaussian.core.chain_sums import ChainSums
from bayesbandits.inference.gaussian.core.precision import Conditional
from bayesbandits.inference.gaussian.hyperparameters import Hyperparameters, Marginal
from bayesbandits.inference.gaussian.joint import Joint
from bayesbandits.inference.gaussian.latent import (
    PRECISION,
    SHIFT,
    LatentApproximation,
    fit_rows,
    no_sums,
)
from bayesbandits.inference.gaussian.pool import SPARE, Pool
from bayesbandits.inference.gaussian.sites import match_site
from bayesbandits.model.closed_forms.chain import ChainForm
from bayesbandits.model.closed_forms.latent import MOST_SHARED, GroupedForm, LatentForm
from bayesbandits.model.closed_forms.links import ConcaveLink, NormalLink
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.time_dims import has_time

# Growth g moves an arm's chance by about 0.4 √(g × pace × sensitivity). That is kept to 0.02.
_STALENESS, _SHORTEST_WEIGHING = 0.0025, 0.0025
_SLOWEST_PACE = 0.2
# Sites and hyperparameters are fitted in turn, until the hyperparameters move by under this many
# sds.
_CONVERGED, _MOST_TURNS = 0.7, 5
_VALUES_FOR_SENSITIVITY = 24
# A row is influential if its site adds this share to its predictor's precision. If it also moves
# the predictor by more than this squared number of sds, the other sites need a refit soon.
_INFLUENTIAL, _JUMP = 0.2, 0.7
_SURPRISE_FOR_A_DISPERSION = 2
_MOST_ROUNDING = 0.1
LONGEST_DENSE_PATH = 100  # in weights. Past this, a banded precision is quicker.
_MOST_IN_A_POOL = 2**21  # numbers


def latent_form(program: Program) -> LatentForm:
    """Return the layout of the model's weights: in independent groups, or as a banded chain.

    The chain is preferred for a long time series. If the preferred layout does not apply, the other
    is tried for a model that has time or many weights.
    """
    timed, size = has_time(program.graph), program.theta_size
    first, second = GroupedForm, ChainForm
    if timed and size > LONGEST_DENSE_PATH:
        first, second = second, first  # type: ignore[assignment]
    try:
        return program.derive(first)
    except Unsuitable as reason:
        if timed or size > MOST_SHARED:
            with suppress(Unsuitable):
                return program.derive(second)
        raise Unsuitable(*reason.args) from None


class CollapsedEngine(CheckedGaussian):
    name = "collapsed"
    learned = (
        *CheckedGaussian.learned,
        "_sums",
        "_hyper",
        "_sensitivity",
        "_informed",
        "_middle",
        "_fitted_mean",
        "_is_rounded",
        "_pace",
    )

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        self._form = form = latent_form(program)
        super().__init__(program, rng, form.space.names)
        self._has_sites, self._has_time = form.has_sites, has_time(program.graph)
        self._sums, self._noise_size = no_sums(form), form.noise_size
        self._hyper = Hyperparameters(form, self._sums, rng)
        self._sensitivity = 1.0  # the share of the rewards' variance due to the hyperparameters
        self._informed = 0  # the number of coefficients that some row has read
        self._is_rounded = False  # whether rounding error may have spoiled the posterior
        self._pace = 1.0  # how fast the hyperparameters' weights change, for a unit of growth
        self._set_typical(self._hyper.quantiles(0.5)[0])
        # The rows that have sites. Only particles need those that came after the last refit.
        self._sited: list[Batch] = []
        # The Gaussian of the last draw, which the next row can reuse.
        self._latest: Conditional | None = None
        self._pool: Pool | None = None

    def state(self) -> dict[str, Any]:
        sited = [vars(batch) for batch in self._sited] if self._particles else []
        latest = self._latest and self._latest.prior.hyper
        pool = self._pool and vars(self._pool)
        return super().state() | {"sited": sited, "latest": latest, "pool": pool}

    @np.errstate(all="ignore")
    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._typical = self._form.prior(self._form.space.theta(self._middle[:, None]))
        self._sited, latest = [Batch(**batch) for batch in state["sited"]], state["latest"]
        self._latest = latest and self._sums.given(self._form.prior(latest))
        self._pool = state["pool"] and Pool(**state["pool"])

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng, self._pool = rng, None

    def _copy(self) -> Self:
        new = super()._copy()
        new._sums, new._sited = self._sums.copy(), list(self._sited)
        return new

    def _approximation(self) -> LatentApproximation:
        return LatentApproximation(self._form, self._sums, self._sited)

    # Learning

    @np.errstate(all="ignore")
    def _step(self, outcome: str, row: Row, weight: float) -> Step | None:
        form, link, columns = self._form, self._form.links[outcome], as_columns(row)
        slopes, groups = form.design(outcome, columns, 1)
        noise = form.first_noise[outcome] + (columns[link.column].item() if link.column else 0)
        gaussian = self._latest or self._typical_gaussian()
        if isinstance(link, NormalLink):
            slopes[-1] -= link.values(columns)
            error, variance = (part.item() for part in gaussian.moments(slopes, groups))
            precision = (weight / np.square(link.multiples(columns, 1))).item()
            surprise = error * error / (variance + gaussian.prior.sds[0, noise] ** 2 / precision)
            shift = skew = urgency = 0.0
            if self._has_time:
                urgency = self._news_of_a_step(error, variance, surprise)
        else:
            fit = partial(self._match, cast("ConcaveLink", link), columns, weight, slopes, groups)
            variance, precision, shift, surprise, skew = fit(gaussian)
            if not precision * variance < _INFLUENTIAL and gaussian is self._latest:
                # An influential site depends on the hyperparameters, so it is fitted at their
                # typical value.
                gaussian = self._typical_gaussian()
                variance, precision, shift, surprise, skew = fit(gaussian)
            jump = surprise * (1 - 1 / (1 + precision * variance))
            urgency = max(jump - _JUMP, 0.0) / 3
            if cast("ConcaveLink", link).reads:
                # Only a refit learns a dispersion, and a surprising row says much about it.
                urgency += (
                    max(surprise - _SURPRISE_FOR_A_DISPERSION, 0.0) * 3 / (self.seen + weight)
                )
        if not (gaussian.is_factored[0] and isfinite(surprise + variance + precision)):
            return None
        group: Any = groups.T[0]
        novelty = self._sums.novelty(slopes[:, 0], group, noise, precision) / (self._informed + 1)

        def install() -> None:
            self._sums.add_row(slopes[:, 0], group, noise, precision, shift, weight)
            self._pool = self._pool and self._pool.plus(outcome, row, weight)
            self._latest = None
            if self._particles and not isinstance(link, NormalLink):
                own = self._program.as_batch(outcome, [row]).columns
                own |= {PRECISION: np.array([precision]), SHIFT: np.array([shift])}
                self._sited.append(Batch(outcome, own, np.array([weight])))

        return Step(install, surprise, skew, novelty, urgency)

    def _news_of_a_step(self, error: float, variance: float, surprise: float) -> float:
        """Return the extra growth from a surprising row in a model with a process over time.

        Such a row says far more than others about the size of the process's steps. The result is
        the squared number of sds by which it would move the log of that size, up to a limit.
        """
        share = variance * surprise / error**2 if error else 0.0  # of the forecast's variance
        slope = (surprise - 1) * share
        if not slope > 0.5:
            return 0.0
        low, high = self._hyper.quantiles(0.16, 0.84)
        return min(float(slope * np.median(high - low) / 2) ** 2, LONGEST_WEIGHING)

    def _match(
        self,
        link: ConcaveLink,
        columns: Columns,
        weight: float,
        slopes: Array,
        groups: Array,
        gaussian: Conditional,
    ) -> tuple[float, ...]:
        """Return the variance of a row's predictor, followed by the results of `match_site`."""
        mean, variance = (part.item() for part in gaussian.moments(slopes, groups))

        def logp(values: Array) -> Array:
            return weight * link.logp(values[:, None], gaussian.prior.hyper, columns)[:, 0]

        return variance, *match_site(logp, mean, variance)

    def _keep_for_refit(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            link, n = self._form.links[batch.outcome], len(batch)
            slopes, _ = self._form.design(batch.outcome, batch.columns, n)
            sizes = np.vecdot(slopes.T, slopes.T)
            if isinstance(link, NormalLink):
                multiples = link.multiples(batch.columns, n)
                sizes = (sizes + link.values(batch.columns) ** 2) / np.maximum(multiples, 0) ** 2
            bad = np.flatnonzero(~np.isfinite(sizes))
            if not bad.size and not isinstance(link, NormalLink):
                bad = self._program.impossible_rows(batch)
            if bad.size:
                raise self._program.impossible(batch.outcome, batch.row(bad[0]))

    def _refit_and_check(self) -> None:
        self._pool = None
        super()._refit_and_check()

    def _refit_interval(self) -> float:
        """Return the growth between refits, which rises from 0.03 to 0.7 as rows accumulate."""
        return min(0.03 + sqrt(self.seen) / 80, 0.7)

    def _weighing_interval(self) -> float:
        interval = _STALENESS / max(self._sensitivity * self._pace, 1e-9)
        return min(max(interval, _SHORTEST_WEIGHING), LONGEST_WEIGHING)

    def _plan_weighing(self) -> None:
        super()._plan_weighing()
        if not self._particles:  # particles' coordinates depend on the chain's window of days
            self._sums.focus()

    def _weigh_hyperparameters(self) -> bool:
        earlier, self._hyper = self._hyper, self._hyper.reweighed(self._sums)
        # Rows may say little about the hyperparameters, as about the spread of a few groups.
        pace = self._hyper.change_from(earlier) / self._weighing_interval()
        self._pace = min(max(pace, 0.7 * self._pace, _SLOWEST_PACE), 1.0)
        self._informed = self._sums.informed()
        return not self._hyper.has_low_ess

    def _shift(self) -> float:
        return float(abs(self._typical_gaussian().noise_for(self._fitted_mean)).max())

    def _fit_sites(self, hyper: Array) -> None:
        assert self.evidence is not None
        self.evidence = self.evidence.extended([])
        for point in hyper, self._form.ordinary[:, 0]:  # under a vague prior, one may be absurd
            try:
                self._sums, self._sited, correction = fit_rows(
                    self._form, self.evidence.batches(), point
                )
            except ModelError:
                continue
            self._latest, self._informed = None, self._sums.informed()
            self._set_typical(point)
            self._marginal = Marginal(self._form, self._sums, correction)  # until the next row
            return
        raise Unsuitable("the likelihood has no smooth peak in the weights")

    def _refit(self, thoroughly: bool) -> None:
        particles = self._particles
        middle = particles.typical(self._rng) if particles else self._hyper.quantiles(0.5)[0]
        for turn in range(_MOST_TURNS):
            before = middle
            self._fit_sites(middle)
            self._hyper = self._hyper.refitted(self._marginal, self._rng, thoroughly and not turn)
            low, middle, high = self._hyper.quantiles(0.16, 0.5, 0.84)
            if not self._sited or (abs(middle - before) <= _CONVERGED * (high - low) / 2).all():
                break
        self._set_typical(middle)
        self._is_rounded = bool(self._typical_gaussian().rounding[0] > _MOST_ROUNDING)

    @property
    def doubt(self) -> str:  # type: ignore[override]
        if self._is_rounded:
            return (
                "the outcomes are so large beside their noise that rounding may spoil the "
                "posterior. Subtract a typical value from them, and from the model's mean."
            )
        if self._particles:  # they have their own values of the hyperparameters
            return self._particles.doubt
        return self._hyper.doubt and f'{self._hyper.doubt} Try inference="smc".'

    # Checking

    def _corrections(self, values: Array) -> Array:
        assert self._marginal.correction is not None
        prior = self._form.prior(self._form.space.theta(values))
        return self._marginal.correction(self._sums.given(prior))

    def _size_hyperparameters(self, requests: checks.Requests, in_use: bool) -> None:
        self._sensitivity = self._measure_sensitivity(requests)
        needed = self._hyper.needed(self._sensitivity)
        self._mixer.distinct = 2 * needed
        if in_use:
            self._hyper = self._hyper.resized(self._marginal, needed, self._rng)

    def _measure_sensitivity(self, requests: checks.Requests) -> float:
        joint = Joint(self._approximation(), np.arange(self._noise_size))
        values = self._hyper_draws(_VALUES_FOR_SENSITIVITY, self._rng).repeat(8, 1)
        points, samples = joint.completed(values, self._rng), []
        for hyper in values, self._rng.permutation(values, axis=1):
            points[: len(hyper)] = hyper
            samples.append(requests.rewards(joint, points, self._rng))
        return checks.sensitivity(*samples)

    # Drawing

    def _hyper_draws(self, size: int, rng: np.random.Generator) -> Array:
        return self._hyper.points[:, self._hyper.picks(size, rng)]

    def lasting_draws(self, size: int, rng: np.random.Generator) -> ThetaDraws | None:
        program = self._program
        if SPARE * size * program.theta_size > _MOST_IN_A_POOL:
            return None
        pool = self._pool and self._pool.used(program, size)
        self._pool = pool = pool or Pool.of(partial(self.draws, rng=rng), size)
        return pool.draws(program)

    def _typical_gaussian(self) -> Conditional:
        return self._sums.given(self._typical)

    @np.errstate(all="ignore")
    def _set_typical(self, point: Array) -> None:
        self._middle = point
        self._typical = self._form.prior(self._form.space.theta(point[:, None]))
        self._fitted_mean = self._typical_gaussian().normals(np.zeros((1, self._noise_size)))

    def _theta(self, gaussian: Conditional, noise: Array) -> Theta:
        z = gaussian.weights(noise[None])[0]
        return self._form.theta(z, [values[0] for values in gaussian.prior.hyper])

    @np.errstate(all="ignore")
    def draw(self) -> Theta:
        if self._particles:
            point, noise = self._particles.pick(self._noise_size, self._rng)
            prior = self._form.prior(self._form.space.theta(point[:, None]))
        else:
            prior = self._hyper.prior(self._hyper.pick(self._rng))
            noise = self._rng.standard_normal(self._noise_size)
        gaussian = self._sums.given(prior)
        if not gaussian.is_factored[0]:  # the newest rows have ruled out an extreme value
            gaussian = self._typical_gaussian()
        self._latest = gaussian
        return self._theta(gaussian, noise)

    def _in_front(self, columns: Columns, n: int) -> tuple[Kernel, Array] | None:
        """Return the function from predictors to rewards, and the rows' slopes, for a quick draw.

        Return None unless the weights form a chain, no particles are in use, and the rows read only
        the front: the latest days' weights and the shared ones (see `core/chain_sums.py`).
        """
        form, sums = self._form, cast("ChainSums", self._sums)
        if self._particles or not (isinstance(form, ChainForm) and form.reward):
            return None
        rows = sums.front.rows(*form.design(form.reward.outcome, columns, n))
        return None if rows is None else (form.reward.kernel, rows)

    def _front_gaussian(self, position: int) -> Any:
        gaussian = self._sums.given(self._hyper.prior(position))
        return gaussian if gaussian.is_factored[0] else self._typical_gaussian()

    @np.errstate(all="ignore")
    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        found = self._in_front(columns, n) if scale == 1 else None
        if found is None:
            return super().draw_rewards(columns, n, scale)
        self._latest = gaussian = self._front_gaussian(self._hyper.pick(self._rng))
        (predictors,) = gaussian.draw_in_front(found[1], 1, self._rng)
        return found[0].one([predictors, *(own[0] for own in gaussian.prior.hyper)], columns, n)[0]

    @np.errstate(all="ignore")
    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> Draws:
        found = self._in_front(columns, n)
        if found is None:
            return self.draws(size, rng)
        positions, counts = np.unique(self._hyper.picks(size, rng), return_counts=True)
        gaussians = [self._front_gaussian(position) for position in positions.tolist()]
        predictors = [
            g.draw_in_front(found[1], k, rng) for g, k in zip(gaussians, counts, strict=True)
        ]
        hyper = zip(*(gaussian.prior.hyper for gaussian in gaussians), strict=True)
        given = [np.vstack(predictors), *(np.concatenate(own).repeat(counts, 0) for own in hyper)]
        return RewardDraws(rng.permutation(found[0].batch(given, columns, n)[0]))

    @np.errstate(all="ignore")
    def _centre(self) -> Theta | None:
        if self._particles:
            return None
        return self._theta(self._typical_gaussian(), np.zeros(self._noise_size))

    @np.errstate(all="ignore")
    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        engine = self
        if not self._particles and self.seen:  # the moves need a site for every row
            engine = self._copy()
            engine._fit_sites(self._hyper.quantiles(0.5)[0])
        return ThetaDraws(self._program, engine._chains(length, rng))
