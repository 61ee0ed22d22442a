"""Processes that go on along an open dimension, against dense Gaussian-process formulas."""

import datetime
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb

START, NOISE = pm.Normal.dist(0, 1), 0.5
BY_ARM, BY_DAY = ("arm", "day"), ("day", "arm")

# Each process by arm and day, with its covariance. `same` is 1 for two rows of one arm.
PROCESSES = {
    "walk": (
        lambda sd: pm.GaussianRandomWalk("x", sigma=sd, init_dist=START, dims=BY_ARM),
        lambda sd, s, t, same: same * (1 + sd**2 * np.minimum(s, t)),
    ),
    "sum": (
        lambda sd: (pm.Normal("level", dims="arm") + sd * pm.Normal("x", dims=BY_DAY).cumsum(0)).T,
        lambda sd, s, t, same: same * (1 + sd**2 * (1 + np.minimum(s, t))),
    ),
    "autoregression": (
        lambda sd: pm.AR("x", [0.8], sigma=sd, init_dist=pm.Normal.dist(0, sd / 0.6), dims=BY_ARM),
        lambda sd, s, t, same: same * (sd / 0.6) ** 2 * 0.8 ** abs(s - t),
    ),
    "correlated walks": (
        lambda sd: (
            pm.MvGaussianRandomWalk(
                "x",
                np.zeros(3),
                cov=sd**2 * (np.eye(3) + 0.5),
                dims=BY_DAY,
                init_dist=pm.MvNormal.dist(np.zeros(3), np.eye(3)),
            ).T
        ),
        lambda sd, s, t, same: same + sd**2 * np.minimum(s, t) * (same + 0.5),
    ),
}


def declare(process, days=range(3), **options):
    with pm.Model(coords={"day": days, "arm": range(3)}) as model:
        arm, today = pm.Data("arm_index", [0]), pm.Data("today", [0])
        pm.Normal("y", process()[arm, today], NOISE, observed=[0.0])
    return bb.RewardModel(model, {"arm_index": range(3)}, **{"open_dims": ["day"]} | options)


@cache
def model(name, sd=None):
    return declare(lambda: PROCESSES[name][0](sd or pm.HalfNormal("sd", 0.5)))


def rows(n=60, days=40):
    rng = np.random.default_rng(0)
    today, arms = np.sort(rng.integers(days, size=n)), rng.integers(3, size=n)
    y = rng.normal(rng.normal(0, 0.25, (3, days)).cumsum(1)[arms, today], NOISE)
    return pd.DataFrame({"arm_index": arms, "today": today, "y": y})


def exact(name, table, day, sds=np.linspace(0.01, 1.5, 100)):  # noqa: B008
    """Return draws of the arms' means on a day, with the step's sd on a grid."""
    arms, days, n = np.r_[table["arm_index"], 0:3], np.r_[table["today"], [day] * 3], len(table)
    logs, laws, rng = [], [], np.random.default_rng(0)
    for sd in sds:
        prior = PROCESSES[name][1](sd, days[:, None], days, arms[:, None] == arms)
        seen = prior[:n, :n] + NOISE**2 * np.eye(n)
        gain = np.linalg.solve(seen, prior[:n, n:]).T
        logs.append(stats.multivariate_normal.logpdf(table["y"], cov=seen) - 2 * sd**2)
        laws.append((gain @ table["y"], prior[n:, n:] - gain @ prior[:n, n:]))
    weights = np.exp(logs - np.max(logs))
    counts = rng.multinomial(40_000, weights / weights.sum())
    return np.vstack(
        [rng.multivariate_normal(*law, k) for law, k in zip(laws, counts, strict=True)]
    )


def assert_agrees(bandit, name, table, day, **given):
    truth, found = exact(name, table, day, **given), bandit.summary({"today": day})
    assert (abs(found["mean"] - truth.mean(0)) < 0.06 * truth.std(0)).all()
    assert found["sd"].to_numpy() == pytest.approx(truth.std(0), rel=0.04)
    return np.bincount(truth.argmax(1), minlength=3) / len(truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["walk", *(pytest.param(n, marks=pytest.mark.slow) for n in list(PROCESSES)[1:])]
)
def test_a_learned_step_with_gaps_and_late_rows(name):
    bandit, table = bb.Bandit(model(name), seed=0), rows()
    bandit.learn(table.drop([3, *range(50, 59)]))
    for row in table.loc[[*range(50, 59), 3]].itertuples():
        bandit.update(bandit.select({"today": row.today}, available=[row.arm_index]), row.y)
    assert bandit.engine.name == "collapsed"
    assert_agrees(bandit, name, table, 5)
    shares = assert_agrees(bandit, name, table, 39)
    played = [bandit.select({"today": 39}).arm for _ in range(1000)]
    assert np.bincount(played, minlength=3) / 1000 == pytest.approx(shares, abs=0.05)


