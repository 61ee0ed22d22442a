"""Random walks, autoregressions and spatial priors are exact when their scales are fixed."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, sparse

import bayesbandits as bb
from tests.support import draws_of, index

N = 6
STEPS = np.arange(N)
SUMS = np.tri(N)
LINKS = np.eye(N, k=1) + np.eye(N, k=-1)
PAIR, TRIPLE = np.array([[1, 0.6], [0.6, 2]]), 0.5 ** abs(STEPS[:3, None] - STEPS[:3])
ARM = np.array([0, 0, 1, 3, 3, 3, 5])
Y = np.array([1.9, 0.7, 1.4, -0.3, 0.9, 0.2, 2.2])
normal = pm.Normal.dist


def recursion(lags, means, sds):
    """Return the moments of x, where lags @ x is a vector of independent Normals."""
    inverse = np.linalg.inv(lags)
    return inverse @ means, inverse * np.square(sds) @ inverse.T


def walk(start=2.0, step=0.5, **more):
    return pm.GaussianRandomWalk("x", 0.3, step, init_dist=normal(1, start), **more)


def walk_moments(n, start=2.0, step=0.5):
    return recursion(np.eye(n) - np.eye(n, k=-1), [1] + [0.3] * (n - 1), [start] + [step] * (n - 1))


SECOND_ORDER = np.eye(N) - (0.9 * np.eye(N, k=-1) - 0.4 * np.eye(N, k=-2)) * (STEPS > 1)[:, None]
CAR_MOMENTS = STEPS / 4, np.linalg.inv(2 * (np.diag(LINKS.sum(1)) - 0.8 * LINKS))
FIELDS = {
    "walk with drift": (lambda: walk(shape=N), walk_moments(N)),
    "two walks": (
        lambda: walk(shape=(2, 3)),
        (np.tile(walk_moments(3)[0], 2), np.kron(np.eye(2), walk_moments(3)[1])),
    ),
    "correlated walks": (
        lambda: pm.MvGaussianRandomWalk(
            "x", np.zeros(2), cov=PAIR, init_dist=pm.MvNormal.dist(np.ones(2), PAIR), steps=2
        ),
        (np.ones(N), np.kron(np.tri(3) @ np.tri(3).T, PAIR)),
    ),
    "AR(2) with a constant": (
        lambda: pm.AR(
            "x", [0.5, 0.9, -0.4], 0.7, constant=True, init_dist=normal(1, 2, shape=2), shape=N
        ),
        recursion(SECOND_ORDER, [1, 1] + [0.5] * 4, [2, 2] + [0.7] * 4),
    ),
    "CAR": (lambda: pm.CAR("x", STEPS / 4, LINKS, alpha=0.8, tau=2.0), CAR_MOMENTS),
    "sparse CAR": (
        lambda: pm.CAR("x", STEPS / 4, sparse.csr_matrix(LINKS), alpha=0.8, tau=2.0),
        CAR_MOMENTS,
    ),
    "MatrixNormal": (
        lambda: pm.MatrixNormal("x", np.ones((2, 3)), rowcov=PAIR, colcov=TRIPLE),
        (np.ones(N), np.kron(PAIR, TRIPLE)),
    ),
    "KroneckerNormal": (
        lambda: pm.KroneckerNormal("x", np.ones(N), covs=[PAIR, TRIPLE], sigma=0.5),
        (np.ones(N), np.kron(PAIR, TRIPLE) + np.eye(N) / 4),
    ),
}


def bandit_with(prior):
    with pm.Model() as model:
        pm.Normal("y", prior().ravel()[index()], 0.8, observed=[0.0])
    return bb.Bandit(bb.RewardModel(model, {"arm": range(N)}), seed=0)


def assert_exact(bandit, mean, covariance):
    """Whiten the draws by the textbook posterior, so that they should be standard normal."""
    assert bandit.engine.name == "gaussian"
    bandit.learn({"arm": ARM, "y": Y})
    design = np.eye(N)[ARM]
    gain = linalg.solve(design @ covariance @ design.T + 0.64 * np.eye(len(Y)), design @ covariance)
    root = np.linalg.cholesky(covariance - gain.T @ design @ covariance)
    draws = draws_of(bandit, "x").reshape(-1, N)
    z = linalg.solve(root, (draws - mean - (Y - design @ mean) @ gain).T)
    error = 4 / np.sqrt(len(draws))
    assert z.mean(1) == pytest.approx(0, abs=error)
    assert np.cov(z) == pytest.approx(np.eye(N), abs=np.sqrt(2) * error)


@pytest.mark.sweep("CAR")
@pytest.mark.parametrize("name", FIELDS)
def test_a_field_has_the_textbook_posterior(name):
    prior, moments = FIELDS[name]
    assert_exact(bandit_with(prior), *moments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "reason"),
    [
        (lambda: walk(1e6, 1e-3, shape=N), "too far apart"),
        (
            lambda: pm.RandomWalk(
                "x", innovation_dist=pm.StudentT.dist(3), init_dist=normal(), shape=N
            ),
            "RandomWalk prior",
        ),
    ],
    ids=["lost in rounding", "heavy-tailed steps"],
)
def test_a_field_that_would_not_be_exact_is_declined(prior, reason):
    bandit = bandit_with(prior)
    assert bandit.engine.name == "smc"
    assert reason in str(bandit)
