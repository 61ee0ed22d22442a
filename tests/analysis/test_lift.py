"""`lift`: the posterior against closed forms, and the sequence against known truths."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesbandits as bb
from benchmarks import lift as study

no_sequence = pytest.mark.filterwarnings("ignore:there is no confidence sequence")
VALID = ["valid_lower", "valid_upper"]
CLICKS = 0, 1
RATES = {"A": 0.2, "B": 0.7, "C": 0.2}


@pytest.fixture(autouse=True)
def unexpected_warnings_fail():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, append=True)
        yield


@cache
def coins(arms="ABC", minimize=False):
    labels = pd.DataFrame({"arm_index": range(len(arms))}, list(arms))
    return bb.RewardModel(bb.bernoulli_model(list(arms)), labels, minimize=minimize)


@cache
def lines():
    return bb.linear_model(["A", "B"], 2, noise_sd=1.0)


def logging(model=None, policy=None, **settings):
    settings = {"propensities": True, "floor": 0.2, "seed": 0} | settings
    return bb.Bandit(model or list("ABC"), policy or (None if model else bb.UCB()), **settings)


def play(bandit, rounds, rates=RATES, seed=0, **request):
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        bandit.update(decision := bandit.select(**request), rng.random() < rates[decision.arm])
    return bandit


def holds(table, arm, truth, width):
    lower, upper = table.loc[arm, VALID]
    return lower < truth < upper < lower + width


@no_sequence
@pytest.mark.parametrize("minimize", [False, True])
def test_the_posterior_is_that_of_a_difference_of_betas(minimize):
    bandit = bb.Bandit(coins("AB", minimize), seed=0)
    bandit.learn({"arm": list("AABB"), "reward": [1, 0, 1, 0], "n": [3, 9, 7, 5]}, count="n")
    a, b = stats.beta(4, 10), stats.beta(8, 6)

    def cdf(lift):
        return integrate.quad(lambda p: a.pdf(p) * b.cdf(p + lift), 0, 1)[0]

    table = bandit.lift("A", level=0.8)
    mean, lower, upper, p_better = table.loc["B"].iloc[:4]
    assert list(table) == ["mean", "lower", "upper", "p_better", *VALID]
    assert mean == pytest.approx(4 / 14, abs=0.003)
    assert [cdf(lower), cdf(upper)] == pytest.approx([0.1, 0.9], abs=0.004)
    assert p_better == pytest.approx(cdf(0) if minimize else 1 - cdf(0), abs=0.004)
    assert table.loc["A"].iloc[:4].tolist() == [0, 0, 0, 0]


@pytest.mark.sweep("gaussian")
@no_sequence
@pytest.mark.filterwarnings("ignore:.*Only the confidence sequence")
@pytest.mark.parametrize("inference", ["gaussian", "kalman"])
def test_contexts_are_averaged_under_shared_draws(inference):
    rng = np.random.default_rng(0)
    x, arm = np.c_[np.ones(2500), rng.normal(1, 1, 2500)], rng.integers(2, size=2500)
    y, count = arm * x[:, 1] + rng.normal(size=2500), 1 + (x[:, 1] > 1)
    bandit = bb.Bandit(lines(), inference=inference, seed=0)
    bandit.learn({"arm": np.array(["A", "B"])[arm], "x": x, "reward": y, "n": count}, count="n")
    weighted = [(x * (count * (arm == a))[:, None]).T for a in (0, 1)]
    covariances = [np.linalg.inv(np.eye(2) + w @ x) for w in weighted]
    gap = covariances[1] @ weighted[1] @ y - covariances[0] @ weighted[0] @ y
    cases = [
        (None, count @ x / count.sum()),
        ({"x": [1, 3]}, [1, 3]),
        ({"x": [[1, 0], [1, 0], [1, 3]]}, [1, 1]),
        ([{"x": [1, -2]}, {"x": [1, 0]}], [1, -1]),
        (pd.DataFrame({"x": [[1, 2], [1, 4]]}), [1, 3]),
    ]
    for context, centre in cases:
        sd = np.sqrt(centre @ sum(covariances) @ centre)
        expected = gap @ centre + sd * np.array([0, -1.96, 1.96])
        found = bandit.lift("A", context).loc["B", ["mean", "lower", "upper"]]
        assert found.tolist() == pytest.approx(expected, abs=0.25 * sd)


@pytest.mark.slow
def test_the_sequence_survives_a_wrong_model_and_the_posterior_does_not():
    means = np.array(study.WORLDS["a wrong contextual model"])
    model = bb.RewardModel(bb.linear_model(3, 2), {"arm_index": [0, 1, 2]})
    bandits = [study.play(model, means, 2000, seed) for seed in range(8)]
    found = pd.DataFrame(r for b in bandits for r in study.judge(b, means, True))
    assert found["holds"].all()
    assert found["posterior holds last"].mean() < 0.6
    assert (found["width"] / found["fixed width"]).between(1.3, 2).all()
    # One context picks its own rounds. A table of them has no sequence.
    assert holds(bandits[0].lift(0, {"x": [1, 1]}, bounds=(-1, 3.5)), 1, 1.5, 1)
    for context in ({"x": [[1, 0], [1, 1]]}, {"x": [1, 0.5]}):
        with pytest.warns(UserWarning, match="Leave out context="):
            assert bandits[0].lift(0, context)[VALID].isna().all(axis=None)


def test_it_needs_no_model_and_ignores_past_rows():
    bandit = play(logging(), 1000)
    table = bandit.lift("A", bounds=CLICKS)
    assert table["mean"].isna().all()
    assert holds(table, "B", 0.5, 0.35)
    assert holds(table, "C", 0, 0.35)
    assert bandit.lift("B", bounds=CLICKS).loc["A", VALID].tolist() == pytest.approx(
        -table.loc["B", VALID][::-1]
    )
    assert holds(table, "B", bandit.lift("A", bounds=CLICKS, level=0.5).loc["B", "valid_lower"], 1)
    bandit.learn({"arm": ["C"] * 500, "reward": [1] * 500})
    pd.testing.assert_frame_equal(bandit.lift("A", bounds=CLICKS), table)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"propensities": False}, "propensities=True"), ({"floor": 0}, "floor=")],
)
def test_it_says_what_to_turn_on(settings, advice):
    with pytest.warns(UserWarning, match=advice):
        table = play(logging(coins(), **settings), 20).lift("A", bounds=CLICKS)
    assert table[VALID].isna().all(axis=None)
    assert table["mean"].notna().all()


def test_quick_successes_do_not_count_before_slow_ones():
    """The arms are equal, but only those of B convert at once."""
    bandit, rng = logging(expiry=bb.Expiry(outcome=0, rounds=500)), np.random.default_rng(0)
    due = {}
    for now in range(1500):
        decision = bandit.select()
        if rng.random() < 0.5:
            due.setdefault(now + 450 * (decision.arm != "B"), []).append(decision)
        for converted in due.pop(now, ()):
            bandit.update(converted, 1)
        if now == 400:
            assert bandit.lift("A", bounds=CLICKS).loc["B", VALID].tolist() == [-1, 1]
    table = bandit.lift("A", bounds=CLICKS)
    assert holds(table, "B", 0, 0.4)
    assert 980 < table.attrs["decisions"]["B"] < 1020


def test_a_lost_outcome_holds_back_only_its_own_arm():
    bandit = play(logging(), 100)
    while (lost := bandit.select()).arm != "C":
        bandit.update(lost, 0)
    with pytest.warns(UserWarning, match="holds back up to 500 .* expiry="):
        used = play(bandit, 500).lift("A", bounds=CLICKS).attrs["decisions"]
    assert used["C"] < 130 < 580 < used["B"]
    bandit.update(lost, 0)
    assert bandit.lift("A", bounds=CLICKS).attrs["decisions"]["C"] > 580


def test_added_and_retired_arms_are_compared_while_both_were_on_offer():
    bandit = play(logging(["A", "B"], bb.UCB()), 600, {"A": 0.9, "B": 0.9})
    bandit.add_arms(["C"])
    assert bandit.lift("A", bounds=CLICKS).loc["C", VALID].tolist() == [-1, 1]
    assert holds(table := play(bandit, 1000).lift("A", bounds=CLICKS), "C", 0, 0.7)
    assert 950 < table.attrs["decisions"]["C"] < 1000
    bandit.retire("A")
    later = play(bandit, 500, {"B": 1, "C": 1}).lift("A", bounds=CLICKS)
    assert later.loc["C", VALID].tolist() == pytest.approx(table.loc["C", VALID], abs=0.02)
    assert list(bandit.lift("B", bounds=CLICKS).index) == ["B", "C"]
    bandit.add_arms(["A"])
    decisions = play(bandit, 100).lift("B", bounds=CLICKS).attrs["decisions"]
    assert 1690 < decisions["A"] < 1700  # none of the 500 while it was retired


def test_only_the_rounds_that_offered_both_arms_count(tmp_path):
    bandit = logging()
    for seed in range(300):
        play(bandit, 2, dict.fromkeys("ABC", 0.1), seed)
        play(bandit, 2, dict.fromkeys("ABC", 0.9), seed, available=["A", "B"])
    bandit.save(tmp_path / "ads.bandit")
    table = bb.Bandit.load(tmp_path / "ads.bandit", list("ABC")).lift("A", bounds=CLICKS)
    assert holds(table, "B", 0, 0.4)
    assert holds(table, "C", 0, 0.5)
    assert table.attrs["decisions"]["C"] <= 600


def test_a_log_that_lacks_the_offers_is_told_by_its_propensities():
    bandit = play(play(play(logging(), 100), 3, available=["A", "B"]), 100)
    del bandit._loop.history.offer.buffer[:]  # as in format 1
    with pytest.warns(UserWarning, match="lacked an arm"):
        assert bandit.lift("A", bounds=CLICKS)[VALID].isna().all(axis=None)


def test_cancelling_the_failures_of_one_arm_makes_it_no_winner():
    bandit, rng = logging(["A", "B"], bb.UCB(), floor=0.5), np.random.default_rng(0)
    for decision in bandit.select_many(3000):
        clicked = rng.random() < 0.7
        if decision.arm == "B" and not clicked:
            bandit.cancel(decision)
        else:
            bandit.update(decision, clicked)
    table = bandit.lift("A", bounds=CLICKS)
    assert holds(table, "B", 0, 0.5)
    assert holds(table, "B", 0.3, 0.5)  # had they all been clicks


def test_another_arm_played_leaves_no_sequence():
    bandit = play(logging(), 100)
    bandit.update(bandit.select(available=["A", "B"]), 1, played="C")
    with pytest.warns(UserWarning, match="round 101 has no propensity"):
        assert bandit.lift("A", bounds=CLICKS)[VALID].isna().all(axis=None)


def test_rounds_with_a_lone_candidate_are_left_out():
    bandit = logging(["A", "B"], bb.UCB())
    for seed in range(400):
        play(bandit, 2, {"A": 0.1, "B": 0.1}, seed)
        play(bandit, 1, {"B": 1}, available=["B"])
    assert holds(bandit.lift("A", bounds=CLICKS), "B", 0, 0.25)


def test_cohorts_that_share_a_choice_have_no_sequence():
    bandit = logging()
    for _ in range(60):
        for decision in bandit.select_many(3, together=True):
            bandit.update(decision, 1)
    with pytest.warns(UserWarning, match="cohort"):
        assert bandit.lift("A", bounds=CLICKS)[VALID].isna().all(axis=None)


def test_both_arms_need_a_floor():
    with pytest.warns(UserWarning, match="'C' has no floor"):
        table = play(logging(floor={"A": 0.3, "B": 0.1}), 800).lift("A", bounds=CLICKS)
    assert holds(table, "B", 0.5, 0.5)
    assert table.loc["C", VALID].isna().all()


def test_constraints_and_regions():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("dose", [0.0]), 1, observed=[0.0])
    with pytest.raises(ValueError, match="For a region"):
        bb.Bandit(bb.RewardModel(model, {"dose": bb.Interval(0, 1)})).lift(0)
    bandit = logging(bb.RewardModel(model, {"dose": [0, 1]}), constraints=[bb.Escalation("dose")])
    with pytest.warns(UserWarning, match="constraints may"):
        assert play(bandit, 5, {0: 0, 1: 1}).lift(0)[VALID].isna().all(axis=None)


def test_forgetting_leaves_the_mean_over_all_rounds():
    bandit = play(logging(forgetting=bb.Window(50)), 700)
    with pytest.warns(UserWarning, match="not today's lift"):
        table = play(bandit, 700, {"A": 0.7, "B": 0.2, "C": 0.2}).lift("A", bounds=CLICKS)
    assert holds(table, "B", 0, 0.35)


def test_stakes_that_a_context_sets_are_no_bounds():
    with pm.Model() as model:
        chance = pm.Beta("p", 1, 1, shape=2)[pm.Data("arm_index", np.array([0]))]
        pm.Deterministic("gain", chance * pm.Data("basket", [1.0]))
        pm.Bernoulli("sold", chance, observed=[0])
    bandit = logging(bb.RewardModel(model, {"arm_index": [0, 1]}, reward="gain"))
    bandit.update_many(bandit.select_many({"basket": [1, 2, 30, 1]}), [1, 0, 0, 1])
    with pytest.warns(UserWarning, match="bounds="):
        assert bandit.lift(0)[VALID].isna().all(axis=None)


def test_rewards_without_bounds():
    bandit, rng = logging(), np.random.default_rng(0)
    for rewards in rng.integers(2, size=50), rng.uniform(0, 5, 500):
        for reward in rewards:
            bandit.update(bandit.select(), reward)
        with pytest.warns(UserWarning, match="bounds="):
            assert bandit.lift("A")[VALID].isna().all(axis=None)
    assert holds(bandit.lift("A", bounds=(0, 5)), "B", 0, 2)
    assert np.ptp(bandit.lift("A", bounds=(0, 100)).loc["B", VALID]) > 8
    with pytest.raises(ValueError, match=r"reward of round \d+ is .* out of bounds"):
        bandit.lift("A", bounds=(0, 4))


def test_the_reward_is_the_models_own():
    def shop(reward):
        with pm.Model() as model:
            price = pm.Data("price", [1.0])
            p = pm.math.sigmoid(pm.Normal("base") - pm.Normal("slope") * price)
            pm.Deterministic("gain", reward(price, p))
            pm.Bernoulli("sold", p, observed=[0])
        return bb.RewardModel(model, {"price": [1.0, 4.0]}, reward="gain")

    settings, rates = {"inference": "laplace", "floor": 0.5}, {1: 0.6, 4: 0.5}
    bandit = play(logging(shop(lambda price, p: price * p), **settings), 300, rates)
    assert holds(bandit.lift(1), 4.0, 1.4, 1.4)
    bandit.set_model(shop(lambda price, p: p**2))
    with pytest.warns(UserWarning, match="cannot be told from its outcome"):
        assert bandit.lift(1)[VALID].isna().all(axis=None)


def test_files_and_journals_give_the_same_sequence(tmp_path):
    bandit = play(logging(coins(), journal=tmp_path / "ads.db"), 150)
    bandit.save(tmp_path / "ads.bandit")
    loaded = bb.Bandit.load(tmp_path / "ads.bandit", coins())
    for other in (loaded, logging(coins(), journal=tmp_path / "ads.db")):
        pd.testing.assert_frame_equal(other.lift("A")[VALID], bandit.lift("A")[VALID])
    with pytest.warns(UserWarning, match="below the floor"):
        logging(coins(), journal=tmp_path / "ads.db", floor=0.3).lift("A")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control": "Z"}, "unknown arm 'Z' in control"),
        ({"control": ["A"]}, "unknown arm"),
        ({"level": 95}, "level must be"),
        ({"bounds": (1, 0)}, "bounds must be"),
        ({"bounds": 3}, "bounds"),
        ({"context": None}, "no context has been seen"),
        ({"context": {}}, "depends on 'x'"),
        ({"context": []}, "no rows"),
        ({"context": 3}, "must be a dict"),
        ({"context": {"x": [1, 2], "z": 1}}, "'z' in the context"),
        ({"context": {"x": [[1, 2], [1, np.nan]]}}, "row 1"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        bb.Bandit(lines()).lift(**{"control": "A", "context": {"x": [1, 2]}} | arguments)
