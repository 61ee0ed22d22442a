"""Rewrites a history for a new model, as `set_model` needs."""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.fields import OTHER, Field
from bayesbandits.data.history import History
from bayesbandits.data.lags import continued, require_periods
from bayesbandits.data.model import Model
from bayesbandits.data.past import refuse_impossible
from bayesbandits.data.rounding import same_rows
from bayesbandits.data.rows import NO_ARM, Rows, present
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing


def translate(history: History, arms: Arms, model: Model) -> History:
    """Return a copy of the history for a new model. `arms` are the old model's arms.

    Inputs and outcomes are matched by name, and arms by label. Unused columns are kept.
    """
    schema, renamed = model.schema, {}
    # The history may have kept an outcome that the last model did not read.
    shared = not history.fields.keys().isdisjoint(schema.outcomes)
    if not shared and len(history.outcomes) == len(schema.outcomes) == 1:
        renamed = dict(zip(history.outcomes, schema.outcomes, strict=True))
    elif not shared:
        raise ValueError(
            f"the history has the outcomes {listing(history.outcomes)}, but the model has "
            f"{listing(schema.outcomes)}. Give the model's observed variables the old names."
        )
    fields = {renamed.get(n, n): f for n, f in history.fields.items() if not f.earlier_of}
    for name, field in schema.fields.items():
        if name in fields and name not in model.arms.columns and fields[name].shape != field.shape:
            raise ValueError(
                f"{name!r} has shape {fields[name].shape} in the history, but {field.shape} in the "
                "model. Keep the old shape, or start a new bandit and give it the rows with "
                "learn()."
            )
        if name in fields and field.reorders(fields[name]):
            raise ValueError(
                f"the coords of {name!r} are in another order than in the history, where they are "
                f"{listing(chain(*fields[name].coords))}. Keep the old order."
            )
    new = History(fields | schema.fields, schema.outcomes)
    new.ids, new.offers = history.ids.before(len(history)), list(history.offers)
    new.stopped = history.stopped
    moved = _rounded_labels([*history.labels, *arms.labels], model.arms)
    arms = Arms([moved.get(label, label) for label in arms.labels], arms.columns)
    for rows in history.chunks():
        arrival = {renamed.get(name, name): v for name, v in rows.arrival.items()}
        rows = replace(
            rows,
            labels=[moved.get(label, label) for label in rows.labels],
            columns={renamed.get(name, name): v for name, v in rows.columns.items()},
            assumed={renamed.get(name, name): v for name, v in rows.assumed.items()},
            arrival={name: v for name, v in arrival.items() if name in schema.outcomes},
        )
        _recode_labels(rows, fields, model)
        _recode_gaps(rows, fields, model)
        _set_arm_inputs(rows, fields, arms, model)
        require_periods(rows, schema.lagged, range(rows.start + 1, len(history) + 1))
        _check(continued(rows, new.latest()), model)
        new.extend(_with_labels(rows, model))
    return new


def _rounded_labels(labels: list[Label], arms: Arms) -> dict[Label, Label]:
    """Map each label to the new arm that equals it up to rounding, unless two would merge."""
    moved = dict(zip(labels, arms.lookup.own(labels), strict=True))
    claims = Counter(moved.values())
    return {old: new for old, new in moved.items() if claims[new] == 1}


def _recoded(values: Array, old: Field, new: Field) -> Array:
    """Convert positions among the old field's labels to positions among the new field's.

    A label that the new field lacks gets NaN. If that field allows missing values, the label
    instead gets the position of `OTHER`, which stands for all unknown labels.
    """
    moved = np.where(np.isnan(values), np.nan, np.nan if new.gap is None else new.codes[OTHER])
    for text in old.codes.keys() & new.codes.keys():
        moved[values == old.codes[text]] = new.codes[text]
    return moved


def _recode_labels(rows: Rows, fields: dict[str, Field], model: Model) -> None:
    for name, field in model.schema.fields.items():
        if name in fields and name not in model.arms.columns and field.codes and fields[name].codes:
            for text, code in fields[name].codes.items():
                if (
                    text not in field.codes
                    and field.gap is None
                    and (rows.columns[name] == code).any()
                ):
                    raise ValueError(
                        f"the history has {name} = {text!r}, which the model lacks. Add it to the "
                        "model's coords."
                    )
            pairs = {
                (code, field.codes[a]) for a, code in fields[name].codes.items() if a in field.codes
            }
            if len(pairs) > len(dict(pairs)):
                raise ValueError(
                    f"the history does not tell apart the labels of {name!r} as the model does, "
                    "because the old model gave several of them one code. Start a new bandit, and "
                    "give it the original rows with learn()."
                )
            rows.columns[name] = _recoded(rows.columns[name], fields[name], field)


