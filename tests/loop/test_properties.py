"""Seeded property-based tests."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import bayesbandits as bb
from bayesbandits.data.batch import Batch
from bayesbandits.inference.gaussian.core.base import Slopes
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian
from bayesbandits.inference.gaussian.core.fading import FadingGaussian
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.inference.weights import systematic

numbers = st.floats(-5, 5).map(lambda x: round(x, 2))
seeds = st.integers(0, 2**32)


@cache
def three_coins():
    return bb.RewardModel(bb.bernoulli_model(3), {"arm_index": range(3)})


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(-1, 2)), max_size=30), seeds)
def test_any_order_of_reports_gives_the_counts_of_the_valid_ones(reports, seed):
    bandit = bb.Bandit(three_coins(), seed=seed)
    decisions, accepted = bandit.select_many(10), {}
    for which, outcome in reports:
        valid = outcome in (0, 1) and accepted.setdefault(which, outcome) == outcome
        try:
            bandit.update(decisions[which], outcome)
        except ValueError:
            assert not valid
        else:
            assert valid
    expected = np.ones((2, 3))
    for which, outcome in accepted.items():
        expected[outcome, decisions[which].arm] += 1
    (cells,) = bandit.engine._cells
    np.testing.assert_array_equal([cells.b, cells.a], expected)


@given(
    arrays(float, (12, 7), elements=numbers, fill=st.just(0.0)), arrays(float, 12, elements=numbers)
)
def test_every_storage_agrees_with_one_dense_gaussian(design, y):
    covariance = np.linalg.inv(np.eye(7) + design.T @ design / 0.5)
    mean = covariance @ design.T @ y / 0.5
    misfit = mean @ mean + np.sum((y - design @ mean) ** 2) / 0.5
    arms = np.array([[4, 0, 2], [1, 5, 3]])
    for z in BlockGaussian(7), BlockGaussian(7, arms), FadingGaussian(7, arms):
        for slopes, value in zip(design, y, strict=True):
            z = z.copy()
            z.add_rows([(Slopes.of(slopes), 1 / 0.5, value / 0.5)])
        root = (z.normals(np.eye(7)) - z.mean).T
        np.testing.assert_allclose(root @ root.T, covariance, atol=1e-9)
        np.testing.assert_allclose(z.mean, mean, atol=1e-9)
        np.testing.assert_allclose(z.misfit, misfit, 1e-9, 1e-9)
        moments = mean.sum(), covariance.sum()
        np.testing.assert_allclose(z.moments(Slopes.of(np.ones(7))), moments, atol=1e-8)


@pytest.mark.parametrize("roots", [1, 3])
def test_a_stack_of_roots_agrees_with_dense_gaussians_while_updates_wait(roots):
    rng, size = np.random.default_rng(0), 40
    design, y = rng.normal(size=(roots, 13, size)), rng.normal(size=(3, 13, 1))
    z = RootGaussian(np.zeros((3, 1, size)), np.tile(np.eye(size), (roots, 1, 1)))
    for row in range(13):
        slopes = design[:, row, None]
        projected, errors = z.project(slopes), y[:, row, None] - z.mean @ slopes.mT
        z = z.after(z.potter(projected, projected @ projected.mT, 2.0, 2 * errors))
    covariances = np.linalg.inv(np.eye(size) + 2 * design.mT @ design)
    np.testing.assert_allclose(z.mean.mT, 2 * covariances @ design.mT @ y, atol=1e-10)
    root = z.take(roots - 1).spread(np.eye(size))
    np.testing.assert_allclose(root.T @ root, covariances[-1], atol=1e-10)


@given(st.lists(st.tuples(st.integers(0, 2), numbers, st.integers(1, 5)), min_size=1), numbers)
def test_compression_keeps_a_normal_likelihood(rows, slope):
    def total(batch):
        return batch.weights @ stats.norm.logpdf(
            batch.columns["y"], slope * batch.columns["x"], 0.7
        )

    x, y, weights = np.array(rows, float).T
    batch = Batch("y", {"x": x, "y": y}, weights)
    for compressed in (
        batch.grouped(),
        batch.two_point(),
        batch.two_point().join(batch).two_point(),
    ):
        share = compressed.weights.sum() / weights.sum()
        np.testing.assert_allclose(total(compressed), share * total(batch), 1e-9)
    assert len(batch.two_point()) <= 6


@given(arrays(float, (2, 6), elements=st.integers(0, 9)).filter(lambda w: w.sum(1).all()), seeds)
def test_resampling_is_proportional_within_each_population(weights, seed):
    counts = np.bincount(systematic(weights, 20, np.random.default_rng(seed)), minlength=12)
    assert np.abs(counts.reshape(2, 6) - 20 * weights / weights.sum(1, keepdims=True)).max() < 1
