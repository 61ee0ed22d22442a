"""The gaussian engine under `Discount`, against the weighted regression that it amounts to."""

import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb
from bayesbandits.inference.gaussian.core.base import Slopes
from bayesbandits.inference.gaussian.core.fading import FadingGaussian
from bayesbandits.inference.gaussian.discounted import DiscountedGaussianEngine


def regression(design, values, weights, prior_sd=1.0):
    """Return the mean, a root of the covariance and the misfit, without squaring the design."""
    size, roots = design.shape[1], np.sqrt(weights)
    stacked = np.vstack([design * roots[:, None], np.eye(size) / prior_sd])
    q, r = np.linalg.qr(stacked)
    mean = np.linalg.solve(r, q.T @ (target := np.r_[values * roots, np.zeros(size)]))
    return mean, np.linalg.inv(r), np.sum((target - stacked @ mean) ** 2)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (2, 2), (3, 6), (1, 40)])
@pytest.mark.parametrize("largest", [1, 3e3, 1e9])
def test_blocks_match_the_regression_however_the_features_are_scaled(shape, largest):
    rng, size = np.random.default_rng(0), np.prod(shape)
    fading = FadingGaussian(size, members := rng.permutation(size).reshape(shape))
    scales, truth = np.geomspace(largest, 1, shape[1]), rng.normal(size=size)
    design, values = np.zeros((60, size)), np.zeros(60)
    for row, block in enumerate(rng.integers(shape[0], size=60)):
        design[row, members[block]] = x = rng.normal(0, scales)
        values[row] = rng.normal(design[row] @ truth)
        fading.discount(0.9)
        fading.add_rows([(Slopes(members[block], x), 1.0, values[row])])
        if row not in (0, 3, 59):
            continue
        weights = 0.9 ** np.arange(row, -1, -1)
        mean, root, misfit = regression(design[: row + 1], values[: row + 1], weights)
        slopes = np.zeros((shape[0], size))
        np.put_along_axis(slopes, members, probe := rng.normal(size=shape), 1)
        sds, (means, variances) = (
            np.linalg.norm(slopes @ root, axis=1),
            np.squeeze(fading.block_moments(probe[:, None]), 2),
        )
        assert (means - slopes @ mean) / sds == pytest.approx(0, abs=1e-3)
        assert np.sqrt(variances) == pytest.approx(sds, rel=1e-5)
        joined = fading.copy()
        joined.add_rows([(Slopes.of(np.ones(size)), 1e-30, 0.0)])
        assert joined.aligned == (shape[0] == 1)
        for each in fading, joined:
            assert slopes @ (each.mean - mean) / sds == pytest.approx(0, abs=1e-3)
            variances = [each.moments(Slopes.of(own))[1] for own in slopes]
            assert np.sqrt(variances) == pytest.approx(sds, rel=1e-5)
            assert each.misfit == pytest.approx(misfit, rel=1e-4)


def blend(shared=False, noise=False):
    """Each of two arms has its own weights, and a row between them reads both."""
    with pm.Model() as model:
        share, x = pm.Data("share", [0.0]), pm.Data("x", np.zeros((1, 2)))
        sd = pm.math.sqrt(pm.InverseGamma("variance", 3, 2)) if noise else 1.0
        w = pm.Normal("w", 0, 2 * sd, shape=(2, 2))
        mean = (1 - share * (1 - shared)) * (x @ w[0]) + share * (x @ w[1]) + 1.5
        pm.Normal("y", mean, 0.5 * sd, observed=[0.0])
    return bb.RewardModel(model, {"share": [0.0, 1.0]})


