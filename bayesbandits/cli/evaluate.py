"""`bayesbandits evaluate`."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.cli.output import Result
from bayesbandits.cli.study import blaming, prepare
from bayesbandits.plots.style import BLUE, GREY

_LEGEND = (
    "estimate is the mean reward per round that the policy would have earned, with a 90% interval "
    "from lower to upper. ess is the effective sample size. Compare with logged, which is what "
    "the log itself earned on the same rows."
)


def run(arguments: Namespace) -> Result:
    learning = arguments.learning
    share = (0.0 if learning else 0.5) if arguments.train is None else arguments.train
    study = prepare(arguments, share)
    early = np.arange(len(study.table)) < int(share * len(study.table))
    with blaming(*arguments.logs):
        seen = study.seen
        study.learn(early & seen)
        table = bb.evaluate(
            study.bandit,
            study.table[~early],
            learning=learning,
            reward=arguments.reward,
            bounds=arguments.bounds,
            seed=arguments.seed,
        )
    table["ess"] = table["ess"].round().astype(int)
    policy = study.bandit._loop.updater.given_policy
    facts = study.facts | {
        "policy": f"{policy!r}, {'learning as it goes' if learning else 'frozen after training'}",
        "trained_on": study.tally(early & seen),
        "evaluated_on": study.tally(~early & study.log.decided) - table.attrs["pending"],
        "pending": study.tally(early & ~seen) + table.attrs["pending"],
        "logged": table.attrs["logged"],
    }
    result = Result("What the policy would have earned", facts, "estimators", table, _LEGEND)
    result.plots = {"Estimates": partial(_plot, table, table.attrs["logged"])}
    return result


def _plot(table: pd.DataFrame, logged: float, ax: Any) -> None:
    ax.hlines(table.index, table["lower"], table["upper"], BLUE, lw=2)
    ax.plot(table["estimate"], table.index, "o", color=BLUE)
    ax.axvline(logged, color=GREY, ls="--", label="The log itself")
    ax.set(xlabel="Mean reward per round (90% interval)", ylim=(len(table) - 0.5, -1))
    ax.legend(frameon=False)
