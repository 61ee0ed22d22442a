"""`bayesbandits recommend`."""

from argparse import Namespace
from functools import partial
from typing import Any
from warnings import warn

import numpy as np

import bayesbandits as bb
from bayesbandits.analysis.evaluation.log import refuse_blank_failures
from bayesbandits.cli import lift
from bayesbandits.cli.logs.cells import read_label
from bayesbandits.cli.output import Result
from bayesbandits.cli.study import Study, blaming, prepare
from bayesbandits.data.model import Model
from bayesbandits.errors import listing
from bayesbandits.loop.view import Look

_LEGEND = (
    "allocation is the share of the next rounds to give each arm. mean is its expected reward, "
    "with a 90% interval from lower to upper. p_best is the chance that it is the best, and "
    "expected_loss what settling on it would cost per round."
)


def run(arguments: Namespace) -> Result:
    lift.check_options(arguments)
    study = prepare(arguments)
    bandit, context = study.bandit, _context(arguments.context, study.model)
    with Look(bandit._loop, posterior=False) as view:
        view.situation(context)  # refuses a bad context before the long fit
    control = lift.read_control(arguments.control, study)
    with blaming(arguments.log):
        refuse_blank_failures(study.decided, study.outcomes())
        study.learn(seen := study.seen())
    table = bandit.summary(context).assign(allocation=_allocation(bandit, context))
    if arguments.model is None and (new := table.index[table["pulls"] == 0].tolist()):
        warn(f"the share of {listing(new)} rests on no outcome, only on the prior", stacklevel=1)
    facts = study.facts | {"engine": bandit.engine.name if bandit.engine else "none"}
    facts |= {"context": ", ".join(arguments.context)} if context else {}
    facts |= {"outcomes": study.tally(seen), "pending": study.tally(~seen)}
    result = Result("The next allocation", facts, "arms", table, _LEGEND, ("p_best", "allocation"))
    if arguments.report:
        result.plots = _plots(study, context)
        result.diagnosis = bandit.diagnose() if hasattr(study.model, "graph") else None
    if control is not None:
        lift.add_to(result, study, control, context, arguments)
    return result


def _allocation(bandit: "bb.Bandit", context: Any) -> Any:
    """Share the rounds among the arms, or among the points that stand for a region."""
    with Look(bandit._loop, posterior=False) as view:
        points = view.arms.as_table(view.model.schema) if view.model.arms.region else None
    if budgets := [rule.name for rule in view.rules.constraints if isinstance(rule, bb.Budget)]:
        warn(
            f"the log's rows do not count against the Budget of {listing(budgets)}. Its total and "
            "horizon must be what is left.",
            stacklevel=1,
        )
    return bandit.probabilities(context, available=points)


def _context(pairs: list[str], model: Model) -> dict[str, Any] | None:
    context: dict[str, Any] = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        field = model.schema.input(name, "--context")
        if field.labelled and not field.shape:
            context[name] = read_label(text, field.codes)
            continue
        try:
            coded = text in field.codes
            context[name] = text if coded else np.array(text.split(","), float).reshape(field.shape)
        except ValueError:
            if field.codes:
                field.one(text)
            size = int(np.prod(field.shape))
            needed = f"{size} numbers, with commas between them" if field.shape else "a number"
            raise ValueError(f"--context {name}= needs {needed}, not {text!r}") from None
    given = context.keys() | model.arms.columns.keys()
    if missing := [name for name in model.schema.reward_reads if name not in given]:
        options = " ".join(f"--context {name}=VALUE" for name in missing)
        raise ValueError(f"the reward depends on {listing(missing)}. Give {options}.")
    return context or None


def _plots(study: Study, context: Any) -> dict[str, Any]:
    bandit, model = study.bandit, study.model
    plots = {"Expected reward by arm": partial(bb.plots.arms, bandit, context)}
    inputs = [model.schema.inputs[name] for name in model.arms.columns]
    if model.has_posterior and len(inputs) == 1 and not (inputs[0].shape or inputs[0].length):
        plots[f"Expected reward by {inputs[0].name}"] = partial(
            bb.plots.curve, bandit, None, context
        )
    # Rows of totals have no order to show.
    single = study.count is None or study.table[study.count].max() <= 1
    if single and study.seen().sum() > 20:
        plots["Allocation so far, in the order of the log"] = partial(bb.plots.allocation, bandit)
    return plots
