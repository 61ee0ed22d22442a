"""A policy with the engines and arm statistics that it needs. Simulations play one too.

An *open dimension* is a dimension of the model, such as stores, that new labels may join. The
*unsettled* decisions are those from the first that still waits for a report on, under an `Expiry`
or a `Delay`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesbandits.choice.rules import Rules
from bayesbandits.data.batch import Batch
from bayesbandits.data.forgetting import Discount
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.model import Model
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.statistics import ArmStatistics
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.inference.base import BaseEngine, Fading, Install, Reversible
from bayesbandits.policies.base import NEEDS, UNLOGGED, Origin, Policy

if TYPE_CHECKING:
    from bayesbandits.policies.situation import Situation

_MOST_VERIFIED = 10_000
_PLAIN = Rules()

# Runs slow work, and may let other threads select meanwhile.
type RunUnlocked = Callable[[Callable[[], Any]], Any]


@dataclass(slots=True)
class Report:
    """Some outcomes of one decision. It counts as a pull only if `complete`, with every outcome."""

    label: Label
    outcomes: Sequence[str]
    row: Row
    complete: bool
    weight: float = 1.0
    awaited: int = 1  # if complete, how much to lower its arm's count of pending decisions
    origin: Origin = UNLOGGED


class Agent:
    """A policy, with only the engines and arm statistics that the policy says it needs.

    Learning has two halves. `prepare` and the `fit` methods refuse bad rows and do the slow work.
    They return steps: functions that install the result, which are quick and cannot fail.
    """

    # The inputs of the decisions that wait for an outcome. It is empty, except in the copy of the
    # agent that `pending.awaiting` makes for one choice.
    pending_rows: Sequence[Row] = ()

    def __init__(
        self,
        model: Model,
        sign: int,
        policy: Policy,
        inference: Any,
        seed: Any,
        rules: Rules = _PLAIN,
    ) -> None:
        self._delay, self.ignores_extra = rules.delay, rules.ignore_extra
        self._discounts = rules.ages_by_round and isinstance(rules.forgetting, Discount)
        self.model, self.sign, self.inference = model, sign, inference
        try:
            seeds = np.random.default_rng(seed).integers(2**63, size=(4, 2))
        except (TypeError, ValueError):
            raise ValueError(f"seed must be a non-negative whole number, not {seed!r}") from None
        self.rng = np.random.default_rng(seeds[0])
        self.inspection_seed, self._engine_seed = seeds[1:3]
        self.policy, self.engines = deepcopy(policy), dict[str, BaseEngine]()
        self.statistics: ArmStatistics | None = None
        self._verified = set[Any]()
        # Changes begun and not finished. An agent that is left with any must be refitted.
        self.broken = 0
        # Under an `Expiry` or a `Delay`, `engines` have learned only the decisions before this row.
        # `censored` is the posterior engine with the later decisions added as censored data.
        self.settled: int | None = 0 if rules.silence else None
        self.censored: BaseEngine | None = None
        try:
            self.policy._bind(model, sign)
            needs = set(self.policy.needs)
            if not needs <= set(NEEDS):
                raise ValueError(f"a policy's needs are among {listing(NEEDS)}, not {needs}")
            if needs - {"statistics", "counts"} and not model.has_posterior:
                raise Unsuitable(
                    f"it needs a reward model, not {model.kind}. For independent arms, pass a "
                    "builder's model, such as bernoulli_model(labels)"
                )
            self._reward_of = model.observed_reward() if "statistics" in needs else None
        except Unsuitable as reason:
            raise ModelError(f"{type(policy).__name__} does not apply, because {reason}.") from None
        if needs & {"statistics", "counts"}:
            self.statistics = ArmStatistics(model.arms.labels)
        if "posterior" in needs or (model.has_posterior and (rules.delay or rules.has_constraint)):
            self.engines["posterior"] = self.new_engine()
        if rules.delay and rules.delay.time:
            self.new_engine(self.censored_model)  # refuses an engine that cannot hold the wait
        if "fit" in needs:
            from bayesbandits.inference.choice import likelihood_fit

            self.engines["fit"] = likelihood_fit(model, np.random.default_rng(seeds[3]))
        self.observes = "statistics" in needs and self.policy._observes
        # Whether rows can be discounted or removed without a refit from the history.
        self.reversible = self._learns_by(Reversible)
        # Whether forgetting can lower the rows' weights at each round, with no refit.
        self.ages = self._learns_by(Fading if self._discounts else Reversible)
        self.ages &= rules.ages_by_round

    def _learns_by(self, kind: type) -> bool:
        return not self.observes and all(isinstance(e, kind) for e in self.engines.values())

    def new_engine(self, model: Model | None = None) -> BaseEngine:
        from bayesbandits.inference.choice import choose_engine  # imports PyMC

        rng = np.random.default_rng(self._engine_seed)
        return choose_engine(model or self.model, self.inference, rng, self._discounts)

    @property
    def censored_model(self) -> Model:
        """The model that the `censored` engine learns.

        It is the agent's own model, unless `Delay(time=)` names a variable that describes the wait.
        """
        model: Any = self.model
        if not (self._delay and self._delay.time):
            return model
        if not model.is_pymc:
            raise ModelError(f"Delay(time=) needs a PyMC model, and this bandit has {model.kind}")
        from bayesbandits.model.censoring import censored  # imports PyMC

        return model.derive(censored, self._delay.time)

    def relabelled(self, model: Model) -> Self:
        """Return a shallow copy that uses `model`, which may differ only in its labels."""
        if model is self.model:
            return self
        new = copy(self)
        new.model = model
        return new

    def previewing(self, *given: Any) -> Self:
        """Return an agent that can predict for the new labels in some rows.

        The result is a shallow copy, in which each new label takes an unused position of its open
        dimension. This agent does not change.
        """
        newcomers = find_newcomers(self.model.open_inputs, given)
        return self.relabelled(self.model.in_spare_slots(newcomers)) if newcomers else self

    def copy(self) -> Self:
        """Return an agent that can learn more rows without changing this one."""
        new = copy(self)
        new.statistics = deepcopy(self.statistics)
        return new

    def state(self) -> dict[str, Any]:
        return {
            "rng": self.rng,
            "seeds": [self.inspection_seed, self._engine_seed],
            "policy": self.policy._state(),
            "statistics": self.statistics and self.statistics.state(),
            "engines": {name: engine.state() for name, engine in self.engines.items()},
            "censored": self.censored and self.censored.state(),
            "settled": self.settled,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.rng, (self.inspection_seed, self._engine_seed) = state["rng"], state["seeds"]
        self.policy._restore(state["policy"])
        if self.statistics is not None:
            self.statistics.restore(state["statistics"])
        for name, engine in self.engines.items():
            engine.restore(state["engines"][name])
        self.settled = state["settled"]
        if state["censored"]:
            self.censored = self.new_engine(self.censored_model)
            self.censored.restore(state["censored"])

    def reseed(self, seed: Any) -> None:
        """Start new random streams for decisions, and drop the draws that were made ahead."""
        self.rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=2))
        for engine in self.engines.values():
            engine.reseed(np.random.default_rng(self.rng.integers(2**63, size=2)))
        self.play_from(self.censored)
        self.policy._bind(self.model, self.sign)

    def play_from(self, censored: BaseEngine | None) -> None:
        """Make decisions draw from `censored`, an engine that has also learned unreported ones.

        The engine is reseeded. Each such engine is derived from the same base engine, and would
        otherwise repeat the random numbers of the one before.
        """
        if censored is not None:
            censored.reseed(np.random.default_rng(self.rng.integers(2**63, size=2)))
        self.censored = censored

    @property
    def tally(self) -> ArmStatistics:
        if self.statistics is None:
            raise ValueError('a policy that reads arm statistics must list "statistics" in needs')
        return self.statistics

    @property
    def posterior(self) -> BaseEngine:
        if "posterior" not in self.engines:
            raise ValueError(
                'a policy that draws from the posterior must list "posterior" in needs'
            )
        return self.censored or self.engines["posterior"]

    @property
    def fit(self) -> BaseEngine:
        return self.engines["fit"]

    def choose(self, situation: "Situation") -> int:
        """Choose, and count the decision as pending."""
        position = self.checked(situation, self.policy.choose(situation, self.rng))
        statistics = self.statistics
        if statistics is not None:
            statistics.wait(statistics.code(situation._arms.labels[position]), 1)
        return position

    def checked(self, situation: "Situation", position: Any) -> int:
        if not (isinstance(position, (int, np.integer)) and 0 <= position < situation._size):
            raise ValueError(
                f"{type(self.policy).__name__}.choose must return a position from 0 to "
                f"{situation._size - 1}, not {position!r}"
            )
        return int(position)

    def wait(self, label: Label, count: int) -> None:
        """Change an arm's count of pending decisions."""
        if self.statistics is not None:
            self.statistics.wait(self.statistics.code(label), count)

    def wait_for(self, rows: Rows, pending: Array | bool, change: int = 1) -> None:
        if self.statistics is not None:
            counts = np.bincount(rows.arm[rows.decided & pending])
            for code in counts.nonzero()[0].tolist():
                self.wait(rows.labels[code], change * counts.item(code))

    def score(self, row: Row) -> float:
        """Return a complete row's reward, negated if the goal is to minimise.

        Raise an error if the policy cannot use the row. Return 0 if the policy reads no rewards.
        """
        if self._reward_of is None:
            return 0.0
        reward = float(self._reward_of(row))
        self.policy._check(reward)
        if self.observes:
            self.policy._check_row(row, 1)
        return self.sign * reward

    def verify(self, outcomes: Sequence[str], row: Row) -> None:
        """Refuse a row that the model or the policy rules out, whatever the other rows are."""
        key = (*outcomes, *row.items()) if all(type(v) is int for v in row.values()) else None
        if key not in self._verified:
            self.model.check_row(outcomes, row)
            if row.keys() >= self.model.schema.outcomes.keys():
                self.score(row)
            if key is not None and len(self._verified) < _MOST_VERIFIED:
                self._verified.add(key)

    def verify_silence(self, inputs: Row) -> None:
        """Refuse a decision's inputs if the model allows neither a 0 nor a 1 as their outcome.

        Under a `Delay`, a decision enters the likelihood even if it is never reported.
        """
        (name,) = self.model.binary_outcomes
        for value in 0, 1:
            with suppress(ValueError):
                return self.verify([name], inputs | {name: value})
        raise ValueError(
            f"the chance of {name!r} is not between 0 and 1 at {inputs}, whatever the parameters. "
            "Under a Delay a silent decision counts too, so this one cannot be made."
        )

    def prepare(
        self,
        label: Label,
        outcomes: Sequence[str],
        row: Row,
        complete: bool,
        origin: Origin = UNLOGGED,
    ) -> list[Install] | None:
        """Return the steps that learn one report of weight 1, or None if an engine needs a fit."""
        counts = complete and self.statistics is not None
        score, steps = self.score(row) if counts else 0.0, []
        for engine in self.engines.values():
            step = engine.prepare(outcomes, row)
            if step is None:
                return None
            steps.append(step)
        if counts:
            steps.append(partial(self._count, label, score, 1.0, 1))
            if self.observes:
                # Only running the user's `observe` shows whether it raises, and a copy of the
                # policy for each row would be slow. So the agent is broken until the steps run.
                self.broken += 1
                self.policy._update(label, score, row, 1, origin)
                steps.append(self._mend)
        return steps

    def _count(self, label: Label, score: float, weight: float, awaited: int) -> None:
        statistics = self.tally
        code = statistics.code(label)
        statistics.wait(code, -awaited)
        statistics.add(code, score, weight)

    def _mend(self) -> None:
        self.broken -= 1

    def prepare_report(self, report: Report) -> list[Install] | None:
        if not report.weight == report.awaited == 1:
            if report.weight <= 0 or self.statistics is not None:
                return None
            aged = report.outcomes, report.row, report.weight
            fading = [engine for engine in self.engines.values() if isinstance(engine, Fading)]
            prepared = [engine.prepare_aged(*aged) for engine in fading]
            steps = [step for step in prepared if step]
            return steps if len(steps) == len(self.engines) else None
        return self.prepare(
            report.label, report.outcomes, report.row, report.complete, report.origin
        )

    def update(self, label: Label, outcomes: Sequence[str], row: Row, complete: bool) -> None:
        """Learn one report at once, as a simulation does."""
        steps = self.prepare(label, outcomes, row, complete)
        if steps is None:
            steps = self.fit_reports([Report(label, outcomes, row, complete)])
        for step in steps:
            step()

    def learn(self, rows: Rows, weights: Array | float = 1.0) -> None:
        """Learn rows at once. If that fails, nothing has changed."""
        for step in self.fit_rows(rows, weights):
            step()

    def fit_engines(
        self, batches: Sequence[Batch], run_unlocked: RunUnlocked = call
    ) -> list[Install]:
        engines = self.engines
        if not (batches and engines):
            return []
        # Reversible engines are quick, and their weights must not age while they fit.
        run = call if self.reversible else run_unlocked
        fitted = run(lambda: {name: engine.fit(batches) for name, engine in engines.items()})
        return [partial(setattr, self, "engines", fitted)]

    def _fit_policy(self, rows: Iterable[tuple[Label, float, Row, float, Origin]]) -> list[Install]:
        if not self.observes:
            return []
        policy = deepcopy(self.policy)
        for row in rows:
            policy._update(*row)
        return [partial(setattr, self, "policy", policy)]

    def fit_reports(
        self, reports: Sequence[Report], run_unlocked: RunUnlocked = call
    ) -> list[Install]:
        counted = reports if self.statistics is not None else ()
        scored = [(r, self.score(r.row)) for r in counted if r.complete]
        batches = []
        for outcome in self.model.schema.outcomes if self.engines else ():
            some = [r for r in reports if r.weight and outcome in r.outcomes]
            if some:
                batch = self.model.as_batch(outcome, [report.row for report in some])
                batches.append(replace(batch, weights=np.array([r.weight for r in some], float)))
        return [
            *self.fit_engines(batches, run_unlocked),
            *self._fit_policy(
                (r.label, s, r.row, r.weight, r.origin) for r, s in scored if r.weight
            ),
            *(partial(self._count, r.label, score, r.weight, r.awaited) for r, score in scored),
        ]

    def fit_rows(
        self, rows: Rows, weights: Array | float = 1.0, run_unlocked: RunUnlocked = call
    ) -> list[Install]:
        """Fit some rows, and return the steps that install the result.

        If the agent is `reversible`, a negative weight removes a row that it learned before.
        """
        schema, counts = self.model.schema, rows.count * weights
        batches = rows.batches(schema, weights) if self.engines else []
        if self.statistics is None:
            return self.fit_engines(batches, run_unlocked)
        complete = rows.complete(schema) & (np.asarray(weights) != 0)
        kept = np.flatnonzero(complete & (counts != 0))
        scores, at_arm = self.scores(rows, kept), rows.arm[kept] != NO_ARM
        for row in np.flatnonzero(complete).tolist() if self.observes else ():
            self.policy._check_row(rows.known(row, schema), rows.count.item(row))

        rounds = rows.rounds.tolist() if self.observes else []

        def observed(row: int, score: float) -> tuple[Label, float, Row, float, Origin]:
            count = int(counts[row]) if counts[row].is_integer() else counts.item(row)
            origin = Origin(rounds[row] - 1, rows.propensity.item(row))
            return rows.label(row), score, rows.known(row, schema), count, origin

        def count() -> None:
            codes = self.tally.codes(rows.labels)[rows.arm[kept[at_arm]]]
            self.tally.add_many(codes, scores[at_arm], counts[kept[at_arm]])

        return [
            *self.fit_engines(batches, run_unlocked),
            *self._fit_policy(map(observed, kept.tolist(), scores.tolist())),
            *([count] if at_arm.any() else []),
        ]

    def scores(self, rows: Rows, kept: Array) -> Array:
        if self._reward_of is None or not kept.size:
            return np.zeros(len(kept))
        rewards = self.model.observed_rewards(rows, kept)
        for reward in np.unique(rewards).tolist():
            self.policy._check(reward)
        return self.sign * rewards

    def discount(self, factor: float) -> None:
        for part in (*self.engines.values(), self.statistics):
            if isinstance(part, Fading | ArmStatistics):
                part.discount(factor)
