"""Checks a log for off-policy evaluation."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.columns import crossed
from bayesbandits.analysis.evaluation.offers import read_offers
from bayesbandits.data.fields import Field, as_given
from bayesbandits.data.history_table import (
    is_history,
    own_columns,
    refuse_successes_alone,
    restored,
    unsettled,
)
from bayesbandits.data.model import Model
from bayesbandits.data.past import refuse_impossible
from bayesbandits.data.rounding import find_rows, same_rows
from bayesbandits.data.rows import Rows, present
from bayesbandits.data.tables import as_list, free_name, read_table, row_name, take
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.loop.view import View

_FINGERPRINT, _LEAST_SWITCHES = 100, 20
NO_BOUNDS = (
    "the rewards have no known bounds, and the range seen may lack a rare large one. Pass "
    "bounds=(lowest, highest) for one round's reward, such as (0, 1) for clicks, or a command's "
    "--bounds"
)


@dataclass(frozen=True)
class Log:
    """The rounds that have all their outcomes, in order."""

    labels: Sequence[Label]  # the model's arms, retired ones included
    arm: Array  # positions in `labels`
    columns: Columns
    propensity: Array
    rewards: Array
    context: Array  # positions in `contexts`
    contexts: Columns  # the distinct ones
    offers: Sequence[tuple[int, ...] | None]  # by context, the available arms, or None for all
    bounds: tuple[float, float] | None
    pending: int
    fields: Mapping[str, Field]

    def __len__(self) -> int:
        return len(self.arm)

    def context_at(self, position: int) -> Row | None:
        row = {name: column[position] for name, column in self.contexts.items()}
        return as_given(row, self.fields) or None

    def available_at(self, position: int, active: Mapping[Label, int]) -> list[Label] | None:
        """Return a context's available arms, less the retired ones, or None for all."""
        if (offer := self.offers[position]) is None:
            return None
        labels = [self.labels[at] for at in offer]
        if not (left := [label for label in labels if label in active]):
            raise ValueError(f"a row of the log offers only retired arms: {listing(labels)}")
        return None if len(left) == len(active) else left

    def rows(self, start: int, stop: int) -> Rows:
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Rows.past([None] * (stop - start), columns, np.ones(stop - start))

    def never_played(self, shares: Array) -> dict[Label, float]:
        """Pick, from a share for each arm, those of the arms that the log lacks."""
        absent = np.setdiff1d(np.flatnonzero(shares), self.arm)
        return {self.labels[position]: shares[position] for position in absent.tolist()}


