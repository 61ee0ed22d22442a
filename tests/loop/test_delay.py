"""Silence as censored data, against quadrature with every age unbinned."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index, live_moments, quadrature


def report(bandit, waits, context=lambda t: None, outcome=1):
    """Play a round for each wait, which is infinite for a failure. Return ages and waits seen."""
    decisions, n = [], len(waits)
    for t in range(n):
        decisions.append(bandit.select(context(t), available=[0]))
        for row in np.flatnonzero(np.arange(n) + np.floor(waits) == t):
            bandit.update(decisions[row], outcome)
    ages = n - np.arange(n) - 0.5
    return ages, np.where(np.floor(waits) + 0.5 <= ages, np.floor(waits) + 0.5, np.inf)


def censored(chances, law, ages, waits):
    came = np.log(chances) + law.logpdf(np.where(np.isfinite(waits), waits, 1))
    return np.where(np.isfinite(waits), came, np.log1p(-chances * law.cdf(ages))).sum(-1)


def drawn_waits(chances, n=200, mean=60):
    rng = np.random.default_rng(0)
    return np.where(rng.random(n) < chances, rng.exponential(mean, n), np.inf)


def test_the_rate_and_the_wait(tmp_path):
    model = bb.bernoulli_model(2)
    bandit = bb.Bandit(model, delay=bb.Delay(rounds=30), seed=0)
    bandit.learn({"arm": [0, 0], "reward": [1, 0]})
    seen = report(bandit, drawn_waits(0.4))

    def logp(p, log_wait):
        law = stats.expon(scale=np.exp(log_wait)[..., None])
        prior = np.log(p * (1 - p)) + stats.norm.logpdf(log_wait, np.log(30))
        return prior + censored(p[..., None], law, *seen)

    means, sds = quadrature(logp, (0, 1, 60), (2, 7, 60))
    bandit.save(tmp_path / "saved")
    for each in bandit, bb.Bandit.load(tmp_path / "saved", model), bandit.as_of(202):
        posterior = each.posterior().posterior.sel(arm=0)
        found = np.column_stack(
            [np.ravel(posterior["p"]), np.log(np.ravel(posterior["mean_wait"]))]
        )
        assert_moments(found, means, sds, ess=1000)
    assert live_moments(bandit, "p")[0][0] == pytest.approx(means[0], abs=0.35 * sds[0])
    assert bandit.diagnose().checks["status"].tolist() == ["ok"] + ["skipped"] * 3


@pytest.mark.slow
def test_a_context_and_the_models_own_law_of_the_wait():
    with pm.Model() as model:
        logit = pm.Normal("slope") * pm.Data("x", [0.0]) - index()
        chance = pm.Deterministic("chance", pm.math.sigmoid(logit))
        pm.Bernoulli("bought", chance, observed=[0])
        pm.Weibull("wait", 2, pm.LogNormal("scale", 3), observed=[1.0])
        pm.Normal("amount", pm.Normal("basket"), observed=[0.0])
    model, x = bb.RewardModel(model, {"arm": [0, 1]}, "chance"), np.sin(np.arange(80.0))
    bandit = bb.Bandit(model, delay=bb.Delay(time="wait"), seed=0)
    waits = drawn_waits(expit(2 * x), 80, 20)
    seen = report(bandit, waits, lambda t: {"x": x[t]}, {"bought": 1, "amount": 3.0})

    def logp(slope, scale):
        law = stats.weibull_min(2, scale=scale[..., None])
        prior = stats.lognorm.logpdf(scale, 1, scale=np.exp(3)) - slope**2 / 2
        return prior + censored(expit(slope[..., None] * x), law, *seen)

    posterior, sales = bandit.posterior().posterior, np.isfinite(seen[1]).sum()
    found = np.column_stack([np.ravel(posterior[name]) for name in ("slope", "scale")])
    assert_moments(found, *quadrature(logp, (-2, 5, 60), (5, 70, 80)), ess=700)
    assert_moments(np.ravel(posterior["basket"]), 3 * sales / (sales + 1), (sales + 1) ** -0.5)


def test_waits_in_seconds(tmp_path, clock):
    model = bb.bernoulli_model(1)
    settings = {"delay": bb.Delay(seconds=600), "journal": tmp_path / "ads.db", "seed": 0}
    bandit = bb.Bandit(model, **settings)
    decisions = bandit.select_many(40)
    clock[0] += 500
    bandit.update(decisions[1], 1)
    bandit.update_many(decisions[4::4], [1] * 9, at=1e9 + np.linspace(60, 140, 9))
    clock[0] += 400
    waits = np.array([500, *np.linspace(60, 140, 9)] + [np.inf] * 30)

    def logp(p, log_wait):
        law = stats.expon(scale=np.exp(log_wait)[..., None])
        return stats.norm.logpdf(log_wait, np.log(600)) + censored(p[..., None], law, 900, waits)

    means, sds = quadrature(logp, (0, 1, 100), (3, 10, 100))
    for each in bandit, bb.Bandit(model, **settings):
        assert_moments(draws_of(each, "p")[:, 0], means[0], sds[0], ess=1000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": bb.gaussian_model(2)}, "one pm.Bernoulli"),
        ({"policy": bb.UCB()}, "all successes"),
        ({"expiry": bb.Expiry(outcome=0, rounds=5)}, "Give one"),
        ({"inference": "conjugate", "delay": bb.Delay(time="reward")}, "does not apply"),
        ({"delay": 500}, "must be a Delay"),
        ({"delay": bb.Delay(time="lag")}, "'lag' is not"),
    ],
)
def test_what_cannot_apply_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        bb.Bandit(**{"model": bb.bernoulli_model(2), "delay": bb.Delay(rounds=5)} | settings)


SHAPES = {
    "gamma": lambda rng, n: rng.gamma(3, 10 / 3, n),
    "heavy-tailed": lambda rng, n: 5 * rng.weibull(0.5, n),
    "quick and slow": lambda rng, n: rng.exponential(np.where(rng.random(n) < 0.4, 0.2, 16.5)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_waits_that_are_not_exponential_bias_neither_the_rate_nor_the_choices(shape, clock):
    """The mean wait is 10 minutes. Arm 1's rate is known, and equals the true rate of arm 0."""
    bandit = bb.Bandit(bb.bernoulli_model(2), delay=bb.Delay(seconds=600), seed=0)
    bandit.learn({"arm": [1, 1], "reward": [1, 0], "n": [30_000, 70_000]}, count="n")
    rng, made, times = np.random.default_rng(0), [], []
    for _ in range(25):
        made += bandit.select_many(300, available=[0])
        waits = np.where(rng.random(300) < 0.3, 60 * SHAPES[shape](rng, 300), np.inf)
        times += list(clock[0] + waits)
        clock[0] += 60
    came = np.array(times) < clock[0]
    bandit.update_many(np.array(made)[came], [1] * came.sum(), at=np.array(times)[came])
    shown = bandit.summary().loc[0]
    assert abs(shown["mean"] - 0.3) < 3 * shown["sd"] < 0.09
    assert 0.002 < np.mean([decision.arm for decision in bandit.select_many(2000)]) < 0.998
    low, high = np.quantile(bandit.posterior().posterior["mean_wait"].sel(arm=0), [0.002, 0.998])
    assert low < 600 < high


