"""Sequential Monte Carlo, for any model with a logp."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from math import isfinite
from typing import Any, ClassVar, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import listing, warn
from bayesbandits.inference.base import CHAINS, Install, ModelEngine
from bayesbandits.inference.evidence import Evidence, merge
from bayesbandits.inference.particles.mixing import Mixer
from bayesbandits.inference.particles.scoring import RowScorer
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.particles.tempering import THIN, Stranded, Tempering, is_vast
from bayesbandits.inference.settings import SMC
from bayesbandits.inference.weights import effective_share, relative, systematic
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE, is_possible
from bayesbandits.model.program import Program

POPULATIONS = CHAINS
_EXPORT_MEMORY = 0.08
_LOOSE = 30
_STUCK = 0.6
# Populations of 128 effective particles differ by about 0.09 sd.
_DISAGREE = 0.35
# Under a right model the posterior mean seldom leaves an earlier posterior by this many sds.
_DRIFT = 5


class SMCEngine(ModelEngine):
    """Weighted particles, in populations that share a schedule but never a particle."""

    name = "smc"
    exact = False
    learned: ClassVar[tuple[str, ...]] = (
        "_rng",
        "_mixer",
        "_evidence",
        "_points",
        "_log_weights",
        "_weights",
    )
    learned += ("_expected", "_rows_at_start")

    def __init__(self, program: Program, rng: np.random.Generator, settings: SMC) -> None:
        super().__init__(program, rng)
        wanted = settings.particles or min(max(1024, 16 * program.space.size), 4096)
        self._count = -(-wanted // (2 * POPULATIONS)) * 2 * POPULATIONS
        self._mixer = Mixer(program, POPULATIONS)
        self._evidence = Evidence(program)
        points = (tempering := Tempering(self._mixer, rng)).prior(program, self._count)
        self._warn_if_stuck(tempering.memory)
        self._place(points, self._level())
        self._expected, self._rows_at_start = _interval(points), 0.0

    def _level(self) -> Array:
        return np.zeros((POPULATIONS, self._count // POPULATIONS))

    def _place(self, points: Array, log_weights: Array) -> None:
        self._points = points
        self._theta = [np.ascontiguousarray(v) for v in self._program.space.theta(points)]
        self._arm_rewards: Array | None = None
        self._scorer: RowScorer | None = None
        self._log_weights, self._weights = log_weights, relative(log_weights)

    def restore(self, state: dict[str, Any]) -> None:
        self._place(state["_points"], state["_log_weights"])
        super().restore(state)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Reweight the particles, unless that would leave too few of them."""
        if (score := self._scorer) is None:
            score = self._scorer = RowScorer(self._program, self._theta)
        log_weights = self._log_weights
        for outcome in outcomes:
            log_weights = log_weights + score(outcome, row).reshape(log_weights.shape)
        # Rescaling the weights costs as much as the row does, so it waits until they need it.
        if not isfinite(top := log_weights.item(log_weights.argmax())):
            return None
        if abs(top) > _LOOSE:
            log_weights -= log_weights.max(1, keepdims=True).clip(IMPOSSIBLE)
        if self._is_thin(weights := np.exp(log_weights)):
            return None

        def install() -> None:
            self._log_weights, self._weights = log_weights, weights
            for outcome in outcomes:
                self._evidence.append(outcome, row)

        return install

    def fit(self, batches: Sequence[Batch]) -> Self:
        program, old = self._program, self._evidence.batches()
        new = [merge(program, [batch])[0] if len(batch) > 1 else batch for batch in batches]
        bridge = Target(program, old, new)
        extra = np.asarray(bridge.likelihood(self._theta, new))
        if not is_possible(extra).any():
            self._refuse_impossible(new)
        return self._moved(bridge, extra, Target(program, merge(program, [*old, *new])))

    def replaced(self, batches: Sequence[Batch]) -> Self:
        """Return an engine with these rows in place of its own, which they should resemble."""
        program, old = self._program, self._evidence.batches()
        change = [*batches, *(replace(batch, weights=-batch.weights) for batch in old)]
        bridge = Target(program, old, change)
        extra = bridge.likelihood(self._theta, change) + np.zeros(self._count)
        return self._moved(bridge, extra, Target(program, batches))

    def _moved(self, bridge: Target, extra: Array, whole: Target) -> Self:
        """`extra` is the particles' log likelihood of the bridge's new rows."""
        program, old = self._program, bridge.old
        rows, start = sum(batch.weights.sum() for batch in whole.old), self._rows_at_start
        tempering = Tempering(self._mixer.copy(), deepcopy(self._rng))
        afresh = True
        if not is_vast(self._points):
            with suppress(Stranded):
                found = tempering.run(self._points, extra, self._log_weights, bridge)
                points, log_weights = self._settle(tempering, *found, whole)
                afresh = bool(old) and rows >= 1.25 * start and self._drifted(points)
        if afresh:
            found = tempering.afresh(program, self._count, whole.old)
            points, log_weights = self._settle(tempering, *found, whole)
        if not log_weights.any():
            self._warn_if_apart(points)
        self._warn_if_stuck(tempering.memory)
        fitted = copy(self)
        fitted._mixer, fitted._rng = tempering.mixer, tempering.rng
        fitted._evidence = Evidence(program, whole.old)
        fitted._place(points, log_weights)
        fitted._expect(rows, afresh or not old)
        return fitted

    def _refuse_impossible(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            if (bad := self._program.impossible_rows(batch)).size:
                raise self._program.impossible(batch.outcome, batch.row(bad[0]))

    def _is_thin(self, weights: Array) -> bool:
        return effective_share(weights) < THIN

    def _expect(self, rows: float, afresh: bool) -> None:
        """Note where later posteriors should stay, if the model is right."""
        low, high = _interval(self._points)
        if afresh:
            self._expected, self._rows_at_start = (low, high), rows
        else:
            self._expected = np.fmax(low, self._expected[0]), np.fmin(high, self._expected[1])

    def _settle(
        self, tempering: Tempering, points: Array, log_weights: Array, target: Target
    ) -> tuple[Array, Array]:
        if effective_share(relative(log_weights)) >= THIN:
            return points, log_weights
        cloud = tempering.renew(points, log_weights, target)
        if self._apart(cloud.points).any():
            cloud, _ = tempering.mixer.mix(cloud, target, tempering.rng, _EXPORT_MEMORY)
        return cloud.points, self._level()

    def _drifted(self, points: Array) -> bool:
        """Tell whether later rows contradict earlier ones, which may have killed the right mode."""
        mean = points.mean(1)
        return bool(((mean < self._expected[0]) | (mean > self._expected[1])).any())

    def _warn_if_stuck(self, memory: Array | float) -> None:
        if np.max(memory) > _STUCK:
            self._warn("smc could not move its particles freely in", np.asarray(memory) > _STUCK)

    def _apart(self, points: Array) -> Array:
        by_population = points.reshape(len(points), POPULATIONS, -1)
        spread = by_population.mean(2).std(1, ddof=1)
        limit = _DISAGREE * max(1, (1024 / self._count) ** 0.5) * points.std(1)
        return spread > limit + 1e-12 * np.abs(points[:, 0])

    def _warn_if_apart(self, points: Array) -> None:
        if (apart := self._apart(points)).any():
            self._warn("the independent populations of smc disagree about", apart)

    def _warn(self, trouble: str, coordinates: Array) -> None:
        space = self._program.space
        # Every other engine's advice is smc, so this must not send the user back to one of them.
        warn(
            f"{trouble} {listing(dict.fromkeys(space.names[coordinates].tolist()))}, so the "
            f"posterior may be wrong. Try inference=SMC(particles={4 * self._count}), or "
            "narrower priors."
        )

    def _pick(self) -> int:
        level = self._rng.random() * POPULATIONS  # its fraction is uniform too
        cumulative = np.add.accumulate(self._weights[population := int(level)])
        within = cumulative.searchsorted((population + 1 - level) * cumulative.item(-1))
        return population * len(cumulative) + int(within)

    def draw(self) -> Theta:
        particle = self._pick()
        return [values[particle] for values in self._theta]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if columns is not self._program.arms.columns or n > 64 or scale != 1:
            return super().draw_rewards(columns, n, scale)
        if self._arm_rewards is None:
            # Particles move seldom, so their view of the usual arms is worth keeping.
            self._arm_rewards = np.ascontiguousarray(self._program.rewards(self._theta, columns, n))
            self._arm_rewards.setflags(write=False)  # a policy gets a view
        return self._arm_rewards[self._pick()]

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        weights = (self._weights / self._weights.sum(1, keepdims=True)).ravel()
        yield [values[weights > 0] for values in self._theta], weights[weights > 0]

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        size = max(draws + draws % 2, self._weights.shape[1])
        target = Target(self._program, self._evidence.batches())
        looking = Tempering(self._mixer.copy(), rng)
        points, log_weights = self._points, self._log_weights
        if not target.old and is_vast(points):  # no move could cross such a prior
            points = looking.prior(self._program, POPULATIONS * size)
            return self._program.space.theta(points[:, : chains * draws])
        if self._drifted(points):
            points, log_weights = looking.afresh(self._program, self._count, target.old)
        # Copies of a particle stay side by side: what the moves fail to forget lowers the ESS.
        cloud = target.evaluate(points).take(systematic(relative(log_weights), size, rng))
        cloud, memory = looking.mixer.refine(cloud, target, rng, _EXPORT_MEMORY)
        self._warn_if_stuck(np.maximum(memory, looking.memory))
        self._warn_if_apart(cloud.points)
        kept = systematic(np.ones((POPULATIONS, size)), draws, rng)[: chains * draws]
        return self._program.space.theta(cloud.points[:, kept])


def _interval(points: Array) -> tuple[Array, Array]:
    mean, reach = points.mean(1), _DRIFT * points.clip(-1e100, 1e100).std(1)
    return mean - reach - 1e-9 * np.abs(mean), mean + reach + 1e-9 * np.abs(mean)
