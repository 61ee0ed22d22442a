"""The base classes of policies, and the functions that they share.

A candidate is an arm on offer in one request. A score is a reward, negated if the goal is to
minimise. A propensity is the probability with which a decision's arm was chosen.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from copy import deepcopy
from math import log2, nan
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.state import require_plain
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.weights import pick
from bayesbandits.policies.situation import Agent, Rehearsal, Situation
from bayesbandits.policies.verdict import Verdict

NEEDS = ("statistics", "posterior", "counts", "fit")
_TRIES = 2000
# A logged propensity rests on one batch of draws, and `probabilities` averages many batches.
_LOGGING_DRAWS, _PROBABILITY_BATCHES = 200, 50
# The number of posterior draws from which a logged propensity is estimated.
PROPENSITY_DRAWS = 1000


class Origin(NamedTuple):
    """An outcome's row in the history, and the propensity that was logged for its decision."""

    row: int = -1
    propensity: float = nan


UNLOGGED = Origin()


class Policy(ABC):
    """A rule for choosing arms. Subclass it, and write `choose`.

    Each bandit works on its own copy.

    Attributes
    ----------
    needs : collection of str
        What the bandit must keep current for the `Situation`:

        - "statistics" (the default): `pulls`, `pending`, `means` and `round`, and `observe`.
        - "counts": `pulls`, `pending` and `round`, for a reward that no outcome shows.
        - "posterior": `draw`, `draw_scores` and the other methods that read the posterior.
        - "fit": `fitted_scores`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> class LeastTried(bb.Policy):
    ...     def choose(self, situation, rng):
    ...         return situation.best(-(situation.pulls + situation.pending), rng)
    >>> bandit = bb.Bandit(["A", "B"], LeastTried(), seed=0)
    >>> sorted(decision.arm for decision in bandit.select_many(4))
    ['A', 'A', 'B', 'B']
    """

    needs: Collection[str] = ("statistics",)
    # Whether the policy aims for the arm with the highest mean reward.
    _seeks_highest_mean = True
    # Whether the policy reads `Agent.pending_rows`, which the bandit must then keep.
    _reads_pending_rows = False
    # The attributes that `_bind` derives from the model, and any caches. They are not saved. A
    # subclass lists only its own. Every other attribute is saved, and so must be plain data, a
    # function or a policy.
    _from_model: tuple[str, ...] = ()

    @abstractmethod
    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        """Return the position of one of `situation.labels`, using no randomness but `rng`."""

    def observe(self, arm: Label, score: float, row: dict[str, Any], count: float) -> None:  # noqa: B027
        """Learn a score that occurred `count` times. `arm` is None for a past row with no arm."""

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        """Return each candidate's probability of being chosen.

        The default calls `choose` 2,000 times, on copies of the policy.
        """
        rehearsal = Rehearsal(situation, rng)
        choices = [deepcopy(self).choose(rehearsal, rng) for _ in range(_TRIES)]
        return np.bincount(choices, minlength=len(situation)) / _TRIES

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        """Return a choice and every candidate's probability, which is above 0 for the choice."""
        chances = self.probabilities(situation, rng)
        position = self.choose(situation, rng)
        if not chances[position] > 0:
            chances = (chances * _TRIES + (np.arange(len(chances)) == position)) / (_TRIES + 1)
        return position, chances

    def _choose_many(self, agent: Agent, contexts: Columns, n: int) -> Array | None:
        """Return the position of the chosen arm in each of n contexts, or None if unsupported."""
        return None

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        """Return a score for each candidate, from which `Bandit.select_set` picks a set of arms."""
        raise ValueError(
            f"{type(self).__name__} cannot choose a set. Use ThompsonSampling or a UCB policy."
        )

    def _check_set(self, size: int) -> None:  # noqa: B027
        """Raise a ValueError if the policy cannot play a set of `size` arms at once."""

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict | None:
        """Return the policy's own verdict on the best arm, or None if it has no rule for one."""
        return None

    def _bind(self, model: Model, sign: int) -> None:  # noqa: B027
        """Read what the policy needs from a model, and keep what it has learned so far.

        Raise `Unsuitable` if the policy cannot work with the model.
        """

    def _check(self, reward: float) -> None:  # noqa: B027
        """Raise a ValueError if the policy cannot learn from this reward."""

    def _check_row(self, row: Row, count: float) -> None:  # noqa: B027
        """Raise a ValueError if `observe` could not use this row. It runs before any update."""

    def _state(self) -> dict[str, Any]:
        """Return the attributes to save, leaving out functions and those named in `_from_model`."""
        skipped = {
            name for kind in type(self).__mro__ for name in vars(kind).get("_from_model", ())
        }
        state = {}
        for name, value in vars(self).items():
            if isinstance(value, Policy):
                state[name] = value._state()
            elif name not in skipped and not callable(value):
                state[name] = dict(value) if isinstance(value, dict) else value
                require_plain(state[name])
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            own = getattr(self, name, None)
            if isinstance(own, Policy):
                own._restore(value)
            elif isinstance(own, dict) and isinstance(value, dict):  # a defaultdict stays one
                own.clear()
                own.update(value)
            else:
                vars(self)[name] = value

    def _check_forgetting(self) -> None:  # noqa: B027
        """Raise an error if the policy cannot play under a `Discount` or a `Window`."""

    @property
    def _needs_propensities(self) -> bool:
        """Whether the bandit must log each decision's propensity for this policy."""
        return False

    def _update(self, arm: Label, score: float, row: Row, count: float, origin: Origin) -> None:
        """Call `observe`. A policy that also needs the row's `Origin` overrides this method."""
        self.observe(arm, score, row, count)

    @property
    def _reads_origins(self) -> bool:
        """Whether `_update` needs each outcome's real row number and propensity, its `Origin`."""
        return type(self)._update is not Policy._update

    @property
    def _observes(self) -> bool:
        """Whether the policy keeps its own state, and so must be given each outcome."""
        return type(self).observe is not Policy.observe or self._reads_origins


