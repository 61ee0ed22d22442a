"""What the engines with Gaussian sites share: when to refit, when to check, and how to correct.

Each row updates the Gaussian at once. Progress is measured as *growth*: the relative rise in what
is known, summed over the rows. It is 1 / rows for a typical row, and more for one that reads a new
group or comes as a surprise.

A *weighing* is the cheapest periodic task: it reweights the particles or the hyperparameters'
values, and tests whether the weights have shifted. A *refit* fits all the sites again. A *check*
compares the Gaussian with the model's logp. A *site* is a Gaussian factor that stands in for a
row's likelihood. The *misfit* is a sum of squared skews, over the rows that leave their linear
predictor's posterior clearly skewed.
"""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import fields
from math import inf, log, sqrt
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Row, Theta
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.evidence import Evidence
from bayesbandits.inference.gaussian.checks import TOLERANCE, Requests, gap
from bayesbandits.inference.gaussian.correction import MOST_ELEMENTS, JointMixer, Particles, correct
from bayesbandits.inference.gaussian.joint import Approximation, Joint
from bayesbandits.inference.particles.mixing import FEWEST_IN_A_CHAIN, continue_chains
from bayesbandits.inference.particles.tempering import LOW_ESS_SHARE
from bayesbandits.inference.weights import resample
from bayesbandits.model.program import Program

_DOUBLING = log(2)
LONGEST_WEIGHING = 0.06
# A site holds only near where it was fitted, so weights that move this many sds need a refit.
_LONGEST_SHIFT = 1.25
# A row more than this many sds from its forecast brings the next refit nearer.
_SURPRISE = 3
# A row that leaves its predictor more skewed than this fits its site badly. A check is due when
# the squares of such skews have grown by a factor.
_SKEWED, _MISFIT_GROWTH, _FIRST_MISFIT = 0.25, 1.6, 0.1
# Particles are reweighted after this much growth. They are drawn afresh if their effective sample
# size falls below this share of their number.
_WEIGHING_INTERVAL, _LEAST_EFFICIENCY = 0.02, 0.1
_DRAWS_IN_A_CHECK, _FEWEST_IN_A_CHECK = 1200, 256
_VALUES_IN_A_CHECK, _VALUES_FOR_CHAINS = 12, 800
_CLEARLY = 0.7  # the share of the tolerance that a Gaussian must meet after it has failed


class Step(NamedTuple):
    """One row, ready to be learned."""

    install: Install
    surprise: float  # its squared distance from its forecast, in sds
    skew: float
    novelty: float = 0.0  # its growth, if that is known to be more than 1 / rows
    urgency: float = 0.0  # more growth, which brings a refit nearer but not a check


