"""The metric of the gradient moves survives particles that have all but collapsed."""

import numpy as np

from bayesbandits.inference.particles.hamiltonian import metric_root


def test_copies_of_two_particles_on_a_cliff_still_give_a_metric():
    rng = np.random.default_rng(0)
    points, gradients = rng.normal(size=(2, 8, 4, 2)).repeat(64, -1)
    root = metric_root(points, 1e15 * gradients)
    assert np.isfinite(root).all()
