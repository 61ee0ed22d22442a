"""A bandit and a log for it, from a model file or from the log alone."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.cli import model_file
from bayesbandits.cli.logs.cells import cell_error
from bayesbandits.cli.logs.columns import USUAL_NAMES, LogFile, names_successes
from bayesbandits.cli.logs.file import check_size
from bayesbandits.cli.logs.tables import read_for_model, read_plain
from bayesbandits.data.history_table import unsettled
from bayesbandits.data.model import OUTCOME, Model
from bayesbandits.data.rows import present
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array
from bayesbandits.errors import listing


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


@dataclass(frozen=True)
class Study:
    bandit: "bb.Bandit"  # it has learned nothing yet
    table: pd.DataFrame  # indexed by the file's row numbers
    facts: dict[str, Any]

    @property
    def model(self) -> Model:
        return self.bandit._loop.problem.model

    @property
    def count(self) -> str | None:
        name = free_name("count", self.model.schema.fields)
        return name if name in self.table else None

    @property
    def statuses(self) -> list[str]:
        name = free_name("status", self.model.schema.fields)
        return self.table[name].tolist() if name in self.table else [""] * len(self.table)

    @property
    def decided(self) -> Array:
        return ~np.isin(self.statuses, ["past", "cancelled"])

    def outcomes(self) -> list[Array]:
        fields, rows = self.model.schema.outcomes, self.table.index
        return [field.many_with_gaps(self.table[name], rows) for name, field in fields.items()]

    def seen(self) -> Array:
        seen = np.any(list(map(present, self.outcomes())), 0)
        statuses = np.where(self.decided & ~seen, "pending", self.statuses)
        expires, columns = bool(self.bandit._loop.rules.silence), dict(self.table.items())
        return seen & ~unsettled(statuses, columns, self.model.schema, expires)

    def tally(self, rows: Array) -> int:
        return int(self.table[self.count][rows].fillna(1).sum() if self.count else rows.sum())

    def learn(self, rows: Array) -> None:
        if rows.any():
            self.bandit.learn(self.table[rows], count=self.count)


def prepare(arguments: Namespace) -> Study:
    options, path = vars(arguments), arguments.log
    named = {role: options[role] for role in USUAL_NAMES if options.get(role) is not None}
    evaluating = arguments.command == "evaluate" or "propensity" in named
    mark = {"point": ".", "comma": ","}.get(arguments.decimal)
    file = LogFile(
        path, named, arguments.encoding, mark, arguments.sheet, evaluating, arguments.no_totals
    )
    settings = {"seed": arguments.seed, "floor": arguments.floor}
    with blaming(path):
        if path.suffix.lower() == ".py":
            raise ValueError("a log must follow the model file")
        check_size(path)
        if arguments.model is None:
            if options.get("reward"):
                raise ValueError("with no model file, the outcome is the reward. Use --outcome.")
            table = read_plain(file)
            if evaluating and "trials" in table:
                raise ValueError("propensities need a row for each decision, not counts of trials")
            unread = table.attrs.pop("unread", [])
            model, words = _conjugate(table, arguments.family, arguments.minimize)
            _check_unread(table, unread, arguments.family)
    if arguments.model is None:
        columns = ", ".join(f"{role} = {name}" for role, name in table.attrs.items())
        facts = {"log": path.name, "columns": columns, "model": words}
        return Study(bb.Bandit(model, **settings), _as_rounds(table), facts)
    if flags := [f"--{name}" for name in ("trials", "family", "minimize") if options[name]]:
        raise ValueError(f"{flags[0]} applies only with no model file")
    names = model_file.load(arguments.model, "model")
    with blaming(arguments.model):
        bandit = model_file.bandit(names, **settings)
        if bandit._loop.history.earlier:
            raise ValueError(
                "the model has lags=, but this command takes a log's rows to stand alone. In "
                "Python, pass the periods in order to Bandit.learn."
            )
    with blaming(path):
        extra = [options["reward"]] if options.get("reward") else []
        table = read_for_model(file, bandit._loop.problem.model, extra)
    return Study(bandit, table, {"log": path.name, "model": arguments.model.name})


def _check_unread(table: pd.DataFrame, unread: list[str], family: str | None) -> None:
    """Counts from unequal numbers of trials must not be compared as if they were measurements."""
    name, binary = table.attrs["outcome"], table["outcome"].dropna().isin((0, 1)).all()
    doubt = f"{listing(unread)} may be the trials" if unread else f"{name!r} may count successes"
    remedy = "If so, name the trials' column with --trials."
    if (
        family is None
        and not binary
        and "trials" not in table
        and (unread or names_successes(name))
    ):
        raise ValueError(f"{doubt}. {remedy} If each row is one trial, pass --family normal.")
    if unread:
        warn(f"each row counts as one trial, but {doubt}. {remedy}", stacklevel=1)


def _family(table: pd.DataFrame, family: str | None) -> str:
    outcomes = table["outcome"].dropna().rename(table.attrs["outcome"])
    if "trials" in table:
        if family not in (None, "bernoulli"):
            raise ValueError(
                f"--family {family} takes a row for each outcome, not counts of trials"
            )
        if not family and (odd := outcomes % 1 != 0).any() and not names_successes(outcomes.name):
            raise cell_error(
                outcomes,
                odd.argmax(),
                "is not a whole number. If it counts successes, pass --family bernoulli. A rate, "
                "a mean or a total says nothing of the noise, so give a row for each outcome.",
            )
        return "bernoulli"
    binary, counts = outcomes.isin((0, 1)), (outcomes >= 0) & (outcomes % 1 == 0)
    # A stray 2 or 0.5 among clicks is likelier a slip than a sign of another family.
    if family is None and not counts.all() and outcomes.eq(1).mean() <= (~binary).mean():
        family = "normal"
    if family in (None, "bernoulli") and not binary.all():
        raise cell_error(
            outcomes,
            binary.argmin(),
            "is not 0 or 1. For counts of successes, name the trials' column with --trials. "
            "For events or measurements, pass --family poisson or --family normal.",
        )
    if family == "poisson" and not counts.all():
        raise cell_error(outcomes, counts.argmin(), "must be a whole number from 0")
    return family or "bernoulli"


def _conjugate(table: pd.DataFrame, family: str | None, minimize: bool) -> tuple[Any, str]:
    """Build independent arms, with priors that are weak on the scale of the outcomes."""
    family, labels = _family(table, family), table["arm"].unique()
    seen = table.dropna(subset="outcome")
    folded = pd.Series([label.casefold() for label in labels])
    if alike := labels[folded.duplicated(keep=False)].tolist():
        warn(
            f"the labels {listing(alike)} differ only in case, and count as separate arms",
            stacklevel=1,
        )
    weights = seen.get("count", pd.Series(1.0, seen.index))
    mean = weights @ seen["outcome"] / max(weights.sum(), 1)
    if family == "bernoulli":
        model, words = bb.bernoulli_model(labels), "a success rate for each arm"
    elif family == "poisson":
        model = bb.poisson_model(labels, beta=1 / (mean or 1))
        words = "a Poisson rate for each arm"
    else:
        if not (seen.groupby("arm")["outcome"].nunique() > 1).any():
            raise ValueError(
                "no arm has two different outcomes, so there is no noise to judge by. Give one row "
                "for each outcome, and not a mean or a total for each arm. For counts of "
                "successes, name the trials' column with --trials."
            )
        spread = weights @ (seen["outcome"] - mean) ** 2 / max(weights.sum(), 1)
        if not 0 < spread < np.inf:
            raise ValueError("a Normal model needs outcomes that differ, by a finite amount")
        model = _normal_model(labels, mean, spread)
        words = "a Normal mean for each arm, equal noise"
    arms = pd.DataFrame({"arm_index": range(len(labels))}, pd.Index(labels, name="arm"))
    goal = "lowest" if minimize else "highest"
    return bb.RewardModel(model, arms, minimize=minimize), f"{words}; the {goal} is best"


def _normal_model(labels: Any, mean: float, spread: float) -> Any:
    import pymc as pm

    with pm.Model(coords={"arm": list(labels)}) as model:
        noise = pm.math.sqrt(pm.InverseGamma("variance", 1.5, np.float64(spread / 2)))
        mu = pm.Normal("mu", np.float64(mean), 5 * noise, dims="arm")
        pm.Normal(OUTCOME, mu[pm.Data("arm_index", np.array([0]))], noise, observed=[0.0])
    return model


def _as_rounds(table: pd.DataFrame) -> pd.DataFrame:
    """Split each row of counts into its successes and its failures."""
    if "trials" not in table:
        return table.rename(columns={"outcome": OUTCOME})
    repeats, rest = table.get("count", 1), table.drop(columns=["outcome", "trials"])
    wins, trials = table["outcome"] * repeats, table["trials"] * repeats
    # Shared credit gives fractions. Rounding each arm's running total loses at most half of one.
    running = np.floor(wins.fillna(0).groupby(table["arm"]).cumsum().round(6) + 0.5)
    wins = (running - running.groupby(table["arm"]).shift(fill_value=0)).where(wins.notna())
    parts = [
        rest.assign(**{OUTCOME: value, "count": count})[rows]
        for value, count, rows in [
            (1.0, wins, wins > 0),
            (0.0, trials - wins, trials > wins),
            (np.nan, trials, wins.isna()),
        ]
    ]
    return pd.concat(parts).sort_index(kind="stable")