def test_a_guess_that_is_far_off_is_told():
    bandit = bb.Bandit(bb.bernoulli_model(2), delay=bb.Delay(rounds=100_000), seed=0)
    report(bandit, drawn_waits(0.5, 100, mean=2))
    with pytest.warns(bb.InferenceWarning, match="Give a closer guess"):
        bandit.summary()


def test_a_decision_that_allows_no_outcome_is_not_made():
    with pm.Model() as model:
        chance = pm.Beta("p", 1, 1, shape=2)[index()] * pm.Data("share", [1.0])
        pm.Bernoulli("y", chance, observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), delay=bb.Delay(rounds=10), seed=0)
    with pytest.raises(ValueError, match="not between 0 and 1"):
        bandit.select({"share": -1.0})
    bandit.select({"share": 0.0})
    assert len(bandit.history()) == 1


def test_past_rows_do_not_age_silent_decisions():
    bandit = bb.Bandit(bb.bernoulli_model(2), delay=bb.Delay(rounds=2000), seed=0)
    bandit.select_many(100, available=[0])
    before = bandit.summary()["mean"][0]
    bandit.learn({"arm": [1] * 20_000, "reward": [0, 1] * 10_000})
    assert bandit.summary()["mean"][0] == pytest.approx(before, abs=0.05)
