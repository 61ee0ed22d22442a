"""The columns that `recommend --control` adds."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.evaluation.log import checked_propensities
from bayesbandits.analysis.evaluation.offers import read_offers
from bayesbandits.analysis.lift import Lift
from bayesbandits.cli.output import Result
from bayesbandits.cli.study import Study, blaming
from bayesbandits.data.past import read_past
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array, Label
from bayesbandits.loop.view import Inspection

_NAMES = {"mean": "lift", "lower": "lift_lower", "upper": "lift_upper"}
_LEGEND = (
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


def check_options(arguments: Namespace) -> None:
    if arguments.bounds and arguments.propensity is None:
        raise ValueError("--bounds goes only with --propensity")
    if arguments.propensity is not None and (arguments.control is None or not arguments.floor):
        raise ValueError(
            "--propensity needs --control, and the --floor that the log was made under"
        )
    if arguments.propensity is not None and arguments.by is not None:
        raise ValueError("a confidence sequence is for the whole log, so it cannot go with --by")


def read_control(text: str | None, study: Study) -> Label | None:
    if text is None:
        return None
    arms = study.model.arms
    return arms.labels[arms.position(arms.lookup.parse(text, "."), "--control")]


def lift_table(study: Study, control: Label, context: Any, arguments: Namespace) -> pd.DataFrame:
    with blaming(*arguments.logs):
        log = None if arguments.propensity is None else _decisions(study)
    with Inspection(study.bandit._loop) as view:
        request = Lift(view, control, context, 0.95, arguments.bounds, log)
        return (request.posterior() if log is None else request.table()).rename(columns=_NAMES)


def explain(result: Result, control: Label, arguments: Namespace) -> None:
    result.facts["control"] = str(control)
    result.legend += _LEGEND + (_NOT_VALID if arguments.propensity is None else _VALID)
    result.shares = (*result.shares, "p_better")


def _decisions(study: Study) -> tuple[Rows, list[tuple[Label, ...]]]:
    """Read the decisions before the first pending one. Later ones favour the quick outcomes."""
    decided, model = study.log.decided, study.model
    early = ~np.logical_or.accumulate(decided & ~study.seen)
    if not (decided & early).any():
        raise ValueError("a confidence sequence needs the first decision to have its outcome")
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
    """Give cancelled decisions placeholder values, which pass the checks and are never used."""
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
