"""A batch of θ is evaluated by whole arrays, and not in a loop."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from scipy import stats

from bayesbandits.model.expressions import op_of
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import stabilize, vectorize


def test_a_shape_that_every_theta_shares_needs_no_loop():
    predictor, y = pt.dvector(), np.array([0, 3, 7])
    logp = pm.logp(pm.Poisson.dist(pt.exp(predictor)), y)
    outputs = stabilize([logp + pt.zeros(predictor.shape).cumsum()])
    batched = vectorize(outputs, [predictor])[1]
    assert not any(isinstance(op_of(v), Blockwise) for v in ancestors(batched))
    trials = np.random.default_rng(0).normal(size=(5, 3))
    (found,) = Kernel(outputs, [predictor]).batch([trials])
    np.testing.assert_allclose(found, stats.poisson.logpmf(y, np.exp(trials)), 1e-6)