@pytest.mark.sweep("sum")
@pytest.mark.parametrize("name", ["sum", "autoregression"])
def test_a_far_forecast_is_exact_and_changes_nothing(name):
    bandit, table = bb.Bandit(model(name, 0.3), seed=0), rows(12, 10)
    bandit.learn(table)
    assert_agrees(bandit, name, table, 70, sds=[0.3])
    assert bandit.posterior(8).posterior["day"].to_numpy().tolist() == [
        *range(table["today"].max() + 1)
    ]


@pytest.mark.slow
@pytest.mark.study
def test_clicks_with_a_season_play_as_under_nuts():
    def build(days, **options):
        with pm.Model(coords={"day": range(days), "arm": range(3)}) as clicks:
            arm, today = pm.Data("arm_index", [0]), pm.Data("today", [0])
            walk = (pm.HalfNormal("step", 0.2) * pm.Normal("z", dims=BY_DAY)).cumsum(0)
            season = pm.ZeroSumNormal("weekday", 0.2, shape=7)[today % 7]
            log_odds = pm.Normal("start", -2, 0.5, dims="arm")[arm] + walk[today, arm] + season
            pm.Binomial("y", 40, logit_p=log_odds, observed=[0])
        return bb.RewardModel(clicks, {"arm_index": range(3)}, **options)

    table = rows(70)
    table["y"] = np.random.default_rng(1).binomial(40, expit(table["y"] / 4 - 2))
    bandit = bb.Bandit(build(2, open_dims=["day"]), seed=0)
    reference = bb.Bandit(build(40), inference=bb.NUTS(draws=4000, target_accept=0.9), seed=0)
    reference.learn(table)
    bandit.learn(table.drop(range(60, 69)))
    for row in range(60, 69):
        bandit.learn(table.loc[[row]])
    played = [bandit.select({"today": 39}).arm for _ in range(2000)]
    shares = reference.summary({"today": 39})["p_best"].to_numpy()
    assert np.bincount(played, minlength=3) / 2000 == pytest.approx(shares, abs=0.05)


def walk():
    return PROCESSES["sum"][0](0.3)


@pytest.mark.sweep("days3-2025-06-01-5-2025-06-02", "days4-later4-3-2")
@pytest.mark.parametrize(
    ("days", "later", "position", "between"),
    [
        ([100, 107], 128, 4, 110),
        (pd.to_datetime(["2025-07-15", "2025-08-15"]), "2025-10-15", 3, "2025-10-16"),
        (
            pd.date_range("2025-03-03", periods=3),
            np.datetime64("2025-03-09"),
            6,
            "2025-03-09 10:00",
        ),
        (pd.date_range("2025-01-01", periods=3, freq="MS"), "2025-06-01", 5, "2025-06-02"),
        ([datetime.date(2025, 1, 6), datetime.date(2025, 1, 13)], pd.Timestamp("2025-01-27"), 3, 2),
        (
            pd.date_range("2025-03-28", periods=2, tz="CET"),
            "2025-04-01T00:00+02:00",
            4,
            "2025-04-01",
        ),
    ],
)
def test_labels_are_whole_numbers_or_dates(days, later, position, between, tmp_path):
    built = declare(walk, days)
    bandit = bb.Bandit(built, journal=tmp_path / "journal.db", seed=0)
    with pytest.raises(ValueError, match="whole number of steps"):
        bandit.select({"today": between})
    bandit.select({"today": later})
    bandit.save(tmp_path / "bandit")
    for own in (
        bb.Bandit.load(tmp_path / "bandit", built),
        bb.Bandit(built, journal=tmp_path / "journal.db"),
    ):
        sd = own.summary({"today": later}).loc[0, "sd"]
        assert sd == pytest.approx(np.sqrt(1 + 0.09 * (1 + position)), rel=0.008)
        assert len(own.posterior(8).posterior["day"]) == position + 1


@pytest.mark.parametrize("day", [-1, 10**9, 2.5, "Tuesday"])
def test_a_day_that_cannot_be(day):
    with pytest.raises(ValueError, match="'today'"):
        bb.Bandit(model("sum", 0.3)).select({"today": day})


def _scanned():
    steps = pm.Normal("x", dims=BY_DAY)
    return pytensor.scan(lambda z, x: x / 2 + z, steps, pt.zeros(3), return_updates=False).T


def _steps_that_shrink():
    sd = 1 / pm.modelcontext(None).dim_lengths["day"]
    return pm.GaussianRandomWalk("x", sigma=sd, init_dist=START, dims=BY_ARM)


