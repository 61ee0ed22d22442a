"""What printing a bandit shows. It leaves out the posterior, which could take seconds."""

import pandas as pd

from bayesbandits.data.arms import arm_index
from bayesbandits.data.own_rows import count_unlearned
from bayesbandits.errors import listing
from bayesbandits.loop.loop import Loop, with_selection_lock


@with_selection_lock
def overview(loop: Loop) -> tuple[str, dict[str, str], pd.DataFrame]:
    """Return a title, some facts by name, and each arm's pulls."""
    loop.recover()
    loop.expire()
    history, updater, labels = loop.history, loop.updater, loop.offer.arms.labels
    (seen, pending), agent = history.tally(), updater.agent
    facts = {"policy": repr(agent.policy)}
    engine = agent.posterior if "posterior" in agent.engines else None
    engine = engine or (updater.current and updater.current.engine)
    if engine:
        facts["engine"] = f"{engine.name}, because {engine.why}"
        facts |= {"doubt": engine.doubt} if engine.doubt else {}
    facts |= {name: repr(rule) for name, rule in vars(loop.rules).items() if rule}
    limits = loop.limits
    if limits and loop.has_budget:
        limits.ledger.update()
        facts["left to spend"] = limits.ledger.describe()
    if loop.background.always:
        facts["background"] = loop.background.describe(updater.queued, len(history))
    if loop.problem.retired:
        facts["retired"] = listing(loop.problem.retired)
    unlearned, own = count_unlearned(loop.problem.model, history)
    if unlearned:
        facts["not learned"] = (
            f"{unlearned} of the {own} outcomes that the model was built on. If they are data, "
            "and not placeholders, pass model.rows to learn()."
        )
    if updater.set_aside:
        facts["warning"] = updater.describe_rows_set_aside(history)
    arms = "a region of" if loop.problem.model.arms.region else len(labels)
    title = f"Bandit with {arms} arms, {seen} outcomes and {pending} pending"
    return title, facts, pd.DataFrame({"pulls": history.pulls(labels)}, arm_index(labels))
