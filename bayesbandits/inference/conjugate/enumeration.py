"""The `enumeration` engine: the exact probability of each value of the discrete parameters.

Any continuous parameters must have a closed-form posterior given the discrete ones.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.base import EXACT, ModelEngine
from bayesbandits.inference.conjugate.by_state import Conditional, conditional_part
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.weights import pick, relative
from bayesbandits.model.closed_forms.states import list_states
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program


class EnumerationEngine(ModelEngine):
    name = "enumeration"
    assurance = EXACT
    learned = ("_rng", "_rest", "_log_weights", "_cumulative")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._states, log_prior = program.derive(list_states)
        self._discrete = [parameter.discrete for parameter in program.graph.parameters]
        self._rest: Conditional | None = None
        if not all(self._discrete):
            self._rest = conditional_part(program, self._states)
        self._set(log_prior)

    def _set(self, log_weights: Array) -> None:
        self._log_weights = log_weights - log_weights.max()
        self._cumulative = np.exp(self._log_weights).cumsum()

    def fit(self, batches: Sequence[Batch]) -> Self:
        log_weights, rest = self._log_weights, self._rest
        for batch in batches:
            likelihood = self._program.likelihoods[batch.outcome]
            rows = likelihood.compress(batch) if len(batch) > 1 else batch
            if rest is None:
                total = likelihood.total(self._states, rows)
            else:
                rest, total = rest.given(rows)
            if len(batch) == 1 and not is_possible(total).any():
                raise self._program.impossible(batch.outcome, batch.row(0))
            log_weights = log_weights + total
            if not is_possible(log_weights).any():
                raise ValueError(
                    f"no value of θ can explain this {batch.outcome!r} along with the other data. "
                    "Check the values, or use a likelihood with wider support."
                )
        new = copy(self)
        new._rest = rest
        new._set(log_weights)
        return new

    def _theta(self, states: Array, rng: np.random.Generator) -> Theta:
        known = (values[states] for values in self._states)
        rest = iter(self._rest.sample(states, rng) if self._rest else ())
        return [next(known if discrete else rest) for discrete in self._discrete]

    def draw(self) -> Theta:
        state = np.array([pick(self._cumulative, self._rng)])
        return [values[0] for values in self._theta(state, self._rng)]

    def _sample(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        weights = relative(self._log_weights)
        states = rng.choice(len(weights), size, p=weights / weights.sum())
        return self._as_draws(self._theta(states, rng))

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        if self._rest:
            return self._sample(size, rng)
        weights = relative(self._log_weights)
        possible = [values[weights > 0] for values in self._states]
        return ThetaDraws(self._program, possible, weights[weights > 0])

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self._sample(CHAINS * length, rng)
