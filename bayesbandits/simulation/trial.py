"""Plays a run that needs more than `Episode` offers, such as a clinical trial.

The run may have constraints, batches that all get one arm, lagged inputs (whose values come from
earlier rounds), or arms with continuous inputs. It records what `SimulationResult.characteristics`
reports. A score is a reward, negated if the goal is to minimise.
"""

from typing import Any

import numpy as np

from bayesbandits.analysis.allowed import can_name_arm
from bayesbandits.choice.constraints import Budget
from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.lags import earlier_values
from bayesbandits.data.model import OUTCOME
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.errors import NoArmError
from bayesbandits.loop import deciding
from bayesbandits.loop.decision import Decision
from bayesbandits.simulation.agents import Run
from bayesbandits.simulation.environment import Environment, Rounds
from bayesbandits.simulation.episode import Plan
from bayesbandits.simulation.games import Live
from bayesbandits.simulation.optimum import Optimum


def outcome_names(environment: Environment) -> list[str]:
    """Return the names of the environment's scalar outcomes."""
    if environment._program is None:
        return [OUTCOME]
    return [name for name, field in environment._program.schema.outcomes.items() if not field.shape]


class Trial(Live):
    """Measures regret against the best that the bandit's own constraints allow.

    The run ends when no arm is allowed, or when the plan's stopping rule is met.
    """

    def __init__(self, run: Run, environment: Environment, plan: Plan) -> None:
        super().__init__(run, environment, plan)
        self._loop = loop = self._bandit._loop
        rules, rates = loop.rules.constraints, np.empty(0)
        self._budgets = [rule for rule in rules if isinstance(rule, Budget)]
        if self._budgets and loop.limits:
            ledger = loop.limits.ledger
            ledger.update()
            rates = np.minimum(ledger.rates(), ledger.left(None) / plan.horizon)
        self._optimum = Optimum(rules, environment, rates)
        self._in_region = environment._region
        self._names = outcome_names(environment)
        self._violations = np.zeros(len(self.pulls))
        self._sums = np.zeros((len(self.pulls), len(self._names)))
        self._cohort: list[Decision] = []
        self._program, self._carry_over = environment._program, None
        if environment._has_lags:
            self._carry_over = _CarryOver(self._program.schema, loop.history)
        self._rounds_to_check_stop = set(plan.checkpoints.tolist() if plan.stop else ())
        self._has_ended = bool(plan.stop and self._bandit.verdict(plan.stop).stop)

    def run(self, rounds: Rounds, start: int, arrivals: Array) -> Array:
        n = len(arrivals)
        earned = np.full(n, np.nan)
        listed = (
            None if self._in_region or self._carry_over else self._table(rounds, self._columns, n)
        )
        for t, situation in enumerate(self._situations(rounds, n)):
            if self._has_ended:
                break
            decision = self._select(situation.context, start + t)
            if decision:
                position = 0 if self._arms.lone_region else self._arms.positions[decision.arm]
                arm = self._columns.item(position)
                if listed:
                    outcome, earned[t] = self._record(arm, listed, t, position)
                else:
                    own = rounds.truth.rounds(self._played(decision, arm, rounds, t), np.array([t]))
                    outcome, earned[t] = self._record(arm, self._table(own, [0], 1), 0, 0)
                self._send(decision, outcome, arrivals.item(t, arm))
            self._deliver(start + t)
            if start + t + 1 in self._rounds_to_check_stop and not self._has_ended:
                self._has_ended = self._bandit.verdict(self._plan.stop).stop
        best = self._optimum.best(rounds, n)
        if not self._budgets:  # an arm that breaks a limit gains nothing by it
            return self._added(np.fmax(best - earned, 0))
        # With budgets, a round may earn more than the best mix does on average, so its regret may
        # be negative. A round that is not played earns nothing.
        return self._added(np.nan_to_num(np.where(np.isnan(earned), best.clip(0), best - earned)))

    def _played(self, decision: Decision, arm: int, rounds: Rounds, t: int) -> Arms:
        """Return the decision's inputs as one arm, with any lagged inputs from earlier rounds."""
        if self._in_region:
            point = {name: np.array([decision.inputs[name]]) for name in self._arms.columns}
        else:
            point = {name: column[[arm]] for name, column in self._program.arms.columns.items()}
        if self._carry_over:
            context = {name: column[[t]] for name, column in rounds.truth.contexts.items()}
            point |= self._carry_over.play(context | point)
        return Arms([0], point)

    def _select(self, context: Row, now: int) -> Decision | None:
        plan, given = self._plan, self._given(context)
        if plan.together and given:
            raise ValueError("together=True chooses once for a batch, so it takes no contexts")
        try:
            if not plan.together:
                return deciding.select(self._loop, given, None)
            if now % plan.batch == 0:
                size = min(plan.batch, plan.horizon - now)
                self._cohort = deciding.select_many(self._loop, size, None, True)[::-1]
        except NoArmError:
            # A pending decision reserves some budget, which its outcome may yet free.
            self._has_ended = not (self._budgets and self._late)
        return self._cohort.pop() if self._cohort else None

    def _table(self, rounds: Rounds, columns: Any, n: int) -> tuple[Any, ...]:
        """Return what `_record` needs for the first n rounds and the arms in `columns`.

        The four items are a function for each outcome that looks up its value, the values of the
        scalar outcomes, the true mean scores, and a mask of where a constraint is broken.
        """
        shown = [rounds.outcomes[name][:n, columns] for name in self._names]
        scores, breaks = self._sign * rounds.means[:n, columns], self._optimum.breaks(rounds, n)
        return self._readers(rounds, columns), shown, scores, breaks[:, columns]

    def _record(self, arm: int, table: tuple[Any, ...], *cell: int) -> tuple[Row, float]:
        """Count one pull, and return its outcomes and its true score."""
        readers, shown, scores, breaks = table
        self.pulls[arm] += 1
        self._violations[arm] += breaks[cell]
        self._sums[arm] += [values[cell] for values in shown]
        return {name: read(*cell) for name, read in readers.items()}, scores[cell]

    def totals(self) -> dict[str, Array]:
        if not self._plan.characteristics:
            return super().totals()
        own = {"named": self._named(), "violations": self._violations, "outcomes": self._sums}
        return super().totals() | own

    def _named(self) -> Array:
        named = np.zeros(len(self.pulls))
        if not can_name_arm(self._loop):
            return named + np.nan
        label = self._bandit.verdict().arm
        if label is not None:
            if self._arms.region:  # the label is a point's
                label = label[0] if self._arms.fixed else self._arms.labels[0]  # type: ignore[index]
            named[self._columns[self._arms.positions[label]]] = 1
        return named


class _CarryOver:
    """Tracks the lagged inputs during a run, starting from the end of the bandit's history."""

    def __init__(self, schema: Schema, history: History) -> None:
        self._fields, self._earlier = schema.earlier, dict[str, Array]()
        for name, field in schema.earlier.items():
            own = history.fields.get(field.earlier_of)
            values = np.zeros((1, *field.shape))
            if own is not None and own.shape == field.shape[1:]:
                column, after = history.columns[own.name], np.array([len(history)])
                counts = np.array(history.count.buffer)
                values = np.nan_to_num(earlier_values(column.take, counts, after, field.shape))
            self._earlier[name] = values.astype(field.dtype)

    def play(self, row: Columns) -> dict[str, Array]:
        """Return the lagged inputs for this row, and then record the row for the next round."""
        before = self._earlier
        self._earlier = {
            name: np.concatenate([before[name][:, 1:], row[field.earlier_of][:, None]], 1)
            for name, field in self._fields.items()
        }
        return before
