"""Each arm's reward minus a control's, by the posterior and by a confidence sequence.

That difference is the arm's lift. A confidence sequence is a series of intervals, one for each
round, that all hold together with the stated probability.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.columns import crossed, typed
from bayesbandits.analysis.evaluation.log import checked_bounds, distinct_contexts
from bayesbandits.analysis.valid_lift import Band, Trial, read_trial, valid_bands
from bayesbandits.choice.offer import Offer
from bayesbandits.data.arms import Arms, arm_index
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import is_many, read_contexts
from bayesbandits.data.types import Array, Columns, Label
from bayesbandits.errors import Unsuitable, listing, require_chance, warn
from bayesbandits.inference.base import warn_of_doubt
from bayesbandits.inference.rewards import held_draws, sample
from bayesbandits.loop.view import View

_POSTERIOR = ["mean", "lower", "upper", "p_better"]
_ROWS_AT_ONCE, _DRAWS = 2048, 2000


class Lift:
    """Computes each arm's lift over a control.

    Use it only inside the `with Inspection(...)` block that gave its `view` of the bandit.
    """

    def __init__(
        self,
        view: View,
        control: Any,
        context: Any,
        level: float,
        bounds: Any,
        log: tuple[Rows, Sequence[tuple[Label, ...]]] | None = None,
    ) -> None:
        """Check the arguments, which are those of `Bandit.lift`.

        If `log` is given, the confidence sequence uses it in place of the bandit's history. It
        holds rows of decisions, and the sets of arms that were available to them.
        """
        require_chance("level", level)
        bounds = None if bounds is None else checked_bounds(bounds, np.empty(0), ())
        arms = view.model.arms
        if arms.region:
            raise ValueError("lift compares listed arms. For a region, use predict(at=...).")
        self.control = arms.labels[arms.position(arms.lookup.own([control])[0], "control")]
        self.retired = self.control not in view.arms.positions
        self.labels = [label for label in view.arms.labels if label != self.control]
        self._view, self._level, self._bounds, self._log = view, level, bounds, log
        self._reads = [name for name in view.model.schema.reward_reads if name not in arms.columns]
        self._given = None if context is None else self._checked(context)

    def table(self) -> pd.DataFrame:
        posterior, bands = self.posterior(), self.bands(np.array([np.inf]))
        table = posterior.assign(valid_lower=np.nan, valid_upper=np.nan)
        for name, side in {"valid_lower": "lower", "valid_upper": "upper"}.items():
            ends = {label: getattr(band, side).item() for label, band in bands.items()}
            ends |= {self.control: 0.0} if bands else {}
            table[name] = [ends.get(label, np.nan) for label in table.index]
        table.attrs["decisions"] = {label: band.decisions.item() for label, band in bands.items()}
        return table

    def _checked(self, context: Any) -> Columns:
        """Return the inputs that the reward reads, from one context or a table of them."""
        view = self._view
        if not is_many(context, view.model.schema.inputs):
            context = [context]
        rows = [row for _, row in read_contexts(context)]
        if not rows:
            raise ValueError("the table of contexts has no rows")
        offer = Offer(view.agent.previewing(*rows), view.loop.problem)
        checked = [situation.context for situation in offer.situations(rows, view.arms)]
        return {name: np.array([row[name] for row in checked]) for name in self._reads}

    # By the posterior

    def posterior(self, earlier: View | None = None) -> pd.DataFrame:
        """Tabulate each arm's posterior lift: its mean, interval and chance of beating the control.

        If an `earlier` view of the bandit is given, use its posterior, with the same contexts.
        """
        view, every = earlier or self._view, self._view.model.arms
        shown = {*self.labels, self.control}
        arms = every.take(np.flatnonzero([label in shown for label in every.labels]))
        if view.exact is None:
            return pd.DataFrame(np.nan, arm_index(arms.labels), _POSTERIOR)
        warn_of_doubt(view.engine)
        rewards, weights = _mean_rewards(view, arms, *self._contexts)
        undefined = np.isnan(rewards).any(0)
        if undefined.any():
            raise ValueError(
                f"the reward of arm {arms.labels[int(undefined.argmax())]!r} is NaN for "
                "a possible value of the parameters"
            )
        lifts = rewards - rewards[:, [arms.positions[self.control]]]
        weights = weights / weights.sum()
        tails = [(1 - self._level) / 2, (1 + self._level) / 2]
        ends = np.quantile(lifts, tails, 0, weights=weights, method="inverted_cdf")
        columns = weights @ lifts, *ends, (weights @ (view.agent.sign * lifts > 0)).clip(0, 1)
        return pd.DataFrame(np.transpose(columns), arm_index(arms.labels), _POSTERIOR)

    @cached_property
    def _contexts(self) -> tuple[Columns, Array]:
        """Return the distinct contexts to average over, and their shares."""
        if not self._reads:
            return {}, np.ones(1)
        if self._given is not None:
            columns, weights = self._given, np.ones(len(self._given[self._reads[0]]))
        else:
            rows, weights = self._view.remembered()
            weights = weights * rows.count * np.all([rows.has(name) for name in self._reads], 0)
            kept = weights > 0
            if not kept.any():
                raise ValueError(
                    f"the reward depends on {listing(self._reads)}, and no context has been seen "
                    "yet. Pass context=, with one context or a table of them."
                )
            columns = typed(rows, kept, self._reads, self._view.model.schema)
            weights = weights[kept]
        codes, distinct = distinct_contexts(columns, len(weights))
        return distinct, np.bincount(codes, weights) / weights.sum()

    # By the confidence sequence

    def bands(self, marks: Array) -> dict[Label, Band]:
        """Return each arm's confidence sequence at the rounds `marks`. Warn if an arm has none."""
        view = self._view
        try:
            trial = self.trial()
        except Unsuitable as reason:
            warn(f"there is no confidence sequence, because {reason}.", UserWarning)
            return {}
        bands = valid_bands(trial, self.labels, self.control, self.retired, self._level, marks)
        if view.rules.forgetting:
            warn(
                "the confidence sequence is for the mean lift over all the decisions, forgotten "
                "ones included. If the world has changed, that is not today's lift.",
                UserWarning,
            )
        compared = [trial.positions[label] for label in (*bands, self.control)]
        pending = np.isnan(trial.rewards) & np.isin(trial.arm, compared)
        if view.rules.expiry is None and pending.any() and bands:
            first = int(pending.argmax())
            after = np.isfinite(trial.rewards[first:]).sum()
            if after > first:
                warn(
                    "a confidence sequence ends at the first pending decision of its two arms. "
                    f"That of round {trial.rounds[first]} holds back up to {after:,} later "
                    "outcomes. If an outcome may never come, give the Bandit an expiry=.",
                    UserWarning,
                )
        return bands

    def trial(self) -> Trial:
        view = self._view
        if view.rules.constraints:
            raise Unsuitable("constraints may have left an arm no chance, whatever the floor")
        if view.rules.delay:
            raise Unsuitable("it needs every decision to be settled, and under a Delay none is")
        rows, offers = self._log or (view.settled_rows(), view.history.offers)
        chosen = np.ones(len(rows), bool)
        if self._given:
            # A context is known before the choice, so picking rounds by it does no harm.
            for name, values in self._given.items():
                chosen &= (rows.columns[name] == values[0]).all(tuple(range(1, values.ndim)))
            if not chosen.any() or any((v != v[0]).any() for v in self._given.values()):
                raise Unsuitable(
                    "the decisions speak only of the contexts that they were made in. Leave out "
                    "context=, or give one context that they have met"
                )
        floor, labels = view.rules.floor, view.model.arms.labels
        floors = [floor.get(a, 0) if isinstance(floor, dict) else floor for a in labels]
        return read_trial(rows, chosen, view.model, np.array(floors, float), self._bounds, offers)


def _mean_rewards(view: View, arms: Arms, contexts: Columns, shares: Array) -> tuple[Array, Array]:
    """Return draws of each arm's reward averaged over the contexts, and the draws' weights.

    The draws have shape (draws, arms). `shares` weights the contexts, which all use the same draws.
    """
    engine, step = view.engine, max(1, _ROWS_AT_ONCE // len(arms))
    if len(shares) <= step:  # rows that fit in one piece can have many more draws
        rows = crossed(arms, contexts, len(shares)), len(shares) * len(arms)
        rewards, weights = sample(engine, *rows, view.rng())
        return shares @ rewards.reshape(-1, len(shares), len(arms)), weights
    draws, total = held_draws(engine, _DRAWS, view.rng()), np.zeros(1)
    for start in range(0, len(shares), step):
        part = shares[start : start + step]
        some = {name: column[start : start + step] for name, column in contexts.items()}
        rewards = draws.values(crossed(arms, some, len(part)), len(part) * len(arms))
        total = total + part @ rewards.reshape(-1, len(part), len(arms))
    return total, draws.weights
