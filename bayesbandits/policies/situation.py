"""The candidates and the context of one request, and all that a policy may know about them."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import listing
from bayesbandits.inference.weights import pick

if TYPE_CHECKING:
    from bayesbandits.loop.agent import Agent

# Up to this many scores, a list is faster than NumPy.
_FEW = 64


class Situation:
    """What a `Policy` sees. Arrays run over the candidates, and must not be changed.

    A score is a reward, negated if the goal is to minimise: higher is always better.

    Attributes
    ----------
    labels : list
        The candidates.
    context : dict
        The request's context.
    round : int
        The outcomes seen plus the decisions pending, over all arms.
    pulls, pending : numpy.ndarray
        Each candidate's outcomes seen, and its decisions that wait for one.
    means : numpy.ndarray
        Each candidate's mean score so far, or 0 with no pulls.

    Examples
    --------
    See `Policy`.
    """

    __slots__ = ("_agent", "_arms", "_codes", "_made", "_size", "context")

    def __init__(self, agent: "Agent", arms: Arms, context: Row, codes: Any = None) -> None:
        self._agent, self._arms, self.context = agent, arms, context
        self._size, self._codes = len(arms.labels), codes
        self._made = None if context else arms.columns
        if codes is None and agent.statistics is not None:
            usual = arms is agent.model.arms
            self._codes = slice(self._size) if usual else agent.statistics.codes(arms.labels)

    @property
    def _columns(self) -> dict[str, Array]:
        """Every candidate's inputs."""
        if self._made is None:
            self._made = self._arms.columns | {
                name: np.asarray(value)[None].repeat(self._size, 0)
                for name, value in self.context.items()
            }
        return self._made

    @classmethod
    def _checked(cls, agent: "Agent", arms: Arms, context: Any, codes: Any = None) -> "Situation":
        model = agent.model
        situation = cls(agent, arms, {} if context is None else _read(agent, arms, context), codes)
        for name in model.schema.reward_reads:
            if name not in situation.context and name not in arms.columns:
                missing = [n for n in model.schema.reward_reads if n not in situation._columns]
                raise ValueError(
                    f"the reward depends on {listing(missing)}, which the context does not give. "
                    f"Pass context={{{missing[0]!r}: ...}}. If that is known only afterwards, pass "
                    "it to update(), and give RewardModel a reward= that does not read it."
                )
        if model.computes_indices:
            model.check_indices(situation._columns, situation._size)
        return situation

    @property
    def labels(self) -> Sequence[Label]:
        return self._arms.labels

    @property
    def round(self) -> int:
        statistics = self._agent.tally
        return ceil(statistics.seen + statistics.waiting - 1e-13)

    @property
    def pulls(self) -> Array:
        return self._agent.tally.pulls[self._codes]

    @property
    def pending(self) -> Array:
        return self._agent.tally.pending[self._codes]

    @property
    def means(self) -> Array:
        return self._agent.tally.means[self._codes]

    def draw_scores(self, scale: float = 1.0) -> Array:
        """Score every candidate under one posterior draw, shrunk toward the mean by `scale`."""
        agent, rewards = self._agent, None
        engine = agent.posterior
        if self.context and self._arms is agent.model.arms:
            rewards = engine.draw_in_context(self.context, scale)
        if rewards is None:
            rewards = engine.draw_rewards(self._made or self._columns, self._size, scale)
        return rewards if agent.sign > 0 else -1.0 * rewards

    def best(self, scores: Array, rng: np.random.Generator) -> int:
        """Return the position of the highest score, breaking ties at random."""
        first = int(scores.argmax())
        if (top := scores.item(first)) != top:
            raise self._undefined(first)
        if len(scores) <= _FEW and scores.tolist().count(top) == 1:
            return first
        tied = np.flatnonzero(scores == top)
        return first if len(tied) == 1 else int(tied[rng.integers(len(tied))])

    def _inputs(self, position: int) -> Row:
        return self._arms.row(position) | self.context

    def _scores(self, rewards: Array, weights: Array) -> tuple[Array, Array]:
        if np.isnan(rewards.max()):
            raise self._undefined(int(np.isnan(rewards).any(0).argmax()))
        return rewards if self._agent.sign > 0 else -1.0 * rewards, weights / weights.sum()

    def _fitted_scores(self) -> Array:
        return self._agent.sign * self._agent.fit.draw_rewards(self._columns, self._size)

    def _undefined(self, position: int) -> ValueError:
        return ValueError(
            f"the reward of arm {self.labels[position]!r} is NaN for a possible value of the "
            "parameters. Look in the model for 0/0, or the log or root of a negative number."
        )


class Rehearsal(Situation):
    """The same request, whose posterior draws leave the bandit's own stream alone."""

    __slots__ = ("_ensembles", "_rng")

    def __init__(self, real: Situation, rng: np.random.Generator) -> None:
        super().__init__(real._agent, real._arms, real.context, real._codes)
        self._rng, self._ensembles = rng, dict[float, tuple[Array, Array]]()

    def draw_scores(self, scale: float = 1.0) -> Array:
        if scale not in self._ensembles:
            engine = self._agent.posterior
            ensemble = engine.reward_ensemble(self._columns, self._size, self._rng, scale, 4000)
            scores, weights = self._scores(*ensemble)
            self._ensembles[scale] = scores, weights.cumsum()
        scores, cumulative = self._ensembles[scale]
        return scores[pick(cumulative, self._rng)]


def _read(agent: "Agent", arms: Arms, context: Any) -> Row:
    schema = agent.model.schema
    if type(context) is not dict and not isinstance(context, Mapping | pd.Series):
        names = [name for name in schema.inputs if name not in arms.columns]
        raise ValueError(
            f"the context must be a dict from input names ({listing(names)}) to one row's "
            f"values, not {type(context).__name__}"
        )
    checked = {}
    for name, value in context.items():
        field = schema.input(name, "the context")
        if name in arms.columns:
            raise ValueError(f"{name!r} is set by the arms, so the context cannot set it too")
        checked[name] = field.one(value)
    return checked
