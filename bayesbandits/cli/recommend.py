"""`bayesbandits recommend`.

A segment is a group of rows that have the same value in the column that `--by` names. A region is
the continuous set of inputs that an `Interval` or a `Simplex` lets an arm take.
"""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.analysis.diagnosis import Diagnosis
from bayesbandits.analysis.evaluation.log import checked_propensities, read_offers
from bayesbandits.analysis.lift import Lift
from bayesbandits.cli.families import SEGMENT
from bayesbandits.cli.logs.columns import MOST_LABELS
from bayesbandits.cli.logs.file import heading
from bayesbandits.cli.output import Result
from bayesbandits.cli.study import Study, blaming, prepare
from bayesbandits.data.arms import arm_index
from bayesbandits.data.model import Model
from bayesbandits.data.past import read_past
from bayesbandits.data.reader import parse_field
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.tables import distinct, free_name
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing
from bayesbandits.loop.view import Inspection

_LEGEND = (
    "allocation is the share of the next rounds to give each arm. mean is its expected reward, "
    "with a 90% interval from lower to upper. p_best is the chance that it is the best, and "
    "expected_loss what settling on it would cost per round."
)
_MOST_PLOTTED = 6  # segments
_LIFT_NAMES = {"mean": "lift", "lower": "lift_lower", "upper": "lift_upper"}
_LIFT_LEGEND = (
    " lift is the arm's reward less the control's, with a 95% interval from lift_lower to "
    "lift_upper, and p_better is the chance that it beats the control."
)
_VALID = (
    " valid_lower to valid_upper needs no model, and holds at 95% however often you look, if no "
    "round can pay beyond --bounds. For a Bernoulli outcome, the default is what 0 and 1 pay."
)
_NOT_VALID = (
    " That interval may mislead if you stop once it looks good. For one that holds, give the log's "
    "--propensity column and the --floor that it was made under."
)


def run(arguments: Namespace) -> Result:
    _check_lift_options(arguments)
    study = prepare(arguments)
    bandit, by = study.bandit, _segment_column(study, arguments)
    context = _context(arguments.context, study.model, by)
    with blaming(*arguments.logs):
        segments = _segments(study, by)
    contexts = {label: context | {by: label} if by else context or None for label in segments}
    with Inspection(bandit._loop, posterior=False) as view:
        view.situation(next(iter(contexts.values())))  # refuses a bad context before the long fit
    control = _read_control(arguments.control, study)
    with blaming(*arguments.logs):
        study.log.refuse_successes_alone(study.log.decided)
        study.learn(study.seen)
    tables = {}
    for label, own in contexts.items():
        table = bandit.summary(own).assign(allocation=_allocation(bandit, own))
        if by and not study.model.arms.region:
            table["pulls"] = _pulls(study, segments[label])[table.index]
        if control is not None:
            table = table.join(_lift_table(study, control, own, arguments))
        tables[label] = table
    table = pd.concat(tables, names=[SEGMENT]) if by else tables[None]
    pulls = table["pulls"].groupby("arm", sort=False).sum()
    new = pulls.index[pulls == 0].tolist()
    if arguments.model is None and new:
        warn(
            f"the share of {listing(new)} rests on no outcome, only on the prior. Run this again "
            "once the log has some.",
            stacklevel=1,
        )
    facts = study.facts | {"engine": bandit.engine.name if bandit.engine else "none"}
    if context:
        facts["context"] = ", ".join(arguments.context)
    facts |= {"outcomes": study.tally(study.seen), "pending": study.tally(~study.seen)}
    result = Result("The next allocation", facts, "arms", table, _LEGEND, ("p_best", "allocation"))
    if arguments.report:
        result.plots = _plots(study, contexts)
        result.diagnosis = _diagnosis(study) if study.model.is_pymc else None
    if control is not None:
        _explain_lift(result, control, arguments)
    return result


def _diagnosis(study: Study) -> Diagnosis:
    diagnosis = study.bandit.diagnose()
    if study.family != "normal":
        return diagnosis
    results = {name: (status, text) for name, status, text in diagnosis.checks.itertuples()}
    return Diagnosis(
        results | {"fit": ("skipped", "The model is of the means, not of single rows.")}
    )


