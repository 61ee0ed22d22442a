"""A confidence sequence for the lift, from the decisions and their propensities alone.

The lift is an arm's mean reward minus a control arm's. A propensity is the probability with which a
decision's arm was chosen. Each decision gives a doubly robust score (Waudby-Smith et al. 2024): the
difference between the two arms' means so far, corrected by the played arm's residual divided by its
propensity. The score's expectation is that round's lift under any policy, provided that both arms
could have been chosen. The floor, which is the least probability of choosing an arm, keeps the
score bounded.

A decision may be cancelled for a reason that depends on its arm. So each end of the sequence gives
a cancelled decision the reward that is worst for that end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesbandits.analysis.confidence_sequence import ever_rises, least_sums
from bayesbandits.analysis.evaluation.log import NO_BOUNDS, natural_bounds
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import Unsuitable, listing, warn

_FALSE_ALARM = 1e-3


@dataclass(frozen=True)
class Band:
    """The confidence sequence for one arm's lift, evaluated at some rounds."""

    lower: Array
    upper: Array
    decisions: Array  # how many each interval rests on


@dataclass(frozen=True)
class Trial:
    """The decisions that were made at random with a known chance, in order."""

    positions: dict[Label, int]
    rounds: Array
    arm: Array
    propensity: Array
    rewards: Array  # NaN while pending
    cancelled: Array  # these have the middle of the bounds as their reward
    floors: Array  # by arm
    bounds: tuple[float, float]
    offers: Sequence[tuple[Label, ...]]  # the sets of candidates, where they were not all the arms
    offer: Array  # each decision's index into `offers`, or -1 if all the arms were candidates

    def offering(self, *labels: Label, before: int) -> "Trial":
        """Return a trial of the decisions before position `before` that offered all `labels`."""
        kept = np.array([*(set(offer) >= set(labels) for offer in self.offers), True])[self.offer]
        kept[before:] = False
        parts = ("rounds", "arm", "propensity", "rewards", "cancelled", "offer")
        return replace(self, **{name: getattr(self, name)[kept] for name in parts})

    def scores(self, label: Label, control: Label) -> tuple[Array, Array, Array]:
        """Return the usable decisions' rounds, and the two terms of their doubly robust scores.

        The terms are the predicted lift, and the residual divided by the propensity. Raise
        `Unsuitable` if either arm may have had no chance of being chosen.
        """
        plays = [self.arm == self.positions[name] for name in (label, control)]
        used = self._usable(plays[0], plays[1])
        for name, played in zip((label, control), plays, strict=True):
            floor = self.floors[self.positions[name]]
            if not floor:
                raise Unsuitable(f"arm {name!r} has no floor, so its chance may have been 0")
            # An arm's weights average 1 where it had a chance, and are 0 where it had none.
            shortfalls = 1 - played[used] / self.propensity[used]
            if ever_rises(shortfalls, 1 / floor, _FALSE_ALARM):
                raise Unsuitable(
                    f"arm {name!r} had no chance in some rounds, as when available= leaves it out "
                    "or it is retired for a time"
                )
        (means, errors), (base, base_errors) = (self._errors(played, used) for played in plays)
        return self.rounds[used], means - base, errors - base_errors

    def band(self, label: Label, control: Label, level: float, marks: Array) -> Band:
        """Bound the mean lift over the decisions up to each of the rounds `marks`."""
        rounds, predictions, steps = self.scores(label, control)
        ends, span = rounds.searchsorted(marks, "right"), self.bounds[1] - self.bounds[0]
        predicted = np.append(0, predictions).cumsum()[ends]
        floor = min(self.floors[self.positions[name]] for name in (label, control))
        used = self.rounds.searchsorted(rounds)
        compared = np.isin(self.arm[used], [self.positions[label], self.positions[control]])
        unknown = np.where(compared & self.cancelled[used], span / 2, 0) / self.propensity[used]
        sides = []
        for side in (1, -1):
            sums = least_sums(side * steps - unknown, (span or 1) / floor, (1 - level) / 2, ends)
            mean = np.clip((predicted + side * sums) / np.maximum(ends, 1), -span, span)
            sides.append(np.where(ends > 0, mean, -side * span))
        return Band(sides[0], sides[1], ends)

    def shows_absence(self) -> bool:
        """Return whether the propensities show that an arm was unavailable without being logged so.

        That is the case if a propensity and the other arms' floors add up to more than 1.
        """
        reserved = np.zeros(len(self.arm))
        for position in np.unique(self.arm[self.arm >= 0]):
            played = self.arm == position
            first, last = np.flatnonzero(played)[[0, -1]]  # it may have been added or retired
            reserved[first:last] += self.floors[position] * ~played[first:last]
        return bool(((self.propensity + reserved > 1 + 1e-6) & (self.offer < 0)).any())

    def _usable(self, first: Array, second: Array) -> slice:
        """Return the slice of decisions that can compare two arms, given masks of each arm's plays.

        It begins once both arms have been played, as either may have been added late. It ends at
        the first decision for either arm that still awaits its outcome, since the outcomes that
        come soonest are not typical. A confidence sequence is valid at every length, so it may end
        there.
        """
        if not (first.any() and second.any()):
            return slice(0)
        waiting = np.append((first | second) & np.isnan(self.rewards), True)
        return slice(max(first.argmax(), second.argmax()) + 1, int(waiting.argmax()))

    def _errors(self, played: Array, used: slice) -> tuple[Array, Array]:
        """Return an arm's mean reward before each decision, and its residual over the propensity.

        The residual is 0 for the decisions that played another arm.
        """
        weights = played / self.propensity
        rewards = np.nan_to_num(self.rewards)
        totals, sizes = (np.append(0, x).cumsum()[used] for x in (weights * rewards, weights))
        means = np.clip(totals / sizes, *self.bounds)
        return means, weights[used] * (rewards[used] - means)