def assert_exact(bandit, shared, noise):
    def design(share, x):
        return np.c_[(1 - share[:, None] * (not shared)) * x, share[:, None] * x]

    rows, x = bandit.history().dropna(subset="y"), np.array([1.0, -2.0])
    rows = rows[rows["settled"]] if "settled" in rows else rows
    past, weights = design(rows["share"].to_numpy(), np.stack(rows["x"])), rows["weight"].to_numpy()
    mean, root, misfit = regression(past, rows["y"].to_numpy() - 1.5, weights / 0.25, 2)
    variance = (2 + misfit / 2) / (3 + weights.sum() / 2 - 1) if noise else 1
    new = design(np.array([0.0, 1.0]), x)
    means, sds = new @ mean + 1.5, np.linalg.norm(new @ root, axis=1) * np.sqrt(variance)
    summary = bandit.summary({"x": x})
    assert (summary["mean"].to_numpy() - means) / sds == pytest.approx(0, abs=0.02)
    assert summary["sd"].to_numpy() == pytest.approx(sds, rel=0.02)
    situation = bandit._loop.offer.situation({"x": x}, None)
    draws = np.array([situation.draw_scores() for _ in range(2000)])
    assert (draws.mean(0) - means) / sds == pytest.approx(0, abs=0.1)
    assert draws.std(0) == pytest.approx(sds, rel=0.09)


@pytest.mark.slow
@pytest.mark.parametrize("expiry", [None, bb.Expiry(outcome=0.0, rounds=2)])
@pytest.mark.parametrize(("shared", "noise"), [(False, False), (False, True), (True, False)])
def test_decisions_use_exact_weights_through_delays_batches_and_files(
    shared, noise, expiry, tmp_path
):
    model, rng = blend(shared, noise), np.random.default_rng(0)
    rules = {"forgetting": bb.Discount(0.9), "expiry": expiry}
    bandit = bb.Bandit(model, seed=0, journal=tmp_path / "log.db", **rules)
    assert isinstance(bandit.engine, DiscountedGaussianEngine)
    assert bandit.engine._z.aligned != shared

    def play(rounds):
        for x in rng.normal(size=(rounds, 2)):
            bandit.update(bandit.select({"x": x}), rng.normal(x.sum()))

    expired = bandit.select({"x": [1, 1]})
    play(25)
    late, *batch = bandit.select_many({"x": rng.normal(size=(4, 2))})
    play(3)
    bandit.update(late, 9.0)
    bandit.update(batch[1], -4.0)
    assert_exact(bandit, shared, noise)
    bandit.update(expired, 30.0)
    with pytest.raises(ValueError, match="'y'"):
        bandit.update(batch[0], 1e200)
    assert_exact(bandit, shared, noise)
    bandit.learn({"share": [1, 0.3, 0.3], "x": [[1, 2], [0, 1], [0, 1]], "y": [1, 2, 5]})
    play(2)
    assert_exact(bandit, shared, noise)
    assert_exact(bb.Bandit(model, seed=1, journal=tmp_path / "log.db", **rules), shared, noise)

    bandit.save(tmp_path / "saved.bandit")
    loaded = bb.Bandit.load(tmp_path / "saved.bandit", model)
    assert np.array_equal(*(b.summary({"x": [1, 1]}) for b in (bandit, loaded)))
    bandit.select_many({"x": np.zeros((300, 2))})  # the weights return to their prior
    assert_exact(bandit, shared, noise)


def test_it_stays_exact_in_the_background():
    bandit = bb.Bandit(blend(), seed=0, forgetting=bb.Discount(0.95), background=True)
    rng = np.random.default_rng(0)
    for step, xs in enumerate(rng.normal(size=(30, 3, 2))):
        for decision in (decisions := bandit.select_many({"x": xs})):
            bandit.update(decision, rng.normal())
        if step % 10 == 5:
            bandit.correct(decisions[0], 8.0)
    assert_exact(bandit, False, False)


def test_playing_needs_no_refit():
    bandit = bb.Bandit(
        bb.linear_model(3, 2, prior_sd=1, noise_sd=1), seed=0, forgetting=bb.Discount(0.5)
    )
    engine = bandit.engine
    for xs in np.random.default_rng(0).normal(size=(100, 2, 2)):
        for decision in bandit.select_many({"x": xs}):  # the first has aged by its update
            bandit.update(decision, 1.0)
    assert bandit.engine is engine
