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
    """Give today's digest to each bandit that has the digest which it once would have had.

    The rules were hashed as a call, with the first four always and the others where they were set.
    """
    always = "expiry", "forgetting", "propensities", "floor"
    renewed = {}
    for agent in agents.values():
        given = {name: getattr(agent.rules, name) for name in always} | agent.given_rules()
        call = ", ".join(f"{name}={value!r}" for name, value in given.items())
        # UCB and its relatives still play 0.5 for rewards from 0 to 1, so such a study goes on.
        policy = agent._given_policy
        if isinstance(policy, UCB | MOSS | RAWUCB) and policy.sigma is None:
            policy = replace(policy, sigma=0.5)
        for rules in f"Rules({call})", repr(agent.given_rules()):
            renewed[agent.digest(rules, policy)] = renewed[agent.digest(rules)] = agent.signature()
    bandits = [[name, renewed.get(old, old)] for name, old in parts.get("set of bandits", ())]
    return parts | {"set of bandits": bandits} if bandits else parts