def read_trial(
    rows: Rows,
    chosen: Array,
    model: Model,
    floors: Array,
    bounds: tuple[float, float] | None,
    offers: Sequence[tuple[Label, ...]],
) -> Trial:
    """Build a `Trial` from the rows in the boolean mask `chosen`.

    Raise `Unsuitable`, with the reason, if those rows cannot support a confidence sequence.
    """
    logged = chosen & (rows.propensity > 0)
    if not logged.any():
        raise Unsuitable(
            "no decision has a logged propensity. It needs decisions from select(), by a Bandit "
            "with propensities=True and a floor=, such as 0.05. Rows given to learn() do not count"
        )
    lost = (chosen & np.isfinite(rows.time) & ~logged)[logged.argmax() :]
    if lost.any():
        raise Unsuitable(
            f"the decision of round {logged.argmax() + lost.argmax() + 1} has no propensity, as "
            "when another arm was played than was chosen. Leaving it out could bias the rest"
        )
    if not floors.any():
        raise Unsuitable(
            "an arm's chance may have been 0. Give the Bandit a floor=, such as 0.05, from its "
            "first decision on"
        )
    arm, chances = rows.positions(model.arms.positions), rows.propensity
    low = logged & (chances < np.append(floors, 0)[arm] * (1 - 1e-9))
    if low.any():
        raise Unsuitable(
            f"a decision had a chance of {chances[low].min():.3g}, which is below the floor. The "
            "floor must have held from the first decision on"
        )
    # Under a floor, only a lone candidate has a chance of 1. Such a round compares nothing.
    kept = np.flatnonzero(logged & (chances < 1 - floors[floors > 0].min() / 2))
    # If each arm is drawn afresh, the indicator that it repeats the previous arm, divided by its
    # propensity, has a mean of at most 1.
    if ever_rises((np.diff(arm[kept]) == 0) / chances[kept[1:]] - 1, 1, _FALSE_ALARM):
        raise Unsuitable(
            "arms repeat more often than their propensities allow, as when a cohort shares one "
            "choice or a log is sorted. Each decision must be made on its own, and kept in order"
        )
    cancelled = rows.count == 0
    done = kept[(rows.complete(model.schema) & ~cancelled)[kept]]
    rewards = np.full(len(rows), np.nan)
    model.observed_reward()
    if done.size:
        seen = model.observed_rewards(rows, done)
        if seen.ndim > 1:
            raise Unsuitable("the outcome is not a single number")
        rewards[done] = seen
    if bounds is not None:
        outside = (rewards < bounds[0]) | (rewards > bounds[1])
        if outside.any():
            row = outside.argmax()
            raise ValueError(f"the reward of round {row + 1} is {rewards[row]:g}, out of bounds")
    elif not done.size:
        bounds = -np.inf, np.inf  # there is nothing to bound yet
    else:
        bounds = natural_bounds({name: c[done] for name, c in rows.columns.items()}, model)
    if bounds is None:
        raise Unsuitable(NO_BOUNDS)
    if done.size:
        rewards[cancelled] = np.mean(bounds)
    trial = Trial(
        model.arms.positions,
        rows.rounds[kept],
        arm[kept],
        chances[kept],
        rewards[kept],
        cancelled[kept],
        floors,
        bounds,
        offers,
        np.full(len(kept), -1) if rows.offer is None else rows.offer[kept],
    )
    if trial.shows_absence():
        raise Unsuitable(
            "some rounds lacked an arm, as under available=, and the log does not say which. A "
            "log from elsewhere can list each round's arms in a column 'available'"
        )
    return trial


def valid_bands(
    trial: Trial, labels: list[Label], control: Label, retired: bool, level: float, marks: Array
) -> dict[Label, Band]:
    """Return each arm's confidence sequence at the rounds `marks`, and warn if an arm has none."""
    stop = len(trial.arm)
    if retired:  # the history does not say when, so its last decision marks the end
        stop = int(np.flatnonzero(trial.arm == trial.positions[control]).max(initial=-1)) + 1
    bands: dict[Label, Band] = {}
    lacking: dict[str, list[Label]] = {}
    for label in labels:
        try:
            bands[label] = trial.offering(label, control, before=stop).band(
                label, control, level, marks
            )
        except Unsuitable as reason:
            lacking.setdefault(str(reason), []).append(label)
    for why, names in lacking.items():
        warn(f"there is no confidence sequence for {listing(names)}, because {why}.", UserWarning)
    return bands
