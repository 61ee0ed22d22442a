"""Small forms of faults that users of bandit libraries have met, with their right answers."""

from collections import Counter

import numpy as np
import pymc as pm
import pytest
from numba.core import event

import bayesbandits as bb
from tests.support import assert_moments, draws_of, emax_model, feed, index, play


@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
@pytest.mark.parametrize("engine", ["conjugate", "smc"])
def test_seven_successes_in_ten(engine, how):
    bandit = bb.Bandit(bb.bernoulli_model(1), inference=engine, seed=0)
    outcomes = np.random.default_rng(0).permutation([1] * 7 + [0] * 3)
    row = (
        feed(bandit, {"arm_index": [0] * 10, "reward": outcomes}, how)
        .summary(available=[0])
        .iloc[0]
    )
    tolerance = 0.004 if engine == "conjugate" else 0.02
    assert list(row[["mean", "lower", "upper"]]) == pytest.approx(
        [0.667, 0.436, 0.865], abs=tolerance
    )


@pytest.mark.parametrize("engine", ["gaussian", "smc"])
def test_correlations_carry_from_row_to_row(engine):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Data("sign", [1]) * pm.Normal("b"), 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"sign": [1, -1]}), inference=engine, seed=0)
    bandit.update(bandit.select(available=[1]), 2)
    bandit.update(bandit.select(available=[-1]), 0)
    for name in "ab":
        assert_moments(draws_of(bandit, name), 2 / 3, np.sqrt(1 / 3))


def test_nothing_compiles_after_compile():
    model = emax_model(noise=None)
    with event.install_recorder("numba:compiler_lock") as during:
        model.compile()
    bandit, rng = bb.Bandit(model, seed=0), np.random.default_rng(0)
    with event.install_recorder("numba:compiler_lock") as after:
        for size in (1, 7, 64):
            for decision in bandit.select_many(size):
                bandit.update(decision, rng.normal())
            bandit.learn({"dose": rng.uniform(0, 100, size), "response": rng.normal(size=size)})
    assert during.buffer
    assert not after.buffer


@pytest.mark.parametrize("dims", [None, "row"])
@pytest.mark.parametrize("engine", ["gaussian", "smc"])
def test_placeholder_length_does_not_matter(engine, dims):
    with pm.Model(coords={"row": range(16)}) as model:
        dose = pm.Data("dose", np.arange(16), dims=dims)
        pm.Normal("y", pm.Normal("slope") * dose, 1, observed=np.full(16, 50.0), dims=dims)
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": range(18)}), inference=engine, seed=0)
    bandit.learn({"dose": [2.5], "y": [2.0]})
    assert len(bandit.summary()) == 18
    assert_moments(draws_of(bandit, "slope"), 5 / 7.25, 7.25**-0.5)


@pytest.mark.parametrize("engine", ["gaussian", "smc"])
def test_arms_share_one_draw(engine):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta") + pm.Data("lift", [0.0]), 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"lift": [0, 0.1]}), inference=engine, seed=0)
    assert {bandit.select().arm for _ in range(1000)} == {0.1}


def test_only_available_arms_are_chosen():
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B", "C"]), seed=0)
    bandit.learn({"arm": ["C"] * 50, "reward": [1] * 50})
    assert {d.arm for d in bandit.select_many(500, available=["A", "B"])} == {"A", "B"}
    chances = bandit.probabilities(available=["A", "B"])
    assert list(chances.index) == ["A", "B"]
    assert chances.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="available is empty"):
        bandit.select(available=[])


def finite_model():
    with pm.Model() as model:
        pm.Bernoulli(
            "reward", 0.2 + 0.6 * pm.Bernoulli("good", 0.5, shape=3)[index()], observed=[0]
        )
    return bb.RewardModel(model, {"arm": range(3)})


EQUAL_ARMS = {
    "conjugate": lambda: bb.bernoulli_model(3),
    "gaussian": lambda: bb.gaussian_model(3, noise_sd=None),
    "enumeration": finite_model,
    "smc": lambda: bb.bernoulli_model(3),
}


def coin(seed):
    rng = np.random.default_rng(seed)
    return lambda decision: int(rng.random() < 0.45 + 0.05 * decision.arm)


@pytest.mark.sweep("enumeration")
@pytest.mark.parametrize("engine", EQUAL_ARMS)
def test_looking_changes_no_choice(engine):
    model = EQUAL_ARMS[engine]()
    left_alone, watched = (bb.Bandit(model, inference=engine, seed=5) for _ in range(2))
    outcome, choices = coin(0), []
    for _ in range(6):
        choices += play(watched, 25, outcome)
        watched.summary(), watched.posterior(200), watched.probabilities(), repr(watched)
    assert choices == play(left_alone, 150, coin(0))


