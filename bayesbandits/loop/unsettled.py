"""The decisions that have not settled, copied from the history as censored data."""

from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.rules import Rules
from bayesbandits.data import waits
from bayesbandits.data.batch import Batch
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.silence import Delay
from bayesbandits.data.types import Array
from bayesbandits.errors import warn
from bayesbandits.inference.base import BaseEngine
from bayesbandits.inference.censoring import CensoredRows, weights_for_amounts
from bayesbandits.inference.draws import Draws
from bayesbandits.inference.laws import EXPONENTIALS, delay_laws, expiry_laws
from bayesbandits.inference.rewards import few_draws
from bayesbandits.inference.waits import Decisions
from bayesbandits.loop.silence import Mark, Silence

# Every unsettled decision ages, so they are all refitted once the rounds, the reports or the time
# have grown by this share. That keeps the average cost of a round constant.
_GROWTH, _MOST_GROWTH = 0.02, 0.3
# The share rises with the square root of the number of distinct rows, as the fit gets slower.
# Learning one arm's distribution of waits costs as much as 50 rows.
_GROWTH_FOR_ONE_ROW, _ROWS_FOR_AN_ARM = 0.001, 50
# Under an `Expiry`, only the oldest unsettled rows are fitted, up to this many numbers in all.
_MOST_NUMBERS = 2**25
_MOSTLY_FORGOTTEN = 0.2  # a row with less weight than this
_MOST_SHIFT = 4  # warn if a log mean wait is this many prior sds from a `Delay`'s guess


