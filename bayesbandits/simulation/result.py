"""What a simulation found."""

import json
import os
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandits.data.arms import arm_index
from bayesbandits.data.html import card
from bayesbandits.plots.style import axes, legend, line_style, plain
from bayesbandits.storage.atomic import replacing

FORMAT = 1


class SimulationResult:
    """The outcome of `simulate`.

    Attributes
    ----------
    regret : xarray.DataArray
        Cumulative, over `policy`, `run` and `round`. Rounds count from 1. An environment from
        `problems` has its own kind of regret.
    pulls : xarray.DataArray
        At the horizon, over `policy`, `run` and `arm`.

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
        self.regret, self.pulls = data["regret"], data["pulls"]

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

    def plot(self, ax: Any = None) -> Any:
        """Plot each policy's mean regret, in a band of two standard errors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax, rounds, lines = axes(ax), self.regret["round"].to_numpy(), []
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
        data = xr.Dataset({"regret": self.regret, "pulls": self.pulls})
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
            raise ValueError(f"{str(path)!r} has format {version}, from a newer bayesbandits")
        return cls(data.assign_coords(arm=arm_index([_hashable(label) for label in labels])))


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label
