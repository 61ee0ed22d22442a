"""Pairs a PyMC model with the arms to choose among, and with the reward to seek."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import pymc as pm

from bayesbandits.data.arms import arm_index
from bayesbandits.data.html import card
from bayesbandits.data.own_rows import own_table
from bayesbandits.errors import ModelError, listing, require_count, sign_of
from bayesbandits.model.editing import edited
from bayesbandits.model.open_dims import Naming
from bayesbandits.model.pymc_model import PyMCModel

_MOST_LAGS = 500  # each one adds terms to the graph


class RewardModel:
    """A PyMC model whose inputs are set by arms and by a context.

    The model is read once, here. It is not modified, and later changes to it have no effect. The
    values that its inputs and outcomes hold are learned only if you pass `rows` to `Bandit.learn`.

    Parameters
    ----------
    pymc_model : pymc.Model or bambi.Model
        Any model whose rows are independent given its parameters, with each per-row input in a
        `pm.Data` or in `inputs`. A Bambi model's inputs are the columns that its formula reads.
    arms : pandas.DataFrame or dict
        One row per arm, with columns named after inputs. The other inputs are the context. The
        arms' labels are the DataFrame's index, if you set one. Otherwise they are the values of the
        only column, if there is just one and it is 1-D, and failing that 0, 1, 2, ... In a dict,
        an `Interval` or a `Simplex` may take a column's place.
    reward : str or function, optional
        Each row's *expected* reward: the name of a `pm.Deterministic`, or a function of a dict of
        the model's inputs and named variables, such as ``lambda v: v["price"] * v["p"]``. The
        default is the mean of the observed variable.
    minimize : bool, default False
        Seek the lowest value. Reported values keep their sign.
    inputs : dict of arrays, optional
        Names for the plain arrays that the model was built on, which then act as `pm.Data`. They
        are found by their values.
    open_dims : list of str, optional
        Dimensions that take new labels. A new label there becomes a new member of the population,
        and is learned from then on. Other dimensions refuse a new label, as it may be a typo.
        For a Bambi model, name the grouping columns. If the prior along a dimension is a random
        walk, an AR process or a cumulative sum, its labels are whole numbers or dates, and a later
        one continues the process, gaps included.
    lags : int, default 0
        How many earlier rows a row may read the inputs of, as adstock does. Rows are then
        consecutive periods. The bandit supplies the earlier inputs from its history, with zeros
        before its first row. A choice's reward is what it would earn each period if it were made
        in every period.

    Raises
    ------
    ModelError
        If the model cannot serve a bandit. The message names the variable and the remedy.

    Notes
    -----
    The default reward is in closed form for most families, including zero-inflated, hurdle and
    mixture distributions. For a Student-t it is the centre, whatever `nu` is. For an ordered
    outcome it is the mean category, counted from 0.

    The mean of a censored or truncated count is found by summing, which needs fixed bounds of at
    most 1,000. A censored or truncated Normal, LogNormal or Pareto has a closed form. Other
    families use quadrature, if PyMC has their `icdf`. Quadrature omits the last 1e-11 of a tail's
    probability, so pass `reward` for an unbounded tail whose index, such as `nu`, is fixed below
    1.5.

    Examples
    --------
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model() as demand:
    ...     price = pm.Data("price", [0.0])
    ...     slope = pm.HalfNormal("slope", 0.2)
    ...     chance = pm.math.sigmoid(pm.Normal("base", 0, 2) - slope * price)
    ...     sold = pm.Bernoulli("sold", chance, observed=[0])
    ...     revenue = pm.Deterministic("revenue", price * chance)
    >>> print(bb.RewardModel(demand, arms={"price": [5, 10, 20]}, reward="revenue"))
    RewardModel
      arms:       5, 10, 20
      arm inputs: price
      context:    none
      outcomes:   sold (Bernoulli)
      reward:     maximise revenue
      parameters: slope, base
      constants:  none
      potentials: none
    """

    def __init__(
        self,
        pymc_model: Any,
        arms: Any,
        reward: str | Callable[[Mapping[str, Any]], Any] | None = None,
        *,
        minimize: bool = False,
        inputs: Mapping[str, Any] | None = None,
        open_dims: Sequence[str] = (),
        lags: int = 0,
    ) -> None:
        require_count("lags", lags, least=0, most=_MOST_LAGS)
        dims = [open_dims] if isinstance(open_dims, str) else open_dims or []
        if not isinstance(dims, list | tuple | set):
            raise ValueError(f"open_dims must be a list of names, not {open_dims!r}")
        naming = Naming()
        if _is_bambi(pymc_model):
            from bayesbandits.model.formulas.bambi_model import Formula  # imports Bambi

            formula = Formula(pymc_model)
            pymc_model, naming, dims = formula.model, formula.naming, formula.dims_of(list(dims))
            reward = formula.reward if reward is None else reward
        model, name = edited(pymc_model, inputs, reward)
        self._model = PyMCModel.read(model, name, arms, list(dims), naming, int(lags))
        self._sign = sign_of(minimize)

    @classmethod
    def _named(
        cls, pymc_model: pm.Model, arms: Any, naming: Naming, minimize: bool
    ) -> "RewardModel":
        """Wrap a PyMC model that this library built, such as the one in `tabular_model`.

        `naming` holds the inputs' category labels, and their codes for missing values.
        """
        new = object.__new__(cls)
        new._sign = sign_of(minimize)
        new._model = PyMCModel.read(pymc_model, None, arms, [], naming)
        return new

    @property
    def pymc_model(self) -> pm.Model:
        """A copy of the PyMC model, to print, draw, sample or extend.

        The copy is plain PyMC, so an input that takes labels here holds their positions there.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bb.preference_model(["tea", "coffee"]).pymc_model.free_RVs
        [strength]
        """
        return self._model.pymc_model()

    @property
    def rows(self) -> pd.DataFrame:
        """The data that the model was built on, as a table for `Bandit.learn`.

        Examples
        --------
        >>> import numpy as np
        >>> import pymc as pm
        >>> import bayesbandits as bb
        >>> dose, cured = np.array([0.0, 1.0, 2.0]), np.array([0, 1, 1])
        >>> with pm.Model() as trial:
        ...     _ = pm.Bernoulli("cured", logit_p=pm.Normal("slope") * dose, observed=cured)
        >>> model = bb.RewardModel(trial, {"dose": [0, 1, 2]}, inputs={"dose": dose})
        >>> model.rows
           dose  cured
        0   0.0      0
        1   1.0      1
        2   2.0      1
        >>> bb.Bandit(model, seed=0).learn(model.rows)
        """
        return own_table(self._model)

    def compile(self) -> None:
        """Compile the fast kernels now, instead of when enough work has been done.

        It takes seconds the first time, and changes no result beyond rounding. The conjugate and
        gaussian engines use no compiled code, and gain nothing.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> model = bb.RewardModel(bb.logistic_model(2, n_features=1), {"arm_index": [0, 1]})
        >>> model.compile()
        """
        self._model.compile()

    def _facts(self) -> dict[str, str]:
        graph, arms = self._model.graph, self._model.arms

        parts = arms.region.parts if arms.region else {}

        def shaped(name: str) -> str:
            shape = graph.fields[name].shape
            return f"{name} {list(shape)}" if shape else name

        reward = graph.reward_name or f"the mean of {next(iter(graph.outcomes))}"
        labels = [listing(arms.labels)] if arms.fixed else []
        lines = {
            "arms": labels + list(map(repr, parts.values())),
            "arm inputs": [shaped(name) for name in arms.columns],
            "context": [
                shaped(name) for name in self._model.schema.inputs if name not in arms.columns
            ],
            "outcomes": [f"{shaped(o.name)} ({o.family})" for o in graph.outcomes.values()],
            "reward": [f"{'maximise' if self._sign > 0 else 'minimise'} {reward}"],
            "parameters": [
                f"{p.name} {list(p.shape)}" if p.shape else p.name for p in graph.parameters
            ],
            "constants": list(graph.constants),
            "potentials": list(dict.fromkeys([*graph.potentials, *graph.row_potentials])),
        }
        indices = self._model.open_inputs
        if indices:
            lines["open"] = [
                f"{f.name} (in steps of {f.step})" if f.step else f.name for f in indices
            ]
        if graph.earlier:
            lines["lags"] = [f"{f.shape[0]} of {f.earlier_of}" for f in graph.earlier.values()]
        return {key: ", ".join(items) or "none" for key, items in lines.items()}

    def __repr__(self) -> str:
        body = [f"  {key + ':':<12}{text}" for key, text in self._facts().items()]
        return "\n".join(["RewardModel", *body])

    def _repr_html_(self) -> str:
        return card("RewardModel", self._facts())


def _is_bambi(model: Any) -> bool:
    return any(kind.__module__ == "bambi.models" for kind in type(model).__mro__)


def as_reward_model(model: Any) -> RewardModel:
    """Return a RewardModel as it is, or wrap a PyMC model that declares its own arms.

    Such a model has a dimension "arm" and an input "arm_index", as `bernoulli_model` does.
    """
    if isinstance(model, RewardModel):
        return model
    if not isinstance(model, pm.Model):
        wrap = ". Wrap it: RewardModel(model, arms)." if _is_bambi(model) else ""
        raise ValueError(f"expected a RewardModel, not {type(model).__name__}{wrap}")
    if model.coords.get("arm") is None or "arm_index" not in model.named_vars:
        raise ModelError(
            "a PyMC model does not say what its arms are. Wrap it: "
            'RewardModel(model, arms={"dose": [0, 5, 10]}).'
        )
    return RewardModel(model, indexed_arms(model))


def indexed_arms(model: pm.Model) -> pd.DataFrame:
    labels = model.coords["arm"]
    return pd.DataFrame({"arm_index": range(len(labels))}, arm_index(labels))
