"""A policy with the beliefs that it needs. Live bandits and simulations both play through this."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.model import Model
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.statistics import ArmStatistics
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.inference.base import Engine
from bayesbandits.policies.base import NEEDS, UNLOGGED, Origin, Policy

if TYPE_CHECKING:
    from bayesbandits.policies.situation import Situation

_MOST_VERIFIED = 10_000


@dataclass(slots=True)
class Report:
    """Some outcomes of one decision. It counts as a pull once they make it `complete`."""

    label: Label
    outcomes: Sequence[str]
    row: Row
    complete: bool
    weight: float = 1.0
    awaited: int = 1  # the fall in the pending count, if it is complete
    origin: Origin = UNLOGGED


class Agent:
    """Keeps current only what the policy declares, so that UCB never pays for a posterior."""

    def __init__(self, model: Model, sign: int, policy: Policy, inference: Any, seed: Any) -> None:
        self.model, self.sign, self.inference = model, sign, inference
        try:
            seeds = np.random.default_rng(seed).integers(2**63, size=(4, 2))
        except (TypeError, ValueError):
            raise ValueError(f"seed must be a non-negative whole number, not {seed!r}") from None
        self.rng, self.look_seed, self._engine_seed = np.random.default_rng(seeds[0]), *seeds[1:3]
        self.policy, self.engines = deepcopy(policy), dict[str, Engine]()
        self.statistics: ArmStatistics | None = None
        self.why, self._verified = "", set[Any]()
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
        if "posterior" in needs:
            self.engines["posterior"] = self.new_engine()
        if "fit" in needs:
            from bayesbandits.inference.choice import likelihood_fit

            self.engines["fit"] = likelihood_fit(model, np.random.default_rng(seeds[3]))
        self.listens = "statistics" in needs and self.policy._observes
        # Whether rows can fade or be taken back without starting again from the history.
        self.reversible = not self.listens and all(e.reversible for e in self.engines.values())

    def new_engine(self) -> Engine:
        from bayesbandits.inference.choice import choose_engine  # imports PyMC

        rng = np.random.default_rng(self._engine_seed)
        engine, self.why = choose_engine(self.model, self.inference, rng)
        return engine

    def share(self, meanwhile: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        for engine in self.engines.values():
            engine.meanwhile = meanwhile

    @property
    def tally(self) -> ArmStatistics:
        if self.statistics is None:
            raise ValueError('a policy that reads arm statistics must list "statistics" in needs')
        return self.statistics

    @property
    def posterior(self) -> Engine:
        if "posterior" not in self.engines:
            raise ValueError(
                'a policy that draws from the posterior must list "posterior" in needs'
            )
        return self.engines["posterior"]

    @property
    def fit(self) -> Engine:
        return self.engines["fit"]

    def choose(self, situation: "Situation") -> int:
        return self.commit(situation, self.policy.choose(situation, self.rng))

    def commit(self, situation: "Situation", position: Any) -> int:
        """Check a choice, and count it as pending."""
        if not (isinstance(position, (int, np.integer)) and 0 <= position < situation._size):
            raise ValueError(
                f"{type(self.policy).__name__}.choose must return a position from 0 to "
                f"{situation._size - 1}, not {position!r}"
            )
        if (statistics := self.statistics) is not None:
            statistics.wait(statistics.code(situation._arms.labels[int(position)]), 1)
        return int(position)

    def wait(self, label: Label, count: int) -> None:
        if self.statistics is not None:
            self.statistics.wait(self.statistics.code(label), count)

    def score(self, row: Row) -> float:
        """Work out a complete row's score, or refuse one that the policy cannot use."""
        if self._reward_of is None:
            return 0.0
        self.policy._check(reward := float(self._reward_of(row)))
        if self.listens:
            self.policy._check_row(row, 1)
        return self.sign * reward

    def verify(self, outcomes: Sequence[str], row: Row) -> None:
        """Refuse what `observe` would, without learning it."""
        key = (*outcomes, *row.items()) if all(type(v) is int for v in row.values()) else None
        if key not in self._verified:
            self.model.check_row(outcomes, row)
            if row.keys() >= self.model.schema.outcomes.keys():
                self.score(row)
            if key is not None and len(self._verified) < _MOST_VERIFIED:
                self._verified.add(key)

    def observe(
        self,
        label: Label,
        outcomes: Sequence[str],
        row: Row,
        complete: bool,
        origin: Origin = UNLOGGED,
    ) -> None:
        """`hear` one report of full weight."""
        if (statistics := self.statistics if complete else None) is not None:
            score = self.score(row)
        for engine in self.engines.values():
            engine.observe(outcomes, row)
        if statistics is not None:
            code = statistics.code(label)
            statistics.wait(code, -1)
            statistics.add(code, score)
            if self.listens:
                self.policy._update(label, score, row, 1, origin)

    def hear(self, reports: Sequence[Report]) -> None:
        if len(reports) == 1 and (one := reports[0]).weight == one.awaited == 1:
            return self.observe(one.label, one.outcomes, one.row, one.complete, one.origin)
        complete = [(report, self.score(report.row)) for report in reports if report.complete]
        batches = []
        for outcome in self.model.schema.outcomes if self.engines else ():
            if some := [r for r in reports if r.weight and outcome in r.outcomes]:
                batch = self.model.as_batch(outcome, [report.row for report in some])
                batches.append(replace(batch, weights=np.array([r.weight for r in some], float)))
        self.absorb(batches)
        for report, score in complete if self.statistics is not None else ():
            self.wait(report.label, -report.awaited)
            self.tally.add(self.tally.code(report.label), score, report.weight)
            if self.listens and report.weight:
                self.policy._update(report.label, score, report.row, report.weight, report.origin)

    def absorb(self, batches: Sequence[Batch]) -> None:
        for engine in self.engines.values() if batches else ():
            engine.absorb(batches)

    def learn(self, rows: Rows, weights: Array | float = 1.0, sign: int = 1) -> None:
        """Learn weighted rows or, with a `sign` of -1, take them back."""
        schema, counts = self.model.schema, rows.count * weights
        kept, scores = np.flatnonzero(rows.complete(schema) & (counts > 0)), np.empty(0)
        if self.statistics is not None:
            scores = self.scores(rows, kept)
        for row in np.flatnonzero(rows.complete(schema)).tolist() if self.listens else ():
            self.policy._check_row(rows.known(row, schema), rows.count.item(row))
        if self.engines:
            self.absorb(
                [replace(b, weights=sign * b.weights) for b in rows.batches(schema, weights)]
            )
        if self.statistics is not None and (at_arm := rows.arm[kept] != NO_ARM).any():
            codes = self.statistics.codes(rows.labels)[rows.arm[kept[at_arm]]]
            self.statistics.add_many(codes, scores[at_arm], sign * counts[kept[at_arm]])
        for row, score in zip(kept.tolist(), scores.tolist(), strict=True) if self.listens else ():
            count = int(counts[row]) if counts[row].is_integer() else counts.item(row)
            origin = Origin(rows.start + row, rows.propensity.item(row))
            self.policy._update(rows.label(row), score, rows.known(row, schema), count, origin)

    def scores(self, rows: Rows, kept: Array) -> Array:
        if self._reward_of is None or not kept.size:
            return np.zeros(len(kept))
        rewards = self.model.observed_rewards(rows, kept)
        for reward in np.unique(rewards).tolist():
            self.policy._check(reward)
        return self.sign * rewards

    def discount(self, factor: float) -> None:
        for belief in (*self.engines.values(), self.statistics):
            if belief is not None:
                belief.discount(factor)
