"""Basis functions for a table of numbers and categories, fitted to some typical rows.

Each function is written once, in PyTensor, and is evaluated on the typical rows to centre and scale
it. No step uses the outcomes, and none depends on a column's unit.

A *block* is a set of basis functions whose weights share one prior sd.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from bayesbandits.data.types import Array
from bayesbandits.model.kernels.oracle import evaluate

# A history uses NaN for a value that is not known yet, so a missing number needs another marker.
MISSING = -1e100
_KNOTS = 17
# A number's score blends its rank-based normal score, which is robust to skew, with its z-score.
# The z-score is clipped at `_MOST_SDS`.
_SHARE_OF_RANK, _MOST_SDS = 0.5, 3.0
_CURVES_IN_ALL, _MOST_CURVES = 60, 8
_INDICATOR_SCALE = 1.5  # an indicator's weight relative to a score's, in distances between rows
_LENGTH_SCALE = 0.7  # as a share of the typical distance between two rows
_JITTER = 1e-4
# Landmarks are the inducing points of a Gaussian process, ordered from coarse to fine. Each band of
# them has its own prior scale, and learning those scales sets the length scale.
_BANDS = (4, 16, 64)
# Each kind's prior variance of the reward, as a multiple of the noise variance.
_VARIANCES = {"level": 0.3, "linear": 0.5, "curve": 0.2, "interactions": 1.0}


@dataclass(frozen=True)
class Basis:
    values: Variable  # with shape (rows, functions)
    blocks: list[str]  # each is a kind, a colon and a name
    block_of: Array  # the block of each function
    sds: Array  # by block, the prior sd of its weights as a multiple of the noise sd


def basis_of(
    numbers: dict[str, tuple[Variable, Array]],
    categories: dict[str, tuple[Variable, Array]],
    landmarks: int,
) -> Basis:
    """Build the basis for some numeric and categorical columns.

    Each column is a pair. Its first item is a `pm.Data` that holds the typical rows. Its second
    item is a numeric column's values in all the rows, or the number of rows at each level of a
    category.
    """
    parts: list[tuple[Any, list[str]]] = []  # some functions, and each one's block
    coordinates = []
    if numbers:
        scores, names = _scores(numbers), list(numbers)
        parts.append((scores, [f"linear: {name}" for name in names]))
        parts += _curves(scores, numbers)
        coordinates.append(scores)
    for indicators, names in _missing_indicators(numbers) + _levels(categories, 2 * landmarks):
        parts.append((indicators - evaluate(indicators).mean(0), [f"linear: {n}" for n in names]))
        coordinates.append(_INDICATOR_SCALE * indicators)
    parts.append(_interactions(pt.concatenate(coordinates, 1), landmarks))
    parts.insert(0, (pt.ones_like(coordinates[0][:, :1]), ["level: all"]))
    values = pt.concatenate([functions for functions, _ in parts], 1)
    owners = [name for _, names in parts for name in names]
    blocks = {name: code for code, name in enumerate(dict.fromkeys(owners))}
    kinds = np.array([n.partition(":")[0] for n in owners])
    squares = (evaluate(values) ** 2).mean(0)
    sds = [
        np.sqrt(_VARIANCES[kind] / (squares[kinds == kind].sum() or 1))
        for kind in (name.partition(":")[0] for name in blocks)
    ]
    return Basis(values, list(blocks), np.array([blocks[name] for name in owners]), np.array(sds))


def _stacked(columns: list[Variable]) -> Any:
    return pt.concatenate([column[:, None] for column in columns], 1)


def _scores(numbers: dict[str, tuple[Variable, Array]]) -> Any:
    """Transform each numeric column, piecewise linearly, to a score with mean 0 and sd 1.

    The result has shape (rows, columns). A missing value scores 0.
    """
    starts, ends, slopes = np.zeros((3, len(numbers), _KNOTS + 1))
    origins = np.zeros(len(numbers))
    for column, (_, values) in enumerate(numbers.values()):
        knots, scores = _knots(np.sort(values[values != MISSING]))
        count = len(knots) - 1
        starts[column, :count], ends[column, :count] = knots[:-1], knots[1:]
        slopes[column, :count], origins[column] = np.diff(scores) / np.diff(knots), scores[0]
    x = _stacked([variable for variable, _ in numbers.values()])
    rises = (pt.minimum(pt.maximum(x[:, :, None], starts), ends) - starts) * slopes
    return pt.switch(x > MISSING, origins + rises.sum(2), 0.0)


def _knots(ordered: Array) -> tuple[Array, Array]:
    low, high = ordered[0], ordered[-1]
    mean, sd = ordered.mean(), ordered.std()
    levels = np.array([0, *ndtr(np.linspace(-2.5, 2.5, _KNOTS - 2)), 1])
    quantiles = ordered[(levels * (len(ordered) - 1)).astype(int)]
    bends = np.clip(mean + sd * np.array([-_MOST_SDS, _MOST_SDS]), low, high)
    knots = np.unique([*quantiles, *bends])

    def standardised(scores: Array) -> Array:
        at_rows = np.interp(ordered, knots, scores)
        return (scores - at_rows.mean()) / at_rows.std()

    below = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / 2
    ranks = standardised(ndtri((below + 0.5) / (len(ordered) + 1)))
    values = standardised(knots.clip(*bends))
    return knots, standardised(_SHARE_OF_RANK * ranks + (1 - _SHARE_OF_RANK) * values)


def _curves(scores: Any, numbers: dict[str, tuple[Variable, Array]]) -> list[tuple[Any, list[str]]]:
    """Return cosine basis functions of each numeric column's score, and their blocks' names.

    Their amplitudes fall as 1 / frequency, as in the Fourier series of a random walk.
    """
    typical = evaluate(scores)
    curved = [j for j, own in enumerate(typical.T) if len(np.unique(own)) > 3]
    count = min(_CURVES_IN_ALL // max(len(curved), 1), _MOST_CURVES)
    if not (curved and count):
        return []
    columns, orders = np.repeat(curved, count), np.tile(np.arange(2, count + 2), len(curved))
    lows, spans = typical.min(0)[columns], np.ptp(typical, axis=0)[columns]
    waves = pt.cos((scores[:, columns] - lows) * (np.pi * orders / spans)) / orders
    names = list(numbers)
    return [(waves - evaluate(waves).mean(0), [f"curve: {names[j]}" for j in columns])]


def _missing_indicators(numbers: dict[str, tuple[Variable, Array]]) -> list[tuple[Any, list[str]]]:
    """Give each column with missing values an indicator, as missingness may be informative."""
    incomplete = {name: x for name, (x, values) in numbers.items() if (values == MISSING).any()}
    if not incomplete:
        return []
    is_missing = pt.switch(
        _stacked(list(incomplete.values())) > MISSING, np.float64(0), np.float64(1)
    )
    return [(is_missing, [f"{name} is missing" for name in incomplete])]


def _levels(
    categories: dict[str, tuple[Variable, Array]], most: int
) -> list[tuple[Any, list[str]]]:
    """Return indicators of the `most` commonest category levels, and each one's column name.

    The remaining levels of each column share one indicator.
    """
    if not categories:
        return []
    counts = np.concatenate([own for _, own in categories.values()])
    is_kept = np.zeros(len(counts), bool)
    is_kept[np.argsort(-counts, kind="stable")[:most]] = True
    is_kept &= counts > 0
    places, owners, start = [], list[int](), 0
    for column, (codes, own) in enumerate(categories.values()):
        kept = is_kept[start : start + len(own)]
        start += len(own)
        place = len(owners) + np.where(kept, kept.cumsum() - 1, kept.sum())
        places.append(pt.constant(place.astype(float))[codes])
        owners += [column] * (kept.sum() + bool(own[~kept].any()))
    is_level = pt.eq(_stacked(places)[:, np.array(owners)], np.arange(len(owners), dtype=float))
    names = list(categories)
    return [(is_level.astype("float64"), [names[column] for column in owners])]


def _interactions(coordinates: Any, most: int) -> tuple[Any, list[str]]:
    """Return basis functions for a Matérn 3/2 Gaussian process, and their blocks' names.

    The process is approximated with up to `most` inducing points.
    """
    typical = evaluate(coordinates)
    scale = np.sqrt(3 / (2 * typical.var(0).sum() or 1)) / _LENGTH_SCALE
    landmarks = _landmarks(typical, most) * scale
    distances = cdist(landmarks, landmarks)
    root = np.linalg.cholesky(
        (1 + distances) * np.exp(-distances) + _JITTER * np.eye(len(landmarks))
    )
    points = coordinates * scale
    squares = (points**2).sum(1)[:, None] + (landmarks**2).sum(1) - pt.dot(points, 2 * landmarks.T)
    distance = pt.sqrt(pt.maximum(squares, 0))
    whitening = solve_triangular(root, np.eye(len(root)), lower=True).T.copy()
    functions = pt.dot((1 + distance) * pt.exp(-distance), whitening)
    bands = np.searchsorted(_BANDS, np.arange(len(root)), "right")
    return functions - evaluate(functions).mean(0), [f"interactions: band {b + 1}" for b in bands]


def _landmarks(points: Array, most: int) -> Array:
    """Choose up to `most` of the points as inducing points, by k-means++ with a fixed seed."""
    rng, chosen = np.random.default_rng(0), [0]
    nearest = ((points - points[0]) ** 2).sum(1)
    while len(chosen) < most and nearest.any():
        chosen.append(int(rng.choice(len(points), p=nearest / nearest.sum())))
        nearest = np.minimum(nearest, ((points - points[chosen[-1]]) ** 2).sum(1))
    return points[chosen]
