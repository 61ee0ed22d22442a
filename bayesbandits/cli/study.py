"""A bandit and a log for it, from a model file or from the log alone."""

import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.cli.families import SEGMENT, choose_family, own_model
from bayesbandits.cli.logs.columns import USUAL_NAMES, LogFile
from bayesbandits.cli.logs.counts import names_successes
from bayesbandits.cli.logs.file import check_size, heading
from bayesbandits.cli.logs.tables import read_for_model, read_plain
from bayesbandits.data.cells import cell_error
from bayesbandits.data.model import OUTCOME, Model
from bayesbandits.data.reader import Table
from bayesbandits.data.types import Array
from bayesbandits.errors import listing


@contextmanager
def blaming(*paths: Any) -> Iterator[None]:
    """Put the names of these files before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{', '.join(map(str, paths))}: {error}") from None


@dataclass(frozen=True)
class Study:
    """A new bandit, the log that it is to learn, and the facts that the output lists."""

    bandit: "bb.Bandit"  # it has learned nothing yet
    table: pd.DataFrame  # indexed by the file's row numbers
    facts: dict[str, Any]
    family: str | None = None  # the default model's likelihood, if there is no model file

    @property
    def model(self) -> Model:
        return self.bandit._loop.problem.model

    @cached_property
    def log(self) -> Table:
        return Table(self.table, self.model, "the log")

    @cached_property
    def seen(self) -> Array:
        seen = self.log.seen()
        return seen & ~self.log.unsettled(seen, bool(self.bandit._loop.rules.silence))

    def tally(self, rows: Array) -> int:
        count = self.log.own("count")
        return int(self.table[count][rows].fillna(1).sum() if count else rows.sum())

    def learn(self, rows: Array) -> None:
        if rows.any():
            self.bandit.learn(self.table[rows], count=self.log.own("count"))


def prepare(arguments: Namespace, train: float = 1.0) -> Study:
    """Build the bandit and read the log. `train` is the share of the log that it will learn."""
    options, paths = vars(arguments), arguments.logs
    for path in paths:
        with blaming(path):
            if path.suffix.lower() == ".py":
                raise ValueError("a log must follow the model file")
            check_size(path)
    settings = {"seed": arguments.seed, "floor": arguments.floor}
    facts = {"log": ", ".join(path.name for path in paths)}
    if arguments.model:
        for name in ("trials", "family", "minimize", "wide"):
            if options[name]:
                raise ValueError(f"--{name} applies only with no model file")
        names = run_model_file(arguments.model, "model")
        with blaming(arguments.model):
            bandit = bandit_of(names, **settings)
            if bandit._loop.history.earlier:
                raise ValueError(
                    "the model has lags=, but this command treats a log's rows as independent. In "
                    "Python, pass the periods in order to Bandit.learn."
                )
        extra = [options["reward"]] if options.get("reward") else []
        read = partial(read_for_model, model=bandit._loop.problem.model, extra=extra)
        return Study(bandit, _read_all(arguments, read), facts | {"model": arguments.model.name})
    if options.get("reward"):
        raise ValueError("with no model file, the outcome is the reward. Use --outcome.")
    table = _read_all(arguments, read_plain)
    facts["columns"] = ", ".join(f"{role} = {name}" for role, name in table.attrs.items())
    with blaming(*paths):
        if "propensity" in table and "trials" in table:
            raise ValueError("propensities need a row for each decision, not counts of trials")
        family = choose_family(table, arguments.family)
        rounds = _as_rounds(table, bool(arguments.trials))
        early = np.arange(len(rounds)) < int(train * len(rounds))
        model, facts["model"] = own_model(rounds, family, arguments.minimize, early)
    if not ({"propensity", "status"} & set(rounds) or arguments.report):
        rounds = _merged(rounds, family)  # nothing will ask for their order
    return Study(bb.Bandit(model, **settings), rounds, facts, family)


def run_model_file(path: Path, *required: str) -> dict[str, Any]:
    """Return a model file's globals. As for a script, it can import the modules beside it."""
    if path.suffix.lower() != ".py":
        raise ValueError(f"{path}: a model file must end in .py")
    path.stat()
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(path), run_name="bayesbandits_model")
    except (Exception, SystemExit) as error:  # it is the user's code
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    lacking = [name for name in required if name not in names]
    if lacking:
        raise ValueError(f"{path} must define {listing(lacking)}, outside any function")
    return names


def bandit_of(names: dict[str, Any], model: str = "model", **settings: Any) -> "bb.Bandit":
    inference = names.get("inference", "auto") if model == "model" else "auto"
    settings |= {"inference": inference, "constraints": names.get("constraints", ())}
    return bb.Bandit(names[model], names.get("policy"), **settings)


