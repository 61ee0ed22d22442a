"""A batch of θ is evaluated by whole arrays, and not in a loop."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from scipy import stats

from bayesbandits.model.expressions import op_of
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import stabilize, vectorize
from bayesbandits.model.kernels.row_dots import with_row_dots


def test_a_shape_that_every_theta_shares_needs_no_loop():
    predictor, y = pt.dvector(), np.array([0, 3, 7])
    logp = pm.logp(pm.Poisson.dist(pt.exp(predictor)), y)
    outputs = stabilize([logp + pt.zeros(predictor.shape).cumsum()])
    batched = vectorize(outputs, [predictor])[1]
    assert not any(isinstance(op_of(v), Blockwise) for v in ancestors(batched))
    trials = np.random.default_rng(0).normal(size=(5, 3))
    (found,) = Kernel(outputs, [predictor]).batch([trials])
    np.testing.assert_allclose(found, stats.poisson.logpmf(y, np.exp(trials)), 1e-6)


@pytest.mark.parametrize(("draws", "rows"), [(1, 3), (200, 50)])
def test_looked_up_weights_are_multiplied_as_matrices(draws, rows):
    rng = np.random.default_rng(0)
    weights, index, x = pt.tensor(shape=(4, 20)), pt.lvector(), pt.tensor(shape=(None, 20))
    dots = (weights[index] * x).sum(1)
    (fused,) = with_row_dots(vectorize([dots], [weights])[1])
    assert len(fused.owner.inputs) == 3
    theta = rng.normal(size=(draws, 4, 20))
    columns = {"index": rng.integers(-4, 4, rows), "x": rng.normal(size=(rows, 20))}
    (found,) = Kernel([dots], [weights], {"index": index, "x": x}).batch([theta], columns, rows)
    np.testing.assert_allclose(found, (theta[:, columns["index"]] * columns["x"]).sum(2))
