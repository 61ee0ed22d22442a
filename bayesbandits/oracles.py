"""Oracles for `Bandit.select_set`. Each returns the set of arms with the highest total score.

An oracle is any function from a `pandas.Series` of scores, by label, to a list of labels. Higher
scores are always better: when minimising, they are the negated costs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from bayesbandits.data.types import Label
from bayesbandits.errors import require_count, require_flag

if TYPE_CHECKING:
    from bayesbandits.policies.situation import Situation

__all__ = ["assignment", "shortest_path", "top_k"]

type Oracle = Callable[[pd.Series], Sequence[Label]]

# With no model, a positive total after this many outcomes shows that the costs were not negated.
_ENOUGH = 20


def top_k(k: int) -> Oracle:
    """Choose the k best arms, best first, or all of them if there are fewer.

    Parameters
    ----------
    k : int

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> bb.oracles.top_k(2)(pd.Series({"A": 0.3, "B": 0.1, "C": 0.8}))
    ['C', 'A']
    """
    require_count("k", k)
    return lambda scores: scores.index[np.argsort(-scores.to_numpy(), kind="stable")[:k]].tolist()


def shortest_path(source: Label, target: Label, *, directed: bool = True) -> Oracle:
    """Choose the cheapest path, in order, through arms that are labelled (from, to).

    The outcomes are costs. Give the model ``minimize=True`` or, with no model, negate them. A cost
    that is drawn or bounded below 0 counts as 0.

    Parameters
    ----------
    source, target : node
    directed : bool, default True
        If false, an arm may be crossed either way.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> costs = pd.Series({("home", "work"): 9, ("home", "park"): 3, ("park", "work"): 4})
    >>> bb.oracles.shortest_path("home", "work")(-costs)
    [('home', 'park'), ('park', 'work')]
    """
    require_flag("directed", directed)
    return _ShortestPath(source, target, directed)


@dataclass(frozen=True)
class _ShortestPath:
    source: Label
    target: Label
    directed: bool

    def _check(self, situation: "Situation") -> None:
        """Raise a ValueError if the costs seem to have been given as rewards to maximise.

        Every cost would then count as 0, so any path would be the shortest.
        """
        if situation.has_posterior:
            if situation.sign > 0:
                raise ValueError("shortest_path needs costs: give RewardModel minimize=True")
        elif situation.pulls.sum() >= _ENOUGH and situation.pulls @ situation.means > 0:
            raise ValueError("with no model, shortest_path needs each cost negated in update()")

    def __call__(self, scores: pd.Series) -> list[Label]:
        labels, costs = _pairs(scores, "(from, to)"), np.maximum(-scores.to_numpy(float), 1e-100)
        nodes: dict[Label, int] = {}
        cheapest: dict[tuple[int, ...], int] = {}
        for position in np.argsort(-costs).tolist():
            ends = tuple(nodes.setdefault(node, len(nodes)) for node in labels[position])
            cheapest[ends] = position
            if not self.directed:
                cheapest[ends[::-1]] = position
        for node in (self.source, self.target):
            if node not in nodes:
                raise ValueError(
                    f"no arm on offer touches the node {node!r}. Check the source and target "
                    "against the arms' labels."
                )
        edges = costs[list(cheapest.values())], tuple(np.array(list(cheapest), np.int32).T)
        start, at = nodes[self.source], nodes[self.target]
        path = []
        graph = csr_array(edges, (len(nodes), len(nodes)))
        previous = dijkstra(graph, indices=start, return_predecessors=True)[1].tolist()
        while at != start:
            if previous[at] < 0:
                raise ValueError(
                    f"no path leads from {self.source!r} to {self.target!r}. Offer more arms or, "
                    "if they can be crossed both ways, pass directed=False."
                )
            path.append(labels[cheapest[previous[at], at]])
            at = previous[at]
        return path[::-1]


def assignment() -> Oracle:
    """Match workers to tasks, one to one, through arms that are labelled (worker, task).

    Everyone on the smaller side is matched. A pair that is not an arm is never made.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> skill = {("Ann", "cook"): 5, ("Ann", "drive"): 4, ("Bo", "cook"): 4, ("Bo", "drive"): 1}
    >>> bb.oracles.assignment()(pd.Series(skill))
    [('Ann', 'drive'), ('Bo', 'cook')]
    """
    return _assign


def _assign(scores: pd.Series) -> list[Label]:
    labels = _pairs(scores, "(worker, task)")
    sides = dict[Label, int](), dict[Label, int]()
    rows, columns = ([s.setdefault(a[i], len(s)) for a in labels] for i, s in enumerate(sides))
    positions = np.full((len(sides[0]), len(sides[1])), -1)
    positions[rows, columns] = range(len(labels))
    table = np.where(positions < 0, -np.inf, scores.to_numpy(float)[positions])
    try:
        matched = linear_sum_assignment(table, maximize=True)
    except ValueError as error:
        raise ValueError(
            f"the arms on offer allow no full assignment ({error}). Offer enough pairs to match "
            "everyone on the smaller side."
        ) from None
    return [labels[position] for position in positions[matched]]


def _pairs(scores: pd.Series, form: str) -> list[Any]:
    labels = scores.index.tolist()
    for label in labels:
        if not (isinstance(label, tuple) and len(label) == 2):
            raise ValueError(f"this oracle needs arms that are labelled {form}, not {label!r}")
    return labels
