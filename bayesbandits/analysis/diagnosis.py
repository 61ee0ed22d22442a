"""What `Bandit.diagnose` returns."""

from collections.abc import Mapping
from textwrap import fill

import pandas as pd

from bayesbandits.data.html import card


class Diagnosis:
    """The results of checking a bandit's inference and model. Print it, or show it in a notebook.

    Attributes
    ----------
    ok : bool
        Whether no check gave a warning.
    checks : pandas.DataFrame
        By check ("engine", "fit", "drift", "prior" and, on request, "nuts"): its `status`, which
        is "ok", "warning" or "skipped", and its `finding`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.gaussian_model(2), seed=0)
    >>> bandit.learn({"arm": [0, 1] * 5, "reward": [50.0, 0.3] * 5})
    >>> bandit.diagnose().checks.loc["prior", "status"]
    'warning'
    """

    def __init__(self, results: Mapping[str, tuple[str, str]], caveat: str = "") -> None:
        index = pd.Index(list(results), name="check")
        self.checks = pd.DataFrame(list(results.values()), index, ["status", "finding"])
        troubled = index[self.checks["status"] == "warning"]
        self.ok = troubled.empty
        unchecked = [n for n in ("engine", "fit") if self.checks.loc[n, "status"] == "skipped"]
        if "nuts" in index and self.checks.loc["nuts", "status"] == "ok":
            unchecked = [name for name in unchecked if name != "engine"]
        caveats = [*(f"the {name} was not checked" for name in unchecked), caveat]
        caveat = " and ".join(filter(None, caveats))
        self._verdict = f"No trouble found{caveat and ', but '}{caveat}."
        if not self.ok:
            self._verdict = f"Trouble with: {', '.join(troubled)}."

    def _facts(self) -> dict[str, str]:
        return {f"{name} ({status})": text for name, status, text in self.checks.itertuples()}

    def __repr__(self) -> str:
        lines = [
            fill(text, 100, initial_indent=f"  {name + ':':<18}", subsequent_indent=" " * 20)
            for name, text in self._facts().items()
        ]
        return "\n".join([self._verdict, *lines])

    def _repr_html_(self) -> str:
        return card(self._verdict, self._facts())
