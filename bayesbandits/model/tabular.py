"""A ready reward model for a table of contexts."""

from collections.abc import Iterable
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pandas.api import types

from bayesbandits.data.arms import read_arm_labels
from bayesbandits.data.fields import OTHER, Field
from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.tables import as_list, read_table
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing
from bayesbandits.model.basis import MISSING, basis_of
from bayesbandits.model.closed_forms.tabular import BLOCK_OF, BLOCK_SD, BLOCKS, PARAMETERS, VALUES
from bayesbandits.model.open_dims import Naming
from bayesbandits.model.program import LEARNED
from bayesbandits.model.reward_model import RewardModel, indexed_arms

_FUNCTIONS, _NO_LABEL = "basis_function", "(missing)"
_TAKEN = {"arm", ARM, OUTCOME, LEARNED, _FUNCTIONS, BLOCKS, BLOCK_OF, BLOCK_SD, VALUES, *PARAMETERS}
_TYPICAL_ROWS = 2000
# A round costs the arms times the square of the basis, so more arms get fewer landmarks.
_MOST_LANDMARKS, _FEWEST_LANDMARKS, _LANDMARKS_FOR_TEN_ARMS = 200, 32, 110
_MOST_COLUMNS = 1000


def tabular_model(
    arms: int | Iterable[Label], contexts: Any, *, minimize: bool = False
) -> RewardModel:
    """Build a model in which each arm's reward is a smooth function of a table's columns.

    It needs no tuning, and the columns and the reward may be in any units. Each function is a sum
    of linear terms, a curve in each number, and interactions of all the columns. The arms share a
    common function, and each departs from it. The bandit learns from the rows how much each column,
    each length scale and the sharing should count.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    contexts : DataFrame
        Typical contexts, with no outcomes. A few hundred rows are enough. Columns of text, and of
        pandas' "category" type, are categories. The others are numbers.
    minimize : bool, default False
        Seek the lowest outcome, such as a cost.

    Returns
    -------
    RewardModel
        Its outcome is "reward", and `select` takes a dict of the table's columns. Any value may be
        missing. Its `pymc_model` is the model written out.

    Notes
    -----
    The likelihood is Normal, also for rewards of 0 or 1. A number beyond the range of `contexts`
    counts as that range's end. The most frequent levels, 64 to 400 of them, get effects of their
    own. A column's rarer levels share one effect with any level that `contexts` lacks. The history
    records such an unseen level as "(other)".

    To open a saved bandit, build the model from the same `contexts`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> visitors = pd.DataFrame({"age": [23, 35, 61, None], "city": ["Oslo", "Lima"] * 2})
    >>> bandit = bb.Bandit(bb.tabular_model(["coupon", "gift"], visitors), bb.TSUCB(), seed=0)
    >>> bandit.update(bandit.select({"age": 40, "city": "Pune"}), 54.9)
    """
    labels, table = read_arm_labels(arms), _read(contexts)
    levels = {name: _levels(column) for name, column in table.items() if _is_category(column)}
    values = {name: _checked(name, column, levels.get(name)) for name, column in table.items()}
    typical = np.random.default_rng(0).permutation(len(table))[:_TYPICAL_ROWS]
    variance, common, own = PARAMETERS
    with pm.Model(coords={"arm": labels, LEARNED: ["scales"]}, model=None) as model:
        arm = pm.Data(ARM, np.array([0]))
        data = {name: pm.Data(name, column[typical]) for name, column in values.items()}
        numbers = {n: (data[n], v) for n, v in values.items() if n not in levels and _varies(v)}
        categories = {
            name: (data[name], np.bincount(values[name], minlength=len(codes)))
            for name, codes in levels.items()
        }
        if not (numbers or categories):
            raise ValueError(
                "no column of the contexts varies. Give more rows, or use gaussian_model()."
            )
        landmarks = int(_LANDMARKS_FOR_TEN_ARMS * sqrt(10 / len(labels)))
        basis = basis_of(
            numbers, categories, min(max(landmarks, _FEWEST_LANDMARKS), _MOST_LANDMARKS)
        )
        # The basis is fitted, so the inputs now need only one row as a placeholder.
        for variable in data.values():
            variable.set_value(variable.get_value()[:1])
        model.add_coords({BLOCKS: basis.blocks, _FUNCTIONS: range(len(basis.block_of))})
        block_sd = pm.Data(BLOCK_SD, basis.sds, dims=BLOCKS)
        noise = pm.math.sqrt(pm.InverseGamma(variance, 2, 1))
        sd = noise * block_sd[pm.Data(BLOCK_OF, basis.block_of, dims=_FUNCTIONS)]
        shared = pm.Normal(common, 0, sd, dims=_FUNCTIONS)
        departures = pm.ZeroSumNormal(own, sd[:, None], dims=(_FUNCTIONS, "arm"))
        functions = pm.Deterministic(VALUES, basis.values)
        mean = ((shared + departures.T)[arm] * functions).sum(1)
        # A column that has not varied is still an input, so that contexts may give it.
        mean += sum(0 * data[name] for name in data if name not in numbers | levels)
        pm.Normal(OUTCOME, mean, noise, observed=[0.0])
    gaps = {name: levels[name][_NO_LABEL] if name in levels else MISSING for name in values}
    return RewardModel._named(model, indexed_arms(model), Naming(levels, gaps=gaps), minimize)


def _read(contexts: Any) -> pd.DataFrame:
    table = pd.DataFrame(read_table(contexts, "the contexts")[0]).infer_objects()
    if table.empty:
        raise ValueError("the contexts must have some rows and some columns")
    if len(table.columns) > _MOST_COLUMNS:
        raise ValueError(f"the contexts have over {_MOST_COLUMNS:,} columns. Use linear_model().")
    odd = [name for name in table if not isinstance(name, str)]
    if odd:
        raise ValueError(f"name the columns {listing(odd)} with text: contexts.rename(columns=str)")
    taken = [name for name in table if name in _TAKEN]
    if taken:
        raise ValueError(
            f"the contexts have a column {listing(taken)}, which is a name that the model needs. "
            "Leave out the arms and the outcomes, and rename any other column."
        )
    times = list(table.select_dtypes(["datetime", "datetimetz", "timedelta"]))
    if times:
        raise ValueError(
            f"{listing(times)} holds times. Give what matters about them, such as the hour, the "
            "weekday or a number of days."
        )
    return table


def _is_category(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    numbers = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    return types.infer_dtype(column) not in numbers


def _levels(column: pd.Series) -> dict[Label, int]:
    try:
        labels = dict.fromkeys([*as_list(column.dropna()), _NO_LABEL, OTHER])
    except TypeError:
        raise ValueError(
            f"the column {column.name!r} must hold one number or label in each row"
        ) from None
    return {label: code for code, label in enumerate(labels)}


def _checked(name: Any, column: pd.Series, codes: dict[Label, int] | None) -> Array:
    """Validate a column, and return it as numbers or category codes, as the bandit would."""
    if codes is None:
        return Field(name, gap=MISSING).many(column, column.index)
    field = Field(name, dtype="int64", codes=codes, labelled=True, gap=codes[_NO_LABEL])
    return field.many(column, column.index)


def _varies(values: Array) -> bool:
    known = values[values != MISSING]
    return bool(known.size) and known.min() < known.max()
