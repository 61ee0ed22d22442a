"""Tensor functions work within a row, as PyTensor computes them, and are refused across rows."""

from itertools import batched

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.model.kernels.oracle import Leaves, Oracle
from tests.model.row_functions import ACROSS, ELEMENTWISE, GRID, WITHIN, rowwise

X = np.random.default_rng(0).uniform(0.1, 0.9, (5, 3))
GAINS = np.random.default_rng(1).normal(size=(2, 3))
# One of each kind of graph that is hard to trace.
QUICK = ["median", "median of a matrix", "tril", "split", "choose", "reshape", "grad", "diag"]
QUICK += ["lstsq", "kron_dot", "join_dims and back", "convolve1d", "a high cap", "unique"]
QUICK += ["lstsq, then a total"]


def sample(names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


def total(values):
    """Sum each row's values with unequal weights, so that their order counts."""
    if isinstance(values, list | tuple):
        return sum(map(total, values))
    values = values.astype("float64")
    while values.ndim > 1:
        values = values.cumsum(-1).sum(-1)
    return values


def of_inputs(function):
    return lambda x, gain: gain[0] * total(function(x))


def of_parameters(function):
    return lambda x, gain: total(function(pt.sigmoid(x * gain)))


def read(mean, rows, arms=X):
    with pm.Model() as model:
        x, gain = pm.Data("x", arms[:rows]), pm.Normal("gain", shape=3)
        pm.Normal("y", mean(x, gain), observed=np.zeros(rows))
    return bb.RewardModel(model, {"x": arms})._model


def by_pytensor(mean):
    """Return the function of rows and gains that PyTensor makes of the graph, with no rewrites."""
    x, gain = pt.tensor(shape=(None, 3)), pt.tensor(shape=(3,))
    function = Oracle([mean(x, gain)], Leaves([x, gain]))
    return lambda rows, gains: function([rows, gains])[0]


def assert_agrees(function, rows=1):
    def mean(x, gain):
        return of_inputs(function)(x, gain) + of_parameters(function)(x, gain)

    program, expected = read(mean, rows), by_pytensor(mean)
    means = np.array([expected(X, gains) for gains in GAINS])
    assert np.isfinite(means).all()
    columns = {"x": X, "y": np.ones(len(X))}
    np.testing.assert_allclose(program.rewards([GAINS], columns, len(X)), means, 1e-6)
    logp = program.likelihoods["y"].by_row([GAINS], columns, len(X))
    np.testing.assert_allclose(logp, stats.norm.logpdf(1, means), 1e-6)


@pytest.mark.sweep("median", "choose", "reshape", "lstsq")
@pytest.mark.parametrize("name", sample(WITHIN))
def test_a_function_within_a_row_agrees_with_pytensor(name):
    assert_agrees(WITHIN[name])


@pytest.mark.parametrize("name", ["median", "tril", "reshape"])
def test_a_placeholder_may_be_as_long_as_it_is_wide(name):
    assert_agrees(WITHIN[name], rows=3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pt.choose(x, GRID),
        lambda x: pt.ravel_multi_index([x, x[:, ::-1]], (3, 3)),
        lambda x: x & 1,
    ],
)
def test_an_input_stays_whole_for_a_function_of_integers(function):
    counts, mean = (3 * X).astype("int64"), of_inputs(function)
    program = read(mean, 1, counts)
    expected = Oracle([mean(pt.constant(counts), GAINS[0])], Leaves())(())
    np.testing.assert_allclose(program.rewards([GAINS[:1]], {"x": counts}, len(X)), expected)
    with pytest.raises(ValueError, match="must be a whole number"):
        program.schema.inputs["x"].one([0, 0.5, 1])


def test_an_input_declared_whole_takes_fractions_in_a_wrapped_graph():
    program = read(of_inputs(rowwise(lambda row: pt.diag(row).sum(0))), 1, np.eye(3, dtype=int))
    found = program.rewards([GAINS], {"x": program.schema.inputs["x"].many(X, range(5))}, 5)
    np.testing.assert_allclose(found, np.outer(GAINS[:, 0], X @ [3, 2, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("names", list(batched(ELEMENTWISE, 12)), ids=" ".join)
def test_elementwise_functions_agree_with_pytensor(names):
    # Squashed, so that no function's size hides an error in another.
    assert_agrees(lambda x: [pt.arcsinh(total(ELEMENTWISE[name](x))) for name in names])


@pytest.mark.parametrize("applied", [of_inputs, of_parameters])
@pytest.mark.parametrize("name", sample(ACROSS))
def test_a_function_across_rows_is_refused(name, applied):
    with pytest.raises(bb.ModelError, match="depend on each other"):
        read(applied(ACROSS[name]), rows=2)


def test_a_mask_that_drops_rows_is_refused_and_its_remedy_works():
    with pytest.raises(bb.ModelError, match=r"with a mask.* pm.math.where"):
        read(of_inputs(lambda x: x[x > 0.5].set(x[x > 0.5] ** 2)), rows=1)
    assert_agrees(lambda x: pm.math.where(x > 0.5, x**2, x))