def _segment_column(study: Study, arguments: Namespace) -> Any:
    if arguments.by is None or arguments.model is None:
        return arguments.by and SEGMENT
    inputs = study.model.schema.inputs
    free = [n for n in inputs if n not in study.model.arms.columns and not inputs[n].shape]
    for name in sorted(free, key=lambda name: name != arguments.by):
        if heading(name) == heading(arguments.by):
            return name
    raise ValueError(
        f"with a model file, --by must name a context of the model: {listing(free)}. With none, "
        "the command builds a model that pools across any column."
    )


def _segments(study: Study, by: str | None) -> dict[Any, Any]:
    """Return the positions of each segment's rows, by the segment's label."""
    if by is None:
        return {None: None}
    study.log.require(by)
    field = study.model.schema.inputs[by]
    codes, cells = distinct(study.table[by])
    if len(cells) > MOST_LABELS:
        raise ValueError(
            f"it has {len(cells):,} segments, and the limit is {MOST_LABELS:,}. Give --by a column "
            "with fewer values."
        )
    coords = {} if field.labelled else {code: label for label, code in field.codes.items()}
    rows = pd.Series(codes).groupby(codes).indices
    return {coords.get(cell, cell): rows[code] for code, cell in enumerate(cells) if pd.notna(cell)}


def _pulls(study: Study, rows: Any) -> pd.Series:
    """Count each arm's outcomes among some rows."""
    log, arms = study.log.take(rows[study.seen[rows]]), study.model.arms
    inputs = {name: log.values(name) for name in arms.columns if name in log.columns}
    count = log.own("count")
    positions = log.played(inputs, known=False)[1]
    weights = log.values(count) if count else None
    pulls = np.bincount(positions - NO_ARM, weights, len(arms) + 1)[1:]
    return pd.Series(pulls.astype(int), arm_index(arms.labels))


def _allocation(bandit: "bb.Bandit", context: Any) -> Any:
    """Return the probability of choosing each arm, or each point that represents a region."""
    with Inspection(bandit._loop, posterior=False) as view:
        points = view.arms.as_table(view.model.schema) if view.model.arms.region else None
    budgets = [rule.name for rule in view.rules.constraints if isinstance(rule, bb.Budget)]
    if budgets:
        warn(
            f"the log's rows do not count against the Budget of {listing(budgets)}. Its total and "
            "horizon must be what is left.",
            stacklevel=1,
        )
    return bandit.probabilities(context, available=points)


def _context(pairs: list[str], model: Model, by: str | None) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        field = model.schema.input(name, "--context")
        if name == by:
            raise ValueError(f"--context cannot set {name!r}, as --by gives all its values")
        if not text.strip():
            raise ValueError(f"--context {name}= needs a value")
        try:
            (context[name],) = parse_field(pd.Series([text], name=name), field, ".")
        except ValueError:
            needed = f"one of {listing(field.codes)}" if field.codes else "a number"
            raise ValueError(f"--context {name}= needs {needed}, not {text!r}") from None
    given = context.keys() | model.arms.columns.keys() | {by}
    missing = [name for name in model.schema.reward_reads if name not in given]
    if missing:
        options = " ".join(f"--context {name}=VALUE" for name in missing)
        raise ValueError(f"the reward depends on {listing(missing)}. Give {options}.")
    return context


def _plots(study: Study, contexts: dict[Any, Any]) -> dict[str, Any]:
    bandit, model, plots = study.bandit, study.model, {}
    inputs = [model.schema.inputs[name] for name in model.arms.columns]
    for label, context in list(contexts.items())[:_MOST_PLOTTED]:
        where = "" if label is None else f", in {label}"
        plots[f"Expected reward by arm{where}"] = partial(bb.plots.arms, bandit, context)
        if model.has_posterior and len(inputs) == 1 and not (inputs[0].shape or inputs[0].length):
            curve = partial(bb.plots.curve, bandit, None, context)
            plots[f"Expected reward by {inputs[0].name}{where}"] = curve
    # Rows of totals have no order to show.
    if 20 < study.seen.sum() == study.tally(study.seen) and None in contexts:
        plots["Allocation so far, in the order of the log"] = partial(bb.plots.allocation, bandit)
    return plots


