"""Posterior predictive checks: which rows differ from what the model would give them?

Under each of a few posterior draws, an outcome is scored by its rank among replicates, which suits
any likelihood. Ranking within a draw matters: among replicates of all the draws, the outcomes that
were fitted look too central. A check sums the scores over groups of rows, and compares the most
extreme group with each replicate's most extreme. So its level holds however many groups there are.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayesbandits.analysis.extremes import Extremes, Subject, standardised
from bayesbandits.analysis.observations import Observations
from bayesbandits.data.coords import element_names
from bayesbandits.data.fields import Field
from bayesbandits.data.labels import label_text
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.model.program import Program
from bayesbandits.progress import report

_DRAWS, _COPIES = 9, 111  # of θ, and of the outcomes under each
# A copy is one simulated outcome for a row. Only this many rows get all the copies, and they are
# spread evenly over the arms. The other rows get a few copies, which are recombined across many
# blocks of rows to give as many replicates.
_FULLY_COPIED, _FEW_COPIES, _FEWEST_BLOCKS = 2048, 7, 32
_BLOCK, _BINS, _FEWEST_TO_SPLIT = 2**19, 4, 20


class PredictiveChecks:
    def __init__(
        self, program: Program, theta: Theta, rows: Rows, rng: np.random.Generator
    ) -> None:
        picks = rng.choice(len(theta[0]), _DRAWS, replace=False)
        self._draws = ThetaDraws(program, [values[picks] for values in theta])
        self._program, self._rows, self._rng = program, rows, rng
        self.misfit, self.drift = Extremes(), Extremes()

    def add(self, seen: Observations) -> None:
        outcome, arm = self._program.schema.outcomes[seen.batch.outcome], self._rows.arm[seen.rows]
        by_arm = {
            "rows at no arm" if code == NO_ARM else f"arm {self._rows.labels[code]!r}": where
            for code, where in _groups(arm).items()
        }
        whole = {"all rows": np.arange(len(arm))}
        if self._program.arms.region and not self._program.arms.fixed:
            by_arm = {}
        places, eras = by_arm | self._slices(seen, by_arm) | whole, self._eras(seen, by_arm | whole)
        members = [(where, seen.batch.weights[where]) for where in places.values()]
        level, spread = self._sums(seen, _matrix([*members, *eras.values()], len(arm)))
        # `tabular_model` gives clicks a Normal likelihood on purpose, and claims only their mean.
        only_mean = "scales" in self._program.learned_settings and len(np.unique(seen.values)) <= 2
        names = element_names(repr(outcome.name), outcome.shape, outcome.coords)
        for what, levels, spreads in zip(names, level, spread, strict=True):
            kinds = [(levels, ("higher", "lower"))]
            if not only_mean:
                kinds.append((spreads, ("more spread out", "less spread out")))
            for sums, words in kinds:
                subjects = [
                    Subject(*(f"{what} is {word} than predicted for {place}" for word in words))
                    for place in places
                ]
                self.misfit.add(sums[: len(places)], subjects)
            if len(by_arm) > 2:
                # A wrong curve misses many arms, each by too little to stand out.
                misses = (standardised(levels[: len(by_arm)]) ** 2).sum(0, keepdims=True)
                self.misfit.add(misses, [Subject(f"{what} misses the arms taken together", "")])
            changes = [
                Subject(f"{what} is lower for {place}", f"{what} is higher for {place}", when)
                for place, when in eras
            ]
            self.drift.add(levels[len(places) :], changes)

    def _slices(self, seen: Observations, by_arm: dict[str, Array]) -> dict[str, Array]:
        """Group the rows by bins of each input, and return their positions by each group's name.

        A misfit in some contexts can cancel out in an arm's total, so these groups are tested too.
        """
        program, slices = self._program, {}
        for name in program.schema.outcome_reads[seen.batch.outcome]:
            of_arm = name in program.arms.fixed
            if name not in program.schema.inputs or (of_arm and "rows at no arm" not in by_arm):
                continue
            columns = seen.batch.columns[name].reshape(len(seen.rows), -1)
            scopes = {"": np.arange(len(columns))}
            if not of_arm and len(by_arm) * columns.shape[1] <= 200:
                scopes |= {f"{place} and ": where for place, where in by_arm.items()}
            field = program.schema.inputs[name]
            for label, values in zip(field.element_names[:50], columns.T, strict=False):
                for scope, where in scopes.items():
                    for text, inside in _bins(values[where], field).items():
                        slices[f"{scope}{label} {text}"] = where[inside]
        return slices

    def _eras(
        self, seen: Observations, places: dict[str, Array]
    ) -> dict[tuple[str, str], tuple[Array, Array]]:
        """Return contrasts between each group's earlier and later rows, to test for drift.

        `places` gives each group's row positions by name. A group is split at up to four points.
        The result maps (name, description of the split) to row positions and their weights in the
        contrast. Rows with a count above 1 have no order in time, and are left out.
        """
        eras, ordered = {}, self._rows.count[seen.rows] == 1
        for place, where in places.items():
            where = where[ordered[where]]
            if len(where) < _FEWEST_TO_SPLIT:
                continue
            weights = seen.batch.weights[where]
            cuts = weights.cumsum().searchsorted(np.array([0.25, 0.5, 0.75, 0.9]) * weights.sum())
            for cut in cuts.clip(max=len(where) - 2):
                early = np.arange(len(where)) <= cut
                when = f" after round {self._rows.rounds[seen.rows[where[cut]]]} than before"
                eras[place, when] = where, weights * (early - weights @ early / weights.sum())
        return eras

    def _sums(self, seen: Observations, groups: sparse.csc_array) -> Array:
        """Sum the outcomes' normal scores, and also their squares, over each group of rows.

        The result has shape (2, elements of the outcome, groups, 1 + replicates). On the last axis,
        the observed outcomes come first, averaged over the draws of θ.
        """
        parts = seen.values[0].size
        sums = np.zeros((2, parts, groups.shape[0], _DRAWS, 1 + _COPIES))
        done = 0
        for rows, copies in self._blocks(seen):
            report("Checking the fit", done / len(seen.rows))
            done += len(rows)
            scores, distinct = normal_scores(self._with_copies(seen.take(rows), copies))
            # For an outcome of two values, the spread says no more than the level.
            is_varied = distinct > 2
            kinds = [scores, scores**2 * is_varied] if is_varied.any() else [scores]
            # If the model is right, an outcome and its copies are exchangeable. So a replicate may
            # take any of them in each block, which makes this an exact permutation test.
            taken = np.append(0, self._rng.permutation(np.arange(1, 1 + _COPIES) % (1 + copies)))
            members = groups[:, rows]
            for total, terms in zip(sums, kinds, strict=False):
                for part, term in enumerate(terms):
                    by_copy = (members @ term.reshape(len(rows), -1)).reshape(-1, *term.shape[1:])
                    total[part] += by_copy[..., taken]
        sums -= sums.mean(-1, keepdims=True)
        observed = sums[..., 0].mean(-1, keepdims=True)
        return np.concatenate([observed, sums[..., 1:].reshape(*sums.shape[:3], -1)], -1)

    def _blocks(self, seen: Observations) -> Iterator[tuple[Array, int]]:
        """Yield random blocks of row positions, each with its number of simulations per row."""
        place_in_arm = np.empty(len(seen.rows), int)
        for where in _groups(self._rows.arm[seen.rows]).values():
            place_in_arm[where] = self._rng.permutation(len(where))
        first, rest = np.split(place_in_arm.argsort(), [_FULLY_COPIED])
        width = sum(column[0].size for column in seen.batch.columns.values())
        size = max(_DRAWS * seen.values[0].size, width // 8)
        for rows, copies, fewest in (first, _COPIES, 1), (rest, _FEW_COPIES, _FEWEST_BLOCKS):
            count = max(fewest, ceil(len(rows) * copies * size / _BLOCK))
            blocks = np.array_split(self._rng.permutation(rows), count)
            yield from ((block, copies) for block in blocks if len(block))

    def _with_copies(self, seen: Observations, copies: int) -> Array:
        """Return each observed outcome followed by `copies` simulations of it.

        The result has shape (elements of the outcome, rows, draws of θ, 1 + copies).
        """
        n, parts = len(seen.rows), seen.values[0].size
        values = np.empty((parts, n, _DRAWS, 1 + copies))
        values[..., 0] = seen.values.reshape(-1, parts).T[..., None]
        drawn = seen.replicates(self._draws, self._rng, copies)
        values[..., 1:] = drawn.reshape(_DRAWS, copies, n, parts).transpose(3, 2, 0, 1)
        return values


def normal_scores(values: Array) -> tuple[Array, Array]:
    """Return the normal quantiles of the ranks on the last axis, and the counts of distinct values.

    Tied values share their mean rank.

    SciPy's `rankdata` and a quantile for each element take several times as long.
    """
    size = values.shape[-1]
    order = values.reshape(-1, size).argsort()
    order += np.arange(0, values.size, size)[:, None]
    ordered = values.take(order)
    is_first = np.ones(order.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
    firsts = np.flatnonzero(is_first)
    ties, scores = np.diff(firsts, append=values.size), np.empty(values.size)
    by_rank = ndtri(np.arange(2 * size + 1) / (2 * size + 2))  # ties give ranks in steps of a half
    scores[order.ravel()] = by_rank[2 * (firsts % size) + ties + 1].repeat(ties)
    distinct = np.count_nonzero(is_first, axis=1).reshape(*values.shape[:-1], 1)
    return scores.reshape(values.shape), distinct


def _groups(codes: Array) -> dict[int, Array]:
    order = codes.argsort(kind="stable")
    values, starts = np.unique(codes[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=True))


def _bins(values: Array, field: Field) -> dict[str, Array]:
    """Split an input's values into bins, and return a boolean mask for each bin by its name.

    The names are for messages, such as "= 'red'", "from 0 to 2.5" or "missing". There are no bins
    if the values are few or all equal.
    """
    if len(values) < _FEWEST_TO_SPLIT:
        return {}
    levels = np.unique(values)
    if len(levels) == 1:
        return {}
    is_known, names = values != field.gap, {code: label for label, code in field.codes.items()}
    bins = {} if is_known.all() else {"missing": ~is_known}
    levels = levels[levels != field.gap].astype(float).tolist()
    if field.labelled and not field.step and len(levels) > 3 * _BINS:
        # Categories have no order, so take the most frequent.
        levels = np.argsort(-np.bincount(values[is_known]), kind="stable")[: 3 * _BINS].tolist()

    def shown(value: float, digits: int) -> str:
        label = names.get(round(value), value)
        if isinstance(label, float):
            return f"{label:.{digits}g}"
        return repr(label) if isinstance(label, str) else label_text(label)

    if len(levels) <= 3 * _BINS:
        return bins | {f"= {shown(level, 6)}": values == level for level in levels}
    edges = np.unique(np.quantile(values[is_known], np.linspace(0, 1, _BINS + 1)))
    codes = np.where(is_known, edges[1:-1].searchsorted(values), -1)
    for code, (low, high) in enumerate(pairwise(edges.tolist())):
        bins[f"from {shown(low, 3)} to {shown(high, 3)}"] = codes == code
    return bins


def _matrix(groups: list[tuple[Array, Array]], rows: int) -> sparse.csc_array:
    members, weights = map(np.concatenate, zip(*groups, strict=True))
    pointers = np.cumsum([0, *(len(where) for where, _ in groups)])
    return sparse.csr_array((weights, members, pointers), (len(groups), rows)).tocsc()
