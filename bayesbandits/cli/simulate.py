"""`bayesbandits simulate`."""

import sys
from argparse import Namespace

import bayesbandits as bb
from bayesbandits.cli.output import Result
from bayesbandits.cli.study import bandit_of, blaming, run_model_file
from bayesbandits.data.arms import arm_index

_LEGEND = (
    "regret is the expected reward given up by the horizon, against always playing the best arm. "
    "It is a mean over the runs, and se is its standard error."
)
_BY_ARM = (
    "named is the share of runs that end by naming the arm. pulls is its subjects in a mean run, "
    "and violations those for whom it truly broke a constraint. Then come its mean outcomes."
)


def run(arguments: Namespace) -> Result:
    names = run_model_file(arguments.model, "model", "environment")
    horizon = arguments.horizon or names.get("HORIZON", 1000)
    with blaming(arguments.model):
        study = bb.simulate(
            names["environment"],
            {n: bandit_of(names, n) for n in ("model", "independent") if n in names},
            horizon=horizon,
            runs=arguments.runs,
            seed=arguments.seed,
            n_jobs=arguments.jobs,
            batch=arguments.batch,
            together=arguments.together,
            characteristics=arguments.arms,
            progress=sys.stderr.isatty(),
        )
    facts = {"model": arguments.model.name, "horizon": int(horizon), "batch": arguments.batch}
    result = Result("Simulated regret", facts, "policies", study.summary(), _LEGEND)
    if arguments.arms:
        table = study.characteristics()
        table.index = arm_index([f"{policy}: {arm}" for policy, arm in table.index])
        result = Result("Operating characteristics", facts, "arms", table, _BY_ARM, ("named",))
    elif names.get("constraints"):
        result.legend += " The best is the best within the constraints. See also --arms."
    result.plots = {"Regret by round": study.plot}
    return result