class Unsettled:
    """A copy of the unsettled decisions, which `silence.py` defines.

    Make one with the selection lock held. Its methods then need no lock.
    """

    def __init__(self, silence: Silence, history: History, model: Model, rules: Rules) -> None:
        silence.expire(history, model)
        oldest, now = rules.oldest(len(history), history), len(history)
        self._silence, self._model, self._rules = silence, model, rules
        self.census, self.mark = silence.census(history, oldest), silence.mark(history)
        self.settled, rows = self.census.settled, self.census.rows
        self._weights = rows.count * rules.weights(rows.rounds, now, history)
        start = oldest if silence.rule._declares else self.settled
        if not rules.delay:
            now = min(now, start + _MOST_NUMBERS // history.width)
        self._rows, self._places = history.rows(start, now), slice(start - oldest, now - oldest)
        self._weights[[row - oldest for row in model.rows_beyond(self._rows, True)]] = 0
        # Whether forgetting leaves little of a decision by the time that it has settled.
        somewhat_older = max(self.settled - (len(history) - self.settled) // 4, 0) + 1
        self.forgets_before_settling = self.settled < len(history) and bool(
            np.min(rules.weights(np.array([somewhat_older]), len(history), history))
            < _MOSTLY_FORGOTTEN
        )

    def _timing(self, name: str) -> waits.Timing:
        census, reported = self.census, self._silence.reported(self.census.rows, [name])
        if self._silence.rule.seconds:
            happened = np.where(reported, census.times[1], np.nan)
            return waits.in_seconds(census.times[0], happened, census.now)
        return waits.in_rounds(census.rows, [name], reported)

    @cached_property
    def _arms(self) -> Array:
        """Each row's position among the arms. Unknown labels share one extra position."""
        arms = self.census.rows.positions(self._model.arms.positions)
        return np.where(arms == NO_ARM, len(self._model.arms), arms)

    @cached_property
    def _filled(self) -> Rows:
        return self._silence.filled(self._rows)

    def _decisions(self, name: str) -> Decisions | None:
        """Return each row's arm, weight, timing and status for one outcome, as `Decisions`.

        Return None if an unsettled decision lacks an input that the outcome's likelihood reads.
        """
        rows, kept = self.census.rows, self._rows.decided
        if not all(self._filled.has(n)[kept].all() for n in self._model.schema.outcome_reads[name]):
            return None
        unsettled = np.zeros(len(rows), bool)
        unsettled[self._places] = kept
        reported = self._silence.reported(rows, [name])
        differs = self._silence.differs(rows, [name])
        return Decisions(
            self._arms.max(initial=len(self._model.arms) - 1) + 1,
            self._arms,
            self._weights,
            waits.Timing(*(part / self._unit for part in self._timing(name))),
            reported & differs,
            reported & ~differs,
            unsettled,
        )

    @cached_property
    def _censored(self) -> dict[str, CensoredRows]:
        """The censored data for each awaited yes-or-no outcome, by name.

        An outcome is left out if its likelihood reads an awaited outcome, or a missing input.
        """
        schema, kept, awaited = self._model.schema, self._rows.decided, self._silence.awaited
        laws, found = delay_laws() if self._rules.delay else expiry_laws(), {}
        for name, silent in awaited.items():
            reads = schema.outcome_reads[name]
            is_plain = name in self._model.binary_outcomes and awaited.keys().isdisjoint(reads)
            decisions = self._decisions(name) if is_plain else None
            if decisions:
                columns = self._filled.columns
                inputs = {n: columns[n][kept].astype(schema.fields[n].dtype) for n in reads}
                found[name] = CensoredRows(
                    schema.fields[name], int(silent), inputs, decisions, laws
                )
        return found

    def _amounts(self) -> list[Batch]:
        """Return weighted rows for the awaited outcomes that are not yes-or-no.

        Such an outcome is normally learned only once its decision settles, because large values may
        be reported sooner or later than small ones. It is needed earlier under a `Constraint` or an
        `Escalation`, or if its row would be forgotten before it settles.
        """
        if not (self._rules.has_safety_rule or self.forgets_before_settling):
            return []
        rows, batches = self.census.rows, []
        for name in (name for name in self._silence.awaited if name not in self._censored):
            decisions = self._decisions(name)
            if decisions:
                settled = rows.decided & (rows.rounds <= self.settled)
                weights = weights_for_amounts(decisions, settled, expiry_laws())[self._places]
                every = self._filled.batches(self._model.schema, weights)
                batches += [batch for batch in every if batch.outcome == name]
        return batches

    @property
    def _unit(self) -> float:
        rule = self._silence.rule
        return (rule.seconds or rule.rounds or 1) * self.census.horizon

    def engine(
        self, agent: Agent, base: BaseEngine, guess: BaseEngine | None = None
    ) -> BaseEngine | None:
        """Add these decisions to `base`, which has learned the settled rows.

        Return the new engine, or None if they add nothing.
        """
        if not self._rows.decided.any():
            return None
        rule, rng = self._silence.rule, np.random.default_rng(agent.inspection_seed)
        weights = self._weights[self._places] / self._rows.count.clip(1)
        if isinstance(rule, Delay):
            self._require_inputs(agent.censored_model)
        if isinstance(rule, Delay) and rule.time:
            from bayesbandits.inference.declared_waits import censored_batches  # imports PyMC

            model: Any = self._model
            timing = self._timing(*self._silence.awaited)
            batches = censored_batches(model, rule.time, self._rows, weights, timing)
            return agent.new_engine(agent.censored_model).fit(batches)
        batches = self._rows.batches(self._model.schema, weights * self._rows.decided)
        others = [batch for batch in batches if batch.outcome not in self._silence.awaited]
        others, engine = others + self._amounts(), None
        try:
            for censored in self._censored.values():
                engine, others = censored.fit(engine or base, others, guess, rng) or engine, []
            return base.fit(others) if others else engine
        except ValueError as error:  # the row at fault is found, and set aside, when it settles
            warn(f"the posterior leaves out the decisions that have not settled: {error}")
            return None

    def _require_inputs(self, model: Model) -> None:
        rows = self._rows
        for name in model.schema.outcome_reads[next(iter(self._silence.awaited))]:
            if name not in self._model.schema.inputs:
                continue
            gaps = rows.decided & ~rows.has(name)
            if gaps.any():
                raise ValueError(
                    f"the model needs {name!r}, which the history lacks for round "
                    f"{rows.rounds[gaps.argmax()]}. Under a Delay, a silent decision counts too."
                )

    def next_due(self, growth: float | None = None) -> Mark:
        """Return the `Mark` at which a fit of these rows will be out of date."""
        rows, forgetting = self.census.rows, self._rules.forgetting
        size = max(int(rows.decided.sum()), 1)
        span = min(size, 10 * forgetting._lag) if forgetting and self._rules.ages_by_round else size
        if growth is None:
            fitted = vars(self).get("_censored", {}).values()
            work = sum(own.size + _ROWS_FOR_AN_ARM * len(self._model.arms) for own in fitted)
            growth = _GROWTH_FOR_ONE_ROW * work**0.5 * min(work / size, 1)
            growth = min(max(growth, _GROWTH), _MOST_GROWTH)
        rounds, reports, now = self.mark
        heard = self._silence.reported(rows).sum() * span / size
        seconds = inf
        if self._silence.rule.seconds:
            first = np.fmin.reduce(self.census.times[0], initial=now)
            seconds = max(growth * (now - first), 1e-3)
            # The unsettled decisions may be far more recent than the rest, and so age faster.
            unsettled = self._rows.decided.sum()
            if unsettled:
                first = np.fmin.reduce(self.census.times[0, self._places], initial=now)
                seconds = min(seconds, max(growth * (now - first) * size / unsettled, 1e-3))
        # A safety rule must go by every outcome that has been reported.
        more = 1 if self._rules.has_safety_rule else max(growth * heard, 1)
        return Mark(rounds + max(growth * span, 1), reports + more, now + seconds)

    @property
    def learns_mean_waits(self) -> bool:
        return bool(self._rules.delay and not self._rules.delay.time)

    def mean_waits(
        self, draws: Draws, rng: np.random.Generator, among: slice = slice(None)
    ) -> Array:
        """Draw each arm's mean wait under a `Delay`, given each draw of the parameters."""
        (censored,) = self._censored.values()
        rates, evidence = censored.rates(draws), censored.evidence
        arms = range(len(self._model.arms))
        means = [evidence.draw_means(arm, rates[:, arm], rng, among) for arm in arms]
        return self._unit * np.transpose(means)

    def late_successes(
        self,
        name: str,
        engine: BaseEngine,
        silent: Array,
        refusals: Array,
        rng: np.random.Generator,
    ) -> tuple[int, Array] | None:
        """Count the unsettled decisions in the mask `silent`, and the successes still to come.

        The second result is an expected number for each posterior draw. Return None if it cannot be
        estimated. If waits are in rounds, each refused request in `refusals` adds a round to an
        age.
        """
        if name not in self._censored or self._places.stop < len(silent):
            return None
        older = refusals * (not self._silence.rule.seconds) / self._unit
        return self._censored[name].late_successes(few_draws(engine, 256, rng), silent, older, rng)

    def warn_of_guess(self, engine: BaseEngine, rng: np.random.Generator) -> None:
        """Warn if a mean wait is far from the `Delay`'s guess, as that also biases the rates."""
        # Other shapes could excuse any guess, by a long tail of which no report has come.
        means = self.mean_waits(few_draws(engine, 32, rng), rng, EXPONENTIALS)
        shifts = np.log(means / self._unit).mean(0)
        shift = shifts[abs(shifts).argmax()]
        if abs(shift) > _MOST_SHIFT:
            warn(
                f"an arm's mean wait seems to be about {self._unit * np.exp(shift):.2g}, so far "
                f"from the Delay's guess of {self._unit:g} that the rates may be wrong. Give a "
                "closer guess."
            )