def _recode_gaps(rows: Rows, fields: dict[str, Field], model: Model) -> None:
    """Replace the old model's code for a missing number by the new model's, in place.

    If the new model allows no missing value, the code is NaN, and a later check refuses the row.
    """
    for name, field in model.schema.fields.items():
        old = fields.get(name)
        if old is not None and old.gap is not None and not old.labelled:
            gap = np.nan if field.gap is None else field.gap
            rows.columns[name] = np.where(rows.columns[name] == old.gap, gap, rows.columns[name])


def _set_arm_inputs(rows: Rows, fields: dict[str, Field], old: Arms, model: Model) -> None:
    """Set the new model's arm inputs in the rows, in place.

    A row keeps the values that were played, and takes any that it lacks from the new arm with its
    label. An index is only a position, so it is remapped by its coord. If the coord is not known,
    the index is taken from the row's arm.
    """
    arms = model.arms
    before, after = rows.positions(old.positions), rows.positions(arms.positions)
    for name, column in arms.fixed.items():
        values, field = rows.columns.get(name), model.schema.inputs[name]
        if values is None or values.shape[1:] != column.shape[1:]:
            values = np.full((len(rows), *column.shape[1:]), np.nan)
        if name in old.columns and old.columns[name].shape[1:] == column.shape[1:]:
            at_arm = same_rows(values, old.columns[name], before) & (before != NO_ARM)
        else:  # an index that an earlier model left behind may be out of date
            at_arm = np.full(len(rows), field.length is not None and len(arms.columns) == 1)
        lacking = ~present(values)
        if field.codes and name in fields and fields[name].codes:
            values = _recoded(values, fields[name], field)
            lacking |= at_arm & ~present(values)
        elif field.length is not None:
            # As an index, the old value of an arm that is gone would point at another arm.
            values[at_arm & (after == NO_ARM)] = np.nan
            lacking |= at_arm
        if name in old.columns and _is_numbered(old) and _is_numbered(arms):
            kept = at_arm & (after != NO_ARM) & present(values)
            _refuse_moved(rows, name, kept & ~same_rows(values, column, after))
        follows = lacking & (after != NO_ARM)
        values[follows] = column[after[follows]]
        rows.columns[name] = values


def _is_numbered(arms: Arms) -> bool:
    return list(arms.labels) == list(range(len(arms)))


def _refuse_moved(rows: Rows, name: str, moved: Array) -> None:
    """Raise an error if `moved` marks a row, whose arm has another `name` in the new model.

    This is for arms whose labels are only row numbers. The same number may then be a different arm.
    """
    if moved.any():
        raise ValueError(
            f"arm {rows.label(int(moved.argmax()))} has another {name!r} in the new model, and the "
            "arms are only numbered. Keep the old arms first, in their order. If they are the same "
            f"arms and {name!r} has a new meaning, give it a new name."
        )


def _refuse_lost_arms(rows: Rows, model: Model) -> None:
    """Refuse decisions whose arm is gone. Even a pending one could never be learned."""
    gone = (rows.arm != NO_ARM) & (rows.positions(model.arms.positions) == NO_ARM)
    for name in model.arms.columns.keys() & chain(*model.schema.outcome_reads.values()):
        lost = gone & ~rows.has(name) & np.isfinite(rows.time)
        if lost.any():
            row = int(lost.argmax())
            raise ValueError(
                f"the model needs {name!r} for round {rows.rounds[row]}, but has no arm "
                f"{rows.label(row)!r} to take it from. Give the model that arm, and retire it if "
                "it is not to be played."
            )


def _check(rows: Rows, model: Model) -> None:
    schema, rounds = model.schema, range(rows.start + 1, rows.start + len(rows) + 1)
    _refuse_lost_arms(rows, model)
    for outcome in schema.outcomes:
        seen = rows.has(outcome)
        for name in (*schema.outcome_reads[outcome], outcome) if seen.any() else ():
            gaps = seen & ~rows.has(name)
            if gaps.any():
                row = int(gaps.argmax())
                raise ValueError(
                    f"the model needs {name!r}, which the history lacks for round "
                    f"{rows.rounds[row]} (arm {rows.label(row)!r}). Start a new bandit, and give "
                    "learn() a table that has it."
                )
    for name, field in schema.fields.items():
        if name in rows.columns:
            field.by_position.many_with_gaps(rows.columns[name], rounds)
    refuse_impossible(rows, model, rounds)


def _with_labels(rows: Rows, model: Model) -> Rows:
    """Return the rows, with each that had no arm assigned to the new arm that has its inputs."""
    loose = rows.arm == NO_ARM
    if not loose.any():
        return rows
    columns = {name: column[loose] for name, column in rows.columns.items()}
    found = Rows.past(model.arms.matching(columns, int(loose.sum())), {}, rows.count[loose])
    arm = rows.arm.copy()
    arm[loose] = np.where(found.arm == NO_ARM, NO_ARM, found.arm + len(rows.labels))
    return replace(rows, labels=[*rows.labels, *found.labels], arm=arm)