class IndexPolicy(Policy):
    """Plays the candidate with the highest index, which is a score that is not random."""

    @abstractmethod
    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array: ...

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return situation.best(self._indices(situation, rng), rng)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return chance_of_best(self._indices(situation, rng)[None], np.ones(1))

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        if type(self).choose is not IndexPolicy.choose:
            return super()._choose_with_chances(situation, rng)
        return drawn_from(self.probabilities(situation, rng), rng)


class ValuingPolicy(IndexPolicy):
    """An index policy whose indices are in units of reward, so they can be summed over a set."""

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._indices(situation, rng)


class CountingPolicy(IndexPolicy):
    """An index policy that tries each arm first, and then takes its indices from `_rule`.

    The indices are in units of reward, so they can be summed over a set of arms.
    """

    @abstractmethod
    def _rule(self, situation: Situation) -> Array: ...

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        return untried_first(situation.pulls, situation.pending, lambda: self._rule(situation))

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        return untried_in_sets(situation.pulls, situation.pending, lambda: self._rule(situation))


class Mixing(Policy):
    """A random policy that estimates each candidate's chance, and draws from that estimate."""

    _batches = _PROBABILITY_BATCHES  # the number of estimates that `probabilities` averages

    @abstractmethod
    def _chances(self, situation: Situation, rng: np.random.Generator) -> Array: ...

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return self._choose_with_chances(situation, rng)[0]

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return np.mean([self._chances(situation, rng) for _ in range(self._batches)], 0)

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        return drawn_from(self._chances(situation, rng), rng)