def read_log(
    table: Any,
    model: Model,
    reward: Any,
    bounds: Any,
    constrained: Collection[str] = (),
    expires: bool = False,
) -> Log:
    """`constrained` names the inputs that the bandit's constraints read.

    If the bandit `expires` its decisions, silence means failure in the log too.
    """
    schema, (given, names) = model.schema, read_table(table, "the log")
    given = schema.read_columns(given, names, own_columns(given, schema))
    if is_history(given, schema):
        given = restored(given, names, model)
    arm, chance, status, count = (
        free_name(name, schema.fields) for name in ("arm", "propensity", "status", "count")
    )
    deciding = {*schema.reward_reads, *constrained}
    reads = {*deciding, *(n for ns in schema.outcome_reads.values() for n in ns)}
    inputs = [name for name in schema.inputs if name in reads and name not in model.arms.columns]
    if not isinstance(reward, str | None):
        raise ValueError(f"reward must name a column of the log, not {reward!r}")
    for name in [*schema.outcomes, *inputs, chance, *filter(None, [reward])]:
        if name not in given:
            raise ValueError(f"the log needs a column {name!r}; its columns are {listing(given)}")
    outcomes = {n: f.many_with_gaps(given[n], names) for n, f in schema.outcomes.items()}
    statuses = list(map(str, given.get(status, [""] * len(names))))
    decided = np.array([s not in ("past", "cancelled") for s in statuses], bool)
    complete = np.all([present(column) for column in outcomes.values()], 0)
    filled = np.where(complete & np.equal(statuses, "pending"), "observed", statuses)
    complete &= ~unsettled(filled, given, schema, expires)
    refuse_blank_failures(decided, outcomes.values())
    if len(kept := np.flatnonzero(decided & complete)) < 2:
        raise ValueError(
            "the log needs at least two decisions that have their outcomes and have settled. "
            "If silence means failure, give the pending ones an outcome of 0."
        )
    names = pd.Index(names)[kept]

    def column(name: str, field: Field | None = None) -> Array:
        return (field or Field(name)).many(take(given[name], kept), names)

    if count in given and (repeated := column(count) != 1).any():
        raise ValueError(
            f"{count!r} in {row_name(names, repeated.argmax())} is not 1. Evaluation needs a row "
            "for each decision."
        )
    propensity = checked_propensities(
        Field(chance).many_with_gaps(take(given[chance], kept), names), names
    )
    labels = as_list(take(given[arm], kept)) if arm in given else None
    # Another bandit may number its arms differently, so a label overrules an index.
    own = [n for n in model.arms.columns if n in given and not (labels and schema.inputs[n].length)]
    positions = _positions(labels, {n: column(n, schema.inputs[n]) for n in own}, names, model)
    columns = {name: values[positions] for name, values in model.arms.columns.items()}
    columns |= {name: column(name, schema.inputs[name]) for name in inputs}
    columns |= {name: values[kept] for name, values in outcomes.items()}
    rows = Rows.past([None] * len(kept), columns, np.ones(len(kept)))
    refuse_impossible(rows, model, names)
    rewards = column(reward) if reward else _rewards(rows, model)
    if bounds is not None:
        bounds = checked_bounds(bounds, rewards, names)
    elif not reward:
        bounds = natural_bounds(columns, model)
    context = {name: columns[name] for name in inputs if name in deciding}
    codes, offers = np.zeros(len(kept), int), list[tuple[int, ...] | None]([None])
    if (offered := free_name("available", schema.fields)) in given:
        cells = list(given[offered])
        codes, offers = read_offers([cells[row] for row in kept], positions, names, model.arms)
    # To a policy, the same inputs with other arms on offer are another context.
    which, contexts = distinct_contexts(context | {offered: codes}, len(kept))
    by_context = [offers[code] for code in contexts[offered]]
    return Log(
        model.arms.labels,
        positions,
        columns,
        propensity,
        rewards,
        which,
        {name: contexts[name] for name in context},
        by_context,
        bounds,
        int((decided & ~complete).sum()),
        schema.fields,
    )


def refuse_blank_failures(decided: Array, outcomes: Iterable[Array]) -> None:
    """In a log, any decision with no outcome is pending, whether or not a status says so."""
    refuse_successes_alone(np.where(decided, "pending", "past"), outcomes)


def checked_propensities(values: Array, names: Sequence[Any]) -> Array:
    if (bad := ~((values > 0) & (values <= 1))).any():
        value, where = values[bad.argmax()], row_name(names, bad.argmax())
        if np.isnan(value):
            raise ValueError(
                f"the propensity in {where} is missing. A bandit logs it with propensities=True."
            )
        raise ValueError(f"the propensity in {where} is {value:g}; it must be over 0 and at most 1")
    return values


