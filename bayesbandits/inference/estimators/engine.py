"""Thompson sampling from a scikit-learn estimator, by the weighted bootstrap.

Each replicate weights every row by an exponential draw, and adds one made-up row for each extreme
outcome (Vaswani et al., 2018). For a mean of 0s and 1s, that is exactly Beta(successes + 1,
failures + 1). Without those rows, an arm whose first outcomes are all bad would never recover.

The *extreme* outcomes are those that the model lists, or else a low and a high value that bracket
the outcomes seen so far.
"""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from bayesbandits.data.batch import Batch
from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.inference.base import BaseEngine, Install
from bayesbandits.inference.draws import Draws, Export
from bayesbandits.inference.settings import Bootstrap
from bayesbandits.model.estimator_model import Estimator

_MOST_MADE_UP_ARMS, _MOST_REPEATS = 100, 200_000
_COLD_DRAWS = 400
# One arm triggers a refit only with this many new rows. With many arms, a single row would often be
# a large share of its arm's rows.
_FEWEST_FOR_AN_ARM = 3


@dataclass(frozen=True)
class _Data:
    features: Array
    groups: Array  # which estimator each row belongs to
    outcomes: Array
    weights: Array


class EstimatorEngine(BaseEngine):
    """Holds bootstrap replicates, each fitted when first needed and from a seed of its own.

    An estimator is *cold* until it has the model's `warmup` rows, and *warm* after that. A cold one
    is not fitted: its rewards are bootstrapped means of its outcomes.
    """

    name = "bootstrap"
    learned = ("_rng", "_seed", "_ends", "_afresh", "_fitted", "_unfitted")

    def __init__(self, model: Estimator, rng: np.random.Generator, settings: Bootstrap) -> None:
        self._model, self._rng, self._schedule = model, rng, settings
        self._replicates = settings.count(default=16)
        self._seed = int(rng.integers(2**63))
        self._data = _Data(np.empty((0, 0)), np.empty(0, int), np.empty(0), np.empty(0))
        self._waiting: list[Batch] = []
        # The rows of each arm that the last refit had, and those that have come since.
        self._fitted: dict[bytes, float] = {}
        self._unfitted: dict[bytes, float] = {}
        self._ends = [0]  # the number of rows at each refit
        self._afresh = 1  # the last refit that starts from a new clone
        self._fits: dict[tuple[int, int], tuple[int, Any]] = {}

    def state(self) -> dict[str, Any]:
        """Return the state to save, without the estimators, which their seeds can rebuild."""
        return super().state() | {"data": vars(self._data), "waiting": [*map(vars, self._waiting)]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._data, self._waiting = _Data(**state["data"]), [Batch(**b) for b in state["waiting"]]

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Keep a row for the next refit, or return None if that refit is due now.

        A refit is due once all the rows, or one arm's rows, have grown enough.
        """
        batch = self._checked(self._model.as_batch(OUTCOME, [row]))
        (arm,) = self._arms_of(batch)
        fitted, unfitted = self._fitted.get(arm, 0.0), self._unfitted.get(arm, 0.0) + 1
        if unfitted >= _FEWEST_FOR_AN_ARM and self._schedule.due(fitted + unfitted, fitted):
            return None
        total = self._data.weights.sum()
        if self._schedule.due(total + len(self._waiting) + 1, total):
            return None
        return partial(self._keep, batch)

    def fit(self, batches: Sequence[Batch]) -> Self:
        (batch,) = batches
        new = copy(self)
        new._waiting, new._ends = list(self._waiting), list(self._ends)
        new._unfitted = dict(self._unfitted)
        # `partial_fit` works in place, and this engine may yet be given other rows.
        new._fits = deepcopy(self._fits) if self._model.online else dict(self._fits)
        new._keep(self._checked(batch))
        new._merge_waiting()
        return new

    def _arms_of(self, batch: Batch) -> list[bytes]:
        """Return a key for each row's arm: the bytes of the input values that define the arm."""
        names = [name for name in self._model.arms.columns if name in batch.columns]
        table = np.hstack([batch.columns[name].reshape(len(batch), -1) for name in names])
        return [row.tobytes() for row in table]

    def _checked(self, batch: Batch) -> Batch:
        bad = self._model.impossible_rows(batch)
        if bad.size:
            raise self._model.impossible(OUTCOME, batch.row(bad[0]))
        return batch

    def _keep(self, batch: Batch) -> None:
        self._waiting.append(batch)
        for arm, weight in zip(self._arms_of(batch), batch.weights.tolist(), strict=True):
            self._unfitted[arm] = self._unfitted.get(arm, 0.0) + weight

    def _merge_waiting(self) -> None:
        old, new = self._data, self._waiting
        features = [self._model.matrix(batch.columns, len(batch)) for batch in new]
        self._data = _Data(
            np.vstack([old.features.reshape(-1, features[0].shape[1]), *features]),
            np.concatenate([old.groups, *(self._groups(b.columns, len(b)) for b in new)]),
            np.concatenate([old.outcomes, *(batch.columns[OUTCOME] for batch in new)]),
            np.concatenate([old.weights, *(batch.weights for batch in new)]),
        )
        grown = {arm: self._fitted.get(arm, 0.0) + more for arm, more in self._unfitted.items()}
        self._waiting, self._fitted, self._unfitted = [], self._fitted | grown, {}
        self._ends.append(len(self._data.weights))
        # One pass of partial_fit can learn a few more rows, but not a whole table.
        if not self._model.online or self._data.weights.sum() > 1.5 * old.weights.sum():
            self._afresh = len(self._ends) - 1

    def _weights(self, rng: np.random.Generator, counts: Array) -> Array:
        return rng.standard_gamma(counts)

    def _groups(self, columns: Columns, n: int) -> Array:
        return columns[ARM] if self._model.per_arm else np.zeros(n, int)

    def _extremes(self, end: int) -> Array:
        if self._model.outcomes is not None:
            return self._model.outcomes
        seen = self._data.outcomes[:end] if end else np.zeros(1)
        # An arm must be able to look better than anything seen so far.
        margin = np.ptp(seen) / 2 or abs(seen[0]) or 1.0
        # And if no outcome was negative, the estimator may not allow one.
        floor = seen.min() / 2 if end and seen.min() >= 0 else -np.inf
        return np.array([max(seen.min() - margin, floor), seen.max() + margin])

    def _is_warm(self, group: int, end: int) -> bool:
        return self._data.weights[:end] @ (self._data.groups[:end] == group) >= self._model.warmup

    def _estimator(self, replicate: int, group: int) -> Any:
        """Return the replicate's current estimator, or None if it has too few rows."""
        done, estimator = self._fits.get((replicate, group), (0, None))
        for refit in range(max(done + 1, self._afresh), len(self._ends)):
            end = self._ends[refit]
            if self._is_warm(group, end):
                rng = np.random.default_rng([self._seed, replicate, group, refit])
                start = 0 if refit == self._afresh or estimator is None else self._ends[refit - 1]
                estimator = self._train(estimator if start else None, group, start, end, rng)
            self._fits[replicate, group] = (refit, estimator)
        return estimator

    def _train(
        self, estimator: Any, group: int, start: int, end: int, rng: np.random.Generator
    ) -> Any:
        model, data = self._model, self._data
        rows = start + np.flatnonzero(data.groups[start:end] == group)
        if not rows.size:
            return estimator
        # An online learner gets a share of the made-up rows with each share of the real ones.
        share = data.weights[rows].sum() / (data.weights[:end] @ (data.groups[:end] == group))
        made_up_x, made_up_y = self._made_up(end, rng)
        x, y = (
            np.vstack([data.features[rows], made_up_x]),
            np.append(data.outcomes[rows], made_up_y),
        )
        weights = self._weights(rng, np.append(data.weights[rows], np.full(len(made_up_y), share)))
        options: dict[str, Any] = {"sample_weight": weights}
        # To a gradient learner, a large weight is one huge step rather than many rows.
        if model.online or not has_fit_parameter(model.estimator, "sample_weight"):
            weights = weights * min(1, _MOST_REPEATS / weights.sum())
            repeats = np.floor(weights + rng.random(len(weights))).astype(int)
            if estimator is None:
                repeats[len(rows) :] = repeats[len(rows) :].clip(1)  # so that every class is there
                repeats += rng.multinomial(
                    max(0, model.warmup - repeats.sum()), weights / weights.sum()
                )
            order = rng.permutation(np.arange(len(y)).repeat(repeats))
            x, y, options = x[order], y[order], {}
        if model.classifies:
            y = self._extremes(end).searchsorted(y)
        if estimator is not None:
            return estimator.partial_fit(x, y) if len(y) else estimator
        estimator = clone(model.estimator)
        seeds = [name for name in estimator.get_params() if name.endswith("random_state")]
        estimator.set_params(**{name: int(rng.integers(2**31)) for name in seeds})
        estimator.set_params(**model.unweighted)
        try:
            return estimator.fit(model.as_input(x), y, **options)
        except ValueError as error:
            raise ValueError(
                f"the estimator could not be fitted to {len(y)} rows. Give EstimatorModel a larger "
                f"warmup if it needs more, or outcomes= if it allows only some. It said: {error}"
            ) from error

    def _made_up(self, end: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the features and outcomes of the made-up rows for one estimator.

        Each extreme outcome is put at a random context from the first `end` rows. An estimator that
        all arms share gets such rows for each arm, up to a limit.
        """
        arms, extremes = self._model.arms, self._extremes(end)
        if self._model.per_arm:
            return self._data.features[rng.integers(end, size=len(extremes))], extremes
        chosen = rng.permutation(len(arms))[:_MOST_MADE_UP_ARMS]
        table = np.hstack([column.reshape(len(arms), -1) for column in arms.columns.values()])
        features = self._data.features[rng.integers(end, size=len(chosen) * len(extremes))]
        features[:, : table.shape[1]] = table[chosen.repeat(len(extremes))]
        return features, np.tile(extremes, len(chosen))

    def _predict(self, replicate: int, columns: Columns, n: int, rng: np.random.Generator) -> Array:
        model, data, rewards = self._model, self._data, np.empty(n)
        matrix, groups = model.matrix(columns, n), self._groups(columns, n)
        for group in dict.fromkeys(groups.tolist()):
            rows = groups == group
            estimator = self._estimator(replicate, group)
            if estimator is None:
                seen = data.groups == group
                values = np.concatenate([data.outcomes[seen], self._extremes(len(seen))])
                counts = np.concatenate([data.weights[seen], np.ones(len(values) - seen.sum())])
                weights = self._weights(rng, np.tile(counts, (rows.sum(), 1)))
                rewards[rows] = weights @ values / weights.sum(1)
            elif not model.classifies:
                rewards[rows] = estimator.predict(model.as_input(matrix[rows]))
            elif hasattr(estimator, "predict_proba"):
                chances = estimator.predict_proba(model.as_input(matrix[rows]))
                rewards[rows] = chances @ self._extremes(0)[estimator.classes_]
            else:
                rewards[rows] = self._extremes(0)[estimator.predict(model.as_input(matrix[rows]))]
        return rewards

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        replicate = int(self._rng.integers(self._replicates))
        if scale == 1:
            return self._predict(replicate, columns, n, self._rng)
        replicates = _Replicates(self, range(self._replicates), self._rng)
        return replicates.values(columns, n, scale=scale)[replicate]

    def draws(self, size: int, rng: np.random.Generator) -> Draws:
        groups = range(len(self._model.arms) if self._model.per_arm else 1)
        cold = not all(self._is_warm(group, self._ends[-1]) for group in groups)
        # A cold arm draws afresh each time, so it needs more than one draw for each replicate.
        repeats = max(1, _COLD_DRAWS // self._replicates) if cold else 1
        return _Replicates(self, [*range(self._replicates)] * repeats, rng)

    def chains(self, length: int, rng: np.random.Generator) -> Draws:
        return _Replicates(self, range(self._replicates), rng)


class _Replicates(Draws):
    is_whole = True

    def __init__(
        self, engine: EstimatorEngine, order: Sequence[int], rng: np.random.Generator
    ) -> None:
        self._engine, self._order, self._seed = engine, order, rng.integers(2**63)
        self.weights = np.full(len(order), 1 / len(order))

    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        rng = np.random.default_rng(self._seed)
        rewards = [self._engine._predict(replicate, columns, n, rng) for replicate in self._order]
        return self._shrunk(np.array(rewards), scale)

    def export(self, columns: Columns | None, n: int) -> Export:
        if columns is None:
            raise ValueError(
                "an estimator has no parameters to show, so posterior() needs a context"
            )
        return Export(self.values(columns, n))


class EstimatorFit(EstimatorEngine):
    """A single fit of the estimator, with no random weights, for greedy policies."""

    def __init__(self, model: Estimator, rng: np.random.Generator) -> None:
        super().__init__(model, rng, Bootstrap(refit_growth=0.05))
        self._replicates = 1

    def _weights(self, rng: np.random.Generator, counts: Array) -> Array:
        return counts
