"""Checks a log for off-policy evaluation."""

import re
from ast import literal_eval
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from bayesbandits.analysis.columns import crossed
from bayesbandits.data.arms import Arms
from bayesbandits.data.cells import is_blank
from bayesbandits.data.fields import Field, as_given
from bayesbandits.data.model import Model
from bayesbandits.data.past import refuse_impossible
from bayesbandits.data.reader import Table
from bayesbandits.data.rounding import find_rows, same_rows
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import as_list, distinct, free_name, row_name
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.loop.view import View

_FINGERPRINT, _LEAST_SWITCHES = 100, 20
NO_BOUNDS = (
    "the rewards have no known bounds, and a rare large one may not have been seen yet. Pass "
    "bounds=(lowest, highest) for one round's reward, such as (0, 1) for clicks, or a command's "
    "--bounds"
)


@dataclass(frozen=True)
class Log:
    """A checked log, which holds the decisions that have all their outcomes, in order."""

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
        """Return the `active` arms available in the context at `position`, or None if all are."""
        offer = self.offers[position]
        if offer is None:
            return None
        labels = [self.labels[at] for at in offer]
        left = [label for label in labels if label in active]
        if not left:
            raise ValueError(
                f"a row of the log offers only retired arms: {listing(labels)}. Leave such rows "
                "out, or bring an arm back with add_arms()."
            )
        return None if len(left) == len(active) else left

    def rows(self, start: int, stop: int) -> Rows:
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Rows.past([None] * (stop - start), columns, np.ones(stop - start))

    def never_played(self, shares: Array) -> dict[Label, float]:
        """Given each arm's share of the rounds, return the shares of the arms the log lacks."""
        absent = np.setdiff1d(np.flatnonzero(shares), self.arm)
        return {self.labels[position]: shares[position] for position in absent.tolist()}


def read_log(
    given: Any,
    model: Model,
    reward: Any,
    bounds: Any,
    constrained: Collection[str] = (),
    expires: bool = False,
) -> Log:
    """Check a user's table of decisions, and return it as a `Log`.

    `constrained` names the inputs that the bandit's constraints read. `expires` says that the
    bandit counts an unreported outcome as a failure. The decisions from the first pending one on
    are then left out, since only their successes are known.
    """
    schema, table = model.schema, Table(given, model, "the log")
    deciding = {*schema.reward_reads, *constrained}
    reads = {*deciding, *(n for ns in schema.outcome_reads.values() for n in ns)}
    inputs = [name for name in schema.inputs if name in reads and name not in model.arms.columns]
    if not isinstance(reward, str | None):
        raise ValueError(f"reward must name a column of the log, not {reward!r}")
    chance = free_name("propensity", schema.fields)
    for name in [*schema.outcomes, *inputs, chance, *filter(None, [reward])]:
        table.require(name)
    decided, complete = table.decided, table.seen(every=True)
    complete &= ~table.unsettled(complete, expires)
    table.refuse_successes_alone(decided)
    table = table.take(decided & complete)
    if len(table) < 2:
        raise ValueError(
            "the log needs at least two decisions that have their outcomes. Under an Expiry or a "
            "Delay, those after the first pending one do not count. If no report means failure, "
            "give the pending ones an outcome of 0."
        )
    names, count = table.rows, table.own("count")
    if count:
        repeated = table.values(count) != 1
        if repeated.any():
            raise ValueError(
                f"{count!r} in {table.where(repeated)} is not 1. Evaluation needs a row for each "
                "decision."
            )
    propensity, positions = checked_propensities(table.values(chance), names), _positions(table)
    columns = {name: values[positions] for name, values in model.arms.columns.items()}
    columns |= {name: table.values(name, gaps=False) for name in inputs}
    columns |= {name: table.values(name) for name in schema.outcomes}
    rows = Rows.past([None] * len(table), columns, np.ones(len(table)))
    refuse_impossible(rows, model, names)
    rewards = table.values(reward, gaps=False).astype(float) if reward else _rewards(rows, model)
    if bounds is not None:
        bounds = checked_bounds(bounds, rewards, names)
    elif not reward:
        bounds = natural_bounds(columns, model)
    context = {name: columns[name] for name in inputs if name in deciding}
    codes, offers = read_offers(table, positions)
    offered = free_name("available", schema.fields)
    # To a policy, the same inputs with other arms on offer are another context.
    which, contexts = distinct_contexts(context | {offered: codes}, len(table))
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


def checked_propensities(values: Array, names: Sequence[Any]) -> Array:
    bad = ~((values > 0) & (values <= 1))
    if bad.any():
        value, where = values[bad.argmax()], row_name(names, bad.argmax())
        if np.isnan(value):
            raise ValueError(
                f"the propensity in {where} is missing. A bandit logs it with propensities=True."
            )
        raise ValueError(f"the propensity in {where} is {value:g}; it must be over 0 and at most 1")
    return values