def _read_all(arguments: Namespace, read: Callable[[LogFile], pd.DataFrame]) -> pd.DataFrame:
    """Read each file by itself, as it may have its own separator, decimal mark and totals."""
    options, paths, tables = vars(arguments), arguments.logs, {}
    named = {role: options[role] for role in USUAL_NAMES if options.get(role) is not None}
    said = {
        n: options[n] for n in ("encoding", "sheet", "no_totals", "no_counts", "wide", "family")
    }
    said["decimal"] = {"point": ".", "comma": ","}.get(arguments.decimal)
    said["propensities"] = arguments.command == "evaluate" or "propensity" in named
    unique = len({path.stem for path in paths}) == len(paths)
    for path in paths:
        # A file's name may serve as its arm's label, but not with propensities. They need the order
        # of the decisions, which is lost if each arm has its own file.
        lends_name = len(paths) > 1 and not said["propensities"]
        arm = (path.stem if unique else str(path)) if lends_name else None
        with blaming(path):
            table = tables[str(path)] = read(LogFile(path, named, arm=arm, **said))
            first = next(iter(tables.values()))
            one, other = (heading(t.attrs.get("outcome", "")) for t in (first, table))
            if one != other or set(first) != set(table):
                one, other = (", ".join(t.attrs.values() or t.columns) for t in (first, table))
                raise ValueError(f"it has {other}, but {paths[0]} has {one}. Make them alike.")
    if len(paths) > 1:
        table = pd.concat(tables)
        table.attrs = first.attrs
    return table


def _as_rounds(table: pd.DataFrame, told: bool) -> pd.DataFrame:
    """Rename the columns for the default model, and split trials into successes and failures.

    Each row with trials becomes rows with an outcome of 1 or 0 and a count. A row may have more
    successes than trials, as conversions can be booked late. That is accepted only if the user
    named the column of trials (`told`), or the outcome's heading names successes. Otherwise such
    values are more likely to be amounts.
    """
    name, trials_name = table.attrs["outcome"], table.attrs.get("trials")
    table = table.rename(columns={"outcome": OUTCOME, "by": SEGMENT})
    keys = [key for key in ("arm", SEGMENT) if key in table]
    for key in keys:
        if table[key].dtype != "category":
            table[key] = pd.Categorical(table[key], table[key].unique())
    if "trials" not in table:
        return table
    repeats, written = table.get("count", 1), table[OUTCOME].rename(name)
    wins, trials = written * repeats, table["trials"] * repeats
    if (wins < 0).any():
        raise cell_error(written, (wins < 0).argmax(), "counts successes, and cannot be negative")
    cells = table.groupby(keys, observed=True).ngroup().to_numpy()
    # Shared credit gives fractions. Rounding each running total loses at most half of one.
    won = np.floor(wins.fillna(0).groupby(cells).cumsum().round(6) + 0.5)
    lost = trials.where(wins.notna(), 0).groupby(cells).cumsum() - won
    sound = (lost.groupby(cells).transform("last") >= 0) & (told or names_successes(name))
    over = (wins > trials) & ~sound
    if over.any():
        problem = f"is more than its {trials_name!r}. If they are not its trials, pass --no-counts."
        raise cell_error(written, over.argmax(), problem)
    # A success may be booked on another day than its trial, and then cancels a failure there.
    lost = lost[::-1].groupby(cells[::-1]).cummin()[::-1].clip(lower=0)
    won, lost = (total - total.groupby(cells).shift(fill_value=0) for total in (won, lost))
    parts = [
        table.drop(columns="trials").assign(**{OUTCOME: value, "count": count})[rows]
        for value, count, rows in [
            (1.0, won, won > 0),
            (0.0, lost, lost > 0),
            (np.nan, trials, wins.isna() | (trials == 0)),
        ]
    ]
    return pd.concat(parts).sort_index(kind="stable")


def _merged(rounds: pd.DataFrame, family: str) -> pd.DataFrame:
    """Merge the rows that have the same arm, segment and outcome into one row with a count.

    For the normal family, all the outcomes of an arm in a segment merge into their mean, which is
    sufficient when the noise is known.
    """
    keys = [rounds[key] for key in ("arm", SEGMENT) if key in rounds]
    outcomes, counts = rounds[OUTCOME], rounds.get("count", pd.Series(1.0, rounds.index)).fillna(1)
    keys.append((outcomes.isna() if family == "normal" else outcomes).rename("kind"))
    table = pd.DataFrame({OUTCOME: outcomes * counts, "count": counts})
    sums = table.groupby(keys, observed=True, dropna=False).sum(min_count=1).reset_index()
    return sums.assign(**{OUTCOME: sums[OUTCOME] / sums["count"]}).drop(columns="kind")
