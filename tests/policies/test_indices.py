"""Gittins and Whittle indices."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesbandits as bb
from bayesbandits.policies.gittins import gittins_index
from bayesbandits.policies.whittle import whittle_index
from benchmarks.problems import P01, P11, by_stretch, run
from tests.policies.support import inside
from tests.support import play


@pytest.mark.parametrize(
    ("discount", "tabled"),
    [(0.9, [0.7029, 0.5001, 0.8001, 0.6346]), (0.99, [0.8699, 0.7005, 0.9102, 0.7844])],
)
def test_gittins_indices_match_the_table(discount, tabled):
    states = [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert [gittins_index(*state, discount) for state in states] == pytest.approx(tabled, abs=1e-4)


@given(st.lists(st.floats(0.3, 9), min_size=4, max_size=4))
def test_gittins_plays_as_dynamic_programming_over_both_arms_does(prior):
    def playing(arm, state):
        a, b = np.add(prior, state)[2 * arm : 2 * arm + 2].tolist()
        won, lost = (tuple(n + (i == 2 * arm + j) for i, n in enumerate(state)) for j in (0, 1))
        return (a * (1 + 0.4 * value(won)) + b * 0.4 * value(lost)) / (a + b)

    @cache
    def value(state):
        return max(playing(0, state), playing(1, state)) if sum(state) < 9 else 0

    chosen = int(gittins_index(*prior[2:], 0.4) > gittins_index(*prior[:2], 0.4))
    assert playing(chosen, (0,) * 4) >= value((0,) * 4) - 5e-4


@pytest.mark.slow
def test_gittins_earns_more_discounted_reward_than_thompson_sampling():
    model = bb.bernoulli_model(5)
    world = bb.problems.discounted(bb.Environment.from_model(model, None), 0.9)
    policies = {"Gittins": bb.Gittins(), "Thompson": bb.ThompsonSampling()}
    regret = run(world, policies, model, horizon=40, runs=80).regret[..., -1]
    gain = (regret[1] - regret[0]).to_series()
    assert gain.mean() > 3 * gain.sem()


def test_discounted_regret_is_a_geometric_series():
    world = bb.Environment.from_ratings({"arm": [0, 1], "reward": [0, 2]})
    bandit = bb.Bandit([0, 1], bb.ExploreThenCommit(pulls=1))
    bandit.learn({"arm": [0, 1], "reward": [1, 0]})
    bandit.select()
    result = bb.simulate(bb.problems.discounted(world, 0.999), {"": bandit}, horizon=1500, runs=1)
    assert result.regret[0, 0, -1] == pytest.approx(2 * (1 - 0.999**1500) / 0.001)
    assert result.plot().get_ylabel().startswith("Discounted regret")


def test_gittins_minimises():
    model = bb.bernoulli_model(3, alpha=[1, 350, 250], beta=[1, 650, 750])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm_index": range(3)}, minimize=True), bb.Gittins())
    assert [bandit.select(available=[0, known]).arm for known in (1, 2)] == [0, 2]


def test_whittle_check_values():
    indices = whittle_index(np.array([0.1, 0.3, 0.6, 0.9]), 0.2, 0.8, 0.9)
    assert indices == pytest.approx([0.1, 0.3578, 0.7317, 0.9], abs=5e-5)


@given(st.floats(0, 1), st.floats(0.02, 1), st.floats(0, 0.98), st.floats(0, 0.9))
def test_value_iteration_is_indifferent_at_the_whittle_index(chance, p01, p11, discount):
    pay, chances = whittle_index(chance, p01, p11, discount), np.empty((200, 3))
    chances[0] = p01, p11, chance
    for t in range(1, 200):
        chances[t] = chances[t - 1] * p11 + (1 - chances[t - 1]) * p01
    values = np.zeros((201, 3))
    for _ in range(200):
        playing = chances + discount * (chances * values[0, 1] + (1 - chances) * values[0, 0])
        resting = pay + discount * values[1:]
        values[:-1] = np.maximum(playing, resting)
    assert playing[0, 2] == pytest.approx(resting[0, 2], abs=1e-6)


@pytest.mark.slow
def test_whittle_beats_the_myopic_policy_with_known_or_learned_transitions():
    policies = {
        "known": bb.Whittle(p01=P01, p11=P11),
        "learned": bb.Whittle(),
        "myopic": bb.Whittle(p01=P01, p11=P11, discount=0),
    }
    result = run(bb.problems.restless(P01, P11), policies, horizon=1500, runs=2, checkpoints=[500])
    late = by_stretch(result)[1500]
    assert max(late["known"], late["learned"]) < late["myopic"] - 0.08


def test_restless_arms_move_as_their_chain_says():
    states = bb.problems.restless(0.1, 0.7, arms=1)._start(np.random.default_rng(0))(20_000)
    before, after = states.outcomes["reward"][:-1], states.outcomes["reward"][1:]
    assert [after[before == s].mean() for s in (0, 1)] == pytest.approx([0.1, 0.7], abs=0.025)
    assert (states.means[1:] == np.where(before, 0.7, 0.1)).all()


def whittle_state(bandit):
    policy, situation = inside(bandit, bb.Whittle)
    return policy._indices(situation, np.random.default_rng(0), 5)


def test_chances_drift_by_steps_and_pending_steps_count():
    bandit = bb.Bandit(range(3), bb.Whittle(p01=0.2, p11=0.8, discount=0, plays=2), seed=0)
    first = bandit.select_set(lambda _: [0, 1])
    second = bandit.select_set(lambda _: [0, 2])
    for decision, state in zip([second[0], *first], [0, 1, 1], strict=True):
        bandit.update(decision, state)
    assert whittle_state(bandit)[0] == pytest.approx([0.2, 0.8 * 0.8 + 0.2 * 0.2, 0.5])


def test_learned_transitions_have_the_exact_posterior_whatever_the_order_of_arrival():
    rng, bandit = np.random.default_rng(0), bb.Bandit(["seen", "other"], bb.Whittle(), seed=0)
    states = {0: 1, 1: 1, 2: 1, 5: 0, 6: 0, 8: 0, 9: 0, 10: 1, 11: 1}
    decisions = [bandit.select(available=["seen" if t in states else "other"]) for t in range(12)]
    for t in rng.permutation(list(states)):
        bandit.update(decisions[t], states[t])
    p = rng.random((2, 100_000))
    chain = np.stack([1 - p.T, p.T], -1)
    weights, steps = p[0] / (p[0] + 1 - p[1]), list(states)
    for a, b in pairwise(steps):
        weights *= np.linalg.matrix_power(chain, b - a)[:, states[a], states[b]]
    policy, situation = inside(bandit, bb.Whittle, available=["seen"])
    drawn = policy._transitions(situation, rng, 50_000)
    assert np.mean(drawn, (1, 2)) == pytest.approx(p @ weights / weights.sum(), abs=0.006)
    assert whittle_state(bandit) == pytest.approx(whittle_state(bandit.as_of(12)))


def test_whittle_plays_sets_in_a_simulation():
    world = bb.problems.sets(bb.problems.restless(P01, P11), bb.oracles.top_k(2))
    policies = {"Whittle": bb.Whittle(p01=P01, p11=P11, plays=2), "UCB": bb.UCB()}
    regret = run(world, policies, horizon=500, runs=2).summary()["regret"]
    assert 0 < regret["Whittle"] < 0.7 * regret["UCB"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.Bandit([0, 1], bb.Gittins()), "Beta prior"),
        (lambda: bb.Bandit(bb.poisson_model(2), bb.Gittins()), "Beta prior"),
        (
            lambda: bb.Bandit(bb.bernoulli_model(2), bb.Gittins(), inference="smc").select(),
            "not smc",
        ),
        (lambda: bb.Gittins(discount=1), "discount"),
        (lambda: bb.Whittle(p01=0.2), "p11"),
        (lambda: bb.Whittle(p01=[0.2, np.nan], p11=0.5), "p01"),
        (lambda: bb.Whittle(p01={"A": 0.2}, p11=0.5), "order of the arms"),
        (lambda: bb.Whittle(p01=0, p11=1), "never change"),
        (lambda: bb.Bandit([0], bb.Whittle(p01=[0.1, 0.2], p11=0.5)), "for 2 arms, not 1"),
        (lambda: bb.Bandit([0], bb.Whittle(), forgetting=bb.Discount(0.9)), "no forgetting"),
        (lambda: bb.Bandit([0, 1], bb.Whittle(plays=2)).select(), "select_set"),
        (lambda: bb.Bandit([0, 1], bb.Whittle()).select_set(bb.oracles.top_k(2)), "plays=1"),
        (lambda: play(bb.Bandit([0], bb.Whittle()), 1, lambda _: 0.5), "0 or 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