def _positions(table: Table) -> Array:
    arms, fields, labelled = table.model.arms, table.model.schema.inputs, table.own("arm")
    # Another bandit may number its arms differently, so a label overrules an index.
    names = [n for n in arms.columns if n in table.columns and not (labelled and fields[n].length)]
    if not (labelled or names):
        raise ValueError(f"the log needs a column 'arm' of labels, or {listing(arms.columns)}")
    inputs = {name: table.values(name, gaps=False) for name in names}
    labels, positions = table.played(inputs, known=True)
    for name, values in inputs.items():
        own, wanted = arms.columns[name], arms.columns[name][positions]
        # Accept a rounded value, unless it exactly equals the value of another arm.
        same = np.isclose(values, wanted).reshape(len(table), -1).all(1)
        loose = np.flatnonzero(~same_rows(values, own, positions))
        if loose.size:
            same[loose] &= find_rows([values[loose]], [own]) < 0
        if not same.all():
            label = labels[same.argmin()]
            raise ValueError(
                f"{name!r} in {table.where(~same)} is not that of arm {label!r}. Correct the row, "
                "or drop that column to go by the labels."
            )
    return positions


def read_offers(table: Table, played: Array) -> tuple[Array, list[tuple[int, ...] | None]]:
    """Read which arms were available in each row of a log.

    Return each row's index into a list of the distinct sets of arms, and that list. Each set is a
    tuple of the arms' positions, or None for all the arms.
    """
    arms, name = table.model.arms, table.own("available")
    if name is None:
        return np.zeros(len(table), int), [None]
    cells = as_list(table.columns[name])
    codes, cells = distinct(
        tuple(c) if isinstance(c, list | set | np.ndarray) else c for c in cells
    )
    offers = []
    for code, cell in enumerate(cells):
        try:
            offers.append(_offer(cell, arms))
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"'available' in {table.where(codes == code)} must list arms of the bandit, or be "
                "empty for all of them, but it has "
                f"{error if isinstance(error, KeyError) else cell}"
            ) from None
    for row, (code, position) in enumerate(zip(codes.tolist(), played.tolist(), strict=True)):
        offer = offers[code]
        if offer is not None and position not in offer:
            where = row_name(table.rows, row)
            raise ValueError(
                f"{arms.labels[position]!r} was played in {where}, but not available. Add it to "
                "that row's 'available', or leave the row out."
            )
    merged, offers = distinct(offers)
    return merged[codes], offers


def _offer(cell: Any, arms: Arms) -> tuple[int, ...] | None:
    if is_blank(cell):
        return None
    label = arms.lookup.parse(cell, ".")
    if label in arms.positions:
        return (arms.positions[label],)
    labels = _split(cell.strip()) if isinstance(cell, str) else cell
    return tuple(sorted({arms.positions[arms.lookup.parse(label, ".")] for label in labels}))


def _split(text: str) -> Sequence[Any]:
    """Split text into labels. It may be a Python or JSON list, or use |, ; or commas."""
    with suppress(ValueError, SyntaxError):
        labels = literal_eval(text) if text[0] in "([{" else None
        if isinstance(labels, list | tuple | set):
            return list(labels)
    separator = next((mark for mark in "|;" if mark in text), ",")
    bare = re.sub(r"^[\[{](.*)[\]}]$", r"\1", text)
    return [label.strip() for label in bare.split(separator) if label.strip()]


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
    outside = (rewards < low) | (rewards > high)
    if outside.any():
        row = outside.argmax()
        raise ValueError(
            f"the reward in {row_name(names, row)} is {rewards[row]:g}, out of bounds. Correct it, "
            "or give bounds that cover every possible reward."
        )
    return low, high


def natural_bounds(columns: Columns, model: Model) -> tuple[float, float] | None:
    """Return the lowest and highest reward that a round can give, or None if they are unknown.

    They are known if every outcome is Bernoulli, and the possible rewards do not vary with the
    context. `columns` holds the inputs of the logged rounds.
    """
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
    """Return whether the bandit seems to have learned from this log.

    It looks in the bandit's history for the log's first or last 100 arms and outcomes, in order. A
    sequence that seldom changes arm does not count, since it could match by chance.
    """
    name = next(iter(view.model.schema.outcomes))
    rows = view.history.rows(0, view.rounds, names=view.model.schema.outcomes)
    done = rows.complete(view.model.schema)
    if not done.any():
        return False

    def trace(arm: Array, outcome: Array) -> bytes:
        return np.column_stack([arm, outcome.reshape(len(arm), -1)]).astype(float).tobytes()

    known = trace(rows.positions(view.model.arms.positions)[done], rows.columns[name][done])
    return any(
        np.count_nonzero(np.diff(log.arm[end])) >= _LEAST_SWITCHES
        and trace(log.arm[end], log.columns[name][end]) in known
        for end in (slice(_FINGERPRINT), slice(-_FINGERPRINT, None))
    )
