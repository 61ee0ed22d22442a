"""What a simulation found."""

import json
import os
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandits.data.arms import arm_index
from bayesbandits.data.html import card
from bayesbandits.data.tables import free_name
from bayesbandits.plots.style import axes, legend, line_style, plain
from bayesbandits.storage.atomic import replacing

FORMAT = 1
_BY_ARM = ("policy", "run", "arm")
# Only `regret` and `pulls` are always kept. The rest need `characteristics=True`.
DIMS = {
    "regret": ("policy", "run", "round"),
    "pulls": _BY_ARM,
    "named": _BY_ARM,
    "violations": _BY_ARM,
    "outcomes": (*_BY_ARM, "outcome"),
}


class SimulationResult:
    """The outcome of `simulate`.

    Attributes
    ----------
    regret : xarray.DataArray
        Cumulative, over `policy`, `run` and `round`. Rounds count from 1. An environment from
        `problems` has its own kind of regret.
    pulls : xarray.DataArray
        At the horizon, over `policy`, `run` and `arm`.
    named, violations, outcomes : xarray.DataArray or None
        The values in each run that `characteristics` averages, over `policy`, `run` and `arm`.
        `outcomes` holds sums, and also has the dimension `outcome`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> environment = bb.Environment.from_ratings({"arm": [0, 1], "reward": [0, 1]})
    >>> bandits = {"A/B": bb.Bandit([0, 1], bb.ExploreThenCommit(pulls=5))}
    >>> result = bb.simulate(environment, bandits, horizon=50, runs=2, progress=False)
    >>> result.summary()
            regret   se  runs
    policy
    A/B        5.0  0.0     2
    >>> ax = result.plot()
    """

    def __init__(self, data: xr.Dataset) -> None:
        self._data, self.regret, self.pulls = data, data["regret"], data["pulls"]
        self.named, self.violations = data.get("named"), data.get("violations")
        self.outcomes = data.get("outcomes")

    def __repr__(self) -> str:
        return f"Regret after {self.regret['round'][-1].item():,} rounds\n{self.summary()}"

    def _repr_html_(self) -> str:
        return card(f"Regret after {self.regret['round'][-1].item():,} rounds", {}, self.summary())

    def _mean_and_error(self) -> tuple[xr.DataArray, xr.DataArray]:
        mean, runs = self.regret.mean("run"), self.regret.sizes["run"]
        return mean, self.regret.std("run", ddof=1) / runs**0.5 if runs > 1 else mean * np.nan

    def summary(self, round: int | None = None) -> pd.DataFrame:
        """Tabulate each policy's mean regret, its standard error and the runs.

        Parameters
        ----------
        round : int, optional
            A checkpoint. The default is the horizon.
        """
        rounds = self.regret["round"].to_numpy()
        if round is not None and round not in rounds:
            raise ValueError(f"round {round!r} is not a checkpoint; pass checkpoints= to simulate")
        mean, error = (v.sel(round=round or rounds[-1]).to_series() for v in self._mean_and_error())
        return pd.DataFrame({"regret": mean, "se": error, "runs": self.regret.sizes["run"]})

    def characteristics(self) -> pd.DataFrame:
        """Tabulate how often each policy names each arm as best, and how often it plays the arm.

        Returns
        -------
        pandas.DataFrame
            One row for each policy and arm. `named` is the share of runs whose last
            `Bandit.verdict` names the arm, or NaN if a verdict would need a context. `pulls` is the
            mean number of rounds that played the arm, and `violations` the mean number in which it
            truly broke a `Constraint`. `mean_<outcome>` averages over all the arm's rounds. A
            last row, "none", has the share of runs that name no arm.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> model = bb.bernoulli_model(["A", "B"])
        >>> truth = bb.Environment.from_model(model, {"p": [0.0, 1.0]})
        >>> bandits = {"Thompson": bb.Bandit(model)}
        >>> result = bb.simulate(
        ...     truth, bandits, horizon=30, runs=5, batch=3, together=True, progress=False
        ... )
        >>> result.characteristics().loc["Thompson", "named"].to_dict()
        {'A': 0.0, 'B': 1.0, 'none': 0.0}
        """
        if self.named is None or self.outcomes is None:
            raise ValueError(
                "the characteristics were not kept. Pass characteristics=True to simulate."
            )
        columns = dict(self._data[["named", "pulls", "violations"]].mean("run", skipna=False))
        means = self.outcomes.sum("run") / self.pulls.sum("run")
        columns |= {f"mean_{name}": means.sel(outcome=name) for name in means["outcome"].values}
        labels = self.pulls["arm"].to_index().tolist()
        rows = arm_index([*labels, free_name("none", labels)])
        tables = {}
        for policy in self.pulls["policy"].values.tolist():
            own = {name: [*v.sel(policy=policy).values, np.nan] for name, v in columns.items()}
            own["named"][-1] = 1 - self.named.sel(policy=policy).values.sum(1).mean()
            tables[policy] = pd.DataFrame(own)
        index = pd.MultiIndex.from_product([pd.Index(tables, name="policy"), rows])
        return pd.concat(tables.values()).set_axis(index)

    def plot(self, ax: Any = None) -> Any:
        """Plot each policy's mean regret, in a band of two standard errors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = axes(ax)
        rounds = self.regret["round"].to_numpy()
        lines = []
        for position, (mean, error) in enumerate(zip(*self._mean_and_error(), strict=True)):
            lines += ax.plot(rounds, mean, **line_style(position))
            band = mean - 2 * error, mean + 2 * error
            ax.fill_between(rounds, *band, color=lines[-1].get_color(), alpha=0.2, lw=0)
        legend(ax, lines, map(plain, self.regret["policy"].to_numpy().tolist()))
        measure = plain(self.regret.attrs.get("long_name", "Cumulative regret"))
        ax.set(xlabel="Round", ylabel=f"{measure} (mean ± 2 se)", xlim=0)
        if self.regret.mean("run").min() >= 0:
            ax.set(ylim=0)
        return ax

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file, replacing any old one only once the new one is whole.

        Parameters
        ----------
        path : str or path
        """
        labels = self.pulls["arm"].to_index().tolist()
        data = self._data.assign(regret=self.regret, pulls=self.pulls)
        data = data.assign_coords(arm=list(map(str, labels)))
        data.attrs = {"bayesbandits_simulation": FORMAT, "arms": json.dumps(labels, default=str)}
        with replacing(path) as new:
            data.to_netcdf(new, engine="scipy")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote.

        Parameters
        ----------
        path : str or path
        """
        try:
            data = xr.load_dataset(path, engine="scipy", mmap=False)
            version, labels = data.attrs["bayesbandits_simulation"], json.loads(data.attrs["arms"])
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise ValueError(f"{str(path)!r} is not a saved simulation, or is damaged") from error
        if version > FORMAT:
            raise ValueError(
                f"{str(path)!r} has format {version}, from a newer bayesbandits. Upgrade "
                "bayesbandits."
            )
        return cls(data.assign_coords(arm=arm_index([_hashable(label) for label in labels])))


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label