class Sampled(Mixing):
    """A random policy that estimates its chances by making many independent choices at once."""

    @abstractmethod
    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array: ...

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return self._sample(situation, rng, 1).item()

    def _chances(self, situation: Situation, rng: np.random.Generator) -> Array:
        choices = self._sample(situation, rng, _LOGGING_DRAWS)
        return np.bincount(choices, minlength=len(situation)) / _LOGGING_DRAWS


class Sequential(Policy):
    """A policy that depends on the order of the outcomes, so each needs a row of its own."""

    def _check_forgetting(self) -> None:
        raise ValueError(f"{type(self).__name__} keeps its own time, so it takes no forgetting")

    def _check_row(self, row: Row, count: float) -> None:
        if count != 1:
            raise ValueError(
                f"{type(self).__name__} needs each outcome in a row of its own, in order, but a "
                f"row has the count {count:g}"
            )


def drawn_from(chances: Array, rng: np.random.Generator) -> tuple[int, Array]:
    """Draw a position with the probabilities `chances`, and return it and `chances`.

    Even if the probabilities are estimates, the propensity that is logged is then exact.
    """
    return pick(chances.cumsum(), rng), chances


def untried_first(pulls: Array, pending: Array, rule: Callable[[], Array]) -> Array:
    """Score the arms by `rule`, unless an arm with no outcome yet should be played first.

    A decision is pending while it awaits its outcome. An untried arm comes first until its pending
    decisions exceed both the average over the arms and log2 of the number of rounds. So an arm with
    slow outcomes cannot take all the traffic, and an arm whose first outcome was lost is tried
    again.
    """
    if np.count_nonzero(pulls) == len(pulls):
        return rule()
    untried = pulls == 0
    if pending[untried].min() <= _allowance(pulls, pending):
        return np.where(untried, -pending, -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(untried, -np.inf, rule())


def untried_in_sets(pulls: Array, pending: Array, rule: Callable[[], Array]) -> Array:
    """Return scores for choosing a set of arms, which favour the arms with no outcome yet.

    Tried arms keep their scores from `rule`. An untried arm gets a very high finite score, or a
    very low one if it has too many pending decisions by the limit in `untried_first`.
    """
    tried = pulls > 0
    if tried.all():
        return rule()
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = rule() if tried.any() else np.zeros(len(pulls))
    known = scores[tried] if tried.any() else scores
    # This score outweighs any difference between sets of tried arms.
    beyond = 1 + 2 * np.abs(known).sum()
    due = pending <= _allowance(pulls, pending)
    return np.where(tried, scores, beyond * np.where(due, 1 + 1 / (1 + pending), -1))


def _allowance(pulls: Array, pending: Array) -> float:
    return max(pending.mean(), log2(1 + pulls.sum() + pending.sum()))


def highest(scores: Array, rng: np.random.Generator) -> Array:
    """Return the position of the highest score along the last axis, breaking ties at random."""
    tied = scores == scores.max(-1, keepdims=True)
    return (tied + rng.random(scores.shape)).argmax(-1)


def require_maximising(sign: int) -> None:
    if sign < 0:
        raise Unsuitable("it seeks outcomes of 1, and the model has minimize=True")


def require_every_arm(policy: Policy, situation: Situation) -> None:
    """Raise a ValueError if `available=` has changed the candidates. Retiring arms is allowed."""
    if situation.restricted and set(situation.labels) != set(situation.all_arms.labels):
        raise ValueError(
            f"{type(policy).__name__} needs all its arms, and no others, on offer in every round, "
            f"but it is offered {listing(situation.labels)}. Leave out available=, and use "
            "retire() to take an arm away."
        )


def chance_of_best(scores: Array, weights: Array) -> Array:
    """Return each arm's probability of being best, from weighted scores with shape (draws, arms).

    Arms that tie in a draw share its weight equally.
    """
    winners = scores == scores.max(1, keepdims=True)
    if np.count_nonzero(winners) == len(winners):
        return np.bincount(winners.argmax(1), weights, winners.shape[1])
    return (weights / winners.sum(1)) @ winners
