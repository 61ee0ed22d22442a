"""Ranks models by how well they predict one history."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandits.analysis.groups import to_datatree
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection
from bayesbandits.model.scales import refuse_other_scale, scales_of
from bayesbandits.threads import globals_lock


def compare(loops: Mapping[str, Loop], draws: int) -> pd.DataFrame:
    """Return the `arviz.compare` table of some bandits' models, by leave-one-out cross-validation.

    Every one of the `loops` must have been fitted to the history of the first.
    """
    import arviz as az

    trees, measures, current = {}, {}, next(iter(loops.values())).problem.model.schema
    for name, loop in loops.items():
        remedy = f"So {name!r} cannot be compared. Model the same outcome, as a LogNormal does."
        refuse_other_scale(scales_of(current), loop.problem.model.schema, remedy=remedy)
        with Inspection(loop) as view:
            program = view.program("a comparison")
            tree = to_datatree(view, draws, None, ["log_likelihood"])
        # With several outcomes, each is left out in turn on its own.
        parts = [tree.log_likelihood[outcome] for outcome in sorted(tree.log_likelihood.data_vars)]
        joined = np.concatenate([part.to_numpy() for part in parts], -1)
        pointwise = xr.Dataset({"outcome": (("chain", "draw", "row"), joined)})
        total = xr.Dataset({"total": (("chain", "draw"), joined.sum(-1))})
        trees[name] = xr.DataTree.from_dict({"posterior": total, "log_likelihood": pointwise})
        discrete = [
            not program.graph.outcomes[p.name].dist.dtype.startswith("float") for p in parts
        ]
        measures[name] = (joined.shape[-1], discrete)
    (first, measure), *others = measures.items()
    for name, other in others:
        if other != measure:
            raise ValueError(
                f"{first!r} and {name!r} cannot be compared: they must have the same outcomes, and "
                "treat each alike as discrete or continuous"
            )
    with globals_lock:
        return az.compare(trees, round_to="none")  # its default would give -68 as -70
