"""The `smc` and `importance` engines: sequential Monte Carlo, for any model with a logp."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from math import inf, log, sqrt
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.evidence import Evidence, merge
from bayesbandits.inference.particles.mixing import continue_chains
from bayesbandits.inference.particles.prior import is_vast
from bayesbandits.inference.particles.proposal import MOST_COORDINATES
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.particles.tempering import (
    LOW_ESS_SHARE,
    Sampler,
    Stranded,
    can_propose,
    prior_points,
)
from bayesbandits.inference.particles.weighted import WeightedEngine
from bayesbandits.inference.settings import SMC
from bayesbandits.inference.weights import (
    effective_size,
    largest_rise,
    relative,
    replace_weightless,
    resample,
    shares_of,
)
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program

# The effective sample size is at least half of this, so the Monte Carlo error of an arm's chance of
# being best is under 0.016.
_PARTICLES = 2048
# If the model is right, the posterior mean seldom moves this many of an earlier posterior's sds.
_DRIFT = 5
# A start from the prior is slow, so the rows must grow by this factor between two of them.
_BETWEEN_STARTS = 1.25
# A move reads every distinct row, so particles last for at least this share of their number.
_LIFE_BY_ROW = 1 / 8
# Sampling by NUTS takes as long as this many stages of tempering. Compiling it takes as long as one
# stage does when particles × rows is the second number.
_STAGES_FOR_NUTS, _WORK_TO_COMPILE = 3, 1.5e7


class SMCEngine(WeightedEngine):
    """Sequential Monte Carlo, in which each new row reweights the particles.

    The particles are renewed when their effective sample size is low, and whenever the rows double.

    A discrete or large model has no far draws, so an arm whose chance is below 1 / particles may be
    best at no particle. Such particles therefore have a limited *life*, of about one row or
    decision for each particle. If no row comes to renew them, decisions go on with a copy that is
    moved by MCMC.
    """

    name = "smc"
    assurance = "weighs its particles by the model's logp"
    learned = (*WeightedEngine.learned, "_sampler", "_points", "_expected", "_rows_at_start")
    learned += ("_next_try", "_life", "_picks", "_moved")

    def __init__(self, program: Program, rng: np.random.Generator, settings: SMC) -> None:
        size = settings.particles or min(max(_PARTICLES, 16 * program.space.size), 4096)
        self._start(program, rng, Sampler(program, size))

    def _start(self, program: Program, rng: np.random.Generator, sampler: Sampler) -> None:
        WeightedEngine.__init__(self, program, rng)
        self._sampler, self._tries_redrawing = sampler.working_copy(rng), sampler.redraws
        self._place(*self._sampler.prior())
        self._begin_life()
        self._expected, self._rows_at_start, self._due = self._interval(), 0.0, 1.0
        self._next_try = 0.0  # the rows at which redrawing is tried again, after it has failed

    def _place(self, points: Array, log_weights: Array) -> None:
        self._points, log_weights = replace_weightless(points, log_weights)
        self._hold(self._program.space.theta(self._points), log_weights)
        # The other engines advise smc, so this advice must not send the user back to one of them.
        advice = f" Try inference=SMC(particles={4 * self._sampler.size}), or narrower priors."
        self.doubt = self._sampler.doubt and self._sampler.doubt + advice

    def restore(self, state: dict[str, Any]) -> None:
        self._hold(self._program.space.theta(state["_points"]), state["_log_weights"])
        super().restore(state)
        if self._moved is not None:
            self._set_decision_draws(self._program.space.theta(self._moved))

    def _begin_life(self) -> None:
        rows = sum(map(len, self.evidence.batches()))
        life = max(self._sampler.size, int(_LIFE_BY_ROW * rows))
        self._life = inf if can_propose(self._program) else life
        self._picks = 0
        self._moved: Array | None = None

    def _pick(self) -> int:
        if self._picks >= self._life:
            self._due = 0.0  # the next row renews the particles
            # Waiting for that row spares a decision the delay, as long as outcomes keep coming.
            if self._picks >= 2 * self._life:
                self._move_a_copy()
        self._picks += 1
        if self._moved is None:
            return super()._pick()
        return int(self._rng.integers(self._moved.shape[1]))

    def _move_a_copy(self) -> None:
        """Move a copy of the particles by MCMC, and make decisions draw from that copy.

        The particles stay as they are, as another thread may read them.
        """
        program, rng, points = self._program, self._rng, self._moved
        batches, size = self.evidence.batches(), self._sampler.n_moved
        if not batches:
            points = prior_points(program, size, rng)
        else:
            if points is None:
                points = self._points.take(resample(self._log_weights, size, rng), axis=1)
            target = Posterior(program, batches)
            points = self._sampler.mixer.copy().mix(target.evaluate(points), target, rng)[0].points
        self._set_decision_draws(program.space.theta(points))
        self._moved, self._picks = points, int(self._life)

    def _has_low_ess(self, weights: Array) -> bool:
        return self._sampler.has_low_ess(weights)

    def would_be_slow(self, batches: Sequence[Batch]) -> bool:
        """Tell whether NUTS would probably learn these rows much faster than tempering would.

        The number of tempering stages is predicted from the size of the first. Only a large model
        with no discrete parameters can count as slow.
        """
        program = self._program
        if can_propose(program) or program.space.discrete.any() or max(map(len, batches)) == 1:
            return False
        added = merge(program, batches)
        extra = np.reshape(Posterior(program).likelihood(self._theta, added), self._weights.shape)
        extra -= extra.max(1, keepdims=True)
        first = largest_rise(
            self._log_weights, extra, 1.0, LOW_ESS_SHARE * effective_size(self._weights)
        )
        # In d dimensions, each stage raises the power by a factor of about 1 + 2 / √d.
        stages = -log(first) * sqrt(program.space.size) / 2
        rows = sum(map(len, merge(program, [*self.evidence.batches(), *added])))
        return (stages - _STAGES_FOR_NUTS) * self._sampler.n_moved * rows > _WORK_TO_COMPILE

    def fit(self, batches: Sequence[Batch]) -> Self:
        program, old = self._program, self.evidence.batches()
        added = [merge(program, [batch])[0] if len(batch) > 1 else batch for batch in batches]
        path = Posterior(program, old, added)
        extra = np.asarray(path.likelihood(self._theta, added))
        if not is_possible(extra).any():
            self._refuse_impossible(added)
        batches = merge(program, [*old, *added])
        new, target = copy(self), Posterior(self._program, batches)
        new._rng, new.evidence = deepcopy(self._rng), Evidence(self._program, batches)
        new.seen = float(sum(batch.weights.sum() for batch in batches))
        new._sampler = self._sampler.working_copy(new._rng)
        arrived = False
        if not is_vast(self._points):
            with suppress(Stranded):
                found = new._sampler.temper(self._points, extra, self._log_weights, path)
                new._renew_if_due(*found, target)
                arrived = True
        # Later rows that contradict earlier ones may have killed the right mode.
        drifted = arrived and bool(path.old) and new._has_drifted()
        next_start = _BETWEEN_STARTS * self._rows_at_start
        if not arrived or (drifted and new.seen >= next_start):
            new._sampler, new._due = self._sampler.working_copy(new._rng), 0.0
            new._renew_if_due(*new._sampler.afresh(target), target)
            new._expected, new._rows_at_start = new._interval(), new.seen
        elif not path.old:
            new._expected, new._rows_at_start = new._interval(), new.seen
        elif drifted:
            new._due = min(new._due, next_start)
        else:
            (low, high), (old_low, old_high) = new._interval(), self._expected
            new._expected = np.fmax(low, old_low), np.fmin(high, old_high)
        return new

    def _renew_if_due(self, points: Array, log_weights: Array, target: Posterior) -> None:
        is_due = self.seen >= self._due or self._sampler.came_far
        if not is_due and not self._has_low_ess(relative(log_weights)):
            return self._place(points, log_weights)
        shifted = None if is_due else self._sampler.shifted(points, log_weights, target)
        if shifted:
            return self._place(shifted[0].points, shifted[1])
        # New far draws can find mass that reweighting cannot, so they are made at least this often.
        self._begin_life()
        self._due = self.seen + min(self.seen + 1, self._life)
        sampler = self._sampler
        if self._tries_redrawing and not sampler.redraws and self.seen >= self._next_try:
            self._next_try, sampler.redraws = 2 * self.seen + 1, True
        cloud, log_weights = sampler.renew(points, log_weights, target)
        return self._place(cloud.points, log_weights)

    def _moments(self) -> tuple[Array, Array]:
        shares, points = shares_of(self._weights), self._points.clip(-1e100, 1e100)
        means = points @ shares
        return means, np.sqrt((points - means[:, None]) ** 2 @ shares)

    def _interval(self) -> tuple[Array, Array]:
        """Return bounds on each coordinate, within which later posterior means should stay."""
        means, sds = self._moments()
        reach = _DRIFT * sds + 1e-9 * np.abs(means)
        return means - reach, means + reach

    def _has_drifted(self) -> bool:
        means, _ = self._moments()
        return bool(((means < self._expected[0]) | (means > self._expected[1])).any())

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        program, batches = self._program, self.evidence.batches()
        if not batches and is_vast(self._points):  # no move could cross such a prior
            points = prior_points(program, CHAINS * length, rng)
        else:
            mixer, target = self._sampler.mixer.copy(), Posterior(program, batches)
            points = continue_chains(self._points, self._log_weights, length, mixer, target, rng)
        return ThetaDraws(program, program.space.theta(points))


class ImportanceEngine(SMCEngine):
    """Renews its particles by drawing new ones from a fitted proposal.

    That takes one pass over the rows, where MCMC takes dozens. If no proposal fits, the particles
    are moved by MCMC, and drawing is tried again when the rows have doubled.
    """

    name = "importance"

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        space = program.space
        if space.discrete.any():
            names = dict.fromkeys(space.names[space.discrete].tolist())
            raise Unsuitable(f"{listing(names)} is discrete")
        if space.size > MOST_COORDINATES:
            raise Unsuitable(f"the model has over {MOST_COORDINATES} parameters")
        self._start(program, rng, Sampler(program, max(_PARTICLES, 80 * space.size), True))

    def fit(self, batches: Sequence[Batch]) -> Self:
        engine = self
        for part in self._doubling_parts(batches):
            engine = SMCEngine.fit(engine, [part])
        return engine

    def _doubling_parts(self, batches: Sequence[Batch]) -> Iterator[Batch]:
        """Shuffle each batch, and yield it in parts that grow geometrically.

        The parts are learned in turn, so most renewals of the particles evaluate few rows.
        """
        rng, before = deepcopy(self._rng), int(self.seen)
        for batch in batches:
            order, start = rng.permutation(len(batch)), 0
            while start < len(batch):
                stop = start + max(64, 2 * (before + start))
                yield batch.take(order[start:stop])
                start = stop
