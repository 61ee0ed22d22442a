"""Bayesian adaptive design: each choice maximises the expected information gain."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import Unsuitable, listing, require_size
from bayesbandits.policies.scoring import Scorer, ScoringPolicy
from bayesbandits.policies.situation import Situation

_DRAWS_FOR_EACH_NUMBER = 10


@dataclass
class InformationGain(ScoringPolicy):
    """Play the arm or point with the highest expected information gain (Lindley, 1956).

    It maximises the mutual information between the next outcome and the named variables, given the
    pending decisions. The reward is ignored. It looks one decision ahead.

    Parameters
    ----------
    about : str or list of str, optional
        Free variables, or Deterministics that read no input. The other parameters are averaged
        over. The default is all of θ.
    draws : int, default 1000
        The number of posterior draws for each choice. There must be 10 for each scalar in `about`,
        unless `about` is all of θ.

    Notes
    -----
    The choice is not random, so one arm has a propensity of 1 unless there is a `floor`. Arms whose
    gains are within about 10% of each other may be played in either order.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.InformationGain(), seed=0)
    >>> bandit.learn({"arm": ["A", "A"], "reward": [0, 1], "n": [5, 45]}, count="n")
    >>> bandit.select().arm
    'B'
    """

    needs = ("posterior", "counts")
    _reads_pending_rows = _is_rough = True
    _from_model = ("_subset",)
    about: str | Sequence[str] | None = None
    _: KW_ONLY
    draws: int = 1000

    def __post_init__(self) -> None:
        require_size("draws", self.draws, least=200)
        if self.about is not None:
            names = [self.about] if isinstance(self.about, str) else self.about
            is_list = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
            if not (is_list and names):
                raise ValueError(f"about must be a name or a list of names, not {self.about!r}")
            self.about = list(dict.fromkeys(names))
        self._subset: Sequence[str] | None = None

    def _bind(self, model: Model, sign: int) -> None:
        program: Any = model
        if not program.is_pymc:
            raise Unsuitable(
                f"it needs a PyMC model's likelihood, and this bandit has {model.kind}"
            )
        if model.schema.earlier:
            raise Unsuitable(
                "it scores a choice by its own outcome alone, but with lags= a choice affects "
                "later outcomes too. Use ThompsonSampling()"
            )
        if program.graph.row_potentials:
            raise Unsuitable(
                f"it must simulate outcomes, and cannot allow for the Potential "
                f"{listing(program.graph.row_potentials)}. Write that as part of the likelihood, "
                "as with pm.Censored or pm.CustomDist"
            )
        self._subset = None
        if self.about is None:
            return
        named = program.named(program.variables(program.probe_theta), self.about, "about")
        if {parameter.name for parameter in program.graph.parameters} <= named.keys():
            return
        width = sum(values.shape[1] for values in named.values())
        if width * _DRAWS_FOR_EACH_NUMBER > self.draws:
            raise Unsuitable(
                f"about holds {width:,} numbers, which is too many for {self.draws:,} draws. Name "
                f"fewer, or pass draws={width * _DRAWS_FOR_EACH_NUMBER}"
            )
        self._subset = self.about

    def _scorer(self, situation: Situation, *_: Any) -> Scorer:
        from bayesbandits.inference.information.futures import even_draws, futures  # imports PyMC
        from bayesbandits.inference.information.gain import Gain
        from bayesbandits.model.censoring import as_final

        agent = situation._agent
        engine: Any = agent.posterior
        needed = _reads(agent.model)
        missing = situation._missing(needed)
        if missing:
            raise ValueError(
                f"the information gain depends on {missing[0]!r}, which the context does not give. "
                f"{situation._agent.model.schema.how_to_give(missing[0])}."
            )
        # The draws depend only on the round, so that `probabilities` tells what `select` will do.
        rng = np.random.default_rng([*agent.inspection_seed, situation.round])
        rows = [row for row in agent.pending_rows if row.keys() >= set(needed)]
        if rows:
            fields = agent.model.schema.inputs
            pending = {x: np.array([row[x] for row in rows], fields[x].dtype) for x in needed}
            worlds = futures(engine, as_final(pending, len(rows)), len(rows), self.draws, rng)
        else:
            worlds = [even_draws(engine, self.draws, rng)]
        gains = [Gain(draws, self._subset, rng) for draws in worlds]

        def scores(columns: Columns, n: int) -> Array:
            return np.mean([gain(as_final(columns, n), n) for gain in gains], 0)[None]

        return scores


def _reads(model: Model) -> list[str]:
    """Return the names of the inputs that any outcome or the reward reads."""
    schema = model.schema
    read = set(schema.reward_reads).union(*schema.outcome_reads.values())
    return [name for name in schema.inputs if name in read]
