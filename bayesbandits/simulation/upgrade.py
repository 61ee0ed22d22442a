"""Reads the signatures of studies that earlier releases saved."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesbandits.policies.rotting import RAWUCB
from bayesbandits.policies.ucb import MOSS, UCB
from bayesbandits.simulation.agents import SimulatedBandit


def upgrade_signature(
    parts: dict[str, Any], agents: Mapping[str, SimulatedBandit]
) -> dict[str, Any]:
    """Replace each bandit's digest from an earlier release by its current digest.

    Earlier releases hashed the rules as the text of a call, `Rules(...)`. That text always had the
    four rules in `always`, and had the other rules only where they were set.
    """
    always = "expiry", "forgetting", "propensities", "floor"
    renewed = {}
    for agent in agents.values():
        given = {name: getattr(agent.rules, name) for name in always} | agent.given_rules()
        call = ", ".join(f"{name}={value!r}" for name, value in given.items())
        # The default sigma of UCB and its relatives was 0.5. They still use that for rewards from 0
        # to 1, so such a study can be resumed.
        policy = agent._given_policy
        if isinstance(policy, UCB | MOSS | RAWUCB) and policy.sigma is None:
            policy = replace(policy, sigma=0.5)
        for rules in f"Rules({call})", repr(agent.given_rules()):
            renewed[agent.digest(rules, policy)] = renewed[agent.digest(rules)] = agent.signature()
    bandits = [[name, renewed.get(old, old)] for name, old in parts.get("set of bandits", ())]
    return parts | {"set of bandits": bandits} if bandits else parts
