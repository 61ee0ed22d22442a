"""Updates the agent from the history, and refits it after a correction or as weights age.

*Steps* are quick functions that install a finished fit in the agent. `silence.py` defines *settled*
and *unsettled* decisions.

A *problem* is a model with the arms and coords added to it, and a list of its retired arms. An
*agent* is a policy with the inference engines and arm statistics that it needs.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from itertools import islice, takewhile
from math import nan
from time import time
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent, Report, RunUnlocked
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.forgetting import Discount
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import listing, warn
from bayesbandits.inference.base import Install
from bayesbandits.loop.background import WouldWait
from bayesbandits.loop.refitting import Frozen, Progress, Rebuilt, fit_agent, kept
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.unsettled import Unsettled
from bayesbandits.policies.base import UNLOGGED, Origin, Policy

# A longer queue is fitted as one batch.
_MOST_ONE_BY_ONE = 32
_SEVERAL = -1  # in the queue, the row number of an item that holds several rows


class Updater:
    """Keeps the agent in step with the history.

    Call its methods with both locks held. The `queue` methods need only the selection lock.
    """

    def __init__(
        self, problem: Problem, policy: Policy, inference: Any, seed: Any, rules: Rules
    ) -> None:
        if inference != "auto" and not problem.model.has_posterior:
            raise ValueError(f"inference={inference!r} needs a reward model")
        self.given_policy, self.rules = deepcopy(policy), rules
        self.progress = Progress(built_at=time())
        self.silence = Silence(rules.silence, problem.model) if rules.silence else None
        self.agent = Agent(problem.model, problem.sign, policy, inference, seed, rules)
        # What the history has and the agent lacks: reports with their row, and past rows.
        self._queue: list[tuple[int, Report | Rows]] = []
        self.is_behind = False
        # The committed rows that could not be learned, each with the reason.
        self.set_aside: dict[int, str] = {}
        self.current: Any = None  # the last inspection's fits, dropped at any change
        # While a new agent is being fitted: changes to its pending counts, with their rows.
        self._amended: list[tuple[int, Label, int]] | None = None

    def state(self) -> dict[str, Any] | None:
        """Return the state to save, or None if the agent lacks something in the history."""
        if self._queue or self.progress.outdated or self.set_aside or self.agent.broken:
            return None
        silence = self.silence and self.silence.state()
        return {"agent": self.agent.state(), "progress": asdict(self.progress), "silence": silence}

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.restore(state["agent"])
        self.progress = Progress(**state["progress"])
        if self.silence:
            self.silence.restore(state["silence"])

    # Fits made in a check, which are installed once their event is committed

    def checker(self, problem: Problem) -> Agent:
        """Return an agent that can check rows against the problem's model.

        It is the bandit's own agent, unless that agent's model is out of date, as when another
        worker has added arms. It is then a new agent with no rows.
        """
        return (
            self.agent if self.agent.model.has_same_slots(problem.model) else self.fresh(problem)()
        )

    def relabel(self, problem: Problem) -> None:
        """Give the agent the problem's model, if that only adds labels and so needs no refit."""
        if self.agent.model.has_same_slots(problem.model):
            self.agent.model = problem.model

    def learns_at_once(self, history: History, row: int, values: Row) -> bool:
        """Tell whether a report can be learned now, as an ordinary new row.

        It cannot if its decision stays unsettled, or if it replaces an expiry's values.
        """
        silence = self.silence
        if silence and row >= silence.settled:
            return silence.settles(history, row, values)
        return not (history.has_expiries and history.assumptions(row))

    def prepare(
        self,
        history: History,
        row: int,
        outcomes: list[str],
        known: Row,
        run_unlocked: RunUnlocked,
        played: Label | None = None,
    ) -> list[Install] | None:
        """Check and fit some new outcomes of a row. Return the steps, or None with no outcomes."""
        if not outcomes:
            return None
        agent = self.agent
        if agent.model.computes_indices:
            agent.model.check_row_indices(known)
        if not agent.engines:
            for name in outcomes:
                agent.model.check_outcome(name, known)
        label = history.labels[history.arm[row]] if played is None else played
        complete = len(history.outcomes) == 1 or known.keys() >= set(history.outcomes)
        origin = UNLOGGED
        if agent.observes:
            origin = Origin(row, history.propensity.get(row) if played is None else nan)
        # The latest round's row has not aged, so it is learned as if nothing were forgotten.
        if self.rules.forgetting and not (agent.ages and row == self.progress.clock - 1):
            if not agent.ages or row < self.rules.oldest(self.progress.clock, history):
                agent.verify(outcomes, known)  # the engines may never see an old row
            report = Report(label, outcomes, known, complete, origin=origin)
            return self._fit_reports([(row, report)], history, run_unlocked)
        steps = agent.prepare(label, outcomes, known, complete, origin)
        if steps is None:
            report = Report(label, outcomes, known, complete, origin=origin)
            return agent.fit_reports([report], run_unlocked)
        return steps

    def prepare_past(
        self, history: History, rows: Rows, offer: Offer, run_unlocked: RunUnlocked
    ) -> list[Install] | None:
        problem = offer.problem
        if not self.rules.forgetting:
            # If the table's new labels need more slots, the offer's agent has been made for them.
            agent = self.agent if self.agent.model.has_same_slots(problem.model) else offer.agent
            return agent.fit_rows(replace(rows, start=len(history)), run_unlocked=run_unlocked)
        # The new rows age the earlier ones, which cannot be done before the commit. So only check
        # here that a new agent can fit them.
        weights = self.rules.weights(rows.rounds, len(rows), History({}, ()))
        run_unlocked(partial(self.fresh(problem)().fit_rows, rows, weights))
        return None

    def install(self, steps: list[Install]) -> None:
        for step in steps:
            step()
        self.progress.empty, self.current = False, None

    # Events

    def take_report(
        self, history: History, row: int, values: Row, steps: list[Install] | None, corrects: bool
    ) -> None:
        """Install a report's fit, or queue it, or else leave it until its decision settles."""
        silence, settles = self.silence, False
        if silence:
            silence.reports += 1
            if row >= silence.settled:
                settles = silence.settles(history, row, values)
                if not settles:
                    return
                self.agent.settled = silence.settled = row + 1
        if steps is not None:
            self.install(steps)
        elif settles:
            self.queue(_report(history, row, history.known(row) | values), row)
        else:
            self._queue_values(history, row, values, corrects)

    def take_reports(self, history: History, rows: Array, values: Columns) -> None:
        if self.silence:
            self.silence.reports += len(rows)
            settled = rows < self.silence.settled
            # The writer may not have expired a decision that this worker has.
            expired = settled & history.has_expired(rows)
            for at in np.flatnonzero(expired).tolist():
                own = {n: v.item(at) if v.ndim == 1 else v[at] for n, v in values.items()}
                self._queue_values(history, rows.item(at), own, False)
            settled &= ~expired
            rows, values = rows[settled], {name: own[settled] for name, own in values.items()}
        if len(rows):
            self.queue(history.take(rows, values))

    def queue_unsettled(self) -> None:
        """Make the next `select` refit the unsettled decisions."""
        if self.silence:
            self.silence.fall_due()

    def queue(self, news: Report | Rows, row: int = _SEVERAL) -> None:
        self._queue.append((row, news))
        self.is_behind, self.current = True, None

    def queue_refit(self) -> None:
        self.progress.outdated += 1
        self.is_behind, self.current = True, None

    def _queue_values(self, history: History, row: int, values: Row, corrects: bool) -> None:
        before = history.known(row)
        new = _report(history, row, before | values)
        if all(np.array_equal(values[name], before[name]) for name in values.keys() & before):
            fresh = [name for name in new.outcomes if name not in before]
            if fresh:
                self.queue(replace(new, outcomes=fresh), row)
        elif corrects or row in self.set_aside:
            self.queue_refit()  # taking back a huge typo would leave its rounding error
        else:  # a late outcome takes an expiry's place
            self.progress.replaced += 1
            self.is_behind, self.current = True, None
            if self.agent.reversible:
                old = _report(history, row, before)
                self.queue(replace(old, weight=-1.0, awaited=0), row)
                self.queue(replace(new, awaited=int(not old.complete)), row)
            elif self.rules.has_safety_rule:  # a safety rule cannot wait for more to gather
                self.queue_refit()
            else:
                self.progress.deferred += 1

    def queue_amendment(self, history: History, row: int, label: Label | None) -> None:
        """Account for a decision whose arm changed to `label`, or that was cancelled if None.

        This changes the pending counts. It queues a refit if the agent has learned from the row.
        """
        is_unsettled = self.silence and row >= self.silence.settled
        if self.silence:
            self.silence.reports += 1
        if not (is_unsettled or history.known(row).keys().isdisjoint(history.outcomes)):
            return self.queue_refit()
        if (
            history.earlier
            and history.rows(row, names=history.outcomes).resolved(self.agent.model.schema).any()
        ):
            return self.queue_refit()  # later outcomes were learned with this row's old inputs
        changes = [(history.label(row), -1)]
        if label is not None:
            changes.append((label, 1))
        for arm, change in changes:
            if row >= self.progress.awaited_from:
                self.agent.wait(arm, change)
            if self._amended is not None:
                self._amended.append((row, arm, change))
        self.current = None

    def has_queued(self, row: int) -> bool:
        return any(queued in (row, _SEVERAL) for queued, _ in self._queue)

    def forget_queue(self, outdated: bool) -> None:
        """Empty the queue of rows to learn, as the history has been replaced.

        With `outdated`, the agent is also marked as needing a refit.
        """
        self._queue.clear()
        self.progress.outdated, self.is_behind = int(outdated), True

    @property
    def queued(self) -> int:
        return len(self._queue)

    def update(
        self, history: History, problem: Problem, run_unlocked: RunUnlocked, to_select: bool = False
    ) -> Exception | None:
        """Learn what is queued, and age the weights. Return any error that it recovered from."""
        failure = unsettled = None
        # Only `select` refits the unsettled decisions, so that an inspection changes no choice.
        if to_select and self.silence and self.silence.is_due(history):
            run_unlocked(
                lambda: None
            )  # raises `WouldWait` if the caller must not wait, so a thread does the copying
            unsettled = self._settle(history, problem.model, self.silence)
        if self.progress.needs_refit(self.agent, self.rules.forgetting, history):
            known, unsettled = set(self.set_aside), None
            self.replace_agent(
                self.rebuild(history, problem, run_unlocked, committed=True), history
            )
            if self.set_aside.keys() - known:
                self.warn_of_rows_set_aside(history)
                failure = ValueError(self.describe_rows_set_aside(history))
            if self.progress.outdated:  # another thread made a change, such as adding arms
                return failure
        try:
            self._age_and_learn(history, run_unlocked)
            if unsettled:
                self._fit_unsettled(unsettled, run_unlocked)
        except (Warning, WouldWait):  # a warning that the user has turned into an error
            raise
        except Exception as error:
            self.queue_refit()  # which finds the row at fault, and sets it aside
            self.update(history, problem, run_unlocked)
            return error
        self.is_behind = bool(self._queue or self.progress.outdated)
        return failure

    def _settle(self, history: History, model: Model, silence: Silence) -> Unsettled:
        """Queue the decisions that have settled, and return those that have not."""
        unsettled, agent = Unsettled(silence, history, model, self.rules), self.agent
        agent.broken += 1
        if silence is self.silence:
            if unsettled.settled < silence.settled:  # late reports have lengthened the expiry
                self.queue_refit()
            for rows in history.chunks(silence.settled, unsettled.settled):
                counted = rows.decided * kept(rows, self.set_aside)
                self.queue(replace(rows, count=rows.count * counted))
        silence.settled = unsettled.settled
        agent.broken -= 1
        if "statistics" in agent.policy.needs and unsettled.forgets_before_settling:
            warn(
                f"{self.rules.forgetting} forgets decisions before they expire, so "
                f"{type(agent.policy).__name__} has little to go by. Use a longer memory, a "
                "shorter expiry, or a policy that reads the posterior."
            )
        return unsettled

    def _fit_unsettled(self, unsettled: Unsettled, run_unlocked: RunUnlocked) -> None:
        agent, censored = self.agent, None
        base = agent.engines.get("posterior")
        if base:
            censored = run_unlocked(partial(unsettled.engine, agent, base, agent.censored))
        agent.play_from(censored)
        self._note_fitted(unsettled)

    def _note_fitted(self, unsettled: Unsettled) -> None:
        assert self.silence is not None
        self.agent.settled = unsettled.settled
        self.silence.note_fit(int(unsettled.mark.rounds), unsettled.next_due())

    def _age_and_learn(self, history: History, run_unlocked: RunUnlocked) -> None:
        # Other threads may have selected during a refit, and their rounds age the rows too.
        now, progress, agent, rules = len(history), self.progress, self.agent, self.rules
        ages = rules.forgetting is not None and agent.ages and progress.clock < now
        if ages and isinstance(rules.forgetting, Discount):
            factor = rules.forgetting.factor ** (now - progress.clock)
            self._run([partial(agent.discount, factor), partial(setattr, progress, "clock", now)])
            ages = False
        # Under a `Window`, learn the queued rows first, so that no row is removed before it has
        # been learned in full.
        self._learn_queue(history, run_unlocked)
        if ages:
            agent.broken += 1
            settled = self.silence.settled if self.silence else None
            for rows in history.chunks(
                rules.oldest(progress.clock, history), rules.oldest(now, history)
            ):
                agent.learn(rows.settled(settled, history.outcomes), -kept(rows, self.set_aside))
            progress.clock = now
            agent.broken -= 1

    def _learn_queue(self, history: History, run_unlocked: RunUnlocked) -> None:
        queue, agent, left = self._queue, self.agent, len(self._queue)
        while left > 0:  # other threads may add to it faster than it empties
            row, first = queue[0]
            steps, done = None, 1
            if isinstance(first, Rows):
                steps = self.prepare_rows(first, history, run_unlocked)
            elif left <= _MOST_ONE_BY_ONE:
                steps = agent.prepare_report(self._aged(row, first, history))
            if steps is None:
                reports = list(takewhile(lambda e: isinstance(e[1], Report), islice(queue, left)))
                steps, done = self._fit_reports(reports, history, run_unlocked), len(reports)  # type: ignore[arg-type]
            self._run([partial(self.install, steps), partial(queue.__delitem__, slice(done))])
            left -= done

    def _run(self, steps: list[Install]) -> None:
        """Run steps that change the agent. An interrupt leaves it `broken`, to be refitted."""
        self.agent.broken += 1
        for step in steps:
            step()
        self.agent.broken -= 1

    def aged_to(self, history: History) -> int:
        """Return the round from which a new row's age is counted, for its forgetting weight."""
        ages_exactly = self.rules.forgetting and self.agent.ages
        return self.progress.clock if ages_exactly else len(history)

    def _aged(self, row: int, report: Report, history: History) -> Report:
        forgetting = self.rules.forgetting
        if not forgetting:
            return report
        if forgetting._by_clock:  # as of the last refit, like the rows that are there already
            age = max(self.progress.built_at - history.time[row], 0)
        else:
            age = self.aged_to(history) - 1 - row
        weight = report.weight * float(forgetting._weights(age))
        awaited = report.awaited * (row >= self.progress.awaited_from)
        return replace(report, weight=weight, awaited=awaited)

    def _fit_reports(
        self, reports: list[tuple[int, Report]], history: History, run_unlocked: RunUnlocked
    ) -> list[Install]:
        aged = [self._aged(row, report, history) for row, report in reports]
        steps = self.agent.prepare_report(aged[0]) if len(aged) == 1 else None
        return self.agent.fit_reports(aged, run_unlocked) if steps is None else steps

    def prepare_rows(
        self, rows: Rows, history: History, run_unlocked: RunUnlocked
    ) -> list[Install]:
        """Fit past rows, or decisions that had no outcome before, and return the steps."""
        agent, clock = self.agent, self.progress.built_at
        weights = self.rules.weights(rows.rounds, self.aged_to(history), history, clock)
        steps = agent.fit_rows(rows, weights, run_unlocked)
        if agent.statistics is not None:
            steps.append(partial(agent.wait_for, rows, self.awaited(rows), -1))
        return steps

    def awaited(self, rows: Rows) -> Array:
        """Return a boolean mask of the rows that have every outcome and are past `awaited_from`.

        The agent counts only decisions after that round as pending, so only learning one of those
        lowers an arm's pending count.
        """
        return rows.complete(self.agent.model.schema) & (rows.rounds > self.progress.awaited_from)

    # Fitting afresh

    def can_refit_later(self, problem: Problem) -> bool:
        """Tell whether a slow refit for another worker's correction is due, and may wait."""
        slow = self.progress.outdated and self.agent.engines and not self.agent.reversible
        return bool(slow) and self.agent.model is problem.model

    def fresh(self, problem: Problem) -> Callable[[], Agent]:
        """Return a function that makes a new agent with no rows.

        The agent keeps the current policy's state, unless the policy learns from each row itself.
        """
        old = self.agent
        policy = deepcopy(self.given_policy if old.observes else old.policy)
        given = policy, old.inference, deepcopy(old.rng), self.rules
        return partial(Agent, problem.model, problem.sign, *given)

    def rebuild(
        self,
        history: History,
        problem: Problem,
        run_unlocked: RunUnlocked,
        committed: bool = False,
        silence: Silence | None = None,
        corrected: tuple[int, Row] = (-1, {}),
    ) -> Rebuilt:
        """Fit a new agent to the history, with one row corrected, and change nothing.

        If the change is already `committed`, it is too late to refuse it. Rows that cannot be
        learned are then set aside, so that one bad row cannot stop every worker. If `history` is
        not the bandit's own, pass the `silence` that tracks it.
        """
        silence = silence or self.silence
        unsettled = self._settle(history, problem.model, silence) if silence else None
        frozen, before = Frozen(history, self.rules, unsettled, corrected), replace(self.progress)
        self._amended = []
        excused = None if committed else self.set_aside.keys() - {corrected[0]}
        return run_unlocked(
            partial(fit_agent, self.fresh(problem), frozen, before, self.queued, excused)
        )

    def replace_agent(self, built: Rebuilt, history: History) -> None:
        built.agent.broken += 1
        built.agent.wait_for(history.rows(built.rows.rounds, names=()), True)
        for row, arm, change in self._amended or ():
            if built.rows.awaited_from <= row < built.rows.rounds:
                built.agent.wait(arm, change)
        self._amended = None
        if built.agent.model.has_same_slots(self.agent.model):  # members may have joined
            built.agent.model = max(built.agent.model, self.agent.model, key=_members)
        self.agent, self.current, self.set_aside = built.agent, None, built.set_aside
        del self._queue[: built.queued]
        self.progress = built.progress(self.progress)
        if built.rows.unsettled:
            self._note_fitted(built.rows.unsettled)
        built.agent.broken -= 1

    def warn_of_rows_set_aside(self, history: History) -> None:
        if self.set_aside:
            warn(self.describe_rows_set_aside(history))

    def describe_rows_set_aside(self, history: History) -> str:
        rows = (
            history.ids.of(r) if history.time[r] >= 0 else f"round {r + 1}" for r in self.set_aside
        )
        return (
            f"the posterior leaves out {listing(rows)} until correct() mends what cannot be "
            f"learned: {next(iter(self.set_aside.values()))}"
        )


def _members(model: Model) -> int:
    return sum(len(field.codes) for field in model.open_inputs)


def _report(history: History, row: int, known: Row) -> Report:
    outcomes = [name for name in history.outcomes if name in known]
    complete, origin = len(outcomes) == len(history.outcomes), history.propensity.get(row)
    return Report(history.label(row), outcomes, known, complete, origin=Origin(row, origin))