@pytest.mark.parametrize(
    "process",
    [
        lambda: pm.Normal("x", dims=BY_ARM)[:, ::-1].cumsum(1)[:, ::-1],
        lambda: pm.Normal("x", dims=BY_ARM).cumprod(1),
        _scanned,
        _steps_that_shrink,
    ],
)
def test_any_other_process_is_refused_with_the_remedy(process):
    with pytest.raises(bb.ModelError, match="declare all the days"):
        declare(process)


@pytest.mark.parametrize(
    "days", [["Mon", "Tue"], [0, 1, 5], [2, 1, 0], pd.bdate_range("2025-03-03", periods=5)]
)
def test_days_must_rise_evenly(days):
    with pytest.raises(bb.ModelError, match="even steps"):
        declare(walk, days)


@pytest.mark.parametrize("name", ["format2_gaps.bandit", "format2_gaps.db"])
def test_a_file_from_when_gaps_were_ignored(name, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / name, tmp_path)
    built = model("sum", 0.3)
    bandit = bb.Bandit(built, journal=path) if name.endswith("db") else bb.Bandit.load(path, built)
    table = bandit.history()
    assert table["today"].tolist() == [0, 9, 4, 15, 9]
    assert_agrees(bandit, "sum", table, 15, sds=[0.3])


@pytest.mark.slow
def test_a_saved_chain_resumes_exactly_and_is_plotted_and_diagnosed(tmp_path):
    bandit = bb.Bandit(model("walk", 0.3), seed=0)
    bandit.learn(rows())
    bandit.update(bandit.select({"today": 39}), 0.5)
    bandit.save(tmp_path / "bandit")
    loaded = bb.Bandit.load(tmp_path / "bandit", model("walk", 0.3))
    choices = [[own.select({"today": 39}).arm for _ in range(40)] for own in (bandit, loaded)]
    assert bandit.engine.name == "collapsed"
    assert choices[0] == choices[1]
    line = bb.plots.rewards_over_time(bandit).lines[0]
    assert line.get_ydata()[20] == pytest.approx(
        bandit.summary({"today": 20}).loc[0, "mean"], abs=0.1
    )
    assert set(bandit.diagnose().checks["status"]) == {"ok"}


def test_a_simulation_plays_the_days_in_order():
    steps = np.zeros((10, 3))
    steps[5, 2] = 20
    truth, calendar = {"level": [1, 0, 0], "x": steps}, {"today": np.arange(40) // 4}
    world = bb.Environment.from_model(model("sum", 0.3), truth, calendar)
    bandits = {
        "first": bb.Bandit([0, 1, 2], bb.ExploreThenCommit(pulls=4)),
        "": bb.Bandit(model("sum", 0.3)),
    }
    regret = bb.simulate(world, bandits, horizon=40, runs=1, seed=0, progress=False).regret
    assert np.diff(regret.sel(policy="first", run=0, round=[12, 20, 40])) == pytest.approx([0, 100])
    with pytest.raises(ValueError, match="cover only 40 rounds"):
        bb.simulate(world, bandits, horizon=41, runs=1)


@pytest.mark.slow
def test_two_long_crossed_indexes():
    with pm.Model() as crossed:
        user, item = pm.Data("user", [0]), pm.Data("item", [0])
        sd = pm.HalfNormal("sd", 1)
        mean = (
            pm.Normal("users", 0, sd, shape=320)[user] + pm.Normal("items", 0, sd, shape=310)[item]
        )
        pm.Normal("y", mean, NOISE, observed=[0.0])
    rng, bandit = (
        np.random.default_rng(0),
        bb.Bandit(bb.RewardModel(crossed, {"item": range(310)}), seed=0),
    )
    users, items = rng.integers(40, size=(2, 200))
    y = rng.normal(rng.normal(0, 0.5, 40)[users] + rng.normal(0, 0.5, 40)[items], NOISE)
    bandit.learn({"user": users[:195], "item": items[:195], "y": y[:195]})
    for row in range(195, 200):
        bandit.update(bandit.select({"user": users[row]}, available=[items[row]]), y[row])
    shared, grid = (
        1.0 * (users[:, None] == users) + (items[:, None] == items),
        np.linspace(0.2, 1, 60),
    )
    seen = [sd**2 * shared + NOISE**2 * np.eye(200) for sd in grid]
    weights = np.exp(
        [stats.multivariate_normal.logpdf(y, cov=own) + 200 for own in seen] - grid**2 / 2
    )
    means = [
        sd**2 * shared[-1] @ np.linalg.solve(own, y) for sd, own in zip(grid, seen, strict=True)
    ]
    found = bandit.summary({"user": users[-1]}).loc[items[-1], "mean"]
    assert bandit.engine.name == "collapsed"
    assert found == pytest.approx(np.average(means, weights=weights), abs=0.02)
