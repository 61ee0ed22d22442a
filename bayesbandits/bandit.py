"""`Bandit`, the main public class. The methods that change it come before those that read it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbandits.analysis.allocation import allocation
from bayesbandits.analysis.allowed import judge_allowed
from bayesbandits.analysis.arm_table import summarise
from bayesbandits.analysis.comparison import compare
from bayesbandits.analysis.diagnosis import Diagnosis
from bayesbandits.analysis.groups import to_datatree
from bayesbandits.analysis.lift import Lift
from bayesbandits.analysis.log_table import log_table
from bayesbandits.analysis.overview import overview
from bayesbandits.analysis.prediction import predict
from bayesbandits.analysis.stopping import Stop
from bayesbandits.choice.constraints import Budget, Constraint, Escalation
from bayesbandits.choice.limits import rules_for
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.forgetting import Discount, Window
from bayesbandits.data.history import History
from bayesbandits.data.html import card
from bayesbandits.data.ids import require_new_id
from bayesbandits.data.reports import require_same_order
from bayesbandits.data.silence import Delay, Expiry
from bayesbandits.data.tables import require_few_contexts
from bayesbandits.data.translation import translate
from bayesbandits.data.types import Label
from bayesbandits.errors import require_count, require_flag, require_size
from bayesbandits.inference.base import BaseEngine
from bayesbandits.loop import changing, deciding, reporting
from bayesbandits.loop.decision import Decision
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection
from bayesbandits.policies.base import Policy
from bayesbandits.policies.structured import require_confident
from bayesbandits.policies.thompson import ThompsonSampling
from bayesbandits.policies.verdict import Verdict
from bayesbandits.progress import watched
from bayesbandits.storage import snapshot
from bayesbandits.storage.settings import Journal


class Bandit:
    """Chooses arms, and keeps the posterior of a reward model current.

    Bad input to any method raises a `ValueError` that names the cause, and changes nothing.
    Threads may share a bandit.

    Parameters
    ----------
    model : RewardModel or EstimatorModel
        The reward model. A PyMC model from a builder such as `bernoulli_model` also serves. A
        policy that needs no model takes a list of arm labels instead. A structured policy, such as
        `Competitive`, also takes a DataFrame of mean rewards, with a row for each type of user and
        a column for each arm.
    policy : Policy, optional
        The default is `ThompsonSampling()`.
    inference : str, settings or Engine, default "auto"
        "auto" takes the fastest engine that is right for the model. Otherwise "conjugate",
        "gaussian", "enumeration", "collapsed", "importance", "smc", "laplace", "kalman", "nuts",
        "advi", "bootstrap", or settings such as `SMC(particles=4000)`, or an `Engine` of your own.
    seed : int, numpy.random.SeedSequence or numpy.random.Generator, optional
        The same seed and the same calls give the same choices.
    expiry : Expiry, optional
        The outcome to assume for a decision that is not reported in time. By default such a
        decision stays pending.
    forgetting : Discount or Window, optional
        Gives older rounds less weight, for rewards that change. By default all rounds count alike.
    propensities : bool, optional
        Whether to record the probability with which each decision's arm was chosen. By default it
        is recorded only if there is a journal.
    floor : float or dict, default 0
        The least probability with which each available arm is chosen. A dict by label sets it for
        only some arms, such as a control.
    journal : str, path or Journal, optional
        A database URL, or a SQLite file. Every decision and outcome is written there before the
        call returns. All bandits that open the same journal, now or later, share one experiment.
    background : bool, default False
        Fit in another thread, so that no `select` or `update` waits for a fit. Decisions may then
        lack the newest outcomes, and depend on timing. Calls that inspect the bandit, such as
        `summary`, still wait for the fit.
    constraints : list of Constraint, Budget and Escalation, optional
        Limits on what `select` may return. If they rule out every arm, `select` raises
        `NoArmError`.
    delay : Delay, optional
        Says that only successes are reported, each some time after its decision.
    ignore_extra : bool, default False
        Ignore any field of a context that is not an input of the model. By default such a field
        raises an error, because it may be a typo.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> for _ in range(100):
    ...     decision = bandit.select()
    ...     bandit.update(decision, decision.arm == "B")
    >>> bandit.summary()["p_best"].idxmax()
    'B'
    """

    def __init__(
        self,
        model: Any,
        policy: Policy | None = None,
        *,
        inference: Any = "auto",
        seed: Any = None,
        expiry: Expiry | None = None,
        forgetting: Discount | Window | None = None,
        propensities: bool | None = None,
        floor: float | Mapping[Label, float] = 0.0,
        journal: str | os.PathLike[str] | Journal | None = None,
        background: bool = False,
        constraints: Sequence[Constraint | Budget | Escalation] = (),
        delay: Delay | None = None,
        ignore_extra: bool = False,
    ) -> None:
        problem, policy = Problem.of(model), _checked(policy) or ThompsonSampling()
        if propensities is None:
            propensities = journal is not None and not problem.model.arms.region
        rules = Rules(expiry, forgetting, propensities, floor, constraints, delay, ignore_extra)
        problem = problem.reading(rules.limited)
        rules = rules_for(rules, problem)
        if journal is None:
            self._loop = Loop(problem, policy, inference, seed, rules, background=background)
            return
        from bayesbandits.storage.journal import JournalLog  # imports SQLAlchemy

        log = JournalLog(journal)
        self._loop = Loop(problem, policy, inference, seed, log.completed(rules), log, background)
        changing.set_model(self._loop, problem)

    def select(
        self,
        context: Mapping[str, Any] | None = None,
        *,
        available: Any = None,
        id: str | int | None = None,
    ) -> Decision:
        """Choose an arm.

        Parameters
        ----------
        context : dict, optional
            What is known before the choice, by input name. It needs one value for each input that
            the reward depends on and that the arms do not set.
        available : list of labels or pandas.DataFrame, optional
            The candidates for this call. A DataFrame is indexed by label, and its columns set
            inputs for this call only. The DataFrame may hold new labels if it has a column for
            every input that the arms set.
        id : str or int, optional
            Your own id for the decision. If an earlier decision has this id, that decision is
            returned and no new one is made.

        Returns
        -------
        Decision

        Notes
        -----
        A pandas frame with a default index has no labels, and neither has a polars frame. Give such
        a frame a column "arm" of labels, or else its row numbers serve as the labels. The frame is
        refused if a row number is already the label of an arm with different inputs. To say that
        the row numbers really are those labels, give the index a name.

        A frame of one row is never refused for that reason. Its row stands for the arm that has the
        same inputs. If no arm has them, the row gets the first free label among -1, -2 and so on.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.linear_model(["A", "B", "C"], n_features=2), seed=0)
        >>> bandit.select({"x": [1.0, 0.5]}, available=["A", "C"]).arm in ("A", "C")
        True
        """
        if id is not None:
            require_new_id(id)
        return deciding.select(self._loop, context, available, id)

    def select_many(
        self, n_or_contexts: Any, *, available: Any = None, together: bool = False
    ) -> list[Decision]:
        """Choose several arms at once, each from its own posterior draw.

        Parameters
        ----------
        n_or_contexts : int, list of dict, dict of columns or pandas.DataFrame
            The number of decisions, or a context for each. One call makes at most 10,000,000.
        available : optional
            As in `select`. The same candidates serve for every decision.
        together : bool, default False
            Make one choice, and give that arm to every decision, as for a cohort.

        Returns
        -------
        list of Decision

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.linear_model(3, n_features=2), seed=0)
        >>> len(bandit.select_many({"x": [[1.0, 0.5], [1.0, -2.0]]}))
        2
        """
        require_flag("together", together)
        require_few_contexts(n_or_contexts)
        return deciding.select_many(self._loop, n_or_contexts, available, together)

    def select_set(
        self,
        oracle: Callable[[Any], Any],
        context: Mapping[str, Any] | None = None,
        *,
        available: Any = None,
    ) -> list[Decision]:
        """Choose a set of arms, such as a slate or a route. Each arm is a decision.

        The candidates are scored once, by one posterior draw or by the policy's upper bounds. The
        oracle then picks the best set for those scores. Report each decision's outcome separately.

        Parameters
        ----------
        oracle : function
            One from `oracles`, or your own. It takes a `pandas.Series` of scores by label, where
            higher is always better, and returns the labels of the best set.
        context, available : optional
            As in `select`.

        Returns
        -------
        list of Decision
            In the oracle's order, with no propensities.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(10), seed=0)
        >>> for decision in bandit.select_set(bb.oracles.top_k(3)):
        ...     bandit.update(decision, 1)
        >>> int(bandit.summary()["pulls"].sum())
        3
        """
        return deciding.select_set(self._loop, oracle, context, available)

    def update(
        self,
        decision_or_id: Decision | str | int,
        outcome: Any,
        *,
        played: Any = None,
        at: Any = None,
    ) -> None:
        """Learn a decision's outcome, in any order and at any later time.

        Reporting the same outcome again does nothing. Reporting a different outcome for the same
        decision is an error, unless the first outcome was only assumed by an `Expiry`. Use
        `correct` to replace a wrong one.

        Parameters
        ----------
        decision_or_id : Decision or str
        outcome : number, array or dict
            The observed value. If the model has several outcomes, a dict gives some or all of them
            by name. A dict may also give inputs that are known only after the decision, as in
            ``{"sold": 3, "visits": 120}``.
        played : label, optional
            The arm that was really played, if it was not the chosen one. The decision then has no
            propensity. For an `Interval` or a `Simplex`, give the value played, or a dict of values
            by input. If `available` set inputs for the chosen arm, put the played arm's values of
            those inputs in `outcome`. If only successes are reported, report every change of arm
            when it happens, with an `outcome` of None, and not only the changes that succeed.
        at : datetime or float, optional
            When the outcome happened. The default is now. The bandit uses it to learn how long
            outcomes take. A number means seconds since 1970, except that under a `Delay` in rounds,
            a whole number means a round.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
        >>> first, second = bandit.select_many(2)
        >>> bandit.update(second, 0)
        >>> bandit.update(first.id, {"reward": 1})
        """
        decision_id = getattr(decision_or_id, "id", decision_or_id)
        reporting.update(self._loop, decision_id, outcome, played, at)

    def update_many(self, decisions_or_ids: Any, outcomes: Any, *, at: Any = None) -> None:
        """Learn many decisions' outcomes in one commit. One bad row rejects them all.

        Parameters
        ----------
        decisions_or_ids : list of Decision or of ids
        outcomes : list, array, DataFrame or dict of columns
            One outcome for each decision, in the same order. Each is as in `update`.
        at : optional
            As in `update`: one time for all the outcomes, or a time for each.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
        >>> bandit.update_many(bandit.select_many(3), [1, 0, 1])
        >>> bandit.history()["reward"].tolist()
        [1, 0, 1]
        """
        given = decisions_or_ids
        if isinstance(given, str | Mapping | set) or not np.iterable(given):
            raise ValueError(f"update_many needs a list of decisions, not {given!r}")
        ids = [each.id if type(each) is Decision else each for each in given]
        require_same_order(given, ids, outcomes)
        require_same_order(given, ids, at)
        reporting.update_many(self._loop, ids, outcomes, at)

    def cancel(self, decision_or_id: Decision | str | int) -> None:
        """Withdraw a decision that was never shown. It will not expire, or hold any of a budget.

        Parameters
        ----------
        decision_or_id : Decision or id

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
        >>> bandit.cancel(bandit.select(id="order-17").id)
        >>> bandit.history()[["id", "status"]].values.tolist()
        [['order-17', 'cancelled']]
        """
        reporting.cancel(self._loop, getattr(decision_or_id, "id", decision_or_id))

    def correct(self, decision_or_id: Decision | str, outcome: Any) -> None:
        """Replace an outcome that was recorded wrongly. The bandit refits from its history.

        Parameters
        ----------
        decision_or_id, outcome
            As in `update`. A dict may also correct inputs that the arm did not set.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.gaussian_model(1), seed=0)
        >>> bandit.update(decision := bandit.select(), 830)
        >>> bandit.correct(decision, 0.83)
        >>> bandit.history()["reward"].tolist()
        [0.83]
        """
        decision_id = getattr(decision_or_id, "id", decision_or_id)
        reporting.correct(self._loop, decision_id, outcome)

    def learn(self, table: Any, *, count: str | None = None) -> None:
        """Learn from past rows. One bad row rejects the whole table.

        Parameters
        ----------
        table : DataFrame or dict of columns
            Columns named after the inputs and outcomes; others are ignored. The inputs need not
            match an arm. A column "arm" of labels may take the place of the inputs that the arms
            set, unless the model has an input named "arm". If there are several outcomes, NaN marks
            one that a row lacks. The table may be another bandit's `history()`, whose counts are
            then used and whose pending rows are left out. If that bandit had an expiry, every
            decision after the first pending one is left out too.
        count : str, optional
            The name of a column that says how many times each row occurred.

        Notes
        -----
        A list in a cell is a vector, a null is missing, and a Decimal or Fraction is a number.
        Lists and arrays pair by position, and pandas Series by index. Series with different indexes
        are refused if an index repeats a label, or if another column has no index.

        A row counts among an arm's pulls if it has that arm's label, or if its inputs equal the
        arm's up to the rounding of float64 or float32. Whole numbers must match exactly. So must an
        input in which two arms differ by less than about one part in a million.

        If a table has both a column for an input and a column "arm", the input's column is used. If
        that input indexes a dimension, the two columns must agree. Without `count`, a column named
        "count" or "frequency" is ignored, with a warning. Two labels are the same if they differ
        only in leading or trailing spaces, or in the kind of space character.

        A table is read as a bandit's history if it has a column "status", and also "propensity" or
        "weight". A history may be read back from a CSV file, but a vector then has only the digits
        that NumPy printed. If this bandit forgets by seconds, the rows of a history keep their
        ages, which come from its column "time". The rows of any other table count as new.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
        >>> bandit.learn({"arm": ["A", "A"], "reward": [1, 0], "n": [7, 3]}, count="n")
        >>> bandit.summary()["pulls"].to_dict()
        {'A': 10, 'B': 0}
        """
        changing.learn(self._loop, table, count)

    def add_arms(
        self,
        arms: Any,
        coords: Mapping[str, Any] | None = None,
        data: Mapping[str, Any] | None = None,
    ) -> None:
        """Add arms to this bandit. Other bandits with the same model are unaffected.

        A new arm starts from what the model's shared parameters say about it.

        Parameters
        ----------
        arms : DataFrame, dict of columns or list of labels
            A table as for `RewardModel`. If the arms set only one input, a list of labels is
            enough. The labels are then values of that input, or new coords of the dimension that it
            indexes. Naming a retired arm brings it back.
        coords : dict, optional
            The new coords of each dimension that grows. Give only the new ones, or the old ones
            followed by the new.
        data : dict, optional
            The new entries of each constant `pm.Data` that grows, in either of the same two forms.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
        >>> bandit.add_arms(["C"])
        >>> list(bandit.summary().index)
        ['A', 'B', 'C']
        """
        changing.change_arms(self._loop, lambda problem: problem.adding(arms, coords, data))

    def retire(self, label: Label) -> None:
        """Stop offering an arm. Its outcomes, late ones included, still count.

        Parameters
        ----------
        label : label

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
        >>> bandit.retire("A")
        >>> bandit.select().arm
        'B'
        """
        changing.change_arms(self._loop, lambda problem: problem.retiring(label))

    def set_model(self, model: Any) -> None:
        """Replace the model, and refit from the history. Pending decisions stay valid.

        Inputs and outcomes are matched by name. If each model has only one outcome, the two are
        matched whatever their names. A past row keeps the inputs that were played. If the new model
        needs an input that the row lacks, the value comes from the new arm with the same label. An
        input that indexes a dimension keeps pointing at the same coord, even if that coord has
        moved. Retired arms stay retired.

        Parameters
        ----------
        model
            As for `Bandit`. Its arms replace the old ones, those from `add_arms` included.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(["A", "B"], bb.UCB(), seed=0)
        >>> bandit.learn({"arm": ["A", "B"], "reward": [1, 0]})
        >>> bandit.set_model(bb.bernoulli_model(["A", "B"]))
        >>> bandit.summary()["mean"].round(2).tolist()
        [0.67, 0.33]
        """
        changing.set_model(self._loop, Problem.of(model).reading(self._loop.rules.limited))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bandit's state as data, replacing any old file only once the new one is whole.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        See `load`.
        """
        snapshot.save(self._loop, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Any,
        *,
        policy: Policy | None = None,
        seed: Any = None,
        refit: bool = False,
        inference: Any = None,
    ) -> Self:
        """Resume a saved bandit, with its pending decisions and its random stream.

        Loading runs no code from the file.

        Parameters
        ----------
        path : str or path
        model
            The model that it was saved with. Arms that were added since come from the file.
        policy : Policy, optional
            Required if the saved policy was a class of your own. Otherwise it is optional, and
            replaces the saved policy.
        seed : optional
            Start a new random stream, as each of several workers that load one file should.
        refit : bool, default False
            Accept a model that differs from the saved one, and refit it to the history as
            `set_model` does.
        inference : optional
            Required if the bandit was saved with an `Engine` of your own. Otherwise it is optional,
            and replaces the saved setting.

        Examples
        --------
        >>> import tempfile
        >>> import bayesbandits as bb
        >>> model = bb.bernoulli_model(["A", "B"])
        >>> bandit = bb.Bandit(model, seed=0)
        >>> decision = bandit.select()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     bandit.save(f"{folder}/ads.bandit")
        ...     resumed = bb.Bandit.load(f"{folder}/ads.bandit", model)
        >>> resumed.update(decision.id, 1)
        """
        problem = Problem.of(model)
        return cls._around(snapshot.load(path, problem, _checked(policy), inference, seed, refit))

    @classmethod
    def _around(cls, loop: Loop) -> Self:
        bandit = cls.__new__(cls)
        bandit._loop = loop
        return bandit

    @property
    def engine(self) -> BaseEngine | None:
        """The inference engine. Only its `name` is public. None if there is no reward model.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bb.Bandit(bb.linear_model(2, n_features=3)).engine.name
        'gaussian'
        """
        if "posterior" in self._loop.updater.agent.engines:
            return self._loop.updater.agent.posterior
        with Inspection(self._loop) as view:
            return view.exact

    def posterior(
        self, draws: int = 4000, context: Mapping[str, Any] | None = None, *, groups: Any = ()
    ) -> xr.DataTree:
        """Sample the posterior for ArviZ, in four independent chains.

        Parameters
        ----------
        draws : int, default 4000
            The total over the chains, rounded up to a multiple of four.
        context : dict, optional
            The context in which to compute `expected_reward`. If the reward depends on a context
            and none is given, `expected_reward` is left out.
        groups : "all" or list of str, optional
            Also build any of "prior", "prior_predictive", "observed_data", "posterior_predictive",
            "constant_data", "log_likelihood", "log_prior" and "sample_stats". "all" leaves out
            those that do not exist.

        Returns
        -------
        xarray.DataTree
            Its `posterior` group holds the model's variables on their natural scale, its
            Deterministics that read no input, and `expected_reward` over `arm`. If an arm input is
            an `Interval` or a `Simplex`, `optimal_<input>` is its best allowed value under each
            draw. If the model already uses one of these names for something else, the added
            variable gets a trailing underscore. The "kalman" engine has no posterior for a neural
            network's weights, and leaves them out.

        Examples
        --------
        >>> import arviz as az
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
        >>> list(az.summary(bandit.posterior(), var_names="p").index)
        ['p[A]', 'p[B]']
        >>> bandit.learn({"arm": ["A", "B"] * 10, "reward": [0, 1, 1, 1] * 5})
        >>> int(az.loo(bandit.posterior(groups="all")).n_data_points)
        20
        """
        require_size("draws", draws)
        with Inspection(changing.with_room_for(self._loop, context)) as view:
            return to_datatree(view, draws, context, groups)

    def summary(
        self, context: Mapping[str, Any] | None = None, *, available: Any = None
    ) -> pd.DataFrame:
        """Tabulate each arm's expected reward.

        Parameters
        ----------
        context, available : optional
            As in `select`.

        Returns
        -------
        pandas.DataFrame
            By arm: `pulls` (outcomes seen); the posterior `mean` and `sd`; `lower` and `upper`,
            a 90% equal-tailed interval; `p_best`, the chance that the arm is best; and
            `expected_loss`, its mean shortfall from the best arm. With no reward model, `mean` is
            the sample mean, and the later columns are NaN. The columns so far ignore constraints.
            Each `Constraint` adds a column `meets_<name>`, the chance that the arm meets it. An
            `Interval` or a `Simplex` is shown at evenly spread points.

        Notes
        -----
        The figures are Monte Carlo estimates. Exact engines use 100,000 draws for a small model,
        and as few as 2,000 for a large one. Approximate engines use 4,000. The "enumeration" engine
        needs no draws, and its figures are exact. With over 1,000 independent conjugate arms, the
        means, sds and intervals are exact, and the other columns come from 8,000 draws. Arms that
        tie for best share `p_best` between them.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
        >>> bandit.learn({"arm": ["A", "B"], "reward": [1, 0]})
        >>> bandit.summary()[["pulls", "mean", "p_best"]].round(2)
             pulls  mean  p_best
        arm
        A        1  0.67    0.83
        B        1  0.33    0.17
        """
        with Inspection(changing.with_room_for(self._loop, context, available)) as view:
            return summarise(view, context, available)

    def predict(
        self,
        name: str | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        at: Any = None,
        draws: int = 1000,
    ) -> xr.DataArray:
        """Sample the posterior of a quantity that has a value for each row.

        Parameters
        ----------
        name : str, optional
            The name of a `pm.Deterministic` or of an outcome. For an outcome, the draws are of its
            mean. The default is the reward.
        context : dict, optional
            As in `select`.
        at : DataFrame or dict of columns, optional
            Rows of inputs at which to predict, in place of the arms. The rows get their labels in
            the same way as a table of arms does. A column "arm" of labels may stand for the arm
            inputs, as in `learn`.
        draws : int, default 1000
            The total over the chains, rounded up to a multiple of four.

        Returns
        -------
        xarray.DataArray
            Over `chain`, `draw` and `arm`, and then the model's dims for a vector quantity.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.linear_model(["A", "B"], n_features=1), seed=0)
        >>> dict(bandit.predict(context={"x": [2.0]}).sizes)
        {'chain': 4, 'draw': 250, 'arm': 2}
        """
        require_size("draws", draws)
        with Inspection(changing.with_room_for(self._loop, context, at)) as view:
            return predict(view, name, context, at, draws)

    def probabilities(self, context: Any = None, *, available: Any = None) -> Any:
        """Return the chance that `select` returns each arm now.

        Parameters
        ----------
        context : dict, or a table of contexts as in `select_many`, optional
        available : optional
            As in `select`.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            For one context, a Series by arm. For a table of contexts, a DataFrame with a row for
            each context and a column for each arm.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B", "C"]), seed=0)
        >>> bandit.probabilities(available=["A", "B"]).round(1).to_dict()
        {'A': 0.5, 'B': 0.5}
        >>> bandit = bb.Bandit(bb.linear_model(3, n_features=1), seed=0)
        >>> bandit.probabilities({"x": [[1.0], [-1.0]]}).shape
        (2, 3)
        """
        contexts = context if isinstance(context, list | tuple) else [context]
        loop = changing.with_room_for(self._loop, *contexts, available)
        with Inspection(loop, posterior=False, agent=True) as view:
            return allocation(view, context, available)

    def verdict(
        self,
        rule: Stop | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        available: Any = None,
    ) -> Verdict:
        """Name the arm that looks best, and tell whether the experiment may stop.

        Under an `Expiry`, a rule that counts outcomes uses only the decisions before the first
        pending one. Under constraints, the verdict names an arm that meets them. It says to stop
        only if that arm also beats the arms that are untried, and those that may yet prove to meet
        the constraints. It also says to stop if the constraints leave no arm.

        Parameters
        ----------
        rule : Stop, optional
            The default is the policy's own rule, which only `LUCB` and `SuccessiveHalving` have.
            If there is no rule at all, the verdict only names the best arm so far.
        context, available : optional
            As in `select`.

        Returns
        -------
        Verdict

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.TopTwoThompson(), seed=0)
        >>> while not (verdict := bandit.verdict(bb.Stop(delta=0.05))).stop:
        ...     bandit.update(decision := bandit.select(), decision.arm == "B")
        >>> verdict.arm
        'B'
        """
        return judge_allowed(
            changing.with_room_for(self._loop, context, available), rule, context, available
        )

    def lift(
        self,
        control: Label,
        context: Any = None,
        *,
        level: float = 0.95,
        bounds: tuple[float, float] | None = None,
    ) -> pd.DataFrame:
        """Tabulate each arm's expected reward minus that of a control arm.

        Parameters
        ----------
        control : label
        context : dict, list of dict, dict of columns or pandas.DataFrame, optional
            One context, or a table of them to average over. The default is to average over the
            contexts in the history.
        level : float, default 0.95
            The coverage of both the posterior interval and the confidence sequence. It holds for
            each arm separately, with no correction for comparing several arms.
        bounds : (float, float), optional
            The lowest and highest reward that one round can give. The confidence sequence needs
            these bounds, unless they follow from the model, as they do for a Bernoulli reward.

        Returns
        -------
        pandas.DataFrame
            By arm: the posterior `mean`, its equal-tailed interval from `lower` to `upper`, and
            `p_better`, the chance that the arm beats the control. `valid_lower` and `valid_upper`
            are a confidence sequence for the mean lift over the decisions so far. That interval
            does not rely on the model, and stays valid however often you check it.
            ``attrs["decisions"]`` is the number of decisions that it used.

        Warns
        -----
        UserWarning
            If the confidence sequence is NaN, or needs a caveat. The warning says why. The sequence
            is NaN unless the bandit has `propensities=True` and a `floor`, and the bounds are
            known.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), propensities=True, floor=0.2, seed=0)
        >>> for _ in range(200):
        ...     bandit.update(decision := bandit.select(), decision.arm == "B")
        >>> bool(bandit.lift("A").loc["B", "valid_lower"] > 0.5)
        True
        """
        with Inspection(changing.with_room_for(self._loop, context)) as view:
            return Lift(view, control, context, level, bounds).table()

    def history(self, *, labels: bool = False) -> pd.DataFrame:
        """Tabulate every round: each decision, and each row given to `learn`.

        Parameters
        ----------
        labels : bool, default False
            For an input that indexes a dimension with text coords, show the coord in place of its
            position. `learn` reads either form.

        Returns
        -------
        pandas.DataFrame
            One row for each round, counted from 1. These columns come before the model's inputs and
            outcomes, and get a trailing underscore if the model uses the same name:

            - `id`, `time` and `arm` describe the decision. A row given to `learn` has a `time` only
              if it came from a history, and this bandit forgets by seconds.
            - `status` is "pending", "observed", "expired", "cancelled" or, for a row given to
              `learn`, "past".
            - `propensity` is the probability with which the arm was chosen. `available` lists the
              candidates, if they were not all the arms.
            - `outcome_time` is when the outcome happened, if that was recorded.
            - `count` is how many times a past row occurred.
            - `weight` is the row's present weight under forgetting.
            - `settled`, under an `Expiry` or a `Delay`, says whether this decision and all earlier
              ones have been reported or have expired.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A"]), seed=0)
        >>> first, second = bandit.select_many(2)
        >>> bandit.update(second, 1)
        >>> bandit.history()[["arm", "status", "reward"]]
              arm    status  reward
        round
        1       A   pending    <NA>
        2       A  observed       1
        >>> bandit.history(labels=True)["arm_index"].tolist()
        ['A', 'A']
        """
        with Inspection(self._loop, posterior=False) as view:
            return log_table(view, labels)

    def as_of(self, round: int) -> Self:
        """Return a separate bandit that knows what this one knew after a round.

        The new bandit lacks the outcomes that were reported after the next round began. It has this
        bandit's present model and arms, and includes any corrections made since that round.

        Parameters
        ----------
        round : int
            As in `history`. 0 gives the prior.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A"]), seed=0)
        >>> bandit.learn({"arm": ["A"] * 10, "reward": [1] * 10})
        >>> bandit.as_of(2).summary()["mean"].round(2).tolist()
        [0.75]
        """
        require_count("round", round, least=0)
        with Inspection(self._loop, posterior=False) as view:
            if round > view.rounds:
                raise ValueError(f"round {round} has not been played; the last is {view.rounds}")
            history, own = view.history.as_of(round), self._loop
        return self._around(
            self._refitted(own.problem, history, own.updater.given_policy, view.agent.inference)
        )

    def _refitted(self, problem: Problem, history: History, policy: Any, inference: Any) -> Loop:
        """Return a new `Loop`, the state behind a bandit, that is fitted to `history`.

        It has this bandit's settings, such as `expiry` and `forgetting`. If `problem`, which holds
        the model, is not the bandit's own, the floor, constraints and propensities are turned off.
        """
        own = self._loop
        same, rules = problem is own.problem, own.rules
        if not same:
            rules = replace(rules, floor=0.0, constraints=(), propensities=False)
        other = Loop(problem, policy, inference, own.updater.agent.inspection_seed, rules)
        changing.restore(other, history, not same)
        return other

    def compare(self, models: Mapping[str, Any], draws: int = 2000) -> pd.DataFrame:
        """Rank other models, and this one, by how well each predicts this history.

        Parameters
        ----------
        models : dict of RewardModel
            The other models, by name. Each is fitted to the history as in `set_model`, with
            `inference="auto"`.
        draws : int, default 2000

        Returns
        -------
        pandas.DataFrame
            The table of `arviz.compare`, best first, with the bandit's own model as "current".

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(2, alpha=1, beta=50), seed=0)
        >>> bandit.learn({"arm": [0, 1] * 20, "reward": [0, 1, 1, 1] * 10})
        >>> list(bandit.compare({"flat": bb.bernoulli_model(2)}).index)
        ['flat', 'current']
        """
        require_size("draws", draws, least=100)
        if not isinstance(models, Mapping) or not models or "current" in models:
            raise ValueError('models must be a dict of other models, by any names but "current"')
        loops = {"current": self._loop}
        with Inspection(self._loop, posterior=False) as view:
            history, own = view.history.as_of(view.rounds), self._loop
        if own.rules.reads_clock:  # every model must see the same rows, however long it takes
            history.stopped = view.rounds, history.now()
            policy, inference = own.updater.given_policy, view.agent.inference
            loops["current"] = self._refitted(own.problem, history, policy, inference)
        for name, model in models.items():
            try:
                problem = Problem.of(model).reading(own.rules.limited).with_members_of(history)
                rows = translate(history, view.model.arms, problem.model)
                loops[name] = self._refitted(problem, rows, ThompsonSampling(), "auto")
            except ValueError as error:
                raise type(error)(f"for {name!r}, {error}") from None
        return compare(loops, draws)

    def diagnose(self, *, nuts: bool = False) -> Diagnosis:
        """Check the engine's health, the model's fit to each arm, drift and the prior.

        Parameters
        ----------
        nuts : bool, default False
            Also refit with NUTS and compare, which takes seconds.

        Returns
        -------
        Diagnosis

        Notes
        -----
        Fit and drift are posterior predictive checks. Each outcome is ranked among 111 replicates
        under each of nine posterior draws. The most extreme group of rows is then compared with the
        most extreme group in each replicate. If there are over 100,000 outcomes, an evenly spaced
        sample of them is checked. Rows are also grouped by their context, using only the first 50
        elements of a vector.

        The drift check tries only four change points for each arm, so the round that it names is
        approximate. It takes rows from `learn` in the order given, and skips those with a count
        above 1.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bandit = bb.Bandit(bb.bernoulli_model(["A"]), seed=0)
        >>> bandit.learn({"arm": ["A"] * 100, "reward": [0] * 50 + [1] * 50})
        >>> bandit.diagnose().checks["status"].to_dict()
        {'engine': 'ok', 'fit': 'ok', 'drift': 'warning', 'prior': 'ok'}
        """
        with Inspection(self._loop) as view:
            view.program("diagnose()")
            from bayesbandits.analysis.checks import diagnose  # imports PyMC

            return watched(lambda: diagnose(view, nuts))

    def confidence_set(self) -> pd.DataFrame:
        """Return the values of θ that a `Competitive` or `UCBS` policy still finds plausible.

        Returns
        -------
        pandas.DataFrame
            A row for each plausible value, and a column for each coordinate of θ. A continuous θ is
            shown on the policy's grid. If the model is a table of means, the index holds the labels
            of that table's rows.

        Examples
        --------
        >>> import pandas as pd
        >>> import bayesbandits as bb
        >>> means = pd.DataFrame({"A": [3, 0], "B": [0, 2]}, index=["young", "old"])
        >>> bandit = bb.Bandit(means, bb.Competitive(bb.UCB()), seed=0)
        >>> bandit.learn({"arm": ["A"] * 5, "reward": [2.9] * 5})
        >>> list(bandit.confidence_set().index)
        ['young']
        """
        with Inspection(self._loop, posterior=False, agent=True) as view:
            policy, situation = require_confident(view.agent.policy), view.situation(None, None)
            return policy._structure.theta[policy._confidence_set(situation)]

    def competitive_arms(self, *, available: Any = None) -> list[Label]:
        """List the arms that are best for some θ in `confidence_set`, or all if that is empty.

        Parameters
        ----------
        available : list of labels, optional

        Examples
        --------
        >>> import pandas as pd
        >>> import bayesbandits as bb
        >>> means = pd.DataFrame({"A": [3, 0], "B": [1, 1], "C": [0, 2]})
        >>> bb.Bandit(means, bb.Competitive(bb.UCB())).competitive_arms()
        ['A', 'C']
        """
        with Inspection(self._loop, posterior=False, agent=True) as view:
            policy = require_confident(view.agent.policy)
            situation = view.situation(None, available)
            return list(compress(situation.labels, policy._competitive(situation)))

    def __repr__(self) -> str:
        title, facts, _ = overview(self._loop)
        return "\n".join([title, *(f"  {name}: {text}" for name, text in facts.items())])

    def _repr_html_(self) -> str:
        return card(*overview(self._loop))


def _checked(policy: Any) -> Policy | None:
    if not isinstance(policy, Policy | None):
        raise ValueError(f"policy must be a policy, such as ThompsonSampling(), not {policy!r}")
    return policy
