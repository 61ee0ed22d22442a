"""A bandit with lags, against the closed form of a regression on the carried-over spend."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbandits as bb

WEIGHTS = np.array([1.0, 0.6, 0.3])


def carried(x, weights=WEIGHTS):
    return pt.signal.convolve1d(x, weights)[: x.shape[0]]


def advertising(weights=WEIGHTS, arms=(0.0, 1.0, 2.0), rival=False):
    with pm.Model() as model:
        spend = pm.Data("spend", np.zeros(2))
        stock = pm.Deterministic("stock", carried(spend, weights))
        effect = pm.Normal("gain", 0, 2) * stock
        effect = effect - carried(pm.Data("rival", np.zeros(2)), weights) if rival else effect
        pm.Normal("sales", effect, 1, observed=np.zeros(2))
        pm.Deterministic("profit", effect - spend)
    return bb.RewardModel(model, {"spend": arms}, "profit", lags=len(weights) - 1)


@pytest.fixture(scope="module")
def model():
    return advertising()


def assert_knows(bandit, spend, sales, weights=WEIGHTS, forgotten=1.0):
    """A sale of NaN is a period with no outcome."""
    stock, sales = np.convolve(spend, weights)[: len(spend)], np.array(sales)
    counted = np.isfinite(sales) * forgotten
    precision = 0.25 + counted @ stock**2
    mean, sd = counted @ (stock * np.nan_to_num(sales)) / precision, precision**-0.5
    draws = bandit.posterior(40_000).posterior["gain"].to_numpy()
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=4 * sd / 200)


def spend_on(bandit, amounts, context=None):
    return [bandit.select(context, available=[amount]) for amount in amounts]


SPEND, SALES = [2.0, 0.0, 1.0, 2.0, 0.0, 1.0], [3.0, 0.5, 2.5, 1.0, 4.0, 2.0]


def test_tables_and_decisions_make_one_series(model):
    bandit = bb.Bandit(model, seed=0)
    assert bandit.engine.name == "gaussian"
    bandit.learn({"spend": SPEND[:1], "sales": SALES[:1]})
    first, second, third = spend_on(bandit, SPEND[1:4])
    bandit.learn({"spend": SPEND[4:], "sales": SALES[4:]})
    bandit.update(third, SALES[3])
    assert_knows(bandit, SPEND, [3.0, np.nan, np.nan, 1.0, 4.0, 2.0])
    bandit.update_many([second, first], [SALES[2], SALES[1]])
    assert_knows(bandit, SPEND, SALES)
    assert_knows(bandit.as_of(1), SPEND[:1], SALES[:1])
    assert list(bandit.history().columns[-2:]) == ["spend", "sales"]
    assert list(model.rows.columns) == ["spend", "sales"]


@pytest.mark.parametrize("together", [False, True])
def test_a_batch_is_the_next_periods(model, together):
    bandit = bb.Bandit(model, seed=0)
    plan = bandit.select_many(6, together=together)
    bandit.update_many(plan, SALES)
    assert_knows(bandit, [decision.arm for decision in plan], SALES)


def test_a_cancelled_decision_is_no_period_and_what_was_played_carries_over(model):
    bandit = bb.Bandit(model, seed=0)
    made = spend_on(bandit, [2.0, 2.0, 2.0, 2.0, 1.0, 2.0, 0.0, 1.0])
    bandit.cancel(made[1])
    bandit.update_many([made[0], *made[4:]], [SALES[0], *SALES[2:]])
    bandit.cancel(made[2])
    assert_knows(bandit, [2.0, 2.0, *SPEND[2:]], [3.0, np.nan, *SALES[2:]])
    bandit.update(made[3], SALES[1], played=0.0)
    assert_knows(bandit, SPEND, SALES)
    bandit.set_model(model)
    assert_knows(bandit, SPEND, SALES)


def test_a_history_keeps_its_pending_periods(model):
    bandit, other = bb.Bandit(model, seed=0), bb.Bandit(model, seed=0)
    made = spend_on(bandit, [2.0, 1.0, 2.0, 1.0])
    bandit.cancel(made[1])
    bandit.update_many([made[0], made[3]], [3.0, 2.5])
    other.learn(bandit.history())
    assert_knows(other, [2.0, 2.0, 1.0], [3.0, np.nan, 2.5])
    assert "2 outcomes and 0 pending" in repr(other)


def test_a_corrected_context_reaches_the_later_rows():
    bandit = bb.Bandit(advertising(rival=True), seed=0)
    first, *_ = made = [
        *spend_on(bandit, SPEND[:1], {"rival": 9.0}),
        *spend_on(bandit, SPEND[1:], {"rival": 0.0}),
    ]
    bandit.update_many(made, SALES)
    bandit.correct(first, {"sales": 5.0, "rival": 1.0})
    assert_knows(bandit, SPEND, np.add([5.0, *SALES[1:]], [*WEIGHTS, 0, 0, 0]))
    with pytest.raises(ValueError, match="'rival' is missing for row 0"):
        bandit.learn({"spend": [1.0, 1.0], "rival": [np.nan, 0.0], "sales": [np.nan, 1.0]})


@pytest.mark.parametrize(
    ("forgetting", "weights"),
    [(bb.Window(3), np.arange(6) >= 3), (bb.Discount(0.5), 0.5 ** np.arange(5, -1, -1))],
)
def test_forgotten_rows_still_carry_over(model, forgetting, weights):
    bandit = bb.Bandit(model, forgetting=forgetting, seed=0)
    bandit.learn({"spend": SPEND[:2], "sales": SALES[:2]})
    for amount, sold in zip(SPEND[2:], SALES[2:], strict=True):
        bandit.update(*spend_on(bandit, [amount]), sold)
    assert_knows(bandit, SPEND, SALES, forgotten=weights)


def test_another_number_of_lags_reads_the_same_history(model):
    bandit, shorter = bb.Bandit(model, seed=0), advertising(WEIGHTS[:2])
    bandit.learn({"spend": SPEND, "sales": SALES})
    bandit.set_model(shorter)
    assert_knows(bandit, SPEND, SALES, WEIGHTS[:2])
    bandit.add_arms([3.0])
    bandit.update(*spend_on(bandit, [3.0]), 1.0)
    assert_knows(bandit, [*SPEND, 3.0], [*SALES, 1.0], WEIGHTS[:2])


def test_a_saved_bandit_goes_on_with_its_series(model, tmp_path):
    bandit = bb.Bandit(model, seed=0)
    bandit.learn({"spend": SPEND[:4], "sales": SALES[:4]})
    waiting = spend_on(bandit, SPEND[4:5])
    bandit.save(tmp_path / "saved")
    loaded = bb.Bandit.load(tmp_path / "saved", model)
    loaded.update_many([*waiting, *spend_on(loaded, SPEND[5:])], SALES[4:])
    assert_knows(loaded, SPEND, SALES)


def test_workers_share_one_series(model, tmp_path):
    one, other = (bb.Bandit(model, journal=tmp_path / "journal.db", seed=s) for s in (0, 1))
    one.learn({"spend": SPEND[:1], "sales": SALES[:1]})
    (second,), (dropped,) = spend_on(other, [2.0]), spend_on(one, [1.0])
    other.learn({"spend": SPEND[2:4], "sales": SALES[2:4]})
    one.update_many([*spend_on(other, SPEND[4:5]), *spend_on(one, SPEND[5:])], SALES[4:])
    other.cancel(dropped)
    one.update(second, SALES[1], played=0.0)
    for worker in one, other, bb.Bandit(model, journal=tmp_path / "journal.db"):
        assert_knows(worker, SPEND, SALES)


def test_limits_go_by_a_choice_that_is_kept_up(model):
    """With a gain of 2, a steady spend of 1 sells 3.8, and of 2 sells 7.6."""
    rules = [bb.Constraint("sales", at_most=5, chance=0.9), bb.Budget("spend", 3, horizon=3)]
    bandit, spend = bb.Bandit(model, constraints=rules, seed=0), np.tile(SPEND, 20)
    bandit.learn({"spend": spend, "sales": 2 * np.convolve(spend, WEIGHTS)[: len(spend)]})
    assert bandit.predict("sales").mean(["chain", "draw"]).to_numpy() == pytest.approx(
        [0, 3.8, 7.6], abs=0.03
    )
    assert [bandit.select().arm for _ in range(4)] == [1, 1, 1, 0]


def test_a_simulated_world_carries_over(model):
    """A unit gains 0.8 at once and 1.52 in all. A bandit that knows the lags learns to spend."""
    world = bb.Environment.from_model(model, {"gain": 0.8})
    bandits = {"lags": bb.Bandit(model)}
    result = bb.simulate(world, bandits, horizon=60, runs=3, seed=0, progress=False)
    pulls = result.pulls.to_numpy()[0]
    assert result.regret.to_numpy()[0, :, -1] == pytest.approx(pulls @ [1.04, 0.52, 0])
    assert (pulls[:, 2] > 40).all()


@pytest.mark.parametrize(("before", "sold"), [([], 450), ([2.0], 630)])
def test_a_simulated_world_goes_on_from_the_history(model, before, sold):
    bandit = bb.Bandit(model, constraints=[bb.Constraint("spend", at_least=1, at_most=1)])
    bandit.learn({"spend": before, "sales": before})
    world = bb.Environment.from_model(model, {"gain": 100.0})
    result = bb.simulate(
        world, {"even": bandit}, horizon=3, runs=2, seed=0, characteristics=True, progress=False
    )
    assert result._data["outcomes"].sum().item() / 2 == pytest.approx(sold, abs=5)


def test_a_learned_decay_gives_the_shares_of_quadrature():
    """A split of 1 between a quick channel and a slow one, whose gain and decay are unknown."""
    rng, lags = np.random.default_rng(3), np.arange(4)
    with pm.Model() as written:
        slow = pm.Data("slow", [0.0])
        lift = pm.Normal("gain", 0.5, 0.5) * carried(slow, pm.Beta("decay", 2, 2) ** lags)
        pm.Normal("sales", lift + 1 - slow, 1, observed=[0.0])
    slow = rng.choice([0.0, 1.0], 30)
    sales = 0.5 * np.convolve(slow, 0.6**lags)[:30] + 1 - slow + rng.normal(size=30)
    bandit = bb.Bandit(bb.RewardModel(written, {"slow": [0.0, 1.0]}, lags=3), seed=0)
    bandit.learn({"slow": slow[:20], "sales": sales[:20]})
    for amount, sold in zip(slow[20:], sales[20:], strict=True):
        bandit.update(*spend_on(bandit, [amount]), sold)

    gain, decay = np.linspace(-1.5, 2.5, 401)[:, None], (np.arange(200) + 0.5) / 200
    stock = np.array([np.convolve(slow, own**lags)[:30] for own in decay])
    misses = ((sales - 1 + slow - gain[..., None] * stock) ** 2).sum(-1)
    density = np.exp(-misses / 2 - 2 * (gain - 0.5) ** 2) * decay * (1 - decay)
    share = density[gain * (decay[:, None] ** lags).sum(1) > 1].sum() / density.sum()
    assert 0.1 < share < 0.9
    assert np.mean([d.arm for d in bandit.select_many(4000)]) == pytest.approx(share, abs=0.05)


def test_diagnose_passes_the_right_lags_and_fails_too_few(model):
    rng = np.random.default_rng(0)
    spend = rng.choice([0.0, 1.0, 2.0], 200)
    table = {"spend": spend, "sales": 3 * np.convolve(spend, WEIGHTS)[:200] + rng.normal(size=200)}
    found = []
    for each in model, advertising(np.array([1.0, 0.01])):
        bandit = bb.Bandit(each, seed=0)
        bandit.learn(table)
        found.append(bandit.diagnose().checks.loc["fit", "status"])
    assert found == ["ok", "warning"]


REFUSED = {
    "expiry": (lambda m: bb.Bandit(m, expiry=bb.Expiry(rounds=3, outcome=0)), "Expiry does not go"),
    "delay": (lambda m: bb.Bandit(m, delay=bb.Delay(rounds=3)), "Delay does not go"),
    "ucb": (lambda m: bb.Bandit(m, bb.UCB()), "work of several choices"),
    "information": (lambda m: bb.Bandit(m, bb.InformationGain()), "later outcomes"),
    "a set": (lambda m: bb.Bandit(m).select_set(bb.oracles.top_k(2)), "period of its own"),
    "a count": (
        lambda m: bb.Bandit(m).learn({"spend": [1], "sales": [1], "n": [2]}, count="n"),
        "count above 1",
    ),
    "a known limit": (
        lambda m: bb.Bandit(m, constraints=[bb.Budget("stock", 5, horizon=5)]),
        "reads earlier rows",
    ),
    "a log": (lambda m: bb.evaluate(bb.Bandit(m), pd.DataFrame()), "earlier choices"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_takes_rows_to_stand_alone_is_refused(model, name):
    call, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        call(model)