class CheckedGaussian(ModelEngine):
    """An engine that keeps a Gaussian approximation, and checks it against the model's logp.

    Decisions draw from the Gaussian while it passes the check, and otherwise from `Particles`.
    """

    learned: ClassVar[tuple[str, ...]] = ("_rng", "seen", "evidence", "_mixer", "_growth")
    learned += ("_misfit", "_weigh_at", "_refit_at", "_check_at", "_misfit_at")
    _noise_size: int
    _has_sites = True  # false where every outcome is Normal, so that the sums are exact

    def __init__(
        self,
        program: Program,
        rng: np.random.Generator,
        hyper_names: Array,
        keeps_rows: bool = True,
    ) -> None:
        super().__init__(program, rng)
        self.evidence = Evidence(program) if keeps_rows else None
        self.seen = self._growth = self._misfit = 0.0
        # The growth at which each of these is next due, and the misfit at which a check is.
        self._weigh_at = self._refit_at = self._check_at = 0.0
        self._misfit_at = _FIRST_MISFIT
        self._particles: Particles | None = None
        self._mixer = JointMixer(hyper_names)

    @property
    def doubt(self) -> str:  # type: ignore[override]
        return self._particles.doubt if self._particles else ""

    @property
    def assurance(self) -> str:  # type: ignore[override]
        if self._particles:
            return "corrects its Gaussian by sampling the model's logp"
        return "passed its last check against the model's logp"

    def state(self) -> dict[str, Any]:
        held = self._particles and [getattr(self._particles, f.name) for f in fields(Particles)]
        return super().state() | {"particles": held}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._particles = state["particles"] and Particles(*state["particles"])

    # What each engine supplies

    @abstractmethod
    def _step(self, outcome: str, row: Row, weight: float) -> Step | None:
        """Return a step that learns one row in place, or None if the row needs a refit."""

    @abstractmethod
    def _keep_for_refit(self, batches: Sequence[Batch]) -> None:
        """Check new rows and keep what the next refit needs. Raise if a row is impossible."""

    @abstractmethod
    def _fit_sites(self, hyper: Array) -> None:
        """Refit all the sites, at one value of the hyperparameters."""

    @abstractmethod
    def _approximation(self) -> Approximation: ...

    @abstractmethod
    def _refit_interval(self) -> float:
        """Return the growth between refits."""

    @abstractmethod
    def _shift(self) -> float:
        """Return the most that any weight's mean has moved since the sites were fitted, in sds."""

    def _weighing_interval(self) -> float:
        """Return the growth between two weighings."""
        # The squared distance that a weight's mean moves is proportional to the growth.
        return LONGEST_WEIGHING * (self._longest_shift() / _LONGEST_SHIFT) ** 2

    def _weigh_hyperparameters(self) -> bool:
        """Reweight the hyperparameters' values, and return False if they need a refit instead."""
        return True

    def _refit(self, thoroughly: bool) -> None:
        self._fit_sites(np.empty(0))

    def _corrections(self, values: Array) -> Array:
        """Return the term for the sites' errors in each hyperparameter value's log weight.

        Those errors are the rows' log likelihood less that of the sites. A check subtracts the
        result, so as not to count them twice.
        """
        return np.zeros(values.shape[1])

    def _size_hyperparameters(self, requests: Requests, in_use: bool) -> None:
        """Work out how many hyperparameter values are needed for accurate rewards at `requests`.

        If decisions draw from those values (`in_use`), resize their sample to match.
        """

    def _hyper_draws(self, size: int, rng: np.random.Generator) -> Array:
        """Draw hyperparameters from the approximation."""
        return np.empty((0, size))

    def _copy(self) -> Self:
        new = copy(self)
        new._rng, new._mixer = deepcopy(self._rng), self._mixer.copy()
        new.evidence = self.evidence and self.evidence.plus([])
        return new

    # Learning

    def _progress(self, step: Step, weight: float) -> tuple[float, float]:
        """Return the growth and the misfit that a row would lead to."""
        rows = weight + max(step.surprise - _SURPRISE**2, 0.0)
        growth = self._growth + max(rows / (self.seen + weight), step.novelty) + step.urgency
        return growth, self._misfit + (step.skew**2 if abs(step.skew) > _SKEWED else 0.0)

    def _take(self, step: Step, outcome: str, row: Row, weight: float) -> None:
        step.install()
        self._growth, self._misfit = self._progress(step, weight)
        self.seen += weight
        self._check_at += step.urgency
        if self.evidence:
            self.evidence.append(outcome, row, weight)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        step = self._step(outcomes[0], row, 1.0) if len(outcomes) == 1 else None
        if step is None:
            return None
        growth, misfit = self._progress(step, 1.0)
        if growth >= self._weigh_at or misfit >= self._misfit_at:
            return None
        return lambda: self._take(step, outcomes[0], row, 1.0)

    @np.errstate(all="ignore")
    def fit(self, batches: Sequence[Batch]) -> Self:
        new, weight = self._copy(), float(sum(batch.weights.sum() for batch in batches))
        is_bulk = max(map(len, batches)) > 1 and weight > self._refit_interval() * self.seen
        if not is_bulk and new._take_each(batches):
            new._catch_up()
            return new
        new = new if is_bulk else self._copy()
        new._keep_for_refit(batches)
        new.evidence = self.evidence and self.evidence.extended(batches)
        new.seen += weight
        new._refit_and_check()
        new._plan_weighing()
        return new

    def _take_each(self, batches: Sequence[Batch]) -> bool:
        for batch in batches:
            for position, weight in enumerate(batch.weights.tolist()):
                row = batch.row(position)
                step = self._step(batch.outcome, row, weight)
                if step is None:
                    return False
                self._take(step, batch.outcome, row, weight)
        return True

    def _catch_up(self) -> None:
        """Run the weighing, refit or check that the latest rows have made due, if any."""
        misfits = self._misfit >= self._misfit_at
        if self._growth < self._weigh_at and not misfits:
            return
        is_due = self._growth >= self._check_at
        if self._particles:
            self._follow(self._particles, is_due)
        elif is_due or misfits:
            self._refit_and_check()
        elif self._needs_refit():
            self._refit(thoroughly=False)
            self._refit_at = self._growth + (self._refit_interval() if self._has_sites else inf)
        self._plan_weighing()

    def _follow(self, particles: Particles, check_is_due: bool) -> None:
        """Reweight the particles. If a check is due, also test whether the Gaussian now passes."""
        joint, rng = Joint.covering(self._approximation(), particles.active), self._rng
        self._particles = particles = particles.reweighed(joint, rng)
        if not particles.efficiency >= _LEAST_EFFICIENCY:
            return self._refit_and_check()
        if check_is_due or particles.efficiency < LOW_ESS_SHARE:
            self._particles, joint = particles.resited(joint, self._resited, rng)
        if check_is_due:
            values = self._particles.hyper_draws(_VALUES_IN_A_CHECK, rng)
            if self._passes(*self._to_check(), values):
                return self._refit_and_check()
            self._plan_check()
        if particles.efficiency < LOW_ESS_SHARE:
            self._particles = self._particles.moved(joint, self._mixer, rng)
        return None

    def _resited(self, hyper: Array) -> Approximation:
        self._fit_sites(hyper)
        return self._approximation()

    def _longest_shift(self) -> float:
        """Return how many sds a weight's mean may move before the sites must be refitted.

        The limit is lower for fewer weights, as their largest move by chance is smaller.
        """
        return min(sqrt(log(2 * self._noise_size) / 2), _LONGEST_SHIFT)

    def _needs_refit(self) -> bool:
        if self._growth >= self._refit_at:
            return True
        if self._has_sites and self._shift() > self._longest_shift():
            return True
        return not self._weigh_hyperparameters()

    def _plan_weighing(self) -> None:
        if self._particles:
            # A row that fits its site badly makes the particles be reweighted at once.
            self._weigh_at, self._misfit_at = self._growth + _WEIGHING_INTERVAL, self._misfit + 1e-6
        else:
            self._weigh_at = min(self._growth + self._weighing_interval(), self._refit_at)
        self._weigh_at = min(self._weigh_at, self._check_at)

    def _refit_and_check(self) -> None:
        self._refit(thoroughly=True)
        joint, requests = self._to_check()
        passes = self._passes(joint, requests, self._hyper_draws(_VALUES_IN_A_CHECK, self._rng))
        self._size_hyperparameters(requests, passes)
        if passes:
            self._particles = None
        else:
            joint, draw_hyper = Joint.covering(self._approximation()), self._hyper_draws
            self._particles = correct(joint, draw_hyper, self._resited, self._mixer, self._rng)
        self._plan_check()

    def _plan_check(self) -> None:
        interval = self._refit_interval() if self._has_sites else inf
        self._refit_at = self._growth + interval
        self._check_at = self._growth + min(_DOUBLING, inf if self._particles else 4 * interval)
        self._misfit_at = _MISFIT_GROWTH * self._misfit + _FIRST_MISFIT

    def _rows(self) -> list[Batch]:
        return self.evidence.batches() if self.evidence else []

    def _to_check(self) -> tuple[Joint, Requests]:
        requests = Requests(self._program, self._rows(), self._rng)
        return Joint.covering(self._approximation()), requests

    def _passes(self, joint: Joint, requests: Requests, values: Array) -> bool:
        if not joint.active.size:  # the Gaussian is exact
            return True
        values = values if joint.hyper_size else values[:, :1]
        affordable = MOST_ELEMENTS // max(self._program.theta_size, int(self.seen))
        draws = min(_DRAWS_IN_A_CHECK, max(_FEWEST_IN_A_CHECK, affordable)) // values.shape[1]
        draws, corrections = max(draws, 64), self._corrections(values)
        # A Gaussian that has failed must pass clearly, so that the engine does not keep switching.
        tolerance = TOLERANCE * (_CLEARLY if self._particles else 1)
        found = gap(joint, values, corrections, requests, draws, self._rng)
        if 0.8 * tolerance < found < 2 * tolerance:  # too close to call with so few draws
            found = gap(joint, values, corrections, requests, 4 * draws, self._rng)
        return found <= tolerance

    # Drawing

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        particles = self._particles
        if particles is None:
            joint, points = Joint(self._approximation()), self._hyper_draws(size, rng)
            return self._as_draws(joint.theta(points, rng))
        joint = Joint(self._approximation(), particles.active)
        if 2 * size < len(particles.shares):
            picks = resample(np.log(particles.shares + 1e-300)[None], size, rng)
            return self._as_draws(joint.theta(particles.points[:, picks], rng))
        kept = particles.shares > 0
        theta = joint.theta(particles.points[:, kept], rng)
        return ThetaDraws(self._program, theta, particles.shares[kept])

    def _chains(self, length: int, rng: np.random.Generator) -> Theta:
        """Return chains of θ for ArviZ, moved by MCMC so that the draws are distinct."""
        if self._particles:
            joint = Joint.covering(self._approximation(), self._particles.active)
            points, log_weights = self._particles.points, self._particles.log_weights
        else:
            joint = Joint.covering(self._approximation())
            log_weights = np.zeros((CHAINS, max(length, FEWEST_IN_A_CHAIN)))
            points = rng.permutation(self._hyper_draws(log_weights.size, rng), axis=1)
        points = joint.completed(points, rng)
        mixer = self._mixer.copy()
        mixer.distinct = max(mixer.distinct, _VALUES_FOR_CHAINS) if joint.active.size else 0
        moved = continue_chains(points, log_weights, length, mixer, joint, rng)
        return joint.theta(moved, rng)
