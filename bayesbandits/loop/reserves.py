"""How much of a budget the decisions with no report may still use."""

from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History
from bayesbandits.data.silence import Expiry
from bayesbandits.data.types import Array
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.unsettled import Unsettled

# The probability that late successes exceed a reserve. A run takes this risk again for each of its
# last few units, so it is well below the 1% allowed for a whole run.
_RISK = 0.001


def late_use(
    silence: Silence,
    rules: Rules,
    history: History,
    agent: Agent,
    name: str,
    held: Array,
    refusals: Array,
) -> tuple[float, float]:
    """Return how much of a budget to reserve for late reports of an outcome, and their mean sum.

    The mean is inf if it is unknown. `held` is the most that each row may still use, and `refusals`
    counts the requests that a budget has refused since each row.
    """
    if name not in silence.awaited:
        return held.sum(), np.inf
    # A decision that the posterior has forgotten may still be reported.
    unsettled = Unsettled(silence, history, agent.model, replace(rules, forgetting=None))
    census, rule = unsettled.census, silence.rule
    if "posterior" in agent.engines and silence.awaited[name] == 0:
        rng = np.random.default_rng(agent.inspection_seed)
        late = unsettled.late_successes(name, agent.posterior, held > 0, refusals, rng)
        if late:
            return _reserve(*late), late[1].mean()
    if isinstance(rule, Expiry):  # with no model of the wait, reserve in full until expiry
        rounds = len(history) - census.rows.rounds + refusals
        is_open = rule._share(census.now - census.times[0], rounds) < census.horizon
        return held @ is_open, np.inf
    return held.sum(), np.inf


def _reserve(silent: int, expected: Array) -> int:
    """Return the smallest count that late successes exceed with probability at most `_RISK`.

    `silent` is the number of unreported decisions, and `expected` is their expected number of
    successes under each draw. A Binomial's tail bounds that of a sum of unequal Bernoullis with the
    same mean (Hoeffding, 1956).
    """
    low, high, chances = 0, silent, (expected / max(silent, 1)).clip(0, 1)
    while low < high:
        middle = (low + high) // 2
        is_safe = bdtrc(middle, silent, chances).mean() <= _RISK
        low, high = (low, middle) if is_safe else (middle + 1, high)
    return low
