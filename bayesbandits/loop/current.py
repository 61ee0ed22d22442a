"""The agent and the posterior with every row at its present weight and age, for inspection.

Decisions may use weights that are a little out of date. If an inspection updated those weights, it
would change later choices. So an inspection makes its own fit, and the agent that plays never sees
that fit.

An *inspection* is a call that reads a bandit and does not change it, such as `summary`. An *agent*
is a policy with the inference engines and arm statistics that it needs. The *unsettled* decisions
are those from the first that still waits for a report on, under an `Expiry` or a `Delay`.
"""

from dataclasses import dataclass, field
from functools import partial
from math import inf

from bayesbandits.choice.agent import Agent
from bayesbandits.data.model import Model
from bayesbandits.inference.base import BaseEngine
from bayesbandits.loop.answers import Answers
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.refitting import Frozen, fit_agent, fit_engine, kept
from bayesbandits.loop.silence import Mark
from bayesbandits.loop.unsettled import Unsettled

# If nothing else changes, the unsettled decisions are refitted once they have aged by this share.
_GROWTH = 0.002


@dataclass
class _Fitted:
    model: Model
    until: Mark
    unsettled: Unsettled | None
    agent: Agent | None = None
    engine: BaseEngine | None = None
    answers: Answers = field(default_factory=Answers)


def current(
    loop: Loop, posterior: bool
) -> tuple[Agent, BaseEngine | None, Unsettled | None, Answers]:
    """Return the agent, engine, unsettled decisions and cache that an inspection reads.

    Call with both locks held, once the loop has caught up.
    """
    updater, rules, rounds = loop.updater, loop.rules, len(loop.history)
    fitted = updater.current = _fitted(loop)
    unsettled, progress = fitted.unsettled, updater.progress
    is_aged = not rules.forgetting or (rules.ages_by_round and progress.clock == rounds)
    is_exact = is_aged and not progress.deferred and "posterior" in updater.agent.engines
    refits = posterior and not is_exact and fitted.model.has_posterior and fitted.engine is None
    frozen = Frozen(loop.history, rules, unsettled) if refits else None
    if unsettled and fitted.agent is None:
        fitted.agent = _with_unsettled(loop, unsettled)
    agent = fitted.agent or updater.agent
    if frozen:
        fitted.engine = loop.locks.run_unlocked(
            partial(fit_engine, agent, frozen, updater.set_aside)
        )
    engine = agent.posterior if is_exact else fitted.engine
    if fitted.answers.engine is not engine:
        fitted.answers = Answers(engine)
    return agent, engine if posterior else None, unsettled, fitted.answers


def _fitted(loop: Loop) -> _Fitted:
    """Return the last inspection's fits if they are still valid, or else an empty record."""
    silence, history, rules = loop.silence, loop.history, loop.rules
    model = loop.updater.agent.model
    now = Mark(len(history), silence.reports if silence else 0, history.now())
    last: _Fitted | None = loop.updater.current
    if last and last.model is model and all(a < b for a, b in zip(now, last.until, strict=True)):
        return last
    unsettled = Unsettled(silence, history, model, rules) if silence else None
    time = unsettled.next_due(_GROWTH).time if unsettled else inf
    if rules.forgetting and not rules.ages_by_round:
        time = now.time
    rounds = now.rounds + 1 if rules.forgetting or unsettled else inf
    return _Fitted(model, Mark(rounds, now.reports + 1, time), unsettled)


def _with_unsettled(loop: Loop, unsettled: Unsettled) -> Agent:
    """Return a new agent that has learned every decision, the unsettled ones as censored data."""
    updater, history, rules = loop.updater, loop.history, loop.rules
    learned = updater.silence.settled if updater.silence else 0
    if unsettled.settled < learned:
        frozen, fresh = Frozen(history, rules, unsettled), updater.fresh(loop.problem)
        return loop.locks.run_unlocked(
            partial(fit_agent, fresh, frozen, updater.progress, 0, None)
        ).agent
    agent, chunks = updater.agent.copy(), history.chunks(learned, unsettled.settled)
    ages = updater.aged_to(history), history, updater.progress.built_at
    weighted = [(rows, rows.decided * rules.weights(rows.rounds, *ages)) for rows in chunks]

    def learn() -> Agent:
        for rows, weights in weighted:
            agent.learn(rows, weights * kept(rows, updater.set_aside))
            agent.wait_for(rows, updater.awaited(rows), -1)
        base, agent.settled = agent.engines.get("posterior"), unsettled.settled
        agent.censored = base and unsettled.engine(agent, base, agent.censored)
        return agent

    return loop.locks.run_unlocked(learn)
