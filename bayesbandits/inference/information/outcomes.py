"""Quadrature nodes over a row's possible outcomes, and their likelihoods.

A *node* is one possible value of all of a row's outcomes, and its *mass* is its quadrature weight.
The outcomes are flattened into one vector, whose entries are called *elements*.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import ModelError
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.model.expressions import family_of
from bayesbandits.model.for_policies import plain_laws
from bayesbandits.model.kernels.likelihood import finite

# A scalar outcome has nodes at the quantiles of these normal scores, which reach both tails.
_SCORES = np.linspace(-2.7, 2.7, 16)
_LEVELS, _MASSES = ndtr(_SCORES), softmax(-(_SCORES**2) / 2)
# Whole numbers with up to this many values are listed. Several real numbers get this many samples.
_MOST_LISTED, _SAMPLES = 24, 64
_MOST_BINARY = 5
# A distribution that only PyTensor can simulate takes one draw of θ at a time, so each draw
# simulates many copies of a row.
_LOOPED_DRAWS, _COPIES = 32, 64


class Nodes(NamedTuple):
    """The quadrature nodes of some rows. `values` and `masses` have first axes (nodes, rows).

    A row with fewer nodes than the others is padded with nodes of zero mass.
    """

    values: dict[str, Array]
    masses: Array
    is_listed: Array  # for each row, whether its nodes list all its values
    sources: int  # unlisted rows' nodes were simulated from this many of the first draws


def nodes_of(draws: ThetaDraws, columns: Columns, n: int, seed: int) -> Nodes:
    """Return quadrature nodes for each row, placed by its posterior predictive distribution."""
    program = draws.program
    fields, is_plain = program.schema.outcomes, program.derive(plain_laws)
    laws = [family_of(outcome.dist) for outcome in program.graph.outcomes.values()]
    shapes = {field.shape for field in fields.values()}
    if set(laws) == {"Bernoulli"} and shapes == {()} and len(laws) <= _MOST_BINARY:
        table = np.array(list(product((0, 1), repeat=len(laws))))
        table, masses, is_listed = table[:, None].repeat(n, 1), np.ones((len(table), n)), [True] * n
    else:
        samples = (_plain_samples if is_plain else _looped_samples)(draws, columns, n, seed)
        found = [_place(own, all(field.whole for field in fields.values())) for own in samples]
        most = max(len(own) for own, _, _ in found)
        table = np.stack([np.resize(own, (most, own.shape[1])) for own, _, _ in found], 1)
        masses = np.stack([np.append(own, np.zeros(most - len(own))) for _, own, _ in found], 1)
        is_listed = [listed for _, _, listed in found]
    ends = np.cumsum([np.prod(field.shape, dtype=int) for field in fields.values()])
    values = {
        name: own.reshape(len(table), n, *field.shape).astype(field.dtype)
        for (name, field), own in zip(fields.items(), np.split(table, ends[:-1], 2), strict=True)
    }
    sources = len(draws.weights) if is_plain else _LOOPED_DRAWS
    return Nodes(values, masses, np.array(is_listed), sources)


@np.errstate(all="ignore")
def log_likelihood(draws: ThetaDraws, columns: Columns, n: int) -> Array:
    """Return the joint logp of all the outcomes, with shape (draws, rows). It is always finite."""
    parts = [draws.log_likelihood(name, columns, n) for name in draws.program.graph.outcomes]
    return finite(sum(parts[1:], parts[0]))


def simulated(one: ThetaDraws, columns: Columns, n: int, rng: np.random.Generator) -> Columns:
    """Return the rows with outcomes simulated from one draw. An outcome may read earlier ones."""
    rows = dict(columns)
    for name in one.program.graph.outcomes:
        try:
            (drawn,) = one.replicate(Batch(name, rows, np.ones(n)), rng)
        except NotImplementedError:
            raise ModelError(
                f"InformationGain must simulate {name!r}, which has only a logp. Give its "
                "CustomDist dist= or random=."
            ) from None
        rows[name] = drawn.astype(one.program.schema.outcomes[name].dtype)
    return rows


def _place(sample: Array, is_whole: bool) -> tuple[Array, Array, bool]:
    """Choose one row's quadrature nodes from simulated outcomes with shape (samples, elements).

    Return the nodes, their unnormalised masses, and whether the nodes list every distinct value.
    They do if the outcomes are integers (`is_whole`) with few distinct values. Otherwise they are
    quantiles of a scalar outcome, or a subsample of a vector one.
    """
    is_scalar = sample.shape[1] == 1
    if is_whole:
        values = np.unique(sample)[:, None] if is_scalar else np.unique(sample, axis=0)
        if len(values) <= _MOST_LISTED:
            if is_scalar:  # a value that is too rare to have been drawn may still tell most
                values = np.vstack([values[:1] - 1, values, values[-1:] + 1])
            return values, np.ones(len(values)), True
    if is_scalar:
        return np.sort(sample, 0)[(_LEVELS * len(sample)).astype(int)], _MASSES, False
    picks = np.linspace(0, len(sample) - 1, _SAMPLES).astype(int)
    return sample[picks], np.ones(_SAMPLES), False


def _plain_samples(draws: ThetaDraws, columns: Columns, n: int, seed: int) -> Iterator[Array]:
    """Yield each row's outcomes simulated with NumPy, with shape (draws, elements).

    All rows use the same random numbers, so the estimated information gain varies smoothly with a
    row's inputs.
    """
    program = draws.program
    laws = [
        (op, program.schema.outcomes[name].shape, draws.parameters(name, columns, n))
        for name, op in program.derive(plain_laws).items()
    ]

    def under(row: int, rng: np.random.Generator, kept: slice) -> Array:
        parts = []
        for op, shape, parameters in laws:
            own = [values[kept, row % values.shape[1]] for values in parameters]
            size = (len(own[0]), *shape[: len(shape) - op.ndim_supp])
            parts.append(op.rng_fn(rng, *own, size).reshape(size[0], -1))
        return np.hstack(parts)

    for row in range(n):
        simulate = partial(under, row, np.random.default_rng(seed))
        yield np.vstack(where_valid(simulate, len(draws.weights)))


def _looped_samples(draws: ThetaDraws, columns: Columns, n: int, seed: int) -> Iterator[Array]:
    """Yield each row's simulated outcomes, with shape (samples, elements), for any distribution.

    Simulating through PyTensor is slow, so it uses a few draws, and each call covers many copies of
    every row.
    """
    rng, names = np.random.default_rng(seed), draws.program.schema.outcomes
    copies = {name: column.repeat(_COPIES, 0) for name, column in columns.items()}
    singles = [draws.take(np.array([i])) for i in range(min(len(draws.weights), _LOOPED_DRAWS))]

    def under(kept: slice) -> Array:
        tables = [simulated(one, copies, n * _COPIES, rng) for one in singles[kept]]
        return np.hstack([np.dstack([t[y].reshape(n, _COPIES, -1) for y in names]) for t in tables])

    yield from np.hstack(where_valid(under, len(singles)))


def where_valid[T](under: Callable[[slice], T], size: int) -> list[T]:
    """Call `under` on slices of the draws, and leave out the draws at which it fails.

    NumPy refuses a whole array if one rate in it is too large, so a failing slice is halved.
    """
    parts, waiting = [], [slice(0, size)]
    while waiting:
        kept = waiting.pop()
        try:
            parts.append(under(kept))
        except ModelError:
            raise
        except ValueError:
            middle = (kept.start + kept.stop) // 2
            if middle > kept.start:
                waiting += [slice(middle, kept.stop), slice(kept.start, middle)]
    if not parts:
        raise undefined()
    return parts


def undefined() -> ValueError:
    return ValueError(
        "the outcome at some arm has no valid distribution. Look in the model for 0/0, the log or "
        "root of a negative number, or a scale that is not positive."
    )