def _positions(labels: Any, inputs: dict[str, Array], names: Sequence[Any], model: Model) -> Array:
    arms = model.arms
    if labels is None:
        if not inputs:
            raise ValueError(f"the log needs a column 'arm' of labels, or {listing(arms.columns)}")
        labels = arms.matching(inputs, len(names))
        if None in labels:
            where = row_name(names, labels.index(None))
            raise ValueError(f"{listing(inputs)} in {where} does not tell which arm was played")
    try:
        positions = np.array([arms.positions[label] for label in labels])
    except (KeyError, TypeError):
        labels = arms.own_labels(labels)
        positions = np.array([arms.position(a, row_name(names, i)) for i, a in enumerate(labels)])
    for name, values in inputs.items():
        own, wanted = arms.columns[name], arms.columns[name][positions]
        # A log may keep few digits, but must not have the very value of another arm.
        same = np.isclose(values, wanted).reshape(len(names), -1).all(1)
        if (loose := np.flatnonzero(~same_rows(values, own, positions))).size:
            same[loose] &= find_rows([values[loose]], [own]) < 0
        if not same.all():
            row = int(same.argmin())
            raise ValueError(
                f"{name!r} in {row_name(names, row)} is not that of arm {labels[row]!r}"
            )
    return positions


def _rewards(rows: Rows, model: Model) -> Array:
    try:
        model.observed_reward()
        rewards = model.observed_rewards(rows, np.arange(len(rows))).astype(float)
        if rewards.ndim > 1:
            raise Unsuitable("the outcome is not a single number")
    except Unsuitable as reason:
        raise ValueError(f"{reason}. Name a column of rewards with reward=.") from None
    return rewards


def checked_bounds(bounds: Any, rewards: Array, names: Sequence[Any]) -> tuple[float, float]:
    low, high = Field("bounds", (2,)).one(bounds).tolist()
    if not low < high:
        raise ValueError(f"bounds must be the lowest reward and then a higher one, not {bounds!r}")
    if (outside := (rewards < low) | (rewards > high)).any():
        row = outside.argmax()
        raise ValueError(f"the reward in {row_name(names, row)} is {rewards[row]:g}, out of bounds")
    return low, high


def natural_bounds(columns: Columns, model: Model) -> tuple[float, float] | None:
    """Tell what a round could have paid, if the model says. `columns` are those of the rounds."""
    laws = getattr(model, "likelihoods", {})
    if not laws or any(law.family != "Bernoulli" for law in laws.values()):
        return None

    def possible(inputs: Columns) -> Array:
        n, rewards = len(next(iter(inputs.values()))), []
        for values in product((0.0, 1.0), repeat=len(laws)):
            outcomes = {name: np.full(n, value) for name, value in zip(laws, values, strict=True)}
            rewards.append(
                _rewards(Rows.past([None] * n, {**inputs, **outcomes}, np.ones(n)), model)
            )
        return np.concatenate(rewards)

    # An arm that was never played may pay more than any that was.
    first = {name: column[:1] for name, column in columns.items()}
    listed = possible(crossed(model.arms, first, 1))
    if (find_rows([np.unique(possible(columns))], [np.unique(listed)]) < 0).any():
        return None  # the stakes vary with the context, so the rounds seen do not bound them
    return float(listed.min()), float(listed.max())


def distinct_contexts(context: Columns, n: int) -> tuple[Array, Columns]:
    if not context:
        return np.zeros(n, int), {}
    flat = np.hstack([column.reshape(n, -1) for column in context.values()])
    _, first, codes = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    return codes.ravel(), {name: column[first] for name, column in context.items()}


def was_learned(log: Log, view: View) -> bool:
    """Look in a bandit's history for the run of arms and outcomes at either end of the log."""
    name = next(iter(view.model.schema.outcomes))
    rows = view.history.rows(0, view.rounds, names=view.model.schema.outcomes)
    if not (done := rows.complete(view.model.schema)).any():
        return False

    def trace(arm: Array, outcome: Array) -> bytes:
        return np.column_stack([arm, outcome.reshape(len(arm), -1)]).astype(float).tobytes()

    known = trace(rows.positions(view.model.arms.positions)[done], rows.columns[name][done])
    return any(
        np.count_nonzero(np.diff(log.arm[end])) >= _LEAST_SWITCHES
        and trace(log.arm[end], log.columns[name][end]) in known
        for end in (slice(_FINGERPRINT), slice(-_FINGERPRINT, None))
    )