# The columns that --control adds.


def _check_lift_options(arguments: Namespace) -> None:
    if arguments.bounds and arguments.propensity is None:
        raise ValueError("--bounds goes only with --propensity")
    if arguments.propensity is not None and (arguments.control is None or not arguments.floor):
        raise ValueError(
            "--propensity needs --control, and the --floor that the log was made under"
        )
    if arguments.propensity is not None and arguments.by is not None:
        raise ValueError("a confidence sequence is for the whole log, so it cannot go with --by")


def _read_control(text: str | None, study: Study) -> Label | None:
    if text is None:
        return None
    arms = study.model.arms
    return arms.labels[arms.position(arms.lookup.parse(text, "."), "--control")]


def _lift_table(study: Study, control: Label, context: Any, arguments: Namespace) -> pd.DataFrame:
    with blaming(*arguments.logs):
        log = None if arguments.propensity is None else _decisions(study)
    with Inspection(study.bandit._loop) as view:
        request = Lift(view, control, context, 0.95, arguments.bounds, log)
        return (request.posterior() if log is None else request.table()).rename(columns=_LIFT_NAMES)


def _explain_lift(result: Result, control: Label, arguments: Namespace) -> None:
    result.facts["control"] = str(control)
    result.legend += _LIFT_LEGEND + (_NOT_VALID if arguments.propensity is None else _VALID)
    result.shares = (*result.shares, "p_better")


def _decisions(study: Study) -> tuple[Rows, list[tuple[Label, ...]]]:
    """Return the logged decisions before the first pending one, and their sets of available arms.

    Later decisions are left out, because they lack the outcomes that are slow to arrive.
    """
    decided, model = study.log.decided, study.model
    early = ~np.logical_or.accumulate(decided & ~study.seen)
    if not (decided & early).any():
        raise ValueError(
            "a confidence sequence needs the first decision to have its outcome. Fill it in, or "
            "leave out --propensity."
        )
    cancelled = study.log.has_status("cancelled") & early
    kept = cancelled | decided & early
    table = _with_stand_ins(study, cancelled, decided & early)[kept]
    rows = read_past(table, study.log.own("count"), model)
    if (rows.count != 1).any():
        raise ValueError("propensities need a row for each decision, not counts of rows")
    chances = table[free_name("propensity", model.schema.fields)].to_numpy()
    chances = checked_propensities(chances, table.index)
    rows = replace(rows, propensity=chances, count=1.0 - cancelled[kept])
    if not study.log.own("available"):
        return rows, []
    played, labels = rows.positions(model.arms.positions), model.arms.labels
    codes, offers = read_offers(study.log.take(kept), played)
    listed = [tuple(labels if offer is None else (labels[at] for at in offer)) for offer in offers]
    return replace(rows, offer=codes), listed


def _with_stand_ins(study: Study, cancelled: Array, seen: Array) -> pd.DataFrame:
    """Return a copy of the log with placeholders in the empty cells of cancelled decisions.

    The placeholders let those rows pass the checks, and do not affect the result.
    """
    table, fields = study.table.copy(), study.model.schema.fields
    if not cancelled.any():
        return table
    outcomes = study.log.values(next(iter(study.model.schema.outcomes)))
    least = outcomes[seen].reshape(seen.sum(), -1).sum(1).argmin()
    stand_in = np.flatnonzero(seen)[least]
    for name in [name for name in fields if name in table]:
        gaps = cancelled & table[name].isna().to_numpy()
        table[name] = table[name].array[np.where(gaps, stand_in, np.arange(len(table)))]
    table[free_name("status", fields)] = "observed"
    count = study.log.own("count")
    if count:
        table.loc[cancelled, count] = 1
    return table
