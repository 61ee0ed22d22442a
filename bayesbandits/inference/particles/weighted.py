"""Engines that hold weighted draws of θ, which each new row reweights."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf, isfinite
from typing import ClassVar

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.evidence import Evidence
from bayesbandits.inference.particles.scoring import RowScorer
from bayesbandits.inference.weights import relative, shares_of
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE
from bayesbandits.model.program import Program

_LOOSE = 30  # how far the largest log weight may drift from zero
# A draw with a smaller share changes no answer, and its θ may be wild enough to overflow.
_NEGLIGIBLE = 1e-13
_FEW_ARMS = 64


class WeightedEngine(ModelEngine):
    """Holds draws of θ with weights of shape (populations, draws). Populations count equally."""

    learned: ClassVar[tuple[str, ...]] = ("_rng", "evidence", "doubt", "seen", "_due")
    learned += ("_log_weights", "_weights")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self.evidence = Evidence(program)
        # The rows so far, and the number at which a `fit` is due however even the weights are.
        self.seen, self._due = 0.0, inf

    @abstractmethod
    def _has_low_ess(self, weights: Array) -> bool:
        """Tell whether the effective sample size is too low for decisions to rely on."""

    def _hold(self, theta: Theta, log_weights: Array) -> None:
        self._theta = [np.ascontiguousarray(values) for values in theta]
        self._scorer: RowScorer | None = None
        self._log_weights, self._weights = log_weights, relative(log_weights)
        self._set_decision_draws(self._theta)

    def _set_decision_draws(self, theta: Theta) -> None:
        """Set the draws that `_pick` chooses among."""
        self._decision_draws = theta
        self._arm_rewards: Array | None = None

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Return a step that reweights the draws by one row, or None if the row needs a `fit`.

        It needs one if a fit is due, or if the effective sample size would be too low.
        """
        seen = self.seen + len(outcomes)
        if seen >= self._due:
            return None
        if self._scorer is None:
            self._scorer = RowScorer(self._program, self._theta)
        log_weights = self._log_weights
        for outcome in outcomes:
            log_weights = log_weights + self._scorer(outcome, row).reshape(log_weights.shape)
        top = log_weights.item(log_weights.argmax())
        if not isfinite(top):
            return None
        # Rescaling the weights costs as much as the row does, so it waits until they need it.
        if abs(top) > _LOOSE:
            log_weights -= log_weights.max(1, keepdims=True).clip(IMPOSSIBLE)
        weights = np.exp(log_weights)
        if self._has_low_ess(weights):
            return None

        def install() -> None:
            self._log_weights, self._weights, self.seen = log_weights, weights, seen
            for outcome in outcomes:
                self.evidence.append(outcome, row)

        return install

    def _refuse_impossible(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            bad = self._program.impossible_rows(batch)
            if bad.size:
                raise self._program.impossible(batch.outcome, batch.row(bad[0]))

    def _pick(self) -> int:
        level = self._rng.random() * len(self._weights)  # its fraction is uniform too
        population = int(level)
        cumulative = np.add.accumulate(self._weights[population])
        within = cumulative.searchsorted((population + 1 - level) * cumulative.item(-1))
        return population * len(cumulative) + int(within)

    def draw(self) -> Theta:
        picked = self._pick()
        return [values[picked] for values in self._decision_draws]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if columns is not self._program.arms.columns or n > _FEW_ARMS or scale != 1:
            return super().draw_rewards(columns, n, scale)
        picked = self._pick()
        if self._arm_rewards is None:
            # The draws seldom change, so their rewards at the model's own arms are cached.
            rewards = self._program.rewards(self._decision_draws, columns, n)
            self._arm_rewards = np.ascontiguousarray(rewards)
            self._arm_rewards.setflags(write=False)  # a policy gets a view
        return self._arm_rewards[picked]

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        shares = shares_of(self._weights)
        kept = shares > _NEGLIGIBLE
        return ThetaDraws(self._program, [values[kept] for values in self._theta], shares[kept])
