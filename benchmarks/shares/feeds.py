"""The ways in which a bandit gets its rows. Each returns the rows that the bandit then knows."""

from collections.abc import Callable

import numpy as np

import bayesbandits as bb
from benchmarks.shares.cases import Case
from benchmarks.shares.structure import Rows


def _learn(bandit: bb.Bandit, case: Case, rows: Rows) -> None:
    table = {name: column[rows.arms] for name, column in case.structure.arms().items()}
    table |= dict(zip(case.structure.context_names, rows.contexts.T, strict=True))
    bandit.learn(table | {"y": rows.outcomes})


def _select(bandit: bb.Bandit, case: Case, context: np.ndarray, arms: np.ndarray) -> bb.Decision:
    named = dict(zip(case.structure.context_names, context.tolist(), strict=True))
    available = [case.labels[arm] for arm in arms] if len(arms) < len(case.labels) else None
    return bandit.select(named or None, available=available)


def _update_each(bandit: bb.Bandit, case: Case, rows: Rows) -> None:
    for arm, context, outcome in zip(rows.arms, rows.contexts, rows.outcomes.tolist(), strict=True):
        bandit.update(_select(bandit, case, context, np.array([arm])), outcome)


def bulk(bandit: bb.Bandit, case: Case, seed: int) -> Rows:
    _learn(bandit, case, case.table)
    return case.table


def row_by_row(bandit: bb.Bandit, case: Case, seed: int) -> Rows:
    _update_each(bandit, case, case.table)
    return case.table


def late(bandit: bb.Bandit, case: Case, seed: int) -> Rows:
    """Learn the old groups in bulk, and then the new groups' rows one by one."""
    is_late = case.is_late[case.table.arms]
    _learn(bandit, case, case.table.where(~is_late))
    _update_each(bandit, case, case.table.where(is_late))
    return case.table


def own_play(bandit: bb.Bandit, case: Case, seed: int) -> Rows:
    """Let the bandit choose. Groups that are to have no rows are not on offer until the count."""
    rng, arms, outcomes = case.rng(2, seed), [], []
    contexts = case.draw_contexts(rng)
    for context in contexts:
        decision = _select(bandit, case, context, case.open_arms)
        arms.append(case.labels.index(decision.arm))
        outcomes.append(case.outcome(arms[-1], context, rng))
        bandit.update(decision, outcomes[-1])
    return Rows(np.array(arms), contexts, np.array(outcomes))


FEEDS: dict[str, Callable[[bb.Bandit, Case, int], Rows]] = {
    "bulk": bulk,
    "rows": row_by_row,
    "late": late,
    "play": own_play,
}
