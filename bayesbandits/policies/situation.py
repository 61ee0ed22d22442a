"""The candidates and the context of one request, and all that a policy may know about them."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms
from bayesbandits.data.model import Model
from bayesbandits.data.statistics import ArmStatistics
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import listing, require_size
from bayesbandits.inference import rewards as posterior
from bayesbandits.inference.base import BaseEngine
from bayesbandits.inference.weights import pick

# Up to this many scores, a list is faster than NumPy.
_FEW = 64
_MOST_SUBSETS = 256
_REHEARSAL_DRAWS = 4000


class Agent(Protocol):
    """What policies need from the bandit.

    A refit replaces the engine, so a policy must not keep a reference to `posterior` or `fit`.
    """

    model: Model
    sign: int
    rng: np.random.Generator
    statistics: ArmStatistics | None
    ignores_extra: bool
    inspection_seed: Any  # seeds the draws that must not advance `rng`, such as those of a summary
    settled: int | None  # as in `Situation`
    pending_rows: Sequence[Row]

    @property
    def tally(self) -> ArmStatistics:
        """Return `statistics`, or raise a ValueError if the policy did not ask for them."""

    @property
    def posterior(self) -> BaseEngine: ...

    @property
    def fit(self) -> BaseEngine:
        """The maximum-likelihood fit."""


class Situation:
    """What a `Policy` sees. Arrays run over the candidates, and must not be changed.

    A score is a reward times `sign`, so higher is always better. ``len(situation)`` is the number
    of candidates. The methods that read the posterior need "posterior" in the policy's `needs`.

    Attributes
    ----------
    labels : list
        The candidates.
    context : dict
        The request's context.
    inputs : dict of numpy.ndarray
        Each candidate's inputs by name: those that its arm sets, and the context.
    sign : int
        1, or -1 if the goal is to minimise.
    has_posterior : bool
        Whether the bandit has a reward model, and not just labels or a table of means.
    pulls, pending : numpy.ndarray
        For each candidate, the number of outcomes seen, and of decisions that await an outcome.
    means : numpy.ndarray
        Each candidate's mean score so far, or 0 with no pulls.
    noise_sds : numpy.ndarray
        An estimate of the sd of each candidate's scores, which errs high while it has few pulls.
    sub_gaussian_scales : float or numpy.ndarray
        0.5 while every reward has been from 0 to 1, and otherwise `noise_sds`.
    observed_span : float
        The highest score so far, less the lowest.
    observed_moments : tuple of float
        The mean and variance of the scores so far, with equal weight for each arm that was tried.
    total_pulls, total_pending : float
        `pulls` and `pending` summed over all arms, whether or not they are candidates.
    round : int
        `total_pulls` + `total_pending`, rounded up.
    settled : int or None
        Under an `Expiry` or a `Delay`, the number of rounds before the first decision that may
        still be reported. Later decisions count as pending, even if they have been reported.
    all_arms : Situation
        All the model's arms, retired ones included, in the same context.
    positions : numpy.ndarray
        Each candidate's position in `all_arms`. It raises a ValueError if `available=` has brought
        an arm that the model lacks.
    restricted : bool
        Whether `available=` or `take` picked the candidates. If not, they are all the arms that
        have not been retired.

    Examples
    --------
    See `Policy`.
    """

    __slots__ = ("_agent", "_arms", "_cache", "_codes", "_columns", "_size", "context")

    def __init__(self, agent: Agent, arms: Arms, context: Row, codes: Any = None) -> None:
        self._agent = agent
        self._arms = arms
        self.context = context
        self._size = len(arms.labels)
        self._columns = None if context else arms.columns
        self._cache: dict[Any, Any] | None = None
        if codes is None and agent.statistics is not None:
            usual = arms is agent.model.arms
            codes = slice(self._size) if usual else agent.statistics.codes(arms.labels)
        self._codes = codes

    @staticmethod
    def _checked(agent: Agent, arms: Arms, context: Any, codes: Any = None) -> "Situation":
        """Build a situation from a user's context, which must give every input of the reward."""
        model = agent.model
        checked = {} if context is None else check_context(agent, arms, context)
        schema, columns = model.schema, arms.columns
        situation = Situation(agent, arms, checked, codes)
        for name in schema.reward_reads:
            if name not in checked and name not in columns:
                situation._require_reward_inputs()
        if model.computes_indices:
            model.check_indices(situation.inputs, situation._size)
        return situation

    def __len__(self) -> int:
        return self._size

    @property
    def labels(self) -> Sequence[Label]:
        return self._arms.labels

    @property
    def inputs(self) -> Columns:
        if self._columns is None:
            self._columns = self._arms.columns | {
                name: np.asarray(value)[None].repeat(self._size, 0)
                for name, value in self.context.items()
            }
        return self._columns

    @property
    def sign(self) -> int:
        return self._agent.sign

    @property
    def has_posterior(self) -> bool:
        return self._agent.model.has_posterior

    @property
    def pulls(self) -> Array:
        return self._agent.tally.pulls[self._codes]

    @property
    def pending(self) -> Array:
        return self._agent.tally.pending[self._codes]

    @property
    def means(self) -> Array:
        return self._agent.tally.means[self._codes]

    @property
    def noise_sds(self) -> Array:
        return self._agent.tally.noise_sds()[self._codes]

    @property
    def sub_gaussian_scales(self) -> Any:
        tally, least = self._agent.tally, min(self._agent.sign, 0)
        return 0.5 if least <= tally.low and tally.high <= least + 1 else self.noise_sds

    @property
    def observed_span(self) -> float:
        return max(self._agent.tally.high - self._agent.tally.low, 0.0)

    @property
    def observed_moments(self) -> tuple[float, float]:
        return self._agent.tally.moments()

    @property
    def total_pulls(self) -> float:
        return self._agent.tally.seen

    @property
    def total_pending(self) -> float:
        return self._agent.tally.waiting

    @property
    def round(self) -> int:
        statistics = self._agent.tally
        return ceil(statistics.seen + statistics.waiting - 1e-13)

    @property
    def settled(self) -> int | None:
        return self._agent.settled

    @property
    def all_arms(self) -> "Situation":
        arms = self._agent.model.arms
        if arms is self._arms:
            return self
        cache = self._cached()
        if "all" not in cache:
            context = {n: value for n, value in self.context.items() if n not in arms.columns}
            cache["all"] = self._among(arms, context, None)
        return cache["all"]

    @property
    def positions(self) -> Array:
        cache = self._cached()
        if "positions" not in cache:
            arms = self._agent.model.arms
            cache["positions"] = np.array([arms.position(a, "available") for a in self.labels])
        return cache["positions"]

    @property
    def restricted(self) -> bool:
        return self._arms.restricted

    def take(self, positions: Sequence[int] | Array) -> "Situation":
        """Return the situation for a subset of the candidates, as an inner policy needs.

        Parameters
        ----------
        positions : array of int, or a boolean mask
            At least one, and none twice.
        """
        given, cache = np.asarray(positions), self._cached()
        key = (given.dtype, given.ndim, given.tobytes())
        subset = cache.get(key)
        if subset is not None:
            return subset
        try:
            kept = np.arange(self._size)[given]
        except IndexError:
            kept = np.empty(0)
        if kept.ndim != 1 or not kept.size:
            raise ValueError(
                f"take needs one or more positions from 0 to {self._size - 1}, not {positions!r}"
            )
        if len(cache) > _MOST_SUBSETS:
            self._cache = None
        arms = self._arms.take(kept)
        arms.restricted = True
        cache[key] = self._among(arms, self.context, kept)
        return cache[key]

    def best(self, scores: Array, rng: np.random.Generator) -> int:
        """Return the position of the highest score, breaking ties at random."""
        first = int(scores.argmax())
        top = scores.item(first)
        if top != top:  # NaN
            raise self._undefined(first)
        if self._size <= _FEW and scores.tolist().count(top) == 1:
            return first
        tied = (scores == top).nonzero()[0]
        return first if len(tied) == 1 else int(tied[rng.integers(len(tied))])

    def draw_scores(self, scale: float = 1.0) -> Array:
        """Score every candidate under one posterior draw, shrunk toward the mean by `scale`."""
        agent, rewards = self._agent, None
        engine = agent.posterior
        try:
            if self.context and self._arms is agent.model.arms:
                rewards = engine.draw_at_arms(self.context, None, scale)
            if rewards is None:
                rewards = engine.draw_rewards(self._columns or self.inputs, self._size, scale)
        except KeyError:
            self._require_reward_inputs()  # `all_arms` lacks any inputs that `available=` gave
            raise
        return rewards if agent.sign > 0 else -1.0 * rewards

    def draw(self, *names: str | None) -> tuple[Array, ...]:
        """Evaluate some of the model's quantities for every candidate, under one posterior draw.

        Parameters
        ----------
        *names : str or None
            Each is a `pm.Deterministic` with a value for each row, or an outcome, which stands for
            its mean. None is the reward, which is also the default.

        Returns
        -------
        tuple of numpy.ndarray
            One for each name, with the candidates on the first axis. They keep the model's
            sign, so the scores are `sign` times the reward.

        Notes
        -----
        A quantity may read any input that an outcome or the reward reads, and the arms or the
        context must give those. It may not read an outcome. An `EstimatorModel` has only
        `draw_scores`.
        """
        model: Any = self._agent.model
        if not model.is_pymc:
            raise ValueError(
                f"draw() needs a PyMC model, and this bandit has {model.kind}. Use draw_scores()."
            )
        names = names or (None,)
        kernel = model.quantities(names)
        missing = self._missing(kernel.reads)
        if missing:
            name = next(n for n in names if missing[0] in model.quantities((n,)).reads)
            raise ValueError(
                f"{'the reward' if name is None else repr(name)} depends on {missing[0]!r}, which "
                f"the context does not give. {model.schema.how_to_give(missing[0])}."
            )
        # Copy the values, as the compiled function may return an input or a parameter itself.
        return tuple(map(np.array, self._draw(names)))

    def sample_scores(
        self,
        rng: np.random.Generator,
        size: int | None = None,
        *,
        scale: float = 1.0,
        cache: dict[str, Any] | None = None,
    ) -> tuple[Array, Array]:
        """Return a weighted sample of what `draw_scores` might give.

        Parameters
        ----------
        rng : numpy.random.Generator
        size : int, optional
            The number of draws, unless the engine has particles of its own. The default is large.
        scale : float, default 1
            As in `draw_scores`.
        cache : dict, optional
            Pass the same dict, empty at first, in every round. A sample of a given `size` may then
            reuse earlier draws that are still valid. Pass it only in `choose`.

        Returns
        -------
        scores : numpy.ndarray
            With shape (draws, candidates).
        weights : numpy.ndarray
            One for each draw. They sum to 1.
        """
        if size is not None:
            require_size("size", size)
        engine, rows = self._agent.posterior, self._rows()
        # Reusing draws changes the engine's state, which a `Rehearsal` must not do.
        if size is None or cache is None or scale != 1 or isinstance(self, Rehearsal):
            return self._scores(*posterior.sample(engine, *rows, rng, size, scale))
        return self._scores(*posterior.sample_again(engine, *rows, rng, size, cache))

    def score_moments(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the posterior mean and sd of each score. Closed forms give exact ones."""
        means, sds = posterior.moments(self._agent.posterior, *self._rows(), rng)
        return self.sign * means, sds

    def upper_bounds(self, tail: float, rng: np.random.Generator) -> Array:
        """Return the posterior quantile that each score exceeds with chance `tail`.

        It is exact for a conjugate or Gaussian score, and otherwise comes from a sample.
        """
        if not 0 < tail < 1:
            raise ValueError(f"tail must be between 0 and 1, not {tail!r}")
        engine = self._agent.posterior
        inputs, size = self._rows()
        if self._agent.sign > 0:
            return posterior.quantiles(engine, inputs, size, 1 - tail, rng)
        return -1.0 * posterior.quantiles(engine, inputs, size, tail, rng)

    def beta_parameters(self) -> tuple[Array, Array]:
        """Return each reward's posterior alpha and beta, for a model such as `bernoulli_model`."""
        engine: Any = self._agent.posterior
        if engine.name != "conjugate":
            raise ValueError(f"Beta posteriors need the conjugate engine, not {engine.name}")
        from bayesbandits.inference.conjugate.engine import BetaCells  # imports PyMC

        cells = engine.marginals(*self._rows())
        if not isinstance(cells, BetaCells):
            raise ValueError("the rewards of this model do not have Beta posteriors")
        return cells.a, cells.b

    def fitted_scores(self) -> Array:
        """Score every candidate by the maximum-likelihood fit. It needs "fit" in `needs`."""
        try:
            fit = self._agent.fit
        except KeyError:
            raise ValueError('a policy that reads fitted scores must list "fit" in needs') from None
        return self.sign * fit.draw_rewards(*self._rows())

    def _cached(self) -> dict[Any, Any]:
        cache = self._cache
        if cache is None:
            cache = self._cache = {}
        return cache

    def _among(self, arms: Arms, context: Row, kept: Array | None) -> "Situation":
        """Return a situation for other arms. For a subset, `kept` has their positions here."""
        return Situation(self._agent, arms, context)

    def _draw(self, names: tuple[str | None, ...]) -> list[Array]:
        engine: Any = self._agent.posterior
        return engine.draw_quantities(names)(self.inputs, self._size)

    def _missing(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n not in self._arms.columns and n not in self.context]

    def _require_reward_inputs(self) -> None:
        schema = self._agent.model.schema
        missing = self._missing(schema.reward_reads)
        if missing:
            later = (
                " If that is known only afterwards, pass it to update(), and give RewardModel a "
                "reward= that does not read it."
            )
            raise ValueError(
                f"the reward depends on {listing(missing)}, which the context does not give. "
                f"{schema.how_to_give(missing[0])}."
                + (later if schema.fields[missing[0]].gap is None else "")
            ) from None

    def _rows(self) -> tuple[Columns, int]:
        """Return the candidates' input columns and the number of rows, as an engine takes them."""
        inputs = self._columns or self.inputs
        for name in self._agent.model.schema.reward_reads:
            if name not in inputs:
                self._require_reward_inputs()
        return inputs, self._size

    def _inputs(self, position: int) -> Row:
        return self._arms.row(position) | self.context

    def _scores(self, rewards: Array, weights: Array) -> tuple[Array, Array]:
        """Turn weighted draws of the rewards into scores, with weights that sum to 1."""
        if np.isnan(rewards.max()):
            raise self._undefined(int(np.isnan(rewards).any(0).argmax()))
        return rewards if self._agent.sign > 0 else -1.0 * rewards, weights / weights.sum()

    def _undefined(self, position: int) -> ValueError:
        return ValueError(
            f"the reward of arm {self.labels[position]!r} is NaN for a possible value of the "
            "parameters. Look in the model for 0/0, or the log or root of a negative number."
        )


def check_context(agent: Agent, arms: Arms, context: Any) -> Row:
    schema, checked = agent.model.schema, {}
    if type(context) is not dict and not isinstance(context, Mapping | pd.Series):
        names = [name for name in schema.inputs if name not in arms.columns]
        raise ValueError(
            f"the context must be a dict from input names ({listing(names)}) to one row's values, "
            f"not {type(context).__name__}"
        )
    for name, value in context.items():
        if name in arms.columns:
            raise ValueError(f"{name!r} is set by the arms, so the context cannot set it too")
        field = schema.inputs.get(name)
        if field:
            checked[name] = field.one(value)
        elif not agent.ignores_extra:
            remedy = ". To skip the context's other fields, give the Bandit ignore_extra=True."
            schema.input(name, "the context", remedy)
    return checked


class Rehearsal(Situation):
    """A situation for trial choices, whose draws do not advance the engine's random generator.

    `Policy.probabilities` uses it. Draws are picked from one weighted sample of the posterior,
    which is shared with the subsets that `take` makes.
    """

    __slots__ = ("_rng", "_samples", "_whole")

    def __init__(self, real: Situation, rng: np.random.Generator) -> None:
        super().__init__(real._agent, real._arms, real.context, real._codes)
        self._rng = rng
        self._samples: dict[Any, tuple[Any, Array]] = {}
        self._whole: tuple[Rehearsal, Array] | None = None

    def _among(self, arms: Arms, context: Row, kept: Array | None) -> Situation:
        other = Rehearsal(super()._among(arms, context, kept), self._rng)
        other._whole = None if kept is None else (self, kept)
        return other

    def draw_scores(self, scale: float = 1.0) -> Array:
        if self._whole:
            return self._whole[0].draw_scores(scale)[self._whole[1]]
        if scale not in self._samples:
            engine = self._agent.posterior
            sample = posterior.sample(engine, *self._rows(), self._rng, _REHEARSAL_DRAWS, scale)
            scores, weights = self._scores(*sample)
            self._samples[scale] = scores, weights.cumsum()
        scores, cumulative = self._samples[scale]
        return scores[pick(cumulative, self._rng)]

    def _draw(self, names: tuple[str | None, ...]) -> list[Array]:
        if self._whole:
            return [values[self._whole[1]] for values in self._whole[0]._draw(names)]
        if names not in self._samples:
            draws = posterior.held_draws(self._agent.posterior, _REHEARSAL_DRAWS, self._rng)
            values = [draws.values(self.inputs, self._size, name) for name in names]
            self._samples[names] = values, draws.weights.cumsum()
        values, cumulative = self._samples[names]
        drawn = pick(cumulative, self._rng)
        return [own[drawn] for own in values]