@pytest.mark.parametrize("engine", EQUAL_ARMS)
def test_a_batch_spreads_over_equal_arms(engine):
    bandit = bb.Bandit(EQUAL_ARMS[engine](), inference=engine, seed=0)
    tolerance = 4 * 3000 * np.sqrt(2 / 9 * (1 / 3000 + 1 / 1024)) if engine == "smc" else 100
    counts = Counter(decision.arm for decision in bandit.select_many(3000))
    assert [counts[arm] for arm in range(3)] == pytest.approx([1000] * 3, abs=tolerance)


@pytest.mark.parametrize("engine", ["gaussian", "smc"])
def test_identical_contexts_spread_too(engine):
    bandit = bb.Bandit(bb.linear_model(3, 2), inference=engine, seed=0)
    tolerance = 4 * 3000 * np.sqrt(2 / 9 * (1 / 3000 + 1 / 1024)) if engine == "smc" else 100
    counts = Counter(decision.arm for decision in bandit.select_many([{"x": [1, 0.5]}] * 3000))
    assert [counts[arm] for arm in range(3)] == pytest.approx([1000] * 3, abs=tolerance)


def test_reward_differs_from_outcome():
    with pm.Model() as model:
        chance = pm.Beta("p", 1, 1, shape=2)[index("offer")]
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", pm.Data("price", [0]) * chance)
    arms = {"offer": [0, 1], "price": [10, 20]}
    bandit = bb.Bandit(bb.RewardModel(model, arms, "revenue"), seed=0)
    table = {"arm": [0, 0, 1, 1], "sold": [1, 0, 1, 0], "n": [500, 500, 300, 700]}
    bandit.learn(table, count="n")
    assert bandit.engine.name == "conjugate"
    assert bandit.probabilities()[1] == pytest.approx(0.9988, abs=0.0006)
    assert sum(d.inputs["price"] == 20 for d in bandit.select_many(5000)) >= 4980


@pytest.mark.parametrize("engine", ["conjugate", "enumeration", "smc"])
def test_impossible_outcomes_change_nothing(engine):
    model = EQUAL_ARMS[engine]()
    bandit, twin = (bb.Bandit(model, inference=engine, seed=0) for _ in range(2))
    decision, _ = bandit.select(), twin.select()
    for outcome in (20, -1, 0.5, np.nan, np.inf, None, "1"):
        with pytest.raises(ValueError, match="'reward'"):
            bandit.update(decision, outcome)
    with pytest.raises(ValueError, match="'reward' in row 2 is 20, which is outside the support"):
        bandit.learn({"arm": [0, 1, 2, 0], "reward": [1, 0, 20, 1]})
    assert bandit.summary().equals(twin.summary())
    assert play(bandit, 60, coin(1)) == play(twin, 60, coin(1))


def test_a_negative_normal_outcome_is_fine():
    bandit = bb.Bandit(bb.gaussian_model(1, prior_mean=0, prior_sd=1, noise_sd=1), seed=0)
    bandit.update(bandit.select(), -2.5)
    assert_moments(draws_of(bandit, "mu"), -1.25, np.sqrt(0.5))


def test_probabilities_of_two_betas():
    bandit = bb.Bandit(bb.bernoulli_model(2, alpha=[2, 1], beta=[1, 2]), seed=0)
    error = 4.5 * np.sqrt(5 / 36 / 100_000)
    assert list(bandit.probabilities()) == pytest.approx([5 / 6, 1 / 6], abs=error)
    first = np.mean([decision.arm == 0 for decision in bandit.select_many(10_000)])
    assert first == pytest.approx(5 / 6, abs=error * np.sqrt(10))


@pytest.mark.parametrize("engine", EQUAL_ARMS)
def test_a_seed_fixes_the_choices(engine):
    before = np.random.get_state()  # noqa: NPY002
    runs = [
        play(bb.Bandit(EQUAL_ARMS[engine](), inference=engine, seed=seed), 100, coin(0))
        for seed in (7, 7, 8)
    ]
    assert runs[0] == runs[1] != runs[2]
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.slow
def test_compiling_changes_no_choice():
    runs = []
    for compiled in (False, True):
        model, rng = emax_model(noise=None), np.random.default_rng(0)
        if compiled:
            model.compile()
        runs.append(play(bb.Bandit(model, seed=1), 300, lambda d, r=rng: r.normal(d.arm**0.1)))
    assert runs[0] == runs[1]
