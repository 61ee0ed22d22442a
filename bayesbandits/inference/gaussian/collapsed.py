"""The `collapsed` engine, for models that are a GLM once their hyperparameters are given.

Each row joins running sums at once; one that is not Normal does so through a moment-matched
Gaussian. A Normal outcome may have a noise for each level of an index. A decision picks one of 64
to 512 values of the hyperparameters, and draws the weights given it. Those values are weighed again
as rows arrive, and are moved at refits, which come after 20% more rows at 100 rows, and at each
doubling past 3,400. A surprising row brings a refit forward. Looks temper 256 or more chains from
the prior to the exact posterior.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from itertools import islice
from math import isfinite, sqrt
from typing import Any, ClassVar, Self, cast

import numpy as np

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, Unsuitable, listing, warn
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.collapsed.proposal import StudentT
from bayesbandits.inference.collapsed.sampler import Sampler, resampled
from bayesbandits.inference.collapsed.target import Cloud, Target
from bayesbandits.inference.evidence import Evidence
from bayesbandits.inference.gaussian.precision import Conditional, Sums
from bayesbandits.inference.gaussian.sites import match_site
from bayesbandits.inference.weights import effective_share, relative
from bayesbandits.model.closed_forms.latent import LatentForm, Prior
from bayesbandits.model.closed_forms.links import ConcaveLink, NormalLink
from bayesbandits.model.program import Program

_FOR_LOOKS = 256
# Past these, the particles start again from the prior.
_FEWEST_KEPT, _MOST_GROWTH = 0.15, 4
_MOVE_BELOW = 0.6
# Between refits, the particles are weighed again before a hyperparameter's log can move this far.
_STALE, _MOST_WEIGHINGS, _FEW_ROWS = 0.05, 4, 120
_FINENESS = 16
# Evenly spread points stand in for moved ones if their weights have this effective share.
_EVEN_ENOUGH, _MOST_FOR_EVEN = 0.7, 6
# A row this many sds from its forecast brings the next refit nearer.
_SURPRISE = 4
_FORGOTTEN, _STUCK, _MOST_SWEEPS = 0.25, 0.6, 40
_MOST_ROUNDING = 0.1


class CollapsedEngine(ModelEngine):
    """Every row reaches the weights at once. The hyperparameters follow at each refit."""

    name = "collapsed"
    exact = False
    learned: ClassVar[tuple[str, ...]] = ("_rng", "_evidence", "_sums", "_points", "_noise")
    learned += ("_baselines", "_chosen", "_fitted", "_since", "_next_weighing", "_particle")

    @np.errstate(all="ignore")
    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = program.derive(LatentForm)
        self._count = min(max(64, 24 * self._form.space.size), 512)
        self._evidence, self._sums = Evidence(program), Sums(self._form)
        # Rows at the last refit, since then, and from then until the particles are next weighed.
        self._fitted = self._since = self._next_weighing = 0.0
        drawn = self._form.draw_prior(4 * self._count, rng).T
        cloud = Target(self._form, []).evaluate(drawn, np.empty((len(drawn), 0)))
        # A vague prior has draws that overflow.
        if not (sound := np.flatnonzero(np.isfinite(cloud.log_marginal))).size:
            raise Unsuitable("the hyperparameters' prior draws overflow")
        self._place(cloud.take(np.resize(sound, self._count)))

    def _place(self, cloud: Cloud, log_weights: Array | None = None) -> None:
        self._points, self._noise = cloud.points, cloud.noise
        weights = np.zeros(self._count) if log_weights is None else log_weights
        # A particle's weight is its marginal likelihood now, over this.
        self._baselines = np.where(np.isfinite(weights), cloud.log_marginal - weights, np.inf)
        self._priors: list[Prior] = [gaussian.prior for gaussian in cloud.gaussians]
        self._choose(weights)
        # The Gaussian of the last draw, which the next row can reuse.
        self._latest: Conditional | None = None

    def _choose(self, log_weights: Array) -> None:
        """List the particles in proportion to their weights, for decisions to pick from."""
        self._chosen = resampled(self._points, log_weights, self._rng, _FINENESS)
        self._particle = int(log_weights.argmax())

    @np.errstate(all="ignore")
    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._priors = list(self._form.priors(self._form.space.theta(self._points.T)))
        self._latest = None

    # Learning

    @property
    def _interval(self) -> float:
        """The rows between refits: few at first, and in the end as many as there have been."""
        return self._fitted * min(0.03 + sqrt(self._fitted) / 60, 1.0)

    def _is_due(self, more: float) -> bool:
        return self._since + more >= self._interval

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        if len(outcomes) > 1 or self._since + 1 >= self._next_weighing:
            return None
        if not (step := self._step(outcomes[0], as_columns(row), 1.0)):
            return None

        def install() -> None:
            step()
            self._evidence.append(outcomes[0], row)

        return install

    @np.errstate(all="ignore")
    def _step(self, outcome: str, columns: Columns, weight: float) -> Install | None:
        """Prepare to add one row to the sums, unless it calls for a refit."""
        form, link = self._form, self._form.links[outcome]
        slopes, groups = form.slopes(outcome, columns, 1), form.groups(columns, 1)
        noise = form.first_noise[outcome] + (columns[link.column].item() if link.column else 0)
        gaussian = self._latest or self._gaussian(self._particle)
        if isinstance(link, NormalLink):
            slopes[-1] -= link.values(columns)
            error, variance = (part.item() for part in gaussian.moments(slopes, groups))
            precision, shift = (weight / np.square(link.multiples(columns, 1))).item(), 0.0
            surprise = error * error / (variance + gaussian.prior.sds[noise] ** 2 / precision)
        else:
            mean, variance = (part.item() for part in gaussian.moments(slopes, groups))
            hyper = [np.asarray(value)[None] for value in gaussian.prior.hyper]
            logp = cast("ConcaveLink", link).logp
            precision, shift, surprise = match_site(
                lambda values: weight * logp(values[:, None], hyper, columns)[:, 0], mean, variance
            )
        more = weight + max(surprise - _SURPRISE**2, 0.0)
        sound = gaussian.is_factored and isfinite(surprise + variance + precision)
        if not sound or self._is_due(more):
            return None

        def install() -> None:
            self._sums.add_row(slopes[:, 0], groups.item(), noise, precision, shift, weight)
            self._since += more
            self._latest = None

        return install

    @np.errstate(all="ignore")
    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._sums, new._rng = deepcopy(self._sums), deepcopy(self._rng)
        enough = new._add_rows(batches)
        if enough and new._since >= new._next_weighing:
            enough = new._reweigh() >= _MOVE_BELOW
        if not enough:
            for batch in batches:
                self._refuse_impossible(batch)
            evidence = self._evidence.extended(batches)
            new._refit(evidence.batches())
            new._evidence = evidence
        else:
            new._evidence = self._evidence.plus(batches)
        return new

    def _add_rows(self, batches: Sequence[Batch]) -> bool:
        """Add a few rows one by one. Tell whether that was enough."""
        if self._is_due(sum(batch.weights.sum() for batch in batches)):
            return False
        for batch in batches:
            for row, weight in enumerate(batch.weights.tolist()):
                columns = batch.take(slice(row, row + 1)).columns
                if not (step := self._step(batch.outcome, columns, weight)):
                    return False
                step()
        return True

    def _refuse_impossible(self, batch: Batch) -> None:
        link, n = self._form.links[batch.outcome], len(batch)
        slopes = self._form.slopes(batch.outcome, batch.columns, n)
        sizes = np.vecdot(slopes.T, slopes.T)
        if isinstance(link, NormalLink):
            multiples = link.multiples(batch.columns, n)
            sizes = (sizes + link.values(batch.columns) ** 2) / np.maximum(multiples, 0) ** 2
            bad = np.flatnonzero(~np.isfinite(sizes))
        elif not (bad := np.flatnonzero(~np.isfinite(sizes))).size:
            bad = self._program.impossible_rows(batch)
        if bad.size:
            raise self._program.impossible(batch.outcome, batch.row(bad[0]))

    def _refit(self, batches: Sequence[Batch]) -> None:
        rows = sum(batch.weights.sum() for batch in batches)
        with _explained():
            sampler = Sampler(target := self._target(batches), self._rng)
            self._sums, self._latest, self._since = target.sums, None, 0.0
            alike = bool(self._noise.size) == target.has_residuals
            near = alike and rows <= _MOST_GROWTH * self._fitted + 1
            if not (near and self._follow(sampler)):
                self._place(_start_afresh(sampler, self._count))
                self._spread_evenly(target)
        self._fitted = rows
        self._plan_weighing()

    def _plan_weighing(self) -> None:
        """New rows move a hyperparameter by about its sd, times the root of their share."""
        share = _STALE**2 / max(self._points[self._chosen].var(0).max(), 1e-9)
        wait = max(share * self._fitted, self._interval / _MOST_WEIGHINGS)
        if not self._noise.size:  # each of the first Normal rows may tell much about its noise
            wait *= min(self._fitted / _FEW_ROWS, 1) ** 2
        self._next_weighing = min(self._since + wait, self._interval)

    def _reweigh(self) -> float:
        """Resample by the rows since the last move, and return the effective share."""
        now = [Conditional(prior, self._sums).log_marginal for prior in self._priors]
        gains = np.array(now) - self._baselines
        if not isfinite(gains.max()):
            return 0.0
        self._choose(gains)
        self._plan_weighing()
        return effective_share(relative(gains[None]))

    def _follow(self, sampler: Sampler) -> bool:
        """Carry the particles over to a posterior with more rows, unless it is too far away."""
        if (kept := self._reweigh()) < _FEWEST_KEPT:
            return False
        target = sampler.target
        if target.has_residuals or not (kept >= _MOVE_BELOW or self._spread_evenly(target)):
            chosen = self._chosen[_FINENESS // 2 :: _FINENESS]
            cloud = target.evaluate(self._points[chosen], self._noise[chosen])
            if not np.isfinite(cloud.log_likelihood).all():
                return False
            # Sites know nothing of a dispersion, so moves alone must bring it up to date.
            links = self._form.links.values()
            unweighed = any(isinstance(link, ConcaveLink) and link.reads for link in links)
            self._place(sampler.mix(cloud, 0.35 if unweighed else 0.7, 12)[0])
        return True

    def _spread_evenly(self, target: Target) -> bool:
        """Where the marginal likelihood is exact, a moving grid beats as many random particles."""
        if target.has_residuals or self._points.shape[1] > _MOST_FOR_EVEN:
            return False
        points, logs = StudentT.around(self._points[self._chosen]).spread(self._count)
        cloud = target.evaluate(points, self._noise)
        weights = cloud.log_prior + cloud.log_marginal - logs
        if not isfinite(weights.max()) or effective_share(relative(weights[None])) < _EVEN_ENOUGH:
            return False
        self._place(cloud, weights)
        return True

    def _target(self, batches: Sequence[Batch]) -> Target:
        target = Target(self._form, batches)
        try:
            return target.fit_sites(np.median(self._points[self._chosen], 0))
        except ModelError:  # under a vague prior, the median may be absurd
            return target.fit_sites(self._form.ordinary[:, 0])

    # Drawing

    @np.errstate(all="ignore")
    def _gaussian(self, particle: int) -> Conditional:
        gaussian = Conditional(self._priors[particle], self._sums)
        if not gaussian.is_factored:
            # The newest rows have ruled out an extreme particle, which waits for the next refit.
            others = (Conditional(prior, self._sums) for prior in self._priors)
            return max(others, key=lambda other: other.log_marginal)
        return gaussian

    def _normals(self, gaussian: Conditional, noise: Array) -> Array:
        own, shared = gaussian.normals(noise)
        if own is None:
            return shared[:, :-1]
        layout = self._form.normals
        z = np.empty((len(noise), layout.size + 1))
        z[:, layout.own], z[:, layout.shared] = own.swapaxes(0, 1), shared[:, :-1]
        return z[:, :-1]

    def _theta(self, gaussian: Conditional, noise: Array) -> Theta:
        return self._form.theta(self._normals(gaussian, noise)[0], gaussian.prior.hyper)

    def draw(self) -> Theta:
        self._particle = self._chosen.item(int(self._rng.random() * len(self._chosen)))
        self._latest = gaussian = self._gaussian(self._particle)
        return self._theta(gaussian, self._rng.standard_normal((1, self._form.normals.padded)))

    def centre(self) -> Theta:
        middle = np.abs(self._points - np.median(self._points, 0)).sum(1).argmin()
        return self._theta(self._gaussian(middle), np.zeros((1, self._form.normals.padded)))

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        for count in self._chunks(size):
            places = (np.arange(count) + rng.random()) * (len(self._chosen) / count)
            particles, counts = np.unique(self._chosen[places.astype(int)], return_counts=True)
            noise = rng.standard_normal((count, self._form.normals.padded))
            shares = np.split(noise, counts.cumsum()[:-1])
            yield self._thetas(list(map(self._gaussian, particles)), shares), np.ones(count)

    def _thetas(self, gaussians: Sequence[Conditional], noises: Sequence[Array]) -> Theta:
        z, counts = (
            np.concatenate(list(map(self._normals, gaussians, noises))),
            list(map(len, noises)),
        )
        hyper = zip(*(gaussian.prior.hyper for gaussian in gaussians), strict=True)
        return self._form.theta(z, [np.repeat(values, counts, 0) for values in hyper])

    @np.errstate(all="ignore")
    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        """Run many short Markov chains on the exact posterior, and lay them end to end."""
        count, size = max(_FOR_LOOKS, 2 * self._count), chains * draws
        with _explained():
            sampler = Sampler(self._target(self._evidence.batches()), rng)
            cloud = _start_afresh(sampler, count)
        cloud, *_ = sampler.mix(cloud, _FORGOTTEN, _MOST_SWEEPS)
        cloud, sweeps, memory = sampler.mix(cloud, _FORGOTTEN, _MOST_SWEEPS)
        self._warn_of_trouble(cloud, memory)
        steps = []
        for later in islice(
            sampler.chain(cloud.take(rng.permutation(count)), sweeps), -(-size // count)
        ):
            noise = (
                later.noise
                if later.noise.size
                else rng.standard_normal((count, self._form.normals.padded))
            )
            steps.append(self._thetas(list(later.gaussians), list(noise[:, None])))
        return [
            np.stack(each, 1).reshape(-1, *each[0].shape[1:])[:size]
            for each in zip(*steps, strict=True)
        ]

    def _warn_of_trouble(self, cloud: Cloud, memory: Array) -> None:
        if (stuck := memory > _STUCK).any():
            names = np.append(self._form.space.names, "the weights")[stuck].tolist()
            warn(
                f"the collapsed engine could not move freely in {listing(dict.fromkeys(names))}, "
                'so the posterior may be wrong. Try inference="smc".'
            )
        if np.median([gaussian.rounding for gaussian in cloud.gaussians]) > _MOST_ROUNDING:
            warn(
                "the outcomes are so large beside their noise that rounding may spoil the "
                "posterior. Subtract a typical value from them, and from the model's mean."
            )


def _start_afresh(sampler: Sampler, count: int) -> Cloud:
    cloud, target = sampler.anneal(count), sampler.target
    if target.has_residuals:
        # The sites were fitted at a guess. Better ones serve decisions, and let the chains mix.
        target.fit_sites(np.median(cloud.points, 0))
        cloud = target.evaluate(cloud.points, cloud.noise)
        possible = np.where(np.isfinite(cloud.log_likelihood), 0.0, -np.inf)
        cloud = cloud.take(resampled(cloud.points, possible, sampler.rng))
    return sampler.mix(cloud, 0.5, _MOST_SWEEPS)[0]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unsuitable as reason:
        raise ModelError(
            f'the collapsed engine cannot learn these rows, because {reason}. Use inference="smc".'
        ) from None
